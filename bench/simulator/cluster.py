"""One simulated fleet: its nodes, how fast each part truly is, and what is wrong with it."""

import random
from dataclasses import dataclass
from functools import cached_property

from bench.simulator import faults
from bench.simulator import hardware as hw
from bench.simulator.fabric import Fabric, Path
from bench.simulator.faults import FabricFault, Kind, NodeFault
from bench.simulator.scenarios import Scenario
from bench.simulator.sharing import Traffic
from bench.simulator.switches import Cables, SwitchPorts

_RACK_SIZES = (4, 8, 16, 32)
_NVLINK_RACK = 18
# No healthy part is further from the median than this many standard deviations.
_MOST_DEVIATIONS = 3.0
_FABRIC_COSTS = (0.1, 0.9)
_NODES_PER_FABRIC_FAULT = 256
# With fewer idle nodes than this, a fleet has a fault only by chance. Otherwise tiny fleets would have most.
_FEWEST_WITH_A_FAULT = 8
# An outlier loses at least the first share and at most the second, with a Pareto tail of index 1 between.
_OUTLIER_LOSS = (0.05, 0.8)
# What a Python worker could send, as a share of the link rate, on a starved node and on any other.
_STARVED_CPU = (0.3, 0.8)
_AMPLE_CPU = 4.0
_SLOW_ADAPTER = (*faults.ADAPTERS, Kind.NODE_NICS)
_SLOW_OUT = (*_SLOW_ADAPTER, Kind.CABLE, Kind.CABLE_OUT, Kind.CABLE_DEAD)
_SLOW_IN = (*_SLOW_ADAPTER, Kind.CABLE, Kind.CABLE_IN, Kind.CABLE_DEAD)


@dataclass(eq=False, slots=True)
class Node:
    """An idle node. Each list has a part's speed, as a share of the median of its peers, by slot or rail."""

    name: str
    number: int
    rack: int
    hardware: hw.Hardware
    compute: list[float]
    memory: list[float]
    nvlink: list[float]
    ports: list[float]
    # By rail: what the median healthy port of its kind carries in Gb/s, and the leaf.
    nominal: list[float]
    leaves: list[int]
    worker_gbit_per_s: float
    # "torch" or "verbs": the worker that always dies here.
    dying_worker: str = ""
    fault: NodeFault | None = None

    @property
    def is_starved(self) -> bool:
        return self.worker_gbit_per_s < self.hardware.link_gbit_per_s


