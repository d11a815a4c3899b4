"""Finds the parts that passed a search's tests, which clears the faults that those tests raised before."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from railwatch.checks import kinds
from railwatch.checks.cabling import Cabling
from railwatch.checks.outcome import FABRIC, Outcome, PassedTest
from railwatch.checks.search.inference import WHOLE, Candidate, Grade, Inference
from railwatch.checks.search.layout import PathPart, switches_above
from railwatch.checks.search.scale import Reference
from railwatch.checks.search.search import Search
from railwatch.checks.search.wording import Wording
from railwatch.checks.targets import COLLECTIVES, Target

_NO_REFERENCE = "the node failed an earlier check; to retest it, include two healthy nodes or give a baseline"


def add(outcome: Outcome, search: Search, targets: Mapping[str, Target], cabling: Cabling) -> None:
    """After the verdicts. A node that has no fault from a check has none to clear, and is left out."""
    named = {verdict.id for verdict in outcome.verdicts}
    blamed_nodes = outcome.blamed_nodes()
    for inference in search.inferences.values():
        wording = Wording(
            search.layout, inference, lambda node, lane: targets[node].label(lane), cabling.leaf_of
        )
        passed: set[Candidate] = set()
        judge = _Judge(outcome, inference, blamed_nodes)
        for part in inference.by_part:
            is_node = part.kind == "node"
            if not is_node:
                lanes = judge.passed_lanes(part, _healthy_lanes(inference, part))
            elif part.name in outcome.failed_before:
                lanes = judge.retest(part, targets[part.name], search.slow_before.get(part.name, ()))
            else:
                continue
            for candidate in (Candidate(part, lane) for lane in lanes):
                name = wording.name_of(candidate)
                if name.id not in named:
                    passed.add(candidate)
                    own = PassedTest(inference.metric.name, name.device if is_node else name.id)
                    outcome.passes[part.name if is_node else FABRIC].add(own)
        if cabling.cables:
            filed = _filed_ids(search, inference, cabling, passed) - named
            outcome.passes[FABRIC].update(PassedTest(inference.metric.name, part) for part in filed)
    for node in outcome.failed_before.intersection(search.layout.above):
        # A port that reaches its full rate over its cable has a working adapter.
        on_rails = [part for test, part in outcome.passes[node] if test == kinds.RAIL]
        outcome.passes[node].update(PassedTest(kinds.LOOPBACK, part) for part in on_rails)


def _filed_ids(search: Search, inference: Inference, cabling: Cabling, passed: set[Candidate]) -> set[str]:
    """The parts that passed, as a check named them when it went by the site's topology alone.

    One of those may stand for several real parts, and then all of them must have passed.
    """
    metric = inference.metric
    site = cabling.site
    results: dict[str, bool] = {}
    for part in inference.by_part:
        for node in search.layout.below[part.name] if part.kind != "node" else ():
            tier = search.layout.above[node].index(part.name)
            chain = switches_above(site, node)[tier:]
            if len(chain) < (2 if part.kind == "link" else 1) or not chain[0]:
                continue
            for lane in filter(None, (*metric.lanes, WHOLE)):
                suffix = f"/{lane}" if lane != WHOLE and len(metric.lanes) > 1 else ""
                leaf = cabling.leaf_of(node, lane) if not tier else ""
                for name in {chain[0], leaf} - {""}:
                    upper = f"-{site.parents.get(name, chain[1])}" if part.kind == "link" else ""
                    filed = name + upper + suffix
                    results[filed] = results.get(filed, True) and Candidate(part, lane) in passed
    return {filed for filed, has_passed in results.items() if has_passed}


class _Judge:
    """Decides which lanes passed one metric's tests."""

    def __init__(self, outcome: Outcome, inference: Inference, blamed_nodes: set[str]) -> None:
        self._outcome = outcome
        self._inference = inference
        self._metric = inference.metric
        self._blamed_nodes = blamed_nodes
        self._trusted = {lane for scale in inference.scales.values() for lane in scale.trusted}
        has_two_peers = len({node for each in inference.observations for node in each.nodes}) > 2
        # Being like its peers does not show that a part is repaired, if they all fall short.
        self._short = {
            lane
            for scale in inference.scales.values()
            for lane, shortfall in scale.shortfalls.items()
            if shortfall.reference is not Reference.SIBLINGS or not has_two_peers
        }
        self._can_judge_nodes = bool(self._trusted) and (
            has_two_peers or self._metric.has_baseline_or_minimum
        )

    def passed_lanes(self, part: PathPart, healthy: set[str]) -> list[str]:
        """With WHOLE, if every lane is healthy."""
        passed = [lane for lane in healthy if lane]
        if healthy.issuperset(self._metric.lanes) and part.name not in self._blamed_nodes:
            passed.append(WHOLE)
        return passed

    def retest(self, node: PathPart, target: Target, slow_before: Collection[str]) -> list[str]:
        """The lanes that a node passed. It gets a gap for each repair that the tests could not verify."""
        metric = self._metric
        healthy = _healthy_lanes(self._inference, node)
        if slow_before:
            healthy &= self._trusted - self._short
        # The empty lane stands for the whole node.
        is_judged = self._can_judge_nodes or "" not in slow_before
        has_untrusted_lane = any(lane in slow_before and lane not in self._trusted for lane in metric.lanes)
        if not metric.optional and not metric.on_demand:
            if not is_judged or has_untrusted_lane:
                self._outcome.add_gap(node.name, _NO_REFERENCE)
            elif node.name not in self._blamed_nodes:
                self._require_repaired(target, slow_before, healthy)
        if COLLECTIVES in slow_before and not metric.device_kind and not self._can_judge_nodes:
            return []
        return self.passed_lanes(node, healthy) if is_judged else []

    def _require_repaired(self, target: Target, slow_before: Collection[str], healthy: set[str]) -> None:
        """A result that is only just too good to blame does not show that a repair has worked."""
        metric = self._metric
        for lane in slow_before:
            if lane and lane in metric.lanes and lane not in healthy:
                self._outcome.add_gap(
                    target.name,
                    f"{target.label(lane)} was slow before, and its {metric.name} results are not yet good",
                )


def _healthy_lanes(inference: Inference, part: PathPart) -> set[str]:
    """The lanes that lost too little to be a fault in most tests, and that the search does not suspect."""
    least_share = 1 - inference.metric.least_loss
    results: dict[str, Counter[bool]] = defaultdict(Counter)
    for each in inference.by_part[part]:
        for lane, grade in inference.grades[each].items():
            if inference.explained.get((each, lane), part) == part:
                is_near = grade is Grade.BETWEEN and inference.share(each, lane) >= least_share
                results[lane][grade is Grade.GOOD or is_near] += 1
    return {
        lane
        for lane in inference.metric.lanes
        if results[lane][True] > results[lane][False] and not _is_suspect(inference, part, (lane, WHOLE))
    }


def _is_suspect(inference: Inference, part: PathPart, lanes: Iterable[str]) -> bool:
    records = (inference.records.get(Candidate(part, lane)) for lane in lanes)
    return any(record and record.is_recurring for record in records)
