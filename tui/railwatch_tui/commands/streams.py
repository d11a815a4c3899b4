"""Standard output and error that never raise.

A reader that leaves, a terminal that hangs up or a disk that fills must not end a command halfway
through a run, or replace its exit status. So a stream that fails discards the rest, and keeps the cause.
"""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDOUT = 1
_STDERR = 2
_failures: dict[int, OSError] = {}


class _Tolerant(io.FileIO):
    """A stream that records its first error, and discards all later output."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._is_terminal = self.isatty()

    def write(self, data: "ReadableBuffer") -> int:
        if self.fileno() not in _failures:
            try:
                return super().write(data)
            except OSError as error:
                has_hung_up = self._is_terminal and error.errno == errno.EIO
                _failures[self.fileno()] = BrokenPipeError() if has_hung_up else error
        return memoryview(data).nbytes


def install() -> None:
    # Textual draws on the originals, so those are replaced too.
    sys.stdout = sys.__stdout__ = _tolerant(_STDOUT, sys.stdout)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _tolerant(_STDERR, sys.stderr)  # type: ignore[misc]


def _tolerant(descriptor: int, before: TextIO | None) -> io.TextIOWrapper:
    if before is None:
        # It was closed when the command started.
        return open(os.devnull, "w")
    raw = _Tolerant(descriptor)
    # A terminal that cannot show a glyph should still get the verdict.
    return io.TextIOWrapper(
        io.BufferedWriter(raw),
        before.encoding,
        "replace",
        line_buffering=raw.isatty() or descriptor == _STDERR,
    )


def output_has_failed() -> bool:
    return _STDOUT in _failures


def final_status(status: int) -> int:
    """The exit status. A closed pipe does not change it. Any other loss of output turns 0 into 2."""
    sys.stdout.flush()
    error = _failures.get(_STDOUT)
    if error is None or isinstance(error, BrokenPipeError):
        return status
    print(f"railwatch: cannot write the output: {error.strerror}", file=sys.stderr)
    return status or 2
