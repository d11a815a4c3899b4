"""All that one check has found, and what agents and the monitor are to be told of it."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from railwatch.checks import trials
from railwatch.checks.baseline import Baseline
from railwatch.checks.failure import FailureKind
from railwatch.checks.plan import Check, Method
from railwatch.checks.report import GroupEntry, NodeStatus
from railwatch.checks.search.inference import Explanation, Suspect
from railwatch.checks.search.layout import Part
from railwatch.checks.search.metric import Observation
from railwatch.checks.search.planner import Search
from railwatch.checks.search.verdicts import CULPRITS, FLAKY, INCONCLUSIVE, Verdict, name_of
from railwatch.checks.targets import Target
from railwatch.checks.trials import TestResult
from railwatch.faults import check_rules as rules
from railwatch.faults.rules import Rule
from railwatch.util.text import counted

_BY_TROUBLE = {
    "wrong-values": rules.WRONG_VALUES,
    "errors": rules.ERRORS,
    "failed": rules.DIAGNOSTIC,
    "sockets": rules.SOCKETS,
    "setup": rules.SETUP,
}
_BY_KIND = {
    "gpu": rules.SLOW_GPU,
    "nic": rules.SLOW_NIC,
    "switch": rules.SLOW_SWITCH,
    "link": rules.SLOW_LINK,
    FLAKY: rules.FLAKY,
}
# With fewer, and no baseline, a node that is slow throughout would pass for usual.
_PEERS = 3
_ONE_BAD_TEST = 3.0
_NO_STANDARD = "it has a fault from a check, and clearing that takes two sound peers or a baseline"


@dataclass
class Outcome:
    check: Check
    # The nodes that have a fault from an earlier check.
    mistrusted: frozenset[str] = frozenset()
    # The number of tests in each round.
    rounds: list[int] = field(default_factory=list)
    tests: list[TestResult] = field(default_factory=list)
    tested: set[str] = field(default_factory=set)
    verdicts: list[Verdict] = field(default_factory=list)
    # By node: why it was left out, and why some of its tests could not be done.
    skipped: dict[str, str] = field(default_factory=dict)
    gaps: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    # Of the skipped nodes, those that were in use, and those that could not be asked or were lost.
    # The plan itself left out the rest.
    busy: set[str] = field(default_factory=set)
    unavailable: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    # By node, each gauge and device that is sound. Switches and links are under the empty name.
    passes: dict[str, set[tuple[str, str]]] = field(default_factory=lambda: defaultdict(set))
    # What the sound ones measured.
    usual: Baseline = field(default_factory=dict)
    groups: list[GroupEntry] = field(default_factory=list)
    # The node and the port that a check of a link has proved.
    proven: tuple[str, str] = ("", "")
    error: str = ""

    def skip_busy(self, node: str, reason: str) -> None:
        self.skipped.setdefault(node, reason)
        self.busy.add(node)

    def skip_unavailable(self, node: str, reason: str) -> None:
        self.skipped.setdefault(node, reason)
        self.unavailable.add(node)

    def add_active_faults(self, targets: Mapping[str, Target]) -> None:
        """Good measurements do not make a node pass while a fault that no check clears says to drain it."""
        if self.check.method is Method.LINK:
            # It is about one port, and is what clears that port's faults.
            return
        for node in self.tested & targets.keys():
            if reason := targets[node].cannot_pass:
                self.gaps[node][reason] = None

    def add_troubles(self) -> None:
        """Those that need no search. A device's first stands, in place of any verdict that it is slow."""
        found: dict[str, Verdict] = {}
        for taken in self.tests:
            for node, device, trouble, text in taken.troubles:
                kind = "node" if not device else "gpu" if device.startswith(("gpu", "npu")) else "nic"
                identity = f"{node}/{device}" if device else node
                found.setdefault(
                    identity, Verdict(kind, identity, taken.test, text, (node,), device, (), trouble)
                )
        self.verdicts = [*found.values(), *(verdict for verdict in self.verdicts if verdict.id not in found)]

    def add_failures(self) -> None:
        """Wrong values must never pass as chance, and a node's sockets are no fault of its hardware."""
        blamed = {
            node
            for verdict in self.verdicts
            if verdict.kind not in ("switch", "link")
            for node in verdict.nodes
        }
        for taken in self.tests:
            wrong = next((error.text for error in taken.errors if error.kind is FailureKind.WRONG_DATA), None)
            if wrong and blamed.isdisjoint(taken.nodes):
                blamed.update(taken.nodes)
                self.verdicts.append(
                    Verdict(INCONCLUSIVE, " or ".join(taken.nodes), taken.test, wrong, taken.nodes)
                )
        for index, verdict in enumerate(self.verdicts):
            own = [
                taken
                for taken in self.tests
                if taken.errors
                and taken.test == verdict.gauge
                and not set(taken.nodes).isdisjoint(verdict.nodes)
            ]
            if own and not verdict.trouble and verdict.summary != own[-1].errors[0].text:
                sockets = verdict.kind == "node" and all(
                    taken.errors[0].kind is FailureKind.SOCKETS for taken in own
                )
                summary = f"{verdict.summary} ({own[-1].errors[0].text})"
                self.verdicts[index] = verdict._replace(
                    summary=summary, trouble="sockets" if sockets else verdict.trouble
                )

    def add_passes(self, search: Search, targets: Mapping[str, Target]) -> None:
        doubted = {verdict.id for verdict in self.verdicts}
        blamed = {
            node
            for verdict in self.verdicts
            for node in verdict.nodes
            if verdict.kind not in ("switch", "link")
        }
        for name, judge in search.judges.items():
            explanation, tested = (
                search.explained[name],
                {node for figure in judge.figures for node in figure.nodes},
            )
            comparable = len(tested) >= _PEERS or bool(judge.gauge.baselines or judge.gauge.floor)
            has_standard = bool(judge.gauge.baselines) or any(map(judge.is_trusted, judge.figures))
            for part, figures in judge.by_part.items():
                if not has_standard:
                    if part.kind == "node" and part.name in self.mistrusted:
                        self.gaps[part.name][_NO_STANDARD] = None
                    continue
                sound = set(_sound_lanes(part, figures, explanation))
                whole = comparable and sound == {lane for figure in figures for lane in figure.logs}
                for lane in (*filter(None, sound), *[None] * whole):
                    _, identity, device = name_of(
                        search, judge.gauge, Suspect(part, lane), lambda n, ln: targets[n].label(ln)
                    )
                    if identity not in doubted and (lane or part.name not in blamed):
                        owner, told = (part.name, device) if part.kind == "node" else ("", identity)
                        self.passes[owner].add((name, told))

    def add_usual(self, sound: Iterable[TestResult]) -> None:
        figures = defaultdict(list)
        for taken in (taken for taken in sound if self.mistrusted.isdisjoint(taken.nodes)):
            for size, value in taken.sizes.items() or ((0, each) for each in taken.values.values()):
                if taken.key and value and not taken.errors:
                    figures[taken.key._replace(message_bytes=size)].append(value)
        self.usual |= {key: statistics.median(values) for key, values in figures.items()}

    def add_gaps(self, baseline: Baseline, is_named: bool) -> None:
        """What would otherwise pass for a pass: no test at all, or a baseline that has nothing for any."""
        if not self.tested:
            self.error = self.error or self._why_none_was_tested()
        keys = {
            taken.key for taken in self.tests if taken.key and not taken.test.startswith(("dcgm", "load"))
        }
        if (baseline or is_named) and (lacking := keys - {key._replace(message_bytes=0) for key in baseline}):
            names = sorted({f"{key.test} on {counted(key.nodes, 'node')}" for key in lacking})
            self.notes.append(f"the baseline has nothing for {', '.join(names)}")
            self.error = self.error or self.notes[-1] * (is_named and lacking == keys)

    def reasons(self, node: str) -> list[str]:
        """Why it was left out, or only partly tested."""
        return [reason for reason in (*self.gaps.get(node, ()), self.skipped.get(node)) if reason]

    def _why_none_was_tested(self) -> str:
        """A reason is given only if it is every node's. Each node has its own in the report."""
        reasons = {"; ".join(self.reasons(node)) for node in (*self.skipped, *self.gaps)} - {""}
        if len(reasons) == 1:
            return f"it tested no node: {reasons.pop()}"
        return "it tested no node"

    def status(self, node: str) -> NodeStatus:
        """Beneath a slow switch or link, a node itself has passed."""
        kinds = {verdict.kind for verdict in self.verdicts if node in verdict.nodes} - {"switch", "link"}
        if kinds:
            return NodeStatus.FAILED if kinds.intersection(CULPRITS) else NodeStatus.SUSPECT
        if node not in self.tested:
            return NodeStatus.SKIPPED
        if node in self.skipped or self.gaps.get(node) or self.error:
            return NodeStatus.INCOMPLETE
        return NodeStatus.PASSED

    def keep(self, taken: TestResult) -> None:
        self.tests.append(taken)
        self.tested.update(taken.nodes if taken.values or taken.troubles else ())
        for node in taken.nodes if not taken.values else ():
            self.gaps[node] |= dict.fromkeys(taken.notes)


def _sound_lanes(part: Part, figures: list[Observation], explanation: Explanation) -> Iterator[str]:
    """Those whose better half of figures is sound, and that nothing still suspects."""
    scales, levels = explanation.scales, defaultdict(list)
    for figure in (figure for figure in figures if figure.far in scales):
        for lane, value in figure.logs.items():
            levels[lane].append(value - scales[figure.far].usual - scales[figure.far].limit)
    for lane, own in levels.items():
        evidence = max(explanation.open.get(Suspect(part, each), -math.inf) for each in (lane, None))
        if statistics.median_high(own) > 0 and evidence < _ONE_BAD_TEST:
            yield lane


def rule_of(verdict: Verdict) -> Rule | None:
    """None for a verdict that is about no one part, or that is a fault already."""
    if verdict.trouble or verdict.kind != "node":
        return _BY_TROUBLE.get(verdict.trouble) if verdict.trouble else _BY_KIND.get(verdict.kind)
    return (
        rules.SLOW_NODE if verdict.gauge in (trials.MATMUL, trials.MEMORY, trials.RAIL) else rules.COLLECTIVE
    )
