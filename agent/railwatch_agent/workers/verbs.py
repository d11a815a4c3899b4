"""RC write bandwidth and ping-pong latency, on pyverbs."""

from __future__ import annotations

import errno
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel, gids
else:
    import channel
    import gids

# enum ibv_wr_opcode, ibv_send_flags, ibv_access_flags, ibv_qp_type, ibv_gid_type_sysfs and the link
# layer, which are ABI. pyverbs has moved their names between releases.
WR_RDMA_WRITE, WR_SEND = 0, 2
SEND_SIGNALED = 2
ACCESS = 1 | 2
QPT_RC = 2
GID_TYPE_ROCE_V2 = 1
LINK_LAYER_ETHERNET = 2

_WC_STATUS = {
    4: "local protection error",
    5: "the queue pair was flushed",
    10: "remote access error",
    12: "retries ran out: the peer or the path does not answer",
    13: "the peer was never ready to receive",
}
# Beyond the task's own duration.
_PATIENCE_S = 15.0
_WARM_UP_PINGS = 10
_CHAIN = 16
_GO_ON, _DONE = b"\1", b"\0"
# A work request's id is its queue pair's position, times two, plus one for a receive.
_RECEIVE = 1


class Pair:
    """One queue pair, with a buffer for its data and, after it, one for each way's small messages."""

    def __init__(self, task: Task, position: int, spec: dict[str, Any]) -> None:
        from pyverbs.mr import MR
        from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr

        self.spec, self.position, self.size = spec, position, int(task.size)
        self.region = MR(task.domain, 3 * self.size, ACCESS)
        capacity = QPCap(max_send_wr=task.depth + 2, max_recv_wr=4)
        init = QPInitAttr(
            qp_type=QPT_RC, scq=task.completions, rcq=task.completions, cap=capacity, sq_sig_all=0
        )
        self.queue_pair = QP(task.domain, init)
        self.attributes = QPAttr(port_num=task.port)
        self.attributes.qp_access_flags = ACCESS
        self.queue_pair.to_init(self.attributes)

    def connect(self, task: Task, peer: dict[str, Any]) -> None:
        from pyverbs.addr import GID, AHAttr, GlobalRoute
        from pyverbs.wr import SGE, RecvWR, SendWR

        if task.is_roce:
            route = GlobalRoute(dgid=GID(peer["gid"]), sgid_index=task.gid_index, hop_limit=64)
            path = AHAttr(port_num=task.port, is_global=1, gr=route)
        else:
            path = AHAttr(port_num=task.port, dlid=peer["lid"])
        attributes = self.attributes
        attributes.ah_attr, attributes.dest_qp_num = path, peer["number"]
        attributes.path_mtu = min(task.mtu, peer["mtu"])
        attributes.rq_psn = attributes.sq_psn = 0
        attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 1
        # Eight tries of 4.096 us x 2^18: a dead path is reported in about nine seconds.
        attributes.timeout, attributes.retry_cnt, attributes.rnr_retry, attributes.min_rnr_timer = (
            18,
            7,
            7,
            12,
        )
        self.queue_pair.to_rts(attributes)

        def part(index: int, length: int) -> list[Any]:
            return [SGE(self.region.buf + index * self.size, length, self.region.lkey)]

        identity, small = 2 * self.position, self.size if task.is_ping_pong else 1
        self.send = SendWR(
            wr_id=identity, opcode=WR_SEND, num_sge=1, sg=part(1, small), send_flags=SEND_SIGNALED
        )
        self.receive = RecvWR(wr_id=identity + _RECEIVE, num_sge=1, sg=part(2, small))
        # A second receive is always waiting, so that reposting one is never in a ping's path.
        self.queue_pair.post_recv(self.receive)
        self.queue_pair.post_recv(self.receive)
        # One call posts the whole chain, and only its last write makes a completion.
        self.writes: list[Any] = []
        for _ in range(task.chain):
            flags = 0 if self.writes else SEND_SIGNALED
            write = SendWR(
                wr_id=identity, opcode=WR_RDMA_WRITE, num_sge=1, sg=part(0, self.size), send_flags=flags
            )
            write.set_wr_rdma(peer["rkey"], int(peer["buffer"]))
            if self.writes:
                write.next_wr = self.writes[-1]
            self.writes.append(write)

    def say(self, word: bytes) -> None:
        self.region.write(word, 1, self.size)
        self.queue_pair.post_send(self.send)

    def heard(self) -> bytes:
        return bytes(self.region.read(1, 2 * self.size))

    def pattern(self) -> bytes:
        # The period is prime, so data that lands at a wrong offset does not match.
        period = bytes((self.spec["id"] + step) % 255 + 1 for step in range(251))
        return (period * (self.size // 251 + 1))[: self.size]


class Task:
    def __init__(self) -> None:
        import pyverbs.qp  # noqa: F401

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        from pyverbs.pyverbs_error import PyverbsError

        self.spec, self.port = arguments["task"]["rdma"], int(arguments["device"]["port"])
        self.is_ping_pong = arguments["task"]["probe"] == "PROBE_RDMA_PING_PONG"
        self.size = self.spec["message_bytes"]
        # Large messages get a shallow queue, or draining it would outlast the task on a slow link.
        self.depth = max(1, min(self.spec["max_outstanding"], max(2, (8 << 20) // self.size)))
        self.chain = max(1, min(_CHAIN, self.depth // 2))
        try:
            self._open(arguments["device"]["verbs_device"])
        except PyverbsError as error:
            hint = " (is `ulimit -l` too low?)" if getattr(error, "error_code", 0) == errno.ENOMEM else ""
            raise channel.Unavailable(f"cannot set up verbs: {error}{hint}") from None
        return {
            "queue_pairs": [
                {
                    "id": pair.spec["id"],
                    "number": pair.queue_pair.qp_num,
                    "lid": self.lid,
                    "gid": self.gid,
                    "mtu": self.mtu,
                    "rkey": pair.region.rkey,
                    "buffer": pair.region.buf,
                }
                for pair in self.pairs
            ]
        }

    def _open(self, device: str) -> None:
        from pyverbs.cq import CQ
        from pyverbs.device import Context
        from pyverbs.pd import PD

        self.context = Context(name=device)
        port = self.context.query_port(self.port)
        self.lid, self.mtu, self.is_roce = port.lid, port.active_mtu, port.link_layer == LINK_LAYER_ETHERNET
        self.gid_index, self.gid = self._choose_gid(port.gid_tbl_len) if self.is_roce else (0, "")
        self.domain = PD(self.context)
        self.completions = CQ(self.context, len(self.spec["queue_pairs"]) * (self.depth // self.chain + 8))
        self.pairs = [Pair(self, position, spec) for position, spec in enumerate(self.spec["queue_pairs"])]

    def _choose_gid(self, table_size: int) -> tuple[int, str]:
        from pyverbs.pyverbs_error import PyverbsError

        entries = []
        for index in range(min(table_size, 64)):
            try:
                is_v2 = self.context.query_gid_type(self.port, index) == GID_TYPE_ROCE_V2
                entries.append((index, self.context.query_gid(self.port, index).gid, is_v2))
            except PyverbsError:
                continue
        chosen = gids.best_gid(entries)
        if chosen is None:
            raise channel.Unavailable("the port has no GID: give its interface an IP address")
        return chosen

    def connect(self, arguments: dict[str, Any]) -> dict[str, Any]:
        peers = {peer["id"]: peer for peer in arguments["queue_pairs"]}
        for pair in self.pairs:
            pair.connect(self, peers[pair.spec["id"]])
        return {}

    def start(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self.give_up_at = time.monotonic() + self.spec["duration_s"] + _PATIENCE_S
        if not self.is_ping_pong:
            return {"flows": self._write_bandwidth()}
        return {"flows": self._ping(self.pairs[0]) if self.spec["serves"] else self._pong(self.pairs[0])}

    def _poll(self, nap_s: float = 0.0) -> list[int]:
        """The ids of at least one completion."""
        while True:
            count, completions = self.completions.poll(_CHAIN)
            if count:
                for completion in completions:
                    if completion.status:
                        raise RuntimeError(
                            _WC_STATUS.get(completion.status, f"completion status {completion.status}")
                        )
                return [completion.wr_id for completion in completions]
            if time.monotonic() > self.give_up_at:
                raise RuntimeError("timed out waiting for the peer")
            if nap_s:
                time.sleep(nap_s)

    def _write_bandwidth(self) -> list[dict[str, Any]]:
        """From the first post to each queue pair's last completion. Then the targets check what arrived."""
        senders = [pair for pair in self.pairs if pair.spec["initiator"]]
        unheard = {pair.position for pair in self.pairs if pair.spec["target"]}
        for pair in senders:
            pair.region.write(pair.pattern(), self.size)
        chains, last_s = [0] * len(self.pairs), [0.0] * len(self.pairs)
        most = self.spec["iterations"] or float("inf")
        started_s, outstanding, posted = time.perf_counter(), 0, 0
        while True:
            going = senders and time.perf_counter() - started_s < self.spec["duration_s"]
            while going and outstanding < self.depth // self.chain and posted * self.chain < most:
                pair = senders[posted % len(senders)]
                pair.queue_pair.post_send(pair.writes[-1])
                outstanding, posted = outstanding + 1, posted + 1
            if not outstanding:
                break
            for identity in self._poll():
                if identity & _RECEIVE:
                    unheard.discard(identity // 2)
                else:
                    outstanding -= 1
                    chains[identity // 2] += 1
                    last_s[identity // 2] = time.perf_counter() - started_s
        for pair in senders:
            pair.say(_DONE)
        unacknowledged = len(senders)
        while unacknowledged or unheard:
            for identity in self._poll(nap_s=0.005):
                if identity & _RECEIVE:
                    unheard.discard(identity // 2)
                else:
                    unacknowledged -= 1
        for pair in self.pairs:
            if pair.spec["target"] and pair.region.read(self.size, 0) != pair.pattern():
                raise RuntimeError(f"the data written by {pair.spec['peer']} arrived wrong")
        return [
            {
                "flow": pair.spec["id"],
                "iterations": chains[pair.position] * self.chain,
                "bandwidth": {
                    "gbit_per_s": chains[pair.position]
                    * self.chain
                    * self.size
                    * 8e-9
                    / last_s[pair.position]
                },
            }
            for pair in senders
            if chains[pair.position]
        ]

    def _await_message(self) -> None:
        while not any(identity & _RECEIVE for identity in self._poll()):
            pass

    def _ping(self, pair: Pair) -> list[dict[str, Any]]:
        samples_us: list[float] = []
        most = _WARM_UP_PINGS + (self.spec["iterations"] or 1_000_000)
        end_s = time.monotonic() + self.spec["duration_s"]
        while len(samples_us) < most and (len(samples_us) <= _WARM_UP_PINGS or time.monotonic() < end_s):
            sent_ns = time.perf_counter_ns()
            pair.say(_GO_ON)
            self._await_message()
            samples_us.append((time.perf_counter_ns() - sent_ns) / 2000)
            pair.queue_pair.post_recv(pair.receive)
        pair.say(_DONE)
        self._await_message()
        kept = sorted(samples_us[_WARM_UP_PINGS:])
        latency = {
            "min_us": kept[0],
            "p50_us": kept[len(kept) // 2],
            "p99_us": kept[len(kept) * 99 // 100],
            "max_us": kept[-1],
        }
        return [{"flow": pair.spec["id"], "iterations": len(kept), "latency": latency}]

    def _pong(self, pair: Pair) -> list[dict[str, Any]]:
        word = _GO_ON
        while word == _GO_ON:
            self._await_message()
            word = pair.heard()
            pair.queue_pair.post_send(pair.send)
            pair.queue_pair.post_recv(pair.receive)
        return []


if __name__ == "__main__":
    channel.serve(Task)
