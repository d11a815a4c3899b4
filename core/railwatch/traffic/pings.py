"""Background pings: which port pings which, and the loss and latency of the last minute."""

import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from railwatch.v1 import traffic_pb2 as pb

WINDOW_S = 60.0
# A new neighbor may not know yet that it should answer, so its first losses do not count.
_GRACE_S = 15.0
_MAX_PEERS_ANSWERED = 4


class Member(NamedTuple):
    generation: int
    addresses: Sequence[pb.PingAddress]


def rail_port(rail: int) -> str:
    """The name of a rail's ports in their ring."""
    return f"rail {rail}"


def neighbors(members: Mapping[str, Member]) -> dict[str, list[pb.PingPeer]]:
    """Each node's ping peers. Ports of one name form a ring, so each is on two paths."""
    rings: dict[str, list[pb.PingPeer]] = defaultdict(list)
    for node, (generation, addresses) in members.items():
        for address in {address.port: address for address in addresses}.values():
            rings[address.port].append(pb.PingPeer(node=node, generation=generation, address=address))
    peers: dict[str, list[pb.PingPeer]] = {node: [] for node in members}
    for ring in rings.values():
        if len(ring) < 2:
            continue
        for index, own in enumerate(ring):
            after = ring[(index + 1) % len(ring)]
            peers[own.node].append(
                pb.PingPeer(node=after.node, generation=after.generation, address=after.address, pinged=True)
            )
            if len(ring) > 2:
                peers[own.node].append(ring[index - 1])
    return peers


def with_former(peers: Sequence[pb.PingPeer], before: Sequence[pb.PingPeer]) -> list[pb.PingPeer]:
    """Adds each port's last few neighbors, because nodes learn of a new ring at different times."""
    by_port: dict[str, dict[str, pb.PingPeer]] = defaultdict(dict)
    former = (
        pb.PingPeer(node=peer.node, generation=peer.generation, address=peer.address) for peer in before
    )
    for peer in (*peers, *former):
        own = by_port[peer.address.port]
        if len(own) < _MAX_PEERS_ANSWERED:
            own.setdefault(peer.node, peer)
    return [peer for own in by_port.values() for peer in own.values()]


class _Record:
    """The recent pings of one path, as (time, round trip in µs or None if lost)."""

    def __init__(self, peer: pb.PingPeer) -> None:
        self.peer = peer
        self.pings: deque[tuple[float, float | None]] = deque(maxlen=1000)
        self.first_s: float | None = None
        self.answered = False


class PathLog:
    """The results of one agent's pings, by port and peer."""

    def __init__(self) -> None:
        self._records: dict[tuple[str, int], _Record] = {}

    def aim(self, peers: Iterable[pb.PingPeer]) -> None:
        """Sets the peers that are pinged. A path that stays keeps its results."""
        pinged = {(peer.address.port, peer.generation): peer for peer in peers if peer.pinged}
        self._records = {key: self._records.get(key) or _Record(peer) for key, peer in pinged.items()}

    def add(self, port: str, generation: int, round_trip_us: float | None, now_s: float) -> None:
        if record := self._records.get((port, generation)):
            if record.first_s is None:
                record.first_s = now_s
            record.answered |= round_trip_us is not None
            if record.answered or now_s - record.first_s > _GRACE_S:
                record.pings.append((now_s, round_trip_us))

    def paths(self, now_s: float) -> list[pb.Path]:
        paths = []
        for record in self._records.values():
            recent = [us for at_s, us in record.pings if now_s - at_s <= WINDOW_S]
            answered = [us for us in recent if us is not None]
            peer = record.peer
            paths.append(
                pb.Path(
                    port=peer.address.port,
                    peer=peer.node,
                    peer_generation=peer.generation,
                    icmp=bool(peer.address.ip),
                    sent=len(recent),
                    lost=len(recent) - len(answered),
                    p50_us=statistics.median(answered) if answered else None,
                    max_us=max(answered, default=None),
                )
            )
        return paths
