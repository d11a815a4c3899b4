"""Traffic summed over nodes, for each rail."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from railwatch.faults.model import Health
from railwatch.fleet.node import Brief, Node


class RailTotals(NamedTuple):
    """A port whose state is unknown is neither up nor down. A sum is of the ports that are known."""

    rail: int
    ports: int
    up: int
    down: int
    tx_bytes_per_s: float | None
    rx_bytes_per_s: float | None
    recent_errors: float | None


def rail_totals(nodes: Iterable[Node]) -> list[RailTotals]:
    by_rail: dict[int, list[Brief]] = defaultdict(list)
    for node in nodes:
        for port in node.devices:
            if port.rail is not None:
                by_rail[port.rail].append(port)
    return [_totals(rail, ports) for rail, ports in sorted(by_rail.items())]


def _totals(rail: int, ports: list[Brief]) -> RailTotals:
    known = [port for port in ports if port.health is not Health.UNKNOWN]
    up = sum(port.note.startswith("active") for port in known)
    return RailTotals(
        rail,
        len(ports),
        up,
        len(known) - up,
        _sum(port.tx_bytes_per_s for port in ports),
        _sum(port.rx_bytes_per_s for port in ports),
        _sum(port.recent_errors for port in ports),
    )


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None
