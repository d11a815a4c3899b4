"""How much of their uplink capacity switches lose with some links."""

from collections import defaultdict
from collections.abc import Mapping

from railwatch.links.expected import ExpectedFabric, LinkKey
from railwatch.topology.fabric import gbit_per_s


class UplinkCapacity:
    """A switch with no tier above it reaches other hosts by its trunks to its own tier."""

    def __init__(self, expected: ExpectedFabric, rates: Mapping[LinkKey, str]) -> None:
        fabric = expected.fabric
        self._tiers = fabric.tiers
        # By switch, each uplink's expected rate. One that is not known counts like the others.
        self.uplinks: dict[int, dict[LinkKey, float]] = {}
        # By link, each switch that it serves, and its share of that switch's capacity.
        self._served: dict[LinkKey, list[tuple[int, float]]] = defaultdict(list)
        self._downlinks: dict[int, list[LinkKey]] = defaultdict(list)
        for guid, uplinks in fabric.uplinks.items():
            sideways = (
                link
                for link in fabric.links_of[guid]
                if link.is_trunk and self._tiers[link.near.guid] == self._tiers[link.far.guid]
            )
            keys = [link.key for link in uplinks or sideways]
            speeds = {key: gbit_per_s(rates[key]) for key in keys}
            fastest = max(speeds.values(), default=0) or 1.0
            self.uplinks[guid] = {key: speed or fastest for key, speed in speeds.items()}
            total = sum(self.uplinks[guid].values())
            for key, speed in self.uplinks[guid].items():
                self._served[key].append((guid, speed / total))
            for link, key in zip(uplinks, keys, strict=False):
                self._downlinks[link.far.guid].append(key)

    def lost(self, losses: Mapping[LinkKey, float]) -> dict[int, float]:
        """From the share of each link that is lost. A switch passes its loss on to those below it."""
        lost: dict[int, float] = defaultdict(float)
        for key, loss in losses.items():
            for guid, share in self._served.get(key, ()):
                lost[guid] += loss * share
        for tier in range(max(map(self._tiers.__getitem__, lost), default=0), 0, -1):
            for upper in [guid for guid in lost if self._tiers[guid] == tier]:
                for key in self._downlinks.get(upper, ()):
                    for guid, share in self._served[key]:
                        lost[guid] += lost[upper] * (1 - losses.get(key, 0)) * share
        return {guid: round(min(share, 1.0), 6) for guid, share in lost.items()}
