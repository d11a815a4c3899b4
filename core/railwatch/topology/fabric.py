"""A fabric's adapters and cables, and the graph of switches that they make."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from railwatch.readings import Neighbor
from railwatch.topology import tiers
from railwatch.util.names import is_same_host, short_host

_LANE_GBIT_PER_S = {
    "SDR": 2.5,
    "DDR": 5,
    "QDR": 10,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}


class End(NamedTuple):
    """One end of a cable."""

    guid: int
    port: int
    # A switch's name or an adapter's, such as mlx5_0. Empty for an adapter that has only factory text.
    name: str
    is_switch: bool
    # An adapter's host, if its description names one.
    host: str = ""
    # An aggregation node: an adapter inside a Quantum switch, which has no cable and no host.
    is_internal: bool = False
    # An Ethernet switch's own name for the port, from LLDP. `port` then only tells it from the others.
    port_name: str = ""

    @property
    def port_text(self) -> str:
        return self.port_name or str(self.port)

    @property
    def owner(self) -> str:
        return "/".join(filter(None, (self.host, self.name))) or f"adapter {guid_text(self.guid)}"

    def __str__(self) -> str:
        return f"{self.owner} port {self.port_text}"


class PortId(NamedTuple):
    """A port as its own host knows it."""

    adapter: str
    # The adapter's GUID, or zero if it is not known.
    guid: int
    number: int


class Cable(NamedTuple):
    # The adapter's end, if it has one.
    near: End
    far: End
    # Such as 4xNDR.
    rate: str

    @property
    def name(self) -> str:
        """Such as "leaf3:41 to spine4:7"."""
        return f"{self.near.owner}:{self.near.port} to {self.far.owner}:{self.far.port_text}"

    @property
    def is_trunk(self) -> bool:
        return self.near.is_switch

    @property
    def key(self) -> tuple[int, int, int, int]:
        """Its ends' GUIDs and ports. Names, the rate and the order of the ends do not change it."""
        near, far = self.near, self.far
        return min((near.guid, near.port, far.guid, far.port), (far.guid, far.port, near.guid, near.port))

    @property
    def gbit_per_s(self) -> float | None:
        return gbit_per_s(self.rate) or None


@lru_cache(64)
def gbit_per_s(text: str) -> float:
    """Of a rate such as 4xNDR. Zero if it is not known."""
    rate = re.fullmatch(r"([0-9]{1,2})x(\w+)", text)
    return int(rate[1]) * _LANE_GBIT_PER_S[rate[2]] if rate and rate[2] in _LANE_GBIT_PER_S else 0.0


