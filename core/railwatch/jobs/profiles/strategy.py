"""How a job's ranks are arranged. A rank is a number whose first axis varies fastest."""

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
        tp, cp, dp, pp, ep = self.tp, self.cp, self.dp, self.pp, self.ep
        return {
            "megatron": {"tp": tp, "cp": cp, "ep": ep, "rest": dp // ep, "pp": pp},
            "megatron-dp-last": {"tp": tp, "cp": cp, "pp": pp, "ep": ep, "rest": dp // ep},
            "mindspeed": {"tp": tp, "ep": ep, "rest": dp * cp // ep, "pp": pp},
            "mindie": {"moe_tp": self.moe_tp, "ep": ep, "pp": pp},
            "vllm": {"tp": tp, "pp": pp, "ep": max(1, ep // tp), "rest": dp // max(1, ep // tp)},
        }[self.order]

    def kinds(self, with_experts: bool = True) -> dict[str, tuple[Grid, list[str]]]:
        """Each kind of group that it has, with its grid and its axes there."""
        serves, experts = self.order in ("mindie", "vllm"), self._expert_grid
        kinds = {name: (self.grid, axes) for name, axes in _DENSE.items() if len(axes) == 1 or not serves}
        if with_experts and self.order == "vllm":
            kinds |= {"exp": (experts, [a for a in ("tp", "ep") if experts[a] > 1])} if self.ep > 1 else {}
        elif with_experts:
            own = {"exp": ["ep"], "moe_tp": ["moe_tp"]} if serves else _EXPERT
            kinds |= {name: (experts, axes) for name, axes in own.items()}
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
            yield f"the order is one of {', '.join(ORDERS)}"
        yield from (
            f"{name} must be from 1 to {_MAX_SIZE:,}"
            for name in SIZES
            if not 0 < getattr(self, name) <= _MAX_SIZE
        )
        tp, cp, dp, ep, order = self.tp, self.cp, self.dp, self.ep, self.order
        rules = {
            f"it may have {MAX_RANKS:,} ranks at most": self.world > MAX_RANKS,
            "ep must divide dp": order.startswith("megatron") and dp % ep,
            "ep must divide dp × cp": order == "mindspeed" and dp * cp % ep,
            f"{order} has no cp": order in ("mindie", "vllm") and cp > 1,
            "moe_tp × ep must be tp × dp": order == "mindie" and self.moe_tp * ep != tp * dp,
            "only mindie has moe_tp": order != "mindie" and self.moe_tp > 1,
            "tp must divide ep, and ep divide tp × dp": order == "vllm"
            and ep > 1
            and (ep % tp or tp * dp % ep),
        }
        yield from (rule for rule, is_broken in rules.items() if is_broken)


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
    sizes, order = dict[str, int](), "megatron"
    names = {name: name for name in ORDERS} | {theirs: ours for ours, theirs in ORDERS.items()}
    for word in re.sub(r"\s*=\s*", "=", text.lower()).replace(",", " ").split():
        if word in names:
            order = names[word]
        elif found := re.fullmatch(r"(tp|cp|dp|pp|ep|moe[-_]?tp)=?([0-9]{1,9})", word):
            sizes["moe_tp" if found[1].startswith("moe") else found[1]] = int(found[2])
        else:
            raise RailwatchError(
                f"{quoted(word)} is neither a size, such as tp=2, nor one of {', '.join(ORDERS)}"
            )
    if "dp" not in sizes and ranks:
        sizes["dp"] = max(1, ranks // max(1, Strategy(order, **sizes).world))
    strategy = Strategy(order, **sizes)
    if rule := next(strategy.broken_rules(), None):
        raise RailwatchError(f"{strategy}: {rule}")
    return strategy
