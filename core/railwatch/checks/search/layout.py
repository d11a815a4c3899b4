"""The switches between any two nodes, as a check sees them: one tree for each fabric."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from railwatch.topology.graph import CORE, Topology

# Jobs on this share of a switch's nodes cannot overfill its link upwards, even at 4:1 oversubscription.
_FILLING_SHARE = 0.25
# Where the topology names no rack. Our choice.
_UNKNOWN_RACK_SIZE = 8


class PathPart(NamedTuple):
    """A node, a switch, or the link from a switch to the one above it."""

    kind: str
    name: str


class Layout:
    """The tree of switches above these nodes. A *rack* is the nodes that are cabled to one switch."""

    def __init__(self, topology: Topology, nodes: Iterable[str], others: Collection[str] = ()) -> None:
        """`others` are the nodes that the run does not hold, and so may be running jobs."""
        # By node, the switches from its own up to a root. Nodes that the topology lacks share a nameless one.
        self.above = {node: switches_above(topology, node) for node in nodes}
        # By switch: all the nodes beneath it, the switches just beneath it, and the switch just above it.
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
        self.topology = topology
        self._others = frozenset(others)
        self._shared: dict[str, bool] = {}

    @cached_property
    def blocks(self) -> dict[str, list[str]]:
        """The tier above the racks if it has several switches; else the scheduler's blocks, or the racks."""
        topology = self.topology
        upper = _grouped((node, chain[min(1, len(chain) - 1)]) for node, chain in self.above.items())
        if len({topology.parents.get(leaf.name) for leaf in topology.leaves}) > 1:
            return upper
        homes = {node: block.name for block in topology.blocks for node in block.nodes}
        return _grouped((node, homes.get(node, "")) for node in self.above) if homes else self.racks

    @cached_property
    def names_leaves(self) -> bool:
        """Whether the racks can be real leaves. Blocks span leaves, and so does a file's only switch."""
        return len(self.topology.leaves) > 1

    @cached_property
    def rack_size(self) -> int:
        """How many of the run's nodes a typical rack has."""
        sizes = (len(nodes) if switch else _UNKNOWN_RACK_SIZE for switch, nodes in self.racks.items())
        return statistics.median_low(sizes)

    def rack_of(self, node: str) -> list[str]:
        return self.racks[self.above[node][0]]

    def share_a_rack(self, a: str, b: str) -> bool:
        return self.above[a][0] == self.above[b][0] != ""

    def is_shared(self, switch: str) -> bool:
        """Whether other jobs' traffic may fill the links of this switch."""
        if switch not in self._shared:
            beneath = self.topology.nodes_behind.get(switch) or self._others.union(self.below[switch])
            self._shared[switch] = len(self._others & beneath) > _FILLING_SHARE * len(beneath)
        return self._shared[switch]

    def is_quiet(self, node: str) -> bool:
        """Whether the run holds nearly all of the node's fabric."""
        return not self.is_shared(self.above[node][-1])

    def reaches(self, a: str, b: str) -> bool:
        return self.above[a][-1] == self.above[b][-1]

    def uplinks(self, a: str, b: str) -> list[str]:
        """The switches whose link upwards the two nodes' traffic takes."""
        ours = self.above[a]
        theirs = self.above[b]
        return [] if ours == theirs else [s for s in (*ours, *theirs) if (s in ours) != (s in theirs)]

    def sides_beyond(self, switch: str) -> list[str]:
        """The nearest switches whose nodes this one reaches by its link upwards."""
        sides: list[str] = []
        # With only one other side, that side's link could not be told from this one.
        while len(sides) < 2 and (parent := self.parents.get(switch)) is not None:
            sides += (child for child in self.children[parent] if child != switch)
            if parent in self.racks:
                sides.append(parent)
            switch = parent
        return sides

    def parts(self, nodes: tuple[str, ...]) -> list[PathPart]:
        """All that a test depends on. Of parts that no test could tell apart, only one is named."""
        parts = [PathPart("node", node) for node in nodes]
        if len(nodes) == 1:
            return parts
        uplinks = self.uplinks(*nodes)
        top = next(switch for switch in self.above[nodes[0]] if switch not in uplinks)
        parts += [PathPart("switch", s) for s in (*uplinks, top) if s and self._branches(s) > 1]
        return parts + [PathPart("link", switch) for switch in uplinks if self._link_can_be_isolated(switch)]

    def _branches(self, switch: str) -> int:
        return len(self.children.get(switch, ())) + len(self.racks.get(switch, ()))

    def _link_can_be_isolated(self, switch: str) -> bool:
        """Whether tests could tell the switch's link upwards from the parts at its ends."""
        parent = self.parents[switch]
        root = self.above[self.below[parent][0]][-1]
        links = self._branches(parent)
        if len(self.below[parent]) < len(self.below[root]):
            links += 1
        # All traffic through a switch that has only two links crosses both.
        return len(self.below[switch]) > 1 and links > 2


def switches_above(topology: Topology, node: str) -> tuple[str, ...]:
    """From its own up to a root. A node that the topology lacks has one, with no name."""
    place = topology.place_of(node)
    switches = [name for name in place if name in topology.levels]
    if switches:
        return tuple(reversed(dict.fromkeys(switches)))
    if place and not topology.switches:
        # The scheduler's blocks stand in for leaves.
        return place[-1], CORE
    return ("",)


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for node, group in pairs:
        groups[group].append(node)
    return dict(groups)
