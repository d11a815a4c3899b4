"""A leader's exclusive right to run tests on this node."""

import asyncio
import logging
from collections.abc import Callable

from railwatch.errors import Busy, RailwatchError
from railwatch.node.view import NodeView
from railwatch.rpc.sockets import LEASE_S
from railwatch_agent.probes.idle import OwnProcesses, job_on, why_unknown
from railwatch_agent.probes.round import NodeRound

log = logging.getLogger(__name__)

_IN_MAINTENANCE = "the node is in maintenance"


class Lease:
    """Held by one run at a time. It ends, with the run's workers, when it is not renewed or a job starts."""

    def __init__(self, view: Callable[[], NodeView], duration_s: float = LEASE_S) -> None:
        self._view = view
        self._duration_s = duration_s
        self._run_id = ""
        self._holder = ""
        self._forced = False
        self._timer: asyncio.TimerHandle | None = None
        self._round: NodeRound | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._own = OwnProcesses()
        # The last run to lose the lease, and why.
        self._ended = ("", "")
        self._evicted = ""

    def acquire(self, run_id: str, holder: str, force: bool = False) -> None:
        # A released leader tells a busy node by the first word of the error.
        if self._run_id not in ("", run_id):
            raise Busy(f"busy: {self._holder} is running a test (run {self._run_id})")
        if run_id == self._evicted:
            # The job may not have opened a device yet.
            raise Busy("busy: a job has started")
        view = self._view()
        if view.maintenance:
            raise Busy(_IN_MAINTENANCE)
        if not force and (job := job_on(view, self._own)):
            raise Busy(f"busy: {job}")
        if not force and (unknown := why_unknown(view)):
            raise RailwatchError(unknown)
        if run_id != self._run_id:
            log.info("run %s: %s took the lease%s", run_id, holder, ", with --force" if force else "")
        self._run_id = run_id
        self._holder = holder
        self._forced = force
        self.renew(run_id)

    def renew(self, run_id: str) -> None:
        self.require(run_id)
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(
            self._duration_s, self._end, f"the leader did not renew the lease in {self._duration_s:g} s"
        )
        if self._round:
            self._round.renew()

    def require(self, run_id: str) -> None:
        if not run_id or run_id != self._run_id:
            why = self._ended[1] if run_id and run_id == self._ended[0] else "it holds no lease on this node"
            raise RailwatchError(f"the run was stopped: {why}")

    def round(self, run_id: str) -> NodeRound:
        self.require(run_id)
        if self._round is None:
            raise RailwatchError("no round is prepared")
        return self._round

    async def begin(self, run_id: str, round_: NodeRound) -> None:
        """Make this the lease's round, once the last one's workers are gone."""
        self.require(run_id)
        self._close_round()
        self._round = round_
        await self._closed()

    def abandon(self, round_: NodeRound) -> None:
        if round_ is self._round:
            self._close_round()

    def own(self, pid: int, helper: str) -> None:
        self._own.add(pid, helper)

    def sampled(self) -> None:
        """Call after each round of samples, to end the lease if a job has started."""
        if not self._run_id:
            return
        view = self._view()
        if self._round:
            self._round.sampled(view)
        if not self._forced and (job := job_on(view, self._own)):
            self._end(f"a job has started: {job}")
        elif view.maintenance:
            self._end(_IN_MAINTENANCE)
        elif not self._forced and (unknown := why_unknown(view)):
            self._end(unknown)

    async def evict(self, why: str) -> None:
        self._evicted = self._run_id or self._evicted
        await self.release(why=why)

    async def release(self, run_id: str | None = None, why: str = "the lease was released") -> None:
        """End this run's lease or, with no run given, any run's."""
        if self._run_id and run_id in (None, self._run_id):
            self._end(why)
        await self._closed()

    def _end(self, why: str) -> None:
        log.info("run %s has ended on this node: %s", self._run_id, why)
        self._ended = (self._run_id, why)
        self._run_id = ""
        if self._timer:
            self._timer.cancel()
        self._close_round()
        self._own.expect_no_helper()

    def _close_round(self) -> None:
        if self._round:
            closing = asyncio.create_task(self._round.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
            self._round = None

    async def _closed(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)
