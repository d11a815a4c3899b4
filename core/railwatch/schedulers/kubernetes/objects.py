"""The fields that Railwatch reads of Kubernetes' nodes and pods.

Everything else is skipped while the JSON is decoded. That keeps a large cluster small in memory, and an odd
value in a field that we do not read cannot fail a whole list.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import Struct, field

from railwatch.util.names import fits_any

# Our names in the cluster. Sites' tolerations, alerts and scripts use them, so they never change.
TAINT = "railwatch/drained"
REASON_ANNOTATION = "railwatch/reason"
CONDITION = "RailwatchDrainNeeded"
RUN_ANNOTATION = "railwatch/run"
NODE_ANNOTATION = "railwatch/node"


class _Object(Struct, rename="camel"):
    pass


class Annotations(_Object):
    reason: str = field(name=REASON_ANNOTATION, default="")
    run_id: str = field(name=RUN_ANNOTATION, default="")
    reserved_node: str = field(name=NODE_ANNOTATION, default="")
    volcano_group: str = field(name="scheduling.k8s.io/group-name", default="")


class Owner(_Object):
    kind: str = ""


class Metadata(_Object):
    name: str
    namespace: str = ""
    uid: str = ""
    # lightkube's watch reads it under this name.
    resourceVersion: str = "0"
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    owner_references: list[Owner] = []
    labels: dict[str, str] = {}
    annotations: Annotations = field(default_factory=Annotations)


class Condition(_Object):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Taint(_Object, omit_defaults=True):
    """It has all of a taint's fields, since the list of taints is written back whole."""

    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None


class NodeSpec(_Object):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(_Object):
    allocatable: dict[str, str] = {}
    conditions: list[Condition] = []


class NodeObject(_Object):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Resources(_Object):
    # A request for an extended resource must equal its limit.
    limits: dict[str, str] = {}


class Container(_Object):
    resources: Resources = field(default_factory=Resources)


class PodSpec(_Object):
    node_name: str = ""
    containers: list[Container] = []
    init_containers: list[Container] = []
    resource_claims: list[_Object] = []


class Termination(_Object):
    reason: str = ""
    finished_at: datetime | None = None


class ContainerState(_Object):
    terminated: Termination | None = None


class ContainerStatus(_Object):
    state: ContainerState = field(default_factory=ContainerState)


class PodStatus(_Object):
    phase: str = ""
    reason: str = ""
    nominated_node_name: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class PodObject(_Object):
    metadata: Metadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


def condition(conditions: Iterable[Condition], kind: str) -> Condition:
    """An empty one if there is none."""
    return next((each for each in conditions if each.type == kind), Condition())


def unix_s(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0


def is_older(one: Metadata, other: Metadata) -> bool:
    """The answer to our own write can overtake the watch. Versions of one kind of object are integers."""
    return int(one.resourceVersion) < int(other.resourceVersion)


def accelerators_in(resources: Mapping[str, str], patterns: Sequence[str]) -> dict[str, str]:
    return {name: count for name, count in resources.items() if count != "0" and fits_any(name, *patterns)}
