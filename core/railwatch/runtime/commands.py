"""Runs another program to its end, under a time limit and without a shell."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class CommandResult(NamedTuple):
    status: int
    output: bytes
    errors: bytes


async def run_command(
    words: Sequence[str],
    timeout_s: float,
    *,
    stdin: bytes = b"",
    environment: Mapping[str, str] | None = None,
    own_session: bool = False,
) -> CommandResult:
    """Raises TimeoutError if time runs out, and another OSError if the program cannot be started.

    The program is killed on a timeout or a cancellation. In its own session, Ctrl-C does not reach it.
    """
    process = await asyncio.create_subprocess_exec(
        *words,
        stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=environment,
        start_new_session=own_session,
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(stdin or None), timeout_s)
    finally:
        if process.returncode is None:
            process.kill()
        status = await process.wait()
    return CommandResult(status, output, errors)
