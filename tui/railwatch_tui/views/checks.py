"""The latest run of health checks: its rounds, its pairs, its bandwidth by size, and its verdict."""

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from railwatch.checks.live import LOW_SHARE, MAX_GROUPS, MAX_ROUNDS, MAX_VERDICTS
from railwatch.checks.verdict import CULPRITS
from railwatch.faults import check_rules
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import units
from railwatch.util.text import clean, digits
from railwatch.v1 import check_pb2, fleet_pb2
from railwatch.wire import meanings
from railwatch_tui.text import checks
from railwatch_tui.views import keys
from railwatch_tui.views.page import Destination, Page
from railwatch_tui.widgets.cursor import Cursor
from railwatch_tui.widgets.lines import Lines, cell, widest, wrapped
from railwatch_tui.widgets.style import BAD, BOLD, DIM, GOOD, PLAIN, UNCERTAIN, WARN, Line, Span

_NOTHING = (
    "No check has run since this view opened. `railwatch history` lists earlier ones. "
    "To run one, go to Topology, mark nodes with space or put the cursor on a block, then press c."
)
_SIZES_SHOWN = 10
# A lower page has room only for the selected verdict's summary and next step.
_HEIGHT_FOR_EVIDENCE = 28
_REASONS_SHOWN = 3
_EVIDENCE_SHOWN = 4
_RULES = {rule.code: rule for rule in (*check_rules.RULES, check_rules.SLOW_SWITCH, check_rules.SLOW_LINK)}


