"""Finds the stragglers in a profile, and what else holds the job up.

All ranks of a group leave a collective together, so the rank that arrives last waits least. Each rank's
exposed communication in a step is compared with the median of its peers, and the difference is the time that
the job loses to that rank. The whole step is compared, and not each collective: a rank that is late only
because it waited elsewhere has waited as long as its peers in all. If longer computing explains at least
half of the loss, the cause is compute. Otherwise it is the host. Slow links, slow groups and unequal stages
are looked for separately. The findings are ranked by the share of the steps' time that each costs.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from railwatch.jobs.profiles.layout import JobLayout
from railwatch.jobs.profiles.model import ProfiledJob, ProfiledRank, Times, ranges
from railwatch.jobs.profiles.strategy import coordinates
from railwatch.util.text import counted

# All these thresholds are our choice, to keep ordinary differences between ranks from being reported.
# A finding must cost this share of the steps' time. One that rests on weaker evidence must cost more.
MIN_SHARE = 0.05
_MIN_UNSURE_SHARE = 0.1
# Times the median bandwidth of the same kind of link, and the median transit time of comparable groups.
_SLOW_LINK_TIMES = 0.7
_SLOW_GROUP_TIMES = 1.5
# Ranks compute equally long if the longest takes at most this many times as long as the shortest.
_EQUAL_WORK_TIMES = 1.05
# A job of this many ranks is unlikely to be one pipeline with a single rank in each stage.
_MIN_RANKS_TO_SHARE_STAGES = 8
_NEXT_STEPS = {
    "compute": "Check the device's clock and throttling, and whether it gets more work than its peers.",
    "host": "Check the rank's data loading and CPU binding, and what else runs on its node.",
    "network": "Check the ports' error counters, and run `railwatch check run` on the nodes when idle.",
    "stage-imbalance": "Move layers off this stage. The hardware is not the cause.",
    "unprofiled": "Profile every rank, or run `railwatch job why` while the job runs.",
    "unsure": "Set the pipeline stages with `railwatch job strategy DIR --set`.",
}
FindingKind = Literal["slow-rank", "occasional", "slow-group", "stage-imbalance", "unprofiled", "unsure"]
_Members = tuple[int, ...]


class ProfileFinding(NamedTuple):
    """One thing that costs the job time."""

    kind: FindingKind
    # compute, host or network. Empty if the finding does not point to hardware.
    cause: str
    ranks: tuple[int, ...]
    lost_ns: int
    share: float
    summary: str

    @property
    def next_step(self) -> str:
        return _NEXT_STEPS[self.cause or self.kind]


class _StepMedians(NamedTuple):
    wait_ns: int
    computing_ns: int
    span_ns: int


def findings(job: ProfiledJob, layout: JobLayout, step: int | None) -> list[ProfileFinding]:
    """The costliest first."""
    steps = job.steps if step is None else [step]
    found = []
    for peers in _peers(job, layout, step):
        found += _late(peers, steps) or _early(peers, steps)
    if layout.stages:
        stages = defaultdict(list)
        for rank in job.ranks.values():
            if rank.times(step):
                stages[layout.stages.get(rank.number, 0)].append(rank)
        for peers in stages.values():
            found += _slow_links(peers, steps)
        found += _slow_groups(job, layout, steps, {number for each in found for number in each.ranks})
        found += _imbalance(stages, layout, steps)
        found += _starved(job, uncompared(job, layout, step), steps)
    else:
        found = _without_stages(job, found, steps)
    if job.missing:
        found += _unprofiled(job, steps)
    return sorted(found, key=lambda each: (each.kind == "unprofiled", -each.share, each.ranks))


def _without_stages(
    job: ProfiledJob, found: list[ProfileFinding], steps: Sequence[int]
) -> list[ProfileFinding]:
    """With the stages unknown, a finding is unsure unless the times rule out that a stage explains it."""
    by_rank = {number: times for number, rank in job.ranks.items() if (times := _times(rank, steps))}
    every = [each for times in by_rank.values() for each in times]
    work_ns = {n: statistics.fmean(each.computing_ns for each in times) for n, times in by_rank.items()}
    idle_ns = {
        n: sum(each.free_ns + (each.preparing_ns or 0) for each in times) for n, times in by_rank.items()
    }
    median_idle_ns = statistics.median_low(idle_ns.values())
    receives = any(each.bubble_ns for each in every)
    sends = any(each.pipeline_wait_ns for each in every)
    is_work_equal = _are_equal(work_ns.values())

    def rules_out_stages(finding: ProfileFinding) -> bool:
        # Later stages wait in receives, so they differ from the first even where all compute equally long.
        if receives:
            return False
        if finding.kind == "unsure":
            return is_work_equal and not sends
        (rank,) = finding.ranks
        if sends:
            # A stage can also wait less because its step is shorter. A late host leaves its device idle.
            return is_work_equal and 2 * (idle_ns[rank] - median_idle_ns) >= finding.lost_ns
        if is_work_equal:
            return True
        # If just one rank of many computes longer, it could be a stage only if every stage were one rank.
        is_one_of_many = len(found) == 1 and len(work_ns) >= _MIN_RANKS_TO_SHARE_STAGES
        return is_one_of_many and _are_equal([ns for n, ns in work_ns.items() if n != rank])

    caveat = ". The pipeline stages are not known, so unequal stages may explain this"
    return [
        each
        if rules_out_stages(each)
        else each._replace(kind="unsure", cause="", summary=each.summary + caveat)
        for each in found
    ]


def _are_equal(work_ns: Collection[float]) -> bool:
    return max(work_ns) <= _EQUAL_WORK_TIMES * min(work_ns)


def _peers(job: ProfiledJob, layout: JobLayout, step: int | None) -> list[list[ProfiledRank]]:
    """The ranks of one stage that wait for each other, even indirectly. Inference replicas never do."""
    # A union-find over ranks and their groups.
    parents: dict[object, object] = {}

    def root(key: object) -> object:
        while parents.setdefault(key, key) != key:
            parent = parents[key]
            parents[key] = parents[parent]
            key = parent
        return key

    # A rank with no recognized communication joins no group. It would always seem to wait least.
    waiting = {number: rank for number, rank in job.ranks.items() if rank.communicates(step)}
    are_groups_known = all(rank.group_ns for rank in waiting.values())
    for number, rank in waiting.items():
        groups = {group for _, group in rank.group_ns} if are_groups_known else {""}
        for group in groups:
            parents[root(number)] = root(group)
    peers = defaultdict(list)
    for number, rank in job.ranks.items():
        peers[root(number), layout.stages.get(number)].append(rank)
    return list(peers.values())


def uncompared(job: ProfiledJob, layout: JobLayout, step: int | None) -> list[int]:
    """The ranks that have no recognized communication, or share no step with a peer."""
    alone: list[int] = []
    for peers in _peers(job, layout, step):
        shared = Counter(own for rank in peers for own in rank.steps if step in (None, own))
        alone += (rank.number for rank in peers if all(shared[own] < 2 for own in rank.steps))
    return sorted(alone)


def _times(rank: ProfiledRank, steps: Sequence[int]) -> list[Times]:
    return [rank.steps[step] for step in steps if step in rank.steps]


def _span_ns(rank: ProfiledRank, steps: Sequence[int]) -> int:
    return max(1, sum(times.span_ns for times in _times(rank, steps)))


def _ms(value_ns: float) -> str:
    return f"{value_ns / 1e6:,.1f} ms"


def _step_medians(peers: list[ProfiledRank], steps: Sequence[int]) -> dict[int, _StepMedians]:
    """Of two middle values, the healthy rank's is taken: the longer wait, and the shorter computing."""
    medians = {}
    for step in steps:
        times = [rank.steps[step] for rank in peers if step in rank.steps]
        if len(times) > 1:
            medians[step] = _StepMedians(
                wait_ns=statistics.median_high(each.exposed_ns for each in times),
                computing_ns=statistics.median_low(each.computing_ns for each in times),
                span_ns=statistics.median_high(each.span_ns for each in times),
            )
    return medians


