"""The simulated cluster's state: which parts are broken or slow."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.topology.graph import Group, Topology
from railwatch.util import hostlist
from railwatch.util.text import quoted

DEVICES_PER_NODE = 8

# By kind of fault, the kind of part that gets it.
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
    "wrong-gpu": "gpu",
    "port-down": "nic",
    "flap": "nic",
    "noisy-nic": "nic",
    "slow-nic": "nic",
    "slow-cable": "nic",
    "power-brake": "node",
    "lost": "node",
    "slow-node": "node",
    "slow-switch": "switch",
    "slow-link": "switch",
}
_EXAMPLES = {"gpu": "node7/gpu3", "nic": "node7/nic3", "node": "node7", "switch": "leaf1"}
_SLOW = 0.4
# The relative standard deviation of each measurement, and that between devices.
NOISE = 0.015
_SPREAD = 0.005
# A leaf's links upwards carry half of what its nodes can send.
_OVERSUBSCRIPTION = 2


class Injection(NamedTuple):
    kind: str
    # A node's or a switch's name.
    host: str
    device: int = -1


def parse_injection(text: str, topology: Topology) -> Injection:
    kind, _, target = text.partition(":")
    if kind not in TARGETS:
        raise RailwatchError(f"--fault {quoted(text)}: unknown kind; the kinds are {', '.join(TARGETS)}")
    target_kind = TARGETS[kind]
    on_device = target_kind in ("gpu", "nic")
    match = re.fullmatch(rf"([^/]+)/{target_kind}([0-7])" if on_device else r"([^/]+)", target)
    if not match:
        numbered = ", with a device from 0 to 7" if on_device else ""
        raise RailwatchError(f"--fault {quoted(text)}: write it as {kind}:{_EXAMPLES[target_kind]}{numbered}")
    names = [switch.name for switch in topology.switches] if target_kind == "switch" else topology.nodes
    if match[1] not in names:
        what = "switch" if target_kind == "switch" else "node"
        raise RailwatchError(
            f"--fault {quoted(text)}: the demo has no {what} {quoted(match[1])}, only {hostlist.brief(names)}"
        )
    return Injection(kind, match[1], int(match[2]) if on_device else -1)


@dataclass
class Flows:
    """Counts the flows that run at the same time."""

    # By (node, rail), those that leave and enter it.
    leaving: Counter[tuple[str, int]] = field(default_factory=Counter)
    entering: Counter[tuple[str, int]] = field(default_factory=Counter)
    # By (leaf, rail), those that go up from it.
    rising: Counter[tuple[str, int]] = field(default_factory=Counter)


@dataclass
class SimulatedFabric:
    topology: Topology
    seed: int
    # The nodes that run a job, and so refuse probes.
    busy: frozenset[str]
    injected: set[Injection] = field(default_factory=set)
    # By group, the places of the ranks that have joined it.
    groups: dict[int, list[tuple[str, int]]] = field(default_factory=dict)
    # The flows that run now, by their turn. Only flows of the same turn share capacity.
    flows: defaultdict[float, Flows] = field(default_factory=lambda: defaultdict(Flows))
    # By (node, rail), what runs have added to its counters.
    counters: defaultdict[tuple[str, int], Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def has(self, kind: str, host: str, index: int = -1) -> bool:
        return Injection(kind, host, index) in self.injected

    def own_speed(self, node: str, device: str) -> float:
        return random.Random(f"{self.seed}/{node}/{device}").gauss(1, _SPREAD)

    def jitter_of(self, group: int) -> float:
        """The noise of a group's measurement, which is the same for all of its ranks."""
        return random.Random(f"{self.seed}/{group}").gauss(1, NOISE)

    def uplink(self, source: str, destination: str) -> str:
        """The source's leaf, if the traffic goes up to a spine; empty if it stays within one leaf."""
        ours = self._leaves[source]
        theirs = self._leaves[destination]
        return ours.name if ours is not theirs else ""

    def uplink_share(self, source: str, destination: str, rail: int, running: Flows) -> float:
        """The share of a port's rate that each flow on the leaf's uplinks gets."""
        leaf = self.uplink(source, destination)
        flows = running.rising[leaf, rail] if leaf else 0
        return min(1.0, max(1, len(self._leaves[source].nodes) / _OVERSUBSCRIPTION) / max(1, flows))

    def rail_speed(self, places: Iterable[tuple[str, int]]) -> float:
        """The share of the line rate that RDMA among these (node, rail) gets. One alone is a loopback."""
        ends = set(places)
        slow = any(self.has("slow-node", node) or self.has("slow-nic", node, rail) for node, rail in ends)
        if len(ends) > 1:
            leaves = {self._leaves[node].name for node, _ in ends}
            spines = {self.topology.parents[leaf] for leaf in leaves if len(leaves) > 1}
            slow = slow or any(self.has("slow-cable", *end) for end in ends)
            slow = slow or any(self.has("slow-switch", switch) for switch in leaves | spines)
            slow = slow or any(self.has("slow-link", leaf) for leaf in leaves if spines)
        return _SLOW if slow else 1.0

    @cached_property
    def _leaves(self) -> dict[str, Group]:
        return {node: leaf for leaf in self.topology.leaves for node in leaf.nodes}

    def group_speed(self, places: list[tuple[str, int]]) -> float:
        if any(self.has("slow-gpu", node, index) or self.has("slow-node", node) for node, index in places):
            return _SLOW
        # Within a node, GPUs do not use the rails.
        return self.rail_speed(places) if len({node for node, _ in places}) > 1 else 1.0
