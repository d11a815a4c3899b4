"""Follows the node's pods and its jobs' processes, adds their progress to the status, and fetches stacks."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence

import msgspec

from railwatch.errors import RailwatchError
from railwatch.node import device_jobs, job_progress
from railwatch.node.job_progress import ProgressWatch
from railwatch.node.view import NodeView, PodListing
from railwatch.readings import ACCELERATORS, Device
from railwatch.runtime.tasks import despite_errors, first_of
from railwatch.util.text import quoted
from railwatch.v1 import node_pb2 as pb
from railwatch.wire.stacks import MAX_PROCESSES, ProcessStack
from railwatch_agent.collectors.threaded import CallThread
from railwatch_agent.sampler import Sampler

log = logging.getLogger(__name__)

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
        if sampler.hardware.list_pods:
            unread = PodListing(why_unknown="the kubelet's pods have not been listed yet")
            sampler.watch.pods.listed(unread, time.monotonic())

    def sampled(self, view: NodeView) -> None:
        self._view = view
        self._watch.sampled(view.devices, time.monotonic())
        if not view.kubelet.why_unknown:
            self._watch.held_by(view.kubelet.pods, time.monotonic())

    async def run(self) -> None:
        loops = [despite_errors(self._keep_scanning, "the scan of the jobs' processes")]
        if list_pods := self._sampler.hardware.list_pods:
            loops.append(despite_errors(lambda: self._keep_listing(list_pods), "the listing of pods"))
        await first_of(*loops)

    async def _keep_listing(self, list_pods: Callable[[Sequence[Device]], PodListing]) -> None:
        watch = self._sampler.watch
        thread = CallThread()
        logged = ""
        try:
            while True:
                accelerators = [each for each in watch.devices() if each.kind in ACCELERATORS]
                listing = await thread.call(list_pods, accelerators)
                watch.pods.listed(listing, time.monotonic())
                problem = listing.why_unknown or listing.notice
                if problem and problem != logged:
                    log.warning("%s", problem)
                logged = problem
                await asyncio.sleep(self._sampler.config.agent.sample_interval_s)
        finally:
            thread.close()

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
            noun = "pod" if self._sampler.hardware.list_pods else "job"
            raise RailwatchError(f"{noun} {quoted(job_id)} has no process on this node")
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
        path = self._sampler.config.agent.stacks_socket
        try:
            async with asyncio.timeout(_STACKS_TIMEOUT_S):
                reader, writer = await asyncio.open_unix_connection(path)
                with contextlib.closing(writer):
                    writer.write(" ".join(map(str, pids)).encode() + b"\n")
                    answer = b""
                    while len(answer) < _MAX_STACKS_BYTES and (piece := await reader.read(_MAX_STACKS_BYTES)):
                        answer += piece
            return msgspec.json.decode(answer, type=list[ProcessStack])
        except (FileNotFoundError, ConnectionRefusedError):
            if self._sampler.hardware.list_pods:
                raise RailwatchError(
                    f"stacks are off, since nothing serves {path}. To read one process's stack, run "
                    "`py-spy dump` in its pod"
                ) from None
            raise RailwatchError(
                "stacks are off. `systemctl enable --now railwatch-stacks.socket` on the node allows them"
            ) from None
        except (OSError, msgspec.DecodeError):
            raise RailwatchError(
                "railwatch-stacks gave no answer: see `journalctl -u 'railwatch-stacks@*'`"
            ) from None
