"""The tasks of a test of RDMA ports, and how their measurements become a result."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from railwatch.checks.failure import Failure, FailureKind, failure_of
from railwatch.checks.targets import Target, rail_lane
from railwatch.checks.trials import TestResult
from railwatch.traffic import presets, report
from railwatch.traffic.plan import Round, bind
from railwatch.traffic.tally import Tally
from railwatch.v1 import probe_pb2 as pb

RAIL_S = 0.25
# Rails take turns: all at once, they would measure the host's memory bandwidth.
RAIL_TURN_S = RAIL_S + 0.05


def rails_round(pair: Sequence[Target], lanes: Collection[str], duration_s: float, in_turn: bool) -> Round:
    """Both directions at once, since a port can be slow in only one."""
    options = presets.PresetOptions("bandwidth", duration_s, message_bytes=256 << 10, bidirectional=True)
    rails = sorted(pair[0].ports[lane].rail for lane in lanes)
    round_ = bind(presets.script(options, 2).experiments[0].plan, {0: pair[0].name, 1: pair[1].name}, rails)
    if in_turn:
        for task in (task for tasks in round_.values() for task in tasks):
            task.rdma.delay_s = RAIL_TURN_S * rails.index(task.rdma.rail)
    return round_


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
