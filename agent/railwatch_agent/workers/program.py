"""Runs a program that the node's own config names, and leaves none of its processes behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel, nccl
else:
    import channel
    import nccl

_PR_SET_CHILD_SUBREAPER = 36
# dcgmi stops its diagnostic, and mpirun its remote ranks, only if they are given the chance.
_GRACE_S = 2.0
_KEPT_CHUNKS = 128
_CHUNK_BYTES = 64 << 10


class _Stream:
    """The start and the end of what a program writes to one pipe."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._descriptor = pipe.fileno()
        self._start = bytearray()
        self._end = deque[bytes](maxlen=8)
        os.set_blocking(self._descriptor, False)

    def drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while chunk := os.read(self._descriptor, _CHUNK_BYTES):
                if len(self._start) < _KEPT_CHUNKS * _CHUNK_BYTES:
                    self._start.extend(chunk)
                else:
                    self._end.append(chunk)

    def text(self) -> str:
        return b"".join((self._start, *self._end)).decode(errors="replace")


class Task:
    """Runs one command, and returns its exit status with the start and the end of its output."""

    def __init__(self, to_agent: channel.Channel) -> None:
        self._channel = to_agent
        to_agent.at_end = _end_descendants
        # As a subreaper, this process inherits orphaned descendants from any session, and can end them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
        channel.die_with_parent(signal.SIGTERM)
        for number in (signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, _die)

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not arguments["hosts_rendezvous"]:
            return {}
        with socket.create_server(("", 0)) as free:
            return {"rendezvous": {"ip": arguments["ip"], "port": free.getsockname()[1]}}

    def connect(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if at := arguments.get("rendezvous"):
            os.environ.update(MASTER_ADDR=at["ip"], MASTER_PORT=str(at["port"]))
        return {}

    def start(self, arguments: dict[str, Any]) -> dict[str, Any]:
        words = arguments["command"]
        environment = {**os.environ, **arguments["environment"]}
        collective = arguments.get("collective")
        if collective:
            # On its own stream, NCCL's log cannot break a row of results, whichever node it is from.
            variables = nccl.variables(collective, arguments["rails"]) | nccl.log_variables("/dev/stderr")
            environment |= variables
            if at := arguments["launcher_words"]:
                # Launchers differ in which variables they pass on, and in how they are told to.
                words[at:at] = ["env", *(f"{name}={value}" for name, value in variables.items())]
        try:
            process = subprocess.Popen(
                words,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if collective else subprocess.STDOUT,
            )
        except OSError as error:
            raise channel.Unavailable(f"cannot run {words[0]}: {error.strerror}") from None
        streams = [_Stream(pipe) for pipe in (process.stdout, process.stderr) if pipe]
        while True:
            # A daemon that it leaves would hold the pipe open for ever.
            ended = process.poll() is not None
            for stream in streams:
                stream.drain()
            if ended:
                break
            time.sleep(0.02)
        _end_descendants()
        return {"status": process.returncode, "output": "\n".join(stream.text() for stream in streams)}


def _die(*_: object) -> None:
    _end_descendants()
    os._exit(1)


def _descendants() -> list[int]:
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, parent = path.read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(path.parent.name)] = int(parent)
    found = [os.getpid()]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    return found[1:]


def _end_descendants() -> None:
    asked = set[int]()
    kill_s = time.monotonic() + _GRACE_S
    while time.monotonic() < kill_s + 1 and (pids := _descendants()):
        late = time.monotonic() > kill_s
        for pid in pids if late else set(pids) - asked:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
        asked.update(pids)
        time.sleep(0.05)
