"""Finds the signatures in a log of any size, in constant memory.

One RE2 automaton for all signatures runs over each block, so Python sees only the lines that match. Between
them, it looks only for signs that the job made progress.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import re2

from railwatch.jobs.diagnosis.origins import Origin, origin_of
from railwatch.jobs.diagnosis.signatures import JOB_OUTPUT, OWN_LINE, PROGRESS, SIGNATURES, Role, Signature
from railwatch.util.units import MIB

# Our choice: several lines from each of 16,000 ranks. A flood of one message must not make the rest slow.
MAX_LINES_OF_A_KIND = 50_000
# Of a longer line, only this much on each side of a signature is read.
_MAX_REACH_BYTES = 2000
# Our choice. One such line can be part of an error message.
_PROGRESS_LINES = 3
_COLORS = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")
# Where one process's message begins in the middle of another's line.
_GLUED = re.compile(rb"(?<=[^\s:\]])(?=\[(?:(?:rank|default)\d+\]:|[EWF]\d* [\dP]))")
_GROUP_NAME = re.compile(r"\(\?P<\w+>")


class Hit(NamedTuple):
    """A line that matches a signature."""

    signature: Signature
    fields: dict[str, str]
    origin: Origin
    # Whether only known prefixes come before the signature.
    starts_line: bool
    text: str
    # Where the signature begins in `text`.
    column: int
    file: str
    number: int


class Progress(NamedTuple):
    """A stretch of the log, with no signature, in which the job was at work."""

    size_bytes: int


def flood_problem() -> str:
    return f"a message that came more than {MAX_LINES_OF_A_KIND:,} times was then ignored"


def _options() -> Any:
    options = re2.Options()
    # Logs are not always valid UTF-8.
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 32 * MIB
    return options


@functools.cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def _finder(wanted: Iterable[Signature]) -> Any:
    either = "|".join(_GROUP_NAME.sub("(?:", each.pattern) for each in wanted)
    return re2.compile(f"(?m){either}".replace("$", r"\r?$").encode(), _options())


@functools.cache
def _classifier() -> Any:
    matcher = re2.Set.SearchSet(_options())
    for signature in SIGNATURES:
        matcher.Add(signature.pattern.encode())
    matcher.Compile()
    return matcher


class LogScan:
    """One file. It may be read only once."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_job_output = False
        # Those that matched too often, and were then no longer looked for.
        self.flooded: set[Signature] = set()
        self._finder = _finder(SIGNATURES)
        self._counts: Counter[str] = Counter()
        # Of the next line.
        self.number = 1
        self._rest = b""
        self._gap_bytes = 0
        self._gap_progress = 0

    def read(self, blocks: Iterable[bytes]) -> Iterator[Hit | Progress]:
        for block in blocks:
            yield from self.feed(block)
        yield from self.finish()

    def feed(self, block: bytes) -> Iterator[Hit | Progress]:
        block = self._rest + block
        end = max(block.rfind(b"\n", -_MAX_REACH_BYTES), block.rfind(b"\r", -_MAX_REACH_BYTES)) + 1
        end = end or max(0, len(block) - _MAX_REACH_BYTES)
        self._rest = block[end:]
        yield from self._read_block(block[:end])

    def finish(self) -> Iterator[Hit | Progress]:
        yield from self._read_block(self._rest)
        yield from self._end_gap()

    def _read_block(self, block: bytes) -> Iterator[Hit | Progress]:
        position = 0
        while match := self._finder.search(block, position):
            start, end = _line_around(block, position, match.start())
            self._skip(block, position, start)
            if hits := list(self._hits(block[start:end])):
                yield from self._end_gap()
                yield from hits
            position = end
        self._skip(block, position, len(block))

    def _skip(self, block: bytes, start: int, end: int) -> None:
        self.number += block.count(b"\n", start, end)
        self._gap_bytes += end - start
        if self._gap_progress < _PROGRESS_LINES and end - start > 2:
            found = islice(_compiled(PROGRESS).finditer(block, start, end), _PROGRESS_LINES)
            self._gap_progress += sum(1 for _ in found)
        if not self.is_job_output:
            self.is_job_output = bool(self._gap_progress or _compiled(JOB_OUTPUT).search(block, start, end))

    def _end_gap(self) -> Iterator[Progress]:
        if self._gap_progress >= _PROGRESS_LINES:
            yield Progress(self._gap_bytes)
        self._gap_bytes = 0
        self._gap_progress = 0

    def _hits(self, line: bytes) -> Iterator[Hit]:
        if line.startswith(OWN_LINE):
            return
        for message in _GLUED.split(_COLORS.sub(b"", line)):
            matching = _classifier().Match(message)
            if not matching:
                continue
            signature = SIGNATURES[min(matching)]
            self._count(SIGNATURES[index] for index in matching)
            match = _compiled(signature.pattern).search(message)
            fields = {
                name.decode(): value.decode(errors="replace")
                for name, value in match.groupdict().items()
                if value is not None
            }
            before = message[: match.start()].decode(errors="replace")
            text = message.decode(errors="replace")
            origin, starts_line = origin_of(before)
            self.is_job_output |= starts_line or signature.role is not Role.EXCEPTION
            yield Hit(signature, fields, origin, starts_line, text, len(before), self.name, self.number)

    def _count(self, signatures: Iterable[Signature]) -> None:
        for signature in signatures:
            self._counts[signature.pattern] += 1
            if self._counts[signature.pattern] == MAX_LINES_OF_A_KIND:
                self.flooded.add(signature)
                self._finder = _finder(each for each in SIGNATURES if each not in self.flooded)


def _line_around(block: bytes, earliest: int, at: int) -> tuple[int, int]:
    """A progress bar ends its lines with a carriage return alone."""
    first = max(earliest, at - _MAX_REACH_BYTES)
    start = max(first, block.rfind(b"\n", first, at) + 1, block.rfind(b"\r", first, at) + 1)
    last = min(len(block), at + _MAX_REACH_BYTES)
    ends = (block.find(b"\n", at + 1, last), block.find(b"\r", at + 1, last))
    return start, min((end for end in ends if end >= 0), default=last)
