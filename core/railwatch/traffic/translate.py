"""Translates a verbsmarks LeaderConfig into each follower's part in each pattern."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from railwatch.errors import ErrorAbout, RailwatchError
from railwatch.formats import verbsmarks_pb2 as vm
from railwatch.traffic import limits, shapes, validate
from railwatch.traffic.affinity import Affinity
from railwatch.v1 import traffic_pb2 as pb

_KINDS = {
    "explicit_traffic": "explicit",
    "pingpong_traffic": "ping-pong",
    "bandwidth_traffic": "bandwidth",
    "incast_traffic": "incast",
    "uniform_random_traffic": "uniform-random",
}
_PING_PONG_DELAY_S = 2.0


class PlannedQueuePair(NamedTuple):
    """One end of a queue pair. `peer` is the follower at the other end."""

    id: int
    peer: int
    initiator: bool
    target: bool
    # Whether this end will in fact initiate traffic, and whether the other end will.
    sends: bool
    serves: bool


class Sizes(NamedTuple):
    least: float
    mean: float
    most: float


class Timing(NamedTuple):
    """A part's pace in verbsmarks' terms. `traffic plan --json` prints all three fields."""

    interval_s: float | None = None
    initial_delay_s: float = 0.0
    at_once: int = 1


class FollowerPart(NamedTuple):
    """What one follower does in one pattern."""

    kind: str
    pairs: list[PlannedQueuePair]
    sizes: Sizes
    timing: Timing
    # It has no queue pairs and no rail until it is bound to nodes.
    task: pb.RdmaTask


class TrafficPlan(NamedTuple):
    # By follower id, in order. One that has no role has no part.
    followers: dict[int, list[FollowerPart]]
    aliases: dict[int, str]

    @property
    def parts(self) -> list[FollowerPart]:
        return [part for parts in self.followers.values() for part in parts]


def translate(config: vm.LeaderConfig) -> TrafficPlan:
    validate.check_enums(config)
    limits.within("group_size", config.group_size, 1, limits.MAX_FOLLOWERS)
    limits.within("quorum_time_out_sec", config.quorum_time_out_sec, 0, 2**31)
    aliases = {follower: alias for alias, follower in config.follower_alias_to_id.items()}
    if aliases and not len(aliases) == len(config.follower_alias_to_id) == config.group_size:
        raise RailwatchError(
            f"follower_alias_to_id must give {config.group_size} different ids, as group_size says"
        )
    if not config.traffic_patterns:
        raise RailwatchError("traffic_patterns is missing")
    plan = TrafficPlan({follower: [] for follower in sorted(aliases) or range(config.group_size)}, aliases)
    affinity = Affinity(config)
    seen = set[int]()
    room = limits.MAX_LINKS
    for pattern in config.traffic_patterns:
        try:
            if pattern.global_traffic_id in seen:
                raise RailwatchError(
                    "another pattern has the same global_traffic_id (which is 0 if it is left out)"
                )
            seen.add(pattern.global_traffic_id)
            room -= _add(plan, pattern, affinity, room)
        except RailwatchError as error:
            number = pattern.global_traffic_id
            raise ErrorAbout(number, str(error), f"pattern {number}: {error}") from None
    most_patterns = max(map(len, plan.followers.values()))
    limits.within("the number of patterns of one follower", most_patterns, 1, limits.MAX_TASKS)
    if config.HasField("memory_resource_policy"):
        policy = config.memory_resource_policy
        validate.check_memory(policy, most_patterns)
        for part in plan.parts:
            part.task.shared_domain = policy.pd_allocation_policy != vm.PD_PER_QP
            part.task.shared_regions = policy.num_mrs_per_pd if part.task.shared_domain else 0
    return plan


def _add(plan: TrafficPlan, pattern: vm.Pattern, affinity: Affinity, room: int) -> int:
    """Adds a pattern to the plan, and returns its number of queue pairs, which may be at most `room`."""
    participants = shapes.resolve("participants", pattern.participants, list(plan.followers), "followers")
    validate.check_pattern(pattern)
    for op in pattern.traffic_characteristics.op_ratio:
        shapes.members("op_ratio.initiators", op.initiators, participants)
    links = list(itertools.islice(shapes.links(pattern, participants), room + 1))
    if len(links) > room:
        raise RailwatchError(f"the plan has more than the limit of {limits.MAX_LINKS:,} queue pairs")
    incast = shapes.incast(pattern, participants) if pattern.HasField("incast_traffic") else None
    pairs = _pairs(links, set(incast.sources) if incast and incast.pulls else None)
    work = {follower: _work(pattern, follower, own) for follower, own in pairs.items()}
    for follower, own in pairs.items():
        used = sum(pair.sends or pair.serves for pair in own)
        limits.within(f"the number of follower {follower}'s queue pairs", used, 0, limits.MAX_QUEUE_PAIRS)
        task = _task(pattern, follower)
        if any(pair.sends for pair in own):
            task.work.extend(work[follower])
        peers = {pair.peer for pair in own if pair.serves}
        task.incoming.extend(sorted({each.operation for peer in peers for each in work[peer]}))
        task.cpus[:], task.must_pin = affinity.pin(follower, task.pattern)
        sizes = _sizes(pattern.traffic_characteristics, work[follower])
        timing = _pace(pattern, task, sizes.mean, incast)
        task.delay_s += timing.initial_delay_s
        plan.followers[follower].append(
            FollowerPart(_KINDS[pattern.WhichOneof("kind") or ""], own, sizes, timing, task)
        )
    return len(links)


def _pairs(links: list[shapes.Link], read_from: set[int] | None) -> dict[int, list[PlannedQueuePair]]:
    """By follower. In a read incast, the sinks send only to `read_from`, which are its sources."""

    def sends(end: shapes.LinkEnd, other: shapes.LinkEnd) -> bool:
        return end.initiator and (read_from is None or other.follower in read_from)

    pairs: dict[int, list[PlannedQueuePair]] = defaultdict(list)
    for identity, (near, far) in enumerate(links):
        out = sends(near, far)
        back = sends(far, near)
        pairs[near.follower].append(
            PlannedQueuePair(identity, far.follower, near.initiator, near.target, out, back)
        )
        if far.follower != near.follower:
            pairs[far.follower].append(
                PlannedQueuePair(identity, near.follower, far.initiator, far.target, back, out)
            )
    return pairs


def _work(pattern: vm.Pattern, follower: int, pairs: list[PlannedQueuePair]) -> list[pb.Work]:
    traffic = pattern.traffic_characteristics
    ratios: dict[tuple[int, int], float] = defaultdict(float)
    for op, size in zip(traffic.op_ratio, validate.sizes(traffic), strict=True):
        if not op.initiators or follower in op.initiators:
            ratios[op.op_code, size] += op.ratio
    by_ops = traffic.message_size_distribution_type == vm.MESSAGE_SIZE_DISTRIBUTION_BY_OPS
    if not ratios and (by_ops or any(pair.sends for pair in pairs)):
        raise RailwatchError(f"op_ratio.initiators leaves follower {follower} with no op")
    # Both schemas number the ops alike.
    return [
        pb.Work(operation=pb.Operation.ValueType(op), message_bytes=size, share=ratio / sum(ratios.values()))
        for (op, size), ratio in ratios.items()
    ]


def _sizes(traffic: vm.Characteristics, work: list[pb.Work]) -> Sizes:
    if traffic.message_size_distribution_type == vm.MESSAGE_SIZE_DISTRIBUTION_FIXED:
        given = traffic.size_distribution_params_in_bytes
        return Sizes(given.min or given.mean, given.mean, given.max or given.mean)
    sizes = [each.message_bytes for each in work]
    return Sizes(min(sizes), sum(each.message_bytes * each.share for each in work), max(sizes))


def _task(pattern: vm.Pattern, follower: int) -> pb.RdmaTask:
    traffic = pattern.traffic_characteristics
    kind = pattern.WhichOneof("kind")
    task = pb.RdmaTask(
        follower=follower,
        pattern=pattern.global_traffic_id,
        buffer_bytes=max(validate.sizes(traffic)),
        datagram=pattern.connection_type == vm.CONNECTION_TYPE_UD,
        random_peers=kind == "uniform_random_traffic",
        seed=pattern.global_traffic_id % 2**32,
        delay_s=validate.seconds(traffic.delay_time),
        margin_s=validate.seconds(traffic.buffer_time),
        duration_s=validate.seconds(traffic.experiment_time),
        iterations=pattern.pingpong_traffic.iterations or pattern.bandwidth_traffic.iterations,
        max_batches=traffic.max_ops_to_initiate,
        required_messages=traffic.required_completions_for_success,
        max_outstanding=validate.window(pattern),
        send_depth=pattern.override_queue_depth,
        receive_depth=traffic.num_prepost_receive_ops,
        batch=traffic.batch_size,
        signal_last_only=traffic.signal_only_last_op_in_batch,
        inline_bytes=traffic.inline_threshold,
        traffic_class=traffic.traffic_class,
        min_rnr_timer=traffic.min_rnr_timer,
        timeout=traffic.timeout,
        populate=pattern.populate_op_buffers,
        validate=pattern.validate_op_buffers,
        shared_completions=kind in ("pingpong_traffic", "bandwidth_traffic")
        or pattern.completion_queue_policy == vm.COMPLETION_QUEUE_POLICY_SHARED_CQ,
        per_second=pattern.metrics_collection.enable_per_second_stats,
    )
    if kind == "pingpong_traffic":
        pings = pattern.pingpong_traffic
        task.ping_pong.serves = follower == pings.initiator
        task.ping_pong.by_event = pings.use_event
        task.ping_pong.no_latency = pings.skip_latency_stats
    return task


def _sources_per_sink(incast: shapes.Incast) -> int:
    """A sink that is also a source does not send to itself."""
    if set(incast.sinks).issubset(incast.sources):
        return len(incast.sources) - 1
    return len(incast.sources)


def _pace(pattern: vm.Pattern, task: pb.RdmaTask, mean_bytes: float, incast: shapes.Incast | None) -> Timing:
    """Sets the task's pace. An incast's offered load is the sum over all its sinks."""
    degree = pattern.incast_traffic.degree
    rest_s = validate.seconds(pattern.incast_traffic.rest)
    if not pattern.HasField("open_loop_parameters"):
        if incast and degree < _sources_per_sink(incast):
            raise RailwatchError(
                "incast_traffic.degree is below the number of sources, which needs open_loop_parameters"
            )
        return Timing(initial_delay_s=_PING_PONG_DELAY_S if task.HasField("ping_pong") else 0.0)
    load = pattern.open_loop_parameters
    pace = task.pace
    interval_s = mean_bytes * 8e-9 / load.offered_load_gbps
    pace.MergeFrom(pb.Pace(arrivals=pb.Arrivals.ValueType(load.arrival_time_distribution_type), burst=1))
    pace.gap_s = interval_s * task.batch
    if not incast or not task.work:
        return Timing(interval_s)
    sinks = incast.sinks
    pace.gap_s = pace.gap_s * degree + rest_s
    if incast.pulls:
        pace.burst = degree
        pace.gap_s = pace.gap_s * len(sinks)
        return Timing(interval_s * len(sinks), sinks.index(task.follower) * (interval_s + rest_s), degree)
    pace.turns.MergeFrom(
        pb.Turns(
            position=incast.sources.index(task.follower),
            sources=len(incast.sources),
            degree=degree,
            sinks=len(sinks),
            own_sink=sinks.index(task.follower) if task.follower in sinks else None,
        )
    )
    return Timing(interval_s)
