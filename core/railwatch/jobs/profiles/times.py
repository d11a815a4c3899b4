"""Where a step's time goes, from its intervals. They are merged before they are summed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from railwatch.jobs.profiles.model import Kind, Op, Times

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


def us(value_ns: float | None) -> float | None:
    return None if value_ns is None else round(value_ns / 1000, 3)


def figures(times: Times | None) -> dict[str, float | None]:
    return {f"{name}_us": us(measure(times)) if times else None for name, measure in MEASURES.items()}


def covered_ns(ops: Iterable[Op]) -> int:
    """The length of their union. They must be in the order of their starts."""
    length_ns, reached_ns = 0, -(1 << 63)
    for op in ops:
        if op.end_ns > reached_ns:
            length_ns += op.end_ns - (op.start_ns if op.start_ns > reached_ns else reached_ns)
            reached_ns = op.end_ns
    return length_ns


def by_step(ops: Iterable[Op], on_host: Mapping[int, tuple[int, int]]) -> dict[int, Times]:
    """`ops` are in the order of their starts."""
    steps = defaultdict(list)
    for op in ops:
        steps[op.step].append(op)
    return {step: _of_step(own, on_host[step][0] if step in on_host else None) for step, own in steps.items()}


def _of_step(ops: list[Op], host_start_ns: int | None) -> Times:
    def covered(*kinds: Kind) -> int:
        return covered_ns(op for op in ops if op.kind in kinds)

    point_to_point = Kind.SEND, Kind.RECEIVE, Kind.EXCHANGE
    communication = Kind.COLLECTIVE, *point_to_point
    computing_ns, busy_ns = covered(Kind.COMPUTE), covered(Kind.COMPUTE, *communication)
    span_ns = max(op.end_ns for op in ops) - ops[0].start_ns
    bubble_ns = covered(Kind.RECEIVE)
    return Times(
        computing_ns=computing_ns,
        communication_ns=covered(*communication),
        exposed_ns=busy_ns - computing_ns,
        free_ns=span_ns - busy_ns,
        stage_ns=span_ns - bubble_ns,
        bubble_ns=bubble_ns,
        preparing_ns=None if host_start_ns is None else ops[0].start_ns - host_start_ns,
        pipeline_wait_ns=covered(Kind.COMPUTE, *point_to_point) - computing_ns,
        copying_ns=covered_ns(ops) - busy_ns,
    )
