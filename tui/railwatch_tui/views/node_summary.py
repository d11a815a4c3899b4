"""The top of a node's page: how the node is and what to do next, and what and where it is."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from railwatch.faults.model import Fault
from railwatch.faults.parts import serial_of
from railwatch.fleet.node import Node
from railwatch.fleet.node import describe as describe_fault
from railwatch.fleet.problems import next_step
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.readings import Kind
from railwatch.util import units
from railwatch.util.text import counted
from railwatch.v1 import node_pb2
from railwatch.wire import enums
from railwatch_tui.text import readings
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.views import describe, problems
from railwatch_tui.views.node_rows import Row, Section
from railwatch_tui.views.page import Destination
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import cell, fitted, width_of, wrapped
from railwatch_tui.widgets.style import BOLD, DIM, PLAIN, WARN, Line

_LABEL = 8
_FACT_LABEL = 10
_JOBS_SHOWN = 4
_SHARED_SHOWN = 8
_HARDWARE = {
    Kind.GPU: "GPUs",
    Kind.NPU: "NPUs",
    Kind.TPU: "TPUs",
    Kind.RDMA: "RDMA",
    Kind.ETHERNET: "ethernet",
    Kind.HOST: "host",
}


def status_rows(node: Node, snapshot: Snapshot, width: int) -> list[Row]:
    """The worst fault is whole and has its next step. The others follow, in a row each."""
    rows = [*map(Row, describe.caveats(node, snapshot, width, with_drain=False))]
    problem = snapshot.problem_of(node.name)
    step = problem.next_step if problem else ""
    if node.faults:
        worst = node.faults[0]
        first, *rest = fault_lines(worst, describe_fault(worst), snapshot, width)
        rows += [_fault_row(worst, first), *map(Row, rest)]
        if worst.hold:
            step = ""
        elif node.live or worst.drains:
            step = next_step(worst, node)
    extent = problem.extent if problem and problem.node else ""
    impact = "; ".join(filter(None, (extent, snapshot.impact(node.name))))
    rows += map(Row, _labeled((("next", step), ("impact", impact)), width, _LABEL))
    for fault in node.faults[1:]:
        rows.append(_fault_row(fault, _one_line(fault, describe_fault(fault), snapshot, width)))
    if not rows:
        rows.append(Row([style.node_glyph(node), (" No faults on this node.", PLAIN)]))
    return rows


def shared_rows(node: Node, snapshot: Snapshot, width: int) -> list[Row]:
    """The problems of switches, links and shared causes that affect the node, worst first."""
    shared = (each for each in snapshot.problems if not each.node and node.name in each.nodes)
    return [
        Row(
            _one_line(each.lead, f"{each.place}: {each.title}", snapshot, width),
            ("shared", each.key),
            problems.destination(each),
            is_problem=True,
            fault=each.lead,
        )
        for each in itertools.islice(shared if snapshot.shared else (), _SHARED_SHOWN)
        if each.lead
    ]


def _one_line(fault: Fault, text: str, snapshot: Snapshot, width: int) -> Line:
    first, *rest = fault_lines(fault, text, snapshot, width)
    if not rest:
        return first
    return fitted([first[0], (describe.marks(fault, snapshot) + text, first[1][1])], width)


def fault_lines(fault: Fault, text: str, snapshot: Snapshot, width: int) -> list[Line]:
    """With its age, if the last line has room for it."""
    glyph, color = style.fault_glyph(fault)
    lines = wrapped(describe.marks(fault, snapshot) + text, width, color, "  ")
    lines[0][0] = (f"{glyph} ", color)
    age = f"  {units.ago(snapshot.unix_s - fault.first_seen_unix_s)}"
    if fault.count > 1:
        age += f", {fault.count:,} times"
    if width_of(lines[-1]) + len(age) <= width:
        lines[-1].append((age, DIM))
    return lines


def _fault_row(fault: Fault, line: Line) -> Row:
    return Row(line, ("fault", fault.id), Destination(fault.node, fault=fault.id), fault.device, True, fault)


def headline(node: Node, width: int) -> Line:
    """The node's totals follow, as far as they fit."""
    line = describe.headline(node)
    totals = (
        (node.utilisation_percent, "utilisation_percent", "busy"),
        (node.power_w, "power_w", ""),
        (node.hottest_c, "temperature_c", "hottest"),
        (node.traffic.tx_bytes_per_s, "tx_bytes_per_s", "sent"),
    )
    for value, reading, word in totals:
        if value is not None:
            total = [(f"   {units.reading(reading, value)}", BOLD), (f" {word}".rstrip(), DIM)]
            if width_of([*line, *total]) <= width:
                line += total
    return line


