"""Writes to the tables of `event_tables`. Each write may be repeated, since the broker repeats messages."""

import json
from collections.abc import Iterable, Mapping
from datetime import date, datetime

import msgspec

from railwatch.faults.model import SEVERITY_RANK
from railwatch.faults.parts import Ending, Part
from railwatch.util import hostlist
from railwatch.wire.faults import timestamp
from railwatch.wire.history import CorrectedErrorsRecord, FaultRecord, IncidentRecord, JobRecord
from railwatch_monitor.tables import Writer

_WORSENING = " ".join(sorted(SEVERITY_RANK, key=SEVERITY_RANK.__getitem__))
_WAS_WORSE = f"instr('{_WORSENING}', severity) > instr('{_WORSENING}', excluded.severity)"
_OF_THE_WORST = ", ".join(
    f"'$.{key}', json_extract(iif({_WAS_WORSE}, json, excluded.json), '$.{key}')"
    for key in ("severity", "action", "summary")
)
# The first part with a serial number stays. An end is final, unless it was only inferred.
_FAULT = f"""
    INSERT INTO faults VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        severity = iif({_WAS_WORSE}, severity, excluded.severity),
        serial = coalesce(serial, excluded.serial),
        ended_unix_s = max(began_unix_s, excluded.ended_unix_s),
        json = json_set(
            excluded.json, {_OF_THE_WORST},
            '$.first_seen', json_extract(json, '$.first_seen'),
            '$.bystanders', json(coalesce(json_extract(json, '$.bystanders'), '[]')),
            '$.drain', json(iif(
                json_extract(json, '$.drain') OR json_extract(excluded.json, '$.drain'), 'true', 'false'
            )),
            '$.part', json(coalesce(
                iif(serial IS NULL, json_extract(excluded.json, '$.part'), NULL), json_extract(json, '$.part')
            ))
        )
    WHERE ended_unix_s IS NULL
        OR (excluded.ended_unix_s IS NOT NULL AND json_extract(json, '$.ending') = '{Ending.UNHEARD}')
"""
_END_FAULT = """
    UPDATE faults
    SET ended_unix_s = max(began_unix_s, ?), json = json_set(json, '$.cleared', ?, '$.ending', ?)
    WHERE node = ? AND key = ? AND ended_unix_s IS NULL
"""
_INCIDENT = """
    INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
    SET subject = excluded.subject, code = iif(?7, code, excluded.code), ended_unix_s = excluded.ended_unix_s,
        json = iif(
            ?7, json_set(excluded.json, '$.code', code, '$.summary', json_extract(json, '$.summary')),
            excluded.json
        )
    WHERE ended_unix_s IS NULL
"""
_END_INCIDENT = """
    UPDATE incidents SET ended_unix_s = max(began_unix_s, ?), json = json_set(json, '$.cleared', ?)
    WHERE key = ? AND ended_unix_s IS NULL
"""
_INCIDENT_NODES = "INSERT OR IGNORE INTO incident_nodes SELECT ?, value FROM json_each(?)"
_INCIDENT_FAULTS = """
    INSERT OR IGNORE INTO incident_faults
    SELECT ?, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)
"""
_JOB = """
    INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
    SET until_unix_s = excluded.until_unix_s, json = excluded.json
    WHERE json_extract(json, '$.ended') IS NULL
"""
_JOB_NODES = """
    INSERT OR IGNORE INTO job_nodes
    SELECT value, number FROM jobs, json_each(?) WHERE jobs.id = ? AND began_unix_s = ?
"""
_LAST_LOOK = "max(began_unix_s, coalesce((SELECT unix_s FROM last_looks WHERE name = '{}'), 0))"
_JOB_LAST_SEEN = _LAST_LOOK.format("jobs")
_LOSE_JOBS = f"""
    UPDATE jobs SET until_unix_s = {_JOB_LAST_SEEN}, json = json_set(
        json,
        '$.state', iif(jobs.id IN (SELECT value FROM json_each(?)), 'requeued', 'unknown'),
        '$.last_seen', strftime('%Y-%m-%dT%H:%M:%fZ', {_JOB_LAST_SEEN}, 'unixepoch')
    )
    WHERE until_unix_s IS NULL AND jobs.id NOT IN (SELECT value FROM json_each(?))
    AND (jobs.id, began_unix_s) NOT IN (
        SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)
    )
"""
_LOOK = "INSERT OR REPLACE INTO last_looks VALUES (?, ?)"
_GIVEN_PARTS = "SELECT key AS device, {} FROM json_each(?2)".format(
    ", ".join(
        f"json_extract(value, '$.{key}') AS {key}" for key in ("kind", "model", "serial", "firmware", "pci")
    )
)
# A device that no longer says what it is, as one that has failed, is taken to be the same.
_END_STAYS = f"""
    UPDATE parts SET ended_unix_s = max(began_unix_s, coalesce(?3, {_LAST_LOOK.format("before the gap")}))
    WHERE node = ?1 AND ended_unix_s IS NULL AND NOT EXISTS (
        SELECT 1 FROM ({_GIVEN_PARTS}) AS given WHERE given.device = parts.device AND (
            (given.model, given.serial, given.firmware, given.pci)
                IS (parts.model, parts.serial, parts.firmware, parts.pci)
            OR (given.model, given.serial, given.pci) IS (NULL, NULL, parts.pci)
        )
    )
"""
_BEGIN_STAYS = f"""
    INSERT OR REPLACE INTO parts SELECT ?1, *, ?3, NULL FROM ({_GIVEN_PARTS})
    WHERE device NOT IN (SELECT device FROM parts WHERE node = ?1 AND ended_unix_s IS NULL)
"""
_BEGIN_GAP = """
    INSERT OR REPLACE INTO last_looks SELECT 'before the gap', unix_s FROM last_looks WHERE name = 'parts'
"""
_CORRECTED = """
    INSERT INTO corrected_errors VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET count = max(count, excluded.count)
"""


