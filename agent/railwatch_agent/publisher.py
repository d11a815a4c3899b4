"""Everything that an agent publishes over MQTT."""

import asyncio
import logging
import math
import time
import uuid
from collections import deque

from railwatch.bus.connection import Broker, Connection, Will
from railwatch.bus.outbox import Outbox
from railwatch.bus.reconnect import keep_connected
from railwatch.checks.results import badness
from railwatch.node import messages
from railwatch.node.recent import RecentReadings, current_readings
from railwatch.node.view import NodeView
from railwatch.rpc.server import Listener
from railwatch.runtime.tasks import wait_up_to
from railwatch.v1 import node_pb2, probe_pb2
from railwatch.wire.presence import Presence, PresenceState
from railwatch.wire.topics import HEARTBEAT_S, Topics
from railwatch_agent.hardware import Hardware
from railwatch_agent.job_follower import JobFollower
from railwatch_agent.probes.pinger import Pinger
from railwatch_agent.sampler import Sampler, now
from railwatch_agent.users import UserNames

log = logging.getLogger(__name__)

# A will that comes late overwrites the retained presence of a newer connection.
_PRESENCE_REFRESH_S = 60.0
_MIN_STATUS_GAP_S = 0.2
_LAST_PROBES_S = 3600.0
# Our choice: a plot that opens from the retained message lacks at most two heartbeats.
_RECENT_EVERY_S = 2 * HEARTBEAT_S
# Mosquitto drops a message that its ACL refuses, but MQTT 3.1.1 also lets a broker disconnect.
# Plots are not worth a node's status, so after this many connections in a row end that way, none is sent.
_MAX_RECENT_DISCONNECTS = 3


