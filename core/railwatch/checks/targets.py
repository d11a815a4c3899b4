"""The nodes of a check, as their agents describe them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from railwatch.faults.model import Fault
from railwatch.util.text import clean
from railwatch.v1 import node_pb2
from railwatch.wire import meanings

# Of the faults that a check raises, and so can clear.
CODE_PREFIX = "check-"
_DOWN_STATES = ("down", "init", "armed")


class Port(NamedTuple):
    rail: int
    label: str
    gbit_per_s: float


class Target(NamedTuple):
    name: str
    inventory: node_pb2.Inventory
    # Those that torch can use.
    accelerators: list[str]
    # By lane, the rails that are up. One that is down has a fault already.
    ports: dict[str, Port]
    down: list[str]
    # Only nodes of the same hardware are compared.
    hardware: str
    # It has a fault from an earlier check.
    mistrusted: bool
    # Names a fault that drains it and that no check clears; empty if it has none.
    cannot_pass: str = ""

    def label(self, lane: str) -> str:
        return self.ports[lane].label if lane in self.ports else lane


def target_of(
    name: str, inventory: node_pb2.Inventory, status: node_pb2.Status, faults: Iterable[Fault] = ()
) -> Target:
    kinds = (node_pb2.DEVICE_KIND_GPU, node_pb2.DEVICE_KIND_NPU)
    accelerators = [device for device in inventory.devices if device.kind in kinds]
    briefs = {device.id: device for device in status.devices}
    rails = [(device, briefs.get(device.id)) for device in inventory.devices if device.HasField("rail")]
    down = [device.id for device, brief in rails if brief and meanings.port_state(brief.note) in _DOWN_STATES]
    ports = {
        f"rail{device.rail}": Port(device.rail, device.id, brief.rate_gbit_per_s if brief else 0.0)
        for device, brief in rails
        if device.id not in down
    }
    models = [
        device.info.get("model", "") for device in (*accelerators[:1], *(device for device, _ in rails[:1]))
    ]
    hardware = clean(" and ".join(filter(None, models)), 120) or "no accelerator"
    mistrusted = any(fault.code.startswith(CODE_PREFIX) for fault in status.faults)
    labels = [device.id for device in accelerators]
    return Target(name, inventory, labels, ports, down, hardware, mistrusted, why_cannot_pass(faults))


def why_cannot_pass(faults: Iterable[Fault]) -> str:
    for fault in faults:
        if fault.drains and not fault.code.startswith(CODE_PREFIX):
            part = fault.device or "the node"
            return f"{part} has the active fault {fault.code}, which this check cannot clear"
    return ""


def by_hardware(targets: Iterable[Target]) -> dict[str, list[Target]]:
    classes = defaultdict(list)
    for target in targets:
        classes[target.hardware].append(target)
    return dict(classes)


def usual_rate(targets: Iterable[Target]) -> float:
    rates = Counter(port.gbit_per_s for target in targets for port in target.ports.values())
    return rates.most_common(1)[0][0] if rates else 0.0
