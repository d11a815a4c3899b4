"""Leads searches for culprits: one for each kind of hardware, side by side."""

from collections.abc import Sequence

from railwatch.checks import metrics, trials
from railwatch.checks.baseline import Baseline
from railwatch.checks.coverage import Coverage, lanes_of
from railwatch.checks.plan import Check
from railwatch.checks.report import NodeStatus
from railwatch.checks.search import verdicts
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import Search, Test
from railwatch.checks.targets import Target, by_hardware
from railwatch.checks.trials import TestResult
from railwatch.leader.checks.tester import NotTaken, Tester
from railwatch.runtime.tasks import all_of
from railwatch.topology.graph import Topology


def search_for(
    check: Check, targets: Sequence[Target], topology: Topology, baseline: Baseline, seed: int
) -> Search:
    layout, mistrusted = (
        Layout(topology, [each.name for each in targets]),
        {each.name for each in targets if each.mistrusted},
    )
    search = Search(
        layout,
        metrics.gauges_for(check, targets, baseline),
        seed,
        check.reach,
        check.passes,
        check.retries,
        mistrusted,
    )
    for target in targets:
        for gauge in search.judges:
            lanes = lanes_of(target, gauge)
            if lanes is None:
                search.drop(target.name, gauge)
            else:
                search.lanes[target.name, gauge] = lanes
    return search


async def run(tester: Tester, targets: Sequence[Target], check: Check | None = None) -> None:
    """Whatever ends it, the verdicts are those of the figures so far."""
    check = check or tester.check
    classes = list(by_hardware(targets).values())
    searches = [search_for(check, own, tester.topology, tester.baseline, tester.seed) for own in classes]
    first, finished = len(tester.outcome.tests), False
    try:
        while tests := [(search, test) for search in searches for test in search.next_round()]:
            tester.begin(len(tests))
            await all_of(_take(tester, check, search, test) for search, test in tests)
            for search in searches:
                for node in search.layout.above.keys() - tester.crew.leased:
                    search.drop(node)
        finished = True
    finally:
        for search, own in zip(searches, classes, strict=True):
            _conclude(tester, check, search, own, tester.outcome.tests[first:], finished)


async def _take(tester: Tester, check: Check, search: Search, test: Test) -> None:
    group, done = [tester.targets[node] for node in test.nodes], set[str]()
    for gauge in (name for name in search.judges if name in test.gauges):
        try:
            if gauge in done:
                continue
            if gauge in (trials.MATMUL, trials.MEMORY):
                done |= {trials.MATMUL, trials.MEMORY}
                results = await tester.devices(group[0])
            elif gauge == trials.RAIL:
                results = await tester.rails(group)
            else:
                results = await tester.collective(gauge, group, check.collectives[0])
        except NotTaken as cause:
            for name in done if gauge in done else [gauge]:
                search.drop(cause.node, name)
            continue
        for taken in results:
            search.record(taken.test, taken.nodes, taken.values)


def _conclude(
    tester: Tester,
    check: Check,
    search: Search,
    targets: Sequence[Target],
    tests: Sequence[TestResult],
    finished: bool,
) -> None:
    outcome = tester.outcome
    found = verdicts.conclude(search, lambda node, lane: tester.targets[node].label(lane), check.retries)
    outcome.verdicts += found
    outcome.add_passes(search, tester.targets)
    usual = [judge for judge in search.judges.values() if not judge.gauge.on_demand]
    coverage = Coverage(outcome, search, tester.targets, tester.topology)
    for target in targets:
        if target.down and trials.RAIL in search.judges:
            outcome.gaps[target.name][f"{', '.join(target.down)} down, and not tested"] = None
        # A culprit's remaining tests are left out on purpose.
        if outcome.status(target.name) is not NodeStatus.FAILED:
            coverage.add_gaps(target, finished)
    blamed = {node for verdict in found for node in verdict.nodes}
    outcome.add_usual(
        taken for taken in tests if taken.nodes[0] in search.layout.above and blamed.isdisjoint(taken.nodes)
    )
    for judge in usual:
        if (
            len(judge.figures)
            and not judge.gauge.part
            and len(targets) <= judge.gauge.arity
            and not (judge.gauge.baselines or judge.gauge.floor)
        ):
            outcome.notes.append(
                f"{judge.gauge.name} has no peer, baseline or threshold, so only its values were checked"
            )
