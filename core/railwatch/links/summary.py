"""A fabric's report cut to a bounded size, for viewers, /metrics and history."""

import heapq
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from railwatch.links.listing import FAULTY, worst_first
from railwatch.links.report import FabricReport, LinkEntry, LinkState

# Our choices. With names of 64 characters, the longest that InfiniBand allows, a summary is under 512 KiB.
LISTED_LINKS = 100
LISTED_SWITCHES = 4000


class SwitchLoad(NamedTuple):
    """Each measurement is None while it is not known."""

    name: str
    tier: int
    state: str
    uplinks_load: float | None
    uplinks_lost: float | None
    # The sum for all its links.
    errors_per_min: float | None


class FabricSummary(NamedTuple):
    simulated: bool
    # The time of the last good sweep, by the monitor's clock.
    swept_unix_s: float | None
    is_stale: bool
    notices: tuple[str, ...]
    link_counts: Mapping[LinkState, int]
    switch_count: int
    # If there are too many, those that are down or have lost the most.
    switches: tuple[SwitchLoad, ...]
    # Faulty links, worst first.
    worst: tuple[LinkEntry, ...]
    busiest: tuple[LinkEntry, ...]


def summarize(report: FabricReport, now_unix_s: float) -> FabricSummary:
    counts = Counter(link.state for link in report.links)
    switches = sorted(switch_loads(report), key=lambda each: (each.state == "up", -(each.uplinks_lost or 0)))
    loaded = (link for link in report.links if link.load)
    return FabricSummary(
        simulated=report.simulated,
        swept_unix_s=None if report.age_s is None else now_unix_s - report.age_s,
        is_stale=report.is_stale,
        notices=tuple(report.notices),
        link_counts={state: counts[state] for state in LinkState},
        switch_count=len(switches),
        switches=tuple(switches[:LISTED_SWITCHES]),
        worst=tuple(worst_first(report, FAULTY)[:LISTED_LINKS]),
        busiest=tuple(heapq.nlargest(LISTED_LINKS, loaded, key=lambda link: link.load or 0)),
    )


def switch_loads(report: FabricReport) -> list[SwitchLoad]:
    errors: dict[str, float] = {}
    for link in report.links:
        if link.errors_per_min is not None:
            for name in (link.a, link.b) if link.is_trunk else (link.b,):
                errors[name] = errors.get(name, 0) + link.errors_per_min
    return [
        SwitchLoad(
            name=each.name,
            tier=each.tier,
            state=each.state,
            uplinks_load=each.uplinks_load,
            uplinks_lost=each.uplinks_lost if each.uplinks and each.state != "unknown" else None,
            errors_per_min=errors.get(each.name),
        )
        for each in report.switches
    ]
