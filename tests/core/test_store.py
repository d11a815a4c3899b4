import contextlib
import sqlite3
from pathlib import Path

import pytest

from railwatch.errors import RailwatchError
from railwatch.node.expected_devices import StoredDevices
from railwatch.runtime.store import _MIGRATIONS, Store


def database(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)
    return path


def test_a_file_of_schema_1_opens_whole(tmp_path):
    """schema-1.sql is a dump of a real agent's file, and is never edited."""
    store = Store(database(tmp_path / "agent.db", Path(__file__).with_name("schema-1.sql").read_text()))
    faults = {entry.fault.code: entry.fault for entry in store.entries()}
    assert (faults["xid-79"].device, faults["xid-79"].count, faults["port-down"].severity) == (
        "gpu0",
        2,
        "critical",
    )
    assert [(event.change, event.fault.code) for event in store.outbox()] == [
        ("raised", "xid-79"),
        ("raised", "port-down"),
    ]
    assert [known.label for known in store.fact("devices", StoredDevices()).devices.values()] == [
        "mlx5_0",
        "gpu0",
    ]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: database(path, f"PRAGMA user_version = {len(_MIGRATIONS) + 1}"), "a newer Railwatch"),
        (lambda path: database(path, "CREATE TABLE other (x)"), "not a Railwatch database"),
        (lambda path: path.write_bytes(b"not a database" * 100), "The file is unchanged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_untouched(tmp_path, make, cause):
    make(path := tmp_path / "agent.db")
    before = path.read_bytes()
    with pytest.raises(RailwatchError, match=cause):
        Store(path)
    assert path.read_bytes() == before
