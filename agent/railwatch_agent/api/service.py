"""The gRPC calls of a probe's leader, and the monitor's for background pings."""

import contextlib
from collections.abc import AsyncIterator, Callable

from railwatch.errors import RailwatchError
from railwatch.rpc.server import Context, guarded
from railwatch.traffic import limits
from railwatch.util import names
from railwatch.util.text import clean
from railwatch.v1 import control_pb2 as pb
from railwatch_agent.api.operations import Operations
from railwatch_agent.probes.lease import Lease
from railwatch_agent.probes.pinger import Pinger
from railwatch_agent.probes.round import Place, Round
from railwatch_agent.publisher import Publisher
from railwatch_agent.sampler import Sampler


class Service(Operations):
    def __init__(
        self,
        sensing: Sampler,
        lease: Lease,
        pinger: Pinger,
        publisher: Publisher,
        place_for: Callable[[str], Place],
    ) -> None:
        super().__init__(sensing, lease, pinger, publisher)
        self._place_for = place_for

    async def AcquireLease(
        self, request: pb.AcquireLeaseRequest, context: Context
    ) -> pb.AcquireLeaseResponse:
        async with guarded(context):
            self._require_this_node(request.node)
            self._lease.acquire(
                names.require_name(request.run_id, "run"), clean(request.holder, 100), request.force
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
            round_ = Round(self._place_for(request.run_id), request.tasks, self._sensing.view())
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
            await self._pinger.aim(request.peers) if request.enabled else await self._pinger.turn_off()
        return pb.SetPingsResponse(generation=self._pinger.generation, addresses=self._pinger.addresses)

    @contextlib.asynccontextmanager
    async def _during(self, run_id: str, round_: Round) -> AsyncIterator[None]:
        """A phase that breaks off, or whose leader hangs up, takes the round's workers with it."""
        try:
            yield
        except BaseException as error:
            self._lease.abandon(round_)
            if isinstance(error, RailwatchError):
                # If the lease has gone, that is the cause to report.
                self._lease.require(run_id)
            raise
