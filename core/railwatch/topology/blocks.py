"""How Slurm groups blocks: by the order of their definition, and never by their names."""

import itertools
from typing import NamedTuple

from railwatch.topology.graph import Topology
from railwatch.util import hostlist

_DEFAULT_SPANS = (1, 2, 4, 8, 16)


class AggregatedBlock(NamedTuple):
    """A run of base blocks that makes one block of a larger size."""

    number: int
    # The indexes of its blocks.
    members: range
    size: int


def base_size(topology: Topology) -> int:
    """The first block size, or else the size of the first block that has nodes."""
    sizes = (*topology.block_sizes, *(len(block.nodes) for block in topology.blocks))
    return next(filter(None, sizes), 0)


def spans(topology: Topology) -> list[int]:
    """The block sizes, counted in base blocks, up to the first size that covers all blocks."""
    every = [size // topology.block_sizes[0] for size in topology.block_sizes] or list(_DEFAULT_SPANS)
    covering = next((span for span in every if span >= len(topology.blocks)), every[-1])
    return [span for span in every if span <= covering]


def aggregates(topology: Topology) -> list[AggregatedBlock]:
    """The larger blocks, sorted by size. They are numbered in the order in which Slurm makes them."""
    count = len(topology.blocks)
    levels = spans(topology)
    base = base_size(topology)
    made: list[AggregatedBlock] = []
    for first in range(count):
        for smaller, span in itertools.pairwise(levels):
            if first % span == 0 and count - first > smaller:
                made.append(
                    AggregatedBlock(count + len(made), range(first, min(first + span, count)), base * span)
                )
    return sorted(made, key=lambda aggregate: aggregate.size)


def name_of(topology: Topology, members: range) -> str:
    return hostlist.compress(block.name for block in topology.blocks[members.start : members.stop])


def nodes_of(topology: Topology, members: range) -> set[str]:
    return {node for block in topology.blocks[members.start : members.stop] for node in block.nodes}
