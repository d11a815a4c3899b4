"""A node's view as the messages that it publishes."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import asdict

from railwatch import __version__
from railwatch.devices import registry
from railwatch.node import pcie
from railwatch.node.view import DeviceView, NodeView, Pod
from railwatch.readings import Kind, Mount, SourceState, is_in_mig_mode
from railwatch.util.text import clean
from railwatch.v1 import node_pb2 as pb
from railwatch.wire import enums
from railwatch.wire.faults import notice_message, status_fault_message
from railwatch.wire.parts import part_message

# Keeps a status far below the size that viewers refuse. The alerts carry every fault.
MAX_STATUS_FAULTS = 64
MAX_JOBS = 8
# A node is no witness for a server that it leaves out, which can only prevent a drain. Leaving out another
# dependency or a recovery would mislead the monitor. The config and the history of faults bound those.
_MAX_SERVERS = 48
# Of each file server. An automounter can add one for every user.
_MAX_POINTS = 8
# Our choice: eight GPUs with seven MIG devices each, and as many pods that have ended.
_MAX_PODS = 128
_UNSUPPORTED = pb.Gap(kind=pb.GAP_KIND_UNSUPPORTED)

_BRIEF_READINGS = (
    "temperature_c",
    "utilisation_percent",
    "tx_bytes_per_s",
    "rx_bytes_per_s",
    "rate_gbit_per_s",
    "clock_mhz",
    "power_w",
    "power_limit_w",
    "memory_used_bytes",
    "memory_total_bytes",
    "hour_throttled_percent",
    "hour_clock_mhz",
    "hour_errors",
    "hour_congestion",
)


def status(view: NodeView, simulated: bool) -> pb.Status:
    briefs = [_brief(device) for device in view.devices]
    carriers = [brief for brief in briefs if brief.HasField("rail")]
    if not carriers:
        # A bond's bytes are its members' bytes.
        carriers = [
            brief
            for brief, device in zip(briefs, view.devices, strict=True)
            if device.device.kind is Kind.ETHERNET and "bond" not in device.device.info
        ]
    errors = _sum(carriers, "recent_errors")
    # Many hung mounts must not push out the fault for which the node is drained.
    faults = sorted(view.faults, key=lambda fault: not fault.drains)
    servers = [each for each in view.dependencies if each.points]
    configured = [each for each in view.dependencies if not each.points]
    message = pb.Status(
        simulated=simulated,
        health=enums.HEALTH.to_wire[view.health],
        faults=map(status_fault_message, faults[:MAX_STATUS_FAULTS]),
        devices=briefs,
        jobs=_jobs(view),
        registrations=[
            pb.JobRegistration(id=job.id, uid=job.uid, since_unix_s=job.since_unix_s)
            for job in view.registrations[:MAX_JOBS]
        ],
        corrected_errors=[
            pb.CorrectedErrors(day=day, device=device, kind=kind, count=min(errors, 2**53))
            for day, device, kind, errors in view.corrected_errors
        ],
        dependencies=[
            pb.Dependency(
                name=clean(name, 255),
                worked_ago_s=worked_ago_s,
                points=[clean(point, 255) for point in sorted(points, key=len)[:_MAX_POINTS]],
                kind=kind,
                state=state,
            )
            for name, worked_ago_s, points, kind, state in (*servers[:_MAX_SERVERS], *configured)
        ],
        recoveries=[
            pb.Recovery(name=clean(name, 255), began_ago_s=began_ago_s)
            for name, began_ago_s in view.recoveries
        ],
        hour_watched_s=max((each.device.values.get("hour_watched_s", 0) for each in view.devices), default=0),
        maintenance=notice_message(view.maintenance),
        sources=[
            pb.Source(name=name, state=enums.SOURCE_STATE.to_wire[state], detail=clean(detail))
            for name, state, detail in view.sources
            if state is not SourceState.OK
        ],
        traffic=pb.Traffic(
            tx_bytes_per_s=_sum(carriers, "tx_bytes_per_s"),
            rx_bytes_per_s=_sum(carriers, "rx_bytes_per_s"),
            recent_errors=None if errors is None else int(errors),
        ),
    )
    _add_pods(message, view)
    if left_out := Counter(fault.severity for fault in faults[MAX_STATUS_FAULTS:]):
        counts = ", ".join(f"{count} {severity}" for severity, count in left_out.items())
        message.notices.append(
            f"only {MAX_STATUS_FAULTS} of {len(view.faults)} faults are listed; not listed: {counts}"
        )
    return message


def _add_pods(message: pb.Status, view: NodeView) -> None:
    kubelet = view.kubelet
    if kubelet.why_unknown:
        message.notices.append(
            f"no probe or check can run, since a pod may be running: {kubelet.why_unknown}"
        )
    elif kubelet.notice:
        message.notices.append(kubelet.notice)
    # From a part of the list, a job could seem not to hold a device that it holds.
    if len(kubelet.pods) + len(kubelet.ended) <= _MAX_PODS:
        message.pods.extend(map(_pod, kubelet.pods))
        message.ended_pods.extend(map(_pod, kubelet.ended))


def _pod(pod: Pod) -> pb.Pod:
    return pb.Pod(id=pod.id, accelerators=pod.devices, has_unmapped=pod.has_unmapped)


def _jobs(view: NodeView) -> list[str]:
    """The registered jobs, or else the pods, or else the names of the processes on the accelerators."""
    if ids := view.jobs or [pod.id for pod in view.kubelet.pods]:
        return ids[:MAX_JOBS]
    names = set()
    for each in view.devices:
        if each.stale or not each.device.values.get("processes"):
            continue
        if each.device.processes:
            names |= {process.name or "unnamed" for process in each.device.processes}
        elif vendor := registry.vendor_of(each.source):
            names.add(vendor.runtime)
    return sorted(names)[:MAX_JOBS]


def _sum(briefs: Iterable[pb.DeviceBrief], name: str) -> float | None:
    known = [getattr(brief, name) for brief in briefs if brief.HasField(name)]  # type: ignore[arg-type]
    return sum(known) if known else None


def _brief(view: DeviceView) -> pb.DeviceBrief:
    device = view.device
    brief = pb.DeviceBrief(
        id=device.label,
        kind=enums.KIND.to_wire[device.kind],
        health=enums.HEALTH.to_wire[view.health],
        note=clean(view.note, 120),
        rail=view.rail,
        link_losses_ago_s=view.link_losses_ago_s,
    )
    if not view.stale:
        for name in _BRIEF_READINGS:
            if name in device.values:
                setattr(brief, name, device.values[name])
        if "recent_errors" in device.values:
            brief.recent_errors = min(int(device.values["recent_errors"]), 2**53)
    return brief


def inventory(view: NodeView, simulated: bool) -> pb.Inventory:
    bus = {function.address: function for function in view.functions}
    message = pb.Inventory(simulated=simulated, versions=view.versions | {"railwatch": __version__})
    for name, part in view.drives.items():
        message.drives[name].CopyFrom(part_message(part))
    for each in view.devices:
        device = each.device
        identity = message.devices.add(
            id=device.label,
            kind=enums.KIND.to_wire[device.kind],
            pci=device.pci,
            rail=each.rail,
            info=device.info,
            mig=is_in_mig_mode(device),
            nvlink_domain=device.nvlink_domain,
            neighbors=[pb.Neighbor(**asdict(neighbor)) for neighbor in each.neighbors],
        )
        if function := bus.get(device.pci):
            identity.MergeFrom(
                pb.DeviceIdentity(
                    numa=function.numa,
                    bridges=function.bridges[::-1],
                    pcie_gbit_per_s=pcie.capacity_gbit_per_s(function),
                )
            )
    return message


def inventory_key(view: NodeView) -> object:
    """Changes whenever the inventory does, and is much cheaper to build."""
    devices = [
        (device.label, device.pci, device.info, is_in_mig_mode(device), device.nvlink_domain)
        for device in (each.device for each in view.devices)
    ]
    functions = [
        (each.address, each.numa, each.bridges, pcie.capacity_gbit_per_s(each)) for each in view.functions
    ]
    cables = [(each.rail, each.neighbors) for each in view.devices]
    return view.versions, functions, devices, cables, view.drives


def scan(node: str, view: NodeView, simulated: bool, now_unix_s: float) -> pb.Scan:
    return pb.Scan(
        node=node,
        status=status(view, simulated),
        inventory=inventory(view, simulated),
        telemetry=telemetry(view, simulated, now_unix_s),
        mounts=map(_mount, view.mounts),
    )


def _mount(mount: Mount) -> pb.Mount:
    return pb.Mount(
        point=mount.point,
        fs_type=mount.fs_type,
        source=mount.source,
        server=mount.server,
        state=mount.state,
        problem=mount.stopped or mount.problem,
        read_only=mount.is_read_only,
        bytes_percent=mount.bytes_percent,
        inodes_percent=mount.inodes_percent,
    )


def telemetry(
    view: NodeView,
    simulated: bool,
    now_unix_s: float,
    name_of_user: Callable[[int | None], str] = lambda _: "",
) -> pb.Telemetry:
    message = pb.Telemetry(simulated=simulated, sent_unix_s=now_unix_s)
    for each in view.devices:
        device = each.device
        gaps = dict.fromkeys(device.unsupported, _UNSUPPORTED)
        gaps |= {name: _failed(reason) for name, reason in device.failed.items()}
        if each.stale:
            for name, value in device.values.items():
                gaps[name] = pb.Gap(kind=pb.GAP_KIND_STALE, detail=f"last read as {value:.15g}")
            message.devices.add(id=device.label, gaps=gaps)
            continue
        readings = message.devices.add(id=device.label, values=device.values, gaps=gaps)
        for process in device.processes:
            user = clean(process.user or name_of_user(process.uid), 64)
            readings.processes.add(
                pid=process.pid, name=process.name, memory_bytes=process.memory_bytes, user=user
            )
    return message


@functools.lru_cache(256)
def _failed(reason: str) -> pb.Gap:
    return pb.Gap(kind=pb.GAP_KIND_FAILED, detail=clean(reason, 120))
