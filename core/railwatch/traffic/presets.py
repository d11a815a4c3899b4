"""The built-in patterns, made from a few options. Follower 0 is the first node, or an incast's sink."""

from typing import NamedTuple

from railwatch.errors import RailwatchError, cause_of
from railwatch.formats import verbsmarks_pb2 as vm
from railwatch.traffic import limits
from railwatch.traffic.script import Experiment, Script
from railwatch.traffic.translate import translate
from railwatch.traffic.validate import OPS
from railwatch.util.text import quoted
from railwatch.v1 import traffic_pb2 as pb

PATTERNS = ("bandwidth", "ping-pong", "incast", "uniform-random", "explicit")
_PAIRED = ("bandwidth", "ping-pong")
# Our choice: enough in flight to fill 400 Gb/s across a fabric, and little enough to drain on a slow link.
_WINDOW = 128
_WINDOW_BYTES = 8 << 20
_BATCH = 16
# A ping-pong must have a number of iterations. With this one, only its time ends it.
NO_END = 10**15


class PresetOptions(NamedTuple):
    """A pattern and its options. None means the pattern's default."""

    pattern: str
    duration_s: float = 10.0
    op: str | None = None
    message_bytes: int | None = None
    gbit_per_s: float | None = None
    iterations: int | None = None
    queue_pairs: int | None = None
    datagram: bool = False
    bidirectional: bool = False
    validate: bool = False
    traffic_class: int = 0
    # Pairs of followers, for `explicit`. Without them, a ring.
    flows: tuple[tuple[int, int], ...] = ()


def script(options: PresetOptions, followers: int) -> Script:
    """Bandwidth and ping-pong pair the followers off, and run all pairs at once."""
    name = options.pattern
    if name not in PATTERNS:
        raise RailwatchError(f"there is no pattern {quoted(name)}: use one of {', '.join(PATTERNS)}")
    _check(options, followers)
    config = vm.LeaderConfig(group_size=followers)
    firsts = range(0, followers, 2) if name in _PAIRED else [0]
    for first in firsts:
        config.traffic_patterns.append(_pattern(options, first, followers))
    try:
        plan = translate(config)
    except RailwatchError as error:
        # The user wrote no file, so the first pattern's number would tell them nothing.
        raise RailwatchError(f"{name}: {cause_of(error, subject=1)}") from None
    for part in plan.parts:
        # Agents start together, so a ping-pong does not need its default delay.
        part.task.delay_s = 0
        peers = sum(pair.sends for pair in part.pairs)
        if peers > 1 and not options.gbit_per_s:
            split_window(part.task, peers)
    return Script(name, [Experiment("", plan)])


