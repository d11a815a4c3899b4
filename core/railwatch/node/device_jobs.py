"""Which jobs and users are on an accelerator, from its processes and the registered jobs."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from railwatch.node.job_registry import StoredJobs
from railwatch.readings import Process

_ROOT = 0
# A line of /proc/PID/cgroup, under Slurm's cgroup/v1 or cgroup/v2 plugin. It is anchored, since a user can
# give any name to a cgroup of their own under user.slice. From Slurm 26.05, the folder is by default named
# for the job's SLUID, its other id. From 25.11, CgroupSlice can replace system.slice.
_SLURM_CGROUP = re.compile(
    r"^[0-9]+:[^:\n]*:/(?:slurm[^/\n]*/uid_[0-9]+"
    r"|(?!user\.slice/)(?:[^/\n]+\.slice/)+[^/\n]*slurmstepd[^/\n]*\.scope)"
    r"/(?:job_([0-9]+)|(s[0-9A-Z]+))(?:/|$)",
    re.MULTILINE,
)


class RegisteredUse(NamedTuple):
    id: str
    uid: int


class DeviceJob(NamedTuple):
    # Empty for a user's processes that are in no known job.
    id: str
    uid: int | None
    # None if it has no process on the device, or the driver does not tell.
    memory_bytes: int | None


def slurm_job(cgroups: str) -> str:
    """The id of the job that a process is in, or "". The job's environment is closed to the agent."""
    match = _SLURM_CGROUP.search(cgroups)
    return (match[1] or match[2]) if match else ""


def registered_uses(registered: StoredJobs) -> dict[str, list[RegisteredUse]]:
    """By device key. Anyone can register for an idle device, so only a claim that counts is listed."""
    uses: dict[str, list[RegisteredUse]] = {}
    for job in registered.jobs:
        for key, claim in job.claims.items():
            if claim.counts:
                uses.setdefault(key, []).append(RegisteredUse(job.id, job.uid))
    return uses


def jobs_on(
    processes: Sequence[Process], registered: Sequence[RegisteredUse], slurm_job_of: Callable[[int], str]
) -> list[DeviceJob]:
    """Each process is in one job: Slurm's, or else the last that was registered for its user."""
    members: dict[tuple[str, int | None], list[Process]] = {}
    matched: set[RegisteredUse] = set()
    for process in processes:
        # Root registers for whoever runs on the device.
        own = [use for use in registered if use.uid in (process.uid, _ROOT)]
        own.sort(key=lambda use: use.uid != _ROOT)
        matched.update(own)
        job_id = slurm_job_of(process.pid) or (own[-1].id if own else "")
        members.setdefault((job_id, process.uid), []).append(process)
    for use in registered:
        if use not in matched and all(job_id != use.id for job_id, _ in members):
            # That root registered a job does not say whose it is.
            members[use.id, None if use.uid == _ROOT else use.uid] = []
    # A process that has just ended names nobody, and root's own beside a job are services, such as MPS.
    members.pop(("", None), None)
    if len(members) > 1:
        members.pop(("", _ROOT), None)
    # Nor are they further users of a job, which would split its share.
    for job_id in {job_id for job_id, uid in members if job_id and uid not in (None, _ROOT)}:
        members.pop((job_id, None), None)
        members.pop((job_id, _ROOT), None)
    return [DeviceJob(job_id, uid, memory_of(own)) for (job_id, uid), own in members.items()]


def memory_of(processes: Sequence[Process]) -> int | None:
    sizes = [process.memory_bytes for process in processes if process.memory_bytes is not None]
    return sum(sizes) if sizes and len(sizes) == len(processes) else None
