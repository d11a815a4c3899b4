"""Runs awaitables together. Unlike asyncio.TaskGroup, these raise the first error itself, not a group."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_STARTED_AT_ONCE = 64
# Enough for a timer to wake a task, and for that to send a call.
_TURNS = 8


async def first_of(*awaitables: Awaitable[object]) -> None:
    """Run them until one ends, cancel the rest, and raise whatever that one raised."""
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        await _cancel(tasks)


async def all_of(awaitables: Iterable[Awaitable[_T]]) -> list[_T]:
    """The result of each. The first error cancels the rest, and is raised unchanged."""
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await _cancel(tasks)


async def all_of_paced(awaitables: Iterable[Awaitable[_T]]) -> list[_T]:
    """As `all_of`, but starts a few at a time, so that thousands do not hold up the loop as they start."""
    tasks: list[asyncio.Future[_T]] = []
    try:
        for each in awaitables:
            tasks.append(asyncio.ensure_future(each))
            if len(tasks) % _STARTED_AT_ONCE == 0:
                await let_others_run()
    except BaseException:
        await _cancel(tasks)
        raise
    return await all_of(tasks)


async def for_each(items: Iterable[_T], call: Callable[[_T], Awaitable[object]], at_once: int) -> None:
    """Calls it for the items in order, a few at a time. The first error cancels the rest."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await call(item)

    await all_of(work() for _ in range(at_once))


async def despite_errors(run: Callable[[], Awaitable[None]], what: str, pause_s: float = 60.0) -> None:
    """Starts a loop again after an error. It is for work that must not take the rest of a service down."""
    while True:
        try:
            return await run()
        except Exception:
            log.exception("%s ended with an internal error, and starts again in %g s", what, pause_s)
        await asyncio.sleep(pause_s)


async def _cancel(tasks: Sequence[asyncio.Future[_T]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def let_others_run() -> None:
    """Between the steps of a long computation. Each `await` of another task takes a turn of the loop."""
    for _ in range(_TURNS):
        await asyncio.sleep(0)


async def wait_up_to(event: asyncio.Event, timeout_s: float) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    timer = asyncio.get_running_loop().call_later(timeout_s, event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()
    event.clear()
