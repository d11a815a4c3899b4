"""The lines above and below every page."""

from collections.abc import Sequence

from rich.cells import cell_len

from railwatch.faults.model import Health
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import units
from railwatch.util.text import counted
from railwatch.wire.topics import HEARTBEAT_S
from railwatch_tui.text import faults
from railwatch_tui.views.page import Page
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import wrapped
from railwatch_tui.widgets.style import BAD, BOLD, CURSOR, DIM, KEY, PLAIN, WARN, Line


def header(
    cluster: str, snapshot: Snapshot, tabs: Sequence[Page], tab: Page, paused: bool, trouble: str, width: int
) -> list[Line]:
    left: Line = [("railwatch ", KEY), (f"{cluster if len(cluster) <= 14 else cluster[:13] + '…'} ", BOLD)]
    left += _tabs(tabs, tab)
    counts: Line = [
        (f"{counted(len(snapshot.names), 'node')}{'' if snapshot.has_roster else ' (no roster)'}", BOLD)
    ]
    for health, words in faults.tally(snapshot.counts):
        matters = snapshot.counts[health] or health is Health.HEALTHY
        counts.append((f"  {words}", style.HEALTH[health][1] if matters else DIM))
    marks: Line = [(f" {snapshot.dropped:,} dropped", WARN)] if snapshot.dropped else []
    marks += [(" monitor DOWN", BAD)] if snapshot.monitor_silent else []
    marks += [(" monitor: see doctor", WARN)] * (
        bool(snapshot.monitor_notices) and not snapshot.monitor_silent
    )
    marks += [(" ", PLAIN), ("SIMULATED", WARN + CURSOR)] if snapshot.simulated else []
    link = _link(snapshot, paused, trouble)
    while len(left) > len(tabs) and sum(cell_len(text) for text, _ in (*left, *link)) >= width:
        del left[0]
    lines = [_spread(left, link, width), _spread(counts, marks, width)]
    return lines + (wrapped(f"Retrying: {trouble}", width, BAD) if trouble else [])


def header_alone(tabs: Sequence[Page], tab: Page, width: int) -> list[Line]:
    return [_spread([("railwatch ", KEY), *_tabs(tabs, tab)], [("no cluster", DIM)], width)]


def _tabs(tabs: Sequence[Page], tab: Page) -> Line:
    return [
        (f" {number} {page.crumb} ", CURSOR if page is tab else PLAIN) for number, page in enumerate(tabs, 1)
    ]


def _link(snapshot: Snapshot, paused: bool, trouble: str) -> Line:
    if paused:
        return [(" PAUSED ", WARN + CURSOR)]
    if not snapshot.connected:
        return [(" broker DOWN ", BAD + CURSOR) if trouble else ("connecting…", DIM)]
    if snapshot.reported_s is None:
        return [("broker ok  no data", DIM)]
    age_s = snapshot.monotonic_s - snapshot.reported_s
    age = f"{age_s:.1f} s" if age_s < 10 else units.duration(age_s)
    return [("broker ok  ", DIM), (f"data {age}", WARN if age_s > 2 * HEARTBEAT_S else DIM)]


def footer(trail: Sequence[Page], message: str, width: int) -> list[Line]:
    page = trail[-1]
    if message:
        return wrapped(message, width, WARN)[:3]
    right: Line = [(" › ".join(each.crumb for each in trail), DIM)] if len(trail) > 1 else []
    if page.filter:
        right = [(f"/{page.filter.text[:30]}  {page.shown[0]:,} of {page.shown[1]:,}", WARN)]
    hints = [
        ("?", "help"),
        *([("esc", "back")] if right else []),
        *([("enter", "open")] if page.can_open() else []),
    ]
    hints += [
        *([("/", "filter")] if page.FILTERS else []),
        *([("a", "ack"), ("x", "clear")] if page.fault() else []),
        *page.hints(),
        (":", "jump"),
        ("p", "pause"),
        ("q", "quit"),
    ]
    left: Line = []
    for key, meaning in hints:
        if _width([*left, *right]) + len(key) + len(meaning) + 3 <= width:
            left += [(key, KEY), (f" {meaning}  ", PLAIN)]
    return [_spread(left, right, width)]


def _width(line: Line) -> int:
    return sum(cell_len(text) for text, _ in line)


def _spread(left: Line, right: Line, width: int) -> Line:
    """The right side is never the one to be cut: it holds the warnings."""
    room = width - _width(right)
    kept: Line = []
    for text, look in left:
        kept.append((text[: max(0, room - _width(kept))], look))
    return [*kept, (" " * (room - _width(kept)), PLAIN), *right]
