"""Drives one run: leases, then each round's barriers."""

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
from railwatch.leader.running import Running
from railwatch.names import this_host
from railwatch.tasks import all_of, first_of
from railwatch.tls import Credentials
from railwatch.traffic import limits
from railwatch.traffic.plan import Round, peers_of
from railwatch.traffic.tally import Tally
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import fleet_pb2, node_pb2, probe_pb2
from railwatch.wire.topics import RUN_REFRESH_S, Topics

if TYPE_CHECKING:
    from railwatch.leader.agents import Stub

_T = TypeVar("_T")

CALL_TIMEOUT_S = 8.0


def who_am_i() -> str:
    try:
        return f"{getpass.getuser()}@{this_host()}"
    except (KeyError, OSError):
        return f"uid {os.getuid()}@{this_host()}"


class Run:
    # Whether each round waits at its end for its ports' counters.
    SETTLES = False

    def __init__(self, title: str, rounds: list[Round], inventories: dict[str, node_pb2.Inventory]) -> None:
        for round_ in rounds:
            for node, tasks in round_.items():
                try:
                    limits.check_tasks(tasks)
                except RailwatchError as error:
                    raise RailwatchError(f"{node}: {error}") from None
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}"
        self.title = title
        self.simulated = any(inventory.simulated for inventory in inventories.values())
        # Whatever has been measured, even if the run then breaks off.
        self.measurements: list[probe_pb2.Measurement] = []
        # One for each round that has begun.
        self.tallies: list[Tally] = []
        # When the round in hand was started, if it has been.
        self.started_s: float | None = None
        self.gather_s = CALL_TIMEOUT_S
        self._running: Running | None = None
        self._broken_off: asyncio.Queue[RailwatchError] = asyncio.Queue()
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
                await first_of(self._run_rounds(on_round), self._renew(), self._await_a_break())
            finally:
                # A lease that cannot be released runs out by itself.
                release = pb.ReleaseLeaseRequest(run_id=self.id)
                calls = (agent.ReleaseLease(release, timeout=3) for agent in self._agents.values())
                await asyncio.gather(*calls, return_exceptions=True)

    def break_off(self, error: RailwatchError) -> None:
        """`lead` will raise it, once the workers that can have said what they measured."""
        if self._running and self._running.tally.tasks:
            self._running.break_off(error)
        else:
            self._broken_off.put_nowait(error)

    def message(self) -> fleet_pb2.Run:
        return fleet_pb2.Run(
            simulated=self.simulated,
            title=self.title,
            leader=who_am_i(),
            rounds=len(self._rounds),
            rounds_done=self._rounds_done,
            id=self.id,
        )

    async def announce(self, broker: Broker, topics: Topics) -> None:
        """Show viewers the run until cancelled, when the will removes it. The run needs no broker."""
        topic = topics.run(self.id)

        async def session() -> None:
            async with broker.connect(f"railwatch-run-{self.id}", will=Will(topic, b"")) as connection:
                while True:
                    await connection.publish(topic, self.message().SerializeToString(), qos=1, retain=True)
                    await asyncio.sleep(RUN_REFRESH_S)

        await keep_connected(session, lambda _: None)

    async def _await_a_break(self) -> None:
        raise await self._broken_off.get()

    async def _each(
        self, nodes: Iterable[str], call: Callable[[str, "Stub"], Awaitable[_T]]
    ) -> dict[str, _T]:
        """A barrier: every node's answer, or the first error."""

        async def one(node: str) -> _T:
            with errors_of(node):
                return await call(node, self._agents[node])

        names = list(nodes)
        return dict(zip(names, await all_of(map(one, names)), strict=True))

    async def _run_rounds(self, on_round: Callable[[list[probe_pb2.Measurement]], None]) -> None:
        async def acquire(node: str, agent: "Stub") -> None:
            request = pb.AcquireLeaseRequest(node=node, run_id=self.id, holder=who_am_i())
            await agent.AcquireLease(request, timeout=self.gather_s)
            self._leased.add(node)

        await self._each(self._agents, acquire)
        for round_ in self._rounds:
            before = len(self.measurements)
            await self._run_round(round_)
            self._rounds_done += 1
            on_round(self.measurements[before:])
            if not self._goes_on():
                break

    def _goes_on(self) -> bool:
        return True

    async def _renew(self) -> None:
        """Also bounds the other calls: they have no deadline, but a renewal fails if an agent hangs."""
        request = pb.RenewLeaseRequest(run_id=self.id)
        while True:
            await asyncio.sleep(LEASE_S / 5)
            try:
                await self._each(
                    list(self._leased), lambda _, agent: agent.RenewLease(request, timeout=CALL_TIMEOUT_S)
                )
            except RailwatchError as error:
                self.break_off(error)

    async def _run_round(self, round_: Round) -> None:
        self.tallies.append(Tally(round_))
        prepared = await self._each(
            round_, lambda node, agent: agent.Prepare(pb.PrepareRequest(run_id=self.id, tasks=round_[node]))
        )
        if self._keep(failure for response in prepared.values() for failure in response.failures):
            return
        peers = peers_of(round_, {node: response.endpoints for node, response in prepared.items()})
        connected = await self._each(
            round_, lambda node, agent: agent.Connect(pb.ConnectRequest(run_id=self.id, peers=peers[node]))
        )
        if self._keep(failure for response in connected.values() for failure in response.failures):
            return
        self._running = Running(
            self.id, {node: self._agents[node] for node in round_}, self.tallies[-1], self._keep
        )
        self.started_s = time.monotonic()
        try:
            await self._running.run(self.SETTLES)
        finally:
            self._running = self.started_s = None

    def _keep(self, measurements: Iterable[probe_pb2.Measurement]) -> bool:
        """Returns whether any of them is a failure."""
        new = list(measurements)
        self.measurements += new
        return any(measurement.error for measurement in new)
