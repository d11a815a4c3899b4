"""The first screen: the fabric, the nodes, what needs attention, and what is under the cursor."""

from collections.abc import Mapping, Sequence

from textual.app import ComposeResult
from textual.geometry import Region

from railwatch.faults.model import Fault
from railwatch.fleet.problems import Problem
from railwatch.fleet.snapshot import Snapshot
from railwatch.topology import outline
from railwatch.util.names import natural
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.views import describe, keys
from railwatch_tui.views.aggregate import Aggregate, Work, pieces
from railwatch_tui.views.fabric import panel as fabric_panel
from railwatch_tui.views.fabric.map import FabricMap
from railwatch_tui.views.feed import EventFeed
from railwatch_tui.views.map import attention, layout, lone, panel
from railwatch_tui.views.map.focus import Focus, On
from railwatch_tui.views.map.layout import BORDER, FRAME
from railwatch_tui.views.map.nodes import NodeMap
from railwatch_tui.views.page import Destination, Page
from railwatch_tui.widgets.lines import Lines, width_of, wrapped
from railwatch_tui.widgets.plot import Plot
from railwatch_tui.widgets.style import DIM, PLAIN, WARN, Line

_PANELS = ("fabric", "map", "attention", "panel", "events")
# In a larger fleet, to look up the past of each node that the cursor passes would delay a key.
_MOST_NODES_PLOTTED = 256
# In a lower panel, a switch's or a link's details could push the next step out of view.
_TALL_CARD = 12


def _no_topology(snapshot: Snapshot) -> str:
    return (
        f"No topology is known. {terms_of(snapshot.scheduler).topology_advice}, "
        "or set `monitor.fabric_poll_s` to have the monitor discover the fabric."
    )


