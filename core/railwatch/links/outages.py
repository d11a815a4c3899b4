"""Tells which links are down and which switches are dead, from what a sweep lacks.

A link is down only if a switch that answered is at each of its switch ends. The switches that did not answer
form connected parts. In each, those that have just lost a link to an answering switch are dead, and the rest
are hidden behind them. But a part that is larger than what the sweep reached, and that borders it with
several switches, has not died: the monitor's side is cut off, and the links between the two are down.
"""

from collections import defaultdict
from collections.abc import Iterable, Set

from railwatch.links.blame import many_at_one_switch
from railwatch.links.expected import ExpectedFabric, LinkKey, switch_ends
from railwatch.links.sweep import Sweep
from railwatch.topology import tiers

# Our choice. A switch that hangs makes every sweep partial, and must not hide all outages forever.
_LASTING_S = 300.0
_LASTING_SWEEPS = 3


class Outages:
    """Whatever is down or dead stays so until a sweep sees it, or it is no longer expected."""

    def __init__(self, down: Iterable[LinkKey], dead: Iterable[int], unreachable: Iterable[int]) -> None:
        self.down = set(down)
        self.dead = set(dead)
        self.unreachable = set(unreachable)
        # By link, since when it has been missing from every sweep, and from how many.
        self._missed: dict[LinkKey, tuple[float, int]] = {}

    def take(
        self,
        expected: ExpectedFabric,
        missing: Set[LinkKey],
        answered: Set[int],
        sweep: Sweep,
        now_s: float,
    ) -> None:
        # A switch's ports come up one after another, so those of one that is back get another sweep.
        returned = (self.dead | self.unreachable) & answered
        absent = expected.fabric.switch_names.keys() - answered
        self.down &= missing
        self.dead &= absent
        self.unreachable &= absent
        lasting = self._lasting(missing, now_s)
        # By switch that did not answer, the links to those that did.
        edges = defaultdict(list)
        gaps = self._known_gaps(expected, sweep)
        certain = lasting if gaps is None else missing - gaps
        # But one that still lacks many trunks has not recovered, and its incident must not end for a sweep.
        trunks = (key for key in certain if expected.links[key].is_trunk and answered >= set(key[::2]))
        many = set[LinkKey]().union(*many_at_one_switch(trunks, expected).values()) if returned else set()
        for key in certain - self.down:
            ends = {end.guid for end in switch_ends(expected.links[key])}
            if ends & returned and key not in many:
                self._missed.pop(key)
            elif ends <= answered:
                self.down.add(key)
            elif ends & answered:
                edges[min(ends - answered)].append(key)
        neighbors = expected.fabric.neighbors
        silent = absent - self.dead
        for part in tiers.parts({guid: neighbors[guid] & silent for guid in silent}):
            first = part & edges.keys()
            if first and _is_rest_of_fabric(part, neighbors, answered):
                self.down.update(key for guid in first for key in edges[guid])
            elif gaps is None:
                self.unreachable |= first
            elif sweep.is_partial:
                # It may have one cable out, and be up behind the others.
                self.dead |= first - self.unreachable
            else:
                self.dead |= first
        self.unreachable -= self.dead
        self.down -= {link.key for guid in self.dead for link in expected.fabric.links_of[guid]}

    def keep_only_expected(self, expected: ExpectedFabric) -> None:
        self.down &= expected.links.keys()
        self.dead &= expected.fabric.switch_names.keys()
        self.unreachable &= expected.fabric.switch_names.keys()

    def _known_gaps(self, expected: ExpectedFabric, sweep: Sweep) -> set[LinkKey] | None:
        """The only links that a sweep may have missed, or None if it may have missed any.

        A large fabric nearly always has a host that does not answer. Nothing is behind a host, and what is
        behind a lost switch is hidden already. Nothing that is expected is behind a port with no known link.
        """
        if not sweep.is_partial:
            return set()
        lost = self.dead | self.unreachable
        gaps = set()
        for port in sweep.unanswered:
            link = expected.link_at(port)
            if link and link.is_trunk and lost.isdisjoint((link.near.guid, link.far.guid)):
                return None
            if link:
                gaps.add(link.key)
        return gaps if sweep.unanswered else None

    def _lasting(self, missing: Set[LinkKey], now_s: float) -> set[LinkKey]:
        before = self._missed
        self._missed = {}
        lasting = set()
        for key in missing:
            since_s, sweeps = before.get(key, (now_s, 0))
            self._missed[key] = since_s, sweeps + 1
            if now_s - since_s >= _LASTING_S and sweeps + 1 >= _LASTING_SWEEPS:
                lasting.add(key)
        return lasting


def _is_rest_of_fabric(part: Set[int], neighbors: dict[int, set[int]], answered: Set[int]) -> bool:
    border = [guid for guid in part if neighbors[guid] & answered]
    if len(border) < 2:
        return False
    start = {other for guid in border for other in neighbors[guid] & answered}
    reached = tiers.waves(start, {guid: around & answered for guid, around in neighbors.items()})
    return len(part) > sum(map(len, reached))
