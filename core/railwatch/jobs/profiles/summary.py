"""The summary of a profile, its strategy, and one rank's statistics and operations."""

import math
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from railwatch.errors import RailwatchError
from railwatch.jobs.places import RankLocation
from railwatch.jobs.profiles import stragglers, unknowns
from railwatch.jobs.profiles.layout import JobLayout, StrategySource
from railwatch.jobs.profiles.model import Op, OpKind, ProfiledJob, ProfiledRank
from railwatch.jobs.profiles.stragglers import FindingKind
from railwatch.jobs.profiles.strategy import Strategy
from railwatch.jobs.profiles.times import MEASURES, Measures, measure_fields, us
from railwatch.util.text import quoted

MAX_PAGE_SIZE = 1000
# By the name that --sort takes, the field of an OpRow.
OP_ORDERS = {"duration": "duration_us", "start": "start_us", "gap": "gap_us", "name": "name", "type": "type"}
Outcome = Literal["found", "none", "unknown"]


class StrategyDocument(Strategy, kw_only=True, frozen=True):
    """A strategy, and where it comes from."""

    source: StrategySource


class RecordedGroup(Struct):
    name: str | None
    ranks: tuple[int, ...]


class StrategyGroups(StrategyDocument, kw_only=True, frozen=True):
    """The answer of `job strategy`."""

    # By kind of group, each group's ranks. The method `groups` has the Python name.
    derived_groups: dict[str, list[list[int]]] = field(name="groups")
    recorded_groups: list[RecordedGroup]
    problems: list[str]


class RankRow(Measures):
    rank: int
    pipeline_stage: int | None
    host: str | None
    device: str | None
    # How many steps the measures sum.
    steps: int
    # Such as node4/gpu1, once the rank has been located.
    place: str | None = None


class FindingDocument(Struct, kw_only=True):
    """A `ProfileFinding` in JSON. docs/profiles.md describes each kind and cause."""

    kind: FindingKind
    cause: str | None
    ranks: tuple[int, ...]
    lost_us: float
    share: float
    summary: str
    next_step: str
    # `locate.with_locations` gives these.
    places: list[RankLocation] = []


class Straggler(FindingDocument):
    """A finding of the kind slow-rank."""

    rank: int


class ProfileSummary(Struct):
    """The answer of `job summary`. A `step` of None is the sum of all steps."""

    rank_count: int
    world_size: int | None
    missing_ranks: list[int]
    steps: list[int]
    step: int | None
    started_unix_s: float | None
    duration_us: float | None
    on_host: bool
    strategy: StrategyDocument
    ranks: list[RankRow]
    slow_ranks: list[Straggler]
    findings: list[FindingDocument]
    uncompared_ranks: list[int]
    # "none" is the all-clear: there is no finding, and no reason why one could have been missed.
    outcome: Outcome
    unknown_because: str | None
    problems: list[str]


class StepRow(Measures):
    step: int


class CoreRow(Struct):
    """The operations on one type of core. Their durations are summed, even where they overlap."""

    core: str
    count: int
    duration_us: float
    # Of the time on all cores that compute. None for the other cores.
    share: float | None


class RankStatistics(Measures):
    """The answer of `job rank`."""

    rank: int
    step: int | None
    by_step: list[StepRow]
    cores: list[CoreRow]
    communication_by_group_us: dict[str, float]
    groups: dict[str, list[int]]
    problems: list[str]


class OpRow(Struct):
    name: str
    type: str
    core: str
    step: int
    # From the rank's first operation.
    start_us: float
    duration_us: float
    # How long the device had been idle before it.
    gap_us: float
    more: dict[str, str]


class OpPage(Struct):
    """The answer of `job compute` and `job communication`."""

    rank: int
    step: int | None
    total: int
    page: int
    pages: int
    ops: list[OpRow]
    problems: list[str]


def choose(word: str, among: Iterable[str], option: str) -> str:
    """The name that `word` is, or is the start of. "exposed" means the first name that starts so."""
    names = list(among)
    wanted = word.lower().replace("-", "_").removesuffix("_us")
    found = [name for name in names if name == wanted] or [name for name in names if name.startswith(wanted)]
    if not found or not wanted or (len(found) > 1 and wanted != "exposed"):
        raise RailwatchError(f"{option} {quoted(word)}: use one of {', '.join(names)}")
    return found[0]


def is_descending(order: str | None) -> bool | None:
    """None leaves the direction to the sort key. MindStudio Insight writes ascend and descend."""
    if order is None:
        return None
    return choose(order, ("ascending", "descending"), "--order") == "descending"


def strategy(layout: JobLayout) -> StrategyDocument:
    return StrategyDocument(**asdict(layout.strategy), source=layout.source)


def strategy_groups(job: ProfiledJob, layout: JobLayout) -> StrategyGroups:
    recorded = sorted(set(job.groups.values()))
    return StrategyGroups(
        **asdict(strategy(layout)),
        derived_groups=layout.strategy.groups() if layout.source != "unknown" else {},
        recorded_groups=[RecordedGroup(group.name or None, group.ranks) for group in recorded],
        problems=layout.notes,
    )


