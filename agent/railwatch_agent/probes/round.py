"""One round of a run on this node: its tasks' workers, through prepare, connect, start and finish."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from railwatch.config import AgentConfig
from railwatch.errors import RailwatchError
from railwatch.node.view import NodeView
from railwatch.rpc.sockets import START_LEAD_S
from railwatch.runtime.tasks import all_of
from railwatch.traffic import limits
from railwatch.v1 import probe_pb2 as pb
from railwatch.v1.control_pb2 import StartResponse
from railwatch.v1.traffic_pb2 import RdmaTask
from railwatch_agent.hardware import Launcher, TaskFailed, Worker
from railwatch_agent.probes.accelerators import CollectiveRunner, DeviceRunner
from railwatch_agent.probes.programs import PROGRAMS
from railwatch_agent.probes.runner import TaskRunner, call, plain
from railwatch_agent.probes.traffic import TrafficRunner

# Importing torch from a shared file system, or forming a large group, can take minutes.
_SET_UP_S = 300.0
_Step = Callable[[TaskRunner], Awaitable[pb.Measurement | None]]


@dataclass(frozen=True)
class RoundContext:
    """What a round needs from its node, and where its measurements go."""

    run_id: str
    node: str
    ip: str
    loopback_only: bool
    simulated: bool
    launcher: Launcher
    config: AgentConfig
    on_worker: Callable[[int, str], None]
    on_measured: Callable[[list[pb.Measurement]], None]


class NodeRound:
    """Takes all of this node's tasks through each phase together. The phases must come in order."""

    def __init__(self, context: RoundContext, tasks: Sequence[pb.Task], view: NodeView) -> None:
        self._context = context
        self._runners = [
            _runner_for(_with_defaults(task, context.config), view, context.config) for task in tasks
        ]
        self._workers: list[Worker] = []
        self._next_phase = "prepare"
        self._closed = False
        self._finished = False

    async def prepare(self) -> tuple[list[pb.Endpoint], list[pb.Measurement]]:
        self._enter("prepare", then="connect")
        context = self._context
        endpoints = list[pb.Endpoint]()
        for runner in self._runners:
            if obstacle := runner.obstacle():
                return [], [self._measured(runner.failed(obstacle, pb.ERROR_SOURCE_TRANSPORT))]
        for runner in self._runners:
            runner.worker = await context.launcher.launch(runner.program)
            self._workers.append(runner.worker)
            context.on_worker(runner.worker.pid, runner.helper)
            if self._closed:
                await self.close()
                raise RailwatchError("the round was ended")

        async def prepare_one(runner: TaskRunner) -> None:
            arguments = runner.arguments() | {"ip": context.ip, "loopback_only": context.loopback_only}
            result = await call(runner.worker, "prepare", arguments, _SET_UP_S)
            endpoints.append(pb.Endpoint(task_id=runner.task.id, **result))

        failures: list[pb.Measurement] = []
        await self._each(prepare_one, failures.append)
        return endpoints, failures

    async def connect(self, peers: Sequence[pb.Endpoint]) -> list[pb.Measurement]:
        self._enter("connect", then="start")
        by_task = {endpoint.task_id: endpoint for endpoint in peers}
        if by_task.keys() != {runner.task.id for runner in self._runners}:
            raise RailwatchError("the peers do not match the tasks")
        for runner in self._runners:
            if runner.uses_rendezvous:
                limits.check_rendezvous(by_task[runner.task.id].rendezvous, self._context.loopback_only)

        async def connect_one(runner: TaskRunner) -> None:
            await call(runner.worker, "connect", plain(by_task[runner.task.id]), _SET_UP_S)

        failures: list[pb.Measurement] = []
        await self._each(connect_one, failures.append)
        return failures

    async def start(self, at_unix_s: float) -> AsyncGenerator[StartResponse]:
        self._enter("start", then="")
        if at_unix_s:
            wait_s = at_unix_s - time.time()
            # A start time that is far off means that the clocks disagree.
            await asyncio.sleep(wait_s if -START_LEAD_S <= wait_s <= START_LEAD_S else START_LEAD_S)
        if self._finished:
            return
        responses: asyncio.Queue[StartResponse | None] = asyncio.Queue()
        running = asyncio.create_task(
            self._each(
                lambda runner: runner.run(lambda now: responses.put_nowait(StartResponse(progress=now))),
                lambda measurement: responses.put_nowait(StartResponse(measurements=[measurement])),
            )
        )
        running.add_done_callback(lambda _: responses.put_nowait(None))
        try:
            while response := await responses.get():
                yield response
            running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    def finish(self, complete: bool, settle: bool) -> None:
        self._finished = True
        for runner in self._runners:
            runner.finish(complete, settle)

    def sampled(self, view: NodeView) -> None:
        for runner in self._runners:
            runner.sampled(view)

    def renew(self) -> None:
        for worker in self._workers:
            worker.renew()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(worker.close() for worker in self._workers))

    def _enter(self, phase: str, then: str) -> None:
        if phase != self._next_phase:
            raise RailwatchError(f"the leader called {phase} out of order")
        self._next_phase = then

    async def _each(self, step: _Step, on_measured: Callable[[pb.Measurement], None]) -> None:
        async def guarded(runner: TaskRunner) -> None:
            try:
                measurement = await step(runner)
            except TaskFailed as failure:
                # A worker that the agent ended has measured nothing, and has not failed.
                if self._closed:
                    raise RailwatchError("the round was ended") from None
                measurement = runner.failed(str(failure), failure.source)
            if measurement:
                on_measured(self._measured(measurement))

        await all_of(map(guarded, self._runners))

    def _measured(self, measurement: pb.Measurement) -> pb.Measurement:
        context = self._context
        measurement.run_id = context.run_id
        measurement.node = context.node
        measurement.simulated = context.simulated
        context.on_measured([measurement])
        return measurement


def _with_defaults(asked: pb.Task, config: AgentConfig) -> pb.Task:
    """A task that names no traffic class or P_Key gets the node's."""
    task = pb.Task()
    task.CopyFrom(asked)
    spec: RdmaTask | pb.CollectiveTask
    if task.HasField("rdma"):
        spec = task.rdma
    elif task.HasField("collective"):
        spec = task.collective
    elif task.program.HasField("collective"):
        spec = task.program.collective
    else:
        return task
    spec.traffic_class = spec.traffic_class or config.traffic_class
    spec.pkey = spec.pkey or config.pkey
    return task


def _runner_for(task: pb.Task, view: NodeView, config: AgentConfig) -> TaskRunner:
    if task.HasField("program"):
        return PROGRAMS[task.probe](task, view, config)
    if task.HasField("rdma"):
        return TrafficRunner(task, view)
    if task.HasField("device"):
        return DeviceRunner(task, view)
    return CollectiveRunner(task, view)
