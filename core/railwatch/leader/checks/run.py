"""A run of health checks: each in turn, on the nodes that can be leased for it."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from railwatch.bus.viewer import Viewer
from railwatch.checks import baseline, live, report, reporting
from railwatch.checks.baseline import Baseline
from railwatch.checks.outcome import Outcome, rule_of
from railwatch.checks.plan import Check, Method, Plan
from railwatch.checks.report import CheckReport
from railwatch.checks.targets import Target, target_of, why_cannot_pass
from railwatch.config import Config
from railwatch.errors import RailwatchError, cause_of
from railwatch.faults.model import Severity
from railwatch.fleet.snapshot import Snapshot
from railwatch.leader.checks import burn_in, dcgm, groups, kubernetes, search
from railwatch.leader.checks.tester import Tester
from railwatch.leader.run import Run
from railwatch.rpc.agent_client import CALL_TIMEOUT_S, NodeBusy, NodeError, NodeRefused, inventory_of
from railwatch.runtime.tasks import all_of, first_of
from railwatch.util import hostlist
from railwatch.util.text import quoted
from railwatch.v1 import check_pb2, control_pb2, fleet_pb2
from railwatch.wire.decoding import Malformed
from railwatch.wire.faults import read_fault

_LEADERS: dict[Method, Callable[[Tester], Awaitable[None]]] = {
    Method.DIAGNOSTIC: dcgm.run,
    Method.GROUPS: groups.run,
    Method.BURN: burn_in.burn,
    Method.LINK: burn_in.link,
}
# Idle ones are not known until they are asked.
_NEIGHBOURS_OF_A_LINK = 6
# A warning goes under a gauge of its own, or it would take the place of a fault that drains.
_MILD = " (mild)"


class Options(NamedTuple):
    # Empty for every node.
    nodes: Sequence[str] = ()
    force: bool = False
    seed: int = 0
    baseline: Path | None = None
    # It measures for a baseline, and so is not judged by one.
    recording: bool = False
    # From an order: each check's baseline, in place of any file's.
    given: Sequence[Baseline] = ()
    run_id: str = ""
    # As for a schedule: `nodes` are only where to look for idle ones, and none of them is required.
    idle_only: bool = False


class CheckRun(Run):
    def __init__(self, plan: Plan, snapshot: Snapshot, names: Sequence[str], options: Options) -> None:
        self.plan, self.options, self.topology, self.named = plan, options, snapshot.topology, list(names)
        self.targets: dict[str, Target] = {}
        # By node, why no agent can be asked.
        self.absent: dict[str, str] = {}
        for name in names:
            node = snapshot.node(name)
            try:
                self.targets[name] = target_of(
                    name, inventory_of(snapshot, name), node.status, node.own_faults
                )
            except RailwatchError as error:
                self.absent[name] = f"unreachable: {cause_of(error, name)}"
        self.busy = {name for name in self.targets if snapshot.node(name).known_jobs and not options.force}
        self.in_maintenance = {name for name in self.targets if snapshot.node(name).maintenance}
        self.baselines = options.given or [baseline_of(check, options) for check in plan.checks]
        title = (
            f"{plan.name} on {hostlist.brief(names, 80)}"
            if plan.checks[0].method is not Method.LINK
            else plan.name
        )
        super().__init__(
            title, {name: target.inventory for name, target in self.targets.items()}, options.run_id
        )
        self.forced = options.force
        self.simulated |= snapshot.simulated
        self._required = frozenset(() if options.idle_only else options.nodes)
        self._monitor_silent = False
        self.outcomes: list[Outcome] = []
        self._stop: asyncio.Queue[RailwatchError] = asyncio.Queue()
        self._view = live.View(self.named)
        # The report, once the run has ended.
        self._ending: CheckReport | None = None

    def break_off(self, error: RailwatchError) -> None:
        """But first, what has been found is told."""
        self._stop.put_nowait(error)

    def tester(self, index: int, outcome: Outcome) -> Tester:
        return Tester(
            self.crew, outcome, self.targets, self.topology, self.baselines[index], self.options.seed
        )

    def message(self) -> fleet_pb2.Run:
        message = super().message()
        headline = report.headline(self._ending) if self._ending else ""
        message.check.CopyFrom(self._view.update(self.outcomes, self.baselines, headline))
        if self._ending:
            message.check.result = self._ending.outcome
            message.check.targets.update(report.by_status(self._ending))
            message.check.left_out.extend(live.left_out_messages(self._ending))
        return message

    def report(self, error: str | None) -> CheckReport:
        built = reporting.build(
            self.head(),
            self.options.seed,
            self.plan,
            self.outcomes,
            self.named,
            self.targets,
            error,
            self._required,
        )
        built.monitor_silent = self._monitor_silent
        return built

    async def _work(self) -> None:
        async def stopped() -> None:
            raise await self._stop.get()

        error = None
        try:
            await first_of(self._checks(), stopped())
        except RailwatchError as cause:
            error = cause
            for outcome in self.outcomes[-1:]:
                outcome.error = outcome.error or str(cause)
        await all_of(map(self._read_faults_again, self.crew.leased))
        await self.crew.release(self.crew.leased)
        for outcome, known in zip(self.outcomes, self.baselines, strict=False):
            named = not self.options.recording and (self.options.baseline or outcome.check.baseline)
            outcome.add_gaps(known, bool(named))
            outcome.add_active_faults(self.targets)
            outcome.add_troubles()
            outcome.add_failures()
        await all_of(map(self._hand_verdicts, self.targets))
        self._ending = self.report(str(error) if error else None)
        if await self.tell():
            self._monitor_silent = not await self.monitor_is_reporting()
        elif self.outcomes:
            self.outcomes[-1].notes.append(
                "the broker did not answer, so this run is not in history, and no switch or link has an alert"
            )
        if error:
            raise error

    async def _checks(self) -> None:
        for index, check in enumerate(self.plan.checks):
            mistrusted = frozenset(name for name, target in self.targets.items() if target.mistrusted)
            self.outcomes.append(outcome := Outcome(check, mistrusted))
            self.begun, limit_s = True, check.timeout_s
            try:
                if check.method is Method.KUBERNETES:
                    # Its workload is a job like any other, and needs no agent.
                    await self.crew.release(self.crew.leased)
                    for node in self.busy:
                        outcome.skip_busy(node, "busy: it runs a job")
                    async with asyncio.timeout(limit_s := limit_s or kubernetes.TIMEOUT_S):
                        await kubernetes.run(
                            outcome, self.id, [node for node in self.named if node not in self.busy]
                        )
                    continue
                for node, reason in self.absent.items():
                    outcome.skip_unavailable(node, reason)
                await all_of(self._enlist(node, outcome) for node in self.targets.keys() - self.crew.leased)
                tester = self.tester(index, outcome)
                async with asyncio.timeout(limit_s or None):
                    leader = _LEADERS.get(check.method)
                    await (leader(tester) if leader else search.run(tester, tester.ready()))
            except TimeoutError:
                outcome.error = f"its time-out of {limit_s:g} s ran out"

    async def _enlist(self, node: str, outcome: Outcome) -> None:
        try:
            await self.crew.acquire(node, self.options.force)
        except NodeBusy as error:
            outcome.skip_busy(node, error.cause)
        except NodeRefused as error:
            outcome.skip_unavailable(node, error.cause)
        except NodeError as error:
            outcome.skip_unavailable(node, f"unreachable: {error.cause}")

    async def _read_faults_again(self, node: str) -> None:
        """A fault that came during the check must keep its node from passing, too."""
        request = control_pb2.DescribeRequest()
        try:
            own = await self.crew.call(node, lambda agent: agent.Describe(request, timeout=CALL_TIMEOUT_S))
            reason = why_cannot_pass(read_fault(fault, node, own.simulated) for fault in own.faults)
        except (NodeError, Malformed) as error:
            reason = f"its faults could not be read after the check: {error}"
        self.targets[node] = self.targets[node]._replace(cannot_pass=self.targets[node].cannot_pass or reason)

    def _lose(self, error: NodeError) -> None:
        self.outcomes[-1].skip_unavailable(error.node, error.cause)

    async def _hand_verdicts(self, node: str) -> None:
        request = control_pb2.SetVerdictsRequest(node=node, run_id=self.id)
        outcomes = [each for each in self.outcomes if not each.check.report_only and node in each.tested]
        for outcome in outcomes:
            for verdict in outcome.verdicts:
                if (
                    verdict.nodes == (node,)
                    and verdict.kind not in ("switch", "link")
                    and (rule := rule_of(verdict))
                ):
                    request.verdicts.append(live.verdict_message(verdict))
                    request.verdicts[-1].code = rule.code
                    request.verdicts[-1].gauge += _MILD * (rule.severity is not Severity.CRITICAL)
            if outcome.proven[0] == node:
                request.proven_port = outcome.proven[1]
        blamed = {each.device for each in request.verdicts}
        passes = {
            each for outcome in outcomes for each in outcome.passes.get(node, ()) if each[1] not in blamed
        }
        # A node that has no fault from a check has none to clear.
        request.passes.extend(
            check_pb2.Pass(gauge=gauge + suffix, part=part)
            for gauge, part in sorted(passes)
            for suffix in ("", _MILD)
            if self.targets[node].mistrusted
        )
        if request.verdicts or request.passes or request.proven_port:
            try:
                await self.crew.call(node, lambda agent: agent.SetVerdicts(request, timeout=15))
            except NodeError as error:
                outcomes[-1].notes.append(f"{node} could not be told its verdict: {error.cause}")


def baseline_of(check: Check, options: Options) -> baseline.Baseline:
    path = options.baseline or check.baseline
    if options.recording or options.given or not (path or os.path.exists(baseline.default_path())):
        return {}
    return baseline.load(path or baseline.default_path())


async def plan(config: Config, wanted: Plan, options: Options) -> CheckRun:
    for check in wanted.checks:
        baseline_of(check, options)
        if check.method is Method.KUBERNETES:
            kubernetes.require_tools(check.launch)
    viewer, (node, label) = Viewer(config), wanted.checks[0].port
    names = list(options.nodes)
    if not names:
        fleet = await viewer.look()
        names = _neighbours(fleet, node) if node else list(fleet.names)
    if not names:
        raise RailwatchError(f"no node of the cluster '{config.cluster}' has reported")
    run = CheckRun(
        wanted,
        await viewer.locate(names := list(dict.fromkeys([*filter(None, [node]), *names]))),
        names,
        options,
    )
    if node in run.absent:
        raise RailwatchError(f"{node} is {run.absent[node]}")
    if node and label not in (labels := [port.label for port in run.targets[node].ports.values()]):
        cause = (
            "is down"
            if label in run.targets[node].down
            else f"is not one of its rails, which are {', '.join(labels) or 'none'}"
        )
        raise RailwatchError(f"{node}: {quoted(label)} {cause}")
    return run


def _neighbours(fleet: Snapshot, node: str) -> list[str]:
    """Idle and sound, and nearest first."""
    home = set(fleet.topology.place_of(node))
    others = (each for each in fleet.nodes.values() if each.name != node and each.live and not each.jobs)
    ranked = sorted(
        others,
        key=lambda each: (
            bool(each.faults or each.annotations.out),
            -len(home.intersection(fleet.topology.place_of(each.name))),
            each.name,
        ),
    )
    return [node, *(each.name for each in ranked[:_NEIGHBOURS_OF_A_LINK])]
