"""Compares what a check reported, and what it told the agents, with what is truly wrong."""

import statistics
from collections import Counter
from dataclasses import dataclass, field, fields
from enum import StrEnum

from bench.simulator import faults, published
from bench.simulator.agents import Checked
from bench.simulator.cluster import Cluster
from bench.simulator.faults import FabricFault, Kind, NodeFault
from bench.simulator.hardware import gpu_id, port_id
from bench.simulator.scenarios import Given
from bench.simulator.two_pass import Scan
from railwatch.checks.report import NodeStatus, VerdictEntry
from railwatch.faults import check_rules
from railwatch.faults.model import Severity

# A fault that costs this much must be named. A part that is the second share below its peers should warn.
SERIOUS = 0.2
WEAK = 0.1
QUIET_ROUNDS = 5


class Naming(StrEnum):
    """What one verdict is worth, best first."""

    FAULTY = "faulty"
    # The node of a faulty device, or a device of a faulty node.
    RIGHT_NODE = "right-node"
    # A warning about a part with no fault that truly is 10% below its peers, or about a CPU-limited worker.
    TRUE_WARNING = "true-warning"
    WRONG = "wrong"
    # One finding about many nodes, which names no part.
    FINDING = "finding"


@dataclass
class Score:
    """Counts, over one fleet or many."""

    fleets: int = 0
    tested: int = 0
    healthy_drained: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    # How many of the verdicts list alternatives.
    alternatives: int = 0
    # These have faults that cost 20% or more, by kind. First the steady faults of GPUs, NICs and nodes.
    steady: Counter[str] = field(default_factory=Counter)
    steady_named: Counter[str] = field(default_factory=Counter)
    steady_named_exactly: Counter[str] = field(default_factory=Counter)
    isolable: Counter[str] = field(default_factory=Counter)
    isolable_drained: Counter[str] = field(default_factory=Counter)
    fabric: Counter[str] = field(default_factory=Counter)
    fabric_named: Counter[str] = field(default_factory=Counter)
    # The bad uplinks, whatever they cost, and those of them whose own cable a verdict names.
    uplinks: int = 0
    uplinks_named_exactly: int = 0
    intermittent: Counter[str] = field(default_factory=Counter)
    intermittent_named: Counter[str] = field(default_factory=Counter)
    # Nodes with a steady fault of 20% or more.
    broken_passed: int = 0
    healthy_not_passed: int = 0
    most_rounds: int = 0
    quiet_fleets: int = 0
    quiet_fleets_over_limit: int = 0
    most_duration_s: float = 0.0
    # The two-pass method need find only faults of the network, on nodes that it tests. Then by margin.
    scanner_wanted: int = 0
    scanner_named: Counter[str] = field(default_factory=Counter)
    scanner_healthy_named: Counter[str] = field(default_factory=Counter)
    scanner_found: Counter[str] = field(default_factory=Counter)
    # One line for each wrong or missed verdict.
    mistakes: list[str] = field(default_factory=list)

    def add(self, other: "Score") -> None:
        for name in (each.name for each in fields(self)):
            values = (getattr(self, name), getattr(other, name))
            setattr(self, name, max(values) if name.startswith("most_") else values[0] + values[1])

    @property
    def rightly_named(self) -> int:
        return self.verdicts[Naming.FAULTY] + self.verdicts[Naming.RIGHT_NODE]

    @property
    def named(self) -> int:
        return self.rightly_named + self.verdicts[Naming.WRONG]


def has_isolating_test(cluster: Cluster, fault: NodeFault) -> bool:
    """Whether some test could show the fault without crossing shared fabric, with something to compare it to.

    A GPU is tested inside its node, and an adapter by its loopback. A cable needs its own port's error
    counters, or a healthy idle peer that a right topology puts on its leaf, and a third node to clear
    that peer.
    """
    scenario = cluster.scenario
    node = cluster.nodes[fault.node]
    alike = [each for each in cluster.nodes.values() if each.hardware == node.hardware and not each.fault]
    if fault.kind in faults.GPUS:
        return True
    if fault.kind in faults.NODES and len(alike) < 2:
        return False
    if fault.kind is Kind.NODE_GPUS:
        return True
    if fault.corrupts and (fault.kind is not Kind.CABLE_OUT or scenario.counters):
        return True
    if node.is_starved and not scenario.perftest:
        return False
    if fault.kind not in faults.CABLES:
        return True
    has_right_racks = scenario.given is Given.SLURM or scenario.knows_cables
    if not has_right_racks or node.leaves[fault.slot] in cluster.fabric.slow_leaves:
        return False
    usable = [each for each in alike if not each.dying_worker and (scenario.perftest or not each.is_starved)]
    return len(usable) >= 2 and any(each.rack == node.rack for each in usable)


