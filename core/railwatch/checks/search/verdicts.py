"""Turns what the searches of a run have found into verdicts, gaps and notes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from railwatch.checks.search import isolation
from railwatch.checks.search.inference import WHOLE, Inference, Record
from railwatch.checks.search.isolation import CabledTo, SlowOnRails
from railwatch.checks.search.metric import Observation
from railwatch.checks.search.scale import DRAIN_LOSS, Reference, Scale, Shortfall
from railwatch.checks.search.search import Search
from railwatch.checks.search.wording import Labels, Wording
from railwatch.checks.verdict import FLAKY, INCONCLUSIVE, Defect, Verdict
from railwatch.util import hostlist
from railwatch.util.text import capitalized, counted

# Slow nodes are taken to share a cause if they reach one of these pairs: a number of nodes, and a share of
# those tested. Our choice.
_MANY = ((3, 0.51), (8, 0.25))
_OTHER_JOBS = "other jobs' traffic may be the cause"
_NO_ONE_NODE = "No one node is the cause: check what they share, and the expected value"


@dataclass
class Conclusion:
    # One for each part, culprits first.
    verdicts: list[Verdict] = field(default_factory=list)
    # Each node that cannot pass though it has no verdict, and why.
    gaps: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def conclude(
    searches: Sequence[Search],
    label: Labels = lambda _, lane: lane,
    cabled_to: CabledTo = lambda _, __: "",
    retried: bool = True,
    unit_of: CabledTo | None = None,
) -> Conclusion:
    """The searches must have been reviewed. `unit_of` tells apart the switches that go by one name."""
    on_rails = isolation.slow_on_rails(each for search in searches for each in search.inferences.values())
    conclusion = Conclusion()
    for search in searches:
        for inference in search.inferences.values():
            judge = _Judge(search, inference, Wording(search.layout, inference, label, cabled_to), conclusion)
            judge.add_shortfalls()
            judge.add_parts(on_rails, unit_of or cabled_to)
            if not retried:
                judge.add_not_retested()
    conclusion.verdicts = one_for_each_part(conclusion.verdicts)
    return conclusion


def _strength(verdict: Verdict) -> int:
    """A culprit that is simply slow, then one with a lesser defect, then a suspect."""
    if verdict.is_culprit:
        return 1 if verdict.defect else 2
    return 0


def one_for_each_part(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """The strongest. A verdict on a whole node also stands for those on its devices that are no stronger."""
    best: dict[str, Verdict] = {}
    for verdict in sorted(verdicts, key=_strength, reverse=True):
        best.setdefault(verdict.id, verdict)
    kept = [
        each
        for each in best.values()
        if not (each.device and (whole := best.get(each.nodes[0])) and _strength(whole) >= _strength(each))
    ]
    return sorted(kept, key=lambda verdict: (not verdict.is_culprit, -len(verdict.nodes), verdict.id))


class _Judge:
    """Adds what one metric of one search shows to the conclusion."""

    def __init__(
        self, search: Search, inference: Inference, wording: Wording, conclusion: Conclusion
    ) -> None:
        self._layout = search.layout
        self._inference = inference
        self._metric = inference.metric
        self._wording = wording
        self._conclusion = conclusion
        self._tested = [part.name for part in inference.by_part if part.kind == "node"]

    def add_shortfalls(self) -> None:
        """The lanes on which the peers themselves fall short. That is one finding for each reference."""
        inference = self._inference
        if not self._metric.device_kind:
            for between_racks, scale in inference.scales.items():
                tests = [each for each in inference.observations if each.between_racks == between_racks]
                self._add_shortfalls_of(scale, tests)
        elif inference.scales:
            # All tests of devices have one scale.
            self._add_shortfalls_of(inference.scales[False], inference.observations)

    def _add_shortfalls_of(self, scale: Scale, tests: Sequence[Observation]) -> None:
        if not scale.shortfalls:
            return
        nodes = hostlist.in_order({node for each in tests for node in each.nodes})
        if not self._metric.device_kind and self._have_a_finding(nodes):
            return
        may_meet_jobs = not all(each.is_local for each in tests) and not self._layout.is_quiet(nodes[0])
        by_reference: dict[Reference, dict[str, Shortfall]] = defaultdict(dict)
        for lane, shortfall in scale.shortfalls.items():
            by_reference[shortfall.reference][lane] = shortfall
        for reference, lanes in by_reference.items():
            worst = min(lanes.values(), key=lambda each: each.value / (each.wanted or 1))
            text = self._wording.of_shortfall(nodes, list(lanes), worst)
            is_slight = reference is Reference.SIBLINGS and worst.value > (1 - DRAIN_LOSS) * worst.wanted
            if is_slight or (self._metric.optional and not self._metric.domains):
                self._conclusion.notes.append(text)
                if self._metric.is_of_rails:
                    self._conclusion.gaps += ((node, text) for node in self._far_below(lanes, nodes))
            elif worst.value and may_meet_jobs:
                self._conclusion.gaps += ((node, f"{text}; {_OTHER_JOBS}") for node in nodes)
            else:
                verdict = self._shared(nodes, list(lanes), f"{capitalized(text)}. {_NO_ONE_NODE}")
                defect = Defect.SHARED_SLOT if reference is Reference.SIBLINGS else None
                self._conclusion.verdicts.append(verdict._replace(defect=defect, is_failure=not worst.value))

    def _far_below(self, lanes: Mapping[str, Shortfall], nodes: Sequence[str]) -> Iterator[str]:
        """The nodes with a port that never came near the other rails. It may be what lowered its peers."""
        for node in nodes:
            tests = self._inference.of_node(node)
            for lane, shortfall in lanes.items():
                best = max(each.values.get(lane, 0.0) for each in tests)
                if 0 < best < (1 - DRAIN_LOSS) * shortfall.wanted:
                    yield node
                    break

    def _have_a_finding(self, nodes: Sequence[str]) -> bool:
        """A finding about their devices also explains their collectives."""
        findings = (
            each for each in self._conclusion.verdicts if each.kind == INCONCLUSIVE and not each.defect
        )
        return any(set(each.nodes).issuperset(nodes) for each in findings)

    def add_parts(self, on_rails: SlowOnRails, cabled_to: CabledTo) -> None:
        inference = self._inference
        of_nodes: dict[Record, Verdict] = {}
        for record in inference.records.values():
            if record.candidate.part.kind != "node":
                self._add_fabric(record)
                continue
            if not record.is_named and not inference.is_beyond_chance(record):
                continue
            is_isolated = record.is_named and self._is_isolated(record, on_rails, cabled_to)
            if not is_isolated and isolation.may_be_other_jobs(self._layout, inference, record):
                # Unless it has had a good result, the node is left as incomplete.
                continue
            if record.follows_partners and not record.has_own_errors:
                self._conclusion.gaps.append((record.candidate.part.name, self._wording.of_routes(record)))
            elif record.is_named:
                of_nodes[record] = self._of_node(record, is_isolated)
            elif not record.is_steady:
                self._conclusion.gaps.append((record.candidate.part.name, self._wording.of_unsettled(record)))
        if self._metric.is_of_rails:
            self._merge_ports_of_a_switch(of_nodes)
        self._merge_if_many(of_nodes)
        self._conclusion.verdicts += of_nodes.values()

    def add_not_retested(self) -> None:
        """Without retests, each low result that no named part explains makes its nodes suspects."""
        for record in self._inference.records.values():
            if not record.is_named:
                self._conclusion.verdicts += (
                    self._wording.not_retested(record, each) for each in record.lows
                )

    def _add_fabric(self, record: Record) -> None:
        if isolation.may_be_other_jobs(self._layout, self._inference, record):
            if record.groups > 1:
                self._conclusion.notes.append(self._wording.of_shared_fabric(record))
        elif record.is_named:
            self._conclusion.verdicts.append(
                self._wording.verdict(record, INCONCLUSIVE if record.rivals else None)
            )
        elif record.groups > 1:
            self._conclusion.notes.append(self._wording.of_too_few_tests(record))

    def _is_isolated(self, record: Record, on_rails: SlowOnRails, cabled_to: CabledTo) -> bool:
        if self._metric.is_of_rails:
            return isolation.port_is_isolated(self._inference, record, self._layout, cabled_to, on_rails)
        if self._metric.arity > 1:
            return False
        expected = self._inference.expected(record)
        if not expected.drains_below:
            return False
        if record.candidate.lane == WHOLE or len(self._metric.lanes) == 1:
            return isolation.has_healthy_peers(self._inference, record.candidate.lane)
        return True

    def _of_node(self, record: Record, is_isolated: bool) -> Verdict:
        wording = self._wording
        if record.rivals:
            return wording.verdict(record, INCONCLUSIVE)
        if not record.is_steady:
            return wording.verdict(record, FLAKY)
        if not self._metric.device_kind or (self._metric.by_collectives and record.candidate.lane == WHOLE):
            return wording.verdict(record)._replace(defect=Defect.COLLECTIVE)
        expected = self._inference.expected(record)
        is_marginal = record.share * expected.value > expected.drains_below > 0
        if len(record.lows) < record.tests and not is_marginal:
            return wording.verdict(record, FLAKY)
        if not is_isolated or not record.is_certain:
            return wording.unconfirmed(record)
        return wording.verdict(record)._replace(defect=Defect.MARGINAL if is_marginal else None)

    def _merge_ports_of_a_switch(self, of_nodes: dict[Record, Verdict]) -> None:
        """Several ports of one rail that are slow alike, and that no test isolates, are one finding."""
        ports = [record for record, verdict in of_nodes.items() if not verdict.is_culprit]
        by_lane = defaultdict(list)
        for port in isolation.likely_on_one_switch(ports, self._layout):
            by_lane[port.candidate.lane].append(port)
        for lane, alike in by_lane.items():
            nodes = hostlist.in_order(port.candidate.part.name for port in alike)
            verdicts = [of_nodes.pop(port) for port in alike]
            rails = "Every rail" if lane == WHOLE else f"The port on {lane}"
            summary = (
                f"{rails} of {counted(len(nodes), 'node')} was slow alike, at about "
                f"{alike[0].share:.0%} of the expected bandwidth. Check the switches and links that they "
                "share, and that the topology has them in the right racks"
            )
            self._conclusion.verdicts.append(self._shared(nodes, [lane], summary, verdicts[0].evidence))

    def _merge_if_many(self, of_nodes: dict[Record, Verdict]) -> None:
        """If many nodes are slow, what they share is a likelier cause than each of them."""
        if not of_nodes:
            return
        typical = sorted(of_nodes, key=lambda record: record.share)[len(of_nodes) // 2]
        alike = [record for record in of_nodes if typical.accounts_for(record.share)]
        nodes = hostlist.in_order({node for record in alike for node in of_nodes[record].nodes})
        share = len(nodes) / len(self._tested)
        if not any(len(nodes) >= least_nodes and share >= least_share for least_nodes, least_share in _MANY):
            return
        example = of_nodes[typical]
        for record in alike:
            del of_nodes[record]
        summary = (
            f"{len(nodes):,} of {counted(len(self._tested), 'node')} were slow in the {self._metric.name} "
            f"test: check their software and settings. For example, {example.id}: {example.summary}"
        )
        self._conclusion.verdicts.append(
            self._shared(nodes, [WHOLE], summary, example.evidence)._replace(is_failure=example.is_failure)
        )

    def _shared(
        self, nodes: Sequence[str], lanes: Sequence[str], summary: str, evidence: tuple[str, ...] = ()
    ) -> Verdict:
        identity = hostlist.brief(nodes, 60)
        if WHOLE not in lanes and len(lanes) < len(self._metric.lanes):
            identity += f"/{hostlist.ordered(lanes)}"
        return Verdict(INCONCLUSIVE, identity, self._metric.name, summary, tuple(nodes), "", evidence)
