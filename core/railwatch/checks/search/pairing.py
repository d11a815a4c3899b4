"""Puts one round's tests together, so that no node is in two."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from railwatch.checks.search.layout import Layout, Part

# At most this share of a switch's nodes use its link upwards at once. More would measure its
# oversubscription, and find a sound link slow.
_CROSSING_SHARE = 0.25
# Of a large rack, only this many are weighed as a partner.
_LOOKED_AT = 24
_FEW_SIDES = 8
# Lower is better. None rules the node out.
Cost = Callable[[str], float | None]


class Pairing:
    def __init__(
        self, layout: Layout, nodes: Iterable[str], chance: random.Random, joined: Counter[frozenset[str]]
    ) -> None:
        """`joined` counts the pairs between each two sides, in every round."""
        self._layout, self._chance, self._joined = layout, chance, joined
        self.free = set(nodes)
        self._pools: dict[str, list[str]] = {}
        self._crossing: Counter[str] = Counter()

    def take(self, *nodes: str) -> tuple[str, ...]:
        self.free.difference_update(nodes)
        if len(nodes) > 1:
            self._crossing.update(self._layout.uplinks(*nodes))
            self._joined[self._layout.sides(*nodes)] += 1
        return nodes

    def partner(self, node: str, cost: Cost, beyond_rack: bool, content: float) -> str | None:
        """From its own rack, unless another has a better one than any there that costs over `content`."""
        best: tuple[float, str] | None = None
        for switch in self._layout.above[node][: None if beyond_rack else 1]:
            found = self._best(
                self._pool(switch), lambda other: cost(other) if self._may_pair(node, other) else None
            )
            best = found if found and (not best or found[0] < best[0]) else best
            if best and best[0] <= content:
                break
        return best[1] if best else None

    def between(self, ours: Sequence[str], theirs: Sequence[str], cost: Cost) -> tuple[str, ...] | None:
        if first := self._best(self._some(ours), cost):
            a = first[1]
            if second := self._best(self._some(theirs), lambda b: cost(b) if self._may_pair(a, b) else None):
                return self.take(a, second[1])
        return None

    def across(self, part: Part, cost: Cost, count: int) -> list[tuple[str, ...]]:
        """Pairs whose traffic crosses a link, or a switch above the racks, each to another side if it can."""
        layout, switch = self._layout, part.name
        if part.kind == "switch":
            sides = [layout.below[child] for child in layout.children[switch]]
            sides += filter(None, [layout.racks.get(switch), *self._beyond(switch)[:1]])
            self._chance.shuffle(sides)
            ends = list(zip(sides, sides[1:] + sides[:1], strict=True))
            if len(sides) <= _FEW_SIDES:
                # Only the one pair that avoids them tells slow links from their switch.
                ends = sorted(itertools.combinations(sides, 2), key=self._times_joined)
                count = len(sides)
        else:
            ends = [(layout.below[switch], side) for side in self._beyond(switch)]
            ends.sort(key=self._times_joined)
        pairs: list[tuple[str, ...]] = []
        for ours, theirs in (ends * count)[:_LOOKED_AT]:
            if len(pairs) < count and (pair := self.between(ours, theirs, cost)):
                pairs.append(pair)
        return pairs

    def _times_joined(self, sides: tuple[list[str], list[str]]) -> int:
        return self._joined[self._layout.sides(sides[0][0], sides[1][0])]

    def _beyond(self, switch: str) -> list[list[str]]:
        """The nearest sides that the switch reaches by its link upwards, those with fewest pairs first."""
        layout = self._layout
        while (parent := layout.parents.get(switch)) is not None:
            others = self._some([child for child in layout.children[parent] if child != switch])
            sides = [layout.below[other] for other in sorted(others, key=self._crossing.__getitem__)]
            sides += filter(None, [layout.racks.get(parent)])
            if len(sides) == 1:
                # With only one other side, its link and this one's could not be told apart.
                return sides + self._beyond(parent)[:1]
            if sides:
                return sides
            switch = parent
        return []

    def _may_pair(self, a: str, b: str) -> bool:
        layout = self._layout
        return (
            a != b
            and layout.reaches(a, b)
            and all(
                self._crossing[s] < max(1, int(_CROSSING_SHARE * len(layout.below[s])))
                for s in layout.uplinks(a, b)
            )
        )

    def _some(self, names: Sequence[str]) -> list[str]:
        return self._chance.sample(names, min(len(names), _LOOKED_AT))

    def _pool(self, switch: str) -> list[str]:
        if switch not in self._pools:
            self._pools[switch] = self._chance.sample(
                self._layout.below[switch], len(self._layout.below[switch])
            )
        pool = self._pools[switch]
        pool[-2 * _LOOKED_AT :] = [node for node in pool[-2 * _LOOKED_AT :] if node in self.free]
        while pool and pool[-1] not in self.free:
            pool.pop()
        return pool[-_LOOKED_AT:]

    def _best(self, nodes: Iterable[str], cost: Cost) -> tuple[float, str] | None:
        best = None
        for node in nodes:
            if node in self.free and (own := cost(node)) is not None and (best is None or own < best[0]):
                best = own, node
                if own == 0:
                    break
        return best
