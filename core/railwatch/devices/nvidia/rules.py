"""The rules that NVML's readings can raise. `checks.py` decides when."""

from msgspec.structs import replace

from railwatch.devices.nvidia import xid_table
from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Rule
from railwatch.util.units import HOUR_S, MINUTE_S

_RESET = "Drain the node, then reset the GPU or reboot."
CHECK_COOLING = "Check the GPU's cooling and power cables."
CHECK_POWER = "Check its power supplies and feeds: the GPUs are not the cause."
_SERVICE = "Drain the node and have the GPU replaced. `railwatch evidence` saves what the vendor asks for."
_IDLE_RESET = "Running work is safe. Reset the GPU, or reboot, when it is next idle."


def _state(
    code: str, severity: Severity, action: Action, summary: str, next_step: str, recovery: str
) -> Rule:
    return Rule(code, severity, action, summary, next_step, Clearing.RECOVERY, recovery=recovery)


RECOVERY_ACTION = replace(
    _state(
        "recovery-action",
        Severity.CRITICAL,
        Action.RESET_DEVICE,
        "The driver asks for a recovery action",
        _RESET,
        "the driver no longer asks for it",
    ),
    may_ease=True,
    symptom_of=("xid-",),
    when="NVML's field 230 is not zero. The severity and action are those that the driver asks for",
)
UNCORRECTED = Rule(
    "ecc-uncorrected",
    Severity.CRITICAL,
    Action.RESET_DEVICE,
    "An uncorrectable memory error",
    _RESET,
    Clearing.RESET,
    symptom_of=xid_table.MEMORY_CODES,
    when="the count since the driver loaded rises, and no Xid says more",
)
UNCORRECTED_EARLIER = replace(
    _state(
        "ecc-uncorrected-earlier",
        Severity.WARNING,
        Action.RESET_DEVICE,
        "The GPU has had uncorrectable memory errors since the driver loaded",
        _IDLE_RESET,
        "a reset has zeroed the count",
    ),
    symptom_of=(*xid_table.MEMORY_CODES, "ecc-uncorrected", "remap-pending", "remap-failed"),
)
REMAP_PENDING = replace(
    _state(
        "remap-pending",
        Severity.WARNING,
        Action.RESET_DEVICE,
        "Bad memory is waiting to be remapped or retired",
        _IDLE_RESET,
        "a reset has applied it",
    ),
    symptom_of=(*xid_table.MEMORY_CODES, "ecc-uncorrected", "remap-failed"),
)
_NOT_REPORTED = "NVML no longer reports it"
REMAP_FAILED = _state(
    "remap-failed",
    Severity.CRITICAL,
    Action.REPAIR,
    "A memory row could not be remapped",
    _SERVICE,
    _NOT_REPORTED,
)
SRAM = _state(
    "sram-errors",
    Severity.CRITICAL,
    Action.REPAIR,
    "SRAM errors have passed NVIDIA's threshold",
    _SERVICE,
    _NOT_REPORTED,
)
RETIRED = _state(
    "pages-retired",
    Severity.CRITICAL,
    Action.REPAIR,
    "63 or more memory pages are retired",
    _SERVICE,
    _NOT_REPORTED,
)

_GONE_30_S = "it has been gone for 30 s"
HOT = _state(
    "gpu-hot",
    Severity.WARNING,
    Action.NONE,
    "The driver is slowing the GPU to cool it",
    "This needs no drain. Check the airflow or coolant, and the inlet temperature.",
    _GONE_30_S,
)
SLOWDOWN = replace(
    _state(
        "gpu-slowdown",
        Severity.CRITICAL,
        Action.REPAIR,
        "The hardware is slowing the GPU",
        f"Drain the node. {CHECK_COOLING}",
        _GONE_30_S,
    ),
    # Our choice: long enough to rule out a passing spike of heat or power.
    window_s=2 * MINUTE_S,
    when="hardware slowdown, thermal slowdown or the power brake. A warning until it has lasted",
)
CHASSIS_POWER = replace(
    SLOWDOWN,
    code="chassis-power",
    summary="The power brake is slowing every GPU",
    next_step=f"Drain the node. {CHECK_POWER}",
    when="in place of a fault on each GPU. A warning until it has lasted",
)
NVLINK_DOWN = replace(
    _state(
        "nvlink-down",
        Severity.CRITICAL,
        Action.RESET_DEVICE,
        "NVLinks are down",
        _RESET,
        "they are up again; if they were removed on purpose, by `railwatch faults clear --forget`",
    ),
    symptom_of=tuple(f"xid-{xid}" for xid in xid_table.NVLINK_XIDS),
    when="fewer are up than before, than on most siblings, than an NVSwitch wires, or than `agent.nvlinks`",
)
NVLINK_RECOVERIES = Rule(
    "nvlink-recoveries",
    Severity.WARNING,
    Action.NONE,
    "An NVLink had to be retrained",
    "This needs no drain, but can come days before a failure. Test the GPU's links when it is idle.",
    Clearing.QUIET,
    HOUR_S,
    # Our choice: one recovery can be chance.
    limit=2,
    window_s=HOUR_S,
)
FABRIC_NOT_READY = replace(
    _state(
        "fabric-not-ready",
        Severity.CRITICAL,
        Action.NONE,
        "The GPU has not joined its NVLink fabric",
        "Drain the node. Check that the fabric manager runs, and read its log. Failing that, reboot.",
        "it has joined",
    ),
    when="or its fabric health is unhealthy. A warning where nothing shows that there is an NVSwitch",
)
FABRIC_LIMITED = _state(
    "fabric-limited",
    Severity.WARNING,
    Action.NONE,
    "The GPU's NVLink fabric has limited capacity",
    "This needs no drain. Look at the NVSwitch trays and the fabric manager's log.",
    _NOT_REPORTED,
)
NARROW = replace(
    _state(
        "pcie-width",
        Severity.WARNING,
        Action.NONE,
        "The GPU's PCIe link has lost lanes",
        "This needs no drain, but slows transfers. Reseat the GPU or its riser at the next chance.",
        "it is as wide again; if it is meant to be narrow, by `railwatch faults clear --forget`",
    ),
    symptom_of=("pcie-link",),
    when="it is narrower than before, or than most siblings'",
)
REPLAYS = Rule(
    "pcie-replays",
    Severity.WARNING,
    Action.NONE,
    "The GPU's PCIe link is resending many packets",
    "This needs no drain. Reseat the GPU or its riser at the next chance.",
    Clearing.QUIET,
    HOUR_S,
    # Gives about 8 a minute on Gen3 x16, which is DCGM_LIMIT_MAX_PCIREPLAY_RATE in NVIDIA's DCGM.
    limit=0.06,
    window_s=MINUTE_S,
    when="the limit is for each GT/s and lane: 31 for Gen5 x16",
)
RULES = (
    RECOVERY_ACTION,
    UNCORRECTED,
    UNCORRECTED_EARLIER,
    REMAP_PENDING,
    REMAP_FAILED,
    SRAM,
    RETIRED,
    HOT,
    SLOWDOWN,
    CHASSIS_POWER,
    NVLINK_DOWN,
    NVLINK_RECOVERIES,
    FABRIC_NOT_READY,
    FABRIC_LIMITED,
    NARROW,
    REPLAYS,
)
