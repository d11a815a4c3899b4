"""The load on a model's experts as a heat map: a row for each layer, and a column for each slot or few."""

import math
import statistics

from railwatch.jobs.profiles.experts import ExpertCell, ExpertHeat, ModelInfo
from railwatch.jobs.profiles.model import ranges
from railwatch.jobs.traces.profile import FOUND
from railwatch.util.text import clean, counted
from railwatch_tui.text.jobs.lines import TonedLine, legend, paragraph, shade
from railwatch_tui.text.tones import TonedSpan

_LABEL_WIDTH = 5
_NOTE_WIDTH = 7
_HOT_SHOWN = 5
# The top of the scale, in multiples of the layer's mean.
_HOTTEST = 4


def picture(heat: ExpertHeat, width: int) -> list[TonedLine]:
    """A heading, and then a line for each layer if there are token counts."""
    version = "" if heat.version == FOUND else f", version {heat.version}"
    lines = paragraph(f"{heat.stage} stage{version}: {_shape(heat)}", width, "bold")
    if heat.missing_ranks:
        lines += paragraph(f"Ranks with no dump: {clean(ranges(heat.missing_ranks), 200)}", width, "warn")
    if heat.tokens is None:
        return lines + paragraph("This version has a deployment, but no dump of token counts.", width, "dim")
    hot = (
        f"expert {e.expert} in layer {e.layer} (×{e.times_mean:.1f})" for e in heat.hot_experts[:_HOT_SHOWN]
    )
    lines += paragraph(_imbalance(heat), width, "", ("imbalance  ", "dim"))
    lines += paragraph(", ".join(hot), width, "", ("hottest    ", "dim"))
    room = max(8, width - _LABEL_WIDTH - _NOTE_WIDTH)
    slots_per_column = math.ceil(heat.slots / room)
    column_width = max(1, min(4, room // heat.slots))
    columns = "slot" if slots_per_column == 1 else f"{slots_per_column} slots (the busiest)"
    lines.append(TonedLine())
    key = f"A row per layer, a column per {columns}: "
    lines.append(TonedLine([(key, "dim"), *legend("0", f"×{_HOTTEST} mean tokens")]))
    by_layer = {each.layer: each.imbalance for each in heat.imbalance.by_layer} if heat.imbalance else {}
    for layer in range(heat.layers):
        cells = heat.cells[layer * heat.slots : (layer + 1) * heat.slots]
        spans = _layer(cells, slots_per_column, column_width)
        note = f"  {by_layer[layer]:.2f}" if layer in by_layer else ""
        lines.append(TonedLine([(f"{layer:>{_LABEL_WIDTH - 1}} ", "dim"), *spans, (note, "dim")]))
    return lines


def model(info: ModelInfo, width: int) -> list[TonedLine]:
    layers = f"{info.layers:,}"
    if not info.layers_given:
        layers += " or more: set the number with `railwatch job experts DIR --layers N`"
    facts = {
        "layers": layers,
        "with experts": f"{info.expert_layers:,}",
        "dense layers": ranges(info.dense_layers) or "none known",
        "experts": f"{info.experts:,}",
        "ranks": "not recorded" if info.ranks is None else f"{info.ranks:,}",
    }
    version = "" if info.version == FOUND else f", version {info.version}"
    lines = paragraph(f"{info.stage} stage{version}", width, "bold")
    for name, value in facts.items():
        lines += paragraph(value, width, "", (name.ljust(14), "dim"))
    return lines


def _shape(heat: ExpertHeat) -> str:
    text = counted(heat.layers, "layer")
    if heat.dense_layers:
        text += f" (dense: {ranges(heat.dense_layers)})"
    text += f", {counted(heat.experts, 'expert')}"
    if heat.ranks:
        text += f" on {counted(heat.ranks, 'rank')}"
    return text


def _imbalance(heat: ExpertHeat) -> str:
    imbalance = heat.imbalance
    if not imbalance:
        return "unknown: this needs the experts' placement, and token counts from two ranks"
    return (
        f"{imbalance.mean:.2f} on average and {imbalance.worst:.2f} in layer {imbalance.worst_layer}, "
        f"where 1 is balanced; rank {imbalance.busiest_rank} is busiest"
    )


def _layer(cells: list[ExpertCell], slots_per_column: int, column_width: int) -> list[TonedSpan]:
    if cells[0].expert < 0:
        return [("dense", "dim")]
    high = _HOTTEST * statistics.fmean(cell.tokens for cell in cells if cell.tokens is not None)
    spans = []
    for at in range(0, len(cells), slots_per_column):
        known = [cell.tokens for cell in cells[at : at + slots_per_column] if cell.tokens is not None]
        glyph, tone = shade(max(known, default=None), 0, high)
        spans.append((glyph * column_width, tone))
    return spans
