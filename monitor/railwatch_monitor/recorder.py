"""Turns what passes on the bus into history."""

import asyncio
import heapq
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules
from railwatch.faults.model import SEVERITY_RANK, Change
from railwatch.fleet.fleet import Fleet
from railwatch.fleet.job_pods import bystanders
from railwatch.links.listing import lower_owner, name_of
from railwatch.links.report import FabricReport
from railwatch.links.summary import SwitchLoad, switch_loads
from railwatch.runtime.tasks import wait_up_to
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch.v1 import fleet_pb2
from railwatch.wire.faults import FaultDocument, timestamp, unix_s_of
from railwatch.wire.history import FaultRecord, IncidentRecord, RunKind, RunRecord, Untested, VerdictRecord
from railwatch.wire.incidents import IncidentEvent
from railwatch_monitor import event_writes
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.node_clocks import NodeClocks
from railwatch_monitor.notifier import HISTORY, Notifier

_SAMPLE_EVERY_S = 60.0
_SAMPLES_IN_A_ROW = 10
# Often enough to see every sweep, since errors may rise in only one.
_LOOK_EVERY_S = 1.0
# Our choice: errors on every link of a large fabric must not push the last days out of the history.
_MAX_LINKS_IN_A_PERIOD = 250
_RETRY_S = 5.0
_MAX_EVIDENCE_LINES = 8
# Our choice: well within the five minutes for which an agent lists a pod that has ended.
_RECENT_FAULT_S = 120.0


class _Sample(NamedTuple):
    hottest_c: float | None
    utilisation_percent: float | None
    tx_bytes_per_s: float | None
    recent_errors: float | None


class Recorder:
    """Records faults, incidents, runs and a summary of each node's readings."""

    def __init__(self, history: HistoryDb, fleet: Fleet, clocks: NodeClocks) -> None:
        self._history = history
        self.clocks = clocks
        self._fleet = fleet
        self.now_unix_s = history.now_unix_s

    def fault(self, fault: FaultDocument, cleared: str | None = None) -> None:
        """`cleared` is the time at which it ended."""
        record = FaultRecord(
            node=fault.node,
            id=fault.id,
            device=fault.device,
            code=fault.code,
            severity=fault.severity,
            summary=fault.summary,
            first_seen=fault.first_seen,
            simulated=fault.simulated,
            evidence=fault.evidence[:_MAX_EVIDENCE_LINES],
            cleared=cleared,
            part=fault.part or None,
            action=fault.action,
            drain=fault.drain,
            ending=(fault.ending or None) if cleared else None,
            bystanders=self._bystanders(fault),
        )
        is_the_monitors = fault.code in fleet_rules.CODES
        event_writes.fault(self._history, record, 0.0 if is_the_monitors else self.clocks.ahead_s(fault.node))

    def _bystanders(self, fault: FaultDocument) -> list[str]:
        """A node tells only who holds its accelerators now, which says nothing of an older fault."""
        node = self._fleet.nodes.get(fault.node)
        if not node or not node.status.pods:
            return []
        age_s = self.now_unix_s() - (unix_s_of(fault.first_seen) - self.clocks.ahead_s(fault.node))
        return sorted(bystanders([fault.device], node)) if age_s < _RECENT_FAULT_S else []

    async def follow_incidents(self, notifier: Notifier) -> None:
        """The history is a destination like any other, so that a crash or a full disk loses no event."""
        while True:
            await wait_up_to(notifier.news[HISTORY], _RETRY_S)
            notifications = list(notifier.queues[HISTORY].values())
            for notification in notifications:
                self.incident(notification.event)
            while notifications and not await self._history.saved() and not self._history.refusal:
                await asyncio.sleep(_RETRY_S)
            for notification in notifications:
                notifier.done(HISTORY, notification)

    def incident(self, event: IncidentEvent) -> None:
        is_over = event.event is Change.CLEARED
        record = IncidentRecord(
            id=event.id,
            subject=event.subject,
            code=event.code,
            severity=max(event.severities, key=SEVERITY_RANK.__getitem__),
            summary=event.summary,
            node_count=event.node_count,
            jobs=event.jobs,
            since=event.since,
            simulated=event.simulated,
            cleared=event.time if is_over else None,
            nodes=event.nodes,
            folded_into=event.folded_into,
        )
        event_writes.incident(self._history, record, has_eased=event.severity != record.severity)
        key = event_writes.incident_key(event.id, event.since)
        faults = [(fault.node, fault.occurrence) for fault in event.faults]
        event_writes.add_to_incident(self._history, key, _names(event.nodes), faults)
        if not is_over:
            # Their alerts may be from before the monitor's first start.
            for fault in event.faults:
                self.fault(fault)

    def run(self, run: fleet_pb2.Run) -> None:
        """Call when it begins, and with its last message."""
        check = run.check
        now_unix_s = self._history.now_unix_s()
        at_unix_s = run.sent_unix_s if 0 < run.sent_unix_s < now_unix_s else now_unix_s
        if run.report:
            self._history.announced_report(run.id, run.report)
        required = [each for each in check.left_out if each.required]
        whole = RunRecord(
            id=clean(run.id),
            title=clean(run.title),
            leader=clean(run.leader),
            time=timestamp(at_unix_s),
            outcome=clean(check.outcome or run.outcome) or None,
            simulated=run.simulated,
            node=None,
            status=None,
            verdicts=[VerdictRecord(clean(v.kind), clean(v.id), clean(v.summary)) for v in check.verdicts],
            untested=[Untested(clean(each.nodes), clean(each.reason)) for each in required],
            kind=_kind_of(run),
        )
        self._history.record("run", run.id, "", whole, bool(whole.outcome), at_unix_s)
        reasons = {node: clean(each.reason) for each in required for node in _names(each.nodes)}
        for status, nodes in check.targets.items():
            if status == "skipped":
                continue
            for node in _names(nodes):
                part = replace(
                    whole,
                    node=node,
                    status=clean(status, 20),
                    verdicts=[each for each in whole.verdicts if each.id.partition("/")[0] == node],
                    untested=[Untested(node, reasons[node])] if node in reasons else [],
                )
                self._history.record("run", run.id, node, part, unix_s=at_unix_s)

    async def thin_out_readings(self) -> None:
        while True:
            samples = defaultdict(list)
            for _ in range(_SAMPLES_IN_A_ROW):
                await asyncio.sleep(_SAMPLE_EVERY_S)
                for name, node in self._fleet.nodes.items():
                    if node.live:
                        traffic = node.traffic
                        sample = _Sample(
                            node.hottest_c,
                            node.utilisation_percent,
                            traffic.tx_bytes_per_s,
                            traffic.recent_errors,
                        )
                        samples[name].append(sample)
            for name, own in samples.items():
                summary = _Sample(
                    _of_known(max, (each.hottest_c for each in own)),
                    _of_known(statistics.fmean, (each.utilisation_percent for each in own)),
                    _of_known(statistics.fmean, (each.tx_bytes_per_s for each in own)),
                    _of_known(max, (each.recent_errors for each in own)),
                )
                self._history.reading(name, summary)


