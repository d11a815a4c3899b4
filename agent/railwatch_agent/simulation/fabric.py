"""The simulated cluster's state: which parts are broken or slow."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.text import quoted
from railwatch.topology.graph import Topology

DEVICES_PER_NODE = 8

# By kind of fault, what it strikes.
TARGETS = {
    "xid79": "gpu",
    "uce": "gpu",
    "app-error": "gpu",
    "contained": "gpu",
    "single-bit": "gpu",
    "remap": "gpu",
    "nvlink": "gpu",
    "stall": "gpu",
    "slow-gpu": "gpu",
    "port-down": "nic",
    "flap": "nic",
    "noisy-nic": "nic",
    "slow-nic": "nic",
    "power-brake": "node",
    "lost": "node",
    "slow-node": "node",
    "slow-switch": "switch",
}
_EXAMPLES = {"gpu": "node7/gpu3", "nic": "node7/nic3", "node": "node7", "switch": "leaf1"}
_SLOW = 0.4


class Injection(NamedTuple):
    kind: str
    # A node's or a switch's name.
    host: str
    device: int = -1


def parse_injection(text: str, topology: Topology) -> Injection:
    kind, _, target = text.partition(":")
    if kind not in TARGETS:
        raise RailwatchError(f"--fault {quoted(text)}: the kinds are {', '.join(TARGETS)}")
    strikes = TARGETS[kind]
    on_device = strikes in ("gpu", "nic")
    match = re.fullmatch(rf"([^/]+)/{strikes}([0-7])" if on_device else r"([^/]+)", target)
    if not match:
        numbered = ", with a device from 0 to 7" if on_device else ""
        raise RailwatchError(f"--fault {quoted(text)}: write it as {kind}:{_EXAMPLES[strikes]}{numbered}")
    names = [switch.name for switch in topology.switches] if strikes == "switch" else topology.nodes
    if match[1] not in names:
        raise RailwatchError(f"--fault {quoted(text)}: the demo has no {quoted(match[1])}")
    return Injection(kind, match[1], int(match[2]) if on_device else -1)


@dataclass
class Fabric:
    topology: Topology
    seed: int
    # The nodes that run a job, and so refuse probes.
    busy: frozenset[str]
    injected: set[Injection] = field(default_factory=set)
    # By group, the places of the ranks that have joined it.
    groups: dict[int, list[tuple[str, int]]] = field(default_factory=dict)
    # By (node, rail), the flows that leave and enter it now, and what runs have added to its counters.
    leaving: Counter[tuple[str, int]] = field(default_factory=Counter)
    entering: Counter[tuple[str, int]] = field(default_factory=Counter)
    counters: defaultdict[tuple[str, int], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def has(self, kind: str, host: str, index: int = -1) -> bool:
        return Injection(kind, host, index) in self.injected

    def rail_speed(self, places: Iterable[tuple[str, int]]) -> float:
        """The share of the line rate that traffic among these (node, rail) gets."""
        ends = list(places)
        nodes = {node for node, _ in ends}
        slow = any(self.has("slow-node", node) for node in nodes)
        if len(nodes) > 1:
            paths = [set(self.topology.place_of(node)) for node in nodes]
            leaves = {leaf.name for leaf in self.topology.leaves if nodes.intersection(leaf.nodes)}
            crossed = leaves if len(leaves) == 1 else set().union(*paths)
            slow = slow or any(self.has("slow-nic", *end) for end in ends)
            slow = slow or any(self.has("slow-switch", switch) for switch in crossed)
        return _SLOW if slow else 1.0

    def group_speed(self, places: list[tuple[str, int]]) -> float:
        return _SLOW if any(self.has("slow-gpu", *place) for place in places) else self.rail_speed(places)
