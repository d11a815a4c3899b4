"""Rules for RDMA ports and Ethernet interfaces."""

from collections.abc import Sequence

from msgspec.structs import replace

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.faults.track import RuleContext, majority
from railwatch.readings import Device, Kind
from railwatch.util.units import DAY_S, HOUR_S, MINUTE_S

_UP_AGAIN = "it is up again; if it is now unused, by `railwatch faults clear --forget`"
_CHECK_CABLE = "Drain the node. Check the cable, both transceivers and the switch port."
_CLEAN_CABLE = "This needs no drain yet. Clean or replace the cable and both transceivers."

PORT_DOWN = Rule(
    "port-down",
    Severity.CRITICAL,
    Action.REPAIR,
    "The port is down",
    _CHECK_CABLE,
    Clearing.RECOVERY,
    recovery=_UP_AGAIN,
    when="an RDMA port that is in use",
)
PORT_INACTIVE = Rule(
    "port-inactive",
    Severity.WARNING,
    Action.NONE,
    "The link is up, but the port is not active",
    "Check the subnet manager. The cable is not the cause.",
    Clearing.RECOVERY,
    recovery=_UP_AGAIN,
)
INTERFACE_DOWN = Rule(
    "interface-down",
    Severity.WARNING,
    Action.NONE,
    "The interface is down",
    "Check the cable and the switch port.",
    Clearing.RECOVERY,
    recovery=_UP_AGAIN,
    when="a physical Ethernet interface that has been up, and carries no RDMA",
)
FLAPPING = Rule(
    "port-flapping",
    Severity.CRITICAL,
    Action.REPAIR,
    "The link keeps going down",
    _CHECK_CABLE,
    Clearing.QUIET,
    HOUR_S,
    # Our choice: a few losses a day can be maintenance, but five are a bad link.
    limit=5,
    window_s=DAY_S,
)
BOUNCED = Rule(
    "port-bounced",
    Severity.WARNING,
    Action.NONE,
    "The link went down and came back",
    "This becomes a drain if it repeats. Jobs that were using the port may have failed.",
    Clearing.QUIET,
    10 * MINUTE_S,
    symptom_of=(FLAPPING.code,),
)
SLOW = Rule(
    "port-slow",
    Severity.WARNING,
    Action.NONE,
    "The port has trained below its rate",
    "Collectives will wait for this rail. Reseat or replace the cable, and check the switch port's speed.",
    Clearing.RECOVERY,
    recovery="it is as fast again; if it is meant to be slower, by `railwatch faults clear --forget`",
    when="it is slower than before, or than most ports like it",
)
SATURATED = Rule(
    "port-counters-blind",
    Severity.INFO,
    Action.NONE,
    "Counters are stuck at their ceiling, and show no new errors",
    "Reset them, such as with `perfquery -R`. Until then the port is judged without them.",
    Clearing.RECOVERY,
    recovery="they have been reset",
)
UNREADABLE = Rule(
    "port-counters-unreadable",
    Severity.INFO,
    Action.NONE,
    "Counters cannot be read",
    "Nothing, if the firmware does not offer them. The port is judged without them.",
    Clearing.RECOVERY,
    recovery="they can be read",
)


def _rate(code: str, summary: str, limit: float, window_s: float, next_step: str = _CLEAN_CABLE) -> Rule:
    rule = Rule(code, Severity.WARNING, Action.NONE, summary, next_step, Clearing.QUIET, HOUR_S)
    return replace(rule, limit=limit, window_s=window_s)


_ON_THE_PATH = "This needs no drain. The cause may be anywhere on the path: compare other nodes on this rail."
# Each rule, and the counters whose rises it adds up. The limits follow the defaults of the NIC health
# monitor in NVIDIA's NVSentinel (docs/configuration/nic-health-monitor.md).
_RATES = {
    _rate("port-symbol-errors", "The link has many symbol errors", 121, HOUR_S): ("symbol_error",),
    _rate("port-link-integrity", "The link has integrity or buffer overrun errors", 1, HOUR_S): (
        "local_link_integrity_errors",
        "excessive_buffer_overrun_errors",
    ),
    _rate("port-link-recoveries", "The link keeps retraining", 6, MINUTE_S): ("link_error_recovery",),
    _rate("port-receive-errors", "The port receives many bad packets", 600, MINUTE_S): (
        "port_rcv_errors",
        "rx_errors",
    ),
    _rate("port-timeouts", "The port's packets go unanswered", 60, MINUTE_S, _ON_THE_PATH): (
        "local_ack_timeout_err",
        "retrans_timeout_events",
    ),
    _rate("port-discards", "The port discards many packets", 6000, MINUTE_S, _ON_THE_PATH): (
        "port_xmit_discards",
    ),
}
_RATED = [f"{counter}_total" for counters in _RATES.values() for counter in counters]
DOWN_CODES = (PORT_DOWN.code, PORT_INACTIVE.code, INTERFACE_DOWN.code)
RULES = (PORT_DOWN, PORT_INACTIVE, INTERFACE_DOWN, FLAPPING, BOUNCED, SLOW, *_RATES, SATURATED, UNREADABLE)


