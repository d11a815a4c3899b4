"""A service's SQLite file: its open faults, the alerts that it has not yet delivered, and a few facts."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from railwatch.errors import RailwatchError
from railwatch.faults.ledger import Entry
from railwatch.faults.model import Event

_T = TypeVar("_T")

# Step N takes the schema from version N to N + 1. Released steps are never edited.
_MIGRATIONS = (
    """
    CREATE TABLE faults (id TEXT PRIMARY KEY, entry TEXT NOT NULL);
    CREATE TABLE outbox (position INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, event TEXT NOT NULL);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """,
)
SCHEMA_VERSION = len(_MIGRATIONS)


class Batch(msgspec.Struct):
    """One transaction, already encoded, so that the writing thread shares nothing with the loop."""

    # None deletes.
    entries: dict[str, str | None] = {}
    events: dict[str, str] = {}
    delivered: set[str] = set()
    facts: dict[str, str] = {}


def encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Store:
    def __init__(self, path: Path) -> None:
        """Opens or creates the file. One that is newer or damaged is refused and left as it is."""
        self._path = path
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > SCHEMA_VERSION:
                raise RailwatchError(
                    f"{path}: written by a newer Railwatch (schema {version}; this has {SCHEMA_VERSION})"
                )
            if version == 0 and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise RailwatchError(f"{path}: not a Railwatch database")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            for number, step in enumerate(_MIGRATIONS[version:], version + 1):
                self._db.executescript(f"BEGIN; {step} PRAGMA user_version = {number}; COMMIT;")
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def entries(self) -> list[Entry]:
        return self._read(Entry, "SELECT entry FROM faults")

    def outbox(self) -> list[Event]:
        return self._read(Event, "SELECT event FROM outbox ORDER BY position")

    def fact(self, name: str, default: _T) -> _T:
        found = self._read(type(default), "SELECT value FROM facts WHERE name = ?", name)
        return found[0] if found else default

    def write(self, batch: Batch) -> None:
        """Blocks until the batch is on disk. Raises sqlite3.Error if it is not."""
        with self._db as db:
            for identity, entry in batch.entries.items():
                if entry is None:
                    db.execute("DELETE FROM faults WHERE id = ?", (identity,))
                else:
                    db.execute("INSERT OR REPLACE INTO faults VALUES (?, ?)", (identity, entry))
            db.executemany("INSERT OR IGNORE INTO outbox (id, event) VALUES (?, ?)", batch.events.items())
            db.executemany("DELETE FROM outbox WHERE id = ?", ((identity,) for identity in batch.delivered))
            db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", batch.facts.items())

    def close(self) -> None:
        self._db.close()

    def _read(self, kind: type[_T], query: str, *parameters: str) -> list[_T]:
        try:
            rows: Iterable[tuple[str]] = self._db.execute(query, parameters)
            return [msgspec.json.decode(text, type=kind) for (text,) in rows]
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> RailwatchError:
        return RailwatchError(f"{self._path}: cannot be used ({error}); it is left as it is")
