"""Takes one node's samples and log lines, and gives its health. The agent and `scan` both run this."""

import math
from collections import defaultdict

from railwatch.devices import common, ports, registry
from railwatch.devices.host import kernel
from railwatch.faults import check_rules
from railwatch.faults.ledger import Ledger, fault_id
from railwatch.faults.log_match import Effect, LogMatch
from railwatch.faults.model import Fault, Health, Notice, health_of
from railwatch.faults.parts import Ending, serial_of
from railwatch.faults.rules import Finding, Subject
from railwatch.node import dependencies
from railwatch.node.corrected_errors import CorrectedErrors, StoredErrors
from railwatch.node.driver_events import DriverEvents
from railwatch.node.evaluator import DeviceEvaluator
from railwatch.node.expected_devices import ExpectedDevices
from railwatch.node.hourly_stats import HourlyStats
from railwatch.node.job_registry import JobRegistry
from railwatch.node.log_bursts import AwaitingLine, LogBursts
from railwatch.node.neighbors import Neighbors, StoredNeighbors
from railwatch.node.nic_log import NicLog
from railwatch.node.parts import PartFinder
from railwatch.node.pods import PodMemory
from railwatch.node.policy import FaultPolicy
from railwatch.node.settings import NodeSettings
from railwatch.node.sources import CHASSIS, UNREADABLE_STATES, Sources
from railwatch.node.view import DeviceView, Moment, NodeView, SourceView
from railwatch.readings import ACCELERATORS, Device, Kind, Sample, SourceState
from railwatch.util.names import natural
from railwatch.wire.faults import occurrence

KERNEL_LOG = "kernel-log"
_LOG_SUBJECT = Subject(KERNEL_LOG, KERNEL_LOG)
_KIND_ORDER = {kind: position for position, kind in enumerate(Kind)}


