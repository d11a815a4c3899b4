"""The node under Railwatch's own names. None is also the monitor's, so scraping both doubles no sum.

A reading's metric follows from its name, which ends in its unit. So a new reading needs nothing here.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from railwatch import __version__
from railwatch.devices import ports
from railwatch.faults.model import Health
from railwatch.node.mounts import MOUNTS
from railwatch.node.sources import PCI
from railwatch.node.view import DeviceView, NodeView
from railwatch.readings import ACCELERATORS, Kind, MountState, SourceState
from railwatch_agent.metrics.scrape import Family, Labels, Scrape, SeriesTable

# The end of a reading's name, that of its metric, and the factor to base units. The first match applies.
_UNITS = (
    ("_percent", "_ratio", 0.01),
    ("_c", "_celsius", 1),
    ("_w", "_watts", 1),
    ("_mhz", "_hertz", 1e6),
    ("_gbit_per_s", "_bytes_per_second", 1e9 / 8),
    ("_per_s", "_per_second", 1),
    ("_s", "_seconds", 1),
    ("_ns_total", "_seconds_total", 1e-9),
    ("_j_total", "_joules_total", 1),
    ("_lifetime", "_lifetime_total", 1),
    ("", "", 1),
)
_GROUPS = dict.fromkeys(ACCELERATORS, "accelerator") | {
    Kind.RDMA: "nic",
    Kind.ETHERNET: "nic",
    Kind.HOST: "host",
}
_IDENTITY = ("model", "serial", "uuid", "firmware")

_INFO = Family("railwatch_agent_info", "Always 1. The labels are the versions of the agent and the drivers.")
_HEALTH = Family("railwatch_agent_health", "1 for the node's current health.")
_DRAIN = Family("railwatch_agent_drain", "1 if the node should be drained.")
_MAINTENANCE = Family("railwatch_agent_maintenance", "1 if the node is in maintenance.")
_FAULTS = Family("railwatch_agent_faults", "The number of open faults.")
_FAULT = Family("railwatch_agent_fault", "1 for each open fault.")
_COLLECTOR = Family("railwatch_agent_collector_state", "1 for the collector's current state.")
_DEPENDENCY = Family(
    "railwatch_agent_dependency_state", "1 for the state of a file server, check or service."
)
_DEVICE_INFO = Family("railwatch_agent_device_info", "Always 1. The labels identify the device.")
_DEVICE_HEALTH = Family("railwatch_agent_device_health", "1 for the device's current health.")
_NIC_UP = Family("railwatch_nic_up", "1 if the port is up.")
_JOB_SHARE = Family("railwatch_job_accelerator_ratio", "The job's share of the device: 1/N for N jobs on it.")
_JOB_MEMORY = Family("railwatch_job_memory_used_bytes", "The device's memory that the job's processes use.")
_MOUNT = Family("railwatch_mount_state", "1 for the file system's current state.")
_MOUNT_BYTES = Family("railwatch_mount_space_used_ratio", "The share of the file system's space in use.")
_MOUNT_INODES = Family("railwatch_mount_inodes_used_ratio", "The share of the file system's inodes in use.")
_MOUNT_FREE = Family("railwatch_mount_free_bytes", "The file system's free space.")


class NamedJob(NamedTuple):
    id: str
    user: str
    memory_bytes: int | None
    # Only of a pod, whose user is its namespace.
    pod: str = ""
    container: str = ""


def joined(names: Iterable[str]) -> str:
    """Several jobs share one series: a series for each would count the device twice in a sum."""
    return ",".join(sorted(set(names) - {""}))


@functools.cache
def metric_of(group: str, reading: str) -> tuple[Family, float]:
    old, new, factor = next(row for row in _UNITS if reading.endswith(row[0]))
    name = f"railwatch_{group}_{reading.removesuffix(old)}{new}"
    return Family(name, f"The reading {reading}, in base units.", name.endswith("_total")), factor


def _readings(group: str, values: Mapping[str, float]) -> Iterator[tuple[Family, float]]:
    for reading, value in values.items():
        family, factor = metric_of(group, reading)
        # Without the rounding, 57% would be 0.5700000000000001.
        yield family, value if factor == 1 else round(value * factor, 9)


def add(table: SeriesTable, scrape: Scrape, jobs: Mapping[str, Sequence[NamedJob]]) -> None:
    """`jobs` is by device key."""
    view = scrape.view
    node = {"node": scrape.node}
    _add_health(table, node, view)
    for each in view.devices:
        _add_device(table, node, each, jobs.get(each.device.key, ()))
    current = {source.name for source in view.sources if source.state is SourceState.OK}
    if PCI in current:
        labels = {each.device.pci: each.device.label for each in reversed(view.devices)}
        for function in view.functions:
            place = node | {"pci": function.address, "device": labels.get(function.address, "")}
            table.add(place, _readings("pcie", function.values))
    if MOUNTS in current:
        _add_mounts(table, node, view)


def _add_health(table: SeriesTable, node: dict[str, str], view: NodeView) -> None:
    table.add(node | view.versions | {"version": __version__}, [(_INFO, 1)])
    table.add(node | {"health": view.health}, [(_HEALTH, 1)])
    drains = any(fault.drains for fault in view.faults)
    drain = drains if drains or view.health is not Health.UNKNOWN else None
    table.add(node, [(_DRAIN, drain), (_MAINTENANCE, bool(view.maintenance)), (_FAULTS, len(view.faults))])
    for fault in view.faults:
        labels = {
            "device": fault.device,
            "code": fault.code,
            "severity": fault.severity,
            "state": fault.state,
        }
        table.add(node | labels | {"acked": "true" if fault.ack else "false"}, [(_FAULT, 1)])
    for source in view.sources:
        table.add(node | {"collector": source.name, "state": source.state}, [(_COLLECTOR, 1)])
    for each in view.dependencies:
        table.add(node | {"kind": each.kind, "name": each.name, "state": each.state}, [(_DEPENDENCY, 1)])


def _add_device(table: SeriesTable, node: dict[str, str], view: DeviceView, jobs: Sequence[NamedJob]) -> None:
    device = view.device
    place = node | {"device": device.label, "kind": device.kind}
    identity = {name: device.info.get(name, "") for name in _IDENTITY}
    identity |= {
        "collector": view.source,
        "pci": device.pci,
        "rail": "" if view.rail is None else str(view.rail),
    }
    table.add(place | identity, [(_DEVICE_INFO, 1)])
    table.add(place | {"health": view.health}, [(_DEVICE_HEALTH, 1)])
    group = _GROUPS[device.kind]
    if group == "nic" and device.state:
        table.add(place, [(_NIC_UP, ports.is_up(device))])
    readings = list(_readings(group, device.values))
    owners: Labels = {
        "job_id": joined(job.id for job in jobs),
        "user": joined(job.user for job in jobs),
        "pod": joined(job.pod for job in jobs),
    }
    table.add({**place, **owners}, (each for each in readings if not each[0].is_counter))
    # A new label starts a new series, and `increase` would miss the errors that ended a job.
    table.add(place, (each for each in readings if each[0].is_counter))
    for job in jobs:
        values = [(_JOB_SHARE, 1 / len(jobs)), (_JOB_MEMORY, job.memory_bytes)]
        table.add(place | {"job_id": job.id, "user": job.user, "pod": job.pod}, values)


def _add_mounts(table: SeriesTable, node: dict[str, str], view: NodeView) -> None:
    for mount in view.mounts:
        place = node | {"mountpoint": mount.point, "fstype": mount.fs_type}
        table.add(place | {"state": mount.state}, [(_MOUNT, 1)])
        if mount.state is not MountState.ANSWERS:
            continue
        if mount.bytes_percent is not None:
            table.add(place, [(_MOUNT_BYTES, mount.bytes_percent / 100), (_MOUNT_FREE, mount.free_bytes)])
        if mount.inodes_percent is not None:
            table.add(place, [(_MOUNT_INODES, mount.inodes_percent / 100)])
