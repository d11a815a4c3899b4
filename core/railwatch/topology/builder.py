"""Slurm's checks on a topology, shared by its two formats. `place` is always file:line."""

import graphlib

from railwatch.errors import RailwatchError
from railwatch.text import quoted
from railwatch.topology import hostlist
from railwatch.topology.graph import Group, Switch, Topology

# A node may be on several leaves, so a file may mention more nodes than a fleet has.
_MAX_MENTIONS = 5 * hostlist.MAX_NODES


class Builder:
    def __init__(self) -> None:
        self._switches: dict[str, tuple[Switch, str]] = {}
        self._blocks: dict[str, Group] = {}
        self._block_sizes: tuple[int, ...] = ()
        self._other_nodes: list[str] = []
        self._mentions = 0

    def switch(self, place: str, name: str, nodes: str, children: str) -> None:
        _check_name(place, "switch", name, name in self._switches)
        below = self._expand(place, nodes), self._expand(place, children, are_nodes=False)
        self._switches[name] = Switch(name, *below), place

    def block(self, place: str, name: str, nodes: str) -> None:
        _check_name(place, "block", name, name in self._blocks)
        self._blocks[name] = Group(name, self._expand(place, nodes))

    def block_sizes(self, place: str, words: list[str]) -> None:
        for word in words:
            if not (word.isascii() and word.isdigit() and len(word) < 10 and int(word)):
                raise RailwatchError(f"{place}: the block size {quoted(word)} is not a positive number")
            multiple, remainder = divmod(int(word), int(words[0]))
            if remainder or multiple.bit_count() != 1:
                raise RailwatchError(f"{place}: the block size {word} is not {words[0]} times a power of two")
        self._block_sizes = tuple(map(int, words))

    def other_nodes(self, place: str, nodes: str) -> None:
        self._other_nodes += self._expand(place, nodes)

    def build(self) -> Topology:
        for switch, place in self._switches.values():
            if undefined := [child for child in switch.switches if child not in self._switches]:
                raise RailwatchError(f"{place}: the switch {quoted(undefined[0])} is not defined")
        try:
            graphlib.TopologicalSorter(
                {name: s.switches for name, (s, _) in self._switches.items()}
            ).prepare()
        except graphlib.CycleError as error:
            name = error.args[1][0]
            place = self._switches[name][1]
            raise RailwatchError(f"{place}: the switch {quoted(name)} is below itself") from None
        switches = tuple(switch for switch, _ in self._switches.values())
        return Topology(switches, tuple(self._blocks.values()), self._block_sizes, tuple(self._other_nodes))

    def _expand(self, place: str, text: str, are_nodes: bool = True) -> tuple[str, ...]:
        try:
            names = hostlist.nodes(text) if are_nodes else hostlist.expand(text)
        except RailwatchError as error:
            raise RailwatchError(f"{place}: {error}") from None
        self._mentions += len(names)
        if self._mentions > _MAX_MENTIONS:
            raise RailwatchError(f"{place}: the file lists more than {_MAX_MENTIONS:,} names")
        return tuple(names)


def _check_name(place: str, kind: str, name: str, taken: bool) -> None:
    if not 0 < len(name) <= 64:
        raise RailwatchError(f"{place}: a {kind} needs a name of 1 to 64 characters")
    if "=" in name:
        raise RailwatchError(f"{place}: the name {quoted(name)} has swallowed a key: check the quotes")
    if taken:
        raise RailwatchError(f"{place}: the {kind} {quoted(name)} is defined twice")
