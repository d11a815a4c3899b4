"""Where jobs of one size fit a ring or a torus.

A job must take a whole *box*: a run of consecutive nodes on a ring, or one of the configured placements on a
torus. The boxes of each ring or torus are listed in advance. Those with a node that is out are dropped, and
the rest are taken first-fit, skipping any that overlaps a box already taken. The scan starts just after a
blocked box, so that a ring's free run is filled from its start.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from railwatch.topology.graph import Group
from railwatch.topology.placement.fits import Home
from railwatch.util import hostlist

Box = tuple[str, ...]


def runs(ring: Group, size: int) -> list[Box]:
    """Every run of `size` consecutive nodes. A run may wrap around."""
    length = len(ring.nodes)
    if size >= length:
        return [ring.nodes] if size == length else []
    twice = ring.nodes + ring.nodes
    return [twice[start : start + size] for start in range(length)]


class BoxedFit:
    """A `Fit` for rings or toruses.

    `boxes` is by the name of a ring or torus, and `homes` gives that name for each node. One ring or torus
    holds at most `most_each` jobs.
    """

    def __init__(
        self,
        boxes: Mapping[str, list[Box]],
        homes: Mapping[str, str],
        out: Iterable[str],
        most_each: int | None = None,
    ) -> None:
        self._boxes = boxes
        self._homes = homes
        self._most_each = most_each
        self._out = self._by_home(out)

    def count(self) -> int:
        return sum(len(self._placed(name)) for name in self._boxes)

    def gain(self, repaired: Collection[str]) -> int:
        return sum(
            len(self._placed_without(name, self._out[name] - back)) - len(self._placed(name))
            for name, back in self._by_home(repaired).items()
        )

    def home(self, node: str) -> Home | None:
        name = self._homes.get(node)
        if name is None:
            return None
        in_service = self._placed_without(name, set())
        return Home(name, len(self._placed(name)), len(in_service), hostlist.in_order(self._out[name]))

    def jobs(self) -> Iterator[list[str]]:
        """The fullest ring or torus first."""
        free = {name: sum(map(self._out[name].isdisjoint, boxes)) for name, boxes in self._boxes.items()}
        return (list(box) for name in sorted(free, key=free.__getitem__) for box in self._placed(name))

    def part(self, node: str) -> str:
        return self._homes[node]

    def nearest(self) -> Iterator[list[str]]:
        return (nodes for name in self._boxes for nodes in self._blockers(name)[:1])

    def out(self) -> list[str]:
        blockers = sorted((nodes for name in self._boxes for nodes in self._blockers(name)), key=len)
        every = hostlist.in_order(node for nodes in self._out.values() for node in nodes)
        return list(dict.fromkeys(node for nodes in (*blockers, every) for node in nodes))

    def _blockers(self, name: str) -> list[list[str]]:
        """The nodes that are out in each further box that a job could take, the fewest first."""
        out = self._out[name]
        if not out:
            return []
        boxes = sorted(_from_an_edge(self._boxes[name], out), key=lambda box: len(out.intersection(box)))
        return [hostlist.in_order(nodes) for box in _first_fit(boxes) if (nodes := out.intersection(box))]

    def _placed(self, name: str) -> list[Box]:
        return self._placed_without(name, self._out[name])

    def _placed_without(self, name: str, out: set[str]) -> list[Box]:
        return _disjoint(self._boxes[name], out)[: self._most_each]

    def _by_home(self, nodes: Iterable[str]) -> dict[str, set[str]]:
        found = defaultdict(set)
        for node in filter(self._homes.__contains__, nodes):
            found[self._homes[node]].add(node)
        return found


def _from_an_edge(boxes: list[Box], blocked: set[str]) -> list[Box]:
    """Rotates the list to start after a blocked box, so that a ring's free run is not cut in its middle."""
    edge = next((at for at, box in enumerate(boxes) if not blocked.isdisjoint(box)), -1) + 1
    return boxes[edge:] + boxes[:edge]


def _disjoint(boxes: list[Box], out: set[str]) -> list[Box]:
    """Free boxes that share no node. It is the maximum on a ring, and on a torus with disjoint boxes."""
    return list(_first_fit(filter(out.isdisjoint, _from_an_edge(boxes, out))))


def _first_fit(boxes: Iterable[Box]) -> Iterator[Box]:
    used: set[str] = set()
    for box in boxes:
        if used.isdisjoint(box):
            used.update(box)
            yield box
