"""Runs collectives or training on whole groups, and then searches for culprits if any group falls short."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from railwatch.checks import collective, collective_trials, groups, kinds, metrics, trials
from railwatch.checks.failure import FailureKind
from railwatch.checks.plan import Check, Method
from railwatch.checks.report import GroupEntry, NodeStatus
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import Reach
from railwatch.checks.targets import Target, by_hardware
from railwatch.checks.trials import TestResult
from railwatch.checks.verdict import FLAKY, INCONCLUSIVE, Defect, Verdict
from railwatch.leader.checks import search
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.runtime.tasks import all_of
from railwatch.util.text import digits
from railwatch.v1 import probe_pb2 as pb

# Both are our choice. The loss that is allowed is the same as for collectives on accelerators.
_TRAINING_TIMEOUT_S = 3600.0
_TRAINING_ALLOWED_LOSS = 0.1
# Our choice: how often a group's test is tried if a worker dies in it.
_ATTEMPTS = 3
# A collective, or the name of a model to train.
_Workload: TypeAlias = "pb.CollectiveKind.ValueType | str"


def workloads(check: Check) -> Sequence[_Workload]:
    return check.models or check.collectives


def name_of(workload: _Workload) -> str:
    return kinds.training(workload) if isinstance(workload, str) else collective.kind_name(workload)


def plan(tester: Tester, targets: Sequence[Target]) -> dict[str, list[Target]]:
    """The groups, by name. Nodes that are in none are marked as skipped."""
    classes = by_hardware(targets)
    planned: dict[str, list[Target]] = {}
    for hardware, own in classes.items():
        layout = Layout(tester.topology, [each.name for each in own])
        found, skipped = groups.groups_of(tester.check, layout, tester.seed)
        tester.outcome.skipped |= skipped
        suffix = f" ({hardware})" if len(classes) > 1 else ""
        planned |= {name + suffix: [tester.targets[node] for node in nodes] for name, nodes in found.items()}
    return planned


async def run(tester: Tester) -> None:
    outcome = tester.outcome
    planned = plan(tester, tester.leased())
    if not planned:
        return
    without_reference: dict[str, None] = {}
    for workload in workloads(tester.check):
        benchmark = _Benchmark(tester, planned, workload)
        await benchmark.run()
        without_reference |= benchmark.without_reference
    slow_groups = [verdict for verdict in outcome.verdicts if verdict.kind == INCONCLUSIVE]
    if without_reference:
        instead = "nodes and pairs were tested instead" if tester.check.retries else "speed was not checked"
        outcome.notes.append(
            f"{', '.join(without_reference)}: there is no peer, baseline or minimum, so {instead}"
        )
    if tester.check.retries and (slow_groups or without_reference):
        await _search_within(tester, planned, slow_groups)


async def _search_within(
    tester: Tester, planned: dict[str, list[Target]], slow_groups: list[Verdict]
) -> None:
    """A culprit replaces the verdict on its group. Healthy groups take part too, as peers and partners."""
    outcome = tester.outcome
    group_medians = list(outcome.medians)
    drawn = [each for group in planned.values() for each in group if each.name in tester.participants.leased]
    tester.check = replace(
        tester.check,
        method=Method.SURVEY,
        reach=Reach.ALL,
        passes=1,
        least_busbw_gbyte_per_s=0,
        smallest_bytes=0,
    )
    try:
        await search.run(tester, drawn)
    finally:
        culprits = [verdict for verdict in outcome.verdicts if verdict.is_culprit]
        if culprits:
            # A culprit may have lowered the groups' results, so they must not become a baseline.
            for key in group_medians:
                del outcome.medians[key]
        # A large group may well have a marginal part, whatever else is wrong with it.
        causes = {node for each in culprits if each.defect is not Defect.MARGINAL for node in each.nodes}
        outcome.verdicts = [
            each for each in outcome.verdicts if each not in slow_groups or causes.isdisjoint(each.nodes)
        ]


class _Benchmark:
    """One collective or model, on every group at once."""

    def __init__(self, tester: Tester, planned: dict[str, list[Target]], workload: _Workload) -> None:
        self._tester = tester
        self._check = tester.check
        self._planned = planned
        self._workload = workload
        self._test = name_of(workload)
        # Both by group.
        self._results: dict[str, list[TestResult]] = defaultdict(list)
        self._training: dict[str, pb.Training] = {}
        self._shapes = groups.shapes_of(planned, tester.topology)
        # The groups that have nothing to be compared with.
        self.without_reference: dict[str, None] = {}

    async def run(self) -> None:
        try:
            for _ in range(self._check.passes):
                await self._round(list(self._planned))
            if self._check.retries:
                await self._round([name for name in self._results if self._shortfalls(name)])
        finally:
            self._conclude()

    async def _round(self, names: list[str]) -> None:
        """A test in which a worker died says nothing about the group, and is done again."""
        crashes: dict[str, dict[str, str]] = {name: {} for name in names}
        for _ in range(_ATTEMPTS):
            if crashes:
                self._tester.begin_round(len(crashes))
                errors = await all_of(self._tester.counted(self._measure(name)) for name in crashes)
                crashes = {name: own for name, own in zip(crashes, errors, strict=True) if own}
        for name, own in crashes.items():
            node, cause = next(iter(own.items()))
            for target in self._planned[name]:
                self._tester.outcome.add_gap(
                    target.name, f"{self._test}: the worker on {node} failed: {cause}"
                )

    async def _measure(self, name: str) -> dict[str, str]:
        """Returns the errors of the workers that died, by node."""
        group = self._planned[name]
        try:
            if isinstance(self._workload, str):
                results = await self._train(name, self._workload)
            else:
                results = await self._tester.collective(self._test, group, self._workload)
        except NotTested as cause:
            for target in group:
                if target.name != cause.node:
                    self._tester.outcome.add_gap(
                        target.name, f"{self._test}: {cause.node} could not take part"
                    )
            return {}
        errors: dict[str, str] = {}
        for result in results:
            errors |= result.worker_errors
            if not result.worker_errors:
                self._results[name].append(result)
        return errors

    async def _train(self, name: str, model: str) -> list[TestResult]:
        group = self._planned[name]
        timeout_s = self._check.test_timeout_s or _TRAINING_TIMEOUT_S
        result = self._tester.new_result(self._test, group)
        round_ = trials.program_round(
            pb.PROBE_TRAINING, group, pb.ProgramTask(model=model, timeout_s=timeout_s)
        )
        measurements, _ = await self._tester.perform(round_, result, timeout_s)
        collective_trials.read_errors(result, measurements)
        if result.worker_errors:
            # The other nodes fail, or time out, because that one has gone.
            result.errors.clear()
        elif result.errors:
            result.values[""] = 0.0
        elif measurements:
            slowest = max((each.training for each in measurements), key=lambda each: each.step_s)
            self._training[name] = slowest
            result.values[""] = 1 / slowest.step_s
            result.sizes[0] = 1 / slowest.step_s
            if slowest.HasField("mfu"):
                result.values["mfu"] = slowest.mfu
            elif self._check.least_mfu:
                for node in result.nodes:
                    self._tester.outcome.add_gap(node, f"{self._test}: the MFU is not known")
        else:
            result.notes.append(f"{self._test}: no node's log has a step time")
        return self._tester.keep(result)

    def _shortfalls(self, name: str) -> list[str]:
        """One for each of the group's results that falls short."""
        return list(filter(None, (self._shortfall(name, result) for result in self._results[name])))

    def _shortfall(self, name: str, result: TestResult) -> str:
        if result.errors:
            return f"failed ({result.errors[0].text})"
        if not result.sizes:
            return ""
        return self._missed_threshold(result) or self._below_expected(name, result)

    def _missed_threshold(self, result: TestResult) -> str:
        check = self._check
        value = result.values[""]
        if value < check.least_busbw_gbyte_per_s:
            return f"reached {digits(value)} GB/s; the minimum is {check.least_busbw_gbyte_per_s:g}"
        if isinstance(self._workload, str) and 0 < check.longest_step_s < 1 / value:
            return f"took {digits(1 / value)} s per step; the limit is {check.longest_step_s:g}"
        if result.values.get("mfu", 1) < check.least_mfu:
            return f"reached an MFU of {result.values['mfu']:.1%}; the minimum is {check.least_mfu:.1%}"
        return ""

    def _below_expected(self, name: str, result: TestResult) -> str:
        check = self._check
        assert result.key
        baseline = {}
        for size in result.sizes:
            if value := self._tester.baseline.get(result.key._replace(message_bytes=size)):
                baseline[size] = value
        shape = self._shapes[name]
        first_results = (own[0] for other, own in self._results.items() if self._shapes[other] == shape)
        peers = [each.sizes for each in first_results if each.key == result.key and not each.errors]
        has_threshold = check.least_busbw_gbyte_per_s or check.least_mfu or check.longest_step_s
        if len(peers) < 2 and not baseline and not has_threshold:
            self.without_reference[name] = None
        if isinstance(self._workload, str):
            allowed_loss = _TRAINING_ALLOWED_LOSS
        else:
            allowed_loss = metrics.least_collective_loss(
                collective_trials.backend_of(check, self._planned[name])
            )
        return groups.shortfall(result.sizes, peers, baseline, allowed_loss, kinds.unit_of(self._test))

    def _conclude(self) -> None:
        outcome = self._tester.outcome
        healthy = []
        for name, results in self._results.items():
            shortfalls = self._shortfalls(name)
            # One low result may be chance, if the next is good. Wrong values never are.
            is_wrong = any(each.errors[0].kind is FailureKind.WRONG_DATA for each in results if each.errors)
            fails = len(shortfalls) >= min(2, len(results)) or is_wrong
            if fails:
                kind = INCONCLUSIVE if len(shortfalls) == len(results) else FLAKY
                summary = f"{self._test} on {name} {shortfalls[-1]}"
                outcome.verdicts.append(
                    Verdict(
                        kind,
                        name,
                        self._test,
                        summary,
                        results[0].nodes,
                        defect=Defect.GROUP,
                        is_failure=is_wrong,
                    )
                )
            else:
                healthy.append(results[-1])
            outcome.groups.append(self._entry(name, fails))
        outcome.add_medians(healthy, self._tester.targets)

    def _entry(self, name: str, fails: bool) -> GroupEntry:
        last = self._results[name][-1]
        entry = GroupEntry(name, self._test, last.nodes, NodeStatus.SKIPPED)
        if fails:
            entry.status = NodeStatus.FAILED
        elif last.values:
            entry.status = NodeStatus.PASSED
        if not isinstance(self._workload, str):
            entry.busbw_gbyte_per_s = last.values.get("")
        if training := self._training.get(name):
            entry.step_s = training.step_s or None
            entry.tflops = training.tflops or None
            entry.mfu = training.mfu or None
        return entry
