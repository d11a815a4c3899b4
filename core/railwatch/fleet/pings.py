"""Finds the lossy and the slow paths among the fleet's background pings."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from railwatch.fleet.node import Node
from railwatch.util.text import clean
from railwatch.v1.node_pb2 import DEVICE_KIND_TPU

# The thresholds are our choice. A slow path exceeds the fleet's median by both of these, because a round
# trip includes two interrupts, whose delay varies by tens of microseconds on healthy hosts.
_SLOW_FACTOR = 3.0
_SLOW_BY_US = 200.0
# Lost pings that make a path lossy. A healthy fabric under load may drop one datagram in a minute.
_LOSSY = 2
_MIN_PINGS = 3


class PathState(StrEnum):
    LOSSY = "lossy"
    SLOW = "slow"
    UNKNOWN = "unknown"
    OK = "ok"


class PingPath(NamedTuple):
    node: str
    port: str
    peer: str
    # "rdma" or "icmp".
    method: str
    state: PathState
    sent: int
    lost: int
    p50_us: float | None
    max_us: float | None


class PingPaths(NamedTuple):
    # Worst first.
    paths: list[PingPath]
    # Each port whose paths in and out are both bad, and that no neighbor's would explain.
    suspects: list[tuple[str, str]]
    # By node, the error that keeps it from pinging.
    troubles: dict[str, str]
    # Whether any node is pinging.
    on: bool
    has_tpus: bool


class PingCollector:
    """Collects the paths of a few nodes at a time, so that the live view can pause between them."""

    def __init__(self, fleet: Mapping[str, Node]) -> None:
        self._fleet = fleet
        self._pinging: list[Node] = []
        self._paths: list[PingPath] = []
        self._has_tpus = False

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._has_tpus = self._has_tpus or _is_tpu_node(node)
            if _is_pinging(node):
                self._pinging.append(node)
                self._paths += _paths_of(node, self._fleet)

    def judge(self) -> PingPaths:
        return _judge(self._pinging, self._paths, self._has_tpus)


def judge(nodes: Mapping[str, Node]) -> PingPaths:
    collector = PingCollector(nodes)
    collector.add(nodes.values())
    return collector.judge()


def lossy_paths(nodes: Mapping[str, Node]) -> list[PingPath]:
    """Much cheaper than `judge`, since it decodes no node whose paths are all healthy."""
    losing = (node for node in nodes.values() if any(path.lost >= _LOSSY for path in node.status.pings.paths))
    paths = (path for node in losing if _is_pinging(node) for path in _paths_of(node, nodes))
    return [path for path in paths if path.state is PathState.LOSSY]


def _is_tpu_node(node: Node) -> bool:
    """A status lists the accelerators first."""
    return any(device.kind == DEVICE_KIND_TPU for device in node.status.devices[:1])


def _is_pinging(node: Node) -> bool:
    return node.live and node.status.HasField("pings")


def _judge(pinging: list[Node], paths: list[PingPath], has_tpus: bool) -> PingPaths:
    times: dict[str, list[float]] = defaultdict(list)
    for path in paths:
        if path.state is PathState.OK and path.p50_us is not None:
            times[path.method].append(path.p50_us)
    medians_us = {method: statistics.median_low(own) for method, own in times.items()}
    for index, path in enumerate(paths):
        median_us = medians_us.get(path.method, math.inf)
        limit_us = max(_SLOW_FACTOR * median_us, median_us + _SLOW_BY_US)
        if path.state is PathState.OK and (path.p50_us or 0) > limit_us:
            paths[index] = path._replace(state=PathState.SLOW)
    order = {state: rank for rank, state in enumerate(PathState)}
    paths.sort(key=lambda path: (order[path.state], -path.lost / max(1, path.sent), -(path.p50_us or 0)))
    return PingPaths(
        paths,
        suspects(paths),
        {node.name: clean(node.status.pings.trouble) for node in pinging if node.status.pings.trouble},
        bool(pinging),
        has_tpus,
    )


def _paths_of(node: Node, nodes: Mapping[str, Node]) -> list[PingPath]:
    paths = []
    for path in node.status.pings.paths:
        peer = nodes.get(path.peer)
        # A peer whose agent is gone or has restarted does not answer, and its path may be healthy.
        answers = peer and peer.live and peer.status.pings.generation == path.peer_generation
        state = PathState.LOSSY if path.lost >= _LOSSY else PathState.OK
        p50_us, max_us = (us if 0 < us < 1e9 else None for us in (path.p50_us, path.max_us))
        paths.append(
            PingPath(
                node.name,
                clean(path.port, 32),
                clean(path.peer, 64),
                "icmp" if path.icmp else "rdma",
                state if answers and path.sent >= _MIN_PINGS else PathState.UNKNOWN,
                path.sent,
                path.lost,
                p50_us,
                max_us,
            )
        )
    return paths


def suspects(paths: list[PingPath]) -> list[tuple[str, str]]:
    bad = [path for path in paths if path.state in (PathState.LOSSY, PathState.SLOW)]
    ends = Counter((end, path.port) for path in bad for end in (path.node, path.peer))
    repeated = {end for end, count in ends.items() if count > 1}
    # If a bad path joins two such ports, either of them could explain it.
    ambiguous: set[tuple[str, str]] = set()
    for path in bad:
        pair = {(path.node, path.port), (path.peer, path.port)}
        if pair <= repeated:
            ambiguous |= pair
    return sorted(repeated - ambiguous)
