"""The interfaces to a node's hardware. The simulation replaces these, and nothing else."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from railwatch.node.job_progress import ProcessScan
from railwatch.node.recent import Readings
from railwatch.node.view import PodListing
from railwatch.readings import Device, Sample, SourceState
from railwatch.v1 import probe_pb2 as pb


class SampleSource(Protocol):
    async def sample(self) -> Sample:
        """Never blocks the event loop and never raises. If it takes long, the readings become stale."""

    async def close(self) -> None: ...


class VendorSource(SampleSource, Protocol):
    async def let_go(self) -> bool:
        """Close the vendor's library until the next sample. False if that cannot be done."""


class ScheduledSource(SampleSource, Protocol):
    """It runs programs on its own schedule, which maintenance suspends."""

    def set_running(self, is_running: bool) -> None: ...

    async def let_go(self) -> bool:
        """Stop running, and wait for its programs to end. False if one does not."""


class LogLine(NamedTuple):
    message: str
    age_s: float
    # Where to resume, in this boot, so as to read only what follows the line.
    cursor: str


class LogState(NamedTuple):
    state: SourceState
    detail: str = ""


class LogGap(NamedTuple):
    """Records that the kernel overwrote between the cursor and the next line."""

    records: int


LogItem = LogLine | LogState | LogGap


class KernelLog(Protocol):
    def follow(self, cursor: str) -> AsyncIterator[LogItem]: ...

    def backlog(self) -> AsyncIterator[LogItem]: ...


class TaskFailed(Exception):
    """The task was tried, and failed. `source` says what that is evidence of."""

    def __init__(self, text: str, source: pb.ErrorSource.ValueType = pb.ERROR_SOURCE_UNSPECIFIED) -> None:
        super().__init__(text)
        self.source = source


OnProgress = Callable[[dict[str, Any]], None]


class Worker(Protocol):
    pid: int

    async def call(
        self, operation: str, arguments: dict[str, Any], on_progress: OnProgress | None = None
    ) -> dict[str, Any]:
        """Raises TaskFailed, or RailwatchError if the task cannot be tried at all."""

    def stop(self, complete: bool = False) -> None:
        """Ask the current call to return. `complete` means that every task of the round has finished."""

    def renew(self) -> None: ...

    async def close(self) -> None: ...


class Launcher(Protocol):
    async def launch(self, program: str) -> Worker:
        """`program` is the name of a module in `workers`."""

    async def why_not(self, library: str) -> str:
        """Why no worker can load the library; empty if one can. For a platform, why torch cannot start it."""


class EarlierRound(NamedTuple):
    monotonic_s: float
    readings: Readings


@dataclass(frozen=True)
class Hardware:
    """Everything that the agent reads or starts on a node."""

    vendors: Mapping[str, VendorSource]
    # The sources that keep nothing open which could block a device reset.
    passive: Mapping[str, SampleSource]
    kernel_log: KernelLog
    launcher: Launcher
    boot_id: str
    booted_monotonic_s: float
    on_bus: Callable[[str], bool | None]
    is_virtual_function: Callable[[str], bool] = lambda address: False
    simulated: bool = False
    # See `NodeSettings`.
    is_foreign: Callable[[str, str], bool] = lambda source, address: False
    # LLDP. It is not among the sources, since a node's health does not depend on it.
    neighbors: SampleSource | None = None
    scheduled: Mapping[str, ScheduledSource] = field(default_factory=dict)
    # By the group that owns them, one of the device files that the agent may not open.
    denied_device_files: Callable[[], dict[str, str]] = dict
    # The id of the Slurm job that a process is in, or "". It reads a file, so keep it off the loop.
    slurm_job_of: Callable[[int], str] = lambda pid: ""
    # The jobs' processes, given those of registered jobs. It reads files too.
    scan_jobs: Callable[[Mapping[int, str]], ProcessScan] = lambda registered: ProcessScan()
    # Under Kubernetes, the pods that hold the given accelerators. It waits for the kubelet.
    list_pods: Callable[[Sequence[Device]], PodListing] | None = None
    # Readings from before the agent started, oldest first, for plots only. Only the simulation has any.
    earlier_rounds: Sequence[EarlierRound] = ()

    @property
    def sources(self) -> dict[str, SampleSource]:
        return {**self.vendors, **self.passive, **self.scheduled}
