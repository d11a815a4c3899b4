"""Prints a topology as `scontrol show topology` does."""

import math
from collections.abc import Iterator

from railwatch.topology import blocks
from railwatch.topology.graph import Group, Switch, Topology
from railwatch.topology.torus import shape_text
from railwatch.util import hostlist


def lines(topology: Topology) -> Iterator[str]:
    for switch in topology.switches:
        head = f"SwitchName={switch.name} Level={topology.levels[switch.name]} LinkSpeed={switch.link_speed}"
        if switch.switches:
            below = hostlist.ordered(topology.nodes_below[switch.name])
            children = switch.spelled or hostlist.compress(switch.switches)
            yield f"{head}{below and ' Nodes='}{below} Switches={children}"
        else:
            yield head + _nodes(switch)
    base = blocks.base_size(topology)
    for index, block in enumerate(topology.blocks):
        yield f"BlockName={block.name} BlockIndex={index}{_nodes(block)} BlockSize={base}"
    for number, members, size in blocks.aggregates(topology):
        nodes = hostlist.ordered(blocks.nodes_of(topology, members))
        name = blocks.name_of(topology, members)
        yield f"AggregatedBlock={name} BlockIndex={number}{nodes and ' Nodes='}{nodes} BlockSize={size}"
    for ring in topology.rings:
        yield f"RingName={ring.name}{_nodes(ring)} RingSize={len(ring.nodes)}"
    for torus, group in zip(topology.toruses, topology.torus_groups, strict=True):
        yield f"TorusName={torus.name} Dims={shape_text(torus.dims)}{_nodes(group)}"
        for placement in torus.placements:
            dims = f"{shape_text(placement.dims)}({math.prod(placement.dims)})"
            yield f"  TorusName={torus.name} PlacementDims={dims} Anchors={len(torus.anchors(placement))}"


def _nodes(unit: Switch | Group) -> str:
    if unit.spelled is None and not unit.nodes:
        return ""
    return f" Nodes={hostlist.compress(unit.nodes) if unit.spelled is None else unit.spelled}"