class Cluster:
    """The same scenario, size and seed give the same fleet, with its faults or without them."""

    def __init__(self, scenario: Scenario, size: int, seed: int, with_faults: bool = True) -> None:
        self.scenario = scenario
        self.seed = seed
        self.rng = rng = random.Random(f"{scenario.name} {size} {seed}")
        per_rack = rng.choice(
            [each for each in _RACK_SIZES if size // 64 <= each <= size] or _RACK_SIZES[-1:]
        )
        if scenario.hardware[0].nvlink_racks:
            per_rack = _NVLINK_RACK
        per_rack = scenario.per_rack or per_rack
        self.names = [f"node{number:04}" for number in range(size)]
        if not scenario.names_follow_racks:
            rng.shuffle(self.names)
        together = rng.choice((1, per_rack))
        drawn = rng.choices(scenario.hardware, k=size)
        self.hardware = [drawn[number // together] for number in range(size)]
        idle = self._draw_idle(size)
        self.fabric = Fabric(scenario, size, per_rack, set(range(size)).difference(idle), rng)
        self.traffic = Traffic(self.fabric)
        self._slow_slot = rng.randrange(self.fabric.rails)
        self._slow_rail = rng.randrange(self.fabric.rails)
        # Some adapters pace a loopback at their port's rate. On others only PCIe limits it.
        self._paced_loopback = rng.random() < 0.5
        self._nominal = {hardware: self._nominal_rates(hardware) for hardware in scenario.hardware}
        self.nodes = {self.names[number]: self._draw_node(number) for number in idle}
        # The nodes on which a worker has died or could not start.
        self.crashed: set[str] = set()
        self.node_faults: list[NodeFault] = []
        self.fabric_faults: list[FabricFault] = []
        if with_faults:
            self._draw_node_faults()
            self._draw_fabric_faults(size)

    @cached_property
    def cables(self) -> Cables:
        return Cables(self.fabric, self.names, self.hardware)

    @cached_property
    def switch_ports(self) -> SwitchPorts | None:
        """None if nothing reads their counters."""
        if not self.scenario.counters:
            return None
        return SwitchPorts(self.fabric, self.cables, self.fabric_faults, self.seed)

    def cable_of(self, fault: FabricFault) -> str:
        """The name of a bad uplink."""
        return self.cables.uplinks[self.fabric.leaf(fault.rack, fault.rail), fault.uplink].name

    def inject(self, fault: NodeFault) -> None:
        """The faulty part loses its own deviation, so that it is below its peers by just the fault's cost."""
        node = self.nodes[fault.node]
        node.fault = fault
        self.node_faults.append(fault)
        of_gpus = {
            Kind.GPU_COMPUTE: node.compute,
            Kind.NODE_GPUS: node.compute,
            Kind.GPU_MEMORY: node.memory,
            Kind.GPU_NVLINK: node.nvlink,
            Kind.GPU_WRONG: node.compute,
        }
        speeds = of_gpus.get(fault.kind, node.ports)
        for slot in range(len(speeds)) if fault.kind in faults.NODES else [fault.slot]:
            speeds[slot] = 1.0

    def inject_in_fabric(self, fault: FabricFault) -> None:
        self.fabric_faults.append(fault)
        self.fabric.inject(fault)

    def left_by_fault(self, node: Node, kinds: tuple[Kind, ...], slot: int, at_s: float) -> float:
        """The share of its speed that a part has now, if the node's fault is of one of these kinds."""
        fault = node.fault
        if (
            fault is None
            or fault.kind not in kinds
            or (fault.slot != slot and fault.kind not in faults.NODES)
        ):
            return 1.0
        return 1 - fault.cost if fault.shows(at_s, self.rng) else 1.0

    def tflops(self, node: Node, slot: int, at_s: float) -> float:
        share = node.compute[slot] * self.left_by_fault(node, (Kind.GPU_COMPUTE, Kind.NODE_GPUS), slot, at_s)
        if slot == self._slow_slot:
            share *= 1 - self.scenario.slow_slot
        if slot < node.hardware.mig_gpus:
            share *= hw.MIG_COMPUTE
        return node.hardware.tflops * share

    def memory_gbyte_per_s(self, node: Node, slot: int, at_s: float) -> float:
        share = node.memory[slot] * self.left_by_fault(node, (Kind.GPU_MEMORY,), slot, at_s)
        if slot < node.hardware.mig_gpus:
            share *= hw.MIG_MEMORY
        return node.hardware.memory_gbyte_per_s * share

    def nvlink_gbyte_per_s(self, node: Node, slot: int, at_s: float) -> float:
        share = node.nvlink[slot] * self.left_by_fault(node, (Kind.GPU_NVLINK,), slot, at_s)
        return node.hardware.nvlink_gbyte_per_s * share

    def route(
        self, node: Node, rail: int, peer: Node, peer_rail: int, queue_pairs: int, at_s: float
    ) -> tuple[float, list[Path]]:
        """What two ports could carry in Gb/s, zero if nothing gets through, and the paths between leaves."""
        if node is peer and rail == peer_rail:
            return self._loopback_gbit_per_s(node, rail, at_s), []
        fabric = self.fabric
        if not fabric.connects(rail, peer_rail):
            return 0.0, []
        sent = node.nominal[rail] * node.ports[rail]
        received = peer.nominal[peer_rail] * peer.ports[peer_rail]
        if node.fault:
            sent *= self.left_by_fault(node, _SLOW_OUT, rail, at_s)
        if peer.fault:
            received *= self.left_by_fault(peer, _SLOW_IN, peer_rail, at_s)
        leaf = node.leaves[rail]
        peer_leaf = peer.leaves[peer_rail]
        if fabric.slow_leaves:
            sent *= fabric.slow_leaves.get(leaf, 1.0)
            received *= fabric.slow_leaves.get(peer_leaf, 1.0)
        rate = min(sent, received)
        if not rate:
            return 0.0, []
        return rate, fabric.paths(leaf, peer_leaf, peer.number, peer_rail, queue_pairs)

    def disturbance(self) -> float:
        """The share of its speed that is left to one node, or one part, by whatever else happens in a test.

        A result takes one draw for its node and one for its part, so each has half of the outliers.
        """
        draw = self.rng.random
        if draw() >= self.scenario.outliers / 2:
            return 1.0
        least, most = _OUTLIER_LOSS
        return 1 - min(most, least / (1 - draw()))

    def noise(self) -> float:
        return self.rng.gauss(1, self.scenario.noise) * self.disturbance()

    def _loopback_gbit_per_s(self, node: Node, rail: int, at_s: float) -> float:
        left = self.left_by_fault(node, _SLOW_ADAPTER, rail, at_s)
        if left < 1 or self._paced_loopback or (self.scenario.slow_rail and rail == self._slow_rail):
            return node.nominal[rail] * node.ports[rail] * left
        return node.hardware.pcie_gbit_per_s * hw.PCIE_LOOPBACK_PAYLOAD * node.ports[rail]

    def _nominal_rates(self, hardware: hw.Hardware) -> list[float]:
        by_pcie = hardware.pcie_gbit_per_s * hw.PCIE_PAYLOAD
        rates = [
            min(by_pcie, hardware.port_gbit_per_s(rail) * hw.WIRE_PAYLOAD) for rail in range(hardware.ports)
        ]
        rates[self._slow_rail] *= 1 - self.scenario.slow_rail
        return rates

    def _draw_idle(self, size: int) -> list[int]:
        """Jobs leave single nodes idle in some fleets, and runs of neighbors in others."""
        run = self.rng.choice((1, 4))
        firsts = list(range(0, size, run))
        self.rng.shuffle(firsts)
        order = [number for first in firsts for number in range(first, min(size, first + run))]
        return sorted(order[: self.scenario.idle_nodes(size)])

    def _draw_node(self, number: int) -> Node:
        rng = self.rng
        scenario = self.scenario
        hardware = self.hardware[number]
        rack = number // self.fabric.per_rack

        def speeds(count: int, spread: float) -> list[float]:
            deviations = [rng.gauss(0, 1) for _ in range(count)]
            return [1 + spread * max(-_MOST_DEVIATIONS, min(_MOST_DEVIATIONS, each)) for each in deviations]

        cpu = rng.uniform(*_STARVED_CPU) if rng.random() < scenario.cpu_limited else _AMPLE_CPU
        node = Node(
            name=self.names[number],
            number=number,
            rack=rack,
            hardware=hardware,
            compute=speeds(hardware.gpus, scenario.spread),
            memory=speeds(hardware.gpus, scenario.spread / 2),
            nvlink=speeds(hardware.gpus, scenario.spread / 2),
            ports=speeds(hardware.ports, scenario.spread / 2),
            nominal=self._nominal[hardware],
            leaves=[self.fabric.leaf(rack, rail) for rail in range(hardware.ports)],
            worker_gbit_per_s=cpu * hardware.link_gbit_per_s,
        )
        if rng.random() < scenario.always_crashing:
            node.dying_worker = rng.choice(("torch", "verbs"))
        return node

    def _draw_node_faults(self) -> None:
        """A node has at most one, and none that no test could run into."""
        scenario = self.scenario
        rng = self.rng
        if not scenario.node_faults:
            return
        testable = [node for node in self.nodes.values() if not node.dying_worker]
        count = round(len(testable) * scenario.faulty)
        if not count and (scenario.alone or rng.random() < len(testable) / _FEWEST_WITH_A_FAULT):
            count = 1
        for node in rng.sample(testable, min(count, len(testable))):
            kinds = [
                each
                for each in scenario.node_faults
                if each is not Kind.GPU_NVLINK or not node.hardware.mig_gpus
            ]
            slot = rng.randrange(node.hardware.gpus)
            self.inject(
                faults.draw_node_fault(
                    rng, rng.choice(kinds), node.name, slot, scenario.costs, scenario.intermittent
                )
            )

    def _draw_fabric_faults(self, size: int) -> None:
        """Each is above a different rack that has an idle node."""
        rng = self.rng
        fabric = self.fabric
        racks = sorted({node.rack for node in self.nodes.values()})
        kinds = [
            kind
            for kind in self.scenario.fabric_faults
            if (kind is Kind.LEAF or len(racks) > 1) and (kind is not Kind.POD_TRUNK or fabric.has_pods)
        ]
        if not kinds:
            return
        count = 1 if self.scenario.has_one_bad_uplink else 1 + size // _NODES_PER_FABRIC_FAULT
        for rack in rng.sample(racks, min(len(racks), count)):
            cost = rng.uniform(*_FABRIC_COSTS)
            self.inject_in_fabric(
                FabricFault(
                    rng.choice(kinds), rack, rng.randrange(fabric.rails), rng.randrange(fabric.uplinks), cost
                )
            )
