"""The columns of the Nodes view: what each shows of a node or an accelerator, and what it sorts by."""

from collections.abc import Callable
from typing import NamedTuple

from railwatch.faults.model import HEALTH_RANK, Health
from railwatch.fleet.availability import is_awaited
from railwatch.fleet.node import Node, describe
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs.running import may_hide_accelerators
from railwatch.util.text import clean
from railwatch.v1 import node_pb2
from railwatch.wire import enums
from railwatch.wire.decoding import number
from railwatch_tui.views.map.shades import healthy_cell
from railwatch_tui.views.table import NOT_APPLICABLE, Field, meter_field, number_field, rate_field, text_field
from railwatch_tui.widgets import style
from railwatch_tui.widgets.columns import Column
from railwatch_tui.widgets.style import ACCENT, BOLD, DIM, PLAIN, WARN, Line, Span

_GIB = 1 << 30
_LONGEST_NAME = 32
_PROBLEM_WIDTH = 24
# The names of the fields that the two tables start sorted by.
IMPACT = "impact"
DEVICE_HEALTH = "health"


class Item(NamedTuple):
    """What a row is about."""

    snapshot: Snapshot
    node: Node
    # Unset in the table of nodes.
    device: node_pb2.DeviceBrief = node_pb2.DeviceBrief()


class Shape(NamedTuple):
    """What decides the columns."""

    name_width: int = 6
    # Such as GPU.
    noun: str = "GPU"
    most_accelerators: int = 0
    job_width: int = 0
    has_problems: bool = False

    def including(self, node: Node) -> "Shape":
        shape = self
        if self.name_width < len(node.name) and self.name_width < _LONGEST_NAME:
            shape = shape._replace(name_width=min(len(node.name), _LONGEST_NAME))
        # To count them is slow, and most nodes have too few devices to hold more.
        if len(node.status.devices) > self.most_accelerators:
            found = accelerators_of(node)
            if len(found) > self.most_accelerators:
                noun = enums.KIND.from_wire[found[0].kind].upper()
                shape = shape._replace(noun=noun, most_accelerators=len(found))
        return shape


def accelerators_of(node: Node) -> list[node_pb2.DeviceBrief]:
    return [each for each in node.status.devices if each.kind in enums.ACCELERATOR_KINDS]


def accelerator_cells(node: Node) -> Line:
    """A cell for each, as on the map: its load, or its glyph if it is not healthy."""
    cells = []
    for device in accelerators_of(node):
        health = _device_health(node, device)
        busy_percent = number(device, "utilisation_percent")
        cells.append(healthy_cell(busy_percent) if health is Health.HEALTHY else style.HEALTH[health])
    return cells


def state_of(snapshot: Snapshot, node: Node) -> Span:
    """Its health in a word, unless there is a better word for why that is unknown."""
    if node.is_in_maintenance:
        return "maint.", DIM
    if is_awaited(node, snapshot.settled):
        return "waiting", DIM
    return node.health, style.HEALTH[node.health][1]


def device_state(item: Item) -> Span:
    if not item.node.live:
        return state_of(item.snapshot, item.node)
    health = _device_health(item.node, item.device)
    return health, style.HEALTH[health][1]


def has_problem(item: Item, of_devices: bool) -> bool:
    name = item.node.name
    if name not in item.snapshot.notable or not item.snapshot.problem_of(name):
        return False
    return not of_devices or _device_health(item.node, item.device) is not Health.HEALTHY


def node_words(item: Item) -> list[str]:
    """What a filter can match."""
    node = item.node
    words = [state_of(item.snapshot, node)[0], *_shared_words(item)]
    if node.is_notable:
        words += (
            "maintenance" if node.maintenance else "",
            _node_problem(item),
            node.annotations.out,
            *(fault.code for fault in node.faults),
        )
    return words


def device_words(item: Item) -> list[str]:
    device = item.device
    words = [f"{item.node.name}/{device.id}", device_state(item)[0], *_shared_words(item)]
    if item.node.is_notable:
        codes = (fault.code for fault in item.node.faults if fault.device == device.id)
        words += (_device_problem(item), *codes)
    return words


def _shared_words(item: Item) -> list[str]:
    node = item.node
    return [node.annotations.scheduler_state, *item.snapshot.topology.place_of(node.name), *node.jobs]


