"""Where a step's time goes, from its intervals. Overlapping intervals are merged before they are summed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import overload

from msgspec import Struct

from railwatch.jobs.profiles.model import Op, OpKind, Times

# By name, each in nanoseconds. `total` is MindStudio Insight's NPU time.
MEASURES: dict[str, Callable[[Times], int | None]] = {
    "computing": lambda t: t.computing_ns,
    "exposed_communication": lambda t: t.exposed_ns,
    "overlapped": lambda t: t.communication_ns - t.exposed_ns,
    "free": lambda t: t.free_ns,
    "stage": lambda t: t.stage_ns,
    "bubble": lambda t: t.bubble_ns,
    "pipeline_wait": lambda t: t.pipeline_wait_ns,
    "communication": lambda t: t.communication_ns,
    "pure_computing": lambda t: t.computing_ns - t.communication_ns + t.exposed_ns,
    "exposed_without_receive": lambda t: max(0, t.exposed_ns - t.bubble_ns),
    "copying": lambda t: t.copying_ns,
    "preparing": lambda t: t.preparing_ns,
    "span": lambda t: t.span_ns,
    "total": lambda t: t.span_ns + max(0, t.preparing_ns or 0),
}


@overload
def us(value_ns: float) -> float: ...
@overload
def us(value_ns: None) -> None: ...
def us(value_ns: float | None) -> float | None:
    return None if value_ns is None else round(value_ns / 1000, 3)


class Measures(Struct, kw_only=True):
    """Each of MEASURES in microseconds, or None if it is not known. docs/profiles.md defines them."""

    computing_us: float | None
    exposed_communication_us: float | None
    overlapped_us: float | None
    free_us: float | None
    stage_us: float | None
    bubble_us: float | None
    pipeline_wait_us: float | None
    communication_us: float | None
    pure_computing_us: float | None
    exposed_without_receive_us: float | None
    copying_us: float | None
    preparing_us: float | None
    span_us: float | None
    total_us: float | None

    def measure_us(self, name: str) -> float | None:
        value_us: float | None = getattr(self, f"{name}_us")
        return value_us


def measure_fields(times: Times | None) -> dict[str, float | None]:
    """The keyword arguments of `Measures`."""
    return {f"{name}_us": us(measure(times)) if times else None for name, measure in MEASURES.items()}


def covered_ns(ops: Iterable[Op]) -> int:
    """The length of the union of `ops`, which must be in the order of their starts."""
    length_ns = 0
    reached_ns = -(1 << 63)
    for op in ops:
        if op.end_ns > reached_ns:
            length_ns += op.end_ns - (op.start_ns if op.start_ns > reached_ns else reached_ns)
            reached_ns = op.end_ns
    return length_ns


def by_step(ops: Iterable[Op], on_host: Mapping[int, tuple[int, int]]) -> dict[int, Times]:
    """`ops` are in the order of their starts. `on_host` has each step's start and end on the host."""
    steps = defaultdict(list)
    for op in ops:
        steps[op.step].append(op)
    return {step: _of_step(own, on_host[step][0] if step in on_host else None) for step, own in steps.items()}


def _of_step(ops: list[Op], host_start_ns: int | None) -> Times:
    def covered(*kinds: OpKind) -> int:
        return covered_ns(op for op in ops if op.kind in kinds)

    point_to_point = OpKind.SEND, OpKind.RECEIVE, OpKind.EXCHANGE
    communication = OpKind.COLLECTIVE, *point_to_point
    computing_ns = covered(OpKind.COMPUTE)
    busy_ns = covered(OpKind.COMPUTE, *communication)
    span_ns = max(op.end_ns for op in ops) - ops[0].start_ns
    bubble_ns = covered(OpKind.RECEIVE)
    return Times(
        computing_ns=computing_ns,
        communication_ns=covered(*communication),
        exposed_ns=busy_ns - computing_ns,
        free_ns=span_ns - busy_ns,
        stage_ns=span_ns - bubble_ns,
        bubble_ns=bubble_ns,
        preparing_ns=None if host_start_ns is None else ops[0].start_ns - host_start_ns,
        pipeline_wait_ns=covered(OpKind.COMPUTE, *point_to_point) - computing_ns,
        copying_ns=covered_ns(ops) - busy_ns,
    )
