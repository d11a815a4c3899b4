"""Puts a profile's ranks on the fleet's nodes, and what is known of those beside its findings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from railwatch.jobs.profiles import places
from railwatch.jobs.profiles.places import Place

if TYPE_CHECKING:
    from railwatch.fleet.annotations import ScheduledJob
    from railwatch.fleet.node import Node
    from railwatch.fleet.snapshot import Snapshot
    from railwatch.jobs.traces.profile import Profile

Json = dict[str, Any]
_PLACES_TOLD, _PEERS_ASKED = 4, 16


class Hints(NamedTuple):
    """What a user says of where the ranks ran."""

    nodes: str | None = None
    rank_table: Path | None = None
    job_id: str | None = None


def running_job(snapshot: "Snapshot", job_id: str) -> "tuple[ScheduledJob, list[Node]]":
    from railwatch.jobs import suspects

    return suspects.find(suspects.running(map(snapshot.node, snapshot.names)), job_id)


def place(profile: "Profile", hints: Hints, snapshot: "Snapshot | None") -> dict[int, Place]:
    nodes: Sequence[str] = ()
    table = {}
    if hints.nodes:
        from railwatch.util import hostlist

        nodes = hostlist.nodes(hints.nodes)
    elif hints.job_id and snapshot:
        nodes = [node.name for node in running_job(snapshot, hints.job_id)[1]]
    if hints.rank_table:
        from railwatch.devices.ascend import rank_table

        table = {
            rank: Place(names, f"npu{device}") for rank, names, device in rank_table.ranks(hints.rank_table)
        }
    return places.of(profile.job, profile.layout, nodes, table)


def labels(placed: Mapping[int, Place], snapshot: "Snapshot | None") -> dict[int, str]:
    known = snapshot.nodes if snapshot else {}
    return {rank: "/".join(filter(None, (own.node(known), own.device))) for rank, own in placed.items()}


def suspected(summary: Json) -> list[int]:
    return [rank for each in summary["findings"] if each["cause"] for rank in each["ranks"][:_PLACES_TOLD]]


def join(summary: Json, placed: Mapping[int, Place], snapshot: "Snapshot | None", trouble: str) -> None:
    """`trouble` is why there is no snapshot."""

    def about(rank: int) -> Json:
        own = placed.get(rank)
        name = own and own.node(snapshot.nodes if snapshot else ())
        found = {"rank": rank, "node": name, "device": (own and own.device) or None, "fleet": None}
        if not (own and snapshot and name in snapshot.nodes):
            return found | {"unknown_because": "the fleet has no node of that name" if snapshot else trouble}
        from railwatch.jobs import suspects

        spread = list(placed.values())[:: max(1, len(placed) // _PEERS_ASKED)]
        peers = map(snapshot.node, {each.node(snapshot.nodes) for each in spread} - {name})
        fleet = suspects.beside(snapshot.node(str(name)), own.device, peers)
        return found | {"fleet": fleet, "unknown_because": None}

    for each in (*summary["findings"], *summary["slow_ranks"]):
        each["places"] = list(map(about, each["ranks"][:_PLACES_TOLD] if each["cause"] else ()))
