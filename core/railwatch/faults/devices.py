"""Rules for a device that is gone, or that does not answer."""

from msgspec.structs import replace

from railwatch.faults.model import Action, Severity
from railwatch.faults.rules import Clearing, Finding, Rule
from railwatch.readings import Trouble, TroubleKind


def _rule(code: str, severity: Severity, action: Action, summary: str, next_step: str) -> Rule:
    return Rule(code, severity, action, summary, next_step, Clearing.RECOVERY, recovery="it answers again")


_REBOOT = "Drain the node, then reboot it. If this comes back, have the slot, riser and power inspected."
_WAIT = "Look at the node's kernel log. This becomes a drain if it lasts."

LOST = replace(
    _rule("device-lost", Severity.CRITICAL, Action.REBOOT, "The device is gone", _REBOOT),
    recovery="it answers again; if it was removed on purpose, by `railwatch faults clear`",
)
UNLISTED = replace(
    LOST,
    code="device-unlisted",
    severity=Severity.WARNING,
    action=Action.NONE,
    summary="Its driver no longer lists the device",
    next_step="Check that the driver is loaded and bound to the device, and look at the kernel log.",
)

_FIRST = {
    TroubleKind.LOST: LOST,
    TroubleKind.NEEDS_RESET: _rule(
        "device-needs-reset",
        Severity.CRITICAL,
        Action.RESET_DEVICE,
        "The driver will not use the device until it is reset",
        "Drain the node, then reset it or reboot.",
    ),
    TroubleKind.STALLED: _rule("device-stalled", Severity.WARNING, Action.NONE, "A driver call hung", _WAIT),
    TroubleKind.UNREADABLE: _rule(
        "device-unreadable", Severity.WARNING, Action.NONE, "The driver cannot open the device", _WAIT
    ),
    # A library can crash through its own bugs, so this alone never drains.
    TroubleKind.CRASHED: _rule(
        "driver-crashed",
        Severity.WARNING,
        Action.NONE,
        "The vendor's library crashed",
        "Look at the node's kernel log, and check that the library matches the driver.",
    ),
}
_PERSISTENT = {
    kind: replace(
        _FIRST[kind], severity=Severity.CRITICAL, action=Action.REBOOT, summary=text, next_step=_REBOOT
    )
    for kind, text in (
        (TroubleKind.STALLED, "Driver calls keep hanging"),
        (TroubleKind.UNREADABLE, "The driver keeps failing to open the device"),
    )
}


def check_trouble(trouble: Trouble) -> list[Finding] | None:
    if trouble.kind is TroubleKind.FORBIDDEN:
        return None
    if trouble.persistent and trouble.kind in _PERSISTENT:
        return [Finding(_PERSISTENT[trouble.kind], f"{trouble.detail}, for {trouble.lasted_s:.0f} s now")]
    return [Finding(_FIRST[trouble.kind], trouble.detail)]
