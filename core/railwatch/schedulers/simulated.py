"""The demo's scheduler and hardware, as its monitor reaches them: over a socket of the simulation.

A simulated fault may drain a node only through this class, which can run no program and reach no real Slurm.
"""

import asyncio
import contextlib
import os
from collections.abc import Container, Iterator, Sequence
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers.base import ListedJob, NodeState, Reservation

# The monitor starts before the simulation does.
_PATIENCE_S = 60.0
_RETRY_S = 0.1


class Verb(StrEnum):
    NODES = "nodes"
    JOBS = "jobs"
    DRAIN = "drain"
    RESUME = "resume"
    RESERVATIONS = "reservations"
    RESERVE = "reserve"
    UNRESERVE = "unreserve"
    REBOOT = "reboot"
    REPAIR = "repair"


class Request(Struct):
    verb: Verb
    # Nodes. A repair may also name a switch or a link.
    names: Sequence[str] = ()
    # A drain's reason, or a run's id.
    text: str = ""


class Reply(Struct, omit_defaults=True):
    error: str = ""
    nodes: dict[str, NodeState] = {}
    jobs: list[ListedJob] = []
    reservations: list[Reservation] = []
    # The kinds of injected fault that a reboot or a repair has removed.
    fixed: list[str] = []


@contextlib.contextmanager
def socket_in(state_dir: Path) -> Iterator[str]:
    """By the folder's descriptor, as a socket's path may have only 107 bytes."""
    folder = os.open(state_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/cluster.sock"
    finally:
        os.close(folder)


class SimulatedCluster:
    """A `Scheduler`, which says what each of its methods does. It can also reboot and repair."""

    name = "Slurm"
    drains_at_once = 1

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir

    def resume_command(self, node: str) -> str:
        return f"railwatch slurm return {node}"

    async def nodes(self) -> dict[str, NodeState]:
        return (await self.ask(Request(Verb.NODES))).nodes

    async def jobs(self, listed: Container[str]) -> list[ListedJob]:
        return (await self.ask(Request(Verb.JOBS))).jobs

    async def outputs(self, jobs: Sequence[ScheduledJob]) -> dict[str, list[str]]:
        return {}

    async def drain(self, node: str, reason: str) -> None:
        await self.ask(Request(Verb.DRAIN, [node], reason))

    async def undrain(self, node: str) -> None:
        await self.resume(node)

    async def resume(self, node: str) -> None:
        await self.ask(Request(Verb.RESUME, [node]))

    async def remove_tag(self, nodes: Sequence[str]) -> None:
        """A node that is in service has no reason here."""

    async def reservations(self) -> list[Reservation]:
        return (await self.ask(Request(Verb.RESERVATIONS))).reservations

    async def reserve(self, run_id: str, nodes: Sequence[str]) -> dict[str, str]:
        await self.ask(Request(Verb.RESERVE, list(nodes), run_id))
        return {}

    async def prolong(self, run_id: str, only: Sequence[str] = ()) -> None:
        await self.reserve(run_id, only)

    async def unreserve(self, run_id: str) -> None:
        await self.ask(Request(Verb.UNRESERVE, text=run_id))

    async def ask(self, request: Request) -> Reply:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                reader, writer = await self._connect()
                with contextlib.closing(writer):
                    writer.write(msgspec.msgpack.encode(request))
                    writer.write_eof()
                    reply = msgspec.msgpack.decode(await reader.read(), type=Reply)
        except (OSError, msgspec.DecodeError):
            raise RailwatchError("the simulation does not answer: see demo-agents.log") from None
        if reply.error:
            raise RailwatchError(reply.error)
        return reply

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while True:
            with contextlib.suppress(FileNotFoundError, ConnectionError), socket_in(self._state_dir) as path:
                return await asyncio.open_unix_connection(path)
            await asyncio.sleep(_RETRY_S)
