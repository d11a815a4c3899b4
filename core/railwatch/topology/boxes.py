"""Where jobs of one size fit a ring or a torus: in one of a list of boxes, with every node free."""

from collections.abc import Collection, Iterable, Mapping

from railwatch.topology import hostlist
from railwatch.topology.fits import Home
from railwatch.topology.graph import Group

Box = tuple[str, ...]


def runs(ring: Group, size: int) -> list[Box]:
    """A run may wrap."""
    length = len(ring.nodes)
    starts = range(length if size < length else size == length)
    return [(ring.nodes * 2)[start : start + size] for start in starts]


class Boxed:
    def __init__(self, boxes: Mapping[str, list[Box]], homes: Mapping[str, str], out: Iterable[str]) -> None:
        """Both are by, or give, the name of a ring or a torus."""
        self._boxes, self._homes, self._out = boxes, homes, set(out)
        self._taken: set[str] = set()

    def count(self) -> int:
        return sum(_disjoint(boxes, self._out) for boxes in self._boxes.values())

    def gain(self, repaired: Collection[str]) -> int:
        touched = [
            self._boxes[name] for name in {self._homes[node] for node in repaired if node in self._homes}
        ]
        out = self._out.difference(repaired)
        return sum(_disjoint(boxes, out) - _disjoint(boxes, self._out) for boxes in touched)

    def home(self, node: str) -> Home | None:
        if (name := self._homes.get(node)) is None:
            return None
        out = hostlist.in_order(other for other in self._out if self._homes.get(other) == name)
        return Home(name, _disjoint(self._boxes[name], self._out), _disjoint(self._boxes[name], set()), out)

    def take(self) -> list[str] | None:
        blocked = self._out | self._taken
        # The fullest ring or torus that has room, and in it the start of a free run.
        for boxes in sorted(self._boxes.values(), key=lambda boxes: sum(map(blocked.isdisjoint, boxes))):
            if box := next(filter(blocked.isdisjoint, _from_an_edge(boxes, blocked)), None):
                self._taken.update(box)
                return list(box)
        return None

    def free_the_nearest(self) -> list[str] | None:
        possible = (box for boxes in self._boxes.values() for box in boxes if self._taken.isdisjoint(box))
        nearest = min((self._out.intersection(box) for box in possible), key=len, default=None)
        self._out -= nearest or set()
        return None if nearest is None else hostlist.in_order(nearest)


def _from_an_edge(boxes: list[Box], blocked: set[str]) -> list[Box]:
    """Starting just after a box that is blocked, so that a ring's free run is not cut in its middle."""
    edge = next((at for at, box in enumerate(boxes) if not blocked.isdisjoint(box)), -1) + 1
    return boxes[edge:] + boxes[:edge]


def _disjoint(boxes: list[Box], out: set[str]) -> int:
    """First fit. That is the most on a ring, and on a torus whose boxes do not overlap."""
    used, jobs = set[str](), 0
    for box in _from_an_edge(boxes, out):
        if out.isdisjoint(box) and used.isdisjoint(box):
            used.update(box)
            jobs += 1
    return jobs
