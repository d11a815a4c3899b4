"""When to write queued changes to disk: within a second, or at once for a caller that is waiting."""

import asyncio
from collections.abc import Awaitable, Callable

from railwatch.runtime.tasks import wait_up_to

# Our choice: changes that no one waits for share one fsync a second.
_LAZY_WRITE_S = 1.0
# Our choice: a page must not wait longer than this for a disk that has stalled.
SLOW_DISK_S = 2.0


class WriteBehind:
    """Calls `flush` again and again, one call at a time. Its owner keeps the queue that `flush` writes."""

    def __init__(self, flush: Callable[[], Awaitable[None]]) -> None:
        self._flush = flush
        self._wanted = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []

    async def run(self) -> None:
        while True:
            await wait_up_to(self._wanted, _LAZY_WRITE_S)
            # One that starts waiting during this flush may have queued a change too late for it.
            waiting = self._waiting
            self._waiting = []
            await self._flush()
            for flushed in waiting:
                flushed.set_result(None)

    def write_soon(self) -> None:
        self._wanted.set()

    async def flushed(self, timeout_s: float | None = None) -> bool:
        """Waits for the end of a flush that begins after this call. False if time runs out first."""
        flushed = asyncio.get_running_loop().create_future()
        self._waiting.append(flushed)
        self.write_soon()
        await asyncio.wait([flushed], timeout=timeout_s)
        return flushed.done()
