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
from railwatch_agent.hardware import Launcher, TaskFailed, Worker
from railwatch_agent.probes.accelerators import DeviceTest, Rank
from railwatch_agent.probes.follower import Follower, call, plain
from railwatch_agent.probes.programs import PROGRAMS
from railwatch_agent.probes.traffic import Traffic

# Importing torch from a shared file system, or forming a large group, can take minutes.
_SET_UP_S = 300.0
_Step = Callable[[Follower], Awaitable[pb.Measurement | None]]


@dataclass(frozen=True)
class Place:
    """Where a round runs, and who hears of its measurements."""

    run_id: str
    node: str
    ip: str
    loopback_only: bool
    simulated: bool
    launcher: Launcher
    config: AgentConfig
    on_worker: Callable[[int, str], None]
    on_measured: Callable[[list[pb.Measurement]], None]


class Round:
    def __init__(self, place: Place, tasks: Sequence[pb.Task], view: NodeView) -> None:
        self._place = place
        self._followers = [_follower(task, view, place.config) for task in tasks]
        self._workers: list[Worker] = []
        self._next_phase = "prepare"
        self._closed = self._finished = False

    async def prepare(self) -> tuple[list[pb.Endpoint], list[pb.Measurement]]:
        self._enter("prepare", then="connect")
        place, endpoints = self._place, list[pb.Endpoint]()
        for follower in self._followers:
            if obstacle := follower.obstacle():
                return [], [self._measured(follower.measurement(obstacle))]
        for follower in self._followers:
            follower.worker = await place.launcher.launch(follower.program)
            self._workers.append(follower.worker)
            place.on_worker(follower.worker.pid, follower.helper)
            if self._closed:
                await self.close()
                raise RailwatchError("the round was ended")

        async def prepare_one(follower: Follower) -> None:
            arguments = follower.arguments() | {"ip": place.ip, "loopback_only": place.loopback_only}
            result = await call(follower.worker, "prepare", arguments, _SET_UP_S)
            endpoints.append(pb.Endpoint(task_id=follower.task.id, **result))

        failures: list[pb.Measurement] = []
        await self._each(prepare_one, failures.append)
        return endpoints, failures

    async def connect(self, peers: Sequence[pb.Endpoint]) -> list[pb.Measurement]:
        self._enter("connect", then="start")
        by_task = {endpoint.task_id: endpoint for endpoint in peers}
        if by_task.keys() != {follower.task.id for follower in self._followers}:
            raise RailwatchError("the peers do not match the tasks")
        for follower in self._followers:
            if follower.meets:
                limits.check_rendezvous(by_task[follower.task.id].rendezvous, self._place.loopback_only)

        async def connect_one(follower: Follower) -> None:
            await call(follower.worker, "connect", plain(by_task[follower.task.id]), _SET_UP_S)

        failures: list[pb.Measurement] = []
        await self._each(connect_one, failures.append)
        return failures

    async def start(self, at_unix_s: float) -> AsyncGenerator[StartResponse]:
        self._enter("start", then="")
        if at_unix_s:
            wait_s = at_unix_s - time.time()
            await asyncio.sleep(wait_s if -START_LEAD_S <= wait_s <= START_LEAD_S else START_LEAD_S)
        if self._finished:
            return
        responses: asyncio.Queue[StartResponse | None] = asyncio.Queue()
        running = asyncio.create_task(
            self._each(
                lambda follower: follower.run(lambda now: responses.put_nowait(StartResponse(progress=now))),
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
        for follower in self._followers:
            follower.finish(complete, settle)

    def sampled(self, view: NodeView) -> None:
        for follower in self._followers:
            follower.sampled(view)

    def renew(self) -> None:
        for worker in self._workers:
            worker.renew()

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(worker.close() for worker in self._workers))

    def _enter(self, phase: str, then: str) -> None:
        if phase != self._next_phase:
            raise RailwatchError(f"{phase} is out of turn")
        self._next_phase = then

    async def _each(self, step: _Step, on_measured: Callable[[pb.Measurement], None]) -> None:
        async def guarded(follower: Follower) -> None:
            try:
                measurement = await step(follower)
            except TaskFailed as failure:
                # A worker that the agent ended has measured nothing, and has not failed.
                if self._closed:
                    raise RailwatchError("the round was ended") from None
                measurement = follower.measurement(str(failure))
            if measurement:
                on_measured(self._measured(measurement))

        await all_of(map(guarded, self._followers))

    def _measured(self, measurement: pb.Measurement) -> pb.Measurement:
        place = self._place
        measurement.run_id, measurement.node, measurement.simulated = (
            place.run_id,
            place.node,
            place.simulated,
        )
        place.on_measured([measurement])
        return measurement


def _follower(task: pb.Task, view: NodeView, config: AgentConfig) -> Follower:
    if task.HasField("program"):
        return PROGRAMS[task.probe](task, view, config)
    return (Traffic if task.HasField("rdma") else DeviceTest if task.HasField("device") else Rank)(task, view)
