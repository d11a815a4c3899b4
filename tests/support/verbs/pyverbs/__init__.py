"""A stand-in for pyverbs, whose adapters are processes on one host and whose fabric is Unix sockets.

It holds callers to their queues' depths and their regions' bounds. The folder $STAND_IN_FABRIC has
the sockets, and a file there named corrupt, swallow, lossy or cut is a fault of the fabric.
"""

import contextlib
import ctypes
import itertools
import os
import sys
import threading
import time
import types
from collections import deque
from multiprocessing.connection import Client, Listener
from pathlib import Path

FABRIC = Path(os.environ["STAND_IN_FABRIC"])
WRITE, WRITE_IMMEDIATE, SEND, SEND_IMMEDIATE, READ = range(5)
_pairs, _regions, _links, _numbers, _lock = {}, {}, {}, itertools.count(1), threading.Lock()


class PyverbsError(Exception):
    pass


class Fields:
    next_wr = None

    def __init__(self, **fields):
        self.__dict__.update(fields)


class Context:
    def __init__(self, name):
        if not _links:
            _links[None] = Listener(str(FABRIC / str(os.getpid())))
            threading.Thread(target=_accept, daemon=True).start()

    def query_port(self, number):
        return Fields(lid=os.getpid(), active_mtu=3, link_layer=1, gid_tbl_len=1)

    def query_device(self):
        return Fields(max_qp_wr=8192, max_cqe=1 << 20, max_qp_rd_atom=16, max_qp_init_rd_atom=16)

    def query_gid(self, number, index):
        return Fields(gid="fe80::1")


class MR:
    def __init__(self, domain, length, access):
        self.memory, self.length, self.remote = ctypes.create_string_buffer(length), length, access & 6
        self.buf, self.lkey = ctypes.addressof(self.memory), next(_numbers)
        self.rkey, _regions[self.lkey] = self.lkey, self


def _within(key, address, length, remote=False):
    region = _regions[key]
    assert region.buf <= address <= region.buf + region.length - length and (region.remote or not remote)
    return address


class CompChannel:
    def __init__(self, context):
        self.readable, self.writable = os.pipe()

    def get_cq_event(self, queue):
        os.read(self.readable, 1)


class CQ:
    def __init__(self, context, depth, user, channel, vector):
        self.depth, self.channel, self.entries, self.armed = depth, channel, deque(), False

    def add(self, retire=lambda: None, **fields):
        self.entries.append((Fields(**{"status": 0, "wc_flags": 0, **fields}), retire))
        if self.armed:
            self.armed = False
            os.write(self.channel.writable, b"!")

    def poll(self, most):
        assert len(self.entries) <= self.depth, "the completion queue overflowed"
        taken = [self.entries.popleft() for _ in range(min(most, len(self.entries)))]
        if not taken:
            # The adapter's thread needs the interpreter.
            time.sleep(1e-4)
        for _, retire in taken:
            retire()
        return len(taken), [completion for completion, _ in taken]

    def req_notify(self):
        self.armed = True

    def ack_events(self, count):
        pass


class SendWR(Fields):
    imm_data = 0

    def __init__(self, send_flags=2, **fields):
        super().__init__(send_flags=send_flags, remote=None, **fields)

    def set_wr_rdma(self, rkey, address):
        self.remote = rkey, address

    def set_wr_ud(self, handle, number, key):
        self.destination = handle.attr.dlid, number


class QP:
    def __init__(self, domain, init):
        self.qp_num, self.cap, self.queue, self.datagram = (
            next(_numbers),
            init.cap,
            init.scq,
            init.qp_type == 4,
        )
        self.receives, self.early, self.posted, self.retired = deque(), deque(), 0, 0
        if self.cap.max_inline_data > 220:
            raise PyverbsError("Failed to create QP")
        _pairs[self.qp_num] = self

    def to_init(self, attributes):
        pass

    def to_rts(self, attributes):
        if not self.datagram:
            self.destination = attributes.ah_attr.dlid, attributes.dest_qp_num

    def post_recv(self, request):
        with _lock:
            assert len(self.receives) < self.cap.max_recv_wr, "the receive queue is full"
            self.receives.append(request)
            if self.early:
                self.receive(*self.early.popleft())

    def post_send(self, request):
        while request:
            self.posted += 1
            assert self.posted - self.retired <= self.cap.max_send_wr, "the send queue is full"
            status = self._transmit(request)
            if status or request.send_flags & 2:
                self.queue.add(
                    lambda n=self.posted: setattr(self, "retired", n), wr_id=request.wr_id, status=status
                )
            request = request.next_wr

    def _transmit(self, request):
        address, length, key = request.sg[0]
        data = ctypes.string_at(_within(key, address, length), length)
        lid, number = (request if self.datagram else self).destination
        faults = set(os.listdir(FABRIC))
        if "lossy" in faults and self.datagram and self.posted % 4 == 0:
            return 0
        if "swallow" in faults and request.opcode == WRITE:
            return 0
        with contextlib.suppress(OSError, EOFError):
            if "cut" not in faults:
                link = _links[lid] = _links.get(lid) or Client(str(FABRIC / str(lid)))
                link.send((number, request.opcode, _carried(data, faults), request.remote, request.imm_data))
                if read := link.recv():
                    ctypes.memmove(address, _carried(read, faults), length)
                return 0
        return 0 if self.datagram else 12

    def receive(self, opcode, data, immediate):
        if not self.receives:
            self.early.extend([] if self.datagram else [(opcode, data, immediate)])
            return
        request, data = self.receives.popleft(), bytes(40 * self.datagram) + data
        if opcode != WRITE_IMMEDIATE:
            address, length, key = request.sg[0]
            assert len(data) <= length
            ctypes.memmove(_within(key, address, length), data, len(data))
        kind = {"opcode": 128 + (opcode == WRITE_IMMEDIATE), "wc_flags": 2 * (opcode != SEND)}
        self.queue.add(wr_id=request.wr_id, byte_len=len(data), imm_data=immediate, **kind)


def _carried(data, faults):
    return bytes([data[0] ^ 1]) + data[1:] if "corrupt" in faults else data


def _accept():
    while True:
        threading.Thread(target=_answer, args=(_links[None].accept(),), daemon=True).start()


def _answer(link):
    with link, contextlib.suppress(OSError, EOFError):
        while True:
            number, opcode, data, remote, immediate = link.recv()
            address = remote and _within(*remote, len(data), remote=True)
            if opcode in (WRITE, WRITE_IMMEDIATE):
                ctypes.memmove(address, data, len(data))
            if opcode not in (WRITE, READ) and number in _pairs:
                with _lock:
                    _pairs[number].receive(opcode, data, immediate)
            link.send(ctypes.string_at(address, len(data)) if opcode == READ else None)


AH = lambda domain, attr: Fields(attr=attr)  # noqa: E731
SGE = GID = PD = lambda *values: values
# The real one takes only a few of its fields as arguments.
QPAttr = lambda port_num: Fields(port_num=port_num)  # noqa: E731
AHAttr = GlobalRoute = QPCap = QPInitAttr = RecvWR = Fields

for _name in ("addr", "cq", "device", "mr", "pd", "pyverbs_error", "qp", "wr"):
    sys.modules[f"pyverbs.{_name}"] = types.SimpleNamespace(**globals())
