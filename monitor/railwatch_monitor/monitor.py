"""The monitor, put together. All but its session with the broker goes on while the broker is down."""

import asyncio
import functools
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from railwatch.bus.connection import Broker
from railwatch.bus.outbox import Outbox
from railwatch.bus.reconnect import keep_connected
from railwatch.bus.viewer import new_fleet
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules
from railwatch.faults.rules import Finding, Subject
from railwatch.files.disk import MIB
from railwatch.rpc import operations
from railwatch.rpc.server import Listener, serving
from railwatch.rpc.sockets import socket_path
from railwatch.runtime import daemon
from railwatch.runtime.store import Store
from railwatch.runtime.tasks import all_of, first_of
from railwatch.schedulers.base import Scheduler
from railwatch.schedulers.slurm import Slurm
from railwatch.util.names import FLEET
from railwatch.v1 import fleet_pb2
from railwatch.v1.monitor_pb2_grpc import add_MonitorServiceServicer_to_server
from railwatch.wire.faults import notice_message
from railwatch.wire.topics import HEARTBEAT_S
from railwatch_monitor import metrics
from railwatch_monitor.check_runner import CheckRunner
from railwatch_monitor.cron import CheckCron
from railwatch_monitor.drainer import Drainer
from railwatch_monitor.evaluator import FleetEvaluator
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.inbox import Inbox
from railwatch_monitor.liveness import Liveness
from railwatch_monitor.notifier import BROKER, HISTORY, Notifier
from railwatch_monitor.pings import PingDirector
from railwatch_monitor.recorder import Recorder
from railwatch_monitor.retained import Retained
from railwatch_monitor.service import Service
from railwatch_monitor.webhooks import Heartbeat, Webhook

log = logging.getLogger(__name__)

_JUDGE_S, _TRIAL_S = 0.5, 12.0
# A page that has been sent must be remembered, or a restart would never resolve it. This much room in
# monitor.db is taken in advance, so that saving goes on after something else has filled the disk.
_RESERVED_BYTES = 4 * MIB


