"""The agent's gRPC service."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from railwatch import names
from railwatch.errors import RailwatchError
from railwatch.text import clean, quoted
from railwatch.traffic import limits
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import control_pb2_grpc
from railwatch_agent.probes.lease import Lease
from railwatch_agent.probes.round import Place, Round
from railwatch_agent.sensing import Sensing

_Context = grpc.aio.ServicerContext[Any, Any]
_MAY_COMMAND = {names.OPERATOR.encode(), names.MONITOR.encode()}


class Service(control_pb2_grpc.AgentServiceServicer):
    def __init__(self, sensing: Sensing, lease: Lease, place_for: Callable[[str], Place]) -> None:
        self._sensing = sensing
        self._lease = lease
        self._place_for = place_for

    async def AcquireLease(
        self, request: pb.AcquireLeaseRequest, context: _Context
    ) -> pb.AcquireLeaseResponse:
        async with _guarded(context):
            self._require_this_node(request.node)
            self._lease.acquire(names.require_name(request.run_id, "run"), clean(request.holder, 100))
        return pb.AcquireLeaseResponse()

    async def RenewLease(self, request: pb.RenewLeaseRequest, context: _Context) -> pb.RenewLeaseResponse:
        async with _guarded(context):
            self._lease.renew(request.run_id)
        return pb.RenewLeaseResponse()

    async def ReleaseLease(
        self, request: pb.ReleaseLeaseRequest, context: _Context
    ) -> pb.ReleaseLeaseResponse:
        async with _guarded(context):
            await self._lease.release(request.run_id)
        return pb.ReleaseLeaseResponse()

    async def Prepare(self, request: pb.PrepareRequest, context: _Context) -> pb.PrepareResponse:
        async with _guarded(context):
            self._lease.require(request.run_id)
            limits.check_tasks(request.tasks)
            round_ = Round(self._place_for(request.run_id), request.tasks, self._sensing.view())
            await self._lease.begin(request.run_id, round_)
            async with self._during(request.run_id, round_):
                endpoints, failures = await round_.prepare()
        return pb.PrepareResponse(endpoints=endpoints, failures=failures)

    async def Connect(self, request: pb.ConnectRequest, context: _Context) -> pb.ConnectResponse:
        async with _guarded(context):
            round_ = self._lease.round(request.run_id)
            async with self._during(request.run_id, round_):
                failures = await round_.connect(request.peers)
        return pb.ConnectResponse(failures=failures)

    async def Start(self, request: pb.StartRequest, context: _Context) -> AsyncIterator[pb.StartResponse]:
        async with _guarded(context):
            round_ = self._lease.round(request.run_id)
            async with self._during(request.run_id, round_):
                async for measurements in round_.start():
                    yield pb.StartResponse(measurements=measurements)

    async def ClearFault(self, request: pb.ClearFaultRequest, context: _Context) -> pb.ClearFaultResponse:
        async with _guarded(context):
            self._require_this_node(request.node)
            if not self._sensing.clear(request.fault_id, clean(request.by, 100)):
                raise RailwatchError(f"it has no fault {quoted(request.fault_id)}")
        return pb.ClearFaultResponse()

    def _require_this_node(self, node: str) -> None:
        if node != self._sensing.node:
            raise RailwatchError(f"that address is {self._sensing.node}'s: is {quoted(node)} another host?")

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


@contextlib.asynccontextmanager
async def _guarded(context: _Context) -> AsyncIterator[None]:
    """Only the Unix socket's owner, an operator or the monitor may command an agent."""
    subjects = set(context.auth_context().get("x509_common_name", ()))
    if not context.peer().startswith("unix:") and not subjects & _MAY_COMMAND:
        await context.abort(grpc.StatusCode.PERMISSION_DENIED, "that takes an operator's certificate")
    try:
        yield
    except RailwatchError as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
