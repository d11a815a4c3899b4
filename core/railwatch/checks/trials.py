"""A test's result, and the tests that a node runs on its accelerators or with a site's program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.checks.baseline import BaselineKey
from railwatch.checks.failure import Failure, failure_of
from railwatch.checks.targets import Target
from railwatch.checks.verdict import Defect
from railwatch.traffic.plan import Round
from railwatch.util.text import counted
from railwatch.v1 import probe_pb2 as pb

# How long one accelerator is measured. Our choice, to keep a quick check short.
DEVICE_S = 2.0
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


class PathErrors(NamedTuple):
    """Errors that a port counted, and that need not be its own cable's."""

    node: str
    port: str
    text: str
    link_dropped: bool


@dataclass
class TestResult:
    """One test of one group of nodes."""

    round: int
    test: str
    nodes: tuple[str, ...]
    # By lane. A lane that failed has 0, and one that could not be measured is absent.
    values: dict[str, float] = field(default_factory=dict)
    # Of a test of ports, by lane: what each of the two ends sent. `values` has the lower.
    sent: dict[str, tuple[float, float]] = field(default_factory=dict)
    # By lane, a lower bound where a worker's CPU was the limit. Such a lane is not in `values`.
    at_least: dict[str, float] = field(default_factory=dict)
    # The nodes and lanes whose own error counters rose too fast in this test, if they were read.
    erring: set[tuple[str, str]] = field(default_factory=set)
    # By node, why its worker failed. That says nothing about its hardware.
    worker_errors: dict[str, str] = field(default_factory=dict)
    errors: list[Failure] = field(default_factory=list)
    # By message size, the bus bandwidth of the slowest rank.
    sizes: dict[int, float] = field(default_factory=dict)
    defects: list[FoundDefect] = field(default_factory=list)
    path_errors: list[PathErrors] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Its key in a baseline, without the message size. None if baselines do not have this kind of test.
    key: BaselineKey | None = None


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
        if each.figures.wrong_values:
            matmul.defects.append(device_defect(each))
        elif each.error:
            # A library that fails says nothing about the device's speed.
            matmul.worker_errors.setdefault(each.node, f"{each.device}: {each.error}")
            continue
        matmul.values[each.device] = each.figures.tflops
        memory.values[each.device] = each.figures.memory_gbyte_per_s
        if each.error:
            matmul.errors.append(failure_of(each, f"{each.node}/{each.device}"))
