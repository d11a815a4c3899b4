"""Makes a fabric of what InfiniBand's tools list: devices, and the ports that are joined."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from railwatch.topology.fabric import Cable, End, Fabric, unnamed_switch
from railwatch.topology.formats import fabric_tree
from railwatch.topology.formats.builder import islands_warning
from railwatch.topology.graph import Topology
from railwatch.util.names import is_name
from railwatch.util.text import clean, counted

# Whether it is a switch, and its GUID.
Device = tuple[bool, int]
Port = tuple[Device, int]

_FACTORY_TEXT = re.compile(r"MT[0-9]{4,5}\b|.*Mellanox Technologies|.*\bHCA\b(?!-)")
_NOT_HOSTS = ("localhost", "ubuntu")
_MANAGED = re.compile(r"MF[0-9]+;([^:]+):.*")
_AGGREGATION_NODE = "Aggregation Node"


class Records:
    """The tools list each cable from both of its ends. The first mention counts."""

    def __init__(self) -> None:
        self._descriptions: dict[Device, str] = {}
        self._rates: dict[tuple[Port, Port], str] = {}

    def describe(self, device: Device, description: str) -> None:
        if not self._descriptions.get(device):
            self._descriptions[device] = description

    def join(self, one: Port, other: Port, rate: str) -> None:
        self._rates.setdefault((one, other) if one < other else (other, one), rate)

    def fabric(self) -> Fabric:
        descriptions = self._descriptions
        names = _switch_names(descriptions)
        # By device, the fields of an End that follow its port.
        fields = {device: (name, True, "", False) for device, name in names.items()}
        adapters = []
        for device, text in descriptions.items():
            if device not in names:
                host, name = _host_and_name(text)
                fields[device] = name, False, host, _AGGREGATION_NODE in text
                adapters.append((device[1], clean(text.strip(), 64)))
        rates = {rate: clean(rate, 16) for rate in set(self._rates.values())}
        cables = tuple(
            Cable(End(near[1], near_port, *fields[near]), End(far[1], far_port, *fields[far]), rates[rate])
            for ((near, near_port), (far, far_port)), rate in self._rates.items()
        )
        cabled = {near[0] for near, _ in self._rates} | {far[0] for _, far in self._rates}
        lone = tuple((device[1], name) for device, name in names.items() if device not in cabled)
        return Fabric(cables, tuple(adapters), lone)


def topology(fabric: Fabric, path: Path, tool: str) -> Topology:
    """The fabric as a topology file: with the hosts that have no cable, and with warnings."""
    hosts = [_host_and_name(text)[0] for _, text in fabric.adapters if _AGGREGATION_NODE not in text]
    found = replace(fabric_tree.topology_of(fabric), other_nodes=tuple(dict.fromkeys(filter(None, hosts))))
    warnings = []
    if nameless := hosts.count(""):
        warnings.append(f"found {counted(nameless, 'adapter')} with no host name in the node description")
    if not fabric.cables:
        warnings.append(f"lists no cables: {tool} did not reach a fabric")
    warnings += islands_warning(found)
    return replace(found, warnings=tuple(f"{path}: {text}" for text in warnings))


def _host_and_name(description: str) -> tuple[str, str]:
    host, _, name = " ".join(description.split()).partition(" ")
    if _FACTORY_TEXT.match(description.strip()):
        return "", ""
    return host if is_name(host) and host.partition(".")[0] not in _NOT_HOSTS else "", clean(name, 64)


def _switch_names(descriptions: dict[Device, str]) -> dict[Device, str]:
    """A switch's name is its description if that is one word and unique, and otherwise its GUID."""
    own = {
        device: managed[1] if (managed := _MANAGED.fullmatch(text.strip())) else text.strip()
        for device, text in descriptions.items()
        if device[0]
    }
    uses = Counter(own.values())
    return {
        device: name if is_name(name) and uses[name] == 1 else unnamed_switch(device[1])
        for device, name in own.items()
    }
