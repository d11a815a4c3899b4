"""Where the fabric's own cables put a check's nodes, which a scheduler's file may have wrong.

A *rack* is the nodes that share most of their rails' leaves, so one miscabled rail or a storage plane moves
no node. The site's switches keep their names wherever they stand for those racks.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from railwatch.checks.search.layout import switches_above
from railwatch.checks.targets import Target
from railwatch.topology.fabric import Cable, port_id
from railwatch.topology.graph import CORE, CORE_OF, POD_OF, Switch, Topology
from railwatch.util import hostlist

_T = TypeVar("_T", bound=Hashable)
# Switches, from the lowest up to a root.
_Chain = tuple[str, ...]
# Of a port's name with three numbers, such as Ethernet2/0/7, the first is a stack's member or a line card.
_MEMBER = re.compile(r"[^0-9]*([0-9]+)/[0-9]+/[0-9]")


class Cabling:
    """`site` is the published topology, and `topology` the one that a check searches by."""

    def __init__(self, site: Topology, targets: Mapping[str, Target]) -> None:
        self.site = site
        self.fabric = site.fabric
        # By node and lane.
        self.cables: dict[tuple[str, str], Cable] = {}
        # Those whose cable has another GUID than their agent reports. Any host can take a node's name there.
        self.by_name_alone: set[tuple[str, str]] = set()
        for target in targets.values() if site.fabric.cables else ():
            infos = {each.id: each.info for each in target.inventory.devices}
            for lane, port in target.ports.items():
                at = port_id(port.label, infos.get(port.label) or {})
                cable = site.fabric.cable_at(target.name, at)
                if cable and cable.far.is_switch:
                    self.cables[target.name, lane] = cable
                    if at.guid and cable.near.guid not in (at.guid, at.guid + at.number):
                        self.by_name_alone.add((target.name, lane))

    @cached_property
    def topology(self) -> Topology:
        if not self.cables:
            return self.site
        return replace(self.site, switches=_switches_of(_Tree(self.site, self._rail_leaves()).chains()))

    def leaf_of(self, node: str, lane: str) -> str:
        """The switch at the other end of a port's cable. Empty if that is not known."""
        cable = self.cables.get((node, lane))
        return cable.far.name if cable else ""

    def unit_of(self, node: str, lane: str) -> str:
        """The same for two ports only if no link between switches can lie between them. Empty if not known.

        One LLDP identity may stand for a whole stack, or for several switches.
        """
        cable = self.cables.get((node, lane))
        if not cable or not cable.far.port_name:
            return self.leaf_of(node, lane)
        far = cable.far
        if far.guid in self._ambiguous:
            return f"{far.name} as {node} hears it"
        member = _MEMBER.match(far.port_name)
        return f"{far.name} member {member[1]}" if member else far.name

    @cached_property
    def _ambiguous(self) -> set[int]:
        """The switches with a port that several hosts hear: twins, or one behind a switch with no LLDP."""
        hosts = defaultdict(set)
        for near, far, _ in self.fabric.cables:
            if far.port_name:
                hosts[far.guid, far.port_name].add(near.host)
        return {guid for (guid, _), own in hosts.items() if len(own) > 1}

    def lanes_apart(self, nodes: Sequence[str], lanes: Iterable[str]) -> frozenset[str]:
        """The lanes on which these nodes are known to be on different leaves."""
        if not self.cables:
            return frozenset()
        return frozenset(lane for lane in lanes if len({self.leaf_of(n, lane) for n in nodes} - {""}) > 1)

    def _rail_leaves(self) -> dict[str, frozenset[str]]:
        """By node. One that is not in the run has no inventory, so its rails are taken to be like theirs."""
        leaves = defaultdict(set)
        for (node, _), cable in self.cables.items():
            leaves[node].add(cable.far.name)
        rail_leaves = set().union(*leaves.values())
        adapters = {cable.near.name for cable in self.cables.values()}
        others = set(self.site.nodes).difference(leaves)
        for near, far, _ in self.fabric.cables:
            if near.host in others and far.is_switch and (near.name in adapters or far.name in rail_leaves):
                leaves[near.host].add(far.name)
        return {node: frozenset(own) for node, own in leaves.items()}


