"""The one order of "worst first", for every view and command.

Faults are grouped as the monitor groups them into incidents: by switch, link or shared cause, and the rest
by node. Problems are ranked by `Priority`, and then by the accelerators at stake. Those are the
accelerators of the problem's nodes plus those of every job that runs on them, since a job is as slow as
its slowest rank. They count in full if they are unusable or unknown, and by half if they are only slowed.

Nothing here looks at a healthy node, except for a few of those behind a switch. A node's problem is kept
from one snapshot to the next until the node reports again.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from railwatch.devices import ports
from railwatch.faults import check_rules, fleet_rules, job_rules, leads, link_rules
from railwatch.faults.fleet_rules import NODE_LOST
from railwatch.faults.model import Fault, Health, Severity, State
from railwatch.fleet.availability import is_awaited
from railwatch.fleet.node import Node
from railwatch.fleet.problems import Effect, Priority, Problem, ProblemKind
from railwatch.fleet.switch_faults import Affected
from railwatch.topology.graph import Topology
from railwatch.util.names import natural

# Our choice.
# A stalled job's nodes are counted both as nodes and as a job.
_WEIGHTS = {Effect.IMPAIRED: 0.5, Effect.SLOWED: 0.5, Effect.STALLED: 0.5}
_EFFECT_RANK = {effect: rank for rank, effect in enumerate(Effect)}
# So many of the nodes behind a switch stand for all of them.
_SAMPLED_NODES = 32
_NODES_PER_STEP = 100
# By a fault's code, where it is not a node's or a shared cause's.
KINDS = {
    **dict.fromkeys((*leads.OF_A_SWITCH, check_rules.SLOW_SWITCH.code), ProblemKind.SWITCH),
    **dict.fromkeys((*link_rules.LINK_CODES, check_rules.SLOW_LINK.code), ProblemKind.LINK),
}
# The effects that do not follow from the fault's severity.
_EFFECTS = {
    check_rules.SLOW_SWITCH.code: Effect.SLOWED,
    check_rules.SLOW_LINK.code: Effect.SLOWED,
    fleet_rules.BLOCK_SILENT.code: Effect.UNKNOWN,
    fleet_rules.FLEET_SILENT.code: Effect.UNKNOWN,
    job_rules.STALLED.code: Effect.STALLED,
    fleet_rules.TEST_PAGE.code: Effect.AT_RISK,
}

_Rank = tuple[Priority, float, int, bool, float, tuple[str | int, ...]]


class FleetView(Protocol):
    """What the ranking reads of a `Snapshot`."""

    @property
    def nodes(self) -> Mapping[str, Node]: ...
    @property
    def notable(self) -> Mapping[str, Node]: ...
    @property
    def shared(self) -> Sequence[Fault]: ...
    @property
    def job_sizes(self) -> Mapping[str, int]: ...
    @property
    def topology(self) -> Topology: ...
    @property
    def settled(self) -> bool: ...
    def affected_by(self, fault: Fault) -> Affected: ...


class _Causes(NamedTuple):
    """The keys of the shared problems that can explain a node's fault."""

    by_switch: dict[str, str]
    by_name: dict[str, str]
    # By a block's name. The whole fleet's has no name.
    by_silent_block: dict[str, str]

    def explaining(self, fault: Fault, node: Node, topology: Topology) -> str | None:
        if fault.code == NODE_LOST.code:
            silent = self.by_silent_block
            behind = topology.nodes_behind
            return silent.get("") or next(
                (key for block, key in silent.items() if node.name in behind.get(block, ())), None
            )
        if fault.sharing and fault.sharing.name in node.annotations.shared_causes:
            return self.by_name.get(fault.sharing.name)
        if fault.id in node.annotations.switch_of:
            return self.by_switch.get(node.annotations.switch_of[fault.id])
        # The monitor names the switch only of the faults that would drain their nodes.
        if fault.code in ports.LINK_LOSS_CODES and fault.cabling and not fault.drains:
            return self.by_switch.get(fault.cabling.switch)
        return None


class _OfNode(NamedTuple):
    node: Node
    ranked: tuple[_Rank, Problem] | None
    # Each with the key of the shared problem that explains it.
    symptoms: list[tuple[str, Fault]]


class Ranking:
    """Keeps each node's problem from one snapshot to the next."""

    def __init__(self) -> None:
        self._of_nodes: dict[str, _OfNode] = {}
        # What they were found with.
        self._basis: object = None
        self._topology: Topology | None = None

    def prepare(self, fleet: FleetView) -> Iterator[None]:
        """Looks at the nodes that have changed, a few at each step. `problems` then has little left to do."""
        causes = _causes(_by_incident(fleet.shared))
        basis = (causes, fleet.settled)
        if basis != self._basis or fleet.topology is not self._topology:
            self._basis = basis
            self._topology = fleet.topology
            self._of_nodes = {}
        # Between two steps, another snapshot may start a dict of its own.
        kept = self._of_nodes
        changed = [
            node for name, node in fleet.notable.items() if name not in kept or kept[name].node is not node
        ]
        for count, node in enumerate(changed, 1):
            kept[node.name] = _of_node(node, causes, fleet)
            if count % _NODES_PER_STEP == 0:
                yield

    def problems(self, fleet: FleetView) -> list[Problem]:
        for _ in self.prepare(fleet):
            pass
        self._of_nodes = {name: self._of_nodes[name] for name in fleet.notable}
        ranked = []
        symptoms = defaultdict(list)
        for found in self._of_nodes.values():
            if found.ranked:
                ranked.append(found.ranked)
            for key, fault in found.symptoms:
                symptoms[key].append(fault)
        for key, faults in _by_incident(fleet.shared).items():
            problem = _shared_problem(key, faults, symptoms[key], fleet)
            ranked.append((_rank(problem, fleet), problem))
        ranked.sort(key=lambda each: each[0])
        return [problem for _, problem in ranked]


