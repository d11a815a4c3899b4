"""The rows and columns of the Jobs view: the running jobs, and those that ended lately."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.faults.model import Health, Severity
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.problems import title_of
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs.running import RunningJob, gather, may_hide_accelerators, noun_of
from railwatch.util import hostlist, units
from railwatch.util.names import place_name
from railwatch.util.text import clean
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import FaultRecord, History, JobRecord
from railwatch.wire.verdicts import FailureClass
from railwatch_tui.text.jobs.live import accelerator_count
from railwatch_tui.views import problems
from railwatch_tui.views.aggregate import Aggregate, Work, pieces
from railwatch_tui.views.feed import FAILED_STATES, EventFeed, fault_glyph, now_of
from railwatch_tui.views.page import Filter
from railwatch_tui.views.sorting import Value, in_order
from railwatch_tui.views.table import (
    NOT_APPLICABLE,
    Field,
    Table,
    meter_field,
    number_field,
    rate_field,
    text_field,
)
from railwatch_tui.widgets import style
from railwatch_tui.widgets.columns import Column
from railwatch_tui.widgets.style import ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, UNCERTAIN, WARN, Line, Span

IMPACT = "impact"
# A job's end and the fault that caused it are timed by different clocks.
_SKEW_S = units.MINUTE_S
_STATE_STYLES = {
    "running": GOOD,
    "unknown": UNCERTAIN,
    "stalled": WARN,
    "timeout": WARN,
    "deadline": WARN,
    **dict.fromkeys(FAILED_STATES, BAD),
}
_ENDED: Span = ("·", DIM)
# The state says as much.
_UNREMARKABLE = (FailureClass.NONE, FailureClass.SCHEDULER)
_VERDICT_GLYPHS = {
    FailureClass.HARDWARE: style.HEALTH[Health.UNHEALTHY],
    FailureClass.NETWORK: style.HEALTH[Health.UNHEALTHY],
    FailureClass.UNKNOWN: style.UNKNOWN,
}


class JobRow(NamedTuple):
    """It has either `running` or `record`."""

    job: ScheduledJob
    # The cursor follows it from a job's run to its end.
    key: Hashable
    # The scheduler's word.
    state: str
    # Of a running job, those with a problem come first.
    names: Sequence[str]
    accelerators: int
    may_have_more: bool
    # How long it has run, and how long ago it ended.
    age_s: float | None
    ended_s: float | None
    # The worst problem's glyph and words, and what that sorts by.
    glyph: Span
    problem: str
    rank: int
    running: RunningJob | None = None
    record: JobRecord | None = None
    # Those recorded on an ended job's nodes while it ran, worst first.
    faults: Sequence[FaultRecord] = ()

    @property
    def size(self) -> int:
        return self.running.size if self.running else len(self.names)


class Widths(NamedTuple):
    id: int = 5
    name: int = 0
    user: int = 0
    state: int = 7
    accelerators: int = 5


class Listing(NamedTuple):
    """The result of one pass."""

    rows: Sequence[JobRow] = ()
    # Before the filter.
    running: int = 0
    ended: int = 0
    noun: str = "GPU"
    widths: Widths = Widths()
    has_problems: bool = False
    # The keys of the rows, and the indexes of those that have a problem.
    keys: Sequence[Hashable] = ()
    troubled: Sequence[int] = ()


def _running_row(running: RunningJob, snapshot: Snapshot) -> JobRow:
    job = running.job
    # The broker keeps a dead monitor's last list of jobs, and a silent node keeps its last job.
    is_listed = job.id in snapshot.job_sizes
    is_current = snapshot.connected and (
        not snapshot.monitor_silent if is_listed else running.reporting_nodes
    )
    worst = running.worst
    glyph = style.HEALTH[Health.HEALTHY]
    if worst:
        glyph = problems.glyph(worst)
    elif running.reporting_nodes < running.size or not is_current:
        glyph = style.UNKNOWN
    troubled = sorted((name for name in running.names if name in snapshot.notable), key=snapshot.rank_of)
    return JobRow(
        job,
        job.id,
        ("stalled" if running.is_stalled else "running") if is_current else "unknown",
        [*troubled, *(name for name in running.names if name not in snapshot.notable)],
        running.accelerators,
        running.may_have_more,
        running.age_s(now_of(snapshot)),
        None,
        glyph,
        running.trouble,
        len(snapshot.problems) if running.worst_rank is None else running.worst_rank,
        running,
    )


def _ended_row(
    record: JobRecord, faults_on: Mapping[str, list[FaultRecord]], snapshot: Snapshot
) -> Work[JobRow]:
    start_unix_s = unix_s_of(record.started)
    end_unix_s = unix_s_of(record.ended or record.last_seen or "")

    def was_open(fault: FaultRecord) -> bool:
        if record.id in fault.bystanders:
            return False
        skew_s = _SKEW_S if any(each.id == record.id for each in fault.jobs) else 0.0
        began_in_time = unix_s_of(fault.first_seen) <= end_unix_s + skew_s
        return began_in_time and unix_s_of(fault.cleared or "") >= start_unix_s

    try:
        names = hostlist.nodes(record.nodes)
    except RailwatchError:
        names = []
    faults: list[FaultRecord] = []
    accelerators = 0
    may_have_more = not names
    for some in pieces(names):
        for node in map(snapshot.node, some):
            faults += filter(was_open, faults_on.get(node.name, ()))
            accelerators += node.accelerators_and_rails[0]
            may_have_more |= may_hide_accelerators(node)
        yield
    faults.sort(key=lambda fault: (fault.severity != Severity.CRITICAL, -unix_s_of(fault.first_seen)))
    words = (record.id, record.name, record.user, record.partition, record.squeue_id)
    # Without an end, only the time until it was last seen is known.
    has_end = record.ended and math.isfinite(end_unix_s - start_unix_s)
    glyph = fault_glyph(faults[0].severity, faults[0].code) if faults else _ENDED
    problem = fault_words(faults[0]) if faults else ""
    if (verdict := record.verdict) and verdict.failure_class not in _UNREMARKABLE:
        glyph = _VERDICT_GLYPHS.get(verdict.failure_class, ("!", WARN))
        problem = clean(verdict.headline)
    return JobRow(
        ScheduledJob(*(clean(each or "", 100) for each in words)),
        (record.id, record.started),
        clean(record.state, 16),
        names,
        accelerators,
        may_have_more,
        end_unix_s - start_unix_s if has_end else None,
        now_of(snapshot) - end_unix_s if has_end else None,
        glyph,
        problem,
        len(snapshot.problems) + (1 if problem or record.state in FAILED_STATES else 2),
        record=record,
        faults=faults,
    )


def fault_words(fault: FaultRecord) -> str:
    return clean(f"{place_name(fault.node, fault.device)}: {title_of(fault.code, fault.summary)}")


def job_rows(snapshot: Snapshot, history: History | None) -> Work[list[JobRow]]:
    """The running jobs by their ids, and then the ended ones, the latest first."""
    running: dict[ScheduledJob, RunningJob] = {}
    yield from gather(snapshot, running)
    by_id: dict[Value, list[JobRow]] = defaultdict(list)
    for each in running.values():
        by_id[each.job.shown_id].append(_running_row(each, snapshot))
        yield
    rows = yield from in_order(by_id, descends=False)
    if not history or not history.ended_jobs:
        return rows

    faults_on = defaultdict(list)
    for some in pieces(history.faults):
        for fault in some:
            if fault.severity != Severity.INFO:
                faults_on[fault.node].append(fault)
        yield
    starts_unix_s = {job.id: each.started_unix_s for job, each in running.items()}
    taken = set(starts_unix_s)
    for record in history.ended_jobs:
        # The monitor's record may be ahead of its list. A requeued job has a record for each start.
        if abs((starts_unix_s.get(record.id) or math.inf) - unix_s_of(record.started)) < 1:
            continue
        row = yield from _ended_row(record, faults_on, snapshot)
        rows.append(row if record.id in taken else row._replace(key=record.id))
        taken.add(record.id)
    return rows


def listed(
    snapshot: Snapshot, history: History | None, field: Field[JobRow], descends: bool, wanted: Filter
) -> Work[Listing]:
    every = yield from job_rows(snapshot, history)
    bins: dict[Value, list[JobRow]] = defaultdict(list)
    widths = Widths()
    for some in pieces(every):
        for row in some:
            job = row.job
            texts = job.shown_id, job.name, job.user, row.state, _accelerators(row)[0]
            widths = Widths(*map(max, widths, map(len, texts)))
            words = (*job, row.state, row.problem, "ended" if row.record else "")
            if not wanted or wanted.matches_any_of(row.names, words):
                bins[field.value(row)].append(row)
        yield
    rows = yield from in_order(bins, descends)
    running = [row.running for row in every if row.running]
    yield
    return Listing(
        rows,
        len(running),
        len(every) - len(running),
        noun_of(running),
        widths,
        any(row.problem for row in every),
        [row.key for row in rows],
        [at for at, row in enumerate(rows) if row.problem],
    )


def _missing(row: JobRow) -> Span:
    """An ended job uses nothing."""
    return style.UNKNOWN if row.running else NOT_APPLICABLE


def _missing_utilization(row: JobRow) -> Span:
    return _missing(row) if row.accelerators or row.may_have_more else NOT_APPLICABLE


def _utilization_percent(row: JobRow) -> float | None:
    return row.running.utilization_percent if row.running else None


def _busy_share(row: JobRow) -> float | None:
    percent = _utilization_percent(row)
    return None if percent is None else percent / 100


def _accelerators(row: JobRow) -> Span:
    text = accelerator_count(row.accelerators, row.may_have_more)
    return style.UNKNOWN if text == units.UNKNOWN else (text, PLAIN)


def _ended(row: JobRow) -> Span:
    if row.ended_s is None:
        return NOT_APPLICABLE if row.running else style.UNKNOWN
    return units.ago(row.ended_s), DIM


def state_of(row: JobRow) -> Span:
    return row.state, _STATE_STYLES.get(row.state, DIM)


def job_fields(listing: Listing, width: int, order: str) -> list[Field[JobRow]]:
    """Those that no job has anything for are left out."""
    widths = listing.widths
    fields: list[Field[JobRow]] = [
        Field(
            Column("  JOB", min(widths.id, 24) + 2),
            lambda row: row.job.shown_id,
            lambda row: [row.glyph, (f" {row.job.shown_id}", BOLD if row.running else PLAIN)],
            "id",
        )
    ]
    if widths.name:
        column = Column("NAME", max(5, min(widths.name, width // 6)))
        fields.append(text_field(column, "name", lambda row: row.job.name, ACCENT))
    if widths.user:
        column = Column("USER", max(5, min(widths.user, 12)), spare=6)
        fields.append(text_field(column, "user", lambda row: row.job.user))
    fields += (
        Field(Column("STATE", widths.state), lambda row: row.state, state_of, "state"),
        Field(
            Column("AGE", 6, is_number=True, spare=1),
            lambda row: row.age_s,
            lambda row: style.UNKNOWN if row.age_s is None else (units.duration(row.age_s), PLAIN),
            "age",
        ),
    )
    if listing.ended:
        # The highest comes first, and so the latest end.
        column = Column("ENDED", 10, is_number=True, spare=7)
        fields.append(Field(column, lambda row: None if row.ended_s is None else -row.ended_s, _ended, "end"))
    problem_width = max(17, width // 5 + 2) if listing.has_problems else 8
    is_needed = listing.has_problems and order == IMPACT
    return [
        *fields,
        number_field(Column("NODES", 6, spare=3), "nodes", "", lambda row: row.size or None, _missing),
        Field(
            Column(f"{listing.noun}S", widths.accelerators, is_number=True, spare=2),
            lambda row: None if row.may_have_more and not row.accelerators else row.accelerators,
            _accelerators,
            f"{listing.noun}s",
        ),
        number_field(Column("BUSY", 5), "utilization", "%", _utilization_percent, _missing_utilization),
        meter_field(8, _busy_share),
        rate_field(
            "SENT",
            5,
            "traffic sent",
            lambda row: row.running.tx_bytes_per_s if row.running else None,
            _missing,
        ),
        Field(
            Column("PROBLEM", problem_width, grows=True, spare=0 if is_needed else 9),
            lambda row: row.rank,
            lambda row: (row.problem, PLAIN if row.running else DIM),
            IMPACT,
        ),
    ]


class JobTable(Table[JobRow]):
    """After the jobs come the profiles that have been opened."""

    def __init__(self, feed: EventFeed) -> None:
        super().__init__(IMPACT)
        self.listing = Listing()
        self.profiles: list[Path] = []
        self._feed = feed
        self._wanted = Filter()
        self._layout: object = None
        self._passes = Aggregate(self._list, Listing())
        self._lines: dict[int, Line] = {}

    def __len__(self) -> int:
        return len(self.listing.rows) + len(self.profiles)

    @property
    def has_answer(self) -> bool:
        return self._passes.has_answer

    def update(self, snapshot: Snapshot, wanted: Filter, profiles: list[Path], width: int) -> None:
        self._lay_out(width)
        self._wanted = wanted
        listing = self._passes.of(snapshot, (self.order, self.sort.is_inverted, wanted.text))
        if listing is self.listing and profiles == self.profiles:
            return
        if listing.running < self.listing.running:
            self._feed.expect_news(snapshot)
        self.listing = listing
        self.profiles = profiles
        self.cursor.follow([*listing.keys, *profiles])
        self._lines.clear()
        self._lay_out(width)

    def _lay_out(self, width: int) -> None:
        listing = self.listing
        layout = listing.widths, listing.noun, bool(listing.ended), listing.has_problems, width, self.order
        if layout != self._layout:
            self._layout = layout
            self.set_fields(job_fields(listing, width, self.order), width)
            self._lines.clear()

    def _list(self, snapshot: Snapshot) -> Work[Listing]:
        history = self._feed.answer.history if self._feed.answer else None
        return listed(snapshot, history, self.fields[self.sort.column], self.descends, self._wanted)

    def item(self, at: int) -> JobRow | Path:
        rows = self.listing.rows
        return rows[at] if at < len(rows) else self.profiles[at - len(rows)]

    def line(self, at: int) -> Line:
        item = self.item(at)
        if isinstance(item, Path):
            return [("  profile  ", DIM), (str(item), ACCENT)]
        if at not in self._lines:
            self._lines[at] = self.row(item)
        return self._lines[at]
