"""The Unix socket on which any user's job can register. It speaks JSON lines, and the kernel identifies the
caller.
"""

import asyncio
import contextlib
import logging
import os
import socket
import struct
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from railwatch.errors import RailwatchError
from railwatch.files.disk import UNWRITABLE
from railwatch.node.job_registry import Registration
from railwatch.util.text import clean
from railwatch.wire.faults import fault_json
from railwatch_agent.sampler import Sampler

log = logging.getLogger(__name__)

_MAX_LINE_BYTES = 64 << 10
_MAX_CONNECTIONS_PER_USER = 128
_IDLE_TIMEOUT_S = 10.0
_CREDENTIALS = struct.Struct("iII")
_Ranks = Annotated[list[Annotated[int, Meta(ge=0, le=2**31)]], Meta(max_length=64)]


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    operation: Literal["register", "report", "done", "end"]
    job: str
    # For register: the ranks on each device.
    claims: Annotated[dict[str, _Ranks], Meta(max_length=256)] = {}
    tolerant: bool = True
    uid: Annotated[int, Meta(ge=0, lt=2**32)] | None = None
    # For report and done.
    devices: Annotated[list[str], Meta(max_length=256)] = []
    ranks: _Ranks = []


@contextlib.asynccontextmanager
async def serving_jobs(sampler: Sampler, path: Path) -> AsyncIterator[bool]:
    """Yields whether the socket could be made."""
    connections: Counter[int] = Counter()

    async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("socket").getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        _, uid, _ = _CREDENTIALS.unpack(peer)
        connections[uid] += 1
        try:
            while connections[uid] <= _MAX_CONNECTIONS_PER_USER:
                async with asyncio.timeout(_IDLE_TIMEOUT_S):
                    if not (line := await reader.readline()):
                        break
                    writer.write(msgspec.json.encode(_answer(sampler, line, uid)) + b"\n")
                    await writer.drain()
                # Lines that are already buffered would otherwise be served without a pause.
                await asyncio.sleep(0.001)
        except ValueError:
            writer.write(b'{"error": "the request is too long"}\n')
        except (OSError, asyncio.CancelledError):
            pass
        finally:
            connections[uid] -= 1
            writer.close()

    if (listener := _bind(path)) is None:
        yield False
        return
    server = await asyncio.start_unix_server(
        serve_connection, sock=listener, limit=_MAX_LINE_BYTES, backlog=1024
    )
    try:
        yield True
    finally:
        server.close()
        with contextlib.suppress(OSError):
            path.unlink()


def _bind(path: Path) -> socket.socket | None:
    """Returns None if the disk cannot be written."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        if not path.parent.exists():
            path.parent.mkdir()
            path.parent.chmod(0o755)
        folder = os.open(path.parent, os.O_PATH)
        try:
            # A socket's path has only 107 bytes.
            short = f"/proc/self/fd/{folder}/{path.name}"
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as other:
                    if other.connect_ex(short) == 0:
                        raise OSError(0, "another agent is listening there")
                path.unlink()
            listener.bind(short)
        finally:
            os.close(folder)
        path.chmod(0o666)
    except OSError as error:
        listener.close()
        if error.errno in UNWRITABLE:
            log.warning("jobs cannot register: %s: %s", path, error.strerror)
            return None
        raise RailwatchError(f"agent.job_socket: cannot listen on {path}: {error.strerror}") from None
    return listener


def _answer(sampler: Sampler, line: bytes, uid: int) -> dict[str, Any]:
    try:
        job = _apply(sampler, msgspec.json.decode(line, type=_Request), uid)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return {"error": clean(f"not a valid request: {error}")}
    except RailwatchError as error:
        return {"error": clean(str(error))}
    sampler.settle()
    counting = {key for key, claim in job.claims.items() if claim.counts}
    entries = sampler.watch.ledger.entries.values()
    return {
        "job": job.id,
        "tolerant": job.tolerant,
        "simulated": sampler.hardware.simulated,
        "devices": [claim.label for claim in job.claims.values() if claim.counts],
        "awaited_devices": [claim.label for claim in job.claims.values() if not claim.counts],
        "faults": [fault_json(entry.fault) for entry in entries if entry.device_key in counting],
    }


def _apply(sampler: Sampler, request: _Request, uid: int) -> Registration:
    jobs = sampler.watch.jobs
    devices = sampler.watch.devices()
    now_s = time.time()
    match request.operation:
        case "register":
            owner_uid = uid if request.uid is None else request.uid
            return jobs.register(
                request.job, uid, owner_uid, request.claims, request.tolerant, devices, now_s
            )
        case "report":
            return jobs.report(request.job, uid, request.devices, request.ranks, devices, now_s)
        case "done":
            return jobs.complete(request.job, uid, request.devices, request.ranks, devices, now_s)
        case "end":
            return jobs.end(request.job, uid)
