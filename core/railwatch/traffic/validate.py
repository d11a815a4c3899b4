"""Checks a verbsmarks pattern. A field that is invalid or not supported is refused by name."""

from collections.abc import Iterator

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from railwatch.errors import RailwatchError
from railwatch.formats import verbsmarks_pb2 as vm
from railwatch.traffic import limits
from railwatch.traffic.limits import within

# By the name that --op takes.
OPS = {
    "write": vm.RDMA_OP_WRITE,
    "read": vm.RDMA_OP_READ,
    "send": vm.RDMA_OP_SEND_RECEIVE,
    "write-immediate": vm.RDMA_OP_WRITE_IMMEDIATE,
    "send-immediate": vm.RDMA_OP_SEND_WITH_IMMEDIATE_RECEIVE,
}
SENDS = (vm.RDMA_OP_SEND_RECEIVE, vm.RDMA_OP_SEND_WITH_IMMEDIATE_RECEIVE)
# The patterns that take exactly one op, and the ops that each allows.
_ONE_OP = {
    "pingpong_traffic": (vm.RDMA_OP_SEND_RECEIVE, vm.RDMA_OP_WRITE),
    "bandwidth_traffic": (vm.RDMA_OP_WRITE, vm.RDMA_OP_READ, vm.RDMA_OP_SEND_RECEIVE),
    "incast_traffic": (vm.RDMA_OP_READ, vm.RDMA_OP_WRITE),
}
# For each rule, whether it is broken, and the message if it is.
_Rules = Iterator[tuple[object, str]]


def seconds(duration: Duration) -> float:
    return duration.seconds + duration.nanos / 1e9


def window(pattern: vm.Pattern) -> int:
    """The most messages in flight, or 0 for no limit."""
    is_open = pattern.HasField("open_loop_parameters")
    return pattern.override_queue_depth if is_open else pattern.closed_loop_max_outstanding


def sizes(traffic: vm.Characteristics) -> list[int]:
    """The message size of each op, in bytes."""
    fixed = traffic.message_size_distribution_type == vm.MESSAGE_SIZE_DISTRIBUTION_FIXED
    return [
        int(traffic.size_distribution_params_in_bytes.mean) if fixed else op.op_size
        for op in traffic.op_ratio
    ]


def check_enums(message: Message) -> None:
    """The text format also takes any number for an enum."""
    for field, value in message.ListFields():
        for each in value if field.is_repeated else [value]:
            if isinstance(each, Message):
                check_enums(each)
            elif field.enum_type and each not in field.enum_type.values_by_number:
                raise RailwatchError(f"{field.name} has no value {each}")


def check_pattern(pattern: vm.Pattern) -> None:
    """Later rules rely on earlier ones."""
    for rules in (_ops, _sizes, _times, _queues, _load, _kind, _unsupported):
        _enforce(rules(pattern))


def check_memory(policy: vm.MemoryPolicy, most_patterns: int) -> None:
    """`most_patterns` is the largest number of patterns that any one follower has."""
    _enforce(_memory(policy, most_patterns))


def _enforce(rules: _Rules) -> None:
    for broken, message in rules:
        if broken:
            raise RailwatchError(message)


def _op_words(*codes: int) -> str:
    """Both spellings, since a pattern comes from options or from a file."""
    named = {name: code for name, code in OPS.items() if code in codes}
    return f"{' or '.join(named)} (in a file, {' or '.join(map(vm.Op.Name, named.values()))})"


def _ops(pattern: vm.Pattern) -> _Rules:
    ops = pattern.traffic_characteristics.op_ratio
    yield not pattern.connection_type, "connection_type must be CONNECTION_TYPE_RC or CONNECTION_TYPE_UD"
    yield not ops, "traffic_characteristics has no op_ratio"
    within("the number of op_ratio", len(ops), 1, limits.MAX_WORK)
    for op in ops:
        yield not op.op_code, "an op_ratio has no op_code"
        yield not 0 < op.ratio < 1e18, "op_ratio.ratio must be above 0"
        datagram = pattern.connection_type == vm.CONNECTION_TYPE_UD
        yield (
            datagram and op.op_code not in SENDS,
            f"UD supports only sends, not {_op_words(op.op_code)}",
        )


