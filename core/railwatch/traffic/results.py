"""The results of one traffic experiment, as `--json` prints them and as they are saved.

Saved runs and users' scripts depend on the field names. `gbit_per_s` counts payload only, and is None
if no time was measured.
"""

from msgspec import UNSET, Struct, UnsetType


class Latency(Struct):
    """perftest gives only the minimum, p50, p99 and maximum."""

    min_us: float
    p50_us: float
    p99_us: float
    p999_us: float | None
    p9999_us: float | None
    max_us: float
    mean_us: float | UnsetType = UNSET
    samples: int | UnsetType = UNSET


class OpResult(Struct):
    op: str
    message_bytes: int
    messages: int
    gbit_per_s: float | None
    latency: Latency | None


class QueuePairResult(Struct):
    id: int
    messages: int
    gbit_per_s: float | None
    latency: Latency | None


class FlowResult(Struct):
    pattern: int
    rail: int
    initiator: str
    target: str
    # The follower ids of the initiator and the target.
    followers: tuple[int, int]
    # "rc" or "ud".
    connection: str
    # "host" or "device".
    memory: str
    seconds: float
    messages: int
    gbit_per_s: float | None
    latency: Latency | None
    # What the latency measures, in words.
    latency_of: str
    # Lost datagrams. None if the receiver did not report.
    lost: int | None
    # The nodes whose worker's CPU limited the flow.
    cpu_limited: list[str]
    ops: list[OpResult]
    queue_pairs: list[QueuePairResult]
    slow: bool


class PatternResult(Struct):
    id: int
    latency_of: str
    messages: int
    gbit_per_s: float | None
    latency: Latency | None


class SecondResult(Struct):
    """About one second of one worker's traffic."""

    pattern: int
    rail: int
    at_s: float
    gbit_per_s: float
    p50_us: float | None
    p99_us: float | None


class NodeResult(Struct):
    name: str
    # These three cover the flows that the node initiated.
    messages: int
    gbit_per_s: float | None
    latency: Latency | None
    # These two follow the data, so the initiator of a read receives.
    sent_gbit_per_s: float
    received_gbit_per_s: float
    # Of its busiest worker.
    busy_share: float | None
    cpu_limited: bool
    seconds: list[SecondResult]


class PortResult(Struct):
    node: str
    port: str
    # The increase of each counter during the experiment.
    counters: dict[str, int]


class ExperimentResult(Struct):
    # None unless it is one of a sweep.
    name: str | None
    # "verbs" or "perftest".
    engine: str
    memory: str
    validated: bool
    messages: int
    gbit_per_s: float | None
    latency: Latency | None
    # The throughput of the busiest port, as a share of its link rate.
    busiest_port_share: float | None
    patterns: list[PatternResult]
    nodes: list[NodeResult]
    flows: list[FlowResult]
    ports: list[PortResult]
    notes: list[str]
