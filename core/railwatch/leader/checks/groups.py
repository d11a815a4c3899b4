"""Leads collectives and training on whole groups, and then a search within those that fall short."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from railwatch.checks import collective, groups, metrics, trials
from railwatch.checks.failure import FailureKind, failure_of
from railwatch.checks.plan import Method
from railwatch.checks.report import GroupEntry, NodeStatus
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import Reach
from railwatch.checks.search.verdicts import CULPRITS, FLAKY, INCONCLUSIVE, Verdict
from railwatch.checks.targets import Target, by_hardware
from railwatch.checks.trials import TestResult
from railwatch.leader.checks import search
from railwatch.leader.checks.tester import NotTaken, Tester
from railwatch.runtime.tasks import all_of
from railwatch.util.text import digits
from railwatch.v1 import probe_pb2 as pb

TRAINING_S = 3600.0
_TRAINING_COST = 0.1
# A collective, or a model.
_Work: TypeAlias = "pb.CollectiveKind.ValueType | str"


def plan(tester: Tester, targets: Sequence[Target]) -> dict[str, list[Target]]:
    classes, planned = by_hardware(targets), dict[str, list[Target]]()
    for hardware, own in classes.items():
        layout = Layout(tester.topology, [each.name for each in own])
        found, skipped = groups.groups_of(tester.check, layout, tester.seed)
        tester.outcome.skipped |= skipped
        suffix = f" ({hardware})" * (len(classes) > 1)
        planned |= {name + suffix: [tester.targets[node] for node in nodes] for name, nodes in found.items()}
    return planned


async def run(tester: Tester) -> None:
    check, outcome, planned = tester.check, tester.outcome, plan(tester, tester.ready())
    works: Sequence[_Work] = check.models or check.collectives
    unjudged: dict[str, None] = {}
    for work in works if planned else ():
        await (trial := _Trial(tester, planned, work)).run()
        unjudged |= dict.fromkeys(trial.unjudged)
    short = [verdict for verdict in outcome.verdicts if verdict.kind == INCONCLUSIVE]
    if unjudged:
        instead = "its parts were judged instead" if check.retries else "its speed was not judged"
        outcome.notes.append(f"{', '.join(unjudged)}: with no peer, baseline or threshold, {instead}")
    if not (short or unjudged) or not check.retries:
        return
    of_groups = list(outcome.usual)
    # Sound groups take part too, as peers and as partners across their links.
    drawn = [target for group in planned.values() for target in group if target.name in tester.crew.leased]
    survey = replace(
        check, method=Method.SURVEY, reach=Reach.ALL, passes=1, least_busbw_gbyte_per_s=0, smallest_bytes=0
    )
    tester.check = survey
    try:
        await search.run(tester, drawn)
    finally:
        culprits = {
            node for verdict in outcome.verdicts if verdict.kind in CULPRITS for node in verdict.nodes
        }
        for key in of_groups if culprits else ():
            del outcome.usual[key]
        outcome.verdicts = [
            each for each in outcome.verdicts if each not in short or culprits.isdisjoint(each.nodes)
        ]


class _Trial:
    """One benchmark or model, on every group at once."""

    def __init__(self, tester: Tester, planned: dict[str, list[Target]], work: _Work) -> None:
        self._tester, self._check, self._planned, self._work = tester, tester.check, planned, work
        self._name = f"training {work}" if isinstance(work, str) else collective.kind_name(work)
        self._tests: dict[str, list[TestResult]] = defaultdict(list)
        self._training: dict[str, pb.Training] = {}
        # The groups that have nothing to be compared with.
        self.unjudged: dict[str, None] = {}

    async def run(self) -> None:
        try:
            for _ in range(self._check.passes):
                await self._round(list(self._planned))
            if self._check.retries:
                await self._round(
                    [name for name, own in self._tests.items() if any(self._shortfall(name, t) for t in own)]
                )
        finally:
            self._conclude()

    async def _round(self, names: list[str]) -> None:
        if names:
            self._tester.begin(len(names))
            await all_of(map(self._take, names))

    async def _take(self, name: str) -> None:
        tester, group = self._tester, self._planned[name]
        try:
            if isinstance(self._work, str):
                results = await self._train(name, self._work)
            else:
                results = await tester.collective(self._name, group, self._work)
            self._tests[name] += results
        except NotTaken as cause:
            for target in (target for target in group if target.name != cause.node):
                tester.outcome.gaps[target.name][f"{self._name}: {cause.node} could not take part"] = None

    async def _train(self, name: str, model: str) -> list[TestResult]:
        tester, group = self._tester, self._planned[name]
        taken, timeout_s = tester.taken(self._name, group), self._check.test_timeout_s or TRAINING_S
        round_ = trials.program_round(
            pb.PROBE_TRAINING, group, pb.ProgramTask(model=model, timeout_s=timeout_s)
        )
        measurements, _ = await tester.perform(round_, taken, timeout_s)
        taken.errors += (failure_of(each, each.node) for each in measurements if each.error)
        if taken.errors:
            taken.values[""] = 0.0
        elif measurements:
            self._training[name] = slowest = max(
                (each.training for each in measurements), key=lambda each: each.step_s
            )
            taken.values = {"": 1 / slowest.step_s} | (
                {"mfu": slowest.mfu} if slowest.HasField("mfu") else {}
            )
            taken.sizes[0] = 1 / slowest.step_s
        else:
            taken.notes.append(f"{self._name}: no node's log has a step time")
        if self._check.least_mfu and taken.sizes and "mfu" not in taken.values:
            for node in taken.nodes:
                tester.outcome.gaps[node][f"{self._name}: its MFU is not known"] = None
        return tester.keep(taken)

    def _shortfall(self, name: str, taken: TestResult) -> str:
        check, trains = self._check, isinstance(self._work, str)
        if taken.errors or not taken.sizes:
            return f"fails ({taken.errors[0].text})" if taken.errors else ""
        figure = taken.values[""]
        if figure < check.least_busbw_gbyte_per_s:
            return f"gives {digits(figure)} GB/s, against a threshold of {check.least_busbw_gbyte_per_s:g}"
        if trains and 0 < check.longest_step_s < 1 / figure:
            return f"takes {digits(1 / figure)} s a step, against a limit of {check.longest_step_s:g}"
        if taken.values.get("mfu", 1) < check.least_mfu:
            return f"has an MFU of {taken.values['mfu']:.1%}, against a threshold of {check.least_mfu:.1%}"
        key = taken.key
        assert key
        baseline = {
            size: value
            for size in taken.sizes
            if (value := self._tester.baseline.get(key._replace(message_bytes=size)))
        }
        peers = [own[0].sizes for own in self._tests.values() if own[0].key == key and not own[0].errors]
        if len(peers) < 2 and not (
            baseline or check.least_busbw_gbyte_per_s or check.least_mfu or check.longest_step_s
        ):
            self.unjudged[name] = None
        cost = (
            _TRAINING_COST
            if trains
            else metrics.tolerances(trials.backend_of(check, self._planned[name]))["least_cost"]
        )
        return groups.shortfall(taken.sizes, peers, baseline, cost, "steps/s" if trains else "GB/s")

    def _conclude(self) -> None:
        outcome, sound = self._tester.outcome, list[TestResult]()
        for name, tests in self._tests.items():
            causes = [cause for taken in tests if (cause := self._shortfall(name, taken))]
            # One low figure is chance, if the next is sound. Wrong values never are.
            is_wrong = any(taken.errors[0].kind is FailureKind.WRONG_DATA for taken in tests if taken.errors)
            fails = len(causes) >= min(2, len(tests)) or is_wrong
            if fails:
                kind = INCONCLUSIVE if len(causes) == len(tests) else FLAKY
                outcome.verdicts.append(
                    Verdict(
                        kind, name, self._name, f"{self._name} {causes[-1]}", tests[0].nodes, trouble="group"
                    )
                )
            else:
                sound.append(tests[-1])
            outcome.groups.append(self._entry(name, fails))
        outcome.add_usual(sound)

    def _entry(self, name: str, fails: bool) -> GroupEntry:
        last = self._tests[name][-1]
        entry = GroupEntry(name, self._name, last.nodes, NodeStatus.SKIPPED)
        if fails:
            entry.status = NodeStatus.FAILED
        elif last.values:
            entry.status = NodeStatus.PASSED
        if not isinstance(self._work, str):
            entry.busbw_gbyte_per_s = last.values.get("")
        if training := self._training.get(name):
            entry.step_s = training.step_s or None
            entry.tflops = training.tflops or None
            entry.mfu = training.mfu or None
        return entry
