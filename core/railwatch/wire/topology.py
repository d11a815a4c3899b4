"""The topology and the roster on the wire."""

from collections.abc import Iterable

from railwatch.names import is_name
from railwatch.text import clean
from railwatch.topology.graph import Group, Switch, Topology
from railwatch.topology.hostlist import MAX_NODES
from railwatch.v1 import fleet_pb2 as pb
from railwatch.wire.decoding import Malformed


def topology_message(topology: Topology, simulated: bool) -> pb.Topology:
    return pb.Topology(
        simulated=simulated,
        switches=[pb.Switch(name=s.name, nodes=s.nodes, switches=s.switches) for s in topology.switches],
        blocks=[pb.Block(name=block.name, nodes=block.nodes) for block in topology.blocks],
        block_sizes=topology.block_sizes,
        other_nodes=topology.other_nodes,
    )


def read_topology(message: pb.Topology) -> Topology:
    topology = Topology(
        tuple(
            Switch(clean(s.name, 64), read_names(s.nodes), tuple(clean(name, 64) for name in s.switches))
            for s in message.switches
        ),
        tuple(Group(clean(block.name, 64), read_names(block.nodes)) for block in message.blocks),
        tuple(message.block_sizes),
        read_names(message.other_nodes),
    )
    if len(topology.nodes) > MAX_NODES:
        raise Malformed("too many nodes")
    return topology


def read_names(field: Iterable[str]) -> tuple[str, ...]:
    names = tuple(field)
    if len(names) > MAX_NODES or not all(map(is_name, names)):
        raise Malformed("not a list of node names")
    return names
