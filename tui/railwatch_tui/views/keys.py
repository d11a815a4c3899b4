"""Every key of the live view. The bindings, the footer's hints and the help page all come from here.

One key means one thing on every page. A key is bound only if `HELP` lists it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from textual.binding import Binding


class Key(NamedTuple):
    """A key, or a few that belong together, such as the two that collapse and expand."""

    # As the footer and the help page spell it.
    label: str
    # What the footer says that it does.
    hint: str
    # By Textual's key names, the app's action. "page('NAME', [ARGUMENTS])" calls the page's method.
    actions: Mapping[str, str]
    # It also acts while the user is typing at the prompt.
    priority: bool = False

    def with_hint(self, hint: str) -> "Key":
        """For a page that can say more exactly what the key does there."""
        return self._replace(hint=hint)


_TO_THE_END = 1_000_000

MOVE = Key(
    "arrows h j k l",
    "move",
    {
        "up,k": "page('move', [-1])",
        "down,j": "page('move', [1])",
        "left,h": "page('move', [0, -1])",
        "right,l": "page('move', [0, 1])",
        "pageup": "page('move_by_screens', [-1])",
        "pagedown": "page('move_by_screens', [1])",
        "home,g": f"page('move', [-{_TO_THE_END}])",
        "end,G": f"page('move', [{_TO_THE_END}])",
    },
)
OPEN = Key("enter", "open", {"enter": "open"})
BACK = Key("esc", "back", {"escape": "go_back"})
NEXT_PROBLEM = Key("n", "next problem", {"n": "page('next_problem')"})
ACK = Key("a", "ack", {"a": "ack"})
CLEAR = Key("x", "clear", {"x": "clear"})
COLLAPSE = Key(
    "- +", "collapse/expand", {"minus": "page('collapse', [1])", "plus,equals_sign": "page('collapse', [-1])"}
)
SHADE = Key("m", "color", {"m": "page('next_shade')"})
AFFINITY = Key("i", "wiring", {"i": "affinity"})
HISTORY = Key("H", "history", {"H": "history"})
MARK = Key("space", "mark", {"space": "page('mark')"})
CHECK = Key("c", "check", {"c": "check"})
RUN = Key("r", "run", {"r": "run"})
STOP = Key("s", "stop", {"s": "stop"})
SWITCH = Key("tab", "next part", {"tab": "page('switch')"}, priority=True)
PROFILE = Key("o", "open a profile", {"o": "question('o')"})
NODE = Key("N", "node", {"N": "node"})
STEP = Key(
    "[ ]", "step", {"left_square_bracket": "page('turn', [-1])", "right_square_bracket": "page('turn', [1])"}
)
BASELINE = Key("b", "baseline", {"b": "question('b')"})
STRATEGY = Key("S", "strategy", {"S": "question('S')"})
EXPERTS = Key("e", "import experts", {"e": "question('e')"})
FILTER = Key("/", "filter", {"slash": "filter"})
JUMP = Key(":", "jump", {"colon": "jump"})
PAUSE = Key("p", "pause", {"p": "pause"})
THEME = Key("t", "theme", {"t": "toggle_dark"})
SHOW_HELP = Key("?", "help", {"question_mark": "help"})
QUIT = Key("q", "quit", {"q": "quit"})
INTERRUPT = Key("ctrl+c", "quit", {"ctrl+c": "quit"}, priority=True)

# The help page's lines, after the one for the tabs. Each fits in 63 columns.
HELP: tuple[tuple[tuple[Key, ...], str], ...] = (
    ((MOVE,), "move; PgUp and PgDn move a page; g and G go to the top and end"),
    ((OPEN,), "open the node, device, fault, job or run under the cursor"),
    ((BACK,), "clear the filter, or go back if there is none"),
    ((NEXT_PROBLEM,), "go to the next problem"),
    ((FILTER,), "filter by words or hostlist; ! excludes, as in: xid !node[1-8]"),
    ((JUMP,), "jump to a node by name"),
    ((PAUSE, THEME), "pause the screen; switch between the light and dark themes"),
    ((SHOW_HELP,), "show or close this page"),
    ((QUIT, INTERRUPT), "quit"),
    ((ACK,), "ack the fault: silence it for a time, with a note"),
    ((CLEAR,), "clear the fault, after a repair"),
    ((AFFINITY,), "show the node's wiring: accelerators, NICs and their cables"),
    ((HISTORY,), "show the node's past faults, checks and drains"),
    ((CHECK,), "run a health check on the node, the row or the marked nodes"),
    ((RUN, STOP), "run a traffic pattern; stop a traffic run or a check"),
    ((MARK,), "Topology: mark a node or a group for a check"),
    ((COLLAPSE,), "Topology, a profile's grid: collapse by one level; expand"),
    ((SHADE,), "Topology: color by temperature, utilization, traffic or job"),
    ((SWITCH,), "Topology: group by block or by switch. Traffic: nodes or runs"),
    ((PROFILE, NODE), "Jobs: open a profiler's traces; go to the rank's node"),
    ((SWITCH, SHADE), "Profile: show the next part; the next metric or sort order"),
    ((STEP,), "Profile: show the previous or the next step, or version"),
    ((BASELINE, STRATEGY), "Profile: compare with a baseline; set the parallel strategy"),
    ((EXPERTS,), "Profile: import the load of MoE experts"),
)


def bindings() -> list[Binding]:
    """Those of the table, and a digit for each tab that there could be."""
    by_name = {
        names: Binding(names, action, priority=key.priority)
        for keys, _ in HELP
        for key in keys
        for names, action in key.actions.items()
    }
    tabs = [Binding(str(index + 1), f"tab({index})") for index in range(9)]
    return [*tabs, *by_name.values()]
