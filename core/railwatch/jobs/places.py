"""Which node and device each rank of a job ran on."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.util.text import counted

if TYPE_CHECKING:
    from railwatch.jobs.suspects import RankHardware


class RankPlace(NamedTuple):
    """Where one rank ran. What is not known is empty."""

    # The names that the user gave for its node, as a node list or in a rank table.
    names: tuple[str, ...] = ()
    device: str = ""
    # The host name that the rank itself recorded. It may be only a container's.
    host: str = ""

    def node(self, known: Container[str]) -> str:
        """The first of its names that the fleet knows, starting with the recorded host name."""
        for name in (self.host, *self.names):
            for form in (name, name.partition(".")[0]):
                if form in known:
                    return form
        return self.names[0] if self.names else self.host


class RankLocation(Struct):
    """A rank's node and device, and their present state."""

    rank: int
    node: str | None
    device: str | None
    fleet: "RankHardware | None"
    # Why `fleet` is None.
    unknown_because: str | None


def assign(
    recorded: Mapping[int, RankPlace],
    world_size: int | None,
    nodes: Sequence[str],
    rank_table: Mapping[int, RankPlace],
) -> dict[int, RankPlace]:
    """Add what the user gave to what each rank recorded. A rank whose node is not known is left out."""
    node_of = _in_blocks(recorded, world_size, nodes)
    places = {}
    for rank, place in recorded.items():
        listed = rank_table.get(rank, place)
        names = (node_of[rank], *listed.names) if nodes else listed.names
        if names or place.host:
            places[rank] = RankPlace(names, listed.device, place.host)
    # Where each rank can see only its own GPU, each calls that GPU gpu0, so the name says nothing.
    counts = Counter(places.values())
    return {
        rank: place if counts[place] == 1 else place._replace(device="") for rank, place in places.items()
    }


def _in_blocks(
    ranks: Mapping[int, RankPlace], world_size: int | None, nodes: Sequence[str]
) -> dict[int, str]:
    """Block placement, as launchers do it: consecutive ranks, equally many on each node."""
    if not nodes:
        return {}
    if world_size is None:
        raise RailwatchError(
            "the job's number of ranks is not recorded, so ranks cannot be assigned to nodes: "
            "set it with `railwatch job strategy DIR --set`"
        )
    if world_size % len(nodes):
        raise RailwatchError(
            f"{counted(world_size, 'rank')} cannot be divided equally among {len(nodes):,} nodes: "
            "check the node list"
        )
    per_node = world_size // len(nodes)
    return {rank: nodes[rank // per_node] for rank in ranks}
