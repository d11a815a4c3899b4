"""What collectors hand to the rules. The vendor child imports this, so it stays light."""

from enum import StrEnum

from msgspec import Struct


class Kind(StrEnum):
    GPU = "gpu"
    NPU = "npu"
    TPU = "tpu"
    RDMA = "rdma"
    ETHERNET = "ethernet"
    HOST = "host"


ACCELERATORS = (Kind.GPU, Kind.NPU, Kind.TPU)
# Our choice: below this utilization, an accelerator may be cool or slow only because it is idle.
BUSY_PERCENT = 50

# A port's counters of damage or loss. Those of congestion are not errors.
ERROR_COUNTERS = frozenset(
    f"{name}_total"
    for name in (
        "symbol_error",
        "link_downed",
        "link_error_recovery",
        "local_link_integrity_errors",
        "excessive_buffer_overrun_errors",
        "port_rcv_errors",
        "port_rcv_remote_physical_errors",
        "port_xmit_discards",
        "local_ack_timeout_err",
        "packet_seq_err",
        "out_of_sequence",
        "req_transport_retries_exceeded",
        "rx_errors",
        "tx_errors",
    )
)
CONGESTION_COUNTERS = frozenset(
    f"{name}_total"
    for name in ("port_xmit_wait", "out_of_buffer", "np_ecn_marked_roce_packets", "rp_cnp_handled")
)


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
    # The PCI bus shows the hardware, and its driver or library does not start.
    NO_DRIVER = "no-driver"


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
    # None if the process has gone, or cannot be seen.
    uid: int | None = None
    # Its owner's name, if the source has that too. Otherwise the agent looks it up.
    user: str = ""


# The one code of Ascend's that the collector acts on too.
RESET_FINISHED = "8C2FA009"


class Code(Struct):
    """One of a vendor's error codes."""

    text: str
    # From 0 (a notice) to 3 (critical), if the driver has graded this code by itself.
    severity: int | None = None
    # It was reported as one event, and not as a state that will end.
    once: bool = False
    # An event raised it and no poll lists it, so only another event can end it.
    unpolled: bool = False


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
    # The failed readings that are saturated counters.
    saturated: list[str] = []
    processes: list[Process] = []
    # A port's logical and physical state, in lower case; empty if they could not be read. A TPU may be idle.
    state: str = ""
    physical_state: str = ""
    codes: dict[str, Code] = {}
    # The codes that events have ended since the last sample.
    recovered: list[str] = []
    # GPUs of different nodes that have the same domain reach each other by NVLink.
    nvlink_domain: str = ""
    # The UUIDs of its MIG devices.
    partitions: list[str] = []
    trouble: Trouble | None = None


class Hop(Struct):
    """A PCIe link. Its best is the lower of what its two ends can do."""

    lower_end: str
    width: int
    best_width: int
    gt_per_s: float
    best_gt_per_s: float


class Function(Struct):
    """A PCI function of an accelerator, an RDMA adapter, or a switch between accelerators."""

    address: str
    # None for a switch, such as an NVSwitch.
    kind: Kind | None
    # Vendor and device id.
    model: str
    driver: str
    numa: int | None = None
    # The bridges between it and the processor, and the links. Both nearest first.
    bridges: list[str] = []
    hops: list[Hop] = []
    # AER totals, with those of the port that it is plugged into.
    values: dict[str, float] = {}
    # The source whose collector should list it, such as "nvidia" or "rdma".
    source: str = ""
    # It belongs to the adapter through which an HGX B200 or B300 board manages its NVSwitches.
    manages_nvswitches: bool = False


class Neighbor(Struct, frozen=True):
    """A switch's port, as LLDP describes it."""

    # The node's own interface that hears it.
    interface: str
    chassis: str
    # The switch's system name. It may be empty, or a default that other switches have too.
    name: str
    port: str
    # The rate of the node's port when it last heard the switch. Zero if that is not known.
    gbit_per_s: float = 0.0
    # The node's port has other cables too.
    is_bonded: bool = False


class Interface(Struct):
    name: str
    is_up: bool = False
    # What a VLAN or a bond is built on.
    lower: list[str] = []
    neighbors: list[Neighbor] = []


class MountState(StrEnum):
    # It has not been asked yet, its answer is late, or it is still being mounted after a boot.
    UNKNOWN = "unknown"
    ANSWERS = "answers"
    # It gives no answer, or only errors.
    HUNG = "hung"
    MISSING = "missing"


