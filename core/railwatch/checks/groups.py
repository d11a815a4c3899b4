"""For tests of whole racks, blocks or clusters: forms the groups, and compares their results."""

import math
import random
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from railwatch.checks.plan import Check, GroupLevel
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.scale import Reference
from railwatch.checks.targets import Target, by_hardware
from railwatch.topology.graph import Topology
from railwatch.util.text import digits

_CLUSTER = "the cluster"
# With fewer groups, the best may only have been lucky, so the others get a wider margin.
_MIN_PEERS = 3


def groups_of(check: Check, layout: Layout, seed: object) -> tuple[dict[str, list[str]], dict[str, str]]:
    """By name, each group's nodes. And by node, why it is in no group."""
    pools = {
        GroupLevel.RACK: layout.racks,
        GroupLevel.BLOCK: layout.blocks,
        GroupLevel.CLUSTER: {_CLUSTER: list(layout.above)},
    }
    return draw(check, pools[check.level], seed)


def draw(
    check: Check, pools: Mapping[str, list[str]], seed: object
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """A group of the check's size from each pool. Returns the same as `groups_of`."""
    rng = random.Random(str(seed))
    groups = {}
    skipped: dict[str, str] = {}
    for name, nodes in pools.items():
        count = min(len(nodes), check.most_nodes or len(nodes))
        if check.models and count:
            # Training needs a power of two.
            count = 1 << (count.bit_length() - 1)
        if count < check.fewest_nodes:
            skipped |= dict.fromkeys(nodes, f"the {check.level} has too few nodes for this check")
            continue
        drawn = set(rng.sample(nodes, count))
        groups[name or _CLUSTER] = [node for node in nodes if node in drawn]
        skipped |= {
            node: f"other nodes were chosen to represent the {check.level}"
            for node in nodes
            if node not in drawn
        }
    return groups, skipped


class Shape(NamedTuple):
    """Only groups of one shape are peers. Traffic that leaves a rack or an NVLink domain is slower."""

    hardware: str
    nodes: int
    racks: int
    nvlink_domains: int


def shapes_of(planned: Mapping[str, Sequence[Target]], topology: Topology) -> dict[str, Shape]:
    """By group. A group's nodes all have the same hardware."""
    classes = by_hardware([target for group in planned.values() for target in group])
    hardware = {target.name: name for name, own in classes.items() for target in own}
    shapes = {}
    for name, group in planned.items():
        racks = Layout(topology, [target.name for target in group]).racks
        domains = {device.nvlink_domain for target in group for device in target.inventory.devices} - {""}
        shapes[name] = Shape(hardware[group[0].name], len(group), len(racks), len(domains))
    return shapes


def shortfall(
    own: Mapping[int, float],
    peers: Sequence[Mapping[int, float]],
    baseline: Mapping[int, float],
    allowed_loss: float,
    unit: str,
) -> str:
    """How a group falls short, or empty if it does not. Results are by message size.

    `peers` has every group of the same shape, including this one. One size is often low by chance, so a
    group falls short only at its largest size, or at half of its sizes.
    """
    peer_medians = {}
    for size in own:
        values = [peer[size] for peer in peers if size in peer]
        if len(values) > 1:
            peer_medians[size] = statistics.median_high(values)
    peer_loss = allowed_loss if len(peers) >= _MIN_PEERS else min(0.9, 1.5 * allowed_loss)
    for source, expected, loss in (
        (Reference.BASELINE, baseline, allowed_loss),
        (Reference.PEERS, peer_medians, peer_loss),
    ):
        low = [size for size, value in own.items() if value < (1 - loss) * expected.get(size, -math.inf)]
        if low and (max(own) in low or 2 * len(low) >= len(own)):
            size = low[-1]
            at = f" at {size:,} bytes" if size else ""
            return f"reached {digits(own[size])} {unit}{at}; {source} {digits(expected[size])}"
    return ""
