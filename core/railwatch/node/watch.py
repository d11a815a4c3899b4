"""Applies the rules to one node's samples and log lines. The agent and `scan` both run this."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from railwatch.faults import ascend, devices, nvidia, ports
from railwatch.faults.ledger import Ledger, fault_id
from railwatch.faults.model import Fault, Health, Severity, health_of
from railwatch.faults.rules import Clearing, Finding, Subject
from railwatch.names import natural
from railwatch.node.memory import DeviceMemory
from railwatch.node.rails import number_rails
from railwatch.node.rates import PortRates
from railwatch.node.view import DeviceView, Moment, NodeView, SourceView
from railwatch.readings import Device, Kind, Sample, SourceState, Trouble

KERNEL_LOG = "kernel-log"

# Drivers load and links train well after the agent has started.
_BOOT_GRACE_S = 180.0
_OLD_LINE_S = 2 * 3600.0
_SAMPLES_TO_SETTLE = 3
# Readings that carry a verdict. A device that fails one cannot be called healthy.
_VITAL = ("recovery_action", "ecc_uncorrected_total", "vendor_health", "error_codes", "state")
_KIND_ORDER = {kind: order for order, kind in enumerate(Kind)}
_PORT_KINDS = (Kind.RDMA, Kind.ETHERNET)


@dataclass(frozen=True)
class Setting:
    """What a watch needs to know of its node, besides samples."""

    node: str
    sources: Sequence[str]
    stale_after_s: float
    # Whether a PCI address is on the bus; None if the bus cannot be read.
    on_bus: Callable[[str], bool | None]
    booted_monotonic_s: float = -float("inf")
    rails: Sequence[str] = ()
    simulated: bool = False


@dataclass
class _Source:
    sample: Sample = field(default_factory=lambda: Sample(SourceState.STALE, "not read yet"))
    monotonic_s: float | None = None
    # Listed and missing devices. Of a source that has failed, the last ones known.
    devices: list[Device] = field(default_factory=list)
    # By key, why a device's state cannot be judged.
    doubts: dict[str, str] = field(default_factory=dict)
    # By key, for how many samples in a row a device has been up, or missing.
    up_for: dict[str, int] = field(default_factory=dict)
    missing_for: dict[str, int] = field(default_factory=dict)
    rates: dict[str, PortRates] = field(default_factory=dict)


class NodeWatch:
    def __init__(self, setting: Setting, ledger: Ledger, memory: DeviceMemory) -> None:
        self.ledger = ledger
        self.memory = memory
        self._setting = setting
        self._sources = {name: _Source(devices=memory.devices(name)) for name in setting.sources}
        self._log = SourceView(KERNEL_LOG, SourceState.STALE, "not read yet")
        self._log_reader = nvidia.LogReader()
        self._rails: dict[str, int] = {}

    def log_state(self, state: SourceState, detail: str = "") -> None:
        self._log = SourceView(KERNEL_LOG, state, detail)

    def log_line(self, message: str, now: Moment, age_s: float = 0.0) -> bool:
        """Returns whether the line meant anything."""
        found = self._log_reader.read(message)
        if found is None:
            return False
        setting, (rule, evidence) = self._setting, found.finding
        identity = fault_id(setting.node, found.pci, rule.code)
        if found.ends:
            self.ledger.clear_where(lambda entry: entry.fault.id == identity, evidence, now.unix_s)
            return True
        if rule.clearing is Clearing.QUIET and age_s >= rule.quiet_s:
            return False
        if rule.severity is Severity.CRITICAL and rule.clearing is Clearing.REBOOT and age_s > _OLD_LINE_S:
            rule = nvidia.doubted(rule)
        subject = Subject(found.pci, self.memory.label(found.pci) or found.pci, found.pci)
        at_s = now.unix_s - age_s
        self.ledger.report(setting.node, subject, Finding(rule, evidence), at_s, simulated=setting.simulated)
        return True

    def sample(self, name: str, sample: Sample, now: Moment) -> None:
        source = self._sources[name]
        source.sample, source.monotonic_s = sample, now.monotonic_s
        if sample.state in (SourceState.FAILED, SourceState.STALE):
            # A source that has failed may still know what it is stuck on.
            troubles = {device.label: device.trouble for device in sample.devices}
            for device in source.devices:
                if trouble := troubles.pop(device.label, None):
                    self._judge_trouble(name, Subject(device.key, device.label, device.pci), trouble, now)
            if trouble := sample.trouble or next(iter(troubles.values()), None):
                self._judge_trouble(name, Subject(name, f"{name}-driver"), trouble, now)
            return

        missing = self.memory.observe(name, sample.devices)
        source.devices, source.doubts = [*sample.devices, *missing], {}
        keys = {device.key for device in source.devices}
        self.ledger.clear_where(
            lambda entry: entry.check.startswith(f"{name}/") and entry.device_key not in keys,
            "seen good again, or no longer expected",
            now.unix_s,
        )
        source.up_for = {d.key: source.up_for.get(d.key, 0) + 1 for d in sample.devices if ports.is_up(d)}
        source.missing_for = {device.key: source.missing_for.get(device.key, 0) + 1 for device in missing}
        source.rates = {
            d.key: source.rates.get(d.key) or PortRates() for d in sample.devices if d.kind in _PORT_KINDS
        }
        for device in sample.devices:
            self._judge_listed(name, device, now)
        for device in missing:
            self._judge_missing(name, device, now)
        if rdma := [device for device in source.devices if device.kind is Kind.RDMA]:
            self._rails = number_rails(
                rdma, lambda p: ports.is_up(p) or self.memory.knows(p.key), self._setting.rails
            )

    def clear(self, identity: str, by: str, now: Moment) -> bool:
        """An operator's word. It also ends the expectation that a missing device or a down port is there."""
        entry = self.ledger.entries.get(identity)
        if entry is None:
            return False
        if entry.check.endswith("/link"):
            self.memory.declare_unused(entry.device_key)
        elif any(entry.device_key in source.missing_for for source in self._sources.values()):
            self.memory.forget(entry.device_key)
        self.ledger.clear_where(lambda other: other is entry, f"by {by}", now.unix_s)
        return True

    def view(self, now: Moment) -> NodeView:
        faults_by_key: dict[str, list[Fault]] = defaultdict(list)
        for entry in self.ledger.entries.values():
            faults_by_key[entry.device_key].append(entry.fault)
        sources, views, versions = [], [], {}
        for name, source in self._sources.items():
            summary = self._summary(name, source, now)
            sources.append(summary)
            versions.update(source.sample.versions)
            stale = summary.state in (SourceState.FAILED, SourceState.STALE)
            for device in source.devices:
                doubt = summary.detail if stale else source.doubts.get(device.key, "")
                if not doubt and device.kind is Kind.GPU and self._log.state is not SourceState.OK:
                    doubt = "its Xids cannot be seen without the kernel log"
                health = health_of(faults_by_key.get(device.key, ()), blind=bool(doubt))
                note = doubt or _port_note(device, health)
                views.append(DeviceView(device, health, note, self._rails.get(device.key), stale))
        sources.append(self._log)
        views.sort(key=lambda view: (_KIND_ORDER[view.device.kind], natural(view.device.label)))
        blind = any(source.state in (SourceState.FAILED, SourceState.STALE) for source in sources) or any(
            view.health is Health.UNKNOWN for view in views
        )
        faults = self.ledger.faults
        return NodeView(health_of(faults, blind), faults, views, sources, versions)

    def _summary(self, name: str, source: _Source, now: Moment) -> SourceView:
        if (
            source.monotonic_s is not None
            and now.monotonic_s - source.monotonic_s > self._setting.stale_after_s
        ):
            return SourceView(name, SourceState.STALE, "a read has not returned")
        return SourceView(name, source.sample.state, source.sample.detail)

    def _judge(
        self, name: str, subject: Subject, check: str, findings: list[Finding] | None, now: Moment
    ) -> None:
        if findings is not None:
            setting = self._setting
            self.ledger.reconcile(
                setting.node, subject, f"{name}/{check}", findings, now.unix_s, setting.simulated
            )

    def _judge_trouble(self, name: str, subject: Subject, trouble: Trouble, now: Moment) -> None:
        """One trouble after another is not a recovery, so each kind stands until the device answers."""
        self._judge(name, subject, f"answers/{trouble.kind}", devices.check_trouble(trouble), now)

    def _judge_listed(self, name: str, device: Device, now: Moment) -> None:
        source, subject = self._sources[name], Subject(device.key, device.label, device.pci)
        self.ledger.relabel(subject)
        if device.trouble:
            source.doubts[device.key] = device.trouble.detail
            self._judge_trouble(name, subject, device.trouble, now)
            return
        self.ledger.clear_where(
            lambda entry: entry.device_key == device.key and entry.check.startswith(f"{name}/answers"),
            "it answers again",
            now.unix_s,
        )
        if failed := next((reading for reading in _VITAL if reading in device.failed), None):
            source.doubts[device.key] = f"cannot read {failed}: {device.failed[failed]}"
        match device.kind:
            case Kind.GPU:
                self._judge(name, subject, "recovery", nvidia.check_recovery_action(device), now)
            case Kind.NPU:
                self._judge(name, subject, "codes", ascend.check_codes(device), now)
            case Kind.RDMA | Kind.ETHERNET:
                source.rates[device.key].add_to(device, now.monotonic_s)
                self._judge(name, subject, "link", self._check_link(source, device, now), now)

    def _check_link(self, source: _Source, port: Device, now: Moment) -> list[Finding] | None:
        if not port.state:
            return None
        if ports.is_up(port):
            return [] if source.up_for[port.key] >= _SAMPLES_TO_SETTLE else None
        why_in_use = self._why_in_use(port, source.devices)
        if why_in_use and self._is_booting(port, now):
            source.doubts[port.key] = "waiting for the link after boot"
            return None
        return ports.check_port(port, why_in_use)

    def _why_in_use(self, port: Device, siblings: list[Device]) -> str:
        if port.kind is Kind.ETHERNET and self._carries_rdma(port):
            return ""
        if port.kind is Kind.RDMA and port.label in self._setting.rails:
            return "the config names it as a rail"
        if self.memory.knows(port.key):
            return "it has been up before"
        if port.key not in self.memory.remembered.unused and ports.siblings_say_in_use(port, siblings):
            return "most ports like it are up"
        return ""

    def _carries_rdma(self, interface: Device) -> bool:
        """The RDMA port's fault speaks for the cable that they share."""
        return any(
            device.kind is Kind.RDMA
            and (device.info.get("netdev") == interface.label or (device.pci and device.pci == interface.pci))
            for source in self._sources.values()
            for device in source.devices
        )

    def _judge_missing(self, name: str, device: Device, now: Moment) -> None:
        source = self._sources[name]
        source.doubts[device.key] = "its driver does not list it"
        if source.missing_for[device.key] < _SAMPLES_TO_SETTLE or self._is_booting(device, now):
            return
        on_bus = self._setting.on_bus(device.pci) if device.pci else None
        # Without the bus to ask, only a driver that still lists the others shows that this one is gone.
        if on_bus is False or (on_bus is None and source.sample.devices):
            where = "its driver's list" if on_bus is None else "the PCI bus"
            check, finding = "lost", Finding(devices.LOST, f"{device.label} was here, and has left {where}")
        else:
            check, finding = "unlisted", Finding(devices.UNLISTED, f"{device.label} was listed before")
        self._judge(name, Subject(device.key, device.label, device.pci), f"answers/{check}", [finding], now)

    def _is_booting(self, device: Device, now: Moment) -> bool:
        early = now.monotonic_s - self._setting.booted_monotonic_s < _BOOT_GRACE_S
        return early and not self.memory.seen_this_boot(device.key)


def _port_note(device: Device, health: Health) -> str:
    unused = device.state and not ports.is_up(device) and health is Health.HEALTHY
    return f"{device.state}, unused" if unused and device.kind is Kind.RDMA else device.state
