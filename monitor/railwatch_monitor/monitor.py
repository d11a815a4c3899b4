"""Builds the monitor's parts, and runs their loops.

There are three groups of loops. Some run from the start. Those that act on the cluster wait until this
is known to be the cluster's only monitor. The rest belong to one connection to the broker, and only they
stop while the broker is down.
"""

import asyncio
import functools
import importlib.util
import logging
import time
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from railwatch.bus.connection import Broker
from railwatch.bus.outbox import Outbox
from railwatch.bus.reconnect import keep_connected
from railwatch.bus.viewer import new_fleet
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules
from railwatch.rpc.server import Listener, serving
from railwatch.rpc.sockets import socket_path
from railwatch.runtime import daemon
from railwatch.runtime.clock import Clock
from railwatch.runtime.store import Store
from railwatch.runtime.tasks import all_of, despite_errors, first_of
from railwatch.schedulers.base import Scheduler
from railwatch.schedulers.simulated import SimulatedCluster
from railwatch.schedulers.slurm import Slurm
from railwatch.util.text import counted
from railwatch.util.units import MIB
from railwatch.v1 import fleet_pb2
from railwatch.v1.monitor_pb2_grpc import add_MonitorServiceServicer_to_server
from railwatch.wire.incidents import IncidentEvent
from railwatch.wire.meanings import KUBERNETES
from railwatch_monitor import fleet_log, handover, metrics, standing
from railwatch_monitor.acts import ActRecorder
from railwatch_monitor.check_runner import CheckRunner
from railwatch_monitor.cron import CheckCron
from railwatch_monitor.drainer import Drainer
from railwatch_monitor.evaluator import FleetEvaluator
from railwatch_monitor.event_follower import EventFollower
from railwatch_monitor.fabric import FabricService
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.inbox import Inbox
from railwatch_monitor.job_service import JobService
from railwatch_monitor.liveness import Liveness
from railwatch_monitor.manual_drains import ManualDrains
from railwatch_monitor.miscabling import Miscabling
from railwatch_monitor.neighbors import NeighborFeed
from railwatch_monitor.node_clocks import NodeClocks
from railwatch_monitor.notifier import BROKER, HISTORY, Notifier
from railwatch_monitor.pings import PingDirector
from railwatch_monitor.recorder import FabricReadings, Recorder
from railwatch_monitor.retained import RetainedTopics
from railwatch_monitor.service import MonitorService
from railwatch_monitor.span_keeper import SpanKeeper
from railwatch_monitor.sweeper import Sweeper
from railwatch_monitor.webhooks import Heartbeat, Webhook

if TYPE_CHECKING:
    from railwatch.schedulers.kubernetes.scheduler import Kubernetes

log = logging.getLogger(__name__)

_EVALUATE_EVERY_S = 0.5
# A page that has been sent must be remembered, or a restart would never resolve it. This much room in
# monitor.db is taken in advance, so that saving goes on after something else has filled the disk.
_RESERVED_BYTES = 4 * MIB


