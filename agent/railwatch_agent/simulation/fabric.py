"""The simulated cluster's state: which parts are broken or slow."""

import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from railwatch.config import DemoVendor
from railwatch.topology.graph import Group, Topology
from railwatch_agent.simulation.injections import Injection
from railwatch_agent.simulation.wiring import Place, Port, Wiring
from railwatch_agent.simulation.workloads import TRAINING, Workload

RATE_GBIT_PER_S = 400.0
PORT_BYTES_PER_S = RATE_GBIT_PER_S / 8e-9
_SLOW = 0.4
# The relative standard deviation of each measurement, and that between devices.
NOISE = 0.015
_SPREAD = 0.005
# A leaf's links upwards carry half of what its nodes can send.
_OVERSUBSCRIPTION = 2
# What is left of a flow's speed when one of its leaf's uplinks has errors, and when none of them is up.
_RESENDING = 0.95
_CUT_OFF = 0.01
_FLAP_PERIOD_S = 40
_FLAP_DOWN_S = 12
FIRMWARE = "2.4.1"


def serial_of(node: str, label: str) -> str:
    """Of the part that is in this slot today."""
    return f"SIM-{node}-{label if label.startswith('nic') else label[-1]}"


@dataclass
class Flows:
    """Counts the flows that run at the same time."""

    # By (node, rail), those that leave and enter it.
    leaving: Counter[tuple[str, int]] = field(default_factory=Counter)
    entering: Counter[tuple[str, int]] = field(default_factory=Counter)
    # By (leaf, rail), those that go up from it.
    rising: Counter[tuple[str, int]] = field(default_factory=Counter)


