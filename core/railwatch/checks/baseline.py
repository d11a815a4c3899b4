"""What sound hardware has measured, by kind of test, size and hardware."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.files.disk import user_state_dir

_FORMAT = 1


class Key(NamedTuple):
    test: str
    hardware: str
    # In one test.
    nodes: int
    message_bytes: int = 0
    between_racks: bool = False


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    test: str
    hardware: str
    nodes: int
    value: Annotated[float, msgspec.Meta(gt=0, lt=1e15)]
    message_bytes: int = 0
    between_racks: bool = False


class _File(msgspec.Struct):
    format: int
    entries: list[_Entry]


Baseline = dict[Key, float]


def default_path() -> Path:
    return user_state_dir() / "baseline.json"


def load(path: Path) -> Baseline:
    document = documents.read(path)
    if isinstance(document, dict) and document.get("format", _FORMAT) not in (_FORMAT, str(_FORMAT)):
        raise RailwatchError(f"{path}: a baseline from another version of Railwatch")
    entries = documents.convert(document, _File, str(path), "a baseline").entries
    return {Key(*(getattr(entry, name) for name in Key._fields)): entry.value for entry in entries}


def record(path: Path, figures: Mapping[Key, float]) -> None:
    """Other entries stay. A file that cannot be read is never replaced."""
    merged = (load(path) if os.path.exists(path) else {}) | dict(figures)
    entries = [_Entry(**key._asdict(), value=float(f"{value:.5g}")) for key, value in sorted(merged.items())]
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(_File(_FORMAT, entries))) + b"\n")
        draft.replace(path)
    except OSError as error:
        raise RailwatchError(f"{path}: cannot save the baseline: {error.strerror}") from None
