"""How many jobs fit while some nodes are out, the impact of each node, and which repairs regain most.

For each job size, the jobs are counted twice: with the nodes that are out, and with every node healthy. A
node's impact is the difference within its own block, ring or torus. A repair is one node, or a small set of
nodes that together let one more job in. Repairs are ranked by the capacity that they regain for each node
repaired.
"""

import re
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from railwatch.topology.graph import Scheme
from railwatch.topology.placement import obstacles
from railwatch.topology.placement.fits import Fit, Home
from railwatch.topology.placement.placer import Placer
from railwatch.util import hostlist
from railwatch.util.text import counted

# Our choice: a set of more nodes than this is too large to suggest as one repair.
_MAX_IN_ONE_REPAIR = 16
_NAME_CHARACTERS = 60


class SizeCapacity(NamedTuple):
    """How many jobs of one size fit now, and how many would fit if every node were healthy."""

    size: int
    jobs: int
    healthy_jobs: int


class Repair(NamedTuple):
    nodes: tuple[str, ...]
    # By size, how many more jobs would fit.
    gains: dict[int, int]


class Capacity:
    """The capacity of a topology without the nodes in `out`. Each answer is worked out when first used."""

    def __init__(self, placer: Placer, out: Collection[str]) -> None:
        self.placer = placer
        self.out = hostlist.in_order(node for node in out if node in placer.units.index)
        self._homes: dict[int, dict[int, Home]] = {}
        self._made: dict[int, Fit] = {}

    def _fit(self, size: int) -> Fit:
        if size not in self._made:
            self._made[size] = self.placer.fit(size, self.out)
        return self._made[size]

    @cached_property
    def _fits(self) -> dict[int, Fit]:
        return {size: self._fit(size) for size in self.placer.sizes}

    @cached_property
    def rows(self) -> list[SizeCapacity]:
        rows = (
            SizeCapacity(size, fit.count(), self.placer.fit(size, ()).count())
            for size, fit in self._fits.items()
        )
        return [row for row in rows if row.jobs or row.healthy_jobs]

    @cached_property
    def largest(self) -> int:
        return self.placer.largest(self.out)

    @cached_property
    def healthy_largest(self) -> int:
        return self.placer.largest(())

    @cached_property
    def _local_sizes(self) -> list[int]:
        """The sizes above one node whose jobs must stay within one block, ring, torus or TPU segment."""
        placer = self.placer
        most = placer.family.nodes_per_segment if placer.family else max(placer.levels, default=0)
        return [size for size in placer.sizes if 1 < size <= most]

    def _homes_of(self, node: str) -> dict[int, Home]:
        unit = self.placer.units.index[node]
        if unit not in self._homes:
            homes = ((size, self._fit(size).home(node)) for size in self._local_sizes)
            self._homes[unit] = {size: home for size, home in homes if home}
        return self._homes[unit]

    def cost(self, node: str) -> str:
        """The impact of a node that is out, in one line. Empty if the topology does not place the node."""
        if node not in self.placer.units.index:
            return ""
        impact = self._local_impact(node)
        if self.largest == self.healthy_largest:
            return impact
        if not self.largest:
            return f"{impact}; no job fits now"
        if self.placer.family:
            return f"{impact}; the largest layout is now {self.placer.describe(self.largest)}"
        return f"{impact}; the largest job is now {counted(self.largest, 'node')}"

    def _local_impact(self, node: str) -> str:
        family = self.placer.family
        describe = self.placer.describe
        homes = self._homes_of(node)
        losses = {size: home for size, home in homes.items() if home.jobs < home.healthy_jobs}
        if not losses:
            size = min((size for size in homes if homes[size].jobs), default=0)
            out = f"{len(self.out):,} nodes unavailable in all" if len(self.out) > 1 else "1 node unavailable"
            if not size:
                return out
            return f"{out}, but {_name(homes[size])} still fits {_a(describe(size))}"
        if family and family.nodes_per_segment in losses:
            home = losses[family.nodes_per_segment]
            segment = "cube" if len(family.node) == 3 else "segment"
            return f"the {segment} {_name(home)} is incomplete{_others_out(node, home)}"
        top = max(losses)
        size = min(losses) if self.placer.topology.scheme is Scheme.BLOCK else top
        home = losses[size]
        if home.jobs:
            impact = (
                f"{_name(home)} now fits {home.jobs:,} × {describe(size)}, down from {home.healthy_jobs:,}"
            )
        else:
            impact = f"{_name(home)} no longer fits {_a(describe(size))}"
        impact += _others_out(node, home)
        if top > size and not losses[top].jobs:
            impact += f"; {_name(losses[top])} no longer fits {_a(describe(top))}"
        return impact

    @cached_property
    def repairs(self) -> list[Repair]:
        """Best first, by the nodes in regained jobs for each node that is repaired."""
        sizes = self._local_sizes if self.placer.levels else self._fits
        candidates = {(node,) for node in self.out} | {
            tuple(hostlist.in_order(obstacles.needed(self._fits[size], nodes, 1)))
            for size in sizes
            for nodes in self._fits[size].nearest()
            if 1 < len(nodes) <= _MAX_IN_ONE_REPAIR
        }
        repairs = [
            Repair(nodes, {size: gain for size, fit in self._fits.items() if (gain := fit.gain(nodes)) > 0})
            for nodes in candidates
            if nodes
        ]
        order = {node: position for position, node in enumerate(self.out)}

        def rank(repair: Repair) -> tuple[float, int, list[int]]:
            regained_nodes = sum(size * jobs for size, jobs in repair.gains.items())
            return -regained_nodes / len(repair.nodes), len(repair.nodes), [order[n] for n in repair.nodes]

        repairs.sort(key=rank)
        return [repair for repair in repairs if repair.gains]


def _a(job: str) -> str:
    return f"an {job}" if re.match(r"8|1[18][-x,]", job) else f"a {job}"


def _name(home: Home) -> str:
    return home.name if len(home.name) <= _NAME_CHARACTERS else f"{home.name[:_NAME_CHARACTERS]}…"


def _others_out(node: str, home: Home) -> str:
    others = [other for other in home.out if other != node]
    if not others:
        return ""
    verb = "is" if len(others) == 1 else "are"
    return f" ({hostlist.brief(others, _NAME_CHARACTERS)} {verb} also unavailable)"
