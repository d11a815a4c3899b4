"""Reads from history.db what `railwatch job why` needs of one job. It runs in a thread."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.faults import job_rules
from railwatch.faults.model import Health
from railwatch.jobs.diagnosis import endings, hardware
from railwatch.jobs.suspects import MOST_SUGGESTED
from railwatch.schedulers.base import RUNNING
from railwatch.util import hostlist
from railwatch.util.names import FLEET
from railwatch.util.text import quoted
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import FaultRecord, JobRecord
from railwatch.wire.job_records import FileVerdict, JobFacts, Stall
from railwatch_monitor import event_queries, span_queries
from railwatch_monitor.event_queries import OF_NODES

_T = TypeVar("_T")
# The kinds of row in `records`: what a job's files showed, its last stall, and the node that its verdict
# named.
STALL = "stall"
FILE_VERDICT = "verdict"
BLAME = "blame"
# Our choice. An agent's first samples after a boot, or one slow sample, hide no fault: the kernel log is
# read from where it was left.
_UNWATCHED_S = 30.0
_MAX_FAULTS = 2000
# The fleet's faults are found by the incidents that were open, since there are far fewer of those.
_FAULTS = f"""
    SELECT json, began_unix_s FROM faults
    WHERE {OF_NODES} AND +began_unix_s <= :end AND (+ended_unix_s IS NULL OR +ended_unix_s >= :start)
    UNION
    SELECT faults.json, faults.began_unix_s FROM incidents
    CROSS JOIN incident_faults AS own ON own.incident = incidents.key AND own.node = '{FLEET}'
    CROSS JOIN faults ON faults.node = own.node AND faults.key = own.fault
    WHERE (incidents.ended_unix_s IS NULL OR incidents.ended_unix_s >= :start)
    AND faults.code NOT IN {job_rules.OF_A_JOB} AND faults.began_unix_s <= :end
    AND EXISTS (SELECT 1 FROM incident_nodes WHERE incident = incidents.key AND {OF_NODES})
    ORDER BY 2 DESC LIMIT {_MAX_FAULTS}
"""
# A fault's key is its id, a space and its time.
_WAS_STALLED = f"""
    SELECT 1 FROM faults WHERE node = '{FLEET}' AND key BETWEEN ?1 || ' ' AND ?1 || '!'
    AND +began_unix_s BETWEEN ?2 AND ?3 AND (+ended_unix_s IS NULL OR +ended_unix_s >= ?4)
