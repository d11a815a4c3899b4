"""A run counts the monitor as down after the same silence as a viewer does."""

import asyncio

import pytest

from railwatch.leader.run import Run


@pytest.mark.parametrize(
    ("has_reported", "silent_s", "is_waited_for"),
    [(False, 1, True), (False, 5, False), (True, 5, True), (True, 16, False)],
)
async def test_a_run_waits_longer_for_a_monitor_that_has_reported(has_reported, silent_s, is_waited_for):
    run = Run("quick", {})
    run._monitor_s -= silent_s
    if has_reported:
        run._monitor_reported.set()
    asyncio.get_running_loop().call_later(0.05, run._monitor_reported.set)
    assert await run.monitor_is_reporting() == is_waited_for
