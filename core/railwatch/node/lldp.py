"""Reads `lldpcli -f json0 show neighbors`, and picks the switch among each interface's neighbors.

Anything on the link can send LLDP, so all of its text is cleaned and bounded here.
"""

from collections import defaultdict
from collections.abc import Set

import msgspec
from msgspec import Struct

from railwatch.readings import Neighbor
from railwatch.util.text import clean

_FORWARDS = ("Bridge", "Router")
# The kinds of port id that are addresses. The port's description then has its name.
_ADDRESSES = ("mac", "ip")


class _Value(Struct):
    value: str = ""
    type: str = ""
    enabled: bool = False


class _Part(Struct):
    """A chassis or a port."""

    id: list[_Value] = []
    name: list[_Value] = []
    descr: list[_Value] = []
    capability: list[_Value] = []


class _Entry(Struct):
    name: str = ""
    via: str = ""
    chassis: list[_Part] = []
    port: list[_Part] = []


class _Section(Struct):
    interface: list[_Entry] = []


class _Output(Struct):
    lldp: list[_Section]


def switches(output: bytes, own_macs: Set[str]) -> dict[str, list[Neighbor]]:
    """By interface, the neighbors that are most likely its switch. Raises msgspec.DecodeError."""
    # lldpcli passes on bytes that are not UTF-8.
    document = msgspec.json.decode(output.decode(errors="replace"), type=_Output)
    ranked: dict[str, dict[tuple[bool, bool], list[Neighbor]]] = defaultdict(lambda: defaultdict(list))
    for entry in (entry for section in document.lldp for entry in section.interface):
        chassis = entry.chassis[0] if entry.chassis else _Part()
        port = entry.port[0] if entry.port else _Part()
        neighbor = Neighbor(entry.name, _text(chassis.id), _text(chassis.name), _port_name(port))
        if not (neighbor.chassis and neighbor.port) or _is_in_this_host(chassis, port, own_macs):
            continue
        forwards = any(each.enabled and each.type in _FORWARDS for each in chassis.capability)
        # A switch that also speaks CDP gives another chassis id there.
        alike = ranked[entry.name][forwards, entry.via == "LLDP"]
        if neighbor not in alike:
            alike.append(neighbor)
    return {name: by_rank[max(by_rank)] for name, by_rank in ranked.items()}


def _text(values: list[_Value]) -> str:
    return clean(values[0].value, 64).strip() if values else ""


def _port_name(port: _Part) -> str:
    if port.id and port.id[0].type in _ADDRESSES:
        return _text(port.descr) or _text(port.id)
    return _text(port.id) or _text(port.descr)


def _is_in_this_host(chassis: _Part, port: _Part, own_macs: Set[str]) -> bool:
    """The host's own functions, its adapter's firmware, or a DPU, whose kernel has this in its name."""
    if not own_macs.isdisjoint((_text(chassis.id), _text(port.id))):
        return True
    return any("bluefield" in each.value.lower() for each in chassis.descr)
