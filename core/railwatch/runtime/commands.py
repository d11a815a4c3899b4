"""Runs another program to its end, under a time limit and without a shell."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# A program that is stuck in a driver outlives SIGKILL, and so may a child that holds its pipes.
_EXIT_S = 5.0
_CHUNK_BYTES = 2**18


class TooMuchOutput(OSError):
    """The program printed more than the caller allows."""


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
    most_bytes: int | None = None,
) -> CommandResult:
    """Raises TimeoutError if time runs out, and another OSError if the program cannot be started.

    The program is killed on a timeout or a cancellation, or once either output exceeds `most_bytes`. In its
    own session, Ctrl-C does not reach it, and its children are killed with it.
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
        async with asyncio.timeout(timeout_s):
            if most_bytes is None:
                output, errors = await process.communicate(stdin or None)
            else:
                output, errors = await _communicate_within(process, stdin, most_bytes)
            return CommandResult(await process.wait(), output, errors)
    except BaseException:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if own_session:
                os.killpg(process.pid, signal.SIGKILL)
            else:
                process.kill()
        # Its pipes close only once they have been read to the end.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), _EXIT_S)
        raise


async def _communicate_within(
    process: asyncio.subprocess.Process, stdin: bytes, most_bytes: int
) -> tuple[bytes, bytes]:
    async def read(stream: asyncio.StreamReader | None) -> bytes:
        chunks = []
        size_bytes = 0
        while stream and (chunk := await stream.read(_CHUNK_BYTES)):
            chunks.append(chunk)
            size_bytes += len(chunk)
            if size_bytes > most_bytes:
                raise TooMuchOutput
        return b"".join(chunks)

    if process.stdin:
        process.stdin.write(stdin)
        process.stdin.close()
    try:
        async with asyncio.TaskGroup() as group:
            output = group.create_task(read(process.stdout))
            errors = group.create_task(read(process.stderr))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return output.result(), errors.result()
