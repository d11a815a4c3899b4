"""Other tools' JSON and YAML files, read into typed structures."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.util.text import clean

_T = TypeVar("_T")
_MAX_DEPTH = 100


def load(path: Path, shape: type[_T], what: str) -> _T:
    return convert(read(path), shape, str(path), what)


def convert(document: object, shape: type[_T], place: str, what: str) -> _T:
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        raise RailwatchError(f"{place}: not {what}: {clean(str(error).replace('`', ''))}") from None


def read(path: Path) -> Any:
    # An example copied from a web page has no-break spaces.
    text = read_text(path).replace("\xa0", " ")
    if not text.strip():
        raise RailwatchError(f"{path}: the file is empty")
    return (
        from_json(text, str(path))
        if path.suffix == ".json" or text.lstrip()[0] in "{["
        else _from_yaml(text, path)
    )


def from_json(text: str, place: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _mapping(pairs, place))
    except json.JSONDecodeError as error:
        raise RailwatchError(f"{place}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise RailwatchError(f"{place}: not valid JSON: nested too deeply, or a number too long") from None


def _mapping(pairs: list[tuple[Any, Any]], place: str) -> dict[str, Any]:
    """Both formats' libraries would keep the last of two equal keys, and lose the other's faults."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if not isinstance(key, str) or key in mapping:
            raise RailwatchError(f"{place}: the key '{clean(str(key), 60)}' is given twice, or is not text")
        mapping[key] = value
    return mapping


def _from_yaml(text: str, path: Path) -> Any:
    """Every scalar stays text: YAML would make 11111111 an integer and 80E01801 a float.

    It reads libyaml's events: PyYAML's own parser is far slower, and libyaml's composer has no depth limit.
    """
    # Imported here for the agent's sake, which reads only JSON.
    import yaml

    # The members of each collection that is open. A mapping's keys and values come by turns.
    stack: list[list[Any]] = [[]]
    lines: list[int] = []
    try:
        for event in yaml.parse(text, yaml.CBaseLoader):
            if isinstance(event, yaml.ScalarEvent):
                stack[-1].append(event.value)
                continue
            line = event.start_mark.line + 1 if event.start_mark else 1
            if isinstance(event, yaml.AliasEvent):
                raise RailwatchError(f"{path}:{line}: YAML aliases are not supported")
            if isinstance(event, yaml.CollectionStartEvent):
                if len(stack) > _MAX_DEPTH:
                    raise RailwatchError(f"{path}:{line}: not valid YAML: nested too deeply")
                stack.append([])
                lines.append(line)
            elif isinstance(event, yaml.CollectionEndEvent):
                members = stack.pop()
                first_line = lines.pop()
                if isinstance(event, yaml.MappingEndEvent):
                    pairs = list(zip(members[::2], members[1::2], strict=True))
                    stack[-1].append(_mapping(pairs, f"{path}:{first_line}"))
                else:
                    stack[-1].append(members)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        is_tabbed = "".join(text.split("\n")[line - 1 : line]).lstrip(" ").startswith("\t")
        cause = "indent with spaces, not tabs" if is_tabbed else str(error.problem)
        raise RailwatchError(f"{path}:{line}: not valid YAML: {clean(cause)}") from None
    except yaml.YAMLError as error:
        raise RailwatchError(f"{path}: not valid YAML: {clean(str(error).partition(chr(10))[0])}") from None
    found = [document for document in stack[0] if document != ""]
    if len(found) != 1:
        raise RailwatchError(f"{path}: has {len(found)} YAML documents, and must have one")
    return found[0]
