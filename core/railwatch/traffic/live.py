"""Summarizes the last second of a running experiment, in a message whose size is bounded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from railwatch.traffic.histogram import Histogram
from railwatch.traffic.tally import Tally, TaskTally
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch.v1 import traffic_pb2 as pb

MAX_GROUPS = 32
MAX_POINTS = 300
MAX_PORTS = 16
# Workers report once a second, and the message may be made more often.
_MIN_POINT_GAP_S = 0.7
_BYTE_COUNTERS = ("tx_bytes", "rx_bytes")


def length_s(specs: Iterable[pb.RdmaTask]) -> float:
    """The longest that these tasks can run."""
    return max(spec.delay_s + 2 * spec.margin_s + spec.duration_s for spec in specs)


def error_counters(counters: dict[str, int]) -> dict[str, int]:
    """The error and congestion counters that have increased."""
    return {name: rise for name, rise in counters.items() if rise and name not in _BYTE_COUNTERS}


class LiveTrafficSummary:
    """Keeps the message that viewers draw. In a large run, neighboring nodes are added up in groups."""

    def __init__(self, nodes: Sequence[str]) -> None:
        span = -(-len(nodes) // MAX_GROUPS)
        self._group = {node: index // span for index, node in enumerate(nodes)}
        self._names = [hostlist.compress(nodes[at : at + span]) for at in range(0, len(nodes), span)]
        self._tally: Tally | None = None
        self.message = pb.LiveTraffic(groups=self._names)

    def update(self, tally: Tally, elapsed_s: float) -> None:
        tasks = tally.tasks.values()
        message = self.message
        if tally is not self._tally:
            self._tally = tally
            del message.points[:], message.cells[:]
            message.expected_s = length_s(task.spec for task in tasks)
            message.as_sent = any(t.spec.datagram and not t.spec.HasField("ping_pong") for t in tasks)
            message.memory = "device" if any(task.spec.gpu for task in tasks) else "host"
        message.elapsed_s = elapsed_s
        risen = [(error_counters(own), key) for key, own in tally.ports().items()]
        risen.sort(key=lambda port: -sum(port[0].values()))
        del message.ports[:]
        message.ports.extend(
            pb.LiveTraffic.Port(name=clean("/".join(key), 100), counters=own)
            for own, key in risen[:MAX_PORTS]
            if own
        )
        # When the traffic has ended, its last picture stays.
        is_flowing = any(task.leads and task.recent.measured_s and not task.done for task in tasks)
        if is_flowing or not message.cells:
            self._measure(tally, elapsed_s)

    def _cell(self, task: TaskTally, peer: TaskTally, work: pb.Work) -> tuple[int, int]:
        """The groups that the data goes from and to."""
        source, destination = (peer, task) if work.operation == pb.OPERATION_READ else (task, peer)
        return self._group[source.node], self._group[destination.node]

    def _measure(self, tally: Tally, elapsed_s: float) -> None:
        rates: dict[tuple[int, int], float] = defaultdict(float)
        limited = set()
        latency = Histogram()
        message = self.message
        for task in tally.tasks.values():
            if not task.leads or not task.recent.measured_s or (task.done and not tally.done):
                continue
            latency.add(task.recent.latency)
            # A flow that moved nothing has a cell too.
            for pair in task.pairs.values():
                if not pair.initiator:
                    continue
                peer = tally.tasks[pair.peer_task]
                for work in task.spec.work:
                    rates.setdefault(self._cell(task, peer, work), 0.0)
            for count in task.counts(task.recent):
                peer = tally.tasks[task.pairs[count.queue_pair].peer_task]
                ends = self._cell(task, peer, task.spec.work[count.work])
                rates[ends] += task.bytes_of(count.work, count.messages) * 8e-9 / task.recent.measured_s
                if ends not in limited and tally.cpu_limited(task, peer):
                    limited.add(ends)
        del message.cells[:]
        for (source, destination), rate in rates.items():
            message.cells.add(
                source=source,
                destination=destination,
                gbit_per_s=rate,
                cpu_limited=(source, destination) in limited,
            )
        if rates and (not message.points or elapsed_s - message.points[-1].at_s > _MIN_POINT_GAP_S):
            point = message.points.add(at_s=elapsed_s, gbit_per_s=sum(rates.values()))
            if latency.samples:
                point.p50_us, point.p99_us = latency.percentiles_us(50, 99)
            del message.points[:-MAX_POINTS]
