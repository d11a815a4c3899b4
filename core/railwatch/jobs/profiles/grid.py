"""Ranks arranged in one of four dimensions, with their figures, and beside a baseline's."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import summary
from railwatch.jobs.profiles.layout import Layout
from railwatch.jobs.profiles.model import ProfiledJob, ranges
from railwatch.jobs.profiles.strategy import Strategy, coordinates, group_of, number
from railwatch.jobs.profiles.summary import Json
from railwatch.jobs.profiles.times import MEASURES, us
from railwatch.util.text import quoted

# From the coarsest, the axes that each folds.
DIMENSIONS = {
    "ep-dp": ["tp", "cp", "pp"],
    "ep-dp-pp": ["tp", "cp"],
    "ep-dp-pp-cp": ["tp"],
    "ep-dp-pp-cp-tp": [],
}
BY_RANK = "ep-dp-pp-cp-tp"
# Or as many as there are profiled ranks. One small trace can claim a million ranks.
MAX_CELLS = 131_072
_Values = dict[str, float | None]


def dimension_named(word: str) -> str:
    """Or by its last axis."""
    for name in DIMENSIONS:
        if word.lower() in (name, name[-2:]):
            return name
    raise RailwatchError(f"--dimension {quoted(word)}: use one of dp, pp, cp, tp")


def arrange(
    job: ProfiledJob, layout: Layout, dimension: str, step: int | None, per_step: bool = False
) -> Json:
    """`per_step` gives the mean of the steps, and not their sum."""
    job.require_step(step)
    strategy, folded = layout.strategy, DIMENSIONS[dimension]
    coarse = replace(strategy, **dict.fromkeys(folded, 1))
    if coarse.world > max(MAX_CELLS, len(job.ranks)):
        raise RailwatchError(
            f"the grid would have {coarse.world:,} cells, and the limit is {MAX_CELLS:,}: "
            "set the strategy with `railwatch job strategy`, and choose a coarser --dimension"
        )
    figures = _Figures(job, strategy, step, per_step)
    elements = []
    for index in range(coarse.world):
        at = coordinates(coarse.grid, index)
        ranks = group_of(strategy.grid, folded, number(strategy.grid, at))
        shown = [axis for axis in ("dp", "pp", "cp", "tp") if coarse.grid[axis] > 1]
        elements.append(
            {
                "index": index,
                "name": "-".join(f"{axis}{at[axis]}" for axis in shown) or "all",
                "x": (at["dp"] * coarse.cp + at["cp"]) * coarse.tp + at["tp"],
                "y": at["pp"],
                "coordinates": {axis: place for axis, place in at.items() if axis not in folded},
                "ranks": ranks,
                "formatted_ranks": ranges(ranks),
                "profiled": sum(rank in figures.of_rank for rank in ranks),
                "values": figures.of_replica(ranks) if "pp" in folded else figures.of(ranks, bool(folded)),
                "communication_by_group_us": {} if "pp" in folded else figures.by_group(ranks),
            }
        )
    return {
        "dimension": dimension,
        "step": step,
        "strategy": summary.strategy(layout),
        "elements": elements,
        "groups": coarse.groups(with_experts=not folded) if layout.source != "unknown" else {},
    }


def compare(current: Json, baseline: Json) -> Json:
    """Both are from `arrange`, by one strategy."""
    elements = []
    for own, before in zip(current["elements"], baseline["elements"], strict=True):
        values, others = own["values"], before["values"]
        change = {
            key: None if value is None or others[key] is None else round(value - others[key], 3)
            for key, value in values.items()
        }
        elements.append(own | {"baseline": others, "difference": change})
    return current | {"baseline_step": baseline["step"], "elements": elements}


class _Figures:
    def __init__(self, job: ProfiledJob, strategy: Strategy, step: int | None, per_step: bool) -> None:
        self._job, self._grid, self._step = job, strategy.grid, step
        self._counts = {
            n: len(rank.steps) if per_step and step is None else 1 for n, rank in job.ranks.items()
        }
        self.of_rank = {
            n: {
                name: None if (ns := measure(times)) is None else ns / self._counts[n]
                for name, measure in MEASURES.items()
            }
            for n, rank in job.ranks.items()
            if (times := rank.times(step))
        }

    def _known(self, ranks: Iterable[int], name: str) -> list[float]:
        return [ns for n in ranks if n in self.of_rank and (ns := self.of_rank[n][name]) is not None]

    def of(self, ranks: list[int], with_spread: bool) -> _Values:
        """Of several ranks, the highest: a mean would hide the one that matters."""
        values: _Values = {}
        for name in MEASURES:
            known = self._known(ranks, name)
            values[f"{name}_us"] = us(max(known, default=None))
            if with_spread:
                values[f"{name}_min_us"] = us(min(known, default=None))
                values[f"{name}_range_us"] = us(max(known) - min(known)) if known else None
        for name in () if with_spread else ("computing", "communication"):
            part, whole = values[f"{name}_us"], values["total_us"]
            values[f"{name}_percent"] = round(100 * part / whole, 3) if part is not None and whole else None
        return values

    def of_replica(self, ranks: list[int]) -> _Values:
        """The sum of its stages, which is unknown if one of them is."""
        stages = defaultdict(list)
        for rank in ranks:
            stages[coordinates(self._grid, rank)["pp"]].append(rank)
        known = {name: [self._known(own, name) for own in stages.values()] for name in MEASURES}
        return {f"{name}_us": us(sum(map(max, own))) if all(own) else None for name, own in known.items()}

    def by_group(self, ranks: list[int]) -> _Values:
        times = defaultdict(list)
        for rank in (self._job.ranks[n] for n in ranks if n in self.of_rank):
            for name, duration_ns in summary.group_times(self._job, rank, self._step).items():
                times[name].append(duration_ns / self._counts[rank.number])
        return {name: us(statistics.fmean(own)) for name, own in times.items()}
