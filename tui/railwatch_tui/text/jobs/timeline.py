"""A pipeline's step, drawn across the screen."""

import itertools

from railwatch.jobs.profiles.timeline import Timeline, TimelinePass, TimelineStage, TimelineTransfer
from railwatch_tui.text.jobs.lines import TonedLine, ms, paragraph
from railwatch_tui.text.tones import TonedSpan

_LABEL_WIDTH = 12
_BLANK: TonedSpan = (" ", "")
# By direction: the letter, the filler and the tone.
_PASSES = {"forward": ("F", "═", "good"), "backward": ("B", "━", "6"), "weight": ("W", "─", "6")}
# A later kind is drawn over an earlier one.
_TRANSFERS = {"exchange": ("·", "dim"), "receive": ("░", "unknown"), "send": (">", "warn")}
_PLACES = {"host": "the CPU", "device": "the device"}
_LEGEND = (
    "pp is the stage and r the rank. Upper line: F forward and B backward pass{weights}, timed on {where}. "
    "Lower line: > send, ░ receive, · a combined send and receive, or a wait for a send."
)


def picture(timeline: Timeline, width: int) -> list[TonedLine]:
    """The time axis, two lines for each stage, and a legend."""
    room = max(20, width - _LABEL_WIDTH)
    whole_us = timeline.duration_us or 1
    axis = "0" + f"{ms(timeline.duration_us)} ms".rjust(room - 1)
    lines = [TonedLine([(f"step {timeline.step}".ljust(_LABEL_WIDTH), "bold"), (axis, "dim")])]
    for stage in timeline.stages:
        name = f"pp{stage.stage} r{stage.rank}"
        passes = (
            _passes(stage, whole_us, room) if stage.profiled else [("no profile of this step", "unknown")]
        )
        lines.append(TonedLine([(name.ljust(_LABEL_WIDTH), "bold"), *passes], stage.rank))
        waits = "" if stage.wait_share is None else f"  waits {stage.wait_share:.0%}"
        lines.append(
            TonedLine([(waits.ljust(_LABEL_WIDTH), "dim"), *_transfers(stage, whole_us, room)], stage.rank)
        )
    has_weights = any(each.direction == "weight" for stage in timeline.stages for each in stage.passes)
    places = {_PLACES[stage.timed_on] for stage in timeline.stages if stage.timed_on}
    legend = _LEGEND.format(
        weights=", W weight gradients" if has_weights else "", where=" or ".join(sorted(places)) or "the CPU"
    )
    if timeline.ideal_idle_share:
        legend += f" With {timeline.micro_batches} micro-batches,"
        legend += f" balanced stages would wait {timeline.ideal_idle_share:.0%} of the step."
    return [*lines, TonedLine(), *paragraph(legend, width, "dim")]


def _columns(span: TimelinePass | TimelineTransfer, whole_us: float, room: int) -> range:
    """At least one, however short the span is."""
    first = min(room - 1, round(span.start_us / whole_us * room))
    return range(first, max(first + 1, round((span.start_us + span.duration_us) / whole_us * room)))


def _passes(stage: TimelineStage, whole_us: float, room: int) -> list[TonedSpan]:
    cells = [_BLANK] * room
    for _, group in itertools.groupby(stage.passes, lambda each: each.start_us):
        together = list(group)
        letter, filler, tone = _PASSES[together[0].direction]
        columns = _columns(together[0], whole_us, room)
        label = "+".join(f"{_PASSES[each.direction][0]}{each.micro_batch}" for each in together)
        if len(label) > len(columns):
            label = letter
        for at, glyph in zip(columns, label.ljust(len(columns), filler), strict=True):
            cells[at] = glyph, tone
    return _joined(cells)


def _transfers(stage: TimelineStage, whole_us: float, room: int) -> list[TonedSpan]:
    cells = [_BLANK] * room
    for kind, span in _TRANSFERS.items():
        for each in stage.transfers:
            if each.kind == kind:
                for at in _columns(each, whole_us, room):
                    cells[at] = span
    return _joined(cells)


def _joined(cells: list[TonedSpan]) -> list[TonedSpan]:
    return [
        ("".join(glyph for glyph, _ in own), tone)
        for tone, own in itertools.groupby(cells, lambda cell: cell[1])
    ]
