"""Compares the nodes' software versions, firmware and numbers of devices."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from railwatch.readings import Kind
from railwatch.util.text import clean
from railwatch.v1 import node_pb2
from railwatch.wire import enums

_FIRMWARE_NAMES = {
    Kind.GPU: "firmware",
    Kind.NPU: "firmware",
    Kind.TPU: "",
    Kind.RDMA: "firmware",
    Kind.HOST: "BIOS",
}


class Variant(NamedTuple):
    """One value of one thing, such as a driver's version, and where it is found."""

    what: str
    value: str
    # Nodes, or where a node's own devices differ, NODE/DEVICE.
    places: list[str]
    # The most common value of the same thing, or None if there is a tie.
    most_common: str | None

    @property
    def differs(self) -> bool:
        return self.value != self.most_common


def variants(inventories: Mapping[str, node_pb2.Inventory]) -> list[Variant]:
    """Sorted by the thing, with its most common value first."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for node, inventory in inventories.items():
        for what, value, place in _facts(node, inventory):
            found[what][value].append(place)
    listed = []
    for what, values in sorted(found.items()):
        ranked = sorted(values.items(), key=lambda item: -len(item[1]))
        is_tie = len(ranked) > 1 and len(ranked[0][1]) == len(ranked[1][1])
        most_common = None if is_tie else ranked[0][0]
        listed += [Variant(what, value, places, most_common) for value, places in ranked]
    return listed


def _facts(node: str, inventory: node_pb2.Inventory) -> Iterator[tuple[str, str, str]]:
    """Each as (what, value, place). Firmware and counts are compared only within one model."""
    for name, version in inventory.versions.items():
        yield clean(name, 40).replace("_", " "), clean(version, 80), node
    models = defaultdict(list)
    for device in inventory.devices:
        kind = enums.KIND.from_wire.get(device.kind)
        if kind in _FIRMWARE_NAMES:
            models[kind, clean(device.info.get("model") or kind, 60)].append(device)
    for (kind, model), devices in models.items():
        if kind is not Kind.HOST:
            yield f"number of {model}", str(len(devices)), node
        firmware = {clean(each.id, 64): clean(each.info.get("firmware", ""), 80) for each in devices}
        if not any(firmware.values()):
            continue
        what = f"{model} {_FIRMWARE_NAMES[kind]}"
        most_common = Counter(firmware.values()).most_common(1)[0][0]
        yield what, most_common or "unknown", node
        for label, version in firmware.items():
            if version != most_common:
                yield what, version or "unknown", f"{node}/{label}"
