"""Every key of the live view. The bindings, the footer, the help page and the palette all come from here.

One key means one thing on every page. To declare a `Key` here with a section is all that it takes to bind it.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from textual.binding import Binding


class Section(StrEnum):
    """A panel of the help page."""

    MOVING = "Getting around"
    REPAIR = "Faults and repair"
    INSPECT = "Inspect and test"
    ARRANGE = "Maps and tables"
    PROFILE = "Jobs and profiles"
    VIEW = "The live view"


class Key(NamedTuple):
    """A key, or a few that belong together, such as the two that collapse and expand."""

    # As the footer and the help page spell it.
    label: str
    # What the footer says that it does.
    hint: str
    # By Textual's key names, the app's action. "page('NAME', [ARGUMENTS])" calls the page's method.
    actions: Mapping[str, str]
    section: Section | None = None
    # For the help page and the palette.
    meaning: str = ""
    # For a key with several actions, the palette's title for each. Without these, the palette leaves it out.
    titles: tuple[str, ...] = ()
    # It also acts while the user is typing at the prompt.
    priority: bool = False

    def with_hint(self, hint: str) -> "Key":
        """For a page that can say more exactly what the key does there."""
        return self._replace(hint=hint)

    def is_disabled(self, is_read_only: bool) -> bool:
        return is_read_only and self in ACTING

    def explained(self, is_read_only: bool) -> str:
        return f"{self.meaning} (disabled: read-only)" if self.is_disabled(is_read_only) else self.meaning


_TO_THE_END = 1_000_000

MOVE = Key(
    "arrows",
    "move",
    {
        "up,k": "page('move', [-1])",
        "down,j": "page('move', [1])",
        "left,h": "page('move', [0, -1])",
        "right,l": "page('move', [0, 1])",
    },
    Section.MOVING,
    "Move, or use h j k l",
)
MOVE_FAR = Key(
    "g G",
    "top/end",
    {
        "home,g": f"page('move', [-{_TO_THE_END}])",
        "end,G": f"page('move', [{_TO_THE_END}])",
        "pageup": "page('move_by_screens', [-1])",
        "pagedown": "page('move_by_screens', [1])",
    },
    Section.MOVING,
    "Go to the top or the end; PgUp and PgDn move a page",
)
OPEN = Key("enter", "open", {"enter": "open"}, Section.MOVING, "Open what is under the cursor")
BACK = Key(
    "esc", "back", {"escape": "go_back"}, Section.MOVING, "Clear the filter or the marks, or else go back"
)
NEXT_PROBLEM = Key(
    "n", "next problem", {"n": "page('next_problem')"}, Section.MOVING, "Go to the next problem"
)
FILTER = Key(
    "/", "filter", {"slash": "filter"}, Section.MOVING, "Filter by words or hostlist, as in: xid !node[1-8]"
)
JUMP = Key(":", "jump", {"colon": "jump"}, Section.MOVING, "Jump to a node or a switch by name")

ACK = Key("a", "ack", {"a": "ack"}, Section.REPAIR, "Ack the fault: silence it for a time, with a note")
CLEAR = Key("x", "clear", {"x": "clear"}, Section.REPAIR, "Clear the fault, after a repair")
DRAIN = Key("D", "drain", {"D": "repair('drain')"}, Section.REPAIR, "Drain the node, with a reason")
EVIDENCE = Key(
    "E", "evidence", {"E": "repair('evidence')"}, Section.REPAIR, "Save the node's evidence, for an RMA"
)
MAINTENANCE = Key(
    "M", "maintenance", {"M": "repair('maintenance')"}, Section.REPAIR, "Start or end the node's maintenance"
)
REBOOT = Key(
    "B", "reboot", {"B": "repair('reboot')"}, Section.REPAIR, "In a demo: reboot or repair a node or a link"
)
RETURN = Key(
    "R", "return", {"R": "repair('return_to_service')"}, Section.REPAIR, "Return the node to service"
)

AFFINITY = Key("i", "wiring", {"i": "affinity"}, Section.INSPECT, "Show the node's wiring and cables")
HISTORY = Key("H", "history", {"H": "history"}, Section.INSPECT, "Show the node's history")
CHECK = Key("c", "check", {"c": "check"}, Section.INSPECT, "Run a health check on the selected nodes")
RUN = Key("r", "run", {"r": "run"}, Section.INSPECT, "Run a traffic pattern")
STOP = Key("s", "stop", {"s": "stop"}, Section.INSPECT, "Stop a traffic run or a check")

SWITCH = Key(
    "tab",
    "next part",
    {"tab": "page('switch')"},
    Section.ARRANGE,
    "Show the next grouping, list or part",
    priority=True,
)
FABRIC = Key(
    "f", "fabric/nodes", {"f": "page('next_panel')"}, Section.ARRANGE, "Move between the fabric and the nodes"
)
SHADE = Key("m", "color", {"m": "page('next_shade')"}, Section.ARRANGE, "Color or sort by the next measure")
INVERT = Key("I", "invert", {"I": "page('invert')"}, Section.ARRANGE, "Invert the order of a table")
MARK = Key(
    "space", "mark", {"space": "page('mark')"}, Section.ARRANGE, "Mark a node or a group, to act on many"
)
COLLAPSE = Key(
    "- +",
    "collapse/expand",
    {"minus": "page('collapse', [1])", "plus,equals_sign": "page('collapse', [-1])"},
    Section.ARRANGE,
    "Collapse or expand by one level",
    ("Collapse by one level", "Expand by one level"),
)
STEP = Key(
    "[ ]",
    "step",
    {"left_square_bracket": "page('turn', [-1])", "right_square_bracket": "page('turn', [1])"},
    Section.ARRANGE,
    "Show an earlier or a later period, step or version",
    ("Show an earlier period, step or version", "Show a later period, step or version"),
)

PROFILE = Key("o", "open a profile", {"o": "question('o')"}, Section.PROFILE, "Open a profiler's traces")
NODE = Key("N", "node", {"N": "node"}, Section.PROFILE, "Go to the node of the rank or device")
BASELINE = Key("b", "baseline", {"b": "question('b')"}, Section.PROFILE, "Compare with a baseline profile")
STRATEGY = Key("S", "strategy", {"S": "question('S')"}, Section.PROFILE, "Set the parallel strategy")
EXPERTS = Key(
    "e", "import experts", {"e": "question('e')"}, Section.PROFILE, "Import the load of MoE experts"
)

PAUSE = Key("p", "pause", {"p": "pause"}, Section.VIEW, "Pause or resume the screen")
THEME = Key("t", "theme", {"t": "toggle_dark"}, Section.VIEW, "Switch between the dark and light themes")
PALETTE = Key(
    "ctrl+p", "actions", {"ctrl+p": "command_palette"}, Section.VIEW, "Find any action or node by its name"
)
SHOW_HELP = Key("?", "help", {"question_mark": "help"}, Section.VIEW, "Show or close the help")
QUIT = Key("q", "quit", {"q": "quit"}, Section.VIEW, "Quit")
INTERRUPT = Key("ctrl+c", "quit", {"ctrl+c": "quit"}, Section.VIEW, "Quit, even at a prompt", priority=True)

# They act on the cluster, so a viewer's certificate disables them.
ACTING = (ACK, CLEAR, DRAIN, EVIDENCE, MAINTENANCE, REBOOT, RETURN, CHECK, RUN)

# While a dialog is open, it has these keys and the pages have none.
YES = Key("y", "yes", {"y,Y": "answer(True)"})
NO = Key("n", "no", {"n,N,escape,q": "answer(False)"})
IN_DIALOGS = (YES, NO, Key("arrows", "scroll", {"up,k": "scroll(-1)", "down,j": "scroll(1)"}))

# In the order of the help page. Declare a key above this line.
ALL = tuple(key for key in tuple(globals().values()) if isinstance(key, Key) and key.section)


def bound(keys: Iterable[Key]) -> list[Binding]:
    return [
        Binding(names, action, priority=key.priority) for key in keys for names, action in key.actions.items()
    ]


def bindings() -> list[Binding]:
    """Those of every key, and a digit for each tab that there could be."""
    return [*(Binding(str(index + 1), f"tab({index})") for index in range(9)), *bound(ALL)]
