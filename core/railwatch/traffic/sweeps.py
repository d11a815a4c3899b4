"""Expands a sweep: applies each combination of its values to its template."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from railwatch.errors import RailwatchError
from railwatch.formats import verbsmarks_pb2 as vm
from railwatch.traffic import limits

# In the order in which they are applied, and in which they appear in an experiment's name.
_PARAMETERS = (
    "number_of_threads",
    "number_of_qps",
    "number_of_repeats",
    "message_sizes",
    "op_ratio_configs",
    "offered_loads",
    "arrival_time_distribution_type",
    "max_outstanding_ops",
    "inline_threshold",
    "batch_size",
    "experiment_time_seconds",
    "traffic_class",
    "iterations",
)
_OP_NAMES = ("unknown", "send", "read", "write", "sendimm", "writeimm")


def expand(sweep: vm.Sweep, template: vm.LeaderConfig, repeats: int) -> Iterator[tuple[str, vm.LeaderConfig]]:
    """Each experiment's name and config."""
    if sweep.offered_loads and sweep.max_outstanding_ops:
        raise RailwatchError("offered_loads and max_outstanding_ops cannot both be swept")
    limits.within("experiment_iterations", repeats, 0, limits.MAX_EXPERIMENTS)
    axes = [[(name, value) for value in getattr(sweep, name)] for name in _PARAMETERS if getattr(sweep, name)]
    count = math.prod(map(len, axes)) * max(1, repeats)
    limits.within("the number of experiments", count, 1, limits.MAX_EXPERIMENTS)
    for values in itertools.product(*axes):
        config = vm.LeaderConfig()
        config.CopyFrom(template)
        for name, value in values:
            if name == "number_of_threads":
                _set_threads(config, value)
            else:
                for pattern in config.traffic_patterns:
                    _set(pattern, name, value)
        title = "_".join(itertools.starmap(_title, values))
        for repeat in range(1, max(1, repeats) + 1):
            yield f"{title} #{repeat}".lstrip() if repeats > 1 else title, config


def _title(name: str, value: Any) -> str:
    if name == "op_ratio_configs":
        return "_".join(f"{_OP_NAMES[op.op_code]}-{op.ratio:g}" for op in value.op_ratio)
    if name == "arrival_time_distribution_type":
        value = vm.Arrival.Name(value).rpartition("_")[2].lower()
    return f"{name.replace('_', '')}-{value}"


def _set_threads(config: vm.LeaderConfig, count: int) -> None:
    """In verbsmarks each pattern is a thread. The threads are pinned to CPU 1, 2 and so on."""
    limits.within("number_of_threads", count, 1, limits.MAX_TASKS)
    patterns = config.traffic_patterns
    del patterns[count:]
    while 0 < len(patterns) < count:
        identity = max(pattern.global_traffic_id for pattern in patterns) % (2**31 - 1) + 1
        patterns.append(patterns[0])
        patterns[-1].global_traffic_id = identity
    config.ClearField("thread_affinity_param")
    config.ClearField("explicit_thread_affinity_param")
    config.thread_affinity_type = vm.THREAD_AFFINITY_EXPLICIT
    followers = config.follower_alias_to_id.values() or range(config.group_size)
    for follower, (cpu, pattern) in itertools.product(followers, enumerate(patterns, 1)):
        config.explicit_thread_affinity_param.explicit_thread_affinity_configs.add(
            follower_id=follower, traffic_pattern_id=pattern.global_traffic_id, cpu_core_id=cpu
        )


def _set(pattern: vm.Pattern, name: str, value: Any) -> None:
    traffic = pattern.traffic_characteristics
    flows = pattern.explicit_traffic.flows
    kind = pattern.WhichOneof("kind")
    if name in ("number_of_qps", "number_of_repeats"):
        limits.within(name, value, 1, limits.MAX_QUEUE_PAIRS)
        if not flows:
            raise RailwatchError(f"{name} needs a template with explicit_traffic flows")
    match name:
        case "number_of_qps":
            ends = {(flow.initiator, flow.target) for flow in flows}
            if len(ends) > 1:
                raise RailwatchError("number_of_qps would drop all but the first flow: use number_of_repeats")
            ((initiator, target),) = ends
            del flows[:]
            flows.extend([vm.Explicit.Flow(initiator=initiator, target=target)] * value)
        case "number_of_repeats":
            for flow in flows:
                flow.repeat = value
        case "message_sizes":
            traffic.size_distribution_params_in_bytes.CopyFrom(vm.Characteristics.Sizes(mean=value))
        case "op_ratio_configs":
            del traffic.op_ratio[:]
            traffic.op_ratio.extend(value.op_ratio)
        case "offered_loads":
            pattern.open_loop_parameters.offered_load_gbps = value
        case "arrival_time_distribution_type":
            pattern.open_loop_parameters.arrival_time_distribution_type = value
        case "max_outstanding_ops":
            pattern.closed_loop_max_outstanding = value
        case "experiment_time_seconds":
            traffic.experiment_time.seconds = value
            traffic.experiment_time.nanos = 0
        case "iterations" if kind in ("pingpong_traffic", "bandwidth_traffic"):
            getattr(pattern, kind).iterations = value
        case "iterations":
            raise RailwatchError("iterations needs a template with pingpong_traffic or bandwidth_traffic")
        case _:
            setattr(traffic, name, value)
