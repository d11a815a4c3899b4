"""One open RDMA port, and queue pairs on it."""

from __future__ import annotations

import ctypes
import errno
import os
from typing import TYPE_CHECKING, Any

from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr

if TYPE_CHECKING:
    from railwatch_agent.workers import channel, gids, pkeys
else:
    import channel
    import gids
    import pkeys

# The values of libibverbs' enums, which are ABI. pyverbs has moved their names between releases.
OPCODES = {"write": 0, "write_immediate": 1, "send": 2, "send_immediate": 3, "read": 4}
SIGNALED = 2
INLINE = 8
_LOCAL_WRITE = 1
_REMOTE = 2 | 4
_RELAXED_ORDERING = 1 << 20
_RC = 2
_UD = 4
_GID_TYPE_ROCE_V2 = 1
_LINK_LAYER_ETHERNET = 2
_NO_PATH = (errno.ETIMEDOUT, errno.ENETUNREACH, errno.EHOSTUNREACH)
# A datagram arrives behind the space for its routing header.
GRH_BYTES = 40
Q_KEY = 0x5241494C

_STATUSES = {
    1: "a message from {} was longer than its buffer",
    4: "local protection error on the queue pair to {}",
    5: "the queue pair to {} was flushed",
    10: "{} refused access to its memory",
    12: "retries ran out: {} or the path to it does not answer",
    13: "RNR retries ran out: {} was never ready to receive",
}


def failure(status: int, peer: str) -> channel.TransportError:
    return channel.TransportError(
        _STATUSES.get(status, f"completion status {status} on the queue pair to {{}}").format(peer)
    )


