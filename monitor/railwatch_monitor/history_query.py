"""Reads the answer to `railwatch history` from history.db. It runs in a thread.

What was open at any time in the period is in the answer, even if it began before.
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from railwatch.errors import RailwatchError
from railwatch.faults.model import Severity
from railwatch.jobs.diagnosis import hardware
from railwatch.util import hostlist, window
from railwatch.util.names import FLEET
from railwatch.util.text import quoted
from railwatch.util.units import MAX_NOTICE_S, MINUTE_S
from railwatch.wire.faults import timestamp
from railwatch.wire.history import (
    ActKind,
    ActRecord,
    FaultRecord,
    History,
    IncidentRecord,
    JobRecord,
    NodeReadings,
    RecurringFault,
    RunRecord,
    Unseen,
)
from railwatch.wire.history_query import Query
from railwatch_monitor import event_queries, fabric_history, job_queries, span_queries
from railwatch_monitor.event_queries import OF_NODES

_T = TypeVar("_T")
# A record's time, its key in its table, and its JSON.
_Row = tuple[float, Any, str]

# A lost node's fault and a drain come only after the job that they explain has died.
_AFTER_A_JOB_S = 2 * MINUTE_S
_RECORDS_IN_A_PIECE = 200
_NODE_FAIL = "node_fail"
_OVERLAPS = "+began_unix_s <= :end AND (ended_unix_s IS NULL OR ended_unix_s >= :start)"
_OF_THE_CODE = "(:code = '' OR code = :code)"
# A link's faults have the device "A:PORT to B:PORT".
_OF_A_SWITCH = f"""
    node = '{FLEET}' AND (
        json_extract(json, '$.device') = :switch
        OR instr(' to ' || json_extract(json, '$.device'), ' to ' || :switch || ':')
    )
"""
# With max() in a query, SQLite takes `json` from the newest row of each group.
_REPEATS = f"""
    SELECT json, count(*), max(began_unix_s) FROM faults
    WHERE {{whose}} AND {_OF_THE_CODE} AND severity != 'info' AND began_unix_s <= :end
    GROUP BY node, substr(key, 1, instr(key, ' ')) HAVING count(*) > 1 ORDER BY count(*) DESC
"""
_READINGS = """
    SELECT unix_s, hottest_c, utilisation_percent, tx_bytes_per_s, recent_errors FROM readings
    WHERE node = ? AND unix_s BETWEEN ? AND ? ORDER BY unix_s
"""
# Acts that stay in force, and the acts that end them.
_ENDED_BY: dict[str, str] = {
    ActKind.MAINTENANCE_END: ActKind.MAINTENANCE_START,
    ActKind.MAINTENANCE_EXPIRY: ActKind.MAINTENANCE_START,
    ActKind.RETURN: ActKind.DRAIN,
}


class _Scope(NamedTuple):
    """Some nodes, or all if there are none, for a stretch of time."""

    nodes: Sequence[str]
    start_unix_s: float
    end_unix_s: float


def answer(db: sqlite3.Connection, query: Query, now_unix_s: float) -> History:
    """Each list of records is newest first."""
    reader = _Reader(db, query)
    period = query.window or window.last(window.LONGEST_S if query.job else window.DEFAULT_S)
    start_unix_s, end_unix_s = period.bounds_unix_s(now_unix_s)
    history = History({}, False, [], [], [], [], [], [])
    scopes = [_Scope(query.nodes, start_unix_s, end_unix_s)]
    if query.job:
        history.jobs, scopes = reader.job(scopes[0])
        start_unix_s = min(scope.start_unix_s for scope in scopes)
        end_unix_s = max(scope.end_unix_s for scope in scopes)
    history.since = timestamp(start_unix_s)
    history.until = timestamp(end_unix_s)
    history.is_past = end_unix_s < now_unix_s
    # Up to now takes in what a node whose clock is ahead has dated in the future.
    scopes = [
        each._replace(end_unix_s=math.inf) if each.end_unix_s >= now_unix_s else each for each in scopes
    ]
    if query.runs_only:
        history.runs = reader.runs(scopes)
        return history
    whole = _Scope(
        sorted({node for scope in scopes for node in scope.nodes}),
        start_unix_s,
        max(scope.end_unix_s for scope in scopes),
    )

    history.faults = reader.faults(scopes)
    history.incidents = reader.incidents(scopes)
    history.actions = reader.acts(scopes) + reader.acts_in_force(whole, history.faults)
    if query.code:
        history.actions = [act for act in history.actions if act.code == query.code]
    else:
        history.runs = reader.runs(scopes)
        _add_readings(db, history, query.switch, whole)
    if not query.job:
        history.repeats = reader.repeats(whole)
        history.jobs = reader.affected_jobs(whole, history)
    if query.ended_jobs:
        history.ended_jobs = reader.ended_jobs(whole)
        for job in history.ended_jobs:
            if job.state != "completed":
                job.verdict = hardware.verdict_of(job_queries.facts_of(db, job, now_unix_s))
    unseen = span_queries.unseen_between(db, start_unix_s, end_unix_s)
    history.unseen = [Unseen(timestamp(since), timestamp(until)) for since, until in unseen]
    watched_since_unix_s = span_queries.record_since_unix_s(db)
    if watched_since_unix_s is not None and watched_since_unix_s > start_unix_s:
        history.watched_since = timestamp(watched_since_unix_s)
    if len(query.nodes) == 1:
        history.parts = event_queries.parts_between(db, start_unix_s, end_unix_s, query.nodes)
    if reader.unreadable:
        history.unreadable = len(reader.unreadable)
    return history


def truncate(history: History, most: int) -> None:
    for name in ("faults", "incidents", "runs", "actions", "repeats", "switches", "link_errors", "jobs"):
        records = getattr(history, name)
        history.cut |= len(records) > most
        del records[most:]


def json_pieces(history: History) -> Iterator[bytes]:
    """Its JSON, in pieces. To encode it all in one call would hold up the monitor's loop."""
    fields = msgspec.structs.asdict(history)
    lists = {name: value for name, value in fields.items() if isinstance(value, list) and value}
    rest = {name: value for name, value in fields.items() if name not in lists and value is not msgspec.UNSET}
    yield msgspec.json.encode(rest).removesuffix(b"}")
    for name, records in lists.items():
        before = f',"{name}":['.encode()
        for start in range(0, len(records), _RECORDS_IN_A_PIECE):
            yield before + msgspec.json.encode(records[start : start + _RECORDS_IN_A_PIECE])[1:-1]
            before = b","
        yield b"]"
    yield b"}"


