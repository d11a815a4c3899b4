"""Pairs nodes across leaves, so that every uplink carries traffic and a bad one counts errors.

Static routing chooses each hop by the destination, so every port of a leaf must send and receive. That also
gives ECMP many queue pairs to hash, and adaptive routing reason to use every uplink. The pairs crowd each
other, so their speed says nothing. Only leaves with no other host take part, so no job shares these links.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from railwatch.checks.cabling import Cabling
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import Reach

# Our choice: a cable that damages a few packets a second exceeds its limit in this time.
LOAD_S = 5.0
# Racks of odd number or unequal size leave nodes over, and those take another turn. The limit is our choice.
_MOST_TURNS = 4
# Up to this many hosts that are no nodes are taken to manage the fabric, and to run no job. Our choice.
_MANAGEMENT_HOSTS = 4


class Crossing(NamedTuple):
    nodes: tuple[str, str]
    lanes: list[str]


def turns(check: Check, cabling: Cabling, nodes: Collection[str]) -> list[list[Crossing]]:
    """The pairs of each turn run at the same time. `nodes` are those that the run holds, with no job."""
    if check.method not in (Method.SURVEY, Method.PAIRS) or check.reach is not Reach.ALL:
        return []
    fabric = cabling.fabric
    others = {*cabling.site.nodes, *(node for node, _ in cabling.cables)}.difference(nodes)
    own_adapters = {cable.near for (node, _), cable in cabling.cables.items() if node not in others}
    # By switch, the hosts that are not the run's. A storage server is one, and so is a node with no agent.
    strangers = {
        guid: {
            near.host or near.guid
            for near, _, _ in links
            if near not in own_adapters and near.host not in nodes
        }
        for guid, links in fabric.host_links.items()
    }
    used = {cable.far.guid for cable in cabling.cables.values()}
    in_reach = (strangers[guid] for plane in fabric.planes if plane & used for guid in plane)
    is_shared = bool(others) or len(set().union(*in_reach)) > _MANAGEMENT_HOSTS
    # By node and lane, the leaves to load.
    leaves: dict[str, dict[str, int]] = defaultdict(dict)
    for (node, lane), cable in cabling.cables.items():
        leaf = cable.far.guid
        if node not in others and fabric.uplinks[leaf] and not strangers[leaf]:
            leaves[node][lane] = leaf

    def crossing(a: str, b: str) -> Crossing:
        theirs = leaves[b]
        lanes = [
            lane
            for lane, leaf in leaves[a].items()
            if theirs.get(lane, leaf) != leaf
            # Other jobs share the links above the spines.
            and not (is_shared and fabric.neighbors[leaf].isdisjoint(fabric.neighbors[theirs[lane]]))
        ]
        return Crossing((a, b), lanes)

    layout = Layout(cabling.topology, leaves)
    pools: dict[object, dict[str, list[str]]] = defaultdict(dict)
    for rack, own in layout.racks.items():
        spines = frozenset(fabric.neighbors[next(iter(leaves[own[0]].values()))])
        pools[_pool_of(spines, pools) if is_shared else layout.above[own[0]][-1]][rack] = own
    planned: list[list[Crossing]] = [[] for _ in range(_MOST_TURNS)]
    for racks in pools.values():
        for turn, pairs in zip(planned, _pairs_by_turn(racks), strict=False):
            turn += (each for pair in pairs if (each := crossing(*pair)).lanes)
    return [turn for turn in planned if turn]


def _pool_of(spines: frozenset[int], pools: Collection[object]) -> object:
    """A leaf that has lost a spine still belongs with the others."""
    return next((pool for pool in pools if isinstance(pool, frozenset) and pool & spines), spines)


def _pairs_by_turn(racks: Mapping[str, Sequence[str]]) -> list[list[tuple[str, str]]]:
    """Until every node has had a partner. Racks far apart in the order go together, so pods are left too."""
    waiting = {node for nodes in racks.values() for node in nodes}
    by_turn: list[list[tuple[str, str]]] = []
    while waiting and len(racks) > 1 and len(by_turn) < _MOST_TURNS:
        counts = {rack: len(waiting.intersection(nodes)) for rack, nodes in racks.items()}
        order = sorted(racks, key=lambda rack: (-counts[rack], -len(racks[rack])))
        half = min(len(order) // 2, sum(map(bool, counts.values())))
        pairs = []
        for ours, theirs in zip(order[:half], order[half:], strict=False):
            sides = (sorted(racks[rack], key=lambda node: node not in waiting) for rack in (ours, theirs))
            pairs += [(a, b) for a, b in zip(*sides, strict=False) if a in waiting or b in waiting]
        waiting.difference_update(node for pair in pairs for node in pair)
        by_turn.append(pairs)
    return by_turn
