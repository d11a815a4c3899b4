"""A Kubernetes check's manifest or values. Parameters go in as data, and can never add a key or an object."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from railwatch.checks.launches import Node
from railwatch.checks.plan import Launch
from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.files.disk import read_text
from railwatch.files.yaml_tree import syntax_errors
from railwatch.util.units import MIB

RUN_LABEL = "railwatch/run"
# The one variable that is a list, for a node affinity.
_LIST = "NODE_HOSTNAMES"
_REFERENCE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_NUMBER_OR_BOOLEAN = re.compile(r"0|-?[1-9][0-9]{0,17}|true|false")


def _variables(launch: Launch, run_id: str, nodes: Sequence[Node], own: Mapping[str, str]) -> dict[str, str]:
    """What a launch is told. The plan's parameters may refer to the rest. As in the scanner, they cannot
    override the variables that are the launch's `own`.
    """
    known = {
        "RUN_ID": run_id,
        "NODES": ",".join(node.name for node in nodes),
        "NODE_COUNT": str(len(nodes)),
    }
    if launch.is_split:
        known["JOB_NAME"] = f"railwatch-{run_id}"
    known |= own
    return known | {name: _filled(value, known) for name, value in launch.parameters.items()} | dict(own)


def _filled(text: str, known: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: known.get(found[1] or found[2], found[0]), text)


def objects(
    launch: Launch, run_id: str, nodes: Sequence[Node], own: Mapping[str, str]
) -> list[dict[str, Any]]:
    """`$NAME` and `${NAME}` are replaced within scalars. Other names stay, for the containers' own shells."""
    assert launch.manifest
    path = launch.manifest
    known = _variables(launch, run_id, nodes, own)

    class Loader(yaml.SafeLoader):
        # Kubernetes takes a time as its text.
        yaml_implicit_resolvers = {  # noqa: RUF012
            first: [pair for pair in own if not pair[0].endswith("timestamp")]
            for first, own in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

    def text(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> object:
        if node.value in (f"${_LIST}", f"${{{_LIST}}}"):
            return [each.hostname for each in nodes]
        filled = _filled(node.value, known)
        # Unquoted, a reference can stand for a number or a boolean.
        if filled != node.value and not node.style and _NUMBER_OR_BOOLEAN.fullmatch(filled):
            return yaml.safe_load(filled)
        return filled

    Loader.add_constructor("tag:yaml.org,2002:str", text)
    source = read_text(path, MIB).replace("\xa0", " ")
    if path.suffix == ".json" or documents.looks_like_json(source):
        # Written again on one line, any JSON is YAML too.
        source = json.dumps(documents.from_json(source, str(path)))
    try:
        # Kubernetes needs YAML's numbers, booleans and merge keys, which a tree of text does not have.
        with syntax_errors(source, path):
            loaded = [each for each in yaml.load_all(source, Loader) if each is not None]
        listed = [item for each in loaded for item in (each["items"] if each["kind"] == "List" else [each])]
        for item in listed:
            metadata = item["metadata"]
            metadata["labels"] = (metadata.get("labels") or {}) | {RUN_LABEL: run_id}
    except (ValueError, OverflowError):
        raise RailwatchError(f"{path}: not valid YAML: a number or an escape is out of range") from None
    except (RecursionError, KeyError, TypeError, AttributeError):
        listed = []
    if not listed:
        raise RailwatchError(f"{path}: expected Kubernetes objects, each with a kind and metadata")
    return listed


def values(launch: Launch, run_id: str, nodes: Sequence[Node], own: Mapping[str, str]) -> dict[str, Any]:
    """For Helm. A dot in a name nests it, as in `--set`; numbers and booleans are typed as there."""
    root: dict[str, Any] = {_LIST: [node.hostname for node in nodes]}
    for name, value in _variables(launch, run_id, nodes, own).items():
        *tables, key = name.split(".")
        table = root
        for each in tables:
            if not isinstance(table.get(each), dict):
                table[each] = {}
            table = table[each]
        table[key] = yaml.safe_load(value) if _NUMBER_OR_BOOLEAN.fullmatch(value) else value
    return root
