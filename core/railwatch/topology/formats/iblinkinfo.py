"""Reads the output of `iblinkinfo`, with or without --line.

The layouts are those of print_port in rdma-core's infiniband-diags/iblinkinfo.c.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.topology.fabric import Fabric
from railwatch.topology.formats import ib_records
from railwatch.topology.graph import Topology
from railwatch.util.text import quoted

SIGNATURE = re.compile(r"\] +==\(")

_GUID = r"0x([0-9a-fA-F]{1,16})"
_PORT = r"([0-9]{1,5})\s+([0-9]{1,3})\[[ 0-9]*\]"
_HEADER = re.compile(rf"(?:Switch:\s+{_GUID}|CA:|Router:)\s*(.*):")
_OWN = re.compile(rf'(?:{_GUID}\s+(?:"(.*)"\s+)?)?{_PORT}')
_PEER = re.compile(rf'(?:{_GUID}\s+)?{_PORT}\s+"(.*)"\s+\(.*\)')
_NO_PEER = re.compile(r'\[\s*\]\s+""\s+\(\s*\)|"Port not available"')
_RATE = re.compile(r"\s*([0-9]{1,2})X\s+([0-9.]+) Gbps( \(FDR10\))?")
# By the Gb/s that a lane signals at.
_SPEEDS = {
    "2.5": "SDR",
    "5.0": "DDR",
    "10.0": "QDR",
    "14.0625": "FDR",
    "25.78125": "EDR",
    "53.125": "HDR",
    "106.25": "NDR",
    "212.5": "XDR",
}


class _Side(NamedTuple):
    """Without --line, this is all that a row says of the other end."""

    lid: int
    port: int
    description: str


class _Row(NamedTuple):
    line: int
    guid: int
    own: _Side
    # Whether it follows a switch's heading. --line prints no headings.
    is_switch: bool
    peer: _Side | None
    peer_guid: int | None
    rate: str


def parse(text: str, path: Path) -> Topology:
    return ib_records.topology(read_fabric(text, path), path, "iblinkinfo")


def read_fabric(text: str, path: Path) -> Fabric:
    rows = list(_rows(text, path))
    # With no subnet manager every LID is zero, so a port is known by both of its cable's ends.
    guids: dict[tuple[_Side, _Side | None], set[int]] = defaultdict(set)
    # Each port of an adapter has a GUID of its own. A switch's share one.
    ports: dict[int, set[int]] = defaultdict(set)
    for row in rows:
        guids[row.own, row.peer].add(row.guid)
        ports[row.guid].add(row.own.port)
        if row.peer and row.peer_guid is not None:
            ports[row.peer_guid].add(row.peer.port)
    switches = {row.guid for row in rows if row.is_switch} | {guid for guid in ports if len(ports[guid]) > 1}

    records = ib_records.Records()
    for row in rows:
        own = row.guid in switches, row.guid
        records.describe(own, row.own.description)
        if row.peer is None:
            continue
        found = guids[row.peer, row.own] if row.peer_guid is None else {row.peer_guid}
        if len(found) != 1:
            problem = "cannot be told from others" if found else "is not listed"
            raise RailwatchError(
                f"{path}:{row.line}: {quoted(row.peer.description)} port {row.peer.port} {problem}: "
                "give the whole output of `iblinkinfo --line` or of `ibnetdiscover`"
            )
        (guid,) = found
        peer = guid in switches, guid
        records.describe(peer, row.peer.description)
        records.join((own, row.own.port), (peer, row.peer.port), row.rate)
    return records.fabric()


def _rows(text: str, path: Path) -> Iterator[_Row]:
    header = None
    for number, line in enumerate(text.split("\n"), 1):
        before, arrow, rest = line.partition("==(")
        if not arrow:
            header = _HEADER.fullmatch(line.strip()) or header
            continue
        link, _, after = rest.partition(")==>")
        own = _OWN.fullmatch(before.strip())
        peer = _PEER.fullmatch(after.strip())
        switch = header[1] if header and own and not own[1] else None
        if not (own and (own[1] or switch) and (peer or _NO_PEER.fullmatch(after.strip()))):
            raise RailwatchError(
                f"{path}:{number}: not valid iblinkinfo output (is the file truncated?): "
                + quoted(line.strip())
            )
        description = header[2] if header and own[2] is None else own[2] or ""
        yield _Row(
            number,
            int(switch or own[1], 16),
            _Side(int(own[3]), int(own[4]), description.strip()),
            switch is not None,
            _Side(int(peer[2]), int(peer[3]), peer[4].strip()) if peer else None,
            int(peer[1], 16) if peer and peer[1] else None,
            _rate(link),
        )


def _rate(link: str) -> str:
    """As ibnetdiscover writes it."""
    match = _RATE.match(link)
    if match is None:
        return ""
    return f"{match[1]}x{'FDR10' if match[3] else _SPEEDS.get(match[2], '???')}"
