"""What a pod is to Railwatch: which job it belongs to, and how it ended."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers.kubernetes.objects import Metadata, PodObject, accelerators_in, condition, unix_s
from railwatch.util.names import namespaced_id
from railwatch.util.text import clean

COMPLETED = "completed"
CANCELLED = "cancelled"
# The labels that together name a pod's job, for each kind of owner. The first kind that fits wins, since the
# pods of a JobSet, and the launcher of an MPIJob, also have a Job's label.
_OWNER_LABELS = (
    ("jobset.sigs.k8s.io/jobset-name",),
    ("training.kubeflow.org/job-name",),
    ("leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"),
    ("ray.io/cluster",),
    ("volcano.sh/job-name",),
    ("kueue.x-k8s.io/pod-group-name",),
    ("batch.kubernetes.io/job-name",),
)
# A user can write a limit with more digits than `int` accepts.
_COUNT = re.compile(r"[0-9]{1,6}")
_QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "volcano.sh/queue-name")
# By the reason in a pod's DisruptionTarget condition. A taint or a vanished node may be anyone's doing, so
# those are plain failures: only a fault of the node makes them the hardware's.
_DISRUPTIONS = {"PreemptionByScheduler": "preempted", "EvictionByEvictionAPI": CANCELLED}


class Pod(NamedTuple):
    """A pod that has been given a node."""

    job: ScheduledJob
    namespace: str
    name: str
    uid: str
    node: str
    # It may have a claim for devices whose number the pod does not show.
    uses_accelerators: bool
    accelerators: int
    started_unix_s: float
    # Both are empty while it runs. The ending is a word for the state of a job.
    ended_unix_s: float
    ending: str


def read_pod(pod: PodObject, resources: Sequence[str], now_unix_s: float) -> Pod | None:
    """None if it has no node yet, or can be part of no job. `resources` has the accelerators' patterns."""
    metadata = pod.metadata
    owner = _owner(metadata)
    held = [accelerators_in(each.resources.limits, resources) for each in pod.spec.containers]
    # A daemon's claim is for a NIC or the like, and would keep its node busy for good.
    is_daemon = any(each.kind == "DaemonSet" for each in metadata.owner_references)
    uses_accelerators = (
        any(held)
        or (bool(pod.spec.resource_claims) and not is_daemon)
        or any(accelerators_in(each.resources.limits, resources) for each in pod.spec.init_containers)
    )
    if not pod.spec.node_name or not (owner or uses_accelerators):
        return None
    # The replicas of a Deployment or the like are independent, so each is a job of its own.
    name = owner or metadata.name
    queue = next(filter(None, map(metadata.labels.get, _QUEUE_LABELS)), "")
    scheduled = condition(pod.status.conditions, "PodScheduled").last_transition_time
    started_unix_s = unix_s(scheduled or metadata.creation_timestamp) or now_unix_s
    ending = _ending(pod)
    return Pod(
        job=ScheduledJob(
            namespaced_id(metadata.namespace, name), clean(name, 100), metadata.namespace, queue
        ),
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        node=pod.spec.node_name,
        uses_accelerators=uses_accelerators,
        accelerators=sum(int(count) for each in held for count in each.values() if _COUNT.fullmatch(count)),
        started_unix_s=started_unix_s,
        ended_unix_s=max(started_unix_s, min(_ended_unix_s(pod) or now_unix_s, now_unix_s))
        if ending
        else 0.0,
        ending=ending,
    )


def _owner(metadata: Metadata) -> str:
    for keys in _OWNER_LABELS:
        if metadata.labels.get(keys[0]):
            return "-".join(filter(None, map(metadata.labels.get, keys)))
    # Volcano also makes up a group for each pod of a plain Job, so this comes last.
    return metadata.annotations.volcano_group


def _ending(pod: PodObject) -> str:
    """A pod that is being deleted still holds its devices, until its phase says otherwise."""
    status = pod.status
    if status.phase not in ("Succeeded", "Failed"):
        return ""
    disruption = condition(status.conditions, "DisruptionTarget")
    if disruption.status == "True":
        return _DISRUPTIONS.get(disruption.reason, "failed")
    if status.phase == "Succeeded":
        # A program that is told to stop may exit with 0.
        return CANCELLED if pod.metadata.deletion_timestamp else COMPLETED
    if status.reason == "DeadlineExceeded":
        return "timeout"
    containers = (*status.container_statuses, *status.init_container_statuses)
    if any(each.state.terminated and each.state.terminated.reason == "OOMKilled" for each in containers):
        return "out_of_memory"
    return CANCELLED if pod.metadata.deletion_timestamp else "failed"


def _ended_unix_s(pod: PodObject) -> float:
    """A pod that the kubelet refused, or whose node vanished, has no container that ended."""
    status = pod.status
    ends = (each.state.terminated for each in (*status.container_statuses, *status.init_container_statuses))
    finished_unix_s = max((unix_s(end.finished_at) for end in ends if end), default=0.0)
    return finished_unix_s or max(
        (unix_s(each.last_transition_time) for each in status.conditions), default=0.0
    )
