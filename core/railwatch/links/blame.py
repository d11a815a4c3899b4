"""Tells a switch's fault from its cables', by how many of its links have the same trouble at once."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from railwatch.devices.error_limits import is_switch_wide
from railwatch.links.expected import ExpectedFabric, LinkKey
from railwatch.links.report import LinkState

# Both are our choice. Two or three bad cables at once are plausible, and a dying switch can take minutes.
_MANY = 4
_TOGETHER_S = 300.0


class Trouble(NamedTuple):
    link: LinkKey
    state: LinkState


def many_at_one_switch(keys: Iterable[LinkKey], expected: ExpectedFabric) -> dict[int, set[LinkKey]]:
    """Of these trunks, by switch. The switch that has the largest share of its own among them goes first."""
    by_switch = defaultdict(set)
    for key in keys:
        for end in expected.links[key][:2]:
            by_switch[end.guid].add(key)
    trunks = {guid: sum(link.is_trunk for link in expected.fabric.links_of[guid]) for guid in by_switch}
    found = {}
    taken: set[LinkKey] = set()
    for guid in sorted(
        by_switch, key=lambda guid: (-len(by_switch[guid]) / trunks[guid], -trunks[guid], guid)
    ):
        own = by_switch[guid] - taken
        if len(own) >= max(2, min(_MANY, trunks[guid])):
            found[guid] = own
            taken |= own
    return found


class Blame:
    """A trouble stays with its switch while the rest recover, so that a recovery pages no one again."""

    def __init__(self, stored: Iterable[tuple[Trouble, int]], old: Iterable[Trouble]) -> None:
        # The troubles that are a switch's, with its GUID.
        self.switch_of = dict(stored)
        self._since_s = dict.fromkeys(old, -math.inf)

    def take_trunks(self, troubles: Set[Trouble], expected: ExpectedFabric, now_s: float) -> None:
        """`troubles` has those of hosts' links too."""
        new = troubles - self._since_s.keys()
        self._since_s = {trouble: self._since_s.get(trouble, now_s) for trouble in troubles}
        self.switch_of = {each: guid for each, guid in self.switch_of.items() if each in troubles}
        of_trunks = [trouble for trouble in troubles if expected.links[trouble.link].is_trunk]
        for state in {trouble.state for trouble in new}:
            recent = [
                each.link
                for each in of_trunks
                if each.state is state and now_s - self._since_s[each] <= _TOGETHER_S
            ]
            for guid, keys in many_at_one_switch(recent, expected).items():
                self.switch_of |= {Trouble(key, state): guid for key in keys}
        groups = defaultdict(list)
        for trouble in of_trunks:
            if trouble in self.switch_of:
                groups[self.switch_of[trouble], trouble.state].append(trouble)
        for first, *others in groups.values():
            if not others:
                del self.switch_of[first]

    def take_hosts(
        self,
        rising: Mapping[LinkKey, bool],
        showing: Set[LinkKey],
        up: Set[LinkKey],
        expected: ExpectedFabric,
    ) -> None:
        """`rising` has the hosts' links with errors, and whether those rose in the last sweep."""
        shared = {}
        for guid in {expected.links[key].far.guid for key in rising}:
            ports = {link.key for link in expected.fabric.host_links[guid]} & up
            shared[guid] = is_switch_wide(len(ports & showing), len(ports))
        for key, has_risen in rising.items():
            guid = expected.links[key].far.guid
            if shared[guid]:
                self.switch_of[Trouble(key, LinkState.ERRORS)] = guid
            elif has_risen:
                self.switch_of.pop(Trouble(key, LinkState.ERRORS), None)
