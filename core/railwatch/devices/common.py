"""Rules for a device that is gone, or that does not answer."""

from collections.abc import Container, Sequence

from msgspec.structs import replace

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.faults.track import majority
from railwatch.readings import Function, Kind, Trouble, TroubleKind
from railwatch.util.units import MINUTE_S


def _rule(code: str, severity: Severity, action: Action, summary: str, next_step: str) -> Rule:
    rule = Rule(code, severity, action, summary, next_step, Clearing.RECOVERY, recovery="it answers again")
    return replace(rule, symptom_of=("aer-fatal", "mlx5-"))


_REBOOT = "Drain the node, then reboot it. If this comes back, have the slot, riser and power inspected."
_WAIT = "Look at the node's kernel log. This becomes a drain if it lasts."
_IF_IT_LASTS = "critical after six times `agent.vendor_deadline_s`"

LOST = replace(
    _rule("device-lost", Severity.CRITICAL, Action.REBOOT, "The device is gone", _REBOOT),
    recovery="it answers again; if it was removed on purpose, by `railwatch faults clear --forget`",
    when="the driver says so, or a device that was in use has left the PCI bus for three samples",
)
UNLISTED = replace(
    LOST,
    code="device-unlisted",
    severity=Severity.WARNING,
    action=Action.NONE,
    summary="Its driver no longer lists the device",
    next_step="Check that the driver is loaded and bound to the device, and look at the kernel log.",
    # Our choice: time for a driver to be unbound and bound again.
    window_s=MINUTE_S,
    when="it is still on the bus. Critical once it has lasted, if the driver lists the others",
)
NOT_PROBED = replace(
    UNLISTED,
    code="device-not-probed",
    summary="The device is on the PCI bus, but no driver has taken it",
    recovery="a driver lists it",
    window_s=0,
    when="critical if it has no driver and most devices like it work",
)
TOO_FEW = Rule(
    "devices-missing",
    Severity.CRITICAL,
    Action.REBOOT,
    "The node has too few accelerators",
    _REBOOT,
    Clearing.RECOVERY,
    recovery="they are all there",
    when="fewer than `agent.accelerators`",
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
    TroubleKind.STALLED: replace(
        _rule("device-stalled", Severity.WARNING, Action.NONE, "A driver call hung", _WAIT), when=_IF_IT_LASTS
    ),
    TroubleKind.UNREADABLE: replace(
        _rule("device-unreadable", Severity.WARNING, Action.NONE, "The driver cannot open the device", _WAIT),
        when=_IF_IT_LASTS,
    ),
    # The library may only be missing from the agent's own container, so this never drains.
    TroubleKind.NO_DRIVER: _rule(
        "driver-not-loaded",
        Severity.WARNING,
        Action.NONE,
        "The PCI bus shows accelerators, and their driver does not start",
        "Check that the driver's modules are loaded, and that its library has the same version.",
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
RULES = (*_FIRST.values(), UNLISTED, NOT_PROBED, TOO_FEW)
# A vendor's `failure_prefixes` can explain these too.
NOT_ANSWERING_CODES = frozenset(rule.code for rule in RULES if rule is not TOO_FEW)


def proven(rule: Rule) -> Rule:
    """The rule once its siblings show that the driver works, so that the device must be at fault."""
    return replace(rule, severity=Severity.CRITICAL, action=Action.REBOOT, next_step=_REBOOT)


def check_probed(function: Function, functions: Sequence[Function], listed: Container[str]) -> list[Finding]:
    """`listed` holds the addresses that a driver lists, or that have some other fault for being missing."""
    if function.address in listed:
        return []
    if function.driver:
        # An adapter may be a bond's member, or be used for Ethernet alone.
        hidden = Finding(NOT_PROBED, f"it is bound to {function.driver}, which does not list it")
        return [] if function.kind is Kind.RDMA else [hidden]
    alike = [bool(other.driver) for other in functions if other.model == function.model]
    evidence = f"{function.model} has no driver, and {sum(alike)} of the {len(alike)} like it have one"
    return [Finding(proven(NOT_PROBED) if majority(alike) else NOT_PROBED, evidence)]


def check_trouble(trouble: Trouble) -> list[Finding] | None:
    if trouble.kind is TroubleKind.FORBIDDEN:
        return None
    if trouble.persistent and trouble.kind in _PERSISTENT:
        return [Finding(_PERSISTENT[trouble.kind], f"{trouble.detail}, for {trouble.lasted_s:.0f} s now")]
    return [Finding(_FIRST[trouble.kind], trouble.detail)]
