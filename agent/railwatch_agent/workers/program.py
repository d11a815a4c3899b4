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
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel
else:
    import channel

_PR_SET_CHILD_SUBREAPER = 36
# dcgmi stops its diagnostic, and mpirun its remote ranks, only if they are given the chance.
_GRACE_S = 2.0
_KEPT_CHUNKS = 128
_CHUNK_BYTES = 64 << 10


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
        try:
            process = subprocess.Popen(
                words,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise channel.Unavailable(f"cannot run {words[0]}: {error.strerror}") from None
        assert process.stdout
        output = process.stdout.fileno()
        kept = bytearray()
        tail = deque[bytes](maxlen=8)
        os.set_blocking(output, False)
        while True:
            # A daemon that it leaves would hold the pipe open for ever.
            ended = process.poll() is not None
            with contextlib.suppress(BlockingIOError):
                while chunk := os.read(output, _CHUNK_BYTES):
                    if len(kept) < _KEPT_CHUNKS * _CHUNK_BYTES:
                        kept.extend(chunk)
                    else:
                        tail.append(chunk)
            if ended:
                break
            time.sleep(0.02)
        _end_descendants()
        return {"status": process.returncode, "output": b"".join((kept, *tail)).decode(errors="replace")}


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
