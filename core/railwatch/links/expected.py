"""The fabric as it should be: every link that a sweep has shown, at the best rate that it has had.

A link that is down stays. It leaves when an operator accepts that, or when it has a successor: another cable
at one of its ports, a new cable between the same two switches, or its host's adapter at another place.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set

from msgspec import Struct

from railwatch.links.sweep import SwitchPort
from railwatch.topology.fabric import Cable, End, Fabric, unnamed_switch

# A `Cable.key`.
LinkKey = tuple[int, int, int, int]


class StoredSwitch(Struct):
    """The cables whose far end is one switch. A change rewrites only the switches that it touches."""

    guid: int
    cables: list[Cable] = []
    accepted_rates: list[LinkKey] = []


class ExpectedFabric:
    """`fabric` is a new object after each change, and only then."""

    def __init__(self, stored: Iterable[StoredSwitch] = ()) -> None:
        self._cables: dict[LinkKey, Cable] = {}
        # The link at each port, of a switch or an adapter.
        self.at: dict[SwitchPort, LinkKey] = {}
        # The links that an operator has allowed to be slower than their peers.
        self.accepted_rates: set[LinkKey] = set()
        self._unstored: set[int] = set()
        self._has_changed = True
        for switch in stored:
            for cable in switch.cables:
                self._put(cable)
            self.accepted_rates.update(switch.accepted_rates)
        self._unstored.clear()
        self._rebuild()

    def learn(self, fresh: list[Cable], seen: Set[LinkKey], answered: Set[int], is_partial: bool) -> None:
        """`fresh` has the cables that differ from the last sweep's. The sets are of the whole sweep."""
        switches = {end.guid: end.name for cable in fresh for end in cable[:2] if end.is_switch}
        if kept := self._kept_names(switches, answered):
            switches |= kept
            fresh = [_renamed(cable, kept) for cable in fresh]
        for old, new in self._successors(fresh, switches, answered).items():
            for cable in self._cables_of(old):
                self._move(cable, old, new, switches[new])
        for guid, name in switches.items():
            if self.fabric.switch_names.get(guid, name) != name:
                for cable in self._cables_of(guid):
                    self._move(cable, guid, guid, name)
        added = [cable for cable in fresh if cable.key not in self._cables]
        for cable in fresh:
            self._put(_merged(self._cables.get(cable.key), cable))
        if added and not is_partial:
            self._drop_moved(added, seen)
        self._rebuild()

    def accept(self, gone: Iterable[LinkKey], rates: Mapping[LinkKey, str]) -> None:
        for key in gone:
            self._remove(key)
        for key, rate in rates.items():
            self._put(self._cables[key]._replace(rate=rate))
            self.accepted_rates.add(key)
            self._unstored.add(self._cables[key].far.guid)
            self._has_changed = True
        self._rebuild()

    def link_at(self, port: SwitchPort) -> Cable | None:
        return self.links.get(self.at[port]) if port in self.at else None

    def take_unstored(self) -> list[StoredSwitch]:
        """The switches that have changed since the last call. One with no cables is to be deleted."""
        switches = {guid: StoredSwitch(guid) for guid in self._unstored}
        self._unstored = set()
        for key, cable in self._cables.items() if switches else ():
            if switch := switches.get(cable.far.guid):
                switch.cables.append(cable)
                if key in self.accepted_rates:
                    switch.accepted_rates.append(key)
        return list(switches.values())

    def _kept_names(self, switches: Mapping[int, str], answered: Set[int]) -> dict[int, str]:
        """Of the known switches that a sweep names by GUID, or as a missing one. Incidents go by name.

        A sweep does so if a query for the description fails, or if two switches have one description.
        """
        known = self.fabric
        return {
            guid: known.switch_names[guid]
            for guid, name in switches.items()
            if known.switch_names.get(guid, name) != name
            and (name == unnamed_switch(guid) or known.switch_guids.get(name, guid) not in answered)
        }

    def _successors(
        self, fresh: list[Cable], switches: Mapping[int, str], answered: Set[int]
    ) -> dict[int, int]:
        """By missing switch, the one that has taken its name, or the place of over half of its trunks."""
        known = self.fabric
        taken: Counter[tuple[int, int]] = Counter()
        for near, far, _ in filter(lambda cable: cable.is_trunk, fresh):
            for new, peer in ((near, far), (far, near)):
                old = self.link_at((peer.guid, peer.port))
                if old and old.is_trunk and new.guid not in known.switch_names:
                    taken[old.far.guid if old.near.guid == peer.guid else old.near.guid, new.guid] += 1
        found = {
            old: new
            for (old, new), count in taken.items()
            if 2 * count > sum(link.is_trunk for link in known.links_of[old])
        }
        found |= {
            known.switch_guids[name]: new for new, name in switches.items() if name in known.switch_guids
        }
        return {old: new for old, new in found.items() if old not in answered}

    def _cables_of(self, guid: int) -> list[Cable]:
        # A port's number has 8 bits.
        keys = {self.at[guid, port] for port in range(256) if (guid, port) in self.at}
        return [self._cables[key] for key in sorted(keys)]

    def _move(self, cable: Cable, old: int, new: int, name: str) -> None:
        """Gives a cable's switch another GUID or name. It does not push out a cable that is there already."""
        near, far = (end._replace(guid=new, name=name) if end.guid == old else end for end in cable[:2])
        moved = Cable(near, far, cable.rate)
        if old != new:
            self._remove(cable.key)
        if old == new or not any(place in self.at for place in _places(moved)):
            self._put(moved)

    def _drop_moved(self, added: list[Cable], seen: Set[LinkKey]) -> None:
        """Both ends of these cables have moved, so no port shows what they replace."""
        missing = defaultdict(list)
        for key in sorted(self._cables.keys() - seen):
            missing[_purpose(self._cables[key])].append(key)
        for cable in added:
            if keys := missing.get(_purpose(cable)):
                self._remove(keys.pop())

    def _put(self, cable: Cable) -> None:
        key = cable.key
        old = self._cables.get(key)
        if old == cable:
            return
        if old:
            self._unstored.add(old.far.guid)
        for place in _places(cable):
            if self.at.get(place, key) != key:
                self._remove(self.at[place])
            self.at[place] = key
        self._cables[key] = cable
        self._unstored.add(cable.far.guid)
        self._has_changed = True

    def _remove(self, key: LinkKey) -> None:
        cable = self._cables.pop(key)
        for place in _places(cable):
            self.at.pop(place, None)
        self.accepted_rates.discard(key)
        self._unstored.add(cable.far.guid)
        self._has_changed = True

    def _rebuild(self) -> None:
        if self._has_changed:
            self._has_changed = False
            self.fabric: Fabric = Fabric(tuple(self._cables.values()))
            # With `near` as the lower end.
            self.links: dict[LinkKey, Cable] = {link.key: link for link in self.fabric.links}


def switch_ends(link: Cable) -> tuple[End, ...]:
    return (link.near, link.far) if link.is_trunk else (link.far,)


def _renamed(cable: Cable, names: Mapping[int, str]) -> Cable:
    near, far = (end._replace(name=names.get(end.guid, end.name)) for end in cable[:2])
    return Cable(near, far, cable.rate)


def _places(cable: Cable) -> Iterator[SwitchPort]:
    return ((end.guid, end.port) for end in cable[:2])


def _purpose(cable: Cable) -> object:
    near, far, _ = cable
    if cable.is_trunk:
        return frozenset((near.guid, far.guid))
    return (near.host, near.name, near.port) if near.host and near.name else cable.key


def _merged(old: Cable | None, new: Cable) -> Cable:
    if old is None:
        return new
    # A host that is booting has not yet put its name in its adapter's description.
    near = old.near if old.near.host and not new.near.host else new.near
    is_slower = new.rate != old.rate and (new.gbit_per_s or 0) <= (old.gbit_per_s or 0)
    return Cable(near, new.far, old.rate if is_slower else new.rate)
