"""Reconnects to the broker after a random delay, so that a fleet does not reconnect all at once."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

from railwatch.bus.connection import BrokerError
from railwatch.config import MAX_RECONNECT_DELAY_S, RECONNECT_SPREAD_S

# A connection that drops sooner than this does not reset the backoff.
_STABLE_AFTER_S = 30.0


def delay_s(
    failures: int,
    uniform: Callable[[float, float], float] = random.uniform,
    first_s: float = RECONNECT_SPREAD_S,
) -> float:
    """Exponential backoff, with full jitter."""
    return uniform(0.1, min(MAX_RECONNECT_DELAY_S, first_s * 2 ** min(failures, 16)))


async def keep_connected(
    session: Callable[[], Awaitable[None]], report: Callable[[str], None], first_s: float = RECONNECT_SPREAD_S
) -> None:
    """Run sessions until one returns. Each new cause of failure is reported once."""
    failures = 0
    last_cause = ""
    while True:
        started_s = time.monotonic()
        try:
            return await session()
        except BrokerError as error:
            if time.monotonic() - started_s > _STABLE_AFTER_S:
                failures = 0
                last_cause = ""
            if str(error) != last_cause:
                last_cause = str(error)
                report(last_cause)
        await asyncio.sleep(delay_s(failures, first_s=first_s))
        failures += 1
