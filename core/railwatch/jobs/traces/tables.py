"""The CSV, JSON and SQLite files of a profile."""

import contextlib
import csv
import sqlite3
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from railwatch.errors import ErrorAbout, RailwatchError, cause_of
from railwatch.files.disk import read_text
from railwatch.util.text import clean
from railwatch.util.units import MIB

_T = TypeVar("_T")
MAX_CSV_BYTES = 4 << 30
MAX_JSON_BYTES = 1024 * MIB
Row = dict[str, Any]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while reading into one error that names the file."""
    try:
        if not path.is_file() and not path.is_dir():
            path.stat()
            raise RailwatchError("not a plain file")
        yield
    except RailwatchError as error:
        raise ErrorAbout(path, cause_of(error, path)) from None
    except OSError as error:
        raise ErrorAbout(path, f"cannot read: {error.strerror}") from None
    except MemoryError as error:
        # Its frames hold what has been read.
        traceback.clear_frames(error.__traceback__)
        raise ErrorAbout(path, "too large for the free memory: profile fewer steps") from None
    except UnicodeDecodeError:
        raise ErrorAbout(path, "not UTF-8 text: save it as CSV UTF-8") from None
    except (sqlite3.Error, csv.Error, msgspec.DecodeError) as error:
        raise ErrorAbout(
            path, f"truncated, or not a profiler's file: {clean(str(error).replace('`', ''))}"
        ) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError) as error:
        raise ErrorAbout(path, f"unexpected value for a profiler's file: {clean(str(error), 100)}") from None


def cells(path: Path) -> Iterator[list[str]]:
    """A CSV file's rows that are not blank. All have the same length."""
    if path.stat().st_size > MAX_CSV_BYTES:
        raise RailwatchError(f"larger than the limit of {MAX_CSV_BYTES >> 30} GiB")
    width = 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, skipinitialspace=True)
        for row in reader:
            if not any(map(str.strip, row)):
                continue
            if not width and any(mark in row[0].strip() for mark in (";", "\t", "sep=")):
                raise RailwatchError("the columns are not separated by commas: save it as CSV with commas")
            width = width or len(row)
            if len(row) != width:
                raise RailwatchError(
                    f"line {reader.line_num} has {len(row)} columns, not {width}: the file may be truncated"
                )
            yield row
    if not width:
        raise RailwatchError("the file is empty")


def whole(cell: str | float) -> int:
    """A spreadsheet may have written it as 13.0."""
    if not (value := float(cell)).is_integer():
        raise ValueError(f"{cell} is not a whole number")
    return int(value)


def key_of(column: str) -> str:
    """One spelling for a column of a CSV file and of a database."""
    return "".join(filter(str.isalnum, column.lower()))


def rows(path: Path, *needed: str) -> Iterator[Row]:
    lines = cells(path)
    keys = list(map(key_of, next(lines)))
    if lacking := [column for column in needed if key_of(column) not in keys]:
        raise RailwatchError(f"not a profiler's file: it has no column '{lacking[0]}'")
    return (dict(zip(keys, row, strict=True)) for row in lines)


def document(path: Path, shape: type[_T]) -> _T:
    text = read_text(path, MAX_JSON_BYTES)
    if not text.strip():
        raise RailwatchError("the file is empty")
    return msgspec.json.decode(text, type=shape, strict=False)


class Tables:
    """A profiler's database, opened so that nothing is written beside it."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
        self.names = {
            name for (name,) in self._db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        if not self.names:
            raise RailwatchError("the file is empty")

    def close(self) -> None:
        self._db.close()

    def rows(self, table: str, query: str = "") -> Iterator[Row]:
        """No rows, if the database has no such table."""
        if table in self.names:
            cursor = self._db.execute(query or f"SELECT * FROM {table}")
            keys = [key_of(column[0]) for column in cursor.description]
            yield from (dict(zip(keys, row, strict=True)) for row in cursor)
