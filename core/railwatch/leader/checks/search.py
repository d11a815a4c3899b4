"""Runs the searches for culprits: one for each kind of hardware, all in the same rounds."""

from collections.abc import Sequence

from railwatch.checks import kinds, metrics
from railwatch.checks.baseline import Baseline
from railwatch.checks.coverage import Coverage, lanes_of
from railwatch.checks.plan import Check
from railwatch.checks.report import NodeStatus
from railwatch.checks.search import verdicts
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import PlannedTest, Search
from railwatch.checks.targets import Target, by_hardware
from railwatch.checks.trials import TestResult
from railwatch.leader.checks import ports
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.runtime.tasks import all_of
from railwatch.topology.graph import Topology

# One test of a node's accelerators measures both.
_DEVICE_METRICS = (kinds.MATMUL, kinds.MEMORY)


def search_for(
    check: Check, targets: Sequence[Target], topology: Topology, baseline: Baseline, seed: int
) -> Search:
    search = Search(
        Layout(topology, [each.name for each in targets]),
        metrics.metrics_for(check, targets, baseline),
        seed,
        check.reach,
        check.passes,
        check.retries,
        failed_before={each.name for each in targets if each.failed_before},
    )
    for target in targets:
        for metric in search.inferences:
            lanes = lanes_of(target, metric)
            if lanes is None:
                search.drop(target.name, metric)
            else:
                search.lanes[target.name, metric] = lanes
    return search


def next_round(searches: Sequence[Search]) -> list[tuple[Search, PlannedTest]]:
    return [(search, test) for search in searches for test in search.next_round()]


async def run(tester: Tester, targets: Sequence[Target]) -> None:
    """However it ends, the outcome gets the verdicts from the results so far."""
    classes = list(by_hardware(targets).values())
    searches = [
        search_for(tester.check, own, tester.topology, tester.baseline, tester.seed) for own in classes
    ]
    results_before = len(tester.outcome.tests)
    finished = False
    try:
        while tests := next_round(searches):
            tester.begin_round(len(tests))
            await all_of(_run_test(tester, search, test) for search, test in tests)
            for search in searches:
                for node in search.layout.above.keys() - tester.participants.leased:
                    search.drop(node)
        finished = True
    finally:
        for search, own in zip(searches, classes, strict=True):
            _conclude(tester, search, own, tester.outcome.tests[results_before:], finished)


async def _run_test(tester: Tester, search: Search, test: PlannedTest) -> None:
    group = [tester.targets[node] for node in test.nodes]
    done: set[str] = set()
    for metric in search.inferences:
        if metric not in test.metrics or metric in done:
            continue
        measured = _DEVICE_METRICS if metric in _DEVICE_METRICS else (metric,)
        done.update(measured)
        try:
            results = await _measure(tester, metric, group)
        except NotTested as cause:
            for name in measured:
                search.drop(cause.node, name)
            continue
        for result in results:
            search.record(result.test, result.nodes, result.values)


async def _measure(tester: Tester, metric: str, group: Sequence[Target]) -> list[TestResult]:
    if metric in _DEVICE_METRICS:
        return await tester.devices(group[0])
    if metric == kinds.RAIL:
        return [await ports.pair(tester, group, group[0].ports.keys() & group[1].ports.keys())]
    return await tester.collective(metric, group, tester.check.collectives[0])


def _conclude(
    tester: Tester, search: Search, targets: Sequence[Target], results: Sequence[TestResult], finished: bool
) -> None:
    outcome = tester.outcome
    found = verdicts.conclude(
        search, lambda node, lane: tester.targets[node].label(lane), tester.check.retries
    )
    outcome.verdicts += found
    outcome.add_passes(search, tester.targets)
    coverage = Coverage(outcome, search, tester.targets, tester.topology)
    for target in targets:
        if target.down and kinds.RAIL in search.inferences:
            outcome.add_gap(target.name, f"ports that are down were not tested: {', '.join(target.down)}")
        # A culprit's remaining tests are left out on purpose.
        if outcome.status(target.name) is not NodeStatus.FAILED:
            coverage.add_gaps(target, finished)
    blamed = {node for verdict in found for node in verdict.nodes}
    outcome.add_medians(
        result
        for result in results
        if result.nodes[0] in search.layout.above and blamed.isdisjoint(result.nodes)
    )
    for inference in search.inferences.values():
        metric = inference.metric
        has_reference = (
            metric.device_kind or len(targets) > metric.arity or metric.baselines or metric.minimum
        )
        if inference.observations and not metric.on_demand and not has_reference:
            outcome.notes.append(
                f"{metric.name} has no peer, baseline or minimum, so its speed was not checked"
            )
