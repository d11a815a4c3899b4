"""A run's agents: their leases, and the barriers of one round on any of them."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from railwatch.errors import RailwatchError
from railwatch.leader.round import ActiveRound, Keep
from railwatch.rpc.agent_client import CALL_TIMEOUT_S, NodeBusy, NodeError, errors_of, reach, who_am_i
from railwatch.rpc.sockets import LEASE_S
from railwatch.runtime.tasks import all_of
from railwatch.runtime.tls import Credentials
from railwatch.traffic.plan import Round, peers_of
from railwatch.traffic.tally import Tally
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import node_pb2

if TYPE_CHECKING:
    from railwatch.rpc.agent_client import Stub

_T = TypeVar("_T")


class Participants:
    """The connections to a run's agents, and the leases that the run holds on them."""

    def __init__(self, run_id: str, inventories: Mapping[str, node_pb2.Inventory]) -> None:
        self._run_id = run_id
        self._inventories = inventories
        self._agents: dict[str, Stub] = {}
        self._unreachable: dict[str, NodeError] = {}
        self.leased: set[str] = set()
        self._lease_ended = asyncio.Event()
        self.next_task_id = 0
        # By node, why the scheduler could not keep jobs off it.
        self.refused: Mapping[str, str] = {}

    @contextlib.asynccontextmanager
    async def reached(self, credentials: Credentials | None) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for node, inventory in self._inventories.items():
                try:
                    self._agents[node] = await stack.enter_async_context(reach(node, inventory, credentials))
                except NodeError as error:
                    self._unreachable[node] = error
                except RailwatchError as error:
                    self._unreachable[node] = NodeError(node, str(error))
            try:
                yield
            finally:
                # A call that was cut short may have got its lease.
                await self.release(self._agents)

    async def call(self, node: str, call: Callable[["Stub"], Awaitable[_T]]) -> _T:
        if node in self._unreachable:
            raise self._unreachable[node].with_traceback(None)
        with errors_of(node):
            return await call(self._agents[node])

    async def acquire(self, node: str, force: bool = False, timeout_s: float = CALL_TIMEOUT_S) -> None:
        if node in self.refused:
            raise NodeBusy(node, f"busy: {self.refused[node]}")
        request = pb.AcquireLeaseRequest(node=node, run_id=self._run_id, holder=who_am_i(), force=force)
        await self.call(node, lambda agent: agent.AcquireLease(request, timeout=timeout_s))
        self.leased.add(node)

    async def release(self, nodes: Iterable[str]) -> None:
        """A lease that cannot be released runs out by itself."""
        request = pb.ReleaseLeaseRequest(run_id=self._run_id)
        names = list(nodes)
        self.forget_leases(names)
        calls = (self._agents[node].ReleaseLease(request, timeout=5) for node in names)
        await asyncio.gather(*calls, return_exceptions=True)

    def forget_leases(self, nodes: Iterable[str]) -> None:
        self.leased.difference_update(nodes)
        # This wakes all that are waiting now.
        self._lease_ended.set()
        self._lease_ended.clear()

    async def first_without_lease(self, nodes: Collection[str]) -> str:
        """Waits until one of these nodes has none."""
        while self.leased.issuperset(nodes):
            await self._lease_ended.wait()
        return min(node for node in nodes if node not in self.leased)

    async def renew(self, node: str) -> None:
        request = pb.RenewLeaseRequest(run_id=self._run_id)
        await self.call(node, lambda agent: agent.RenewLease(request, timeout=CALL_TIMEOUT_S))

    async def keep_leases(self, on_lost: Callable[[NodeError], None]) -> None:
        """This also bounds the other calls: they have no deadline, but a renewal fails if an agent hangs."""

        async def keep(node: str) -> None:
            while True:
                await asyncio.sleep(LEASE_S / 5)
                try:
                    if node in self.leased:
                        await self.renew(node)
                except NodeError as error:
                    if node in self.leased:
                        self.forget_leases([node])
                        on_lost(error)

        # Each by itself, so that one that hangs does not cost the others their leases.
        await all_of([*map(keep, self._agents), asyncio.Event().wait()])

    async def set_up(self, round_: Round, tally: Tally, keep: Keep) -> ActiveRound | None:
        """Prepare and Connect, each a barrier. None if a task has failed already."""

        async def each(call: Callable[[str, "Stub"], Awaitable[_T]]) -> list[_T]:
            return await all_of(self.call(node, functools.partial(call, node)) for node in round_)

        prepared = await each(
            lambda node, agent: agent.Prepare(pb.PrepareRequest(run_id=self._run_id, tasks=round_[node]))
        )
        if keep(failure for response in prepared for failure in response.failures):
            return None
        peers = peers_of(round_, {node: own.endpoints for node, own in zip(round_, prepared, strict=True)})
        connected = await each(
            lambda node, agent: agent.Connect(pb.ConnectRequest(run_id=self._run_id, peers=peers[node]))
        )
        if keep(failure for response in connected for failure in response.failures):
            return None
        return ActiveRound(self._run_id, {node: self._agents[node] for node in round_}, tally, keep)
