"""The selected job, below the table of jobs: its facts, its problems and its nodes."""

from collections.abc import Sequence

from railwatch.fleet.job_faults import concerned
from railwatch.fleet.job_pods import spared_by
from railwatch.fleet.problems import Problem
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs.diagnosis import ranks
from railwatch.jobs.running import RunningJob
from railwatch.util import hostlist, units
from railwatch.util.text import clean, counted
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import JobRecord
from railwatch.wire.verdicts import JobVerdict
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.text.timeline import when
from railwatch_tui.views import node_columns, problems, spread
from railwatch_tui.views.feed import fault_glyph
from railwatch_tui.views.job_table import JobRow, fault_words, state_of
from railwatch_tui.views.node_columns import Item, Shape
from railwatch_tui.views.table import row_of
from railwatch_tui.widgets.columns import Columns
from railwatch_tui.widgets.lines import fitted, wrapped
from railwatch_tui.widgets.style import BOLD, DIM, HEADING, PLAIN, Line, Span

_CLOCK = "%a %b %d %H:%M"
_LABEL_WIDTH = 9
# To write the hostlist of more nodes would delay a key.
_MOST_NODES_NAMED = 512
# The panel beside the nodes has the problems in full, and the glyph says enough of a node's health.
_LEFT_OUT = (node_columns.IMPACT, "problem")
_LEAST_HISTOGRAM_ROWS = 3
_MOST_HISTOGRAM_ROWS = 6


def title(row: JobRow) -> Line:
    return [(f"Job {row.job} ", BOLD), state_of(row)]


def about(row: JobRow, snapshot: Snapshot, width: int, rows: int, with_spread: bool) -> list[Line]:
    """Its facts and its problems. Where rows are left, the next steps and the spread of its utilization."""
    lines = _facts(row, snapshot, width)
    if row.record and row.record.verdict:
        return _verdict(row.record.verdict.filled_in(row.job.shown_id), width) + lines
    if row.running is None:
        return lines + _recorded(row, width, rows - len(lines))
    if fault := row.running.fault:
        label = "Stalled" if row.running.is_stalled else "Idle"
        lines = (
            _fact(label, f"{fault.summary}: {fault.evidence[-1] if fault.evidence else ''}", width) + lines
        )
    names = frozenset(row.names) if row.problem else frozenset()
    own = [each for each in snapshot.problems if not names.isdisjoint(each.nodes)] if names else []
    own = [each for each in own if concerned(each.lead, [row.job])]
    own = [each for each in own if not (each.node and row.job.id in spared_by(each.faults, each.node))]
    if not own:
        is_known = row.running.reporting_nodes == row.size
        words = "No problem on its nodes." if is_known else "Not all of its nodes have reported."
        if is_known and row.running.spared_nodes:
            words = "Its nodes have faults only on accelerators that it does not hold."
        lines.append([row.glyph, (f" {words}", PLAIN)])
    lines += _problems(own, snapshot, width, rows - len(lines), with_steps=with_spread)
    left = rows - len(lines) - 2
    if with_spread and left >= _LEAST_HISTOGRAM_ROWS:
        lines += _spread(row.running, width, min(left, _MOST_HISTOGRAM_ROWS))
    return lines


def _fact(label: str, text: str, width: int) -> list[Line]:
    return wrapped(text, width, PLAIN, label.ljust(_LABEL_WIDTH))


def _verdict(verdict: JobVerdict, width: int) -> list[Line]:
    lines = wrapped(
        f"{verdict.headline} ({verdict.confidence} confidence)", width, BOLD, "Verdict".ljust(_LABEL_WIDTH)
    )
    if verdict.ranks:
        lines += _fact("Ranks", f"First to fail: {ranks.named(verdict.ranks)}", width)
    lines += _fact("Operator", verdict.operator_step, width) + _fact("User", verdict.next_step, width)
    return lines + [line for each in verdict.evidence for line in _fact("Evidence", each, width)]


