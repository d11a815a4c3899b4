"""What holds a job up.

A group leaves a collective together, so whoever comes last waits least. A rank's whole wait in a step
counts, and not each collective's: a rank that comes late only because it has waited elsewhere has
waited as long as its peers.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from railwatch.jobs.profiles.layout import Layout
from railwatch.jobs.profiles.model import ProfiledJob, Rank, Times, ranges
from railwatch.jobs.profiles.strategy import coordinates
from railwatch.util.text import counted

# Of the steps' time. Less is no finding.
_LEAST_SHARE = 0.05
_UNEXPLAINED_SHARE = 0.1
_SLOW_LINK, _SLOW_GROUP = 0.7, 1.5
_NEXT_STEPS = {
    "compute": "Look at its clocks and throttling, and whether it is given more work than its peers.",
    "host": "Look at its data loading, its CPU binding and what else runs on its host.",
    "network": "Look at its ports' errors, and run `railwatch check run` on its node once that is idle.",
    "stage-imbalance": "Move layers off this stage. No device is to blame.",
    "unprofiled": "Profile every rank, or see `railwatch job why`.",
    "unsure": "Give its stages with `railwatch job strategy --set`.",
}


class Finding(NamedTuple):
    # slow-rank, occasional, slow-group, stage-imbalance, unprofiled or unsure.
    kind: str
    # compute, host or network. Empty where no hardware is suspect.
    cause: str
    ranks: tuple[int, ...]
    lost_ns: int
    share: float
    summary: str

    @property
    def next_step(self) -> str:
        return _NEXT_STEPS[self.cause or self.kind]


def findings(job: ProfiledJob, layout: Layout, step: int | None) -> list[Finding]:
    """The costliest first."""
    steps, stages = job.steps if step is None else [step], defaultdict(list)
    for rank in (rank for rank in job.ranks.values() if rank.times(step)):
        stages[layout.stages.get(rank.number, 0)].append(rank)
    found = [each for peers in _peers(job, layout) for each in _late(peers, steps) or _early(peers, steps)]
    if not layout.stages:
        doubt = "; but it may only be of a heavier stage"
        found = [each._replace(kind="unsure", cause="", summary=each.summary + doubt) for each in found]
    else:
        found += (each for peers in stages.values() for each in _slow_links(peers, steps))
        found += _slow_groups(job, layout, steps, {n for each in found for n in each.ranks})
        found += _imbalance(stages, layout, steps)
        found += _starved(job, uncompared(job, layout, step), steps)
    found += _unprofiled(job, steps) if job.missing else ()
    return sorted(found, key=lambda each: (each.kind == "unprofiled", -each.share, each.ranks))


def _peers(job: ProfiledJob, layout: Layout) -> list[list[Rank]]:
    """Those of one stage that wait for each other, however indirectly. Replicas that serve never do."""
    leaders: dict[object, object] = {}

    def leader(key: object) -> object:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key], key = leaders[above], above
        return key

    is_known = all(rank.group_ns for rank in job.ranks.values())
    for number, rank in job.ranks.items():
        for group in {group for _, group in rank.group_ns} if is_known else {""}:
            leaders[leader(number)] = leader(group)
    peers = defaultdict(list)
    for number, rank in job.ranks.items():
        peers[leader(number), layout.stages.get(number)].append(rank)
    return list(peers.values())


def uncompared(job: ProfiledJob, layout: Layout, step: int | None) -> list[int]:
    alone = list[int]()
    for peers in _peers(job, layout):
        shared = Counter(own for rank in peers for own in rank.steps if step in (None, own))
        alone += (rank.number for rank in peers if all(shared[own] < 2 for own in rank.steps))
    return sorted(alone)


def _own(rank: Rank, steps: Sequence[int]) -> list[Times]:
    return [rank.steps[step] for step in steps if step in rank.steps]


def _span_ns(rank: Rank, steps: Sequence[int]) -> int:
    return max(1, sum(times.span_ns for times in _own(rank, steps)))


def _ms(value_ns: float) -> str:
    return f"{value_ns / 1e6:,.1f} ms"


def _late(peers: list[Rank], steps: Sequence[int]) -> list[Finding]:
    found = []
    # By step: a sound rank's wait, its computing and its span. Of two, the one that waits more is sound.
    usual = {
        step: (
            statistics.median_high(t.exposed_ns for t in own),
            statistics.median_low(t.computing_ns for t in own),
            statistics.median_high(t.span_ns for t in own),
        )
        for step in steps
        if len(own := [rank.steps[step] for rank in peers if step in rank.steps]) > 1
    }
    for rank in peers:
        rows = [(rank.steps[step], *usual[step]) for step in usual if step in rank.steps]
        lost_ns = sum(wait_ns - own.exposed_ns for own, wait_ns, _, _ in rows)
        share = lost_ns / max(1, sum(span_ns for *_, span_ns in rows))
        if share < _LEAST_SHARE:
            continue
        extra_ns = sum(own.computing_ns - computing_ns for own, _, computing_ns, _ in rows)
        hit = sum(wait_ns - own.exposed_ns >= _LEAST_SHARE * span_ns for own, wait_ns, _, span_ns in rows)
        cause = "compute" if 2 * extra_ns >= lost_ns else "host"
        why = f"it computes {_ms(extra_ns)} longer" if cause == "compute" else "its host feeds it late"
        summary = f"Its peers wait {_ms(lost_ns)} for it, in {hit} of {counted(len(rows), 'step')}: {why}"
        kind = "slow-rank" if 2 * hit > len(rows) else "occasional"
        found.append(Finding(kind, cause, (rank.number,), lost_ns, share, summary))
    return found


def _early(peers: list[Rank], steps: Sequence[int]) -> list[Finding]:
    """Where most are slow, it is the sound one that stands out."""
    waits = {
        rank.number: sum(t.exposed_ns for t in own)
        for rank in peers
        if len(own := _own(rank, steps)) == len(steps)
    }
    if len(waits) < 3:
        return []
    early = max(peers, key=lambda rank: waits.get(rank.number, 0))
    lost_ns = waits.pop(early.number) - statistics.median_high(waits.values())
    summary = f"Rank {early.number} waits {_ms(lost_ns)} more than most: it has less work, or they are slow"
    finding = Finding("unsure", "compute", tuple(waits), lost_ns, lost_ns / _span_ns(early, steps), summary)
    return [finding] * (finding.share >= _UNEXPLAINED_SHARE)


def _starved(job: ProfiledJob, alone: list[int], steps: Sequence[int]) -> Iterator[Finding]:
    """With no peer, free time can still be compared: a stage that waits for another is not free."""
    shares = {
        n: sum(t.free_ns for t in own) / _span_ns(r, steps)
        for n, r in job.ranks.items()
        if (own := _own(r, steps))
    }
    usual = statistics.median_low(shares.values())
    for number in (number for number in alone if shares.get(number, 0) - usual >= _UNEXPLAINED_SHARE):
        share, summary = (
            shares[number] - usual,
            f"It is free for {shares[number]:.0%} of its time, and most for {usual:.0%}",
        )
        yield Finding(
            "unsure", "host", (number,), round(share * _span_ns(job.ranks[number], steps)), share, summary
        )


def _slow_links(peers: list[Rank], steps: Sequence[int]) -> Iterator[Finding]:
    """Only Ascend's profiler tells transit from waiting."""
    moved: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
    for rank in peers:
        for (step, link), (size_bytes, transit_ns) in rank.links.items():
            if step in steps and transit_ns:
                before = moved[link].get(rank.number, (0, 0))
                moved[link][rank.number] = before[0] + size_bytes, before[1] + transit_ns
    for link, own in moved.items():
        usual = statistics.median_high(size / transit_ns for size, transit_ns in own.values())
        for rank in (rank for rank in peers if rank.number in own):
            size_bytes, transit_ns = own[rank.number]
            if size_bytes / transit_ns < _SLOW_LINK * usual:
                lost_ns = round(transit_ns - size_bytes / usual)
                if (share := lost_ns / _span_ns(rank, steps)) >= _LEAST_SHARE:
                    summary = (
                        f"Its {link} moves {size_bytes / transit_ns:.3g} GB/s, and its peers' {usual:.3g}"
                    )
                    yield Finding("slow-rank", "network", (rank.number,), lost_ns, share, summary)


