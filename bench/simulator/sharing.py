"""How flows that run at the same time share the fabric's links.

Each flow offers what its two ports could carry, split evenly over its queue pairs. A link that is offered
more than it can carry slows all of them in proportion. If the queue pairs are refilled one by one, those
with room take up what the others leave. Otherwise all of them go at the pace of the slowest.
"""

from typing import NamedTuple

from bench.simulator.fabric import Fabric, Path


class Window:
    """All that is sent from one time to another."""

    def __init__(self, start_s: float, end_s: float) -> None:
        self.start_s = start_s
        self.end_s = end_s
        self.load: dict[int, float] = {}
        # By link. It is worked out once the window has passed.
        self.headroom: dict[int, float] | None = None


class Flow(NamedTuple):
    window: Window
    offered_gbit_per_s: float
    paths: list[Path]
    queue_pairs: int


class Traffic:
    """The flows of the tests that are running."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._windows: dict[tuple[float, float], Window] = {}

    def window(self, start_s: float, end_s: float) -> Window:
        key = (round(start_s, 3), round(end_s, 3))
        if key not in self._windows:
            self._windows[key] = Window(start_s, end_s)
        window = self._windows[key]
        # A test that ended early may have worked it out already.
        window.headroom = None
        return window

    def forget(self) -> None:
        """Call when no test is running."""
        self._windows.clear()

    def add(self, window: Window, offered_gbit_per_s: float, paths: list[Path], queue_pairs: int) -> Flow:
        if paths:
            load = window.load
            each = offered_gbit_per_s / len(paths)
            for path in paths:
                for link in path:
                    load[link] = load.get(link, 0.0) + each
        return Flow(window, offered_gbit_per_s, paths, queue_pairs)

    def rates(self, flow: Flow, in_step: bool) -> list[float]:
        """In Gb/s, by queue pair. Call once every flow that overlaps this one has been added."""
        window, offered, paths, count = flow
        each = offered / count
        if not paths:
            return [each] * count
        if window.headroom is None:
            window.headroom = self._headroom(window)
        headroom_of = window.headroom.__getitem__
        rooms = [min(map(headroom_of, path)) for path in paths]
        least = min(rooms)
        if least >= 1 or in_step or len(rooms) == 1:
            return [each * min(1.0, least)] * count
        left = float(count)
        level = max(rooms)
        for done, room in enumerate(sorted(rooms)):
            if room * (count - done) >= left:
                level = left / (count - done)
                break
            left -= room
        return [each * min(room, level) for room in rooms]

    def _headroom(self, window: Window) -> dict[int, float]:
        load = dict(window.load)
        for other in self._windows.values():
            overlap_s = min(window.end_s, other.end_s) - max(window.start_s, other.start_s)
            if other is not window and overlap_s > 1e-3:
                share = overlap_s / (window.end_s - window.start_s)
                for link in load.keys() & other.load.keys():
                    load[link] += other.load[link] * share
        headroom = self._fabric.headroom
        return {link: headroom(link, offered) for link, offered in load.items()}
