"""The pods that reserve nodes for a probe.

Each asks for all of one node's accelerators, at a priority below any job's. So Kubernetes' scheduler settles
a race with a job, and a job that needs the node preempts the probe. A pod's deadline cannot be extended, so
it watches one of its own annotations, and exits when that has not changed for RESERVED_S.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from railwatch.config import KubernetesConfig
from railwatch.schedulers.base import RESERVED_S
from railwatch.schedulers.kubernetes.objects import NODE_ANNOTATION, RUN_ANNOTATION, PodObject, condition
from railwatch.util.text import clean

RENEWAL_ANNOTATION = "railwatch/renewed"
# A preempted pod holds the accelerators for this long, and the monitor stops the probe meanwhile.
GRACE_S = 10
_STEP_S = 5
# As process 1, the shell ignores SIGTERM, and so uses all of its grace period.
_SCRIPT = f"""\
left={RESERVED_S}; seen=$(cat /reservation/renewed)
while [ "$left" -gt 0 ]; do
  sleep {_STEP_S}; left=$((left - {_STEP_S})); now=$(cat /reservation/renewed)
  if [ "$now" != "$seen" ]; then seen=$now; left={RESERVED_S}; fi
done
"""
_NOBODY = 65534


class Placeholder(NamedTuple):
    name: str
    run_id: str
    node: str
    is_bound: bool
    is_being_deleted: bool
    has_ended: bool
    # Why it has no node, or was refused by its node, in Kubernetes' words.
    trouble: str

    @property
    def is_active(self) -> bool:
        return not (self.is_being_deleted or self.has_ended)


def read_placeholder(pod: PodObject) -> Placeholder | None:
    annotations = pod.metadata.annotations
    if not annotations.run_id:
        return None
    return Placeholder(
        name=pod.metadata.name,
        run_id=annotations.run_id,
        node=annotations.reserved_node,
        is_bound=bool(pod.spec.node_name),
        is_being_deleted=bool(pod.metadata.deletion_timestamp),
        has_ended=pod.status.phase in ("Succeeded", "Failed"),
        trouble=clean(pod.status.reason or condition(pod.status.conditions, "PodScheduled").message, 150),
    )


def manifest(
    config: KubernetesConfig, run_id: str, node: str, accelerators: Mapping[str, str]
) -> dict[str, Any]:
    """It fits Pod Security's `restricted` level. `nodeName` would bypass the scheduler, so it is not set."""
    on_the_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    renewal = {"path": "renewed", "fieldRef": {"fieldPath": f"metadata.annotations['{RENEWAL_ANNOTATION}']"}}
    container = {
        "name": "placeholder",
        "image": config.probe_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", _SCRIPT],
        "resources": {"limits": dict(accelerators)},
        "volumeMounts": [{"name": "reservation", "mountPath": "/reservation"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "probe-",
            "namespace": config.probe_namespace,
            "annotations": {RUN_ANNOTATION: run_id, NODE_ANNOTATION: node, RENEWAL_ANNOTATION: "0"},
        },
        "spec": {
            "containers": [container],
            "volumes": [{"name": "reservation", "downwardAPI": {"items": [renewal]}}],
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_the_node]}
                }
            },
            "tolerations": [{"operator": "Exists"}],
            "priorityClassName": config.probe_priority_class,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_S,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }
