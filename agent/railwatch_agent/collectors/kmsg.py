"""Follows /dev/kmsg, or a plain file in its place."""

import asyncio
import contextlib
import ctypes
import itertools
import os
import stat
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from pathlib import Path

from railwatch.devices.kernel_log import parse_record, read_saved
from railwatch.readings import SourceState
from railwatch.runtime.tasks import wait_up_to
from railwatch_agent.hardware import LogGap, LogItem, LogLine, LogState

_RETRY_S = 2.0
# The loop gets a turn after this many records, so that a flood cannot delay a heartbeat.
_RECORDS_PER_TURN = 200
_READ_BYTES = 16384
_IN_MODIFY = 2


class Kmsg:
    """Yields the log's lines with a cursor, and reopens the log if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cursor = ""

    async def follow(self, cursor: str) -> AsyncGenerator[LogItem, None]:
        """Reports the state OK only after all the lines that the log already held."""
        self._cursor = cursor
        while True:
            try:
                with contextlib.ExitStack() as stack:
                    descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
                    stack.callback(os.close, descriptor)
                    if stat.S_ISCHR(os.fstat(descriptor).st_mode):
                        lines = self._records(descriptor)
                        wake_descriptor = descriptor
                    else:
                        wake_descriptor = stack.enter_context(_modifications(self._path))
                        lines = self._file_lines(descriptor, wake_descriptor)
                    async for item in _paced(lines, wake_descriptor):
                        yield item
            except OSError as error:
                hint = " (this needs root or CAP_SYSLOG)" if isinstance(error, PermissionError) else ""
                yield LogState(SourceState.FAILED, f"cannot read {self._path}: {error.strerror}{hint}")
                await asyncio.sleep(_RETRY_S)

    async def backlog(self) -> AsyncIterator[LogItem]:
        """All that the log holds now, and then its state."""
        async with contextlib.aclosing(Kmsg(self._path).follow("")) as items:
            async for item in items:
                yield item
                if isinstance(item, LogState):
                    return

    def _records(self, descriptor: int) -> Iterator[LogItem | None]:
        """Yields None whenever there is nothing more to read for now.

        The kernel numbers a boot's records from zero, and a reader starts at the oldest that is left.
        """
        last = int(self._cursor) if self._cursor.isdecimal() else None
        while True:
            try:
                raw = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                yield None
                continue
            except BrokenPipeError:
                # Records were overwritten. The next one's number tells how many.
                continue
            record = parse_record(raw.decode(errors="replace"))
            if record is None:
                # Containers often have /dev/null or a console here.
                raise OSError(0, "the file is not a kernel log")
            if last is not None and record.sequence <= last:
                continue
            if last is not None and record.sequence > last + 1:
                yield LogGap(record.sequence - last - 1)
            last = record.sequence
            self._cursor = str(last)
            yield LogLine(record.text, max(0.0, time.monotonic() - record.since_boot_s), self._cursor)

    def _file_lines(self, descriptor: int, modifications: int) -> Iterator[LogLine | None]:
        """Ends if the file is replaced or truncated. The lines get no age: a file's timestamps cannot be
        trusted.
        """
        inode = os.fstat(descriptor).st_ino
        cursor_inode, _, cursor_offset = self._cursor.partition(":")
        offset = int(cursor_offset) if cursor_inode == str(inode) and cursor_offset else 0
        while True:
            with contextlib.suppress(BlockingIOError):
                os.read(modifications, 4096)
            chunk = os.pread(descriptor, _READ_BYTES, offset)
            whole_lines = chunk.split(b"\n")[:-1]
            messages = list(read_saved(line.decode(errors="replace") for line in whole_lines))
            if len(chunk) == _READ_BYTES and len(messages) > 1:
                # More of its lines may be in the next chunk.
                messages.pop()
            sizes = (len(line) + 1 for line in whole_lines)
            for saved in messages:
                offset += sum(itertools.islice(sizes, saved.lines))
                self._cursor = f"{inode}:{offset}"
                yield LogLine(saved.message, 0.0, self._cursor)
            if not whole_lines and len(chunk) == _READ_BYTES:
                # Far longer than any line of the kernel's.
                offset += len(chunk)
                yield LogLine("", 0.0, self._cursor)
            elif not whole_lines:
                now = self._path.stat()
                if now.st_ino != inode or now.st_size < offset:
                    self._cursor = ""
                    return
                yield None


async def _paced(lines: Iterator[LogItem | None], wake_descriptor: int) -> AsyncIterator[LogItem]:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    caught_up = False
    for count, line in enumerate(lines, 1):
        if line:
            yield line
            if count % _RECORDS_PER_TURN == 0:
                await asyncio.sleep(0)
            continue
        if not caught_up:
            caught_up = True
            yield LogState(SourceState.OK)
        loop.add_reader(wake_descriptor, readable.set)
        try:
            await wait_up_to(readable, _RETRY_S)
        finally:
            loop.remove_reader(wake_descriptor)


@contextlib.contextmanager
def _modifications(path: Path) -> Iterator[int]:
    """A descriptor that becomes readable when the file is written."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        libc.inotify_add_watch(descriptor, os.fsencode(path), _IN_MODIFY)
        yield descriptor
    finally:
        os.close(descriptor)