class _Judge:
    def __init__(self, cluster: Cluster, checked: Checked) -> None:
        self._cluster = cluster
        self._checked = checked
        self._score = Score(fleets=1, most_rounds=checked.report.rounds, most_duration_s=checked.duration_s)
        self._status = {each.node: each.status for each in checked.report.targets}
        self._fabric_names = {fault: published.names_of(cluster, fault) for fault in cluster.fabric_faults}
        self._named: set[NodeFault | FabricFault] = set()
        self._named_exactly: set[NodeFault | FabricFault] = set()
        draining = {rule.code for rule in check_rules.RULES if rule.severity is Severity.CRITICAL}
        self._drains = {
            node: verdict
            for node, request in checked.sent.items()
            for verdict in request.verdicts
            if verdict.code in draining
        }

    def score(self) -> Score:
        score = self._score
        self._judge_verdicts()
        self._judge_nodes()
        for fault in self._cluster.node_faults:
            if fault.cost >= SERIOUS:
                self._judge_node_fault(fault)
        for each in self._cluster.fabric_faults:
            if each.cost >= SERIOUS:
                self._count(
                    score.fabric, score.fabric_named, each, each in self._named, "fabric fault missed"
                )
            if each.kind is Kind.UPLINK and self._cluster.scenario.discovered:
                self._judge_uplink(each)
        if self._cluster.scenario.is_healthy_and_quiet and not self._cluster.scenario.alone:
            score.quiet_fleets = 1
            if score.most_rounds > QUIET_ROUNDS:
                score.quiet_fleets_over_limit = 1
                self._note(f"a healthy, quiet fleet took {score.most_rounds} rounds")
        return score

    def _judge_uplink(self, fault: FabricFault) -> None:
        self._score.uplinks += 1
        if any(each.id == self._cluster.cable_of(fault) for each in self._checked.report.culprits):
            self._score.uplinks_named_exactly += 1
        else:
            self._note(f"cable not named: {fault}")

    def _judge_verdicts(self) -> None:
        """A part that has several verdicts counts once, by its best."""
        report = self._checked.report
        ranks = list(Naming)
        best: dict[str, tuple[Naming, VerdictEntry]] = {}
        for verdict in (*report.culprits, *report.suspects):
            parts = verdict.alternatives or [verdict.id]
            if verdict.kind == "inconclusive" and not verdict.code and len(parts) == 1:
                self._score.verdicts[Naming.FINDING] += 1
                continue
            naming = min((self._judge_part(part, verdict) for part in parts), key=ranks.index)
            if verdict.id not in best or ranks.index(naming) < ranks.index(best[verdict.id][0]):
                best[verdict.id] = (naming, verdict)
        for naming, verdict in best.values():
            self._score.verdicts[naming] += 1
            self._score.alternatives += bool(verdict.alternatives)
            if naming is Naming.WRONG:
                truth = self._truth(verdict.id.partition("/")[0].partition(" or ")[0])
                self._note(
                    f"wrong: {verdict.kind} {verdict.id} ({verdict.code}): {verdict.summary} [{truth}]"
                )

    def _judge_part(self, part: str, verdict: VerdictEntry) -> Naming:
        name, _, device = part.partition("/")
        node = self._cluster.nodes.get(name)
        if node is None:
            meant = {fault for fault, names in self._fabric_names.items() if part in names}
            self._named |= meant
            return Naming.FAULTY if meant else Naming.WRONG
        if verdict.code == check_rules.SETUP.code:
            if name in self._cluster.crashed:
                return Naming.FAULTY
            # It blames software, so it does not name a fault of the hardware.
            return Naming.TRUE_WARNING if node.is_starved else Naming.WRONG
        fault = node.fault
        if fault and device == fault.device:
            self._named.add(fault)
            self._named_exactly.add(fault)
            return Naming.FAULTY
        if fault and not (device and fault.device):
            self._named.add(fault)
            return Naming.RIGHT_NODE
        weak = {gpu_id(slot) for slot, speed in enumerate(node.compute) if speed <= 1 - WEAK}
        return Naming.TRUE_WARNING if device in weak and name not in self._drains else Naming.WRONG

    def _judge_nodes(self) -> None:
        score = self._score
        cluster = self._cluster
        for name, verdict in self._drains.items():
            if name not in cluster.nodes or not cluster.nodes[name].fault:
                score.healthy_drained += 1
                self._note(
                    f"HEALTHY DRAINED: {verdict.id} ({verdict.code}): {verdict.summary} [{self._truth(name)}]"
                )
        reasons = {each.node: each.reason for each in self._checked.report.targets}
        left_out: dict[str, list[str]] = {}
        for name, node in cluster.nodes.items():
            score.tested += self._status[name] is not NodeStatus.SKIPPED
            if not node.fault and not self._has_passed(name):
                score.healthy_not_passed += 1
                left_out.setdefault(self._status[name], []).append(name)
        for status, names in left_out.items():
            self._note(
                f"healthy but not passed: {len(names)} {status}, such as {names[0]}: {reasons[names[0]]}"
            )

    def _has_passed(self, name: str) -> bool:
        """A node that was drained before has passed only if its agent is told so, of the part to blame."""
        if self._status[name] is not NodeStatus.PASSED:
            return False
        if not self._cluster.scenario.alone:
            return True
        request = self._checked.sent.get(name)
        return request is not None and any(each.part == port_id(0) for each in request.passes)

    def _judge_node_fault(self, fault: NodeFault) -> None:
        """An idle node that the check skipped counts too, so that skipping cannot raise a share."""
        score = self._score
        named = fault in self._named
        status = self._status[fault.node]
        if fault.spell_s:
            self._count(score.intermittent, score.intermittent_named, fault, named, f"missed, {status}")
            return
        self._count(score.steady, score.steady_named, fault, named, f"missed, {status}")
        score.steady_named_exactly[fault.kind] += fault in self._named_exactly
        score.broken_passed += status is NodeStatus.PASSED
        if has_isolating_test(self._cluster, fault):
            self._count(
                score.isolable, score.isolable_drained, fault, fault.node in self._drains, "not drained"
            )

    def _count(
        self, total: Counter[str], hits: Counter[str], fault: NodeFault | FabricFault, hit: bool, miss: str
    ) -> None:
        total[fault.kind] += 1
        if hit:
            hits[fault.kind] += 1
        else:
            self._note(f"{miss}: {fault}")

    def _truth(self, name: str) -> str:
        cluster = self._cluster
        node = cluster.nodes.get(name)
        if node is None:
            return "truth: " + ("; ".join(map(str, cluster.fabric_faults[:4])) or "no fabric fault")
        words = [f"truth: {node.fault or 'healthy'}", f"rack {node.rack}"]
        words.append(f"slowest GPU {min(node.compute):.2f}, median {statistics.median(node.compute):.2f}")
        words += [f"behind {fault}" for fault in cluster.fabric_faults if fault.rack == node.rack]
        if name in cluster.crashed:
            words.append("its worker failed")
        if node.is_starved:
            words.append("CPU-limited")
        return ", ".join(words)

    def _note(self, text: str) -> None:
        cluster = self._cluster
        self._score.mistakes.append(f"{cluster.scenario.name}:{len(cluster.names)}:{cluster.seed} {text}")


def judge(cluster: Cluster, checked: Checked) -> Score:
    return _Judge(cluster, checked).score()


def judge_scanner(cluster: Cluster, scan: Scan) -> Score:
    """It names nodes. One is rightly named if anything is wrong with it, even a worker that always dies."""
    score = Score()
    wanted = {
        fault.node
        for fault in cluster.node_faults
        if fault.kind in faults.OF_NETWORK and fault.cost >= SERIOUS and not fault.spell_s
    }
    wanted &= scan.tested
    score.scanner_wanted = len(wanted)
    for margin, names in scan.failed.items():
        key = f"{margin:.0%}"
        nodes = [cluster.nodes[name] for name in names]
        score.scanner_named[key] = len(names)
        score.scanner_healthy_named[key] = sum(not (node.fault or node.dying_worker) for node in nodes)
        score.scanner_found[key] = len(wanted & names)
    return score
