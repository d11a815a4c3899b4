"""The node condition and the Events that the monitor publishes in Kubernetes."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from railwatch.faults.model import Fault, Health
from railwatch.fleet.node import Contact, Node
from railwatch.incidents.tracker import Incident
from railwatch.schedulers.base import NodeState
from railwatch.schedulers.kubernetes.objects import CONDITION, TAINT, Condition, unix_s
from railwatch.util.text import clean
from railwatch.wire.faults import timestamp

UNKNOWN = Condition(
    CONDITION, "Unknown", "HealthUnknown", "Railwatch cannot tell whether the node is healthy"
)
_MAX_JOBS_NAMED = 3


class NodeEvent(NamedTuple):
    node: str
    # It tells this event from the node's others, also after a restart.
    identity: str
    reason: str
    message: str


def condition_of(node: Node, fault: Fault | None, is_broker_down: bool) -> Condition | None:
    """`fault` is the one for which the node should be drained. None leaves the condition as it is.

    Other tools reboot or replace a node for a condition. So it is true only on the evidence that a drain
    needs, and not for a cause that many nodes share.
    """
    if fault and not fault.simulated:
        return Condition(CONDITION, "True", _reason(fault.code), _message(fault))
    if node.contact is Contact.UNCONFIRMED and not is_broker_down:
        return None
    if node.health is Health.UNKNOWN:
        return UNKNOWN
    if node.health is Health.HEALTHY:
        return Condition(CONDITION, "False", "Healthy", "The node is healthy")
    message = f"The node has a fault that calls for no drain now: see `railwatch faults list {node.name}`"
    return Condition(CONDITION, "False", "NoDrainNeeded", message)


def condition_patch(wanted: Condition, present: Condition, now_unix_s: float) -> dict[str, str] | None:
    """None if the node has it already."""
    if (wanted.status, wanted.reason, wanted.message) == (present.status, present.reason, present.message):
        return None
    since_unix_s = unix_s(present.last_transition_time) if wanted.status == present.status else 0.0
    return {
        "type": wanted.type,
        "status": wanted.status,
        "reason": wanted.reason,
        "message": wanted.message,
        "lastHeartbeatTime": timestamp(now_unix_s),
        "lastTransitionTime": timestamp(since_unix_s or now_unix_s),
    }


def events_of(incidents: Iterable[Incident], states: Mapping[str, NodeState]) -> list[NodeEvent]:
    """One for each node's own incident and each new lead fault of it, and one for each of our taints."""
    events = []
    for incident in incidents:
        fault = incident.lead
        if fault.node in states and not fault.simulated:
            message = _message(fault)
            if incident.jobs:
                message += f" Affected jobs: {', '.join(job.id for job in incident.jobs[:_MAX_JOBS_NAMED])}"
            identity = f"{incident.id} {fault.id} {fault.severity}"
            events.append(NodeEvent(fault.node, identity, _reason(fault.code), message))
    for name, state in states.items():
        if state.ours and state.reason_unix_s:
            message = f"The taint {TAINT} keeps new pods off the node ({state.reason})"
            events.append(NodeEvent(name, f"taint {state.reason_unix_s}", "RailwatchTainted", message))
    return events


def event_manifest(event: NodeEvent, now_unix_s: float) -> dict[str, Any]:
    digest = hashlib.sha256(event.identity.encode()).hexdigest()[:16]
    return {
        # A node has no namespace, and Kubernetes keeps its Events in this one.
        "metadata": {"name": f"{event.node}.railwatch-{digest}", "namespace": "default"},
        # The kubelet gives the name as the uid, and `kubectl describe node` looks for that.
        "involvedObject": {"kind": "Node", "name": event.node, "uid": event.node},
        "type": "Warning",
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "railwatch"},
        "firstTimestamp": timestamp(now_unix_s),
        "lastTimestamp": timestamp(now_unix_s),
        "count": 1,
    }


def _reason(code: str) -> str:
    """In Kubernetes' style: xid-79 is Xid79."""
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", code))


def _message(fault: Fault) -> str:
    place = f"{fault.device}: " if fault.device else ""
    return clean(f"{place}{fault.summary.rstrip('.')}. {fault.next_step}", 600)
