"""libtpu's metrics. The workload's own process serves them, so a closed port means an idle host."""

import math
import socket
from collections.abc import Callable

import grpc
from google.protobuf.message import DecodeError

from railwatch.devices.tpu import rules
from railwatch.formats import libtpu_pb2 as pb
from railwatch.readings import Code, Device
from railwatch.util.text import clean

_SERVICE = "/tpu.monitoring.runtime.RuntimeMetricService"
_DEADLINE_S = 0.5
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", 1 << 20)]
# reading, metric, and how the rows of one chip's cores become one value
_METRICS: list[tuple[str, str, Callable[[list[float]], float]]] = [
    ("utilisation_percent", "tpu.runtime.tensorcore.dutycycle.percent", lambda rows: sum(rows) / len(rows)),
    ("memory_used_bytes", "tpu.runtime.hbm.memory.usage.bytes", sum),
    ("memory_total_bytes", "tpu.runtime.hbm.memory.total.bytes", sum),
]
_ABSENT = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNIMPLEMENTED)


def read(chips: list[Device], ports: list[int]) -> None:
    """Add the workload's readings to the chips. A failure to read them is not a fault of the chips."""
    serving = list(filter(_is_open, ports))
    for chip in chips:
        chip.values["processes"] = len(serving)
        chip.state = "" if serving else "idle"
    rows: dict[str, dict[tuple[int, int], float]] = {reading: {} for reading, _, _ in _METRICS}
    errors: dict[int, str] = {}
    trouble = ""
    for port in serving:
        with grpc.insecure_channel(f"127.0.0.1:{port}", _OPTIONS) as channel:
            try:
                for reading, metric, _ in _METRICS:
                    answer = _call(
                        channel, "GetRuntimeMetric", pb.MetricRequest(metric_name=metric).SerializeToString()
                    )
                    for row in pb.MetricResponse.FromString(answer).metric.rows:
                        kind = row.gauge.WhichOneof("value")
                        value = getattr(row.gauge, kind) if kind else math.nan
                        if math.isfinite(value):
                            rows[reading][row.attribute.value.number, port] = value
                cores = pb.StatusResponse.FromString(_call(channel, "GetTpuRuntimeStatus", b"")).cores
                for core in cores.values():
                    errors[core.id.chip_id] = errors.get(core.id.chip_id) or clean(core.error_message)
            except grpc.RpcError as error:
                trouble = f"libtpu's service does not answer: {error.code().name.lower()}"
            except DecodeError:
                trouble = "libtpu's answer cannot be read"
    if not serving:
        return
    for reading, _, combine in _METRICS:
        _spread(chips, reading, [value for _, value in sorted(rows[reading].items())], combine, trouble)
    if len(errors) == len(chips):
        for chip, (_, message) in zip(chips, sorted(errors.items()), strict=True):
            if message:
                chip.codes[rules.CORE_ERROR.code] = Code(message)
    elif messages := [f"on one of the job's chips: {message}" for message in errors.values() if message]:
        chips[0].codes[rules.CORE_ERROR.code] = Code(messages[0])


def _is_open(port: int) -> bool:
    """Far cheaper than a gRPC channel that fails."""
    with socket.socket() as probe:
        probe.settimeout(_DEADLINE_S)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _call(channel: grpc.Channel, method: str, request: bytes) -> bytes:
    call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"{_SERVICE}/{method}")
    try:
        return call(request, timeout=_DEADLINE_S)
    except grpc.RpcError as error:
        if error.code() in _ABSENT:
            return b""
        raise


def _spread(
    chips: list[Device],
    reading: str,
    rows: list[float],
    combine: Callable[[list[float]], float],
    trouble: str,
) -> None:
    """Assigns rows to chips in order, and only if they divide evenly: the ids may be the slice's, not the
    host's.
    """
    each, left_over = divmod(len(rows), len(chips))
    for index, chip in enumerate(chips):
        if trouble or left_over:
            chip.failed[reading] = trouble or f"libtpu gave {len(rows)} values for {len(chips)} chips"
        elif each:
            chip.values[reading] = combine(rows[index * each : (index + 1) * each])
        else:
            chip.unsupported.append(reading)
