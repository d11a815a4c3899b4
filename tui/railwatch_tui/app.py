"""The TUI's shell: keys, the trail of pages, and a timer that paints.

Messages go into the fleet as they come. Nothing on screen reacts to one: the timer takes a snapshot
and paints the page in view from it, so pausing is just keeping the snapshot.
"""

from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.widgets import Input, Label

from railwatch.bus.viewer import Viewer
from railwatch.fleet.snapshot import Snapshot
from railwatch.text import quoted
from railwatch_tui.views import frame
from railwatch_tui.views.device import DevicePage
from railwatch_tui.views.faults import FaultPage, FaultsPage
from railwatch_tui.views.help import HelpPage
from railwatch_tui.views.node import NodePage
from railwatch_tui.views.page import Filter, Page, Target
from railwatch_tui.views.topology import TopologyPage
from railwatch_tui.views.traffic import TrafficPage
from railwatch_tui.widgets.lines import Lines

_PAINT_S = 0.5
_ALL_THE_WAY = 1_000_000
_FILTER, _JUMP = "/", "node: "


class RailwatchApp(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("tab", "switch", priority=True),
        ("q", "quit", ""),
        ("1", "tab(0)", ""),
        ("2", "tab(1)", ""),
        ("3", "tab(2)", ""),
        ("up,k", "move(-1)", ""),
        ("down,j", "move(1)", ""),
        ("left,h", "move(0, -1)", ""),
        ("right,l", "move(0, 1)", ""),
        ("pageup", "move_pages(-1)", ""),
        ("pagedown", "move_pages(1)", ""),
        ("home,g", f"move(-{_ALL_THE_WAY})", ""),
        ("end,G", f"move({_ALL_THE_WAY})", ""),
        ("enter", "open", ""),
        ("escape", "go_back", ""),
        ("n", "next_problem", ""),
        ("slash", "filter", ""),
        ("colon", "jump", ""),
        ("p", "pause", ""),
        ("question_mark", "help", ""),
    ]

    def __init__(self, cluster: str, viewer: Viewer) -> None:
        super().__init__()
        self._cluster, self._viewer = cluster, viewer
        self._snapshot = Snapshot()
        self._paused = False
        self._map = TopologyPage()
        self._tabs: list[Page] = [self._map, FaultsPage(), TrafficPage()]
        self._trail: list[Page] = [self._map]
        self._header, self._footer = Lines("header"), Lines("footer")
        self._pages = Container(*self._tabs, id="pages")
        self._prompt = Label(id="prompt", markup=False)
        self._input = Input(compact=True, max_length=200, select_on_focus=False, disabled=True)
        self._entry = Horizontal(self._prompt, self._input, id="entry")
        self._asking = ""
        self._message = ""

    def compose(self) -> ComposeResult:
        yield from (self._header, self._pages, self._footer, self._entry)

    async def on_mount(self) -> None:
        self.run_worker(self._viewer.follow())
        self.set_interval(_PAINT_S, self._tick)
        await self._go([self._map])

    def on_resize(self) -> None:
        self.call_after_refresh(self._paint)

    def on_lines_clicked(self, click: Lines.Clicked) -> None:
        self._page.point_at(click.lines, click.row, click.column)
        self._acted()

    @property
    def _page(self) -> Page:
        return self._trail[-1]

    def _tick(self) -> None:
        if not self._paused:
            self._snapshot = self._viewer.snapshot()
        self._paint()

    def _paint(self) -> None:
        if not self._page.is_mounted or not self.is_running:
            return
        width, trouble = self.size.width, self._viewer.trouble
        self._page.paint(self._snapshot)
        self._header.fit(
            frame.header(
                self._cluster, self._snapshot, self._tabs, self._trail[0], self._paused, trouble, width
            )
        )
        self._footer.show_all([frame.footer(self._trail, self._message, width)])

    def _acted(self, message: str = "") -> None:
        self._message = message
        self._paint()

    async def _go(self, trail: list[Page]) -> None:
        """The tabs live on, with their cursors and filters. Any other page goes when it is left."""
        left = [page for page in self._trail if page not in trail and page not in self._tabs]
        await self._pages.mount_all(page for page in trail if not page.is_attached)
        self._trail, self._message = trail, ""
        for page in self._pages.query(Page):
            page.display = page is self._page
        await self._pages.remove_children(left)
        self._viewer.watch(page.watches for page in trail if page.watches)
        self._tick()
        # Again once the page knows its size.
        self.call_after_refresh(self._paint)

    async def action_tab(self, index: int) -> None:
        await self._go([self._tabs[index]])

    async def action_open(self) -> None:
        if target := self._page.target():
            await self._go([*self._trail, _page_for(target)])

    async def action_help(self) -> None:
        await self._go(self._trail[:-1] if isinstance(self._page, HelpPage) else [*self._trail, HelpPage()])

    async def action_go_back(self) -> None:
        if self._asking == _JUMP:
            self._ask("")
        elif self._asking or self._page.filter:
            self._page.filter = Filter()
            self._ask("")
        elif len(self._trail) > 1:
            await self._go(self._trail[:-1])
        self._acted()

    def action_move(self, rows: int, columns: int = 0) -> None:
        self._page.move(rows, columns)
        self._acted()

    def action_move_pages(self, pages: int) -> None:
        self.action_move(pages * max(1, self._page.size.height // 2))

    def action_next_problem(self) -> None:
        self._page.next_problem()
        self._acted()

    def action_switch(self) -> None:
        self._page.switch()
        self._acted()

    def action_pause(self) -> None:
        self._paused = not self._paused
        self._tick()

    def action_filter(self) -> None:
        if self._page.FILTERS:
            self._ask(_FILTER, self._page.filter.text)

    def action_jump(self) -> None:
        self._ask(_JUMP)

    def _ask(self, prompt: str, text: str = "") -> None:
        """Open the entry line, or with no prompt close it."""
        self._asking = prompt
        self._entry.display, self._footer.display, self._input.disabled = bool(prompt), not prompt, not prompt
        self._prompt.update(prompt)
        with self._input.prevent(Input.Changed):
            self._input.value = text
        self._input.cursor_position = len(text)
        self.screen.set_focus(self._input if prompt else None)

    def on_input_changed(self, change: Input.Changed) -> None:
        if self._asking == _FILTER:
            self._page.filter = Filter(change.value)
            self._acted()

    async def on_input_submitted(self, entry: Input.Submitted) -> None:
        wanted, was_jump = entry.value.strip(), self._asking == _JUMP
        self._ask("")
        if not (was_jump and wanted):
            return
        names = self._snapshot.names
        found = (
            [wanted] if wanted in names else [name for name in names if wanted.casefold() in name.casefold()]
        )
        if len(found) == 1:
            self._map.select(found[0])
            await self._go([self._trail[0], NodePage(found[0])])
        elif found:
            self._acted(f"{len(found):,} nodes match {quoted(wanted)}: {', '.join(found[:8])}")
        else:
            self._acted(f"No node is called {quoted(wanted)}.")


def _page_for(target: Target) -> Page:
    if target.fault:
        return FaultPage(target)
    return DevicePage(target) if target.device else NodePage(target.node)
