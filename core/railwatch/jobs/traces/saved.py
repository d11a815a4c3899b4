"""What a user has told us of a profile. It is kept in their state folder: a profile's is often read-only."""

import hashlib
import os
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from railwatch.errors import RailwatchError
from railwatch.files.disk import user_state_dir, write_private
from railwatch.jobs.profiles.experts import Load, Model
from railwatch.jobs.profiles.strategy import Strategy
from railwatch.jobs.traces import tables

FORMAT = 1


class _Stored(Struct, kw_only=True):
    format: int = FORMAT
    folder: str = ""


class Chosen(_Stored):
    strategy: Strategy | None = None


class Imported(_Stored):
    model: Model = field(default_factory=Model)
    # By version, then by stage.
    versions: dict[str, dict[str, Load]] = {}


_T = TypeVar("_T", Chosen, Imported)


def _path(folder: Path, shape: type[_Stored]) -> Path:
    digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    return user_state_dir() / "profiles" / f"{digest}-{shape.__name__.lower()}.json"


def load(folder: Path, shape: type[_T]) -> _T:
    if not (path := _path(folder, shape)).exists():
        return shape(folder=ascii(str(folder.resolve()))[1:-1])
    try:
        with tables.reading(path):
            if tables.document(path, _Stored).format > FORMAT:
                raise RailwatchError("written by a newer Railwatch")
            return tables.document(path, shape)
    except RailwatchError as error:
        raise RailwatchError(f"{error}. It is left as it is; to start afresh, move it aside") from None


def save(folder: Path, stored: Chosen | Imported) -> None:
    path = _path(folder, type(stored))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, msgspec.json.encode(stored).decode())
    except OSError as error:
        raise RailwatchError(f"{path}: cannot write: {error.strerror}") from None
