"""Scans the jobs' processes now and then, adds their progress to the status, and fetches their stacks."""

import asyncio
import contextlib
import time

import msgspec

from railwatch.errors import RailwatchError
from railwatch.node import device_jobs, job_progress
from railwatch.node.job_progress import ProgressWatch
from railwatch.node.view import NodeView
from railwatch.readings import ACCELERATORS
from railwatch.runtime.tasks import despite_errors
from railwatch.util.text import quoted
from railwatch.v1 import node_pb2 as pb
from railwatch.wire.stacks import MAX_PROCESSES, ProcessStack
from railwatch_agent.collectors.threaded import CallThread
from railwatch_agent.sampler import Sampler

_SAMPLES_PER_SCAN = 10
_LONGEST_PAUSE_S = 10.0
_STACKS_TIMEOUT_S = 90.0
_MAX_STACKS_BYTES = 3 << 20


class JobFollower:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._watch = ProgressWatch()
        self._view: NodeView | None = None
        sample_s = sampler.config.agent.sample_interval_s
        self._interval_s = max(sample_s, min(_LONGEST_PAUSE_S, _SAMPLES_PER_SCAN * sample_s))

    def sampled(self, view: NodeView) -> None:
        self._view = view
        self._watch.sampled(view.devices, time.monotonic())

    async def run(self) -> None:
        await despite_errors(self._keep_scanning, "the scan of the jobs' processes")

    async def _keep_scanning(self) -> None:
        thread = CallThread()
        try:
            while True:
                await asyncio.sleep(self._interval_s)
                if self._view:
                    registered = self._registered(self._view)
                    scan = await thread.call(self._sampler.hardware.scan_jobs, registered)
                    self._watch.scanned(scan, self._view.devices, time.monotonic())
        finally:
            thread.close()

    def _registered(self, view: NodeView) -> dict[int, str]:
        uses = device_jobs.registered_uses(self._sampler.watch.jobs.registered)
        return {
            process.pid: use.id
            for each in view.devices
            for use in uses.get(each.device.key, ())
            for process in each.device.processes
            if use.uid in (process.uid, 0)
        }

    def add_to(self, status: pb.Status) -> None:
        job_progress.add_to(status, self._watch, time.monotonic())

    async def stacks(self, job_id: str) -> list[ProcessStack]:
        job = next((each for each in self._watch.jobs if each.id == job_id), None)
        if not job or not self._view:
            raise RailwatchError(f"job {quoted(job_id)} has no process on this node")
        stacks = await self._ask_for_stacks(list(job.workers)[:MAX_PROCESSES])
        accelerators = (each.device for each in self._view.devices if each.device.kind in ACCELERATORS)
        devices = {process.pid: device.label for device in accelerators for process in device.processes}
        states = {each.pid: each.state for each in job.stuck}
        for stack in stacks:
            stack.device = devices.get(stack.pid, "")
            stack.state = states.get(stack.pid, "")
        return stacks

    async def _ask_for_stacks(self, pids: list[int]) -> list[ProcessStack]:
        if self._sampler.hardware.simulated:
            raise RailwatchError("a simulated job has no stacks")
        try:
            async with asyncio.timeout(_STACKS_TIMEOUT_S):
                path = self._sampler.config.agent.stacks_socket
                reader, writer = await asyncio.open_unix_connection(path)
                with contextlib.closing(writer):
                    writer.write(" ".join(map(str, pids)).encode() + b"\n")
                    answer = b""
                    while len(answer) < _MAX_STACKS_BYTES and (piece := await reader.read(_MAX_STACKS_BYTES)):
                        answer += piece
            return msgspec.json.decode(answer, type=list[ProcessStack])
        except (FileNotFoundError, ConnectionRefusedError):
            raise RailwatchError(
                "stacks are off. `systemctl enable --now railwatch-stacks.socket` on the node allows them"
            ) from None
        except (OSError, msgspec.DecodeError):
            raise RailwatchError(
                "railwatch-stacks gave no answer: see `journalctl -u 'railwatch-stacks@*'`"
            ) from None