def split_window(task: pb.RdmaTask, queue_pairs: int) -> None:
    """Gives each peer its own window. With one shared window, the slowest peer would pace every flow."""
    depth = max(task.max_outstanding // queue_pairs, min(_BATCH, task.max_outstanding))
    task.batch = min(task.batch, depth // 2)
    task.send_depth = depth - depth % task.batch
    task.max_outstanding = task.send_depth * queue_pairs
    task.own_windows = True


def _check(options: PresetOptions, followers: int) -> None:
    name = options.pattern
    paired = options.pattern in _PAIRED
    limits.within("the number of nodes", followers, 2, limits.MAX_FOLLOWERS)
    if paired and followers % 2:
        raise RailwatchError(f"{name} runs on pairs of nodes: give an even number of nodes, not {followers}")
    if options.op not in (None, *OPS):
        raise RailwatchError(f"--op must be one of {', '.join(OPS)}")
    max_bytes = limits.MAX_MTU if options.datagram else limits.MAX_RDMA_BYTES
    size_option = "with --ud, --size in bytes" if options.datagram else "--size in bytes"
    has_many_pairs = name in ("uniform-random", "explicit")
    for option, value, low, high, applies in (
        ("--seconds", options.duration_s, 0.1, limits.MAX_DURATION_S, True),
        (size_option, options.message_bytes, 1, max_bytes, True),
        ("--traffic-class", options.traffic_class, 0, limits.MAX_TRAFFIC_CLASS, True),
        ("--gbps", options.gbit_per_s, 1e-9, 1_000_000, name != "ping-pong"),
        ("--iterations", options.iterations, 1, NO_END, paired),
        ("--queue-pairs", options.queue_pairs, 1, limits.MAX_QUEUE_PAIRS, has_many_pairs),
        ("--bidirectional", options.bidirectional or None, 0, 1, name in ("bandwidth", "explicit")),
        ("--flow", len(options.flows) or None, 1, limits.MAX_LINKS, name == "explicit"),
        ("--ud", options.datagram or None, 0, 1, name != "incast"),
    ):
        if value is not None:
            if not applies:
                raise RailwatchError(f"{option} does not apply to {name}")
            limits.within(option, value, low, high)


def _default_message_bytes(options: PresetOptions) -> int:
    if options.pattern == "ping-pong":
        return 2
    # A datagram must fit the port's MTU.
    return 1024 if options.datagram else 64 << 10


def _pattern(options: PresetOptions, first: int, followers: int) -> vm.Pattern:
    is_ping_pong = options.pattern == "ping-pong"
    size = options.message_bytes or _default_message_bytes(options)
    window = 1 if is_ping_pong else min(_WINDOW, max(2, _WINDOW_BYTES // size))
    op = OPS[options.op or ("send" if is_ping_pong or options.datagram else "write")]
    pattern = vm.Pattern(
        global_traffic_id=first // 2 + 1,
        connection_type=vm.CONNECTION_TYPE_UD if options.datagram else vm.CONNECTION_TYPE_RC,
        closed_loop_max_outstanding=window,
        validate_op_buffers=options.validate,
        completion_queue_policy=vm.COMPLETION_QUEUE_POLICY_SHARED_CQ,
        participants=vm.Participants(all=True),
    )
    traffic = pattern.traffic_characteristics
    traffic.op_ratio.add(op_code=op, ratio=1)
    traffic.message_size_distribution_type = vm.MESSAGE_SIZE_DISTRIBUTION_FIXED
    traffic.size_distribution_params_in_bytes.mean = size
    traffic.delay_time.SetInParent()
    traffic.buffer_time.SetInParent()
    traffic.experiment_time.FromNanoseconds(round(options.duration_s * 1e9))
    traffic.batch_size = max(1, min(_BATCH, window // 4))
    traffic.signal_only_last_op_in_batch = True
    traffic.traffic_class = options.traffic_class
    if options.gbit_per_s:
        # One at a time, since a batch would be a burst that was not asked for.
        traffic.batch_size = 1
        pattern.override_queue_depth = window
        pattern.open_loop_parameters.offered_load_gbps = options.gbit_per_s
        pattern.open_loop_parameters.arrival_time_distribution_type = vm.ARRIVAL_TIME_DISTRIBUTION_FIXED
    _shape(pattern, options, first, followers)
    return pattern


def _shape(pattern: vm.Pattern, options: PresetOptions, first: int, followers: int) -> None:
    if options.pattern in _PAIRED:
        pattern.participants.specific_followers.participant.extend((first, first + 1))
    match options.pattern:
        case "bandwidth":
            pair = vm.Bandwidth(initiator=first, target=first + 1, bidirectional=options.bidirectional)
            pair.iterations = options.iterations or 0
            pattern.bandwidth_traffic.CopyFrom(pair)
        case "ping-pong":
            pings = vm.PingPong(initiator=first, target=first + 1, iterations=options.iterations or NO_END)
            pattern.pingpong_traffic.CopyFrom(pings)
        case "incast":
            incast = vm.Incast(sinks=[0], degree=followers - 1, sources=vm.Participants(all=True))
            pattern.incast_traffic.CopyFrom(incast)
        case "uniform-random":
            pattern.uniform_random_traffic.qps_per_flow = options.queue_pairs or 1
        case _:
            pattern.explicit_traffic.bidirectional = options.bidirectional
            for a, b in options.flows or [(each, (each + 1) % followers) for each in range(followers)]:
                pattern.explicit_traffic.flows.add(initiator=a, target=b, repeat=options.queue_pairs or 1)
