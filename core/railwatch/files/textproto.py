"""Other tools' files in protobuf's text format."""

import difflib
import re
from pathlib import Path
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.util.text import clean
from railwatch.util.units import MIB

_M = TypeVar("_M", bound=Message)
_NO_FIELD = re.compile(r'Message type "([\w.]+)" has no field named "(.*?)"\.')
_NO_VALUE = re.compile(r'Enum type "([\w.]+)" has no value named (.*?)\.')
_TWICE = re.compile(r'Message type "[\w.]+" should not have multiple "(\w+)" fields\.')


def read(path: Path) -> str:
    # An example copied from a web page has no-break spaces.
    text = read_text(path, 4 * MIB).replace("\xa0", " ")
    if not re.search(r"^[^\S\n]*[^#\s]", text, re.MULTILINE):
        raise RailwatchError(f"{path}: the file is empty")
    return text


def parse(text: str, message: _M, path: Path) -> _M:
    try:
        return text_format.Parse(text, message)
    except text_format.ParseError as error:
        # The library quotes the line after its number.
        cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)
        line = error.GetLine() or text.count("\n") + 1
        raise RailwatchError(f"{path}:{line}: {clean(_explain(cause, message))}") from None


def _explain(cause: str, message: Message) -> str:
    pool = message.DESCRIPTOR.file.pool
    if found := _NO_FIELD.match(cause):
        names = list(pool.FindMessageTypeByName(found[1]).fields_by_name)
        return f"unknown field '{found[2]}'; {_hint(found[2], names)}"
    if found := _NO_VALUE.match(cause):
        names = list(pool.FindEnumTypeByName(found[1]).values_by_name)
        return f"unknown value '{found[2]}'; {_hint(found[2].upper(), names)}"
    if found := _TWICE.match(cause):
        return f"{found[1]} is given twice"
    return f"not a valid text proto: {cause}"


def _hint(word: str, known: list[str]) -> str:
    close = [name for name in known if name.endswith(f"_{word}")] or difflib.get_close_matches(word, known, 1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
