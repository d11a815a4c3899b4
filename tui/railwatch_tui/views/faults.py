"""Every open fault, worst first, and one fault in full."""

from textual.app import ComposeResult

from railwatch.faults.model import Action, Fault, Health
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import units
from railwatch.util.names import FLEET
from railwatch.util.text import counted
from railwatch_tui.views import describe
from railwatch_tui.views.page import Destination, ListPage, TextPage
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import Lines, cell, widest, wrapped
from railwatch_tui.widgets.style import DIM, PLAIN, UNCERTAIN, Line

_WIDE = 110


class FaultsPage(ListPage):
    """The list, above the detail of the fault under the cursor."""

    def __init__(self) -> None:
        super().__init__("Faults")
        self._faults: list[Fault] = []

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")
        yield Lines("detail")

    def paint(self, snapshot: Snapshot) -> None:
        faults = [f for f in snapshot.faults if not self.filter or self.filter.matches(f.node, _words(f))]
        self._faults = faults
        self.shown = len(faults), len(snapshot.faults)
        self.cursor.follow([(fault.node, fault.id) for fault in faults])
        listing = self.lines("list")
        detail = self.lines("detail")
        node_width = widest((fault.node for fault in faults), 6, 22)
        # A link's name has both its ends, and its summary has neither.
        has_shared = any(fault.node == FLEET for fault in faults)
        device_width = widest(
            (f.device for f in faults), 8, max(14, listing.columns // 3) if has_shared else 14
        )
        code_width = widest((fault.code for fault in faults), 6, 20) if listing.columns >= _WIDE else 0

        def row(node: str, device: str, code: str, action: str, since: str, summary: str) -> str:
            place = cell(node, node_width) + cell(device, device_width)
            if code_width:
                place += cell(code, code_width)
            return f" {place}{cell(action, 14)}{cell(since, 8)}{summary}"

        def line(y: int) -> Line:
            fault = faults[y]
            since = units.duration(snapshot.unix_s - fault.first_seen_unix_s)
            summary = describe.marks(fault, snapshot) + fault.summary
            if fault.count != 1:
                summary += f" ×{fault.count:,}"
            # "none" would read as "do nothing", though the fault has a next step.
            action = "-" if fault.action is Action.NONE else fault.action
            text = row(fault.node, fault.device, fault.code, action, since, summary)
            return [style.fault_glyph(fault), (text, PLAIN)]

        heading: list[Line] = []
        if unknown := snapshot.counts[Health.UNKNOWN]:
            caveat = f"? The health of {counted(unknown, 'node')} is unknown, so there may be more faults."
            heading.append([(caveat, UNCERTAIN)])
        heading.append([(" " + row("NODE", "DEVICE", "CODE", "ACTION", "AGE", "SUMMARY"), DIM)])
        self.lines("heading").fit(heading)
        index = self.cursor.index
        if index is None:
            empty = "No fault matches the filter." if snapshot.faults else "No open faults."
            listing.show_all([[(f"  {empty if snapshot.names else describe.nothing_yet(snapshot)}", DIM)]])
            detail.show_all([])
        else:
            listing.show(len(faults), line, index)
            detail.show_all(describe.fault_detail(faults[index], snapshot, detail.columns))

    def next_problem(self) -> None:
        self.cursor.move(1)

    def fault(self) -> Fault | None:
        return None if self.cursor.index is None else self._faults[self.cursor.index]

    def target(self) -> Destination | None:
        fault = self.fault()
        return Destination(fault.node) if fault and fault.node != FLEET else None


def _words(fault: Fault) -> tuple[str, ...]:
    """What a filter can find the fault by."""
    return (
        fault.device,
        fault.pci,
        fault.code,
        fault.severity,
        fault.action,
        fault.state,
        "acked" if fault.ack else "",
        *fault.related,
        fault.summary,
        fault.id,
        *fault.evidence,
    )


class FaultPage(TextPage):
    """One fault. It stays on the screen after it has cleared."""

    FILTERS = False

    def __init__(self, target: Destination) -> None:
        super().__init__("fault", watches=target.node)
        self._target = target
        self._open: Fault | None = None
        self._last: Fault | None = None

    def paint(self, snapshot: Snapshot) -> None:
        text = self.lines("text")
        faults = snapshot.node(self._target.node).faults
        self._open = next((fault for fault in faults if fault.id == self._target.fault), None)
        lines: list[Line] = []
        if self._open:
            self._last = self._open
        else:
            lines += wrapped("This fault has cleared.", text.columns, style.GOOD)
            lines.append([])
        if self._last:
            lines += describe.fault_detail(self._last, snapshot, text.columns)
        text.show_all(lines)

    def fault(self) -> Fault | None:
        return self._open
