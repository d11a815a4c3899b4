"""For each kind of test: the tasks that its nodes get, and how their measurements become a result."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.checks import collective
from railwatch.checks.baseline import BaselineKey
from railwatch.checks.failure import Failure, FailureKind, failure_of
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.verdicts import Defect
from railwatch.checks.targets import Target, rail_lane
from railwatch.devices.rates import LINK_ERRORS
from railwatch.traffic import presets, report
from railwatch.traffic.plan import Round, bind
from railwatch.traffic.tally import Tally
from railwatch.util.text import counted
from railwatch.util.units import MIB
from railwatch.v1 import probe_pb2 as pb

# How long one accelerator and one rail are measured. Our choice, to keep a quick check short.
DEVICE_S = 2.0
RAIL_S = 0.25
# Rails take turns: all at once, they would measure the host's memory bandwidth.
RAIL_TURN_S = RAIL_S + 0.05
_MAX_ACCELERATORS = 64


class FoundDefect(NamedTuple):
    """Something wrong that needs no second test."""

    node: str
    # Empty for the whole node.
    device: str
    defect: Defect
    text: str

    @property
    def place(self) -> str:
        return f"{self.node}/{self.device}" if self.device else self.node


@dataclass
class TestResult:
    """One test of one group of nodes."""

    round: int
    test: str
    nodes: tuple[str, ...]
    # By lane. A lane that failed has 0, and one that could not be measured is absent.
    values: dict[str, float] = field(default_factory=dict)
    errors: list[Failure] = field(default_factory=list)
    # By message size, the bus bandwidth of the slowest rank.
    sizes: dict[int, float] = field(default_factory=dict)
    defects: list[FoundDefect] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Its key in a baseline, without the message size. None if baselines do not have this kind of test.
    key: BaselineKey | None = None


def backend_of(check: Check, targets: Sequence[Target]) -> pb.Backend.ValueType:
    return check.backend or collective.choose_backend({each.name: each.inventory for each in targets[:1]})


def collective_task(
    check: Check, kind: pb.CollectiveKind.ValueType, backend: pb.Backend.ValueType
) -> pb.CollectiveTask:
    """By default the message is large enough for bandwidth to be the limit, and whole groups get 7 sizes."""
    on_cpu = backend == pb.BACKEND_GLOO
    largest = check.largest_bytes or max(check.smallest_bytes, (4 if on_cpu else 1024) * MIB)
    doublings = 6 if check.method is Method.GROUPS else 0
    smallest = check.smallest_bytes or max(4, largest >> doublings)
    return pb.CollectiveTask(
        kind=kind,
        backend=backend,
        smallest_bytes=smallest,
        # The last size that doubling reaches.
        message_bytes=smallest << ((largest // smallest).bit_length() - 1),
        iterations=check.iterations or (5 if on_cpu else 20),
    )


def collective_name(check: Check, task: pb.CollectiveTask) -> str:
    """Its name in a baseline."""
    engine = "nccl-tests" if check.by_nccl_tests else collective.backend_name(task.backend)
    return f"{collective.kind_name(task.kind)} by {engine}"


def device_round(targets: Sequence[Target], duration_s: float, first_id: int = 0) -> Round:
    round_: Round = {}
    for position, target in enumerate(targets):
        for index, label in enumerate(target.accelerators[:_MAX_ACCELERATORS]):
            task = pb.Task(
                id=first_id + _MAX_ACCELERATORS * position + index,
                probe=pb.PROBE_DEVICE,
                device=pb.DeviceTask(device=label, duration_s=duration_s),
            )
            round_.setdefault(target.name, []).append(task)
    return round_


def rails_round(pair: Sequence[Target], lanes: Collection[str], duration_s: float, in_turn: bool) -> Round:
    """Both directions at once, since a port can be slow in only one."""
    options = presets.PresetOptions("bandwidth", duration_s, message_bytes=256 << 10, bidirectional=True)
    rails = sorted(pair[0].ports[lane].rail for lane in lanes)
    round_ = bind(presets.script(options, 2).experiments[0].plan, {0: pair[0].name, 1: pair[1].name}, rails)
    if in_turn:
        for task in (task for tasks in round_.values() for task in tasks):
            task.rdma.delay_s = RAIL_TURN_S * rails.index(task.rdma.rail)
    return round_


def collective_round(
    check: Check, targets: Sequence[Target], task: pb.CollectiveTask, timeout_s: float
) -> Round:
    inventories = {target.name: target.inventory for target in targets}
    if not check.by_nccl_tests:
        return collective.group(inventories, task)
    program = pb.ProgramTask(collective=task, timeout_s=timeout_s)
    # nccl-tests starts the same number of ranks on every node.
    program.collective.ranks = min(len(target.accelerators) for target in targets) * len(targets)
    program.collective.needs_rdma = collective.needs_rdma(inventories, task.backend)
    return program_round(pb.PROBE_NCCL_TESTS, targets, program)


def program_round(probe: pb.Probe.ValueType, targets: Sequence[Target], program: pb.ProgramTask) -> Round:
    names = [target.name for target in targets]
    round_: Round = {}
    for index, name in enumerate(names):
        task = pb.Task(id=index, probe=probe, program=program)
        task.program.MergeFrom(pb.ProgramTask(nodes=names, index=index))
        round_[name] = [task]
    return round_


def device_defect(measurement: pb.Measurement) -> FoundDefect:
    """From an accelerator's test that gave wrong values or another error."""
    if wrong := measurement.figures.wrong_values:
        text = f"The accelerator computed {counted(wrong, 'wrong value')} (silent data corruption)"
        return FoundDefect(measurement.node, measurement.device, Defect.WRONG_VALUES, text)
    return unfinished_test(measurement.node, measurement.device, measurement.error)


