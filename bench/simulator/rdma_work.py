"""RDMA bandwidth tasks, with the progress and the port counters that an agent would report."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from bench.simulator.cluster import Cluster, Node
from bench.simulator.faults import Kind
from bench.simulator.hardware import port_id
from bench.simulator.sharing import Flow, Window
from bench.simulator.switches import ERRORS_PER_S, STRAY_ERRORS_PER_S
from bench.simulator.work import DIED, DIES_AFTER_S, Placed, Work, failure
from railwatch.traffic.tally import Tally
from railwatch.v1 import probe_pb2 as pb
from railwatch.v1 import traffic_pb2

# The worker's eight tries, each of 4.096 us times two to the power of the task's timeout, or of 18.
_RETRIES_S = 8 * 4.096e-6
_DEFAULT_TIMEOUT = 18
_WAITS_PER_S = 10**8
_TRANSPORT = pb.ERROR_SOURCE_TRANSPORT


class _Stream(NamedTuple):
    """The queue pairs of one task that go to one port."""

    peer: Node
    peer_rail: int
    ids: list[int]


class _Sender(NamedTuple):
    placed: Placed
    rail: int
    streams: list[_Stream]
    flows: list[Flow]
    # When its measurement starts, and how long it takes.
    opens_s: float
    duration_s: float


class RdmaWork(Work):
    """Only writes and sends in a closed loop, which is what a bandwidth test uses."""

    def __init__(
        self, cluster: Cluster, start_s: float, dying: Collection[int], tasks: list[Placed], tally: Tally
    ) -> None:
        super().__init__(cluster, start_s, dying)
        self._tally = tally
        self._senders: list[_Sender] = []
        # Those that only respond, or that fail.
        self._others: list[Placed] = []
        self._counters: dict[tuple[Node, int], Counter[str]] = defaultdict(Counter)
        sending = []
        # How many streams leave and enter each port, by when they start.
        leaving: dict[tuple[Node, int, float], int] = defaultdict(int)
        entering: dict[tuple[Node, int, float], int] = defaultdict(int)
        for placed in tasks:
            node, task = placed
            spec = task.rdma
            if dying and task.id in dying:
                self._fail(start_s + DIES_AFTER_S, failure(placed, DIED, pb.ERROR_SOURCE_WORKER))
            elif not spec.work:
                self._others.append(placed)
            else:
                streams = self._streams(spec)
                sending.append((placed, spec, streams))
                leaving[node, spec.rail, spec.delay_s] += len(streams)
                for stream in streams:
                    entering[stream.peer, stream.peer_rail, spec.delay_s] += 1
        windows: dict[tuple[float, float], Window] = {}
        for placed, spec, streams in sending:
            delay_s = spec.delay_s
            span = (start_s + delay_s, start_s + delay_s + 2 * spec.margin_s + spec.duration_s)
            if span not in windows:
                windows[span] = cluster.traffic.window(*span)
                self.end_s = max(self.end_s, span[1])
            out = leaving[placed[0], spec.rail, delay_s]
            sharers = [max(out, entering[each.peer, each.peer_rail, delay_s]) for each in streams]
            self._start(placed, streams, sharers, windows[span])

    def _streams(self, spec: traffic_pb2.RdmaTask) -> list[_Stream]:
        if spec.HasField("ping_pong") or spec.HasField("pace"):
            raise NotImplementedError("the simulator runs only RDMA bandwidth tests")
        rail = spec.rail
        ids = defaultdict(list)
        for pair in spec.queue_pairs:
            if pair.initiator:
                ids[pair.peer, pair.peer_rail if pair.HasField("peer_rail") else rail].append(pair.id)
        return [_Stream(self._cluster.nodes[peer], peer_rail, own) for (peer, peer_rail), own in ids.items()]

    def _start(self, placed: Placed, streams: list[_Stream], sharers: list[int], window: Window) -> None:
        cluster = self._cluster
        node, task = placed
        spec = task.rdma
        rail = spec.rail
        at_s = (window.start_s + window.end_s) / 2
        lost_peer = bool(self._dying) and any(pair.peer_task in self._dying for pair in spec.queue_pairs)
        flows = []
        for (peer, peer_rail, ids), sharing in zip(streams, sharers, strict=True):
            rate, paths = cluster.route(node, rail, peer, peer_rail, len(ids), at_s)
            if lost_peer:
                # The peer's memory goes with its process, a moment before its agent notices.
                at_s = max(window.start_s, self._start_s + DIES_AFTER_S / 2)
                self._fail(at_s, failure(placed, f"{peer.name} refused access to its memory", _TRANSPORT))
                self._others.append(placed)
                return
            if not rate:
                self._time_out(placed, peer, window.start_s)
                return
            rate /= sharing
            if not spec.perftest:
                rate = min(rate, node.worker_gbit_per_s / len(streams))
            flows.append(cluster.traffic.add(window, rate, paths, len(ids)))
        opens_s = window.start_s + spec.margin_s
        self._senders.append(_Sender(placed, rail, streams, flows, opens_s, spec.duration_s))

    def _time_out(self, placed: Placed, peer: Node, start_s: float) -> None:
        node, task = placed
        error = f"retries ran out: {peer.name} or the path to it does not answer"
        at_s = start_s + _RETRIES_S * 2 ** (task.rdma.timeout or _DEFAULT_TIMEOUT)
        self._fail(at_s, failure(placed, error, _TRANSPORT))
        self._counters[node, task.rdma.rail]["local_ack_timeout_err"] += 8
        self._others.append(placed)

    def results(self, stopped_s: float) -> list[pb.Measurement]:
        cluster = self._cluster
        disturbed: dict[Node, float] = defaultdict(cluster.disturbance)
        results = []
        reports = []
        for sender in self._senders:
            measured_s = min(sender.duration_s, stopped_s - sender.opens_s)
            if measured_s <= 0:
                self._others.append(sender.placed)
                continue
            progress, result = self._measure(sender, measured_s, disturbed[sender.placed[0]])
            reports.append((sender.placed[0], sender.rail, progress))
            results.append(result)
        for node, task in self._others:
            reports.append((node, task.rdma.rail, traffic_pb2.Progress(task_id=task.id, done=True)))
        for node, rail, progress in reports:
            progress.port = port_id(rail)
            progress.port_gbit_per_s = node.hardware.port_gbit_per_s(rail)
            if (node, rail) in self._counters:
                progress.counters.update(self._counters[node, rail])
            self._tally.add(node.name, progress)
        return results

    def _measure(
        self, sender: _Sender, measured_s: float, disturbed: float
    ) -> tuple[traffic_pb2.Progress, pb.Measurement]:
        cluster = self._cluster
        node, task = sender.placed
        spec = task.rdma
        message_bytes = spec.work[0].message_bytes
        per_gbit_per_s = measured_s * 1e9 / 8 / message_bytes * cluster.noise() * disturbed
        progress = traffic_pb2.Progress(task_id=task.id, measured_s=measured_s, done=True)
        add_count = progress.counts.add
        messages = 0
        steady_gbit_per_s = 0.0
        for stream, flow in zip(sender.streams, sender.flows, strict=True):
            rates = cluster.traffic.rates(flow, not spec.own_windows)
            if cluster.switch_ports and flow.paths:
                by_path = rates if len(flow.paths) > 1 else [sum(rates)]
                for path, rate in zip(flow.paths, by_path, strict=True):
                    cluster.switch_ports.carry(path, rate * measured_s)
            if spec.perftest:
                # It reports one total.
                rates = [sum(rates)]
            for identity, rate in zip(stream.ids, rates, strict=False):
                count = int(rate * per_gbit_per_s)
                add_count(queue_pair=identity, messages=count)
                messages += count
            carried = sum(rates)
            steady_gbit_per_s += carried
            self._count(sender, stream, flow, carried)
        if not spec.perftest:
            progress.spare_s = measured_s * max(0.0, 1 - steady_gbit_per_s / node.worker_gbit_per_s)
        result = pb.Measurement(
            task_id=task.id,
            probe=task.probe,
            node=node.name,
            peer=sender.streams[0].peer.name if len(sender.streams) == 1 else "",
            device=port_id(sender.rail),
            simulated=True,
            memory="device" if spec.gpu else "host",
            message_bytes=spec.buffer_bytes,
            iterations=messages,
            # As `TaskTally.cpu_limited` has it for queued messages.
            cpu_limited=not spec.perftest and progress.spare_s < 0.1 * measured_s,
        )
        result.bandwidth.gbit_per_s = messages * message_bytes * 8e-9 / measured_s
        return progress, result

    def _count(self, sender: _Sender, stream: _Stream, flow: Flow, carried_gbit_per_s: float) -> None:
        """Damage is counted by the port that receives it. Later ports see only a packet marked as bad."""
        cluster = self._cluster
        source = (sender.placed[0], sender.rail)
        sink = (stream.peer, stream.peer_rail)
        if source == sink:
            return
        # A test takes about a second.
        if cluster.rng.random() < STRAY_ERRORS_PER_S:
            self._counters[sink]["symbol_error"] += 1
        if carried_gbit_per_s < 0.95 * flow.offered_gbit_per_s:
            waiting = 1 - carried_gbit_per_s / flow.offered_gbit_per_s
            self._counters[source]["port_xmit_wait"] += int(_WAITS_PER_S * waiting * sender.duration_s)
        corrupting = cluster.fabric.corrupting
        if not (corrupting or source[0].fault or sink[0].fault):
            return
        at_s = (flow.window.start_s + flow.window.end_s) / 2
        names = []
        if self._corrupts(*sink, Kind.CABLE_IN, at_s):
            names += ["symbol_error", "port_rcv_errors"]
        on_the_way = any(not corrupting.isdisjoint(path) for path in flow.paths)
        # With no counters to read, a packet that is marked anyway needs no second cause.
        matters = not on_the_way or cluster.switch_ports
        at_source = matters and self._corrupts(*source, Kind.CABLE_OUT, at_s)
        if on_the_way or at_source:
            names.append("port_rcv_remote_physical_errors")
        if names:
            errors = 1 + int(cluster.rng.randint(*ERRORS_PER_S) * sender.duration_s)
            self._counters[sink].update(dict.fromkeys([*names, "out_of_sequence"], errors))
            self._counters[source]["packet_seq_err"] += errors
            if at_source and cluster.switch_ports:
                cluster.switch_ports.damage_from(source[0].number, sender.rail, flow.paths, errors)

    def _corrupts(self, node: Node, rail: int, way: Kind, at_s: float) -> bool:
        if not (node.fault and node.fault.corrupts):
            return False
        return self._cluster.left_by_fault(node, (Kind.CABLE, way), rail, at_s) < 1
