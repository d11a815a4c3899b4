"""A node at one moment, as its agent sees it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from railwatch.faults.model import Fault, Health, Notice
from railwatch.faults.parts import Part
from railwatch.node.corrected_errors import DayCount
from railwatch.node.job_registry import Registration
from railwatch.readings import Device, Function, Mount, Neighbor, SourceState


class Moment(NamedTuple):
    unix_s: float
    monotonic_s: float


class DeviceView(NamedTuple):
    device: Device
    health: Health
    note: str
    rail: int | None
    # Its readings are old, and must not be shown as current.
    stale: bool
    link_losses_ago_s: tuple[float, ...] = ()
    source: str = ""
    neighbors: Sequence[Neighbor] = ()


class SourceView(NamedTuple):
    name: str
    state: SourceState
    detail: str


class Dependency(NamedTuple):
    """A file server, site check, service or module. Its name is that in its faults' `sharing`."""

    name: str
    # Of a file server: how long ago all of its mounts last worked, and their points.
    worked_ago_s: float | None = None
    points: Sequence[str] = ()
    kind: str = ""
    # A MountState, CheckOutcome or ServiceState.
    state: str = ""


class Recovery(NamedTuple):
    """A fault with `sharing` that has cleared lately."""

    name: str
    began_ago_s: float


class Pod(NamedTuple):
    """A Kubernetes pod that holds accelerators."""

    id: str
    namespace: str
    name: str
    # By the label of each accelerator that it holds or has used, the container that was given it, or "".
    devices: Mapping[str, str] = {}
    # It holds others too, and which they are is not known.
    has_unmapped: bool = False
    # Its processes on the accelerators.
    pids: frozenset[int] = frozenset()


class PodListing(NamedTuple):
    """Empty outside Kubernetes."""

    pods: Sequence[Pod] = ()
    # Why a pod could hold an accelerator unseen.
    why_unknown: str = ""
    # A lesser problem.
    notice: str = ""
    # Those that held an accelerator in the last minutes. A fault can be judged after its pod has died of it.
    ended: Sequence[Pod] = ()


class NodeView(NamedTuple):
    health: Health
    faults: list[Fault]
    devices: list[DeviceView]
    sources: list[SourceView]
    versions: dict[str, str]
    # The ids of the registered jobs that hold a device.
    jobs: list[str]
    maintenance: Notice | None
    functions: list[Function]
    mounts: Sequence[Mount] = ()
    dependencies: Sequence[Dependency] = ()
    recoveries: Sequence[Recovery] = ()
    registrations: Sequence[Registration] = ()
    corrected_errors: Sequence[DayCount] = ()
    drives: Mapping[str, Part] = {}
    kubelet: PodListing = PodListing()
