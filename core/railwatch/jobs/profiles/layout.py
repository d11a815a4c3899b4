"""Decides a job's parallelism strategy, and so which ranks do the same work.

A strategy that the user has set is used if it fits the number of ranks. Otherwise the sizes come from what
the profile records, and the rank order is the first that agrees with every recorded group.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.model import ProfiledJob, RankGroup
from railwatch.jobs.profiles.strategy import ORDERS, Strategy, coordinates, group_of

_GROUP_OF = {"tp": "tp", "cp": "cp", "dp": "dp", "pp": "pp", "ep": "exp"}
StrategySource = Literal["set", "recorded", "assumed", "unknown"]


class JobLayout(NamedTuple):
    """A job's strategy, where that comes from, and each rank's pipeline stage."""

    strategy: Strategy
    # "assumed" is derived from the stages alone. "unknown" treats each rank as a replica.
    source: StrategySource
    # By profiled rank. Empty if the job sends and receives, and nothing says between which stages.
    stages: dict[int, int]
    notes: list[str]


def require_fit(strategy: Strategy, job: ProfiledJob) -> None:
    """Ranks beyond the profiled ones may exist, unless their number is recorded."""
    if strategy.world < job.size or job.world not in (None, strategy.world):
        size = f"{'' if job.world else 'at least '}{job.size:,}"
        raise RailwatchError(
            f"{strategy} needs {strategy.world:,} ranks (tp × cp × dp × pp), but the job has {size}"
        )


def of(job: ProfiledJob, chosen: Strategy | None) -> JobLayout:
    notes = []
    if chosen:
        try:
            require_fit(chosen, job)
        except RailwatchError as error:
            notes.append(f"The saved strategy is ignored: {error}.")
            chosen = None
    strategy = chosen or next((each for each in _candidates(job) if not _disagreement(each, job)), None)
    if chosen and (against := _disagreement(chosen, job)):
        notes.append(f"The saved strategy does not match the profile's {against}.")
    if strategy:
        stages = {number: coordinates(strategy.grid, number)["pp"] for number in job.ranks}
        return JobLayout(strategy, "set" if chosen else _source(job), stages, notes)
    pipelines = (group.ranks for group in job.groups.values() if group.name == "pp")
    stages = job.stages | {number: stage for ranks in pipelines for stage, number in enumerate(ranks)}
    if not stages.keys() >= job.ranks.keys():
        stages = {} if _sends(job) else dict.fromkeys(job.ranks, 0)
    return JobLayout(Strategy(dp=max(1, job.size)), "unknown", stages, notes)


def _source(job: ProfiledJob) -> StrategySource:
    is_recorded = job.sizes or any(group.name in _GROUP_OF.values() for group in job.groups.values())
    return "recorded" if is_recorded else "assumed"


def pipeline_of(job: ProfiledJob, layout: JobLayout, rank: int) -> list[int]:
    """The ranks of this rank's pipeline, by stage."""
    recorded = (g.ranks for g in job.groups.values() if g.name == "pp" and rank in g.ranks)
    derived = group_of(layout.strategy.grid, ["pp"], rank)
    return derived if layout.source == "set" else list(next(recorded, derived))


def _candidates(job: ProfiledJob) -> Iterator[Strategy]:
    lengths = {group.name: len(group.ranks) for group in job.groups.values()}
    sizes = {"pp": max(job.stages.values()) + 1} if job.stages else {}
    sizes |= {axis: lengths[name] for axis, name in _GROUP_OF.items() if name in lengths} | job.sizes
    # If the pipeline is not recorded, its stages would be mistaken for replicas of unequal speed.
    if not sizes or (not {"pp", "dp"} & sizes.keys() and _sends(job)):
        return
    known = Strategy(**sizes)  # type: ignore[arg-type]
    if "dp" not in sizes:
        known = replace(known, dp=max(1, job.size // max(1, known.world)))
    if known.world != job.size:
        return
    for order in ORDERS:
        moe_tp = known.tp * known.dp // max(1, known.ep) if order == "mindie" else 1
        strategy = replace(known, order=order, moe_tp=moe_tp)
        if not any(strategy.broken_rules()):
            yield strategy


def _sends(job: ProfiledJob) -> bool:
    """Whether the job sends and receives between stages, or its profile cannot rule that out."""
    return any(
        t.bubble_ns or t.pipeline_wait_ns != 0 for rank in job.ranks.values() for t in rank.steps.values()
    )


def _disagreement(strategy: Strategy, job: ProfiledJob) -> str:
    """What the profile records that contradicts the strategy. Empty if nothing does."""
    kinds = strategy.kinds()

    def differs(group: RankGroup) -> bool:
        own = group_of(*kinds[group.name], group.ranks[0]) if group.name in kinds else group.ranks[:1]
        return sorted(own) != sorted(group.ranks)

    for group in job.groups.values():
        if group.name in _GROUP_OF.values() and group.ranks and differs(group):
            return f"{group.name} group of rank {group.ranks[0]}"
    stages = ((number, coordinates(strategy.grid, number)["pp"]) for number in job.stages)
    return next((f"stage of rank {number}" for number, stage in stages if job.stages[number] != stage), "")
