"""Groups the leaves that hold the same nodes: in a rail-optimized fabric, those of one rack."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple


class LeafSet(NamedTuple):
    leaves: tuple[str, ...]
    nodes: tuple[str, ...]


def leaf_sets(leaves: Mapping[str, Collection[str]]) -> list[LeafSet]:
    """Each node is in one set: the one with most of its leaves, or else with the first. Order is kept.

    A cable that is down or misplaced makes a rack's leaves differ, so they need share only most nodes.
    """
    founders = founders_of(leaves, lambda shared, size: 2 * shared > size)
    votes: dict[str, list[str]] = defaultdict(list)
    members: dict[str, list[str]] = defaultdict(list)
    for leaf, nodes in leaves.items():
        members[founders[leaf]].append(leaf)
        for node in nodes:
            votes[node].append(founders[leaf])
    homes = {node: max(own, key=own.count) for node, own in votes.items()}
    found = []
    for founder, own in members.items():
        nodes = dict.fromkeys(node for leaf in own for node in leaves[leaf] if homes[node] == founder)
        if nodes:
            found.append(LeafSet(tuple(own), tuple(nodes)))
    return found


def founders_of(
    leaves: Mapping[str, Collection[str]], is_alike: Callable[[int, int], bool]
) -> dict[str, str]:
    """For each leaf, the fullest one like it. `is_alike` gets how many nodes they share, and that one has."""
    found = {}
    founded: dict[str, list[str]] = defaultdict(list)
    for leaf in sorted(leaves, key=lambda leaf: -len(leaves[leaf])):
        shared = Counter(founder for node in leaves[leaf] for founder in founded[node])
        alike = (founder for founder, count in shared.most_common() if is_alike(count, len(leaves[founder])))
        found[leaf] = next(alike, leaf)
        if found[leaf] == leaf:
            for node in leaves[leaf]:
                founded[node].append(leaf)
    return found


def label(switches: Sequence[str]) -> str:
    """Such as "leaf1 +7", for eight switches that serve the same nodes."""
    return f"{switches[0]} +{len(switches) - 1}" if len(switches) > 1 else switches[0]