"""


class Blame(Struct):
    job: str
    user: str


def key_of(job: JobRecord) -> str:
    return f"{job.id} {job.started}"


def find(db: sqlite3.Connection, wanted: str, may_suggest: bool = False) -> JobRecord:
    """Its latest start. The id of a heterogeneous job means all of its components.

    With `may_suggest`, the error names other jobs, which a node's certificate must not learn of.
    """
    statement = """
        SELECT json FROM jobs WHERE id = ?1 OR squeue_id = ?1 OR squeue_id BETWEEN ?1 || '+' AND ?1 || '+:'
        ORDER BY began_unix_s DESC, number LIMIT 200
    """
    jobs = [
        job for (text,) in db.execute(statement, (wanted,)) if (job := event_queries.decode(text, JobRecord))
    ]
    if not jobs and may_suggest and (namesakes := _namesakes(db, wanted)):
        raise RailwatchError(
            f"no job {quoted(wanted)} is recorded. Jobs of that name: {', '.join(namesakes)}"
        )
    if not jobs:
        raise RailwatchError(
            f"no job {quoted(wanted)} is recorded. The monitor records the scheduler's jobs and registered "
            "jobs, and keeps them for monitor.keep_days"
        )
    job = jobs[0]
    components = [each for each in jobs if each.started == job.started and each.user == job.user]
    job.nodes = hostlist.ordered({name for each in components for name in hostlist.nodes(each.nodes)})
    return job


def _namesakes(db: sqlite3.Connection, name: str) -> list[str]:
    """The ids of the latest Kubernetes jobs with this name, in any namespace."""
    statement = """
        SELECT id FROM jobs WHERE substr(id, instr(id, '.')) = '.' || ?
        GROUP BY id ORDER BY max(began_unix_s) DESC LIMIT ?
    """
    return [job_id for (job_id,) in db.execute(statement, (name, MOST_SUGGESTED))]


def facts_of(db: sqlite3.Connection, job: JobRecord, now_unix_s: float) -> JobFacts:
    nodes = hostlist.nodes(job.nodes)
    end_unix_s = endings.end_of(job, now_unix_s)
    stall = _stall(db, job, end_unix_s)
    # A job can hang until its time limit, long after the fault that stopped it.
    failed_unix_s = stall.since_unix_s if stall else end_unix_s
    start_unix_s = max(unix_s_of(job.started), failed_unix_s - hardware.BEFORE_S)
    given = {"nodes": json.dumps(nodes), "start": start_unix_s, "end": end_unix_s + hardware.AFTER_S}
    return JobFacts(
        job=job,
        now_unix_s=now_unix_s,
        faults=list(_faults(db, given)),
        unwatched=hostlist.ordered(_unwatched(db, nodes, start_unix_s, min(end_unix_s, now_unix_s))),
        covered_s=end_unix_s - start_unix_s if start_unix_s > unix_s_of(job.started) else None,
        stall=stall,
        recorded=_record(db, FILE_VERDICT, key_of(job), FileVerdict),
    )


def _stall(db: sqlite3.Connection, job: JobRecord, end_unix_s: float) -> Stall | None:
    """A stalled job moves once more as it is torn down, which clears its fault a little before its end."""
    stall = _record(db, STALL, job.id, Stall)
    lasted_unix_s = end_unix_s if job.state in (RUNNING, "completed") else end_unix_s - hardware.AFTER_S
    given = job_rules.stall_id(job.id), unix_s_of(job.started), end_unix_s, lasted_unix_s
    return (
        stall
        if stall and stall.since_unix_s < end_unix_s and db.execute(_WAS_STALLED, given).fetchone()
        else None
    )


def _record(db: sqlite3.Connection, kind: str, key: str, shape: type[_T]) -> _T | None:
    row = db.execute(
        "SELECT json FROM records WHERE node = '' AND kind = ? AND key = ?", (kind, key)
    ).fetchone()
    return event_queries.decode(row[0], shape) if row else None


def _faults(db: sqlite3.Connection, given: dict[str, object]) -> Iterator[FaultRecord]:
    for text, began_unix_s in db.execute(_FAULTS, given).fetchall():
        if fault := event_queries.read_fault(db, text, began_unix_s):
            yield fault


def _unwatched(db: sqlite3.Connection, nodes: list[str], start_unix_s: float, end_unix_s: float) -> list[str]:
    watched_s: dict[str, float] = defaultdict(float)
    for span in span_queries.spans(db, start_unix_s, end_unix_s, nodes):
        if span.condition.health != Health.UNKNOWN:
            watched_s[span.node] += span.end_unix_s - span.start_unix_s
    period_s = end_unix_s - start_unix_s
    least_s = max(period_s - _UNWATCHED_S, period_s / 2)
    return [name for name in nodes if watched_s[name] < least_s]


def failed_between(db: sqlite3.Connection, since_unix_s: float, until_unix_s: float) -> list[JobRecord]:
    statement = """
        SELECT json FROM jobs
        WHERE until_unix_s > ? AND until_unix_s <= ? AND json_extract(json, '$.state') != 'completed'
    """
    rows = db.execute(statement, (since_unix_s, until_unix_s))
    return [job for (text,) in rows if (job := event_queries.decode(text, JobRecord))]


def blames_of(db: sqlite3.Connection, node: str, since_unix_s: float) -> list[Blame]:
    statement = "SELECT json FROM records WHERE node = ? AND kind = ? AND unix_s >= ? ORDER BY unix_s DESC"
    rows = db.execute(statement, (node, BLAME, since_unix_s))
    return [blame for (text,) in rows if (blame := event_queries.decode(text, Blame))]
