"""The side panel: what is under the cursor, with what is wrong and the next step first."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rich.style import Style

from railwatch.faults.model import Health, Severity
from railwatch.fleet.node import DeviceSummary, Node, describe
from railwatch.fleet.problems import Effect, Problem
from railwatch.fleet.snapshot import Snapshot
from railwatch.readings import ACCELERATORS, Kind
from railwatch.topology.graph import Group
from railwatch.util import units
from railwatch.util.text import counted
from railwatch_tui.text import faults
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.views import describe as lines_of
from railwatch_tui.views import problems
from railwatch_tui.views.device_table import PORTS_TITLE, capacity, device_name, device_tables
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import cell, fitted, short_place, spread, widest, wrapped
from railwatch_tui.widgets.meters import meter
from railwatch_tui.widgets.style import BAD, BOLD, DIM, HEADING, PLAIN, WARN, Line

_LABEL_WIDTH = 7
_OTHER_FAULTS_SHOWN = 3
_RATE_WIDTH = len(" 40.5 Gb/s")


class Card(NamedTuple):
    title: str | Line
    lines: list[Line]
    note: str | Line = ""

    def within(self, width: int, height: int) -> "Card":
        """If it is cut, its last line says so. Enter opens the whole."""
        return self._replace(lines=_clipped(self.lines, width, height))


def labeled(label: str, text: str, width: int, color: Style = PLAIN) -> list[Line]:
    return wrapped(text, width, color, label.ljust(_LABEL_WIDTH)) if text else []


def of_problem(problem: Problem, snapshot: Snapshot, width: int, height: int) -> Card:
    """For a problem that is no single node's."""
    lines = [*_headline(problem, problem.title, width, height), *_what_to_do(problem, snapshot, width)]
    if problem.lead:
        lines += labeled("nodes", faults.affects(problem.lead, snapshot), width)
    return Card(problem.subject, lines)


def of_node(node: Node, snapshot: Snapshot, width: int, height: int, group: Group | None = None) -> Card:
    """`group` is the cell that the node stands for."""
    lines = trouble(node, snapshot, width, height)
    if group:
        counts = Counter(snapshot.node(name).health for name in group.nodes)
        tally = ", ".join(words for health, words in faults.tally(counts) if counts[health])
        lines += labeled("cell", f"{group.name}: {tally}", width)
    lines += whereabouts(node, snapshot, width)
    if len(lines) < height:
        lines += devices(node, width, height - len(lines))
    return Card(title_of(node), lines, advice_of(node))


def title_of(node: Node) -> Line:
    return [(f"{node.name}  ", BOLD), style.health_word(node.health)]


def advice_of(node: Node) -> Line:
    advice = faults.advice(node)
    return [(advice, BAD if node.drain else PLAIN)] if advice else []


def trouble(node: Node, snapshot: Snapshot, width: int, height: int) -> list[Line]:
    """Its problem and the next step, its other faults, and what else keeps it from its work."""
    lines: list[Line] = []
    problem = snapshot.problem_of(node.name)
    lead = problem.lead if problem and problem.effect is not Effect.OUT else None
    if problem:
        lines += _headline(problem, describe(lead) if lead else problem.title, width, height)
        lines += _what_to_do(problem, snapshot, width)
    others = [fault for fault in node.faults if not lead or fault.id != lead.id]
    for fault in others[:_OTHER_FAULTS_SHOWN]:
        glyph, color = style.fault_glyph(fault)
        text = f"{lines_of.marks(fault, snapshot)}{describe(fault)}"
        lines.append([(f"{glyph} ", color), (text, DIM if fault.severity is Severity.INFO else PLAIN)])
    if len(others) > _OTHER_FAULTS_SHOWN:
        lines.append([(f"  and {counted(len(others) - _OTHER_FAULTS_SHOWN, 'more fault')}", DIM)])
    scheduler = terms_of(snapshot.scheduler).label.lower()
    if node.annotations.drain:
        lines += labeled(scheduler, node.annotations.drain, width)
    elif not (problem and problem.effect is Effect.OUT):
        lines += labeled(scheduler, node.annotations.out, width)
    # Of a node that has never reported, the caveat would only repeat the headline.
    if problem and problem.effect is Effect.UNKNOWN and node.reported_s is None:
        return lines
    return lines + lines_of.caveats(node, snapshot, width, with_drain=False)


