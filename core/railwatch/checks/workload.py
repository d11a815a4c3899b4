"""Reads the state of a workload from Kubernetes' objects: where it runs, and what keeps it from running.

Most symptoms also appear for a moment in a workload that goes on to run. So each has a time for which it must
last. None of them says anything about hardware.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct, field

from railwatch.util.text import clean

# The times are our choices. The kubelet tries a pull again after 10 s, so 20 s allow for one failure.
_PULL_S = 20.0
# Another controller may be about to make a Secret, a volume or a service account, or to free a GPU.
_SETTLE_S = 20.0
_PATIENCE_S = {
    "InvalidImageName": 0.0,
    "ErrImageNeverPull": 0.0,
    "ErrImagePull": _PULL_S,
    "ImagePullBackOff": _PULL_S,
    "ImageInspectError": _PULL_S,
    "RegistryUnavailable": _PULL_S,
    "SignatureValidationFailed": _PULL_S,
    "CreateContainerConfigError": _SETTLE_S,
    "CreateContainerError": _SETTLE_S,
    "RunContainerError": _SETTLE_S,
}
# Our choice: a rank may exit once or twice while it waits for its peers.
_RESTARTS_IN_A_CRASH_LOOP = 3
# A pod's status shows only ContainerCreating for these.
_STUCK_EVENTS = ("FailedMount", "FailedCreatePodSandBox")
# A Job's conditions, and those of JobSet and of Kubeflow's jobs.
_SUCCEEDED = ("Complete", "Completed", "Succeeded")
_FAILED = ("Failed", "FailureTarget")
_ACCELERATOR_RESOURCES = ("nvidia.com/", "amd.com/gpu", "google.com/tpu", "huawei.com/")
# These run nothing, and are not watched.
PASSIVE_KINDS = frozenset(
    {
        *("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ServiceAccount", "Namespace"),
        *("ConfigMap", "Secret", "PersistentVolume", "PersistentVolumeClaim", "ResourceClaimTemplate"),
        *("Service", "NetworkPolicy", "PodDisruptionBudget", "PriorityClass"),
    }
)


class _Reference(Struct):
    uid: str = ""


class _Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    owner_references: list[_Reference] = field(default_factory=list)
    deletion_timestamp: str | None = None


class _Condition(Struct):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _Cause(Struct, rename="camel"):
    reason: str = ""
    message: str = ""
    exit_code: int = 0

    def __str__(self) -> str:
        return _joined(self.reason, f"exit status {self.exit_code}" if self.exit_code else "", self.message)


class _State(Struct):
    waiting: _Cause | None = None
    terminated: _Cause | None = None


class _ContainerStatus(Struct, rename="camel"):
    name: str = ""
    restart_count: int = 0
    state: _State = field(default_factory=_State)
    last_state: _State = field(default_factory=_State)


class _Status(Struct, rename="camel"):
    phase: str = ""
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    conditions: list[_Condition] | None = None
    init_container_statuses: list[_ContainerStatus] = field(default_factory=list)
    container_statuses: list[_ContainerStatus] = field(default_factory=list)


class Object(Struct, rename="camel"):
    """What is read of a pod, of anything that makes pods, or of an event."""

    api_version: str = ""
    kind: str = ""
    metadata: _Metadata = field(default_factory=_Metadata)
    # Its shape depends on the kind.
    spec: dict[str, Any] = field(default_factory=dict)
    status: _Status = field(default_factory=_Status)
    involved_object: _Reference | None = None
    reason: str = ""
    message: str = ""

    @property
    def node(self) -> str:
        return str(self.spec.get("nodeName", "")) if self.kind == "Pod" else ""

    def condition(self, types: Collection[str], status: str = "True") -> _Condition | None:
        conditions = self.status.conditions or ()
        return next((each for each in conditions if each.type in types and each.status == status), None)


class Symptom(NamedTuple):
    # The same for as long as the symptom lasts, even if its text changes.
    key: str
    text: str
    patience_s: float
    # Kubernetes' name for the pod's node, if it has one.
    node: str = ""
    # Whether nothing more can come from any of the workload's pods.
    is_total: bool = False


class Workload(NamedTuple):
    symptoms: list[Symptom]
    # Kubernetes' names for the nodes that have its pods, and for those on which they hold accelerators.
    nodes: set[str]
    loaded_nodes: set[str]
    has_succeeded: bool
    # The nodes on which each of its pods has failed.
    failed_nodes: set[str]
    # Its pods' uids.
    pods: set[str]


class Listing:
    """One look at the workloads' namespaces, which also hold other people's objects."""

    def __init__(self, objects: Iterable[Object]) -> None:
        self._by_name: dict[tuple[str, str, str], Object] = {}
        self._children: dict[str, list[Object]] = defaultdict(list)
        self._events: dict[str, list[Object]] = defaultdict(list)
        # The nodes on which a pod is shutting down, as one of the last round may be.
        self._being_freed: set[str] = set()
        for each in objects:
            if each.involved_object:
                self._events[each.involved_object.uid].append(each)
                continue
            self._by_name[_name_of(each)] = each
            for owner in each.metadata.owner_references:
                self._children[owner.uid].append(each)
            if each.metadata.deletion_timestamp:
                self._being_freed.add(each.node)

    def workload(self, created: Collection[Object], nodes: Collection[str]) -> Workload:
        """Of the objects that one launch `created`, for the `nodes` that Kubernetes has under these names."""
        roots = [self._by_name[name] for name in map(_name_of, created) if name in self._by_name]
        family = {each.metadata.uid: each for each in roots}
        pending = list(roots)
        while pending:
            for child in self._children[pending.pop().metadata.uid]:
                if child.metadata.uid not in family:
                    family[child.metadata.uid] = child
                    pending.append(child)
        pods = [each for each in family.values() if each.kind == "Pod"]
        symptoms = [symptom for root in roots for symptom in _failure(root, pods, len(created) == 1)]
        for each in family.values():
            if each.kind != "Pod":
                symptoms += self._refused_pods(each)
            elif not each.metadata.deletion_timestamp:
                symptoms += (*self._waiting(each, nodes), *_container_symptoms(each))
        succeeded = [each for each in roots if each.condition(_SUCCEEDED) or each.status.phase == "Succeeded"]
        nodes_with_pods = {pod.node for pod in pods if pod.node}
        return Workload(
            symptoms,
            nodes_with_pods,
            {pod.node for pod in pods if pod.node and _holds_accelerators(pod)},
            0 < len(succeeded) == len(created),
            nodes_with_pods - {pod.node for pod in pods if pod.status.phase != "Failed"},
            {pod.metadata.uid for pod in pods},
        )

    def have_ended(self, pods: Collection[str]) -> bool:
        """Whether nothing runs any more in the pods that have these uids."""
        listed = (each for each in self._by_name.values() if each.metadata.uid in pods)
        return all(pod.status.phase in ("Succeeded", "Failed") for pod in listed)

    def _refused_pods(self, owner: Object) -> Iterator[Symptom]:
        """A quota, or an admission policy, leaves no pod to look at."""
        uid = owner.metadata.uid
        refusals = [event for event in self._events[uid] if event.reason == "FailedCreate"]
        if refusals and not self._children[uid]:
            text = _joined(f"{_title(owner)} cannot create pods", refusals[-1].reason, refusals[-1].message)
            yield Symptom(uid, text, _SETTLE_S)

    def _waiting(self, pod: Object, nodes: Collection[str]) -> Iterator[Symptom]:
        uid = pod.metadata.uid
        unscheduled = pod.condition(["PodScheduled"], "False")
        will_get_room = pod.status.nominated_node_name or not self._being_freed.isdisjoint(nodes)
        if unscheduled and unscheduled.reason == "Unschedulable" and not will_get_room:
            text = _joined(f"{_title(pod)} cannot start", unscheduled.reason, unscheduled.message)
            yield Symptom(f"{uid}/scheduling", text, _SETTLE_S)
        events = self._events[uid]
        stuck = [event for event in events if event.reason in _STUCK_EVENTS]
        # An event outlives its cause. A pod that has reached its image has its volumes and its network.
        got_further = any(event.reason in ("Pulling", "Pulled") for event in events)
        if stuck and pod.status.phase == "Pending" and not got_further:
            text = _joined(f"{_title(pod)} cannot start", stuck[-1].reason, stuck[-1].message)
            yield Symptom(f"{uid}/sandbox", text, _SETTLE_S, pod.node)


def _container_symptoms(pod: Object) -> Iterator[Symptom]:
    for container in _containers(pod):
        key = f"{pod.metadata.uid}/{container.name}"
        waiting = container.state.waiting
        if waiting and waiting.reason in _PATIENCE_S:
            yield Symptom(
                key, f"{_title(pod)} cannot start: {waiting}", _PATIENCE_S[waiting.reason], pod.node
            )
        elif waiting and waiting.reason == "CrashLoopBackOff":
            last = container.last_state.terminated
            # A container that is restarted after it succeeds, as in a DaemonSet, has not crashed.
            if last and last.exit_code and container.restart_count >= _RESTARTS_IN_A_CRASH_LOOP:
                text = f"{_title(pod)} is in CrashLoopBackOff: container {container.name}: {last}"
                yield Symptom(key, text, 0.0, pod.node)


def _failure(root: Object, pods: Collection[Object], is_alone: bool) -> Iterator[Symptom]:
    """A Job's pod that fails is left to the Job, which may try again."""
    if failed := root.condition(_FAILED):
        exits = (f"{_title(pod)}: {cause}" for pod in pods if (cause := _why_failed(pod)))
        text = _joined(f"{_title(root)} failed", failed.reason, failed.message)
        if detail := next(exits, ""):
            text += f" ({detail})"
        yield Symptom(root.metadata.uid, text, 0.0, is_total=is_alone)
    elif root.kind == "Pod" and root.status.phase == "Failed":
        yield Symptom(root.metadata.uid, _joined(f"{_title(root)} failed", _why_failed(root)), 0.0, root.node)


def _why_failed(pod: Object) -> str:
    ends = (container.state.terminated for container in _containers(pod))
    exits = (str(end) for end in ends if end and end.exit_code)
    return _joined(pod.status.reason, pod.status.message) or next(exits, "")


def _containers(pod: Object) -> list[_ContainerStatus]:
    return pod.status.init_container_statuses + pod.status.container_statuses


def _holds_accelerators(pod: Object) -> bool:
    limits = (each.get("resources", {}).get("limits", {}) for each in pod.spec.get("containers", ()))
    return any(
        name.startswith(_ACCELERATOR_RESOURCES) and count != "0"
        for own in limits
        for name, count in own.items()
    )


def _name_of(each: Object) -> tuple[str, str, str]:
    return each.metadata.namespace, each.kind, each.metadata.name


def _title(each: Object) -> str:
    return f"{each.kind} {each.metadata.name}"


def _joined(*parts: str) -> str:
    return ": ".join(clean(part.strip(), 400) for part in parts if part)
