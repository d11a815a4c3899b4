"""State files that version 0.1.0 wrote, from their dumps."""

import contextlib
import json
import sqlite3

from tests.support.needs import REPOSITORY


def restore(dump, path):
    """`dump` is relative to tests/."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript((REPOSITORY / "tests" / dump).read_text())
    return path


def stored(path, query):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return [json.loads(text) for (text,) in db.execute(query)]


def lost_keys(old, new, at=""):
    """The places in the JSON `old` whose value `new` lacks or has changed. `new` may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [lost for key in old for lost in lost_keys(old[key], new.get(key, ...), f"{at}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [lost for pair in zip(old, new, strict=True) for lost in lost_keys(*pair, f"{at}[]")]
    return [] if old == new else [at]
