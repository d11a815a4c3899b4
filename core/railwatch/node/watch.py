"""One node's samples and log lines in, and its verdict out. The agent and `scan` both run this."""

import math
from collections import defaultdict

from railwatch.devices import common, host, ports
from railwatch.devices.ascend import rules
from railwatch.faults.ledger import Ledger, fault_id
from railwatch.faults.model import Fault, Health, Notice, health_of
from railwatch.faults.rules import Finding, Subject
from railwatch.node.evaluator import CHASSIS, DeviceEvaluator
from railwatch.node.expected_devices import ExpectedDevices
from railwatch.node.hourly_stats import HourlyStats
from railwatch.node.job_registry import JobRegistry
from railwatch.node.log_bursts import LogBursts
from railwatch.node.policy import FaultPolicy
from railwatch.node.rails import number_rails
from railwatch.node.setting import NodeSettings
from railwatch.node.sources import BLIND, Sources
from railwatch.node.view import DeviceView, Moment, NodeView, SourceView
from railwatch.readings import ACCELERATORS, Device, Kind, Sample, SourceState
from railwatch.util.names import natural
from railwatch.wire.faults import occurrence

KERNEL_LOG = "kernel-log"
_LOG_SUBJECT = Subject(KERNEL_LOG, KERNEL_LOG)
_KIND_ORDER = {kind: order for order, kind in enumerate(Kind)}


