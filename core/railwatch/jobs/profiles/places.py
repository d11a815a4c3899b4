"""Which node and device each rank ran on."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.layout import Layout
from railwatch.jobs.profiles.model import ProfiledJob


class Place(NamedTuple):
    # The names that a user has given its node.
    names: tuple[str, ...]
    # Each is empty if it is not known.
    device: str = ""
    host: str = ""

    def node(self, known: Container[str]) -> str:
        """The profile's own word, if the fleet knows that name. It may be only a container's."""
        names = (each for name in (self.host, *self.names) for each in (name, name.partition(".")[0]))
        return next((name for name in names if name in known), (*self.names, self.host)[0])


def of(
    job: ProfiledJob, layout: Layout, nodes: Sequence[str], table: Mapping[int, Place]
) -> dict[int, Place]:
    """`nodes` take equal runs of ranks, as launchers deal them."""
    size = layout.strategy.world
    if nodes and not job.world and layout.source == "unknown":
        raise RailwatchError(
            "its number of ranks is not recorded, so they cannot be dealt out: set a strategy"
        )
    if nodes and size % len(nodes):
        raise RailwatchError(f"{size:,} ranks do not divide among {len(nodes):,} nodes")
    places = {}
    for number, rank in job.ranks.items():
        given = table.get(number, Place((), rank.device))
        names = (*[nodes[number // (size // len(nodes))] for _ in nodes[:1]], *given.names)
        if names or rank.host:
            places[number] = Place(names, given.device, rank.host)
    # Where each rank is shown only its own GPU, each calls that gpu0.
    shared = Counter(places.values())
    return {number: own if shared[own] == 1 else own._replace(device="") for number, own in places.items()}
