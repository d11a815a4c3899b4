"""Whether each job on a node is making progress, from counters that need no change to the job.

Utilization proves nothing: a GPU that waits in a collective spins at 100%, and so does its CPU thread. But
such a job moves no data. So progress is any of: traffic on a port or a disk, work in an accelerator's memory,
page faults in the job's workers, and CPU time in a process that is not on an accelerator. The last two show
a rank that compiles, loads data or writes a checkpoint while the others wait.

Anything that cannot be read counts as progress. Traffic is the whole node's, so another job can hide a stall,
but cannot cause a report of one. All thresholds are our choices, far below what a working job does.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.node.view import DeviceView, Pod
from railwatch.readings import ACCELERATORS, Device, Kind
from railwatch.util.text import clean
from railwatch.v1 import node_pb2 as pb

_MOVING_BYTES_PER_S = 1e6
# As much, in pages.
_PAGE_FAULTS_PER_S = 250
_CPU_SHARE = 0.1
IDLE_PERCENT = 5
_MEMORY_BUSY_PERCENT = 2
_POWER_CHANGE = 0.1
_MEMORY_CHANGE_BYTES = 64 << 20
# In a job with no accelerator, this much CPU time tells a worker from a shell.
_WORKER_CPU_S = 1.0
# By the state in /proc/PID/stat.
_STOPPED = ("T", "t")
_STUCK_STATES = {**dict.fromkeys(_STOPPED, "stopped"), "D": "in uninterruptible sleep"}
# A scan can hang with the process that it reads. What is older than this is not reported.
_CURRENT_S = 120.0
# Our choices, to keep a status small. A job that is left out is never called stalled.
_MAX_JOBS = 16
_MAX_STUCK = 4
_IDLE_AFTER_S = 300.0


class JobProcess(NamedTuple):
    pid: int
    parent: int
    name: str
    # As in /proc/PID/stat.
    state: str
    # Both include its children that have ended.
    cpu_s: float
    page_faults: int


class ProcessScan(NamedTuple):
    # By the id of each of Slurm's jobs, each pod, or each registered job.
    jobs: Mapping[str, Sequence[JobProcess]] = {}
    # What the node has read from its disks and written to them.
    disk_bytes: int = 0


class StuckProcess(NamedTuple):
    pid: int
    name: str
    state: str
    device: str


class JobProgress(NamedTuple):
    id: str
    still_s: float
    # False until it has been seen to move, as after a restart of the agent.
    has_moved: bool
    # The ids of its processes on accelerators or, if it has none, of those that have used the CPU.
    workers: Sequence[int]
    # The labels of those on which it has a process.
    accelerators: Sequence[str]
    # It has had RDMA traffic, or an accelerator is busy: it is not just waiting for input.
    is_coupled: bool
    stuck: Sequence[StuckProcess]
    stopped_workers: int


@dataclass
class _Job:
    moved_s: float
    has_moved: bool = False
    has_had_traffic: bool = False
    processes: dict[int, JobProcess] = field(default_factory=dict)
    progress: JobProgress | None = None


@dataclass
class _Accelerator:
    busy_s: float
    # When its memory was last at work, or its readings could not tell.
    worked_s: float
    # When it was last busy with no reading of its memory's work.
    maybe_worked_s: float = 0.0
    # When a pod last got it.
    taken_s: float = 0.0
    power_w: float = 0.0
    memory_bytes: float = 0.0


class ProgressWatch:
    """Times are monotonic."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._accelerators: dict[str, _Accelerator] = {}
        self._bytes: dict[str, float] = {}
        self._scanned_s: float | None = None
        # Each pod's id with each of its accelerators.
        self._held: set[tuple[str, str]] = set()

    def sampled(self, devices: Sequence[DeviceView], now_s: float) -> None:
        """Call with every round of samples, since an accelerator's readings cover only a moment."""
        for view in devices:
            device = view.device
            if device.kind in ACCELERATORS and not device.trouble:
                known = self._accelerators.get(device.label) or _Accelerator(now_s, now_s)
                self._accelerators[device.label] = known
                _follow(known, {} if view.stale else device.values, now_s)

    def held_by(self, pods: Sequence[Pod], now_s: float) -> None:
        """An old job can get a new pod, which is not to blame for the time before it had its accelerators."""
        held = {(pod.id, label) for pod in pods for label in pod.devices}
        for _, label in held - self._held:
            if known := self._accelerators.get(label):
                known.taken_s = now_s
        self._held = held

    def unused_s(self, label: str, now_s: float) -> float:
        """For how long whoever holds it has left it idle."""
        known = self._accelerators.get(label)
        return now_s - max(known.busy_s, known.taken_s) if known else 0.0

    def idle_s(self, label: str, now_s: float) -> float:
        known = self._accelerators.get(label)
        return now_s - known.busy_s if known else 0.0

    def is_current(self, now_s: float) -> bool:
        return self._scanned_s is not None and now_s - self._scanned_s <= _CURRENT_S

    @property
    def jobs(self) -> list[JobProgress]:
        return [job.progress for job in self._jobs.values() if job.progress]

    def scanned(self, scan: ProcessScan, views: Sequence[DeviceView], now_s: float) -> None:
        before_s = self._scanned_s
        self._scanned_s = now_s
        elapsed_s = 0.0 if before_s is None else now_s - before_s
        moved = self._moved_bytes(scan, views)
        has_traffic = moved[Kind.RDMA] > _MOVING_BYTES_PER_S * elapsed_s
        node_moves = sum(moved.values()) > _MOVING_BYTES_PER_S * elapsed_s
        is_unreadable = any(view.stale and view.device.kind is Kind.RDMA for view in views)
        accelerators = [view.device for view in views if view.device.kind in ACCELERATORS]
        in_jobs = {process.pid for processes in scan.jobs.values() for process in processes}
        # A driver may list no processes, as under MPS or in another PID namespace.
        unclaimed = [each for each in accelerators if in_jobs.isdisjoint(p.pid for p in each.processes)]
        self._jobs = {key: self._jobs.get(key) or _Job(now_s) for key in scan.jobs}
        for key, job in self._jobs.items():
            processes = {process.pid: process for process in scan.jobs[key]}
            devices = {p.pid: each for each in accelerators for p in each.processes if p.pid in processes}
            own = [each for each in accelerators if any(p.pid in processes for p in each.processes)]
            workers = list(devices) or [p.pid for p in processes.values() if p.cpu_s >= _WORKER_CPU_S]
            family = _family(processes, workers)
            if job.processes:
                job.has_had_traffic |= has_traffic
                is_moving = (
                    node_moves
                    or self._computes(job, [*own, *unclaimed], now_s - elapsed_s)
                    or _host_works(job.processes, processes, family, devices, elapsed_s)
                )
                job.has_moved |= is_moving
                if is_moving or is_unreadable:
                    job.moved_s = now_s
            is_spinning = any(self.idle_s(each.label, now_s) < elapsed_s for each in own)
            job.progress = JobProgress(
                id=key,
                still_s=now_s - job.moved_s,
                has_moved=job.has_moved,
                workers=workers,
                accelerators=[each.label for each in own],
                is_coupled=job.has_had_traffic or is_spinning,
                stuck=_stuck(job.processes, processes, family, devices),
                stopped_workers=sum(processes[pid].state in _STOPPED for pid in workers),
            )
            job.processes = processes

    def _moved_bytes(self, scan: ProcessScan, views: Sequence[DeviceView]) -> dict[Kind, float]:
        """Since the last scan. An NPU has its own RDMA port."""
        moved = dict.fromkeys((Kind.RDMA, Kind.ETHERNET, Kind.HOST), 0.0)
        totals = {"disks": (Kind.HOST, float(scan.disk_bytes))}
        for view in views:
            values = view.device.values
            if "tx_bytes_total" in values:
                kind = Kind.ETHERNET if view.device.kind is Kind.ETHERNET else Kind.RDMA
                totals[view.device.key] = kind, values["tx_bytes_total"] + values.get("rx_bytes_total", 0)
        for key, (kind, total) in totals.items():
            moved[kind] += abs(total - self._bytes.get(key, total))
            self._bytes[key] = total
        return moved

    def _computes(self, job: _Job, devices: Sequence[Device], since_s: float) -> bool:
        """With no reading of its memory's work, a busy accelerator waits only if traffic has stopped."""
        return any(
            known.worked_s > since_s or (known.maybe_worked_s > since_s and not job.has_had_traffic)
            for known in filter(None, (self._accelerators.get(device.label) for device in devices))
        )