def unfinished_test(node: str, device: str, error: str) -> FoundDefect:
    return FoundDefect(node, device, Defect.SETUP, f"The test ended with an error: {error}")


def read_devices(matmul: TestResult, memory: TestResult, measurements: Sequence[pb.Measurement]) -> None:
    for each in measurements:
        if each.probe != pb.PROBE_DEVICE:
            continue
        if each.error or each.figures.wrong_values:
            matmul.defects.append(device_defect(each))
        if each.error and not each.figures.wrong_values:
            # A library that fails says nothing about the device's speed.
            continue
        matmul.values[each.device] = each.figures.tflops
        memory.values[each.device] = each.figures.memory_gbyte_per_s
        if each.error:
            matmul.errors.append(failure_of(each, f"{each.node}/{each.device}"))


def read_rails(result: TestResult, tally: Tally, measurements: Sequence[pb.Measurement]) -> None:
    """A rail's result is that of its slower direction. A rail that another's failure cut short has none."""
    for each in measurements:
        if each.error and each.task_id in tally.tasks:
            result.errors.append(failure_of(each, f"{each.node}/{each.device}"))
            result.values[rail_lane(tally.tasks[each.task_id].spec.rail)] = 0.0
    result.errors += (Failure(text, FailureKind.WRONG_DATA) for text in report.missing_writes(tally))
    result.errors += map(Failure, report.lost_flows(tally))
    flows_by_lane = defaultdict(list)
    for flow in report.flows_of(tally):
        flows_by_lane[rail_lane(flow.task.spec.rail)].append(flow)
    for lane, flows in flows_by_lane.items():
        if any(flow.cpu_limited for flow in flows):
            result.notes.append("the rail test was CPU-limited, so it says nothing about the rails")
        elif all(flow.task.done for flow in flows):
            result.values.setdefault(lane, min(flow.gbit_per_s or 0.0 for flow in flows))


def rising_errors(tally: Tally, measurements: Sequence[pb.Measurement]) -> list[FoundDefect]:
    """Only counters that show damage count. Congestion alone causes retries and discards."""
    rises = {
        port: {name: rise for name, rise in counters.items() if f"{name}_total" in LINK_ERRORS}
        for port, counters in tally.ports().items()
    }
    rises |= {(each.node, each.device): dict(each.counters) for each in measurements if each.counters}
    found = []
    for (node, device), counters in rises.items():
        if risen := [f"{name} rose by {rise:,}" for name, rise in sorted(counters.items()) if rise]:
            text = f"Errors under load: {', '.join(risen)}"
            found.append(FoundDefect(node, device, Defect.ERROR_COUNTERS, text))
    return found


def read_collective(
    result: TestResult, task: pb.CollectiveTask, measurements: Sequence[pb.Measurement]
) -> None:
    """A group is as slow as its slowest rank. Its value is the mean over its sizes, as in nccl-tests."""
    sizes = collective.sizes(task)
    for each in measurements:
        if each.collective.on_sockets:
            result.notes.append("NCCL fell back from RDMA to sockets")
        if each.error:
            result.errors.append(failure_of(each, each.node))
        # nccl-tests leaves out the sizes that are too small for its ranks.
        for size, point in zip(reversed(sizes), reversed(each.collective.sizes), strict=False):
            result.sizes[size] = min(point.busbw_gbyte_per_s, result.sizes.get(size, point.busbw_gbyte_per_s))
    result.sizes = dict(sorted(result.sizes.items()))
    if result.errors:
        result.values[""] = 0.0
    elif result.sizes:
        result.values[""] = sum(result.sizes.values()) / len(result.sizes)