class Publisher:
    """Stays connected to the broker, and publishes presence, status, readings, alerts and probe results."""

    def __init__(
        self,
        broker: Broker,
        topics: Topics,
        sampler: Sampler,
        outbox: Outbox,
        hardware: Hardware,
        listener: Listener,
        pinger: Pinger,
        jobs: JobFollower,
    ) -> None:
        self._broker = broker
        self._topics = topics
        self._sampler = sampler
        self._outbox = outbox
        self._hardware = hardware
        self._listener = listener
        self._pinger = pinger
        self._jobs = jobs
        # Unique to this process, so that two agents with one name do not keep disconnecting each other.
        self._client_id = f"railwatch-{sampler.node}-{uuid.uuid4().hex[:8]}"
        self._connected = False
        self._trouble = "the agent has not yet reached the broker"
        self._status_due = asyncio.Event()
        self._round_done = asyncio.Event()
        self._measured = asyncio.Event()
        self._view: NodeView | None = None
        self._recent = RecentReadings()
        # The connections in a row that have ended before their second message to `recent` was due.
        self._recent_disconnects = 0
        for at_s, readings in hardware.earlier_rounds:
            self._recent.add(readings, at_s)
        self._users = UserNames(wait_s=0)
        self._unsent: deque[probe_pb2.ProbeReport] = deque(maxlen=1000)
        self._last_probes: dict[int, probe_pb2.Measurement] = {}

    def faults_changed(self) -> None:
        self._status_due.set()

    def round_done(self, view: NodeView) -> None:
        before = self._view
        self._view = view
        self._recent.add(current_readings(view.devices), time.monotonic())
        if before is None or _healths(before) != _healths(view):
            self._status_due.set()
        self._round_done.set()

    def measured(self, measurements: list[probe_pb2.Measurement]) -> None:
        self._unsent.append(
            probe_pb2.ProbeReport(simulated=self._hardware.simulated, measurements=measurements)
        )
        self._measured.set()
        for new in measurements:
            worst = self._last_probes.get(new.probe)
            if worst is None or worst.run_id != new.run_id:
                worst = probe_pb2.Measurement()
            stands_for = worst.stands_for + 1
            if stands_for == 1 or badness(new) > badness(worst):
                worst.CopyFrom(new)
            worst.stands_for = stands_for
            self._last_probes[new.probe] = worst
        self._status_due.set()

    async def run(self, stop: asyncio.Event) -> None:
        """Returns once `stop` is set. If connected, it first publishes that the agent has stopped."""
        spread_s = self._sampler.config.agent.reconnect_spread_s
        sessions = asyncio.create_task(
            keep_connected(lambda: self._session(stop), self._connection_failed, spread_s)
        )
        stopping = asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([sessions, stopping], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([sessions], timeout=3 if self._connected else 0)
            if sessions.done():
                sessions.result()
        finally:
            sessions.cancel()
            stopping.cancel()
            await asyncio.gather(sessions, stopping, return_exceptions=True)

    @property
    def broker_trouble(self) -> str:
        return "" if self._connected else self._trouble

    def status(self) -> node_pb2.Status:
        status = messages.status(self._sampler.view(), self._hardware.simulated)
        status.state_id = self._sampler.state_id
        status.boot_id = self._hardware.boot_id
        fresh = (m for m in self._last_probes.values() if time.time() - m.finished_unix_s < _LAST_PROBES_S)
        status.last_probes.extend(fresh)
        self._jobs.add_to(status)
        if pings := self._pinger.status():
            status.pings.CopyFrom(pings)
        status.notices.extend(
            filter(None, (*self._outbox.notices, *self._sampler.acts.notices, self._listener.trouble))
        )
        return status

    def _connection_failed(self, trouble: str) -> None:
        log.warning("%s (the agent keeps trying to connect)", trouble)
        self._trouble = trouble

    def _topic(self, leaf: str) -> str:
        return self._topics.node(self._sampler.node, leaf)

    async def _session(self, stop: asyncio.Event) -> None:
        connection_id = uuid.uuid4().hex[:16]

        def presence(state: PresenceState) -> bytes:
            return Presence(state, connection_id, self._hardware.simulated).encode()

        async def refresh_presence() -> None:
            while True:
                await asyncio.sleep(_PRESENCE_REFRESH_S)
                await connection.publish(topic, presence(PresenceState.ONLINE), qos=1, retain=True)

        topic = self._topic("presence")
        async with self._broker.connect(
            self._client_id, will=Will(topic, presence(PresenceState.LOST))
        ) as connection:
            self._connected = True
            try:
                await connection.publish(topic, presence(PresenceState.ONLINE), qos=1, retain=True)
                log.info("connected to %s as %s", self._broker.address, self._sampler.node)
                await connection.run(
                    self._outbox.deliver(connection),
                    self._sampler.acts.deliver(connection, self._topic("acts"), self._hardware.simulated),
                    self._readings(connection),
                    self._statuses(connection, connection_id),
                    self._probe_results(connection),
                    refresh_presence(),
                    stop.wait(),
                )
                await connection.publish(topic, presence(PresenceState.STOPPED), qos=1, retain=True)
            finally:
                self._connected = False

    async def _statuses(self, connection: Connection, connection_id: str) -> None:
        if self._view is None:
            # Wait for the first round, at most a second away, so that viewers do not briefly show unknown.
            await wait_up_to(self._status_due, 1.5)
        for sequence in range(1, 2**63):
            self._status_due.clear()
            status = self.status()
            status.connection_id = connection_id
            status.sequence = sequence
            status.sent_unix_s = time.time()
            await connection.publish(self._topic("status"), status.SerializeToString(), retain=True)
            await asyncio.sleep(_MIN_STATUS_GAP_S)
            await wait_up_to(self._status_due, HEARTBEAT_S - _MIN_STATUS_GAP_S)

    async def _readings(self, connection: Connection) -> None:
        await self._listener.locate()
        simulated = self._hardware.simulated
        published = None
        recent_due_s = 0.0
        if self._recent_disconnects >= _MAX_RECENT_DISCONNECTS:
            recent_due_s = math.inf
            log.warning(
                "%d connections in a row ended soon after a message to %s, so the agent sends no more of "
                "those until it restarts: check that the broker's ACL allows the topic",
                self._recent_disconnects,
                self._topic("recent"),
            )
        while True:
            self._round_done.clear()
            if view := self._view:
                identities = messages.inventory_key(view)
                if identities != published:
                    inventory = messages.inventory(view, simulated)
                    inventory.grpc_address = self._listener.address
                    inventory.grpc_socket = str(self._listener.socket_path)
                    await connection.publish(
                        self._topic("inventory"), inventory.SerializeToString(), qos=1, retain=True
                    )
                    published = identities
                telemetry = messages.telemetry(view, simulated, time.time(), self._users.of)
                await connection.publish(self._topic("telemetry"), telemetry.SerializeToString())
                if time.monotonic() >= recent_due_s:
                    self._recent_disconnects = 0 if recent_due_s else self._recent_disconnects + 1
                    recent_due_s = time.monotonic() + _RECENT_EVERY_S
                    recent = self._recent.message(simulated, now())
                    await connection.publish(self._topic("recent"), recent.SerializeToString(), retain=True)
            await self._round_done.wait()

    async def _probe_results(self, connection: Connection) -> None:
        while True:
            self._measured.clear()
            while self._unsent:
                await connection.publish(self._topic("probes"), self._unsent[0].SerializeToString(), qos=1)
                self._unsent.popleft()
            await self._measured.wait()


def _healths(view: NodeView) -> object:
    devices = [(each.device.label, each.health) for each in view.devices]
    pods = [(pod.id, pod.devices) for pod in view.kubelet.pods]
    return view.health, view.maintenance, view.jobs, view.sources, devices, pods
