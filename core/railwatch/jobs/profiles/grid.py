"""A job's ranks as a grid at one of four levels of detail, with their times, and compared with a baseline."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import summary
from railwatch.jobs.profiles.layout import JobLayout
from railwatch.jobs.profiles.model import ProfiledJob, ranges
from railwatch.jobs.profiles.strategy import Strategy, coordinates, group_of, number
from railwatch.jobs.profiles.summary import StrategyDocument
from railwatch.jobs.profiles.times import MEASURES, us
from railwatch.util.text import quoted

# From the coarsest, the axes whose ranks each merges into one element.
DIMENSIONS = {
    "ep-dp": ["tp", "cp", "pp"],
    "ep-dp-pp": ["tp", "cp"],
    "ep-dp-pp-cp": ["tp"],
    "ep-dp-pp-cp-tp": [],
}
# Or as many as there are profiled ranks. One small trace can claim a million ranks.
MAX_CELLS = 131_072
# By a key such as computing_us. Which keys there are depends on the dimension.
_Values = dict[str, float | None]


class GridElement(Struct, omit_defaults=True):
    """One rank, or the ranks that the dimension merges."""

    index: int
    name: str
    x: int
    y: int
    coordinates: dict[str, int]
    ranks: list[int]
    formatted_ranks: str
    # How many of its ranks have a profile.
    profiled: int
    values: _Values
    communication_by_group_us: dict[str, float]
    # Only in a comparison.
    baseline: _Values | None = None
    difference: _Values | None = None


class RankGrid(Struct, kw_only=True):
    """The answer of `job grid` and `job compare`."""

    dimension: str
    step: int | None
    strategy: StrategyDocument
    elements: list[GridElement]
    # By kind of group, the indexes of each group's elements.
    groups: dict[str, list[list[int]]]
    # Only in a comparison. None is the baseline's mean step.
    baseline_step: int | UnsetType | None = UNSET
    problems: list[str]

    @property
    def is_comparison(self) -> bool:
        return self.baseline_step is not UNSET


def dimension_named(word: str) -> str:
    """The dimension of that name, or whose last axis that is."""
    for name in DIMENSIONS:
        if word.lower() in (name, name[-2:]):
            return name
    raise RailwatchError(f"--dimension {quoted(word)}: use one of dp, pp, cp, tp")


def arrange(
    job: ProfiledJob, layout: JobLayout, dimension: str, step: int | None, per_step: bool = False
) -> RankGrid:
    """`per_step` gives the mean of the steps, and not their sum."""
    job.require_step(step)
    strategy = layout.strategy
    merged = DIMENSIONS[dimension]
    coarse = replace(strategy, **dict.fromkeys(merged, 1))
    if coarse.world > max(MAX_CELLS, len(job.ranks)):
        raise RailwatchError(
            f"the grid would have {coarse.world:,} cells, and the limit is {MAX_CELLS:,}: "
            "set the strategy with `railwatch job strategy`, and choose a coarser --dimension"
        )
    measured = _Measurements(job, strategy, step, per_step)
    elements = []
    for index in range(coarse.world):
        at = coordinates(coarse.grid, index)
        ranks = group_of(strategy.grid, merged, number(strategy.grid, at))
        shown = [axis for axis in ("dp", "pp", "cp", "tp") if coarse.grid[axis] > 1]
        elements.append(
            GridElement(
                index=index,
                name="-".join(f"{axis}{at[axis]}" for axis in shown) or "all",
                x=(at["dp"] * coarse.cp + at["cp"]) * coarse.tp + at["tp"],
                y=at["pp"],
                coordinates={axis: place for axis, place in at.items() if axis not in merged},
                ranks=ranks,
                formatted_ranks=ranges(ranks),
                profiled=sum(rank in measured.of_rank for rank in ranks),
                values=measured.of_replica(ranks) if "pp" in merged else measured.of(ranks, bool(merged)),
                communication_by_group_us={} if "pp" in merged else measured.by_group(ranks),
            )
        )
    return RankGrid(
        dimension=dimension,
        step=step,
        strategy=summary.strategy(layout),
        elements=elements,
        groups=coarse.groups(with_experts=not merged) if layout.source != "unknown" else {},
        problems=[*job.problems, *layout.notes],
    )


def compare(current: RankGrid, baseline: RankGrid, problems: list[str]) -> RankGrid:
    """Both grids must have been arranged by the same strategy."""
    elements = []
    for element, before in zip(current.elements, baseline.elements, strict=True):
        difference = {key: _minus(value, before.values[key]) for key, value in element.values.items()}
        elements.append(replace(element, baseline=before.values, difference=difference))
    return replace(current, elements=elements, baseline_step=baseline.step, problems=problems)


def select(whole: RankGrid, indexes: Collection[int]) -> RankGrid:
    """Only these elements, and the groups that they are in."""
    wanted = set(indexes)
    count = len(whole.elements)
    if not wanted:
        raise RailwatchError("--elements is empty: list the elements' indexes, such as 0,4-6")
    if max(wanted) >= count:
        raise RailwatchError(
            f"--elements: the dimension {whole.dimension} has no element {max(wanted)}: "
            f"use {ranges(range(count))}"
        )
    return replace(
        whole,
        elements=[each for each in whole.elements if each.index in wanted],
        groups={
            kind: [each for each in own if not wanted.isdisjoint(each)] for kind, own in whole.groups.items()
        },
    )


def _minus(value: float | None, other: float | None) -> float | None:
    return None if value is None or other is None else round(value - other, 3)


class _Measurements:
    """Every measure of every rank, and their combination for the ranks of one element."""

    def __init__(self, job: ProfiledJob, strategy: Strategy, step: int | None, per_step: bool) -> None:
        self._job = job
        self._grid = strategy.grid
        self._step = step
        # By rank, what its sums are divided by.
        self._counts = {
            n: len(rank.steps) if per_step and step is None else 1 for n, rank in job.ranks.items()
        }
        # By rank and measure, in nanoseconds. What is not known is left out.
        self.of_rank: dict[int, dict[str, float]] = {}
        for n, rank in job.ranks.items():
            if times := rank.times(step):
                sums = {name: measure(times) for name, measure in MEASURES.items()}
                self.of_rank[n] = {name: ns / self._counts[n] for name, ns in sums.items() if ns is not None}

    def _known(self, ranks: Iterable[int], name: str) -> list[float]:
        return [self.of_rank[n][name] for n in ranks if name in self.of_rank.get(n, ())]

    def of(self, ranks: list[int], with_spread: bool) -> _Values:
        """Of several ranks, the highest: a mean would hide the straggler."""
        values: _Values = {}
        for name in MEASURES:
            known = self._known(ranks, name)
            values[f"{name}_us"] = us(max(known, default=None))
            if with_spread:
                values[f"{name}_min_us"] = us(min(known, default=None))
                values[f"{name}_range_us"] = us(max(known) - min(known)) if known else None
        if with_spread:
            return values
        whole = values["total_us"]
        for name in ("computing", "communication"):
            part = values[f"{name}_us"]
            values[f"{name}_percent"] = round(100 * part / whole, 3) if part is not None and whole else None
        return values

    def of_replica(self, ranks: list[int]) -> _Values:
        """The sum of its stages, which is unknown if one of them is."""
        stages = defaultdict(list)
        for rank in ranks:
            stages[coordinates(self._grid, rank)["pp"]].append(rank)
        known = {name: [self._known(own, name) for own in stages.values()] for name in MEASURES}
        return {f"{name}_us": us(sum(map(max, own))) if all(own) else None for name, own in known.items()}

    def by_group(self, ranks: list[int]) -> dict[str, float]:
        times = defaultdict(list)
        for rank in (self._job.ranks[n] for n in ranks if n in self.of_rank):
            for name, duration_ns in summary.group_times(self._job, rank, self._step).items():
                times[name].append(duration_ns / self._counts[rank.number])
        return {name: us(statistics.fmean(own)) for name, own in times.items()}
