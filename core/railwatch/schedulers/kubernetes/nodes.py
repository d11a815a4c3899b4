"""Our copy of the cluster's nodes, and the state of each as the drain policy sees it.

A drain is a NoSchedule taint under our own key. Its value says whose drain it is, and an annotation has the
reason. A cordon is one flag that people and every tool share, so Railwatch never sets or clears it.
"""

from collections.abc import Set
from typing import NamedTuple

from railwatch.schedulers.base import TAG, NodeState
from railwatch.schedulers.kubernetes.objects import TAINT, NodeObject, Taint, condition, is_older, unix_s
from railwatch.topology.formats.kubernetes import is_topology_label
from railwatch.util.names import is_name
from railwatch.util.text import clean

# The taint's values.
FOR_A_FAULT = "fault"
BY_AN_OPERATOR = "operator"
_UPGRADE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
# From pkg/upgrade/consts.go of NVIDIA/k8s-operator-libs. In the states before these, jobs may run for days,
# and must still be watched.
_UPGRADE_UNDER_WAY = (
    "pod-deletion-required",
    "drain-required",
    "post-maintenance-required",
    "pod-restart-required",
    "validation-required",
)
# The cluster autoscaler's and Karpenter's.
_REMOVAL_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


class Usage(NamedTuple):
    """What jobs' pods hold of a node."""

    pods: int = 0
    accelerators: int = 0
    # A waiting pod has preempted others there.
    is_promised: bool = False


class NodeStore:
    """A node whose name is too long for Railwatch can have no agent, and is left out."""

    def __init__(self) -> None:
        self.objects: dict[str, NodeObject] = {}
        # It goes up when a node comes or goes, or one of its labels that we keep changes.
        self.labels_version = 0

    def put(self, node: NodeObject) -> None:
        metadata = node.metadata
        before = self.objects.get(metadata.name)
        if not is_name(metadata.name) or (before and is_older(metadata, before.metadata)):
            return
        metadata.labels = {
            key: value
            for key, value in metadata.labels.items()
            if key == _UPGRADE_LABEL or is_topology_label(key)
        }
        if not before or before.metadata.labels != metadata.labels:
            self.labels_version += 1
        self.objects[metadata.name] = node

    def remove(self, node: NodeObject) -> None:
        if self.objects.pop(node.metadata.name, None):
            self.labels_version += 1

    def replace_all(self, nodes: list[NodeObject]) -> None:
        """Versions are not compared, since they go back when etcd is restored from a backup."""
        self.objects = {}
        self.labels_version += 1
        for node in nodes:
            self.put(node)

    def upgrading(self) -> Set[str]:
        return {name for name, node in self.objects.items() if _is_upgrading(node)}


def own_taint(node: NodeObject) -> Taint | None:
    return next(
        (each for each in node.spec.taints if each.key == TAINT and each.effect == "NoSchedule"), None
    )


def state_of(node: NodeObject, usage: Usage) -> NodeState:
    taint = own_taint(node)
    is_cordoned = node.spec.unschedulable
    is_ready = condition(node.status.conditions, "Ready").status == "True"
    is_leaving = bool(node.metadata.deletion_timestamp) or any(
        each.key in _REMOVAL_TAINTS for each in node.spec.taints
    )
    is_upgrading = _is_upgrading(node)
    is_changing = is_leaving or is_upgrading
    is_closed = bool(taint) or is_cordoned
    is_out = is_closed or is_changing or not is_ready
    is_empty = is_closed and not usage.pods and not is_changing
    outages = (
        (is_leaving, "leaving"),
        (is_upgrading, "upgrading"),
        (not is_ready, "not-ready"),
        (is_cordoned, "cordoned"),
        (taint, "draining" if usage.pods else "drained"),
    )
    in_service = "planned" if usage.is_promised else "idle"
    word, *also = [word for applies, word in outages if applies] or [
        "allocated" if usage.pods else in_service
    ]
    return NodeState(
        word,
        reason=_reason(node, taint, is_out),
        reason_unix_s=unix_s(taint.time_added) if taint else 0.0,
        idle=word == "idle",
        planned=word == "planned",
        out=is_out,
        empty=is_empty,
        draining=is_closed and bool(usage.pods),
        down=not is_ready and not usage.pods,
        unreachable=word == "not-ready" and not is_closed,
        cordoned=is_cordoned,
        changing=is_changing,
        ours=bool(taint and taint.value == FOR_A_FAULT),
        can_resume=word == "drained",
        responds=is_ready,
        allocated_accelerators=usage.accelerators,
        also=tuple(also),
    )


def _is_upgrading(node: NodeObject) -> bool:
    return node.metadata.labels.get(_UPGRADE_LABEL) in _UPGRADE_UNDER_WAY


def _reason(node: NodeObject, taint: Taint | None, is_out: bool) -> str:
    """`kubectl taint` leaves the annotation as it is, so the taint decides whether the reason has our tag."""
    noted = clean(node.metadata.annotations.reason, 200)
    if not taint:
        return "" if is_out else noted
    if taint.value == FOR_A_FAULT:
        return TAG + (noted.removeprefix(TAG) or "the reason was removed")
    return noted.removeprefix(TAG) or "tainted by hand"
