"""The switches between any two nodes, as a check sees them: one tree for each fabric."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from railwatch.topology.graph import CORE, Topology


class Part(NamedTuple):
    """A node, a switch, or the link from a switch to the one above it."""

    kind: str
    name: str


class Layout:
    def __init__(self, topology: Topology, nodes: Iterable[str]) -> None:
        # By node, the switches from its own up to a root. Nodes that the topology lacks share a nameless one.
        self.above = {node: _switches(topology, node) for node in nodes}
        self.below: dict[str, list[str]] = defaultdict(list)
        self.children: dict[str, list[str]] = defaultdict(list)
        self.parents: dict[str, str] = {}
        for node, chain in self.above.items():
            for switch, parent in zip(chain, (*chain[1:], None), strict=True):
                if parent is not None and switch not in self.parents:
                    self.parents[switch] = parent
                    self.children[parent].append(switch)
                self.below[switch].append(node)
        self.racks = _grouped((node, chain[0]) for node, chain in self.above.items())
        self._topology = topology

    @cached_property
    def blocks(self) -> dict[str, list[str]]:
        """The tier above the racks if it has several switches; else the scheduler's blocks, or the racks."""
        topology = self._topology
        upper = _grouped((node, chain[min(1, len(chain) - 1)]) for node, chain in self.above.items())
        if len({topology.parents.get(leaf.name) for leaf in topology.leaves}) > 1:
            return upper
        homes = {node: block.name for block in topology.blocks for node in block.nodes}
        return _grouped((node, homes.get(node, "")) for node in self.above) if homes else self.racks

    def reaches(self, a: str, b: str) -> bool:
        return self.above[a][-1] == self.above[b][-1]

    def uplinks(self, a: str, b: str) -> list[str]:
        """The switches whose link upwards the two nodes' traffic takes."""
        ours, theirs = self.above[a], self.above[b]
        return [] if ours is theirs else [s for s in (*ours, *theirs) if (s in ours) != (s in theirs)]

    def sides(self, a: str, b: str) -> frozenset[str]:
        """The highest switch of each whose link upwards their traffic takes."""
        uplinks = self.uplinks(a, b)
        return frozenset(switch for switch in uplinks if self.parents.get(switch) not in uplinks)

    def parts(self, nodes: tuple[str, ...]) -> list[Part]:
        """All that a test depends on. Of parts that no test could tell apart, only one is named."""
        parts = [Part("node", node) for node in nodes]
        if len(nodes) == 1:
            return parts
        uplinks = self.uplinks(*nodes)
        top = next(switch for switch in self.above[nodes[0]] if switch not in uplinks)
        parts += [Part("switch", s) for s in (*uplinks, top) if s and self._branches(s) > 1]
        return parts + [Part("link", switch) for switch in uplinks if self._link_stands_out(switch)]

    def _branches(self, switch: str) -> int:
        return len(self.children.get(switch, ())) + len(self.racks.get(switch, ()))

    def _link_stands_out(self, switch: str) -> bool:
        parent = self.parents[switch]
        # A switch with two ways in all is as slow as either of them.
        ways = self._branches(parent) + (
            len(self.below[parent]) < len(self.below[self.above[self.below[parent][0]][-1]])
        )
        return len(self.below[switch]) > 1 and ways > 2


def _switches(topology: Topology, node: str) -> tuple[str, ...]:
    place = topology.place_of(node)
    switches = [name for name in place if name in topology.levels]
    if switches:
        return tuple(dict.fromkeys(reversed(switches)))
    return (place[-1], CORE) if place and not topology.switches else ("",)


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for node, group in pairs:
        groups[group].append(node)
    return dict(groups)