@dataclass(frozen=True)
class Fabric:
    """Everything is derived from the cables, once. Switches are keyed by GUID, and each mapping has all."""

    cables: tuple[Cable, ...] = ()
    # Each adapter's GUID and description, cabled or not.
    adapters: tuple[tuple[int, str], ...] = ()
    # The GUID and name of each switch that has no cable.
    lone_switches: tuple[tuple[int, str], ...] = ()

    @cached_property
    def switch_names(self) -> dict[int, str]:
        names = dict(self.lone_switches)
        for near, far, _ in self.cables:
            if far.is_switch:
                names[far.guid] = far.name
            if near.is_switch:
                names[near.guid] = near.name
        return names

    @cached_property
    def switch_guids(self) -> dict[str, int]:
        return {name: guid for guid, name in self.switch_names.items()}

    @cached_property
    def neighbors(self) -> dict[int, set[int]]:
        """The other switches that each is cabled to."""
        found: dict[int, set[int]] = {guid: set() for guid in self.switch_names}
        for near, far, _ in self.cables:
            if near.is_switch and near.guid != far.guid:
                found[near.guid].add(far.guid)
                found[far.guid].add(near.guid)
        return found

    @cached_property
    def host_links(self) -> dict[int, list[Cable]]:
        """The cables from adapters to each switch."""
        found: dict[int, list[Cable]] = {guid: [] for guid in self.switch_names}
        for cable in self.cables:
            near, far, _ = cable
            if far.is_switch and not (near.is_switch or near.is_internal):
                found[far.guid].append(cable)
        return found

    @cached_property
    def tiers(self) -> dict[int, int]:
        """0 for a leaf, 1 for a spine, and so on."""
        return tiers.tiers(self.neighbors, {guid: len(links) for guid, links in self.host_links.items()})

    @cached_property
    def tiers_by_name(self) -> dict[str, int]:
        return {self.switch_names[guid]: tier for guid, tier in self.tiers.items()}

    @cached_property
    def links(self) -> tuple[Cable, ...]:
        """The cables with `near` as the lower end, less those of aggregation nodes."""
        tier = self.tiers
        found = []
        for cable in self.cables:
            near, far, rate = cable
            if near.is_switch and (tier[near.guid], near) > (tier[far.guid], far):
                found.append(Cable(far, near, rate))
            elif not near.is_internal:
                found.append(cable)
        return tuple(found)

    @cached_property
    def links_by_name(self) -> dict[str, Cable]:
        return {link.name: link for link in self.links}

    @cached_property
    def links_of(self) -> dict[int, list[Cable]]:
        found: dict[int, list[Cable]] = {guid: [] for guid in self.switch_names}
        for link in self.links:
            near, far, _ = link
            if far.is_switch:
                found[far.guid].append(link)
            if near.is_switch and near.guid != far.guid:
                found[near.guid].append(link)
        return found

    @cached_property
    def uplinks(self) -> dict[int, list[Cable]]:
        """Each switch's links to a higher tier."""
        tier = self.tiers
        found: dict[int, list[Cable]] = {guid: [] for guid in self.switch_names}
        for link in self.links:
            near, far, _ = link
            if near.is_switch and tier[near.guid] < tier[far.guid]:
                found[near.guid].append(link)
        return found

    @cached_property
    def hosts_on(self) -> dict[int, frozenset[str]]:
        """The hosts that are cabled to each switch itself."""
        return {
            guid: frozenset(link.near.host for link in links if link.near.host)
            for guid, links in self.host_links.items()
        }

    @cached_property
    def hosts_beneath(self) -> dict[int, frozenset[str]]:
        """The hosts on each switch, and on those below it."""
        tier = self.tiers
        found: dict[int, frozenset[str]] = {}
        # The switches of a tier mostly have the same hosts beneath them, so each union is made once.
        unions: dict[frozenset[frozenset[str]], frozenset[str]] = {}
        for guid in sorted(tier, key=tier.__getitem__):
            lower = (found[other] for other in self.neighbors[guid] if tier[other] < tier[guid])
            below = frozenset((self.hosts_on[guid], *lower))
            if below not in unions:
                unions[below] = frozenset[str]().union(*below)
            found[guid] = unions[below]
        return found

    @cached_property
    def planes(self) -> tuple[frozenset[int], ...]:
        """The sets of switches that cables join, largest first."""
        found = map(frozenset, tiers.parts(self.neighbors))
        return tuple(sorted(found, key=lambda plane: (-len(plane), min(plane))))

    def cable_at(self, node: str, at: PortId) -> Cable | None:
        """The cable at a node's port, found by GUID or else by name.

        `ibnetdiscover -p` gives the port's GUID. On older adapters that is the card's GUID plus the port
        number.
        """
        adapter, guid, port = at
        by_guid = ((guid, port), (guid + port, port)) if guid else ()
        keys = (*by_guid, (node, adapter, port))
        if found := next(filter(None, map(self._by_near_end.get, keys)), None):
            return found
        found = self._by_near_end.get((short_host(node), adapter, port))
        return found if found and is_same_host(node, found.near.host) else None

    def for_nodes(
        self, nodes: Iterable[str], ports: Mapping[str, Iterable[PortId]] | None = None
    ) -> "Fabric":
        """With its hosts under the names of the nodes that they are. Itself, if no name differs.

        A host is a node if it is the same host as no other, or if one of that node's `ports` is on it.
        """
        known = set(nodes)
        alike = defaultdict(list)
        for node in known:
            alike[short_host(node)].append(node)
        names = {}
        for host in {cable.near.host for cable in self.cables} - known:
            same = [node for node in alike.get(short_host(host), ()) if is_same_host(node, host)]
            if len(same) == 1:
                names[host] = same[0]
        owners = {
            cable.near: node
            for node, own in (ports or {}).items()
            for port in own
            if (cable := self.cable_at(node, port)) and cable.near.host != node
        }
        if not names and not owners:
            return self

        def renamed(cable: Cable) -> Cable:
            host = owners.get(cable.near) or names.get(cable.near.host)
            return cable._replace(near=cable.near._replace(host=host)) if host else cable

        return replace(self, cables=tuple(map(renamed, self.cables)))

    @cached_property
    def _by_near_end(self) -> dict[tuple[object, ...], Cable]:
        found: dict[tuple[object, ...], Cable] = {}
        for cable in self.cables:
            near = cable.near
            if not near.is_switch:
                found[near.guid, near.port] = cable
                found[near.host, near.name, near.port] = cable
                found.setdefault((short_host(near.host), near.name, near.port), cable)
        return found


def guid_text(guid: int) -> str:
    return f"0x{guid:016x}"


def unnamed_switch(guid: int) -> str:
    """As `ibnetdiscover` identifies it."""
    return f"S-{guid:016x}"


def hashed_guid(*texts: str) -> int:
    """Stands for the GUID of what has none. It is the same on every host."""
    return int.from_bytes(hashlib.sha256("\0".join(texts).encode()).digest()[:8])


def lldp_end(neighbor: Neighbor) -> End:
    """The port's number is zero unless its name has just one, as swp7 has."""
    numbered = re.fullmatch(r"[^0-9]*([0-9]{1,3})", neighbor.port)
    number = int(numbered[1]) if numbered else 0
    guid = hashed_guid(neighbor.chassis, neighbor.name)
    return End(guid, number, neighbor.name or neighbor.chassis, True, port_name=neighbor.port)


def port_id(label: str, info: Mapping[str, str]) -> PortId:
    """Reads a port's identity from the `info` that the RDMA collector reports."""
    guid = info.get("guid", "").replace(":", "")
    number = info.get("port", "")
    return PortId(
        info.get("verbs_device", label),
        int(guid, 16) if re.fullmatch(r"[0-9a-fA-F]{1,16}", guid) else 0,
        int(number) if re.fullmatch(r"[0-9]{1,3}", number) else 1,
    )