def _slow_groups(
    job: ProfiledJob, layout: Layout, steps: Sequence[int], named: set[int]
) -> Iterator[Finding]:
    """A collective that is long even for the last to come is slow in transit."""
    alike: dict[tuple[str, tuple[int, ...]], dict[tuple[int, ...], int]] = defaultdict(dict)
    for identity, (name, members) in job.groups.items():
        if not name or len(members) < 2 or any(number not in job.ranks for number in members):
            continue
        lists = [
            [job.ranks[number].collectives.get((step, identity), ()) for number in members] for step in steps
        ]
        if all(len(set(map(len, own))) == 1 for own in lists):
            work = *(len(own[0]) for own in lists), *(layout.stages[n] for n in members)
            alike[name, work][members] = sum(sum(map(min, *own)) for own in lists)
    slow: dict[tuple[int, ...], tuple[str, int]] = {}
    for (name, _), floors in alike.items():
        usual_ns = statistics.median_low(floors.values())
        slow |= {own: (name, ns - usual_ns) for own, ns in floors.items() if ns > _SLOW_GROUP * usual_ns}
    slow = {
        own: why for own, why in slow.items() if why[1] >= _LEAST_SHARE * _span_ns(job.ranks[own[0]], steps)
    }
    shared = set.intersection(*map(set, slow)) if slow else set()
    for members, (name, lost_ns) in sorted(slow.items(), key=lambda item: -item[1][1]):
        ranks = tuple(shared) if len(shared) == 1 else members
        if named.isdisjoint(ranks):
            named.update(ranks)
            summary = f"The {name} group {ranges(members)} is {_ms(lost_ns)} longer in transit than its like"
            share = lost_ns / _span_ns(job.ranks[members[0]], steps)
            yield Finding(
                "slow-rank" if len(ranks) == 1 else "slow-group", "network", ranks, lost_ns, share, summary
            )


