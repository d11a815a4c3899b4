"""What each running job has and uses: the sums over its nodes, and the worst problem on them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from railwatch.faults import job_rules
from railwatch.faults.model import Fault, Health, health_of
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.job_pods import accelerators_of, spared_by
from railwatch.fleet.node import Node
from railwatch.fleet.problems import Problem
from railwatch.fleet.snapshot import Snapshot
from railwatch.util.names import natural
from railwatch.wire import enums
from railwatch.wire.meanings import KUBERNETES


@dataclass
class RunningJob:
    """The sums are over whole nodes, except where an agent says which accelerators the job's pods hold."""

    job: ScheduledJob
    # None unless the scheduler says.
    started_unix_s: float | None = None
    # As the scheduler counts them. It may list nodes that Railwatch has never heard of.
    scheduled_nodes: int = 0
    names: list[str] = field(default_factory=list)
    health: Counter[Health] = field(default_factory=Counter)
    accelerators: int = 0
    # Such as GPU. Empty if it has none.
    noun: str = ""
    # Those that list no accelerators, and may have some.
    unlisted_nodes: int = 0
    # By whole percent, how many nodes have that utilization. None stands for unknown.
    nodes_by_percent: Counter[int | None] = field(default_factory=Counter)
    tx_bytes_per_s: float | None = None
    reporting_nodes: int = 0
    # Those that also run another job.
    shared_nodes: int = 0
    # Those on which its own accelerators are known.
    mapped_nodes: int = 0
    # Those that count as healthier than they are, since other accelerators than its own have the faults.
    spared_nodes: int = 0
    # Its place in the fleet's problems, and that problem. It may be a switch's or a link's.
    worst_rank: int | None = None
    worst: Problem | None = None
    # Its stall, or its idle accelerators.
    fault: Fault | None = None

    @property
    def is_stalled(self) -> bool:
        return self.fault is not None and self.fault.code == job_rules.STALLED.code

    @property
    def trouble(self) -> str:
        """In a few words."""
        if self.fault and (self.is_stalled or not self.worst):
            return self.fault.summary
        return f"{self.worst.place}: {self.worst.title}" if self.worst else ""

    @property
    def size(self) -> int:
        return max(self.scheduled_nodes, len(self.names))

    @property
    def may_have_more(self) -> bool:
        """Whether `accelerators` is only the least that it has."""
        return bool(self.unlisted_nodes) or self.size > len(self.names)

    @property
    def utilization_percent(self) -> float | None:
        """The mean of the nodes that report it."""
        known = {percent: count for percent, count in self.nodes_by_percent.items() if percent is not None}
        if not known:
            return None
        return sum(percent * count for percent, count in known.items()) / sum(known.values())

    def age_s(self, now_unix_s: float) -> float | None:
        return None if self.started_unix_s is None else max(0.0, now_unix_s - self.started_unix_s)

    def add(self, node: Node) -> None:
        self.names.append(node.name)
        held = accelerators_of(self.job.id, node) if node.status.pods else None
        health = node.health if held is None else _health_for(self.job.id, node)
        self.health[health] += 1
        self.mapped_nodes += held is not None
        self.spared_nodes += health is not node.health
        self.reporting_nodes += node.live
        self.shared_nodes += len(node.known_jobs) > 1
        count, _ = node.accelerators_and_rails
        self.accelerators += count if held is None else len(held)
        if count and not self.noun:
            kind = next(each.kind for each in node.status.devices if each.kind in enums.ACCELERATOR_KINDS)
            self.noun = enums.KIND.from_wire[kind].upper()
        if may_hide_accelerators(node):
            self.unlisted_nodes += 1
        if count or may_hide_accelerators(node):
            percent = node.utilisation_percent if held is None else node.utilization_percent_of(held)
            self.nodes_by_percent[None if percent is None else round(percent)] += 1
        if node.traffic.tx_bytes_per_s is not None:
            self.tx_bytes_per_s = (self.tx_bytes_per_s or 0) + node.traffic.tx_bytes_per_s


def _affecting(job_id: str, faults: Iterable[Fault], node: Node) -> tuple[Fault, ...]:
    return tuple(fault for fault in faults if job_id not in spared_by([fault], node))


def _health_for(job_id: str, node: Node) -> Health:
    """The node's health, without the faults of accelerators that the job does not hold."""
    if node.health in (Health.HEALTHY, Health.UNKNOWN):
        return node.health
    faults = _affecting(job_id, node.faults, node)
    return node.health if len(faults) == len(node.faults) else health_of(faults)


def _problem_for(job_id: str, problem: Problem) -> Problem:
    """A node's problem, led by a fault that affects the job and not by its neighbor's worse one."""
    node = problem.node
    if not (node and node.status.pods and problem.cause):
        return problem
    faults = _affecting(job_id, problem.faults, node)
    if not faults or faults[0] is problem.lead:
        return problem
    return replace(problem, faults=faults)


def longest_period_s(job_id: str, snapshot: Snapshot) -> float:
    """The most time that a statement about the job may cover: under Kubernetes, its age."""
    started_unix_s = snapshot.job_starts_unix_s.get(job_id)
    if started_unix_s is None or snapshot.scheduler != KUBERNETES:
        return math.inf
    return max(0.0, (snapshot.monitor_unix_s or snapshot.unix_s) - started_unix_s)


def may_hide_accelerators(node: Node) -> bool:
    return not node.accelerators_and_rails[0] and (not node.live or node.maintenance is not None)


def noun_of(jobs: Iterable[RunningJob]) -> str:
    return next((each.noun for each in jobs if each.noun), "GPU")


def gather(snapshot: Snapshot, jobs: dict[ScheduledJob, RunningJob]) -> Iterator[None]:
    """Fills `jobs`, and yields after each small step, so that a view can draw a key in between."""
    # By node, and by job's id, the place of its worst problem.
    ranks: dict[str, int] = {}
    own_ranks: dict[str, int] = {}
    for rank in reversed(range(len(snapshot.problems))):
        problem = snapshot.problems[rank]
        if problem.lead and (job_id := job_rules.job_of(problem.lead)):
            own_ranks[job_id] = rank
        else:
            ranks |= dict.fromkeys(problem.nodes, rank)
        yield
    for node in map(snapshot.node, snapshot.names):
        node_rank = ranks.get(node.name)
        spared = set() if node_rank is None else spared_by(snapshot.problems[node_rank].faults, node)
        for job in node.current_jobs:
            if job not in jobs:
                jobs[job] = RunningJob(
                    job, snapshot.job_starts_unix_s.get(job.id), snapshot.job_sizes.get(job.id, 0)
                )
                jobs[job].fault = snapshot.job_faults.get(job.id)
            running = jobs[job]
            running.add(node)
            own_rank = own_ranks.get(job.id, None if job.id in spared else node_rank)
            if own_rank is not None and (running.worst_rank is None or own_rank < running.worst_rank):
                running.worst_rank = own_rank
                running.worst = _problem_for(job.id, snapshot.problems[own_rank])
        yield


def running_jobs(snapshot: Snapshot) -> list[RunningJob]:
    """In the order of their ids."""
    jobs: dict[ScheduledJob, RunningJob] = {}
    for _ in gather(snapshot, jobs):
        pass
    return sorted(jobs.values(), key=lambda each: natural(each.job.shown_id))
