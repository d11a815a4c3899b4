"""One experiment's results, by flow, node, pattern and port, as they are printed and saved."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from railwatch.traffic.histogram import Histogram
from railwatch.traffic.presets import NO_END
from railwatch.traffic.tally import WRITES, Tally, TaskTally
from railwatch.util import hostlist
from railwatch.util.text import clean, digits
from railwatch.v1 import traffic_pb2 as pb

_PERCENTILES = {"min_us": 0, "p50_us": 50, "p99_us": 99, "p999_us": 99.9, "p9999_us": 99.99, "max_us": 100}
# A flow is slow below this share of the median of its like.
_SLOW = 0.7
# Where peers share a window, all go at one pace, and the slow one shows by this many times the latency.
_LATE = 5
_Json = dict[str, Any]


def op_name(operation: int) -> str:
    return pb.Operation.Name(operation).removeprefix("OPERATION_").lower().replace("_", "-")  # type: ignore[arg-type]


class Flow:
    """All that one follower started towards another, in one pattern on one rail."""

    def __init__(self, tally: Tally, task: TaskTally, peer: TaskTally, pairs: list[int]) -> None:
        self.task, self.peer, self.pairs = task, peer, pairs
        self.works = range(len(task.spec.work))
        self.latency = self._latency(pairs, self.works)
        self.cpu_limited = tally.cpu_limited(task, peer)
        # A datagram completes when it is sent, so only its receiver knows of a loss.
        counter = task if task.spec.HasField("ping_pong") else peer
        self.sent = sum(task.totals[pair].sent for pair in pairs if pair in task.totals)
        self.lost: int | None = None if task.spec.datagram else 0
        if task.spec.datagram and task.totals and counter.totals and task.done:
            self.lost = max(
                0, self.sent - sum(counter.totals[p].received for p in pairs if p in counter.totals)
            )
        if self.lost and counter is peer and peer.overrun and peer.node not in self.cpu_limited:
            self.cpu_limited.append(peer.node)
        self._delivered = 1 - self.lost / self.sent if self.lost and counter is peer else 1.0
        self.gbit_per_s = self.rate(pairs, self.works)

    def rate(self, pairs: Iterable[int], works: Iterable[int]) -> float | None:
        task, listed = self.task, list(works)
        moved = sum(task.bytes_of(work, task.messages[pair, work]) for pair in pairs for work in listed)
        return task.gbit_per_s(moved * self._delivered)

    def json(self) -> _Json:
        task, spec = self.task, self.task.spec
        summary = task.summary and {name: getattr(task.summary, name, None) for name in _PERCENTILES}
        return {
            "pattern": spec.pattern,
            "rail": spec.rail,
            "initiator": task.node,
            "target": self.peer.node,
            "followers": [spec.follower, self.peer.spec.follower],
            "connection": "ud" if spec.datagram else "rc",
            "memory": "device" if spec.gpu else "host",
            "seconds": task.measured_s,
            **self._figures(self.pairs, self.works),
            **({"latency": summary} if summary else {}),
            "latency_of": latency_of(spec),
            "lost": self.lost,
            "cpu_limited": self.cpu_limited,
            "ops": [
                {"op": op_name(work.operation), "message_bytes": work.message_bytes}
                | self._figures(self.pairs, [n])
                for n, work in enumerate(spec.work)
            ],
            "queue_pairs": [{"id": pair} | self._figures([pair], self.works) for pair in self.pairs],
        }

    def _figures(self, pairs: list[int], works: Iterable[int]) -> _Json:
        listed = list(works)
        return {
            "messages": sum(self.task.messages[pair, work] for pair in pairs for work in listed),
            "gbit_per_s": self.rate(pairs, listed),
            "latency": _latency_json(self._latency(pairs, listed)),
        }

    def _latency(self, pairs: list[int], works: Iterable[int]) -> Histogram:
        known = self.task.latencies
        return Histogram(known[key] for work in works for pair in pairs if (key := (pair, work)) in known)


def latency_of(spec: pb.RdmaTask) -> str:
    if spec.HasField("ping_pong"):
        return "half the round trip"
    return (
        f"{'due time' if spec.pace.arrivals else 'post'} to {'local send' if spec.datagram else 'completion'}"
    )


def flows_of(tally: Tally) -> list[Flow]:
    flows = []
    for task in tally.tasks.values():
        by_peer: dict[int, list[int]] = defaultdict(list)
        for pair in task.pairs.values():
            by_peer[pair.peer_task] += [pair.id] * (pair.initiator and task.leads)
        flows += [Flow(tally, task, tally.tasks[peer], pairs) for peer, pairs in by_peer.items() if pairs]
    return flows


def undelivered(tally: Tally) -> Iterator[str]:
    """What only both ends together can tell."""
    yield from missing_writes(tally)
    yield from lost_flows(tally)


def missing_writes(tally: Tally) -> Iterator[str]:
    for task in tally.tasks.values():
        writes = [
            (n, work.message_bytes) for n, work in enumerate(task.spec.work) if work.operation in WRITES
        ]
        for pair in task.pairs.values():
            peer = tally.tasks[pair.peer_task]
            longest = max((size for work, size in writes if task.messages[pair.id, work]), default=0)
            landed = peer.totals.get(pair.id)
            if landed and landed.HasField("written_bytes") and landed.written_bytes < longest:
                yield f"{peer.node}: writes from {task.node} completed, and their data is not there"


def lost_flows(tally: Tally) -> Iterator[str]:
    for flow in flows_of(tally) if any(task.spec.datagram for task in tally.tasks.values()) else ():
        if flow.sent and flow.lost == flow.sent:
            yield f"{flow.peer.node}: none of {flow.sent:,} datagrams from {flow.task.node} arrived"


def experiment(tally: Tally) -> _Json:
    flows, tasks = flows_of(tally), list(tally.tasks.values())
    slow = _slow(flows)
    specs = [task.spec for task in tasks]
    return {
        "engine": "perftest" if any(spec.perftest for spec in specs) else "verbs",
        "memory": "device" if any(spec.gpu for spec in specs) else "host",
        "validated": all(spec.validate for spec in specs),
        **_sum(flows, tasks),
        "busiest_port_share": _busiest_port_share(flows, tasks),
        "patterns": [
            {"id": pattern, "latency_of": latency_of(own[0].spec)}
            | _sum([f for f in flows if f.task.spec.pattern == pattern], own)
            for pattern, own in _grouped(tasks, lambda task: task.spec.pattern).items()
        ],
        "nodes": _nodes(flows, tasks),
        "flows": [flow.json() | {"slow": flow in slow} for flow in flows],
        "ports": [
            {"node": node, "port": clean(port, 32), "counters": counters}
            for (node, port), counters in tally.ports().items()
        ],
        "notes": [*_common_end(slow), *_notes(flows, tasks)],
    }


def _grouped(items: Iterable[Any], key: Any) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _together(rates: list[tuple[TaskTally, float | None]]) -> float | None:
    """Over the time from the first one's start to the last one's end, since they need not overlap."""
    known = [
        (task.spec.delay_s + task.spec.margin_s, task.measured_s, rate)
        for task, rate in rates
        if rate is not None
    ]
    if not known:
        return None
    span_s = max(start_s + length_s for start_s, length_s, _ in known) - min(start_s for start_s, *_ in known)
    return sum(length_s * rate for _, length_s, rate in known) / span_s


def _sum(flows: list[Flow], tasks: list[TaskTally]) -> _Json:
    # Those of each second, which a follower that died has sent too.
    latency = _latency_json(Histogram(task.latency for task in tasks))
    return {
        "messages": sum(task.messages.total() for task in tasks),
        "gbit_per_s": _together([(flow.task, flow.gbit_per_s) for flow in flows]),
        "latency": flows[0].json()["latency"] if len(flows) == 1 and flows[0].task.summary else latency,
    }


def _moved(flows: list[Flow], key: Callable[[TaskTally], object]) -> dict[tuple[object, str], float]:
    """By an end's key and "sent" or "received", in the direction of the data."""
    rates = defaultdict(list)
    for flow in flows:
        for index, work in enumerate(flow.task.spec.work):
            ways = ("received", "sent") if work.operation == pb.OPERATION_READ else ("sent", "received")
            for end, way in zip((flow.task, flow.peer), ways, strict=True):
                rates[key(end), way].append((flow.task, flow.rate(flow.pairs, [index])))
    return {place: _together(own) or 0.0 for place, own in rates.items()}


