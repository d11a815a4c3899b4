"""A pipeline's step, drawn across the screen."""

import itertools
from typing import Any

from railwatch_tui.text.jobs.lines import Line, Span, ms, wrapped

Json = dict[str, Any]
_LABEL = 12
_PASSES = {"forward": ("F", "═", "good"), "backward": ("B", "━", "6")}
_TRANSFERS = {"exchange": ("·", "dim"), "receive": ("░", "doubt"), "send": (">", "warn")}


def picture(timeline: Json, width: int) -> list[Line]:
    room, whole_us = max(20, width - _LABEL), timeline["duration_us"] or 1

    def cells(each: Json) -> range:
        first = min(room - 1, round(each["start_us"] / whole_us * room))
        return range(first, max(first + 1, round((each["start_us"] + each["duration_us"]) / whole_us * room)))

    lines = [
        Line(
            [
                (f"step {timeline['step']}".ljust(_LABEL), "bold"),
                ("0" + f"{ms(timeline['duration_us'])} ms".rjust(room - 1), "dim"),
            ]
        )
    ]
    for stage in timeline["stages"]:
        passes, transfers = [(" ", "")] * room, [(" ", "")] * room
        for each in stage["passes"]:
            (letter, filler, tone), own = _PASSES[each["direction"]], cells(each)
            label = f"{letter}{each['micro_batch']}"
            for at, glyph in zip(
                own, (label if len(label) <= len(own) else letter).ljust(len(own), filler), strict=True
            ):
                passes[at] = glyph, tone
        for kind, look in _TRANSFERS.items():
            for at in (at for each in stage["transfers"] if each["kind"] == kind for at in cells(each)):
                transfers[at] = look
        waits = "" if stage["wait_share"] is None else f"  waits {stage['wait_share']:.0%}"
        rank, shown = (
            stage["rank"],
            _joined(passes) if stage["profiled"] else [("no profile of this step", "doubt")],
        )
        lines.append(Line([(f"pp{stage['stage']} r{rank}".ljust(_LABEL), "bold"), *shown], rank))
        lines.append(Line([(waits.ljust(_LABEL), "dim"), *_joined(transfers)], rank))
    key = "F forward and B backward, on the host; > send, ░ receive, · both, or a wait for a send."
    if timeline["ideal_idle_share"]:
        key += " With {micro_batches} micro-batches, balanced stages wait {ideal_idle_share:.0%}.".format(
            **timeline
        )
    return [*lines, Line(), *wrapped(key, width, "dim")]


def _joined(cells: list[Span]) -> list[Span]:
    return [
        ("".join(glyph for glyph, _ in own), tone)
        for tone, own in itertools.groupby(cells, lambda cell: cell[1])
    ]