def work_lines(node: Node, snapshot: Snapshot, width: int, label_width: int = _LABEL) -> list[Line]:
    """Its jobs, and what the scheduler says of it."""
    jobs = node.jobs[:_JOBS_SHOWN]
    if len(node.jobs) > _JOBS_SHOWN:
        jobs.append(f"and {len(node.jobs) - _JOBS_SHOWN} more")
    lines = list(_labeled([("job" if len(jobs) == 1 else "jobs", ", ".join(jobs))], width, label_width))
    notes = node.annotations
    if said := "; ".join(filter(None, (notes.out or notes.scheduler_state, notes.drain))):
        label = cell(terms_of(snapshot.scheduler).label, label_width)
        lines += wrapped(said, width, WARN if notes.out else PLAIN, label)
    return lines


def about_lines(node: Node, detail: Detail, snapshot: Snapshot, width: int) -> list[Line]:
    place = _labeled([("place", snapshot.topology.place_text(node.name))], width, _FACT_LABEL)
    return [*work_lines(node, snapshot, width, _FACT_LABEL), *place, *_hardware_lines(node, detail, width)]


def hardware_section(node: Node, detail: Detail, width: int) -> Section:
    """For a screen that is too narrow for `about_lines`."""
    lines = _hardware_lines(node, detail, width - 2)
    rows = [Row([("  ", PLAIN), *line], ("hardware", y)) for y, line in enumerate(lines)]
    return Section("Hardware", [], rows)


def _hardware_lines(node: Node, detail: Detail, width: int) -> list[Line]:
    facts = list(_hardware(detail))
    if detail.inventory:
        versions = sorted(
            detail.inventory.versions.items(), key=lambda item: (item[0] == "railwatch", item[0])
        )
        named = (f"{readings.title(name)} {version}" for name, version in versions)
        facts.append(("versions", ", ".join(named)))
    else:
        facts.append(("hardware", "waiting for the node's inventory" if node.live else "not known"))
    return [*_labeled(facts, width, _FACT_LABEL), *describe.not_found(node, width)]


def _hardware(detail: Detail) -> Iterator[tuple[str, str]]:
    """For each kind of device, how many there are of each model."""
    if not detail.inventory:
        return
    devices = detail.inventory.devices
    for kind, label in _HARDWARE.items():
        own = [each for each in devices if enums.KIND.from_wire.get(each.kind) is kind]
        if kind is Kind.HOST:
            yield label, "; ".join(_host(each, detail) for each in own)
        else:
            yield label, _models(each.info.get("model") or each.info.get("driver", "") for each in own)
    yield "drives", _models(part.model for part in detail.inventory.drives.values())


def _models(models: Iterable[str]) -> str:
    counts = Counter(models).most_common()
    return ", ".join(f"{count} x {model}" if model else counted(count, "device") for model, count in counts)


def _host(host: node_pb2.DeviceIdentity, detail: Detail) -> str:
    values = detail.readings[host.id].values if host.id in detail.readings else {}
    parts = [host.info.get("model", "")]
    if "cpu_cores" in values:
        parts.append(f"{units.reading('cpu_cores', values['cpu_cores'])} cores")
    if serial := serial_of(host.info):
        parts.append(f"serial {serial}")
    return ", ".join(filter(None, parts))


def _labeled(facts: Iterable[tuple[str, str]], width: int, label_width: int) -> Iterator[Line]:
    for label, text in facts:
        if text:
            yield from wrapped(text, width, PLAIN, cell(label, label_width))
