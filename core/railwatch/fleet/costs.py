"""A live fleet's capacity. It is worked out only when asked for, and kept until a node goes or returns."""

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
    if node.drain or node.health is Health.UNHEALTHY:
        return "unhealthy"
    if node.annotations.out:
        return node.annotations.out
    if node.maintenance:
        return "in maintenance"
    if node.health is Health.UNKNOWN and not is_awaited(node, settled):
        return "unknown"
    return ""


class Costs:
    def __init__(self) -> None:
        self._last: tuple[Topology, int, frozenset[str], Capacity] | None = None

    def capacity(self, topology: Topology, nodes: Mapping[str, Node], out: frozenset[str]) -> Capacity:
        size, last = len(nodes) if topology.scheme is Scheme.FLAT else 0, self._last
        if last is None or last[0] is not topology or last[1] != size:
            scheduler = Placer(topology, default_family(topology), nodes)
        elif last[2] != out:
            scheduler = last[3].placer
        else:
            return last[3]
        self._last = topology, size, out, Capacity(scheduler, out)
        return self._last[3]
