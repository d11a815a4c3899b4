"""Runs the searches for culprits: one for each kind of hardware, all in the same rounds."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from railwatch.checks import kinds, metrics, passes
from railwatch.checks.baseline import Baseline
from railwatch.checks.coverage import Coverage
from railwatch.checks.plan import Check, Method
from railwatch.checks.rail_trials import MANY_QUEUE_PAIRS
from railwatch.checks.search import verdicts
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import PlannedGroup, Planner, Step
from railwatch.checks.search.search import Search
from railwatch.checks.targets import Target, by_hardware
from railwatch.checks.trials import TestResult
from railwatch.checks.verdict import INCONCLUSIVE, Defect, Verdict
from railwatch.leader.checks import alone, ports
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.runtime.tasks import all_of, all_of_paced, let_others_run
from railwatch.topology.graph import Topology
from railwatch.util import hostlist

# One test of a node's accelerators measures both.
_DEVICE_METRICS = (kinds.MATMUL, kinds.MEMORY)
# A node is left out of a kind of test once its worker has failed this many times, and has never worked.
_WORKER_FAILURES = 2
# A collective loads every rail at once. Its retests take this many turns, so that few of them meet on a link.
_TURNS_OF_RETESTS = 4


def planner_for(
    check: Check,
    targets: Sequence[Target],
    topology: Topology,
    baseline: Baseline,
    seed: int,
    others: Collection[str] = (),
) -> Planner:
    """For nodes of the same hardware. `others` are as in `Layout`."""
    search = Search(
        Layout(topology, [each.name for each in targets], others),
        metrics.metrics_for(check, targets, baseline),
        {each.name: each.slow_before for each in targets if each.slow_before},
    )
    return Planner(search, seed, check.reach, check.passes, check.retries)


def next_round(planners: Sequence[Planner]) -> list[tuple[Search, PlannedGroup]]:
    crossing = Counter[str]()
    # The fewest nodes first, since they have the fewest choices of partner.
    in_order = sorted(planners, key=lambda each: len(each.search.layout.above))
    return [(each.search, group) for each in in_order for group in each.next_round(crossing)]


async def run(tester: Tester, targets: Sequence[Target]) -> None:
    """However it ends, the outcome gets the verdicts from the results so far."""
    await _Searches(tester, targets).run()


class _Searches:
    def __init__(self, tester: Tester, targets: Sequence[Target]) -> None:
        self._tester = tester
        self._outcome = tester.outcome
        known = {*tester.topology.nodes, *tester.targets, *tester.outcome.unavailable}
        others = frozenset(known - tester.participants.leased)
        self._planners = [
            planner_for(tester.check, own, tester.topology, tester.baseline, tester.seed, others)
            for own in by_hardware(targets).values()
        ]
        self._searches = [each.search for each in self._planners]
        self._results_before = len(tester.outcome.tests)
        # By node and metric.
        self._worker_errors: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._tested_alone: set[str] = set()
        self._lone_verdicts: list[Verdict] = []
        self._route_retests = asyncio.Semaphore()

    async def run(self) -> None:
        finished = False
        try:
            while groups := next_round(self._planners):
                self._tester.begin_round(len(groups))
                retests = sum(any(map(_retests_a_route, group.steps)) for _, group in groups)
                self._route_retests = asyncio.Semaphore(math.ceil(retests / _TURNS_OF_RETESTS))
                await all_of_paced(self._run_group(search, group) for search, group in groups)
                for search in self._searches:
                    for node in search.layout.above.keys() - self._tester.participants.leased:
                        search.drop(node)
                await self._review()
            finished = True
        finally:
            await self._review()
            await self._conclude(finished)

    async def _review(self) -> None:
        """In steps, since this loop also renews the leases."""
        for search in self._searches:
            for _ in search.review():
                await let_others_run()

    async def _run_group(self, search: Search, group: PlannedGroup) -> None:
        """Each node's own tests, side by side, and then the pair's."""
        own_steps = ([step for step in group.steps if step.nodes == (node,)] for node in group.nodes)
        await all_of(self._run_steps(search, steps) for steps in own_steps)
        await self._run_steps(search, [step for step in group.steps if len(step.nodes) > 1])
        node = group.nodes[0]
        if (
            self._tester.check.method is Method.SURVEY
            and search.rounds == 1
            and len(search.layout.above) == 1
        ):
            found = await alone.run(self._tester, self._tester.targets[node])
            self._lone_verdicts += found
            self._tested_alone.add(node)

    async def _run_steps(self, search: Search, steps: Sequence[Step]) -> None:
        for step in _with_device_tests_joined(steps):
            names = _DEVICE_METRICS if step.metric in _DEVICE_METRICS else (step.metric,)
            if not search.unable[step.metric].isdisjoint(step.nodes):
                continue
            try:
                results = await self._measure(search, step)
            except NotTested as cause:
                for name in names:
                    search.drop(cause.node, name)
                continue
            for each in results:
                search.record(
                    each.round, each.test, each.nodes, each.values, each.at_least, each.sent, each.erring
                )
            for found in results[0].defects:
                # Its wrong values would spoil every collective, and with it each partner's.
                for name, inference in search.inferences.items():
                    if not inference.metric.device_kind:
                        search.drop(found.node, name)
            for node, error in results[0].worker_errors.items():
                errors = self._worker_errors[node, results[0].test]
                errors.append(error)
                if len(errors) >= _WORKER_FAILURES and not search.inferences[step.metric].of_node(node):
                    for name in names:
                        search.drop(node, name)

    async def _measure(self, search: Search, step: Step) -> list[TestResult]:
        tester = self._tester
        group = [tester.targets[node] for node in step.nodes]
        if step.metric in _DEVICE_METRICS:
            return await tester.devices(group[0])
        if step.metric == kinds.GPU_PAIRS:
            return await tester.gpu_pairs(group[0], step.lanes)
        if step.metric == kinds.LOOPBACK:
            return [await ports.loopback(tester, group[0], step.lanes)]
        if _retests_a_route(step):
            async with self._route_retests:
                return await tester.collective(step.metric, group, tester.check.collectives[0])
        if step.metric != kinds.RAIL:
            return await tester.collective(step.metric, group, tester.check.collectives[0])
        # Between leaves, one queue pair takes one of many routes, and may meet another flow there.
        has_one_route = search.layout.share_a_rack(*step.nodes) and not step.is_retest
        queue_pairs = 1 if has_one_route else MANY_QUEUE_PAIRS
        return [
            await ports.pair(tester, group, step.lanes, queue_pairs=queue_pairs, read_counters=step.is_retest)
        ]

    async def _conclude(self, finished: bool) -> None:
        tester = self._tester
        outcome = self._outcome
        conclusion = verdicts.conclude(
            self._searches,
            lambda node, lane: tester.targets[node].label(lane),
            tester.cabled_to,
            tester.check.retries,
        )
        outcome.verdicts += verdicts.one_for_each_part([*conclusion.verdicts, *self._lone_verdicts])
        outcome.notes += conclusion.notes
        for node, reason in conclusion.gaps:
            outcome.add_gap(node, reason)
        self._add_worker_errors()
        for planner in self._planners:
            await let_others_run()
            if finished:
                passes.add(outcome, planner.search, tester.targets, tester.cabled_to)
            await let_others_run()
            self._add_gaps(planner, finished)
            self._note_unchecked_speeds(planner.search)
        await let_others_run()
        suspects = outcome.blamed_nodes().union(node for node, _ in conclusion.gaps)
        low = set().union(*(search.low_tests() for search in self._searches))
        outcome.add_medians(
            each
            for each in outcome.tests[self._results_before :]
            if suspects.isdisjoint(each.nodes) and (each.round, each.test, each.nodes) not in low
        )

    def _add_worker_errors(self) -> None:
        """A worker that failed is no evidence about hardware. It is a warning only if no retry did better."""
        outcome = self._outcome
        named = {verdict.id for verdict in outcome.verdicts}
        search_of = {node: search for search in self._searches for node in search.layout.above}
        recovered = defaultdict(list)
        for (node, metric), errors in self._worker_errors.items():
            search = search_of[node]
            inference = search.inferences[metric]
            measured = {lane for each in inference.of_node(node) for lane in each.values}
            if inference.metric.optional or measured.issuperset(inference.metric.lanes):
                recovered[metric].append((node, errors[-1]))
            elif node not in named:
                named.add(node)
                summary = (
                    f"The {metric} test could not run, which says nothing about the hardware: {errors[-1]}"
                )
                outcome.verdicts.append(
                    Verdict(INCONCLUSIVE, node, metric, summary, (node,), defect=Defect.SETUP)
                )
        for metric, own in recovered.items():
            nodes = hostlist.brief([node for node, _ in own], 60)
            outcome.notes.append(f"a worker of the {metric} test failed on {nodes}, as with: {own[0][1]}")

    def _add_gaps(self, planner: Planner, finished: bool) -> None:
        tester = self._tester
        outcome = self._outcome
        coverage = Coverage(outcome, planner, tester.targets, tester.topology, self._tested_alone)
        blamed = outcome.blamed_nodes() | {found.node for each in outcome.tests for found in each.defects}
        for node in planner.search.layout.above:
            target = tester.targets[node]
            if target.down and tester.check.method in (Method.SURVEY, Method.PAIRS):
                outcome.add_gap(node, f"ports that are down were not tested: {', '.join(target.down)}")
            if target.in_mig_mode:
                outcome.add_gap(
                    node, f"GPUs in MIG mode cannot be tested: {hostlist.ordered(target.in_mig_mode)}"
                )
            # A verdict says why its node did not pass.
            if node not in blamed:
                coverage.add_gaps(target, finished)

    def _note_unchecked_speeds(self, search: Search) -> None:
        for inference in search.inferences.values():
            metric = inference.metric
            has_reference = (
                len(search.layout.above) > metric.arity or metric.baselines or any(metric.minimums.values())
            )
            if has_reference or not inference.observations or metric.optional:
                continue
            if metric.device_kind and len(metric.lanes) > 1:
                note = "with no peer or baseline, the devices were compared only with each other"
            else:
                note = f"{metric.name} has no peer, baseline or minimum, so its speed was not checked"
            self._outcome.noted[note].update(search.layout.above)


def _retests_a_route(step: Step) -> bool:
    return step.is_retest and step.metric == kinds.PAIR_COLLECTIVE


def _with_device_tests_joined(steps: Sequence[Step]) -> list[Step]:
    """The nth `matmul` and the nth `memory` are one test."""
    joined: dict[tuple[str, int], Step] = {}
    counts = Counter[str]()
    for step in steps:
        joined[kinds.MATMUL if step.metric in _DEVICE_METRICS else step.metric, counts[step.metric]] = step
        counts[step.metric] += 1
    return list(joined.values())
