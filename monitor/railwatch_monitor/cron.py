"""Starts the config's checks when they are due."""

import asyncio
import datetime
import logging
import random
import time

from railwatch.bus.outbox import Outbox
from railwatch.checks import plan, plan_file
from railwatch.config import MonitorConfig, ScheduleConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.fleet import Fleet
from railwatch.leader.checks.request import CheckRequest, request_of
from railwatch.leader.checks.run import Options
from railwatch.runtime.store import Store
from railwatch.util import hostlist
from railwatch.util.units import DAY_S, HOUR_S, parse_time_of_day
from railwatch_monitor.check_runner import CheckRunner

log = logging.getLogger(__name__)


class CheckCron:
    def __init__(
        self, config: MonitorConfig, store: Store, outbox: Outbox, fleet: Fleet, checks: CheckRunner
    ) -> None:
        self._outbox, self._fleet, self._checks = outbox, fleet, checks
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
                is_due, self._due_unix_s[key] = advance(config.at, config.every_h, before, time.time())
                if self._due_unix_s[key] != before:
                    self._outbox.set_fact("schedules", self._due_unix_s)
                if is_due and self._last_runs.get(key) not in self._checks.running:
                    self._start(key, order)

    def _start(self, key: str, order: CheckRequest) -> None:
        """From a place drawn at random: where only some may be held, each run takes others, of few racks."""
        topology_order = {name: place for place, name in enumerate(self._fleet.topology.nodes)}
        names = sorted(
            order.nodes or hostlist.in_order(self._fleet.nodes), key=lambda n: topology_order.get(n, -1)
        )
        first = random.randrange(len(names) or 1)
        drawn = CheckRequest(
            order.plan,
            [*names[first:], *names[:first]],
            False,
            random.randrange(10_000),
            order.baselines,
            idle_only=True,
        )
        try:
            self._last_runs[key] = self._checks.start(drawn, "the schedule")
        except RailwatchError as error:
            log.warning("a scheduled check was not started: %s", error)


def _key(config: ScheduleConfig) -> str:
    return f"{config.plan or 'quick'} {config.nodes} {config.at} {config.every_h:g}"


def _order(config: ScheduleConfig, monitor: MonitorConfig) -> CheckRequest:
    path = config.plan
    wanted = plan_file.load(path) if path and (path.name != "quick" or path.exists()) else plan.quick()
    own = all(check.baseline for check in wanted.checks)
    return request_of(
        wanted, Options(hostlist.nodes(config.nodes), baseline=None if own else monitor.baseline)
    )


def advance(at: str, every_h: float, due_unix_s: float | None, now_unix_s: float) -> tuple[bool, float]:
    """Whether to run now, and when it is next due. One that has missed its hour of the day waits."""
    every_s = every_h * HOUR_S
    # A time that far ahead was set by a clock that has since been put back.
    if due_unix_s is None or due_unix_s > now_unix_s + every_s + HOUR_S:
        return False, _next(at, now_unix_s) if at else now_unix_s + every_s
    if now_unix_s < due_unix_s:
        return False, due_unix_s
    if not at:
        return True, now_unix_s + every_s
    if now_unix_s - due_unix_s > HOUR_S:
        return False, _next(at, now_unix_s)
    return True, _next(at, due_unix_s + every_s - DAY_S / 2)


def _next(at: str, after_unix_s: float) -> float:
    """In local time."""
    today, time = datetime.date.fromtimestamp(after_unix_s), parse_time_of_day(at)
    moments = (datetime.datetime.combine(today + datetime.timedelta(days), time) for days in (0, 1))
    return next(unix_s for each in moments if (unix_s := each.timestamp()) > after_unix_s)
