"""The tasks of a test of RDMA ports, and how their measurements become a result.

A check of a large fleet runs this for each of its many thousands of tests, so a round is copied from a cached
template, and results are read straight from the tally.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.checks.failure import Failure, FailureKind, failure_of
from railwatch.checks.plan import Check
from railwatch.checks.targets import Target, rail_lane
from railwatch.checks.trials import TestResult
from railwatch.traffic import presets, report
from railwatch.traffic.plan import Round
from railwatch.traffic.tally import Tally, TaskTally
from railwatch.v1 import probe_pb2 as pb

RAIL_S = 0.25
# Rails take turns: all at once, they would measure the host's memory bandwidth.
_GAP_S = 0.05
# perftest runs for whole seconds, and sets up its queue pairs within its turn. The gap is our choice.
_PERFTEST_GAP_S = 1.0
# Our choice: enough to spread over a leaf's uplinks, where each queue pair is hashed to one of them.
MANY_QUEUE_PAIRS = 8
_MESSAGE_BYTES = 256 << 10

# The rails of a test's two ends, the lower first. They differ only between two ports of one node.
Route = tuple[int, int]


class Load(NamedTuple):
    """The traffic on each route of a test."""

    duration_s: float = RAIL_S
    in_turn: bool = True
    # A port can be slow in only one direction.
    both_ways: bool = True
    queue_pairs: int = 1
    perftest: bool = False
    # As in an RDMA task, where zero is the default.
    timeout: int = 0
    traffic_class: int = 0
    pkey: int = 0

    @property
    def turn_s(self) -> float:
        if self.perftest:
            return math.ceil(self.duration_s) + _PERFTEST_GAP_S
        return self.duration_s + _GAP_S


@dataclass
class Reading:
    """What one round showed. A route that another's failure cut short is in none of these."""

    # In Gb/s, what the first end sent and what the second did. Both are 0 if the data did not get through.
    rates: dict[Route, tuple[float, float]] = field(default_factory=dict)
    # The slower direction, where a worker's CPU was the limit, and the nodes of those workers.
    at_least: dict[Route, float] = field(default_factory=dict)
    cpu_limited: set[str] = field(default_factory=set)
    # The errors behind the rates of 0.
    errors: list[Failure] = field(default_factory=list)
    # The measurements of the workers that failed for a reason that says nothing about the route.
    worker_failures: dict[Route, list[pb.Measurement]] = field(default_factory=dict)


@dataclass
class Engines:
    """What a run's checks have learned: whose CPU is too slow for pyverbs, and who cannot run perftest."""

    cpu_limited: set[str] = field(default_factory=set)
    no_perftest: set[str] = field(default_factory=set)

    def needs_perftest(self, nodes: Collection[str]) -> bool:
        return not self.cpu_limited.isdisjoint(nodes) and self.no_perftest.isdisjoint(nodes)


def same_rails(target: Target, lanes: Iterable[str]) -> list[Route]:
    return sorted((target.ports[lane].rail, target.ports[lane].rail) for lane in lanes)


def rails_round(check: Check, pair: Sequence[Target], lanes: Collection[str], duration_s: float) -> Round:
    """Loads these rails all at once."""
    load = Load(duration_s, in_turn=False, traffic_class=check.traffic_class, pkey=check.pkey)
    return round_of((pair[0].name, pair[1].name), same_rails(pair[0], lanes), load)


def round_of(nodes: tuple[str, str], routes: Iterable[Route], load: Load) -> Round:
    """`nodes` are those of each route's two ends, and may be the same."""
    round_: Round = {node: [] for node in nodes}
    for end, template in _template(tuple(routes), load):
        task = pb.Task()
        task.CopyFrom(template)
        for queue_pair in task.rdma.queue_pairs:
            queue_pair.peer = nodes[1 - end]
        round_[nodes[end]].append(task)
    return round_


@functools.lru_cache(maxsize=1024)
def _template(routes: tuple[Route, ...], load: Load) -> list[tuple[int, pb.Task]]:
    """Each task, with the end of its route that runs it. It lacks only the names of its peers."""
    # For each two tasks of a route, the ends that send. A perftest process sends or receives, but not both.
    senders: list[tuple[int, ...]] = [(0,)]
    if load.both_ways:
        senders = [(0,), (1,)] if load.perftest else [(0, 1)]
    tasks: list[tuple[int, pb.Task]] = []
    for turn, route in enumerate(routes):
        for sending in senders:
            first_id = len(tasks)
            for end in (0, 1):
                task = pb.Task()
                task.CopyFrom(_end_task(load, sends=end in sending, receives=1 - end in sending))
                task.id = first_id + end
                task.rdma.follower = end
                task.rdma.rail = route[end]
                task.rdma.delay_s = turn * load.turn_s if load.in_turn else 0.0
                for queue_pair in task.rdma.queue_pairs:
                    queue_pair.peer_task = first_id + 1 - end
                    if route[0] != route[1]:
                        queue_pair.peer_rail = route[1 - end]
                tasks.append((end, task))
    return tasks


