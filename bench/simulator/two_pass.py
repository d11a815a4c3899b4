"""The two-pass method of the cluster health scanner, on a simulated fleet.

It follows `run_nccl_random_pair_healthcheck` in GoogleCloudPlatform/cluster-health-scanner at 81c525d. Nodes
are paired at random, and a pair passes if the mean of three collectives reaches a threshold. Each other node
is then paired with one that passed, and fails if that pair does too. If no node passed, none is named.

The scanner leaves the threshold to its user, and gets the best case here. Each kind of hardware is tested
apart, and its expected value is the median of the same fleet, under the same load, with no faults.
"""

import itertools
import random
import statistics
from collections import defaultdict
from typing import NamedTuple

from bench.simulator.cluster import Cluster, Node
from bench.simulator.gpu_work import Ring
from bench.simulator.hardware import Hardware

# How far below the expected value the threshold is.
MARGINS = (0.1, 0.2)
_RUNS = 3
_RUN_S = 30.0
_Pair = tuple[Node, Node]


class Scan(NamedTuple):
    tested: set[str]
    # By margin.
    failed: dict[float, set[str]]


class _Scanner:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._rng = random.Random(cluster.seed)
        self._now_s = 0.0
        self._alike: dict[Hardware, list[Node]] = defaultdict(list)
        # Kubernetes offers no whole GPU on a node in MIG mode.
        for node in cluster.nodes.values():
            if not node.hardware.mig_gpus:
                self._alike[node.hardware].append(node)

    def first_pass(self, runs: int) -> dict[_Pair, float]:
        pairs = []
        for nodes in self._alike.values():
            self._rng.shuffle(nodes)
            pairs += zip(nodes[::2], nodes[1::2], strict=False)
            if len(nodes) % 2 and len(nodes) > 1:
                pairs.append((nodes[-1], self._rng.choice(nodes[:-1])))
        return self._measure(pairs, runs)

    def failed(self, first: dict[_Pair, float], least: dict[Hardware, float]) -> set[str]:
        passed = {node for pair, busbw in first.items() if busbw >= least[pair[0].hardware] for node in pair}
        pairs = []
        for nodes in self._alike.values():
            partners = [node for node in nodes if node in passed]
            self._rng.shuffle(partners)
            pairs += zip([node for node in nodes if node not in passed], itertools.cycle(partners))
        second = self._measure(pairs, _RUNS)
        return {node.name for (node, _), busbw in second.items() if busbw < least[node.hardware]}

    def _measure(self, pairs: list[_Pair], runs: int) -> dict[_Pair, float]:
        """Pairs start together. One whose node is taken waits for its turn."""
        turns: dict[Node, int] = defaultdict(int)
        waves = defaultdict(list)
        for pair in pairs:
            turn = max(turns[node] for node in pair)
            waves[turn].append(pair)
            turns.update(dict.fromkeys(pair, turn + 1))
        usable: dict[_Pair, list[float]] = {pair: [] for pair in pairs}
        for wave in waves.values():
            for _ in range(runs):
                self._run(wave, usable)
        return {pair: statistics.fmean(own) if 2 * len(own) >= runs else 0.0 for pair, own in usable.items()}

    def _run(self, wave: list[_Pair], usable: dict[_Pair, list[float]]) -> None:
        cluster = self._cluster
        cluster.traffic.forget()
        self._now_s += _RUN_S
        rings = [
            Ring(cluster, {node: range(node.hardware.gpus) for node in pair}, self._now_s) for pair in wave
        ]
        for pair, ring in zip(wave, rings, strict=True):
            died = (
                node.dying_worker == "torch" or self._rng.random() < cluster.scenario.crashes for node in pair
            )
            if not ring.is_broken and not any(died):
                usable[pair].append(ring.busbw_gbyte_per_s())


def scan(cluster: Cluster) -> Scan:
    faultless = Cluster(cluster.scenario, len(cluster.names), cluster.seed, with_faults=False)
    results = defaultdict(list)
    for (node, _), busbw in _Scanner(faultless).first_pass(1).items():
        results[node.hardware].append(busbw)
    expected = {hardware: statistics.median(own) for hardware, own in results.items()}
    scanner = _Scanner(cluster)
    first = scanner.first_pass(_RUNS)
    failed = {
        margin: scanner.failed(
            first, {hardware: (1 - margin) * busbw for hardware, busbw in expected.items()}
        )
        for margin in MARGINS
    }
    return Scan({node.name for pair in first for node in pair}, failed)
