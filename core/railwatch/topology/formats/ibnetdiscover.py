"""Reads the output of `ibnetdiscover`, with or without -p."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.topology.fabric import Cable, End, Fabric
from railwatch.topology.formats import trunks
from railwatch.topology.formats.builder import islands_warning
from railwatch.topology.graph import Topology
from railwatch.util.names import is_name
from railwatch.util.text import clean, counted, quoted

SIGNATURE = re.compile(
    r'^(?:(?:Switch|Ca|Rt)\s+[0-9]+\s+"[SHR]-|(?:CA|SW|RT) +[0-9]+ +[0-9]+ +0x)', re.MULTILINE
)

_GUID = r"([0-9a-fA-F]{1,16})"
_PORT = r"\[([0-9]{1,3})\](?:\[ext [0-9]+\])?(?:\(\w+\))?"
_HEADER = re.compile(rf'(?:Switch|Ca|Rt)\s+[0-9]+\s+"([SHR])-{_GUID}"\s+#\s*"(.*)"')
_LINK = re.compile(rf'{_PORT}\s*"([SHR])-{_GUID}"{_PORT}\s*#[^"]*"(.*)"\s+lid\s+[0-9]+(?:\s+(\S+))?')
_END = rf"(CA|SW|RT) +[0-9]+ +([0-9]{{1,3}}) +0x{_GUID}"
_PORT_LINE = re.compile(rf"{_END} +(\S+) +(\S+) +(?:- +{_END} +\( *'(.*)' - '(.*)' *\)|'(.*)')")
# Other lines are skipped. A line that starts like this must parse, or a cable would be silently lost.
_RECORD_START = re.compile(r"\[[0-9]|(?:Switch|Ca|Rt|CA|SW|RT)\s")
_FACTORY_TEXT = re.compile(r"MT[0-9]{4,5}\b|.*Mellanox Technologies|.*\bHCA\b(?!-)")
_NOT_HOSTS = ("localhost", "ubuntu")
_MANAGED = re.compile(r"MF[0-9]+;([^:]+):.*")


class _Device(NamedTuple):
    guid: int
    is_switch: bool


_Port = tuple[_Device, int]


def read_fabric(text: str, path: Path) -> Fabric:
    """`path` names the text in errors."""
    descriptions: dict[_Device, str] = {}
    # Each cable is listed from both of its ends.
    rates: dict[tuple[_Port, _Port], str] = {}
    for described, ports, rate in _records(text, path):
        for device, description in described:
            descriptions[device] = descriptions.get(device) or description
        if ports:
            near, far = sorted(ports, key=lambda port: (port[0].is_switch, port))
            rates.setdefault((near, far), clean(rate, 16))

    names = _switch_names(descriptions)
    hosts = {device: _host_and_name(text) for device, text in descriptions.items() if not device.is_switch}

    def end(device: _Device, port: int) -> End:
        if device.is_switch:
            return End(device.guid, port, names[device], True)
        return End(
            device.guid,
            port,
            hosts[device][1],
            False,
            hosts[device][0],
            "Aggregation Node" in descriptions[device],
        )

    cables = tuple(Cable(end(*near), end(*far), rate) for (near, far), rate in rates.items())
    adapters = tuple((device.guid, clean(descriptions[device].strip(), 64)) for device in hosts)
    cabled = {end.guid for cable in cables for end in cable[:2] if end.is_switch}
    lone = tuple((device.guid, name) for device, name in names.items() if device.guid not in cabled)
    return Fabric(cables, adapters, lone)


def parse(text: str, path: Path) -> Topology:
    fabric = read_fabric(text, path)
    hosts = [_host_and_name(text)[0] for _, text in fabric.adapters if "Aggregation Node" not in text]
    topology = replace(trunks.topology_of(fabric), other_nodes=tuple(dict.fromkeys(filter(None, hosts))))
    warnings = []
    if nameless := hosts.count(""):
        warnings.append(f"found {counted(nameless, 'adapter')} with no host name in the node description")
    if not fabric.cables:
        warnings.append("lists no cables: ibnetdiscover did not reach a fabric")
    warnings += islands_warning(topology)
    return replace(topology, warnings=tuple(f"{path}: {text}" for text in warnings))


def _records(text: str, path: Path) -> Iterator[tuple[list[tuple[_Device, str]], list[_Port], str]]:
    """For each line, the devices that it describes, the two ports that it joins, and their rate."""
    local = None
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if not _RECORD_START.match(line):
            continue
        if local and (match := _LINK.match(line)):
            peer = _Device(int(match[3], 16), match[2] == "S")
            yield [(peer, match[5])], [(local, int(match[1])), (peer, int(match[4]))], match[6] or ""
        elif match := _HEADER.match(line):
            local = _Device(int(match[2], 16), match[1] == "S")
            yield [(local, match[3])], [], ""
        elif match := _PORT_LINE.match(line):
            own = _Device(int(match[3], 16), match[1] == "SW")
            if match[6] is None:
                yield [(own, match[11])], [], ""
            else:
                peer = _Device(int(match[8], 16), match[6] == "SW")
                ports = [(own, int(match[2])), (peer, int(match[7]))]
                yield [(own, match[9]), (peer, match[10])], ports, match[4] + match[5]
        else:
            raise RailwatchError(
                f"{path}:{number}: not valid ibnetdiscover output (is the file truncated?): {quoted(line)}"
            )


def _host_and_name(description: str) -> tuple[str, str]:
    host, _, name = " ".join(description.split()).partition(" ")
    if _FACTORY_TEXT.match(description.strip()):
        return "", ""
    return host if is_name(host) and host.partition(".")[0] not in _NOT_HOSTS else "", clean(name, 64)


def _switch_names(descriptions: dict[_Device, str]) -> dict[_Device, str]:
    """A switch's name is its description if that is one word and unique, and otherwise its GUID."""
    own = {
        device: managed[1] if (managed := _MANAGED.fullmatch(text.strip())) else text.strip()
        for device, text in descriptions.items()
        if device.is_switch
    }
    uses = Counter(own.values())
    return {
        device: name if is_name(name) and uses[name] == 1 else f"S-{device.guid:016x}"
        for device, name in own.items()
    }
