"""The monitor's gRPC calls."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Sequence

import msgspec

from railwatch.bus.outbox import Outbox
from railwatch.errors import RailwatchError
from railwatch.leader.checks import request as check_request
from railwatch.links import listing
from railwatch.reliability.report import build_report
from railwatch.rpc.server import Context, guarded, notice_of
from railwatch.schedulers.simulated import Request, SimulatedCluster, Verb
from railwatch.util import names
from railwatch.util.text import clean, counted, quoted
from railwatch.util.units import DAY_S
from railwatch.v1 import monitor_pb2 as pb
from railwatch.v1 import monitor_pb2_grpc
from railwatch.wire import acts
from railwatch.wire.faults import fault_message
from railwatch.wire.history import ActKind, History
from railwatch.wire.history_query import read_query
from railwatch.wire.links import LinkErrors, errors_message
from railwatch.wire.window import read_window
from railwatch_monitor import history_query, periods
from railwatch_monitor.acts import ActRecorder
from railwatch_monitor.check_runner import CheckRunner
from railwatch_monitor.drainer import Drainer
from railwatch_monitor.evaluator import FleetEvaluator
from railwatch_monitor.fabric import FabricService
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.job_service import JobService
from railwatch_monitor.liveness import Liveness
from railwatch_monitor.manual_drains import ManualDrains
from railwatch_monitor.span_keeper import SpanKeeper
from railwatch_monitor.webhooks import Webhook

_TEST_PAGE_WAIT_S = 12.0
_MAX_RECORDED_CHANGES = 20


class MonitorService(monitor_pb2_grpc.MonitorServiceServicer):
    """Each call takes an operator's certificate, unless `guarded` is given the viewer's role."""

    def __init__(
        self,
        evaluator: FleetEvaluator,
        drainer: Drainer,
        checks: CheckRunner,
        history: HistoryDb,
        outbox: Outbox,
        liveness: Liveness,
        webhooks: Sequence[Webhook],
        fabric: FabricService,
        spans: SpanKeeper,
        recorder: ActRecorder,
        manual_drains: ManualDrains,
        jobs: JobService,
        simulation: SimulatedCluster | None,
    ) -> None:
        self._evaluator = evaluator
        self._drainer = drainer
        self._checks = checks
        self._history = history
        self._outbox = outbox
        self._liveness = liveness
        self._webhooks = webhooks
        self._fabric = fabric
        self._spans = spans
        self._acts = recorder
        self._manual_drains = manual_drains
        self._jobs = jobs
        self._simulation = simulation

    async def AckFinding(self, request: pb.AckFindingRequest, context: Context) -> pb.AckFindingResponse:
        async with guarded(context) as caller:
            by = caller.actor(request.by)
            now_unix_s = self._acts.now_unix_s()
            ack = notice_of(by, request.note, request.duration_s, now_unix_s)
            fault = self._evaluator.ack(clean(request.node, 200), clean(request.fault, 200), ack)
            self._acts.record(acts.acked(fault, ack, by, now_unix_s))
            await self._save()
            return pb.AckFindingResponse(fault=fault_message(fault))

    async def ClearFinding(
        self, request: pb.ClearFindingRequest, context: Context
    ) -> pb.ClearFindingResponse:
        async with guarded(context) as caller:
            by = caller.actor(request.by)
            fault = self._evaluator.clear(clean(request.node, 64), clean(request.fault, 200), by.name)
            self._acts.record(acts.cleared(fault, clean(request.note), by, self._acts.now_unix_s()))
            await self._save()
            return pb.ClearFindingResponse(fault=fault_message(fault))

    async def Retire(self, request: pb.RetireRequest, context: Context) -> pb.RetireResponse:
        async with guarded(context) as caller:
            by = caller.actor(request.by)
            leaving = [names.require_name(name, "node") for name in request.nodes]
            if not self._liveness.knows_who_is_live:
                raise RailwatchError(
                    "cannot yet tell which nodes are reporting, because the connection to the broker is new "
                    "or down. Try again in 10 s"
                )
            self._evaluator.retire(leaving, by.name)
            self._drainer.forget(leaving)
            for name in leaving:
                self._acts.record_now(ActKind.RETIRE, name, "retired", by)
            await self._save()
        return pb.RetireResponse()

    async def TryWebhooks(self, request: pb.TryWebhooksRequest, context: Context) -> pb.TryWebhooksResponse:
        async with guarded(context) as caller:
            # A real incident, so that the whole path is tested.
            tries_before = {hook: hook.tries for hook in self._webhooks}
            self._evaluator.raise_test_page(caller.actor(request.by).name)

            def untried() -> list[Webhook]:
                return [hook for hook, tries in tries_before.items() if hook.tries == tries]

            deadline_s = time.monotonic() + _TEST_PAGE_WAIT_S
            while untried() and time.monotonic() < deadline_s:
                await asyncio.sleep(0.5)
            refusals = {hook.name: hook.refusal for hook in self._webhooks}
            for hook in untried():
                refusals[hook.name] = hook.refusal or f"no answer within {_TEST_PAGE_WAIT_S:.0f} s"
            return pb.TryWebhooksResponse(refusals=refusals)

    async def GetHistory(self, request: pb.GetHistoryRequest, context: Context) -> pb.GetHistoryResponse:
        async with guarded(context, names.VIEWER):
            self._spans.write_watch()
            history = await self._history.query(request.nodes, request.since_s, request.switch)
            self._complete(history, request.nodes, request.switch)
            return pb.GetHistoryResponse(json=msgspec.json.encode(history))

    async def GetReliability(
        self, request: pb.GetReliabilityRequest, context: Context
    ) -> pb.GetReliabilityResponse:
        async with guarded(context, names.VIEWER):
            if not abs(request.utc_offset_s) < DAY_S:
                raise RailwatchError("the offset from UTC must be less than a day")
            if self._history.refusal:
                raise RailwatchError(f"the history is not available: {self._history.refusal}")
            now_unix_s = self._spans.catch_up()
            since_unix_s, until_unix_s = read_window(request.window).bounds_unix_s(now_unix_s)

            def report(db: sqlite3.Connection) -> bytes:
                period = periods.load(db, since_unix_s, until_unix_s, now_unix_s)
                period.cluster = self._evaluator.cluster
                period.simulated |= self._evaluator.simulated
                period.utc_offset_s = request.utc_offset_s
                return msgspec.json.encode(build_report(period))

            return pb.GetReliabilityResponse(json=await self._history.read(report))

    async def StreamHistory(
        self, request: pb.StreamHistoryRequest, context: Context
    ) -> AsyncIterator[pb.StreamHistoryResponse]:
        async with guarded(context, names.VIEWER):
            self._spans.write_watch()
            history = await self._history.answer(read_query(request))
            self._complete(history, request.nodes, request.switch)
        for piece in history_query.json_pieces(history):
            yield pb.StreamHistoryResponse(json=piece)

    async def GetLastStatus(
        self, request: pb.GetLastStatusRequest, context: Context
    ) -> pb.GetLastStatusResponse:
        async with guarded(context, names.VIEWER):
            return pb.GetLastStatusResponse(status=self._evaluator.last_status(request.node))

    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.GetJobResponse:
        async with guarded(context, names.VIEWER, nodes_too=True) as caller:
            self._spans.write_watch()
            facts = await self._jobs.facts(clean(request.job, 100), caller.node)
            facts.job.simulated |= self._evaluator.simulated
            return pb.GetJobResponse(json=msgspec.json.encode(facts))

    async def RecordVerdict(
        self, request: pb.RecordVerdictRequest, context: Context
    ) -> pb.RecordVerdictResponse:
        async with guarded(context, nodes_too=True) as caller:
            await self._jobs.record(clean(request.job, 100), request.json, caller.node)
        return pb.RecordVerdictResponse()

    async def StartCheck(self, request: pb.StartCheckRequest, context: Context) -> pb.StartCheckResponse:
        async with guarded(context) as caller:
            run_id = self._checks.start(check_request.read(request.order), caller.actor(request.by))
            # The check is running even if the disk has failed, so the caller gets its id in any case.
            await self._outbox.saved()
            return pb.StartCheckResponse(run_id=run_id)

    async def CancelCheck(self, request: pb.CancelCheckRequest, context: Context) -> pb.CancelCheckResponse:
        async with guarded(context):
            self._checks.cancel(request.run_id)
        return pb.CancelCheckResponse()

    async def GetReport(self, request: pb.GetReportRequest, context: Context) -> pb.GetReportResponse:
        async with guarded(context, names.VIEWER):
            if request.run_id in self._checks.running:
                return pb.GetReportResponse()
            if not (document := await self._checks.report(request.run_id)):
                raise RailwatchError(
                    f"no report of run {quoted(request.run_id)}. The report of a probe, a traffic run or a "
                    "very large check stays with the user and machine that led it, which `railwatch history` "
                    "names: run this command there. A run that could not start has no report"
                )
            return pb.GetReportResponse(json=document)

    async def Reserve(self, request: pb.ReserveRequest, context: Context) -> pb.ReserveResponse:
        async with guarded(context):
            run_id = names.require_name(request.run_id, "run")
            if request.prolong:
                await self._drainer.reserver.prolong(run_id)
                return pb.ReserveResponse()
            return pb.ReserveResponse(refused=await self._drainer.reserver.reserve(run_id, request.nodes))

    async def Unreserve(self, request: pb.UnreserveRequest, context: Context) -> pb.UnreserveResponse:
        async with guarded(context):
            await self._drainer.reserver.unreserve(names.require_name(request.run_id, "run"))
        return pb.UnreserveResponse()

    async def DrainNodes(self, request: pb.DrainNodesRequest, context: Context) -> pb.DrainNodesResponse:
        async with guarded(context) as caller:
            by = caller.actor(request.by)
            # A caller that leaves must not cancel it between a drain and its record.
            refused = await asyncio.shield(
                self._manual_drains.drain(request.nodes, clean(request.reason), by)
            )
            await self._outbox.saved()
            return pb.DrainNodesResponse(refused=refused)

    async def ReturnNodes(self, request: pb.ReturnNodesRequest, context: Context) -> pb.ReturnNodesResponse:
        async with guarded(context) as caller:
            by = caller.actor(request.by)
            refused = await asyncio.shield(
                self._manual_drains.resume(request.nodes, clean(request.note), by, request.seen_out)
            )
            await self._outbox.saved()
            return pb.ReturnNodesResponse(refused=refused)

    async def RepairSimulated(
        self, request: pb.RepairSimulatedRequest, context: Context
    ) -> pb.RepairSimulatedResponse:
        async with guarded(context) as caller:
            if not self._simulation:
                raise RailwatchError("this is not a demo, and Railwatch never reboots real hardware")
            part = clean(request.part, 200)
            reply = await self._simulation.ask(
                Request(Verb.REBOOT if request.only_reboot else Verb.REPAIR, [part])
            )
            phrase = "rebooted" if request.only_reboot else "repaired"
            by = caller.actor(request.by)
            if self._evaluator.unknown_nodes([part]):
                self._acts.record_now(ActKind.OTHER, "", f"{phrase} {part}", by)
            else:
                self._acts.record_now(ActKind.OTHER, part, phrase, by)
            return pb.RepairSimulatedResponse(fixed=reply.fixed)

    async def GetFabric(self, request: pb.GetFabricRequest, context: Context) -> pb.GetFabricResponse:
        async with guarded(context, names.VIEWER):
            report = self._fabric.report()
            if request.part:
                report = await asyncio.to_thread(listing.only, report, clean(request.part, 200))
            return pb.GetFabricResponse(json=msgspec.json.encode(report))

    async def AcceptFabric(
        self, request: pb.AcceptFabricRequest, context: Context
    ) -> pb.AcceptFabricResponse:
        async with guarded(context) as caller:
            by = caller.actor(request.by)
            changes = await self._fabric.accept([clean(part, 200) for part in request.parts], by.name)
            for change in changes[:_MAX_RECORDED_CHANGES]:
                self._acts.record_now(ActKind.FABRIC_ACCEPT, "", f"accepted in the fabric: {change}", by)
            if rest := changes[_MAX_RECORDED_CHANGES:]:
                self._acts.record_now(
                    ActKind.FABRIC_ACCEPT,
                    "",
                    f"accepted in the fabric: {counted(len(rest), 'more change')}",
                    by,
                )
            await self._save()
            return pb.AcceptFabricResponse(changes=changes)

    async def ReadLinkErrors(
        self, request: pb.ReadLinkErrorsRequest, context: Context
    ) -> pb.ReadLinkErrorsResponse:
        async with guarded(context):
            sweep = await self._fabric.read_errors()
            return await asyncio.to_thread(errors_message, LinkErrors(sweep.errors, sweep.unread))

    def _complete(self, history: History, nodes: Sequence[str], switch: str) -> None:
        """Adds what only the running monitor knows."""
        is_recorded = history.switch_readings or history.faults or history.link_errors
        switches = (each.name for each in self._fabric.report().switches)
        if switch and not is_recorded and switch not in switches:
            raise RailwatchError(
                f"no switch {quoted(switch)} is known: `railwatch fabric show` lists the switches"
            )
        history.simulated = self._evaluator.simulated
        history.unknown_nodes = self._evaluator.unknown_nodes(nodes)

    async def _save(self) -> None:
        if not await self._outbox.saved():
            raise RailwatchError(
                "the change was made but could not be saved, so a restart of the monitor will undo it. "
                "Check the monitor's disk"
            )
