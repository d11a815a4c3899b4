"""Builds a topology with Slurm's checks, for both of Slurm's formats. `place` is always file:line."""

import dataclasses
import graphlib
import math
from collections import Counter
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.topology.graph import Group, Scheme, Switch, Topology
from railwatch.topology.torus import Torus, TorusPlacement, Xyz, cells_of, shape_text
from railwatch.util import hostlist
from railwatch.util.text import quoted

_MAX_RING_NODES = 16
_MAX_BLOCK_SPAN = 1 << 15


class Region(NamedTuple):
    """A box of a torus, with the hostlist that fills it."""

    place: str
    anchor: Xyz
    dims: Xyz
    nodes: str


class Budget:
    """Limits the number of names that one file may expand to, in all of its topologies."""

    def __init__(self) -> None:
        self._left = hostlist.MAX_NODES

    def spend(self, place: str, names: int) -> None:
        self._left -= names
        if self._left < 0:
            raise RailwatchError(f"{place}: the file lists more than {hostlist.MAX_NODES:,} names")


class Builder:
    """Takes one topology's definitions in the order of the file, and checks each."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._switches: dict[str, Switch] = {}
        self._places: dict[str, str] = {}
        self._printed: dict[str, str] = {}
        self._blocks: dict[str, Group] = {}
        self._block_sizes: tuple[int, ...] = ()
        self._rings: dict[str, Group] = {}
        self._toruses: dict[str, Torus] = {}
        self._in_a_torus: set[str] = set()
        self._warnings: list[str] = []

    def warn(self, place: str, text: str) -> None:
        self._warnings.append(f"{place}: {text}")

    def switch(self, place: str, name: str, nodes: str | None, children: str, link_speed: int) -> None:
        """If there are `children`, `nodes` lists every node below the switch, as scontrol prints it."""
        _check_name(place, "switch", name, name in self._switches)
        if nodes and children:
            self._printed[name] = nodes
            nodes = None
        below = self._expand(place, nodes or ""), self._expand(place, children, are_nodes=False)
        self._switches[name] = Switch(name, *below, children or nodes, link_speed)
        self._places[name] = place

    def block(self, place: str, name: str, nodes: str | None) -> None:
        _check_name(place, "block", name, name in self._blocks)
        self._blocks[name] = Group(name, self._expand(place, nodes or ""), nodes)

    def block_sizes(self, place: str, words: list[str]) -> None:
        for word in words:
            if not (word.isascii() and word.isdigit() and len(word) < 10 and int(word)):
                raise RailwatchError(f"{place}: the block size {quoted(word)} is not a positive number")
            multiple, remainder = divmod(int(word), int(words[0]))
            if remainder or multiple.bit_count() != 1 or multiple > _MAX_BLOCK_SPAN:
                rule = f"{words[0]} times a power of two up to {_MAX_BLOCK_SPAN:,}"
                raise RailwatchError(f"{place}: the block size {word} is not {rule}")
        self._block_sizes = tuple(sorted(set(map(int, words))))

    def ring(self, place: str, name: str, nodes: str) -> None:
        _check_name(place, "ring", name, name in self._rings)
        self._rings[name] = Group(name, self._expand(place, nodes), nodes)
        if len(self._rings[name].nodes) > _MAX_RING_NODES:
            raise RailwatchError(f"{place}: a ring may have at most {_MAX_RING_NODES} nodes")

    def torus(self, place: str, name: str, dims: Xyz, regions: list[Region]) -> None:
        _check_name(place, "torus", name, name in self._toruses)
        if not 0 < math.prod(dims) <= hostlist.MAX_NODES:
            raise RailwatchError(
                f"{place}: a torus must have from 1 to a million cells, not {shape_text(dims)}"
            )
        if not regions:
            self._budget.spend(place, math.prod(dims))
        cells = [""] * math.prod(dims)
        for at, anchor, box, listed in regions:
            nodes = self._expand(at, listed)
            if any(start + size > whole for start, size, whole in zip(anchor, box, dims, strict=True)):
                raise RailwatchError(f"{at}: the region reaches outside the {shape_text(dims)} torus")
            if len(nodes) != math.prod(box):
                raise RailwatchError(
                    f"{at}: {shape_text(box)} needs {math.prod(box):,} nodes, but {len(nodes):,} are listed"
                )
            for cell, node in zip(cells_of(dims, anchor, box), nodes, strict=True):
                if cells[cell] or node in self._in_a_torus:
                    problem = "overlaps another region" if cells[cell] else "is already in a torus"
                    raise RailwatchError(f"{at}: {node} {problem}")
                cells[cell] = node
                self._in_a_torus.add(node)
        self._toruses[name] = Torus(name, dims, tuple(cells))

    def placement(self, place: str, name: str, placement: TorusPlacement) -> Torus:
        torus = self._toruses.get(name)
        if torus is None:
            raise RailwatchError(f"{place}: the torus {quoted(name)} is not defined")
        if not all(0 < size <= whole for size, whole in zip(placement.dims, torus.dims, strict=True)):
            box = shape_text(placement.dims)
            whole = shape_text(torus.dims)
            raise RailwatchError(f"{place}: a {box} placement does not fit the {whole} torus")
        # Its boxes are expanded only to place a job, so only a tenth of their cells are counted.
        self._budget.spend(place, len(torus.anchors(placement)) * math.prod(placement.dims) // 10)
        self._toruses[name] = dataclasses.replace(torus, placements=(*torus.placements, placement))
        return torus

    def build(self, place: str, scheme: Scheme | None = None) -> Topology:
        """If no scheme is given, it follows from what has been defined."""
        units = {
            Scheme.BLOCK: self._blocks,
            Scheme.TREE: self._switches,
            Scheme.RING: self._rings,
            Scheme.TORUS: self._toruses,
        }
        scheme = scheme or next((each for each in units if units[each]), Scheme.TREE)
        if scheme in units and not units[scheme]:
            raise RailwatchError(f"{place}: defines no switch, block, ring or torus")
        for switch in self._switches.values():
            if undefined := [child for child in switch.switches if child not in self._switches]:
                raise RailwatchError(
                    f"{self._places[switch.name]}: the switch {quoted(undefined[0])} is not defined"
                )
        topology = Topology(
            tuple(self._switches.values()),
            tuple(self._blocks.values()),
            self._block_sizes,
            scheme=scheme,
            rings=tuple(self._rings.values()),
            toruses=tuple(self._toruses.values()),
        )
        try:
            topology = self._with_own_nodes(topology) if self._printed else topology
            self._warn_of_the_tree(topology)
        except graphlib.CycleError as error:
            name = error.args[1][0]
            cycle = " > ".join(reversed(error.args[1][-8:]))
            raise RailwatchError(
                f"{self._places[name]}: the switch {quoted(name)} is below itself, in the cycle {cycle}"
            ) from None
        return dataclasses.replace(topology, warnings=tuple(self._warnings))

    def _warn_of_the_tree(self, topology: Topology) -> None:
        leaves = Counter(node for leaf in topology.leaves for node in leaf.nodes)
        if twice := [node for node, count in leaves.items() if count > 1]:
            last = next(leaf for leaf in reversed(topology.leaves) if twice[0] in leaf.nodes)
            self.warn(self._places[last.name], f"nodes on more than one leaf switch: {hostlist.brief(twice)}")
        for text in islands_warning(topology):
            self.warn(self._places[topology.islands[1]], text)

    def _with_own_nodes(self, topology: Topology) -> Topology:
        """A node that is printed for an inner switch, and for none of its children, is on that switch."""
        below: dict[str, frozenset[str]] = {}
        for name in (switch.name for switch in topology.upwards):
            switch = self._switches[name]
            below[name] = frozenset(switch.nodes).union(*(below[child] for child in switch.switches))
            if name in self._printed and self._printed[name] != hostlist.ordered(below[name]):
                listed = self._expand(self._places[name], self._printed[name])
                own = tuple(node for node in listed if node not in below[name])
                self._switches[name] = dataclasses.replace(switch, nodes=own)
                below[name] = below[name].union(own)
        return dataclasses.replace(topology, switches=tuple(self._switches.values()))

    def _expand(self, place: str, text: str, are_nodes: bool = True) -> tuple[str, ...]:
        try:
            names = hostlist.nodes(text) if are_nodes else hostlist.expand(text)
        except RailwatchError as error:
            raise RailwatchError(f"{place}: {error}") from None
        self._budget.spend(place, len(names))
        return tuple(names)


def islands_warning(topology: Topology) -> list[str]:
    roots = hostlist.brief(topology.islands)
    return [f"no switch connects these switches, so a job cannot span them: {roots}"] if roots else []


def _check_name(place: str, kind: str, name: str, is_defined: bool) -> None:
    if not 0 < len(name) <= 64:
        raise RailwatchError(f"{place}: a {kind} needs a name of 1 to 64 characters")
    if "=" in name:
        raise RailwatchError(f"{place}: the name {quoted(name)} contains '=': check the quotes and spaces")
    if is_defined:
        raise RailwatchError(f"{place}: the {kind} {quoted(name)} is defined twice")
