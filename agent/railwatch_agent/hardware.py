"""The hardware edge: all that the simulation replaces."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from railwatch.readings import Sample, SourceState


class Source(Protocol):
    async def sample(self) -> Sample:
        """Never blocks the loop and never raises. It may take long: the readings then go stale."""

    async def close(self) -> None: ...


class VendorSource(Source, Protocol):
    async def let_go(self) -> bool:
        """Close the vendor's library until the next sample. False if that cannot be done."""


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
    """The probe ran, and the hardware or the path failed it."""


OnProgress = Callable[[dict[str, Any]], None]


class Worker(Protocol):
    pid: int

    async def call(
        self, operation: str, arguments: dict[str, Any], on_progress: OnProgress | None = None
    ) -> dict[str, Any]:
        """Raises TaskFailed, or RailwatchError if the task cannot be tried at all."""

    def stop(self, complete: bool = False) -> None:
        """Ask the call in hand to return."""

    def renew(self) -> None: ...

    async def close(self) -> None: ...


class Launcher(Protocol):
    async def launch(self, program: str) -> Worker:
        """By the name of its module in `workers`."""

    async def why_not(self, library: str) -> str:
        """Why no worker could load it; empty if one could."""


@dataclass(frozen=True)
class Hardware:
    vendors: Mapping[str, VendorSource]
    # Those that hold nothing open which could block a reset.
    passive: Mapping[str, Source]
    kernel_log: KernelLog
    launcher: Launcher
    boot_id: str
    booted_monotonic_s: float
    on_bus: Callable[[str], bool | None]
    simulated: bool = False

    @property
    def sources(self) -> dict[str, Source]:
        return {**self.vendors, **self.passive}