class TopologyPage(Page):
    def __init__(self, feed: EventFeed) -> None:
        super().__init__("Topology")
        self._feed = feed
        self._map = NodeMap()
        self.marked = self._map.marked
        self._fabric = FabricMap()
        self._snapshot = Snapshot()
        self._matching = Aggregate(self._filtered, tuple[str, ...]())
        self._focus = Focus(self._map, self._fabric)
        self._listed: Sequence[Problem] = ()
        self._rows: attention.Rows | None = None
        self._listed_for: tuple[object, object] = None, None
        self._regions: Mapping[str, Region] = {}

    def compose(self) -> ComposeResult:
        yield from (Lines(name, "") for name in _PANELS)
        yield from (Plot(f"plot-{index}") for index in range(lone.MOST_PLOTS))

    def hints(self) -> tuple[keys.Key, ...]:
        if "map" not in self._regions:
            return keys.CHECK, keys.AFFINITY, keys.HISTORY
        problem = (keys.NEXT_PROBLEM,) if self._listed else ()
        fabric = (keys.FABRIC,) if "fabric" in self._regions else ()
        return (
            *problem,
            *fabric,
            keys.CHECK,
            keys.SHADE,
            keys.COLLAPSE.with_hint("zoom"),
            keys.SWITCH.with_hint("group by"),
            keys.AFFINITY,
        )

    # Painting.

    def paint(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        names = self._matching.of(snapshot, self.filter.text) if self.filter else snapshot.names
        self.shown = len(names), len(snapshot.names)
        self._map.take(snapshot, names)
        width, height = self.size
        if width <= FRAME or height <= BORDER:
            return
        self._list_problems(names)
        if len(names) == len(snapshot.names) == 1 and all(each.node for each in self._listed):
            self._paint_lone(names[0], width, height)
        else:
            self._paint_fleet(names, width, height)
        # Only the plots need a node's telemetry.
        self.watches = self._map.selected if "plot-0" in self._regions else None
        if "events" in self._regions:
            events = self.lines("events")
            events.set_title("Recent events", self._feed.source)
            events.show_all(self._feed.latest(*self._inside("events")))

    def _filtered(self, snapshot: Snapshot) -> Work[tuple[str, ...]]:
        def words(name: str) -> list[str]:
            places = (place for step in snapshot.topology.places_of(name) for place in step)
            return [*places, *describe.search_words(snapshot.nodes[name])]

        found: list[str] = []
        wanted = self.filter
        for names in pieces(snapshot.names):
            found += (name for name in names if wanted.matches(name, words(name)))
            yield
        return tuple(found)

    def _place(self, regions: Mapping[str, Region]) -> None:
        if regions != self._regions:
            self._regions = regions
            for child in self.children:
                region = regions.get(child.id or "")
                child.display = region is not None
                if region is not None:
                    child.styles.offset = region.offset
                    child.styles.width, child.styles.height = region.size

    def _inside(self, name: str) -> tuple[int, int]:
        """A panel's room. Its own size is that of the last layout, until the screen has been drawn again."""
        region = self._regions[name]
        return max(1, region.width - FRAME), region.height - BORDER

    def _show_card(self, card: panel.Card) -> None:
        side = self.lines("panel")
        side.set_title(card.title, card.note)
        side.show_all(card.within(*self._inside("panel")).lines)

    def _paint_lone(self, name: str, width: int, height: int) -> None:
        snapshot = self._snapshot
        node = snapshot.node(name)
        self._map.fit(width, height)
        self._focus.settle(snapshot, self._listed, has_fabric=False)
        card = lone.card(node, snapshot, width - FRAME, height - BORDER)
        plots = lone.plots(node, snapshot)
        self._place(layout.arrange_lone(width, height, len(card.lines), len(plots)))
        self._show_card(card)
        self._show_plots(plots)

    def _show_plots(self, plots: Sequence[lone.Plotted]) -> None:
        for index, (chart, history) in enumerate(plots):
            if f"plot-{index}" in self._regions:
                self.get_widget_by_id(f"plot-{index}", Plot).draw(chart, history, self._snapshot.monotonic_s)

    def _list_problems(self, names: tuple[str, ...]) -> None:
        snapshot = self._snapshot
        if self._listed_for[0] is not snapshot or self._listed_for[1] is not names:
            self._listed_for = snapshot, names
            self._listed = attention.on_map(snapshot, set(names)) if self.filter else snapshot.problems
            self._rows = None

    def _paint_fleet(self, names: tuple[str, ...], width: int, height: int) -> None:
        snapshot = self._snapshot
        # The room that the nodes were last offered, which decides their scale.
        offer = (1, 1)

        def nodes_height(columns: int, most: int) -> int:
            nonlocal offer
            notes = len(self._map_notes(names, columns))
            offer = columns, max(1, most - notes)
            return self._map.wanted_height(*offer) + notes

        wants = layout.Wants(
            lambda columns, most: self._fabric.wanted_height(snapshot, columns, most),
            nodes_height,
            # With no problem, its words must fit the narrowest list.
            len(self._listed) or len(attention.all_clear(snapshot, bool(self.filter), width * 2 // 5)),
            lone.MAIN_PLOTS if 0 < len(names) <= len(snapshot.names) <= _MOST_NODES_PLOTTED else 0,
        )
        regions = layout.arrange(width, height, wants) if snapshot.names else {"map": self.size.region}
        if regions != self._regions:
            self._rows = None
        self._place(regions)
        self._map.fit(*offer)
        self._focus.settle(snapshot, self._listed, has_fabric="fabric" in regions)
        for name, paint in (
            ("fabric", self._paint_fabric),
            ("map", lambda: self._paint_nodes(names)),
            ("attention", self._paint_attention),
            ("panel", self._paint_card),
        ):
            if name in regions:
                paint()
        if "plot-0" in regions and self._map.selected:
            self._show_plots(lone.main_plots(snapshot.node(self._map.selected), snapshot))

    def _paint_fabric(self) -> None:
        lines = self.lines("fabric")
        is_active = self._focus.on is On.FABRIC
        lines.set_class(is_active, "active")
        lines.show_all(self._fabric.lines(self._snapshot, *self._inside("fabric"), is_active))
        lines.set_title(*self._fabric.titles(self._snapshot))

    def _map_notes(self, names: Sequence[str], width: int) -> list[Line]:
        """What goes below the nodes."""
        snapshot = self._snapshot
        if not names:
            why = "No node matches the filter." if snapshot.names else describe.nothing_yet(snapshot)
            return wrapped(why, width)
        if self._map.grouping.kind == outline.BY_NAME:
            return [[], *wrapped(_no_topology(snapshot), width, DIM)]
        return []

    def _paint_nodes(self, names: Sequence[str]) -> None:
        nodes = self._map
        lines = self.lines("map")
        width, _ = self._inside("map")
        is_active = self._focus.on is On.NODE
        lines.set_class(is_active, "active")
        nodes.paint(self._focus.nodes_behind)
        notes = self._map_notes(names, width)
        height = nodes.height
        lines.show(
            height + len(notes),
            lambda y: nodes.line(y, is_active) if y < height else notes[y - height],
            nodes.cursor_row,
            mark=False,
        )
        marked: list[Line] = [[(f"{len(nodes.marked):,} marked: c checks them, esc unmarks", WARN)]]
        legend: Line = []
        for entry in marked if nodes.marked else nodes.legend:
            if width_of([*legend, *entry]) + 4 <= width:
                legend += [("  ", PLAIN), *entry] if legend else entry
        lines.set_title(nodes.title if names else "Nodes", legend if names else "")

    def _paint_attention(self) -> None:
        lines = self.lines("attention")
        width, _ = self._inside("attention")
        lines.set_class(self._focus.on is On.PROBLEM, "active")
        if not self._listed:
            lines.set_title("Needs attention")
            lines.show_all(attention.all_clear(self._snapshot, bool(self.filter), width))
            return
        if self._rows is None:
            self._rows = attention.Rows(self._listed, self._snapshot, width)
        lines.set_title(f"Needs attention: {len(self._listed):,}", "worst first, by impact")
        lines.show(len(self._listed), self._rows.row, self._focus.index)

    def _paint_card(self) -> None:
        snapshot = self._snapshot
        width, height = self._inside("panel")
        target = self.target()
        problem = self._focus.problem
        if self._focus.on is On.NODE and target:
            card = panel.of_node(snapshot.node(target.node), snapshot, width, height, self._map.group)
        elif self._focus.on is On.FABRIC and target and (height >= _TALL_CARD or not problem):
            card = panel.Card(fabric_panel.title(target), fabric_panel.lines(target, snapshot, width, height))
        elif problem:
            card = panel.of_problem(problem, snapshot, width, height)
        else:
            card = panel.Card("", [])
        self._show_card(card)

    def drop_snapshot(self) -> None:
        super().drop_snapshot()
        self._snapshot = Snapshot()
        self._map.drop_snapshot()
        self._fabric.drop_snapshot()
        self._listed = ()
        self._listed_for = None, None
        self._focus.drop_snapshot()
        self._rows = None

    # Keys and clicks.

    def move(self, rows: int, columns: int = 0) -> None:
        self._focus.move(rows, columns)

    def next_panel(self) -> None:
        self._focus.to_other_map()

    def next_problem(self) -> None:
        self._focus.next_problem()

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        if lines.id == "map" and self._map.point_at(row, column):
            self._focus.moved_to(On.NODE)
        elif lines.id == "fabric" and self._fabric.point_at(row, column):
            self._focus.moved_to(On.FABRIC)
        elif lines.id == "attention":
            self._focus.choose(row)
        elif lines.id == "events" and 0 <= row < len(self._feed.events):
            names = [name for name in self._feed.events[row].nodes if name in self._map.places]
            if names:
                self.select(names[0])

    def select(self, name: str) -> None:
        self._map.selected = name
        self._focus.moved_to(On.NODE)

    def switch(self) -> None:
        self._map.next_grouping()

    def collapse(self, levels: int) -> None:
        self._map.collapse(levels)

    def next_shade(self) -> None:
        self._map.next_shade()

    def mark(self) -> None:
        if self._focus.on is On.NODE and "map" in self._regions:
            self._map.mark()
            self._focus.moved_to(On.NODE)

    # What the keys act on.

    def hold(self) -> None:
        self._focus.hold()

    def to_check(self) -> tuple[str, ...]:
        """The marked nodes, or else the cursor's block, or the nodes behind its switch or link."""
        if self._focus.on is On.NODE and not self.marked:
            return self._map.block
        return tuple(sorted(self.marked or self._focus.nodes_behind, key=natural))

    def selected_node(self) -> str | None:
        return self._focus.node

    def fault(self) -> Fault | None:
        return self._focus.fault

    def target(self) -> Destination | None:
        return self._focus.target
