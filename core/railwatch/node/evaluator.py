"""Puts each sample through the checks."""

from collections.abc import Callable, Mapping

from railwatch.devices import common, host, ports, tpu
from railwatch.devices.ascend import rules as ascend_rules
from railwatch.devices.nvidia import rules as nvidia_rules
from railwatch.devices.rates import PortRates
from railwatch.faults.model import Cabling
from railwatch.faults.rules import Finding, Subject
from railwatch.faults.track import DeviceTracker, RuleContext
from railwatch.node.expected_devices import ExpectedDevices
from railwatch.node.log_bursts import LogBursts
from railwatch.node.policy import FaultPolicy
from railwatch.node.setting import NodeSettings
from railwatch.node.sources import BLIND, PCI, Source, Sources
from railwatch.node.view import Moment
from railwatch.readings import ACCELERATORS, Device, Function, Kind, Sample, SourceState, Trouble, TroubleKind
from railwatch.topology.fabric import port_id

_CHECKS: dict[Kind, Mapping[str, Callable[[RuleContext], list[Finding] | None]]] = {
    Kind.GPU: nvidia_rules.CHECKS,
    Kind.NPU: ascend_rules.CHECKS,
    Kind.TPU: tpu.CHECKS,
    Kind.RDMA: ports.CHECKS,
    Kind.HOST: host.CHECKS,
}
# Readings that carry a verdict. A device that fails one cannot be called healthy.
_VITAL = (
    *("recovery_action", "ecc_uncorrected_total", "remap_failed", "nvlinks_up", "fabric_state"),
    *("vendor_health", "error_codes", "state"),
)
_SOURCE_OF = {Kind.GPU: "nvidia", Kind.NPU: "ascend", Kind.TPU: "tpu", Kind.RDMA: "rdma"}
_WITH_PORTS = (Kind.RDMA, Kind.ETHERNET, Kind.NPU)
_SAMPLES_TO_SETTLE = 3
_UNDER_LOAD_PERCENT = 50
CHASSIS = Subject("chassis", "chassis")


