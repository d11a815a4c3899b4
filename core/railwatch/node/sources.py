"""What each source last said, and so which devices a node has."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from railwatch.devices.rates import PortRates
from railwatch.faults.rules import Subject
from railwatch.node.expected_devices import ExpectedDevices
from railwatch.node.setting import NodeSettings
from railwatch.node.view import Moment, SourceView
from railwatch.readings import Device, Function, Sample, SourceState

PCI = "pci"
BLIND = (SourceState.FAILED, SourceState.STALE)
# Drivers load and links train well after the agent has started.
_BOOT_GRACE_S = 180.0
# Looking again for a library that was absent starts a process, which is slow on a loaded node.
_LOOK_AGAIN_S = 60.0


@dataclass
class Source:
    sample: Sample = field(default_factory=lambda: Sample(SourceState.STALE, "not read yet"))
    monotonic_s: float | None = None
    # Listed and missing devices. Of a source that has failed, the last ones known.
    devices: list[Device] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    # By key, why a device's state cannot be judged.
    doubts: dict[str, str] = field(default_factory=dict)
    # By key, for how many samples in a row a device has been up, or missing.
    up_for: dict[str, int] = field(default_factory=dict)
    missing_for: dict[str, int] = field(default_factory=dict)
    rates: dict[str, PortRates] = field(default_factory=dict)


class Sources:
    def __init__(self, setting: NodeSettings, memory: ExpectedDevices) -> None:
        self.sources = {name: Source(devices=memory.devices(name)) for name in setting.sources}
        self._setting = setting
        # By address. One that has left the bus stays, since its bridge reports the loss afterwards.
        self._paths: dict[str, list[str]] = {}

    @property
    def functions(self) -> list[Function]:
        return self.sources[PCI].sample.functions if PCI in self.sources else []

    def devices(self) -> Iterator[Device]:
        return (device for source in self.sources.values() for device in source.devices)

    def learn_paths(self) -> None:
        self._paths |= {function.address: function.bridges for function in self.functions}

    def subject_at(self, where: str) -> Subject:
        """What a log line or the bus names. A bridge stands for the one card beneath it."""
        if ":" not in where:
            return Subject(where, where)
        beneath = sorted(address for address, bridges in self._paths.items() if where in bridges)
        pci = beneath[0] if len({address[:-2] for address in beneath}) == 1 else where
        return Subject(pci, next((device.label for device in self.devices() if device.pci == pci), pci), pci)

    def just_booted(self, now: Moment) -> bool:
        return now.monotonic_s - self._setting.booted_monotonic_s < _BOOT_GRACE_S

    def summary(self, name: str, now: Moment) -> SourceView:
        source = self.sources[name]
        read_s = source.monotonic_s
        patience_s = self._setting.stale_after_s + _LOOK_AGAIN_S * (source.sample.state is SourceState.ABSENT)
        if read_s is not None and now.monotonic_s - read_s > patience_s:
            return SourceView(name, SourceState.STALE, "a read has not returned")
        return SourceView(name, source.sample.state, source.sample.detail)