def _device_health(node: Node, device: node_pb2.DeviceBrief) -> Health:
    return enums.HEALTH.from_wire.get(device.health, Health.UNKNOWN) if node.live else Health.UNKNOWN


def problem_text(item: Item, of_devices: bool) -> str:
    return _device_problem(item) if of_devices else _node_problem(item)


def _node_problem(item: Item) -> str:
    node = item.node
    if not node.is_notable or is_awaited(node, item.snapshot.settled):
        return ""
    problem = item.snapshot.problem_of(node.name)
    if problem is None:
        return node.reason
    if problem.node is None:
        return f"{problem.place}: {problem.title}"
    words = describe(problem.lead) if problem.lead and problem.place != node.name else problem.title
    if problem.ack:
        words += " (acked)"
    # A person's reason for a drain may be all that says why the node is still out.
    if node.annotations.out and not node.annotations.drain and (problem.lead or node.maintenance):
        words += f"; {node.annotations.out}"
    return words


def _device_problem(item: Item) -> str:
    node = item.node
    if not node.live:
        return _node_problem(item)
    fault = next((each for each in node.faults if each.device == item.device.id), None)
    return fault.summary if fault else clean(item.device.note)


def _device_rank(item: Item) -> float:
    """The least healthy first, and among those the one on the worst node."""
    health = _device_health(item.node, item.device)
    rank = 0 if health is Health.HEALTHY else item.snapshot.rank_of(item.node.name)
    return rank - HEALTH_RANK[health] * (len(item.snapshot.problems) + 2)


def scheduler_field_name(snapshot: Snapshot) -> str:
    return f"state in {snapshot.scheduler}"


def _scheduler_cell(item: Item) -> Span:
    annotations = item.node.annotations
    if annotations.out:
        return annotations.scheduler_state or "out", WARN
    return (annotations.scheduler_state, PLAIN) if annotations.scheduler_state else style.UNKNOWN


def _place(item: Item) -> str:
    """Its block, or else its leaf switch."""
    return "".join(item.snapshot.topology.place_of(item.node.name)[-1:])


def job_of(node: Node) -> str:
    jobs = node.known_jobs if node.live else node.annotations.jobs
    if not jobs:
        return ""
    more = f" +{len(jobs) - 1}" if len(jobs) > 1 else ""
    return f"{jobs[0].shown_id}{more} {jobs[0].name}".rstrip()


def _job_fields(shape: Shape, width: int) -> list[Field[Item]]:
    if not shape.job_width:
        return []
    # With no problem to show, the job's name has that room.
    most = width // 6 if shape.has_problems else width // 3
    column = Column("JOB", max(4, min(shape.job_width, most)), spare=5)
    return [text_field(column, "job", lambda item: job_of(item.node), ACCENT)]


