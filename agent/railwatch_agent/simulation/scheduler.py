"""The running demo's Slurm: its jobs load the simulated nodes, and leave those that are drained."""

import itertools
import math
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers.base import RESERVED_S, ListedJob, NodeState, Reservation
from railwatch.schedulers.slurm_text import RESERVATION_PREFIX, node_state
from railwatch.util import hostlist
from railwatch.util.text import quoted
from railwatch.util.units import HOUR_S
from railwatch_agent.simulation.fabric import SimulatedFabric
from railwatch_agent.simulation.workloads import Allocation

# Above those of the demo's past.
_FIRST_ID = 51_200
# A real drain waits until the job ends. So that a rehearsal need not, its owner cancels it after this long.
CHECKPOINT_S = 5.0
BETWEEN_JOBS_S = 4.0
_ENDED_JOBS_KEPT = 200
_LONGEST_HEAD_START_S = 3 * HOUR_S
_IDLE = node_state("idle")
_ALLOCATED = node_state("allocated")


class _Drain(NamedTuple):
    reason: str
    by: str
    unix_s: float


@dataclass
class _Slot:
    allocation: Allocation
    # When its job ends, or else when the next one starts.
    due_unix_s: float
    job: ListedJob | None = None
    used: Sequence[str] = ()
    # The state that its job will end in.
    ending: str = "completed"


class Scheduler:
    """It is given the time. Call `advance` often."""

    def __init__(self, fabric: SimulatedFabric, allocations: Sequence[Allocation], now_unix_s: float) -> None:
        self._fabric = fabric
        self._now_unix_s = now_unix_s
        self._ids = itertools.count(_FIRST_ID)
        self._names = dict.fromkeys(fabric.topology.nodes)
        self._slots = [_Slot(allocation, now_unix_s) for allocation in allocations]
        self._ended: deque[ListedJob] = deque(maxlen=_ENDED_JOBS_KEPT)
        self.drains: dict[str, _Drain] = {}
        # By run's id. Each ends RESERVED_S after its start.
        self._reservations: dict[str, Reservation] = {}
        rng = random.Random(f"{fabric.seed}/jobs")
        for slot in self._slots:
            longest_s = min(slot.allocation.workload.lasts_s / 2, _LONGEST_HEAD_START_S)
            self._start(slot, now_unix_s - rng.uniform(0.2, 1) * longest_s)

    def advance(self, now_unix_s: float) -> None:
        self._now_unix_s = now_unix_s
        for each in self.reservations():
            if each.run_id and now_unix_s > each.start_unix_s + RESERVED_S:
                self.unreserve(each.run_id)
        for slot in self._slots:
            if slot.due_unix_s > now_unix_s:
                continue
            if slot.job:
                self._end(slot, slot.job)
            else:
                self._start(slot, now_unix_s)

    def nodes(self) -> dict[str, NodeState]:
        busy = self._fabric.busy
        states = {name: _ALLOCATED if name in busy else _IDLE for name in self._names}
        for name, drain in self.drains.items():
            state = node_state("draining" if name in busy else "drained", drain.reason, drain.unix_s)
            states[name] = state._replace(reason_user=drain.by)
        return states

    def jobs(self) -> list[ListedJob]:
        return [*self._ended, *(slot.job for slot in self._slots if slot.job)]

    def drain(self, node: str, reason: str, by: str = "railwatch") -> None:
        self._require(node)
        self.drains[node] = _Drain(reason, by, int(self._now_unix_s))
        self.end_job_on(node, "cancelled", CHECKPOINT_S)

    def resume(self, node: str) -> None:
        self._require(node)
        self.drains.pop(node, None)

    def end_job_on(self, node: str, state: str, after_s: float = 0.0) -> None:
        for slot in self._slots:
            if node in slot.used and self._now_unix_s + after_s < slot.due_unix_s:
                slot.due_unix_s = self._now_unix_s + after_s
                slot.ending = state

    def reservations(self) -> list[Reservation]:
        return list(self._reservations.values())

    def reserve(self, run_id: str, nodes: Sequence[str]) -> None:
        """With no nodes, it renews the run's reservation."""
        if not nodes and run_id in self._reservations:
            nodes = self._reservations[run_id].nodes
        name = f"{RESERVATION_PREFIX}{run_id}"
        self._reservations[run_id] = Reservation(name, self._now_unix_s, list(nodes), run_id)

    def unreserve(self, run_id: str) -> None:
        self._reservations.pop(run_id, None)

    def _require(self, node: str) -> None:
        if node not in self._names:
            raise RailwatchError(f"the demo has no node {quoted(node)}")

    def _start(self, slot: _Slot, at_unix_s: float) -> None:
        fabric = self._fabric
        workload, nodes = slot.allocation
        out = {*self.drains, *(name for each in self.reservations() for name in each.nodes)}
        slot.used = [name for name in nodes if name not in out and not fabric.has("lost", name)]
        if not slot.used:
            slot.due_unix_s = at_unix_s + BETWEEN_JOBS_S
            return
        job = ScheduledJob(str(next(self._ids)), workload.name, workload.user, "batch")
        slot.job = ListedJob(job, hostlist.compress(slot.used), math.floor(at_unix_s))
        slot.due_unix_s = at_unix_s + workload.lasts_s
        slot.ending = "completed"
        fabric.workloads |= dict.fromkeys(slot.used, workload)
        fabric.job_ids |= dict.fromkeys(slot.used, job.id)
        fabric.busy |= frozenset(slot.used)

    def _end(self, slot: _Slot, job: ListedJob) -> None:
        self._ended.append(job._replace(ended_unix_s=math.floor(self._now_unix_s), state=slot.ending))
        self._fabric.busy -= frozenset(slot.used)
        slot.job = None
        slot.used = ()
        slot.due_unix_s = self._now_unix_s + BETWEEN_JOBS_S
