"""Runs a round that has been set up. However it ends, each agent gets time to report its measurements."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from railwatch.errors import RailwatchError
from railwatch.rpc.agent_client import NodeError, errors_of
from railwatch.rpc.sockets import START_LEAD_S
from railwatch.runtime.tasks import all_of, first_of
from railwatch.traffic.tally import Tally
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import probe_pb2

if TYPE_CHECKING:
    from railwatch.rpc.agent_client import Stub

# After a failure, the others have this long to report. A rank would only wait for the one that failed.
_AFTER_FAILURE_S = 2.0
_FINISH_S = 120.0
# Takes measurements, and says whether any is a failure.
Keep = Callable[[Iterable[probe_pb2.Measurement]], bool]


class ActiveRound:
    """Starts the agents' tasks, passes their measurements to `keep`, and tells the agents when to finish."""

    def __init__(
        self,
        run_id: str,
        agents: Mapping[str, "Stub"],
        tally: Tally,
        keep: Keep,
    ) -> None:
        self._run_id = run_id
        self._agents = agents
        self.tally = tally
        self._keep = keep
        self._failed = asyncio.Event()
        self._progressed = asyncio.Event()
        self._error: RailwatchError | None = None
        self._unfinished = set(agents)

    def break_off(self, error: RailwatchError) -> None:
        self._error = self._error or error
        self._failed.set()
        self._progressed.set()

    async def run(self, settle: bool) -> None:
        request = pb.StartRequest(
            run_id=self._run_id, at_unix_s=time.time() + START_LEAD_S if self.tally.tasks else 0
        )
        await first_of(all_of(self._listen(node, request) for node in self._agents), self._finish(settle))
        if self._error:
            raise self._error

    async def _listen(self, node: str, request: pb.StartRequest) -> None:
        call = self._agents[node].Start(request)
        try:
            with errors_of(node):
                async for response in call:
                    if response.HasField("progress"):
                        self.tally.add(node, response.progress)
                    if self._keep(response.measurements):
                        self._failed.set()
                    self._progressed.set()
            self._unfinished.discard(node)
        except RailwatchError as error:
            self.break_off(error)
        finally:
            call.cancel()

    async def _finish(self, settle: bool) -> None:
        while not self._failed.is_set() and not (self.tally.tasks and self.tally.done):
            await self._progressed.wait()
            self._progressed.clear()
        complete = not self._failed.is_set()
        request = pb.FinishRequest(run_id=self._run_id, complete=complete, settle=settle and complete)

        async def tell(node: str) -> None:
            # An agent that cannot be told breaks its own stream, or its lease.
            with contextlib.suppress(RailwatchError), errors_of(node):
                await self._agents[node].Finish(request, timeout=_FINISH_S)

        async def tell_all() -> None:
            await all_of(map(tell, self._agents))
            await asyncio.Event().wait()

        async def time_out() -> None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._failed.wait(), _FINISH_S)
            if not self._failed.is_set():
                self.break_off(
                    NodeError(min(self._unfinished), f"the workers did not finish in {_FINISH_S:.0f} s")
                )
            await asyncio.sleep(_AFTER_FAILURE_S)

        await first_of(tell_all(), time_out())
