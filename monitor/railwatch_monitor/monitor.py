"""Publishes the roster and the topology, alerts on lost nodes, and directs background pings."""

import asyncio
import logging
import time
import uuid
from pathlib import Path

import msgspec

from railwatch import service
from railwatch.bus.connection import Broker, Connection
from railwatch.bus.outbox import Outbox
from railwatch.bus.reconnect import keep_connected
from railwatch.bus.viewer import new_fleet
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.fleet.lost import LostNodes
from railwatch.names import natural, this_host
from railwatch.store import Store
from railwatch.tasks import first_of
from railwatch.text import clean
from railwatch.v1 import fleet_pb2
from railwatch.wire.faults import fault_message
from railwatch.wire.topology import topology_message
from railwatch_monitor import verdicts
from railwatch_monitor.pings import PingDirector

log = logging.getLogger(__name__)

_ECHO_S = 0.5
# How long a new monitor listens for another before it says anything.
_LISTEN_S = 3 * _ECHO_S


class _Echo(msgspec.Struct):
    """The `monitor` topic. A monitor reads its own back as a clock, and any other's as a rival."""

    instance: str
    host: str
    started_unix_s: float
    monotonic_s: float
    simulated: bool


class _Seen(msgspec.Struct):
    nodes: set[str] = set()
    in_maintenance_until: dict[str, float] = {}


class Monitor:
    def __init__(self, config: Config, store: Store, simulated: bool) -> None:
        self._broker, self._fleet = Broker(config), new_fleet(config)
        self._topics = self._fleet.topics
        self._simulated = simulated
        self.outbox = Outbox(store, self._topics)
        seen = store.fact("seen", _Seen())
        self._lost = LostNodes(self.outbox.ledger, seen.nodes, seen.in_maintenance_until)
        self._instance, self._started_unix_s = uuid.uuid4().hex[:16], time.time()
        self._pings = PingDirector(config, self._fleet)
        self._leading = False
        self._rival: _Echo | None = None
        self._horizon_s: float | None = None

    async def run(self) -> None:
        await keep_connected(self._session, log.warning)

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if topic != self._topics.monitor:
            self._fleet.receive(topic, payload, retained, time.monotonic())
            if (run := self._fleet.last_check) and run.check.outcome and self._leading:
                self._fleet.last_check = None
                verdicts.take(run, self.outbox.ledger, time.time())
            return
        try:
            echo = msgspec.json.decode(payload, type=_Echo)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self._fleet.dropped["malformed"] += 1
            return
        if echo.instance == self._instance:
            self._horizon_s = echo.monotonic_s
        elif not retained and (
            # Two that started apart, as across a broker's outage, meet as leaders: the younger yields.
            not self._leading or (echo.started_unix_s, echo.instance) < (self._started_unix_s, self._instance)
        ):
            self._rival = echo

    async def _session(self) -> None:
        topics = self._topics
        async with self._broker.connect(f"railwatch-monitor-{self._instance}", self._receive) as connection:
            self._horizon_s = None
            self._fleet.set_connected(True)
            self._lost.connected(time.monotonic())
            await connection.subscribe([topics.monitor, topics.finding("+")])
            await connection.subscribe([topics.run("+")], qos=1)
            await connection.subscribe([topics.node("+", "presence"), topics.node("+", "status")])
            if not self._leading:
                await asyncio.sleep(_LISTEN_S)
                self._yield_to_rival()
                self._leading = True
            log.info("connected to %s", self._broker.address)
            topology = topology_message(self._fleet.topology, self._simulated)
            await connection.publish(topics.topology, topology.SerializeToString(), qos=1, retain=True)
            await connection.run(
                self._echo(connection),
                self._publish_state(connection),
                self._pings.run(),
                self.outbox.deliver(connection),
            )

    def _yield_to_rival(self) -> None:
        if self._rival:
            raise RailwatchError(f"this cluster already has a monitor, on {clean(self._rival.host, 64)}")

    async def _echo(self, connection: Connection) -> None:
        while True:
            echo = _Echo(self._instance, this_host(), self._started_unix_s, time.monotonic(), self._simulated)
            await connection.publish(self._topics.monitor, msgspec.json.encode(echo), qos=1)
            await asyncio.sleep(_ECHO_S)
            self._yield_to_rival()
            if self._horizon_s is not None:
                self._judge(self._horizon_s)

    def _judge(self, horizon_s: float) -> None:
        before = len(self._lost.seen), dict(self._lost.excused)
        self._fleet.tick(horizon_s)
        self._lost.judge(self._fleet.nodes, horizon_s, time.time(), self._simulated)
        if (len(self._lost.seen), self._lost.excused) != before:
            self.outbox.set_fact("seen", _Seen(self._lost.seen, self._lost.excused))
        self.outbox.notice_changes()

    async def _publish_state(self, connection: Connection) -> None:
        """Keeps the retained roster and findings equal to what the monitor knows."""
        roster: set[str] | None = None
        published: set[str] = set()
        while True:
            if (names := self._lost.seen.union(self._fleet.expected)) != roster:
                message = fleet_pb2.Roster(
                    simulated=self._simulated, nodes=sorted(roster := names, key=natural)
                )
                await connection.publish(self._topics.roster, message.SerializeToString(), qos=1, retain=True)
            faults = {identity: entry.fault for identity, entry in self.outbox.ledger.entries.items()}
            # The fleet holds what the broker retains, which includes what an earlier monitor left behind.
            for identity in (published | self._fleet.findings.keys()) - faults.keys():
                await connection.publish(self._topics.finding(identity), b"", qos=1, retain=True)
            for identity in faults.keys() - published:
                fault = faults[identity]
                finding = fleet_pb2.Finding(
                    simulated=fault.simulated, node=fault.node, fault=fault_message(fault)
                )
                await connection.publish(
                    self._topics.finding(identity), finding.SerializeToString(), qos=1, retain=True
                )
            published = set(faults)
            await asyncio.sleep(_ECHO_S / 2)


async def run_monitor(config: Config, state_dir: Path, simulated: bool, stop: asyncio.Event) -> None:
    with service.own_state_dir(state_dir, "monitor") as state_dir:
        monitor = Monitor(config, Store(state_dir / "monitor.db"), simulated)
        try:
            await first_of(monitor.run(), monitor.outbox.persist(), service.keep_watchdog_fed(), stop.wait())
        finally:
            await monitor.outbox.close()
