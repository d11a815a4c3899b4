"""The monitor's gRPC calls."""

from typing import TYPE_CHECKING

import msgspec

from railwatch.errors import RailwatchError
from railwatch.leader.checks import request as check_request
from railwatch.rpc.server import Context, guarded, notice_of
from railwatch.util import names
from railwatch.util.text import clean
from railwatch.v1 import monitor_pb2 as pb
from railwatch.v1 import monitor_pb2_grpc
from railwatch.wire.faults import fault_message

if TYPE_CHECKING:
    from railwatch_monitor.monitor import Monitor


class Service(monitor_pb2_grpc.MonitorServiceServicer):
    def __init__(self, monitor: "Monitor") -> None:
        self._monitor = monitor

    async def AckFinding(self, request: pb.AckFindingRequest, context: Context) -> pb.AckFindingResponse:
        async with guarded(context):
            ack = notice_of(request.by, request.note, request.duration_s)
            fault = self._monitor.evaluator.ack(clean(request.node, 64), clean(request.fault, 200), ack)
            note = f": {ack.note}" if ack.note else ""
            self._monitor.history.action(fault.node, f"acked {fault.code}{note}", ack.by)
            await self._save()
            return pb.AckFindingResponse(fault=fault_message(fault))

    async def ClearFinding(
        self, request: pb.ClearFindingRequest, context: Context
    ) -> pb.ClearFindingResponse:
        async with guarded(context):
            by = clean(request.by, 100)
            fault = self._monitor.evaluator.clear(clean(request.node, 64), clean(request.fault, 200), by)
            self._monitor.history.action(fault.node, f"cleared {fault.code}", by)
            await self._save()
            return pb.ClearFindingResponse(fault=fault_message(fault))

    async def Retire(self, request: pb.RetireRequest, context: Context) -> pb.RetireResponse:
        async with guarded(context):
            monitor, by = self._monitor, clean(request.by, 100)
            leaving = [names.require_name(name, "node") for name in request.nodes]
            if not monitor.knows_who_is_live:
                raise RailwatchError(
                    "it has only just reached the broker, or not at all: try again in a moment"
                )
            monitor.evaluator.retire(leaving, by)
            monitor.drainer.forget(leaving)
            for name in leaving:
                monitor.history.action(name, "retired", by)
            await self._save()
        return pb.RetireResponse()

    async def TryWebhooks(self, request: pb.TryWebhooksRequest, context: Context) -> pb.TryWebhooksResponse:
        async with guarded(context):
            return pb.TryWebhooksResponse(refusals=await self._monitor.try_webhooks(clean(request.by, 100)))

    async def GetHistory(self, request: pb.GetHistoryRequest, context: Context) -> pb.GetHistoryResponse:
        async with guarded(context, names.VIEWER):
            history = await self._monitor.history.query(request.nodes, request.since_s)
            history.simulated = self._monitor.evaluator.simulated
            history.unknown_nodes = self._monitor.evaluator.strangers(request.nodes)
            return pb.GetHistoryResponse(json=msgspec.json.encode(history))

    async def StartCheck(self, request: pb.StartCheckRequest, context: Context) -> pb.StartCheckResponse:
        async with guarded(context):
            run_id = self._monitor.checks.start(check_request.read(request.order), clean(request.by, 100))
            return pb.StartCheckResponse(run_id=run_id)

    async def CancelCheck(self, request: pb.CancelCheckRequest, context: Context) -> pb.CancelCheckResponse:
        async with guarded(context):
            self._monitor.checks.cancel(request.run_id)
        return pb.CancelCheckResponse()

    async def GetReport(self, request: pb.GetReportRequest, context: Context) -> pb.GetReportResponse:
        async with guarded(context, names.VIEWER):
            if request.run_id in self._monitor.checks.running:
                return pb.GetReportResponse()
            if not (document := await self._monitor.checks.report(request.run_id)):
                raise RailwatchError("it has no report of that run: it keeps those of checks that it has led")
            return pb.GetReportResponse(json=document)

    async def Reserve(self, request: pb.ReserveRequest, context: Context) -> pb.ReserveResponse:
        async with guarded(context):
            run_id, scheduler = names.require_name(request.run_id, "run"), self._monitor.drainer
            if request.prolong:
                await scheduler.prolong(run_id)
                return pb.ReserveResponse()
            return pb.ReserveResponse(refused=await scheduler.reserve(run_id, request.nodes))

    async def Unreserve(self, request: pb.UnreserveRequest, context: Context) -> pb.UnreserveResponse:
        async with guarded(context):
            await self._monitor.drainer.unreserve(names.require_name(request.run_id, "run"))
        return pb.UnreserveResponse()

    async def _save(self) -> None:
        if not await self._monitor.outbox.saved():
            raise RailwatchError("that is done, but could not be saved, so its restart will undo it")
