"""The right to load this node (promise 6): exclusive, short, and gone when a job starts."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from railwatch.control import LEASE_S
from railwatch.errors import RailwatchError
from railwatch.node.view import NodeView
from railwatch.traffic.limits import MAX_TASKS
from railwatch_agent.probes.idle import job_on, why_busy
from railwatch_agent.probes.round import Round

log = logging.getLogger(__name__)


class Lease:
    def __init__(self, view: Callable[[], NodeView], duration_s: float = LEASE_S) -> None:
        self._view = view
        self._duration_s = duration_s
        self._run_id = self._holder = ""
        self._timer: asyncio.TimerHandle | None = None
        self._round: Round | None = None
        self._closing: set[asyncio.Task[None]] = set()
        # A worker's pid may still show in a sample after it has gone.
        self._own_pids: deque[int] = deque(maxlen=2 * MAX_TASKS)
        # The last run to lose the lease, and why.
        self._ended = ("", "")

    def acquire(self, run_id: str, holder: str) -> None:
        if self._run_id not in ("", run_id):
            raise RailwatchError(f"busy: {self._holder} is running {self._run_id}")
        if busy := why_busy(self._view(), self._own_pids):
            raise RailwatchError(f"busy: {busy}")
        self._run_id, self._holder = run_id, holder
        log.info("run %s by %s has the lease", run_id, holder)
        self.renew(run_id)

    def renew(self, run_id: str) -> None:
        self.require(run_id)
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self._duration_s, self._end, "its lease ran out")
        if self._round:
            self._round.renew()

    def require(self, run_id: str) -> None:
        if not run_id or run_id != self._run_id:
            why = self._ended[1] if run_id and run_id == self._ended[0] else "it holds no lease"
            raise RailwatchError(f"the run was stopped: {why}")

    def round(self, run_id: str) -> Round:
        self.require(run_id)
        if self._round is None:
            raise RailwatchError("no round is prepared")
        return self._round

    async def begin(self, run_id: str, round_: Round) -> None:
        """Make this the lease's round, once the last one's workers are gone."""
        self.require(run_id)
        self._close_round()
        self._round = round_
        await self._closed()

    def abandon(self, round_: Round) -> None:
        if round_ is self._round:
            self._close_round()

    def own(self, pid: int) -> None:
        self._own_pids.append(pid)

    def sampled(self) -> None:
        """Call after each sample: a job that has started takes the node back."""
        if not self._run_id:
            return
        view = self._view()
        if self._round:
            self._round.sampled(view)
        if job := job_on(view, self._own_pids):
            self._end(f"a job has started: {job}")
        elif doubt := why_busy(view, self._own_pids):
            self._end(doubt)

    async def release(self, run_id: str | None = None, why: str = "its lease was released") -> None:
        """End this run's lease, or whichever run's it is."""
        if self._run_id and run_id in (None, self._run_id):
            self._end(why)
        await self._closed()

    def _end(self, why: str) -> None:
        log.info("run %s ends: %s", self._run_id, why)
        self._ended, self._run_id = (self._run_id, why), ""
        if self._timer:
            self._timer.cancel()
        self._close_round()

    def _close_round(self) -> None:
        if self._round:
            closing = asyncio.create_task(self._round.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
            self._round = None

    async def _closed(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)
