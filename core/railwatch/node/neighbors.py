"""Which switch each of a node's ports is cabled to, by LLDP."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from railwatch.readings import Device, Interface, Kind, Neighbor, Sample, SourceState

READ_EVERY_S = 30.0
# Our choice: five minutes outlast a restart of lldpd or of the switch's own LLDP. After that, a link that
# is up and silent may have been moved.
_SILENT_READS = 10
# A VLAN on a bond takes two steps.
_MAX_DEPTH = 4


class StoredNeighbors(Struct):
    # By device key. A port on a bond has one for each member.
    ports: dict[str, list[Neighbor]] = {}


class Neighbors:
    """A port that is down keeps its last neighbors, so that its fault can name the switch."""

    def __init__(self, remembered: StoredNeighbors) -> None:
        self.remembered = remembered
        # Why no port has a neighbor, or why they could not be read.
        self.trouble = ""
        self.has_lldpd = False
        self._silent_reads: Counter[str] = Counter()

    def of(self, key: str) -> Sequence[Neighbor]:
        return self.remembered.ports.get(key, ())

    def observe(self, sample: Sample, devices: Sequence[Device]) -> None:
        interfaces = {each.name: each for each in sample.interfaces}
        silent = (each.name for each in sample.interfaces if each.is_up and not each.neighbors)
        self._silent_reads = Counter({name: self._silent_reads[name] + 1 for name in silent})
        ports = {}
        for device in devices:
            known = {neighbor.interface: neighbor for neighbor in self.of(device.key)}
            names = _members(_netdev(device, devices), interfaces) or list(known)
            current = (self._current(interfaces.get(name), known.get(name), device) for name in names)
            if neighbors := [replace(each, is_bonded=len(names) > 1) for each in current if each]:
                ports[device.key] = neighbors
        self.remembered = StoredNeighbors(ports)
        self.has_lldpd = sample.state is not SourceState.ABSENT
        self.trouble = sample.detail
        if sample.state is SourceState.OK and not ports:
            self.trouble = "lldpd has no switch among its neighbors"

    def _current(self, interface: Interface | None, last: Neighbor | None, port: Device) -> Neighbor | None:
        if interface is None or not interface.is_up:
            return last
        if not interface.neighbors:
            return last if self._silent_reads[interface.name] < _SILENT_READS else None
        # Something between the port and those switches passes LLDP on, so none of them is known to be next.
        if len({neighbor.chassis for neighbor in interface.neighbors}) > 1:
            return None
        neighbor = min(interface.neighbors, key=lambda each: each.port)
        return replace(neighbor, gbit_per_s=port.values.get("rate_gbit_per_s", 0))


def _netdev(device: Device, devices: Sequence[Device]) -> str:
    if device.kind is Kind.ETHERNET:
        return "" if "bond" in device.info else device.label
    if device.kind is not Kind.RDMA or device.info.get("link_layer") != "Ethernet":
        return ""
    if "netdev" in device.info:
        return device.info["netdev"]
    # A port that was down when the agent started has no GID, and so names no interface.
    beside = [each.label for each in devices if each.kind is Kind.ETHERNET and each.pci == device.pci != ""]
    return beside[0] if len(beside) == 1 else ""


def _members(name: str, interfaces: Mapping[str, Interface], depth: int = 0) -> list[str]:
    """The interfaces with a cable that lie beneath a VLAN or a bond. lldpd listens on those."""
    if name not in interfaces or depth > _MAX_DEPTH:
        return []
    lower = [member for each in interfaces[name].lower for member in _members(each, interfaces, depth + 1)]
    return lower or [name]
