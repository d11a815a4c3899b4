"""A run, with its leases and its message on the bus; and one of set rounds, which needs all its nodes."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable, Iterable, Mapping

from railwatch.bus.connection import Broker, Will
from railwatch.bus.reconnect import keep_connected
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.files.runs import RunReport
from railwatch.leader.participants import Participants
from railwatch.leader.round import ActiveRound
from railwatch.rpc import monitor_client
from railwatch.rpc.agent_client import CALL_TIMEOUT_S, NodeError, who_am_i
from railwatch.runtime.tasks import all_of, first_of, wait_up_to
from railwatch.runtime.tls import credentials
from railwatch.traffic import limits
from railwatch.traffic.plan import Round
from railwatch.traffic.tally import Tally
from railwatch.v1 import fleet_pb2, node_pb2, probe_pb2
from railwatch.wire.topics import RUN_REFRESH_S, Topics

_LAST_WORD_S = 3.0
# The monitor publishes its heartbeat twice a second.
_MONITOR_SILENT_S = 3.0


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}"


class Run:
    def __init__(self, title: str, inventories: Mapping[str, node_pb2.Inventory], run_id: str = "") -> None:
        self.id, self.forced = run_id or new_run_id(), False
        self.title, self.nodes = title, list(inventories)
        self.simulated = any(inventory.simulated for inventory in inventories.values())
        self.crew = Participants(self.id, inventories)
        # Whatever has been measured, even if the run then breaks off.
        self.measurements: list[probe_pb2.Measurement] = []
        self.begun = False
        self._broken_off: asyncio.Queue[RailwatchError] = asyncio.Queue()
        self._news, self._told = asyncio.Event(), asyncio.Event()
        # When the monitor last reported; failing that, when there was first a chance for it to.
        self._monitor_s = time.monotonic()
        self._monitor_reported = asyncio.Event()

    async def lead(self, config: Config) -> None:
        async def work() -> None:
            reserving = monitor_client.reserved(config, self.id, [] if self.forced else self.nodes)
            async with reserving as self.crew.refused, self.crew.reached(credentials(config.tls)):
                await first_of(self._work(), self.crew.keep_leases(self._lose), self._await_a_break())

        await first_of(work(), self._announce(Broker(config), Topics(config.cluster)))

    def break_off(self, error: RailwatchError) -> None:
        """`lead` will raise it."""
        self._broken_off.put_nowait(error)

    def message(self) -> fleet_pb2.Run:
        return fleet_pb2.Run(simulated=self.simulated, title=self.title, leader=who_am_i(), id=self.id)

    def head(self) -> RunReport:
        return RunReport(id=self.id, title=self.title, simulated=self.simulated)

    async def tell(self) -> bool:
        """Whether the broker has taken the message as it is now."""
        self._told.clear()
        self._news.set()
        await asyncio.wait([waiting := asyncio.create_task(self._told.wait())], timeout=_LAST_WORD_S)
        waiting.cancel()
        return self._told.is_set()

    async def monitor_is_reporting(self) -> bool:
        """Whether it reports once more. There is no wait for one that has been silent for long."""
        self._monitor_reported.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._monitor_s + _MONITOR_SILENT_S - time.monotonic()):
                await self._monitor_reported.wait()
        return self._monitor_reported.is_set()

    async def _work(self) -> None:
        raise NotImplementedError

    def _lose(self, error: NodeError) -> None:
        self.break_off(error)

    async def _await_a_break(self) -> None:
        raise await self._broken_off.get()

    async def _announce(self, broker: Broker, topics: Topics) -> None:
        """Show viewers the run until cancelled, when the will removes it. The run needs no broker."""
        topic = topics.run(self.id)

        def receive(_topic: str, _payload: bytes, retained: bool) -> None:
            if not retained:
                self._monitor_s = time.monotonic()
                self._monitor_reported.set()

        async def session() -> None:
            async with broker.connect(f"railwatch-run-{self.id}", receive, Will(topic, b"")) as connection:
                await connection.subscribe([topics.monitor])
                self._monitor_s = time.monotonic()
                while True:
                    self._news.clear()
                    await connection.publish(topic, self.message().SerializeToString(), qos=1, retain=True)
                    if not self._news.is_set():
                        self._told.set()
                    await wait_up_to(self._news, RUN_REFRESH_S)

        await keep_connected(session, lambda _: None)


class RoundsRun(Run):
    # Whether each round waits at its end for its ports' counters.
    SETTLES = False

    def __init__(
        self, title: str, rounds: list[Round], inventories: Mapping[str, node_pb2.Inventory]
    ) -> None:
        super().__init__(title, inventories)
        for node, tasks in (pair for round_ in rounds for pair in round_.items()):
            try:
                limits.check_tasks(tasks)
            except RailwatchError as error:
                raise RailwatchError(f"{node}: {error}") from None
        self.on_round: Callable[[list[probe_pb2.Measurement]], None] = lambda _: None
        # One for each round that has begun.
        self.tallies: list[Tally] = []
        # When the round in hand was started, if it has been.
        self.started_s: float | None = None
        self.gather_s = CALL_TIMEOUT_S
        self._running: ActiveRound | None = None
        self._rounds, self._rounds_done = rounds, 0

    def break_off(self, error: RailwatchError) -> None:
        """But first, the workers that can will say what they measured."""
        if self._running and self._running.tally.tasks:
            self._running.break_off(error)
        else:
            super().break_off(error)

    def message(self) -> fleet_pb2.Run:
        message = super().message()
        message.rounds, message.rounds_done = len(self._rounds), self._rounds_done
        return message

    async def _work(self) -> None:
        await all_of(self.crew.acquire(node, timeout_s=self.gather_s) for node in self.nodes)
        self.begun = True
        for round_ in self._rounds:
            before = len(self.measurements)
            self.tallies.append(Tally(round_))
            if running := await self.crew.set_up(round_, self.tallies[-1], self._keep):
                self._running, self.started_s = running, time.monotonic()
                try:
                    await running.run(self.SETTLES)
                finally:
                    self._running = self.started_s = None
            self._rounds_done += 1
            self.on_round(self.measurements[before:])
            if not self._goes_on():
                break

    def _goes_on(self) -> bool:
        return True

    def _keep(self, measurements: Iterable[probe_pb2.Measurement]) -> bool:
        new = list(measurements)
        self.measurements += new
        return any(measurement.error for measurement in new)
