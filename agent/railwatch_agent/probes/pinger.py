"""Background pings on this node. The monitor names the neighbors, and the workers set the rate."""

import asyncio
import contextlib
import ipaddress
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

from railwatch.devices import ports
from railwatch.errors import RailwatchError
from railwatch.node.view import NodeView
from railwatch.readings import Kind
from railwatch.runtime.tasks import first_of
from railwatch.traffic.pings import PathLog, rail_port, with_former
from railwatch.util.names import is_name
from railwatch.util.text import clean
from railwatch.v1 import traffic_pb2 as pb
from railwatch_agent.hardware import Launcher, TaskFailed, Worker
from railwatch_agent.probes.runner import call, plain

# The neighbor that a port pings, and the one that pings the port.
_PEERS_PER_PORT = 2
_SET_UP_S = 60.0
_RENEW_S = 2.0
# The minimum time between restarts, so that a flapping port or a broken worker costs little.
_RETRY_S = 30.0
_RETRY_TROUBLE_S = 600.0


class Pinger:
    """Runs the ping workers. When their addresses are lost it turns itself off, and the monitor turns it on
    again.
    """

    def __init__(self, launcher: Launcher, view: Callable[[], NodeView]) -> None:
        self._launcher = launcher
        self._view = view
        self.generation = 0
        self.addresses: list[pb.PingAddress] = []
        self._peers: list[pb.PingPeer] = []
        self._workers: list[tuple[Worker, set[str]]] = []
        self._log = PathLog()
        self._troubles = list[str]()
        self._running: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()
        self._tried: set[str] = set()
        self._broken = False
        self._opened_s = 0.0

    def status(self) -> pb.Pings | None:
        if not self.generation:
            return None
        paths = self._log.paths(time.monotonic())
        return pb.Pings(
            generation=self.generation, paths=paths, trouble=clean("; ".join(self._troubles), 200)
        )

    async def set_peers(self, peers: Sequence[pb.PingPeer]) -> None:
        _check(peers)
        async with self._lock:
            if self._view().maintenance:
                raise RailwatchError("the node is in maintenance")
            if not self.generation:
                await self._open()
            self._peers = with_former(peers, self._peers)
            self._log.aim(self._peers)
            for worker, _ in self._workers:
                worker.stop()
            self._running = self._running or asyncio.create_task(self._run())

    async def turn_off(self) -> None:
        """Returns once no verbs handle is open, so that the agent never blocks a repair."""
        async with self._lock:
            self.generation = 0
            if self._running:
                self._running.cancel()
                await asyncio.wait([self._running])
            await self._close()

    def sampled(self) -> None:
        """Call after each round of samples. Restarts the workers if one broke or a port has come up."""
        age_s = time.monotonic() - self._opened_s
        if self.generation and self._running and age_s > _RETRY_S:
            wanted = {name for own in self._ports().values() for name in own}
            if self._broken or wanted - self._tried or (self._troubles and age_s > _RETRY_TROUBLE_S):
                self._running.cancel()

    def _ports(self) -> dict[str, dict[str, dict[str, str]]]:
        """The ports to ping from, by worker and then by name."""
        devices = self._view().devices
        rails = {each.rail: each.device for each in devices if each.rail is not None}
        return {
            "ping": {rail_port(rail): port.info for rail, port in rails.items() if ports.is_up(port)},
            "hccn": {each.device.label: {} for each in devices if each.device.kind is Kind.NPU},
        }

    async def _open(self) -> None:
        await self._close()
        self._opened_s = time.monotonic()
        self._troubles = []
        self._tried = set()
        self._broken = False
        for program, own in self._ports().items():
            self._tried.update(own)
            if not own:
                continue
            try:
                worker = await self._launcher.launch(program)
                self._workers.append((worker, set(own)))
                opening = call(worker, "prepare", {"ports": own}, _SET_UP_S)
                opened = asyncio.ensure_future(opening)
                await first_of(opened, self._renew())
            except (RailwatchError, TaskFailed) as error:
                self._troubles.append(str(error))
                continue
            self.addresses += [pb.PingAddress(**address) for address in opened.result()["addresses"]]
            self._troubles += opened.result()["troubles"]
        self.generation = random.randrange(1, 2**32)

    async def _close(self) -> None:
        workers = self._workers
        self._workers = []
        self.addresses = []
        self._running = None
        await asyncio.gather(*(worker.close() for worker, _ in workers))

    async def _run(self) -> None:
        served = {address.port for address in self.addresses}
        try:
            await first_of(self._renew(), *(self._serve(w, own) for w, own in self._workers if own & served))
        finally:
            self.generation = 0
            await asyncio.gather(*(worker.close() for worker, _ in self._workers))

    async def _serve(self, worker: Worker, own: set[str]) -> None:
        def on_progress(progress: dict[str, Any]) -> None:
            for result in progress["results"]:
                self._log.add(result["port"], result["generation"], result["round_trip_us"], time.monotonic())

        try:
            while True:
                peers = [plain(peer) for peer in self._peers if peer.address.port in own]
                await worker.call("start", {"generation": self.generation, "peers": peers}, on_progress)
        except (RailwatchError, TaskFailed) as error:
            # Pings from its neighbors now go unanswered. A new generation tells them to ignore those losses.
            self._troubles.append(str(error))
            self.addresses = [address for address in self.addresses if address.port not in own]
            self.generation = self.generation % (2**32 - 1) + 1
            self._broken = True
            await worker.close()
        await asyncio.Event().wait()

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_S)
            for worker, _ in self._workers:
                worker.renew()


def _check(peers: Sequence[pb.PingPeer]) -> None:
    names = [peer.address.port for peer in peers]
    pinged = [peer.address.port for peer in peers if peer.pinged]
    if (
        len(peers) > 256
        or len(set(pinged)) < len(pinged)
        or any(names.count(n) > _PEERS_PER_PORT for n in names)
    ):
        raise RailwatchError("too many neighbors: a port can ping one, and answer one more")
    for peer in peers:
        with contextlib.suppress(ValueError):
            if is_name(peer.node) and ipaddress.ip_address(peer.address.ip or peer.address.gid):
                continue
        raise RailwatchError("a neighbor has no valid name or no valid address")
