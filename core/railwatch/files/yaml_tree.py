"""The YAML reader: a file, which may also be JSON, becomes a tree of text, with line numbers.

No scalar is converted to a number or a boolean. So a name such as `01` or `no` stays the text that it is to
Slurm, and a fault code such as 80E01801 does not become a float.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.util.text import clean, quoted

# Our choice: deeper than any real file, and shallow enough to walk by recursion.
_MAX_DEPTH = 100
_NULLS = ("", "~", "null", "Null", "NULL")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}\n]|[\w.+-]+')


class Item(NamedTuple):
    """A scalar, a list or a mapping, and the line where it starts."""

    line: int
    # A mapping's keys and values alternate in one list. None is YAML's null.
    value: "str | list[Item] | None"
    is_mapping: bool = False


def compose(text: str, path: Path) -> Item:
    """The file's only document. An empty file gives a null."""
    if documents.looks_like_json(text):
        return _compose_json(text, path)
    found = [item for item in compose_all(text, path) if item.value is not None]
    if len(found) > 1:
        raise RailwatchError(
            f"{path}:{found[1].line}: a second YAML document starts here; only one is allowed"
        )
    return found[0] if found else Item(1, None)


def _compose_json(text: str, path: Path) -> Item:
    """The JSON library keeps no line numbers. So it checks the syntax, and the tokens are then read again."""
    documents.from_json(text, str(path))
    stack: list[list[Item]] = [[]]
    line = 1
    for token in _JSON_TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token in ("[", "{"):
            if len(stack) > _MAX_DEPTH:
                raise RailwatchError(f"{path}:{line}: not valid JSON: nested too deeply")
            members: list[Item] = []
            stack[-1].append(Item(line, members, token == "{"))
            stack.append(members)
        elif token in ("]", "}"):
            stack.pop()
        elif token.startswith('"'):
            stack[-1].append(Item(line, json.loads(token)))
        else:
            stack[-1].append(Item(line, None if token == "null" else token))
    return stack[0][0]


def compose_all(text: str, path: Path, *, literal: bool = False) -> list[Item]:
    """Each document in the file. With `literal`, `~` and `null` stay text too, and an alias is an error.

    The tree is built from libyaml's events, because PyYAML's own composer is ten times slower, and libyaml's
    has no depth limit.
    """
    # The members of each collection that is still open. The first list holds the documents.
    stack: list[list[Item]] = [[]]
    anchors: dict[str, Item] = {}
    with syntax_errors(text, path):
        for event in yaml.parse(text, yaml.CSafeLoader):
            line = event.start_mark.line + 1 if event.start_mark else 1
            if isinstance(event, yaml.ScalarEvent):
                is_null = not literal and not event.style and event.value in _NULLS
                item = Item(line, None if is_null else event.value)
                stack[-1].append(item)
                anchors[event.anchor or ""] = item
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(stack) > _MAX_DEPTH:
                    raise RailwatchError(f"{path}:{line}: not valid YAML: nested too deeply")
                members: list[Item] = []
                item = Item(line, members, isinstance(event, yaml.MappingStartEvent))
                stack[-1].append(item)
                anchors[event.anchor or ""] = item
                stack.append(members)
            elif isinstance(event, yaml.CollectionEndEvent):
                stack.pop()
            elif isinstance(event, yaml.AliasEvent):
                if literal:
                    raise RailwatchError(f"{path}:{line}: YAML aliases are not supported")
                if event.anchor not in anchors:
                    raise RailwatchError(f"{path}:{line}: not valid YAML: an alias has no anchor")
                stack[-1].append(anchors[event.anchor])
    return stack[0]


@contextlib.contextmanager
def syntax_errors(text: str, path: Path) -> Iterator[None]:
    """Turn PyYAML's error about this text into one line that names the file and the line."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        is_tabbed = "".join(text.split("\n")[line - 1 : line]).lstrip(" ").startswith("\t")
        cause = "indent with spaces, not tabs" if is_tabbed else clean(str(error.problem))
        raise RailwatchError(f"{path}:{line}: not valid YAML: {cause}") from None
    except yaml.YAMLError as error:
        first_line = str(error).partition("\n")[0]
        raise RailwatchError(f"{path}: not valid YAML: {clean(first_line)}") from None


def pairs(item: Item) -> list[tuple[Item, Item]]:
    """A mapping's keys and values. Any other item has none."""
    members = item.value if item.is_mapping and isinstance(item.value, list) else []
    return list(zip(members[::2], members[1::2], strict=True))


class Map:
    """A mapping with a fixed set of keys, whose values are read by type. Each error names its line."""

    def __init__(self, item: Item, path: Path, *allowed: str) -> None:
        self._path = path
        self.place = f"{path}:{item.line}"
        if not item.is_mapping:
            raise RailwatchError(f"{self.place}: expected a mapping with the keys {', '.join(allowed)}")
        self._values: dict[str, Item] = {}
        for key, value in pairs(item):
            name = key.value if isinstance(key.value, str) else "?"
            if name not in allowed:
                known = ", ".join(allowed)
                raise RailwatchError(
                    f"{path}:{key.line}: unknown key {quoted(name)}; the valid keys are {known}"
                )
            if name in self._values:
                raise RailwatchError(f"{path}:{key.line}: {name} is given twice (is a '-' missing?)")
            self._values[name] = value

    def place_of(self, key: str) -> str:
        return f"{self._path}:{self._values[key].line}" if key in self._values else self.place

    def is_set(self, key: str) -> bool:
        """Empty and false count as not set: `scontrol show topoconf` prints them for unused kinds."""
        value = self._values[key].value if key in self._values else None
        return bool(value) and not (isinstance(value, str) and value.lower() in ("false", "no", "off"))

    def optional_text(self, key: str) -> str | None:
        return self._scalar(self._values[key], key) if key in self._values else None

    def text(self, key: str) -> str:
        return self.optional_text(key) or ""

    def number(self, key: str, default: int = 0) -> int:
        text = self.text(key) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise RailwatchError(f"{self.place_of(key)}: {key} must be a whole number, not {quoted(text)}")
        return int(text)

    def texts(self, key: str) -> list[str]:
        return [self._scalar(item, f"each of {key}") or "" for item in self._list(key)]

    def maps(self, key: str, *allowed: str) -> list["Map"]:
        return [Map(item, self._path, *allowed) for item in self._list(key)]

    def map(self, key: str, *allowed: str) -> "Map":
        return Map(self._values[key], self._path, *allowed)

    def _scalar(self, item: Item, what: str) -> str | None:
        if isinstance(item.value, list):
            raise RailwatchError(
                f"{self._path}:{item.line}: {what} must be one value, not a list or a mapping"
            )
        return item.value

    def _list(self, key: str) -> list[Item]:
        item = self._values.get(key)
        if item is None or item.value is None:
            return []
        return item.value if isinstance(item.value, list) and not item.is_mapping else [item]