def _sizes(pattern: vm.Pattern) -> _Rules:
    traffic = pattern.traffic_characteristics
    kind = traffic.message_size_distribution_type
    given = traffic.size_distribution_params_in_bytes
    yield not kind, "message_size_distribution_type must be MESSAGE_SIZE_DISTRIBUTION_FIXED or _BY_OPS"
    field = "op_ratio.op_size"
    if kind == vm.MESSAGE_SIZE_DISTRIBUTION_FIXED:
        field = "size_distribution_params_in_bytes.mean"
        within(field, given.mean, 1, limits.MAX_RDMA_BYTES)
        yield given.mean % 1, f"{field} must be a whole number of bytes"
        ordered = 0 <= given.min <= given.mean <= (given.max or given.mean) <= limits.MAX_RDMA_BYTES
        yield not ordered, f"{field} must be between its min and its max"
        other = any(op.op_size not in (0, given.mean) for op in traffic.op_ratio)
        yield other, "op_ratio.op_size has no effect without MESSAGE_SIZE_DISTRIBUTION_BY_OPS"
    else:
        yield (
            given.ListFields(),
            "size_distribution_params_in_bytes has no effect with sizes that are set BY_OPS",
        )
    for size in sizes(traffic):
        within(field, size, 1, limits.MAX_RDMA_BYTES)
        too_long = pattern.connection_type == vm.CONNECTION_TYPE_UD and size > limits.MAX_MTU
        yield too_long, f"{field}: a UD message cannot exceed the MTU, which is at most {limits.MAX_MTU:,}"


def _times(pattern: vm.Pattern) -> _Rules:
    traffic = pattern.traffic_characteristics
    given = {field.name: value for field, value in traffic.ListFields()}
    for field in ("delay_time", "experiment_time", "buffer_time"):
        yield field not in given, f"traffic_characteristics has no {field}, such as {field} {{ seconds: 0 }}"
        within(f"{field} in seconds", seconds(given[field]), 0, limits.MAX_DURATION_S)
    yield not seconds(traffic.experiment_time), "experiment_time must be above 0"


def _queues(pattern: vm.Pattern) -> _Rules:
    traffic = pattern.traffic_characteristics
    for field, value, low, high in (
        ("batch_size", traffic.batch_size, 1, limits.MAX_BATCH),
        ("closed_loop_max_outstanding", pattern.closed_loop_max_outstanding, 0, limits.MAX_DEPTH),
        ("override_queue_depth", pattern.override_queue_depth, 0, limits.MAX_DEPTH),
        ("num_prepost_receive_ops", traffic.num_prepost_receive_ops, 0, limits.MAX_DEPTH),
        ("inline_threshold", traffic.inline_threshold, 0, limits.MAX_MTU),
        ("max_ops_to_initiate", traffic.max_ops_to_initiate, 0, 2**31),
        ("required_completions_for_success", traffic.required_completions_for_success, 0, 2**31),
        ("traffic_class", traffic.traffic_class, 0, 255),
        ("min_rnr_timer", traffic.min_rnr_timer, 0, 31),
        ("timeout", traffic.timeout, 0, 31),
    ):
        within(field, value, low, high)
    for field, most in (
        ("closed_loop_max_outstanding", pattern.closed_loop_max_outstanding),
        ("override_queue_depth", pattern.override_queue_depth),
    ):
        yield 0 < most < traffic.batch_size, f"batch_size is larger than {field}"


