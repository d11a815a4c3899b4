"""YAML as a tree of text with line numbers.

It is not loaded, so that every error has a line and a name such as `01` or `no` stays the text
that it is to Slurm.
"""

from pathlib import Path
from typing import NamedTuple

import yaml

from railwatch.errors import RailwatchError
from railwatch.util.text import clean, quoted

_MAX_DEPTH = 32
_NULLS = ("", "~", "null", "Null", "NULL")


class Item(NamedTuple):
    line: int
    # A mapping's keys and values come by turns.
    value: "str | list[Item] | None"
    is_mapping: bool = False


def compose(text: str, path: Path) -> Item:
    """From libyaml's events: PyYAML's own composer is ten times slower, and libyaml's has no depth limit."""
    stack: list[list[Item]] = [[]]
    anchors: dict[str, Item] = {}
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            line = event.start_mark.line + 1 if event.start_mark else 1
            if isinstance(event, yaml.CollectionEndEvent):
                stack.pop()
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise RailwatchError(f"{path}:{line}: not valid YAML: an alias has no anchor")
                stack[-1].append(anchors[event.anchor])
            elif isinstance(event, yaml.ScalarEvent):
                stack[-1].append(
                    Item(line, None if not event.style and event.value in _NULLS else event.value)
                )
                anchors[event.anchor or ""] = stack[-1][-1]
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(stack) > _MAX_DEPTH:
                    raise RailwatchError(f"{path}:{line}: not valid YAML: nested too deeply")
                members: list[Item] = []
                stack[-1].append(Item(line, members, isinstance(event, yaml.MappingStartEvent)))
                anchors[event.anchor or ""] = stack[-1][-1]
                stack.append(members)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        tabbed = "".join(text.split("\n")[line - 1 : line]).lstrip(" ").startswith("\t")
        cause = "indent with spaces, not tabs" if tabbed else clean(str(error.problem))
        raise RailwatchError(f"{path}:{line}: not valid YAML: {cause}") from None
    except yaml.YAMLError as error:
        raise RailwatchError(f"{path}: not valid YAML: {clean(str(error).partition(chr(10))[0])}") from None
    documents = [item for item in stack[0] if item.value is not None]
    if len(documents) > 1:
        raise RailwatchError(f"{path}:{documents[1].line}: a second YAML document; the file must have one")
    return documents[0] if documents else Item(1, None)


def pairs(item: Item) -> list[tuple[Item, Item]]:
    members = item.value if item.is_mapping and isinstance(item.value, list) else []
    return list(zip(members[::2], members[1::2], strict=True))


class Map:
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
                    f"{path}:{key.line}: unknown key {quoted(name)}; the keys here are {known}"
                )
            if name in self._values:
                raise RailwatchError(f"{path}:{key.line}: {name} is given twice (is a '-' missing?)")
            self._values[name] = value

    def place_of(self, key: str) -> str:
        return f"{self._path}:{self._values[key].line}" if key in self._values else self.place

    def is_set(self, key: str) -> bool:
        """`scontrol show topoconf` prints {} or false under the kinds that a topology is not."""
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
