"""A kind of measurement, and one test's results."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from railwatch.checks.search.layout import PathPart


@dataclass(frozen=True)
class Metric:
    """What one kind of test measures. Higher is better."""

    name: str
    unit: str
    # How many nodes one test takes: 1 or 2.
    arity: int
    # "gpu" or "nic" if a test gives a result for each device. Empty if it gives one result for all.
    device_kind: str = ""
    # The lanes that every node has.
    lanes: Sequence[str] = ("",)
    # A loss of less than this share of the expected value is no fault, unless it is below the minimum.
    least_loss: float = 0.1
    # By lane: the accelerator's model, and what the port's link and PCIe can carry.
    models: Mapping[str, str] = field(default_factory=dict)
    capacities: Mapping[str, float] = field(default_factory=dict)
    # By lane, the lowest result that passes.
    minimums: Mapping[str, float] = field(default_factory=dict)
    # The baseline's value, by whether the test is between racks.
    baselines: Mapping[bool, float] = field(default_factory=dict)
    # Whether it is measured only once another metric has found a suspect.
    on_demand: bool = False
    # Whether one test of each node is enough, because another metric's tests use the same devices.
    once: bool = False
    # Whether a node can pass without it, because not all healthy hardware can run it.
    optional: bool = False
    # Whether collectives measure its devices. Software can then slow them all, and their wiring can differ.
    by_collectives: bool = False
    # By node, its NVLink domain, if the test needs a pair within one.
    domains: Mapping[str, str] | None = None

    @property
    def is_of_rails(self) -> bool:
        return bool(self.device_kind) and self.arity == 2

    @property
    def has_baseline_or_minimum(self) -> bool:
        return bool(self.baselines) or any(self.minimums.values())

    def kind_of(self, lane: str) -> tuple[str, float]:
        """Only lanes of one kind are compared with each other."""
        return self.models.get(lane, ""), self.capacities.get(lane, 0.0)


@dataclass(eq=False, slots=True)
class Observation:
    """One test's results by lane. A lane is a GPU, a rail, or empty for a collective. A failure is 0."""

    round: int
    nodes: tuple[str, ...]
    values: Mapping[str, float]
    # All that the test depends on.
    parts: list[PathPart]
    # Whether it stayed in one node or, by the topology, in one rack. With no topology, a pair is neither.
    is_local: bool
    between_racks: bool
    # The lanes whose worker was CPU-limited. Their values are lower bounds.
    bounded: Collection[str]
    # By rail, what each of the two nodes sent. `values` has the lower.
    sent: Mapping[str, tuple[float, float]]
    # Each node and rail whose own error counters rose.
    erring: Collection[tuple[str, str]]
    # The rails on which the cables put the two nodes on different leaves.
    apart: Collection[str] = ()

    def is_local_on(self, lane: str) -> bool:
        """A miscabled rail leaves its rack, even where the others do not."""
        return self.is_local and lane not in self.apart
