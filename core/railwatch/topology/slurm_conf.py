"""Slurm's topology.conf."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.text import quoted
from railwatch.topology.builder import Builder
from railwatch.topology.graph import Topology

_PAIR = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|(\S*))')
_INCLUDE = re.compile(r"include\s+([^=]+?)\s*", re.IGNORECASE)
_MAX_INCLUDES = 1000
# The key that opens a record, and those that may follow it.
_RECORDS = {
    "switchname": ("Nodes", "Switches", "LinkSpeed"),
    "blockname": ("Nodes",),
    "ringname": ("Nodes",),
    "blocksizes": (),
}


def parse(text: str, path: Path, read: Callable[[Path], str]) -> Topology:
    builder = Builder()
    records = 0
    for place, line in _lines(text, path, read, [path]):
        _add(builder, place, _pairs(place, line))
        records += 1
    if not records:
        raise RailwatchError(f"{path}: defines no switch, block or ring")
    return builder.build()


def _lines(text: str, path: Path, read: Callable[[Path], str], seen: list[Path]) -> Iterator[tuple[str, str]]:
    """Logical lines: comments cut, continuations joined, includes read in place."""
    pieces: list[str] = []
    # The blank line added here ends a continuation that the file leaves open.
    for number, physical in enumerate([*text.split("\n"), ""], 1):
        piece = re.split(r"(?<!\\)#", physical, maxsplit=1)[0].rstrip()
        if (len(piece) - len(piece.rstrip("\\"))) % 2:
            pieces.append(piece[:-1])
            continue
        place, line = f"{path}:{number - len(pieces)}", re.sub(r"\\(.)", r"\1", "".join([*pieces, piece]))
        pieces.clear()
        if include := _INCLUDE.fullmatch(line):
            other = seen[0].parent / include[1]
            if other in seen or len(seen) > _MAX_INCLUDES:
                raise RailwatchError(f"{place}: {quoted(include[1])} is included again")
            seen.append(other)
            try:
                included = read(other)
            except RailwatchError as error:
                raise RailwatchError(f"{place}: {error}") from None
            yield from _lines(included, other, read, seen)
        elif line:
            yield place, line


def _pairs(place: str, line: str) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    position = 0
    while position < len(line):
        match = _PAIR.match(line, position)
        if not match:
            hint = " (a list has no blanks in it)" if pairs else ""
            raise RailwatchError(
                f"{place}: expected Key=Value, found {quoted(line[position:].strip())}{hint}"
            )
        pairs.append((match[1], match[2] or match[3] or ""))
        position = match.end()
    return pairs


def _add(builder: Builder, place: str, pairs: list[tuple[str, str]]) -> None:
    (opener, name), kind = pairs[0], pairs[0][0].lower()
    if kind not in _RECORDS:
        raise RailwatchError(
            f"{place}: a line starts with SwitchName, BlockName, BlockSizes or RingName, not {quoted(opener)}"
        )
    for key, _ in pairs[1:]:
        if key.lower() not in map(str.lower, _RECORDS[kind]):
            allowed = ", ".join(_RECORDS[kind]) or "no other key"
            raise RailwatchError(f"{place}: unknown key {quoted(key)}; {opener} takes {allowed}")
    values = {key.lower(): value for key, value in pairs[1:]}
    nodes, children = values.get("nodes", ""), values.get("switches", "")
    match kind:
        case "switchname" if nodes and children:
            raise RailwatchError(f"{place}: a switch has Nodes or Switches, not both")
        case "switchname":
            builder.switch(place, name, nodes, children)
        case "blockname":
            builder.block(place, name, nodes)
        case "blocksizes":
            builder.block_sizes(place, name.split(","))
        case "ringname":
            builder.other_nodes(place, nodes)
