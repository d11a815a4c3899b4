"""Finds the cables that are plugged into another rack's leaf, or another rail's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

from railwatch.topology.compute_planes import compute_links
from railwatch.topology.fabric import Cable, End, Fabric, PortId
from railwatch.topology.graph import Group, Topology
from railwatch.topology.leaf_sets import label, leaf_sets
from railwatch.util.names import natural, without_digits

_T = TypeVar("_T")
_V = TypeVar("_V", bound=Hashable)
# This many cables of one rail on another rail's leaf may be meant to be there. Our choice.
_BY_DESIGN = 3


class ReportedPort(NamedTuple):
    """An RDMA port, as its agent reports it."""

    label: str
    id: PortId
    rail: int | None
    gbit_per_s: float | None


class Mistake(StrEnum):
    LEAF = "wrong-leaf"
    RAIL = "wrong-rail"


class Miscabled(NamedTuple):
    mistake: Mistake
    node: str
    # The agent's label for the port, or else the adapter's name.
    port: str
    # The switch and port that it is on.
    found: End
    expected_switch: str
    message: str


class _Rail(NamedTuple):
    """If no agent reports a rail, the adapter's name is used for it. Only those of one style are compared."""

    style: str
    name: str


class _Plug(NamedTuple):
    """A node's cable to a leaf."""

    node: str
    port: str
    # As a message names it.
    adapter: str
    rail: _Rail
    at: End


def outliers(
    items: Iterable[_T], peer_key: Callable[[_T], Hashable], value: Callable[[_T], _V]
) -> Iterator[tuple[_T, _V]]:
    """Each item whose value differs from that of most of its peers, with the peers' value."""
    groups: dict[Hashable, list[_T]] = defaultdict(list)
    for item in items:
        groups[peer_key(item)].append(item)
    for group in groups.values():
        if (expected := _most(map(value, group))) is not None:
            yield from ((item, expected) for item in group if value(item) != expected)


def _most(values: Iterable[_V]) -> _V | None:
    """The value of three quarters and at least three. That is our choice: a mixed group then has none."""
    counts = Counter(values)
    return next((value for value, n in counts.most_common(1) if n >= max(3, 0.75 * counts.total())), None)


def named_fabric(topology: Topology, reported: Mapping[str, Sequence[ReportedPort]]) -> Fabric:
    """The topology's fabric, with its hosts named as the topology and the agents name them."""
    ports = {node: [port.id for port in own] for node, own in reported.items()}
    return topology.fabric.for_nodes((*topology.nodes, *reported), ports)


def miscabled(topology: Topology, reported: Mapping[str, Sequence[ReportedPort]]) -> list[Miscabled]:
    """A cable is listed once, and only if there is another leaf that it belongs on."""
    leaves = _Leaves(_plugs(named_fabric(topology, reported), topology, reported))
    found = dict(_wrong_rails(leaves)) | dict(_wrong_leaves(leaves, topology))
    return list(found.values())


def _plugs(fabric: Fabric, topology: Topology, reported: Mapping[str, Sequence[ReportedPort]]) -> list[_Plug]:
    ports: dict[Cable | None, ReportedPort] = {
        fabric.cable_at(node, port.id): port for node, own in reported.items() for port in own
    }
    has_rails = {node for node, own in reported.items() if any(port.rail is not None for port in own)}
    nodes = {*topology.nodes, *reported} or {link.near.host for link in fabric.links if link.near.host}
    plugs = []
    for cable in (link for plane in compute_links(fabric, nodes) for link in plane):
        near, far, _ = cable
        port = ports.get(cable)
        if fabric.tiers[far.guid]:
            continue
        if port and port.rail is not None:
            rail = _Rail("rail", f"rail {port.rail}")
            plugs.append(_Plug(near.host, port.label, f"{near.host}/{port.label} ({rail.name})", rail, far))
        # A port beside a node's rails serves storage or management, which need not follow the racks.
        elif not (port and near.host in has_rails):
            rail = _Rail(without_digits(near.name), near.name)
            plugs.append(_Plug(near.host, port.label if port else near.name, str(near), rail, far))
    return plugs


