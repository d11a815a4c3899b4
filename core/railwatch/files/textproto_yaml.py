"""Rewrites JSON or YAML in protobuf's text format, so that one parser reads all three.

Each field stays on its original line, so the line numbers in that parser's errors are right for the file.
"""

import json
import re
from pathlib import Path

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.files.yaml_tree import Item, compose, pairs
from railwatch.util.text import quoted
from railwatch.util.units import seconds_in

# Aliases can make a small file a huge one.
_MAX_FIELDS = 100_000


def rewrite(text: str, message: Message, path: Path) -> str:
    if path.suffix == ".json" or (text.lstrip().startswith("{") and path.suffix not in (".yaml", ".yml")):
        # However it starts, its mistakes are those of JSON.
        documents.from_json(text, str(path))
    writer = _Writer(path)
    writer.fields(compose(text, path), message.DESCRIPTOR, "the file")
    return "".join(writer.pieces)


class _Writer:
    """Collects the text proto in `pieces`, with newlines that keep each field on its original line."""

    def __init__(self, path: Path) -> None:
        self.pieces: list[str] = []
        self._path = path
        self._line = 1

    def fields(self, item: Item, descriptor: object, name: str) -> None:
        if not item.is_mapping:
            raise self._error(item, f"{name} must be a mapping of fields")
        known = {key: field for field in descriptor.fields for key in (field.name, field.json_name)}  # type: ignore[attr-defined]
        for key, value in pairs(item):
            field = known.get(str(key.value))
            if field is None:
                # Pass the unknown field on: the parser reports it, and suggests a known one.
                self._write(key, f"{re.sub(r'[^A-Za-z0-9_]', '_', str(key.value))[:60] or '_'}: 0")
            elif isinstance(value.value, list) and not value.is_mapping:
                if not field.is_repeated:
                    raise self._error(key, f"{field.name} takes one value, not a list")
                for member in value.value:
                    self._field(field, member)
            elif value.value is not None:
                self._field(field, value._replace(line=key.line))

    def _field(self, field: FieldDescriptor, item: Item) -> None:
        if field.message_type and field.message_type.name == "Duration" and isinstance(item.value, str):
            seconds = seconds_in(item.value)
            if seconds is None:
                raise self._error(item, f"{field.name} is {quoted(item.value)}: write it as 900s, 15m or 2h")
            self._write(item, f"{field.name} {{ seconds: {int(seconds)} nanos: {int(seconds % 1 * 1e9)} }}")
        elif field.message_type:
            self._write(item, f"{field.name} {{")
            self.fields(item, field.message_type, field.name)
            self.pieces.append("} ")
        elif not isinstance(item.value, str):
            raise self._error(item, f"{field.name} takes one plain value")
        elif field.type == field.TYPE_STRING or not re.fullmatch(r"[\w.+-]+", item.value, re.ASCII):
            self._write(item, f"{field.name}: {json.dumps(item.value, ensure_ascii=False)}")
        else:
            self._write(item, f"{field.name}: {item.value}")

    def _write(self, item: Item, text: str) -> None:
        if len(self.pieces) > _MAX_FIELDS:
            raise self._error(item, f"more than the limit of {_MAX_FIELDS:,} fields")
        self.pieces.append("\n" * (item.line - self._line) + f"{text} ")
        self._line = max(self._line, item.line)

    def _error(self, item: Item, cause: str) -> RailwatchError:
        return RailwatchError(f"{self._path}:{item.line}: {cause}")