def _imbalance(stages: dict[int, list[Rank]], layout: Layout, steps: Sequence[int]) -> Iterator[Finding]:
    def per_step_ns(rank: Rank) -> float:
        return statistics.fmean(times.computing_ns for times in _own(rank, steps))

    if len(stages) < 2:
        return
    # A stage is as heavy as its fastest rank finds it.
    loads = {stage: min(map(per_step_ns, peers)) for stage, peers in stages.items()}
    heavy, light = max(loads, key=loads.__getitem__), min(loads, key=loads.__getitem__)
    first = stages[heavy][0]
    lost_ns = round((loads[heavy] - statistics.fmean(loads.values())) * len(_own(first, steps)))
    if (share := lost_ns / _span_ns(first, steps)) >= _LEAST_SHARE and loads[light]:
        ranks = tuple(rank.number for rank in stages[heavy])
        summary = f"Stage {heavy} computes {loads[heavy] / loads[light]:.2f} times as long as stage {light}"
        hosts, others = ({rank.host for rank in stages[stage]} for stage in (heavy, light))
        replicas = {
            coordinates(layout.strategy.grid, n)["dp"] for n in ranks if layout.source in ("set", "recorded")
        }
        if len(hosts) > 1 or (len(replicas) > 1 and hosts <= others):
            yield Finding("stage-imbalance", "", ranks, lost_ns, share, f"{summary}, on each of its ranks")
        else:
            doubt = "; as it may be all on one node, that is its layers or its hardware"
            yield Finding("unsure", "compute", ranks, lost_ns, share, summary + doubt)


def _unprofiled(job: ProfiledJob, steps: Sequence[int]) -> Iterator[Finding]:
    def waits_ns(rank: Rank) -> int:
        transit_ns = sum(ns for (step, _), (_, ns) in rank.links.items() if step in steps)
        return sum(times.exposed_ns for times in _own(rank, steps)) - transit_ns

    ranks = (rank for rank in job.ranks.values() if _own(rank, steps))
    least = min(ranks, key=lambda rank: waits_ns(rank) / _span_ns(rank, steps))
    if (share := waits_ns(least) / _span_ns(least, steps)) >= _UNEXPLAINED_SHARE:
        summary = (
            f"Even rank {least.number} spends {_ms(waits_ns(least))} in exposed communication, so the "
            f"culprit may be one of the {counted(len(job.missing), 'rank')} with no profile"
        )
        yield Finding("unprofiled", "", (), waits_ns(least), share, summary)
