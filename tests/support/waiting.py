import asyncio
import time

# Only a test that fails waits this long. A test that proves a time limit gives its own.
PATIENCE_S = 60


def until(condition, timeout_s=PATIENCE_S, what="the condition"):
    """The condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        asked_s = time.monotonic()
        if value := condition():
            return value
        time.sleep(_pause_s(asked_s, deadline_s, f"{what} did not hold within {timeout_s} s"))


async def eventually(condition, timeout_s=PATIENCE_S, what="the condition"):
    deadline_s = time.monotonic() + timeout_s
    while True:
        asked_s = time.monotonic()
        if value := condition():
            return value
        await asyncio.sleep(_pause_s(asked_s, deadline_s, f"{what} did not hold within {timeout_s} s"))


def _pause_s(asked_s, deadline_s, failure):
    """A costly condition, such as one that runs a command, must leave the processor to what it waits for."""
    now_s = time.monotonic()
    assert now_s < deadline_s, failure
    return min(max(0.02, 4 * (now_s - asked_s)), 0.5)
