"""The agent's gRPC calls. control.proto says what each one does."""

import contextlib
from collections.abc import AsyncIterator, Callable

import msgspec

from railwatch.errors import RailwatchError
from railwatch.faults import check_rules
from railwatch.faults.model import Fault
from railwatch.faults.rules import Finding
from railwatch.rpc.server import Caller, Context, guarded, notice_of
from railwatch.schedulers import drain_acts
from railwatch.traffic import limits
from railwatch.util import names
from railwatch.util.text import clean, quoted
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import control_pb2_grpc
from railwatch.wire import acts
from railwatch.wire.acts import Actor
from railwatch.wire.decoding import Malformed
from railwatch.wire.faults import fault_message, read_fault
from railwatch.wire.history import BySource
from railwatch_agent.api import evidence, self_check
from railwatch_agent.job_follower import JobFollower
from railwatch_agent.probes.lease import Lease
from railwatch_agent.probes.pinger import Pinger
from railwatch_agent.probes.round import NodeRound, RoundContext
from railwatch_agent.publisher import Publisher
from railwatch_agent.sampler import Sampler, now

_CHECK_RULES = {rule.code: rule for rule in check_rules.RULES}


class AgentService(control_pb2_grpc.AgentServiceServicer):
    """Checks each request's caller and node, and hands it to the part of the agent that does the work."""

    def __init__(
        self,
        sampler: Sampler,
        lease: Lease,
        pinger: Pinger,
        publisher: Publisher,
        jobs: JobFollower,
        context_for: Callable[[str], RoundContext],
    ) -> None:
        self._sampler = sampler
        self._publisher = publisher
        self._jobs = jobs
        self._lease = lease
        self._pinger = pinger
        self._context_for = context_for

    async def AcquireLease(
        self, request: pb.AcquireLeaseRequest, context: Context
    ) -> pb.AcquireLeaseResponse:
        async with guarded(context) as caller:
            self._require_this_node(request.node)
            self._lease.acquire(
                names.require_name(request.run_id, "run"), caller.actor(request.holder).name, request.force
            )
        return pb.AcquireLeaseResponse()

    async def RenewLease(self, request: pb.RenewLeaseRequest, context: Context) -> pb.RenewLeaseResponse:
        async with guarded(context):
            self._lease.renew(request.run_id)
        return pb.RenewLeaseResponse()

    async def ReleaseLease(
        self, request: pb.ReleaseLeaseRequest, context: Context
    ) -> pb.ReleaseLeaseResponse:
        async with guarded(context):
            await self._lease.release(request.run_id)
        return pb.ReleaseLeaseResponse()

    async def Prepare(self, request: pb.PrepareRequest, context: Context) -> pb.PrepareResponse:
        async with guarded(context):
            self._lease.require(request.run_id)
            limits.check_tasks(request.tasks)
            round_ = NodeRound(self._context_for(request.run_id), request.tasks, self._sampler.view())
            await self._lease.begin(request.run_id, round_)
            async with self._during(request.run_id, round_):
                endpoints, failures = await round_.prepare()
        return pb.PrepareResponse(endpoints=endpoints, failures=failures)

    async def Connect(self, request: pb.ConnectRequest, context: Context) -> pb.ConnectResponse:
        async with guarded(context):
            round_ = self._lease.round(request.run_id)
            async with self._during(request.run_id, round_):
                failures = await round_.connect(request.peers)
        return pb.ConnectResponse(failures=failures)

    async def Start(self, request: pb.StartRequest, context: Context) -> AsyncIterator[pb.StartResponse]:
        async with guarded(context):
            round_ = self._lease.round(request.run_id)
            responses = round_.start(request.at_unix_s)
            async with self._during(request.run_id, round_), contextlib.aclosing(responses):
                async for response in responses:
                    yield response

    async def Finish(self, request: pb.FinishRequest, context: Context) -> pb.FinishResponse:
        async with guarded(context):
            self._lease.round(request.run_id).finish(request.complete, request.settle)
        return pb.FinishResponse()

    async def SetPings(self, request: pb.SetPingsRequest, context: Context) -> pb.SetPingsResponse:
        async with guarded(context):
            self._require_this_node(request.node)
            if request.enabled:
                await self._pinger.set_peers(request.peers)
            else:
                await self._pinger.turn_off()
        return pb.SetPingsResponse(generation=self._pinger.generation, addresses=self._pinger.addresses)

    async def Describe(self, request: pb.DescribeRequest, context: Context) -> pb.DescribeResponse:
        async with guarded(context):
            sampler = self._sampler
            faults = map(fault_message, sampler.watch.ledger.faults)
            return pb.DescribeResponse(
                cluster=sampler.config.cluster,
                broker=str(sampler.config.broker.address),
                node=sampler.node,
                simulated=sampler.hardware.simulated,
                faults=faults,
            )

    async def Examine(self, request: pb.ExamineRequest, context: Context) -> pb.ExamineResponse:
        async with guarded(context):
            self._require_this_node(request.node)
            return await self_check.examine(self._sampler, self._publisher)

    async def Evict(self, request: pb.EvictRequest, context: Context) -> pb.EvictResponse:
        async with guarded(context):
            await self._lease.evict(f"a job has started: {clean(request.job, 64)}")
        return pb.EvictResponse()

    async def ClearFault(self, request: pb.ClearFaultRequest, context: Context) -> pb.ClearFaultResponse:
        async with self._changing(request.node, context) as caller:
            fault = self._open_fault(request.fault_id)
            by = caller.actor(request.by)
            moment = now()
            self._sampler.watch.clear(fault.id, by.name, moment, request.forget)
            self._sampler.acts.add(
                acts.cleared(fault, clean(request.note), by, moment.unix_s, request.forget)
            )
        return pb.ClearFaultResponse()

    async def RestoreFault(
        self, request: pb.RestoreFaultRequest, context: Context
    ) -> pb.RestoreFaultResponse:
        async with self._changing(request.node, context):
            try:
                fault = read_fault(request.fault, request.node, self._sampler.hardware.simulated)
            except Malformed as error:
                raise RailwatchError(str(error)) from None
            was_restored = self._sampler.watch.restore(fault, now())
        return pb.RestoreFaultResponse(was_cleared=not was_restored)

    async def AckFault(self, request: pb.AckFaultRequest, context: Context) -> pb.AckFaultResponse:
        async with self._changing(request.node, context) as caller:
            by = caller.actor(request.by)
            is_handover = request.is_handover and caller.may_be_monitor
            if is_handover and request.verified:
                by = by._replace(source=BySource.CERTIFICATE)
            moment = now()
            ack = notice_of(by, request.note, request.duration_s, moment.unix_s)
            fault = self._open_fault(request.fault_id)
            self._sampler.watch.ack(fault.id, ack, moment)
            if not is_handover:
                self._sampler.acts.add(acts.acked(fault, ack, by, moment.unix_s))
        return pb.AckFaultResponse()

    async def SetVerdicts(self, request: pb.SetVerdictsRequest, context: Context) -> pb.SetVerdictsResponse:
        async with self._changing(request.node, context):
            watch = self._sampler.watch
            run = f"run {names.require_name(request.run_id, 'run')}"
            found: dict[tuple[str, str], list[Finding]] = {
                (each.gauge, each.part): [] for each in request.passes
            }
            for verdict in request.verdicts:
                if verdict.code not in _CHECK_RULES:
                    raise RailwatchError(f"no rule has the code {quoted(verdict.code)}")
                finding = check_rules.finding_of(_CHECK_RULES[verdict.code], verdict, request.run_id)
                found.setdefault((verdict.gauge, verdict.device), []).append(finding)
            for (metric, label), findings in found.items():
                watch.checked(clean(metric, 64), label, findings, now())
            if request.proven_port:
                watch.prove_link(
                    request.proven_port, f"the cable passed a link check under load ({run})", now()
                )
        return pb.SetVerdictsResponse()

    async def SetMaintenance(
        self, request: pb.SetMaintenanceRequest, context: Context
    ) -> pb.SetMaintenanceResponse:
        async with self._changing(request.node, context) as caller:
            was_in_maintenance = self._sampler.watch.maintenance is not None
            by = caller.actor(request.by)
            now_unix_s = now().unix_s
            if request.duration_s:
                notice = notice_of(by, request.reason, request.duration_s, now_unix_s)
                self._sampler.acts.add(
                    acts.maintenance_started(request.node, notice, by, now_unix_s, was_in_maintenance)
                )
                try:
                    await self._sampler.start_maintenance(notice)
                finally:
                    await self._lease.release(why="the node went into maintenance")
                    await self._pinger.turn_off()
            elif was_in_maintenance:
                self._sampler.acts.add(
                    acts.maintenance_ended(request.node, clean(request.reason), by, now_unix_s)
                )
                self._sampler.end_maintenance()
        return pb.SetMaintenanceResponse(was_in_maintenance=was_in_maintenance)

    async def RecordDrain(self, request: pb.RecordDrainRequest, context: Context) -> pb.RecordDrainResponse:
        async with self._changing(request.node, context) as caller:
            if not caller.is_local:
                raise RailwatchError("only the node's own hooks can report a drain")
            by = Actor(clean(request.hook, 100))
            entry = self._sampler.watch.ledger.entries.get(request.fault_id)
            fault = entry.fault if entry else None
            now_unix_s = now().unix_s
            drained_unix_s = request.drained_unix_s
            record = self._sampler.acts.add
            record(
                drain_acts.drained(request.node, clean(request.reason), fault, by, now_unix_s, drained_unix_s)
            )
            if why := clean(request.undone_because):
                # Later by the history's smallest step, so that the two are listed in order.
                record(drain_acts.undrained(request.node, why, by, now_unix_s + 0.001, drained_unix_s))
        return pb.RecordDrainResponse()

    async def GetEvidence(self, request: pb.GetEvidenceRequest, context: Context) -> pb.GetEvidenceResponse:
        async with guarded(context):
            self._require_this_node(request.node)
            return await evidence.collect(self._sampler)

    async def GetStacks(self, request: pb.GetStacksRequest, context: Context) -> pb.GetStacksResponse:
        async with guarded(context):
            self._require_this_node(request.node)
            return pb.GetStacksResponse(json=msgspec.json.encode(await self._jobs.stacks(request.job)))

    def _open_fault(self, fault_id: str) -> Fault:
        if not (entry := self._sampler.watch.ledger.entries.get(fault_id)):
            raise RailwatchError(f"the node has no fault {quoted(fault_id)}")
        return entry.fault

    def _require_this_node(self, node: str) -> None:
        if node != self._sampler.node:
            raise RailwatchError(f"the agent at that address is {self._sampler.node}, not {quoted(node)}")

    @contextlib.asynccontextmanager
    async def _changing(self, node: str, context: Context) -> AsyncIterator[Caller]:
        """Wraps a call that changes state, and waits for the disk: the operator may reboot the node next."""
        async with guarded(context) as caller:
            self._require_this_node(node)
            try:
                yield caller
            finally:
                self._sampler.settle()
                saved = await self._sampler.outbox.saved()
            if not saved:
                raise RailwatchError(
                    "the change was made, but could not be saved to disk: restarting the agent will undo it"
                )

    @contextlib.asynccontextmanager
    async def _during(self, run_id: str, round_: NodeRound) -> AsyncIterator[None]:
        """Ends the round's workers if this phase fails, or if its leader hangs up."""
        try:
            yield
        except BaseException as error:
            self._lease.abandon(round_)
            if isinstance(error, RailwatchError):
                # If the lease has ended, report that as the cause instead.
                self._lease.require(run_id)
            raise
