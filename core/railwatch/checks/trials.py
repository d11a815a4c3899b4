"""Each kind of test: the tasks that it gives its nodes, and the figures that come of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from railwatch.checks import collective
from railwatch.checks.baseline import Key
from railwatch.checks.failure import Failure, FailureKind, failure_of
from railwatch.checks.plan import Check, Method
from railwatch.checks.targets import Target
from railwatch.devices.rates import LINK_ERRORS
from railwatch.traffic import presets, report
from railwatch.traffic.plan import Round, bind
from railwatch.traffic.tally import Tally
from railwatch.v1 import probe_pb2 as pb

MATMUL, MEMORY, RAIL = "matmul", "memory", "rail"
NODE_COLLECTIVE, PAIR_COLLECTIVE = "node-collective", "pair-collective"
DEVICE_S, RAIL_S = 2.0, 0.25
# Rails take turns: at once, they would measure the host's memory.
RAIL_TURN_S = RAIL_S + 0.05
_MIB = 1 << 20


@dataclass
class TestResult:
    """One test of one group, as it is kept."""

    round: int
    test: str
    nodes: tuple[str, ...]
    # By lane. One that failed has 0, and one that tells nothing is absent.
    values: dict[str, float] = field(default_factory=dict)
    errors: list[Failure] = field(default_factory=list)
    # By message size, the bus bandwidth of the slowest rank.
    sizes: dict[int, float] = field(default_factory=dict)
    # What needs no second test: (node, device, trouble, text).
    troubles: list[tuple[str, str, str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # In a baseline, but for the size.
    key: Key | None = None


def backend_of(check: Check, targets: Sequence[Target]) -> pb.Backend.ValueType:
    return check.backend or collective.choose_backend({each.name: each.inventory for each in targets[:1]})


def asked_of(
    check: Check, kind: pb.CollectiveKind.ValueType, backend: pb.Backend.ValueType
) -> pb.CollectiveTask:
    """Large enough to be bound by bandwidth. Whole groups get a sweep."""
    on_cpu, sweeps = backend == pb.BACKEND_GLOO, check.method is Method.GROUPS
    largest = check.largest_bytes or max(check.smallest_bytes, (4 if on_cpu else 1024) * _MIB)
    smallest = check.smallest_bytes or max(4, largest >> (6 if sweeps else 0))
    iterations = check.iterations or (5 if on_cpu else 20)
    largest = smallest << (largest // smallest).bit_length() - 1
    return pb.CollectiveTask(
        kind=kind, backend=backend, smallest_bytes=smallest, message_bytes=largest, iterations=iterations
    )


def collective_name(check: Check, asked: pb.CollectiveTask) -> str:
    """In a baseline."""
    engine = "nccl-tests" if check.by_nccl_tests else collective.backend_name(asked.backend)
    return f"{collective.kind_name(asked.kind)} by {engine}"


def device_round(targets: Sequence[Target], duration_s: float, first_id: int = 0) -> Round:
    return {
        target.name: [
            pb.Task(
                id=first_id + 64 * place + n,
                probe=pb.PROBE_DEVICE,
                device=pb.DeviceTask(device=label, duration_s=duration_s),
            )
            for n, label in enumerate(target.accelerators[:64])
        ]
        for place, target in enumerate(targets)
        if target.accelerators
    }


def rails_round(pair: Sequence[Target], lanes: Collection[str], duration_s: float, in_turn: bool) -> Round:
    """Both ways at once, since a port can be slow in only one."""
    options = presets.PresetOptions("bandwidth", duration_s, message_bytes=256 << 10, bidirectional=True)
    rails = sorted(pair[0].ports[lane].rail for lane in lanes)
    round_ = bind(presets.script(options, 2).experiments[0].plan, {0: pair[0].name, 1: pair[1].name}, rails)
    for task in (task for tasks in round_.values() for task in tasks):
        task.rdma.delay_s = in_turn * RAIL_TURN_S * rails.index(task.rdma.rail)
    return round_


def collective_round(
    check: Check, targets: Sequence[Target], asked: pb.CollectiveTask, timeout_s: float
) -> Round:
    inventories = {target.name: target.inventory for target in targets}
    if not check.by_nccl_tests:
        return collective.group(inventories, asked)
    # One process on each node starts as many ranks on all.
    ranks = min(len(target.accelerators) for target in targets) * len(targets)
    program = pb.ProgramTask(collective=asked, timeout_s=timeout_s)
    program.collective.ranks, program.collective.needs_rdma = (
        ranks,
        collective.needs_rdma(inventories, asked.backend),
    )
    return program_round(pb.PROBE_NCCL_TESTS, targets, program)


def program_round(probe: pb.Probe.ValueType, targets: Sequence[Target], program: pb.ProgramTask) -> Round:
    round_: Round = {}
    for index, target in enumerate(targets):
        round_[target.name] = [pb.Task(id=index, probe=probe, program=program)]
        round_[target.name][0].program.MergeFrom(
            pb.ProgramTask(nodes=[each.name for each in targets], index=index)
        )
    return round_


def read_devices(matmul: TestResult, memory: TestResult, measurements: Sequence[pb.Measurement]) -> None:
    for each in (each for each in measurements if each.probe == pb.PROBE_DEVICE):
        if each.error and not each.figures.wrong_values:
            # A library that fails says nothing of the device's speed.
            matmul.troubles.append((each.node, each.device, "setup", f"its test failed: {each.error}"))
            continue
        matmul.values[each.device], memory.values[each.device] = (
            each.figures.tflops,
            each.figures.memory_gbyte_per_s,
        )
        matmul.errors += [failure_of(each, f"{each.node}/{each.device}")] * bool(each.error)
        if each.figures.wrong_values:
            matmul.troubles.append((each.node, each.device, "wrong-values", f"it gave {each.error}"))


def read_rails(taken: TestResult, tally: Tally, measurements: Sequence[pb.Measurement]) -> None:
    """A lane's figure is its slower direction's. Lanes that a failure cut short have none."""
    failed = [each for each in measurements if each.error and each.task_id in tally.tasks]
    taken.errors += [
        *(failure_of(each, f"{each.node}/{each.device}") for each in failed),
        *(Failure(text, FailureKind.WRONG_DATA) for text in report.missing_writes(tally)),
        *map(Failure, report.lost_flows(tally)),
    ]
    taken.values |= {f"rail{tally.tasks[each.task_id].spec.rail}": 0.0 for each in failed}
    by_lane: dict[str, list[report.Flow]] = {}
    for flow in report.flows_of(tally):
        by_lane.setdefault(f"rail{flow.task.spec.rail}", []).append(flow)
    for lane, flows in by_lane.items():
        if any(flow.cpu_limited for flow in flows):
            taken.notes.append("its workers' own CPU was the limit, so its rails are not judged")
        elif all(flow.task.done for flow in flows):
            taken.values.setdefault(lane, min(flow.gbit_per_s or 0.0 for flow in flows))


def rising_errors(tally: Tally, measurements: Sequence[pb.Measurement]) -> list[tuple[str, str, str, str]]:
    """Those of damage. Retries and discards come with congestion too."""
    ports = {
        key: {n: rise for n, rise in own.items() if f"{n}_total" in LINK_ERRORS}
        for key, own in tally.ports().items()
    }
    devices = {(each.node, each.device): dict(each.counters) for each in measurements if each.counters}
    return [
        (
            node,
            device,
            "errors",
            "under load, " + ", ".join(f"{name} rose by {n:,}" for name, n in sorted(own.items()) if n),
        )
        for (node, device), own in (ports | devices).items()
        if any(own.values())
    ]


def read_collective(
    taken: TestResult, asked: pb.CollectiveTask, measurements: Sequence[pb.Measurement]
) -> None:
    """A group is as slow as its slowest rank. Its figure is the mean over its sizes, as nccl-tests' is."""
    wanted = collective.sizes(asked)
    for each in measurements:
        if each.collective.on_sockets:
            taken.notes.append("NCCL fell back from RDMA to sockets")
        if each.error:
            taken.errors.append(failure_of(each, each.node))
        # nccl-tests leaves out the sizes that are too small for its ranks.
        for size, point in zip(reversed(wanted), reversed(each.collective.sizes), strict=False):
            taken.sizes[size] = min(point.busbw_gbyte_per_s, taken.sizes.get(size, point.busbw_gbyte_per_s))
    taken.sizes = dict(sorted(taken.sizes.items()))
    if taken.errors or taken.sizes:
        taken.values[""] = 0.0 if taken.errors else sum(taken.sizes.values()) / len(taken.sizes)
