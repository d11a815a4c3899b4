"""A round's tasks on this node, one kind of worker each."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from railwatch.checks.collective import all_reduce_gbyte_per_s
from railwatch.errors import RailwatchError
from railwatch.faults import ports
from railwatch.node.rates import CONGESTION_COUNTERS, ERROR_COUNTERS
from railwatch.node.view import NodeView
from railwatch.readings import ACCELERATORS, Device
from railwatch.tasks import wait_up_to
from railwatch.text import counted, quoted
from railwatch.traffic.plan import leads
from railwatch.traffic.tally import TaskTally
from railwatch.v1 import probe_pb2 as pb
from railwatch.v1 import traffic_pb2
from railwatch_agent.hardware import TaskFailed, Worker

Emit = Callable[[traffic_pb2.Progress], None]

_COLLECTIVE_S = 600.0
# A worker reports each second, unless it is starved or stuck in its driver.
_SILENCE_S = 30.0
_SETTLE_S = 2.5
_COUNTERS = ("tx_bytes_total", "rx_bytes_total", *sorted(ERROR_COUNTERS | CONGESTION_COUNTERS))


class Follower:
    """A request only chooses among the node's own devices. Their names for a worker come from the node."""

    program: str
    worker: Worker
    device: Device | None

    def __init__(self, task: pb.Task) -> None:
        self.task = task

    def arguments(self) -> dict[str, Any]:
        return {"task": plain(self.task), "device": self.device.info if self.device else {}}

    def obstacle(self) -> str:
        """Why the hardware would fail it."""
        return ""

    def sampled(self, view: NodeView) -> None:
        pass

    def finish(self, complete: bool, settle: bool) -> None:
        pass

    async def run(self, emit: Emit) -> pb.Measurement | None:
        raise NotImplementedError

    def measurement(self, error: str = "") -> pb.Measurement:
        return pb.Measurement(
            task_id=self.task.id,
            probe=self.task.probe,
            device=self.device.label if self.device else "",
            finished_unix_s=time.time(),
            error=error,
        )


class Rank(Follower):
    program = "collective"

    def __init__(self, task: pb.Task, view: NodeView) -> None:
        super().__init__(task)
        asked = task.collective
        self.device = None if asked.backend == pb.BACKEND_GLOO else _accelerator(asked.device, view)

    async def run(self, emit: Emit) -> pb.Measurement:
        measurement, asked = self.measurement(), self.task.collective
        measurement.MergeFrom(pb.Measurement(**await call(self.worker, "start", {}, _COLLECTIVE_S)))
        measurement.finished_unix_s, result = time.time(), measurement.collective
        result.backend, result.rank, result.ranks = asked.backend, asked.rank, asked.ranks
        figures = all_reduce_gbyte_per_s(asked.message_bytes, result.time_us, asked.ranks)
        result.algbw_gbyte_per_s, result.busbw_gbyte_per_s = figures
        if result.wrong_values:
            measurement.error = counted(result.wrong_values, "wrong value")
        return measurement

    def measurement(self, error: str = "") -> pb.Measurement:
        measurement, asked = super().measurement(error), self.task.collective
        measurement.group, measurement.message_bytes = asked.group, asked.message_bytes
        measurement.memory = "device" if asked.device else "host"
        return measurement


