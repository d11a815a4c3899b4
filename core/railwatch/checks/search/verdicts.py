"""Turns what the searches of a run have found into verdicts, gaps and notes."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from railwatch.checks.search import isolation
from railwatch.checks.search.inference import WHOLE, Inference, Record
from railwatch.checks.search.isolation import CabledTo, SlowOnRail
from railwatch.checks.search.scale import DRAIN_LOSS, Reference, Shortfall
from railwatch.checks.search.search import Search
from railwatch.checks.search.wording import Labels, Wording
from railwatch.checks.verdict import FLAKY, INCONCLUSIVE, Defect, Verdict
from railwatch.util import hostlist
from railwatch.util.text import capitalized, counted

# So many ports of one rail that are slow alike are more likely on one switch than on as many bad cables.
_PORTS_OF_A_SWITCH = 4
_OTHER_JOBS = "other jobs' traffic may be the cause"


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
) -> Conclusion:
    """The searches must have been reviewed."""
    on_rails = {
        record: SlowOnRail(record, _share(inference, record))
        for search in searches
        for inference, record in search.records()
        if inference.metric.device_kind
        and inference.metric.arity == 2
        and record.rounds > 1
        and record.evidence > 0
    }
    conclusion = Conclusion()
    for search in searches:
        for inference in search.inferences.values():
            judge = _Judge(search, inference, Wording(search.layout, inference, label), conclusion)
            judge.add_shortfalls()
            judge.add_parts(on_rails, cabled_to)
            if not retried:
                judge.add_not_retested()
    conclusion.verdicts = one_for_each_part(conclusion.verdicts)
    return conclusion


def _share(inference: Inference, record: Record) -> float:
    return statistics.median_high(inference.share(each, record.candidate.lane) for each in record.lows)


def _strength(verdict: Verdict) -> int:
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
        metric = self._metric
        scales = self._inference.scales
        for between_racks in [False] if metric.device_kind and scales else scales:
            by_reference: dict[Reference, dict[str, Shortfall]] = defaultdict(dict)
            for lane, shortfall in scales[between_racks].shortfalls.items():
                by_reference[shortfall.reference][lane] = shortfall
            tests = [
                each
                for each in self._inference.observations
                if metric.device_kind or each.between_racks == between_racks
            ]
            nodes = hostlist.in_order({node for each in tests for node in each.nodes}) if by_reference else []
            for reference, lanes in by_reference.items():
                worst = min(lanes.values(), key=lambda each: each.value / (each.wanted or 1))
                text = self._wording.of_shortfall(nodes, list(lanes), worst)
                is_slight = reference is Reference.SIBLINGS and worst.value > (1 - DRAIN_LOSS) * worst.wanted
                if is_slight or metric.optional:
                    self._conclusion.notes.append(text)
                elif (
                    worst.value
                    and not any(each.is_local for each in tests)
                    and not self._layout.is_quiet(nodes[0])
                ):
                    self._conclusion.gaps += ((node, f"{text}; {_OTHER_JOBS}") for node in nodes)
                else:
                    advice = "No one node is the cause: check what they share, and the expected value"
                    verdict = self._shared(nodes, list(lanes), f"{capitalized(text)}. {advice}")
                    if reference is Reference.SIBLINGS:
                        verdict = verdict._replace(defect=Defect.SHARED_SLOT)
                    self._conclusion.verdicts.append(verdict)

    def add_parts(self, on_rails: dict[Record, SlowOnRail], cabled_to: CabledTo) -> None:
        of_nodes: dict[Record, Verdict] = {}
        for record in self._inference.records.values():
            if record.candidate.part.kind != "node":
                self._add_fabric(record)
            elif record.is_named:
                is_isolated = self._is_isolated(record, on_rails, cabled_to)
                # If jobs may be the cause, the node has no good result, and is left as not verified.
                if is_isolated or not isolation.may_be_other_jobs(self._layout, self._inference, record):
                    of_nodes[record] = self._of_node(record, is_isolated)
        self._merge_ports_of_a_switch(of_nodes, on_rails)
        self._conclusion.verdicts += self._merged_if_most_nodes(list(of_nodes.values()))

    def add_not_retested(self) -> None:
        """Without retests, each low result that no named part explains makes its nodes suspects."""
        for record in self._inference.records.values():
            if not record.is_named:
                self._conclusion.verdicts += (
                    self._wording.not_retested(record, each) for each in record.lows
                )

    def _add_fabric(self, record: Record) -> None:
        if record.groups > 1 and isolation.may_be_other_jobs(self._layout, self._inference, record):
            self._conclusion.notes.append(self._wording.of_shared_fabric(record))
        elif record.is_named and not isolation.may_be_other_jobs(self._layout, self._inference, record):
            self._conclusion.verdicts.append(
                self._wording.verdict(record, INCONCLUSIVE if record.rivals else None)
            )
        elif record.groups > 1:
            self._conclusion.notes.append(self._wording.of_too_few_tests(record))

    def _is_isolated(self, record: Record, on_rails: dict[Record, SlowOnRail], cabled_to: CabledTo) -> bool:
        if record in on_rails:
            return isolation.port_is_isolated(
                self._inference, on_rails[record], self._layout, cabled_to, on_rails.values()
            )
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
        if not self._metric.device_kind:
            # Software can slow a collective, so its fault is a warning.
            return wording.verdict(record)
        if not is_isolated or record.goods or not record.is_certain:
            return wording.unconfirmed(record)
        expected = self._inference.expected(record)
        if _share(self._inference, record) * expected.value > expected.drains_below:
            return wording.verdict(record)._replace(defect=Defect.MARGINAL)
        return wording.verdict(record)

    def _merge_ports_of_a_switch(
        self, of_nodes: dict[Record, Verdict], on_rails: dict[Record, SlowOnRail]
    ) -> None:
        """Several ports of one rail that are slow alike, and that no test isolates, are one finding."""
        by_lane = defaultdict(list)
        for record, verdict in of_nodes.items():
            if record in on_rails and not verdict.is_culprit:
                by_lane[record.candidate.lane].append(on_rails[record])
        for lane, ports in by_lane.items():
            alike = [port for port in ports if sum(map(port.is_like, ports)) >= _PORTS_OF_A_SWITCH]
            if not alike:
                continue
            nodes = hostlist.in_order(port.record.candidate.part.name for port in alike)
            example = of_nodes[alike[0].record]
            for port in alike:
                del of_nodes[port.record]
            rails = "Every rail" if lane == WHOLE else f"The port on {lane}"
            summary = (
                f"{rails} of {counted(len(nodes), 'node')} was slow alike, at about "
                f"{alike[0].share:.0%} of the expected bandwidth. Check the switches and links that they "
                "share, and that the topology has them in the right racks"
            )
            self._conclusion.verdicts.append(self._shared(nodes, [lane], summary, example.evidence))

    def _merged_if_most_nodes(self, verdicts: list[Verdict]) -> list[Verdict]:
        """If most nodes are slow, what they share is a likelier cause than each of them."""
        nodes = hostlist.in_order({node for verdict in verdicts for node in verdict.nodes})
        if len(nodes) < 3 or 2 * len(nodes) <= len(self._tested):
            return verdicts
        first = verdicts[0]
        summary = (
            f"{len(nodes):,} of {counted(len(self._tested), 'node')} were slow in the {self._metric.name} "
            f"test: check their software and settings. For example, {first.id}: {first.summary}"
        )
        return [self._shared(nodes, [WHOLE], summary, first.evidence)]

    def _shared(
        self, nodes: Sequence[str], lanes: Sequence[str], summary: str, evidence: tuple[str, ...] = ()
    ) -> Verdict:
        identity = hostlist.brief(nodes, 60)
        if WHOLE not in lanes and len(lanes) < len(self._metric.lanes):
            identity += f"/{hostlist.ordered(lanes)}"
        return Verdict(INCONCLUSIVE, identity, self._metric.name, summary, tuple(nodes), "", evidence)
