"""Running jobs, and their devices by how likely each is to slow them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from railwatch.faults.model import Health
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.node import Node
from railwatch.jobs import suspects as job_suspects
from railwatch.util import hostlist, units
from railwatch.util.text import clean, counted
from railwatch_tui.text.jobs.lines import Line, Span, table, wrapped

Json = dict[str, Any]
_GLYPHS: dict[Health, Span] = {
    Health.UNHEALTHY: ("X ", "bad"),
    Health.UNKNOWN: ("? ", "doubt"),
    Health.DEGRADED: ("! ", "warn"),
    Health.HEALTHY: ("· ", "good"),
}


def listing(running: Mapping[ScheduledJob, Sequence[Node]], width: int) -> list[Line]:
    """A line for each, after the heading."""
    rows, glyphs = [], []
    for job, nodes in running.items():
        counts = Counter(node.health for node in nodes)
        troubles = (f"{counts[health]:,} {health}" for health in list(_GLYPHS)[:-1] if counts[health])
        glyphs.append(next(glyph for health, glyph in _GLYPHS.items() if counts[health]))
        where = hostlist.brief([node.name for node in nodes], 40)
        rows.append(
            [
                clean(job.shown_id, 24),
                clean(job.name, 20),
                clean(job.user, 12),
                ", ".join(troubles) or "all healthy",
                where,
            ]
        )
    head, *body = table(["JOB", "NAME", "USER", "ITS NODES", ""], rows, width, 5)
    return [
        Line([(f"  {head}", "dim")]),
        *(Line([glyph, (text, "")]) for glyph, text in zip(glyphs, body, strict=True)),
    ]


def heading(job: ScheduledJob, nodes: Sequence[Node], suspects: Sequence[Json], width: int) -> list[Line]:
    watched_s, odd = job_suspects.watched_s(nodes), sum(bool(row["reasons"]) for row in suspects)
    period = (
        "the last hour"
        if watched_s > 3300
        else f"the {units.duration(watched_s)} that its agents have watched"
    )
    verdict = f"{odd:,} stand{'s' * (odd == 1)} out" if odd else "none stands out"
    devices = counted(sum(bool(row["kind"]) for row in suspects), "device")
    lines = wrapped(
        f"{job}: of {devices} on {counted(len(nodes), 'node')}, {verdict}, over {period}.", width, "bold"
    )
    if shared := [node.name for node in nodes if len(node.known_jobs) > 1]:
        lines += wrapped(
            f"Other jobs also run on {hostlist.brief(shared)}, whose devices are all listed.", width, "dim"
        )
    return lines


def suspects(rows: Sequence[Json], width: int) -> list[Line]:
    """A line for each, after the heading."""
    cells = [
        ["/".join(filter(None, (row["node"], row["device"]))), "; ".join(row["reasons"]) or _figures(row)]
        for row in rows
    ]
    head, *body = table(["DEVICE", "WHY"], cells, width, 2)
    return [
        Line([(f"  {head}", "dim")]),
        *(
            Line(
                [_GLYPHS[row["health"]], (text.rstrip(), "" if row["reasons"] else "dim")],
                None,
                row["node"],
                row["device"] or "",
            )
            for row, text in zip(rows, body, strict=True)
        ),
    ]


def _figures(row: Json) -> str:
    words = ("throttled {:.0f}%", "{:,.0f} MHz", "{:,.0f} errors", "congestion {:,.0f}")
    known = (
        form.format(row[name])
        for form, name in zip(words, job_suspects.FIGURES, strict=True)
        if row[name] is not None
    )
    return ", ".join(known) or "no figures yet"
