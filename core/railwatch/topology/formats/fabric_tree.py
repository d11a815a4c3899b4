"""Derives Slurm's kind of tree from a fabric.

A switch's children are its neighbors of lower tiers. In an irregular fabric that may leave no root above all
the hosts that cables join. The most central root is then chosen, and the other switches with hosts are put
below it by the shortest paths.

LLDP shows nothing above a leaf. That does not mean that its leaves are apart, so they get a stand-in root.
"""

from collections.abc import Iterable

from railwatch.topology.fabric import Fabric
from railwatch.topology.graph import CORE, Scheme, Switch, Topology
from railwatch.topology.tiers import reach, waves
from railwatch.util import hostlist
from railwatch.util.names import without_digits

_Links = dict[int, set[int]]


def topology_of(fabric: Fabric) -> Topology:
    """Its nodes are all of the fabric's hosts."""
    hosts = (end.host for cable in fabric.cables for end in cable[:2] if end.host)
    return Topology(tree(fabric), other_nodes=tuple(dict.fromkeys(hosts)), scheme=Scheme.TREE, fabric=fabric)


def tree(fabric: Fabric, nodes: Iterable[str] | None = None) -> tuple[Switch, ...]:
    """The switches, such that all hosts that cables join are below one of them.

    Management hosts are left out. So are the hosts that are not among `nodes`, if it is given.
    """
    names = fabric.switch_names
    tier = fabric.tiers
    neighbors = fabric.neighbors
    wanted = None if nodes is None else frozenset(nodes)
    managers = management_hosts(fabric)
    hosts = {
        guid: (own if wanted is None else own & wanted) - managers.get(guid, frozenset())
        for guid, own in fabric.hosts_on.items()
    }
    children = {guid: {other for other in neighbors[guid] if tier[other] < tier[guid]} for guid in names}
    parented = set[int]().union(*children.values())
    for plane in fabric.planes:
        joined = {host for guid in plane for host in hosts[guid]}
        beneath = {guid: fabric.hosts_beneath[guid] for guid in plane - parented}
        counts = {own: len(own & joined) for own in set(beneath.values())}
        below = {guid: counts[own] for guid, own in beneath.items()}
        if max(below.values()) < len(joined):
            top = min(
                below, key=lambda root: (len(list(waves([root], neighbors))), -below[root], names[root])
            )
            _hang(reach(top, children), {guid for guid in plane if hosts[guid]}, neighbors, children)
    # Sorting names naturally is slow, so each name is ranked once.
    listed = hostlist.in_order({*names.values(), *(host for each in hosts.values() for host in each)})
    rank = {name: index for index, name in enumerate(listed)}.__getitem__
    switches = tuple(
        Switch(
            names[guid],
            tuple(sorted(hosts[guid], key=rank)),
            tuple(sorted((names[child] for child in children[guid]), key=rank)),
        )
        for guid in sorted(names, key=lambda guid: rank(names[guid]))
    )
    by_lldp = {far.name for _, far, _ in fabric.cables if far.port_name}
    if len(by_lldp) < 2 or CORE in names.values():
        return switches
    return *switches, Switch(CORE, switches=tuple(sorted(by_lldp, key=rank)))


def management_hosts(fabric: Fabric) -> dict[int, frozenset[str]]:
    """By spine, the hosts on it that serve the fabric or the cluster, and are no place for a job.

    Their names are like those of no host on a leaf. A switch that is the only way up for another, and has a
    host for each switch around it, is a leaf in a chain and has none.
    """
    tier = fabric.tiers
    spines = [guid for guid, hosts in fabric.hosts_on.items() if hosts and tier[guid]]
    if not spines:
        return {}
    on_leaves = {host for guid, hosts in fabric.hosts_on.items() if not tier[guid] for host in hosts}
    shapes = set(map(without_digits, on_leaves))
    found = {}
    for guid in spines:
        hosts = fabric.hosts_on[guid]
        around = fabric.neighbors[guid]
        if len(hosts) < len(around) or all(len(fabric.neighbors[other]) > 1 for other in around):
            found[guid] = frozenset(host for host in hosts if without_digits(host) not in shapes)
    return found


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
