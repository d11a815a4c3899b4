"""The pure packages open no file and read no clock by a call that import-linter cannot see."""

import ast
import tomllib

from tests.support.needs import REPOSITORY

CONTRACT = "The pure packages read no clock and no environment"
PATH_METHODS = {"open", "read_text", "read_bytes", "write_text", "write_bytes", "iterdir", "glob", "mkdir"}
CLOCK_METHODS = {"now", "utcnow", "today"}


def pure_files():
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    (modules,) = [each["source_modules"] for each in contracts if each["name"] == CONTRACT]
    for module in modules:
        path = REPOSITORY / "core" / module.replace(".", "/")
        yield from path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")]


def impure_calls(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id="disk"))):
                pass
            case ast.Call(func=ast.Attribute(attr=name)) if name in PATH_METHODS | CLOCK_METHODS:
                yield ast.unparse(node)
            case ast.Call(func=ast.Name(id="open")):
                yield ast.unparse(node)


def test_the_pure_packages_reach_files_only_through_the_files_package():
    found = [(path.name, call) for path in pure_files() for call in impure_calls(path.read_text())]
    assert found == []


def test_a_direct_read_or_a_look_at_the_clock_is_found():
    source = "disk.read_text(path); path.read_text(); open(path); datetime.now()"
    assert list(impure_calls(source)) == ["path.read_text()", "open(path)", "datetime.now()"]
