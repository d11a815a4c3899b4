"""Finds the devices whose error counters rose under load."""

from collections.abc import Sequence

from railwatch.checks.search.verdicts import Defect
from railwatch.checks.trials import FoundDefect
from railwatch.devices.rates import LINK_ERRORS
from railwatch.traffic.tally import Tally
from railwatch.v1 import probe_pb2 as pb


def rising_errors(tally: Tally, measurements: Sequence[pb.Measurement]) -> list[FoundDefect]:
    """Only counters that show damage count. Congestion alone causes retries and discards."""
    rises = {
        port: {name: rise for name, rise in counters.items() if f"{name}_total" in LINK_ERRORS}
        for port, counters in tally.ports().items()
    }
    rises |= {(each.node, each.device): dict(each.counters) for each in measurements if each.counters}
    found = []
    for (node, device), counters in rises.items():
        if risen := [f"{name} rose by {rise:,}" for name, rise in sorted(counters.items()) if rise]:
            text = f"Errors under load: {', '.join(risen)}"
            found.append(FoundDefect(node, device, Defect.ERROR_COUNTERS, text))
    return found
