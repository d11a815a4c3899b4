"""Where jobs of one size fit a ring or a torus: in one of a list of boxes, with every node free."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from railwatch.topology.graph import Group
from railwatch.topology.placement.fits import Home
from railwatch.util import hostlist

Box = tuple[str, ...]


def runs(ring: Group, size: int) -> list[Box]:
    """A run may wrap."""
    length = len(ring.nodes)
    starts = range(length if size < length else size == length)
    return [(ring.nodes * 2)[start : start + size] for start in starts]


class Boxed:
    def __init__(
        self,
        boxes: Mapping[str, list[Box]],
        homes: Mapping[str, str],
        out: Iterable[str],
        most_each: int | None = None,
    ) -> None:
        """Both are by, or give, the name of a ring or a torus. None of those gives over `most_each` boxes."""
        self._boxes, self._homes = boxes, homes
        self._most_each = most_each
        self._out = self._by_home(out)

    def count(self) -> int:
        return sum(len(self._placed(name)) for name in self._boxes)

    def gain(self, repaired: Collection[str]) -> int:
        return sum(
            len(self._taken(name, self._out[name] - back)) - len(self._placed(name))
            for name, back in self._by_home(repaired).items()
        )

    def home(self, node: str) -> Home | None:
        if (name := self._homes.get(node)) is None:
            return None
        in_service = self._taken(name, set())
        return Home(name, len(self._placed(name)), len(in_service), hostlist.in_order(self._out[name]))

    def jobs(self) -> Iterator[list[str]]:
        """The fullest ring or torus first."""
        free = {name: sum(map(self._out[name].isdisjoint, boxes)) for name, boxes in self._boxes.items()}
        return (list(box) for name in sorted(free, key=free.__getitem__) for box in self._placed(name))

    def part(self, node: str) -> str:
        return self._homes[node]

    def nearest(self) -> Iterator[list[str]]:
        return (nodes for name in self._boxes for nodes in self._spoilt(name)[:1])

    def out(self) -> list[str]:
        spoilt = sorted((nodes for name in self._boxes for nodes in self._spoilt(name)), key=len)
        every = hostlist.in_order(node for nodes in self._out.values() for node in nodes)
        return list(dict.fromkeys(node for nodes in (*spoilt, every) for node in nodes))

    def _spoilt(self, name: str) -> list[list[str]]:
        """The nodes that are out in each further box, the box with fewest first."""
        if not (out := self._out[name]):
            return []
        boxes = sorted(_from_an_edge(self._boxes[name], out), key=lambda box: len(out.intersection(box)))
        return [hostlist.in_order(nodes) for box in _first_fit(boxes) if (nodes := out.intersection(box))]

    def _placed(self, name: str) -> list[Box]:
        return self._taken(name, self._out[name])

    def _taken(self, name: str, out: set[str]) -> list[Box]:
        return _disjoint(self._boxes[name], out)[: self._most_each]

    def _by_home(self, nodes: Iterable[str]) -> dict[str, set[str]]:
        found = defaultdict(set)
        for node in filter(self._homes.__contains__, nodes):
            found[self._homes[node]].add(node)
        return found


def _from_an_edge(boxes: list[Box], blocked: set[str]) -> list[Box]:
    """Starting just after a box that is blocked, so that a ring's free run is not cut in its middle."""
    edge = next((at for at, box in enumerate(boxes) if not blocked.isdisjoint(box)), -1) + 1
    return boxes[edge:] + boxes[:edge]


def _disjoint(boxes: list[Box], out: set[str]) -> list[Box]:
    """That is the most on a ring, and on a torus whose boxes do not overlap."""
    return list(_first_fit(filter(out.isdisjoint, _from_an_edge(boxes, out))))


def _first_fit(boxes: Iterable[Box]) -> Iterator[Box]:
    used: set[str] = set()
    for box in boxes:
        if used.isdisjoint(box):
            used.update(box)
            yield box
