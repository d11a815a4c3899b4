"""Reserves nodes in the scheduler for probes. Only the scheduler keeps a record, which outlives a restart."""

import asyncio
from collections.abc import Sequence

from railwatch.config import SchedulerConfig
from railwatch.runtime.clock import Clock
from railwatch.schedulers import reservations
from railwatch.schedulers.base import Scheduler


class Reserver:
    def __init__(self, config: SchedulerConfig, scheduler: Scheduler, clock: Clock) -> None:
        self._config = config
        self._scheduler = scheduler
        self._clock = clock
        # The run that checks repaired nodes. It is short, and a waiting job may well be waiting for the node
        # that it returns, so it may use planned nodes.
        self.return_run_id = ""
        self._reserving = asyncio.Lock()

    async def reserve(self, run_id: str, wanted: Sequence[str]) -> dict[str, str]:
        """Returns the nodes that are refused, and why."""
        async with self._reserving:
            free, refused = reservations.admit(
                wanted,
                await self._scheduler.nodes(),
                await self._scheduler.reservations(),
                self._config.most_probed_share,
                self._clock.time(),
                self._scheduler.name,
                may_use_planned=run_id == self.return_run_id,
            )
            if free:
                refused |= await self._scheduler.reserve(run_id, free)
            return refused

    async def prolong(self, run_id: str) -> None:
        """Gives up the nodes that another reservation is about to take, and keeps the rest."""
        listed = await self._scheduler.reservations()
        own = next((each for each in listed if each.run_id == run_id), None)
        if not own:
            return
        booked = reservations.booked((each for each in listed if each is not own), self._clock.time())
        kept = [name for name in own.nodes if name not in booked]
        if kept == own.nodes:
            await self._scheduler.prolong(run_id)
        elif kept:
            await self._scheduler.prolong(run_id, kept)

    async def unreserve(self, run_id: str) -> None:
        if any(each.run_id == run_id for each in await self._scheduler.reservations()):
            await self._scheduler.unreserve(run_id)
