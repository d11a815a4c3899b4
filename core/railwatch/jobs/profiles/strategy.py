"""A parallelism strategy: how a job's ranks are arranged, and which groups they form.

The ranks fill a grid with one axis for each kind of parallelism. A rank's number is its position in that
grid, with the first axis varying fastest. A group is the ranks that differ only along certain axes.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.model import MAX_RANKS
from railwatch.util.text import quoted

# By our name, MindStudio Insight's.
ORDERS = {
    "megatron": "megatron-lm(tp-cp-ep-dp-pp)",
    "megatron-dp-last": "megatron-lm(tp-cp-pp-ep-dp)",
    "mindspeed": "mindspeed(tp-cp-ep-dp-pp)",
    "mindie": "mindie-llm(tp-dp-ep-pp-moetp)",
    "vllm": "vllm(tp-pp-dp-ep)",
}
SIZES = ("tp", "cp", "dp", "pp", "ep", "moe_tp")
_MAX_SIZE = 10_000
# By kind of group, the axes that it spans.
_DENSE = {name: name.split("_") for name in ("tp", "cp", "dp", "pp", "dp_cp", "tp_cp", "tp_dp", "tp_dp_cp")}
_DENSE["mp"] = ["tp", "pp"]
_EXPERT = {
    "exp": ["ep"],
    "tp_exp": ["tp", "ep"],
    "dp_modulo_exp": ["rest"],
    "dp_modulo_exp_cp": ["rest", "cp"],
    "mp_exp": ["tp", "ep", "pp"],
}
# By axis, its size.
Grid = dict[str, int]


class Strategy(Struct, frozen=True, forbid_unknown_fields=True):
    """The rank order, and the size of each axis. It is stored, so its fields keep their names."""

    order: str = "megatron"
    tp: int = 1
    cp: int = 1
    dp: int = 1
    pp: int = 1
    ep: int = 1
    moe_tp: int = 1

    def __str__(self) -> str:
        sizes = (f"{name}={size}" for name in SIZES if (size := getattr(self, name)) > 1 or name == "dp")
        return " ".join((*sizes, self.order))

    @property
    def world(self) -> int:
        return self.tp * self.cp * self.dp * self.pp

    @property
    def grid(self) -> Grid:
        last = ("pp", "dp") if self.order in ("megatron-dp-last", "vllm") else ("dp", "pp")
        return {axis: getattr(self, axis) for axis in ("tp", "cp", *last)}

    @property
    def _expert_grid(self) -> Grid:
        match self.order:
            case "megatron":
                return {
                    "tp": self.tp,
                    "cp": self.cp,
                    "ep": self.ep,
                    "rest": self.dp // self.ep,
                    "pp": self.pp,
                }
            case "megatron-dp-last":
                return {
                    "tp": self.tp,
                    "cp": self.cp,
                    "pp": self.pp,
                    "ep": self.ep,
                    "rest": self.dp // self.ep,
                }
            case "mindspeed":
                return {"tp": self.tp, "ep": self.ep, "rest": self.dp * self.cp // self.ep, "pp": self.pp}
            case "mindie":
                return {"moe_tp": self.moe_tp, "ep": self.ep, "pp": self.pp}
            case _:
                # In vLLM, an expert group is made of whole tp groups.
                replicas = max(1, self.ep // self.tp)
                return {"tp": self.tp, "pp": self.pp, "ep": replicas, "rest": self.dp // replicas}

    def _expert_axes(self) -> dict[str, list[str]]:
        if self.order == "mindie":
            return {"exp": ["ep"], "moe_tp": ["moe_tp"]}
        if self.order != "vllm":
            return _EXPERT
        if self.ep == 1:
            return {}
        return {"exp": [axis for axis in ("tp", "ep") if self._expert_grid[axis] > 1]}

    def kinds(self, with_experts: bool = True) -> dict[str, tuple[Grid, list[str]]]:
        """Each kind of group that the strategy has, with its grid and the axes that the group spans."""
        is_inference = self.order in ("mindie", "vllm")
        kinds = {
            name: (self.grid, axes) for name, axes in _DENSE.items() if len(axes) == 1 or not is_inference
        }
        if with_experts:
            kinds |= {name: (self._expert_grid, axes) for name, axes in self._expert_axes().items()}
        return {name: kind for name, kind in kinds.items() if all(kind[0].get(a, 1) > 1 for a in kind[1])}

    def groups(self, with_experts: bool = True) -> dict[str, list[list[int]]]:
        return {
            name: [
                [first + offset for offset in _offsets(grid, axes)]
                for first in _offsets(grid, [axis for axis in grid if axis not in axes])
            ]
            for name, (grid, axes) in self.kinds(with_experts).items()
        }

    def groups_of(self, rank: int) -> dict[str, list[int]]:
        return {name: group_of(grid, axes, rank) for name, (grid, axes) in self.kinds().items()}

    def broken_rules(self) -> Iterator[str]:
        if self.order not in ORDERS:
            yield f"the rank order must be one of {', '.join(ORDERS)}"
        for name in SIZES:
            if not 0 < getattr(self, name) <= _MAX_SIZE:
                yield f"{name} must be from 1 to {_MAX_SIZE:,}"
        if self.world > MAX_RANKS:
            yield f"{self.world:,} ranks is more than the limit of {MAX_RANKS:,} ranks"
        if self.order.startswith("megatron") and self.dp % self.ep:
            yield "ep must divide dp"
        if self.order == "mindspeed" and self.dp * self.cp % self.ep:
            yield "ep must divide dp × cp"
        if self.order in ("mindie", "vllm") and self.cp > 1:
            yield f"{self.order} does not support cp"
        if self.order == "mindie" and self.moe_tp * self.ep != self.tp * self.dp:
            yield "moe_tp × ep must equal tp × dp"
        if self.order != "mindie" and self.moe_tp > 1:
            yield "only mindie supports moe_tp"
        if self.order == "vllm" and self.ep > 1 and (self.ep % self.tp or self.tp * self.dp % self.ep):
            yield "tp must divide ep, and ep must divide tp × dp"


def coordinates(grid: Grid, rank: int) -> Grid:
    return {axis: rank // stride % grid[axis] for axis, stride in _strides(grid).items()}


def number(grid: Grid, at: Mapping[str, int]) -> int:
    return sum(at.get(axis, 0) * stride for axis, stride in _strides(grid).items())


def group_of(grid: Grid, axes: list[str], rank: int) -> list[int]:
    first = number(grid, {axis: at for axis, at in coordinates(grid, rank).items() if axis not in axes})
    return [first + offset for offset in _offsets(grid, axes)]


def _strides(grid: Grid) -> Grid:
    sizes = list(grid.values())
    return {axis: math.prod(sizes[:place]) for place, axis in enumerate(grid)}


def _offsets(grid: Grid, axes: list[str]) -> list[int]:
    steps = (range(0, grid[axis] * stride, stride) for axis, stride in _strides(grid).items() if axis in axes)
    return sorted(map(sum, itertools.product(*steps)))


def parse(text: str, ranks: int | None) -> Strategy:
    """Such as `tp=2 pp=4 mindspeed`. Given the number of ranks, dp may be left out."""
    sizes: dict[str, int] = {}
    order = "megatron"
    names = {name: name for name in ORDERS} | {theirs: ours for ours, theirs in ORDERS.items()}
    for word in re.sub(r"\s*=\s*", "=", text.lower()).replace(",", " ").split():
        if word in names:
            order = names[word]
        elif found := re.fullmatch(r"(tp|cp|dp|pp|ep|moe[-_]?tp)=?([0-9]{1,9})", word):
            sizes["moe_tp" if found[1].startswith("moe") else found[1]] = int(found[2])
        else:
            raise RailwatchError(
                f"{quoted(word)} is neither a size, such as tp=2, nor a rank order: {', '.join(ORDERS)}"
            )
    if "dp" not in sizes and ranks:
        sizes["dp"] = max(1, ranks // max(1, Strategy(order, **sizes).world))
    strategy = Strategy(order, **sizes)
    if rule := next(strategy.broken_rules(), None):
        raise RailwatchError(f"invalid strategy {strategy}: {rule}")
    return strategy
