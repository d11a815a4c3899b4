"""Simulated fleets with planted faults, for scoring a search. A search is given only their measurements."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from railwatch.topology.graph import Scheme, Switch, Topology

GPUS = [f"gpu{index}" for index in range(8)]
RAILS = [f"nic{index}" for index in range(8)]
# Assumed, not measured: the variation between tests and between devices, and how often a result is halved.
NOISE = 0.03
SPREAD = 0.01
HALVED = 1 / 200
KINDS = ("gpu", "nic", "node", "link", "switch")


class Fault(NamedTuple):
    kind: str
    id: str
    speed: float
    # The share of the tests in which it shows.
    duty: float
    nodes: frozenset[str]


class Fleet:
    """A random tree of switches with planted faults. A test is as fast as the slowest part that it uses."""

    def __init__(self, seed: str, faults: int, intermittent: bool = False, size: int = 0) -> None:
        rng = random.Random(seed)
        self._rng = rng
        size = size or round(8 * 2 ** rng.uniform(0, 9))
        self.nodes = [f"n{number}" for number in range(size)]
        self.topology = _tree(
            self.nodes,
            rng.choice([n for n in (4, 8, 16, 32) if n < size and (n > 4 or size < 16)]),
            rng,
        )
        self._above = {node: self.topology.place_of(node) for node in self.nodes}
        # A link upwards carries this many times less than the nodes beneath it can send.
        self._oversubscription = rng.choice((1, 1, 2, 3))
        self._own: dict[str, list[float]] = {}
        self.measurements = 0
        self.faults: dict[str, Fault] = {}
        for _ in range(50 * faults):
            if len(self.faults) < faults:
                self._plant(rng.choice(KINDS[:3] if intermittent else KINDS), 0.5 if intermittent else 1.0)

    def _plant(self, kind: str, duty: float) -> None:
        rng = self._rng
        topology = self.topology
        node = rng.choice(self.nodes)
        switch = rng.choice(topology.switches).name
        parent = topology.parents.get(switch)
        identity = {
            "gpu": f"{node}/{rng.choice(GPUS)}",
            "nic": f"{node}/{rng.choice(RAILS)}",
            "node": node,
            "link": f"{switch}-{parent}",
            "switch": switch,
        }[kind]
        if kind == "link" and (
            parent is None or len(topology.nodes_below[switch]) < 2 or self._ways(parent) < 3
        ):
            # No measurement could tell it from the switch or the node at its end.
            return
        if kind == "switch" and self._ways(switch) - (parent is not None) < 2:
            return
        # Nodes are healthy beneath a slow link or spine, where they are not on a slow leaf.
        nodes: frozenset[str] = frozenset()
        if kind in KINDS[:3]:
            nodes = frozenset([node])
        elif kind == "switch" and topology.levels[switch] == 0:
            nodes = topology.nodes_below[switch]
        if 2 * len(nodes.union(*(fault.nodes for fault in self.faults.values()))) < len(self.nodes):
            # A third cost just the least, which is the hardest to find.
            cost = 0.15 if rng.random() < 1 / 3 else rng.uniform(0.15, 0.7)
            self.faults[identity] = Fault(kind, identity, 1 - cost, duty, nodes)

    def _ways(self, name: str) -> int:
        switch = next(switch for switch in self.topology.switches if switch.name == name)
        return len(switch.nodes) + len(switch.switches) + (name in self.topology.parents)

    def encloses(self, outer: Fault, inner: Fault) -> bool:
        """Whether all that the inner one slows, the outer one slows too."""
        if inner.kind == "link":
            return outer.kind == "switch" and outer.id in inner.id.split("-")
        if inner.kind == "switch" or outer.kind not in ("node", "switch") or outer is inner:
            return False
        return inner.nodes <= outer.nodes and (outer.kind == "node" or inner.kind != "gpu")

    def measure(self, groups: Sequence[tuple[str, ...]]) -> list[dict[str, float]]:
        """One round: a result for each GPU of a lone node, and for each rail of a pair."""
        assert len({node for group in groups for node in group}) == sum(map(len, groups))
        uplinks = [set(self._above[group[0]]) ^ set(self._above[group[-1]]) for group in groups]
        load = Counter(switch for own in uplinks for switch in own)
        self.measurements += sum(map(len, groups))
        return [self._test(group, own, load) for group, own in zip(groups, uplinks, strict=True)]

    def _test(self, group: tuple[str, ...], uplinks: set[str], load: Counter[str]) -> dict[str, float]:
        rng = self._rng
        topology = self.topology
        shared = list(group)
        speed = 1.0
        lanes = GPUS if len(group) == 1 else RAILS
        if len(group) > 1:
            top = [switch for switch in self._above[group[0]] if switch not in uplinks][-1]
            shared += [top, *uplinks, *(f"{switch}-{topology.parents[switch]}" for switch in uplinks)]
            for switch in uplinks:
                capacity = max(1, len(topology.nodes_below[switch]) / self._oversubscription)
                speed = min(speed, capacity / load[switch])
        speed = min(speed, *map(self._speed, sorted(shared)))
        values = {}
        for index, lane in enumerate(lanes, 8 * (len(group) - 1)):
            ends = (self._spread(node)[index] * min(speed, self._speed(f"{node}/{lane}")) for node in group)
            values[lane] = 100 * min(ends) * rng.gauss(1, NOISE) * (0.5 if rng.random() < HALVED else 1)
        return values

    def _spread(self, node: str) -> list[float]:
        if node not in self._own:
            self._own[node] = [self._rng.gauss(1, SPREAD) for _ in (*GPUS, *RAILS)]
        return self._own[node]

    def _speed(self, identity: str) -> float:
        fault = self.faults.get(identity)
        return fault.speed if fault and self._rng.random() < fault.duty else 1.0


def _tree(nodes: list[str], per_leaf: int, rng: random.Random) -> Topology:
    switches = tier = [
        Switch(f"leaf{at // per_leaf}", tuple(nodes[at : at + per_leaf]))
        for at in range(0, len(nodes), per_leaf)
    ]
    for name, width in (("spine", rng.choice((4, 8, 16))), ("core", len(nodes))):
        if len(tier) > 1:
            groups = [tier[at : at + width] for at in range(0, len(tier), width)]
            tier = [
                Switch(f"{name}{n}", (), tuple(each.name for each in group)) for n, group in enumerate(groups)
            ]
            switches = switches + tier
    return Topology(tuple(switches), scheme=Scheme.TREE)
