"""Other tools' JSON and YAML files, read into typed structures."""

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.files.validation import explain
from railwatch.util.text import clean

_T = TypeVar("_T")
# YAML in flow style starts with a bracket too, but has no need to quote its first key.
_JSON_START = re.compile(r'[\s\[]*\{\s*"')
# A JSON escape. The group is a surrogate that lacks the other half of its pair.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)


def load(path: Path, shape: type[_T], what: str) -> _T:
    """`what` names the expected document in an error, as in "a rank table"."""
    return convert(read(path), shape, str(path), what)


def convert(document: object, shape: type[_T], place: str, what: str) -> _T:
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        raise RailwatchError(f"{place}: not {what}: {explain(error)}") from None


def read(path: Path) -> Any:
    # An example copied from a web page has no-break spaces.
    text = read_text(path).replace("\xa0", " ")
    if not text.strip():
        raise RailwatchError(f"{path}: the file is empty")
    if path.suffix == ".json" or text.lstrip()[0] in "{[":
        return from_json(text, str(path))
    return _from_yaml(text, path)


def looks_like_json(text: str) -> bool:
    """For a file that may be YAML or JSON. A YAML parser refuses some valid JSON, such as surrogate pairs."""
    return _JSON_START.match(text) is not None


def from_json(text: str, place: str) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=lambda pairs: _mapping(pairs, place))
    except json.JSONDecodeError as error:
        raise RailwatchError(f"{place}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise RailwatchError(f"{place}: not valid JSON: nested too deeply, or a number too long") from None
    # Python takes such a string, and then fails wherever it is encoded.
    if half := next((escape for escape in _ESCAPE.finditer(text) if escape[1]), None):
        line = text.count("\n", 0, half.start()) + 1
        raise RailwatchError(f"{place}:{line}: not valid JSON: {half[0]} is half of a surrogate pair")
    return document


def _mapping(pairs: list[tuple[Any, Any]], place: str) -> dict[str, Any]:
    """Refuse a repeated key. A plain dict would keep the last value, and drop the faults under the first."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if not isinstance(key, str) or key in mapping:
            raise RailwatchError(f"{place}: the key '{clean(str(key), 60)}' is given twice, or is not text")
        mapping[key] = value
    return mapping


def _from_yaml(text: str, path: Path) -> Any:
    """Every scalar stays text. `convert` makes numbers where the structure has them."""
    # Imported late, so that the agent, which reads only JSON, does not load PyYAML.
    from railwatch.files import yaml_tree

    def plain(item: yaml_tree.Item) -> Any:
        if item.is_mapping:
            pairs = [(plain(key), plain(value)) for key, value in yaml_tree.pairs(item)]
            return _mapping(pairs, f"{path}:{item.line}")
        if isinstance(item.value, list):
            return [plain(member) for member in item.value]
        return item.value

    found = [item for item in yaml_tree.compose_all(text, path, literal=True) if item.value != ""]
    if len(found) != 1:
        raise RailwatchError(f"{path}: has {len(found)} YAML documents, but must have exactly one")
    return plain(found[0])
