"""Plans a collective, and converts its time to bandwidth as nccl-tests does."""

from collections.abc import Mapping

from railwatch.errors import RailwatchError
from railwatch.traffic.plan import Round
from railwatch.v1 import node_pb2
from railwatch.v1 import probe_pb2 as pb

# By nccl-tests' names for their programs.
BENCHMARKS = {
    "all_reduce_perf": pb.COLLECTIVE_KIND_ALL_REDUCE,
    "all_gather_perf": pb.COLLECTIVE_KIND_ALL_GATHER,
    "reduce_scatter_perf": pb.COLLECTIVE_KIND_REDUCE_SCATTER,
    "alltoall_perf": pb.COLLECTIVE_KIND_ALL_TO_ALL,
    "broadcast_perf": pb.COLLECTIVE_KIND_BROADCAST,
    "sendrecv_perf": pb.COLLECTIVE_KIND_SEND_RECEIVE,
}
BACKENDS = {"gloo": pb.BACKEND_GLOO, "nccl": pb.BACKEND_NCCL, "hccl": pb.BACKEND_HCCL}
_BACKEND_DEVICES = {pb.BACKEND_NCCL: node_pb2.DEVICE_KIND_GPU, pb.BACKEND_HCCL: node_pb2.DEVICE_KIND_NPU}
Inventories = Mapping[str, node_pb2.Inventory]


def backend_name(backend: int) -> str:
    return next((name for name, known in BACKENDS.items() if known == backend), "unknown")


def kind_name(kind: int) -> str:
    value = pb.CollectiveKind.DESCRIPTOR.values_by_number.get(kind)
    if not value or not kind:
        return "collective"
    return value.name.removeprefix("COLLECTIVE_KIND_").lower().replace("_", "-")


def choose_backend(inventories: Inventories) -> pb.Backend.ValueType:
    """The accelerators' own library if any node has them: a pass on Gloo would say nothing of those."""
    kinds = {device.kind for inventory in inventories.values() for device in inventory.devices}
    return next((backend for backend, kind in _BACKEND_DEVICES.items() if kind in kinds), pb.BACKEND_GLOO)


def devices_for(inventory: node_pb2.Inventory, backend: pb.Backend.ValueType) -> list[str]:
    """A rank for each accelerator, or for the node on Gloo. NCCL cannot use a GPU that is in MIG mode."""
    kind = _BACKEND_DEVICES.get(backend)
    if not kind:
        return [""]
    return [device.id for device in inventory.devices if device.kind == kind and not device.mig]


def in_mig_mode(inventory: node_pb2.Inventory, backend: pb.Backend.ValueType) -> list[str]:
    """The accelerators that get no rank."""
    kind = _BACKEND_DEVICES.get(backend)
    return [device.id for device in inventory.devices if device.kind == kind and device.mig]


def group(inventories: Inventories, wanted: pb.CollectiveTask, ranks_per_device: int = 1) -> Round:
    """One group of all these nodes' ranks."""
    places = []
    for node, inventory in inventories.items():
        devices = devices_for(inventory, wanted.backend)
        if not devices and in_mig_mode(inventory, wanted.backend):
            raise RailwatchError(
                f"every GPU of {node} is in MIG mode, which NCCL does not support: "
                "leave the node out, or use the gloo backend"
            )
        if not devices:
            raise RailwatchError(
                f"{node} has no accelerator for {backend_name(wanted.backend)}: use the gloo backend"
            )
        places += [(node, device) for device in devices for _ in range(ranks_per_device)]
    if len(places) < 2:
        raise RailwatchError("a collective needs at least two ranks: name more nodes")
    shared = pb.Task(probe=pb.PROBE_COLLECTIVE, collective=wanted)
    shared.collective.ranks = len(places)
    round_: Round = {node: [] for node in inventories}
    for rank, (node, device) in enumerate(places):
        task = pb.Task()
        task.CopyFrom(shared)
        task.id = rank
        own = task.collective
        own.rank = rank
        own.device = device
        round_[node].append(task)
    return round_


def needs_rdma(inventories: Inventories, backend: int) -> bool:
    has_rails = (any(device.HasField("rail") for device in own.devices) for own in inventories.values())
    return backend == pb.BACKEND_NCCL and len(inventories) > 1 and all(has_rails)


def sizes(wanted: pb.CollectiveTask) -> list[int]:
    """The message sizes. Each is twice the last, as with nccl-tests' `-f 2`."""
    smallest = wanted.smallest_bytes or wanted.message_bytes
    return [smallest << power for power in range((wanted.message_bytes // smallest).bit_length())]


def gbyte_per_s(kind: int, message_bytes: int, time_us: float, ranks: int) -> tuple[float, float]:
    """Algorithm bandwidth and bus bandwidth."""
    algorithm = message_bytes / time_us / 1e3
    if kind in (pb.COLLECTIVE_KIND_BROADCAST, pb.COLLECTIVE_KIND_SEND_RECEIVE):
        return algorithm, algorithm
    # The share of the data that each rank must exchange with the others. An all-reduce does so twice.
    share = (ranks - 1) / ranks
    if kind == pb.COLLECTIVE_KIND_ALL_REDUCE:
        share *= 2
    return algorithm, algorithm * share
