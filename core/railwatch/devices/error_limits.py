"""How far an error counter may rise in a short time, such as a test or the gap between two sweeps."""

from typing import NamedTuple

LINK_DOWNED = "link_downed"


class Limit(NamedTuple):
    per_s: float = 0.0
    # Our choice, where no source is given: one error can be chance.
    by_chance: int = 1

    def allowed(self, duration_s: float) -> int:
        return int(self.per_s * duration_s) + self.by_chance


# The ports' rates are those of the agent's rules, in `ports`. The 10 by chance are what
# infiniband-diags suggests, in etc/error_thresholds.
RECEIVE_ERRORS = Limit(10, by_chance=10)
# Damage on a port's own cable.
CABLE_LIMITS = {
    "symbol_error": Limit(120 / 3600, by_chance=10),
    "port_rcv_errors": RECEIVE_ERRORS,
    "link_error_recovery": Limit(5 / 60),
    "local_link_integrity_errors": Limit(),
    "excessive_buffer_overrun_errors": Limit(),
}


def is_switch_wide(erring_ports: int, ports: int) -> bool:
    """Whether so many of a switch's ports count errors that the switch is suspect, and not their cables."""
    return erring_ports > 1 and 2 * erring_ports > ports