def summary(
    job: ProfiledJob, layout: JobLayout, step: int | None, sort: str = "rank", descending: bool | None = None
) -> ProfileSummary:
    job.require_step(step)
    rows = [
        RankRow(
            rank=number,
            pipeline_stage=layout.stages.get(number),
            host=rank.host or None,
            device=rank.device or None,
            steps=len(rank.steps) if step is None else int(step in rank.steps),
            place=None,
            **measure_fields(rank.times(step)),
        )
        for number, rank in sorted(job.ranks.items())
    ]
    sort = choose(sort, ("rank", *MEASURES), "--sort")
    if sort != "rank":
        # A value that is not known comes last in both directions.
        sign = 1 if descending is False else -1
        rows.sort(key=lambda row: (row.measure_us(sort) is None, sign * (row.measure_us(sort) or 0)))
    elif descending:
        rows.reverse()
    findings = [
        FindingDocument(
            kind=each.kind,
            cause=each.cause or None,
            ranks=each.ranks,
            lost_us=us(each.lost_ns),
            share=round(each.share, 4),
            summary=each.summary,
            next_step=each.next_step,
        )
        for each in stragglers.findings(job, layout, step)
    ]
    uncompared = stragglers.uncompared(job, layout, step)
    unknown_because = " ".join(unknowns.reasons(job, uncompared, step))
    outcome: Outcome = "none"
    if findings:
        outcome = "found"
    elif unknown_because:
        outcome = "unknown"
    starts = [rank.start_ns for rank in job.ranks.values() if rank.start_ns is not None]
    ends = [rank.end_ns for rank in job.ranks.values() if rank.end_ns is not None]
    return ProfileSummary(
        rank_count=len(rows),
        world_size=job.world,
        missing_ranks=job.missing,
        steps=job.steps,
        step=step,
        started_unix_s=min(starts) / 1e9 if starts else None,
        duration_us=us(max(ends) - min(starts)) if starts else None,
        on_host=any(rank.on_host for rank in job.ranks.values()),
        strategy=strategy(layout),
        ranks=rows,
        slow_ranks=[
            Straggler(each.ranks[0], **asdict(each)) for each in findings if each.kind == "slow-rank"
        ],
        findings=findings,
        uncompared_ranks=uncompared,
        outcome=outcome,
        unknown_because=unknown_because or None,
        problems=[*job.problems, *layout.notes],
    )


def group_times(job: ProfiledJob, rank: ProfiledRank, step: int | None) -> dict[str, int]:
    """By the name of each of the rank's groups, the nanoseconds that it spent in that group's operations."""
    sums: dict[str, int] = defaultdict(int)
    for (own_step, identity), duration_ns in rank.group_ns.items():
        if step in (None, own_step):
            name = job.groups[identity].name if identity in job.groups else ""
            sums[name or "unnamed"] += duration_ns
    return sums


def statistics(
    job: ProfiledJob,
    layout: JobLayout,
    rank: ProfiledRank,
    ops: list[Op],
    step: int | None,
    problems: list[str],
) -> RankStatistics:
    durations_ns: dict[str, list[int]] = defaultdict(list)
    for op in ops:
        if step in (None, op.step):
            durations_ns[op.core].append(op.end_ns - op.start_ns)
    computing = {op.core for op in ops if op.kind is OpKind.COMPUTE}
    whole_ns = max(1, sum(sum(own) for core, own in durations_ns.items() if core in computing))
    cores = []
    for core, own in sorted(durations_ns.items(), key=lambda item: -sum(item[1])):
        share = round(sum(own) / whole_ns, 4) if core in computing else None
        cores.append(CoreRow(core, len(own), us(sum(own)), share))
    return RankStatistics(
        rank=rank.number,
        step=step,
        by_step=[StepRow(number, **measure_fields(times)) for number, times in sorted(rank.steps.items())],
        cores=cores,
        communication_by_group_us={name: us(ns) for name, ns in group_times(job, rank, step).items()},
        groups=layout.strategy.groups_of(rank.number) if layout.source != "unknown" else {},
        problems=problems,
        **measure_fields(rank.times(step)),
    )


def op_rows(
    ops: list[Op],
    communication: bool,
    step: int | None,
    core: str | None,
    sort: str,
    descending: bool | None = None,
) -> list[OpRow]:
    """A rank's communication operations, or else all its others."""
    rows = []
    first_ns = ops[0].start_ns if ops else 0
    reached_ns = first_ns
    for op in ops:
        is_wanted = (op.kind >= OpKind.COLLECTIVE) == communication and step in (None, op.step)
        if is_wanted and (core is None or core.casefold() == op.core.casefold()):
            rows.append(
                OpRow(
                    name=op.name,
                    type=op.type,
                    core=op.core,
                    step=op.step,
                    start_us=us(op.start_ns - first_ns),
                    duration_us=us(op.end_ns - op.start_ns),
                    gap_us=us(max(0, op.start_ns - reached_ns)),
                    more=op.more or {},
                )
            )
        reached_ns = max(reached_ns, op.end_ns)
    sort = choose(sort, OP_ORDERS, "--sort")
    if descending is None:
        descending = sort in ("duration", "gap")
    return sorted(rows, key=attrgetter(OP_ORDERS[sort]), reverse=descending)


def page(
    rank: int, step: int | None, rows: list[OpRow], number: int, size: int, problems: list[str]
) -> OpPage:
    if number < 1 or not 0 < size <= MAX_PAGE_SIZE:
        raise RailwatchError(f"--page must be at least 1, and --page-size from 1 to {MAX_PAGE_SIZE:,}")
    pages = max(1, math.ceil(len(rows) / size))
    return OpPage(rank, step, len(rows), number, pages, rows[(number - 1) * size : number * size], problems)