class NodeWatch:
    """The health of one node. The caller stores the ledger, the expected devices and the jobs."""

    def __init__(
        self, settings: NodeSettings, ledger: Ledger, expected: ExpectedDevices, jobs: JobRegistry
    ) -> None:
        self.ledger = ledger
        self.expected = expected
        self.jobs = jobs
        self.maintenance: Notice | None = None
        self._settings = settings
        self._sources = Sources(settings, expected)
        self._policy = FaultPolicy(settings.node, ledger, settings.rules, jobs, settings.simulated)
        self._bursts = LogBursts(self._policy, self._sources)
        self._nic_log = NicLog(settings)
        self._parts = PartFinder(self._sources, expected, ledger)
        self.corrected_errors = CorrectedErrors(StoredErrors())
        self.neighbors = Neighbors(StoredNeighbors())
        self.pods = PodMemory()
        self._evaluator = DeviceEvaluator(
            settings, self._sources, expected, self._policy, self._bursts, self.neighbors
        )
        self._events = DriverEvents(self._bursts, expected, lambda key: self._evaluator.tracker(key).notes)
        self._log = SourceView(KERNEL_LOG, SourceState.STALE, "not read yet")
        # By device key.
        self._hourly: dict[str, HourlyStats] = {}

    def log_state(self, state: SourceState, detail: str = "") -> None:
        self._log = SourceView(KERNEL_LOG, state, detail)

    def log_line(self, message: str, now: Moment, age_s: float = 0.0, stamp_s: float | None = None) -> bool:
        """Returns whether a rule matched the line. `stamp_s` is a saved log's own time for it."""
        match = self._bursts.read(message)
        if match is None:
            return False
        if stamp_s is None:
            stamp_s = now.monotonic_s - age_s
        with self._policy.batch(now.unix_s):
            if self._events.line_read(match, now, stamp_s, is_backlog=self._log.state is not SourceState.OK):
                self._bursts.add_details(match, message, age_s, stamp_s)
                return True
            for line in self._nic_log.judge(match, message, stamp_s):
                self._bursts.record(line.match, line.message, age_s, stamp_s)
        # That an interface was set up is no sign of a kernel log, and changes no fault.
        return match.effect is not Effect.OPENS

    @property
    def awaiting(self) -> list[AwaitingLine]:
        return self._bursts.awaiting

    @property
    def last_events(self) -> dict[str, int]:
        """By PCI address, the number of the driver's latest error, such as an Xid."""
        return self._events.latest

    def resume_log(self, awaiting: list[AwaitingLine], now: Moment) -> None:
        """Takes back the lines that an earlier agent had not yet judged."""
        with self._policy.batch(now.unix_s):
            for line in awaiting:
                age_s = max(0.0, now.unix_s - line.at_unix_s)
                match = LogMatch(line.where, line.rule, Effect.AWAITS, causes_on=line.causes_on)
                self._bursts.record(match, line.message, age_s, now.monotonic_s - age_s)

    def log_gap(self, records: int, now: Moment) -> None:
        evidence = f"records lost from the kernel's ring buffer: {records:,}"
        with self._policy.batch(now.unix_s):
            self._policy.found(_LOG_SUBJECT, KERNEL_LOG, [Finding(kernel.LOG_LOST, evidence)])

    def log_ended(self, now: Moment) -> None:
        with self._policy.batch(now.unix_s):
            self._bursts.close_bursts(math.inf)

    def sample(self, name: str, sample: Sample, now: Moment) -> None:
        vendor = registry.vendor_of(name)
        if vendor:
            self._sources.make_labels_unique(name, sample.devices)
        self.jobs.observe(sample.devices, now.unix_s)
        self._parts.sampled(sample)
        with self._policy.batch(now.unix_s):
            if vendor:
                # Before the readings, since an event can explain them.
                self._events.sampled(vendor, sample.events, now)
                self._events.count_due(now, log_has_failed=self._log.state is SourceState.FAILED)
            self._evaluator.evaluate(name, sample, now)
            self._parts.complete()
        self._count_errors(sample, now)
        for device in sample.devices:
            if device.kind in ACCELERATORS or device.kind is Kind.RDMA:
                if device.key not in self._hourly:
                    self._hourly[device.key] = HourlyStats(vendor)
                self._hourly[device.key].add_to(device, now.monotonic_s)

    def _count_errors(self, sample: Sample, now: Moment) -> None:
        counting = self._evaluator.counting
        observe = self.corrected_errors.observe
        for device in sample.devices:
            if not device.trouble:
                observe(device.key, device.label, serial_of(device.info), device.values, now.unix_s, counting)
        # A card's functions share its link and its port, so only the first counts.
        cards = {function.address[:-2]: function for function in reversed(sample.functions)}
        for card, function in cards.items():
            label = self._sources.subject_at(function.address).label
            observe(card, label, None, function.values, now.unix_s, counting)

    def tick(self, now: Moment) -> None:
        """Ends the bursts, holds and faults whose time is up. Call it often, and after changing the jobs."""
        with self._policy.batch(now.unix_s):
            if self._log.state in (SourceState.OK, SourceState.FAILED):
                self._bursts.close_bursts(now.monotonic_s)
            self.ledger.expire(now.unix_s)

    def rebooted(self, now: Moment) -> None:
        self.ledger.rebooted(now.unix_s)
        self.corrected_errors.rebooted()
        for key in list(self.expected.remembered.notes):
            notes = self._evaluator.tracker(key).notes
            notes.unlogged_unix_s = {}
            for vendor in registry.VENDORS:
                if vendor.on_reboot:
                    vendor.on_reboot(notes)
            self.expected.keep(key, notes)

    def set_maintenance(self, maintenance: Notice | None) -> None:
        self.maintenance = maintenance
        self._evaluator.counting = maintenance is None
        self._evaluator.reset_counts()

    def ack(self, identity: str, ack: Notice, now: Moment) -> bool:
        entry = self.ledger.entries.get(identity)
        if entry is None:
            return False
        with self._policy.batch(now.unix_s):
            self.ledger.ack(entry, ack, now.unix_s)
        return True

    def clear(self, identity: str, by: str, now: Moment, forget: bool = False) -> bool:
        """Clears a fault for an operator. With `forget`, the missing device or link is no longer expected."""
        entry = self.ledger.entries.get(identity)
        if entry is None:
            return False
        key = entry.device_key
        code = entry.fault.code
        self._bursts.forget(key, code)
        tracker = self._evaluator.tracker(key)
        tracker.forget(code)
        if forget:
            tracker.notes.marks.pop(code, None)
        self.expected.keep(key, tracker.notes)
        if forget and code in ports.DOWN_CODES:
            self.expected.declare_unused(key)
        elif forget:
            self._forget_if_missing(key)
            self._evaluator.mounts.forget(key)
        # Not a cure: nothing shows that a reset or a reboot was tried, so a repeat must not ask for repair.
        self.ledger.clear(entry, f"by {by}", now.unix_s, Ending.OPERATOR)
        return True

    def _forget_if_missing(self, key: str) -> None:
        for source in self._sources.by_name.values():
            for device in source.devices:
                if device.key in source.missing_for and key in (device.key, device.pci):
                    self.expected.forget(device.key)

    def restore(self, fault: Fault, now: Moment) -> bool:
        """Take back a fault that was lost with the state file. False if it has been cleared since."""
        if any(occurrence(past.fault) == occurrence(fault) for past in self.ledger.history.past):
            return False
        # The key is part of the id, and is not sent. The device may no longer be there.
        keys = (fault.pci, fault.device, *(device.key for device in self.devices()))
        matching = (key for key in keys if fault_id(fault.node, key, fault.code) == fault.id)
        self.ledger.restore(fault, next(matching, fault.pci or fault.device), now.unix_s)
        return True

    def checked(self, metric: str, label: str, findings: list[Finding], now: Moment) -> None:
        """Records all that a health check found by one metric, for a device or, with no label, the node."""
        device = next((device for device in self.devices() if device.label == label), None)
        if label and not device:
            return
        subject = self._evaluator.subject(device) if device else CHASSIS
        with self._policy.batch(now.unix_s):
            self._policy.found(subject, f"check/{metric}", findings)
            settled = check_rules.settled_by(findings)
            for entry in list(self.ledger.entries.values()):
                if entry.device_key == subject.key and entry.fault.code in settled:
                    self.ledger.clear(
                        entry, "a later check confirmed that the part is slow", now.unix_s, Ending.GROUPED
                    )

    def prove_link(self, label: str, reason: str, now: Moment) -> None:
        """Drops the faults and counters of a port's old cable. The adapter's own faults stay."""
        for port in self.devices():
            if port.label != label or port.kind is not Kind.RDMA:
                continue
            with self._policy.batch(now.unix_s):
                self.ledger.replaced({port.key}, now.unix_s, reason)
            self._evaluator.tracker(port.key).reset_counts()
            for source in self._sources.by_name.values():
                source.rates.pop(port.key, None)

    def devices(self) -> list[Device]:
        return list(self._sources.devices())

    def view(self, now: Moment) -> NodeView:
        log = self._log_view()
        sources = [self._sources.summary(name, now) for name in self._sources.by_name]
        devices = self._device_views(sources, log, now)
        sources.append(log)
        versions: dict[str, str] = {}
        for source in self._sources.by_name.values():
            versions |= source.versions
        faults = self.ledger.faults
        unreadable = (
            any(source.state in UNREADABLE_STATES for source in sources)
            or any(device.health is Health.UNKNOWN for device in devices)
            or any(fault.code == common.NOT_PROBED.code for fault in faults)
        )
        return NodeView(
            health_of(faults, unreadable),
            faults,
            devices,
            sources,
            versions,
            self.jobs.running(),
            self.maintenance,
            self._sources.functions,
            self._evaluator.mounts.mounts,
            dependencies=dependencies.of(self._sources, now),
            recoveries=dependencies.recoveries(self.ledger.history.past, now.unix_s),
            registrations=self.jobs.counting(),
            corrected_errors=self.corrected_errors.recent(now.unix_s),
            drives=self._parts.drives(),
            kubelet=self.pods.listing(now.monotonic_s, self._settings.stale_after_s),
        )

    def _device_views(self, summaries: list[SourceView], log: SourceView, now: Moment) -> list[DeviceView]:
        faults_by_key: dict[str, list[Fault]] = defaultdict(list)
        for entry in self.ledger.entries.values():
            faults_by_key[entry.device_key].append(entry.fault)
        views = []
        for summary in summaries:
            source = self._sources.by_name[summary.name]
            vendor = registry.vendor_of(summary.name)
            stale = summary.state in UNREADABLE_STATES
            for device in source.devices:
                why_unknown = summary.detail if stale else source.why_unknown.get(device.key, "")
                if not why_unknown and vendor and vendor.reads_log and log.state is not SourceState.OK:
                    why_unknown = f"{vendor.log_events} cannot be seen without the kernel log"
                # A log line names a device by its address or by its label.
                keys = {device.key, device.pci, device.label}
                own = (fault for key in keys for fault in faults_by_key.get(key, ()))
                health = health_of(own, bool(why_unknown))
                note = why_unknown or _port_note(device, health)
                losses_ago_s = self._evaluator.tracker(device.key).ages_s(ports.FLAPPING, now.monotonic_s)
                rail = self._evaluator.ports.rails.numbers.get(device.key)
                neighbors = self.neighbors.of(device.key)
                views.append(
                    DeviceView(device, health, note, rail, stale, losses_ago_s, summary.name, neighbors)
                )
        return sorted(views, key=lambda view: (_KIND_ORDER[view.device.kind], natural(view.device.label)))

    def _log_view(self) -> SourceView:
        lost = self._policy.entry(KERNEL_LOG, kernel.LOG_LOST.code)
        if lost and self._log.state is SourceState.OK:
            detail = f"records were overwritten before they were read; this clears {lost.fault.clears}"
            return SourceView(KERNEL_LOG, SourceState.STALE, detail)
        return self._log


def _port_note(device: Device, health: Health) -> str:
    """The state must come first: `wire.meanings.port_state` reads it."""
    unused = device.state and not ports.is_up(device) and health is Health.HEALTHY
    return f"{device.state}, unused" if unused and device.kind is Kind.RDMA else device.state
