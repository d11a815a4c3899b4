"""Rules for what NVML says of a GPU."""

import functools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from railwatch.devices.nvidia import xid_table
from railwatch.devices.vendor import Check, VendorSettings
from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.faults.track import DeviceTracker, RuleContext, usual
from railwatch.readings import Device, TroubleKind
from railwatch.util.units import HOUR_S, MINUTE_S

_WARNING, _CRITICAL = Severity.WARNING, Severity.CRITICAL
_RESET = "Drain the node, then reset the GPU or reboot."
_CHECK_COOLING = "Check the GPU's cooling and power cables."
_CHECK_POWER = "Check its power supplies and feeds: the GPUs are not the cause."
_SERVICE = "Drain the node and have the GPU replaced. `railwatch evidence` saves what the vendor asks for."
_IDLE_RESET = "Running work is safe. Reset the GPU, or reboot, when it is next idle."


def _state(
    code: str, severity: Severity, action: Action, summary: str, next_step: str, recovery: str
) -> Rule:
    return Rule(code, severity, action, summary, next_step, Clearing.RECOVERY, recovery=recovery)


RECOVERY_ACTION = replace(
    _state(
        "recovery-action",
        _CRITICAL,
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
    _CRITICAL,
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
        _WARNING,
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
        _WARNING,
        Action.RESET_DEVICE,
        "Bad memory is waiting to be remapped or retired",
        _IDLE_RESET,
        "a reset has applied it",
    ),
    symptom_of=(*xid_table.MEMORY_CODES, "ecc-uncorrected", "remap-failed"),
)
_NOT_REPORTED = "NVML no longer reports it"
REMAP_FAILED = _state(
    "remap-failed", _CRITICAL, Action.REPAIR, "A memory row could not be remapped", _SERVICE, _NOT_REPORTED
)
SRAM = _state(
    "sram-errors",
    _CRITICAL,
    Action.REPAIR,
    "SRAM errors have passed NVIDIA's threshold",
    _SERVICE,
    _NOT_REPORTED,
)
RETIRED = _state(
    "pages-retired", _CRITICAL, Action.REPAIR, "63 or more memory pages are retired", _SERVICE, _NOT_REPORTED
)