def _load(pattern: vm.Pattern) -> _Rules:
    yield (
        not pattern.WhichOneof("load"),
        "the load is missing: give open_loop_parameters or closed_loop_max_outstanding",
    )
    if pattern.HasField("open_loop_parameters"):
        load = pattern.open_loop_parameters
        yield not 1e-12 <= load.offered_load_gbps <= 1e6, "offered_load_gbps must be above 0, and at most 1e6"
        yield (
            not load.arrival_time_distribution_type,
            "open_loop_parameters has no arrival_time_distribution_type",
        )


def _kind(pattern: vm.Pattern) -> _Rules:
    kind = pattern.WhichOneof("kind") or ""
    traffic = pattern.traffic_characteristics
    is_open = pattern.HasField("open_loop_parameters")
    if allowed := _ONE_OP.get(kind):
        wrong = len(traffic.op_ratio) > 1 or traffic.op_ratio[0].op_code not in allowed
        yield wrong, f"{kind} takes exactly one operation: {_op_words(*allowed)}"
    if kind in ("pingpong_traffic", "bandwidth_traffic"):
        private = pattern.completion_queue_policy == vm.COMPLETION_QUEUE_POLICY_PRIVATE_CQ
        yield private, f"completion_queue_policy: {kind} cannot have a private CQ"
        min_iterations = 1 if kind == "pingpong_traffic" else 0
        within(f"{kind}.iterations", getattr(pattern, kind).iterations, min_iterations, 10**15)
    if kind == "pingpong_traffic":
        yield (
            is_open,
            "a ping-pong cannot have open_loop_parameters: use closed_loop_max_outstanding: 1",
        )
        yield traffic.batch_size > 1, "batch_size must be 1 in a ping-pong"
        silent = pattern.pingpong_traffic.use_event and traffic.op_ratio[0].op_code == vm.RDMA_OP_WRITE
        yield silent, "pingpong_traffic.use_event needs a send, because a write raises no event"
    if kind == "incast_traffic":
        incast = pattern.incast_traffic
        within("incast_traffic.degree", incast.degree, 1, limits.MAX_FOLLOWERS)
        within("incast_traffic.rest in seconds", seconds(incast.rest), 0, limits.MAX_DURATION_S)
        yield seconds(incast.rest) and not is_open, "incast_traffic.rest needs open_loop_parameters"


def _unsupported(pattern: vm.Pattern) -> _Rules:
    metrics = pattern.metrics_collection
    traffic = pattern.traffic_characteristics
    yield metrics.enable_tracing, "metrics_collection.enable_tracing is not supported"
    yield metrics.tracing_warmup_iterations, "metrics_collection.tracing_warmup_iterations is not supported"
    computed = any(op.expected_offered_load_ratio for op in traffic.op_ratio)
    yield computed, "op_ratio.expected_offered_load_ratio is computed, and cannot be set"
    if pattern.connection_type == vm.CONNECTION_TYPE_UD:
        yield traffic.timeout, "timeout has no effect on UD"
        yield traffic.min_rnr_timer, "min_rnr_timer has no effect on UD"


def _memory(policy: vm.MemoryPolicy, most_patterns: int) -> _Rules:
    field = "memory_resource_policy"
    shared = policy.qp_mr_mapping == vm.QP_USES_MRS_IN_PD
    yield not policy.pd_allocation_policy, f"{field} has no pd_allocation_policy"
    yield not policy.qp_mr_mapping, f"{field} has no qp_mr_mapping"
    name, count = (
        ("num_mrs_per_pd", policy.num_mrs_per_pd) if shared else ("num_mrs_per_qp", policy.num_mrs_per_qp)
    )
    yield count < 1, f"{field}: {vm.Regions.Name(policy.qp_mr_mapping)} needs {name} above 0"
    alone = not shared or policy.pd_allocation_policy == vm.PD_PER_QP
    yield alone and count > 1, f"{field}.{name}: more than one region for a queue pair is not supported"
    apart = policy.pd_allocation_policy == vm.PD_PER_FOLLOWER and most_patterns > 1
    yield (
        apart,
        f"{field}: PD_PER_FOLLOWER is not supported with several patterns, because each is its own process",
    )
