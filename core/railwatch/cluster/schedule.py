"""When a scheduled check is due."""

import datetime
import re

from railwatch.errors import RailwatchError
from railwatch.faults.rules import DAY_S, HOUR_S
from railwatch.text import quoted


def parse_time_of_day(text: str) -> datetime.time:
    if not (found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text.strip())):
        raise RailwatchError(f"{quoted(text)} is not a time of day such as 03:30")
    return datetime.time(int(found[1]), int(found[2]))


def advance(at: str, every_h: float, due_unix_s: float | None, now_unix_s: float) -> tuple[bool, float]:
    """Whether to run now, and when it is next due. One that has missed its hour of the day waits."""
    every_s = every_h * HOUR_S
    # A time that far ahead was set by a clock that has since been put back.
    if due_unix_s is None or due_unix_s > now_unix_s + every_s + HOUR_S:
        return False, _next(at, now_unix_s) if at else now_unix_s + every_s
    if now_unix_s < due_unix_s:
        return False, due_unix_s
    if not at:
        return True, now_unix_s + every_s
    if now_unix_s - due_unix_s > HOUR_S:
        return False, _next(at, now_unix_s)
    return True, _next(at, due_unix_s + every_s - DAY_S / 2)


def _next(at: str, after_unix_s: float) -> float:
    """In local time."""
    today, time = datetime.date.fromtimestamp(after_unix_s), parse_time_of_day(at)
    moments = (datetime.datetime.combine(today + datetime.timedelta(days), time) for days in (0, 1))
    return next(unix_s for each in moments if (unix_s := each.timestamp()) > after_unix_s)
