"""Runs the searches for culprits: one for each kind of hardware, all in the same rounds."""

import asyncio
import functools
import math
from collections import Counter
from collections.abc import Sequence

from railwatch.checks import kinds, passes, uplink_load
from railwatch.checks.coverage import Coverage
from railwatch.checks.rail_trials import MANY_QUEUE_PAIRS
from railwatch.checks.rounds import is_tested_alone, next_round, planner_for
from railwatch.checks.search import verdicts
from railwatch.checks.search.planner import PlannedGroup, Step
from railwatch.checks.search.search import Search
from railwatch.checks.targets import Target, by_hardware
from railwatch.checks.trials import TestResult
from railwatch.checks.verdict import Verdict
from railwatch.checks.worker_errors import WorkerErrors
from railwatch.leader.checks import alone, ports
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.runtime.tasks import all_of, all_of_paced, let_others_run

# One test of a node's accelerators measures both.
_DEVICE_METRICS = (kinds.MATMUL, kinds.MEMORY)
# A collective loads every rail at once. Its retests take this many turns, so that few of them meet on a link.
_TURNS_OF_RETESTS = 4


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
        self._worker_errors = WorkerErrors()
        self._tested_alone: set[str] = set()
        self._lone_verdicts: list[Verdict] = []
        self._route_retests = asyncio.Semaphore()

    async def run(self) -> None:
        finished = False
        try:
            while groups := next_round(self._planners):
                await self._begin_round(len(groups))
                tests_before = len(self._outcome.tests)
                retests = sum(any(map(_retests_a_route, group.steps)) for _, group in groups)
                self._route_retests = asyncio.Semaphore(math.ceil(retests / _TURNS_OF_RETESTS))
                await all_of_paced(
                    self._tester.counted(self._run_group(search, group)) for search, group in groups
                )
                for search in self._searches:
                    for node in search.layout.above.keys() - self._tester.participants.leased:
                        search.drop(node)
                await self._read_switches(self._outcome.tests[tests_before:])
                await self._review()
            finished = True
        finally:
            await self._review()
            await self._conclude(finished)

    async def _begin_round(self, groups: int) -> None:
        """The first round starts with the load on the uplinks, if the switches can count its errors."""
        tester = self._tester
        turns = []
        has_rails = any(search.has_rails for search in self._searches)
        if has_rails and not self._outcome.rounds and tester.switch_counters.log.has_begun:
            idle = tester.participants.leased.difference(tester.with_jobs)
            turns = uplink_load.turns(tester.check, tester.cabling, idle)
        tester.begin_round(groups + sum(map(len, turns)))
        for turn in turns:
            await all_of_paced(
                tester.counted(
                    ports.crowd(tester, [tester.targets[n] for n in nodes], lanes, uplink_load.LOAD_S)
                )
                for nodes, lanes in turn
            )
        if turns:
            await tester.switch_counters.read()

    async def _read_switches(self, results: Sequence[TestResult]) -> None:
        counters = self._tester.switch_counters
        if not await counters.read():
            return
        of_rails = (each for each in results if each.test == kinds.RAIL)
        loaded = {
            (node, lane) for each in of_rails for node in each.nodes for lane in each.at_least | each.values
        }
        erring = [port for port, errors in counters.log.at_ports(loaded).items() if errors.is_own]
        for search in self._searches:
            search.add_switch_errors(len(self._outcome.rounds), erring, counters.log.is_over_bad_trunk)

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
        if is_tested_alone(self._tester.check, search):
            node = group.nodes[0]
            search.proved_alone, found = await alone.run(self._tester, self._tester.targets[node])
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
                    each.round,
                    each.test,
                    each.nodes,
                    each.values,
                    at_least=each.at_least,
                    sent=each.sent,
                    erring=each.erring,
                    apart=self._tester.cabling.lanes_apart(each.nodes, step.lanes),
                )
            for found in results[0].defects:
                # Its wrong values would spoil every collective, and with it each partner's.
                for name, inference in search.inferences.items():
                    if not inference.metric.device_kind:
                        search.drop(found.node, name)
            for node, error in results[0].worker_errors.items():
                self._worker_errors.add(node, results[0].test, error)
                has_worked = bool(search.inferences[step.metric].of_node(node))
                if self._worker_errors.keeps_failing(node, results[0].test) and not has_worked:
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
        lanes_apart = tester.cabling.lanes_apart(step.nodes, step.lanes)
        has_one_route = search.layout.share_a_rack(*step.nodes) and not lanes_apart and not step.is_retest
        queue_pairs = 1 if has_one_route else MANY_QUEUE_PAIRS
        # A bad trunk explains a low result, which then has no retest, unless the port has errors of its own.
        is_over_bad_trunk = functools.partial(tester.switch_counters.log.is_over_bad_trunk, step.nodes)
        read_counters = step.is_retest or any(map(is_over_bad_trunk, lanes_apart))
        return [
            await ports.pair(tester, group, step.lanes, queue_pairs=queue_pairs, read_counters=read_counters)
        ]

    async def _conclude(self, finished: bool) -> None:
        tester = self._tester
        outcome = self._outcome
        conclusion = verdicts.conclude(
            self._searches,
            label=lambda node, lane: tester.targets[node].label(lane),
            cabled_to=tester.cabling.leaf_of,
            retried=tester.check.retries,
            unit_of=tester.cabling.unit_of,
        )
        outcome.verdicts += verdicts.one_for_each_part([*conclusion.verdicts, *self._lone_verdicts])
        outcome.notes += conclusion.notes
        for node, reason in conclusion.gaps:
            outcome.add_low_results(node, reason)
        self._worker_errors.report(outcome, self._searches)
        for planner in self._planners:
            await let_others_run()
            if finished:
                passes.add(outcome, planner.search, tester.targets, tester.cabling)
            await let_others_run()
            coverage = Coverage(outcome, planner, tester.targets, tester.topology, self._tested_alone)
            coverage.add_all_gaps(finished)
            coverage.note_unchecked_speeds()
        await let_others_run()
        low = set().union(*(search.low_tests() for search in self._searches))
        own = outcome.tests[self._results_before :]
        outcome.add_medians(
            (each for each in own if (each.round, each.test, each.nodes) not in low), tester.targets
        )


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
