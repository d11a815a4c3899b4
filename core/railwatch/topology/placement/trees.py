"""Where jobs fit a tree: under one root, and there under the lowest switch that suffices."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from railwatch.topology.graph import Group, Topology
from railwatch.topology.placement.fits import Bounds, Home, Pooled, Units
from railwatch.util import hostlist


class Roots:
    """The roots that no other covers. A unit is the nodes that are under the same ones."""

    def __init__(self, topology: Topology) -> None:
        below, names = topology.nodes_below, list[str]()
        above: dict[str, tuple[int, ...]] = {}
        for root in sorted(filter(below.__getitem__, topology.roots), key=lambda root: -len(below[root])):
            if not any(below[root] <= below[names[other]] for other in above.get(min(below[root]), ())):
                above |= {node: (*above.get(node, ()), len(names)) for node in below[root]}
                names.append(root)
        members = defaultdict(list)
        for node, roots in above.items():
            members[roots].append(node)
        keys = sorted(members)
        self.units = Units(Group(names[key[0]], tuple(members[key])) for key in keys)
        self.above = [[names[root] for root in key] for key in keys]
        self.under: dict[str, list[int]] = {name: [] for name in names}
        # Roots are filled in order, so each spends first the nodes that the fewest later ones could use.
        for _, unit, root in sorted(
            (len(roots) - at, unit, root)
            for unit, roots in enumerate(self.above)
            for at, root in enumerate(roots)
        ):
            self.under[root].append(unit)
        self.overlap = any(len(key) > 1 for key in keys)


class Shared:
    """Roots that share nodes. Whether one job fits is exact, and the count of several is first fit."""

    def __init__(self, roots: Roots, size: int, out: Iterable[str]) -> None:
        self._roots, self._units, self._size = roots, roots.units, size
        self._out: list[set[str]] = [set() for _ in roots.above]
        for node in filter(self._units.index.__contains__, out):
            self._out[self._units.index[node]].add(node)
        self._free = [total - len(own) for total, own in zip(self._units.sizes, self._out, strict=True)]
        self._large = [units for units in roots.under.values() if _sum(units, self._units.sizes) >= size]
        self._known: dict[tuple[int, ...], int] = {}

    def count(self) -> int:
        return self._count(())

    def gain(self, repaired: Collection[str]) -> int:
        index = self._units.index
        return self._count(tuple(sorted(index[node] for node in repaired if node in index))) - self.count()

    def home(self, node: str) -> Home | None:
        if node not in self._units.index:
            return None
        units = self._roots.under[root := self._units.names[self._units.index[node]]]
        jobs, sound = (_sum(units, free) // self._size for free in (self._free, self._units.sizes))
        return Home(root, jobs, sound, self._out_of(units))

    def jobs(self) -> Iterator[list[str]]:
        left = [
            iter(hostlist.in_order(set(members) - out))
            for members, out in zip(self._units.members, self._out, strict=True)
        ]
        nodes = (
            n for unit, share in self._fill(list(self._free)) for n in itertools.islice(left[unit], share)
        )
        return iter(lambda: list(itertools.islice(nodes, self._size)), [])

    def part(self, node: str) -> None:
        return None

    def nearest(self) -> Iterator[list[str]]:
        self._fill(free := list(self._free))
        for units in self._large:
            if len(out := self._out_of(units)) >= (short := self._size - _sum(units, free)):
                yield out[:short]

    def out(self) -> list[str]:
        return self._out_of(range(len(self._out)))

    def _out_of(self, units: Iterable[int]) -> list[str]:
        return hostlist.in_order(node for unit in units for node in self._out[unit])

    def _count(self, back: tuple[int, ...]) -> int:
        if back not in self._known:
            free = list(self._free)
            for unit, count in Counter(back).items():
                free[unit] += count
            self._known[back] = sum(share for _, share in self._fill(free)) // self._size
        return self._known[back]

    def _fill(self, free: list[int]) -> list[tuple[int, int]]:
        """Root by root, the nodes that each unit gives to whole jobs. They are taken off `free`."""
        shares = []
        for units in self._large:
            wanted = _sum(units, free) // self._size * self._size
            for unit in units:
                shares.append((unit, share := min(wanted, free[unit])))
                free[unit] -= share
                wanted -= share
        return shares


def _sum(units: list[int], counts: list[int]) -> int:
    return sum(map(counts.__getitem__, units))


def lowest_first(topology: Topology, size: int, out: Iterable[str]) -> Iterator[list[str]]:
    """Jobs, each under the lowest and then tightest switch that suffices, on as few leaves as can be."""
    blocked, leaves = set(out), Units(topology.leaves)
    # The nodes on an inner switch itself are as near each other as a leaf's.
    levels = defaultdict(list, {0: [frozenset(leaf.nodes) for leaf in topology.leaves]})
    for name, level in topology.levels.items():
        if level:
            levels[level].append(topology.nodes_below[name])
    for level in sorted(levels):
        for below in sorted(levels[level], key=lambda below: len(below - blocked)):
            if len(free := below - blocked) < size:
                continue
            members = defaultdict(list)
            for node in free:
                members[leaves.index[node]].append(node)
            units = Units(Group(leaves.names[leaf], tuple(members[leaf])) for leaf in sorted(members))
            for nodes in Pooled(units, size, Bounds(len(members), 1, len(members)), ()).jobs():
                blocked.update(nodes)
                yield nodes
