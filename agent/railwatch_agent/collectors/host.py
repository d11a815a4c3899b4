"""The host's own processors and memory, from /proc."""

import re
from pathlib import Path

from railwatch.readings import Device, Kind, Sample, SourceState
from railwatch_agent.collectors.sysfs import Attributes, read_once

_MEMORY = re.compile(r"MemTotal: +(\d+) kB.*MemAvailable: +(\d+) kB", re.DOTALL)


class Collector:
    def __init__(self, root: Path) -> None:
        self._proc = Attributes(root / "proc")
        kernel = read_once(root / "proc/sys/kernel/osrelease")
        self._versions = {"kernel": kernel} if kernel else {}
        self._ticks: tuple[int, int] | None = None

    def sample(self) -> Sample:
        try:
            stat, meminfo = self._proc.text("stat"), self._proc.text("meminfo")
        except FileNotFoundError:
            return Sample(SourceState.ABSENT, "no proc file system")
        host = Device("host", "host", Kind.HOST)
        # user nice system idle iowait irq softirq steal
        ticks = [int(field) for field in stat.split()[1:9]]
        total, idle = sum(ticks), sum(ticks[3:5])
        if self._ticks and total > self._ticks[0]:
            idle_share = (idle - self._ticks[1]) / (total - self._ticks[0])
            host.values["utilisation_percent"] = 100 * (1 - min(1, max(0, idle_share)))
        self._ticks = total, idle
        if memory := _MEMORY.search(meminfo):
            host.values["memory_total_bytes"] = int(memory[1]) * 1024
            host.values["memory_used_bytes"] = (int(memory[1]) - int(memory[2])) * 1024
        return Sample(devices=[host], versions=self._versions)
