"""The TUI's shell: keys, the trail of pages, and a timer that paints.

Messages go into the fleet as they come. Nothing on screen reacts to one: the timer takes a snapshot
and paints the page in view from it, so pausing is just keeping the snapshot.
"""

import functools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.widgets import Input, Label

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules
from railwatch.faults.model import Fault
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs.locate import Hints
from railwatch.util import hostlist, units
from railwatch.util.text import clean, quoted
from railwatch_tui.text import faults
from railwatch_tui.views import frame
from railwatch_tui.views.affinity import AffinityPage
from railwatch_tui.views.checks import ChecksPage
from railwatch_tui.views.device import DevicePage
from railwatch_tui.views.faults import FaultPage, FaultsPage
from railwatch_tui.views.help import HelpPage
from railwatch_tui.views.history import HistoryPage
from railwatch_tui.views.jobs import JobsPage
from railwatch_tui.views.node import NodePage
from railwatch_tui.views.page import Filter, Page, Question, Target
from railwatch_tui.views.run import RunPage
from railwatch_tui.views.topology import TopologyPage
from railwatch_tui.views.traffic import TrafficPage
from railwatch_tui.widgets.lines import Lines

if TYPE_CHECKING:
    from railwatch_tui.views.launcher import LaunchedRun

_PAINT_S = 0.5
_ALL_THE_WAY = 1_000_000
_FILTER, _JUMP = "/", "node: "
_PAUSED = "Paused, so its plots and inventory are not fetched: press p."
_NOT_PLACED = "Its node is not known. Open the profile from its job, or with `job view --nodes`."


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
        ("4", "tab(3)", ""),
        ("5", "tab(4)", ""),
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
        ("minus", "fold(1)", ""),
        ("plus,equals_sign", "fold(-1)", ""),
        ("m", "next_shade", ""),
        ("i", "inside", ""),
        ("H", "history", ""),
        ("N", "node", ""),
        ("left_square_bracket", "turn(-1)", ""),
        ("right_square_bracket", "turn(1)", ""),
        *((key, f"question('{key}')", "") for key in "obSe"),
        ("a", "ack", ""),
        ("x", "clear", ""),
        ("space", "mark", ""),
        ("c", "check", ""),
        ("r", "run", ""),
        ("s", "stop", ""),
        ("p", "pause", ""),
        ("t", "toggle_dark", ""),
        ("question_mark", "help", ""),
    ]

    def __init__(self, config: Config, viewer: Viewer, profile: tuple[Path, Hints] | None = None) -> None:
        super().__init__()
        self._config, self._viewer = config, viewer
        self._snapshot = Snapshot()
        self._paused = False
        # A profile is often read far from any cluster.
        self._has_cluster = not profile or config != Config() or bool(profile[1].job_id)
        self._map = TopologyPage()
        self._jobs, self._profile = JobsPage(self._paint), profile
        self._tabs: list[Page] = [self._map, FaultsPage(), TrafficPage(), ChecksPage(), self._jobs]
        self._trail: list[Page] = [self._map]
        self._header, self._footer = Lines("header"), Lines("footer")
        self._pages = Container(*self._tabs, id="pages")
        self._prompt = Label(id="prompt", markup=False)
        self._input = Input(compact=True, max_length=20_000, select_on_focus=False, disabled=True)
        self._entry = Horizontal(self._prompt, self._input, id="entry")
        self._asking = ""
        # What the entry line's answer is for, unless it is a filter.
        self._on_answer: Callable[[str], Awaitable[None]] | None = None
        self._message = ""
        self._own_runs: dict[str, LaunchedRun] = {}
        self._last_traffic = ""

    def compose(self) -> ComposeResult:
        yield from (self._header, self._pages, self._footer, self._entry)

    async def on_mount(self) -> None:
        if self._has_cluster:
            self.run_worker(self._viewer.follow())
        self.set_interval(_PAINT_S, self._tick)
        await self._go([self._jobs, self._jobs.open(*self._profile)] if self._profile else [self._map])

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
        header = frame.header(
            self._config.cluster, self._snapshot, self._tabs, self._trail[0], self._paused, trouble, width
        )
        self._header.fit(
            header if self._has_cluster else frame.header_alone(self._tabs, self._trail[0], width)
        )
        self._footer.fit(frame.footer(self._trail, self._message, width))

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
            if not page.display:
                page.let_go()
        await self._pages.remove_children(left)
        self._viewer.watch(page.watches for page in trail if page.watches)
        self._tick()
        self._message = _PAUSED * bool(self._paused and self._page.watches)
        # Again once the page knows its size.
        self.call_after_refresh(self._paint)

    async def action_tab(self, index: int) -> None:
        await self._go([self._tabs[index]])

    async def action_open(self) -> None:
        target = self._page.target()
        if (page := self._page_for(target) if target else self._page.child()) is not None:
            await self._go([*self._trail, page])

    async def action_help(self) -> None:
        await self._go(self._trail[:-1] if isinstance(self._page, HelpPage) else [*self._trail, HelpPage()])

    async def action_go_back(self) -> None:
        if self._on_answer:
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

    def action_fold(self, levels: int) -> None:
        self._page.fold(levels)
        self._acted()

    def action_next_shade(self) -> None:
        self._page.next_shade()
        self._acted()

    def action_turn(self, steps: int) -> None:
        self._page.turn(steps)
        self._acted()

    def action_question(self, key: str) -> None:
        async def outcome(question: Question, answer: str) -> str:
            if isinstance(result := await question.on_answer(answer), str):
                return result
            await self._go([*self._trail, result])
            return ""

        if question := self._page.question(key):
            self._ask(
                *question[:2], lambda answer: self._in_background(outcome(question, answer), "Reading…")
            )

    async def action_node(self) -> None:
        await self._open_about_node(NodePage)

    async def action_inside(self) -> None:
        await self._open_about_node(AffinityPage)

    async def action_history(self) -> None:
        await self._open_about_node(functools.partial(HistoryPage, self._config))

    async def _open_about_node(self, page_of: Callable[[str], Page]) -> None:
        name = self._page.suspect()
        if name == "":
            self._acted(_NOT_PLACED)
        name = name or (target.node if (target := self._page.target()) else None)
        if name and type(page := page_of(name)) is not type(self._page):
            await self._go([*self._trail, page])

    def action_pause(self) -> None:
        self._paused = not self._paused
        self._tick()

    def action_filter(self) -> None:
        if self._page.FILTERS:
            self._ask(_FILTER, self._page.filter.text)

    def action_jump(self) -> None:
        self._ask(_JUMP, on_answer=self._jump)

    def action_ack(self) -> None:
        # The fault is fixed now, since the list may move under the cursor while the user types.
        if fault := self._page.fault():
            prompt = f"ack {_name(fault)}, time and note: "
            self._ask(prompt, "24h ", lambda answer: self._in_background(self._ack(fault, answer)))

    def action_clear(self) -> None:
        if fault := self._page.fault():
            prompt = f"clear {_name(fault)}? y/n: "
            self._ask(prompt, on_answer=lambda answer: self._in_background(self._clear(fault, answer)))

    def action_mark(self) -> None:
        self._page.mark()
        self._acted()

    def action_run(self) -> None:
        nodes = (self._snapshot.nodes[name] for name in self._snapshot.names)
        idle = [node.name for node in nodes if node.live and not node.jobs and not node.drain][:8]
        suggestion = self._last_traffic or f"uniform-random {hostlist.compress(idle)} 30s" * (len(idle) > 1)
        self._ask("run PATTERN|FILE NODES [TIME]: ", suggestion, lambda request: self._plan(request, False))

    def action_check(self) -> None:
        if (name := self._page.suspect()) == "":
            self._acted(_NOT_PLACED)
            return
        target = self._page.target() if self._page is not self._map else None
        name = name or (target and target.node)
        nodes = [name] if name else self._map.to_check()
        suggestion = f"quick {hostlist.ordered(nodes)}"
        self._ask("check PLAN|FILE NODES [TIME]: ", suggestion, lambda request: self._plan(request, True))

    def action_stop(self) -> None:
        running = {identity: own for identity, own in self._own_runs.items() if not own.outcome}
        shown = getattr(self._page, "run_id", None) or next(reversed(running), "")
        if shown in running:
            running[shown].stop()
        self._acted(
            "Stopping…" if shown in running else "Only a run that this view leads can be stopped here."
        )

    async def _plan(self, request: str, checks: bool) -> None:
        from railwatch_tui.views import launcher

        async def confirm() -> str:
            own = await (launcher.of_checks if checks else launcher.of_traffic)(self._config, request)
            self._ask(f"load {own.cost}? y/n: ", on_answer=lambda answer: self._start(own, checks, answer))
            return ""

        self._last_traffic = self._last_traffic if checks else request
        await self._in_background(confirm(), "Finding the nodes…")

    async def _start(self, own: "LaunchedRun", checks: bool, answer: str) -> None:
        async def lead() -> str:
            await own.lead(self._config)
            return (
                ""
                if getattr(self._page, "run_id", "") == own.run.id
                else f"{own.run.title}: {own.outcome[0]}"
            )

        if answer.casefold() not in ("y", "yes"):
            self._acted("Not run.")
            return
        self._own_runs[own.run.id] = own
        self._map.marked = set() if checks else self._map.marked
        await self._go([self._tabs[3]] if checks else [self._tabs[2], RunPage(own.run.id, own)])
        await self._in_background(lead(), "")

    def _page_for(self, target: Target) -> Page:
        if target.run:
            return RunPage(target.run, self._own_runs.get(target.run))
        if target.fault:
            return FaultPage(target)
        return DevicePage(target) if target.device else NodePage(target.node)

    async def _ack(self, fault: Fault, answer: str) -> str:
        from railwatch.rpc import operations

        duration, _, note = answer.partition(" ")
        duration_s = units.parse_duration_s(duration)
        await operations.ack(self._config, fault.node, _handle(fault), clean(note.strip()), duration_s)
        return faults.acked(fault, duration_s)

    async def _clear(self, fault: Fault, answer: str) -> str:
        from railwatch.rpc import operations

        if answer.casefold() not in ("y", "yes"):
            return "Not cleared."
        return faults.cleared(await operations.clear(self._config, fault.node, _handle(fault)))

    async def _in_background(self, call: Awaitable[str], meanwhile: str = "Asking the agent…") -> None:
        async def show_outcome() -> None:
            try:
                self._acted(await call)
            except RailwatchError as error:
                self._acted(str(error))

        self._acted(meanwhile)
        self.run_worker(show_outcome())

    def _ask(
        self, prompt: str, text: str = "", on_answer: Callable[[str], Awaitable[None]] | None = None
    ) -> None:
        """Open the entry line, or with no prompt close it."""
        self._asking, self._on_answer = prompt, on_answer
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
        answer, on_answer = entry.value.strip(), self._on_answer
        self._ask("")
        if on_answer and answer:
            await on_answer(answer)

    async def _jump(self, wanted: str) -> None:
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


def _name(fault: Fault) -> str:
    return clean(f"{fault.code} on {'/'.join(filter(None, (fault.node, fault.device)))}", 44)


def _handle(fault: Fault) -> str:
    """A finding goes by its code, which says whose it is."""
    return f"{fault.device}/{fault.code}" if fault.code in fleet_rules.CODES else fault.id
