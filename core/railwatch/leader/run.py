"""Drives one run: leases, then each round's three barriers."""

import asyncio
import contextlib
import getpass
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from railwatch.bus.connection import Broker, Will
from railwatch.bus.reconnect import keep_connected
from railwatch.control import LEASE_S
from railwatch.errors import RailwatchError
from railwatch.leader.agents import errors_of, reach
from railwatch.names import this_host
from railwatch.tasks import first_of
from railwatch.tls import Credentials
from railwatch.traffic import limits
from railwatch.traffic.plan import Round, peers_of
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import fleet_pb2, node_pb2, probe_pb2
from railwatch.wire.topics import RUN_REFRESH_S, Topics

if TYPE_CHECKING:
    from railwatch.leader.agents import Stub

_T = TypeVar("_T")

CALL_TIMEOUT_S = 8.0
# After one task has failed, its peers would only wait for it until their own time ran out.
_AFTER_FAILURE_S = 2.0


def who_am_i() -> str:
    try:
        return f"{getpass.getuser()}@{this_host()}"
    except (KeyError, OSError):
        return f"uid {os.getuid()}@{this_host()}"


class Run:
    def __init__(self, title: str, rounds: list[Round], inventories: dict[str, node_pb2.Inventory]) -> None:
        for round_ in rounds:
            for tasks in round_.values():
                limits.check_tasks(tasks)
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}"
        self.title = title
        self.simulated = any(inventory.simulated for inventory in inventories.values())
        # Whatever has been measured, even if the run then breaks off.
        self.measurements: list[probe_pb2.Measurement] = []
        self._rounds = rounds
        self._rounds_done = 0
        self._inventories = inventories
        self._agents: dict[str, Stub] = {}
        self._leased: set[str] = set()

    async def lead(
        self, credentials: Credentials | None, on_round: Callable[[list[probe_pb2.Measurement]], None]
    ) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for node, inventory in self._inventories.items():
                self._agents[node] = await stack.enter_async_context(reach(node, inventory, credentials))
            try:
                await first_of(self._run_rounds(on_round), self._renew())
            finally:
                # A lease that cannot be released runs out by itself.
                release = pb.ReleaseLeaseRequest(run_id=self.id)
                calls = (agent.ReleaseLease(release, timeout=3) for agent in self._agents.values())
                await asyncio.gather(*calls, return_exceptions=True)

    async def announce(self, broker: Broker, topics: Topics) -> None:
        """Show viewers the run until cancelled, when the will removes it. The run needs no broker."""
        topic = topics.run(self.id)

        async def session() -> None:
            async with broker.connect(f"railwatch-run-{self.id}", will=Will(topic, b"")) as connection:
                while True:
                    message = fleet_pb2.Run(
                        simulated=self.simulated,
                        title=self.title,
                        leader=who_am_i(),
                        rounds=len(self._rounds),
                        rounds_done=self._rounds_done,
                    )
                    await connection.publish(topic, message.SerializeToString(), qos=1, retain=True)
                    await asyncio.sleep(RUN_REFRESH_S)

        await keep_connected(session, lambda _: None)

    async def _each(
        self, nodes: Iterable[str], call: Callable[[str, "Stub"], Awaitable[_T]]
    ) -> dict[str, _T]:
        """A barrier: every node's answer, or the first error."""

        async def one(node: str) -> _T:
            with errors_of(node):
                return await call(node, self._agents[node])

        try:
            async with asyncio.TaskGroup() as group:
                tasks = {node: group.create_task(one(node)) for node in nodes}
        except* RailwatchError as errors:
            raise errors.exceptions[0] from None
        return {node: task.result() for node, task in tasks.items()}

    async def _run_rounds(self, on_round: Callable[[list[probe_pb2.Measurement]], None]) -> None:
        async def acquire(node: str, agent: "Stub") -> None:
            request = pb.AcquireLeaseRequest(node=node, run_id=self.id, holder=who_am_i())
            await agent.AcquireLease(request, timeout=CALL_TIMEOUT_S)
            self._leased.add(node)

        await self._each(self._agents, acquire)
        for round_ in self._rounds:
            before = len(self.measurements)
            await self._run_round(round_)
            self._rounds_done += 1
            on_round(self.measurements[before:])

    async def _renew(self) -> None:
        """Also bounds the other calls: they have no deadline, but a renewal fails if an agent hangs."""
        request = pb.RenewLeaseRequest(run_id=self.id)
        while True:
            await asyncio.sleep(LEASE_S / 5)
            await self._each(
                list(self._leased), lambda _, agent: agent.RenewLease(request, timeout=CALL_TIMEOUT_S)
            )

    async def _run_round(self, round_: Round) -> None:
        prepared = await self._each(
            round_, lambda node, agent: agent.Prepare(pb.PrepareRequest(run_id=self.id, tasks=round_[node]))
        )
        if self._keep(failure for response in prepared.values() for failure in response.failures):
            return
        peers = peers_of(round_, {node: list(response.endpoints) for node, response in prepared.items()})
        connected = await self._each(
            round_, lambda node, agent: agent.Connect(pb.ConnectRequest(run_id=self.id, peers=peers[node]))
        )
        if self._keep(failure for response in connected.values() for failure in response.failures):
            return
        failed = asyncio.Event()

        async def start(_: str, agent: "Stub") -> None:
            call = agent.Start(pb.StartRequest(run_id=self.id))
            try:
                async for response in call:
                    if self._keep(response.measurements):
                        failed.set()
            finally:
                call.cancel()

        async def give_up() -> None:
            await failed.wait()
            await asyncio.sleep(_AFTER_FAILURE_S)

        await first_of(self._each(round_, start), give_up())

    def _keep(self, measurements: Iterable[probe_pb2.Measurement]) -> bool:
        """Returns whether any of them is a failure."""
        new = list(measurements)
        self.measurements += new
        return any(measurement.error for measurement in new)
