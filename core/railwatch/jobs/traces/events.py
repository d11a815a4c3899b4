"""A Chrome trace's events, a few thousand at a time, so that a file of any size takes little memory."""

import codecs
import contextlib
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, field

from railwatch.errors import RailwatchError
from railwatch.files.disk import MIB
from railwatch.util.text import clean

MAX_BYTES, _MAX_STRETCH_BYTES, _READ_BYTES = 16 << 30, 64 * MIB, MIB
_START = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|ts|bp|id)")')
_TRIES = 8
Microseconds = int | float | str


class Event(Struct, gc=False):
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
    events: list[Event] = field(name="traceEvents")
    distributed: Distributed = field(name="distributedInfo", default_factory=Distributed)
    base_ns: int = field(name="baseTimeNanoseconds", default=0)
    host_name: str = ""


_EVENTS, _WHOLE = msgspec.json.Decoder(list[Event]), msgspec.json.Decoder(Header | list[Event])


def ns(value_us: Microseconds) -> int:
    """A float cannot hold the epoch's microseconds with their fraction, so the two are taken apart."""
    if isinstance(value_us, int):
        return value_us * 1000
    if isinstance(value_us, float):
        return (whole := int(value_us)) * 1000 + round((value_us - whole) * 1000)
    digits, _, fraction = value_us.strip().partition(".")
    if digits.isdigit() and fraction.isdigit():
        return int(digits) * 1000 + round(float(f".{fraction}") * 1000)
    return ns(int(digits) if digits.isdigit() and not fraction else float(value_us))


class Trace:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Complete once all the events have been read.
        self.header = Header([])

    def __iter__(self) -> Iterator[list[Event]]:
        try:
            yield from self._batches()
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise RailwatchError("it is cut short or damaged, or is not gzip") from None
        except msgspec.ValidationError as error:
            raise RailwatchError(f"not a profiler's trace: {clean(str(error).replace('`', ''))}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise RailwatchError("it is cut short, or is not valid JSON") from None

    def _batches(self) -> Iterator[list[Event]]:
        head, rest, size_bytes = b"", b"", 0
        with gzip.open(self._path) if self._path.suffix == ".gz" else self._path.open("rb") as file:
            # It reads the more at once, the longer it has found no event's end.
            while data := file.read(max(_READ_BYTES, len(rest))):
                rest, size_bytes = rest + data, size_bytes + len(data)
                if size_bytes > MAX_BYTES:
                    raise RailwatchError(f"larger than the limit of {MAX_BYTES >> 30} GiB, unpacked")
                if not head and (start := _START.search(rest := rest.removeprefix(codecs.BOM_UTF8))):
                    head, rest = rest[: start.end()], rest[start.end() :]
                if head and (cut := _cut(rest)):
                    yield cut[0]
                    rest = cut[1]
                if len(rest) >= _MAX_STRETCH_BYTES:
                    raise RailwatchError(
                        f"it is damaged, or not a trace: {_MAX_STRETCH_BYTES // MIB} MiB hold no whole event"
                    )
        if not head:
            raise RailwatchError(
                "not a profiler's trace: it has no traceEvents" if rest.strip() else "it is empty"
            )
        last = _WHOLE.decode(head + rest)
        self.header = last if isinstance(last, Header) else Header(last)
        yield self.header.events


def _cut(text: bytes) -> tuple[list[Event], bytes] | None:
    """What looks like an event's end may be inside one. What comes before it is JSON only if it is not."""
    near_the_end = list(_BETWEEN.finditer(text, max(0, len(text) - _READ_BYTES // 32)))
    for end in (near_the_end or list(_BETWEEN.finditer(text)))[: -_TRIES - 1 : -1]:
        with contextlib.suppress(msgspec.DecodeError):
            return _EVENTS.decode(b"[%b]" % text[: end.start() + 1]), text[end.end() :]
    return None


class Flows:
    """Collects the arrows from forward operators to their backward ones."""

    def __init__(self) -> None:
        self._ends: dict[tuple[object, object, int], int] = {}
        self._arrows: dict[object, dict[str, tuple[object, object, int]]] = {}

    def add(self, event: Event) -> None:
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