def fault(history: Writer, record: FaultRecord, ahead_s: float = 0.0) -> None:
    """`ahead_s` is how far the clock that gave its times is ahead of the monitor's."""
    key = record.occurrence
    if ahead_s:
        first_seen = timestamp(_unix_s(record.first_seen) - ahead_s)
        cleared = timestamp(_unix_s(record.cleared) - ahead_s) if record.cleared else None
        record = msgspec.structs.replace(record, first_seen=first_seen, cleared=cleared)
    # A clock that could not be compared may be ahead, and a fault in the future would be in no period.
    now_unix_s = history.now_unix_s()
    began_unix_s = min(_unix_s(record.first_seen), now_unix_s)
    ended_unix_s = max(began_unix_s, min(_unix_s(record.cleared), now_unix_s)) if record.cleared else None
    serial = record.part.serial if record.part else None
    row = record.node, key, record.code, record.severity, serial, began_unix_s, ended_unix_s
    history.write(_FAULT, *row, _json(record))


def end_fault(history: Writer, node: str, occurrence: str, ending: Ending, at_unix_s: float) -> None:
    history.write(_END_FAULT, at_unix_s, timestamp(at_unix_s), str(ending), node, occurrence)


def incident_key(identity: str, since: str) -> str:
    return f"{identity} {since}"


def incident(history: Writer, record: IncidentRecord, has_eased: bool = False) -> None:
    """One that has eased keeps the code and the summary that it had at its worst."""
    began_unix_s = _unix_s(record.since)
    ended_unix_s = max(began_unix_s, _unix_s(record.cleared)) if record.cleared else None
    key = incident_key(record.id, record.since)
    history.write(
        _INCIDENT, key, record.subject, record.code, began_unix_s, ended_unix_s, _json(record), has_eased
    )


def end_incident(history: Writer, key: str, at_unix_s: float) -> None:
    history.write(_END_INCIDENT, at_unix_s, timestamp(at_unix_s), key)


def add_to_incident(
    history: Writer, key: str, nodes: Iterable[str], faults: Iterable[tuple[str, str]]
) -> None:
    """Each fault is its node and its occurrence."""
    history.write(_INCIDENT_NODES, key, _json(list(nodes)))
    history.write(_INCIDENT_FAULTS, key, _json(list(faults)))


def job(history: Writer, record: JobRecord) -> None:
    began_unix_s = _unix_s(record.started)
    until = record.ended or record.last_seen
    until_unix_s = _unix_s(until) if until else None
    history.write(_JOB, record.id, record.squeue_id, began_unix_s, until_unix_s, _json(record))
    history.write(_JOB_NODES, _json(hostlist.nodes(record.nodes)), record.id, began_unix_s)


def lose_jobs(
    history: Writer, running: Iterable[JobRecord], changing: Iterable[str], requeued: Iterable[str]
) -> None:
    """Gives an unknown end to every open job that is neither running nor changing. The last two are ids."""
    starts = [(record.id, _unix_s(record.started)) for record in running]
    history.write(_LOSE_JOBS, _json(list(requeued)), _json(list(changing)), _json(starts))


def looked_at_jobs(history: Writer) -> None:
    history.write(_LOOK, "jobs", history.now_unix_s())


def parts(history: Writer, node: str, by_device: Mapping[str, Part], at_unix_s: float | None) -> None:
    """All that the node has. With no time, any change came while the monitor was not looking."""
    given = _json(by_device)
    history.write(_END_STAYS, node, given, at_unix_s)
    history.write(_BEGIN_STAYS, node, given, history.now_unix_s() if at_unix_s is None else at_unix_s)


def looked_at_parts(history: Writer) -> None:
    history.write(_LOOK, "parts", history.now_unix_s())


def begin_gap(history: Writer) -> None:
    """Call before each connection: a part that turns out to have gone was last seen before the gap."""
    history.write(_BEGIN_GAP)


def corrected_errors(history: Writer, record: CorrectedErrorsRecord, state_id: str = "") -> None:
    """`count` is the day's total so far. An agent that has lost its state file counts from zero again."""
    day = (date.fromisoformat(record.day) - date(1970, 1, 1)).days
    history.write(_CORRECTED, day, record.node, record.device, record.kind, state_id, record.count)


def _unix_s(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value))
