"""Traffic configs in verbsmarks' text format."""

BANDWIDTH = "bandwidth_traffic { initiator: 0 target: 1 }"


def times_text(seconds, margin_s=0.0):
    durations = {"delay_time": 0, "buffer_time": margin_s, "experiment_time": seconds}
    return " ".join(
        f"{name} {{ seconds: {int(s)} nanos: {round(s % 1 * 1e9)} }}" for name, s in durations.items()
    )


def open_loop(gbit_per_s, arrivals="FIXED"):
    kind = f"arrival_time_distribution_type: ARRIVAL_TIME_DISTRIBUTION_{arrivals}"
    return f"open_loop_parameters {{ offered_load_gbps: {gbit_per_s} {kind} }}"


def pattern_text(
    kind,
    identity=1,
    ops=("WRITE",),
    size=4096,
    connection="RC",
    participants="all: true",
    load="closed_loop_max_outstanding: 8",
    times=None,
    batch=1,
    traffic="",
    more="",
):
    """With no size, each op gives its own."""
    sizes = "BY_OPS" if size is None else f"FIXED size_distribution_params_in_bytes {{ mean: {size} }}"
    ratios = " ".join(
        f"op_ratio {{ {'ratio: 1' * (' ratio:' not in op)} op_code: RDMA_OP_{op} }}" for op in ops
    )
    return f"""traffic_patterns {{
        global_traffic_id: {identity} participants {{ {participants} }} {kind} {load} {more}
        connection_type: CONNECTION_TYPE_{connection}
        traffic_characteristics {{
            {ratios} message_size_distribution_type: MESSAGE_SIZE_DISTRIBUTION_{sizes}
            {times or times_text(1)} batch_size: {batch} {traffic}
        }}
    }}"""


def config_text(*patterns, size, more=""):
    return "\n".join((f"group_size: {size}", *patterns, more))
