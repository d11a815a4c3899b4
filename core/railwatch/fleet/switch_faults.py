"""Which nodes a fault of a switch, or of a link between switches, affects."""

import re
from typing import NamedTuple

from railwatch.faults import check_rules, link_rules
from railwatch.faults.model import Fault
from railwatch.topology.fabric import Fabric
from railwatch.topology.graph import CORE, Topology

# The monitor's other faults have subjects such as "slurm", which a switch could be named too.
SWITCH_CODES = (check_rules.SLOW_SWITCH.code, "switch-ports")
_ON_ONE_RAIL = re.compile(r"(.+)/rail([0-9]+)")


class Affected(NamedTuple):
    nodes: frozenset[str] = frozenset()
    # Set if only this rail of those nodes is affected.
    rail: str = ""


def affected_by(fault: Fault, topology: Topology) -> Affected:
    """No node, if the fault is not a switch's or a link's, or if the topology lacks that part."""
    if fault.code in link_rules.LINK_CODES or fault.code in link_rules.SWITCH_CODES:
        return Affected(_beneath(fault, topology.fabric))
    part = fault.device
    rail = ""
    if match := _ON_ONE_RAIL.fullmatch(part):
        part, rail = match.groups()
    if fault.code in SWITCH_CODES:
        return Affected(topology.nodes_behind.get(part, frozenset()), rail)
    if fault.code == check_rules.SLOW_LINK.code:
        return Affected(_below_link(part, topology), rail)
    return Affected()


def _beneath(fault: Fault, fabric: Fabric) -> frozenset[str]:
    if fault.code in link_rules.SWITCH_CODES:
        guid = fabric.switch_guids.get(fault.device)
        return frozenset() if guid is None else fabric.hosts_beneath[guid]
    link = fabric.links_by_name.get(fault.device)
    if link is None:
        return frozenset()
    return fabric.hosts_beneath[link.near.guid] if link.is_trunk else frozenset({link.near.host} - {""})


def _below_link(link: str, topology: Topology) -> frozenset[str]:
    """A link is named LOWER-UPPER, and either name may have hyphens of its own."""
    for hyphen in re.finditer("-", link):
        lower = link[: hyphen.start()]
        upper = link[hyphen.end() :]
        if lower in topology.nodes_behind and topology.parents.get(lower, CORE) == upper:
            return topology.nodes_behind[lower]
    # Above a leaf of the fabric, a check names the site's switch, or all of the spines as one.
    leaves = [name for name in topology.fabric.switch_guids if link.startswith(f"{name}-")]
    return topology.nodes_behind.get(max(leaves, key=len, default=""), frozenset())
