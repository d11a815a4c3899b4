"""Holds a run's reservation in the scheduler, through the monitor."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.rpc import monitor_client
from railwatch.schedulers.base import RESERVED_S
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch.v1 import monitor_pb2 as pb
from railwatch.wire import meanings

_PROLONG_S = 30.0
# It leaves the workers time to stop before the reservation ends.
_LAPSES_S = RESERVED_S - 20.0


@contextlib.asynccontextmanager
async def reserved(
    config: Config, run_id: str, nodes: Sequence[str], stop_run: Callable[[RailwatchError], None]
) -> AsyncIterator[dict[str, str]]:
    """Keeps the scheduler's jobs off these nodes. Gives those that it could not, and why."""
    own = set(hostlist.nodes(os.environ.get("SLURM_JOB_NODELIST", "")))
    wanted = [node for node in nodes if node not in own]
    standing = await monitor_client.find(config) if wanted else None
    if not (standing and (scheduler := meanings.scheduler(standing))):
        yield {}
        return

    async def reserve(**fields: Any) -> pb.ReserveResponse:
        request = pb.ReserveRequest(run_id=run_id, **fields)
        return await monitor_client.call(
            config, lambda stub: stub.Reserve(request, timeout=monitor_client.TIMEOUT_S), standing
        )

    async def prolong() -> None:
        """Returns once a renewal has succeeded."""
        while True:
            await asyncio.sleep(_PROLONG_S)
            with contextlib.suppress(RailwatchError):
                await reserve(prolong=True)
                return

    async def keep_prolonging(lapses_s: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            while True:
                await asyncio.wait_for(prolong(), lapses_s)
        cause = f"the monitor could not renew its reservation in {scheduler}"
        stop_run(RailwatchError(f"the run was stopped, because {cause}: run `railwatch doctor`"))

    try:
        response = await reserve(nodes=wanted)
    except RailwatchError as error:
        way_out = ". Inside salloc, no reservation is needed" if scheduler == meanings.SLURM else ""
        raise RailwatchError(f"cannot reserve the nodes in {scheduler}: {error}{way_out}") from None
    # Slurm's prolog stops a probe before a job starts, with or without a reservation. Kubernetes has none.
    in_service = set(wanted) - response.refused.keys() - {each.name for each in standing.nodes if each.out}
    must_hold = scheduler != meanings.SLURM and bool(in_service)
    prolonging = asyncio.create_task(keep_prolonging(_LAPSES_S if must_hold else None))
    request = pb.UnreserveRequest(run_id=run_id)
    try:
        yield {node: clean(why) for node, why in response.refused.items()}
    finally:
        prolonging.cancel()
        with contextlib.suppress(RailwatchError):
            await monitor_client.call(config, lambda stub: stub.Unreserve(request, timeout=10), standing)
