"""Experts' load: a row for each layer, and a column for each slot or few."""

import statistics
from typing import Any

from railwatch.jobs.profiles.model import ranges
from railwatch.util.text import clean, counted
from railwatch_tui.text.jobs.lines import Line, Span, legend, shade, wrapped

Json = dict[str, Any]
_LABEL, _NOTE, _HOT_SHOWN = 5, 7, 5
# Of the layer's mean.
_HOTTEST = 4


def picture(heat: Json, width: int) -> list[Line]:
    dense = f", dense {ranges(heat['dense_layers'])}" * bool(heat["dense_layers"])
    ranks = f" on {counted(heat['ranks'], 'rank')}" if heat["ranks"] else ""
    shape = f"{counted(heat['layers'], 'layer')}{dense}, {counted(heat['experts'], 'expert')}{ranks}"
    lines = wrapped(f"{heat['version']}, {heat['stage']}: {shape}", width, "bold")
    if heat["missing_ranks"]:
        lines += wrapped(f"No dump of rank {clean(ranges(heat['missing_ranks']), 200)}", width, "warn")
    if heat["tokens"] is None:
        return lines + wrapped("This is a deployment, with no dump of its load.", width, "dim")
    imbalance = heat["imbalance"]
    said = "not known: it takes a placement, and two ranks' load"
    if imbalance:
        said = "{mean:.2f} on average and {worst:.2f} in layer {worst_layer}".format(**imbalance)
        said += f", where 1 is even; rank {imbalance['busiest_rank']} is busiest"
    hot = (
        f"{e['expert']} in layer {e['layer']} (×{e['times_mean']:.1f})"
        for e in heat["hot_experts"][:_HOT_SHOWN]
    )
    lines += wrapped(said, width, "", ("imbalance  ", "dim")) + wrapped(
        ", ".join(hot), width, "", ("hottest    ", "dim")
    )
    slots, room = heat["slots"], max(8, width - _LABEL - _NOTE)
    each, repeat = -(-slots // room), max(1, min(4, room // slots))
    columns = "a slot" if each == 1 else f"the highest of {each} slots"
    lines += [
        Line(),
        Line([(f"layer by {columns}, against its mean  ", "dim"), *legend("0", f"×{_HOTTEST}")]),
    ]
    by_layer = {own["layer"]: own["imbalance"] for own in imbalance["by_layer"]} if imbalance else {}
    for layer in range(heat["layers"]):
        cells = heat["cells"][layer * slots : (layer + 1) * slots]
        tokens = [cell["tokens"] for cell in cells]
        high = _HOTTEST * statistics.fmean(count for count in tokens if count is not None)
        known = (
            [count for count in tokens[at : at + each] if count is not None] for at in range(0, slots, each)
        )
        shades = (shade(max(own, default=None), 0, high) for own in known)
        spans: list[Span] = (
            [(glyph * repeat, tone) for glyph, tone in shades]
            if cells[0]["expert"] >= 0
            else [("dense", "dim")]
        )
        note = f"  {by_layer[layer]:.2f}" if layer in by_layer else ""
        lines.append(Line([(f"{layer:>{_LABEL - 1}} ", "dim"), *spans, (note, "dim")]))
    return lines
