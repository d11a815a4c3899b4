"""The monitor's history in words. The command and the TUI show the same lines."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from railwatch.faults.fleet_rules import TEST_PAGE
from railwatch.util import units
from railwatch.util.names import FLEET
from railwatch.util.text import clean, counted
from railwatch_tui.text.table import table

_Json = dict[str, Any]
REPEATS_TITLE = "Repeat offences"
_TIME_KEYS = {
    "faults": "first_seen",
    "incidents": "since",
    "test_pages": "first_seen",
    "runs": "time",
    "actions": "time",
}


def arranged(history: _Json) -> _Json:
    """Newest first by the time that each row shows, and with test pages apart from real faults.

    The monitor gives records in the order of their last change, such as a fault's clearing.
    """
    tests = [each for each in history["faults"] if each["code"] == TEST_PAGE.code]
    lists = {
        "faults": [each for each in history["faults"] if each["code"] != TEST_PAGE.code],
        "incidents": [each for each in history["incidents"] if each["code"] != TEST_PAGE.code],
        "test_pages": tests,
        "runs": history["runs"],
        "actions": history["actions"],
    }
    return history | {name: _newest_first(rows, _TIME_KEYS[name]) for name, rows in lists.items()}


def _newest_first(rows: list[_Json], key: str) -> list[_Json]:
    def unix_s(row: _Json) -> float:
        moment = _moment(row[key])
        return moment.timestamp() if moment else -math.inf

    return sorted(rows, key=unix_s, reverse=True)


def sections(history: _Json, with_nodes: bool) -> dict[str, list[str]]:
    """By title, of what `arranged` gives. Those with nothing in them are left out."""

    def place(each: _Json) -> str:
        return "/".join(
            part for part in (each["node"] * with_nodes, each["device"]) if part not in ("", FLEET)
        )

    rows: dict[str, list[tuple[str, ...]]] = {
        REPEATS_TITLE: [
            (f"{each['times']:,} times", place(each), each["code"], f"last {_when(each['last'])}")
            for each in history["repeats"]
        ],
        "Faults": [
            (_when(each["first_seen"]), _lasted(each), each["severity"], place(each), each["summary"])
            for each in history["faults"]
        ],
        "Checks and probes": [
            (_when(each["time"]), each["title"], _outcome(each)) for each in history["runs"]
        ],
        "Done": [
            (_when(each["time"]), (each["node"] or "") * with_nodes, each["what"], f"by {each['by']}")
            for each in history["actions"]
        ],
        "Test pages": [
            (_when(each["first_seen"]), "; ".join(each["evidence"])) for each in history["test_pages"]
        ],
        "Readings by day": list(_days(history["readings"])),
    }
    return {title: table(own) for title, own in rows.items() if own}


def _moment(text: str) -> datetime | None:
    """A fault's times are its node's own word."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        return None


def _when(text: str) -> str:
    return f"{moment:%b %d %H:%M}" if (moment := _moment(text)) else units.UNKNOWN


def _lasted(fault: _Json) -> str:
    if not fault["cleared"]:
        return "not cleared"
    began, ended = _moment(fault["first_seen"]), _moment(fault["cleared"])
    return f"for {units.duration((ended - began).total_seconds())}" if began and ended else "cleared"


def _outcome(run: _Json) -> str:
    # A run that version 0.1.0 recorded has no such key.
    untested = run.get("untested", [])
    if not run["status"]:
        reasons = [f"{clean(each['nodes'], 60)}: {each['reason']}" for each in untested[:1]]
        if len(untested) > 1:
            reasons.append(f"(and {counted(len(untested) - 1, 'other reason')})")
        return "  ".join((run["outcome"] or "no verdict", run["id"], *reasons))
    details = [each["summary"] for each in run["verdicts"]] or [each["reason"] for each in untested]
    return ": ".join((run["status"], *details[:1]))


def _days(readings: list[_Json]) -> Iterator[tuple[str, ...]]:
    by_day = defaultdict(list)
    for each in reversed(readings):
        by_day[_when(each["time"])[:6]].append(each)
    for day, own in by_day.items():
        hottest, used, sent = (
            [each[name] for each in own if each[name] is not None]
            for name in ("hottest_c", "utilisation_percent", "tx_bytes_per_s")
        )
        yield (
            day,
            f"hottest {units.whole(max(hottest, default=None), ' °C')}",
            f"busy {units.whole(sum(used) / len(used) if used else None, '%')}",
            f"sent {units.bit_rate(sum(sent) / len(sent) if sent else None)}",
        )
