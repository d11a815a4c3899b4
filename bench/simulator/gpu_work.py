"""The tasks that torch would run: tests of one GPU, and collectives."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from bench.simulator.cluster import Cluster, Node
from bench.simulator.faults import Kind
from bench.simulator.sharing import Flow
from bench.simulator.work import AFTER_FAILURE_S, DIED, DIES_AFTER_S, Placed, Work, failure
from railwatch.checks import collective
from railwatch.v1 import probe_pb2 as pb

_MEMORY_TEST_S = 4.0
_COLLECTIVE_S = 3.0
_NCCL_TIMEOUT_S = 30.0
_NCCL_QUEUE_PAIRS = 2
_LATENCY_US = 30.0
# The chance that a GPU which miscomputes products also spoils a collective. Then every rank sees it.
_SPOILS_COLLECTIVE = 0.3


def slot_of(device: str) -> int:
    return int(device.removeprefix("gpu"))


def _miscomputes(cluster: Cluster, node: Node, slot: int, at_s: float) -> bool:
    return not cluster.left_by_fault(node, (Kind.GPU_WRONG,), slot, at_s)


class DeviceWork(Work):
    def __init__(self, cluster: Cluster, start_s: float, dying: Collection[int], tasks: list[Placed]) -> None:
        super().__init__(cluster, start_s, dying)
        self._tasks = [placed for placed in tasks if placed[1].id not in dying]
        self._done_s = start_s + max(task.device.duration_s for _, task in tasks) + _MEMORY_TEST_S
        self.end_s = self._done_s
        for placed in tasks:
            if placed[1].id in dying:
                self._fail(start_s + DIES_AFTER_S, failure(placed, DIED, pb.ERROR_SOURCE_WORKER))

    def results(self, stopped_s: float) -> list[pb.Measurement]:
        if self._done_s > stopped_s + AFTER_FAILURE_S:
            return []
        cluster = self._cluster
        at_s = (self._start_s + self._done_s) / 2
        disturbed: dict[Node, float] = defaultdict(cluster.disturbance)
        results = []
        for node, task in self._tasks:
            device = task.device.device
            slot = slot_of(device)
            result = pb.Measurement(
                task_id=task.id,
                probe=task.probe,
                node=node.name,
                device=device,
                simulated=True,
                memory="device",
            )
            figures = result.figures
            figures.tflops = cluster.tflops(node, slot, at_s) * cluster.noise() * disturbed[node]
            memory = cluster.memory_gbyte_per_s(node, slot, at_s)
            figures.memory_gbyte_per_s = memory * cluster.noise() * disturbed[node]
            if node.fault and _miscomputes(cluster, node, slot, at_s):
                figures.wrong_values = cluster.rng.randint(2, 500)
                result.error = f"{figures.wrong_values} wrong values"
            results.append(result)
        return results


class Ring:
    """A collective, as NCCL runs it: a ring through the nodes on each rail that a rank is beside.

    The data is split evenly between the rails, so the slowest hop of any sets the pace of all.
    """

    def __init__(
        self, cluster: Cluster, slots: Mapping[Node, Sequence[int]], start_s: float, by_nvlink: bool = False
    ) -> None:
        self._cluster = cluster
        self._flows: list[Flow] = []
        self.end_s = start_s + _COLLECTIVE_S
        self.is_broken = False
        at_s = start_s + _COLLECTIVE_S / 2
        nodes = list(slots)
        self._nvlink_gbyte_per_s = min(
            (
                cluster.nvlink_gbyte_per_s(node, slot, at_s)
                for node in nodes
                for slot in slots[node]
                if len(slots[node]) > 1 or (by_nvlink and node.hardware.nvlink_racks)
            ),
            default=float("inf"),
        )
        rails = {
            node: [rail for rail in slots[node] if cluster.fabric.connects(rail, rail)] for node in nodes
        }
        if common := set.intersection(*map(set, rails.values())):
            rails = dict.fromkeys(nodes, sorted(common))
        self._rails = min(map(len, rails.values()))
        window = cluster.traffic.window(start_s, self.end_s)
        for node, peer in zip(nodes, nodes[1:] + nodes[:1], strict=True):
            one_domain = node.hardware.nvlink_racks and node.rack == peer.rack
            if node is peer or (by_nvlink and one_domain):
                continue
            for rail, peer_rail in zip(rails[node], rails[peer], strict=False):
                rate, paths = cluster.route(node, rail, peer, peer_rail, _NCCL_QUEUE_PAIRS, at_s)
                self.is_broken = self.is_broken or not rate
                self._flows.append(cluster.traffic.add(window, rate, paths, _NCCL_QUEUE_PAIRS))

    def busbw_gbyte_per_s(self) -> float:
        rates = self._cluster.traffic.rates
        slowest = min((sum(rates(flow, True)) for flow in self._flows), default=float("inf"))
        busbw = min(self._nvlink_gbyte_per_s, slowest * self._rails / 8)
        return busbw * self._cluster.noise() * self._cluster.disturbance()


class CollectiveWork(Work):
    """The ranks of one group."""

    def __init__(self, cluster: Cluster, start_s: float, dying: Collection[int], tasks: list[Placed]) -> None:
        super().__init__(cluster, start_s, dying)
        self._tasks = tasks
        self._slots: dict[Node, list[int]] = defaultdict(list)
        for node, task in tasks:
            self._slots[node].append(slot_of(task.collective.device))
        self._ring = Ring(cluster, self._slots, start_s, not tasks[0][1].collective.network_only)
        if dying and any(task.id in dying for _, task in tasks):
            for placed in tasks:
                if placed[1].id in dying:
                    self._fail(start_s + DIES_AFTER_S, failure(placed, DIED, pb.ERROR_SOURCE_WORKER))
                else:
                    self._fail_rank(placed, start_s + DIES_AFTER_S + 1)
        elif self._ring.is_broken:
            for placed in tasks:
                self._fail_rank(placed, start_s + _NCCL_TIMEOUT_S)
        else:
            self.end_s = self._ring.end_s

    def _fail_rank(self, placed: Placed, at_s: float) -> None:
        """NCCL reports a dead peer and a dead path alike."""
        error = "NCCL error: remote process exited or there was a network error"
        self._fail(at_s, failure(placed, error, pb.ERROR_SOURCE_UNSPECIFIED))

    def results(self, stopped_s: float) -> list[pb.Measurement]:
        if self.failures or self.end_s > stopped_s + AFTER_FAILURE_S:
            return []
        shared = self._shared_result(self._tasks[0][1])
        results = []
        for node, task in self._tasks:
            result = pb.Measurement()
            result.CopyFrom(shared)
            result.task_id = task.id
            result.node = node.name
            asked = task.collective
            result.device = asked.device
            result.collective.rank = asked.rank
            results.append(result)
        return results

    def _shared_result(self, task: pb.Task) -> pb.Measurement:
        asked = task.collective
        result = pb.Measurement(
            probe=task.probe,
            group=asked.group,
            simulated=True,
            memory="device",
            message_bytes=asked.message_bytes,
            iterations=asked.iterations,
            collective=pb.Collective(backend=asked.backend, kind=asked.kind, ranks=asked.ranks),
        )
        own = result.collective
        peak = self._ring.busbw_gbyte_per_s()
        for size in collective.sizes(asked):
            _, in_one_us = collective.gbyte_per_s(asked.kind, size, 1.0, asked.ranks)
            own.time_us = _LATENCY_US + in_one_us / peak
            own.algbw_gbyte_per_s, own.busbw_gbyte_per_s = collective.gbyte_per_s(
                asked.kind, size, own.time_us, asked.ranks
            )
            own.sizes.add(message_bytes=size, time_us=own.time_us, busbw_gbyte_per_s=own.busbw_gbyte_per_s)
        cluster = self._cluster
        faulty = ((node, slot) for node, slots in self._slots.items() if node.fault for slot in slots)
        miscomputes = any(_miscomputes(cluster, node, slot, self._start_s) for node, slot in faulty)
        if miscomputes and cluster.rng.random() < _SPOILS_COLLECTIVE:
            own.wrong_values = cluster.rng.randint(2, 500)
            result.error = f"{own.wrong_values} wrong values"
        return result
