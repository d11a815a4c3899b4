"""Joins a node's pods, which are all that its agent knows, with the jobs that the monitor lists."""

from collections.abc import Collection, Iterable

from railwatch.faults.model import Fault
from railwatch.fleet.node import Node
from railwatch.util.names import KEPT_OF_A_LONG_ID
from railwatch.v1.node_pb2 import JobProgress, Pod
from railwatch.wire.enums import ACCELERATOR_KINDS


def _pod_ids(job_id: str, node: Node) -> Collection[str]:
    """Without the monitor, a pod is a job of its own."""
    return node.annotations.pods.get(job_id, (job_id,))


def pods_of(job_id: str, node: Node) -> list[Pod]:
    """Those on the node that hold accelerators."""
    ids = _pod_ids(job_id, node)
    return [pod for pod in node.status.pods if pod.id in ids]


def accelerators_of(job_id: str, node: Node) -> set[str] | None:
    """The labels of those that the job holds on the node. None unless all are known."""
    ids = _pod_ids(job_id, node)
    held: set[str] | None = None
    for pod_id, labels in node.accelerators_by_pod.items():
        if pod_id in ids:
            if labels is None:
                return None
            held = {*(held or ()), *labels}
    return held


def progress_of(job_id: str, node: Node) -> JobProgress | None:
    """Of all of the job's pods on the node together. None unless each is reported."""
    ids = {pod.id for pod in pods_of(job_id, node)}
    if not ids and job_id in node.annotations.pods:
        return None
    ids = ids or {job_id}
    own = [each for each in node.status.job_progress if each.id in ids]
    if len(own) < len(ids):
        return None
    if len(own) == 1:
        return own[0]
    latest = min(own, key=lambda each: each.still_s)
    return JobProgress(
        id=job_id,
        still_s=latest.still_s,
        has_moved=latest.has_moved,
        workers=min(sum(each.workers for each in own), 2**32 - 1),
        accelerators=sorted({label for each in own for label in each.accelerators}),
        is_coupled=any(each.is_coupled for each in own),
        stuck=[process for each in own for process in each.stuck],
        stopped=min(sum(each.stopped for each in own), 2**32 - 1),
    )


def bystanders(devices: Iterable[str], node: Node) -> set[str]:
    """The ids of the node's jobs that are known to hold none of the devices, which are all accelerators."""
    if not node.status.pods or not node.live:
        return set()
    labels = set(devices)
    if not labels or not labels <= {
        each.id for each in node.status.devices if each.kind in ACCELERATOR_KINDS
    }:
        return set()

    def may_hold(pod: Pod) -> bool:
        return pod.has_unmapped or not labels.isdisjoint(pod.accelerators)

    holders = {pod.id for pod in (*node.status.pods, *node.status.ended_pods) if may_hold(pod)}
    # A pod that has died of the fault has left its job's list. Controllers name a pod after its job.
    unlisted = holders.difference(*(holders & ids for ids in node.annotations.pods.values()))
    return {
        job.id
        for job in node.known_jobs
        if pods_of(job.id, node)
        and holders.isdisjoint(_pod_ids(job.id, node))
        and not any(key.startswith(f"{job.id}-"[:KEPT_OF_A_LONG_ID]) for key in unlisted)
    }


def spared_by(faults: Iterable[Fault], node: Node) -> set[str]:
    """The ids of the node's jobs that none of the faults affects."""
    return bystanders((fault.device if fault.node == node.name else "" for fault in faults), node)