@dataclass
class SimulatedFabric:
    topology: Topology
    seed: int
    # The nodes that run a job, and so refuse probes.
    busy: frozenset[str]
    wiring: Wiring = field(default_factory=Wiring)
    injected: set[Injection] = field(default_factory=set)
    # By group, the places of the ranks that have joined it.
    groups: dict[int, list[tuple[str, int]]] = field(default_factory=dict)
    # The flows that run now, by their turn. Only flows of the same turn share capacity.
    flows: defaultdict[float, Flows] = field(default_factory=lambda: defaultdict(Flows))
    # By (node, rail), what runs have added to its counters.
    counters: defaultdict[tuple[str, int], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # By source and destination, the bytes of runs that the switches have yet to count.
    carried: Counter[tuple[Place, Place]] = field(default_factory=Counter)
    # By node. Any other has NVIDIA's.
    vendors: dict[str, DemoVendor] = field(default_factory=dict)
    # By node, the id of its latest job.
    job_ids: dict[str, str] = field(default_factory=dict)
    monotonic: Callable[[], float] = time.monotonic
    # The node and the index of each accelerator that a test is loading.
    under_test: set[tuple[str, int]] = field(default_factory=set)
    # By busy node, if it is not TRAINING.
    workloads: dict[str, Workload] = field(default_factory=dict)

    def vendor_of(self, node: str) -> DemoVendor:
        return self.vendors.get(node, DemoVendor.NVIDIA)

    def has(self, kind: str, host: str, index: int = -1) -> bool:
        return Injection(kind, host, index) in self.injected

    def workload(self, node: str) -> Workload:
        """What the node runs while it is busy."""
        return self.workloads.get(node, TRAINING)

    def load(self, node: str) -> float:
        """From 0 to 1."""
        return self.workload(node).load_at(self.monotonic()) if node in self.busy else 0.0

    def port_load(self, node: str, rail: int) -> float:
        """The share of a port's rate that its node uses, outside of runs."""
        slow = self.has("slow-nic", node, rail) or self.has("slow-cable", node, rail)
        if node in self.busy and self.workload(node).is_hung:
            return 0.0
        # An idle node still moves a little, for storage.
        return (0.002 + self.workload(node).network * self.load(node)) * (_SLOW if slow else 1)

    def port_is_down(self, node: str, rail: int) -> bool:
        if self.has("flap", node, rail) and self.monotonic() % _FLAP_PERIOD_S < _FLAP_DOWN_S:
            return True
        port = self.wiring.nics.get((node, rail))
        return self.has("port-down", node, rail) or bool(port and self.has("switch-down", port.switch))

    def uplink_width(self, port: Port) -> float:
        """The share of its lanes that are up, for the uplink at a leaf's port."""
        spine = self.wiring.uplinks[port.switch][port].switch
        if self.has("link-down", *port) or any(self.has("switch-down", end) for end in (port.switch, spine)):
            return 0.0
        return 0.5 if self.has("link-narrow", *port) else 1.0

    def uplink_room(self, leaf: str) -> dict[Port, float]:
        """The share of each uplink that the leaf's nodes can use. Adaptive routing spreads flows by it."""
        return {
            port: 0.0 if self.has("link-congested", *port) else self.uplink_width(port)
            for port in self.wiring.uplinks[leaf]
        }

    def is_cut(self, ends: list[Place]) -> bool:
        """Whether nothing gets from one of these ports to the other."""
        return any(self.port_is_down(*end) for end in ends) or any(
            not any(map(self.uplink_width, self.wiring.uplinks[leaf])) for leaf in self.wiring.climbed(ends)
        )

    def carry_ring(self, places: list[Place], place: Place, duration_s: float) -> None:
        """Count what one rank of a group sends to the next node on its rail."""
        ring = sorted({each for each in places if each[1] == place[1]})
        if len(ring) > 1:
            size = PORT_BYTES_PER_S * self.rail_speed(places) * duration_s
            self.carried[place, ring[ring.index(place) - 1]] += int(size)

    def own_speed(self, node: str, device: str) -> float:
        return random.Random(f"{self.seed}/{node}/{device}").gauss(1, _SPREAD)

    def jitter_of(self, group: int) -> float:
        """The noise of a group's measurement, which is the same for all of its ranks."""
        return random.Random(f"{self.seed}/{group}").gauss(1, NOISE)

    def uplink(self, source: str, destination: str) -> str:
        """The source's leaf, if the traffic goes up to a spine; empty if it stays within one leaf."""
        ours = self._leaves[source]
        theirs = self._leaves[destination]
        return ours.name if ours is not theirs else ""

    def uplink_share(self, source: str, destination: str, rail: int, running: Flows) -> float:
        """The share of a port's rate that each flow on the leaf's uplinks gets."""
        leaf = self.uplink(source, destination)
        flows = running.rising[leaf, rail] if leaf else 0
        ports = max(1, len(self._leaves[source].nodes) / _OVERSUBSCRIPTION)
        climbed = self.wiring.climbed([(source, rail), (destination, rail)])
        room = min((statistics.fmean(self.uplink_room(each).values()) for each in climbed), default=1.0)
        return min(1.0, max(1, ports * room) / max(1, flows))

    def rail_speed(self, places: Iterable[tuple[str, int]]) -> float:
        """The share of the line rate that RDMA among these (node, rail) gets. One alone is a loopback."""
        ends = set(places)
        slow = any(self.has("slow-node", node) or self.has("slow-nic", node, rail) for node, rail in ends)
        if len(ends) > 1:
            leaves = {self._leaves[node].name for node, _ in ends}
            spines = {self.topology.parents[leaf] for leaf in leaves if len(leaves) > 1}
            own_leaves = {self.wiring.nics[end].switch for end in ends if end in self.wiring.nics}
            slow = slow or any(self.has("slow-cable", *end) for end in ends)
            slow = slow or any(self.has("slow-switch", switch) for switch in leaves | spines | own_leaves)
            slow = slow or any(self.has("slow-link", leaf) for leaf in leaves if spines)
        if slow:
            return _SLOW
        return min(map(self._speed_above, self.wiring.climbed(ends)), default=1.0) if self.injected else 1.0

    def _speed_above(self, leaf: str) -> float:
        """The share of its speed that a flow keeps on a leaf's uplinks, all of which it takes in turn."""
        spines = {
            port: far.switch for port, far in self.wiring.uplinks[leaf].items() if self.uplink_width(port)
        }
        if not spines:
            return _CUT_OFF
        if self.has("slow-link", leaf):
            return _SLOW
        speed = statistics.fmean(_SLOW if self.has("slow-switch", spine) else 1 for spine in spines.values())
        return speed * (_RESENDING if any(self.has("link-errors", *port) for port in spines) else 1)

    @cached_property
    def _leaves(self) -> dict[str, Group]:
        return {node: leaf for leaf in self.topology.leaves for node in leaf.nodes}

    def group_speed(self, places: list[tuple[str, int]]) -> float:
        if any(self.has("slow-gpu", node, index) or self.has("slow-node", node) for node, index in places):
            return _SLOW
        # Within a node, GPUs do not use the rails.
        return self.rail_speed(places) if len({node for node, _ in places}) > 1 else 1.0
