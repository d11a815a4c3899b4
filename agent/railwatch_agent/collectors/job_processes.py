"""The processes of each job, from the parts of /proc that need no capability."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from railwatch.node.device_jobs import slurm_job
from railwatch.node.job_progress import JobProcess, ProcessScan

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_STEP_DAEMON = "slurmstepd"
_STEP_TITLE = re.compile(rb"slurmstepd: \[([0-9]+)\.")
_DISK_KIB = re.compile(rb"^pgpg(?:in|out) ([0-9]+)", re.MULTILINE)
# Our choice. A process can be adopted into a job later, and an id can be used again.
_SCANS_TO_REMEMBER = 30
_MAX_ANCESTORS = 64


class JobProcesses:
    """A node has thousands of processes that are in no job. Each is looked at once, and then skipped."""

    def __init__(self, root: Path) -> None:
        self._proc = root / "proc"
        # By process id, its Slurm job or "".
        self._jobs: dict[int, str] = {}
        self._scans = 0

    def scan(self, registered: Mapping[int, str]) -> ProcessScan:
        """`registered` has the job of each process that is on a registered job's accelerator."""
        self._scans += 1
        try:
            pids = [int(name) for name in os.listdir(self._proc) if name.isdecimal()]
        except OSError:
            return ProcessScan()
        turn = self._scans % _SCANS_TO_REMEMBER
        known = self._jobs
        self._jobs = {pid: known[pid] for pid in pids if pid in known and pid % _SCANS_TO_REMEMBER != turn}
        jobs = defaultdict(list)
        for pid in pids:
            job = self._job_of(pid) or registered.get(pid)
            process = self._process(pid) if job else None
            if job and process and process.name != _STEP_DAEMON and process.state != "Z":
                jobs[job].append(process)
        if not jobs:
            return ProcessScan()
        return ProcessScan(jobs, 1024 * sum(map(int, _DISK_KIB.findall(self._read("vmstat")))))

    def _job_of(self, pid: int, ancestors: int = 0) -> str:
        if pid not in self._jobs:
            self._jobs[pid] = self._find_job(pid, ancestors)
        return self._jobs[pid]

    def _find_job(self, pid: int, ancestors: int) -> str:
        """By its cgroup, or else by the step daemon above it, which also works without Slurm's cgroups."""
        process = self._process(pid)
        if not process or not process.parent or ancestors > _MAX_ANCESTORS:
            return ""
        # Any user can give a process that name, but not that owner.
        if process.name == _STEP_DAEMON and self._is_roots(pid):
            title = _STEP_TITLE.match(self._read(f"{pid}/cmdline"))
            return title[1].decode() if title else ""
        in_cgroup = slurm_job(self._read(f"{pid}/cgroup").decode(errors="replace"))
        return in_cgroup if in_cgroup.isdecimal() else self._job_of(process.parent, ancestors + 1)

    def _is_roots(self, pid: int) -> bool:
        return re.search(rb"^Uid:\t0\t", self._read(f"{pid}/status"), re.MULTILINE) is not None

    def _process(self, pid: int) -> JobProcess | None:
        """The fields are numbered in proc_pid_stat(5). The name is free text, and can have parentheses."""
        head, _, tail = self._read(f"{pid}/stat").decode(errors="replace").rpartition(") ")
        fields = tail.split()
        if len(fields) < 15:
            return None
        return JobProcess(
            pid=pid,
            parent=int(fields[1]),
            name=head.partition("(")[2],
            state=fields[0],
            cpu_s=sum(map(int, fields[11:15])) / _TICKS_PER_S,
            page_faults=sum(map(int, fields[7:11])),
        )

    def _read(self, name: str) -> bytes:
        """Empty if the process has ended."""
        try:
            with open(f"{self._proc}/{name}", "rb", buffering=0) as file:
                return file.read()
        except OSError:
            return b""