def _by_incident(shared: Iterable[Fault]) -> dict[str, list[Fault]]:
    found: dict[str, list[Fault]] = defaultdict(list)
    for fault in sorted(shared, key=leads.shared_rank):
        if fault.severity is not Severity.INFO:
            found[leads.shared_incident_id(fault)].append(fault)
    return found


def _causes(shared: Mapping[str, list[Fault]]) -> _Causes:
    causes = _Causes({}, {}, {})
    for key, (lead, *_) in shared.items():
        if lead.code in leads.OF_A_SWITCH:
            causes.by_switch[lead.device] = key
        elif lead.code in fleet_rules.CAUSE_CODES:
            causes.by_name[lead.device] = key
        elif lead.code == fleet_rules.BLOCK_SILENT.code:
            causes.by_silent_block[lead.device] = key
        elif lead.code == fleet_rules.FLEET_SILENT.code:
            causes.by_silent_block[""] = key
    return causes


def _of_node(node: Node, causes: _Causes, fleet: FleetView) -> _OfNode:
    own = []
    symptoms = []
    for fault in node.faults:
        if fault.severity is Severity.INFO:
            continue
        if key := causes.explaining(fault, node, fleet.topology):
            symptoms.append((key, fault))
        else:
            own.append(fault)
    effect = _effect_on(node, own, [fault for _, fault in symptoms], fleet.settled)
    if effect is None:
        return _OfNode(node, None, symptoms)
    name = node.name
    faults = leads.lead_first(own) if len(own) > 1 else own
    if effect is Effect.UNKNOWN:
        # What a lost node last reported is less important than that it is lost.
        faults.sort(key=lambda fault: fault.code != NODE_LOST.code)
    problem = Problem(ProblemKind.NODE, name, name, effect, tuple(faults), frozenset((name,)), {name: node})
    return _OfNode(node, (_rank(problem, fleet), problem), symptoms)


def _effect_on(node: Node, own: list[Fault], symptoms: list[Fault], settled: bool) -> Effect | None:
    """None if the node has no problem of its own."""
    if node.is_in_maintenance:
        return Effect.OUT
    if any(fault.drains for fault in own):
        return Effect.UNUSABLE
    if node.health is Health.UNKNOWN and not _has_lost(symptoms):
        if _has_lost(own):
            return Effect.UNKNOWN
        if node.annotations.out and not node.live:
            return Effect.OUT
        if not is_awaited(node, settled):
            return Effect.UNKNOWN
    if any(map(_is_critical, own)):
        return Effect.IMPAIRED
    if own:
        return Effect.AT_RISK
    return Effect.OUT if node.annotations.out else None


def _has_lost(faults: Iterable[Fault]) -> bool:
    return any(fault.code == NODE_LOST.code for fault in faults)


def _is_critical(fault: Fault) -> bool:
    return fault.severity is Severity.CRITICAL and fault.state is State.ACTIVE


def _shared_problem(key: str, faults: list[Fault], symptoms: list[Fault], fleet: FleetView) -> Problem:
    lead = faults[0]
    kind = KINDS.get(lead.code, ProblemKind.SHARED)
    effect = Effect.AT_RISK
    if _is_critical(lead):
        effect = Effect.SLOWED if kind is ProblemKind.LINK else Effect.IMPAIRED
    nodes, rail = fleet.affected_by(lead)
    if symptoms:
        nodes |= {fault.node for fault in symptoms}
    effect = _EFFECTS.get(lead.code, effect)
    return Problem(kind, lead.device, key, effect, tuple(faults), nodes, fleet.nodes, tuple(symptoms), rail)


def _rank(problem: Problem, fleet: FleetView) -> _Rank:
    node = problem.node
    # Among equals: what is surely broken, what has yet to be drained, and the oldest.
    return (
        problem.priority,
        -_at_stake(problem, fleet) * _WEIGHTS.get(problem.effect, 1.0),
        _EFFECT_RANK[problem.effect],
        bool(node and node.annotations.out),
        problem.since_unix_s or math.inf,
        natural(problem.subject),
    )


def _at_stake(problem: Problem, fleet: FleetView) -> float:
    """In accelerators. A node that has none, or has never said, counts as one."""
    if not problem.nodes:
        # Such as the drain limit, or a switch that the topology lacks. What is not known is not zero.
        return 0.0 if problem.effect is Effect.AT_RISK else math.inf
    names = problem.nodes if len(problem.nodes) <= _SAMPLED_NODES else _sample(problem.nodes)
    sampled = [fleet.nodes[name] for name in names if name in fleet.nodes]
    on_each = max((node.accelerators_and_rails[0] for node in sampled), default=0) or 1
    # A job that the scheduler did not report is known to have only the nodes that list it.
    seen: dict[str, int] = defaultdict(int)
    for node in sampled:
        for job in node.current_jobs:
            seen[job.id] += 1
    in_jobs = sum(fleet.job_sizes.get(job, count) for job, count in seen.items())
    return on_each * (len(problem.nodes) + in_jobs)


@functools.lru_cache(maxsize=256)
def _sample(names: frozenset[str]) -> list[str]:
    return sorted(names)[:: math.ceil(len(names) / _SAMPLED_NODES)]
