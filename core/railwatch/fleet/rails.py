"""Traffic summed over nodes, for each rail."""

from collections.abc import Iterable
from dataclasses import dataclass

from railwatch.faults.model import Health
from railwatch.fleet.node import Node
from railwatch.wire import enums, meanings
from railwatch.wire.decoding import number

_SUMMED = ("tx_bytes_per_s", "rx_bytes_per_s", "recent_errors")
_KNOWN = {wire for wire, health in enums.HEALTH.from_wire.items() if health is not Health.UNKNOWN}


@dataclass
class RailTotals:
    """A port whose state is unknown is neither up nor down. A sum is of the ports that are known."""

    rail: int
    ports: int = 0
    up: int = 0
    down: int = 0
    tx_bytes_per_s: float | None = None
    rx_bytes_per_s: float | None = None
    recent_errors: float | None = None


def add_rails(totals: dict[int, RailTotals], nodes: Iterable[Node]) -> None:
    """Add these nodes' ports to the totals. It reads the raw messages, since it runs for every node."""
    for node in nodes:
        for port in (device for device in node.status.devices if device.HasField("rail")):
            rail = totals.get(port.rail) or totals.setdefault(port.rail, RailTotals(port.rail))
            rail.ports += 1
            if not node.live:
                continue
            if port.health in _KNOWN:
                if meanings.port_state(port.note) in ("active", "active_defer"):
                    rail.up += 1
                else:
                    rail.down += 1
            for name in _SUMMED:
                value = number(port, name)
                if value is not None:
                    setattr(rail, name, (getattr(rail, name) or 0) + value)
