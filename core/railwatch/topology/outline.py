"""Arranges a fleet's nodes in nested groups, for the Topology view's map."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable

from railwatch.topology import blocks, tiers
from railwatch.topology.graph import Group, Topology
from railwatch.topology.leaf_sets import label
from railwatch.util import hostlist
from railwatch.util.names import natural

_NODES_PER_NAMED_GROUP = 16


def groups(topology: Topology, nodes: Iterable[str], by_switch: bool = False) -> list[Group]:
    """Groups nodes by block, ring, torus or leaves, and the rest by name. Each node is in one group."""
    left = set(nodes)
    found = []
    own = (*topology.blocks, *topology.rings, *topology.torus_groups)
    if not own or (by_switch and topology.leaves):
        own = tuple(Group(label(each.leaves), each.nodes) for each in topology.leaf_sets)
    for group in own:
        if members := tuple(node for node in group.nodes if node in left):
            found.append(Group(group.name, members))
            left.difference_update(members)
    for _, alike in itertools.groupby(sorted(left, key=natural), lambda n: hostlist.split_number(n)[0]):
        while members := tuple(itertools.islice(alike, _NODES_PER_NAMED_GROUP)):
            found.append(Group(hostlist.compress(members), members))
    return found


def levels(topology: Topology, nodes: Iterable[str], by_switch: bool = False) -> list[list[Group]]:
    """From `groups` up to the whole fleet. Each level's groups are unions of the level before's."""
    found = [groups(topology, nodes, by_switch)]

    def add(parent_of: Callable[[Group], str]) -> None:
        merged: dict[str, list[str]] = defaultdict(list)
        for group in found[-1]:
            merged[parent_of(group)] += group.nodes
        if len(merged) < len(found[-1]):
            found.append([Group(name, tuple(members)) for name, members in merged.items()])

    if topology.blocks and not (by_switch and topology.leaves):
        index = {
            node: number for number, block in reversed([*enumerate(topology.blocks)]) for node in block.nodes
        }
        for span in blocks.spans(topology)[1:]:
            names = [
                blocks.name_of(topology, range(at, at + span)) for at in range(0, len(topology.blocks), span)
            ]
            add(lambda group: names[index[group.nodes[0]] // span] if group.nodes[0] in index else "others")  # noqa: B023
    elif topology.leaves:
        leaves = {node: each.leaves[0] for each in topology.leaf_sets for node in each.nodes}
        for level in range(1, max(topology.levels.values()) + 1):
            tops = _tops(topology, level)
            add(lambda group: tops[leaves[group.nodes[0]]] if group.nodes[0] in leaves else "others")  # noqa: B023
    if len(found[-1]) > 1:
        add(lambda _: "all")
    return found


def _tops(topology: Topology, level: int) -> dict[str, str]:
    """For each switch, a name for the highest switches of the part that it is in, up to this level."""
    levels = topology.levels
    links: dict[str, set[str]] = {name: set() for name in levels}
    pairs = [(s.name, child) for s in topology.switches if levels[s.name] <= level for child in s.switches]
    pairs += ((each.leaves[0], leaf) for each in topology.leaf_sets for leaf in each.leaves)
    for one, other in pairs:
        links[one].add(other)
        links[other].add(one)
    found = {}
    for part in tiers.parts(links):
        highest = max(levels[name] for name in part)
        tops = sorted((name for name in part if levels[name] == highest), key=natural)
        found.update(dict.fromkeys(part, label(tops)))
    return found