def _late(peers: list[ProfiledRank], steps: Sequence[int]) -> list[ProfileFinding]:
    """The ranks that wait less than the median of their peers."""
    found = []
    medians = _step_medians(peers, steps)
    for rank in peers:
        rows = [(rank.steps[step], median) for step, median in medians.items() if step in rank.steps]
        lost_ns = sum(median.wait_ns - own.exposed_ns for own, median in rows)
        share = lost_ns / max(1, sum(median.span_ns for _, median in rows))
        if share < MIN_SHARE:
            continue
        extra_ns = sum(own.computing_ns - median.computing_ns for own, median in rows)
        late = sum(median.wait_ns - own.exposed_ns >= MIN_SHARE * median.span_ns for own, median in rows)
        cause = "compute" if 2 * extra_ns >= lost_ns else "host"
        why = "Its host launches work late"
        if cause == "compute":
            why = f"It computes {_ms(extra_ns)} longer than their median"
        summary = (
            f"Rank {rank.number} keeps its peers waiting {_ms(lost_ns)}, "
            f"in {late} of {counted(len(rows), 'step')}. {why}"
        )
        kind: FindingKind = "slow-rank" if 2 * late > len(rows) else "occasional"
        found.append(ProfileFinding(kind, cause, (rank.number,), lost_ns, share, summary))
    return found


