import asyncio
import os

import pytest

from railwatch.runtime.commands import run_command
from railwatch.runtime.write_behind import WriteBehind


async def test_a_command_gets_its_input_and_gives_its_status_and_both_outputs():
    words = ["/bin/sh", "-c", 'cat; echo "$WORD" >&2; exit 3']
    assert await run_command(words, 30, stdin=b"in", environment={"WORD": "w"}) == (3, b"in", b"w\n")


async def test_a_command_that_runs_out_of_time_is_killed(monkeypatch):
    started = []
    start = asyncio.create_subprocess_exec

    async def noting(*words, **options):
        started.append(await start(*words, **options))
        return started[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", noting)
    with pytest.raises(TimeoutError):
        await run_command(["sleep", "1000"], 0.01)
    with pytest.raises(ProcessLookupError):
        os.kill(started[0].pid, 0)


async def test_a_flush_that_was_already_under_way_does_not_count_for_a_later_change():
    begun = asyncio.Queue()
    may_end = asyncio.Semaphore(0)

    async def flush():
        begun.put_nowait(None)
        await may_end.acquire()

    writer = WriteBehind(flush)
    running = asyncio.create_task(writer.run())
    writer.write_soon()
    await begun.get()
    later = asyncio.create_task(writer.flushed())
    assert not await writer.flushed(0.01)
    may_end.release()
    await begun.get()
    assert not await writer.flushed(0.01) and not later.done()
    may_end.release()
    assert await later
    running.cancel()