def add_to(status: pb.Status, watch: ProgressWatch, now_s: float) -> None:
    if not (watch.jobs or status.pods) or not watch.is_current(now_s):
        return
    for brief in status.devices:
        if (idle_s := watch.unused_s(brief.id, now_s)) >= _IDLE_AFTER_S:
            status.idle_s[brief.id] = idle_s
    for job in sorted(watch.jobs, key=lambda each: -len(each.accelerators))[:_MAX_JOBS]:
        status.job_progress.add(
            id=job.id,
            still_s=job.still_s,
            has_moved=job.has_moved,
            workers=len(job.workers),
            accelerators=job.accelerators,
            is_coupled=job.is_coupled,
            stuck=[
                pb.JobProgress.Process(pid=pid, name=clean(name, 16), state=state, device=device)
                for pid, name, state, device in job.stuck[:_MAX_STUCK]
            ],
            stopped=job.stopped_workers,
        )


def _follow(known: _Accelerator, values: Mapping[str, float], now_s: float) -> None:
    power_w = values.get("power_w", 0.0)
    memory_bytes = values.get("memory_used_bytes", 0.0)
    is_busy = values.get("utilisation_percent", 100) >= IDLE_PERCENT
    if is_busy:
        known.busy_s = now_s
    if "memory_busy_percent" in values:
        is_working = values["memory_busy_percent"] > _MEMORY_BUSY_PERCENT
    else:
        is_working = not values or (is_busy and abs(power_w - known.power_w) > _POWER_CHANGE * power_w)
        if is_busy:
            known.maybe_worked_s = now_s
    if is_working or abs(memory_bytes - known.memory_bytes) > _MEMORY_CHANGE_BYTES:
        known.worked_s = now_s
        known.power_w = power_w
        known.memory_bytes = memory_bytes