def _early(peers: list[ProfiledRank], steps: Sequence[int]) -> list[ProfileFinding]:
    """If most ranks are slow, the median is slow too, and it is the healthy rank that stands out."""
    waits_ns = {}
    for rank in peers:
        times = _times(rank, steps)
        if len(times) == len(steps):
            waits_ns[rank.number] = sum(each.exposed_ns for each in times)
    if len(waits_ns) < 3:
        return []
    early = max((rank for rank in peers if rank.number in waits_ns), key=lambda rank: waits_ns[rank.number])
    lost_ns = waits_ns.pop(early.number) - statistics.median_high(waits_ns.values())
    share = lost_ns / _span_ns(early, steps)
    if share < _MIN_UNSURE_SHARE:
        return []
    summary = (
        f"Rank {early.number} waits {_ms(lost_ns)} longer than the median of its peers. "
        "Either it has less work, or they are all slow"
    )
    return [ProfileFinding("unsure", "compute", tuple(waits_ns), lost_ns, share, summary)]


def _starved(job: ProfiledJob, alone: list[int], steps: Sequence[int]) -> Iterator[ProfileFinding]:
    """A rank without peers can still be compared by its free time, since waiting for a stage is not free."""
    free_shares = {}
    for number, rank in job.ranks.items():
        if times := _times(rank, steps):
            free_shares[number] = sum(each.free_ns for each in times) / _span_ns(rank, steps)
    median = statistics.median_low(free_shares.values())
    for number in alone:
        share = free_shares.get(number, 0) - median
        if share >= _MIN_UNSURE_SHARE:
            lost_ns = round(share * _span_ns(job.ranks[number], steps))
            summary = (
                f"Rank {number} is idle for {free_shares[number]:.0%} of the time; the median is {median:.0%}"
            )
            yield ProfileFinding("unsure", "host", (number,), lost_ns, share, summary)


def _slow_links(peers: list[ProfiledRank], steps: Sequence[int]) -> Iterator[ProfileFinding]:
    """Only Ascend's profiler tells transit from waiting."""
    # By kind of link and rank, the bytes moved and their time in transit.
    moved: dict[str, dict[int, tuple[int, int]]] = defaultdict(dict)
    for rank in peers:
        for (step, link), (size_bytes, transit_ns) in rank.links.items():
            if step in steps and transit_ns:
                earlier_bytes, earlier_ns = moved[link].get(rank.number, (0, 0))
                moved[link][rank.number] = earlier_bytes + size_bytes, earlier_ns + transit_ns
    for link, by_rank in moved.items():
        # A byte per nanosecond is 1 GB/s.
        median = statistics.median_high(size / transit_ns for size, transit_ns in by_rank.values())
        for rank in peers:
            if rank.number not in by_rank:
                continue
            size_bytes, transit_ns = by_rank[rank.number]
            bandwidth = size_bytes / transit_ns
            if bandwidth >= _SLOW_LINK_TIMES * median:
                continue
            lost_ns = round(transit_ns - size_bytes / median)
            share = lost_ns / _span_ns(rank, steps)
            if share >= MIN_SHARE:
                summary = (
                    f"Rank {rank.number} reaches {bandwidth:.3g} GB/s over {link}; "
                    f"the median of its peers is {median:.3g} GB/s"
                )
                yield ProfileFinding("slow-rank", "network", (rank.number,), lost_ns, share, summary)


def _transit_times(
    job: ProfiledJob, layout: JobLayout, steps: Sequence[int]
) -> dict[tuple[str, tuple[int, ...]], dict[_Members, int]]:
    """Each group's nanoseconds in transit, among the groups of the same name that do the same work.

    The last rank to arrive at a collective waits for no one, so the shortest duration is the transit time.
    """
    comparable: dict[tuple[str, tuple[int, ...]], dict[_Members, int]] = defaultdict(dict)
    for identity, (name, members) in job.groups.items():
        if not name or len(members) < 2 or any(number not in job.ranks for number in members):
            continue
        # By step and member, the duration of each collective.
        durations = [
            [job.ranks[number].collectives.get((step, identity), ()) for number in members] for step in steps
        ]
        if all(len(set(map(len, of_step))) == 1 for of_step in durations):
            counts = [len(of_step[0]) for of_step in durations]
            stages = [layout.stages[number] for number in members]
            comparable[name, tuple(counts + stages)][members] = sum(
                sum(map(min, *of_step)) for of_step in durations
            )
    return comparable


