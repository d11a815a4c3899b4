"""Tells the planes that carry jobs' traffic from others, such as a storage fabric, by their bandwidth."""

import statistics
from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from railwatch.topology.fabric import Cable, Fabric
from railwatch.topology.leaf_sets import founders_of

# A plane this close to a node's best one is another rail of it. Our choice: rates differ by halves.
_ALIKE = 0.75


class _Strength(NamedTuple):
    """Medians of a plane's cables from nodes, so that a few slow or missing ones change nothing."""

    # From a node to the leaves that hold the same nodes, in any plane: each rail may be a plane of its own.
    pooled_gbit_per_s: float
    cable_gbit_per_s: float

    def rivals(self, best: "_Strength") -> bool:
        return all(own >= _ALIKE * other for own, other in zip(self, best, strict=True))


def compute_links(fabric: Fabric, nodes: Set[str]) -> list[list[Cable]]:
    """By plane, strongest first: the nodes' cables, less those of a node that has a much stronger plane."""
    links = {
        guid: [link for link in own if link.near.host in nodes] for guid, own in fabric.host_links.items()
    }
    names = fabric.switch_names
    founders = founders_of({names[guid]: fabric.hosts_on[guid] & nodes for guid in links}, _are_rails)
    pooled: dict[tuple[str, str], float] = defaultdict(float)
    for own in links.values():
        for link in own:
            pooled[link.near.host, founders[link.far.name]] += _gbit_per_s(link)

    planes = []
    for plane in fabric.planes:
        if own := [link for guid in sorted(plane) for link in links[guid]]:
            strength = _Strength(
                statistics.median(pooled[link.near.host, founders[link.far.name]] for link in own),
                statistics.median(map(_gbit_per_s, own)),
            )
            # Among equals, a storage fabric is the one that has servers too.
            others = sum(len(fabric.host_links[guid]) for guid in plane) - len(own)
            planes.append((strength, -others, own))
    planes.sort(key=lambda plane: plane[:2], reverse=True)
    best: dict[str, _Strength] = {}
    kept = (
        [link for link in own if strength.rivals(best.setdefault(link.near.host, strength))]
        for strength, _, own in planes
    )
    return list(filter(None, kept))


def _are_rails(shared: int, size: int) -> bool:
    """A storage leaf may hold a rack and part of the next. Rails differ only by a stray cable or a few."""
    return size - shared <= max(1, size // 10)


def _gbit_per_s(link: Cable) -> float:
    """LLDP gives no rate. Such cables count equally."""
    return link.gbit_per_s or 1.0
