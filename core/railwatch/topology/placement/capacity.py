"""What the nodes that are out cost in jobs, and which repair wins back most."""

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

# A job that waits on more repairs than this is not worth ranking them for.
_MOST_IN_ONE_REPAIR = 16
_NAME_CHARACTERS = 60


class SizeCapacity(NamedTuple):
    size: int
    jobs: int
    healthy_jobs: int


class Repair(NamedTuple):
    nodes: tuple[str, ...]
    # By size, how many more jobs would fit.
    gains: dict[int, int]


class Capacity:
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
        """Those above one node that have a part of the fleet to themselves."""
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
        """In a line. Empty for a node that the topology does not place."""
        if node not in self.placer.units.index:
            return ""
        family, describe, homes = self.placer.family, self.placer.describe, self._homes_of(node)
        losses = {size: home for size, home in homes.items() if home.jobs < home.healthy_jobs}
        if not losses:
            said = "one node"
            if size := min((size for size in homes if homes[size].jobs), default=0):
                said += f", but {_name(homes[size])} still fits {_a(describe(size))}"
        elif family and (home := losses.get(family.nodes_per_segment)):
            segment = "cube" if len(family.node) == 3 else "segment"
            said = f"takes out the {segment} {_name(home)}{_with(node, home)}"
        else:
            size = max(losses) if self.placer.topology.scheme is not Scheme.BLOCK else min(losses)
            home, job = losses[size], describe(size)
            fits = (
                f"fits {home.jobs:,} of {home.healthy_jobs:,} {job}s"
                if home.jobs
                else f"no longer fits {_a(job)}"
            )
            said = f"{_name(home)} {fits}{_with(node, home)}"
            if (top := max(losses)) > size and not losses[top].jobs:
                said += f", nor {_name(losses[top])} {_a(describe(top))}"
        if self.largest == self.healthy_largest:
            return said
        if not self.largest:
            return f"{said}; no job fits now"
        largest = describe(self.largest) if family else counted(self.largest, "node")
        return f"{said}; the largest {'layout' if family else 'job'} is now {largest}"

    @cached_property
    def repairs(self) -> list[Repair]:
        """Best first: by the nodes' worth of jobs that come back for each node that is repaired."""
        sizes = self._local_sizes if self.placer.levels else self._fits
        candidates = {(node,) for node in self.out} | {
            tuple(hostlist.in_order(obstacles.needed(self._fits[size], nodes, 1)))
            for size in sizes
            for nodes in self._fits[size].nearest()
            if 1 < len(nodes) <= _MOST_IN_ONE_REPAIR
        }
        repairs = [
            Repair(nodes, {size: gain for size, fit in self._fits.items() if (gain := fit.gain(nodes)) > 0})
            for nodes in candidates
            if nodes
        ]
        order = {node: position for position, node in enumerate(self.out)}
        repairs.sort(
            key=lambda r: (
                -sum(s * g for s, g in r.gains.items()) / len(r.nodes),
                len(r.nodes),
                [order[node] for node in r.nodes],
            )
        )
        return [repair for repair in repairs if repair.gains]


def _a(job: str) -> str:
    return f"an {job}" if re.match(r"8|1[18][-x,]", job) else f"a {job}"


def _name(home: Home) -> str:
    return home.name if len(home.name) <= _NAME_CHARACTERS else f"{home.name[:_NAME_CHARACTERS]}…"


def _with(node: str, home: Home) -> str:
    others = [other for other in home.out if other != node]
    return f" (with {hostlist.brief(others, _NAME_CHARACTERS)})" if others else ""
