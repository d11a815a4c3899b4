"""The tasks of a collective test, and how their measurements become a result."""

from collections.abc import Sequence

from railwatch.checks import collective
from railwatch.checks.failure import failure_of
from railwatch.checks.plan import Check, Method
from railwatch.checks.targets import Target
from railwatch.checks.trials import TestResult, program_round
from railwatch.traffic.plan import Round
from railwatch.util.units import MIB
from railwatch.v1 import probe_pb2 as pb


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