class _Tree:
    """Puts each rack beneath the site's switches or, where those form no tree, beneath the fabric's."""

    def __init__(self, site: Topology, leaves: Mapping[str, frozenset[str]]) -> None:
        self._site = site
        self._filed = {node: switches_above(site, node) for node in (*site.nodes, *leaves)}
        self._cabled = Counter(switch for node in leaves for switch in self._filed[node])
        # By rack: its nodes, its leaves, and the site's switches that most of its nodes are beneath.
        self._nodes: dict[str, list[str]] = {}
        self._leaves: dict[str, frozenset[str]] = {}
        self._above: dict[str, _Chain] = {}
        racks = [(own, nodes, self._above_most(nodes)) for own, nodes in _alike(leaves)]
        self._racks_beneath = Counter(switch for _, _, above in racks for switch in above)
        self._racks_on = Counter(leaf for own, _, _ in racks for leaf in own)
        for rack in racks:
            self._add_rack(*rack)

    def _above_most(self, nodes: Sequence[str]) -> _Chain:
        """The site's switches that over half of these nodes are beneath."""
        chains = Counter(self._filed[node] for node in nodes)
        counts = Counter(switch for chain in chains.elements() for switch in chain if switch)
        return max((tuple(s for s in chain if 2 * counts[s] > len(nodes)) for chain in chains), key=len)

    def _add_rack(self, leaves: frozenset[str], nodes: list[str], above: _Chain) -> None:
        if above and above[0] in self._site.fabric.switch_guids:
            # A file of real switches may have the rack under its storage leaf, or under another rack's.
            is_the_rack = above[0] in leaves and self._racks_on[above[0]] == 1
            above = above if is_the_rack else ()
        elif above:
            on_it = sum(self._filed[node][0] == above[0] for node in nodes)
            is_the_rack = 2 * on_it > self._cabled[above[0]] and self._racks_beneath[above[0]] == 1
        else:
            is_the_rack = False
        name = above[0] if is_the_rack else self._unused_name(leaves)
        self._nodes[name] = nodes
        self._leaves[name] = leaves
        self._above[name] = above[1:] if is_the_rack else above

    def _unused_name(self, leaves: Collection[str]) -> str:
        free = [leaf for leaf in hostlist.in_order(leaves) if leaf not in self._nodes]
        return min(free, key=self._racks_on.__getitem__, default=f"rack-{len(self._nodes) + 1}")

    def chains(self) -> dict[str, _Chain]:
        """By node. One with no known cable stays where the site has it."""
        above = self._above_by_site()
        chains = {node: chain for node, chain in self._filed.items() if chain[0]}
        if above is None:
            above = self._above_by_fabric()
            root = Counter(chain[-1] for chain in above.values()).most_common(1)[0][0]
            chains = {node: (chain[0], *above.get(chain[0], (root,))) for node, chain in chains.items()}
        for rack, nodes in self._nodes.items():
            chains |= dict.fromkeys(nodes, (rack, *above[rack]))
        return chains

    def _above_by_site(self) -> dict[str, _Chain] | None:
        """None if the site's switches would name one spine of many, or do not say what joins the racks."""
        if any(len(parents) > 1 for parents in self._site.all_parents.values()):
            return None
        roots = {chain[-1] for chain in self._filed.values() if len(chain) > 1}
        above = dict(self._above)
        for rack, chain in self._above.items():
            is_a_filed_island = rack in self._cabled and rack not in self._site.fabric.switch_guids
            if chain or is_a_filed_island:
                continue
            if len(roots) != 1:
                return None
            above[rack] = tuple(roots)
        return above

    def _above_by_fabric(self) -> dict[str, _Chain]:
        spines = {rack: self._spines_of(leaves) for rack, leaves in self._leaves.items()}
        above: dict[str, _Chain] = {}
        islands = self._islands()
        for racks in islands:
            pods = _alike({rack: spines[rack] for rack in racks if spines[rack]})
            all_spines = frozenset[str]().union(*(own for own, _ in pods))
            root = _name_of(all_spines, CORE if len(islands) == 1 else CORE_OF + racks[0])
            above |= dict.fromkeys(racks, (root,))
            for own, in_pod in pods if len(pods) > 1 else ():
                above |= dict.fromkeys(in_pod, (_name_of(own, POD_OF + in_pod[0]), root))
        return above

    def _spines_of(self, leaves: Iterable[str]) -> frozenset[str]:
        """An older monitor publishes no trunks, but its switches have the same."""
        fabric = self._site.fabric
        spines = set()
        for leaf in leaves:
            spines |= {link.far.name for link in fabric.uplinks[fabric.switch_guids[leaf]]}
            spines.update(self._site.all_parents.get(leaf, ()))
        return frozenset(spines)

    def _islands(self) -> list[list[str]]:
        """The racks that reach each other. LLDP shows no trunk, so its leaves are taken to have one."""
        fabric = self._site.fabric
        plane_of = {guid: index for index, plane in enumerate(fabric.planes) for guid in plane}
        planes = {}
        for rack, leaves in self._leaves.items():
            guids = (fabric.switch_guids[leaf] for leaf in leaves)
            planes[rack] = frozenset(plane_of[guid] for guid in guids if fabric.neighbors[guid])
        if not all(planes.values()):
            return [hostlist.in_order(planes)]
        return [racks for _, racks in _alike(planes)]


def _name_of(switches: Collection[str], of_many: str) -> str:
    return next(iter(switches)) if len(switches) == 1 else of_many


def _alike(sets: Mapping[str, frozenset[_T]]) -> list[tuple[frozenset[_T], list[str]]]:
    """Groups the names whose sets have over half in common. Each group has its most common set."""
    names = defaultdict(list)
    for name in hostlist.in_order(sets):
        names[sets[name]].append(name)
    groups: list[tuple[frozenset[_T], list[str]]] = []
    groups_with: dict[_T, list[int]] = defaultdict(list)
    for own in sorted(names, key=lambda own: (-len(names[own]), -len(own))):
        common = Counter(index for member in own for index in groups_with[member])
        best = min(common, key=lambda index: (-common[index], index), default=None)
        if best is not None and 2 * common[best] > len(own):
            groups[best][1].extend(names[own])
            continue
        for member in own:
            groups_with[member].append(len(groups))
        groups.append((own, names[own]))
    return groups


def _switches_of(chains: Mapping[str, _Chain]) -> tuple[Switch, ...]:
    """The first parent that a switch is given is its only one, and none is put beneath itself."""
    nodes: dict[str, list[str]] = {}
    parents: dict[str, str] = {}
    children = defaultdict(list)
    for node, chain in chains.items():
        for switch in chain:
            nodes.setdefault(switch, [])
        nodes[chain[0]].append(node)
        for child, parent in itertools.pairwise(chain):
            if child not in parents and _root_of(parent, parents) != child:
                parents[child] = parent
                children[parent].append(child)
    return tuple(Switch(name, tuple(own), tuple(children[name])) for name, own in nodes.items())


def _root_of(switch: str, parents: Mapping[str, str]) -> str:
    while switch in parents:
        switch = parents[switch]
    return switch
