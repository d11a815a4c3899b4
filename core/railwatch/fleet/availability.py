"""Which nodes of a live fleet can take a new job, and the capacity that they leave."""

from collections.abc import Mapping

from railwatch.faults.model import Health
from railwatch.fleet.node import Contact, Node
from railwatch.topology.graph import Scheme, Topology
from railwatch.topology.placement.capacity import Capacity
from railwatch.topology.placement.placer import Placer, default_family


def is_awaited(node: Node, settled: bool) -> bool:
    """Its state is unknown only because this viewer has not been connected for long enough."""
    return node.contact is Contact.UNCONFIRMED or (node.contact is Contact.NEVER and not settled)


def why_out(node: Node, settled: bool) -> str:
    """Why no new job should go there; empty if one may. A node whose heartbeat is awaited is not out yet."""
    if node.is_broken:
        return "unhealthy"
    if node.annotations.out:
        return node.annotations.out
    if node.maintenance:
        return "in maintenance"
    if node.health is Health.UNKNOWN and not is_awaited(node, settled):
        return "unknown"
    return ""


class CapacityCache:
    """Keeps the fleet's capacity from one snapshot to the next, until a node goes out or returns."""

    def __init__(self) -> None:
        self._capacity: Capacity | None = None
        # What it was computed for.
        self._topology: Topology | None = None
        self._flat_size = 0
        self._out: frozenset[str] = frozenset()

    def capacity(self, topology: Topology, nodes: Mapping[str, Node], out: frozenset[str]) -> Capacity:
        # A flat topology lists no nodes, so its placer depends on the fleet's.
        flat_size = len(nodes) if topology.scheme is Scheme.FLAT else 0
        if self._capacity is None or topology is not self._topology or flat_size != self._flat_size:
            self._capacity = Capacity(Placer(topology, default_family(topology), nodes), out)
        elif out != self._out:
            self._capacity = Capacity(self._capacity.placer, out)
        self._topology = topology
        self._flat_size = flat_size
        self._out = out
        return self._capacity