class OpenPort:
    """A verbs context, with the LID, GID and limits of one of its ports."""

    def __init__(self, device: dict[str, str], settings: dict[str, Any], pkey: int) -> None:
        self._pkey_index = pkeys.index_of(device, pkey)
        gid_index = settings["gid_index"]
        self._service_level = settings["service_level"]
        self.context = Context(name=device["verbs_device"])
        self.number = int(device["port"])
        state = self.context.query_port(self.number)
        self.lid = state.lid
        self.mtu = state.active_mtu
        self.is_roce = state.link_layer == _LINK_LAYER_ETHERNET
        self.mtu_bytes = 128 << self.mtu
        self.limits = self.context.query_device()
        # More reads in flight than this gain nothing, and some drivers claim more than they grant.
        self.reads = max(1, min(16, self.limits.max_qp_rd_atom, self.limits.max_qp_init_rd_atom))
        indexes = (
            range(min(state.gid_tbl_len, 64) if self.is_roce else 1) if gid_index is None else [gid_index]
        )
        self.gid_index, self.gid = self._choose_gid(indexes)

    def _choose_gid(self, indexes: range | list[int]) -> tuple[int, str]:
        entries = []
        for index in indexes:
            try:
                is_v2 = self.is_roce and self.context.query_gid_type(self.number, index) == _GID_TYPE_ROCE_V2
                entries.append((index, self.context.query_gid(self.number, index).gid, is_v2))
            except PyverbsError:
                continue
        chosen = gids.best_gid(entries)
        if chosen is None:
            raise channel.Unavailable(gids.NONE)
        return chosen

    def has_moved(self) -> bool:
        gid = self.context.query_gid(self.number, self.gid_index).gid
        return (self.context.query_port(self.number).lid, gid) != (self.lid, self.gid)

    def completions(self, depth: int, events: CompletionEvents | None = None) -> Any:
        return CQ(self.context, min(depth, self.limits.max_cqe), None, events and events.channel, 0)

    def queue_pair(
        self, domain: Any, queue: Any, datagram: bool, sends: int, receives: int, inline: int
    ) -> Any:
        """A datagram queue pair is ready at once. A connected one still needs `connect`."""
        capacity = QPCap(max_send_wr=max(1, sends), max_recv_wr=max(1, receives), max_inline_data=inline)
        init = QPInitAttr(qp_type=_UD if datagram else _RC, scq=queue, rcq=queue, cap=capacity, sq_sig_all=0)
        pair = QP(domain, init)
        attributes = QPAttr(port_num=self.number)
        attributes.pkey_index = self._pkey_index
        if datagram:
            attributes.qkey = Q_KEY
            attributes.sq_psn = 0
            pair.to_rts(attributes)
        else:
            attributes.qp_access_flags = _LOCAL_WRITE | _REMOTE
            pair.to_init(attributes)
        return pair

    def connect(self, pair: Any, peer: dict[str, Any], spec: dict[str, Any]) -> None:
        attributes = QPAttr(port_num=self.number)
        attributes.ah_attr = self._path(peer, spec["traffic_class"])
        attributes.dest_qp_num = peer["number"]
        attributes.path_mtu = min(self.mtu, peer["mtu"])
        attributes.rq_psn = 0
        attributes.sq_psn = 0
        attributes.max_rd_atomic = min(self.reads, peer["reads"])
        attributes.max_dest_rd_atomic = self.reads
        # Eight tries of 4.096 us x 2^18: a dead path is reported in about nine seconds.
        attributes.timeout = spec["timeout"] or 18
        attributes.retry_cnt = 7
        attributes.min_rnr_timer = spec["min_rnr_timer"] or 12
        attributes.rnr_retry = 7
        try:
            pair.to_rts(attributes)
        except PyverbsError as error:
            # On RoCE, this is when the kernel finds the peer's route and MAC address.
            code = getattr(error, "error_code", 0)
            if code in _NO_PATH:
                raise channel.TransportError(f"no path to {peer['gid']}: {os.strerror(code)}") from None
            raise

    def address_handle(self, domain: Any, peer: dict[str, Any], traffic_class: int = 0) -> Any:
        return AH(domain, attr=self._path(peer, traffic_class))

    def _path(self, peer: dict[str, Any], traffic_class: int) -> Any:
        # On InfiniBand, only a traffic class needs the routing header, which is what carries it.
        if not self.is_roce and not traffic_class:
            return AHAttr(port_num=self.number, dlid=peer["lid"], sl=self._service_level)
        route = GlobalRoute(
            dgid=GID(peer["gid"]), sgid_index=self.gid_index, hop_limit=64, traffic_class=traffic_class
        )
        return AHAttr(port_num=self.number, dlid=peer["lid"], sl=self._service_level, is_global=1, gr=route)


class CompletionEvents:
    """A completion channel that can be waited for with a timeout, and without holding the GIL."""

    def __init__(self, port: OpenPort) -> None:
        # pyverbs does not tell its descriptor, but a new one is always the lowest that is free.
        self._descriptor = os.open(os.devnull, os.O_RDONLY)
        os.close(self._descriptor)
        self.channel = CompChannel(port.context)

    def fileno(self) -> int:
        return self._descriptor

    def take(self, queue: Any) -> None:
        """Call once it is readable, and poll afterwards."""
        self.channel.get_cq_event(queue)
        queue.ack_events(1)
        queue.req_notify()


class MemoryRegion:
    """Registered memory, handed out in pieces."""

    def __init__(self, domain: Any, length: int, remote: bool, in_order: bool = True) -> None:
        """Many hosts reach their full PCIe rate only if writes may land out of order."""
        access = _LOCAL_WRITE
        if remote:
            access |= _REMOTE
        if not in_order:
            access |= _RELAXED_ORDERING
        self.handle = MR(domain, length, access)
        self._view = memoryview((ctypes.c_char * length).from_address(self.handle.buf)).cast("B")
        self._used = 0

    def take(self, length: int) -> tuple[int, memoryview]:
        start = self._used
        self._used = self._used + aligned(length)
        return self.handle.buf + start, self._view[start : start + length]


def aligned(length: int) -> int:
    """Rounds up to a cache line, so that no two buffers share one."""
    return -(-length // 64) * 64
