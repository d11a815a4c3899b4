"""Which RDMA ports are a node's rails, and in what order."""

from collections import Counter
from collections.abc import Callable, Sequence

from railwatch.devices.ports import role
from railwatch.readings import Device
from railwatch.util.names import natural


def number_rails(
    ports: list[Device], in_use: Callable[[Device], bool], named: Sequence[str]
) -> dict[str, int]:
    """Rail numbers by device key.

    Unless the config names them, the rails are the ports of the commonest role in use, which leaves
    out storage and management. A dead port of that role keeps its number, so that rail 5 is the same
    rail on every node.
    """
    if named:
        return {port.key: named.index(port.label) for port in ports if port.label in named}
    physical = [port for port in ports if "virtual" not in port.info] or ports
    counts = Counter(role(port) for port in physical if in_use(port))
    most = max(counts.values(), default=-1)
    rails = [port for port in physical if counts[role(port)] == most]
    rails.sort(key=lambda port: (port.pci, natural(port.label)))
    return {port.key: rail for rail, port in enumerate(rails)}
