"""The monitor's history in words. The command and the TUI show the same lines."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from railwatch.faults.fleet_rules import TEST_PAGE
from railwatch.util import hostlist, units
from railwatch.util.names import place_name
from railwatch.util.text import clean, counted, digits
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import History, LinkErrorsRecord, NodeReadings, SwitchReadings
from railwatch.wire.history_query import Query
from railwatch_tui.text.fabric import percent
from railwatch_tui.text.table import table
from railwatch_tui.text.timeline import HistoryRows, TimedRow, when
from railwatch_tui.text.wrap import hanging

_Record = TypeVar("_Record")
_LISTED = 10
_LONGEST_ROW = 1000
_WITH_YEAR = "%Y-%m-%d %H:%M:%S %Z"


class Row(NamedTuple):
    # The indent, with the time and the label if the row has them.
    margin: str
    text: str
    label: str = ""

    def __str__(self) -> str:
        return self.margin + self.text

    def wrapped(self, width: int) -> list[tuple[str, str]]:
        """Each line's margin and text."""
        if len(self.margin) + len(self.text) <= width:
            return [(self.margin, self.text)]
        return hanging(self.text, width, self.margin)


def arranged(history: History) -> History:
    """Newest first by the time that each row shows, and with test pages apart from real faults."""
    faults = _newest_first(history.faults, lambda each: each.first_seen)
    incidents = _newest_first(history.incidents, lambda each: each.since)
    return replace(
        history,
        faults=[each for each in faults if each.code != TEST_PAGE.code],
        incidents=[each for each in incidents if each.code != TEST_PAGE.code],
        test_pages=[each for each in faults if each.code == TEST_PAGE.code],
        runs=_newest_first(history.runs, lambda each: each.time),
        actions=_newest_first(history.actions, lambda each: each.time),
        unknown_nodes=UNSET,
    )


def _newest_first(records: list[_Record], time_of: Callable[[_Record], str]) -> list[_Record]:
    def order(record: _Record) -> float:
        unix_s = unix_s_of(time_of(record))
        return -unix_s if math.isfinite(unix_s) else unix_s

    return sorted(records, key=order)


def heading(history: History, query: Query) -> str:
    subject = f"switch {query.switch}" if query.switch else hostlist.brief(query.nodes)
    if query.job:
        subject = f"{subject} during job {query.job}" if subject else f"job {query.job}"
    subject = subject or "the fleet"
    if query.code:
        subject = f"{query.code} on {subject}"
    if not (history.since and history.until):
        return f"History of {subject}"
    since, until = (when(unix_s_of(each), _WITH_YEAR) for each in (history.since, history.until))
    return f"History of {subject}, from {since} to {until}"


def sections(history: History, with_nodes: bool) -> dict[str, list[Row]]:
    """By title, of what `arranged` gives. Those with nothing in them are left out."""
    return _sections(history, with_nodes, HistoryRows(history, with_nodes).events())


def totals(history: History, with_nodes: bool) -> dict[str, list[Row]]:
    """All the sections but the timeline."""
    return _sections(history, with_nodes, [])


def _sections(history: History, with_nodes: bool, events: list[TimedRow]) -> dict[str, list[Row]]:
    still_open, ended = HistoryRows(history, with_nodes).incidents()
    timed = {
        "Incidents that were open at the end" if history.is_past else "Open incidents": still_open,
        "Incidents that ended": ended,
        "Timeline": events,
    }
    tables: dict[str, list[tuple[str, ...]]] = {
        _title("Recurring faults, in all that is recorded", len(history.repeats), "most frequent"): [
            (
                f"{each.times:,} times",
                place_name(each.node if with_nodes else "", each.device),
                each.code,
                f"last {_when(each.last)}",
            )
            for each in history.repeats[:_LISTED]
        ],
        "Links whose errors rose": [
            (each.link, f"up to {digits(each.errors_per_min)} errors/min", _period(each))
            for each in history.link_errors
        ],
        _title("Switches", len(history.switches), "worst or busiest"): [
            (each.switch, *_switch_words([each])) for each in history.switches[:_LISTED]
        ],
        "Readings by day": [*_days(history.readings), *_switch_days(history.switch_readings or [])],
    }
    rows = {title: [_row(entry) for entry in entries] for title, entries in timed.items()}
    for title, cells in tables.items():
        rows[title] = [Row("  ", clean(line, _LONGEST_ROW).rstrip()) for line in table(cells)]
    return {title: own for title, own in rows.items() if own}


def notes(history: History) -> list[str]:
    """What the history leaves out."""
    lines = []
    if history.since is None:
        lines.append("The monitor runs an older Railwatch, which records no jobs and few operators' acts.")
    if history.watched_since:
        since = when(unix_s_of(history.watched_since), _WITH_YEAR)
        lines.append(f"The full record begins at {since}. Earlier events may be missing.")
    if history.cut:
        lines.append(
            "It gives only the latest 1,000 records of each kind. Upgrade it, or give a shorter --since."
        )
    if history.unreadable:
        lines.append(f"Left out {counted(history.unreadable, 'record')} that the monitor could not read.")
    return lines


def _row(entry: TimedRow) -> Row:
    label = clean(entry.label, 8)
    return Row(f"  {when(entry.unix_s):<19}  {label:<8}  ", clean(entry.text, _LONGEST_ROW), label)


def _title(title: str, count: int, which: str) -> str:
    return title if count <= _LISTED else f"{title}: the {_LISTED} {which} of {count:,} (--json has all)"


def _when(text: str) -> str:
    return when(unix_s_of(text))


def _day(text: str) -> str:
    return when(unix_s_of(text), "%b %d")


def _period(errors: LinkErrorsRecord) -> str:
    if errors.periods == 1:
        return f"in the 10 min before {_when(errors.last)}"
    return f"in {errors.periods:,} periods of 10 min, from {_when(errors.first)} to {_when(errors.last)}"


def _switch_words(readings: list[SwitchReadings]) -> tuple[str, ...]:
    loads = [each.uplinks_load for each in readings if each.uplinks_load is not None]
    lost = [each.uplinks_lost for each in readings if each.uplinks_lost is not None]
    errors = [each.errors_per_min for each in readings if each.errors_per_min is not None]
    return (
        f"mean uplink load {percent(sum(loads) / len(loads))}" if loads else "",
        f"max capacity lost {percent(max(lost))}" if lost else "",
        f"max errors/min {digits(max(errors, default=None))}",
    )


def _switch_days(readings: list[SwitchReadings]) -> Iterator[tuple[str, ...]]:
    for day, own in itertools.groupby(reversed(readings), lambda each: _day(each.time)):
        yield day, *_switch_words(list(own))


def _days(readings: list[NodeReadings]) -> Iterator[tuple[str, ...]]:
    by_day = defaultdict(list)
    for each in reversed(readings):
        by_day[_day(each.time)].append(each)
    for day, own in by_day.items():
        hottest = [each.hottest_c for each in own if each.hottest_c is not None]
        used = [each.utilisation_percent for each in own if each.utilisation_percent is not None]
        sent = [each.tx_bytes_per_s for each in own if each.tx_bytes_per_s is not None]
        yield (
            day,
            f"max temperature {units.whole(max(hottest, default=None), ' °C')}",
            f"mean utilization {units.whole(sum(used) / len(used) if used else None, '%')}",
            f"mean TX {units.bit_rate(sum(sent) / len(sent) if sent else None)}",
        )
