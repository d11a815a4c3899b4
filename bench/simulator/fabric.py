"""A fat tree: its switches and cables, the path of a queue pair, and the load that other jobs put on it.

A leaf's uplinks go in turn to the spines of its group. With three tiers, each pod has a group for each rail,
and each spine has uplinks to the core. A link is one direction of one cable. Adaptive routing spreads every
flow over all the cables of a hop, so there the whole hop is one link.
"""

import random
from collections import Counter
from collections.abc import Iterable

from bench.simulator.faults import FabricFault, Kind
from bench.simulator.scenarios import Routing, Scenario, Wiring

Path = tuple[int, ...]
RACKS_PER_POD = 4
_MOST_SPINES = 8
_MOST_NODES_IN_TWO_TIERS = 1024
# More than any node has. It only spaces the numbers of leaves and groups.
_RAILS = 16
# The lowest two bits of a link's number.
_LEAF_UP, _LEAF_DOWN, _SPINE_UP, _SPINE_DOWN = range(4)
CABLE_GBIT_PER_S = 400 * 0.97
# The share of other jobs' traffic above the leaves that also leaves its pod.
_LEAVES_POD = 0.5


class Fabric:
    """Nodes are numbered in the order of their racks."""

    def __init__(
        self, scenario: Scenario, size: int, per_rack: int, busy: Iterable[int], rng: random.Random
    ) -> None:
        self._scenario = scenario
        self._rng = rng
        self.per_rack = per_rack
        self.racks = -(-size // per_rack)
        three_tiers = scenario.tiers == 3 or size > _MOST_NODES_IN_TWO_TIERS
        self.has_pods = three_tiers and self.racks > RACKS_PER_POD
        self.rails = max(hardware.gpus for hardware in scenario.hardware)
        self._cut_rail = scenario.hardware[0].ports - 1 if scenario.cut_rail else None
        self._ports_per_node = self.rails if scenario.wiring is Wiring.TREE else 1
        self.uplinks = max(1, per_rack * self._ports_per_node // scenario.oversubscription)
        self.spines = max(count for count in range(1, _MOST_SPINES + 1) if self.uplinks % count == 0)
        self.spine_uplinks = RACKS_PER_POD * self.uplinks // self.spines
        self.is_pooled = scenario.routing is Routing.ADAPTIVE
        self._busy_in_rack = Counter(node // per_rack for node in busy)
        # Some jobs hardly use the network, and some use twice the mean.
        self._heaviness = [rng.uniform(0, 2) for _ in range(self.racks)]
        self._foreign: dict[int, float] = {}
        self._lost: Counter[int] = Counter()
        # By leaf, the share of their rate that its ports have left.
        self.slow_leaves: dict[int, float] = {}
        # The links that corrupt packets.
        self.corrupting: set[int] = set()

    def pod(self, rack: int) -> int:
        return rack // RACKS_PER_POD if self.has_pods else 0

    def leaf(self, rack: int, rail: int) -> int:
        shared = self._ports_per_node > 1 and rail < self.rails
        return rack * _RAILS + (0 if shared else rail)

    def leaf_name(self, leaf: int) -> str:
        rack, rail = divmod(leaf, _RAILS)
        return f"leaf{rack}r{rail}"

    def spine_names(self, leaf: int) -> list[str]:
        return [f"spine{self.group(leaf)}x{spine}" for spine in range(self.spines)]

    def uplink_of(self, link: int) -> tuple[int, int]:
        """The leaf, and which of its uplinks, of a link between a leaf and a spine."""
        return divmod(link >> 2, self.uplinks)

    def group(self, leaf: int) -> int:
        """The spines above a leaf."""
        rack, rail = divmod(leaf, _RAILS)
        apart = self.has_pods or rail >= self.rails or self._scenario.wiring is Wiring.PLANES
        return self.pod(rack) * _RAILS + (rail if apart else 0)

    def connects(self, rail: int, peer_rail: int) -> bool:
        if self._cut_rail in (rail, peer_rail):
            return False
        if rail == peer_rail:
            return True
        return self._scenario.wiring is not Wiring.PLANES and max(rail, peer_rail) < self.rails

    def paths(self, leaf: int, peer_leaf: int, peer: int, peer_rail: int, queue_pairs: int) -> list[Path]:
        """One for each queue pair, or one for all if they go the same way. None within a leaf."""
        if leaf == peer_leaf:
            return []
        uplinks = self.uplinks
        spines = self.spines
        above = self.spine_uplinks
        group = self.group(leaf)
        peer_group = self.group(peer_leaf)
        if self.is_pooled:
            choices = [0]
        elif self._scenario.routing is Routing.STATIC:
            # D-mod-k: the destination's number chooses each hop.
            choices = [peer * self._ports_per_node + peer_rail % self._ports_per_node]
        else:
            bits = self._rng.getrandbits
            choices = [bits(30) for _ in range(queue_pairs)]
        hashed = self._scenario.routing is Routing.ECMP
        paths: list[Path] = []
        for choice in choices:
            up = choice % uplinks
            spine = up % spines
            down = ((choice >> 20) * spines + spine) % uplinks if hashed else up
            path: Path = ((leaf * uplinks + up) * 4, (peer_leaf * uplinks + down) * 4 + _LEAF_DOWN)
            if group != peer_group:
                cable = choice // spines % above
                back = (choice >> 12) % above if hashed else cable
                path += (
                    ((group * spines + spine) * above + cable) * 4 + _SPINE_UP,
                    ((peer_group * spines + spine) * above + back) * 4 + _SPINE_DOWN,
                )
            paths.append(path)
        return paths

    def headroom(self, link: int, load_gbit_per_s: float) -> float:
        """A link's capacity over all that is offered to it now. Below 1, every flow slows in proportion."""
        cables = 1
        if self.is_pooled:
            cables = self.uplinks if link & 3 < _SPINE_UP else self.spines * self.spine_uplinks
        if self._busy_in_rack:
            if link not in self._foreign:
                self._foreign[link] = self._draw_foreign(link)
            # Jobs alternate between computing and communicating.
            load_gbit_per_s += self._foreign[link] * (0.3 + 1.4 * self._rng.random())
        return (cables - self._lost.get(link, 0)) * CABLE_GBIT_PER_S / load_gbit_per_s

    def _draw_foreign(self, link: int) -> float:
        """Other jobs keep their queue pairs, so a cable that their flows share stays crowded."""
        if link & 3 < _SPINE_UP:
            cables = self.uplinks
            racks = [(link >> 2) // cables // _RAILS]
            share = 1.0
        else:
            cables = self.spines * self.spine_uplinks
            first = (link >> 2) // cables // _RAILS * RACKS_PER_POD
            racks = list(range(first, min(self.racks, first + RACKS_PER_POD)))
            share = _LEAVES_POD
        flows = sum(self._busy_in_rack[rack] for rack in racks) * self._ports_per_node * share
        each = self._scenario.traffic * self._heaviness[racks[0]] * CABLE_GBIT_PER_S
        if self.is_pooled:
            return flows * each
        # A Poisson draw of how many of them take this cable.
        count = 0
        left = flows / cables - self._rng.expovariate(1)
        while left > 0:
            count += 1
            left -= self._rng.expovariate(1)
        return count * each

    def inject(self, fault: FabricFault) -> None:
        leaf = self.leaf(fault.rack, fault.rail)
        group = self.group(leaf)
        spine = fault.uplink % self.spines
        if fault.kind is Kind.LEAF:
            self.slow_leaves[leaf] = 1 - fault.cost
        if fault.kind in (Kind.LEAF, Kind.TRUNK):
            links = self.leaf_links(leaf, range(self.uplinks))
        elif fault.kind is Kind.UPLINK:
            links = self.leaf_links(leaf, [fault.uplink])
            self.corrupting.update(links)
        elif fault.kind is Kind.POD_TRUNK:
            links = self._spine_links(group, range(self.spines))
        else:
            leaves = {self.leaf(rack, rail) for rack in range(self.racks) for rail in range(self.rails)}
            links = self._spine_links(group, [spine])
            for each in leaves:
                if self.group(each) == group:
                    links += self.leaf_links(each, range(spine, self.uplinks, self.spines))
        whole = Counter(links)
        for link, cables in whole.items():
            # Two faults of one cable do not add up to more than the cable.
            self._lost[link] = max(self._lost[link], cables * fault.cost)

    def leaf_links(self, leaf: int, uplinks: Iterable[int]) -> list[int]:
        cables = [leaf * self.uplinks + (0 if self.is_pooled else up) for up in uplinks]
        return [cable * 4 + way for cable in cables for way in (_LEAF_UP, _LEAF_DOWN)]

    def _spine_links(self, group: int, spines: Iterable[int]) -> list[int]:
        above = self.spine_uplinks
        own = (spine * above + cable for spine in spines for cable in range(above))
        cables = [group * self.spines * above + (0 if self.is_pooled else cable) for cable in own]
        return [cable * 4 + way for cable in cables for way in (_SPINE_UP, _SPINE_DOWN)]
