"""Finds the parts that passed a search's tests, which clears the faults that those tests raised before."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from railwatch.checks.outcome import FABRIC, Outcome, PassedTest
from railwatch.checks.search.inference import WHOLE, Candidate, Grade, Inference
from railwatch.checks.search.isolation import CabledTo
from railwatch.checks.search.layout import PathPart
from railwatch.checks.search.search import Search
from railwatch.checks.search.wording import Wording
from railwatch.checks.targets import Target

_NO_REFERENCE = "the node failed an earlier check; to retest it, include two healthy nodes or give a baseline"


def add(outcome: Outcome, search: Search, targets: Mapping[str, Target], cabled_to: CabledTo) -> None:
    """After the verdicts. A node that has no fault from a check has none to clear, and is left out."""
    named = {verdict.id for verdict in outcome.verdicts}
    blamed_nodes = outcome.blamed_nodes()
    for inference in search.inferences.values():
        metric = inference.metric
        wording = Wording(search.layout, inference, lambda node, lane: targets[node].label(lane), cabled_to)
        has_reference = (
            metric.baselines
            or any(metric.minimums.values())
            or len({node for each in inference.observations for node in each.nodes}) > 2
        )
        trusted = {lane for scale in inference.scales.values() for lane in scale.trusted}
        for part in inference.by_part:
            is_node = part.kind == "node"
            if is_node and part.name not in outcome.failed_before:
                continue
            slow_before = search.slow_before.get(part.name, ()) if is_node else ()
            healthy = _healthy_lanes(inference, part)
            if slow_before:
                healthy &= trusted
            is_judged = bool(has_reference and trusted) or "" not in slow_before
            lacks_reference = not is_judged or any(
                lane in slow_before and lane not in trusted for lane in metric.lanes
            )
            if lacks_reference and not metric.optional and not metric.on_demand:
                outcome.add_gap(part.name, _NO_REFERENCE)
            elif slow_before and not metric.on_demand and part.name not in blamed_nodes:
                _require_repaired(outcome, inference, targets[part.name], slow_before, healthy)
            passed = [lane for lane in healthy if lane and is_judged]
            if is_judged and healthy.issuperset(metric.lanes) and part.name not in blamed_nodes:
                passed.append(WHOLE)
            for name in (wording.name_of(Candidate(part, lane)) for lane in passed):
                if name.id not in named:
                    own = PassedTest(metric.name, name.device if is_node else name.id)
                    outcome.passes[part.name if is_node else FABRIC].add(own)


def _require_repaired(
    outcome: Outcome, inference: Inference, target: Target, slow_before: Collection[str], healthy: set[str]
) -> None:
    """A result that is only just too good to blame does not show that a repair has worked."""
    metric = inference.metric
    for lane in slow_before:
        if lane and lane in metric.lanes and lane not in healthy and not metric.optional:
            outcome.add_gap(
                target.name,
                f"{target.label(lane)} was slow before, and its {metric.name} results are not yet good",
            )


def _healthy_lanes(inference: Inference, part: PathPart) -> set[str]:
    """The lanes that were good in most tests, that the search does not suspect."""
    grades: dict[str, Counter[Grade]] = defaultdict(Counter)
    for each in inference.by_part[part]:
        for lane, grade in inference.grades[each].items():
            if inference.explained.get((each, lane), part) == part:
                grades[lane][grade] += 1
    return {
        lane
        for lane in inference.metric.lanes
        if 2 * grades[lane][Grade.GOOD] > grades[lane].total()
        and not _is_suspect(inference, part, (lane, WHOLE))
    }


def _is_suspect(inference: Inference, part: PathPart, lanes: Iterable[str]) -> bool:
    records = (inference.records.get(Candidate(part, lane)) for lane in lanes)
    return any(record and record.rounds > 1 and record.evidence > 0 for record in records)
