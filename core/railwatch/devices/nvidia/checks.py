"""Checks of NVML's readings of a GPU."""

import functools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from railwatch.devices.nvidia import rules, xid_table
from railwatch.devices.vendor import RuleCheck, VendorSettings
from railwatch.faults.model import Action, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.faults.track import DeviceTracker, RuleContext, majority
from railwatch.readings import Device, TroubleKind
from railwatch.util.text import capitalized, counted

# Each reading, the lowest value that is a fault, the rule, and what NVML is reporting.
_MEMORY_STATES = (
    ("remap_failed", 1, rules.REMAP_FAILED, "that a row remapping has failed"),
    ("sram_threshold_exceeded", 1, rules.SRAM, "that the SRAM error threshold is exceeded"),
    # DCGM_LIMIT_MAX_RETIRED_PAGES, in NVIDIA's DCGM.
    ("retired_pages", 63, rules.RETIRED, "a retired page count of {}"),
    ("remap_pending", 1, rules.REMAP_PENDING, "a pending row remapping"),
    ("retirement_pending", 1, rules.REMAP_PENDING, "a pending page retirement"),
    ("ecc_uncorrected_total", 1, rules.UNCORRECTED_EARLIER, "a volatile uncorrectable ECC error count of {}"),
)
# NVML's clock reasons that are not normal. Idling and the power cap are.
_HW_SLOWDOWN = 0x8
_SW_THERMAL = 0x20
_HW_THERMAL = 0x40
_POWER_BRAKE = 0x80
_THROTTLED = _HW_SLOWDOWN | _SW_THERMAL | _HW_THERMAL | _POWER_BRAKE
_REASONS = {_HW_SLOWDOWN: "hardware slowdown", _HW_THERMAL: "thermal slowdown", _POWER_BRAKE: "power brake"}
# These accumulate, and so catch a slowdown that fell between two samples.
_REASON_TIMES = {
    _SW_THERMAL: "sw_thermal_ns_total",
    _HW_THERMAL: "hw_thermal_ns_total",
    _POWER_BRAKE: "power_brake_ns_total",
}
# Our choice: throttling comes and goes, and a shorter gap than this does not end it.
_SLOWDOWN_GAP_S = 30.0
# Values of NVML's fabric state, its status and its health.
_JOINING = (1, 2)
_COMPLETED = 3
_NOT_SUPPORTED = 3
_UNHEALTHY = 2
_LIMITED = 3
# By PCIe generation.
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
    if action or any(reading in gpu.failed for reading in ("recovery_action", *_RESET_SIGNS)):
        return None
    return False


def check_recovery_action(context: RuleContext) -> list[Finding] | None:
    value = context.device.values.get("recovery_action")
    if not value:
        return None if value is None else []
    xid_class, meaning = xid_table.recovery_action(int(value))
    asked = xid_table.class_rule("", xid_class, "")
    rule = replace(
        rules.RECOVERY_ACTION,
        severity=asked.severity,
        action=asked.action,
        next_step=asked.next_step,
        summary=capitalized(meaning),
    )
    return [Finding(rule, f"NVML reports recovery action {int(value)}")]


def check_memory(context: RuleContext) -> list[Finding] | None:
    gpu = context.device
    findings = []
    if rise := context.tracker.rise("ecc_uncorrected_total"):
        findings.append(
            Finding(rules.UNCORRECTED, f"NVML's uncorrectable ECC error count rose by {rise:.0f}")
        )
    for reading, least, rule, reported in _MEMORY_STATES:
        value = int(gpu.values.get(reading, 0))
        if value < least:
            continue
        if rule is rules.RETIRED:
            rule = rule.with_summary(f"{value} memory pages are retired (threshold {least})")
        elif rule is rules.UNCORRECTED_EARLIER:
            rule = rule.with_summary(f"{counted(value, 'uncorrectable ECC error')} since the driver loaded")
        findings.append(Finding(rule, f"NVML reports {reported.format(value)}"))
    if not findings and any(reading in gpu.failed for reading, *_ in _MEMORY_STATES):
        return None
    return findings


def _braked_together(gpus: Sequence[Device]) -> bool:
    return len(gpus) > 1 and all(int(gpu.values.get("clock_reasons", 0)) & _POWER_BRAKE for gpu in gpus)


def _lasting(rule: Rule, advice: str, tracker: DeviceTracker, active: bool, evidence: str) -> list[Finding]:
    lasted_s = tracker.active_for_s(rule, active, _SLOWDOWN_GAP_S)
    if lasted_s is None:
        return []
    if not tracker.has_lasted(rule, lasted_s):
        step = f"{advice} If the throttling lasts, the node must be drained."
        rule = replace(rule, severity=Severity.WARNING, action=Action.NONE, next_step=step)
    return [Finding(rule, f"{evidence}, for {lasted_s:.0f} s" if lasted_s >= 1 else evidence)]


def check_slowdown(context: RuleContext) -> list[Finding] | None:
    if "clock_reasons" not in context.device.values:
        return None
    tracker = context.tracker
    reasons = int(context.device.values["clock_reasons"])
    reasons |= sum(bit for bit, reading in _REASON_TIMES.items() if tracker.rise(reading))
    if _braked_together(context.peers):
        reasons &= ~(_POWER_BRAKE | _HW_SLOWDOWN)
    causes = ", ".join(words for bit, words in _REASONS.items() if reasons & bit)
    rule = rules.SLOWDOWN.with_summary(f"Hardware throttling ({causes})") if causes else rules.SLOWDOWN
    evidence = f"NVML reports {causes or 'throttling that has just ended'}"
    findings = _lasting(rule, rules.CHECK_COOLING, tracker, bool(causes), evidence)
    hot_s = tracker.active_for_s(rules.HOT, bool(reasons & _SW_THERMAL), _SLOWDOWN_GAP_S)
    if hot_s is not None and not findings:
        evidence = "NVML reports software thermal slowdown"
        if "temperature_c" in context.device.values:
            evidence += f"; the GPU is at {context.device.values['temperature_c']:.0f} °C"
        findings.append(Finding(rules.HOT, evidence))
    return findings


