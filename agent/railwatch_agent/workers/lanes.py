"""A task's queue pairs with their memory, and every work request that it will post, built beforehand."""

from __future__ import annotations

import random
from collections import deque
from typing import TYPE_CHECKING, Any

from pyverbs.pd import PD
from pyverbs.wr import SGE, RecvWR, SendWR

if TYPE_CHECKING:
    from railwatch_agent.workers import channel, port
else:
    import channel
    import port

_RECEIVED = {"send", "send_immediate", "write_immediate"}
_WRITES = {"write", "write_immediate"}
# The immediate value reads the same in either byte order.
_IMMEDIATE = 0x5AA5A55A
_WC_WITH_IMMEDIATE = 2
_WC_RECEIVED_WRITE = 129
# A prime, so that data which lands at a wrong offset does not match.
_PERIOD = 251
_DEEPEST = 4096
# Divided among the queue pairs, if the task leaves the depths to the worker.
_ALL_REQUESTS = 65_536
_SLOT_BYTES = 64 << 20


class WrongData(channel.TransportError):
    """The data that arrived differs from the data that was sent."""


def name_of(operation: str) -> str:
    return operation.removeprefix("OPERATION_").lower()


class TaskShape:
    """What all of a task's queue pairs have in common."""

    def __init__(self, spec: dict[str, Any], task_id: int, opened: port.OpenPort) -> None:
        self.spec = spec
        self.task_id = task_id
        self.port = opened
        self.size = int(spec["buffer_bytes"])
        self.batch = int(spec["batch"])
        self.validate = spec["validate"]
        self.outgoing = {name_of(work["operation"]) for work in spec["work"]}
        self.incoming = set(map(name_of, spec["incoming"]))
        self.is_ping_pong = "ping_pong" in spec
        self.header = port.GRH_BYTES if spec["datagram"] else 0
        pairs = len(spec["queue_pairs"])
        most = opened.limits.max_qp_wr
        self.window = int(spec["max_outstanding"] or min(most, _DEEPEST))
        share = max(2 * self.batch, _ALL_REQUESTS // pairs)
        # A ping-pong signals only now and then, and what it has not signaled keeps its place.
        self.send_depth = int(spec["send_depth"] or (64 if self.is_ping_pong else min(self.window, share)))
        slots = _SLOT_BYTES // self.size // pairs if self.validate else _ALL_REQUESTS // pairs
        self.receive_depth = int(spec["receive_depth"] or max(2, min(slots, most, max(512, 2 * self.window))))
        for field, depth in (
            (
                "override_queue_depth, closed_loop_max_outstanding or batch_size",
                max(self.send_depth, self.batch),
            ),
            ("num_prepost_receive_ops", self.receive_depth),
        ):
            if depth > most:
                raise channel.Unavailable(
                    f"{field} needs a queue depth of {depth:,}; this device allows {most:,}"
                )
        if spec["datagram"] and self.size > opened.mtu_bytes:
            raise channel.Unavailable(
                f"a UD message of {self.size:,} bytes exceeds this port's MTU of {opened.mtu_bytes:,}"
            )
        # No byte is zero, so what has not arrived never matches.
        period = bytes(random.Random(0).sample(range(1, 256), _PERIOD))
        self.content = period * (self.size // _PERIOD + 2)

    def lengths(self, pair: dict[str, Any]) -> list[int]:
        """A queue pair's buffer sizes: the source, where writes land, where reads land, and each receive
        slot.
        """
        outgoing = self.outgoing if pair["initiator"] else set()
        incoming = self.incoming if pair["target"] else set()
        needs = (outgoing - {"read"} or "read" in incoming, incoming & _WRITES, "read" in outgoing)
        slots = (self.receive_depth if self.validate else 1) if incoming & _RECEIVED else 0
        return [self.size if needed else 0 for needed in needs] + [self.header + self.size] * slots


class Lane:
    """One queue pair, with its buffers and its completion queue."""

    def __init__(
        self, shape: TaskShape, pair: dict[str, Any], domain: Any, region: port.MemoryRegion, queue: Any
    ) -> None:
        self.shape = shape
        self.id = pair["id"]
        self.peer = pair["peer"]
        self.initiator = pair["initiator"]
        self._domain = domain
        self._region = region
        self.queue = queue
        source, landing, fetched, *self._slots = map(region.take, shape.lengths(pair))
        (self._source_at, self.source) = source
        (self._landing_at, self.landing) = landing
        self._fetched_at, self._fetched = fetched
        # Each direction of each queue pair has its own content.
        self._own = (self.id + 7 * shape.task_id) % _PERIOD
        self._theirs = (self.id + 7 * pair["peer_task"]) % _PERIOD
        self.populate(len(self.source))
        self.receives = bool(self._slots)
        sends = shape.send_depth if self.initiator else 0
        receives = shape.receive_depth if self.receives else 0
        self.pair = shape.port.queue_pair(
            domain, queue, shape.spec["datagram"], sends, receives, shape.spec["inline_bytes"]
        )
        self.poll = queue.poll
        self.post_receive = self.pair.post_recv
        # Its queue need not be polled while it has nothing in flight.
        self.rests = not self.receives and not shape.spec["shared_completions"]
        self.room = shape.send_depth
        self.received = 0
        # When each batch in flight was posted, or was due.
        self.started_ns: deque[int] = deque()

    def address(self) -> dict[str, Any]:
        opened = self.shape.port
        where = {"lid": opened.lid, "gid": opened.gid, "mtu": opened.mtu, "reads": opened.reads}
        memory = {"rkey": self._region.handle.rkey, "buffer": self._landing_at, "source": self._source_at}
        return {"id": self.id, "number": self.pair.qp_num, **where, **memory}

    def connect(self, peer: dict[str, Any], table: list[Any]) -> None:
        """A work request's id is its place in `table`, which says what its completion means."""
        shape = self.shape
        self._far = peer
        for address, view in self._slots:
            pieces = [SGE(address, len(view), self._region.handle.lkey)]
            request = RecvWR(wr_id=len(table), num_sge=1, sg=pieces)
            table.append((self, None, request, view[shape.header :]))
            for _ in range(shape.receive_depth // len(self._slots)):
                self.post_receive(request)
        if shape.spec["datagram"]:
            self._handle = shape.port.address_handle(self._domain, peer, shape.spec["traffic_class"])
        else:
            shape.port.connect(self.pair, peer, shape.spec)

    def request(self, operation: str, size: int, identity: int, signaled: bool) -> Any:
        reads = operation == "read"
        far = self._far
        inline = not reads and size <= self.shape.spec["inline_bytes"]
        pieces = [SGE(self._fetched_at if reads else self._source_at, size, self._region.handle.lkey)]
        flags = (port.SIGNALED if signaled else 0) | (port.INLINE if inline else 0)
        request = SendWR(
            wr_id=identity, opcode=port.OPCODES[operation], num_sge=1, sg=pieces, send_flags=flags
        )
        request.imm_data = _IMMEDIATE
        if self.shape.spec["datagram"]:
            request.set_wr_ud(self._handle, far["number"], port.Q_KEY)
        elif reads or operation in _WRITES:
            request.set_wr_rdma(far["rkey"], int(far["source" if reads else "buffer"]))
        return request

    def populate(self, size: int) -> None:
        self.source[:size] = memoryview(self.shape.content)[self._own : self._own + size]

    def check(self, data: memoryview, what: str, wipe: bool) -> None:
        if not self.shape.content.startswith(data, self._theirs):
            raise WrongData(f"data {what} {self.peer} arrived wrong")
        if wipe:
            data[:] = bytes(len(data))

    def check_received(self, completion: Any, slot: memoryview) -> None:
        if completion.wc_flags & _WC_WITH_IMMEDIATE and completion.imm_data != _IMMEDIATE:
            raise WrongData(f"an immediate value from {self.peer} arrived wrong")
        if completion.opcode == _WC_RECEIVED_WRITE:
            # The next write may be landing already, with the same bytes.
            self.check(self.landing[: completion.byte_len], "written by", wipe=False)
        else:
            self.check(slot[: completion.byte_len - self.shape.header], "sent by", wipe=True)

    def check_read(self, size: int) -> None:
        self.check(self._fetched[:size], "read from", wipe=not self.started_ns)

    def written_bytes(self) -> int:
        """Call when no write is in flight. Beyond the longest write, the buffer is still zero."""
        reach = len(self.landing.tobytes().rstrip(b"\0"))
        self.check(self.landing[:reach], "written by", wipe=False)
        return reach


class Move:
    """One kind of work on one queue pair: a chain of requests that one call posts, and its counts."""

    def __init__(self, lane: Lane, index: int, table: list[Any]) -> None:
        shape = lane.shape
        self.lane = lane
        self.index = index
        self.post = lane.pair.post_send
        work = shape.spec["work"][index]
        self.operation = name_of(work["operation"])
        self.size = work["message_bytes"]
        self.share = work["share"]
        self.completed = 0
        self.reported = 0
        self.latency: dict[int, int] = {}
        self.checks = shape.validate and self.operation == "read"
        self.populates = shape.spec["populate"] and self.operation != "read"
        # An entry says how many messages a completion stands for, and whether it ends its batch.
        sparse = shape.spec["signal_last_only"]
        last = len(table)
        table += [(lane, self, shape.batch if sparse else 1, True), (lane, self, 1, False)]
        # pyverbs links them by address alone, so all must be kept.
        self._chain = [lane.request(self.operation, self.size, last, True)]
        for _ in range(shape.batch - 1):
            self._chain.append(lane.request(self.operation, self.size, last + 1, not sparse))
            self._chain[-1].next_wr = self._chain[-2]
        self.head = self._chain[-1]


def build(shape: TaskShape, events: port.CompletionEvents | None) -> list[Lane]:
    spec = shape.spec
    opened = shape.port
    pairs = shape.spec["queue_pairs"]
    depth = shape.send_depth + 2
    if shape.incoming & _RECEIVED:
        depth += shape.receive_depth
    shared_queue = opened.completions(depth * len(pairs), events) if spec["shared_completions"] else None
    shared_domain = PD(opened.context) if spec["shared_domain"] else None
    groups = min(len(pairs), spec["shared_regions"] or len(pairs))
    lanes = {}
    for group in (pairs[first::groups] for first in range(groups)):
        domain = shared_domain or PD(opened.context)
        length = sum(port.aligned(each) for pair in group for each in shape.lengths(pair))
        region = port.MemoryRegion(
            domain, max(1, length), bool(shape.incoming & {"read", *_WRITES}), shape.is_ping_pong
        )
        for pair in group:
            lanes[pair["id"]] = Lane(shape, pair, domain, region, shared_queue or opened.completions(depth))
    return [lanes[pair["id"]] for pair in pairs]
