"""Reads one run of `ibnetdiscover`: the fabric, and what did not answer.

It exits 0 even if part of the fabric did not answer. It then leaves that part out, and prints a line for each
failed query, with the query's directed route: the port to leave by at each hop.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.topology.fabric import End, Fabric
from railwatch.topology.formats.ibnetdiscover import read_fabric

_NAME = Path("the output of ibnetdiscover")
_START = re.compile(rb"^# Initiated from node ([0-9a-f]{1,16})", re.MULTILINE)
_HEADER = re.compile(
    rb'^(?:Switch\s+[0-9]+\s+"S-([0-9a-f]{1,16})".* lid ([0-9]{1,5}) lmc|(?:Switch|Ca|Rt)\s)', re.MULTILINE
)
# A host chooses its adapter's description, which is printed amid other lines. So each pattern starts a line.
_SWITCH_GUIDS = re.compile(rb"^switchguid=0x([0-9a-f]{1,16})\(([0-9a-f]{1,16})\)", re.MULTILINE)
# libibnetdisc starts each of its errors with its source file and line.
_LIBRARY_ERROR = re.compile(rb"\S+\.c:[0-9]+; (.*)")
_QUERY = re.compile(rb"; 0((?:,[0-9]{1,3})*) Attr 0x([0-9a-f]+):")
_NODE_INFO = b"11"
# Mellanox's extended port info only tells FDR10 from QDR. Discovery goes on without it.
_OPTIONAL = b" Attr 0xff90:"


class Discovery(NamedTuple):
    fabric: Fabric
    # By switch.
    lids: dict[int, int]
    # ibqueryerrors names a switch by the GUID of its port 0, which need not be the switch's.
    guid_of_port: dict[int, int]


class Failures(NamedTuple):
    # The ports whose link is up, but whose other end did not answer.
    unanswered: frozenset[End]
    # The tool's words for each failure that is not one of those.
    others: tuple[str, ...]


def records(output: bytes) -> tuple[bytes, ...]:
    """One for each device. They do not change with the date, or with the order of the replies."""
    if output and not output.endswith(b"\n"):
        raise RailwatchError(f"{_NAME} is truncated: it ends in the middle of a line")
    return tuple(sorted(text.strip() for text in output.split(b"\n\n") if b"\t" in text or b'"' in text))


def fabric_of(texts: Sequence[bytes]) -> Fabric:
    return read_fabric(b"\n".join(texts).decode(errors="replace"), _NAME)


def read(texts: Sequence[bytes]) -> Discovery:
    """Takes the result of `records`."""
    fabric = fabric_of(texts)
    lids = {}
    guid_of_port = {}
    listed = 0
    for text in texts:
        for guid, lid in _HEADER.findall(text):
            listed += 1
            if guid:
                lids[int(guid, 16)] = int(lid)
        for guid, port_guid in _SWITCH_GUIDS.findall(text):
            guid_of_port[int(port_guid, 16)] = int(guid, 16)
    if not fabric.cables:
        raise RailwatchError("ibnetdiscover found no cables")
    # Each device that a cable leads to has a record of its own.
    named = len(fabric.adapters) + len(fabric.switch_names)
    if listed < named:
        raise RailwatchError(f"{_NAME} is truncated: it lists {listed:,} of {named:,} devices")
    return Discovery(fabric, lids, guid_of_port)


def failures(output: bytes, warnings: bytes, fabric: Fabric) -> Failures:
    """A site's wrapper may have joined the two streams, so both are searched."""
    lines = warnings.splitlines()
    if b".c:" in output:
        lines += output.splitlines()
    errors = [match[1] for line in lines if (match := _LIBRARY_ERROR.match(line)) and _OPTIONAL not in line]
    if not errors:
        return Failures(frozenset(), ())
    peers = {}
    for near, far, _ in fabric.cables:
        peers[near.guid, near.port] = far
        peers[far.guid, far.port] = near
    start = _START.search(output)
    unanswered = set()
    others = []
    for error in errors:
        query = _QUERY.search(error)
        port = None
        if start and query and query[2] == _NODE_INFO:
            route = [int(hop) for hop in query[1].split(b",")[1:]]
            port = _last_port(int(start[1], 16), route, peers, fabric)
        if port:
            unanswered.add(port)
        else:
            others.append(error.decode(errors="replace"))
    return Failures(frozenset(unanswered), tuple(others))


def _last_port(guid: int, route: list[int], peers: dict[tuple[int, int], End], fabric: Fabric) -> End | None:
    """The switch port by which a directed route takes its last hop."""
    for port in route[:-1]:
        if (guid, port) not in peers:
            return None
        guid = peers[guid, port].guid
    name = fabric.switch_names.get(guid)
    return End(guid, route[-1], name, True) if name and route else None
