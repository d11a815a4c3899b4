"""What a run of health checks is to do."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from railwatch.checks.search.planner import Reach
from railwatch.v1 import probe_pb2 as pb


class Method(StrEnum):
    # A search with every kind of test.
    SURVEY = "survey"
    DIAGNOSTIC = "diagnostic"
    SINGLE_NODE = "single-node"
    PAIRS = "pairs"
    # Whole groups, with collectives or with training.
    GROUPS = "groups"
    BURN = "burn"
    LINK = "link"
    KUBERNETES = "kubernetes"


class GroupLevel(StrEnum):
    RACK = "rack"
    BLOCK = "block"
    CLUSTER = "cluster"


@dataclass(frozen=True)
class Launch:
    """On Kubernetes: a manifest, or else a chart."""

    manifest: Path | None = None
    chart: str = ""
    version: str = ""
    flags: tuple[str, ...] = ()
    parameters: dict[str, str] = field(default_factory=dict)
    # With neither of these, one launch has all the nodes.
    nodes_per_launch: int = 0
    # Benchmarks or models. Each is launched on each group of the check's level.
    workloads: tuple[str, ...] = ()

    @property
    def is_split(self) -> bool:
        return bool(self.nodes_per_launch or self.workloads)


@dataclass(frozen=True)
class Check:
    """One check of a plan. Zero leaves a setting to the hardware, or turns a limit off.

    A request to the monitor carries these fields by name.
    """

    name: str
    method: Method
    timeout_s: float = 0.0
    result_label: str = ""
    # If set, its verdicts raise and clear no faults.
    report_only: bool = False
    test_timeout_s: float = 0.0

    reach: Reach = Reach.ALL
    # How many times everything is tested.
    passes: int = 1
    # Whether suspects are retested.
    retries: bool = True
    # The share of its link rate that a rail must reach. Our choice: a link at half width falls below it.
    link_share: float = 0.7
    # Of the rail tests and of NCCL.
    traffic_class: int = 0
    pkey: int = 0

    collectives: tuple[pb.CollectiveKind.ValueType, ...] = (pb.COLLECTIVE_KIND_ALL_REDUCE,)
    backend: pb.Backend.ValueType = pb.BACKEND_UNSPECIFIED
    by_nccl_tests: bool = False
    smallest_bytes: int = 0
    largest_bytes: int = 0
    iterations: int = 0
    least_busbw_gbyte_per_s: float = 0.0

    diagnostic_level: int = 1
    strict: bool = True
    least_tflops: float = 0.0

    level: GroupLevel = GroupLevel.CLUSTER
    fewest_nodes: int = 2
    most_nodes: int = 0
    baseline: Path | None = None
    models: tuple[str, ...] = ()
    least_mfu: float = 0.0
    longest_step_s: float = 0.0

    duration_s: float = 0.0
    # The node and the port that `check link` is about.
    port: tuple[str, str] = ("", "")
    launch: Launch = field(default_factory=Launch)


@dataclass(frozen=True)
class Plan:
    name: str
    checks: tuple[Check, ...]

    @property
    def is_of_one_port(self) -> bool:
        """Whether it is `check link`, whose other nodes are only partners."""
        return self.checks[0].method is Method.LINK

    @property
    def needs_agents(self) -> bool:
        return any(check.method is not Method.KUBERNETES for check in self.checks)


BUILT_IN = ("quick", "burn-in")
BURN_IN_S = 3600.0
# A fault that shows half of the time shows in one of these 15 times in 16.
_SURVEY_PASSES = 4


def quick() -> Plan:
    return Plan("quick", (Check("quick", Method.SURVEY, passes=_SURVEY_PASSES),))


def burn_in(duration_s: float) -> Plan:
    """The measurements come after the load, while everything is hot."""
    return Plan(
        "burn-in",
        (
            Check("load", Method.BURN, duration_s=duration_s),
            Check("survey", Method.SURVEY, passes=_SURVEY_PASSES),
        ),
    )


def link(node: str, port: str, duration_s: float) -> Plan:
    return Plan(
        f"link {node}/{port}", (Check("link", Method.LINK, duration_s=duration_s, port=(node, port)),)
    )
