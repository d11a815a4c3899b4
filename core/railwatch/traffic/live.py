"""A running experiment's last second, small enough to publish whatever its size."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from railwatch.traffic.histogram import Histogram
from railwatch.traffic.tally import Tally
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch.v1 import traffic_pb2 as pb

MAX_GROUPS, MAX_POINTS, MAX_PORTS = 32, 300, 16
_TRAFFIC = ("tx_bytes", "rx_bytes")


def length_s(specs: Iterable[pb.RdmaTask]) -> float:
    return max(spec.delay_s + 2 * spec.margin_s + spec.duration_s for spec in specs)


def troubles(counters: dict[str, int]) -> dict[str, int]:
    """Those of errors and congestion that have risen."""
    return {name: rise for name, rise in counters.items() if rise and name not in _TRAFFIC}


class LiveSummary:
    def __init__(self, nodes: Sequence[str]) -> None:
        span = -(-len(nodes) // MAX_GROUPS)
        self._group = {node: index // span for index, node in enumerate(nodes)}
        self._names = [hostlist.compress(nodes[at : at + span]) for at in range(0, len(nodes), span)]
        self._tally: Tally | None = None
        self.message = pb.LiveTraffic(groups=self._names)

    def update(self, tally: Tally, elapsed_s: float) -> None:
        tasks, message = tally.tasks.values(), self.message
        if tally is not self._tally:
            self._tally = tally
            del message.points[:], message.cells[:]
            message.expected_s = length_s(task.spec for task in tasks)
            message.as_sent = any(t.spec.datagram and not t.spec.HasField("ping_pong") for t in tasks)
            message.memory = "device" if any(task.spec.gpu for task in tasks) else "host"
        message.elapsed_s = elapsed_s
        risen = sorted(
            ((troubles(own), key) for key, own in tally.ports().items()), key=lambda p: -sum(p[0].values())
        )
        del message.ports[:]
        message.ports.extend(
            pb.LiveTraffic.Port(name=clean("/".join(key), 100), counters=own)
            for own, key in risen[:MAX_PORTS]
            if own
        )
        if (
            any(task.leads and task.recent.measured_s and not task.done for task in tasks)
            or not message.cells
        ):
            self._measure(tally, elapsed_s)

    def _measure(self, tally: Tally, elapsed_s: float) -> None:
        rates: dict[tuple[int, int], float] = defaultdict(float)
        limited, latency, message = set(), Histogram(), self.message
        for task in tally.tasks.values():
            if not task.leads or not task.recent.measured_s or (task.done and not tally.done):
                continue
            latency.add(task.recent.latency)
            for pair in task.pairs.values():
                peer = tally.tasks[pair.peer_task]
                for work in task.spec.work if pair.initiator else ():
                    ends = self._group[task.node], self._group[peer.node]
                    rates[ends[::-1] if work.operation == pb.OPERATION_READ else ends] += 0
            for count in task.counts(task.recent):
                peer = tally.tasks[task.pairs[count.queue_pair].peer_task]
                ends = self._group[task.node], self._group[peer.node]
                ends = ends[::-1] if task.spec.work[count.work].operation == pb.OPERATION_READ else ends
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
        if rates and (not message.points or elapsed_s - message.points[-1].at_s > 0.7):
            point = message.points.add(at_s=elapsed_s, gbit_per_s=sum(rates.values()))
            if latency.samples:
                point.p50_us, point.p99_us = latency.percentiles_us(50, 99)
            del message.points[:-MAX_POINTS]
