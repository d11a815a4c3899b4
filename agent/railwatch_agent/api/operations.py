"""The gRPC calls of an operator."""

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator

from railwatch.devices.log_lines import LogReader
from railwatch.errors import RailwatchError
from railwatch.faults import check_rules
from railwatch.faults.rules import Finding
from railwatch.node import messages
from railwatch.rpc.server import Context, guarded, notice_of
from railwatch.util import names
from railwatch.util.text import clean, quoted
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import control_pb2_grpc
from railwatch.wire.decoding import Malformed
from railwatch.wire.faults import fault_message, read_fault, timestamp
from railwatch_agent.api import self_check
from railwatch_agent.hardware import LogGap, LogState
from railwatch_agent.probes.lease import Lease
from railwatch_agent.probes.pinger import Pinger
from railwatch_agent.publisher import Publisher
from railwatch_agent.sampler import Sampler, now

_CHECK_RULES = {rule.code: rule for rule in check_rules.RULES}
# Together they stay within gRPC's four mebibytes.
_LAST_LINES, _EARLIER_LINES = 3000, 1000


class Operations(control_pb2_grpc.AgentServiceServicer):
    def __init__(self, sensing: Sampler, lease: Lease, pinger: Pinger, publisher: Publisher) -> None:
        self._sensing, self._publisher = sensing, publisher
        self._lease, self._pinger = lease, pinger

    async def Describe(self, request: pb.DescribeRequest, context: Context) -> pb.DescribeResponse:
        async with guarded(context):
            sensing = self._sensing
            faults = map(fault_message, sensing.watch.ledger.faults)
            return pb.DescribeResponse(
                cluster=sensing.config.cluster,
                broker=str(sensing.config.broker.address),
                node=sensing.node,
                simulated=sensing.hardware.simulated,
                faults=faults,
            )

    async def Examine(self, request: pb.ExamineRequest, context: Context) -> pb.ExamineResponse:
        async with guarded(context):
            self._require_this_node(request.node)
            return await self_check.examine(self._sensing, self._publisher)

    async def Evict(self, request: pb.EvictRequest, context: Context) -> pb.EvictResponse:
        async with guarded(context):
            await self._lease.evict(f"a job has started: {clean(request.job, 64)}")
        return pb.EvictResponse()

    async def ClearFault(self, request: pb.ClearFaultRequest, context: Context) -> pb.ClearFaultResponse:
        async with self._changing(request.node, context):
            if not self._sensing.watch.clear(request.fault_id, clean(request.by, 100), now(), request.forget):
                raise RailwatchError(f"it has no fault {quoted(request.fault_id)}")
        return pb.ClearFaultResponse()

    async def RestoreFault(
        self, request: pb.RestoreFaultRequest, context: Context
    ) -> pb.RestoreFaultResponse:
        async with self._changing(request.node, context):
            try:
                fault = read_fault(request.fault, request.node, self._sensing.hardware.simulated)
            except Malformed as error:
                raise RailwatchError(str(error)) from None
            was_restored = self._sensing.watch.restore(fault, now())
        return pb.RestoreFaultResponse(was_cleared=not was_restored)

    async def AckFault(self, request: pb.AckFaultRequest, context: Context) -> pb.AckFaultResponse:
        async with self._changing(request.node, context):
            ack = notice_of(request.by, request.note, request.duration_s)
            if not self._sensing.watch.ack(request.fault_id, ack, now()):
                raise RailwatchError(f"it has no fault {quoted(request.fault_id)}")
        return pb.AckFaultResponse()

    async def SetVerdicts(self, request: pb.SetVerdictsRequest, context: Context) -> pb.SetVerdictsResponse:
        async with self._changing(request.node, context):
            watch, run = self._sensing.watch, f"run {names.require_name(request.run_id, 'run')}"
            found: dict[tuple[str, str], list[Finding]] = {
                (each.gauge, each.part): [] for each in request.passes
            }
            for verdict in request.verdicts:
                if verdict.code not in _CHECK_RULES:
                    raise RailwatchError(f"no rule has the code {quoted(verdict.code)}")
                finding = Finding(_CHECK_RULES[verdict.code], f"{verdict.summary} ({run})")
                found.setdefault((verdict.gauge, verdict.device), []).append(finding)
            for (gauge, label), findings in found.items():
                watch.checked(clean(gauge, 64), label, findings, now())
            if request.proven_port:
                watch.prove_link(request.proven_port, f"its cable was proved under load ({run})", now())
        return pb.SetVerdictsResponse()

    async def SetMaintenance(
        self, request: pb.SetMaintenanceRequest, context: Context
    ) -> pb.SetMaintenanceResponse:
        async with self._changing(request.node, context):
            was = self._sensing.watch.maintenance is not None
            if request.duration_s:
                notice = notice_of(request.by, request.reason, request.duration_s)
                try:
                    await self._sensing.start_maintenance(notice)
                finally:
                    await self._lease.release(why="the node went into maintenance")
                    await self._pinger.turn_off()
            elif was:
                self._sensing.end_maintenance()
        return pb.SetMaintenanceResponse(was_in_maintenance=was)

    async def GetEvidence(self, request: pb.GetEvidenceRequest, context: Context) -> pb.GetEvidenceResponse:
        async with guarded(context):
            self._require_this_node(request.node)
            sensing = self._sensing
            return pb.GetEvidenceResponse(
                scan=messages.scan(sensing.node, sensing.view(), sensing.hardware.simulated, time.time()),
                history=[
                    pb.PastFault(fault=fault_message(past.fault), cleared_unix_s=past.cleared_unix_s)
                    for past in sensing.watch.ledger.history.past
                ],
                dropped_history=sensing.watch.ledger.history.dropped,
                kernel_log=await self._kernel_log(),
            )

    async def _kernel_log(self) -> list[str]:
        reader, earlier, last = LogReader(), list[str](), deque[tuple[str, bool]]()
        async for item in self._sensing.hardware.kernel_log.backlog():
            if isinstance(item, LogState):
                if item.detail:
                    last.append((clean(item.detail), False))
            elif isinstance(item, LogGap):
                last.append((f"({item.records:,} records were overwritten while this was read)", True))
            elif item.message:
                line = f"{timestamp(time.time() - item.age_s)} {clean(item.message, 600)}"
                last.append((line, reader.read(item.message) is not None))
            if len(last) > _LAST_LINES:
                line, has_rule = last.popleft()
                # The first lines of a flood are the ones that explain it.
                if has_rule and len(earlier) < _EARLIER_LINES:
                    earlier.append(line)
        return [*earlier, *(line for line, _ in last)]

    def _require_this_node(self, node: str) -> None:
        if node != self._sensing.node:
            raise RailwatchError(f"that address is {self._sensing.node}'s: is {quoted(node)} another host?")

    @contextlib.asynccontextmanager
    async def _changing(self, node: str, context: Context) -> AsyncIterator[None]:
        """An operator may reboot the node as soon as the call returns."""
        async with guarded(context):
            self._require_this_node(node)
            try:
                yield
            finally:
                self._sensing.settle()
                saved = await self._sensing.outbox.saved()
            if not saved:
                raise RailwatchError(
                    "that is done, but could not be saved, so a restart of the agent will undo it"
                )