class Monitor:
    """Opens the state files when it is built. Nothing connects or runs until `run`."""

    def __init__(
        self,
        config: Config,
        scheduler: Scheduler,
        state_dir: Path,
        simulated: bool,
        clock: Clock = time,
        sweeper: Sweeper | None = None,
        check_runner: type[CheckRunner] = CheckRunner,
    ) -> None:
        """A replay brings its own `clock`, `sweeper` and `check_runner`."""
        self._config = config
        self._scheduler_name = scheduler.name if config.scheduler.enabled else ""
        self._broker = Broker(config)
        self._fleet = fleet = new_fleet(config)
        store = Store(state_dir / "monitor.db", _RESERVED_BYTES)
        self.outbox = Outbox(store, fleet.topics)
        self.history = HistoryDb(state_dir / "history.db", config.monitor.keep_days, clock.time)
        self.acts = ActRecorder(store, self.outbox, self.history, simulated)
        self.listener = Listener(config, "monitor", socket_path(state_dir))
        self.evaluator = FleetEvaluator(config, fleet, store, self.outbox, simulated, clock)
        self.fabric = FabricService(
            config,
            sweeper or Sweeper(simulated),
            fleet,
            self.evaluator,
            store,
            self.outbox,
            lambda: self._neighbors.rdma_ports(),
        )
        self.checks = check_runner(config, self.history, state_dir, self.acts)
        self.drainer = Drainer(
            config, scheduler, fleet, self.evaluator, store, self.outbox, self.history, self.checks, self.acts
        )
        self.manual_drains = ManualDrains(scheduler, self.drainer, self.acts, config.scheduler.enabled)
        self.jobs = JobService(config, scheduler, fleet, self.evaluator, self.drainer, self.history)
        self._cron = CheckCron(config.monitor, store, self.outbox, fleet, self.checks)
        self._webhooks = {hook.name: hook for hook in map(Webhook, config.monitor.webhooks)}
        self._heartbeat = None
        if config.monitor.heartbeat_url:
            self._heartbeat = Heartbeat(config.monitor.heartbeat_url, config.cluster)
        self._notifier = Notifier(store, self.outbox, self._webhooks)
        self._liveness = Liveness(fleet.topics.monitor, simulated)
        self._pings = PingDirector(config, fleet)
        self._neighbors = NeighborFeed(fleet, lambda: self.evaluator.retired, self.fabric.set_neighbors)
        self._miscabling = Miscabling(
            fleet,
            self.evaluator.ledger,
            self._neighbors.rdma_ports,
            lambda: self.evaluator.retired,
            simulated,
        )
        self._recorder = Recorder(self.history, fleet, NodeClocks(fleet, clock, self._liveness.is_current))
        self.events = EventFollower(
            self.history, self._recorder, fleet, self.evaluator, config.scheduler.enabled
        )
        self.spans = SpanKeeper(
            self.history,
            fleet,
            self.evaluator,
            lambda: self.drainer.states if config.scheduler.enabled else None,
            self._liveness.is_current,
            clock,
        )
        self._inbox = Inbox(
            fleet, self.evaluator, self._recorder, self.acts, store, self.outbox, self.history
        )
        self._broker_trouble = ""
        self.kubernetes = None
        if scheduler.name == KUBERNETES:
            from railwatch_monitor.kubernetes.duties import KubernetesDuties

            self.kubernetes = KubernetesDuties(
                config,
                cast("Kubernetes", scheduler),
                fleet,
                self.evaluator,
                self.drainer,
                self._liveness,
                self.acts,
            )
        self.service = MonitorService(
            self.evaluator,
            self.drainer,
            self.checks,
            self.history,
            self.outbox,
            self._liveness,
            list(self._webhooks.values()),
            self.fabric,
            self.spans,
            self.acts,
            self.manual_drains,
            self.jobs,
            scheduler if isinstance(scheduler, SimulatedCluster) else None,
        )

    async def run(self) -> None:
        loops: list[Awaitable[None]] = [
            keep_connected(self._session, self._note_broker_trouble),
            self._liveness.count_silence(),
            self._keep_evaluating(),
            self._act_once_leading(),
            self.acts.run(),
            self._inbox.backlog.run(),
            self._recorder.thin_out_readings(),
            despite_errors(FabricReadings(self.history, self.fabric.report).run, "the fabric's history"),
            self._recorder.follow_incidents(self._notifier),
        ]
        for hook in self._webhooks.values():
            loops.append(hook.deliver(self._notifier, self._open_events_for))
        if self._heartbeat:
            loops.append(self._heartbeat.beat(self._can_page))
        await first_of(*loops, self.outbox.persist(), self.history.persist())

    async def close(self) -> None:
        self.evaluator.store_changes()
        self.spans.write_watch()
        await self.history.close()
        await self.outbox.close()

    def log_config(self) -> None:
        fleet_log.log_config(self._config, self._fleet, self._webhooks, self._scheduler_name)
        log.info("%s", self.listener.describe())
        log.info(
            "monitor.db has %s and %s",
            counted(len(self.evaluator.lost.seen), "known node"),
            counted(len(self.evaluator.incidents.open), "open incident"),
        )

    def scrape(self) -> metrics.FleetScrape:
        dropped = {
            "messages": self._fleet.dropped.total(),
            "alerts": self.outbox.dropped,
            "incidents": self._notifier.dropped.total(),
        }
        for name, count in self.history.dropped.items():
            dropped[f"history_{name}"] = count
        drained = None
        if self.drainer.states and not self.drainer.trouble:
            drained = sum(state.ours for state in self.drainer.states.values())
        return metrics.FleetScrape(
            snapshot=self._fleet.snapshot(self._liveness.horizon_s or time.monotonic(), time.time()),
            incidents=list(self.evaluator.incidents.open.values()),
            backlogs={name: len(self._notifier.queues[name]) for name in self._webhooks},
            failing={name: bool(hook.trouble) for name, hook in self._webhooks.items() if hook.tries},
            dropped=dropped,
            drained=drained,
            notices=len(self._notices()),
            fabric=self.fabric.report(),
        )

    async def _act_once_leading(self) -> None:
        await self.checks.collect_reports()
        await self._liveness.leading.wait()
        loops = [
            self._inbox.follow(self._broker),
            self._cron.run(),
            despite_errors(self.spans.run, "the record of the nodes' time"),
            despite_errors(lambda: self.events.run(self._sees_fleet), "the record of parts and jobs"),
            despite_errors(lambda: self.jobs.keep_watching(self._sees_fleet), "the watch for stalled jobs"),
            despite_errors(self.jobs.keep_reviewing, "the count of nodes that fail first"),
            self.fabric.run(),
            despite_errors(self._miscabling.run, "the search for misplaced cables"),
            handover.run(self._config, self._fleet, self.evaluator.known),
        ]
        if self._config.scheduler.enabled:
            loops.append(self.drainer.run())
        if self.kubernetes:
            loops.append(self.kubernetes.run())
        await first_of(*loops)

    async def _session(self) -> None:
        fleet = self._fleet
        topics = fleet.topics
        client_id = f"railwatch-monitor-{self._liveness.instance}"
        try:
            async with self._broker.connect(client_id, self._receive) as connection:
                fleet.set_connected(True)
                self.events.connecting()
                self._broker_trouble = ""
                self._liveness.connected_s = time.monotonic()
                self.evaluator.lost.connected(self._liveness.connected_s)
                await connection.subscribe(
                    [topics.monitor, topics.standing, topics.finding("+"), topics.job("+")]
                )
                await connection.subscribe([topics.roster], qos=1)
                await connection.subscribe([topics.node("+", "presence"), topics.node("+", "status")])
                await all_of([self._liveness.take_the_lead(), self.listener.locate()])
                log.info("connected to the broker at %s", self._broker.address)
                await connection.run(
                    self._liveness.publish(connection),
                    RetainedTopics(
                        connection, fleet, self.evaluator, self._standing, self._jobs, self.fabric.report
                    ).keep(),
                    self._pings.run(),
                    self._neighbors.run(connection),
                    self.outbox.deliver(connection),
                    self._notifier.deliver(connection, topics.incidents, self.evaluator.events),
                )
        finally:
            self._liveness.horizon_s = None
            fleet.set_connected(False)

    async def _keep_evaluating(self) -> None:
        lost = self.evaluator.lost
        node_log = fleet_log.NodeLog(lost.seen, lost.severities().keys())
        await self._notifier.follow_config(lambda name: self._open_events_for(self._webhooks[name]))
        while True:
            await asyncio.sleep(_EVALUATE_EVERY_S)
            if self._liveness.broker_is_down:
                trouble = self._broker_trouble or f"broker {self._broker.address}: no messages are arriving"
                self.evaluator.set_state(fleet_rules.BROKER_DOWN, "broker", trouble)
            elif self._liveness.horizon_s is not None:
                self.evaluator.set_state(fleet_rules.BROKER_DOWN, "broker", "")
            addressed = []
            for incident in self.evaluator.evaluate(self._liveness.horizon_s):
                hooks = [name for name, hook in self._webhooks.items() if hook.wants(incident.was_critical)]
                addressed.append((self.evaluator.event(incident), [BROKER, HISTORY, *hooks]))
            self.events.follow_incidents()
            node_log.follow(lost.seen, lost.severities().keys())
            fleet_log.log_incidents([event for event, _ in addressed])
            await self._notifier.send(addressed)

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        levels = self._fleet.topics.levels(topic)
        now_s = self.evaluator.clock.monotonic()
        if len(levels) == 3 and levels[2] == "inventory":
            if (inventory := self._neighbors.receive(levels[1], payload, now_s)) is not None:
                self.events.inventory(levels[1], inventory, retained)
        elif topic != self._fleet.topics.monitor:
            self._fleet.receive(topic, payload, retained, now_s)
        elif not self._liveness.receive(payload, retained):
            self._fleet.dropped["malformed"] += 1

    def _note_broker_trouble(self, trouble: str) -> None:
        log.warning("%s (the monitor keeps trying to connect)", trouble)
        self._broker_trouble = trouble

    def _open_events_for(self, hook: Webhook) -> list[IncidentEvent]:
        return self.evaluator.events(hook.wants)

    def _sees_fleet(self) -> bool:
        return self._liveness.is_current(time.monotonic())

    def _can_page(self) -> bool:
        if self._webhooks:
            return not all(hook.trouble for hook in self._webhooks.values())
        return not self._liveness.broker_is_down

    def _jobs(self) -> Mapping[str, bytes] | None:
        return self.drainer.jobs if self._config.scheduler.enabled else {}

    def _notices(self) -> list[str]:
        notices = [*self.outbox.notices, *self.acts.queue.notices]
        for name, hook in self._webhooks.items():
            if hook.trouble:
                notices.append(f"webhook {name} is failing: {hook.trouble}")
        if self._heartbeat and self._heartbeat.trouble:
            notices.append(f"posts to monitor.heartbeat_url are failing: {self._heartbeat.trouble}")
        if cause := self.history.refusal or self.history.trouble:
            notices.append(f"history is not being saved: {cause}")
        if self._inbox.trouble and self._fleet.connected:
            notices.append(f"alerts are not being received: {self._inbox.trouble}")
        if self._inbox.acts_trouble and self._fleet.connected:
            notices.append(
                f"acts on nodes are not recorded: let the monitor read {self._fleet.topics.node('+', 'acts')}"
            )
        if self.drainer.trouble:
            # Version 0.1.0 of `railwatch slurm drains` looks for "Slurm", so no other notice may have it.
            notices.append(f"cannot use {self._scheduler_name}: {self.drainer.trouble}")
        for name, count in self._notifier.dropped.items():
            if count:
                notices.append(f"dropped {counted(count, 'incident event')} for {name}")
        notices += self.fabric.notices
        if self.kubernetes:
            notices += self.kubernetes.notices
        if self.listener.trouble:
            notices.append(self.listener.trouble)
        return notices

    def _standing(self) -> fleet_pb2.Standing:
        """The monitor's own status message."""
        message = standing.of_nodes(self._fleet, self.evaluator, self.drainer)
        message.MergeFrom(
            fleet_pb2.Standing(
                simulated=self.evaluator.simulated,
                grpc_address=self.listener.address,
                grpc_socket=str(self.listener.socket_path),
                has_slurm=self._config.scheduler.enabled,
                scheduler=self._scheduler_name,
                notices=self._notices(),
                cannot_use_slurm=bool(self.drainer.trouble),
                webhooks=len(self._webhooks),
                most_drained_share=self._config.scheduler.most_drained_share,
            )
        )
        return message