def _add_readings(db: sqlite3.Connection, history: History, switch: str, scope: _Scope) -> None:
    nodes, *period = scope
    if len(nodes) == 1:
        rows = db.execute(_READINGS, (nodes[0], *period))
        history.readings = [NodeReadings(timestamp(unix_s), *values) for unix_s, *values in rows]
    if switch:
        history.switch_readings = fabric_history.readings_of(db, switch, *period)
    elif not nodes:
        history.switches = fabric_history.switches(db, *period)
    history.link_errors = fabric_history.link_errors(db, [switch] if switch else nodes, *period)


class _Reader:
    def __init__(self, db: sqlite3.Connection, query: Query) -> None:
        self._db = db
        self._query = query
        self._has_nodes = bool(query.nodes or query.job)
        self._of_any_node = OF_NODES if self._has_nodes else "TRUE"
        if query.switch:
            self._of_any_node = _OF_A_SWITCH
        # Records of another shape, as a later version may have written.
        self.unreadable: set[str] = set()

    def job(self, asked: _Scope) -> tuple[list[JobRecord], list[_Scope]]:
        """Each start of the job within `asked`, and where and when it ran."""
        name = quoted(self._query.job)
        statement = """
            SELECT began_unix_s, until_unix_s, json FROM jobs
            WHERE id = :job OR squeue_id = :job ORDER BY began_unix_s DESC
        """
        rows = self._db.execute(statement, {"job": self._query.job}).fetchall()
        if not rows:
            raise RailwatchError(
                f"no job {name} is recorded. The monitor records the scheduler's jobs and registered jobs, "
                "and keeps them for monitor.keep_days"
            )
        jobs = []
        scopes = []
        for began_unix_s, until_unix_s, text in rows:
            if not (job := event_queries.decode(text, JobRecord)):
                self.unreadable.add(text)
                continue
            nodes = set(hostlist.expand(job.nodes))
            if asked.nodes:
                nodes &= set(asked.nodes)
            start_unix_s = max(asked.start_unix_s, began_unix_s)
            end_unix_s = min(asked.end_unix_s, (until_unix_s or math.inf) + _AFTER_A_JOB_S)
            if nodes and start_unix_s <= end_unix_s:
                jobs.append(job)
                scopes.append(_Scope(sorted(nodes), start_unix_s, end_unix_s))
        if not scopes:
            where = f" on {hostlist.brief(asked.nodes)}" if asked.nodes else ""
            when = " in this period" if self._query.window else ""
            raise RailwatchError(f"job {name} did not run{where}{when}")
        return jobs, scopes

    def faults(self, scopes: list[_Scope]) -> list[FaultRecord]:
        where = f"{self._of_any_node} AND {_OF_THE_CODE} AND {_OVERLAPS}"
        rows = self._rows(f"SELECT began_unix_s, rowid, json FROM faults WHERE {where}", scopes)
        return self._readable((text, event_queries.read_fault(self._db, text, at)) for at, _, text in rows)

    def incidents(self, scopes: list[_Scope]) -> list[IncidentRecord]:
        where = _OVERLAPS
        if self._query.switch:
            where += " AND subject = :switch"
        if self._has_nodes:
            where += f" AND key IN (SELECT incident FROM incident_nodes WHERE {OF_NODES})"
        if self._query.code:
            where += """ AND (code = :code OR EXISTS (
                SELECT 1 FROM incident_faults AS own
                JOIN faults ON faults.node = own.node AND faults.key = fault
                WHERE incident = incidents.key AND faults.code = :code
            ))"""
        rows = self._rows(f"SELECT began_unix_s, key, json FROM incidents WHERE {where}", scopes)
        return self._readable(
            (text, event_queries.read_incident(self._db, text, key)) for _, key, text in rows
        )

    def runs(self, scopes: list[_Scope]) -> list[RunRecord]:
        if self._query.switch:
            return []
        # A run has a record of its own, and one for each of its nodes.
        return self._records("run", OF_NODES if self._has_nodes else "node = ''", scopes, RunRecord)

    def acts(self, scopes: list[_Scope]) -> list[ActRecord]:
        return self._records("action", self._of_any_node, scopes, ActRecord)

    def acts_in_force(self, scope: _Scope, faults: list[FaultRecord]) -> list[ActRecord]:
        """The acks, maintenances and drains from before the period that still applied when it began."""
        start = timestamp(scope.start_unix_s)
        before = _Scope(scope.nodes, scope.start_unix_s - MAX_NOTICE_S, math.nextafter(scope.start_unix_s, 0))
        first_seen = {(each.node, each.code): each.first_seen for each in faults}
        latest: dict[tuple[str | None, ...], ActRecord] = {}
        for act in self.acts([before]):
            fault = (act.code, act.device) if act.kind == ActKind.ACK else ()
            latest.setdefault((act.node, _ENDED_BY.get(act.kind, act.kind), *fault), act)

        def applies(act: ActRecord) -> bool:
            # Times that Railwatch wrote are in UTC, so they compare as text.
            if act.until and act.until <= start:
                return False
            if act.kind == ActKind.ACK:
                return first_seen.get((act.node or "", act.code or ""), start) <= act.time
            return act.kind in _ENDED_BY.values()

        return list(filter(applies, latest.values()))

    def repeats(self, scope: _Scope) -> list[RecurringFault]:
        """In all that is recorded, up to the end of the period."""
        repeats = []
        for text, times, _ in self._db.execute(_REPEATS.format(whose=self._of_any_node), self._values(scope)):
            if last := event_queries.decode(text, FaultRecord):
                repeats.append(
                    RecurringFault(last.node, last.device, last.code, last.summary, times, last.first_seen)
                )
        return repeats

    def affected_jobs(self, scope: _Scope, history: History) -> list[JobRecord]:
        """Those of a fault or a critical incident, and those that ended for a node's failure."""
        ids = {job.id for fault in history.faults if fault.hits_jobs for job in fault.jobs}
        ids |= {
            job.id for each in history.incidents if each.severity == Severity.CRITICAL for job in each.jobs
        }
        which = "id IN (SELECT value FROM json_each(:ids))"
        if not (self._query.code or self._query.switch):
            which += f" OR json_extract(json, '$.state') = '{_NODE_FAIL}'"
        if scope.nodes:
            # A shared incident has jobs on other nodes too.
            which = f"({which}) AND number IN (SELECT job FROM job_nodes WHERE {OF_NODES})"
        statement = f"""
            SELECT began_unix_s, rowid, json FROM jobs
            WHERE began_unix_s <= :end AND (until_unix_s IS NULL OR until_unix_s >= :start) AND ({which})
        """
        return self._decoded(self._rows(statement, [scope], ids=json.dumps(list(ids))), JobRecord)

    def ended_jobs(self, scope: _Scope) -> list[JobRecord]:
        statement = """
            SELECT until_unix_s, rowid, json FROM jobs WHERE until_unix_s BETWEEN :start AND :end
            ORDER BY until_unix_s DESC LIMIT :most
        """
        rows = self._db.execute(statement, self._values(scope) | {"most": self._query.ended_jobs})
        return self._decoded(rows.fetchall(), JobRecord)

    def _records(self, kind: str, whose: str, scopes: list[_Scope], shape: type[_T]) -> list[_T]:
        where = f"kind = '{kind}' AND unix_s BETWEEN :start AND :end AND {whose}"
        return self._decoded(
            self._rows(f"SELECT unix_s, rowid, json FROM records WHERE {where}", scopes), shape
        )

    def _rows(self, statement: str, scopes: list[_Scope], **more: str) -> list[_Row]:
        # Python's sort would hold up the monitor's loop, unless the rows are nearly in order already.
        ordered = f"{statement} ORDER BY 1 DESC, 2 DESC"
        rows = (row for scope in scopes for row in self._db.execute(ordered, self._values(scope) | more))
        return sorted(dict.fromkeys(rows), reverse=True)

    def _values(self, scope: _Scope) -> dict[str, object]:
        return {
            "nodes": json.dumps(list(scope.nodes)),
            "start": scope.start_unix_s,
            "end": scope.end_unix_s,
            "switch": self._query.switch,
            "code": self._query.code,
        }

    def _decoded(self, rows: list[_Row], shape: type[_T]) -> list[_T]:
        return self._readable((text, event_queries.decode(text, shape)) for _, _, text in rows)

    def _readable(self, read: Iterable[tuple[str, _T | None]]) -> list[_T]:
        records = []
        for text, record in read:
            if record is None:
                self.unreadable.add(text)
            else:
                records.append(record)
        return records