def _facts(row: JobRow, snapshot: Snapshot, width: int) -> list[Line]:
    words = [counted(row.size, "node")]
    if row.record:
        words[0] += f": {clean(row.record.nodes, 60)}"
    elif len(row.names) <= _MOST_NODES_NAMED:
        words[0] += f": {hostlist.brief(row.names, 60)}"
    if row.size > len(row.names):
        words.append(f"and {row.size - len(row.names):,} that Railwatch does not know")
    if row.job.partition:
        words.append(f"{terms_of(snapshot.scheduler).in_partition} {row.job.partition}")
    lines = _fact("On", ", ".join(words), width)
    running = row.running
    if row.record:
        lines += _fact("Ran", _period(row.record), width)
    if running is None:
        return lines
    if running.started_unix_s is not None and row.age_s is not None:
        lines += _fact("Started", f"{when(running.started_unix_s, _CLOCK)}, {units.ago(row.age_s)}", width)
    if row.state == "unknown":
        why = "The monitor is not reporting" if snapshot.monitor_silent else "None of its nodes is reporting"
        lines += _fact("State", f"{why}, so the job may have ended.", width)
    if running.shared_nodes:
        shared = counted(running.shared_nodes, "node")
        whole = "SENT is" if running.mapped_nodes == len(running.names) else "The numbers are"
        lines += _fact("Shared", f"{shared} with other jobs. {whole} of whole nodes.", width)
    return lines


def _period(record: JobRecord) -> str:
    start = when(unix_s_of(record.started), _CLOCK)
    if record.ended:
        return f"{start} to {when(unix_s_of(record.ended), _CLOCK)}"
    return f"from {start}; last seen {when(unix_s_of(record.last_seen or ''), _CLOCK)}"


def _entry(glyph: Span, words: str, time: str, width: int) -> Line:
    return [*fitted([glyph, (f" {words}", BOLD)], width - len(time) - 1), (f" {time}", DIM)]


def _cut(lines: list[Line], count: int, rows: int, noun: str) -> list[Line]:
    """`lines` has one for each of the first of `count`."""
    if count <= max(1, rows):
        return lines
    shown = lines[: max(1, rows - 1)]
    return [*shown, [(f"  and {counted(count - len(shown), f'more {noun}')}", DIM)]]


def _problems(
    own: Sequence[Problem], snapshot: Snapshot, width: int, rows: int, with_steps: bool
) -> list[Line]:
    shown = own[: max(1, rows)]
    entries = [
        _entry(problems.glyph(each), f"{each.place}: {each.title}", problems.age(each, snapshot), width)
        for each in shown
    ]
    if not with_steps or len(own) >= rows:
        return _cut(entries, len(own), rows, "problem")
    lines: list[Line] = [[]] if own else []
    spare = rows - len(entries) - len(lines)
    for problem, entry in zip(shown, entries, strict=True):
        step = wrapped(problem.next_step, width, PLAIN, "  ")
        spare -= len(step)
        lines += [entry, *step] if spare >= 0 else [entry]
    return lines


def _recorded(row: JobRow, width: int, rows: int) -> list[Line]:
    if not row.faults:
        words = "The history of the last 24 hours has no fault on its nodes while it ran."
        return wrapped(f"{words} Press Enter for the history of its whole run.", width, DIM)
    entries = [
        _entry(
            fault_glyph(each.severity, each.code),
            fault_words(each),
            when(unix_s_of(each.first_seen), "%a %H:%M:%S"),
            width,
        )
        for each in row.faults[: max(1, rows)]
    ]
    return _cut(entries, len(row.faults), rows, "fault")


def _spread(running: RunningJob, width: int, rows: int) -> list[Line]:
    counts = running.nodes_by_percent
    known = {float(percent): count for percent, count in counts.items() if percent is not None}
    shares = spread.histogram(known, counts[None], "%", rows)
    return [[], [("NODES BY UTILIZATION", HEADING)], *spread.bars(shares, width)] if shares else []


def node_lines(row: JobRow, snapshot: Snapshot, width: int, rows: int) -> list[Line]:
    """A heading, and as many of the nodes as fit, as they are now."""
    nodes = [snapshot.node(name) for name in row.names[: max(0, rows - 1)]]
    shape = Shape()
    for node in nodes:
        shape = shape.including(node)
    left_out = (*_LEFT_OUT, node_columns.scheduler_field_name(snapshot))
    fields = [each for each in node_columns.node_fields(snapshot, shape, width) if each.name not in left_out]
    columns = Columns([field.column for field in fields], width)
    return [columns.heading(), *(row_of(fields, columns, Item(snapshot, node)) for node in nodes)]
