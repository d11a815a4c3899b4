"""Every node, or every accelerator, in a table that sorts by any column."""

from collections.abc import Sequence

from textual.app import ComposeResult

from railwatch.faults.model import Fault
from railwatch.fleet.node import Node
from railwatch.fleet.snapshot import Snapshot
from railwatch.util.text import clean, counted
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.views import describe, keys, node_columns, spread
from railwatch_tui.views.device_table import device_tables
from railwatch_tui.views.node_columns import Item
from railwatch_tui.views.node_table import Listing, NodeTable
from railwatch_tui.views.page import Destination
from railwatch_tui.views.table import TablePage
from railwatch_tui.widgets.lines import Lines, cell, wrapped
from railwatch_tui.widgets.style import BOLD, DIM, HEADING, MARKED, PLAIN, WARN, Line

# Enough for a node with eight accelerators.
_DETAIL_ROWS = 11
_LEAST_TABLE_ROWS = 16


class NodesPage(TablePage):
    """With a scope, it has only those nodes."""

    def __init__(self, crumb: str = "Nodes", scope: Sequence[str] | None = None) -> None:
        super().__init__(crumb)
        self._tables = [NodeTable(False, scope), NodeTable(True, scope)]
        # What the two lower panels were drawn for.
        self._detail_for: object = None
        self._spread_for: tuple[Listing, object] | None = None

    def compose(self) -> ComposeResult:
        yield Lines("list", "Nodes")
        yield from self.compose_below("detail", "spread")

    @property
    def table(self) -> NodeTable:
        return self._tables[0]

    def hints(self) -> tuple[keys.Key, ...]:
        other = "nodes" if self.table.of_devices else f"{self.table.listing.shape.noun}s"
        return keys.SWITCH.with_hint(other), keys.SHADE.with_hint("sort"), keys.INVERT, keys.MARK, keys.CHECK

    def drop_snapshot(self) -> None:
        super().drop_snapshot()
        self._detail_for = None
        self._spread_for = None

    def paint(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        table = self.table
        panel = self.lines("list")
        table.update(snapshot, self.filter, panel.columns)
        rows = table.listing.rows
        self.shown = len(rows), table.listing.total
        panel.set_title(self._title(), self._note())
        if rows:
            panel.show(len(rows), self._line, table.cursor.index, heading=[table.heading()])
        else:
            panel.show_all(wrapped(self._why_empty(), panel.columns, DIM))
        self.share_room(self.size.height, len(rows) + 1, _LEAST_TABLE_ROWS, _DETAIL_ROWS if rows else 0)
        if self.below_rows:
            self._paint_detail()
            self._paint_spread()

    def _line(self, at: int) -> Line:
        line = self.table.line(self.snapshot, at)
        if self.table.listing.rows[at][0] in self.marked:
            return [line[0], *((text, color + MARKED) for text, color in line[1:2]), *line[2:]]
        return line

    def _title(self) -> str:
        table = self.table
        noun = f"{table.listing.shape.noun}s" if table.of_devices else "Nodes"
        return table.title(noun) if table.listing.total else noun

    def _note(self) -> str:
        table = self.table
        words = [f"{len(self.marked):,} marked (esc unmarks)"] if self.marked else []
        if not table.is_sorted:
            words.append("sorting…")
        elif table.cursor.index is not None:
            words.append(f"{table.cursor.index + 1:,} of {len(table.listing.rows):,}")
        place = ", ".join(words)
        # With no panel below, the border has what the problem's column cuts off.
        item = None if self.below_rows else self._item()
        problem = node_columns.problem_text(item, table.of_devices) if item else ""
        if not problem:
            return place
        return f"{cell(problem, self.lines('list').columns - len(place) - 4).rstrip()}   {place}"

    def _why_empty(self) -> str:
        if not self.snapshot.names:
            return describe.nothing_yet(self.snapshot)
        if self.table.listing.field is None:
            return f"Sorting {counted(len(self.snapshot.names), 'node')}…"
        if self.table.listing.total:
            return "Nothing matches the filter. Press Esc to clear it."
        return "No node reports a GPU, an NPU or a TPU. Press Tab for the nodes, or try `railwatch demo`."

    def _paint_detail(self) -> None:
        panel = self.lines("detail")
        item = self._item()
        drawn_for = item and (item.node.name, self.snapshot.monotonic_s, panel.size)
        if item is None or drawn_for == self._detail_for:
            return
        self._detail_for = drawn_for
        node = item.node
        panel.set_title(node.name, " › ".join(self.snapshot.topology.place_of(node.name)))
        panel.show_all(detail(self.snapshot, node, panel.columns, self.below_rows))

    def _paint_spread(self) -> None:
        panel = self.lines("spread")
        listing = self.table.listing
        # One row has no spread, and its devices can use the room.
        if panel.display != (listing.total > 1):
            panel.display = listing.total > 1
            self.paint_again()
        if self._spread_for and self._spread_for[0] is listing and self._spread_for[1] == panel.size:
            return
        self._spread_for = listing, panel.size
        noun = listing.shape.noun if self.table.of_devices else "node"
        title, lines = distribution(listing, self.snapshot.scheduler, panel.columns, self.below_rows)
        panel.set_title(f"{counted(len(listing.rows), noun)} by {title}")
        panel.show_all(lines)

    def _item(self) -> Item | None:
        table = self.table
        index = table.cursor.index
        return None if index is None else table.item(self.snapshot, table.listing.rows[index])

    def target(self) -> Destination | None:
        item = self._item()
        return Destination(item.node.name, clean(item.device.id, 64)) if item else None

    def fault(self) -> Fault | None:
        target = self.target()
        if target is None:
            return None
        faults = self.snapshot.node(target.node).faults
        return next((each for each in faults if target.device in ("", each.device)), None)

    def switch(self) -> None:
        self._tables.reverse()

    def mark(self) -> None:
        if item := self._item():
            self.marked ^= {item.node.name}
            self.move(1)

    def next_problem(self) -> None:
        self.go_to_next_of(self.table.listing.troubled)


def detail(snapshot: Snapshot, node: Node, width: int, rows: int) -> list[Line]:
    """What the node's row has no room for, and then as many of its tables of devices as fit."""
    lines: list[Line] = []
    if problem := snapshot.problem_of(node.name):
        lines += wrapped(f"{problem.place}: {problem.title}", width, BOLD, "Problem  ")
    elif node.reason:
        lines += wrapped(node.reason, width, PLAIN, "Unknown  " if not node.live else "Problem  ")
    if node.annotations.out:
        lines += wrapped(node.annotations.out, width, WARN, f"{terms_of(snapshot.scheduler).label:<9}")
    elif node.jobs:
        lines += wrapped(", ".join(node.jobs), width, PLAIN, "Job      ")[:1]
    if problem and (not node.live or rows > _DETAIL_ROWS):
        lines += wrapped(problem.next_step, width, PLAIN, "Next     ")
    for at, table in enumerate(device_tables(node, width) if node.live else ()):
        if at and len(lines) + len(table.rows) + 2 > rows:
            break
        if at:
            lines.append([])
        lines += (table.heading, *(row for _, row in table.rows))
    return lines


def distribution(listing: Listing, scheduler: str, width: int, rows: int) -> tuple[str, list[Line]]:
    """A title and bars: of the sorted column if that is a number, and otherwise of the states."""
    field = listing.field
    if field and field.column.is_number:
        known = {value: count for value, count in listing.values.items() if isinstance(value, int | float)}
        shares = spread.histogram(known, listing.values.get(None, 0), field.unit, rows)
        return field.name, spread.bars(shares, width)
    states = spread.commonest(listing.states, rows)
    left = rows - len(states) - 2
    if not listing.scheduler_states or left < 1:
        return "health", spread.bars(states, width)
    lines = spread.bars([*states, *spread.commonest(listing.scheduler_states, left)], width)
    heading = f"in {terms_of(scheduler).name}".upper()
    return "health", [*lines[: len(states)], [], [(heading, HEADING)], *lines[len(states) :]]
