"""Records jobs from one listing of them after another."""

import contextlib
from collections.abc import Container, Mapping, Sequence

from railwatch.errors import RailwatchError
from railwatch.schedulers.base import CHANGING, RUNNING, WAITING, ListedJob, Scheduler
from railwatch.wire.faults import timestamp
from railwatch.wire.history import JobRecord
from railwatch_monitor import event_writes
from railwatch_monitor.tables import Writer

# In one poll. Their ids must fit in one argument of a command.
_MAX_OUTPUTS = 2000


class JobRecorder:
    """Writes only what has changed. A job that leaves the listing without an end has an unknown one."""

    def __init__(self, history: Writer, simulated: bool) -> None:
        self._history = history
        self._simulated = simulated
        # Those of the last listing that have started. None until there has been one.
        self._started: set[ListedJob] | None = None
        self._changing: set[str] = set()

    async def follow(self, scheduler: Scheduler, listed: Container[str]) -> list[ListedJob]:
        """Records the scheduler's jobs, and returns them. A scheduler soon forgets an ended job's files."""
        jobs = await scheduler.jobs(listed)
        before = self._started or set()
        failed = [
            each.job
            for each in jobs
            if each.ended_unix_s and each.state != "completed" and each not in before
        ]
        outputs = {}
        if failed:
            with contextlib.suppress(RailwatchError):
                outputs = await scheduler.outputs(failed[-_MAX_OUTPUTS:])
        self.take(jobs, outputs=outputs)
        return jobs

    def take(
        self,
        jobs: Sequence[ListedJob],
        can_requeue: bool = True,
        outputs: Mapping[str, list[str]] | None = None,
    ) -> None:
        """`jobs` is all that there are now. With `can_requeue`, an id that is listed again was requeued."""
        started = {each for each in jobs if each.state not in (WAITING, CHANGING)}
        changing = {each.job.id for each in jobs if each.state == CHANGING}
        before = self._started or set()
        for each in jobs:
            if each in started and each not in before:
                record = self._record(each)
                record.outputs = (outputs or {}).get(record.id, [])
                event_writes.job(self._history, record)
        starts = {(each.job.id, each.started_unix_s) for each in started}
        has_lost = any(e.state == RUNNING and (e.job.id, e.started_unix_s) not in starts for e in before)
        if has_lost or self._changing - changing or self._started is None:
            running = (self._record(each) for each in started if each.state == RUNNING)
            requeued = [each.job.id for each in jobs] if can_requeue else []
            event_writes.lose_jobs(self._history, running, changing, requeued)
        if started or changing:
            event_writes.looked_at_jobs(self._history)
        self._started = started
        self._changing = changing

    def _record(self, listed: ListedJob) -> JobRecord:
        job = listed.job
        return JobRecord(
            id=job.id,
            squeue_id=job.squeue_id or None,
            name=job.name or None,
            user=job.user or None,
            partition=job.partition or None,
            nodes=listed.nodes,
            started=timestamp(listed.started_unix_s),
            ended=timestamp(listed.ended_unix_s) if listed.ended_unix_s else None,
            state=listed.state,
            simulated=self._simulated,
        )