def _scheduler_of(config: Config, simulation_dir: Path | None) -> Scheduler:
    if simulation_dir:
        return SimulatedCluster(simulation_dir)
    if not config.kubernetes.enabled:
        return Slurm(config.slurm)
    if not importlib.util.find_spec("lightkube"):
        raise RailwatchError(
            "kubernetes.enabled needs lightkube: install Railwatch with its `kubernetes` extra"
        )
    from railwatch.schedulers.kubernetes import api
    from railwatch.schedulers.kubernetes.scheduler import Kubernetes

    return Kubernetes(config.kubernetes, api.connect(config.kubernetes))


async def run_monitor(
    config: Config,
    state_dir: Path,
    simulated: bool,
    stop: asyncio.Event,
    config_path: Path | None = None,
    simulation_dir: Path | None = None,
) -> None:
    with daemon.own_state_dir(state_dir, "monitor") as state_dir:
        monitor = Monitor(config, _scheduler_of(config, simulation_dir), state_dir, simulated)
        add_service = functools.partial(add_MonitorServiceServicer_to_server, monitor.service)

        async def stopped() -> None:
            await stop.wait()
            # While the monitor can still release their reservations.
            await monitor.checks.close()

        try:
            async with serving(add_service, monitor.listener):
                with metrics.serving(config, monitor.scrape):
                    daemon.log_start("railwatch-monitor", config, config_path, state_dir)
                    monitor.log_config()
                    await first_of(monitor.run(), daemon.keep_watchdog_fed(), stopped())
        finally:
            await monitor.close()
