"""Turns what passes on the bus into history."""

import asyncio
import statistics
import time
from collections import defaultdict
from typing import Any

from railwatch.errors import RailwatchError
from railwatch.fleet.fleet import Fleet
from railwatch.runtime.tasks import wait_up_to
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch.v1 import fleet_pb2
from railwatch.wire.faults import timestamp
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.notifier import HISTORY, Notifier

_LOOK_S, _LOOKS_IN_A_READING = 60.0, 10
_RETRY_S = 5.0
_OF_A_FAULT = ("node", "id", "device", "code", "severity", "summary", "first_seen", "simulated")
_OF_AN_INCIDENT = ("id", "subject", "code", "severity", "summary", "node_count", "jobs", "since", "simulated")


def _names(nodes: str) -> list[str]:
    """None, if a run's hostlist cannot be read."""
    try:
        return hostlist.nodes(nodes)
    except RailwatchError:
        return []


class Recorder:
    def __init__(self, history: HistoryDb, fleet: Fleet) -> None:
        self._history, self._fleet = history, fleet

    def fault(self, fault: dict[str, Any], cleared: str | None = None) -> None:
        """Takes a fault's JSON, and the time at which it ended."""
        document = {key: fault[key] for key in _OF_A_FAULT}
        document |= {"evidence": fault["evidence"][:8], "cleared": cleared}
        key = f"{fault['id']} {fault['first_seen']}"
        self._history.record("fault", key, fault["node"], document, final=bool(cleared))

    async def follow_incidents(self, notifier: Notifier) -> None:
        """Like any other destination, so that a crash or a full disk loses none."""
        while True:
            await wait_up_to(notifier.news[HISTORY], _RETRY_S)
            notifications = list(notifier.queues[HISTORY].values())
            for notification in notifications:
                self._incident(notification.event)
            while notifications and not await self._history.saved() and not self._history.refusal:
                await asyncio.sleep(_RETRY_S)
            for notification in notifications:
                notifier.done(HISTORY, notification)

    def _incident(self, event: dict[str, Any]) -> None:
        is_over, key = event["event"] == "cleared", f"{event['id']} {event['since']}"
        document = {name: event[name] for name in _OF_AN_INCIDENT}
        document["cleared"] = event["time"] if is_over else None
        for node in ("", event["subject"]) if event["kind"] == "node" else ("",):
            self._history.record("incident", key, node, document, is_over)
        # Their alerts may be from before the monitor's first start.
        for fault in () if is_over else event["faults"]:
            self.fault(fault)

    def run(self, run: fleet_pb2.Run) -> None:
        """Call when it begins, and with a check's last message."""
        check = run.check
        document: dict[str, Any] = {key: clean(getattr(run, key)) for key in ("id", "title", "leader")}
        document |= {"time": timestamp(time.time()), "outcome": clean(check.outcome) or None}
        document |= {"simulated": run.simulated, "node": None, "status": None}
        verdicts = [
            {key: clean(getattr(each, key)) for key in ("kind", "id", "summary")} for each in check.verdicts
        ]
        required = [each for each in check.left_out if each.required]
        untested = [{"nodes": clean(each.nodes), "reason": clean(each.reason)} for each in required]
        reasons = {node: clean(each.reason) for each in required for node in _names(each.nodes)}
        whole = document | {"verdicts": verdicts, "untested": untested}
        self._history.record("run", run.id, "", whole, bool(check.outcome))
        for status, nodes in check.targets.items():
            for node in _names(nodes) if status != "skipped" else ():
                own = [each for each in verdicts if each["id"].partition("/")[0] == node]
                about = {"node": node, "status": clean(status, 20), "verdicts": own}
                about["untested"] = [{"nodes": node, "reason": reasons[node]}] if node in reasons else []
                self._history.record("run", run.id, node, document | about)

    async def thin_out_readings(self) -> None:
        while True:
            looks = defaultdict(list)
            for _ in range(_LOOKS_IN_A_READING):
                await asyncio.sleep(_LOOK_S)
                for name, node in self._fleet.nodes.items():
                    if node.live:
                        traffic = node.traffic
                        looks[name].append(
                            (
                                node.hottest_c,
                                node.utilisation_percent,
                                traffic.tx_bytes_per_s,
                                traffic.recent_errors,
                            )
                        )
            for name, own in looks.items():
                columns = (
                    [value for value in column if value is not None] for column in zip(*own, strict=True)
                )
                summaries = (max, statistics.fmean, statistics.fmean, max)
                self._history.reading(
                    name,
                    [of(known) if known else None for of, known in zip(summaries, columns, strict=True)],  # type: ignore[operator]
                )
