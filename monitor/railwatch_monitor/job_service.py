"""Watches running jobs for stalls, answers for single jobs, and counts the nodes that fail first."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults import job_rules
from railwatch.faults.rules import Finding, Subject
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.fleet import Fleet
from railwatch.incidents import stalls
from railwatch.incidents.stalls import JobWatch, WatchedJob
from railwatch.jobs.diagnosis import endings, hardware
from railwatch.schedulers.base import RUNNING, Scheduler
from railwatch.util import hostlist, units
from railwatch.util.text import clean
from railwatch.wire.history import JobRecord
from railwatch.wire.incidents import JobDocument
from railwatch.wire.job_records import FileVerdict, JobFacts
from railwatch.wire.verdicts import FailureClass, JobVerdict
from railwatch_monitor import job_queries
from railwatch_monitor.drainer import Drainer
from railwatch_monitor.evaluator import FleetEvaluator
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.job_queries import BLAME, FILE_VERDICT, STALL, Blame

_REVIEW_EVERY_S = 30.0
_SCHEDULER_WAIT_S = 5.0
# Our choice: two users can share one faulty program, and any user can write any log.
_USERS_TO_WARN = 3
_MAX_VERDICT_BYTES = 1 << 20
_MAX_RANKS = 1024
_MAX_JOBS_NAMED = 6


class JobService:
    def __init__(
        self,
        config: Config,
        scheduler: Scheduler,
        fleet: Fleet,
        evaluator: FleetEvaluator,
        drainer: Drainer,
        history: HistoryDb,
    ) -> None:
        self._scheduler = scheduler if config.scheduler.enabled else None
        self._fleet = fleet
        self._evaluator = evaluator
        self._drainer = drainer
        self._history = history
        self._watch = JobWatch(evaluator.ledger, config.monitor.job_stall_s, evaluator.simulated)
        # The jobs that ended by this time have been counted, or ended too long before the monitor started.
        self._reviewed_unix_s = history.now_unix_s() - hardware.BEFORE_S

    async def keep_watching(self, sees_fleet: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(stalls.EVERY_S)
            if sees_fleet():
                self.watch()

    def watch(self) -> None:
        now_unix_s = self._evaluator.clock.time()
        known = self._fleet.annotations
        if not self._scheduler:
            jobs = stalls.reported_jobs(self._fleet.nodes)
        elif self._drainer.jobs is None or self._drainer.trouble:
            return
        else:
            starts = known.job_starts_unix_s
            jobs = {
                key: WatchedJob(known.jobs.get(key, ()), now_unix_s - starts.get(key, now_unix_s))
                for key in self._drainer.jobs
            }
        allocated = {name: state.allocated_accelerators for name, state in self._drainer.states.items()}
        for key, stall in self._watch.evaluate(jobs, self._fleet.nodes, allocated, now_unix_s).items():
            self._history.record(STALL, key, "", stall, final=False)

    async def keep_reviewing(self) -> None:
        while True:
            await asyncio.sleep(_REVIEW_EVERY_S)
            # The history reports its own trouble.
            with contextlib.suppress(RailwatchError):
                await self.review()

    async def review(self) -> None:
        """A job's verdict is final once a lost node would have been noticed."""
        now_unix_s = self._history.now_unix_s()
        since_unix_s = self._reviewed_unix_s
        until_unix_s = now_unix_s - hardware.AFTER_S

        def verdicts(db: sqlite3.Connection) -> list[tuple[JobRecord, JobVerdict]]:
            jobs = job_queries.failed_between(db, since_unix_s, until_unix_s)
            return [(job, hardware.verdict_of(job_queries.facts_of(db, job, now_unix_s))) for job in jobs]

        for job, verdict in await self._history.read(verdicts):
            await self._count(job, verdict)
        self._reviewed_unix_s = until_unix_s

    async def facts(self, wanted: str, node: str | None = None) -> JobFacts:
        """With `node`, only of a job that ran on it."""
        facts = await self._facts(wanted, node)
        job = facts.job
        if node:
            # Its epilog needs to know only that the node was shared.
            job.outputs = []
            for fault in facts.faults:
                fault.jobs = [JobDocument(each.id, None, None, None, None) for each in fault.jobs]
        elif self._scheduler and job.state == RUNNING:
            with contextlib.suppress(RailwatchError, TimeoutError):
                listed = ScheduledJob(job.id, job.name or "", job.user or "", squeue_id=job.squeue_id or "")
                outputs = await asyncio.wait_for(self._scheduler.outputs([listed]), _SCHEDULER_WAIT_S)
                job.outputs = outputs.get(job.id, [])
        return facts

    async def record(self, wanted: str, document: bytes, node: str | None) -> None:
        """The evidence is left out: it is the job's own text, and every viewer can read the history."""
        try:
            given = msgspec.json.decode(document[:_MAX_VERDICT_BYTES], type=FileVerdict)
        except msgspec.DecodeError as error:
            raise RailwatchError(f"the verdict cannot be read: {clean(str(error), 100)}") from None
        facts = await self._facts(wanted, node)
        verdict = given.verdict
        given.verdict = replace(
            verdict,
            summary=clean(verdict.summary),
            ranks=verdict.ranks[:_MAX_RANKS],
            node=verdict.node and clean(verdict.node, 64),
            device=verdict.device and clean(verdict.device, 32),
            evidence=[],
            next_step=clean(verdict.next_step),
            operator_step=clean(verdict.operator_step),
        )
        self._history.record(FILE_VERDICT, job_queries.key_of(facts.job), "", given, final=False)
        # A later one is left to the review, since a fault that explains it may not have been noticed yet.
        if endings.end_of(facts.job, facts.now_unix_s) <= self._reviewed_unix_s:
            await self._count(facts.job, hardware.verdict_of(facts, given))

    async def _facts(self, wanted: str, node: str | None) -> JobFacts:
        now_unix_s = self._history.now_unix_s()

        def read(db: sqlite3.Connection) -> JobFacts:
            job = job_queries.find(db, wanted, may_suggest=not node)
            if node and node not in hostlist.nodes(job.nodes):
                raise RailwatchError(
                    f"a node's certificate may ask only about its own jobs, and {node} is not in this one"
                )
            return job_queries.facts_of(db, job, now_unix_s)

        return await self._history.read(read)

    async def _count(self, job: JobRecord, verdict: JobVerdict) -> None:
        node = verdict.node
        if not (node and job.user and _counts_against_its_node(job, verdict)):
            return
        rule = job_rules.FIRST_TO_FAIL
        now_unix_s = self._history.now_unix_s()
        earlier = await self._history.read(
            lambda db: job_queries.blames_of(db, node, now_unix_s - rule.quiet_s)
        )
        blame = Blame(job.squeue_id or job.id, job.user)
        if blame in earlier:
            return
        self._history.record(BLAME, job_queries.key_of(job), node, blame)
        blames = [blame, *earlier]
        users = len({each.user for each in blames})
        if users >= _USERS_TO_WARN:
            listed = ", ".join(each.job for each in blames[:_MAX_JOBS_NAMED])
            count = f"{len(blames):,} jobs of {users:,} users in {units.duration(rule.quiet_s)}"
            finding = Finding(rule, f"first to fail in {count}: {listed}")
            self._evaluator.ledger.report(
                node, Subject("", ""), finding, now_unix_s, "", self._evaluator.simulated
            )


def _counts_against_its_node(job: JobRecord, verdict: JobVerdict) -> bool:
    """A program's error says nothing of a node that had no peers, or of rank 0's, which does extra work."""
    if verdict.failure_class in (FailureClass.HARDWARE, FailureClass.NETWORK):
        return verdict.suspects_node
    return verdict.suspects_node and len(hostlist.nodes(job.nodes)) > 1 and 0 not in verdict.ranks
