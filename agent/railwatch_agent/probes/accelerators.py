"""The tasks that torch runs: a rank of a collective, and the test of one device."""

from typing import Any

from railwatch.checks import collective
from railwatch.devices import registry
from railwatch.errors import RailwatchError
from railwatch.node.view import NodeView
from railwatch.readings import Device, Kind
from railwatch.util.text import counted
from railwatch.v1 import probe_pb2 as pb
from railwatch_agent.probes.follower import Emit, Follower, Rises, accelerator, call

_COLLECTIVE_S = 1800.0
# Its test of the memory comes on top of its duration.
_DEVICE_S = 300.0


class Rank(Follower):
    program, meets = "collective", True

    def __init__(self, task: pb.Task, view: NodeView) -> None:
        super().__init__(task)
        asked = task.collective
        self.device = None if asked.backend == pb.BACKEND_GLOO else accelerator(asked.device, view)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"sizes": collective.sizes(self.task.collective)}

    async def run(self, emit: Emit) -> pb.Measurement:
        result = pb.Collective(**await call(self.worker, "start", {}, _COLLECTIVE_S))
        return with_collective(self.measurement(), self.task.collective, result)

    def measurement(self, error: str = "") -> pb.Measurement:
        return with_collective(super().measurement(error), self.task.collective, pb.Collective())


def with_collective(
    measurement: pb.Measurement, asked: pb.CollectiveTask, result: pb.Collective
) -> pb.Measurement:
    """`result` has each size's time."""
    measurement.group, measurement.message_bytes = asked.group, asked.message_bytes
    measurement.memory = "host" if asked.backend == pb.BACKEND_GLOO else "device"
    result.MergeFrom(
        pb.Collective(kind=asked.kind, backend=asked.backend, rank=asked.rank, ranks=asked.ranks)
    )
    for size in result.sizes:
        figures = collective.gbyte_per_s(asked.kind, size.message_bytes, size.time_us, asked.ranks)
        result.algbw_gbyte_per_s, result.busbw_gbyte_per_s = figures
        result.time_us, size.busbw_gbyte_per_s = size.time_us, result.busbw_gbyte_per_s
        measurement.message_bytes, measurement.iterations = size.message_bytes, asked.iterations
    result.on_sockets &= asked.needs_rdma
    measurement.collective.CopyFrom(result)
    if result.wrong_values:
        measurement.error = counted(result.wrong_values, "wrong value")
    elif result.on_sockets:
        measurement.error = "NCCL fell back from RDMA to sockets"
    return measurement


class DeviceTest(Follower):
    program = "device"
    device: Device

    def __init__(self, task: pb.Task, view: NodeView) -> None:
        super().__init__(task)
        self.device, self._rises = accelerator(task.device.device, view), Rises()
        if self.device.kind is Kind.TPU:
            raise RailwatchError("torch has no test of a TPU")

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"kind": self.device.kind}

    def sampled(self, view: NodeView) -> None:
        if now := next((each.device for each in view.devices if each.device.key == self.device.key), None):
            self._rises.add(registry.error_counters(), self.device, now)
            self.device = now

    async def run(self, emit: Emit) -> pb.Measurement:
        figures = pb.DeviceFigures(
            **await call(self.worker, "start", {}, self.task.device.duration_s + _DEVICE_S)
        )
        measurement = self.measurement(
            counted(figures.wrong_values, "wrong value") * bool(figures.wrong_values)
        )
        measurement.MergeFrom(pb.Measurement(figures=figures, memory="device", counters=+self._rises))
        return measurement