def _headline(problem: Problem, title: str, width: int, height: int) -> list[Line]:
    """It is cut if it would push the next step out of view."""
    glyph, color = problems.glyph(problem)
    (_, first), *rest = wrapped(title, width, color, "  ")
    return _clipped([[(f"{glyph} ", color), first], *rest], width, max(2, height // 3))


def _clipped(lines: list[Line], width: int, height: int) -> list[Line]:
    if len(lines) <= height or height < 1:
        return lines
    *kept, last = lines[:height]
    return [*kept, fitted([*last, (" …", DIM)], width)]


def _what_to_do(problem: Problem, snapshot: Snapshot, width: int) -> list[Line]:
    lead = problem.lead
    lines: list[Line] = []
    if not (lead and lead.hold):
        lines += labeled("next", problem.next_step, width)
    if lead:
        for title, text in faults.hold_and_ack(lead, snapshot.unix_s):
            lines += labeled(title, text, width, WARN)
    capacity = snapshot.impact(problem.subject) if problem.node else ""
    lines += labeled("impact", "; ".join(filter(None, (problem.impact, capacity))), width)
    if lead:
        lines += labeled("cable", faults.cable(lead), width)
        lines += labeled("when", faults.occurrences(lead, snapshot.unix_s), width, DIM)
    return lines


def whereabouts(node: Node, snapshot: Snapshot, width: int) -> list[Line]:
    """Its jobs, its place, and the faults of the fabric above it."""
    lines = labeled("jobs", ", ".join(node.jobs), width)
    lines += labeled("place", snapshot.topology.place_text(node.name), width, DIM)
    if node.name in snapshot.behind_faults:
        shared = snapshot.shared_faults([node.name])
        more = f" and {len(shared) - 1} more" if len(shared) > 1 else ""
        part = short_place(shared[0].device, width // 3 if more else width)
        lines += labeled("behind", f"a fault of {part}{more}", width)
    return lines


def devices(node: Node, width: int, height: int) -> list[Line]:
    """As tables if they fit. Otherwise a cell for each device, and the node's main readings."""
    if not node.live:
        return []
    lines: list[Line] = []
    overview = _overview(node)
    accelerators = sum(each.kind in ACCELERATORS for each in node.devices)
    if height >= (accelerators or len(node.devices)) + 3:
        for table in device_tables(node, width):
            rows = [table.heading, *(row for _, row in table.rows)]
            if len(lines) + len(rows) >= height and table.title == PORTS_TITLE:
                rows = _ports_in_pairs([device for device, _ in table.rows], width)
            if len(lines) + len(rows) >= height:
                break
            lines += [[], *rows]
            for device, _ in table.rows:
                overview.pop(device.kind or "other", None)
    return [*lines, *overview.values()][:height]


def _ports_in_pairs(ports: Sequence[DeviceSummary], width: int) -> list[Line]:
    """In half the height of their table: what each sends."""
    half = (width - 2) // 2
    name_width = widest((port.id for port in ports), 0, half // 2) + 1

    def brief(port: DeviceSummary) -> Line:
        name = fitted(device_name(port), name_width)
        sent = port.tx_bytes_per_s
        if sent is None or port.health is Health.UNHEALTHY:
            return fitted([*name, (port.note or port.health, style.HEALTH[port.health][1])], half)
        most = capacity(port, "tx_bytes_per_s")
        room = half - name_width - _RATE_WIDTH
        gauge = meter(sent / most, room) if most and room > 1 else []
        return spread([*name, *gauge], [(units.bit_rate(sent), PLAIN)], half)

    rows = -(-len(ports) // 2)
    cells = [*map(brief, ports), []]
    pairs = zip(cells[:rows], cells[rows:], strict=False)
    heading = spread([("  PORT", HEADING)], [("SENT", HEADING)], half)
    return [[*left, ("  ", PLAIN), *right] for left, right in ((heading, heading), *pairs)]


def _overview(node: Node) -> dict[str, Line]:
    """By kind of device."""
    found: dict[str, Line] = {}
    for device in node.devices:
        kind = device.kind or "other"
        label = cell("nic" if device.kind is Kind.ETHERNET else kind, _LABEL_WIDTH)
        found.setdefault(kind, [(label, DIM)]).append(style.HEALTH[device.health])
    for kind, line in found.items():
        if kind in ACCELERATORS and node.utilisation_percent is not None:
            line.append((f"  {node.utilisation_percent:.0f}% busy", PLAIN))
            line.append(("" if node.hottest_c is None else f"  {node.hottest_c:.0f} °C", PLAIN))
        elif kind == Kind.RDMA and node.traffic.tx_bytes_per_s is not None:
            line.append((f"  {units.bit_rate(node.traffic.tx_bytes_per_s)} sent", PLAIN))
    return found
