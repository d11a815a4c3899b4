"""Plans an all-reduce, and turns its time into nccl-tests' figures."""

from railwatch.errors import RailwatchError
from railwatch.traffic.plan import Round
from railwatch.v1 import node_pb2
from railwatch.v1 import probe_pb2 as pb

_BACKEND_DEVICES = {pb.BACKEND_NCCL: node_pb2.DEVICE_KIND_GPU, pb.BACKEND_HCCL: node_pb2.DEVICE_KIND_NPU}


def backend_name(backend: int) -> str:
    names = {pb.BACKEND_GLOO: "gloo", pb.BACKEND_NCCL: "nccl", pb.BACKEND_HCCL: "hccl"}
    return names.get(backend, "unknown")  # type: ignore[call-overload,no-any-return]


def choose_backend(inventories: dict[str, node_pb2.Inventory]) -> pb.Backend.ValueType:
    """The accelerators' own library if any node has them: a pass on Gloo would say nothing of those."""
    kinds = {device.kind for inventory in inventories.values() for device in inventory.devices}
    return next((backend for backend, kind in _BACKEND_DEVICES.items() if kind in kinds), pb.BACKEND_GLOO)


def all_reduce(
    inventories: dict[str, node_pb2.Inventory],
    backend: pb.Backend.ValueType,
    message_bytes: int,
    iterations: int,
) -> Round:
    """One group, with a rank for each accelerator, or for each node on Gloo."""
    places = []
    for node, inventory in inventories.items():
        kind = _BACKEND_DEVICES.get(backend)
        devices = [device.id for device in inventory.devices if device.kind == kind] if kind else [""]
        if not devices:
            raise RailwatchError(
                f"{node} has no device for {backend_name(backend)}; --backend gloo needs none"
            )
        places += [(node, device) for device in devices]
    if len(places) < 2:
        raise RailwatchError("an all-reduce needs at least two ranks: name more nodes")
    round_: Round = {node: [] for node in inventories}
    for rank, (node, device) in enumerate(places):
        task = pb.CollectiveTask(
            rank=rank,
            ranks=len(places),
            backend=backend,
            device=device,
            # Whole float32 values.
            message_bytes=message_bytes - message_bytes % 4,
            iterations=iterations,
        )
        round_[node].append(pb.Task(id=rank, probe=pb.PROBE_ALL_REDUCE, collective=task))
    return round_


def all_reduce_gbyte_per_s(message_bytes: int, time_us: float, ranks: int) -> tuple[float, float]:
    """Algorithm bandwidth and bus bandwidth."""
    algorithm = message_bytes / time_us / 1e3
    return algorithm, algorithm * 2 * (ranks - 1) / ranks