def _busiest_port_share(flows: list[Flow], tasks: list[TaskTally]) -> float | None:
    """Of its rate. It shows what comparing flows cannot: that all are slow."""
    rates = {(task.node, task.spec.rail): task.port_gbit_per_s for task in tasks}
    moved = _moved(
        [flow for flow in flows if flow.task.node != flow.peer.node], lambda end: (end.node, end.spec.rail)
    )
    return max((rate / rates[port] for (port, _), rate in moved.items() if rates[port] > 0), default=None)  # type: ignore[index]


def _nodes(flows: list[Flow], tasks: list[TaskTally]) -> list[_Json]:
    moved = _moved(flows, lambda end: end.node)
    started = _grouped(flows, lambda flow: flow.task.node)
    return [
        {
            "name": node,
            **_sum(started[node], own),
            "sent_gbit_per_s": moved.get((node, "sent"), 0.0),
            "received_gbit_per_s": moved.get((node, "received"), 0.0),
            "busy_share": max((task.busy_share for task in own if task.busy_share is not None), default=None),
            "cpu_limited": any(task.cpu_limited for task in own),
            "seconds": [
                {"pattern": task.spec.pattern, "rail": task.spec.rail} | second._asdict()
                for task in own
                for second in task.seconds
            ],
        }
        for node, own in _grouped(tasks, lambda task: task.node).items()
    ]