class _Leaves:
    """What is plugged into each leaf, by its name."""

    def __init__(self, plugs: list[_Plug]) -> None:
        self.plugs = plugs
        self.nodes: dict[str, set[str]] = defaultdict(set)
        self.rails: dict[str, Counter[_Rail]] = defaultdict(Counter)
        self.of_node: dict[str, set[str]] = defaultdict(set)
        for plug in plugs:
            self.nodes[plug.at.name].add(plug.node)
            self.rails[plug.at.name][plug.rail] += 1
            self.of_node[plug.node].add(plug.at.name)

    def may_serve(self, leaf: str, rail: _Rail) -> bool:
        """One cable of a rail proves nothing, since it may be misplaced itself."""
        served = [each for each, count in self.rails[leaf].items() if count > 1 and each.style == rail.style]
        return rail in served or not served

    def likeliest(self, leaves: Iterable[str], plug: _Plug, beside: Iterable[str]) -> str | None:
        """Prefers a leaf with the nodes of those `beside`, then one without the node, then the emptiest."""
        rack = set[str]().union(*(self.nodes[leaf] for leaf in beside))

        def rank(leaf: str) -> tuple[object, ...]:
            own = self.nodes[leaf]
            return 2 * len(own & rack) <= len(own), plug.node in own, len(own), natural(leaf)

        return min(leaves, key=rank, default=None)


def _wrong_rails(leaves: _Leaves) -> Iterator[tuple[_Plug, Miscabled]]:
    """A leaf belongs to a rail if most of its cables do. A fabric may have no such leaf."""
    named = [plug for plug in leaves.plugs if plug.rail.name]
    fitted = {(plug.node, plug.rail) for plug in named}
    for plug, rail in outliers(named, lambda each: (each.at.name, each.rail.style), lambda each: each.rail):
        # A host that does not have the leaf's rail only names or numbers its adapters in another way.
        if (plug.node, rail) not in fitted:
            continue
        own = plug.at.name
        rack = {leaf for node in leaves.nodes[own] for leaf in leaves.of_node[node]} - {own}
        serving = (leaf for leaf in rack if leaves.rails[leaf][plug.rail] > 1)
        expected = leaves.likeliest(serving, plug, [own])
        if not expected:
            continue
        # Many cables with none swapped for them are by design, as when a rail overflows its own leaves.
        if leaves.rails[own][plug.rail] < _BY_DESIGN or leaves.rails[expected][rail]:
            yield plug, _mistake(Mistake.RAIL, plug, rail.name, expected)


def _wrong_leaves(leaves: _Leaves, topology: Topology) -> Iterator[tuple[_Plug, Miscabled]]:
    """A leaf belongs to one of Slurm's groups if most of its nodes do. A group may have many leaves."""

    def is_storage(leaf: Group) -> bool:
        """A topology that was discovered also has the leaves of planes that are not compared."""
        compared = leaves.nodes.get(leaf.name, ())
        return leaf.name in topology.fabric.switch_guids and 2 * len(compared) < len(leaf.nodes)

    if topology.leaves:
        sets = leaf_sets({leaf.name: leaf.nodes for leaf in topology.leaves if not is_storage(leaf)})
        homes = {node: label(each.leaves) for each in sets for node in each.nodes}
    else:
        homes = {node: block.name for block in topology.blocks for node in block.nodes}
    groups = {leaf: _most(homes[n] for n in nodes if n in homes) for leaf, nodes in leaves.nodes.items()}
    leaves_of = defaultdict(list)
    for leaf, group in groups.items():
        leaves_of[group].append(leaf)
    for plug in leaves.plugs:
        home = homes.get(plug.node)
        group = groups[plug.at.name]
        if home is None or group is None or group == home:
            continue
        at_home = [leaf for leaf in leaves.of_node[plug.node] if groups[leaf] == home]
        # A block says nothing of switches, and may spill onto the next leaf. Then all of a node's cables do.
        if not topology.leaves and not at_home:
            continue
        serving = (leaf for leaf in leaves_of[home] if leaves.may_serve(leaf, plug.rail))
        if expected := leaves.likeliest(serving, plug, at_home):
            serves = f"the nodes of {group}, and {plug.node} is in {home}"
            yield plug, _mistake(Mistake.LEAF, plug, serves, expected)


def _mistake(mistake: Mistake, plug: _Plug, serves: str, expected: str) -> Miscabled:
    message = f"{plug.adapter} is cabled to {plug.at}, but that switch serves {serves}"
    return Miscabled(mistake, plug.node, plug.port, plug.at, expected, f"{message}: it belongs on {expected}")