def _problem_field(shape: Shape, width: int, order: str, text: Callable[[Item], str]) -> Field[Item]:
    if not shape.has_problems:
        return text_field(Column("PROBLEM", 8, grows=True, spare=11), "problem", text)
    # In the order of health, the problem says why a row is where it is.
    is_needed = order in (IMPACT, DEVICE_HEALTH)
    column = Column("PROBLEM", max(_PROBLEM_WIDTH, width // 4), grows=True, spare=0 if is_needed else 4)
    return text_field(column, "problem", text)


def _missing(item: Item) -> Span:
    has_none = item.node.live and not item.node.accelerators_and_rails[0]
    return NOT_APPLICABLE if has_none else style.UNKNOWN


def _number(
    column: Column, name: str, unit: str, reading: Callable[[Item], float | None], warns: bool = False
) -> Field[Item]:
    return number_field(column, name, unit, reading, _missing, warns)


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _memory_percent(item: Item) -> float | None:
    sizes = [
        (number(each, "memory_used_bytes"), number(each, "memory_total_bytes"))
        for each in (accelerators_of(item.node) if item.node.live else ())
    ]
    known = [(used, total) for used, total in sizes if used is not None and total]
    return _ratio(100 * sum(used for used, _ in known), sum(total for _, total in known))


def _of_device(name: str, per: float = 1) -> Callable[[Item], float | None]:
    return lambda item: _ratio(number(item.device, name), per) if item.node.live else None


def _device_share(part: str, whole: str) -> Callable[[Item], float | None]:
    return lambda item: _ratio(_of_device(part)(item), number(item.device, whole))


def node_fields(snapshot: Snapshot, shape: Shape, width: int, order: str = IMPACT) -> list[Field[Item]]:
    """It starts with the name and the health. Those that the fleet has nothing for are left out."""
    noun = shape.noun

    def name(item: Item) -> Line:
        return [style.node_glyph(item.node), (f" {item.node.name}", BOLD)]

    fields: list[Field[Item]] = [
        Field(Column("  NODE", shape.name_width + 2), lambda item: item.node.name, name, "name"),
        Field(
            Column("HEALTH", 9),
            lambda item: item.snapshot.rank_of(item.node.name),
            lambda item: state_of(item.snapshot, item.node),
            IMPACT,
        ),
    ]
    if snapshot.scheduler:
        fields.append(
            Field(
                Column(snapshot.scheduler.upper(), 9, spare=1),
                lambda item: item.node.annotations.scheduler_state or None,
                _scheduler_cell,
                scheduler_field_name(snapshot),
            )
        )
    if snapshot.topology.nodes:
        fields.append(text_field(Column("PLACE", 8, spare=8), "place", _place, DIM))
    fields += _job_fields(shape, width)
    if shape.most_accelerators:
        cells: Field[Item] = Field(
            Column(f"{noun}S", max(5, min(shape.most_accelerators, 16)), spare=3),
            lambda item: None if may_hide_accelerators(item.node) else item.node.accelerators_and_rails[0],
            lambda item: accelerator_cells(item.node) or _missing(item),
            f"number of {noun}s",
        )
        fields += (
            cells,
            _number(Column("BUSY", 5), "utilization", "%", lambda item: item.node.utilisation_percent),
            _number(Column("MEM", 4, spare=9), "memory in use", "%", _memory_percent),
            _number(Column("TEMP", 6, spare=1), f"hottest {noun}", " °C", lambda item: item.node.hottest_c),
            _number(Column("POWER", 7, spare=2), f"{noun} power", " W", lambda item: item.node.power_w),
        )
    return [
        *fields,
        rate_field("SENT", 6, "traffic sent", lambda item: item.node.traffic.tx_bytes_per_s),
        rate_field("RECEIVED", 10, "traffic received", lambda item: item.node.traffic.rx_bytes_per_s),
        _number(
            Column("ERRORS", 7, spare=7),
            "port errors in 5 min",
            "",
            lambda item: item.node.traffic.recent_errors,
            warns=True,
        ),
        _problem_field(shape, width, order, _node_problem),
    ]


def device_fields(shape: Shape, width: int, order: str) -> list[Field[Item]]:
    """It starts with the name and the health."""

    def name(item: Item) -> Line:
        glyph = style.HEALTH[_device_health(item.node, item.device)]
        if not item.node.live:
            glyph = style.node_glyph(item.node)
        return [glyph, (f" {item.node.name}", BOLD), (f"/{item.device.id}", PLAIN)]

    return [
        Field(Column(f"  {shape.noun}", shape.name_width + 8), lambda item: item.node.name, name, "name"),
        Field(Column("HEALTH", 9), _device_rank, device_state, DEVICE_HEALTH),
        *_job_fields(shape, width),
        _number(Column("BUSY", 5), "utilization", "%", _of_device("utilisation_percent")),
        meter_field(3, _of_device("utilisation_percent", 100)),
        _number(Column("MEMORY", 7, spare=2), "memory in use", " GiB", _of_device("memory_used_bytes", _GIB)),
        meter_field(8, _device_share("memory_used_bytes", "memory_total_bytes")),
        _number(Column("TEMP", 6, spare=1), "temperature", " °C", _of_device("temperature_c")),
        _number(Column("POWER", 7, spare=2), "power", " W", _of_device("power_w")),
        meter_field(9, _device_share("power_w", "power_limit_w")),
        _number(Column("CLOCK", 9, spare=5), "clock", " MHz", _of_device("clock_mhz")),
        _number(
            Column("THROTTLED", 10, spare=6),
            "throttling in the last hour",
            "%",
            _of_device("hour_throttled_percent"),
            warns=True,
        ),
        _number(
            Column("ERRORS", 7, spare=7), "errors in the last hour", "", _of_device("hour_errors"), warns=True
        ),
        _problem_field(shape, width, order, _device_problem),
    ]
