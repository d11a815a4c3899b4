"""One round of a run on this node: its tasks' workers, through prepare, connect and start."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

from railwatch.checks.collective import all_reduce_gbyte_per_s
from railwatch.errors import RailwatchError
from railwatch.faults import ports
from railwatch.node.view import NodeView
from railwatch.readings import ACCELERATORS, Device
from railwatch.text import counted, quoted
from railwatch.traffic import limits
from railwatch.v1 import probe_pb2 as pb
from railwatch_agent.hardware import Launcher, TaskFailed, Worker

# Importing torch from a shared file system, or forming a large group, can take minutes.
_SET_UP_S = 300.0
_COLLECTIVE_S = 600.0


@dataclass(frozen=True)
class Place:
    """Where a round runs, and who hears of its measurements."""

    run_id: str
    node: str
    ip: str
    loopback_only: bool
    simulated: bool
    launcher: Launcher
    on_worker: Callable[[int], None]
    on_measured: Callable[[list[pb.Measurement]], None]


class Round:
    def __init__(self, place: Place, tasks: Sequence[pb.Task], view: NodeView) -> None:
        self._place = place
        self._tasks = {task.id: task for task in tasks}
        self._devices = {task.id: _device_of(task, view) for task in tasks}
        self._workers: dict[int, Worker] = {}
        self._next_phase = "prepare"
        self._closed = False

    async def prepare(self) -> tuple[list[pb.Endpoint], list[pb.Measurement]]:
        self._enter("prepare", then="connect")
        endpoints: list[pb.Endpoint] = []
        for task in self._tasks.values():
            device = self._devices[task.id]
            if device and task.HasField("rdma") and not ports.is_up(device):
                return [], self._measured(
                    [self._failure(task, f"{device.label} is {device.state or 'missing'}")]
                )
        for task in self._tasks.values():
            self._workers[task.id] = worker = await self._place.launcher.launch(task.probe)
            self._place.on_worker(worker.pid)
            if self._closed:
                await self.close()
                raise RailwatchError("the round was ended")

        async def prepare_one(task: pb.Task) -> list[pb.Measurement]:
            device, place = self._devices[task.id], self._place
            arguments = {
                "device": device.info if device else {},
                "ip": place.ip,
                "loopback_only": place.loopback_only,
            }
            result = await self._call(task, "prepare", arguments | {"task": _plain(task)}, _SET_UP_S)
            endpoints.append(ParseDict(result, pb.Endpoint(task_id=task.id)))
            return []

        return endpoints, [failure async for failures in self._each(prepare_one) for failure in failures]

    async def connect(self, peers: Sequence[pb.Endpoint]) -> list[pb.Measurement]:
        self._enter("connect", then="start")
        by_task = {endpoint.task_id: endpoint for endpoint in peers}
        if by_task.keys() != self._tasks.keys():
            raise RailwatchError("the peers do not match the tasks")
        for task in self._tasks.values():
            if task.HasField("collective"):
                limits.check_rendezvous(by_task[task.id].rendezvous, self._place.loopback_only)

        async def connect_one(task: pb.Task) -> list[pb.Measurement]:
            await self._call(task, "connect", _plain(by_task[task.id]), _SET_UP_S)
            return []

        return [failure async for failures in self._each(connect_one) for failure in failures]

    def start(self) -> AsyncIterator[list[pb.Measurement]]:
        self._enter("start", then="")

        async def start_one(task: pb.Task) -> list[pb.Measurement]:
            timeout_s = task.rdma.duration_s + 60 if task.HasField("rdma") else _COLLECTIVE_S
            result = await self._call(task, "start", {}, timeout_s)
            return [self._measurement(task, flow) for flow in result["flows"]]

        return self._each(start_one)

    def renew(self) -> None:
        for worker in self._workers.values():
            worker.renew()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(worker.close() for worker in self._workers.values()))

    def _enter(self, phase: str, then: str) -> None:
        if phase != self._next_phase:
            raise RailwatchError(f"{phase} is out of turn")
        self._next_phase = then

    async def _call(
        self, task: pb.Task, operation: str, arguments: dict[str, Any], timeout_s: float
    ) -> dict[str, Any]:
        try:
            async with asyncio.timeout(timeout_s):
                return await self._workers[task.id].call(operation, arguments)
        except TimeoutError:
            raise TaskFailed(f"no answer to {operation} in {timeout_s:.0f} s") from None

    async def _each(self, step: Callable[[pb.Task], Any]) -> AsyncIterator[list[pb.Measurement]]:
        """Each task's measurements as its step ends."""

        async def guarded(task: pb.Task) -> list[pb.Measurement]:
            try:
                return self._measured(await step(task))
            except TaskFailed as failure:
                # A worker that the agent ended has measured nothing, and has not failed.
                if self._closed:
                    raise RailwatchError("the round was ended") from None
                return self._measured([self._failure(task, str(failure))])

        steps = [asyncio.create_task(guarded(task)) for task in self._tasks.values()]
        try:
            for finished in asyncio.as_completed(steps):
                yield await finished
        finally:
            for pending in steps:
                pending.cancel()
            await asyncio.gather(*steps, return_exceptions=True)

    def _measured(self, measurements: list[pb.Measurement]) -> list[pb.Measurement]:
        if measurements:
            self._place.on_measured(measurements)
        return measurements

    def _failure(self, task: pb.Task, error: str) -> pb.Measurement:
        flow = task.rdma.queue_pairs[0].id if task.HasField("rdma") else task.collective.group
        return self._measurement(task, {"flow": flow, "error": error})

    def _measurement(self, task: pb.Task, flow: dict[str, Any]) -> pb.Measurement:
        place, device = self._place, self._devices[task.id]
        measurement = pb.Measurement(
            run_id=place.run_id,
            task_id=task.id,
            node=place.node,
            device=device.label if device else "",
            probe=task.probe,
            finished_unix_s=time.time(),
            simulated=place.simulated,
            message_bytes=task.rdma.message_bytes or task.collective.message_bytes,
            memory="device" if task.collective.device else "host",
        )
        ParseDict(flow, measurement)
        measurement.peer = next(
            (pair.peer for pair in task.rdma.queue_pairs if pair.id == measurement.flow), ""
        )
        if measurement.HasField("collective"):
            result, asked = measurement.collective, task.collective
            result.backend, result.rank, result.ranks = asked.backend, asked.rank, asked.ranks
            figures = all_reduce_gbyte_per_s(asked.message_bytes, result.time_us, asked.ranks)
            result.algbw_gbyte_per_s, result.busbw_gbyte_per_s = figures
            if result.wrong_values:
                measurement.error = counted(result.wrong_values, "wrong value")
        return measurement


def _device_of(task: pb.Task, view: NodeView) -> Device | None:
    """A request only chooses among the node's own devices. Their names for a worker come from the node."""
    if task.HasField("rdma"):
        found = [each.device for each in view.devices if each.rail == task.rdma.rail]
        wanted = f"rail {task.rdma.rail}"
    elif task.collective.backend == pb.BACKEND_GLOO:
        return None
    else:
        accelerators = (each.device for each in view.devices if each.device.kind in ACCELERATORS)
        found = [device for device in accelerators if device.label == task.collective.device]
        wanted = f"accelerator {quoted(task.collective.device)}"
    if not found:
        raise RailwatchError(f"there is no {wanted}")
    return found[0]


def _plain(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
