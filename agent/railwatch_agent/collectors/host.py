"""The host's own processors and memory, from /proc and EDAC."""

import re
from pathlib import Path

from railwatch.readings import Device, Kind, Sample, SourceState
from railwatch_agent.collectors.sysfs import Attributes, read_once

_IDENTITY = {"model": "product_name", "serial": "product_serial", "firmware": "bios_version"}
_EDAC = "sys/devices/system/edac/mc"
_MEMORY = re.compile(r"MemTotal: +(\d+) kB.*MemAvailable: +(\d+) kB", re.DOTALL)


class Collector:
    """Reports the host as one device, with its CPU load, memory use and ECC counts."""

    def __init__(self, root: Path) -> None:
        self._proc = Attributes(root / "proc")
        kernel = read_once(root / "proc/sys/kernel/osrelease")
        dmi = {name: read_once(root / "sys/class/dmi/id" / file) for name, file in _IDENTITY.items()}
        self._info = {name: text for name, text in dmi.items() if text}
        self._versions = {"kernel": kernel} if kernel else {}
        self._edac = Attributes(root / _EDAC)
        self._controllers = sorted(path.name for path in (root / _EDAC).glob("mc[0-9]*"))
        self._ticks: tuple[int, int] | None = None

    def sample(self) -> Sample:
        try:
            stat = self._proc.text("stat")
            meminfo = self._proc.text("meminfo")
        except FileNotFoundError:
            return Sample(SourceState.ABSENT, "no proc file system")
        host = Device("host", "host", Kind.HOST, info=self._info)
        # user nice system idle iowait irq softirq steal
        ticks = [int(field) for field in stat.split()[1:9]]
        total = sum(ticks)
        idle = sum(ticks[3:5])
        if self._ticks and total > self._ticks[0]:
            idle_share = (idle - self._ticks[1]) / (total - self._ticks[0])
            host.values["utilisation_percent"] = 100 * (1 - min(1, max(0, idle_share)))
        self._ticks = total, idle
        if memory := _MEMORY.search(meminfo):
            host.values["memory_total_bytes"] = int(memory[1]) * 1024
            host.values["memory_used_bytes"] = (int(memory[1]) - int(memory[2])) * 1024
        for reading, name in (("ecc_corrected_total", "ce_count"), ("ecc_uncorrected_total", "ue_count")):
            self._read_edac(host, reading, name)
        return Sample(devices=[host], versions=self._versions)

    def _read_edac(self, host: Device, reading: str, name: str) -> None:
        """Sums all memory controllers or none. A sum that regained one would look like new errors."""
        try:
            if self._controllers:
                host.values[reading] = sum(int(self._edac.text(f"{mc}/{name}")) for mc in self._controllers)
        except (OSError, ValueError):
            host.unsupported.append(reading)