class NodeWatch:
    def __init__(
        self, setting: NodeSettings, ledger: Ledger, memory: ExpectedDevices, jobs: JobRegistry
    ) -> None:
        self.ledger, self.expected, self.jobs = ledger, memory, jobs
        self.maintenance: Notice | None = None
        self._setting = setting
        self._survey = Sources(setting, memory)
        self._clerk = FaultPolicy(setting.node, ledger, setting.rules, jobs, setting.simulated)
        self._incidents = LogBursts(self._clerk, self._survey.subject_at, self._remap_is_read)
        self._examiner = DeviceEvaluator(setting, self._survey, memory, self._clerk, self._incidents)
        self._log = SourceView(KERNEL_LOG, SourceState.STALE, "not read yet")
        self._rails: dict[str, int] = {}
        self._hours: dict[str, HourlyStats] = defaultdict(HourlyStats)

    def log_state(self, state: SourceState, detail: str = "") -> None:
        self._log = SourceView(KERNEL_LOG, state, detail)

    def log_line(self, message: str, now: Moment, age_s: float = 0.0, stamp_s: float | None = None) -> bool:
        """Returns whether the line meant anything. `stamp_s` is a saved log's own time for it."""
        if sighting := self._incidents.read(message):
            with self._clerk.batch(now.unix_s):
                stamp_s = now.monotonic_s - age_s if stamp_s is None else stamp_s
                self._incidents.record(sighting, message, age_s, stamp_s)
        return sighting is not None

    def log_gap(self, records: int, now: Moment) -> None:
        evidence = f"records lost from the kernel's ring buffer: {records:,}"
        with self._clerk.batch(now.unix_s):
            self._clerk.found(_LOG_SUBJECT, KERNEL_LOG, [Finding(host.LOG_LOST, evidence)])

    def log_ended(self, now: Moment) -> None:
        with self._clerk.batch(now.unix_s):
            self._incidents.close_bursts(math.inf)

    def sample(self, name: str, sample: Sample, now: Moment) -> None:
        self.jobs.observe(sample.devices, now.unix_s)
        with self._clerk.batch(now.unix_s):
            self._examiner.examine(name, sample, now)
        for device in (each for each in sample.devices if each.kind in (*ACCELERATORS, Kind.RDMA)):
            self._hours[device.key].add_to(device, now.monotonic_s)
        if rdma := [device for device in self._survey.sources[name].devices if device.kind is Kind.RDMA]:
            self._rails = number_rails(
                rdma, lambda p: ports.is_up(p) or self.expected.knows(p.key), self._setting.rails
            )

    def tick(self, now: Moment) -> None:
        """Ends what only time ends. Call it often, and after changing the jobs."""
        with self._clerk.batch(now.unix_s):
            if self._log.state is SourceState.OK:
                self._incidents.close_bursts(now.monotonic_s)
            self.ledger.expire(now.unix_s)

    def rebooted(self, now: Moment) -> None:
        self.ledger.rebooted(now.unix_s)
        for key in list(self.expected.remembered.notes):
            rules.reset(notes := self._examiner.track(key).notes)
            self.expected.keep(key, notes)

    def set_maintenance(self, maintenance: Notice | None) -> None:
        self.maintenance, self._examiner.counting = maintenance, maintenance is None
        self._examiner.start_afresh()

    def ack(self, identity: str, ack: Notice, now: Moment) -> bool:
        if entry := self.ledger.entries.get(identity):
            with self._clerk.batch(now.unix_s):
                self.ledger.ack(entry, ack, now.unix_s)
        return entry is not None

    def clear(self, identity: str, by: str, now: Moment, forget: bool = False) -> bool:
        """An operator's word. With `forget`, it also ends the expectation that the fault fell short of."""
        entry = self.ledger.entries.get(identity)
        if entry is None:
            return False
        key, code = entry.device_key, entry.fault.code
        self._incidents.forget(key, code)
        (track := self._examiner.track(key)).forget(code)
        if forget:
            track.notes.marks.pop(code, None)
        self.expected.keep(key, track.notes)
        if forget and code in ports.DOWN_CODES:
            self.expected.declare_unused(key)
        elif forget:
            missing = (d for s in self._survey.sources.values() for d in s.devices if d.key in s.missing_for)
            for device in [device for device in missing if key in (device.key, device.pci)]:
                self.expected.forget(device.key)
        # No cure: nothing shows that a reset or a reboot was tried, so a repeat must not ask for repair.
        self.ledger.clear_where(lambda other: other is entry, f"by {by}", now.unix_s)
        return True

    def restore(self, fault: Fault, now: Moment) -> bool:
        """Take back a fault that was lost with the state file. False if it has been cleared since."""
        if any(occurrence(past.fault) == occurrence(fault) for past in self.ledger.history.past):
            return False
        # The key is part of the id, and is not sent. The device may no longer be there.
        keys = (fault.pci, fault.device, *(device.key for device in self.devices()))
        matching = (key for key in keys if fault_id(fault.node, key, fault.code) == fault.id)
        self.ledger.restore(fault, next(matching, fault.pci or fault.device), now.unix_s)
        return True

    def checked(self, gauge: str, label: str, findings: list[Finding], now: Moment) -> None:
        """All that one of a health check's gauges has found of a device or, with no label, of the node."""
        device = next((device for device in self.devices() if device.label == label), None)
        if device or not label:
            with self._clerk.batch(now.unix_s):
                self._clerk.found(
                    self._examiner.subject(device) if device else CHASSIS, f"check/{gauge}", findings
                )

    def prove_link(self, label: str, reason: str, now: Moment) -> None:
        """A new cable owes nothing to the old one's faults and counters. The adapter's own faults stay."""
        for port in (
            device for device in self.devices() if device.label == label and device.kind is Kind.RDMA
        ):
            with self._clerk.batch(now.unix_s):
                self.ledger.replaced({port.key}, now.unix_s, reason)
            self._examiner.track(port.key).start_afresh()
            for source in self._survey.sources.values():
                source.rates.pop(port.key, None)

    def devices(self) -> list[Device]:
        return list(self._survey.devices())

    def view(self, now: Moment) -> NodeView:
        faults_by_key: dict[str, list[Fault]] = defaultdict(list)
        for entry in self.ledger.entries.values():
            faults_by_key[entry.device_key].append(entry.fault)
        sources, views, versions = [], [], {}
        log = self._log_view()
        for name, source in self._survey.sources.items():
            sources.append(summary := self._survey.summary(name, now))
            versions.update(source.versions)
            stale = summary.state in BLIND
            for device in source.devices:
                doubt = summary.detail if stale else source.doubts.get(device.key, "")
                if not doubt and device.kind is Kind.GPU and log.state is not SourceState.OK:
                    doubt = "its Xids cannot be seen without the kernel log"
                own = (fault for key in {device.key, device.pci} for fault in faults_by_key.get(key, ()))
                health = health_of(own, blind=bool(doubt))
                note = doubt or _port_note(device, health)
                losses_ago_s = self._examiner.track(device.key).ages_s(ports.FLAPPING, now.monotonic_s)
                rail = self._rails.get(device.key)
                views.append(DeviceView(device, health, note, rail, stale, losses_ago_s))
        sources.append(log)
        views.sort(key=lambda view: (_KIND_ORDER[view.device.kind], natural(view.device.label)))
        faults = self.ledger.faults
        blind = (
            any(source.state in BLIND for source in sources)
            or any(view.health is Health.UNKNOWN for view in views)
            or any(fault.code == common.NOT_PROBED.code for fault in faults)
        )
        health = health_of(faults, blind)
        return NodeView(
            health,
            faults,
            views,
            sources,
            versions,
            self.jobs.running(),
            self.maintenance,
            self._survey.functions,
        )

    def _log_view(self) -> SourceView:
        lost = self._clerk.entry(KERNEL_LOG, host.LOG_LOST.code)
        if lost and self._log.state is SourceState.OK:
            detail = f"records were overwritten before they were read; this ends {lost.fault.clears}"
            return SourceView(KERNEL_LOG, SourceState.STALE, detail)
        return self._log

    def _remap_is_read(self, key: str) -> bool:
        sources = (
            source for source in self._survey.sources.values() if source.sample.state is SourceState.OK
        )
        return any(d.key == key and "remap_failed" in d.values for source in sources for d in source.devices)


def _port_note(device: Device, health: Health) -> str:
    """The state must come first: `wire.meanings.port_state` reads it."""
    unused = device.state and not ports.is_up(device) and health is Health.HEALTHY
    return f"{device.state}, unused" if unused and device.kind is Kind.RDMA else device.state
