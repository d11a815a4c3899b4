"""A Chrome trace's events, a few thousand at a time, so that a file of any size takes little memory.

The text up to the start of the event list is set aside. After each read, the text so far is cut at the last
boundary between two events, and the part before the cut is decoded as a list. What is left at the end is
decoded together with the text that was set aside, which gives the last events and the header. Only text
that fails to decode is repaired, so a valid trace costs nothing more.
"""

import codecs
import contextlib
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct, field

from railwatch.errors import RailwatchError
from railwatch.files.validation import explain
from railwatch.jobs.traces import repair
from railwatch.util.units import MIB

_T = TypeVar("_T")
MAX_BYTES = 16 << 30
# The most text that may pass without an event ending.
_MAX_STRETCH_BYTES = 64 * MIB
_READ_BYTES = MIB
_START = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|ts|bp|id)")')
_TRIES = 8
Microseconds = int | float | str


class TraceEvent(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: Microseconds = 0
    dur: Microseconds = 0
    id: int | str = 0
    args: Raw = Raw(b"{}")


class ProcessGroup(Struct):
    pg_name: str = ""
    pg_desc: str = ""
    ranks: list[int] | str = []


class Distributed(Struct):
    rank: int | None = None
    world_size: int | None = None
    # Older versions have a mapping, with no names.
    pg_config: list[ProcessGroup] | dict[str, Raw] = []


class Header(Struct):
    events: list[TraceEvent] = field(name="traceEvents")
    distributed: Distributed = field(name="distributedInfo", default_factory=Distributed)
    base_ns: int = field(name="baseTimeNanoseconds", default=0)
    host_name: str = ""


_EVENTS = msgspec.json.Decoder(list[TraceEvent])
_WHOLE = msgspec.json.Decoder(Header | list[TraceEvent])


def ns(value_us: Microseconds) -> int:
    """A float cannot hold the epoch's microseconds with their fraction, so the two are taken apart."""
    if isinstance(value_us, int):
        return value_us * 1000
    if isinstance(value_us, float):
        whole = int(value_us)
        return whole * 1000 + round((value_us - whole) * 1000)
    digits, _, fraction = value_us.strip().partition(".")
    if digits.isdigit() and fraction.isdigit():
        return int(digits) * 1000 + round(float(f".{fraction}") * 1000)
    return ns(int(digits) if digits.isdigit() and not fraction else float(value_us))


class Trace:
    """A trace file, plain or gzipped. Iterating over it reads its events in batches."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Complete once all the events have been read.
        self.header = Header([])

    def __iter__(self) -> Iterator[list[TraceEvent]]:
        try:
            yield from self._batches()
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise RailwatchError("the file is truncated, damaged or not gzip") from None
        except msgspec.ValidationError as error:
            raise RailwatchError(f"not a profiler's trace: {explain(error)}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise RailwatchError("the file is truncated, or is not valid JSON") from None

    def _batches(self) -> Iterator[list[TraceEvent]]:
        head = b""
        rest = b""
        size_bytes = 0
        with gzip.open(self._path) if self._path.suffix == ".gz" else self._path.open("rb") as file:
            # Reads grow while no event ends, so that the same text is not searched many times.
            while data := file.read(max(_READ_BYTES, len(rest))):
                rest += data
                size_bytes += len(data)
                if size_bytes > MAX_BYTES:
                    raise RailwatchError(
                        f"larger than the limit of {MAX_BYTES >> 30} GiB uncompressed: profile fewer steps"
                    )
                if not head:
                    rest = rest.removeprefix(codecs.BOM_UTF8)
                    if start := _START.search(rest):
                        head = rest[: start.end()]
                        rest = rest[start.end() :]
                if head and (cut := _cut(rest)):
                    yield cut[0]
                    rest = cut[1]
                if len(rest) >= _MAX_STRETCH_BYTES:
                    raise RailwatchError(
                        f"damaged, or not a trace: no complete event in {_MAX_STRETCH_BYTES // MIB} MiB"
                    )
        if not head:
            raise RailwatchError(
                "not a profiler's trace: it has no traceEvents" if rest.strip() else "the file is empty"
            )
        last = _decode(_WHOLE, head + rest)
        self.header = last if isinstance(last, Header) else Header(last)
        yield self.header.events


def _decode(decoder: msgspec.json.Decoder[_T], text: bytes) -> _T:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return decoder.decode(repair.with_valid_names(text))


def _cut(text: bytes) -> tuple[list[TraceEvent], bytes] | None:
    """The whole events in `text`, and the rest. A false boundary inside an event fails to decode."""
    near_the_end = list(_BETWEEN.finditer(text, max(0, len(text) - _READ_BYTES // 32)))
    boundaries = near_the_end or list(_BETWEEN.finditer(text))
    for tried, end in enumerate(reversed(boundaries[-_TRIES:])):
        listed = b"[%b]" % text[: end.start() + 1]
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            # A repair at every boundary would make a damaged file slow to refuse.
            events = _EVENTS.decode(listed) if tried else _decode(_EVENTS, listed)
            return events, text[end.end() :]
    return None


class Flows:
    """Collects the arrows from forward operators to their backward ones."""

    def __init__(self) -> None:
        self._ends: dict[tuple[object, object, int], int] = {}
        self._arrows: dict[object, dict[str, tuple[object, object, int]]] = {}

    def add(self, event: TraceEvent) -> None:
        place = event.pid, event.tid, ns(event.ts)
        if event.cat == "fwdbwd":
            self._arrows.setdefault(event.id, {})[event.ph] = place
        else:
            self._ends[place] = max(self._ends.get(place, 0), place[2] + ns(event.dur))

    def pairs(self, base_ns: int) -> Iterator[tuple[int, ...]]:
        for arrow in self._arrows.values():
            ends = [arrow[end] for end in "sf" if arrow.get(end) in self._ends]
            if len(ends) == 2:
                yield tuple(base_ns + at_ns for place in ends for at_ns in (place[2], self._ends[place]))
