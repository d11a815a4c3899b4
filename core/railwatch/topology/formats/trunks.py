"""Derives Slurm's kind of tree from a fabric.

A switch's children are its neighbors of lower tiers. In an irregular fabric that may leave no root above all
the hosts that cables join. The most central root is then chosen, and the other switches with hosts are put
below it by the shortest paths.
"""

from railwatch.topology.fabric import Fabric
from railwatch.topology.graph import Scheme, Switch, Topology
from railwatch.topology.tiers import reach, waves
from railwatch.util import hostlist

_Links = dict[int, set[int]]


def topology_of(fabric: Fabric) -> Topology:
    """Its nodes are all of the fabric's hosts."""
    hosts = (end.host for cable in fabric.cables for end in cable[:2] if end.host)
    return Topology(tree(fabric), other_nodes=tuple(dict.fromkeys(hosts)), scheme=Scheme.TREE, fabric=fabric)


def tree(fabric: Fabric) -> tuple[Switch, ...]:
    """The switches, such that all hosts that cables join are below one of them."""
    names = fabric.switch_names
    tier = fabric.tiers
    neighbors = fabric.neighbors
    hosts = fabric.hosts_on
    children = {guid: {other for other in neighbors[guid] if tier[other] < tier[guid]} for guid in names}
    parented = set[int]().union(*children.values())
    for plane in fabric.planes:
        below = {guid: len(fabric.hosts_beneath[guid]) for guid in plane - parented}
        if max(below.values()) < len({host for guid in plane for host in hosts[guid]}):
            top = min(
                below, key=lambda root: (len(list(waves([root], neighbors))), -below[root], names[root])
            )
            _hang(reach(top, children), {guid for guid in plane if hosts[guid]}, neighbors, children)
    # Sorting names naturally is slow, so each name is ranked once.
    listed = hostlist.in_order({*names.values(), *(host for each in hosts.values() for host in each)})
    rank = {name: index for index, name in enumerate(listed)}.__getitem__
    return tuple(
        Switch(
            names[guid],
            tuple(sorted(hosts[guid], key=rank)),
            tuple(sorted((names[child] for child in children[guid]), key=rank)),
        )
        for guid in sorted(names, key=lambda guid: rank(names[guid]))
    )


def _hang(upper: set[int], wanted: set[int], neighbors: _Links, children: _Links) -> None:
    """Puts `wanted` below `upper` by the shortest paths. New links lead outwards, so none makes a loop."""
    needed = set[int]()
    for depth, wave in reversed(list(enumerate(waves(upper, neighbors)))):
        outer = needed
        needed = set()
        for guid in wave:
            own = neighbors[guid] & outer
            if not depth:
                children[guid] |= own
            elif own or guid in wanted:
                children[guid] = own
                needed.add(guid)
