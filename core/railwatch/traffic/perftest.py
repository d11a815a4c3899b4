"""Hands a round's pairs to perftest, which is written in C and can use a GPU's memory."""

from collections.abc import Mapping

from railwatch.errors import RailwatchError
from railwatch.traffic.plan import Round
from railwatch.traffic.translate import TrafficPlan
from railwatch.v1 import node_pb2
from railwatch.v1 import traffic_pb2 as pb


def check(plan: TrafficPlan) -> None:
    """Refuses a plan that asks for anything that perftest cannot do."""
    for part in plan.parts:
        task = part.task
        if part.kind not in ("bandwidth", "ping-pong"):
            raise RailwatchError(
                f"perftest runs only bandwidth and ping-pong: use --engine verbs for {part.kind}"
            )
        for field, given in (
            ("open_loop_parameters (--gbps)", task.pace.arrivals),
            ("bidirectional", part.kind == "bandwidth" and task.work and task.incoming),
            ("validate_op_buffers (--validate)", task.validate),
            ("populate_op_buffers", task.populate),
            ("max_ops_to_initiate", task.max_batches),
            ("min_rnr_timer", task.min_rnr_timer),
            ("buffer_time", task.margin_s),
            ("enable_per_second_stats", task.per_second),
            ("skip_latency_stats", task.ping_pong.no_latency),
            ("UD (--ud), because it does not count lost datagrams", task.datagram),
        ):
            if given:
                raise RailwatchError(f"perftest does not support {field}: use --engine verbs")


def hand_over(round_: Round, inventories: Mapping[str, node_pb2.Inventory], gpu_memory: bool) -> None:
    for node, listed in round_.items():
        for task in listed:
            task.rdma.perftest = True
            if gpu_memory:
                task.rdma.gpu = _nearest_gpu(node, inventories[node], task.rdma)


def _nearest_gpu(node: str, inventory: node_pb2.Inventory, task: pb.RdmaTask) -> str:
    """The GPU that shares the most PCI bridges with the task's port."""
    port = next(
        device for device in inventory.devices if device.HasField("rail") and device.rail == task.rail
    )
    gpus = [device for device in inventory.devices if device.kind == node_pb2.DEVICE_KIND_GPU]
    if not gpus:
        raise RailwatchError(f"{node} has no GPU for --memory gpu")
    above = set(port.bridges)
    return max(gpus, key=lambda gpu: (len(above.intersection(gpu.bridges)), gpu.numa == port.numa)).id
