"""The one topology model. Every format is read into it, and views know nothing else."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from railwatch.names import natural
from railwatch.topology import hostlist

_NODES_PER_NAMED_GROUP = 16


@dataclass(frozen=True)
class Switch:
    name: str
    nodes: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """A block, or any other named set of nodes."""

    name: str
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Topology:
    """Switches form a DAG, possibly a forest. Blocks keep their order, empty ones too."""

    switches: tuple[Switch, ...] = ()
    blocks: tuple[Group, ...] = ()
    block_sizes: tuple[int, ...] = ()
    other_nodes: tuple[str, ...] = ()

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        placed = (node for group in (*self.blocks, *self.leaves) for node in group.nodes)
        return tuple(dict.fromkeys(itertools.chain(placed, self.other_nodes)))

    @cached_property
    def leaves(self) -> tuple[Group, ...]:
        return tuple(Group(switch.name, switch.nodes) for switch in self.switches if switch.nodes)

    def place_of(self, node: str) -> list[str]:
        """The switches from a root down to the node, then its block. Of several parents, the first."""
        path = [leaf.name for leaf in self.leaves if node in leaf.nodes][:1]
        while path and (parent := self._parents.get(path[0])) and parent not in path:
            path.insert(0, parent)
        return path + [block.name for block in self.blocks if node in block.nodes][:1]

    @cached_property
    def _parents(self) -> dict[str, str]:
        return {child: switch.name for switch in reversed(self.switches) for child in switch.switches}

    def groups(self, nodes: Iterable[str], by_switch: bool = False) -> list[Group]:
        """Each of `nodes` once: by block or leaf switch where it has one, and by name otherwise."""
        left = set(nodes)
        groups = []
        for group in self.leaves if by_switch or not self.blocks else self.blocks:
            if members := tuple(node for node in dict.fromkeys(group.nodes) if node in left):
                groups.append(Group(group.name, members))
                left.difference_update(members)
        for _, alike in itertools.groupby(sorted(left, key=natural), lambda n: hostlist.split_number(n)[0]):
            while members := tuple(itertools.islice(alike, _NODES_PER_NAMED_GROUP)):
                groups.append(Group(hostlist.compress(members), members))
        return groups
