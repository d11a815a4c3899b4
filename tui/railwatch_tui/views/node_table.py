"""The rows of the Nodes view, which a pass over the fleet filters and sorts."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from railwatch.fleet.node import Node
from railwatch.fleet.snapshot import Snapshot
from railwatch.wire import enums
from railwatch_tui.views import node_columns
from railwatch_tui.views.aggregate import Aggregate, Work, pieces
from railwatch_tui.views.node_columns import Item, Shape
from railwatch_tui.views.page import Filter
from railwatch_tui.views.sorting import Value, in_order, indexes_in
from railwatch_tui.views.table import Field, Table
from railwatch_tui.widgets.style import PLAIN, WARN, Line, Span

# A node's name, and the index of a device in its status.
_Row = tuple[str, int]
_THE_NODE = -1
# How many nodes are looked at to choose the columns, before a pass over all has ended.
_SAMPLE = 16


class Listing(NamedTuple):
    """The result of one pass."""

    rows: Sequence[_Row] = ()
    # Of how many, before the filter.
    total: int = 0
    # Of the rows: how many have each state, each state in the scheduler, and each value of the sorted column.
    states: Counter[Span] = Counter()  # noqa: RUF012
    scheduler_states: Counter[Span] = Counter()  # noqa: RUF012
    values: dict[Value, int] = {}  # noqa: RUF012
    # What it is sorted by.
    field: Field[Item] | None = None
    shape: Shape = Shape()
    # The indexes of the rows that have a problem, in order.
    troubled: Sequence[int] = ()


def listed(
    snapshot: Snapshot,
    names: Sequence[str],
    of_devices: bool,
    field: Field[Item],
    descends: bool,
    wanted: Filter,
) -> Work[Listing]:
    bins: dict[Value, list[_Row]] = defaultdict(list)
    states: Counter[Span] = Counter()
    scheduler_states: Counter[Span] = Counter()
    shape = Shape()
    seen_sizes = set()
    job_width = 0
    troubled = set()
    total = 0
    words = node_columns.device_words if of_devices else node_columns.node_words
    for some in pieces(names):
        for node in map(snapshot.node, some):
            if (size := (len(node.name), len(node.status.devices))) not in seen_sizes:
                seen_sizes.add(size)
                shape = shape.including(node)
            job_width = max(job_width, len(node_columns.job_of(node)))
            for index, item in _items(snapshot, node, of_devices):
                total += 1
                if wanted and not wanted.matches(node.name, words(item)):
                    continue
                bins[field.value(item)].append((node.name, index))
                if node_columns.has_problem(item, of_devices):
                    troubled.add((node.name, index))
                if of_devices:
                    states[node_columns.device_state(item)] += 1
                else:
                    states[node_columns.state_of(snapshot, node)] += 1
                if state := node.annotations.scheduler_state:
                    scheduler_states[state, WARN if node.annotations.out else PLAIN] += 1
            if of_devices:
                yield
        yield
    rows = yield from in_order(bins, descends)
    values = {value: len(own) for value, own in bins.items()}
    shape = shape._replace(job_width=job_width, has_problems=bool(snapshot.notable))
    indexes = yield from indexes_in(rows, troubled)
    return Listing(rows, total, states, scheduler_states, values, field, shape, indexes)


def _items(snapshot: Snapshot, node: Node, of_devices: bool) -> list[tuple[int, Item]]:
    if not of_devices:
        return [(_THE_NODE, Item(snapshot, node))]
    return [
        (index, Item(snapshot, node, device))
        for index, device in enumerate(node.status.devices)
        if device.kind in enums.ACCELERATOR_KINDS
    ]


class NodeTable(Table[Item]):
    """The table of nodes or that of accelerators. Each keeps its own order and cursor."""

    def __init__(self, of_devices: bool, scope: Sequence[str] | None) -> None:
        super().__init__(node_columns.DEVICE_HEALTH if of_devices else node_columns.IMPACT)
        self.of_devices = of_devices
        self.listing = Listing()
        self._scope = scope
        self._layout: object = None
        self._wanted = Filter()
        self._passes = Aggregate(self._list, Listing())
        # By row: the node and the time that its line was made for, and the line.
        self._lines: dict[_Row, tuple[Node, float, Line]] = {}

    @property
    def is_sorted(self) -> bool:
        """False while the first pass for a new column is under way."""
        field = self.listing.field
        return field is not None and field.name == self.order

    def update(self, snapshot: Snapshot, wanted: Filter, width: int) -> None:
        self._lay_out(snapshot, width)
        self._wanted = wanted
        listing = self._passes.of(snapshot, (self.order, self.sort.is_inverted, wanted.text))
        if listing is not self.listing:
            self.listing = listing
            self.cursor.follow(listing.rows)
            self._lay_out(snapshot, width)

    def _names(self, snapshot: Snapshot) -> Sequence[str]:
        return snapshot.names if self._scope is None else self._scope

    def _lay_out(self, snapshot: Snapshot, width: int) -> None:
        shape = self.listing.shape
        if not self.listing.total:
            sample = map(snapshot.node, self._names(snapshot)[:_SAMPLE])
            shape = functools.reduce(Shape.including, sample, shape)
        layout = shape, snapshot.scheduler, id(snapshot.topology), width, self.order
        if layout == self._layout:
            return
        self._layout = layout
        if self.of_devices:
            self.set_fields(node_columns.device_fields(shape, width, self.order), width)
        else:
            self.set_fields(node_columns.node_fields(snapshot, shape, width, self.order), width)
        self._lines.clear()

    def _list(self, snapshot: Snapshot) -> Work[Listing]:
        field = self.fields[self.sort.column]
        return listed(snapshot, self._names(snapshot), self.of_devices, field, self.descends, self._wanted)

    def item(self, snapshot: Snapshot, row: _Row) -> Item:
        """Since the last pass, the node may have lost the device."""
        name, index = row
        node = snapshot.node(name)
        if 0 <= index < len(node.status.devices):
            return Item(snapshot, node, node.status.devices[index])
        return Item(snapshot, node)

    def line(self, snapshot: Snapshot, at: int) -> Line:
        row = self.listing.rows[at]
        node = snapshot.node(row[0])
        # The line of a node that is not notable depends on that node alone.
        version_s = snapshot.monotonic_s if node.name in snapshot.notable else 0.0
        kept = self._lines.get(row)
        if kept is None or kept[0] is not node or kept[1] != version_s:
            if len(self._lines) > 500:
                self._lines.clear()
            kept = node, version_s, self.row(self.item(snapshot, row))
            self._lines[row] = kept
        return kept[2]
