"""Names the cables whose error counters rose at a switch while a check ran.

Damage is counted by the port that receives it, so a port's own counters blame its own cable, in the direction
toward it. The counters are totals since someone last cleared them, so only a rise means anything.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from railwatch.checks import error_rates, kinds
from railwatch.checks.cabling import Cabling
from railwatch.checks.verdict import Defect, Verdict
from railwatch.devices.error_limits import CABLE_LIMITS, LINK_DOWNED, is_switch_wide
from railwatch.devices.ports import SATURATED_AT
from railwatch.links.sweep import SwitchPort
from railwatch.topology.fabric import Cable, End
from railwatch.util import hostlist
from railwatch.wire.links import LinkErrors

# A node, and one of its rails.
NodePort = tuple[str, str]


class Reading(NamedTuple):
    counters: LinkErrors
    # The switches were read at some time between these two.
    asked_s: float
    answered_s: float


class PortErrors(NamedTuple):
    """What the switch counted at its end of a node's cable."""

    text: str
    # False if the switch may be the cause, since most of its ports counted errors or the link went down.
    is_own: bool


class _Rise(NamedTuple):
    text: str
    link_dropped: bool


class ErrorLog:
    """One check's readings, and the routes between leaves that it has loaded."""

    def __init__(self, cabling: Cabling) -> None:
        self._cabling = cabling
        self._fabric = cabling.fabric
        self._readings: list[Reading] = []
        # The ports that were beyond a limit: since the reading before the last, and at any time.
        self._latest: dict[SwitchPort, _Rise] = {}
        self._ever: dict[SwitchPort, _Rise] = {}
        self._failing_switches: set[int] = set()
        self._bad_trunks: dict[Cable, list[str]] = {}
        # Each is the leaves of one rail of a test.
        self._routes: set[frozenset[int]] = set()

    @property
    def has_begun(self) -> bool:
        return bool(self._readings)

    def add(self, reading: Reading) -> None:
        """A short burst shows against the reading before, and a slow rise against the first."""
        self._latest = _rises(self._readings[::-1], reading)
        self._ever = self._latest | self._ever | _rises(self._readings, reading)
        self._readings.append(reading)
        links_of = self._fabric.links_of
        erring = Counter(guid for guid, _ in self._ever if guid in links_of)
        self._failing_switches = {
            guid for guid, count in erring.items() if is_switch_wide(count, len(links_of[guid]))
        }
        self._bad_trunks = defaultdict(list)
        for guid in erring.keys() - self._failing_switches:
            for link in dict.fromkeys(links_of[guid]):
                for end in (link.near, link.far) if link.is_trunk else ():
                    if end.guid == guid and (rise := self._ever.get((guid, end.port))):
                        self._bad_trunks[link].append(_at(end, rise))

    def add_traffic(self, nodes: Sequence[str], lanes: Iterable[str]) -> None:
        self._routes.update(route for lane in lanes if len(route := self._leaves(nodes, lane)) > 1)

    def at_ports(self, loaded: Collection[NodePort]) -> dict[NodePort, PortErrors]:
        """Between the last two readings. `loaded` are all the ports that the check had traffic on then."""
        cables = self._cabling.cables
        ends = {port: cables[port].far for port in loaded if port in cables}
        rises = {port: rise for port, end in ends.items() if (rise := self._latest.get((end.guid, end.port)))}
        # Only a port with traffic shows what its switch does to traffic.
        in_use = Counter(end.guid for end in ends.values())
        erring = Counter(ends[port].guid for port in rises)
        found = {}
        for port, rise in rises.items():
            switch = ends[port].guid
            is_shared = switch in self._failing_switches or is_switch_wide(erring[switch], in_use[switch])
            # The first reading lacks a switch whose cables have moved since the check's topology was made.
            may_have_moved = switch in self._readings[0].counters.unread
            is_placed = not may_have_moved and port not in self._cabling.by_name_alone
            found[port] = PortErrors(
                f"Errors under load at the switch's end of the cable, {_at(ends[port], rise)}",
                is_own=is_placed and not is_shared and not rise.link_dropped,
            )
        return found

    def why_blind(self, end: End) -> str:
        """Why the readings could not have shown errors at this port of a switch. Empty if they could."""
        first = self._readings[0].counters
        last = self._readings[-1].counters
        if end.guid in first.unread or end.guid in last.unread:
            return f"the error counters of {end.name} could not be read"
        totals = last.errors.get((end.guid, end.port), {})
        for name in CABLE_LIMITS:
            if totals.get(name) == SATURATED_AT[name]:
                return f"{name} is saturated at {end}: reset it with `perfquery -R`"
        return ""

    def is_over_bad_trunk(self, nodes: Sequence[str], lane: str) -> bool:
        """Whether the nodes' traffic on this rail may take a cable that has counted errors."""
        return any(self._may_take(self._leaves(nodes, lane), link) for link in self._bad_trunks)

    def verdicts(self, tested: Collection[str]) -> list[Verdict]:
        """A cable that the check's own traffic cannot have taken is left to the monitor."""
        found = []
        for link, texts in sorted(self._bad_trunks.items()):
            if any(self._may_take(route, link) for route in self._routes):
                nodes = hostlist.in_order(self._fabric.hosts_beneath[link.near.guid].intersection(tested))
                summary = f"The cable {link.name} had errors under load, {'; '.join(sorted(texts))}"
                found.append(
                    Verdict("link", link.name, kinds.RAIL, summary, tuple(nodes), defect=Defect.LINK_ERRORS)
                )
        return found

    def notes(self) -> list[str]:
        """Of the switches that the check's traffic between leaves may have crossed."""
        fabric = self._fabric
        leaves = frozenset[int]().union(*self._routes)
        crossed = leaves.union(*(fabric.neighbors[leaf] for leaf in leaves))
        # One reading shows no rise.
        unread = {
            guid for guid in crossed if sum(guid not in each.counters.unread for each in self._readings) < 2
        }
        notes = []
        if failing := self._failing_switches & crossed:
            notes.append(f"most ports of {self._names(failing)} counted errors: check the switch itself")
        if unread and len(self._readings) > 1:
            notes.append(f"the error counters of {self._names(unread)} could not be read")
        return notes

    def _names(self, switches: Iterable[int]) -> str:
        return hostlist.brief([self._fabric.switch_names[guid] for guid in switches], 80)

    def _leaves(self, nodes: Sequence[str], lane: str) -> frozenset[int]:
        cables = (self._cabling.cables.get((node, lane)) for node in nodes)
        return frozenset(cable.far.guid for cable in cables if cable)

    def _may_take(self, leaves: frozenset[int], link: Cable) -> bool:
        if len(leaves) < 2:
            return False
        if link.near.guid in leaves or link.far.guid in leaves:
            return True
        # Traffic climbs past a leaf's spines only to a leaf that has none of them.
        spines = [self._fabric.neighbors[leaf] for leaf in leaves]
        return any(link.near.guid in own for own in spines) and not set.intersection(*spines)


def _rises(baselines: Sequence[Reading], now: Reading) -> dict[SwitchPort, _Rise]:
    """Each port is compared with the first of the `baselines` that has its switch.

    A counter that was cleared has fallen, or has risen by less than it counted.
    """
    found = {}
    for port, totals in now.counters.errors.items():
        before = next((each for each in baselines if port[0] not in each.counters.unread), None)
        if before is None or port[0] in now.counters.unread:
            continue
        old: Mapping[str, int] = before.counters.errors.get(port, {})
        if totals == old:
            continue
        rises = {name: total - old.get(name, 0) for name, total in totals.items()}
        if text := error_rates.own_beyond_limits(rises, now.answered_s - before.asked_s):
            found[port] = _Rise(text, rises.get(LINK_DOWNED, 0) > 0)
    return found


def _at(end: End, rise: _Rise) -> str:
    return f"at {end}: {rise.text}"
