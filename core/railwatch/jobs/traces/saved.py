"""A profile's saved strategy and imported expert data.

They are kept in the user's state folder, since a profile's own folder is often read-only.
"""

import hashlib
import os
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec
from msgspec import Struct, field

from railwatch.errors import RailwatchError
from railwatch.files.disk import user_state_dir, write_private
from railwatch.jobs.profiles.experts import ExpertLoad, ModelShape
from railwatch.jobs.profiles.strategy import Strategy
from railwatch.jobs.traces import tables

FORMAT = 1


class _Stored(Struct, kw_only=True):
    # The end of its file's name.
    SUFFIX: ClassVar[str]
    format: int = FORMAT
    folder: str = ""


class SavedStrategy(_Stored):
    SUFFIX = "chosen"
    strategy: Strategy | None = None


class SavedExperts(_Stored):
    SUFFIX = "imported"
    model: ModelShape = field(default_factory=ModelShape)
    # By version, then by stage.
    versions: dict[str, dict[str, ExpertLoad]] = {}


_T = TypeVar("_T", SavedStrategy, SavedExperts)


def _path(folder: Path, shape: type[_Stored]) -> Path:
    digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]
    return user_state_dir() / "profiles" / f"{digest}-{shape.SUFFIX}.json"


def load(folder: Path, shape: type[_T]) -> _T:
    path = _path(folder, shape)
    if not path.exists():
        return shape(folder=ascii(str(folder.resolve()))[1:-1])
    try:
        with tables.reading(path):
            if tables.document(path, _Stored).format > FORMAT:
                raise RailwatchError("written by a newer Railwatch")
            return tables.document(path, shape)
    except RailwatchError as error:
        raise RailwatchError(f"{error}. The file was not changed. To start again, move it away") from None


def save(folder: Path, stored: SavedStrategy | SavedExperts) -> None:
    path = _path(folder, type(stored))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, msgspec.json.encode(stored).decode())
    except OSError as error:
        raise RailwatchError(f"{path}: cannot write: {error.strerror}") from None