_GONE_30_S = "it has been gone for 30 s"
HOT = _state(
    "gpu-hot",
    _WARNING,
    Action.NONE,
    "The driver is slowing the GPU to cool it",
    "This needs no drain. Check the airflow or coolant, and the inlet temperature.",
    _GONE_30_S,
)
SLOWDOWN = replace(
    _state(
        "gpu-slowdown",
        _CRITICAL,
        Action.REPAIR,
        "The hardware is slowing the GPU",
        f"Drain the node. {_CHECK_COOLING}",
        _GONE_30_S,
    ),
    window_s=2 * MINUTE_S,
    when="hardware slowdown, thermal slowdown or the power brake. A warning until it has lasted",
)
CHASSIS_POWER = replace(
    SLOWDOWN,
    code="chassis-power",
    summary="The power brake is slowing every GPU",
    next_step=f"Drain the node. {_CHECK_POWER}",
    when="in place of a fault on each GPU. A warning until it has lasted",
)
NVLINK_DOWN = replace(
    _state(
        "nvlink-down",
        _CRITICAL,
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
    _WARNING,
    Action.NONE,
    "An NVLink had to be retrained",
    "This needs no drain, but can come days before a failure. Test the GPU's links when it is idle.",
    Clearing.QUIET,
    HOUR_S,
    limit=2,
    window_s=HOUR_S,
)
FABRIC_NOT_READY = replace(
    _state(
        "fabric-not-ready",
        _CRITICAL,
        Action.NONE,
        "The GPU has not joined its NVLink fabric",
        "Drain the node. Check that the fabric manager runs, and read its log. Failing that, reboot.",
        "it has joined",
    ),
    when="or its fabric health is unhealthy. A warning where nothing shows that there is an NVSwitch",
)
FABRIC_LIMITED = _state(
    "fabric-limited",
    _WARNING,
    Action.NONE,
    "The GPU's NVLink fabric has limited capacity",
    "This needs no drain. Look at the NVSwitch trays and the fabric manager's log.",
    _NOT_REPORTED,
)
NARROW = replace(
    _state(
        "pcie-width",
        _WARNING,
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
    _WARNING,
    Action.NONE,
    "The GPU's PCIe link is resending many packets",
    "This needs no drain. Reseat the GPU or its riser at the next chance.",
    Clearing.QUIET,
    HOUR_S,
    limit=0.06,
    window_s=MINUTE_S,
    when="the limit is for each GT/s and lane: 31 for Gen5 x16",
)
RULES = (
    *(RECOVERY_ACTION, UNCORRECTED, UNCORRECTED_EARLIER, REMAP_PENDING, REMAP_FAILED, SRAM, RETIRED),
    *(HOT, SLOWDOWN, CHASSIS_POWER, NVLINK_DOWN, NVLINK_RECOVERIES, FABRIC_NOT_READY, FABRIC_LIMITED),
    *(NARROW, REPLAYS),
)

# reading, the least value that is a fault, and the rule
_MEMORY_STATES = (
    ("remap_failed", 1, REMAP_FAILED),
    ("sram_threshold_exceeded", 1, SRAM),
    ("retired_pages", 63, RETIRED),
    ("remap_pending", 1, REMAP_PENDING),
    ("retirement_pending", 1, REMAP_PENDING),
    ("ecc_uncorrected_total", 1, UNCORRECTED_EARLIER),
)
# NVML's clock reasons that are not normal. Idling and the power cap are.
_HW_SLOWDOWN, _SW_THERMAL, _HW_THERMAL, _POWER_BRAKE = 0x8, 0x20, 0x40, 0x80
_THROTTLED = _HW_SLOWDOWN | _SW_THERMAL | _HW_THERMAL | _POWER_BRAKE
_REASONS = {_HW_SLOWDOWN: "hardware slowdown", _HW_THERMAL: "thermal slowdown", _POWER_BRAKE: "power brake"}
# These accumulate, and so catch a spell that fell between two samples.
_REASON_TIMES = {
    _SW_THERMAL: "sw_thermal_ns_total",
    _HW_THERMAL: "hw_thermal_ns_total",
    _POWER_BRAKE: "power_brake_ns_total",
}
_SPELL_BRIDGE_S = 30.0
_COMPLETED, _NOT_SUPPORTED, _UNHEALTHY, _LIMITED = 3, 3, 2, 3
_JOINING = (1, 2)
_GT_PER_S = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
# What only a reset brings back to zero.
_RESET_SIGNS = ("ecc_uncorrected_total", "remap_pending", "retirement_pending")


def is_throttled(values: Mapping[str, float]) -> bool | None:
    if "clock_reasons" not in values:
        return None
    return bool(int(values["clock_reasons"]) & _THROTTLED)


def asks_for_reset(gpu: Device) -> bool | None:
    """Whether the driver shows something that only a reset ends. None if that cannot be told."""
    if gpu.trouble:
        return gpu.trouble.kind is TroubleKind.NEEDS_RESET or None
    action = gpu.values.get("recovery_action", 0)
    if action in xid_table.RESET_ACTIONS or any(gpu.values.get(reading) for reading in _RESET_SIGNS):
        return True
    return (
        None
        if action or any(reading in gpu.failed for reading in ("recovery_action", *_RESET_SIGNS))
        else False
    )


def check_recovery_action(look: RuleContext) -> list[Finding] | None:
    value = look.device.values.get("recovery_action")
    if not value:
        return None if value is None else []
    xid_class, meaning = xid_table.recovery_action(int(value))
    asked = xid_table.class_rule("", xid_class, "")
    rule = replace(
        RECOVERY_ACTION,
        severity=asked.severity,
        action=asked.action,
        next_step=asked.next_step,
        summary=meaning[0].upper() + meaning[1:],
    )
    return [Finding(rule, f"NVML reports recovery action {int(value)}")]


def check_memory(look: RuleContext) -> list[Finding] | None:
    gpu = look.device
    findings = [
        Finding(rule, f"NVML's {reading} is {gpu.values[reading]:.0f}")
        for reading, least, rule in _MEMORY_STATES
        if gpu.values.get(reading, 0) >= least
    ]
    if rise := look.track.rise("ecc_uncorrected_total"):
        findings.insert(0, Finding(UNCORRECTED, f"NVML's count of uncorrected errors rose by {rise:.0f}"))
    return None if not findings and any(row[0] in gpu.failed for row in _MEMORY_STATES) else findings


def _braked_together(gpus: Sequence[Device]) -> bool:
    return len(gpus) > 1 and all(int(gpu.values.get("clock_reasons", 0)) & _POWER_BRAKE for gpu in gpus)


def _lasting(rule: Rule, advice: str, track: DeviceTracker, active: bool, evidence: str) -> list[Finding]:
    spell_s = track.spell_s(rule, active, _SPELL_BRIDGE_S)
    if spell_s is None:
        return []
    if not track.has_lasted(rule, spell_s):
        step = f"This becomes a drain if it lasts. {advice}"
        rule = replace(rule, severity=_WARNING, action=Action.NONE, next_step=step)
    return [Finding(rule, f"{evidence}, for {spell_s:.0f} s" if spell_s >= 1 else evidence)]


def check_slowdown(look: RuleContext) -> list[Finding] | None:
    if "clock_reasons" not in look.device.values:
        return None
    track, reasons = look.track, int(look.device.values["clock_reasons"])
    reasons |= sum(bit for bit, reading in _REASON_TIMES.items() if track.rise(reading))
    if _braked_together(look.peers):
        reasons &= ~(_POWER_BRAKE | _HW_SLOWDOWN)
    causes = ", ".join(words for bit, words in _REASONS.items() if reasons & bit)
    findings = _lasting(
        SLOWDOWN,
        _CHECK_COOLING,
        track,
        bool(causes),
        f"NVML reports {causes or 'a slowdown that has just ended'}",
    )
    if track.spell_s(HOT, bool(reasons & _SW_THERMAL), _SPELL_BRIDGE_S) is not None and not findings:
        findings.append(Finding(HOT, "NVML reports software thermal slowdown"))
    return findings


def check_chassis(gpus: Sequence[Device], track: DeviceTracker) -> list[Finding] | None:
    if not all("clock_reasons" in gpu.values for gpu in gpus):
        return None
    return _lasting(
        CHASSIS_POWER,
        _CHECK_POWER,
        track,
        _braked_together(gpus),
        f"NVML reports the brake on all {len(gpus)} GPUs",
    )


def _has_joined(gpu: Device) -> bool:
    return gpu.values.get("fabric_state") == _COMPLETED and gpu.values.get("fabric_status") == 0


def _is_switched(look: RuleContext) -> bool:
    """From the bus and the fabric's own word, never from a product's name."""
    ever_joined = look.track.best(FABRIC_NOT_READY, _has_joined(look.device))
    on_bus = any(function.kind is None for function in look.functions)
    return bool(ever_joined or on_bus or any(map(_has_joined, look.peers)))


def _alike(look: RuleContext, reading: str) -> list[float]:
    model = look.device.info.get("model")
    return [
        peer.values[reading]
        for peer in look.peers
        if reading in peer.values and peer.info.get("model") == model
    ]


def check_fabric(look: RuleContext) -> list[Finding] | None:
    values = look.device.values
    state, status, health = (values.get(f"fabric_{name}") for name in ("state", "status", "health"))
    if "fabric_state" in look.device.failed or (look.booting and not _has_joined(look.device)):
        return None
    if not state or status == _NOT_SUPPORTED:
        return []
    switched = _is_switched(look)
    evidence = (
        f"NVML's fabric state is {state:.0f}, with status {status or 0:.0f} and health {health or 0:.0f}"
    )
    if _has_joined(look.device) and health != _UNHEALTHY:
        return [Finding(FABRIC_LIMITED, evidence)] if health == _LIMITED else []
    if switched:
        return [Finding(FABRIC_NOT_READY, evidence)]
    step = "If the node has NVSwitches, check that the fabric manager runs."
    doubted = replace(FABRIC_NOT_READY, severity=_WARNING, next_step=step)
    return [Finding(doubted, evidence)] if len(look.peers) > 1 else []


def check_nvlinks(look: RuleContext, configured: int) -> list[Finding] | None:
    """`configured` is the number of links in the config, or 0 if it does not say."""
    values = look.device.values
    # MIG turns a GPU's links off.
    if "nvlinks_up" not in values or values.get("mig_enabled"):
        return None if "nvlinks_up" in look.device.failed else []
    up, switched = values["nvlinks_up"], _is_switched(look)
    # Links train as the GPU joins, so until then the fabric's fault speaks for them.
    if switched and values.get("fabric_state") in _JOINING:
        return None
    expectations = (
        (configured, "the config expects"),
        (look.track.best(NVLINK_DOWN, up), "it has had"),
        (values["nvlinks"] if switched else 0, "an NVSwitch wires"),
        # Among PCIe cards, one with no link up may just have no bridge.
        (usual(_alike(look, "nvlinks_up")) if up else 0, "most of its siblings have"),
    )
    expected, why = expectations[0] if configured else max(expectations, key=lambda each: each[0])
    if up >= expected:
        return []
    return (
        None if look.booting else [Finding(NVLINK_DOWN, f"{up:.0f} links are up, and {why} {expected:.0f}")]
    )


def check_width(look: RuleContext) -> list[Finding] | None:
    """Not against the GPU's own maximum: many clouds wire eight of its sixteen lanes."""
    width = look.device.values.get("pcie_width")
    if not width:
        return None
    before, siblings = look.track.best(NARROW, width), usual(_alike(look, "pcie_width"))
    why = f"it has been x{before:.0f}" if before > width else f"most of its siblings are x{siblings:.0f}"
    return [Finding(NARROW, f"the link is x{width:.0f}, and {why}")] if width < max(before, siblings) else []


def check_errors(look: RuleContext) -> list[Finding]:
    track, values = look.track, look.device.values
    lanes_gt_per_s = _GT_PER_S.get(int(values.get("pcie_max_generation", 0)), 64) * (
        values.get("pcie_width") or 16
    )
    return [
        *track.count(REPLAYS, track.rise("pcie_replays_total"), "replays", lanes_gt_per_s),
        *track.count(
            NVLINK_RECOVERIES, 0 if look.booting else track.rise("nvlink_recoveries_total"), "recoveries"
        ),
    ]


def checks(settings: VendorSettings) -> dict[str, Check]:
    # Causes come before what can be their symptoms.
    return {
        "memory": check_memory,
        "recovery": check_recovery_action,
        "slowdown": check_slowdown,
        "fabric": check_fabric,
        "nvlinks": functools.partial(check_nvlinks, configured=settings.nvlinks),
        "width": check_width,
        "errors": check_errors,
    }
