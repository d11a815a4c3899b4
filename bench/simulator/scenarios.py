"""The worlds in which the checks are scored. Every number here is assumed."""

from dataclasses import dataclass, replace
from enum import StrEnum

from bench.simulator import faults
from bench.simulator import hardware as hw
from bench.simulator.faults import Kind


class Routing(StrEnum):
    ADAPTIVE = "adaptive"
    # A hash for each queue pair.
    ECMP = "ecmp"
    # By destination.
    STATIC = "static"


class Wiring(StrEnum):
    # A leaf for each rack and rail. The rails meet at the top.
    RAILS = "rails"
    # The same, but each rail is a fabric of its own.
    PLANES = "planes"
    # One leaf for each rack.
    TREE = "tree"


class Given(StrEnum):
    """The topology that the check is given."""

    # A Slurm tree, which names one switch for each rack.
    SLURM = "slurm"
    # As from ibnetdiscover.
    CABLED = "cabled"
    # Slurm trees with a tenth of the nodes, and with all of them, in a random rack.
    MISPLACED = "misplaced"
    SHUFFLED = "shuffled"
    ABSENT = "absent"


@dataclass(frozen=True)
class Scenario:
    name: str
    # A fleet of over 1,024 nodes always has three.
    tiers: int = 2
    wiring: Wiring = Wiring.RAILS
    routing: Routing = Routing.ADAPTIVE
    # At the leaves.
    oversubscription: int = 1
    given: Given = Given.SLURM
    # Whether the check also has the fabric's cables, and whether it can read the switches' counters.
    discovered: bool = False
    counters: bool = False
    # The nodes of a rack. Zero draws that for each fleet.
    per_rack: int = 0
    names_follow_racks: bool = True
    idle: float = 1.0
    # The mean share of its link rate that a busy node sends beyond its leaf.
    traffic: float = 0.3

    # Each node is drawn from these. In half of the fleets, a whole rack is drawn at once.
    hardware: tuple[hw.Hardware, ...] = (hw.H100,)
    # The standard deviation of healthy GPUs' compute. That of memory, NVLink and ports is half of it.
    spread: float = 0.02
    # How much slower one GPU slot, and one rail, is on every node.
    slow_slot: float = 0.0
    slow_rail: float = 0.0
    # Whether the last port of every node is active and reaches no peer. NCCL is told not to use it.
    cut_rail: bool = False

    # The standard deviation of one result, and the chance that a result is an outlier.
    noise: float = 0.007
    outliers: float = 0.002
    # The chance that a node's worker dies in one test, and the share of nodes on which it always does.
    crashes: float = 0.0
    always_crashing: float = 0.0
    # The share of nodes whose CPU limits a Python RDMA worker.
    cpu_limited: float = 0.0
    perftest: bool = True

    node_faults: tuple[Kind, ...] = faults.OF_NODES
    # The share of the idle nodes that have one. Eight idle nodes have at least one.
    faulty: float = 0.03
    costs: tuple[float, float] = (0.05, 0.95)
    intermittent: bool = False
    # A fleet has one, and one more for each 256 nodes.
    fabric_faults: tuple[Kind, ...] = ()

    # Only one node is idle and is checked. An earlier check has drained it.
    alone: bool = False
    # Whether its fleets include one of the largest size.
    large: bool = False
    # The sizes of its fleets, taken in turn. Empty for the benchmark's own.
    sizes: tuple[int, ...] = ()

    @property
    def has_one_bad_uplink(self) -> bool:
        return self.fabric_faults == (Kind.UPLINK,)

    @property
    def knows_cables(self) -> bool:
        return self.discovered or self.given is Given.CABLED

    @property
    def is_healthy_and_quiet(self) -> bool:
        troubles = (
            self.node_faults,
            self.fabric_faults,
            self.crashes,
            self.always_crashing,
            self.cpu_limited,
        )
        calm = self.outliers <= Scenario.outliers and not self.cut_rail
        return self.idle == 1 and calm and not any(troubles)

    def idle_nodes(self, size: int) -> int:
        return 1 if self.alone else max(2, round(size * self.idle))


_ECMP = Routing.ECMP
_STATIC = Routing.STATIC
_FABRIC = faults.OF_FABRIC
_SERIOUS = (0.2, 0.95)
_OF_DEVICES = (*faults.GPUS, *faults.ADAPTERS, *faults.CABLES)

