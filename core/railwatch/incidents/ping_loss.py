"""Warnings for background pings that keep being lost.

Each port is on two paths of its rail's ring. A port is named when both lose pings, and neither neighbor
could explain that. Many such ports of one switch are that switch's fault. What is left is one fault of the
whole fabric.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from railwatch.faults import fleet_rules
from railwatch.faults.ledger import Ledger
from railwatch.faults.model import Cabling
from railwatch.faults.rules import Finding, Subject
from railwatch.fleet import pings
from railwatch.fleet.node import Node
from railwatch.incidents.causes import PORT_CODES
from railwatch.incidents.switches import MIN_NODES
from railwatch.topology.fabric import Fabric, PortId
from railwatch.traffic.pings import rail_port
from railwatch.util import hostlist
from railwatch.util.names import FLEET
from railwatch.util.text import clean, counted

EVERY_S = 10.0
# Our choices. Losses stay in an agent's count for a minute, so one short outage does not last this long.
_RAISED_AFTER_S = 90.0
_CLEARED_AFTER_S = 120.0
# More ports or switches than these at once have a common cause, or are too many to page one by one.
_MAX_PORTS = 8
_MAX_SWITCHES = 3
_MIN_UNEXPLAINED_PATHS = 3
_CHECK = "pings"
_CODES = (fleet_rules.PING_LOSS.code, fleet_rules.PING_LOSS_SHARED.code)

# A node, and its port's name in the ring, such as "rail 3".
_End = tuple[str, str]


class _Loss(NamedTuple):
    node: str
    subject: Subject
    finding: Finding


class PingLoss:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # By node, port and peer: since when each path has been lossy at every look.
        self._since_s: dict[tuple[str, str, str], float] = {}
        # By fault id, when it was last found. A fault from before a restart counts as just found.
        self._found_s: dict[str, float] = {}

    def evaluate(
        self, nodes: Mapping[str, Node], fabric: Fabric, now_s: float, now_unix_s: float, simulated: bool
    ) -> None:
        """Call once in EVERY_S."""
        lossy = {
            (path.node, path.port, path.peer): path
            for path in pings.lossy_paths(nodes)
            if not any(_is_explained(nodes[name], path.port) for name in (path.node, path.peer))
        }
        self._since_s = {key: self._since_s.get(key, now_s) for key in lossy}
        lasting = [path for key, path in lossy.items() if now_s - self._since_s[key] >= _RAISED_AFTER_S]
        if lasting:
            # Paths that began to lose later still show which ports share the loss.
            for node, subject, finding in _losses(list(lossy.values()), lasting, nodes, fabric):
                entry = self._ledger.report(node, subject, finding, now_unix_s, _CHECK, simulated)
                self._found_s[entry.fault.id] = now_s
        own = (key for key, entry in self._ledger.entries.items() if entry.fault.code in _CODES)
        self._found_s = {key: self._found_s.get(key, now_s) for key in own}
        for key, found_s in self._found_s.items():
            if now_s - found_s >= _CLEARED_AFTER_S:
                self._ledger.clear(self._ledger.entries[key], "no more loss is traced to it", now_unix_s)


def _label(node: Node, port: str) -> str:
    rails = (each for each in node.status.devices if each.HasField("rail"))
    return next((clean(each.id, 64) for each in rails if rail_port(each.rail) == port), port)


def _is_explained(node: Node, port: str) -> bool:
    if node.status.HasField("maintenance"):
        return True
    return any(f.code in PORT_CODES and f.device == _label(node, port) for f in node.own_faults)


def _cabling(node: Node, port: str, fabric: Fabric) -> Cabling:
    adapter, _, number = _label(node, port).partition(":")
    at = PortId(adapter, 0, int(number) if number.isdecimal() and len(number) < 4 else 1)
    return Cabling(at).traced(node.name, fabric)


def _ends(path: pings.PingPath) -> set[_End]:
    return {(path.node, path.port), (path.peer, path.port)}


def _losses(
    lossy: list[pings.PingPath], lasting: list[pings.PingPath], nodes: Mapping[str, Node], fabric: Fabric
) -> Iterator[_Loss]:
    paths_at: dict[_End, list[pings.PingPath]] = defaultdict(list)
    for path in lasting:
        for end in _ends(path):
            paths_at[end].append(path)
    counts = Counter(end for path in lossy for end in _ends(path))
    bad = {end: _cabling(nodes[end[0]], end[1], fabric) for end, count in counts.items() if count > 1}
    explained: set[_End] = set()

    switches = _lossy_switches(bad, fabric)
    for switch, ends in switches.items():
        explained.update(ends)
        if paths := {path for end in ends for path in paths_at[end]}:
            rule = fleet_rules.PING_LOSS_SHARED.with_summary(
                f"{counted(len(ends), 'port')} of this switch are losing background pings"
            )
            yield _Loss(FLEET, Subject(f"pings/{switch}", switch), Finding(rule, _evidence(paths)))

    suspects = [end for end in pings.suspects(lossy) if end not in explained]
    if len(suspects) <= _MAX_PORTS:
        explained.update(suspects)
        for end in suspects:
            if len(paths_at[end]) > 1:
                yield _port_loss(nodes[end[0]], end[1], bad[end], paths_at[end])

    rest = {path for path in lasting if explained.isdisjoint(_ends(path))}
    rest -= _between_planes(rest, nodes, fabric)
    if len(rest) >= _MIN_UNEXPLAINED_PATHS or any(_ends(path) <= bad.keys() for path in rest):
        finding = Finding(fleet_rules.PING_LOSS_SHARED, _evidence(rest))
        yield _Loss(FLEET, Subject("pings", "pings"), finding)


def _between_planes(
    paths: set[pings.PingPath], nodes: Mapping[str, Node], fabric: Fabric
) -> set[pings.PingPath]:
    """A ring also joins fabrics that no cable does. LLDP shows no trunk, so its leaves may all be joined."""
    plane_of = {guid: index for index, plane in enumerate(fabric.planes) for guid in plane}
    found = set()
    for path in paths:
        ends = (_cabling(nodes[node], port, fabric) for node, port in _ends(path))
        if len({plane_of.get(each.switch_guid) for each in ends if not each.switch_port_name} - {None}) > 1:
            found.add(path)
    return found


def _lossy_switches(bad: Mapping[_End, Cabling], fabric: Fabric) -> dict[str, list[_End]]:
    """As for ports that are down: on three nodes or more, and at least half of the switch's."""
    by_switch = defaultdict(list)
    for end, cabling in bad.items():
        if cabling.switch:
            by_switch[cabling.switch_guid].append(end)
    switches = {
        fabric.switch_names[guid]: ends
        for guid, ends in by_switch.items()
        if len({node for node, _ in ends}) >= MIN_NODES and 2 * len(ends) >= len(fabric.host_links[guid])
    }
    return switches if len(switches) <= _MAX_SWITCHES else {}


def _port_loss(node: Node, port: str, cabling: Cabling, paths: list[pings.PingPath]) -> _Loss:
    lost, sent = _totals(set(paths))
    summary = f"The port loses {lost / sent:.0%} of its background pings"
    if cabling.switch:
        summary += (
            f", on its cable to {cabling.switch} port {cabling.switch_port_name or cabling.switch_port}"
        )
    peers = hostlist.brief({name for path in paths for name in (path.node, path.peer)} - {node.name})
    evidence = f"{lost} of {sent} pings to and from {peers} were lost in the last minute"
    label = _label(node, port)
    finding = Finding(fleet_rules.PING_LOSS.with_summary(summary), evidence)
    return _Loss(node.name, Subject(label, label, "", cabling), finding)


def _totals(paths: set[pings.PingPath]) -> tuple[int, int]:
    return sum(path.lost for path in paths), sum(path.sent for path in paths)


def _evidence(paths: set[pings.PingPath]) -> str:
    lost, sent = _totals(paths)
    names = hostlist.brief({name for path in paths for name in (path.node, path.peer)})
    ports = hostlist.brief({path.port.replace(" ", "") for path in paths})
    return f"{lost:,} of {sent:,} pings were lost in the last minute, on {ports} between {names}"
