"""Which node and device each rank ran on."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.profiles.model import Job


class Place(NamedTuple):
    # The names that the node may go by.
    names: tuple[str, ...]
    # Empty if it is not known.
    device: str = ""

    def node(self, known: Container[str]) -> str:
        names = (*self.names, *(name.partition(".")[0] for name in self.names))
        return next((name for name in names if name in known), self.names[0])


def of(job: Job, nodes: Sequence[str] = (), table: Mapping[int, Place] = {}) -> dict[int, Place]:
    """What is given outranks the profile. `nodes` take equal runs of ranks, as launchers deal them."""
    if nodes and job.size % len(nodes):
        raise RailwatchError(f"{job.size:,} ranks do not divide among {len(nodes):,} nodes")
    places = {}
    for number, rank in job.ranks.items():
        names = (nodes[number // (job.size // len(nodes))],) if nodes else (rank.host,) * bool(rank.host)
        given = table.get(number, Place((), rank.device))
        if names or given.names:
            places[number] = Place((*names, *given.names), given.device)
    # Where each rank is shown only its own GPU, each calls that gpu0.
    shared = Counter(places.values())
    return {number: place if shared[place] == 1 else Place(place.names) for number, place in places.items()}