_TABLE = (
    Scenario("healthy", node_faults=(), large=True),
    Scenario("healthy-ecmp", node_faults=(), routing=_ECMP, oversubscription=2, tiers=3),
    Scenario("healthy-static-no-topology", node_faults=(), routing=_STATIC, given=Given.ABSENT),
    Scenario("healthy-wide-spread", node_faults=(), spread=0.04),
    Scenario("healthy-busy", node_faults=(), routing=_ECMP, oversubscription=2, idle=0.3, large=True),
    Scenario("healthy-heavy-tails", node_faults=(), noise=0.02, outliers=0.03),
    Scenario("adaptive", spread=0.01, large=True),
    Scenario("ecmp", routing=_ECMP, large=True),
    Scenario("static-cabled", routing=_STATIC, given=Given.CABLED, tiers=3),
    Scenario("oversubscribed-tree", wiring=Wiring.TREE, routing=_ECMP, oversubscription=4),
    Scenario("many-faults", faulty=0.25, wiring=Wiring.PLANES),
    Scenario("wide-spread", spread=0.04),
    Scenario("heavy-tails", noise=0.02, outliers=0.03),
    Scenario("no-topology", given=Given.ABSENT, routing=_ECMP, oversubscription=2, large=True),
    Scenario("no-topology-random-names", given=Given.ABSENT, names_follow_racks=False, routing=_STATIC),
    Scenario("misplaced-nodes", given=Given.MISPLACED, routing=_STATIC, oversubscription=2),
    Scenario("shuffled-topology", given=Given.SHUFFLED, names_follow_racks=False, routing=_ECMP),
    Scenario("half-idle", idle=0.5, oversubscription=2, traffic=0.5, large=True),
    Scenario("fifth-idle-ecmp", idle=0.2, routing=_ECMP, oversubscription=2, tiers=3, large=True),
    Scenario("twentieth-idle", idle=0.05, routing=_STATIC, given=Given.CABLED, large=True),
    Scenario("two-gpu-models", hardware=(hw.H100, hw.H100, hw.A100)),
    Scenario("200g-and-gen4", hardware=(hw.H100, hw.H100, hw.H100, hw.H100_200G, hw.H100_GEN4)),
    Scenario("storage-card", hardware=(hw.H100, hw.H100_STORAGE), wiring=Wiring.PLANES),
    Scenario("mig", hardware=(hw.H100, hw.H100, hw.H100, hw.H100, hw.H100_MIG, hw.H100_PART_MIG)),
    Scenario("nvlink-domains", hardware=(hw.GB200,), routing=_ECMP),
    Scenario("slot-effects", slow_slot=0.22, slow_rail=0.35),
    Scenario("rail-without-peers", hardware=(hw.H100_STORAGE,), cut_rail=True),
    Scenario("worker-crashes", crashes=0.01, always_crashing=0.02),
    Scenario("cpu-limited", cpu_limited=0.3),
    Scenario("cpu-limited-no-perftest", cpu_limited=0.3, perftest=False),
    Scenario("intermittent", intermittent=True, costs=_SERIOUS, faulty=0.05),
    Scenario(
        "intermittent-busy-ecmp", intermittent=True, costs=_SERIOUS, faulty=0.05, routing=_ECMP, idle=0.6
    ),
    Scenario("fabric-adaptive", fabric_faults=_FABRIC, tiers=3, large=True),
    Scenario("fabric-ecmp", fabric_faults=_FABRIC, routing=_ECMP, wiring=Wiring.PLANES),
    Scenario("fabric-static-cabled", fabric_faults=_FABRIC, routing=_STATIC, given=Given.CABLED),
    Scenario("fabric-no-topology", fabric_faults=_FABRIC, given=Given.ABSENT, names_follow_racks=False),
    Scenario(
        "fabric-busy-misplaced",
        fabric_faults=_FABRIC,
        given=Given.MISPLACED,
        routing=_ECMP,
        oversubscription=2,
        idle=0.3,
        large=True,
    ),
    Scenario(
        "everything",
        fabric_faults=_FABRIC,
        tiers=3,
        given=Given.SHUFFLED,
        names_follow_racks=False,
        routing=_STATIC,
        oversubscription=2,
        idle=0.4,
        hardware=(hw.H100, hw.H100, hw.H100_200G, hw.A100),
        spread=0.03,
        slow_slot=0.12,
        outliers=0.01,
        crashes=0.003,
        cpu_limited=0.05,
        large=True,
    ),
    Scenario("alone-repaired", alone=True, node_faults=()),
    Scenario("alone-not-repaired", alone=True, node_faults=_OF_DEVICES, costs=_SERIOUS),
)
SCENARIOS = {scenario.name: scenario for scenario in _TABLE}

_LIVE = Scenario("live", discovered=True, counters=True)
# Two to eight racks. Some fleets have an odd number of them, or a last one that is nearly empty.
_ONE_OF_32 = replace(
    _LIVE,
    per_rack=32,
    fabric_faults=(Kind.UPLINK,),
    sizes=(256, 64, 96, 64, 100, 64, 128, 64, 72, 64, 64, 80, 64, 64, 96, 64, 64),
)
_OF_A_LIVE_FABRIC = (
    *(replace(_ONE_OF_32, name=f"uplink-{routing}", routing=routing) for routing in Routing),
    replace(_LIVE, name="discovered-healthy", node_faults=(), routing=_ECMP, oversubscription=2, tiers=3),
    replace(
        SCENARIOS["fabric-busy-misplaced"],
        name="discovered-busy",
        discovered=True,
        counters=True,
        large=False,
    ),
    replace(
        _LIVE,
        name="discovered-wrong-file",
        fabric_faults=_FABRIC,
        given=Given.SHUFFLED,
        names_follow_racks=False,
        routing=_STATIC,
    ),
)
# With these, which are run only by name.
ALL_SCENARIOS = SCENARIOS | {scenario.name: scenario for scenario in _OF_A_LIVE_FABRIC}