def _slow_groups(
    job: ProfiledJob, layout: JobLayout, steps: Sequence[int], named: set[int]
) -> Iterator[ProfileFinding]:
    """The groups that are slow in transit, but for those with a rank that a finding has already `named`."""
    slow: dict[_Members, tuple[str, int]] = {}
    for (name, _), transit_times in _transit_times(job, layout, steps).items():
        median_ns = statistics.median_low(transit_times.values())
        for members, transit_ns in transit_times.items():
            if transit_ns > _SLOW_GROUP_TIMES * median_ns:
                slow[members] = name, transit_ns - median_ns
    slow = {
        members: (name, lost_ns)
        for members, (name, lost_ns) in slow.items()
        if lost_ns >= MIN_SHARE * _span_ns(job.ranks[members[0]], steps)
    }
    # If the slow groups have just one rank in common, that rank explains them all.
    shared = set.intersection(*map(set, slow)) if slow else set()
    for members, (name, lost_ns) in sorted(slow.items(), key=lambda item: -item[1][1]):
        ranks = tuple(shared) if len(shared) == 1 else members
        if named.isdisjoint(ranks):
            named.update(ranks)
            summary = (
                f"The collectives of the {name} group {ranges(members)} take {_ms(lost_ns)} longer "
                "than the median of comparable groups"
            )
            share = lost_ns / _span_ns(job.ranks[members[0]], steps)
            kind: FindingKind = "slow-rank" if len(ranks) == 1 else "slow-group"
            yield ProfileFinding(kind, "network", ranks, lost_ns, share, summary)


def _imbalance(
    stages: dict[int, list[ProfiledRank]], layout: JobLayout, steps: Sequence[int]
) -> Iterator[ProfileFinding]:
    """The pipeline stage that computes longest, if the others wait for it."""

    def per_step_ns(rank: ProfiledRank) -> float:
        return statistics.fmean(times.computing_ns for times in _times(rank, steps))

    if len(stages) < 2:
        return
    # A stage's work is that of its fastest rank, so that one straggler does not make the stage look heavy.
    work_ns = {stage: min(map(per_step_ns, peers)) for stage, peers in stages.items()}
    heavy = max(work_ns, key=work_ns.__getitem__)
    light = min(work_ns, key=work_ns.__getitem__)
    first = stages[heavy][0]
    lost_ns = round((work_ns[heavy] - statistics.fmean(work_ns.values())) * len(_times(first, steps)))
    share = lost_ns / _span_ns(first, steps)
    if share < MIN_SHARE or not work_ns[light]:
        return
    ranks = tuple(rank.number for rank in stages[heavy])
    summary = f"Stage {heavy} computes {work_ns[heavy] / work_ns[light]:.2f} times as long as stage {light}"
    heavy_hosts = {rank.host for rank in stages[heavy]}
    light_hosts = {rank.host for rank in stages[light]}
    replicas = set()
    if layout.source in ("set", "recorded"):
        replicas = {coordinates(layout.strategy.grid, number)["dp"] for number in ranks}
    # One slow node cannot explain a stage that spans nodes, or whose node also runs the lightest stage.
    if len(heavy_hosts) > 1 or (len(replicas) > 1 and heavy_hosts <= light_hosts):
        yield ProfileFinding("stage-imbalance", "", ranks, lost_ns, share, f"{summary}, on each of its ranks")
    else:
        caveat = (
            f". Stage {heavy} may be on a single node, so the cause is its layers or that node's hardware"
        )
        yield ProfileFinding("unsure", "compute", ranks, lost_ns, share, summary + caveat)


def _unprofiled(job: ProfiledJob, steps: Sequence[int]) -> Iterator[ProfileFinding]:
    """If every profiled rank waits, they may be waiting for a rank that has no profile."""

    def wait_ns(rank: ProfiledRank) -> int:
        transit_ns = sum(ns for (step, _), (_, ns) in rank.links.items() if step in steps)
        return sum(times.exposed_ns for times in _times(rank, steps)) - transit_ns

    ranks = (rank for rank in job.ranks.values() if _times(rank, steps))
    least = min(ranks, key=lambda rank: wait_ns(rank) / _span_ns(rank, steps))
    share = wait_ns(least) / _span_ns(least, steps)
    if share >= _MIN_UNSURE_SHARE:
        summary = (
            f"Rank {least.number} waits least, and still spends {_ms(wait_ns(least))} in exposed "
            f"communication. The profile lacks {counted(len(job.missing), 'rank')}, where a straggler may be"
        )
        yield ProfileFinding("unprofiled", "", (), wait_ns(least), share, summary)
