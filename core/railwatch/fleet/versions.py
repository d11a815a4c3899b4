"""What the nodes run and have, and which of them differ."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from railwatch.readings import Kind
from railwatch.util.text import clean
from railwatch.v1 import node_pb2
from railwatch.wire import enums

_PARTS = {Kind.GPU: "firmware", Kind.NPU: "firmware", Kind.TPU: "", Kind.RDMA: "firmware", Kind.HOST: "BIOS"}


class Variant(NamedTuple):
    what: str
    value: str
    # Nodes, or where a node's own devices differ, NODE/DEVICE.
    places: list[str]
    # What more have than any other value, if there is one.
    usual: str | None

    @property
    def stands_out(self) -> bool:
        return self.value != self.usual


def variants(inventories: Mapping[str, node_pb2.Inventory]) -> list[Variant]:
    """Firmware and counts are compared only within one model."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node, inventory in inventories.items():
        for name, version in inventory.versions.items():
            found[clean(name, 40).replace("_", " ")][clean(version, 80)].append(node)
        models = defaultdict(list)
        for device in inventory.devices:
            if (kind := enums.KIND.from_wire.get(device.kind)) in _PARTS:
                models[kind, clean(device.info.get("model") or kind, 60)].append(device)
        for (kind, model), devices in models.items():
            if kind is not Kind.HOST:
                found[f"number of {model}"][str(len(devices))].append(node)
            firmware = {clean(each.id, 64): clean(each.info.get("firmware", ""), 80) for each in devices}
            commonest = Counter(firmware.values()).most_common(1)[0][0]
            places = {node: commonest} | {f"{node}/{k}": v for k, v in firmware.items() if v != commonest}
            for place, version in places.items() if any(firmware.values()) else ():
                found[f"{model} {_PARTS[kind]}"][version or "unknown"].append(place)
    listed = []
    for what, values in sorted(found.items()):
        ranked = sorted(values.items(), key=lambda item: -len(item[1]))
        is_tie = len(ranked) > 1 and len(ranked[0][1]) == len(ranked[1][1])
        listed += [Variant(what, value, places, None if is_tie else ranked[0][0]) for value, places in ranked]
    return listed