class FabricReadings:
    """Thins the fabric's sweeps out to a row for each switch, and for each link whose errors rose."""

    def __init__(self, history: HistoryDb, report: Callable[[], FabricReport]) -> None:
        self._history = history
        self._report = report
        self._links: object = None
        self._switches: dict[str, list[SwitchLoad]] = defaultdict(list)
        # By a link's name and the owners of its ends, its highest errors per minute.
        self._errors: dict[tuple[str, str, str], float] = {}

    async def run(self) -> None:
        while True:
            for _ in range(round(_SAMPLES_IN_A_ROW * _SAMPLE_EVERY_S / _LOOK_EVERY_S)):
                await asyncio.sleep(_LOOK_EVERY_S)
                report = self._report()
                if report.links is not self._links:
                    await asyncio.to_thread(self.sample, report)
            self.record()

    def sample(self, report: FabricReport) -> None:
        self._links = report.links
        if report.is_stale:
            return
        for switch in switch_loads(report):
            self._switches[switch.name].append(switch)
        for link in report.links:
            if link.errors_per_min:
                key = (name_of(link), lower_owner(link), link.b)
                self._errors[key] = max(link.errors_per_min, self._errors.get(key, 0))

    def record(self) -> None:
        for name, own in self._switches.items():
            values = (
                _of_known(statistics.fmean, (each.uplinks_load for each in own)),
                _of_known(max, (each.uplinks_lost for each in own)),
                _of_known(max, (each.errors_per_min for each in own)),
            )
            if any(value is not None for value in values):
                self._history.switch_reading(name, values)
        for key in heapq.nlargest(_MAX_LINKS_IN_A_PERIOD, self._errors, key=self._errors.__getitem__):
            self._history.link_reading(*key, self._errors[key])
        self._switches.clear()
        self._errors.clear()


def _kind_of(run: fleet_pb2.Run) -> RunKind:
    if run.HasField("check"):
        return RunKind.CHECK
    return RunKind.TRAFFIC if run.HasField("traffic") else RunKind.PROBE


def _of_known(summarize: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return summarize(known) if known else None


def _names(nodes: str) -> list[str]:
    """The names in a run's hostlist. The list is empty if the hostlist cannot be read."""
    try:
        return hostlist.nodes(nodes)
    except RailwatchError:
        return []
