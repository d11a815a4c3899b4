"""The whole fleet at one moment: all that a view or a command reads."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from railwatch.faults import job_rules
from railwatch.faults.fleet_rules import CAUSE_CODES, FINDING_CODES
from railwatch.faults.model import Fault, Health, Severity, worst_first
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.availability import CapacityCache, is_awaited, why_out
from railwatch.fleet.job_faults import concerned, nodes_of_job, without_bystanders
from railwatch.fleet.node import Node
from railwatch.fleet.pings import PingPaths, judge
from railwatch.fleet.problems import Problem, ProblemKind
from railwatch.fleet.ranking import Ranking
from railwatch.fleet.series import Points
from railwatch.fleet.switch_faults import Affected, affected_by
from railwatch.links.summary import FabricSummary
from railwatch.topology.graph import Scheme, Topology
from railwatch.topology.placement.capacity import Capacity
from railwatch.util.names import FLEET
from railwatch.util.text import counted
from railwatch.v1 import fleet_pb2, node_pb2, probe_pb2


class Detail(NamedTuple):
    """What is fetched only for a node that someone is looking at."""

    inventory: node_pb2.Inventory | None = None
    # By device id. Empty unless they are fresh.
    readings: dict[str, node_pb2.DeviceReadings] = {}  # noqa: RUF012
    # By device id, then by reading.
    history: dict[str, dict[str, Points]] = {}  # noqa: RUF012


# Python 3.11's asyncio.run takes the repr of its result, twice. For a large fleet that would take seconds.
@dataclass(frozen=True, repr=False)
class Snapshot:
    monotonic_s: float = 0.0
    unix_s: float = 0.0
    connected: bool = False
    # It has been connected for long enough that every live node has reported.
    settled: bool = False
    # In natural order. The tuple is the same object for as long as the names are the same.
    names: tuple[str, ...] = ()
    nodes: dict[str, Node] = field(default_factory=dict)
    # The nodes that are not healthy or have something else to show. Most views need look at no others.
    notable: dict[str, Node] = field(default_factory=dict)
    topology: Topology = field(default_factory=Topology)
    # None unless the monitor watches a fabric.
    fabric: FabricSummary | None = None
    # The time by the monitor's clock. None until the monitor has reported.
    monitor_unix_s: float | None = None
    # Whether a roster or a topology says which nodes there should be.
    has_roster: bool = False
    # A monitor has published a roster, and is not reporting now.
    monitor_silent: bool = False
    monitor_notices: tuple[str, ...] = ()
    # The name of the scheduler that the monitor follows, if any. Only the monitor knows which nodes are out
    # of service there.
    scheduler: str = ""
    # By a running job's id, when it started, if the scheduler says.
    job_starts_unix_s: Mapping[str, float] = field(default_factory=dict)
    simulated: bool = False
    # When any node last reported.
    reported_s: float | None = None
    # How many messages could not be used.
    dropped: int = 0
    measurements: tuple[probe_pb2.Measurement, ...] = ()
    runs: tuple[fleet_pb2.Run, ...] = ()
    last_check: fleet_pb2.Run | None = None
    # The faults of switches and links, which belong to no single node.
    shared: tuple[Fault, ...] = ()
    # By a shared cause's name, the nodes that have its symptoms.
    nodes_sharing: Mapping[str, frozenset[str]] = field(default_factory=dict)
    details: dict[str, Detail] = field(default_factory=dict)
    capacity_cache: CapacityCache = field(default_factory=CapacityCache)
    # By the id of each job that the scheduler runs, its nodes.
    job_nodes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ranking: Ranking = field(default_factory=Ranking)

    def node(self, name: str) -> Node:
        return self.nodes.get(name) or Node(name)

    def prepare(self) -> Iterator[None]:
        """Works out, in short steps, what nearly every view reads. Without this, the first reader does."""
        yield from self.ranking.prepare(self)
        for name in ("problems", "incidents", "_node_ranks", "awaited", "troubled"):
            getattr(self, name)
            yield
        self.impact(next(iter(self.out), ""))
        yield

    @cached_property
    def needing_attention(self) -> frozenset[str]:
        return frozenset(name for name, node in self.notable.items() if node.needs_attention)

    @cached_property
    def troubled(self) -> frozenset[str]:
        """The nodes that need attention, and those that the monitor warns of."""
        others = self.notable.keys() - self.needing_attention
        return self.needing_attention.union(name for name in others if self.notable[name].monitor_warning)

    @cached_property
    def out(self) -> dict[str, str]:
        """By node, why no new job should go there."""
        return {name: why for name, node in self.notable.items() if (why := why_out(node, self.settled))}

    @cached_property
    def awaited(self) -> list[str]:
        """The nodes that count as available only because their heartbeats have yet to come."""
        waiting = (name for name, node in self.notable.items() if is_awaited(node, self.settled))
        return [name for name in waiting if name not in self.out]

    def has_impact(self, name: str) -> bool:
        return self.connected and self.topology.scheme is not Scheme.FLAT and name in self.out

    def impact(self, name: str) -> str:
        """The capacity lost while the node is out, in words. Empty without a topology or a broker."""
        if not self.has_impact(name):
            return ""
        impact = self._capacity.cost(name)
        if impact and self.awaited:
            return (
                f"{impact} (may be worse: still waiting for {counted(len(self.awaited), 'node')} to report)"
            )
        return impact

    def impact_of(self, fault: Fault) -> str:
        """The node's impact, if this is one of the faults that keep it out."""
        return self.impact(fault.node) if fault.drains or fault.code in FINDING_CODES else ""

    @cached_property
    def _capacity(self) -> Capacity:
        return self.capacity_cache.capacity(self.topology, self.nodes, frozenset(self.out))

    def affected_by(self, fault: Fault) -> Affected:
        if fault.code in CAUSE_CODES:
            return Affected(self.nodes_sharing.get(fault.device, frozenset()))
        if job_id := job_rules.job_of(fault):
            return Affected(nodes_of_job(job_id, self.job_nodes, self.nodes))
        return affected_by(fault, self.topology)

    def jobs_affected_by(self, fault: Fault) -> list[ScheduledJob]:
        names = sorted(self.affected_by(fault).nodes) or [fault.node]
        nodes = map(self.node, names)
        return concerned(
            fault, (job for node in nodes for job in without_bystanders([fault], node, node.known_jobs))
        )

    @cached_property
    def job_sizes(self) -> dict[str, int]:
        return {job_id: len(nodes) for job_id, nodes in self.job_nodes.items()}

    @cached_property
    def job_faults(self) -> dict[str, Fault]:
        """By job's id, its stall or its idle accelerators."""
        return {job_id: fault for fault in self.shared if (job_id := job_rules.job_of(fault))}

    def shared_faults(self, names: Collection[str] | None = None) -> list[Fault]:
        """Worst first: all of them, or those of the switches and links that these nodes are behind."""
        if names is None:
            return self._shared_in_order
        return [f for f in self._shared_in_order if not self.affected_by(f).nodes.isdisjoint(names)]

    @cached_property
    def _shared_in_order(self) -> list[Fault]:
        if not self.shared:
            return []
        ranked = (
            fault for each in self.problems if each.kind is not ProblemKind.NODE for fault in each.faults
        )
        return [*ranked, *(fault for fault in self.shared if fault.severity is Severity.INFO)]

    @cached_property
    def behind_faults(self) -> frozenset[str]:
        """The nodes that are behind a switch or a link that has a fault."""
        return frozenset[str]().union(*(affected_by(fault, self.topology).nodes for fault in self.shared))

    @cached_property
    def paths(self) -> PingPaths:
        return judge(self.nodes)

    @cached_property
    def counts(self) -> Counter[Health]:
        counts = Counter(node.health for node in self.notable.values())
        counts[Health.HEALTHY] += len(self.nodes) - len(self.notable)
        return counts

    @cached_property
    def problems(self) -> list[Problem]:
        """Everything that needs attention, worst first by impact. Every view and command uses this order."""
        return self.ranking.problems(self)

    @cached_property
    def incidents(self) -> list[Problem]:
        """The problems that page, acked or not."""
        return [problem for problem in self.problems if problem.is_incident]

    @cached_property
    def _node_ranks(self) -> dict[str, int]:
        """By node, the place in `problems` of its own problem, or else of the cause of its symptoms."""
        ranked = list(enumerate(self.problems))[::-1]
        ranks = {fault.node: rank for rank, problem in ranked for fault in problem.symptoms}
        return ranks | {each.subject: rank for rank, each in ranked if each.kind is ProblemKind.NODE}

    def problem_of(self, name: str) -> Problem | None:
        """The node's own problem, or else the switch or the shared cause that explains its faults."""
        rank = self._node_ranks.get(name)
        return None if rank is None else self.problems[rank]

    def caused_by(self, fault: Fault) -> Problem | None:
        """The problem that this fault leads."""
        if fault.node == FLEET:
            return next((each for each in self.problems if each.cause is fault), None)
        problem = self.problem_of(fault.node)
        return problem if problem and problem.cause is fault else None

    def rank_of(self, name: str) -> int:
        """A sort key that puts the worst node first, and healthy nodes last."""
        if name in self._node_ranks:
            return self._node_ranks[name]
        is_healthy = name not in self.notable or self.notable[name].health is Health.HEALTHY
        return len(self.problems) + is_healthy

    @cached_property
    def info_faults(self) -> list[Fault]:
        """The faults that are only for information, and so are part of no problem."""
        faults = (*(fault for node in self.notable.values() for fault in node.faults), *self.shared)
        return [fault for fault in faults if fault.severity is Severity.INFO]

    @cached_property
    def faults(self) -> list[Fault]:
        """In the order of `problems`, and then the info faults."""
        ranked = [fault for problem in self.problems for fault in (*problem.faults, *problem.symptoms)]
        return ranked + worst_first(self.info_faults)