class ChecksPage(Page):
    """Shows the latest check that anyone started, while it runs and after it has ended."""

    FILTERS = False

    def __init__(self) -> None:
        super().__init__("Checks")
        self.run_id = ""
        self._check_is_running = False
        self._cursor = Cursor()
        self._verdicts: list[check_pb2.Verdict] = []
        self._names: tuple[str, ...] = ()

    def hints(self) -> tuple[keys.Key, ...]:
        return (keys.CHECK, keys.STOP) if self._check_is_running else (keys.CHECK,)

    def compose(self) -> ComposeResult:
        yield Lines("title")
        yield Lines("verdicts")
        yield Lines("evidence")
        with Horizontal(id="panels"):
            yield Lines("matrix")
            with Vertical(id="side"):
                yield Lines("rounds")
                yield Lines("sizes")

    def paint(self, snapshot: Snapshot) -> None:
        run = snapshot.last_check or fleet_pb2.Run()
        live = run.check
        self.run_id = run.id
        self._check_is_running = not live.outcome and any(each.id == run.id for each in snapshot.runs)
        self._names = snapshot.names
        title = self.lines("title")
        state: Span = (checks.progress(live), GOOD)
        if live.outcome:
            state = live.outcome, {"passed": GOOD, "failed": BAD}.get(meanings.check_result(live), UNCERTAIN)
        elif not self._check_is_running:
            state = "The process that ran this check ended before it had a verdict.", UNCERTAIN
        if run.id:
            title.fit(
                [
                    [(run.title, BOLD), (f"  {run.leader}", DIM)],
                    *wrapped(state[0], title.columns, state[1]),
                    *_left_out(live, title.columns),
                ]
            )
        else:
            title.fit(wrapped(_NOTHING, title.columns, DIM))
        self._paint_verdicts(list(live.verdicts[:MAX_VERDICTS]))
        self.lines("matrix").show_all(_matrix(live, self.lines("matrix").columns))
        self.lines("rounds").fit(_rounds(live, max(2, self.size.height // 4)))
        self.lines("sizes").show_all(_sizes(live, self.lines("sizes").columns))

    def _paint_verdicts(self, verdicts: list[check_pb2.Verdict]) -> None:
        self._verdicts = verdicts
        listing = self.lines("verdicts")
        self._cursor.follow([each.id for each in verdicts])
        listing.styles.height = min(len(verdicts), max(2, self.size.height // 4))
        kind_width = widest((each.kind for each in verdicts), 4, 30)
        id_width = widest((each.id for each in verdicts), 4, 30)

        def line(y: int) -> Line:
            each = verdicts[y]
            glyph = ("X ", BAD) if each.kind in CULPRITS else ("? ", UNCERTAIN)
            return [
                glyph,
                (cell(each.kind, kind_width), DIM),
                (cell(each.id, id_width), BOLD),
                (each.summary, PLAIN),
            ]

        listing.show(len(verdicts), line, self._cursor.index)
        evidence = self.lines("evidence")
        at = self._cursor.index
        if at is None:
            evidence.fit([])
            return
        is_cut = sum(cell_len(text) for text, _ in line(at)) > listing.columns
        has_room = self.size.height >= _HEIGHT_FOR_EVIDENCE
        details = _details(verdicts[at], evidence.columns, is_cut, has_room)
        if details and len(verdicts) > 1:
            # With no heading, they would seem to be about the last row.
            details.insert(0, [(f"About {verdicts[at].id}", BOLD)])
        evidence.fit(details)

    def move(self, rows: int, columns: int = 0) -> None:
        if len(self._verdicts) > 1 and not columns:
            self._cursor.move(rows)
        else:
            self.lines("matrix").scroll_relative(y=rows + columns, animate=False)

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        if lines.id == "verdicts":
            self._cursor.go_to(row)

    def target(self) -> Destination | None:
        node = "" if self._cursor.index is None else self._verdicts[self._cursor.index].id.partition("/")[0]
        return Destination(node) if node in self._names else None


def _details(verdict: check_pb2.Verdict, width: int, with_summary: bool, with_evidence: bool) -> list[Line]:
    """A suspect's summary ends with the test to run, so it is repeated whole if its row cuts it."""
    texts: list[tuple[str, str]] = []
    if with_summary:
        texts.append(("summary", verdict.summary))
    if with_evidence:
        texts += [("evidence", text) for text in verdict.evidence[:_EVIDENCE_SHOWN]]
    if rule := _RULES.get(verdict.code):
        rule = check_rules.for_verdict(rule, verdict.kind, verdict.id, verdict.gauge)
        texts.append(("next", rule.next_step))
    return [line for label, text in texts for line in wrapped(text, width, PLAIN, f"  {label:<10}")]


def _left_out(live: check_pb2.LiveCheck, width: int) -> list[Line]:
    lines: list[Line] = []
    for each in live.left_out[:_REASONS_SHOWN]:
        text = checks.left_out_line(clean(each.status, 20), clean(each.nodes, 60), clean(each.reason, 200))
        lines += wrapped(text, width, UNCERTAIN if each.required else DIM)
    if (more := len(live.left_out) - _REASONS_SHOWN) > 0:
        lines.append([(checks.more_reasons_line(more), DIM)])
    return lines


def _matrix(live: check_pb2.LiveCheck, width: int) -> list[Line]:
    """A node's test alone is on the diagonal."""
    names = live.groups[:MAX_GROUPS]
    shares = {
        ends: each.share
        for each in live.cells
        for ends in ((each.first, each.second), (each.second, each.first))
    }
    if not shares:
        return []
    label = 3 + widest(names, 4, max(6, min(18, width - len(names) - 3)))
    span = 2 if label + 2 * len(names) <= width else 1

    def shown(share: float | None) -> Span:
        if share is None:
            return " ".rjust(span), DIM
        if share >= LOW_SHARE:
            return "·".rjust(span), GOOD
        if share > 0:
            return "!".rjust(span), WARN
        return "X".rjust(span), BAD

    return [
        [
            ("last result by pair: ", DIM),
            ("· ", GOOD),
            ("ok ", DIM),
            ("! ", WARN),
            ("low ", DIM),
            ("X ", BAD),
            ("failed", DIM),
        ],
        [(" " * label + "".join(str(n % 10).rjust(span) for n in range(1, len(names) + 1)), DIM)],
        *(
            [
                (f"{y + 1:>2} ", DIM),
                (cell(name, label - 3), PLAIN),
                *(shown(shares.get((y, x))) for x in range(len(names))),
            ]
            for y, name in enumerate(names)
        ),
    ]


def _rounds(live: check_pb2.LiveCheck, most: int) -> list[Line]:
    lines: list[Line] = [
        [
            (f"{number:>2} ", DIM),
            (f"{each.done:,}/{each.tests:,}".ljust(8), PLAIN),
            (each.check, DIM),
            (f"  {each.low:,} low" if each.low else "", WARN),
        ]
        for number, each in enumerate(live.rounds[:MAX_ROUNDS], live.rounds_before + 1)
    ]
    return [[("Tests done, by round", BOLD)], *lines[-most:], []] if lines else []


def _sizes(live: check_pb2.LiveCheck, width: int) -> list[Line]:
    sizes = [
        each
        for each in live.sizes[-_SIZES_SHOWN:]
        if 0 <= each.busbw_gbyte_per_s + each.baseline_gbyte_per_s < 1e9
    ]
    top = max((max(each.busbw_gbyte_per_s, each.baseline_gbyte_per_s) for each in sizes), default=0)
    if top <= 0:
        return []
    room = max(4, width - 15)
    has_baseline = any(each.baseline_gbyte_per_s for each in sizes)
    lines: list[Line] = [
        [(live.collective, BOLD)],
        [(f"median busbw GB/s; {'| baseline' if has_baseline else 'no baseline'}", DIM)],
    ]
    for each in sizes:
        length, mark = (
            round(max(0, value) / top * (room - 1))
            for value in (each.busbw_gbyte_per_s, each.baseline_gbyte_per_s)
        )
        bar = list(("━" * length).ljust(room))
        # With nothing to compare it with, a bar is neither good nor low.
        style = PLAIN
        if each.baseline_gbyte_per_s:
            bar[mark] = "|"
            style = WARN if each.busbw_gbyte_per_s < LOW_SHARE * each.baseline_gbyte_per_s else GOOD
        lines.append(
            [
                (f"{units.size(each.message_bytes):>8} ", DIM),
                ("".join(bar), style),
                (f" {digits(each.busbw_gbyte_per_s)}", PLAIN),
            ]
        )
    return lines
