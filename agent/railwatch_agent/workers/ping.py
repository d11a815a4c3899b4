"""Background pings: one small datagram a second on each rail, and an answer to each neighbor's."""

from __future__ import annotations

import select
import struct
import time
from typing import TYPE_CHECKING, Any

from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.wr import SGE, RecvWR, SendWR

if TYPE_CHECKING:
    from railwatch_agent.workers import channel, port
else:
    import channel
    import port

# The sender's generation, whether it is an answer, the ping's number, and how long the answer took.
_MESSAGE = struct.Struct("!I?IQ")
_SLOTS = 16
_SEND = _SLOTS
_PERIOD_S = 1.0
# Whatever arrives, a rail sends no more than this in a period.
_MAX_SENT = 4


class PingRail:
    """One port's UD queue pair, which pings one neighbor and answers the pings of its peers."""

    def __init__(self, name: str, device: dict[str, str], settings: dict[str, Any]) -> None:
        self.name = name
        self.generation = 0
        self._port = port.OpenPort(device, settings, settings["pkey"])
        self._events = port.CompletionEvents(self._port)
        self._domain = PD(self._port.context)
        self._queue = self._port.completions(4 * _SLOTS, self._events)
        self._pair = self._port.queue_pair(self._domain, self._queue, True, _SLOTS, _SLOTS, 0)
        length = port.GRH_BYTES + _MESSAGE.size
        self._region = port.MemoryRegion(self._domain, 2 * _SLOTS * port.aligned(length), remote=False)
        self._slots = [self._region.take(length) for _ in range(2 * _SLOTS)]
        self._pieces = [SGE(address, length, self._region.handle.lkey) for address, _ in self._slots]
        self._receives = [RecvWR(wr_id=slot, num_sge=1, sg=[self._pieces[slot]]) for slot in range(_SLOTS)]
        for request in self._receives:
            self._pair.post_recv(request)
        self._queue.req_notify()
        # By generation, the peer, and a request for each slot that it may be sent from.
        self._peers: dict[int, tuple[dict[str, Any], list[Any]]] = {}
        self._awaited: dict[int, int] = {}
        self._number = 0
        self._sent = 0
        self._posted = 0
        self._completed = 0
        self.results: list[dict[str, Any]] = []
        self.fileno = self._events.fileno

    def address(self) -> dict[str, Any]:
        return {"port": self.name, "number": self._pair.qp_num, "lid": self._port.lid, "gid": self._port.gid}

    def aim(self, peers: list[dict[str, Any]]) -> None:
        self._peers = {}
        self._awaited = {}
        for peer in peers:
            try:
                handle = self._port.address_handle(self._domain, peer["address"])
            except PyverbsError:
                # On RoCE, a peer whose address does not resolve. Its pings count as lost.
                self._peers[peer["generation"]] = peer, []
                continue
            requests = []
            for address, _ in self._slots[_SLOTS:]:
                pieces = [SGE(address, _MESSAGE.size, self._region.handle.lkey)]
                requests.append(SendWR(wr_id=_SEND, opcode=port.OPCODES["send"], num_sge=1, sg=pieces))
                requests[-1].set_wr_ud(handle, peer["address"]["number"], port.Q_KEY)
            self._peers[peer["generation"]] = peer, requests

    def ping(self) -> None:
        """Sends the next ping. The previous one is lost if it is still unanswered."""
        if self._port.has_moved():
            raise RuntimeError(f"{self.name} has a new address")
        for generation in self._awaited:
            self._record(generation, None)
        if not all(requests for _, requests in self._peers.values()):
            self.aim([peer for peer, _ in self._peers.values()])
        self._number = (self._number + 1) % 2**32
        self._sent = 0
        self._awaited = {}
        for generation, (peer, _) in self._peers.items():
            if peer["pinged"]:
                self._awaited[generation] = time.perf_counter_ns()
                self._send(generation, False, self._number, 0)

    def serve(self, woken_ns: int) -> None:
        self._events.take(self._queue)
        for completion in self._queue.poll(4 * _SLOTS)[1]:
            if completion.status:
                raise port.failure(completion.status, "a neighbor")
            if completion.wr_id == _SEND:
                self._completed += 1
                continue
            sender, is_answer, number, took_ns = _MESSAGE.unpack_from(
                self._slots[completion.wr_id][1], port.GRH_BYTES
            )
            if sender in self._peers and not is_answer:
                self._send(sender, True, number, time.perf_counter_ns() - woken_ns)
            elif number == self._number and sender in self._awaited:
                self._record(
                    sender, max(0, time.perf_counter_ns() - self._awaited.pop(sender) - took_ns) / 1e3
                )
            self._pair.post_recv(self._receives[completion.wr_id])

    def _send(self, generation: int, *fields: int) -> None:
        requests = self._peers[generation][1]
        slot = self._posted % _SLOTS
        # A port that is down or paused completes nothing, and its queue fills.
        if requests and self._sent < _MAX_SENT and self._posted - self._completed < _SLOTS:
            _MESSAGE.pack_into(self._slots[_SLOTS + slot][1], 0, self.generation, *fields)
            self._pair.post_send(requests[slot])
            self._sent = self._sent + 1
            self._posted = self._posted + 1

    def _record(self, generation: int, round_trip_us: float | None) -> None:
        self.results.append({"port": self.name, "generation": generation, "round_trip_us": round_trip_us})


class Task:
    """Serves all rails in one thread."""

    def __init__(self, to_agent: channel.Channel) -> None:
        self._channel = to_agent
        self._rails: list[PingRail] = []

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        troubles = []
        for name, device in arguments["ports"].items():
            try:
                self._rails.append(PingRail(name, device, arguments))
            except (PyverbsError, channel.Unavailable) as error:
                troubles.append(f"{name}: {channel.cause(error)}")
        return {"addresses": [rail.address() for rail in self._rails], "troubles": troubles}

    def start(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The agent stops this, and calls it again, when the peers change."""
        for rail in self._rails:
            rail.generation = arguments["generation"]
            rail.aim([peer for peer in arguments["peers"] if peer["address"]["port"] == rail.name])
        # The rails take turns, so that one's ping does not hold up another's answer.
        turn = 0
        next_s = time.monotonic() + _PERIOD_S
        while not self._channel.stopped:
            ready = select.select(self._rails, [], [], max(0, next_s - time.monotonic()))[0]
            woken_ns = time.perf_counter_ns()
            for rail in ready:
                rail.serve(woken_ns)
            if time.monotonic() >= next_s and self._rails:
                if not turn:
                    self._channel.report(
                        {"results": [result for rail in self._rails for result in rail.results]}
                    )
                    for rail in self._rails:
                        rail.results = []
                self._rails[turn].ping()
                turn = (turn + 1) % len(self._rails)
                next_s = time.monotonic() + _PERIOD_S / len(self._rails)
        return {}
