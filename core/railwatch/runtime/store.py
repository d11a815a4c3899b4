"""A service's SQLite file: its open faults, the alerts that it has not yet delivered, and a few facts."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from railwatch.faults.ledger import Entry
from railwatch.faults.model import Event
from railwatch.runtime.database import Database

_T = TypeVar("_T")

# Step N takes the schema from version N to N + 1. Released steps are never edited.
_MIGRATIONS = (
    """
    CREATE TABLE faults (id TEXT PRIMARY KEY, entry TEXT NOT NULL);
    CREATE TABLE outbox (position INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, event TEXT NOT NULL);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """,
)


class Batch(msgspec.Struct):
    """One transaction, already encoded, so that the writing thread shares nothing with the loop."""

    # None deletes.
    entries: dict[str, str | None] = {}
    events: dict[str, str] = {}
    delivered: set[str] = set()
    facts: dict[str, str | None] = {}


def encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Store:
    """Reads the state at startup, and writes each batch of changes in one transaction."""

    def __init__(self, path: Path, reserved_bytes: int = 0) -> None:
        self._database = Database(path, _MIGRATIONS)
        if reserved_bytes:
            self._database.reserve(reserved_bytes)

    def entries(self) -> list[Entry]:
        return self._read(Entry, "SELECT entry FROM faults")

    def outbox(self) -> list[Event]:
        return self._read(Event, "SELECT event FROM outbox ORDER BY position")

    def fact(self, name: str, default: _T) -> _T:
        found = self._read(type(default), "SELECT value FROM facts WHERE name = ?", name)
        return found[0] if found else default

    def facts(self, prefix: str, kind: type[_T]) -> list[_T]:
        return self._read(kind, "SELECT value FROM facts WHERE name GLOB ? ORDER BY name", f"{prefix}*")

    def write(self, batch: Batch) -> None:
        """Blocks until the batch is on disk. Raises sqlite3.Error if it is not."""
        with self._database.writable() as db:
            for table, key, rows in (("faults", "id", batch.entries), ("facts", "name", batch.facts)):
                for name, value in rows.items():
                    if value is None:
                        db.execute(f"DELETE FROM {table} WHERE {key} = ?", (name,))
                    else:
                        db.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (name, value))
            db.executemany("INSERT OR IGNORE INTO outbox (id, event) VALUES (?, ?)", batch.events.items())
            db.executemany("DELETE FROM outbox WHERE id = ?", ((identity,) for identity in batch.delivered))

    def close(self) -> None:
        self._database.connection.close()

    def _read(self, kind: type[_T], query: str, *parameters: str) -> list[_T]:
        try:
            rows: Iterable[tuple[str]] = self._database.connection.execute(query, parameters)
            return [msgspec.json.decode(text, type=kind) for (text,) in rows]
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise self._database.unusable(error) from None
