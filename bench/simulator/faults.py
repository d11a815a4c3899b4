"""The faults that can be injected."""

import random
from dataclasses import dataclass, field
from enum import StrEnum

from bench.simulator.hardware import gpu_id, port_id


class Kind(StrEnum):
    GPU_COMPUTE = "gpu-compute"
    GPU_MEMORY = "gpu-memory"
    GPU_NVLINK = "gpu-nvlink"
    GPU_WRONG = "gpu-wrong-values"
    # These three show in a loopback too.
    ADAPTER = "nic-adapter"
    PCIE = "nic-pcie"
    ADAPTER_DEAD = "nic-dead"
    CABLE = "cable-both-ways"
    CABLE_IN = "cable-inward"
    CABLE_OUT = "cable-outward"
    # The port stays active, and nothing gets through. A port that is down needs no check to find it.
    CABLE_DEAD = "cable-dead"
    # All GPUs, as with poor cooling. All ports, as with ACS left on.
    NODE_GPUS = "node-gpus"
    NODE_NICS = "node-nics"
    # Every port of a leaf; all of its uplinks; one of them; every port of a spine; a pod's uplinks on a rail.
    LEAF = "leaf"
    TRUNK = "trunk"
    UPLINK = "uplink"
    SPINE = "spine"
    POD_TRUNK = "pod-trunk"


GPUS = (Kind.GPU_COMPUTE, Kind.GPU_MEMORY, Kind.GPU_NVLINK, Kind.GPU_WRONG)
ADAPTERS = (Kind.ADAPTER, Kind.PCIE, Kind.ADAPTER_DEAD)
CABLES = (Kind.CABLE, Kind.CABLE_IN, Kind.CABLE_OUT, Kind.CABLE_DEAD)
NODES = (Kind.NODE_GPUS, Kind.NODE_NICS)
OF_NODES = (*GPUS, *ADAPTERS, *CABLES, *NODES)
OF_FABRIC = (Kind.LEAF, Kind.TRUNK, Kind.UPLINK, Kind.SPINE, Kind.POD_TRUNK)
# Those that slow a collective between two nodes by about what they cost.
OF_NETWORK = (*ADAPTERS, *CABLES, Kind.NODE_NICS)
_TOTAL = (Kind.GPU_WRONG, Kind.ADAPTER_DEAD, Kind.CABLE_DEAD)
# A link that trains one or two steps low, in width or in generation.
_PCIE_COSTS = (0.5, 0.75)
# How long an intermittent fault stays as it is, before it is drawn again.
_SPELL_S = (1.0, 20.0)


@dataclass(eq=False)
class NodeFault:
    kind: Kind
    node: str
    # The GPU's slot, or the port's rail.
    slot: int
    # How far the part is below the median healthy part of its kind, as a share of that.
    cost: float
    # Whether a bad cable corrupts packets, which raises error counters at its receiving end.
    corrupts: bool = False
    # Zero for a steady fault.
    spell_s: float = 0.0
    _spells: dict[int, bool] = field(default_factory=dict)

    @property
    def device(self) -> str:
        if self.kind in NODES:
            return ""
        return gpu_id(self.slot) if self.kind in GPUS else port_id(self.slot)

    def shows(self, at_s: float, rng: random.Random) -> bool:
        if not self.spell_s:
            return True
        return self._spells.setdefault(int(at_s / self.spell_s), rng.random() < 0.5)

    def __str__(self) -> str:
        words = [self.kind, f"{self.node}/{self.device}".rstrip("/"), f"{self.cost:.0%}"]
        if self.corrupts:
            words.append("with errors")
        if self.spell_s:
            words.append(f"intermittent in spells of {self.spell_s:.0f} s")
        return " ".join(words)


@dataclass(frozen=True)
class FabricFault:
    """Always steady. A switch or a cable that is dead is routed around, so none costs everything."""

    kind: Kind
    # A rack that is behind it, and the rail.
    rack: int
    rail: int
    # Which of the leaf's uplinks. For a spine, the uplink that leads to it.
    uplink: int
    cost: float

    def __str__(self) -> str:
        return f"{self.kind} of rack {self.rack} rail {self.rail} (uplink {self.uplink}) {self.cost:.0%}"


def draw_cost(rng: random.Random, least: float, most: float) -> float:
    """Small losses are more common than large ones: the logarithm of the cost is uniform."""
    return least * (most / least) ** rng.random()


def draw_node_fault(
    rng: random.Random, kind: Kind, node: str, slot: int, costs: tuple[float, float], intermittent: bool
) -> NodeFault:
    fault = NodeFault(kind, node, slot, draw_cost(rng, *costs))
    if kind in _TOTAL:
        fault.cost = 1.0
    elif kind is Kind.PCIE:
        fault.cost = rng.choice(_PCIE_COSTS)
    elif kind in CABLES:
        fault.corrupts = rng.random() < 0.5
    if intermittent:
        fault.spell_s = rng.uniform(*_SPELL_S)
    return fault
