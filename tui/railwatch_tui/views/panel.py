"""The lines beside the map, about the cell under the cursor."""

from collections import Counter

from railwatch.fleet.node import Node, describe
from railwatch.fleet.snapshot import Snapshot
from railwatch.topology.graph import Group
from railwatch.util import units
from railwatch.util.text import counted
from railwatch_tui.text import faults
from railwatch_tui.views import describe as lines_of
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import cell, widest, wrapped
from railwatch_tui.widgets.style import BOLD, DIM, PLAIN, WARN, Line

_WIDE = 52
_FAULTS_SHOWN = 3


def of_group(group: Group, snapshot: Snapshot, width: int) -> list[Line]:
    counts = Counter(snapshot.node(name).health for name in group.nodes)
    tally = ", ".join(words for health, words in faults.tally(counts) if counts[health])
    return [[(group.name, BOLD)], *wrapped(tally, width), []]


def of_node(node: Node, snapshot: Snapshot, width: int, height: int) -> list[Line]:
    name, health, _, advice = lines_of.verdict(node)
    lines: list[Line] = [[name, health], *([[advice]] if advice[0] else [])]
    if place := snapshot.topology.place_of(node.name):
        lines += wrapped(" › ".join(place), width, DIM)
    lines += [[], *lines_of.blind_spots(node, snapshot, width), *lines_of.surroundings(node, snapshot, width)]
    for index, fault in enumerate(node.faults[:_FAULTS_SHOWN]):
        glyph, colour = style.fault_glyph(fault)
        lines += wrapped(f"{glyph} {describe(fault)}", width, colour)
        lines += wrapped(faults.occurrences(fault, snapshot.unix_s), width, DIM, "  ")
        for title, text in faults.standing(fault, snapshot.unix_s):
            lines += wrapped(f"{title} {text}", width, WARN, "  ")
        if index == 0 and not fault.hold:
            lines += wrapped(fault.next_step, width, PLAIN, "  ")
            lines += wrapped(cable, width, PLAIN, "  ") if (cable := faults.cable(fault)) else []
    if (more := len(node.faults) - _FAULTS_SHOWN) > 0:
        lines.append([(f"and {counted(more, 'more fault')}", DIM)])
    lines += wrapped(cost, width, WARN, "costs ") if (cost := snapshot.impact(node.name)) else []
    lines += [[]] if lines[-1] else []
    for kind in dict.fromkeys(device.kind for device in node.devices):
        glyphs = [style.HEALTH[device.health] for device in node.devices if device.kind is kind]
        lines.append([(cell(kind or "other", 10), DIM), *glyphs])
    if node.jobs:
        lines.append([("runs      ", DIM), (", ".join(node.jobs), PLAIN)])
    if node.hottest_c is not None:
        lines.append([("hottest   ", DIM), (units.whole(node.hottest_c, " °C"), PLAIN)])
    if node.traffic.tx_bytes_per_s is not None:
        sent, received = map(units.bit_rate, node.traffic[:2])
        lines += [[("sent      ", DIM), (sent, PLAIN)], [("received  ", DIM), (received, PLAIN)]]
    lines += lines_of.not_found(node, width)
    if width >= _WIDE and len(lines) + len(node.devices) < height:
        id_width = widest((device.id for device in node.devices), 6, 16)
        lines.append([])
        for device in node.devices:
            state = f" {cell(device.id, id_width)}{faults.device_state(device)}"
            lines.append([style.HEALTH[device.health], (state, PLAIN)])
    return lines
