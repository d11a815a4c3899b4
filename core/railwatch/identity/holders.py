"""The holders of certificates, by the names that users give them."""

import difflib

from railwatch.errors import RailwatchError
from railwatch.util import names
from railwatch.util.text import quoted

PERSONS = "operators"
ROLES = {"operator": names.OPERATOR, "viewer": names.VIEWER, "monitor": names.MONITOR}


def require_persons(persons: list[str]) -> None:
    for person in persons:
        names.subject_of_person(person)
        if person in ("operator", "viewer", "monitor", "broker"):
            raise RailwatchError(f"{person} is the name of a role: give a person's name")


def named(name: str, nodes: set[str], persons: set[str]) -> str:
    """Whom the user means. `role:NAME`, `nodes/NAME` and `operators/NAME` say which, if two have the name."""
    name = name.removesuffix("/")
    if name in persons and name in nodes:
        raise RailwatchError(
            f"{quoted(name)} is both a person and a node: write {PERSONS}/{name} or nodes/{name}"
        )
    if (person := name.removeprefix(f"{PERSONS}/")) in persons:
        return names.subject_of_person(person)
    if name in ROLES and name in nodes:
        raise RailwatchError(f"{quoted(name)} is both a role and a node: write role:{name} or nodes/{name}")
    if name in ROLES or name in ROLES.values():
        return ROLES.get(name, name)
    if (node := name.removeprefix("nodes/")) in nodes:
        return names.require_name(node, "node")
    if name == "broker":
        raise RailwatchError(
            "the broker's certificate cannot be revoked, because clients do not read the CRL: "
            "to replace it, run `railwatch init` with a new --dir"
        )
    hint = "give the name of a node, a person or a role"
    if close := difflib.get_close_matches(name[:100], [*ROLES, *nodes, *persons], 1):
        hint = f"did you mean {quoted(close[0])}?"
    raise RailwatchError(f"no certificate was issued to {quoted(name)}: {hint}")