class Traffic(Follower):
    device: Device

    def __init__(self, task: pb.Task, view: NodeView) -> None:
        super().__init__(task)
        self.program = "perftest" if task.rdma.perftest else "verbs"
        port = next((each.device for each in view.devices if each.rail == task.rdma.rail), None)
        if port is None:
            raise RailwatchError(f"there is no rail {task.rdma.rail}")
        self.device, self._gpu = port, _accelerator(task.rdma.gpu, view) if task.rdma.gpu else None
        self._tally = TaskTally("", task)
        self._running = self._complete = self._settles = False
        self._rises: dict[str, int] = {}
        self._values, self._cut = dict(port.values), ""
        self._sampled = asyncio.Event()

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {
            "gpu": self._gpu.info if self._gpu else {},
            "listens": not self._tally.leads,
        }

    def obstacle(self) -> str:
        return "" if ports.is_up(self.device) else f"{self.device.label} is {self.device.state or 'missing'}"

    def sampled(self, view: NodeView) -> None:
        port = next((each.device for each in view.devices if each.device.key == self.device.key), None)
        if port is None:
            return
        self.device, before, self._values = port, self._values, dict(port.values)
        if self._running:
            for name in _COUNTERS:
                if name in before and name in port.values:
                    rise = int(max(0, port.values[name] - before[name]))
                    self._rises[name.removesuffix("_total")] = (
                        self._rises.get(name.removesuffix("_total"), 0) + rise
                    )
            # A state that could not be read is no reason to stop.
            if port.state and not self._cut and (obstacle := self.obstacle()):
                self._cut = obstacle
                self.worker.stop()
        self._sampled.set()

    def finish(self, complete: bool, settle: bool) -> None:
        if self._running:
            self._complete, self._settles = complete, settle
            self.worker.stop(complete)

    async def run(self, emit: Emit) -> pb.Measurement | None:
        def report(progress: traffic_pb2.Progress) -> None:
            progress.task_id, progress.port = self.task.id, self.device.label
            progress.counters.update(self._rises)
            self._tally.add(progress)
            emit(progress)

        def heard(fields: dict[str, Any]) -> None:
            deadline.reschedule(asyncio.get_running_loop().time() + _SILENCE_S)
            report(traffic_pb2.Progress(**fields))

        self._running = True
        try:
            async with asyncio.timeout(_SILENCE_S) as deadline:
                last = traffic_pb2.Progress(**await self.worker.call("start", {}, heard))
        except TimeoutError:
            raise TaskFailed(f"its worker has said nothing for {_SILENCE_S:.0f} s") from None
        last.error = self._cut or last.error
        report(last)
        if self._settles and not last.error:
            self._sampled.clear()
            await wait_up_to(self._sampled, _SETTLE_S)
            report(traffic_pb2.Progress())
        error = last.error or (self._tally.shortfall if self._complete else "")
        return self.measurement(error) if error or self._tally.messages else None

    def measurement(self, error: str = "") -> pb.Measurement:
        measurement, spec, tally = super().measurement(error), self.task.rdma, self._tally
        peers = {pair.peer for pair in spec.queue_pairs}
        measurement.peer = peers.pop() if len(peers) == 1 else ""
        measurement.message_bytes, measurement.iterations = spec.buffer_bytes, tally.messages.total()
        measurement.memory, measurement.cpu_limited = "device" if spec.gpu else "host", tally.cpu_limited
        if error or not leads(spec):
            return measurement
        if not spec.HasField("ping_pong"):
            measurement.bandwidth.gbit_per_s = tally.gbit_per_s(tally.payload_bytes) or 0
        elif tally.summary:
            measurement.latency.CopyFrom(tally.summary)
        elif tally.latency.samples:
            latency = measurement.latency
            latency.min_us, latency.p50_us, latency.p99_us, latency.max_us = tally.latency.percentiles_us(
                0, 50, 99, 100
            )
        return measurement


async def call(worker: Worker, operation: str, arguments: dict[str, Any], timeout_s: float) -> dict[str, Any]:
    try:
        async with asyncio.timeout(timeout_s):
            return await worker.call(operation, arguments)
    except TimeoutError:
        raise TaskFailed(f"no answer to {operation} in {timeout_s:.0f} s") from None


def plain(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def _accelerator(label: str, view: NodeView) -> Device:
    for each in view.devices:
        if each.device.kind in ACCELERATORS and each.device.label == label:
            return each.device
    raise RailwatchError(f"there is no accelerator {quoted(label)}")
