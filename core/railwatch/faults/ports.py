"""Rules for RDMA ports and Ethernet interfaces."""

from collections.abc import Sequence

from railwatch.faults.model import Action, Severity
from railwatch.faults.rules import Clearing, Finding, Rule
from railwatch.readings import Device, Kind

_UP_AGAIN = "it is up again; if it is now unused, by `railwatch faults clear`"

PORT_DOWN = Rule(
    "port-down",
    Severity.CRITICAL,
    Action.REPAIR,
    "The port is down",
    "Drain the node. Check the cable, both transceivers and the switch port.",
    Clearing.RECOVERY,
    recovery=_UP_AGAIN,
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
)


def is_up(port: Device) -> bool:
    return port.state in ("active", "active_defer", "up")


def role(port: Device) -> tuple[str, ...]:
    """Ports of one role sit in the same socket of the same kind of card."""
    card = port.info.get("board_id", ""), port.info.get("model", "")
    return (*card, port.info.get("link_layer", ""), port.info.get("port", ""), port.pci[-1:])


def siblings_say_in_use(port: Device, ports: Sequence[Device]) -> bool:
    """Whether three quarters of the ports of its role, and at least three, are up."""
    alike = [other for other in ports if role(other) == role(port) and "virtual" not in other.info]
    up = sum(map(is_up, alike))
    return port.kind is Kind.RDMA and up >= 3 and up >= 0.75 * len(alike)


def check_port(port: Device, why_in_use: str) -> list[Finding]:
    """`why_in_use` is empty for a port that nothing says should be up."""
    if is_up(port) or not why_in_use:
        return []
    if port.kind is Kind.ETHERNET:
        return [Finding(INTERFACE_DOWN, f"{port.label} is {port.state}; {why_in_use}")]
    waits_for_subnet_manager = port.state in ("init", "armed") and port.physical_state == "linkup"
    evidence = f"state {port.state}, physical state {port.physical_state or 'unknown'}; {why_in_use}"
    return [Finding(PORT_INACTIVE if waits_for_subnet_manager else PORT_DOWN, evidence)]
