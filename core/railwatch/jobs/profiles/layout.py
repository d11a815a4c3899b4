"""Which strategy to believe of a job, and so which ranks do the same work."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.model import Group, ProfiledJob
from railwatch.jobs.profiles.strategy import ORDERS, Strategy, coordinates, group_of

_GROUP_OF = {"tp": "tp", "cp": "cp", "dp": "dp", "pp": "pp", "ep": "exp"}


class Layout(NamedTuple):
    strategy: Strategy
    # "set"; "recorded"; "assumed", from its stages alone; or "unknown", which takes each rank for a replica.
    source: str
    # By profiled rank. Empty if the job sends and receives, and nothing says between which stages.
    stages: dict[int, int]
    notes: list[str]


def require_fit(strategy: Strategy, job: ProfiledJob) -> None:
    """Ranks beyond the profiled ones may exist, unless their number is recorded."""
    if strategy.world < job.size or job.world not in (None, strategy.world):
        has = f"{'' if job.world else 'at least '}{job.size:,}"
        raise RailwatchError(
            f"{strategy} has tp × cp × dp × pp = {strategy.world:,} ranks, and the job {has}"
        )


def of(job: ProfiledJob, chosen: Strategy | None) -> Layout:
    notes = []
    if chosen:
        try:
            require_fit(chosen, job)
        except RailwatchError as error:
            chosen, notes = None, [f"The strategy that was set is not used: {error}."]
    strategy = chosen or next((each for each in _candidates(job) if not _disagreement(each, job)), None)
    if chosen and (against := _disagreement(chosen, job)):
        notes.append(f"The strategy that was set disagrees with the recorded {against}.")
    if strategy:
        stages = {number: coordinates(strategy.grid, number)["pp"] for number in job.ranks}
        is_recorded = job.sizes or any(group.name in _GROUP_OF.values() for group in job.groups.values())
        return Layout(strategy, "set" if chosen else "recorded" if is_recorded else "assumed", stages, notes)
    pipelines = (group.ranks for group in job.groups.values() if group.name == "pp")
    stages = job.stages | {number: stage for ranks in pipelines for stage, number in enumerate(ranks)}
    if not stages.keys() >= job.ranks.keys():
        stages = {} if _sends(job) else dict.fromkeys(job.ranks, 0)
    return Layout(Strategy(dp=max(1, job.size)), "unknown", stages, notes)


def pipeline_of(job: ProfiledJob, layout: Layout, rank: int) -> list[int]:
    recorded = (g.ranks for g in job.groups.values() if g.name == "pp" and rank in g.ranks)
    derived = group_of(layout.strategy.grid, ["pp"], rank)
    return derived if layout.source == "set" else list(next(recorded, derived))


def _candidates(job: ProfiledJob) -> Iterator[Strategy]:
    lengths = {group.name: len(group.ranks) for group in job.groups.values()}
    sizes = {"pp": max(job.stages.values()) + 1} if job.stages else {}
    sizes |= {axis: lengths[name] for axis, name in _GROUP_OF.items() if name in lengths} | job.sizes
    # With no pipeline on record, its stages would pass for replicas that differ.
    if not sizes or (not {"pp", "dp"} & sizes.keys() and _sends(job)):
        return
    known = Strategy(**sizes)  # type: ignore[arg-type]
    known = (
        replace(known, dp=max(1, job.size * known.dp // max(1, known.world))) if "dp" not in sizes else known
    )
    for order in ORDERS if known.world == job.size else ():
        moe_tp = known.tp * known.dp // max(1, known.ep) if order == "mindie" else 1
        if not any((strategy := replace(known, order=order, moe_tp=moe_tp)).broken_rules()):
            yield strategy


def _sends(job: ProfiledJob) -> bool:
    """Or may, for all that its files say."""
    return any(
        t.bubble_ns or t.pipeline_wait_ns != 0 for rank in job.ranks.values() for t in rank.steps.values()
    )


def _disagreement(strategy: Strategy, job: ProfiledJob) -> str:
    kinds = strategy.kinds()

    def differs(group: Group) -> bool:
        own = group_of(*kinds[group.name], group.ranks[0]) if group.name in kinds else group.ranks[:1]
        return sorted(own) != sorted(group.ranks)

    for group in job.groups.values():
        if group.name in _GROUP_OF.values() and group.ranks and differs(group):
            return f"{group.name} group of rank {group.ranks[0]}"
    stages = ((number, coordinates(strategy.grid, number)["pp"]) for number in job.stages)
    return next((f"stage of rank {number}" for number, stage in stages if job.stages[number] != stage), "")
