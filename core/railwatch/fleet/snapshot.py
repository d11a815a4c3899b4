"""The whole fleet at one moment: all that a view or a command reads."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from railwatch.faults.model import Fault, Health, worst_first
from railwatch.fleet.history import Series
from railwatch.fleet.node import Contact, Node
from railwatch.names import natural
from railwatch.topology.graph import Topology
from railwatch.v1 import fleet_pb2, node_pb2, probe_pb2

_URGENCY = {Health.UNHEALTHY: 0, Health.UNKNOWN: 1, Health.DEGRADED: 2, Health.HEALTHY: 3}


class Detail(NamedTuple):
    """What is fetched only for a node that someone is looking at."""

    inventory: node_pb2.Inventory | None = None
    # By device id. Empty unless they are fresh.
    readings: dict[str, node_pb2.DeviceReadings] = {}  # noqa: RUF012
    # By device id, then by reading.
    history: dict[str, dict[str, Series]] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Snapshot:
    monotonic_s: float = 0.0
    unix_s: float = 0.0
    connected: bool = False
    # In natural order. The tuple is the same object for as long as the names are the same.
    names: tuple[str, ...] = ()
    nodes: dict[str, Node] = field(default_factory=dict)
    topology: Topology = field(default_factory=Topology)
    # Whether a roster or a topology says which nodes there should be.
    has_roster: bool = False
    # A monitor has published a roster, and is not heard now.
    monitor_silent: bool = False
    simulated: bool = False
    heard_s: float | None = None
    dropped: int = 0
    measurements: tuple[probe_pb2.Measurement, ...] = ()
    runs: tuple[fleet_pb2.Run, ...] = ()
    details: dict[str, Detail] = field(default_factory=dict)

    def node(self, name: str) -> Node:
        return self.nodes.get(name) or Node(name)

    @cached_property
    def counts(self) -> Counter[Health]:
        return Counter(node.health for node in self.nodes.values())

    @cached_property
    def faults(self) -> list[Fault]:
        return worst_first(fault for node in self.nodes.values() for fault in node.faults)

    @cached_property
    def problems(self) -> list[Node]:
        """Every node that is not healthy, worst first."""
        return sorted(
            (node for node in self.nodes.values() if node.health is not Health.HEALTHY), key=urgency
        )


def urgency(node: Node) -> tuple[bool, bool, int, list[str | int]]:
    return not node.drain, node.contact is Contact.UNCONFIRMED, _URGENCY[node.health], natural(node.name)
