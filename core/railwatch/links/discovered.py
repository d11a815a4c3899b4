"""The topology that discovery gives."""

from collections.abc import Mapping, Set

from railwatch.topology.fabric import Fabric
from railwatch.topology.formats import fabric_tree
from railwatch.topology.graph import Group, Scheme, Topology
from railwatch.util import hostlist


def discovered_topology(
    swept: Fabric,
    neighbors: Fabric,
    saved: Fabric,
    nvlink_domains: Mapping[str, str],
    roster: Set[str],
    last: Topology,
) -> Topology:
    """Returns `last` if that is the same. `saved` is the `fabric` file's, which any sweep replaces.

    Only nodes of the roster are placed: a storage host on the fabric is not a node that must report.
    """
    domains = tuple(Group(name, tuple(hostlist.nodes(nodes))) for name, nodes in nvlink_domains.items())
    found = Topology(nvlink_domains=domains)
    if swept.cables or neighbors.cables:
        fabric = swept if swept.cables else saved
        if neighbors.cables:
            fabric = Fabric(fabric.cables + neighbors.cables, fabric.adapters)
        fabric = fabric.for_nodes(roster)
        if fabric == last.fabric:
            fabric = last.fabric
        switches = fabric_tree.tree(fabric, roster)
        placed = {node for switch in switches for node in switch.nodes}
        found = Topology(
            switches,
            other_nodes=tuple(hostlist.in_order(roster - placed)) if placed else (),
            scheme=Scheme.TREE if placed else Scheme.FLAT,
            fabric=fabric,
            nvlink_domains=domains,
            is_discovered=True,
        )
    return last if found == last else found
