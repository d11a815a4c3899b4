"""Finds a job's ranks in the fleet, and reports the present state of their hardware.

The fleet's modules are imported only where they are used. They are slow to import, and a profile is often
read without a cluster.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from msgspec.structs import replace

from railwatch.jobs import places
from railwatch.jobs.places import RankLocation, RankPlace
from railwatch.util.names import place_name

if TYPE_CHECKING:
    from railwatch.fleet.annotations import ScheduledJob
    from railwatch.fleet.node import Node
    from railwatch.fleet.snapshot import Snapshot
    from railwatch.jobs.profiles.summary import FindingDocument, ProfileSummary

_F = TypeVar("_F", bound="FindingDocument")
# Both are our choice: the live view locates every finding twice a second, whatever the job's size.
_RANKS_LOCATED_PER_FINDING = 4
_PEERS_SAMPLED = 16


class Hints(NamedTuple):
    """What the user says about where the ranks ran."""

    nodes: str | None = None
    rank_table: Path | None = None
    job_id: str | None = None


def running_job(snapshot: "Snapshot", job_id: str) -> "tuple[ScheduledJob, list[Node]]":
    from railwatch.fleet.annotations import ScheduledJob
    from railwatch.fleet.job_faults import nodes_of_job
    from railwatch.jobs import suspects

    jobs = suspects.running(map(snapshot.node, snapshot.names))
    # The agents see a scheduler's jobs even if the monitor does not follow it.
    is_listed = bool(snapshot.scheduler) or any(job.id == job_id for job in jobs)
    if not is_listed and (names := nodes_of_job(job_id, {}, snapshot.nodes)):
        return ScheduledJob(job_id), [snapshot.node(name) for name in snapshot.names if name in names]
    return suspects.find(jobs, job_id)


def place(
    recorded: Mapping[int, RankPlace], world_size: int | None, hints: Hints, snapshot: "Snapshot | None"
) -> dict[int, RankPlace]:
    """The node and device of each rank. `recorded` has the host and device that each rank knew of."""
    nodes: Sequence[str] = ()
    if hints.nodes:
        from railwatch.util import hostlist

        nodes = hostlist.nodes(hints.nodes)
    elif hints.job_id and snapshot:
        _, running_on = running_job(snapshot, hints.job_id)
        nodes = [node.name for node in running_on]
    table = {}
    if hints.rank_table:
        from railwatch.devices.ascend import rank_table

        for rank, names, device in rank_table.ranks(hints.rank_table):
            table[rank] = RankPlace(names, f"npu{device}")
    return places.assign(recorded, world_size, nodes, table)


def labels(placed: Mapping[int, RankPlace], snapshot: "Snapshot | None") -> dict[int, str]:
    known = snapshot.nodes if snapshot else {}
    return {rank: place_name(place.node(known), place.device) for rank, place in placed.items()}


def location(
    rank: int, placed: Mapping[int, RankPlace], snapshot: "Snapshot | None", why_no_snapshot: str
) -> RankLocation:
    """Where the rank ran, and how that hardware now compares with a sample of the job's other nodes."""
    place = placed.get(rank, RankPlace())
    name = place.node(snapshot.nodes if snapshot else ()) or None
    device = place.device or None
    if not snapshot:
        return RankLocation(rank, name, device, None, why_no_snapshot)
    if name is None or name not in snapshot.nodes:
        return RankLocation(rank, name, device, None, "the fleet has no node of that name")
    from railwatch.jobs import suspects

    sample = list(placed.values())[:: max(1, len(placed) // _PEERS_SAMPLED)]
    peers = map(snapshot.node, {each.node(snapshot.nodes) for each in sample} - {name})
    return RankLocation(
        rank, name, device, suspects.hardware_of(snapshot.node(name), place.device, peers), None
    )


def ranks_to_locate(finding: "FindingDocument") -> tuple[int, ...]:
    """None, if the finding does not point to hardware."""
    return finding.ranks[:_RANKS_LOCATED_PER_FINDING] if finding.cause else ()


def with_locations(
    summary: "ProfileSummary",
    placed: Mapping[int, RankPlace],
    snapshot: "Snapshot | None",
    why_no_snapshot: str,
) -> "ProfileSummary":
    """A copy of the summary in which each finding has its `places`."""

    def located(finding: _F) -> _F:
        ranks = ranks_to_locate(finding)
        return replace(finding, places=[location(rank, placed, snapshot, why_no_snapshot) for rank in ranks])

    return replace(
        summary,
        findings=[located(each) for each in summary.findings],
        slow_ranks=[located(each) for each in summary.slow_ranks],
    )