def check_chassis(gpus: Sequence[Device], tracker: DeviceTracker) -> list[Finding] | None:
    if not all("clock_reasons" in gpu.values for gpu in gpus):
        return None
    return _lasting(
        rules.CHASSIS_POWER.with_summary(f"The power brake is throttling all {len(gpus)} GPUs"),
        rules.CHECK_POWER,
        tracker,
        _braked_together(gpus),
        f"NVML reports the power brake on all {len(gpus)} GPUs",
    )


def _has_joined(gpu: Device) -> bool:
    return gpu.values.get("fabric_state") == _COMPLETED and gpu.values.get("fabric_status") == 0


def _is_switched(context: RuleContext) -> bool:
    """Whether the GPU is wired to an NVSwitch. The bus and the fabric's state decide, never the model."""
    ever_joined = context.tracker.best(rules.FABRIC_NOT_READY, _has_joined(context.device))
    on_bus = any(function.kind is None for function in context.functions)
    return bool(ever_joined or on_bus or any(map(_has_joined, context.peers)))


def _alike(context: RuleContext, reading: str) -> list[float]:
    model = context.device.info.get("model")
    return [
        peer.values[reading]
        for peer in context.peers
        if reading in peer.values and peer.info.get("model") == model
    ]


def check_fabric(context: RuleContext) -> list[Finding] | None:
    values = context.device.values
    state, status, health = (values.get(f"fabric_{name}") for name in ("state", "status", "health"))
    if "fabric_state" in context.device.failed or (context.booting and not _has_joined(context.device)):
        return None
    if not state or status == _NOT_SUPPORTED:
        return []
    switched = _is_switched(context)
    evidence = (
        f"NVML's fabric state is {state:.0f} ({_COMPLETED} is completed), "
        f"status {status or 0:.0f} (0 is success), health {health or 0:.0f} (1 is healthy)"
    )
    if _has_joined(context.device) and health != _UNHEALTHY:
        return [Finding(rules.FABRIC_LIMITED, evidence)] if health == _LIMITED else []
    rule = rules.FABRIC_NOT_READY
    if _has_joined(context.device):
        rule = rule.with_summary("The NVLink fabric is unhealthy")
    if switched:
        return [Finding(rule, evidence)]
    step = "If the node has NVSwitches, check that the fabric manager is running."
    unconfirmed = replace(rule, severity=Severity.WARNING, next_step=step)
    return [Finding(unconfirmed, evidence)] if len(context.peers) > 1 else []


def check_nvlinks(context: RuleContext, configured: int) -> list[Finding] | None:
    """`configured` is the number of links in the config, or 0 if it does not say."""
    values = context.device.values
    # MIG turns a GPU's links off.
    if "nvlinks_up" not in values or values.get("mig_enabled"):
        return None if "nvlinks_up" in context.device.failed else []
    up = values["nvlinks_up"]
    switched = _is_switched(context)
    # Links train as the GPU joins, so until then the fabric's fault covers them.
    if switched and values.get("fabric_state") in _JOINING:
        return None
    expectations = (
        (configured, "agent.nvlinks is"),
        (context.tracker.best(rules.NVLINK_DOWN, up), "this GPU previously had"),
        (values["nvlinks"] if switched else 0, "a GPU on NVSwitches should have"),
        # Among PCIe cards, one with no link up may just have no bridge.
        (majority(_alike(context, "nvlinks_up")) if up else 0, "most GPUs of the same model have"),
    )
    expected, why = expectations[0] if configured else max(expectations, key=lambda each: each[0])
    if up >= expected:
        return []
    if context.booting:
        return None
    rule = rules.NVLINK_DOWN.with_summary(f"{up:.0f} of {expected:.0f} NVLinks are up")
    return [Finding(rule, f"NVML reports {counted(int(up), 'NVLink')} up; {why} {expected:.0f}")]


def check_width(context: RuleContext) -> list[Finding] | None:
    """Not against the GPU's own maximum: many clouds wire eight of its sixteen lanes."""
    width = context.device.values.get("pcie_width")
    if not width:
        return None
    before = context.tracker.best(rules.NARROW, width)
    siblings = majority(_alike(context, "pcie_width"))
    expected = max(before, siblings)
    if width >= expected:
        return []
    why = "this link has run" if before >= siblings else "most GPUs of the same model run"
    rule = rules.NARROW.with_summary(f"The PCIe link runs at x{width:.0f} (expected x{expected:.0f})")
    return [Finding(rule, f"NVML reports x{width:.0f}; {why} at x{expected:.0f}")]


def check_errors(context: RuleContext) -> list[Finding]:
    tracker = context.tracker
    values = context.device.values
    gt_per_s = _GT_PER_S.get(int(values.get("pcie_max_generation", 0)), 64)
    lanes = values.get("pcie_width") or 16
    findings = tracker.count_rise(rules.REPLAYS, "pcie_replays_total", "PCIe replay", gt_per_s * lanes)
    if not context.booting:
        findings += tracker.count_rise(
            rules.NVLINK_RECOVERIES, "nvlink_recoveries_total", "NVLink recovery event"
        )
    return findings


def build(settings: VendorSettings) -> dict[str, RuleCheck]:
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