@functools.lru_cache(maxsize=64)
def _end_task(load: Load, *, sends: bool, receives: bool) -> pb.Task:
    options = presets.PresetOptions("bandwidth", message_bytes=_MESSAGE_BYTES, bidirectional=True)
    part = presets.script(options, 2).experiments[0].plan.parts[0]
    task = pb.Task(probe=pb.PROBE_RDMA_WRITE_BANDWIDTH, rdma=part.task)
    spec = task.rdma
    spec.duration_s = math.ceil(load.duration_s) if load.perftest else load.duration_s
    spec.perftest = load.perftest
    spec.timeout = load.timeout or spec.timeout
    spec.traffic_class = load.traffic_class
    spec.pkey = load.pkey
    if load.queue_pairs > 1:
        presets.split_window(spec, load.queue_pairs)
    for identity in range(load.queue_pairs):
        spec.queue_pairs.add(id=identity, initiator=sends, target=receives)
    if not sends:
        spec.ClearField("work")
        spec.own_windows = False
    if not receives:
        spec.ClearField("incoming")
    return task


def read(tally: Tally, measurements: Iterable[pb.Measurement]) -> Reading:
    reading = Reading()
    errors: dict[Route, list[Failure]] = defaultdict(list)
    for each in measurements:
        if not each.error or each.task_id not in tally.tasks:
            continue
        route = _route(tally, tally.tasks[each.task_id])
        failure = failure_of(each, f"{each.node}/{each.device}")
        if each.error_source == pb.ERROR_SOURCE_TRANSPORT or failure.kind is FailureKind.WRONG_DATA:
            errors[route].append(failure)
        else:
            reading.worker_failures.setdefault(route, []).append(each)
    for task, text in report.missing_writes(tally):
        errors[_route(tally, task)].append(Failure(text, FailureKind.WRONG_DATA))
    for route, senders in _senders(tally).items():
        if route in reading.worker_failures:
            # A worker's queue pairs die with it, so the errors that its peer sees are no evidence.
            continue
        if route in errors:
            reading.errors.extend(errors[route])
            reading.rates[route] = (0.0, 0.0)
            continue
        rates = [task.gbit_per_s(task.payload_bytes) or 0.0 for task in senders if task.done]
        if len(rates) < len(senders) or not all(rates):
            continue
        if limited := [task.node for task in senders if task.cpu_limited]:
            reading.at_least[route] = min(rates)
            reading.cpu_limited.update(limited)
        else:
            reading.rates[route] = (rates[0], rates[-1])
    return reading


def _senders(tally: Tally) -> dict[Route, list[TaskTally]]:
    by_route = defaultdict(list)
    for task in tally.tasks.values():
        if task.leads:
            by_route[_route(tally, task)].append(task)
    return by_route


def _route(tally: Tally, task: TaskTally) -> Route:
    own = task.spec.rail
    other = tally.tasks[task.pairs[0].peer_task].spec.rail
    return (own, other) if own <= other else (other, own)


def record(result: TestResult, reading: Reading, limit_gbit_per_s: dict[str, float] | None = None) -> None:
    """A lane that is on several routes gets the best of them, since either end can make a route slow."""
    limits = limit_gbit_per_s or {}
    for route, sent in reading.rates.items():
        slower = min(sent)
        for lane in map(rail_lane, set(route)):
            if slower >= result.values.get(lane, 0.0):
                limit = limits.get(lane) or math.inf
                result.values[lane] = min(slower, limit)
                result.sent[lane] = sent
    for route, slower in reading.at_least.items():
        for lane in map(rail_lane, set(route)):
            limit = limits.get(lane) or math.inf
            result.at_least[lane] = max(min(slower, limit), result.at_least.get(lane, 0.0))
    for lane in result.at_least.keys() & result.values.keys():
        if result.at_least[lane] > result.values[lane]:
            del result.values[lane], result.sent[lane]
        else:
            del result.at_least[lane]
    result.errors += reading.errors
    for failures in reading.worker_failures.values():
        for each in failures:
            result.errors.append(failure_of(each, f"{each.node}/{each.device}"))
            result.worker_errors.setdefault(each.node, f"{each.device}: {each.error}")


def read_rails(result: TestResult, tally: Tally, measurements: Iterable[pb.Measurement]) -> None:
    record(result, read(tally, measurements))
