"""What collectors hand to the rules. The vendor child imports this, so it stays light."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    GPU = "gpu"
    NPU = "npu"
    RDMA = "rdma"
    ETHERNET = "ethernet"
    HOST = "host"


ACCELERATORS = (Kind.GPU, Kind.NPU)


class SourceState(StrEnum):
    OK = "ok"
    ABSENT = "absent"
    FAILED = "failed"
    STALE = "stale"


class TroubleKind(StrEnum):
    LOST = "lost"
    NEEDS_RESET = "needs-reset"
    UNREADABLE = "unreadable"
    FORBIDDEN = "forbidden"
    STALLED = "stalled"
    CRASHED = "crashed"


class Trouble(Struct):
    """Why a whole device, or its driver, gave no readings."""

    kind: TroubleKind
    detail: str
    # From the first attempt that met it to the latest, so that waiting alone never lengthens it.
    lasted_s: float = 0.0
    persistent: bool = False


class Process(Struct):
    pid: int
    name: str
    memory_bytes: int | None


class Device(Struct, omit_defaults=True):
    """One device at one moment. A reading's name is in just one of values, unsupported and failed."""

    # The PCI address, with a suffix where several devices share one; the label if there is none.
    key: str
    label: str
    kind: Kind
    pci: str = ""
    info: dict[str, str] = {}
    values: dict[str, float] = {}
    unsupported: list[str] = []
    failed: dict[str, str] = {}
    processes: list[Process] = []
    # A port's logical and physical state, in lower case; empty if they could not be read.
    state: str = ""
    physical_state: str = ""
    # The vendor's active error codes, with its text for each.
    codes: dict[str, str] = {}
    trouble: Trouble | None = None


class Sample(Struct, omit_defaults=True):
    state: SourceState = SourceState.OK
    detail: str = ""
    devices: list[Device] = []
    versions: dict[str, str] = {}
    trouble: Trouble | None = None


def pci_address(domain: int, bus: int, device: int, function: int = 0) -> str:
    """As sysfs spells it. NVML, DCMI and the kernel log each have their own way."""
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"
