"""Forms one round's pairs, so that no node is in two and the run's own traffic fills no link."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from railwatch.checks.search.layout import Layout

# To keep planning fast, only this many free nodes beneath a switch are considered as a partner.
_MAX_CONSIDERED = 16
# The cost of each switch that a pair's traffic climbs.
COST_PER_TIER = 2.0
# Of taking a node. Lower is better, and None rules the node out.
Cost = Callable[[str], float | None]
Pair = tuple[str, str]


class Pairing:
    """One round's free nodes.

    `crossing` counts the round's pairs on each switch's link upwards, over all of its searches. A link takes
    two pairs, which any fabric can carry. One that is `suspect` takes one, so that nothing else is on it.
    """

    def __init__(
        self,
        layout: Layout,
        order: Mapping[str, Sequence[str]],
        crossing: Counter[str],
        suspect: Collection[str],
    ) -> None:
        """`order` has, for each switch, the nodes beneath it. Neighbors in that order are tried first."""
        self.free = set(layout.above)
        self.pairs: list[Pair] = []
        self._layout = layout
        self._order = order
        self._crossing = crossing
        self._suspect = suspect
        # Whether a link may take a second pair.
        self.may_share_links = True
        self._positions: dict[str, dict[str, int]] = {}

    def pair_up(self, node: str, cost: Cost, tiers: int | None = None) -> None:
        """Gives the node its cheapest partner, from its own rack and from up to `tiers` switches above."""
        offers: list[tuple[float, str]] = []
        for tier, switch in enumerate(self._layout.above[node][: None if tiers is None else tiers + 1]):
            if offers and min(offers)[0] <= tier * COST_PER_TIER:
                break
            others = self._neighbors(node, switch)
            if tier:
                below = self._layout.above[node][tier - 1]
                if not self._has_room(below):
                    break
                others = (other for other in others if below not in self._layout.above[other])
            if offer := self._cheapest((other for other in others if self._may_pair(node, other)), cost):
                offers.append((offer[0] + tier * COST_PER_TIER, offer[1]))
        if offers:
            self._take(node, min(offers)[1])

    def between(self, ours: Iterable[str], theirs: Iterable[str], cost: Cost) -> Pair | None:
        first = self._cheapest(ours, cost)
        if not first:
            return None
        second = self._cheapest((other for other in theirs if self._may_pair(first[1], other)), cost)
        return self._take(first[1], second[1]) if second else None

    def can_climb_to(self, switch: str, node: str) -> bool:
        """Whether every link between the node and this switch above it has room."""
        chain = self._layout.above[node]
        return all(map(self._has_room, chain[: chain.index(switch)]))

    def is_crossed(self, switch: str) -> bool:
        return self._crossing[switch] > 0

    def _take(self, a: str, b: str) -> Pair:
        self.free -= {a, b}
        self._crossing.update(self._layout.uplinks(a, b))
        self.pairs.append((a, b))
        return a, b

    def _has_room(self, switch: str) -> bool:
        return self._crossing[switch] < (2 if self.may_share_links and switch not in self._suspect else 1)

    def _may_pair(self, a: str, b: str) -> bool:
        if a == b or b not in self.free or not self._layout.reaches(a, b):
            return False
        return all(map(self._has_room, self._layout.uplinks(a, b)))

    def _neighbors(self, node: str, switch: str) -> Iterator[str]:
        """The other nodes beneath the switch, from the one after this node onwards and around."""
        nodes = self._order[switch]
        if switch not in self._positions:
            self._positions[switch] = {each: position for position, each in enumerate(nodes)}
        start = self._positions[switch][node]
        return (nodes[(start + step) % len(nodes)] for step in range(1, len(nodes)))

    def _cheapest(self, nodes: Iterable[str], cost: Cost) -> tuple[float, str] | None:
        offers = ((cost(node), node) for node in nodes if node in self.free)
        allowed = ((own, node) for own, node in offers if own is not None)
        best = None
        for offer in itertools.islice(allowed, _MAX_CONSIDERED):
            if best is None or offer[0] < best[0]:
                best = offer
            if not best[0]:
                break
        return best
