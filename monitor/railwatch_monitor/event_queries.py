"""Reads the tables of `event_tables`. A record is completed here with what other tables say of it."""

import json
import sqlite3
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from railwatch.faults.parts import Ending, Part
from railwatch.util import hostlist
from railwatch.wire.faults import timestamp
from railwatch.wire.history import FaultRecord, IncidentRecord, JobRecord, PartRecord
from railwatch.wire.incidents import JobDocument

_T = TypeVar("_T")

_OVERLAPS = "began_unix_s <= :until AND (ended_unix_s >= :since OR ended_unix_s IS NULL)"
OF_NODES = "node IN (SELECT value FROM json_each(:nodes))"
# Our choice: an agent notices a fault a sample or two after the job has died of it. A job whose end is
# unknown may have run for one more poll.
_DIED_BEFORE_S = 10
_LOST_BEFORE_S = 60
_JOBS_ON = f"""
    SELECT json FROM job_nodes JOIN jobs ON number = job
    WHERE node = :node AND began_unix_s <= :at AND (until_unix_s IS NULL OR (
        until_unix_s >= :at - {_LOST_BEFORE_S} AND until_unix_s >= :at - CASE
            WHEN json_extract(json, '$.ended') IS NULL THEN {_LOST_BEFORE_S}
            WHEN json_extract(json, '$.state') = 'completed' THEN 0
            ELSE {_DIED_BEFORE_S}
        END
    )) ORDER BY began_unix_s
"""
# An agent sends a new part's fault before its inventory, so the end of a stay proves nothing. Our choice: its
# last minute. The host's serial number is the chassis', which is not what failed.
_PART_AT = """
    SELECT kind, model, serial, firmware, pci FROM parts
    WHERE node = ?1 AND device = ?2 AND kind != 'host' AND began_unix_s <= ?3
    AND (ended_unix_s IS NULL OR ended_unix_s - 60 > ?3)
"""
# An agent clears a fault for the reboot before it has read the new part. Our choice: a driver may take ten
# minutes to load.
_WAS_REPLACED = """
    SELECT 1 FROM parts WHERE node = ? AND device = ? AND serial != ?
    AND abs(began_unix_s - strftime('%s', ?)) < 600
"""


def read_fault(db: sqlite3.Connection, text: str, began_unix_s: float) -> FaultRecord | None:
    """From a row of `faults`. Jobs are looked up now, since a short one is recorded after its fault."""
    record = decode(text, FaultRecord)
    if record:
        record.part = record.part or part_at(db, record.node, record.device, began_unix_s)
        if record.ending == Ending.REBOOT and record.part:
            given = (record.node, record.device, record.part.serial, record.cleared)
            if db.execute(_WAS_REPLACED, given).fetchone():
                record.ending = Ending.REPLACED
        jobs = [job for job in jobs_on(db, record.node, began_unix_s) if job.id not in record.bystanders]
        record.jobs = [JobDocument(j.id, j.name, j.user, j.partition, j.squeue_id) for j in jobs]
    return record


def part_at(db: sqlite3.Connection, node: str, device: str, unix_s: float) -> Part | None:
    """By the inventory, for a fault that names none: an older agent's, or the monitor's own."""
    row = db.execute(_PART_AT, (node, device, unix_s)).fetchone()
    return Part(*row) if row else None


def read_incident(db: sqlite3.Connection, text: str, key: str) -> IncidentRecord | None:
    """From a row of `incidents`."""
    record = decode(text, IncidentRecord)
    if record:
        own = [node for (node,) in db.execute("SELECT node FROM incident_nodes WHERE incident = ?", (key,))]
        record.nodes = hostlist.ordered(own)
        record.node_count = max(record.node_count, len(own))
    return record


def jobs_on(db: sqlite3.Connection, node: str, unix_s: float) -> list[JobRecord]:
    """Those that were running then, or had just died."""
    rows = db.execute(_JOBS_ON, {"node": node, "at": unix_s})
    return [record for (text,) in rows if (record := decode(text, JobRecord))]


def parts_between(
    db: sqlite3.Connection, since_unix_s: float, until_unix_s: float, nodes: Sequence[str] = ()
) -> list[PartRecord]:
    whose = OF_NODES if nodes else "TRUE"
    query = f"SELECT * FROM parts WHERE {_OVERLAPS} AND {whose} ORDER BY began_unix_s, node, device"
    given = {"since": since_unix_s, "until": until_unix_s, "nodes": json.dumps(list(nodes))}
    return [
        PartRecord(node, device, Part(*part), timestamp(began), None if ended is None else timestamp(ended))
        for node, device, *part, began, ended in db.execute(query, given)
    ]


def decode(text: str, shape: type[_T]) -> _T | None:
    """None if the record has another shape, as one that a later version wrote may have."""
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError:
        return None
