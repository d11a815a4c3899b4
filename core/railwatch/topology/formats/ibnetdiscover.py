"""Reads the output of `ibnetdiscover`, with or without -p."""

import re
from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.topology.fabric import Fabric
from railwatch.topology.formats import ib_records
from railwatch.topology.graph import Topology
from railwatch.util.text import quoted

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


def parse(text: str, path: Path) -> Topology:
    return ib_records.topology(read_fabric(text, path), path, "ibnetdiscover")


def read_fabric(text: str, path: Path) -> Fabric:
    """`path` names the text in errors. It reads a line at a time, so that other threads can run."""
    records = ib_records.Records()
    local = None
    for number, line in enumerate(text.split("\n"), 1):
        line = line.strip()
        if local and (match := _LINK.match(line)):
            port, kind, guid, peer_port, description, rate = match.groups("")
            peer = kind == "S", int(guid, 16)
            records.describe(peer, description)
            records.join((local, int(port)), (peer, int(peer_port)), rate)
        elif not _RECORD_START.match(line):
            continue
        elif match := _HEADER.match(line):
            local = match[1] == "S", int(match[2], 16)
            records.describe(local, match[3])
        elif match := _PORT_LINE.match(line):
            own = match[1] == "SW", int(match[3], 16)
            records.describe(own, match[9] or match[11] or "")
            if match[6]:
                peer = match[6] == "SW", int(match[8], 16)
                records.describe(peer, match[10])
                records.join((own, int(match[2])), (peer, int(match[7])), match[4] + match[5])
        else:
            raise RailwatchError(
                f"{path}:{number}: not valid ibnetdiscover output (is the file truncated?): {quoted(line)}"
            )
    return records.fabric()
