"""Decides whether a node is idle, so that a probe never disturbs a job. Unknown counts as busy."""

import contextlib
from collections import deque
from pathlib import Path

from railwatch.devices import registry
from railwatch.node.view import NodeView
from railwatch.readings import ACCELERATORS, Device, Process, SourceState, is_in_mig_mode
from railwatch.traffic.limits import MAX_TASKS


class OwnProcesses:
    """A run's own processes: its workers, their descendants, and a helper that another process starts for
    them, as DCGM's daemon and a remote mpirun do.
    """

    def __init__(self) -> None:
        # A pid may still show in a sample after it has gone.
        self._pids: deque[int] = deque(maxlen=8 * MAX_TASKS)
        self._helpers: set[str] = set()

    def add(self, pid: int, helper: str) -> None:
        self._pids.append(pid)
        # The kernel keeps 15 characters of a name.
        if helper:
            self._helpers.add(helper[:15])

    def expect_no_helper(self) -> None:
        self._helpers.clear()

    def has(self, process: Process) -> bool:
        if process.pid in self._pids:
            return True
        pid = process.pid
        with contextlib.suppress(OSError, ValueError, IndexError):
            while pid > 1 and pid not in self._pids:
                # Not its stat, which waits for an exec that may be stuck on a hung mount.
                pid = int(Path(f"/proc/{pid}/status").read_bytes().partition(b"\nPPid:")[2].split()[0])
        ours = (pid > 1 and pid in self._pids) or process.name.rpartition("/")[2][:15] in self._helpers
        if ours:
            self._pids.append(process.pid)
        return ours


def job_on(view: NodeView, own: OwnProcesses) -> str:
    """Names a job, a pod, or a process on an accelerator that is not a probe's; empty if none is seen."""
    if view.jobs:
        return f"job {view.jobs[0]} is registered"
    if view.kubelet.pods:
        pod = view.kubelet.pods[0]
        return f"pod {pod.namespace}/{pod.name} holds {', '.join(pod.devices) or 'an accelerator'}"
    for each in view.devices:
        # Some collectors can count the processes but cannot list them.
        if each.device.values.get("processes") and not each.device.processes:
            return f"{each.device.label} is in use"
        for process in each.device.processes:
            if not own.has(process):
                return f"{each.device.label} is in use by pid {process.pid} ({process.name or 'unnamed'})"
    return ""


def why_unknown(view: NodeView) -> str:
    """Why a job could be running unseen; empty if none could."""
    if view.kubelet.why_unknown:
        return f"cannot tell whether the node is idle: {view.kubelet.why_unknown}"
    for source in view.sources:
        if registry.vendor_of(source.name) and source.state in (SourceState.FAILED, SourceState.STALE):
            return f"cannot tell whether the node is idle: {source.name}: {source.detail}"
    for each in view.devices:
        if each.device.kind in ACCELERATORS and "processes" not in each.device.values:
            return f"cannot tell whether {each.device.label} is idle: {_why_no_processes(each.device)}"
    return ""


def _why_no_processes(device: Device) -> str:
    why = "its processes cannot be read"
    if error := device.failed.get("processes"):
        why += f" ({error})"
    if not is_in_mig_mode(device):
        return why
    return (
        f"it is in MIG mode, and {why}. NVML lists them only through MIG's monitor device: as root, run "
        "`nvidia-modprobe -f /proc/driver/nvidia/capabilities/mig/monitor`, and restart the agent"
    )