def _family(processes: Mapping[int, JobProcess], workers: Sequence[int]) -> set[int]:
    """The workers and their descendants, such as data loaders and compilers."""
    children = defaultdict(list)
    for process in processes.values():
        children[process.parent].append(process.pid)
    family = list(workers)
    for pid in family:
        family += children.pop(pid, ())
    return set(family)


def _host_works(
    before: Mapping[int, JobProcess],
    now: Mapping[int, JobProcess],
    family: Set[int],
    devices: Mapping[int, Device],
    elapsed_s: float,
) -> bool:
    """A shell's loop that logs `nvidia-smi` has page faults too, so only the workers' count."""
    page_faults = 0
    for pid, process in now.items():
        earlier = before.get(pid, process._replace(cpu_s=0, page_faults=0))
        if pid in family:
            page_faults += process.page_faults - earlier.page_faults
        if pid not in devices and process.cpu_s - earlier.cpu_s > _CPU_SHARE * elapsed_s:
            return True
    return page_faults > _PAGE_FAULTS_PER_S * elapsed_s


def _stuck(
    before: Mapping[int, JobProcess],
    now: Mapping[int, JobProcess],
    family: Set[int],
    devices: Mapping[int, Device],
) -> list[StuckProcess]:
    """In two scans in a row, since any read of a file passes through uninterruptible sleep."""
    stuck = []
    for pid in sorted(family):
        process = now[pid]
        if process.state in _STUCK_STATES and pid in before and before[pid].state == process.state:
            device = devices.get(pid) or devices.get(process.parent)
            stuck.append(
                StuckProcess(pid, process.name, _STUCK_STATES[process.state], device.label if device else "")
            )
    return stuck