class Monitor:
    def __init__(self, config: Config, scheduler: Scheduler, state_dir: Path, simulated: bool) -> None:
        self._config, self._broker, self._fleet = config, Broker(config), new_fleet(config)
        fleet, store, own = self._fleet, Store(state_dir / "monitor.db", _RESERVED_BYTES), config.monitor
        self.outbox, self.history = (
            Outbox(store, fleet.topics),
            HistoryDb(state_dir / "history.db", own.keep_days),
        )
        self.listener = Listener(config, "monitor", socket_path(state_dir))
        self.evaluator = FleetEvaluator(config, fleet, store, self.outbox, simulated)
        self.checks = CheckRunner(config, self.history, state_dir)
        self.drainer = Drainer(
            config, scheduler, fleet, self.evaluator, store, self.outbox, self.history, self.checks
        )
        self._schedules = CheckCron(own, store, self.outbox, fleet, self.checks)
        self._webhooks = {hook.name: hook for hook in map(Webhook, own.webhooks)}
        self._heartbeat = Heartbeat(own.heartbeat_url, config.cluster) if own.heartbeat_url else None
        self._notifier = Notifier(store, self.outbox, self._webhooks)
        self._liveness, self._pings = Liveness(fleet.topics.monitor, simulated), PingDirector(config, fleet)
        self._recorder = Recorder(self.history, fleet)
        self._inbox = Inbox(fleet, self.evaluator, self._recorder, self._saved)
        self._connected_s, self._broker_trouble = 0.0, ""

    @property
    def knows_who_is_live(self) -> bool:
        return (self._liveness.horizon_s or 0) - self._connected_s > HEARTBEAT_S + 1

    async def run(self) -> None:
        when_leading: list[Callable[[], Awaitable[None]]] = [
            functools.partial(self._inbox.follow, self._broker),
            *(self._schedules.run, self._hand_over),
            *[self.drainer.run] * self._config.slurm.enabled,
        ]

        async def lead() -> None:
            await self.checks.collect_reports()
            await self._liveness.leading.wait()
            await first_of(*(job() for job in when_leading))

        await first_of(
            keep_connected(self._session, self._note),
            *(self._liveness.count_silence(), self._judge(), lead(), self._recorder.thin_out_readings()),
            self._recorder.follow_incidents(self._notifier),
            *(
                hook.deliver(self._notifier, lambda own: self.evaluator.events(own.wants))
                for hook in self._webhooks.values()
            ),
            *([self._heartbeat.beat(self._can_page)] if self._heartbeat else []),
        )

    def metrics(self) -> metrics.State:
        hooks, slurm = self._webhooks.items(), self.drainer
        dropped = {"messages": self._fleet.dropped.total(), "alerts": self.outbox.dropped}
        dropped |= {"incidents": self._notifier.dropped.total()}
        return metrics.State(
            self._fleet.snapshot(self._liveness.horizon_s or time.monotonic(), time.time()),
            list(self.evaluator.incidents.open.values()),
            {
                name: (len(self._notifier.queues[name]), bool(hook.trouble) if hook.tries else None)
                for name, hook in hooks
            },
            dropped | {f"history_{name}": count for name, count in self.history.dropped.items()},
            sum(node.ours for node in slurm.states.values()) if slurm.states and not slurm.trouble else None,
            len(self._notices()),
        )

    def _note(self, trouble: str) -> None:
        log.warning(trouble)
        self._broker_trouble = trouble

    def _can_page(self) -> bool:
        hooks = self._webhooks.values()
        return not all(hook.trouble for hook in hooks) if hooks else not self._liveness.broker_is_down

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if topic != self._fleet.topics.monitor:
            self._fleet.receive(topic, payload, retained, time.monotonic())
        elif not self._liveness.receive(payload, retained):
            self._fleet.dropped["malformed"] += 1

    async def _saved(self) -> None:
        await all_of([self.outbox.saved(), self.history.saved()])

    async def _session(self) -> None:
        fleet, topics = self._fleet, self._fleet.topics
        jobs = (lambda: self.drainer.jobs) if self._config.slurm.enabled else dict[str, bytes]
        try:
            async with self._broker.connect(
                f"railwatch-monitor-{self._liveness.instance}", self._receive
            ) as connection:
                fleet.set_connected(True)
                self._connected_s, self._broker_trouble = time.monotonic(), ""
                self.evaluator.lost.connected(self._connected_s)
                await connection.subscribe(
                    [topics.monitor, topics.standing, topics.finding("+"), topics.job("+")]
                )
                await connection.subscribe([topics.roster], qos=1)
                await connection.subscribe([topics.node("+", "presence"), topics.node("+", "status")])
                await all_of([self._liveness.take_the_lead(), self.listener.locate()])
                log.info("connected to %s", self._broker.address)
                await connection.run(
                    self._liveness.speak(connection),
                    Retained(fleet, self.evaluator, self._standing, jobs).keep(connection),
                    self._pings.run(),
                    self.outbox.deliver(connection),
                    self._notifier.deliver(connection, topics.incidents, self.evaluator.events),
                )
        finally:
            self._liveness.horizon_s = None
            fleet.set_connected(False)

    async def try_webhooks(self, by: str) -> dict[str, str]:
        """By a real incident. Returns each one's refusal, or nothing."""
        tries = {hook: hook.tries for hook in self._webhooks.values()}
        subject, finding = f"test-{uuid.uuid4().hex[:6]}", Finding(fleet_rules.TEST_PAGE, f"sent by {by}")
        self.evaluator.ledger.report(
            FLEET, Subject(subject, subject), finding, time.time(), "", self.evaluator.simulated
        )
        deadline_s = time.monotonic() + _TRIAL_S
        while any(hook.tries == before for hook, before in tries.items()) and time.monotonic() < deadline_s:
            await asyncio.sleep(_JUDGE_S)
        return {hook.name: hook.refusal or "no answer yet" * (hook.tries == n) for hook, n in tries.items()}

    async def _judge(self) -> None:
        await self._notifier.follow_config(lambda name: self.evaluator.events(self._webhooks[name].wants))
        while True:
            await asyncio.sleep(_JUDGE_S)
            if self._liveness.broker_is_down or self._liveness.horizon_s is not None:
                trouble = self._broker_trouble or f"broker {self._broker.address}: nothing comes back from it"
                self.evaluator.set_state(
                    fleet_rules.BROKER_DOWN, "broker", trouble * self._liveness.broker_is_down
                )
            notifications = []
            for incident in self.evaluator.judge(self._liveness.horizon_s):
                event = self.evaluator.event(incident)
                wanting = (name for name, hook in self._webhooks.items() if hook.wants(incident.was_critical))
                notifications.append((event, [BROKER, HISTORY, *wanting]))
            await self._notifier.send(notifications)

    async def _hand_over(self) -> None:
        """Gives agents the acks and faults that only the monitor has."""
        known = self.evaluator.known
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            for fault in [fault for faults in known.forgotten.values() for fault in faults]:
                try:
                    if not await operations.restore(self._config, fault):
                        known.end(fault)
                except RailwatchError as error:
                    known.believe(fault)
                    log.warning("%s could not be given back to its agent: %s", fault.code, error)
            for kept in [kept for kept in known.nodes.values() if kept.acks]:
                for identity, ack in list(kept.acks.items()) if self._fleet.node(kept.node).live else ():
                    try:
                        await operations.hand_ack(self._config, kept.node, identity, ack)
                    except RailwatchError as error:
                        log.warning("an ack waits: %s", error)

    def _notices(self) -> list[str]:
        troubles = {f"the webhook {name} fails": hook.trouble for name, hook in self._webhooks.items()}
        troubles |= {
            "its heartbeat fails": self._heartbeat.trouble if self._heartbeat else "",
            "its history is not being saved": self.history.refusal or self.history.trouble,
            "it gets no alerts": self._inbox.trouble if self._fleet.connected else "",
            "it cannot use Slurm": self.drainer.trouble,
        }
        dropped = (
            f"{count:,} incidents' events for {name} were dropped"
            for name, count in self._notifier.dropped.items()
            if count
        )
        own = (f"{what}: {cause}" for what, cause in troubles.items() if cause)
        return [*self.outbox.notices, *own, *dropped, *filter(None, [self.listener.trouble])]

    def _standing(self) -> fleet_pb2.Standing:
        notes, acks = (
            self.drainer.notes,
            {k.node: k.acks for k in self.evaluator.known.nodes.values() if k.acks},
        )
        out = self.drainer.outages
        switch_of = self.evaluator.incidents.switch_of
        return fleet_pb2.Standing(
            simulated=self.evaluator.simulated,
            grpc_address=self.listener.address,
            grpc_socket=str(self.listener.socket_path),
            has_slurm=self._config.slurm.enabled,
            notices=self._notices(),
            cannot_use_slurm=bool(self.drainer.trouble),
            webhooks=len(self._webhooks),
            most_drained_share=self._config.slurm.most_drained_share,
            nodes=[
                fleet_pb2.Standing.Node(
                    name=name,
                    drain=notes.get(name, ""),
                    out=out.get(name, ""),
                    switch_of=switch_of.get(name, {}),
                    acks={key: notice_message(ack) for key, ack in acks.get(name, {}).items()},  # type: ignore[misc]
                )
                for name in sorted({*notes, *acks, *out, *switch_of})
            ],
        )


async def run_monitor(
    config: Config, state_dir: Path, simulated: bool, stop: asyncio.Event, config_path: Path | None = None
) -> None:
    with daemon.own_state_dir(state_dir, "monitor") as state_dir:
        monitor = Monitor(config, Slurm(config.slurm), state_dir, simulated)
        add_service = functools.partial(add_MonitorServiceServicer_to_server, Service(monitor))

        async def stopped() -> None:
            await stop.wait()
            # While it can still release their reservations.
            await monitor.checks.close()

        try:
            async with serving(add_service, monitor.listener):
                with metrics.serving(config, monitor.metrics):
                    daemon.log_start("railwatch-monitor", config, config_path, state_dir)
                    persisting = monitor.outbox.persist(), monitor.history.persist()
                    await first_of(monitor.run(), *persisting, daemon.keep_watchdog_fed(), stopped())
        finally:
            monitor.evaluator.store_changes()
            await monitor.history.close()
            await monitor.outbox.close()
