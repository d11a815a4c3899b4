"""What a replay has in place of the scheduler, the fabric's tools and the checks' processes."""

import asyncio
from collections.abc import Container, Sequence

from railwatch.checks.report import CheckReport, NotRun
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.leader.checks.request import CheckRequest
from railwatch.links import discovery
from railwatch.links.sweep import Sweep
from railwatch.runtime.tape import Frame
from railwatch.schedulers.base import RUNNING, TAG, ListedJob, NodeState, Reservation
from railwatch.util import hostlist
from railwatch.wire.acts import Actor
from railwatch_monitor.check_runner import CheckRunner
from railwatch_monitor.sweeper import Sweeper

_IDLE = NodeState("idle", idle=True)
_BUSY = NodeState("allocated")


class TapedScheduler:
    """A `Scheduler` in memory. It has the tape's jobs, and the drains of the tape and of the monitor."""

    name = "Slurm"
    drains_at_once = 1

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._unix_s = 0.0
        # By id.
        self._jobs: dict[str, ListedJob] = {}
        self._busy: set[str] = set()
        # By node, the reason and who gave it, with the time.
        self._drains: dict[str, tuple[str, str, float]] = {}

    def play(self, frame: Frame) -> None:
        self._unix_s = frame.unix_s
        if frame.jobs:
            self._jobs = {key: each for key, each in self._jobs.items() if each.state == RUNNING}
            for each in frame.jobs:
                self._jobs[each.job.id] = ListedJob(
                    each.job, each.nodes, each.started_unix_s, each.ended_unix_s, each.state
                )
            running = (each for each in self._jobs.values() if each.state == RUNNING)
            self._busy = {name for each in running for name in hostlist.nodes(each.nodes)}
        for drain in frame.drains:
            self._drains[drain.node] = drain.reason, drain.by, frame.unix_s
        for name in frame.resumed:
            self._drains.pop(name, None)

    def resume_command(self, node: str) -> str:
        return f"scontrol update NodeName={node} State=RESUME"

    async def nodes(self) -> dict[str, NodeState]:
        states = {name: _BUSY if name in self._busy else _IDLE for name in self._names}
        for name, (reason, by, unix_s) in self._drains.items():
            is_empty = name not in self._busy
            states[name] = NodeState(
                "drained" if is_empty else "draining",
                reason=reason,
                reason_unix_s=unix_s,
                reason_user=by,
                out=True,
                empty=is_empty,
                draining=not is_empty,
                ours=reason.startswith(TAG),
                can_resume=is_empty,
            )
        return states

    async def jobs(self, listed: Container[str]) -> list[ListedJob]:
        return list(self._jobs.values())

    async def outputs(self, jobs: Sequence[ScheduledJob]) -> dict[str, list[str]]:
        return {}

    async def drain(self, node: str, reason: str) -> None:
        self._drains[node] = reason, "railwatch", self._unix_s

    async def undrain(self, node: str) -> None:
        del self._drains[node]

    async def resume(self, node: str) -> None:
        del self._drains[node]

    async def remove_tag(self, nodes: Sequence[str]) -> None:
        """A node that is in service has no reason here."""

    async def reservations(self) -> list[Reservation]:
        return []

    async def reserve(self, run_id: str, nodes: Sequence[str]) -> dict[str, str]:
        raise RailwatchError("a replay reserves no nodes")

    async def prolong(self, run_id: str, only: Sequence[str] = ()) -> None:
        raise RailwatchError("a replay reserves no nodes")

    async def unreserve(self, run_id: str) -> None:
        raise RailwatchError("a replay reserves no nodes")


class TapedSweeper(Sweeper):
    """Its fabric counts no errors and no traffic."""

    output = b""

    async def sweep(self) -> Sweep:
        return Sweep(discovery.fabric_of(discovery.records(self.output)), {}, {})


class TapedChecks(CheckRunner):
    """A check that is started ends at once, with the report in `due`."""

    due: CheckReport | None = None

    def start(self, request: CheckRequest, by: Actor) -> str:
        assert self.due
        self.running[self.due.id] = asyncio.create_task(_ended(self.due))
        return self.due.id


async def _ended(report: CheckReport) -> CheckReport | NotRun:
    return report
