"""Rules for Ascend NPUs: DCMI's health and its active error codes."""

from railwatch.faults.model import Action, Severity
from railwatch.faults.rules import Clearing, Finding, Rule
from railwatch.readings import Device

_Grade = tuple[Severity, Action, str]
_NOTE: _Grade = (Severity.INFO, Action.NONE, "Nothing: the driver still calls the NPU healthy.")
_WATCH: _Grade = (Severity.WARNING, Action.NONE, "This needs no drain. Look the code up in Huawei's list.")
_JOB: _Grade = (
    Severity.WARNING,
    Action.RESTART_JOB,
    "This needs no drain. Restart the job that was hit.",
)
_RESET: _Grade = (Severity.CRITICAL, Action.RESET_DEVICE, "Drain the node, then reset the NPU or reboot.")
_REBOOT: _Grade = (Severity.CRITICAL, Action.REBOOT, "Drain the node, then reboot it.")

# DCMI grades the chip and not each code, so a code that is not in _CODES takes the chip's grade.
_HEALTHS = {0: ("OK", _NOTE), 1: ("minor", _WATCH), 2: ("major", _RESET), 3: ("critical", _RESET)}
_CODES = {
    "80E01801": ("uncorrectable HBM error", _RESET),
    "40F84E00": ("the card dropped", _REBOOT),
    "8C1F860B": ("an HCCL operator's retry failed", _JOB),
}


def check_codes(device: Device) -> list[Finding] | None:
    health = device.values.get("vendor_health")
    if health is None:
        return None
    # With its codes unreadable a sick chip is still a fault, but a code that stood cannot be cleared.
    if "error_codes" in device.failed and not health:
        return None
    word, chip_grade = _HEALTHS.get(int(health), (str(int(health)), _WATCH))
    findings = []
    for code, text in device.codes.items():
        meaning, grade = _CODES.get(code, (text or "no description from the driver", chip_grade))
        rule = _rule(f"ascend-{code}", grade, f"Error {code}, {meaning}")
        findings.append(Finding(rule, f"DCMI health is {word}; code {code}: {text}"))
    if health and not findings:
        rule = _rule("ascend-health", chip_grade, f"The driver reports a {word} alarm")
        findings.append(Finding(rule, f"DCMI health is {word}, and no error code could be read"))
    return findings


def _rule(code: str, grade: _Grade, summary: str) -> Rule:
    severity, action, next_step = grade
    recovery = "the driver no longer reports it"
    return Rule(
        code, severity, action, summary, next_step, Clearing.RECOVERY, recovery=recovery, may_ease=True
    )