class DeviceEvaluator:
    def __init__(
        self,
        setting: NodeSettings,
        survey: Sources,
        memory: ExpectedDevices,
        clerk: FaultPolicy,
        incidents: LogBursts,
    ) -> None:
        self._setting, self._survey, self._memory = setting, survey, memory
        self._clerk, self._incidents = clerk, incidents
        self._tracks: dict[str, DeviceTracker] = {}
        # While someone works on the node, links and counters do things that are nobody's fault.
        self.counting = True

    def track(self, key: str) -> DeviceTracker:
        if key not in self._tracks:
            self._tracks[key] = DeviceTracker(self._setting.rules, self._memory.notes(key))
        return self._tracks[key]

    def start_afresh(self) -> None:
        for track in self._tracks.values():
            track.start_afresh()

    def examine(self, name: str, sample: Sample, now: Moment) -> None:
        source = self._survey.sources[name]
        source.sample, source.monotonic_s = sample, now.monotonic_s
        source.versions = sample.versions or source.versions
        if sample.state in BLIND:
            self._examine_failure(name, now)
        elif name == PCI:
            self._examine_bus(now)
        else:
            self._examine_devices(name, now)

    def _examine_failure(self, name: str, now: Moment) -> None:
        """A source that has failed may still know what it is stuck on."""
        source = self._survey.sources[name]
        troubles = {device.label: device.trouble for device in source.sample.devices}
        for device in source.devices:
            if trouble := troubles.pop(device.label, None):
                self._judge_trouble(name, self.subject(device), trouble)
        trouble = source.sample.trouble or next(iter(troubles.values()), None)
        if trouble and not (trouble.kind is TroubleKind.NO_DRIVER and self._survey.just_booted(now)):
            self._judge_trouble(name, Subject(name, f"{name}-driver"), trouble)

    def _examine_devices(self, name: str, now: Moment) -> None:
        source, ledger = self._survey.sources[name], self._clerk.ledger
        listed = source.sample.devices
        for device in self._memory.replacements(listed):
            ledger.replaced({device.key, device.pci}, now.unix_s)
            self._memory.forget(device.key)
            self._tracks.pop(device.key, None)
        missing = self._memory.observe(name, listed)
        source.devices, source.doubts = [*listed, *missing], {}
        keys = {CHASSIS.key, *(device.key for device in source.devices)}
        ledger.clear_where(
            lambda entry: entry.check.startswith(f"{name}/") and entry.device_key not in keys,
            "seen good again, or no longer expected",
            now.unix_s,
        )
        source.up_for = {d.key: source.up_for.get(d.key, 0) + 1 for d in listed if ports.is_up(d)}
        source.missing_for = {device.key: source.missing_for.get(device.key, 0) + 1 for device in missing}
        source.rates = {
            d.key: source.rates.get(d.key) or PortRates() for d in listed if d.kind in _WITH_PORTS
        }
        peers = [device for device in listed if not device.trouble]
        for device in listed:
            self._judge_listed(name, device, peers, now)
        for device in missing:
            self._judge_missing(name, device, now)
        if peers and peers[0].kind is Kind.GPU:
            (track := self.track(CHASSIS.key)).advance(now.monotonic_s, {})
            self._clerk.found(CHASSIS, f"{name}/chassis", nvidia_rules.check_chassis(peers, track))
        if name in (_SOURCE_OF[kind] for kind in ACCELERATORS):
            self._judge_count(now)

    def _judge_trouble(self, name: str, subject: Subject, trouble: Trouble) -> None:
        """One trouble after another is not a recovery, so each kind stands until the device answers."""
        self._clerk.found(subject, f"{name}/answers/{trouble.kind}", common.check_trouble(trouble))

    def _judge_listed(self, name: str, device: Device, peers: list[Device], now: Moment) -> None:
        source, subject, clerk = self._survey.sources[name], self.subject(device), self._clerk
        entries = clerk.ledger.entries.values()
        if any(e.device_key in (device.key, device.pci) and e.fault.device != device.label for e in entries):
            clerk.ledger.relabel(subject)
            clerk.ledger.relabel(self._survey.subject_at(device.pci))
        track = self.track(device.key)
        if device.kind is Kind.GPU:
            self._incidents.compare_with_driver(device)
        if device.trouble:
            source.doubts[device.key] = device.trouble.detail
            self._judge_trouble(name, subject, device.trouble)
            return
        clerk.ledger.clear_where(
            lambda entry: entry.device_key == device.key and entry.check.startswith(f"{name}/answers"),
            "it answers again",
            now.unix_s,
        )
        if failed := next((reading for reading in _VITAL if reading in device.failed), None):
            source.doubts[device.key] = f"cannot read {failed}: {device.failed[failed]}"
        if device.key in source.rates:
            source.rates[device.key].add_to(device, now.monotonic_s)
        if not self.counting:
            track.start_afresh()
        up = ports.is_up(device)
        track.advance(
            now.monotonic_s, device.values | {"up": up, "down": not up} if device.state else device.values
        )

        if device.kind in (Kind.RDMA, Kind.ETHERNET):
            clerk.found(subject, f"{name}/link", self._check_link(source, device, now))
        setting, booting = self._setting, self._survey.just_booted(now)
        look = RuleContext(
            device, track, peers, self._survey.functions, now.unix_s, booting, setting.levels, setting.nvlinks
        )
        for check, function in _CHECKS.get(device.kind, {}).items():
            clerk.found(subject, f"{name}/{check}", function(look))
        self._memory.keep(device.key, track.notes)

    def _check_link(self, source: Source, port: Device, now: Moment) -> list[Finding] | None:
        if not port.state:
            return None
        if ports.is_up(port):
            self._incidents.explanations.pop(port.pci, None)
            return [] if source.up_for[port.key] >= _SAMPLES_TO_SETTLE else None
        why_in_use = self._why_in_use(port, source.devices)
        if why_in_use and self._is_booting(port, now):
            source.doubts[port.key] = "waiting for the link after boot"
            return None
        if why_in_use and (line := self._incidents.explanations.get(port.pci)):
            why_in_use += f"; the kernel logged: {line}"
        return ports.check_port(port, why_in_use)

    def _why_in_use(self, port: Device, siblings: list[Device]) -> str:
        if port.kind is Kind.ETHERNET and self._carries_rdma(port):
            return ""
        if port.kind is Kind.RDMA and port.label in self._setting.rails:
            return "the config names it as a rail"
        if self._memory.knows(port.key):
            return "it has been up before"
        if port.key not in self._memory.remembered.unused and ports.siblings_say_in_use(port, siblings):
            return "most ports like it are up"
        return ""

    def _carries_rdma(self, interface: Device) -> bool:
        """The RDMA port's fault speaks for the cable that they share."""
        return any(
            device.kind is Kind.RDMA
            and (device.info.get("netdev") == interface.label or (device.pci and device.pci == interface.pci))
            for device in self._survey.devices()
        )

    def _judge_missing(self, name: str, device: Device, now: Moment) -> None:
        source, track = self._survey.sources[name], self.track(device.key)
        source.doubts[device.key] = "its driver does not list it"
        if source.missing_for[device.key] == 1:
            track.start_afresh()
        if source.missing_for[device.key] < _SAMPLES_TO_SETTLE or self._is_booting(device, now):
            return
        on_bus = self._setting.on_bus(device.pci) if device.pci else None
        # Without the bus to ask, only a driver that still lists the others shows that this one is gone.
        if on_bus is False or (on_bus is None and source.sample.devices):
            where = "its driver's list" if on_bus is None else "the PCI bus"
            check, finding = "lost", Finding(common.LOST, f"{device.label} was here, and has left {where}")
        else:
            track.advance(now.monotonic_s, {})
            rule, others_work = common.UNLISTED, any(not other.trouble for other in source.sample.devices)
            spell_s = track.spell_s(rule, others_work)
            rule = common.proven(rule) if spell_s is not None and track.has_lasted(rule, spell_s) else rule
            check, finding = "unlisted", Finding(rule, f"{device.label} was listed before")
        self._clerk.found(self.subject(device), f"{name}/answers/{check}", [finding])

    def _is_booting(self, device: Device, now: Moment) -> bool:
        return self._survey.just_booted(now) and not self._memory.seen_this_boot(device.key)

    def _judge_count(self, now: Moment) -> None:
        """A device that is known to be missing has its own fault, and so is counted."""
        sources, expected = self._survey.sources, self._setting.accelerators
        states = [
            sources[name].sample.state for kind in ACCELERATORS if (name := _SOURCE_OF[kind]) in sources
        ]
        if any(state in BLIND for state in states) or self._survey.just_booted(now):
            return
        count = sum(device.kind in ACCELERATORS for device in self._survey.devices())
        findings = [Finding(common.TOO_FEW, f"it has {count}, and the config expects {expected}")]
        self._clerk.found(CHASSIS, "count", findings if count < expected else [])

    def _examine_bus(self, now: Moment) -> None:
        survey, clerk = self._survey, self._clerk
        survey.learn_paths()
        addresses = {function.address for function in survey.functions}
        clerk.ledger.clear_where(
            lambda entry: entry.check.startswith(f"{PCI}/") and entry.device_key not in addresses,
            "it has left the bus",
            now.unix_s,
        )
        at = {device.pci: device for device in survey.devices()}
        cards = set()
        for function in survey.functions:
            subject = survey.subject_at(function.address)
            # A card's functions share its link and its port.
            if function.address[:-2] not in cards:
                cards.add(function.address[:-2])
                self._judge_card(subject, function, at.get(function.address), now)
            clerk.found(subject, f"{PCI}/probed", self._check_probed(function, at, now))

    def _judge_card(self, subject: Subject, function: Function, device: Device | None, now: Moment) -> None:
        clerk, track = self._clerk, self.track(f"{PCI}/{function.address}")
        if not self.counting:
            track.start_afresh()
        track.advance(now.monotonic_s, function.values)
        clerk.found(subject, f"{PCI}/aer", host.check_aer(track))
        busy = device and device.values.get("utilisation_percent", 0) >= _UNDER_LOAD_PERCENT
        awake = bool(device and (busy or ports.is_up(device)))
        standing = clerk.entry(subject.key, host.LINK.code) is not None
        clerk.found(subject, f"{PCI}/link", host.check_link(function, track, awake, standing))

    def _check_probed(self, function: Function, at: dict[str, Device], now: Moment) -> list[Finding] | None:
        source = self._survey.sources.get(_SOURCE_OF[function.kind]) if function.kind else None
        if source is None or function.kind is Kind.TPU:
            return []
        # A device that is too sick to give its address may be this one, and has its own fault.
        nameless = any(not device.pci for device in source.devices if device.kind in ACCELERATORS)
        unread = source.sample.state is not SourceState.OK and function.kind is not Kind.RDMA
        if unread or nameless or source.monotonic_s is None or self._survey.just_booted(now):
            return None
        return common.check_probed(function, self._survey.functions, at)

    def subject(self, device: Device) -> Subject:
        cabling = Cabling(port_id(device.label, device.info)) if device.kind is Kind.RDMA else None
        traced = cabling.traced(self._setting.node, self._setting.fabric) if cabling else None
        return Subject(device.key, device.label, device.pci, traced)
