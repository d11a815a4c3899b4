"""Whole groups: which there are, and which of their figures fall short."""

import math
import random
import statistics
from collections.abc import Mapping, Sequence

from railwatch.checks.plan import Check, Level
from railwatch.checks.search.layout import Layout
from railwatch.util.text import digits

_LEAST_PEERS = 3


def groups_of(check: Check, layout: Layout, seed: object) -> tuple[dict[str, list[str]], dict[str, str]]:
    """By name, each group's nodes; and by node, why it is in none."""
    everyone = {"the cluster": list(layout.above)}
    chance, groups, skipped = random.Random(str(seed)), {}, dict[str, str]()
    for name, nodes in {Level.RACK: layout.racks, Level.BLOCK: layout.blocks}.get(
        check.level, everyone
    ).items():
        count = min(len(nodes), check.most_nodes or len(nodes))
        # Training is split by powers of two.
        count = 1 << count.bit_length() - 1 if check.models else count
        if count < check.fewest_nodes:
            skipped |= dict.fromkeys(nodes, f"its {check.level} has too few nodes")
            continue
        drawn = set(chance.sample(nodes, count))
        groups[name or "the cluster"] = [node for node in nodes if node in drawn]
        skipped |= {node: f"not drawn for its {check.level}" for node in nodes if node not in drawn}
    return groups, skipped


def shortfall(
    own: Mapping[int, float],
    peers: Sequence[Mapping[int, float]],
    baseline: Mapping[int, float],
    cost: float,
    unit: str,
) -> str:
    """Empty if it has none. Figures are by size, and `peers` has every group of as many nodes, itself too.

    One size is often low by chance, so it takes the largest, or half of them.
    """
    usual = {
        size: statistics.median_high(known)
        for size in own
        if len(known := [p[size] for p in peers if size in p]) > 1
    }
    # Of two, the better may only have been lucky.
    margin = cost if len(peers) >= _LEAST_PEERS else min(0.9, 1.5 * cost)
    for source, expected, allowed in (("the baseline", baseline, cost), ("its peers", usual, margin)):
        low = [size for size, value in own.items() if value < (1 - allowed) * expected.get(size, -math.inf)]
        if low and (max(own) in low or 2 * len(low) >= len(own)):
            at = f" at {low[-1]:,} bytes" if low[-1] else ""
            return (
                f"gives {digits(own[low[-1]])} {unit}{at}, against {digits(expected[low[-1]])} for {source}"
            )
    return ""