class Expectation(StrEnum):
    """When a file system that is not mounted is missing."""

    ALWAYS = "always"
    ONCE_MOUNTED = "once-mounted"
    # Nothing lists it, so only if the node has had it for long.
    LEARNED = "learned"
    # It comes and goes, as an automount does.
    NEVER = "never"


class Mount(Struct, omit_defaults=True):
    """A file system that the node has, or should have."""

    point: str
    fs_type: str
    # The file server's name, or a parallel file system's identity. Empty for a local file system.
    server: str = ""
    state: MountState = MountState.UNKNOWN
    # As `mount` shows it, such as "nfs1:/home" or "/dev/sda1".
    source: str = ""
    expectation: Expectation = Expectation.LEARNED
    # How often it is asked, and how long ago the latest probe that it answered was started.
    interval_s: float = 0.0
    answered_ago_s: float | None = None
    # What it gives in place of an answer, and from the first probe that met this to the latest.
    problem: str = ""
    problem_s: float = 0.0
    # The rest is of a local file system. This is the kernel's name for its block device.
    device: str = ""
    is_read_only: bool = False
    # None if nothing says so either way.
    is_meant_writable: bool | None = None
    # What shows that it has stopped itself after an error.
    stopped: str = ""
    free_bytes: int = 0
    bytes_percent: float | None = None
    inodes_percent: float | None = None


class DriveKind(StrEnum):
    ARRAY = "array"
    NVME = "nvme"


class DriveState(StrEnum):
    UNKNOWN = "unknown"
    WORKS = "works"
    DEGRADED = "degraded"
    FAILED = "failed"


class Drive(Struct):
    """An md array or an NVMe controller."""

    name: str
    kind: DriveKind
    state: DriveState
    detail: str
    # Of a controller: its address, and its model, serial and firmware.
    pci: str = ""
    info: dict[str, str] = {}


class DriverEvent(Struct):
    """An error that the driver also writes to the kernel log, such as an Xid."""

    pci: str
    number: int


class CheckOutcome(StrEnum):
    # It has not run yet, or has not passed since a boot.
    PENDING = "pending"
    PASSED = "passed"
    # A Nagios plug-in's warning.
    WARNED = "warned"
    FAILED = "failed"
    # It could not be started, or says itself that it cannot tell.
    NO_VERDICT = "no-verdict"


class SiteCheck(Struct, frozen=True):
    """The latest result of a command from the site's config."""

    name: str
    severity: str
    # The longest time from one result to the next.
    period_s: float
    outcome: CheckOutcome = CheckOutcome.PENDING
    # How the run ended, such as "exit status 2", or why there is no result.
    ending: str = ""
    # As the command printed it. The middle of a long output is left out.
    output: str = ""
    # It ended by itself, so its output has its own account of the failure.
    has_exited: bool = False


class ServiceState(StrEnum):
    UNREAD = "unread"
    UNREADABLE = "unreadable"
    UP = "up"
    DOWN = "down"
    MASKED = "masked"
    # A unit that is not installed, or a module that is not loaded but may be built in.
    NOT_FOUND = "not-found"


class DependencyKind(StrEnum):
    FILE_SERVER = "file-server"
    SITE_CHECK = "site-check"
    SERVICE = "service"
    MODULE = "module"


class Service(Struct, frozen=True):
    """A systemd unit, or a kernel module."""

    name: str
    is_module: bool = False
    # False for a vendor's service that the config does not list.
    is_required: bool = True
    state: ServiceState = ServiceState.UNREAD
    detail: str = ""
    is_enabled: bool = False
    down_s: float = 0.0


class Sample(Struct, omit_defaults=True):
    state: SourceState = SourceState.OK
    detail: str = ""
    devices: list[Device] = []
    # Ports that are not read: the site ignores them, or they manage NVSwitches. They have no readings.
    ignored: list[Device] = []
    functions: list[Function] = []
    interfaces: list[Interface] = []
    # Those since the last sample.
    events: list[DriverEvent] = []
    mounts: list[Mount] = []
    drives: list[Drive] = []
    site_checks: list[SiteCheck] = []
    services: list[Service] = []
    versions: dict[str, str] = {}
    # For the log: the vendor's library that was loaded and, at the debug level, its slowest call.
    library: str = ""
    slowest_call: str = ""
    trouble: Trouble | None = None


def is_in_mig_mode(device: Device) -> bool:
    return bool(device.values.get("mig_enabled"))


def pci_address(domain: int, bus: int, device: int, function: int = 0) -> str:
    """As sysfs spells it. NVML, DCMI and the kernel log each have their own way."""
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"
