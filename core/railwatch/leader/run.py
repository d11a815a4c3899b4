"""What all runs share: leasing nodes, showing the run to viewers, and stopping it."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable, Iterable, Mapping

from railwatch.bus.connection import Broker, Will
from railwatch.bus.reconnect import keep_connected
from railwatch.checks import results
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader.participants import Participants
from railwatch.leader.reservation import reserved
from railwatch.leader.round import ActiveRound
from railwatch.rpc.agent_client import CALL_TIMEOUT_S, NodeError, who_am_i
from railwatch.runtime.tasks import all_of, first_of, wait_up_to
from railwatch.runtime.tls import credentials
from railwatch.traffic import limits
from railwatch.traffic.plan import Round
from railwatch.traffic.tally import Tally
from railwatch.util.text import clean
from railwatch.v1 import fleet_pb2, node_pb2, probe_pb2
from railwatch.wire.runs import RunReport
from railwatch.wire.topics import RUN_REFRESH_S, Topics, monitor_silent_after_s

_PUBLISH_TIMEOUT_S = 3.0


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}"


class Run:
    """A subclass does its tests in `_work`, while this class keeps the leases and publishes the run."""

    def __init__(self, title: str, inventories: Mapping[str, node_pb2.Inventory], run_id: str = "") -> None:
        self.id = run_id or new_run_id()
        self.title = title
        self.nodes = list(inventories)
        # Whether it loads busy nodes too, and so reserves none in the scheduler.
        self.forced = False
        self.simulated = any(inventory.simulated for inventory in inventories.values())
        self.participants = Participants(self.id, inventories)
        # Whatever has been measured, even if the run then breaks off.
        self.measurements: list[probe_pb2.Measurement] = []
        self.begun = False
        self._broken_off: asyncio.Queue[RailwatchError] = asyncio.Queue()
        self._changed = asyncio.Event()
        self._published = asyncio.Event()
        # When the monitor last reported; failing that, when there was first a chance for it to.
        self._monitor_s = time.monotonic()
        self._monitor_reported = asyncio.Event()

    async def lead(self, config: Config) -> None:
        async def work() -> None:
            reserving = reserved(config, self.id, [] if self.forced else self.nodes, self.break_off)
            async with (
                reserving as self.participants.refused,
                self.participants.reached(credentials(config.tls)),
            ):
                await first_of(
                    self._work(),
                    self.participants.keep_leases(self._on_lease_lost),
                    self._raise_when_broken_off(),
                )

        async def work_and_end() -> None:
            try:
                await work()
            except RailwatchError as error:
                await self._end(str(error))
                raise
            await self._end(None)

        await first_of(work_and_end(), self._announce(Broker(config), Topics(config.cluster)))

    def break_off(self, error: RailwatchError) -> None:
        """`lead` will raise it."""
        self._broken_off.put_nowait(error)

    def message(self) -> fleet_pb2.Run:
        return fleet_pb2.Run(
            simulated=self.simulated, title=self.title, leader=who_am_i(), id=self.id, sent_unix_s=time.time()
        )

    def head(self) -> RunReport:
        return RunReport(id=self.id, title=self.title, simulated=self.simulated)

    async def publish_now(self) -> bool:
        """Returns whether the broker has taken the run's message as it is now."""
        self._published.clear()
        self._changed.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._published.wait(), _PUBLISH_TIMEOUT_S)
        return self._published.is_set()

    async def monitor_is_reporting(self) -> bool:
        """Waits for the monitor's next heartbeat, until a viewer would show the monitor as down."""
        limit_s = monitor_silent_after_s(has_reported=self._monitor_reported.is_set())
        self._monitor_reported.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._monitor_s + limit_s - time.monotonic()):
                await self._monitor_reported.wait()
        return self._monitor_reported.is_set()

    async def _work(self) -> None:
        raise NotImplementedError

    async def _end(self, error: str | None) -> None:
        """The nodes are released, and viewers can still be told something."""

    def _on_lease_lost(self, error: NodeError) -> None:
        self.break_off(error)

    async def _raise_when_broken_off(self) -> None:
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
                    self._changed.clear()
                    await connection.publish(topic, self.message().SerializeToString(), qos=1, retain=True)
                    if not self._changed.is_set():
                        self._published.set()
                    await wait_up_to(self._changed, RUN_REFRESH_S)

        await keep_connected(session, lambda _: None)


class RoundsRun(Run):
    """A run whose rounds are fixed in advance. It needs all of its nodes."""

    # Whether each round waits at its end for its ports' counters.
    SETTLES = False

    def __init__(
        self,
        title: str,
        rounds: list[Round],
        inventories: Mapping[str, node_pb2.Inventory],
        warning: str = "",
    ) -> None:
        super().__init__(title, inventories)
        # What the user should know before the run starts.
        self.warning = warning
        for node, tasks in (pair for round_ in rounds for pair in round_.items()):
            try:
                limits.check_tasks(tasks)
            except RailwatchError as error:
                raise RailwatchError(f"{node}: {error}") from None
        self.on_round: Callable[[list[probe_pb2.Measurement]], None] = lambda _: None
        # One for each round that has begun.
        self.tallies: list[Tally] = []
        # When the current round was started, if it has been.
        self.started_s: float | None = None
        self.gather_s = CALL_TIMEOUT_S
        self._active: ActiveRound | None = None
        self._rounds = rounds
        self._rounds_done = 0
        self._outcome = ""

    def break_off(self, error: RailwatchError) -> None:
        """The workers first report what they have measured so far."""
        if self._active and self._active.tally.tasks:
            self._active.break_off(error)
        else:
            super().break_off(error)

    def message(self) -> fleet_pb2.Run:
        message = super().message()
        message.rounds = len(self._rounds)
        message.rounds_done = self._rounds_done
        message.outcome = self._outcome
        return message

    def outcome(self, error: str | None) -> str:
        """The ended run in one line, for the history."""
        return results.outcome(self.measurements, error)

    async def _end(self, error: str | None) -> None:
        self._outcome = clean(self.outcome(error))
        await self.publish_now()

    async def _work(self) -> None:
        await all_of(self.participants.acquire(node, timeout_s=self.gather_s) for node in self.nodes)
        self.begun = True
        for round_ in self._rounds:
            before = len(self.measurements)
            self.tallies.append(Tally(round_))
            if active := await self.participants.set_up(round_, self.tallies[-1], self._keep):
                self._active = active
                self.started_s = time.monotonic()
                try:
                    await active.run(self.SETTLES)
                finally:
                    self._active = None
                    self.started_s = None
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
