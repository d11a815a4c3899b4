"""Which nodes and jobs a fault of a job, such as a stall, is about."""

from collections.abc import Iterable, Mapping, Sequence

from railwatch.faults import job_rules
from railwatch.faults.model import Fault
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.job_pods import spared_by
from railwatch.fleet.node import Node


def nodes_of_job(
    job_id: str, scheduled: Mapping[str, Sequence[str]], nodes: Mapping[str, Node]
) -> frozenset[str]:
    """Without a scheduler, they are those that report the job."""
    if scheduled:
        return frozenset(scheduled.get(job_id, ()))
    return frozenset(
        name for name, node in nodes.items() if any(each.id == job_id for each in node.status.job_progress)
    )


def without_bystanders(
    faults: Sequence[Fault], node: Node, jobs: Sequence[ScheduledJob]
) -> Sequence[ScheduledJob]:
    """Of a node's jobs, all but those that are known to hold none of the faults' accelerators."""
    spared = spared_by(faults, node)
    return [job for job in jobs if job.id not in spared] if spared else jobs


def concerned(fault: Fault | None, jobs: Iterable[ScheduledJob]) -> list[ScheduledJob]:
    """Of the jobs on a fault's nodes. One job's stall does not affect those that share its nodes."""
    job_id = job_rules.job_of(fault) if fault else None
    return [job for job in dict.fromkeys(jobs) if job_id in (None, job.id)]