def is_up(port: Device) -> bool:
    return port.state in ("active", "active_defer", "up")


def role(port: Device) -> tuple[str, ...]:
    """Ports of one role sit in the same socket of the same kind of card."""
    card = port.info.get("board_id", ""), port.info.get("model", "")
    return (*card, port.info.get("link_layer", ""), port.info.get("port", ""), port.pci[-1:])


def siblings_say_in_use(port: Device, ports: Sequence[Device]) -> bool:
    """Whether three quarters of the ports of its role, and at least three, are up."""
    alike = [other for other in ports if role(other) == role(port) and "virtual" not in other.info]
    return port.kind is Kind.RDMA and bool(majority([is_up(other) for other in alike]))


def check_port(port: Device, why_in_use: str) -> list[Finding]:
    """`why_in_use` is empty for a port that nothing says should be up."""
    if is_up(port) or not why_in_use:
        return []
    if port.kind is Kind.ETHERNET:
        return [Finding(INTERFACE_DOWN, f"{port.label} is {port.state}; {why_in_use}")]
    waits_for_subnet_manager = port.state in ("init", "armed") and port.physical_state == "linkup"
    evidence = f"state {port.state}, physical state {port.physical_state or 'unknown'}; {why_in_use}"
    return [Finding(PORT_INACTIVE if waits_for_subnet_manager else PORT_DOWN, evidence)]


def check_flaps(context: RuleContext) -> list[Finding]:
    """The counters also catch an outage between two samples. Without them, the port's state is used."""
    port = context.device
    tracker = context.tracker
    seen = tracker.rise("down")
    counted = tracker.rise("link_downed_total") or tracker.rise("carrier_losses_total")
    # A counter may rise a sample before or after the state shows it, so it alone counts if it can.
    can_count = not port.values.keys().isdisjoint(("link_downed_total", "carrier_losses_total"))
    losses = counted if can_count else seen
    came_up = tracker.rise("up")
    if not (losses or came_up) or context.booting or "virtual" in port.info:
        return []
    tracker.note_times(FLAPPING, losses)
    findings = tracker.count(FLAPPING, losses, "losses of the link")
    # Raised as the port comes back, while port-down is still open, so the node is never healthy between
    # flaps. A port that comes up for the first time has lost nothing.
    if is_up(port) and tracker.ages_s(FLAPPING):
        evidence = "was down, and is up again" if came_up else "lost its link between two samples"
        findings.append(Finding(BOUNCED, f"{port.label} {evidence}"))
    return findings


def check_rate(context: RuleContext) -> list[Finding] | None:
    port = context.device
    if not is_up(port):
        return []
    rate = port.values.get("rate_gbit_per_s")
    if not rate:
        return None
    if "virtual" in port.info:
        return []
    # Only faster ports could make this one slow.
    faster = any(peer.values.get("rate_gbit_per_s", 0) > rate for peer in context.peers)
    rates = [
        p.values.get("rate_gbit_per_s", 0)
        for p in context.peers
        if faster and is_up(p) and role(p) == role(port)
    ]
    before = context.tracker.best(SLOW, rate)
    siblings = majority(rates)
    if rate >= max(before, siblings):
        return []
    why = f"it has run at {before:g}" if before > rate else f"most ports like it run at {siblings:g}"
    return [Finding(SLOW, f"it runs at {rate:g} Gb/s, and {why}")]


def check_errors(context: RuleContext) -> list[Finding]:
    """A link that is going down or training makes errors that say nothing new."""
    tracker = context.tracker
    if context.booting or not is_up(context.device) or tracker.rise("up") or not tracker.rise(*_RATED):
        return []
    return [
        finding
        for rule, counters in _RATES.items()
        for counter in counters
        for finding in tracker.count(rule, tracker.rise(f"{counter}_total"), f"of {counter}")
    ]


def check_counters(context: RuleContext) -> list[Finding]:
    port = context.device
    if not port.failed or not is_up(port):
        return []
    unreadable = [name for name in port.failed if name.endswith("_total") and name not in port.saturated]
    return [
        Finding(rule, "; ".join(f"{name.removesuffix('_total')} {port.failed[name]}" for name in names))
        for rule, names in ((SATURATED, port.saturated), (UNREADABLE, unreadable))
        if names
    ]


CHECKS = {"flaps": check_flaps, "rate": check_rate, "errors": check_errors, "counters": check_counters}
