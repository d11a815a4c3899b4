"""Starts the config's checks when they are due."""

import asyncio
import logging
import random
import time

from railwatch.bus.outbox import Outbox
from railwatch.checks import plan, plan_file
from railwatch.cluster import schedule
from railwatch.config import MonitorConfig, ScheduleConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.fleet import Fleet
from railwatch.leader.checks import Options
from railwatch.leader.orders import Order, order_of
from railwatch.store import Store
from railwatch.topology import hostlist
from railwatch_monitor.checker import Checker

log = logging.getLogger(__name__)


class Schedules:
    def __init__(
        self, config: MonitorConfig, store: Store, outbox: Outbox, fleet: Fleet, checker: Checker
    ) -> None:
        self._outbox, self._fleet, self._checker = outbox, fleet, checker
        # Read now, so that a mistake stops the monitor and not a run at night.
        self._orders = {_key(each): (each, _order(each, config)) for each in config.schedules}
        stored = store.fact("schedules", dict[str, float]())
        self._due_unix_s: dict[str, float] = {key: stored[key] for key in stored.keys() & self._orders.keys()}
        self._last_runs: dict[str, str] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1)
            for key, (config, order) in self._orders.items() if self._fleet.connected else ():
                before = self._due_unix_s.get(key)
                is_due, self._due_unix_s[key] = schedule.advance(
                    config.at, config.every_h, before, time.time()
                )
                if self._due_unix_s[key] != before:
                    self._outbox.set_fact("schedules", self._due_unix_s)
                if is_due and self._last_runs.get(key) not in self._checker.running:
                    self._start(key, order)

    def _start(self, key: str, order: Order) -> None:
        """From a place drawn at random: where only some may be held, each run takes others, of few racks."""
        topology_order = {name: place for place, name in enumerate(self._fleet.topology.nodes)}
        names = sorted(
            order.nodes or hostlist.in_order(self._fleet.nodes), key=lambda n: topology_order.get(n, -1)
        )
        first = random.randrange(len(names) or 1)
        drawn = Order(
            order.plan,
            [*names[first:], *names[:first]],
            False,
            random.randrange(10_000),
            order.baselines,
            idle_only=True,
        )
        try:
            self._last_runs[key] = self._checker.start(drawn, "the schedule")
        except RailwatchError as error:
            log.warning("a scheduled check was not started: %s", error)


def _key(config: ScheduleConfig) -> str:
    return f"{config.plan or 'quick'} {config.nodes} {config.at} {config.every_h:g}"


def _order(config: ScheduleConfig, monitor: MonitorConfig) -> Order:
    path = config.plan
    wanted = plan_file.load(path) if path and (path.name != "quick" or path.exists()) else plan.quick()
    own = all(check.baseline for check in wanted.checks)
    return order_of(wanted, Options(hostlist.nodes(config.nodes), baseline=None if own else monitor.baseline))
