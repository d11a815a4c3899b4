"""Reads Slurm's topology.conf, and the output of `scontrol show topology`, which is almost the same."""

import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.topology.formats.builder import Budget, Builder, Region
from railwatch.topology.graph import Topology
from railwatch.topology.torus import TorusPlacement, Xyz
from railwatch.util.text import quoted

_PAIR = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|(\S*))')
_INCLUDE = re.compile(r"include\s+([^=]+?)\s*", re.IGNORECASE)
_MAX_INCLUDES = 200
# The key that opens a record, those that may follow it, and those that only scontrol prints.
_RECORDS = {
    "switchname": (("Nodes", "Switches", "LinkSpeed"), ("Level",)),
    "blockname": (("Nodes",), ("BlockIndex", "BlockSize")),
    "ringname": (("Nodes",), ("RingSize",)),
    "blocksizes": ((), ()),
    "aggregatedblock": ((), ("BlockIndex", "Nodes", "BlockSize")),
    "torusname": ((), ("Dims", "Nodes", "PlacementDims", "Anchors")),
}


def parse(text: str, path: Path, read: Callable[[Path], str]) -> Topology:
    builder = Builder(Budget())
    # scontrol gives each block's size, and no list of them.
    sizes: dict[str, None] = {}
    for place, line in _lines(text, [path], read, itertools.count(1)):
        pairs = _pairs(place, line)
        values = _values(place, pairs)
        _add(builder, place, pairs[0][0].lower(), pairs[0][1], values)
        if "blocksize" in values and values["blocksize"] not in sizes:
            sizes[values["blocksize"]] = None
            builder.block_sizes(place, list(sizes))
    return builder.build(str(path))


def _lines(
    text: str, paths: list[Path], read: Callable[[Path], str], includes: Iterator[int]
) -> Iterator[tuple[str, str]]:
    """Each logical line with its place: comments are cut, continuations joined and includes read.

    `paths` is the chain of includes, from the top file to the file of `text`.
    """
    path = paths[-1]
    pieces: list[str] = []
    # The blank line added here ends a continuation that the file leaves open.
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        piece = re.split(r"(?<!\\)#", physical, maxsplit=1)[0].rstrip()
        if (len(piece) - len(piece.rstrip("\\"))) % 2:
            pieces.append(piece[:-1])
            continue
        place = f"{path}:{number - len(pieces)}"
        line = re.sub(r"\\(.)", r"\1", "".join([*pieces, piece]))
        pieces.clear()
        if include := _INCLUDE.fullmatch(line):
            other = paths[0].parent / include[1]
            if "*" in include[1]:
                raise RailwatchError(f"{place}: Slurm does not allow a wildcard in an Include")
            if other.resolve() in map(Path.resolve, paths):
                raise RailwatchError(f"{place}: {quoted(include[1])} includes itself")
            if next(includes) > _MAX_INCLUDES:
                raise RailwatchError(f"{place}: a file may have at most {_MAX_INCLUDES} includes")
            try:
                included = read(other).replace("\xa0", " ")
            except RailwatchError as error:
                raise RailwatchError(f"{place}: {error}") from None
            yield from _lines(included, [*paths, other], read, includes)
        elif line:
            yield place, line


def _pairs(place: str, line: str) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    position = 0
    while position < len(line):
        match = _PAIR.match(line, position)
        if not match:
            hint = " (a list must not contain spaces)" if pairs else ""
            raise RailwatchError(
                f"{place}: expected Key=Value, found {quoted(line[position:].strip())}{hint}"
            )
        pairs.append((match[1], match[2] or match[3] or ""))
        position = match.end()
    return pairs


def _values(place: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    opener = pairs[0][0]
    if opener.lower() not in _RECORDS:
        raise RailwatchError(
            f"{place}: a line must start with SwitchName, BlockName, BlockSizes or RingName, "
            f"not {quoted(opener)}"
        )
    configured, printed = _RECORDS[opener.lower()]
    values = {key.lower(): value for key, value in pairs[1:] if value != "(null)"}
    is_printed = not configured or any(key in values for key in ("level", "blockindex", "ringsize"))
    known = configured + printed if is_printed else configured
    for key, _ in pairs[1:]:
        if key.lower() not in map(str.lower, known):
            allowed = ", ".join(configured or printed) or "no other key"
            raise RailwatchError(f"{place}: unknown key {quoted(key)}; {opener} takes {allowed}")
    return values


def _add(builder: Builder, place: str, kind: str, name: str, values: dict[str, str]) -> None:
    nodes = values.get("nodes")
    children = values.get("switches", "")
    match kind:
        case "switchname":
            # scontrol also prints all the nodes that are below an inner switch.
            if nodes and children and "level" not in values:
                raise RailwatchError(f"{place}: a switch may have Nodes or Switches, but not both")
            speed = values.get("linkspeed", "1")
            if not re.fullmatch(r"[0-9]{1,10}", speed):
                raise RailwatchError(f"{place}: LinkSpeed must be a whole number, not {quoted(speed)}")
            builder.switch(place, name, nodes, children, int(speed))
        case "blockname":
            builder.block(place, name, nodes)
        case "blocksizes":
            builder.block_sizes(place, name.split(","))
        case "ringname":
            builder.ring(place, name, nodes or "")
        case "torusname" if "placementdims" in values:
            box = _dims(place, values["placementdims"])
            placement = TorusPlacement(box, (0, 0, 0), box)
            anchors = len(builder.placement(place, name, placement).anchors(placement))
            if values.get("anchors", str(anchors)) != str(anchors):
                builder.warn(place, "scontrol does not print the torus's anchor positions: use topology.yaml")
        case "torusname":
            dims = _dims(place, values.get("dims", ""))
            builder.torus(place, name, dims, [Region(place, (0, 0, 0), dims, nodes)] if nodes else [])


def _dims(place: str, text: str) -> Xyz:
    match = re.fullmatch(r"([0-9]{1,7})x([0-9]{1,7})x([0-9]{1,7})(?:\([0-9]+\))?", text)
    if not match:
        raise RailwatchError(f"{place}: expected dimensions such as 4x4x2, found {quoted(text)}")
    return int(match[1]), int(match[2]), int(match[3])
