"""The real hardware, as found under a file-system root."""

import math
import time
from pathlib import Path

from railwatch.config import AgentConfig
from railwatch.errors import RailwatchError
from railwatch.node.sources import PCI
from railwatch.readings import Kind
from railwatch_agent.collectors import ethernet, host, pci, rdma, tpu
from railwatch_agent.collectors.kmsg import Kmsg
from railwatch_agent.collectors.supervisor import VendorSupervisor
from railwatch_agent.collectors.sysfs import read_once
from railwatch_agent.collectors.threaded import Threaded
from railwatch_agent.hardware import Hardware
from railwatch_agent.probes.processes import ProcessLauncher


def real_hardware(root: Path, config: AgentConfig) -> Hardware:
    if not root.is_dir():
        raise RailwatchError(f"--root {root}: not a folder")
    uptime = read_once(root / "proc/uptime").partition(" ")[0]
    return Hardware(
        vendors={
            "nvidia": VendorSupervisor("nvidia", config.vendor_deadline_s, lambda: pci.count(root, Kind.GPU)),
            "ascend": VendorSupervisor("ascend", config.vendor_deadline_s, lambda: pci.count(root, Kind.NPU)),
        },
        passive={
            "tpu": Threaded(tpu.Collector(root, config.tpu_metrics_ports).sample),
            "rdma": Threaded(rdma.Collector(root).sample),
            "ethernet": Threaded(ethernet.Collector(root).sample),
            "host": Threaded(host.Collector(root).sample),
            PCI: Threaded(pci.Collector(root, 10 * config.sample_interval_s).sample),
        },
        kernel_log=Kmsg(root / "dev/kmsg"),
        launcher=ProcessLauncher(config),
        boot_id=read_once(root / "proc/sys/kernel/random/boot_id"),
        booted_monotonic_s=time.monotonic() - float(uptime)
        if uptime.replace(".", "", 1).isdecimal()
        else -math.inf,
        on_bus=lambda address: pci.on_bus(root, address),
    )
