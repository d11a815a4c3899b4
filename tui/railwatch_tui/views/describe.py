"""Nodes and faults as lines, for the pages that share them."""

from collections.abc import Sequence

from rich.style import Style

from railwatch.faults.model import Fault, Health
from railwatch.fleet.node import Node
from railwatch.fleet.problems import Problem
from railwatch.fleet.snapshot import Snapshot
from railwatch.readings import SourceState
from railwatch.util import units
from railwatch.util.text import capitalized
from railwatch_tui.text import faults as fault_text
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import wrapped
from railwatch_tui.widgets.style import BAD, BOLD, DIM, PLAIN, UNCERTAIN, WARN, Line

LABEL_WIDTH = 10


def search_words(node: Node) -> list[str]:
    """What a filter can find the node by."""
    faults = (word for fault in node.faults for word in (fault.code, fault.device, fault.summary))
    return [
        node.health,
        "drain" if node.drain else "",
        "maintenance" if node.maintenance else "",
        node.annotations.out,
        node.contact,
        *node.jobs,
        *faults,
    ]


def headline(node: Node) -> Line:
    """Its name, its health and what to do."""
    state = style.health_word(node.health)
    if node.health is Health.UNKNOWN and style.node_glyph(node) is style.IN_MAINTENANCE:
        state = "MAINTENANCE", style.HEADING
    line = [(f"{node.name}  ", BOLD), state]
    if advice := fault_text.advice(node):
        line.append((f"  {advice}", BAD if node.drain else PLAIN))
    return line


def caveats(node: Node, snapshot: Snapshot, width: int, with_drain: bool = True) -> list[Line]:
    """Its maintenance and its drain, why it is unknown, and its agent's notices."""
    lines: list[Line] = []
    if maintenance := fault_text.maintenance(node, snapshot.unix_s):
        lines += wrapped(capitalized(maintenance), width, WARN)
    if with_drain and node.annotations.drain:
        lines += wrapped(f"{terms_of(snapshot.scheduler).label}: {node.annotations.drain}", width, WARN)
    if not node.live:
        why = node.reason
        if node.reported_s is not None:
            why += f"; the last report was {units.ago(snapshot.monotonic_s - node.reported_s)}"
        return lines + wrapped(f"{capitalized(why)}.", width, UNCERTAIN)
    for gap in node.gaps:
        if gap.state is not SourceState.ABSENT:
            lines += wrapped(f"{gap.source}: {gap.detail}", width, UNCERTAIN)
    if node.health is Health.UNKNOWN and not lines:
        lines += wrapped(node.reason, width, UNCERTAIN)
    for notice in node.notices:
        lines += wrapped(notice, width, WARN)
    return lines


def not_found(node: Node, width: int) -> list[Line]:
    """The kinds of hardware that its agent looked for and did not find."""
    absent = "; ".join(gap.detail for gap in node.gaps if gap.state is SourceState.ABSENT)
    return wrapped(f"{capitalized(absent)}.", width, DIM) if absent else []


def marks(fault: Fault, snapshot: Snapshot, is_acked: bool = True) -> str:
    """What goes before a fault's summary in a list. An incident may not be acked though its lead is."""
    held = f"held, {units.left(fault.hold.until_unix_s - snapshot.unix_s)}: " if fault.hold else ""
    return held + ("acked: " if fault.ack and is_acked else "")


def fact(label: str, text: str, width: int, look: Style = PLAIN) -> list[Line]:
    """A labeled paragraph of a card, or nothing if there is no text."""
    return wrapped(text, width, look, label.ljust(LABEL_WIDTH)) if text else []


def fault_facts(
    fault: Fault, snapshot: Snapshot, width: int, problem: Problem | None = None, also: Sequence[Line] = ()
) -> list[Line]:
    """The next step comes first, and the evidence late, since it can be long."""
    lines = fact("next", fault_text.next_step(fault, snapshot.node(fault.node)), width, BOLD)
    for title, text in fault_text.hold_and_ack(fault, snapshot.unix_s):
        lines += fact(title, text, width, WARN)
    for title, text in (*fault_text.effects(fault, snapshot, problem), ("cable", fault_text.cable(fault))):
        lines += fact(title, text, width)
    lines += also
    for index, line in enumerate(fault.evidence):
        lines += fact("" if index else "evidence", line, width)
    lines += fact("clears", fault.clears, width)
    about = f"{fault_text.codes(fault)}, {fault_text.occurrences(fault, snapshot.unix_s)}"
    return lines + fact("code", about, width)


def fault_detail(fault: Fault, snapshot: Snapshot, width: int) -> list[Line]:
    """A fault in full, for a panel whose title does not name it."""
    glyph, color = style.fault_glyph(fault)
    lines: list[Line] = [[(f"{glyph} {fault.severity.upper()}  ", color), (fault_text.place(fault), BOLD)]]
    return lines + fact("summary", fault.summary, width, BOLD) + fault_facts(fault, snapshot, width)


def nothing_yet(snapshot: Snapshot) -> str:
    if not snapshot.connected:
        return "Not connected to the broker, so no nodes are known."
    return "No node has reported yet. Start railwatch-agent on a node, or try `railwatch demo`."
