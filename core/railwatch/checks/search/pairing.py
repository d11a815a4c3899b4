"""Forms one round's pairs, so that no node is in two tests and no link is overloaded.

A *side* is the nodes beneath one switch, as one end of a test that crosses the fabric.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from railwatch.checks.search.layout import Layout, PathPart

# At most this share of a switch's nodes use its link upwards at once. More would measure the link's
# oversubscription, and find a healthy link slow. Our choice: it allows for up to 4:1.
_CROSSING_SHARE = 0.25
# To keep planning fast, only this many nodes of a large rack are considered as a partner.
_MAX_CONSIDERED = 24
_FEW_SIDES = 8
# Of taking a node. Lower is better, and None rules the node out.
Cost = Callable[[str], float | None]


class _Offer(NamedTuple):
    cost: float
    node: str


class Pairing:
    """One round's free nodes. `pairs_by_sides` counts the pairs between each two sides, over all rounds."""

    def __init__(
        self,
        layout: Layout,
        nodes: Iterable[str],
        rng: random.Random,
        pairs_by_sides: Counter[frozenset[str]],
    ) -> None:
        self.free = set(nodes)
        self._layout = layout
        self._rng = rng
        self._pairs_by_sides = pairs_by_sides
        # By switch, the nodes beneath it in a random order.
        self._pools: dict[str, list[str]] = {}
        # By switch, this round's pairs on its link upwards.
        self._crossing: Counter[str] = Counter()

    def take(self, *nodes: str) -> tuple[str, ...]:
        self.free.difference_update(nodes)
        if len(nodes) > 1:
            self._crossing.update(self._layout.uplinks(*nodes))
            self._pairs_by_sides[self._layout.sides(*nodes)] += 1
        return nodes

    def partner(self, node: str, cost: Cost, beyond_rack: bool, good_enough: float) -> str | None:
        """Looks in the node's rack, and then ever further away until a partner's cost is `good_enough`."""
        switches = self._layout.above[node]
        best: _Offer | None = None
        for switch in switches if beyond_rack else switches[:1]:
            found = self._cheapest(self._pool(switch), self._as_partner_of(node, cost))
            if found and (not best or found.cost < best.cost):
                best = found
            if best and best.cost <= good_enough:
                break
        return best.node if best else None

    def between(self, ours: Sequence[str], theirs: Sequence[str], cost: Cost) -> tuple[str, ...] | None:
        first = self._cheapest(self._sample(ours), cost)
        if not first:
            return None
        second = self._cheapest(self._sample(theirs), self._as_partner_of(first.node, cost))
        return self.take(first.node, second.node) if second else None

    def across(self, part: PathPart, cost: Cost, count: int) -> list[tuple[str, ...]]:
        """Pairs whose traffic crosses a link, or a switch above the racks. Each has other sides if it can."""
        layout = self._layout
        if part.kind == "switch":
            sides = [layout.below[child] for child in layout.children[part.name]]
            if own_nodes := layout.racks.get(part.name):
                sides.append(own_nodes)
            sides += self._sides_beyond(part.name)[:1]
            self._rng.shuffle(sides)
            if len(sides) <= _FEW_SIDES:
                # Only the one pair that avoids slow links tells those links from their switch.
                ends = sorted(itertools.combinations(sides, 2), key=self._times_paired)
                count = len(sides)
            else:
                ends = list(zip(sides, sides[1:] + sides[:1], strict=True))
        else:
            ends = [(layout.below[part.name], side) for side in self._sides_beyond(part.name)]
            ends.sort(key=self._times_paired)
        pairs: list[tuple[str, ...]] = []
        for ours, theirs in (ends * count)[:_MAX_CONSIDERED]:
            if len(pairs) == count:
                break
            if pair := self.between(ours, theirs, cost):
                pairs.append(pair)
        return pairs

    def _times_paired(self, sides: tuple[list[str], list[str]]) -> int:
        return self._pairs_by_sides[self._layout.sides(sides[0][0], sides[1][0])]

    def _sides_beyond(self, switch: str) -> list[list[str]]:
        """The nearest sides that the switch reaches by its link upwards, those with fewest pairs first."""
        layout = self._layout
        while (parent := layout.parents.get(switch)) is not None:
            others = self._sample([child for child in layout.children[parent] if child != switch])
            sides = [layout.below[other] for other in sorted(others, key=self._crossing.__getitem__)]
            if own_nodes := layout.racks.get(parent):
                sides.append(own_nodes)
            if len(sides) == 1:
                # With only one other side, that side's link could not be told from this one.
                return sides + self._sides_beyond(parent)[:1]
            if sides:
                return sides
            switch = parent
        return []

    def _as_partner_of(self, node: str, cost: Cost) -> Cost:
        return lambda other: cost(other) if self._may_pair(node, other) else None

    def _may_pair(self, a: str, b: str) -> bool:
        if a == b or not self._layout.reaches(a, b):
            return False
        return all(
            self._crossing[switch] < max(1, int(_CROSSING_SHARE * len(self._layout.below[switch])))
            for switch in self._layout.uplinks(a, b)
        )

    def _sample(self, names: Sequence[str]) -> list[str]:
        return self._rng.sample(names, min(len(names), _MAX_CONSIDERED))

    def _pool(self, switch: str) -> list[str]:
        """Some of the nodes beneath the switch. Taken nodes are dropped only from the end that is in use."""
        if switch not in self._pools:
            nodes = self._layout.below[switch]
            self._pools[switch] = self._rng.sample(nodes, len(nodes))
        pool = self._pools[switch]
        pool[-2 * _MAX_CONSIDERED :] = [node for node in pool[-2 * _MAX_CONSIDERED :] if node in self.free]
        while pool and pool[-1] not in self.free:
            pool.pop()
        return pool[-_MAX_CONSIDERED:]

    def _cheapest(self, nodes: Iterable[str], cost: Cost) -> _Offer | None:
        best = None
        for node in nodes:
            own = cost(node) if node in self.free else None
            if own is not None and (best is None or own < best.cost):
                best = _Offer(own, node)
                if own == 0:
                    break
        return best
