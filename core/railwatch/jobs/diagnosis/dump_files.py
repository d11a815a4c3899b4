"""Reads dumps in child processes. Even a pickle with no code in it can take any memory and any time."""

import gc
import io
import multiprocessing
import os
import pickle
import resource
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NoReturn

import msgspec

from railwatch.errors import RailwatchError
from railwatch.jobs.diagnosis.dumps import RankDump, reduced
from railwatch.util.text import quoted
from railwatch.util.units import MIB

PICKLE_START = b"\x80"
# Our choices. With stack traces, 2,000 entries take about 1 MiB.
MAX_DUMP_BYTES = 64 * MIB
MAX_MEMORY_BYTES = 1024 * MIB
_MAX_READING_S = 60
_MAX_READERS = 8


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise RailwatchError(f"the pickle refers to {quoted(f'{module}.{name}')}, and a dump has only data")


def read_all(paths: Sequence[Path]) -> Iterator[tuple[Path, RankDump | str]]:
    """Each file's dump, or why it cannot be read."""
    count = min(_MAX_READERS, len(os.sched_getaffinity(0)), len(paths))
    readers = dict(_start(paths[first::count]) for first in range(count))
    try:
        while readers:
            for connection in wait(list(readers)):
                assert isinstance(connection, Connection)
                process, left = readers[connection]
                path = left.popleft()
                try:
                    yield path, msgspec.msgpack.decode(connection.recv_bytes(), type=RankDump | str)
                    if left:
                        continue
                except EOFError:
                    yield path, f"reading it crashed, or took more than {_MAX_READING_S} s"
                del readers[connection]
                connection.close()
                process.join()
                if left:
                    readers.update([_start(list(left))])
    finally:
        for process, _ in readers.values():
            process.kill()


def _start(
    paths: Sequence[Path],
) -> tuple[Connection, tuple[multiprocessing.process.BaseProcess, deque[Path]]]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(paths, theirs), daemon=True)
    process.start()
    theirs.close()
    return ours, (process, deque(paths))


def _serve(paths: Sequence[Path], parent: Connection) -> None:
    in_use_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    if hard_limit == resource.RLIM_INFINITY or hard_limit > in_use_bytes + MAX_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (in_use_bytes + MAX_MEMORY_BYTES, hard_limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGALRM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    # The collector would walk each dump's thousands of new lists again and again.
    gc.disable()
    gc.freeze()
    for path in paths:
        signal.alarm(_MAX_READING_S)
        answer = _read(path)
        signal.alarm(0)
        parent.send_bytes(answer)
        gc.collect()


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DUMP_BYTES + 1)
        if len(data) > MAX_DUMP_BYTES:
            raise RailwatchError(f"larger than the limit of {MAX_DUMP_BYTES // MIB} MiB for a dump")
        return msgspec.msgpack.encode(reduced(_load(data)))
    except OSError as error:
        cause = f"cannot read: {error.strerror}"
    except MemoryError:
        cause = f"reading it takes more than the limit of {MAX_MEMORY_BYTES // MIB} MiB of memory"
    except (OverflowError, UnicodeError):
        cause = "not a flight-recorder dump: a number or a name in it is not valid"
    except RailwatchError as error:
        cause = str(error)
    return msgspec.msgpack.encode(cause)


def _load(data: bytes) -> object:
    try:
        return _DataOnly(io.BytesIO(data)).load() if data[:1] == PICKLE_START else msgspec.json.decode(data)
    except (RailwatchError, MemoryError):
        raise
    except Exception:
        # The unpickler raises nearly any type for a damaged file.
        raise RailwatchError("it is cut short or damaged") from None
