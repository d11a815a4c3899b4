"""One node: how it is, its devices and what runs on them, with plots of the device under the cursor.

One cursor goes through all the panels. The rows are made once for each snapshot, so a key only moves it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal

from railwatch.faults.model import Fault
from railwatch.fleet.node import Node
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.readings import ACCELERATORS, Kind
from railwatch_tui.views import keys, node_rows, node_summary
from railwatch_tui.views.device_table import PORTS_TITLE, device_tables
from railwatch_tui.views.node_rows import Row, Section
from railwatch_tui.views.page import Destination, ListPage
from railwatch_tui.widgets.lines import Lines
from railwatch_tui.widgets.plot import CHARTS, MIN_PLOT_ROWS, Plots, charts_of
from railwatch_tui.widgets.sizes import PANEL_ROWS, inside, more_rows, set_size
from railwatch_tui.widgets.style import DIM, HEADING, Line

# From this width, the panels stand side by side.
_WIDE = 140
# The page's bands from the top, each with the ids of its panels. The plots are below them.
_BANDS = {"top": ("status", "about"), "middle": ("list", "ports"), "bottom": ("first", "second", "third")}
# Eight accelerators and their heading. The plots get no room until these are in view.
_MIN_DEVICE_ROWS = 9 + PANEL_ROWS
_MAX_BOTTOM_ROWS = 6 + PANEL_ROWS


class _Panel(NamedTuple):
    title: str
    width: int
    rows: list[Row]
    heading: Sequence[Line] = ()
    note: str = ""

    @property
    def height(self) -> int:
        return len(self.heading) + len(self.rows) + PANEL_ROWS


class _Stop(NamedTuple):
    """A row on which the cursor can rest."""

    panel: str
    y: int
    row: Row


class NodePage(ListPage):
    """On a narrow screen, all the tables are in one panel, which scrolls."""

    HINTS = (keys.NEXT_PROBLEM, keys.AFFINITY, keys.HISTORY)

    def __init__(self, name: str) -> None:
        super().__init__(name, watches=name)
        self._node = name
        self._made_from: object = None
        self._panels: dict[str, _Panel] = {}
        self._heights: dict[str, int] = {}
        self._stops: list[_Stop] = []
        self._selected: tuple[str, int] | None = None

    def compose(self) -> ComposeResult:
        for band, panels in _BANDS.items():
            with Horizontal(id=band):
                yield from (Lines(panel, "") for panel in panels)
        yield Plots()

    def paint(self, snapshot: Snapshot) -> None:
        node = snapshot.node(self._node)
        detail = snapshot.details.get(self._node, Detail())
        made_from = snapshot.monotonic_s, self.size, self.filter.text
        is_new = made_from != self._made_from
        if is_new:
            self._made_from = made_from
            self._make_panels(node, detail, snapshot)
            self._lay_out(has_plots=any(device.kind in CHARTS for device in node.devices))
            self._find_stops(node)
        stop = self._stop
        before = self._selected
        self._selected = (stop.panel, stop.y) if stop else None
        changed = {each[0] for each in (before, self._selected) if each}
        for identity in self._panels.keys() if is_new else changed & self._panels.keys():
            self._show(identity, has_moved=before != self._selected)
        self._paint_plots(node, detail, snapshot.monotonic_s)

    def drop_snapshot(self) -> None:
        super().drop_snapshot()
        self._made_from = None

    def _make_panels(self, node: Node, detail: Detail, snapshot: Snapshot) -> None:
        self.shown = 0, 0
        width = self.size.width
        is_wide = width >= _WIDE
        left = width * 11 // 20 if is_wide else width
        status = node_summary.status_rows(node, snapshot, inside(left))
        if not is_wide:
            status += map(Row, node_summary.work_lines(node, snapshot, inside(left)))
        status += node_summary.shared_rows(node, snapshot, inside(left))
        place = "" if is_wide else snapshot.topology.place_text(node.name)
        headline = node_summary.headline(node, inside(left))
        self._panels = {"status": _Panel("Node", left, self._filtered(status), [headline], place)}
        if is_wide:
            about = node_summary.about_lines(node, detail, snapshot, inside(width - left))
            self._panels["about"] = _Panel("Work and hardware", width - left, [*map(Row, about)])
            self._side_by_side(node, detail, snapshot, left)
        else:
            sections = [
                *self._devices(node, detail, snapshot, width),
                *_others(node, detail, snapshot, width),
                node_summary.hardware_section(node, detail, inside(width)),
            ]
            self._panels["list"] = self._panel_of(sections, width)

    def _find_stops(self, node: Node) -> None:
        for identity in self._panels.keys() & _BANDS["top"]:
            panel = self._panels[identity]
            if panel.height > self._heights["top"] and panel.rows and panel.rows[-1].key is None:
                # Only the cursor scrolls a panel, so it has to be able to reach the end.
                panel.rows[-1] = panel.rows[-1]._replace(key=("end", identity))
        self._stops = [
            _Stop(identity, y, row)
            for identity, panel in self._panels.items()
            for y, row in enumerate(panel.rows)
            if row.key is not None
        ]
        self.cursor.follow([stop.row.key for stop in self._stops])
        if self._stop and not self.cursor.is_held and not node.faults:
            # It starts on what is the node's own, and not on a switch's fault.
            own = [index for index, stop in enumerate(self._stops) if stop.panel not in _BANDS["top"]]
            if own and own[0]:
                self.cursor.go_to(own[0])

    def _side_by_side(self, node: Node, detail: Detail, snapshot: Snapshot, left: int) -> None:
        width = self.size.width
        right = width - left
        ports = [each for each in self._devices(node, detail, snapshot, right) if each.title == PORTS_TITLE]
        if not ports:
            left = width
        rest = [each for each in self._devices(node, detail, snapshot, left) if each.title != PORTS_TITLE]
        self._panels["list"] = self._panel_of(rest, left)
        if ports:
            self._panels["ports"] = self._panel_of(ports, right)
        count = len(_others(node, detail, snapshot, width))
        widths = {1: [width], 2: [width // 2, width - width // 2]}.get(count)
        widths = widths or [width * 3 // 10, width * 3 // 10, width - 2 * (width * 3 // 10)]
        for index in range(count):
            section = _others(node, detail, snapshot, widths[index])[index]
            self._panels[_BANDS["bottom"][index]] = self._panel_of([section], widths[index])

    def _devices(self, node: Node, detail: Detail, snapshot: Snapshot, width: int) -> list[Section]:
        cables = node_rows.far_ends(node, detail, snapshot.topology.fabric)
        tables = device_tables(node, inside(width), cables, detail.readings)
        return [node_rows.device_section(node, table) for table in tables]

    def _panel_of(self, sections: Sequence[Section], width: int) -> _Panel:
        """The heading of a panel's only section stays in view."""
        title = ", ".join(
            each.title if not index else each.title.lower() for index, each in enumerate(sections)
        )
        kept = [section._replace(rows=rows) for section in sections if (rows := self._filtered(section.rows))]
        if not kept:
            why = "Nothing matches the filter." if sections else "The node has reported no devices."
            return _Panel(title or "Devices", width, [Row([(why, DIM)])])
        if len(kept) == 1:
            return _Panel(title, width, kept[0].rows, [kept[0].heading] if kept[0].heading else ())
        rows = []
        for section in kept:
            rows += [Row(section.heading or [(f"  {section.title.upper()}", HEADING)]), *section.rows]
        return _Panel(title, width, rows)

    def _filtered(self, rows: Sequence[Row]) -> list[Row]:
        kept = [
            row for row in rows if row.key is None or self.filter.matches("", (text for text, _ in row.line))
        ]
        shown, total = self.shown
        fixed = sum(row.key is None for row in rows)
        self.shown = shown + len(kept) - fixed, total + len(rows) - fixed
        return kept

    def _lay_out(self, has_plots: bool) -> None:
        """Each band is as tall as its content, if there is room, and the plots take the rest."""
        panels = self._panels
        room = self.size.height
        wanted = {
            band: max((panels[each].height for each in identities if each in panels), default=0)
            for band, identities in _BANDS.items()
        }
        top = min(wanted["top"], max(room // 2, room - wanted["middle"]))
        least_middle = min(wanted["middle"], _MIN_DEVICE_ROWS)
        bottom = min(wanted["bottom"], _MAX_BOTTOM_ROWS, max(PANEL_ROWS + 2, room - top - least_middle))
        rest = room - top - bottom
        plots = 0
        if has_plots and rest - least_middle >= MIN_PLOT_ROWS:
            plots = max(rest - wanted["middle"], min(rest - least_middle, max(MIN_PLOT_ROWS, room // 4)))
        self._heights = {"top": top, "middle": rest - plots, "bottom": bottom, "plots": plots}
        for band, identities in _BANDS.items():
            set_size(self.get_child_by_id(band), height=self._heights[band])
            for identity in identities:
                set_size(self.lines(identity), width=panels[identity].width if identity in panels else 0)

    def _show(self, identity: str, has_moved: bool) -> None:
        panel = self._panels[identity]
        lines = self.lines(identity)
        stop = self._stop
        y = stop.y if stop and stop.panel == identity else None
        band = next(band for band, identities in _BANDS.items() if identity in identities)
        hidden = panel.height - self._heights[band]
        lines.set_title(panel.title, more_rows(hidden) or panel.note)
        lines.set_class(y is not None, "active")
        if has_moved and y is not None and all(row.key is None for row in panel.rows[:y]):
            # The cursor cannot go to the rows above, so it would never bring them back into view.
            lines.scroll_home(animate=False, immediate=True)
        lines.show(len(panel.rows), lambda y: panel.rows[y].line, y, heading=panel.heading)

    def _paint_plots(self, node: Node, detail: Detail, now_s: float) -> None:
        """Those of the device under the cursor, or else of the first accelerator or the host."""
        wanted = self._stop.row.device if self._stop else ""
        plotted = [each for each in node.devices if each.kind in CHARTS]
        plotted.sort(
            key=lambda each: (each.id != wanted, each.kind not in ACCELERATORS, each.kind is not Kind.HOST)
        )
        device = next(iter(plotted), None)
        charts = charts_of(device) if device else []
        history = detail.history.get(device.id, {}) if device else {}
        self.query_one(Plots).draw(charts, history, now_s, self.size.width, self._heights["plots"])

    @property
    def _stop(self) -> _Stop | None:
        return None if self.cursor.index is None else self._stops[self.cursor.index]

    def move(self, rows: int, columns: int = 0) -> None:
        """Left and right go to the panel beside this one."""
        self.cursor.move(rows)
        if columns and (stop := self._stop):
            band = next(identities for identities in _BANDS.values() if stop.panel in identities)
            beside = band.index(stop.panel) + columns
            if 0 <= beside < len(band):
                self._go_near(band[beside], stop.y)

    def switch(self) -> None:
        """Go to the next table."""
        places = {(stop.panel, stop.y) for stop in self._stops}
        starts = [index for index, stop in enumerate(self._stops) if (stop.panel, stop.y - 1) not in places]
        self._go_to_next(starts)

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        self._go_near(lines.id or "", row)

    def _go_near(self, panel: str, y: int) -> None:
        own = [index for index, stop in enumerate(self._stops) if stop.panel == panel]
        if own:
            self.cursor.go_to(min(own, key=lambda index: abs(self._stops[index].y - y)))

    def next_problem(self) -> None:
        self._go_to_next([index for index, stop in enumerate(self._stops) if stop.row.is_problem])

    def _go_to_next(self, indexes: Sequence[int]) -> None:
        later = [index for index in indexes if index > (self.cursor.index or 0)]
        if indexes:
            self.cursor.go_to((later or indexes)[0])

    def fault(self) -> Fault | None:
        return self._stop.row.fault if self._stop else None

    def target(self) -> Destination | None:
        return self._stop.row.target if self._stop else None


def _others(node: Node, detail: Detail, snapshot: Snapshot, width: int) -> list[Section]:
    """The sections that are no table of devices, without those that are empty."""
    sections = (
        node_rows.process_section(node, detail, inside(width)),
        node_rows.watched_section(node, inside(width)),
        node_rows.result_section(node, snapshot, inside(width)),
    )
    return [section for section in sections if section.rows]
