"""Rules for the host's PCIe links, memory and kernel log."""

from collections.abc import Sequence

from msgspec.structs import replace

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.faults.track import DeviceTracker, RuleContext
from railwatch.readings import Function, Hop, Kind
from railwatch.util.units import HOUR_S, MINUTE_S

_RESEAT = "No drain is needed. Reseat the card or its riser at the next maintenance."

AER_FATAL = Rule(
    "aer-fatal",
    Severity.CRITICAL,
    Action.REBOOT,
    "Fatal PCIe error (AER)",
    "Drain the node, then reboot it. If the fault recurs, have the slot and riser inspected.",
    Clearing.REBOOT,
    follows=True,
)
AER_UNCORRECTED = Rule(
    "aer-uncorrected",
    Severity.WARNING,
    Action.NONE,
    "Uncorrected, non-fatal PCIe error (AER)",
    "No drain is needed. If the error recurs, reseat the card or its riser.",
    Clearing.QUIET,
    HOUR_S,
    follows=True,
)
AER_CORRECTED = replace(
    AER_UNCORRECTED,
    code="aer-corrected",
    summary="Too many corrected PCIe errors",
    next_step=_RESEAT,
    # Our choice: healthy links correct a few errors.
    limit=100,
    window_s=10 * MINUTE_S,
)
LINK = Rule(
    "pcie-link",
    Severity.WARNING,
    Action.NONE,
    "A PCIe link runs below the width or speed that both ends support",
    _RESEAT,
    Clearing.RECOVERY,
    recovery="the link runs at its full width and speed",
    window_s=30,
    when="This applies to every link between the CPU and an accelerator or an adapter. "
    "An accelerator's low speed counts only under load.",
)
MEMORY_UNCORRECTED = Rule(
    "memory-uncorrected",
    Severity.CRITICAL,
    Action.REPAIR,
    "Uncorrectable ECC error in host memory",
    "Drain the node and have the DIMM replaced.",
    Clearing.OPERATOR,
    when="The kernel's EDAC driver logged the error, or its error count rose.",
)
MEMORY_CORRECTED = Rule(
    "memory-corrected",
    Severity.WARNING,
    Action.NONE,
    "Too many corrected ECC errors in host memory",
    "No drain is needed. Plan to replace the DIMM.",
    Clearing.QUIET,
    HOUR_S,
    # Our choice: healthy memory corrects a few errors.
    limit=100,
    window_s=HOUR_S,
)
LOG_LOST = Rule(
    "kernel-log-lost",
    Severity.WARNING,
    Action.NONE,
    "Kernel log records were overwritten before they were read, so an error may have been missed",
    "No drain is needed. Look for the lost records in `journalctl -k`, and stop whatever floods the log.",
    Clearing.QUIET,
    HOUR_S,
    when="The node's health is unknown until this clears.",
)
RULES = (AER_FATAL, AER_UNCORRECTED, AER_CORRECTED, LINK, MEMORY_UNCORRECTED, MEMORY_CORRECTED, LOG_LOST)


def _rises(tracker: DeviceTracker, *rows: tuple[Rule, str]) -> list[Finding]:
    return [
        Finding(rule, f"{name} rose by {rise:,.0f}") for rule, name in rows if (rise := tracker.rise(name))
    ]


def check_aer(tracker: DeviceTracker) -> list[Finding]:
    return [
        *_rises(tracker, (AER_FATAL, "aer_fatal_total"), (AER_UNCORRECTED, "aer_nonfatal_total")),
        *tracker.count_rise(AER_CORRECTED, "aer_corrected_total", "corrected PCIe error"),
    ]


def check_link(
    function: Function, tracker: DeviceTracker, awake: bool, is_open: bool
) -> list[Finding] | None:
    """An idle accelerator slows its link, so its speed then neither raises a fault nor clears one."""
    narrow = [hop for hop in function.hops if hop.width < hop.best_width]
    slow = [hop for hop in function.hops if hop.gt_per_s < hop.best_gt_per_s]
    # Load and link are not read at the same moment, so they must be seen together for a while.
    lasted_s = tracker.active_for_s(LINK, awake and bool(slow))
    is_nic = function.kind is Kind.RDMA
    if narrow or (lasted_s is not None and (is_nic or tracker.has_lasted(LINK, lasted_s))):
        hops = narrow or slow
        hop = hops[0]
        summary = (
            f"A PCIe link runs at {hop.gt_per_s:g} GT/s x{hop.width} "
            f"(expected {hop.best_gt_per_s:g} GT/s x{hop.best_width})"
        )
        return [Finding(LINK.with_summary(summary), _describe(hops))]
    return None if slow and is_open else []


def _describe(hops: Sequence[Hop]) -> str:
    return "; ".join(
        f"the link above {hop.lower_end} runs at {hop.gt_per_s:g} GT/s x{hop.width}, "
        f"but both ends support {hop.best_gt_per_s:g} GT/s x{hop.best_width}"
        for hop in hops
    )


def check_memory(context: RuleContext) -> list[Finding]:
    tracker = context.tracker
    return [
        *_rises(tracker, (MEMORY_UNCORRECTED, "ecc_uncorrected_total")),
        *tracker.count_rise(MEMORY_CORRECTED, "ecc_corrected_total", "corrected ECC error"),
    ]


CHECKS = {"memory": check_memory}
