import asyncio
import time


def until(condition, timeout_s=20, what="the condition"):
    """The condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"{what} did not hold within {timeout_s} s"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout_s=20, what="the condition"):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"{what} did not hold within {timeout_s} s"
        await asyncio.sleep(0.02)
    return value
