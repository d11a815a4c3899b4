"""The keys and the glyphs."""

from textual.app import ComposeResult

from railwatch.faults.model import Health
from railwatch.fleet.snapshot import Snapshot
from railwatch_tui.views.page import Page
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import Lines, cell
from railwatch_tui.widgets.style import GOOD, KEY, PLAIN, WARN, Line, Span

_KEYS = (
    ("1 2 3 4 5", "Topology, Faults, Traffic, Checks, Jobs"),
    ("arrows h j k l", "move; PgUp and PgDn by a page, g and G to the ends"),
    ("enter", "open the node, device or fault"),
    ("esc", "clear the filter, or else go back"),
    ("n", "the next problem"),
    ("a  x", "ack the fault, with a time and a note; clear it after a repair"),
    ("-  +", "Topology: fold the map by a level, and unfold it"),
    ("m", "Topology: colour by health, temperature, use, traffic or job"),
    ("i  H", "a node's inside: accelerators, NICs and cables; its history"),
    ("space  c", "Topology: mark a node or a group; check those, or the block"),
    ("r  s", "run a traffic pattern; stop a run or a check"),
    ("tab", "Topology: by block or by switch. Traffic: nodes, or runs"),
    ("o  N", "Jobs: open a profile; go to a rank's node"),
    ("tab  m  [ ]", "a profile: its next part; its next measure; another step"),
    ("b  S  e", "a profile: its baseline; its strategy; import experts"),
    ("/", "filter by words, !word or a hostlist: xid !node[1-8]"),
    (":", "jump to a node by name"),
    ("p  t", "pause the screen; light or dark"),
    ("?", "this page"),
    ("q ctrl+c", "quit"),
)
_GLYPHS: tuple[tuple[Span, str], ...] = (
    (style.HEALTH[Health.HEALTHY], "healthy"),
    (style.HEALTH[Health.DEGRADED], "degraded: keep running, look soon"),
    (style.HEALTH[Health.UNHEALTHY], "unhealthy: drain"),
    (style.HEALTH[Health.UNKNOWN], "unknown: silent, or something on it cannot be read"),
    (style.AWAITED, "unknown until its next heartbeat is heard"),
    (("m  h", WARN), "a node in maintenance; a fault that is held for a job"),
    (("d  s", WARN), "drained or down in Slurm; behind a faulty switch or link"),
    (("▁▄█", GOOD), "what a rail sends, as a share of its rate"),
    (("e", WARN), "a rail with errors in the last five minutes"),
)


class HelpPage(Page):
    FILTERS = False

    def __init__(self) -> None:
        super().__init__("help")

    def compose(self) -> ComposeResult:
        yield Lines("text")

    def paint(self, snapshot: Snapshot) -> None:
        keys: list[Line] = [[(cell(key, 16), KEY), (meaning, PLAIN)] for key, meaning in _KEYS]
        glyphs: list[Line] = [
            [(cell(glyph, 16), look), (meaning, PLAIN)] for (glyph, look), meaning in _GLYPHS
        ]
        self.lines("text").show_all([*keys, [], *glyphs])

    def move(self, rows: int, columns: int = 0) -> None:
        self.lines("text").scroll_relative(y=rows, animate=False)
