"""The real hardware, as found under a file system root."""

import functools
import importlib
import math
import time
from pathlib import Path

from railwatch.config import AgentConfig
from railwatch.devices import registry
from railwatch.devices.host import services, site_checks
from railwatch.devices.unsupported import SOURCE as UNSUPPORTED
from railwatch.errors import RailwatchError
from railwatch.node.mounts import MOUNTS
from railwatch.node.sources import PCI
from railwatch_agent.collectors import ethernet, host, lldp, mounts, pci, rdma, unsupported
from railwatch_agent.collectors.device_files import denied_device_files
from railwatch_agent.collectors.job_processes import JobProcesses
from railwatch_agent.collectors.kmsg import Kmsg
from railwatch_agent.collectors.services import Services
from railwatch_agent.collectors.site_checks import SiteChecks
from railwatch_agent.collectors.supervisor import VendorSupervisor
from railwatch_agent.collectors.sysfs import read_once
from railwatch_agent.collectors.threaded import Threaded
from railwatch_agent.hardware import Hardware
from railwatch_agent.probes.processes import ProcessLauncher


def real_hardware(root: Path, config: AgentConfig, once: bool = False) -> Hardware:
    """With `once`, each source is sampled only once."""
    if not root.is_dir():
        raise RailwatchError(f"--root {root}: not a folder")
    supervised = {}
    passive = {}
    with_extras = config.metrics is not None and config.metrics_dcgm_names
    for vendor in registry.VENDORS:
        if vendor.uses_library:
            count_on_bus = functools.partial(pci.count, root, vendor.source)
            supervised[vendor.source] = VendorSupervisor(
                vendor, config.vendor_deadline_s, count_on_bus, with_extras
            )
        else:
            module = importlib.import_module(f"railwatch_agent.collectors.{vendor.source}")
            passive[vendor.source] = Threaded(module.Collector(root, config).sample)
    passive["rdma"] = Threaded(rdma.Collector(root, config.ignored_ports).sample)
    passive["ethernet"] = Threaded(ethernet.Collector(root, config.ignored_ports).sample)
    passive["host"] = Threaded(host.Collector(root).sample)
    passive[MOUNTS] = mounts.Source(root, config, once)
    passive[PCI] = Threaded(pci.Collector(root, 10 * config.sample_interval_s).sample)
    passive[UNSUPPORTED] = Threaded(unsupported.Collector(root, config.ignored_accelerators).sample)
    booted_monotonic_s = _booted_monotonic_s(root)
    return Hardware(
        vendors=supervised,
        passive=passive,
        kernel_log=Kmsg(root / "dev/kmsg"),
        launcher=ProcessLauncher(config),
        boot_id=read_once(root / "proc/sys/kernel/random/boot_id"),
        booted_monotonic_s=booted_monotonic_s,
        denied_device_files=functools.partial(denied_device_files, root),
        slurm_job_of=functools.partial(_slurm_job_of, root),
        scan_jobs=JobProcesses(root).scan,
        on_bus=functools.partial(pci.on_bus, root),
        is_foreign=functools.partial(pci.is_foreign, root),
        is_virtual_function=functools.partial(pci.is_virtual_function, root),
        neighbors=Threaded(lldp.Collector(root).sample),
        scheduled={
            services.SOURCE: Services(root, config),
            site_checks.SOURCE: SiteChecks(config.site_checks, booted_monotonic_s),
        },
    )


def _slurm_job_of(root: Path, pid: int) -> str:
    from railwatch.node.device_jobs import slurm_job

    try:
        return slurm_job((root / f"proc/{pid}/cgroup").read_text(errors="replace"))
    except OSError:
        return ""


def _booted_monotonic_s(root: Path) -> float:
    """If the uptime cannot be read, the node counts as having booted long ago."""
    uptime = read_once(root / "proc/uptime").partition(" ")[0]
    if not uptime.replace(".", "", 1).isdecimal():
        return -math.inf
    return time.monotonic() - float(uptime)