def _slow(flows: list[Flow]) -> set[Flow]:
    """Among flows that were asked for the same, and none that its workers' CPUs held back."""
    fan_in = _grouped(flows, lambda flow: flow.peer.id)
    fan_out = _grouped(flows, lambda flow: flow.task.id)

    def kind(flow: Flow) -> object:
        spec = flow.task.spec
        asked = (*((work.operation, work.message_bytes, work.share) for work in spec.work), spec.pace.gap_s)
        shape = len(flow.pairs), len(fan_in[flow.peer.id]), len(fan_out[flow.task.id])
        return asked, shape, spec.max_outstanding, spec.batch, spec.datagram, flow.task.node == flow.peer.node

    slow = set()
    for like in _grouped(
        (flow for flow in flows if flow.gbit_per_s is not None and not flow.cpu_limited), kind
    ).values():
        spec, usual = like[0].task.spec, statistics.median_high(flow.gbit_per_s for flow in like)
        # Too few messages differ by chance alone.
        if (
            statistics.median_high(flow.task.messages.total() / len(fan_out[flow.task.id]) for flow in like)
            < 100
        ):
            continue
        if len(fan_out[like[0].task.id]) == 1 or spec.own_windows:
            slow |= {flow for flow in like if flow.gbit_per_s < _SLOW * usual}
            continue
        for own in _grouped(
            (flow for flow in like if flow.latency.samples), lambda flow: flow.task.id
        ).values():
            waits_us = {flow: flow.latency.percentiles_us(50)[0] for flow in own}
            slow |= {
                flow for flow in own if waits_us[flow] > _LATE * statistics.median_low(waits_us.values())
            }
    return slow


def _common_end(slow: set[Flow]) -> Iterator[str]:
    ends = [{(end.node, end.spec.rail) for end in (flow.task, flow.peer)} for flow in slow]
    if len(slow) > 1 and len(common := set.intersection(*ends)) == 1:
        ((node, rail),) = common
        yield f"all {len(slow):,} slow flows have an end at {node}, rail {rail}"


def cpu_note(nodes: set[str]) -> str:
    return f"the workers' own CPU was the limit on {hostlist.brief(nodes)}: blame no link for that"


def _notes(flows: list[Flow], tasks: list[TaskTally]) -> Iterator[str]:
    if limited := {node for flow in flows for node in flow.cpu_limited}:
        yield cpu_note(limited)
    if lost := sum(flow.lost or 0 for flow in flows):
        own = {flow.peer.node for flow in flows if flow.lost and flow.peer.overrun}
        cause = (
            f", perhaps all by the workers on {hostlist.brief(own)}, which ran out of receives" if own else ""
        )
        sent = sum(flow.sent for flow in flows if flow.lost is not None)
        yield f"{lost:,} of {sent:,} datagrams were lost{cause}"
    if any(flow.lost is None and flow.gbit_per_s for flow in flows):
        yield "some datagrams count as they were sent, since their receivers did not report"
    for task in tasks:
        done, spec = task.messages.total(), task.spec
        if task.unsent > max(spec.batch * max(1, spec.pace.burst), 0.01 * done):
            percent = digits(100 * task.unsent / (task.unsent + done))
            yield f"{task.node} fell behind its offered load, and left {percent}% unsent"
        if task.leads and task.done and 0 < done < spec.iterations < NO_END and not task.shortfall:
            yield f"{task.node}'s time ran out after {done:,} of {spec.iterations:,} iterations"
    yield from dict.fromkeys(f"{task.node}: {task.note}" for task in tasks if task.note)


def _latency_json(histogram: Histogram) -> _Json | None:
    if not histogram.samples:
        return None
    figures = dict(zip(_PERCENTILES, histogram.percentiles_us(*_PERCENTILES.values()), strict=True))
    return figures | {"mean_us": histogram.mean_us(), "samples": histogram.samples}
