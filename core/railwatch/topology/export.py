"""Reduces a fabric to a tree that Slurm can place jobs by, and writes it as topology.conf.

Slurm wants each node under one leaf. So the leaves that hold the same nodes become one switch, as in NVIDIA's
Topograph (pkg/ib/ib.go). Above them, the switches that cables join up to each tier become one. A missing link
then changes nothing, where merging only switches with equal children would split the tree.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from railwatch.topology import tiers
from railwatch.topology.compute_planes import compute_links
from railwatch.topology.fabric import Fabric
from railwatch.topology.graph import CORE, Switch
from railwatch.topology.leaf_sets import leaf_sets
from railwatch.util import hostlist
from railwatch.util.names import natural
from railwatch.util.text import clean

# Slurm's limit is 64. The rest is room for a suffix.
_NAME_CHARACTERS = 56
_COMMENT_CHARACTERS = 1000


class Merged(NamedTuple):
    switch: Switch
    # The fabric's switches that it stands for.
    members: tuple[str, ...]


class _Top(NamedTuple):
    """A switch that has no parent yet, and the GUIDs of the switches that its nodes are cabled to."""

    name: str
    # Those in its strongest plane.
    main: list[int]
    every: list[int]


def slurm_tree(fabric: Fabric, nodes: Set[str]) -> list[Merged]:
    """Each switch after those below it. Nodes that no cables join stay under separate roots."""
    names = fabric.switch_names
    held: dict[str, set[str]] = defaultdict(set)
    plane_of = {}
    by_lldp = set()
    for rank, links in enumerate(compute_links(fabric, nodes)):
        for near, far, _ in links:
            held[far.name].add(near.host)
            plane_of[far.guid] = rank
            if far.port_name:
                by_lldp.add(far.guid)

    tree: dict[str, Merged] = {}

    def add(wanted: str, members: list[str], own: Iterable[str] = (), children: Iterable[str] = ()) -> str:
        name = _free_name(wanted, tree.keys())
        switch = Switch(name, tuple(hostlist.in_order(own)), tuple(sorted(children, key=natural)))
        tree[name] = Merged(switch, tuple(members))
        return name

    tops = []
    for each in sorted(leaf_sets(held), key=lambda each: min(map(natural, each.leaves))):
        every = [fabric.switch_guids[leaf] for leaf in each.leaves]
        main = [guid for guid in every if plane_of[guid] == plane_of[every[0]]]
        first = min((names[guid] for guid in main), key=natural)
        # Slurm gives a switch either nodes or switches.
        wanted = f"{first}-nodes" if fabric.tiers[fabric.switch_guids[first]] else first
        tops.append(_Top(add(wanted, sorted(each.leaves, key=natural), own=each.nodes), main, every))

    highest = max((1, *fabric.tiers.values()))
    for tier in range(1, highest + 2):
        # A last step joins what only another plane joins, or what LLDP shows nothing above.
        is_last = tier > highest
        joined = [top.every if is_last else top.main for top in tops]
        if is_last:
            joined.append(list(by_lldp))
        lower = tops
        tops = []
        for part, below in _parts_with_tops(fabric, tier, joined, lower):
            name = below[0].name
            if len(below) > 1:
                members = sorted((names[guid] for guid in part if fabric.tiers[guid] == tier), key=natural)
                name = add(members[0] if members else CORE, members, children=(top.name for top in below))
            main = [guid for top in below for guid in top.main]
            tops.append(_Top(name, main, [guid for top in below for guid in top.every]))
    return list(tree.values())


def _parts_with_tops(
    fabric: Fabric, tier: int, joined: list[list[int]], tops: list[_Top]
) -> Iterator[tuple[set[int], list[_Top]]]:
    """The connected parts of the fabric up to a tier. Each list in `joined` counts as one switch."""
    within = {guid for guid, own in fabric.tiers.items() if own <= tier}
    links = {guid: own & within if guid in within else set() for guid, own in fabric.neighbors.items()}
    for guids in joined:
        for guid in guids:
            links[guid].add(guids[0])
            links[guids[0]].add(guid)
    seen = set[int]()
    for top in tops:
        if top.main[0] not in seen:
            part = tiers.reach(top.main[0], links)
            seen |= part
            yield part, [each for each in tops if each.main[0] in part]


def _free_name(wanted: str, taken: Set[str]) -> str:
    """An Ethernet switch's name may hold anything."""
    base = re.sub(r"[^A-Za-z0-9._-]", "-", wanted)[:_NAME_CHARACTERS]
    name = base
    number = 1
    while name in taken:
        number += 1
        name = f"{base}-{number}"
    return name


def conf_lines(tree: Iterable[Merged]) -> Iterator[str]:
    for switch, members in tree:
        if members and members != (switch.name,):
            yield comment(f"{switch.name} stands for {', '.join(members)}")
        if switch.nodes:
            yield f"SwitchName={switch.name} Nodes={hostlist.compress(switch.nodes)}"
        else:
            yield f"SwitchName={switch.name} Switches={','.join(switch.switches)}"


def comment(text: str) -> str:
    """Slurm reads a backslash at the end of a line as joining the next one."""
    return "# " + clean(text, _COMMENT_CHARACTERS).replace("\\", "/")
