"""What a check is told about a fleet: inventories, statuses, and a topology with its names of parts."""

import functools
import random
from collections import defaultdict
from dataclasses import replace

from bench.simulator import hardware as hw
from bench.simulator.cluster import Cluster
from bench.simulator.fabric import Fabric
from bench.simulator.faults import FabricFault, Kind
from bench.simulator.scenarios import Given
from railwatch.faults.check_rules import SLOW_NIC
from railwatch.fleet.node import Contact, Node
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.topology import fabric as cabling
from railwatch.topology.graph import CORE, Scheme, Switch, Topology
from railwatch.v1 import fault_pb2, node_pb2

_MISPLACED = 0.1
_GPU = node_pb2.DEVICE_KIND_GPU
_RDMA = node_pb2.DEVICE_KIND_RDMA


def snapshot(cluster: Cluster) -> Snapshot:
    nodes = {}
    details = {}
    for number, (name, hardware) in enumerate(zip(cluster.names, cluster.hardware, strict=True)):
        domain = f"domain{number // cluster.fabric.per_rack}" if hardware.nvlink_racks else ""
        idle = name in cluster.nodes
        nodes[name] = Node(name, Contact.LIVE, _status(hardware, idle, idle and cluster.scenario.alone))
        details[name] = Detail(_inventory(hardware, domain))
    return Snapshot(
        connected=True,
        settled=True,
        names=tuple(sorted(nodes)),
        nodes=nodes,
        details=details,
        topology=topology(cluster),
        simulated=True,
    )


@functools.cache
def _inventory(hardware: hw.Hardware, domain: str) -> node_pb2.Inventory:
    inventory = node_pb2.Inventory(simulated=True)
    for slot in range(hardware.gpus):
        inventory.devices.add(
            id=hw.gpu_id(slot),
            kind=_GPU,
            info={"model": hardware.gpu_model},
            numa=slot * 2 // hardware.gpus,
            pcie_gbit_per_s=hardware.pcie_gbit_per_s,
            mig=slot < hardware.mig_gpus,
            nvlink_domain=domain,
        )
    for rail in range(hardware.ports):
        label = hw.port_id(rail)
        model = "MT4129" if rail < hardware.gpus else "MT4123"
        inventory.devices.add(
            id=label,
            kind=_RDMA,
            rail=rail,
            info={"model": model, "verbs_device": label, "port": "1", "link_layer": "InfiniBand"},
            numa=rail * 2 // hardware.ports,
            pcie_gbit_per_s=hardware.pcie_gbit_per_s,
        )
    return inventory


@functools.cache
def _status(hardware: hw.Hardware, idle: bool, drained: bool) -> node_pb2.Status:
    healthy = fault_pb2.HEALTH_HEALTHY
    status = node_pb2.Status(simulated=True, health=healthy, jobs=[] if idle else ["1"])
    for slot in range(hardware.gpus):
        status.devices.add(id=hw.gpu_id(slot), kind=_GPU, health=healthy)
    for rail in range(hardware.ports):
        rate = hardware.port_gbit_per_s(rail)
        status.devices.add(
            id=hw.port_id(rail), kind=_RDMA, health=healthy, note="active", rail=rail, rate_gbit_per_s=rate
        )
    if drained:
        status.health = fault_pb2.HEALTH_UNHEALTHY
        status.faults.add(code=SLOW_NIC.code, device=hw.port_id(0))
    return status


def topology(cluster: Cluster) -> Topology:
    filed = _filed(cluster)
    if not cluster.scenario.knows_cables:
        return filed
    return replace(filed, fabric=cabling.Fabric(tuple(cluster.cables)))


def _filed(cluster: Cluster) -> Topology:
    given = cluster.scenario.given
    if given is Given.ABSENT:
        return Topology()
    if given is Given.CABLED:
        return _cabled(cluster)
    rng = random.Random(cluster.seed)
    names = list(cluster.names)
    if given is Given.SHUFFLED:
        rng.shuffle(names)
    elif given is Given.MISPLACED:
        places = rng.sample(range(len(names)), max(2, round(len(names) * _MISPLACED)))
        for place, source in zip(places, places[1:] + places[:1], strict=True):
            names[place] = cluster.names[source]
    fabric = cluster.fabric
    switches = []
    children = defaultdict(list)
    for rack in range(fabric.racks):
        own = names[rack * fabric.per_rack : (rack + 1) * fabric.per_rack]
        switches.append(Switch(f"rack{rack}", tuple(sorted(own))))
        children[_above(fabric, rack)].append(f"rack{rack}")
    if fabric.has_pods:
        children[CORE] = list(children)
    switches += [Switch(name, switches=tuple(below)) for name, below in children.items()]
    return Topology(tuple(switches), scheme=Scheme.TREE)


def _above(fabric: Fabric, rack: int) -> str:
    return f"pod{fabric.pod(rack)}" if fabric.has_pods else CORE


def _cabled(cluster: Cluster) -> Topology:
    """With every switch of the fabric."""
    fabric = cluster.fabric
    hosts: dict[int, dict[str, None]] = defaultdict(dict)
    for number, (name, hardware) in enumerate(zip(cluster.names, cluster.hardware, strict=True)):
        for rail in range(hardware.ports):
            hosts[fabric.leaf(number // fabric.per_rack, rail)][name] = None
    children: dict[str, dict[str, None]] = defaultdict(dict)
    for leaf in hosts:
        for index, spine in enumerate(fabric.spine_names(leaf)):
            children[spine][fabric.leaf_name(leaf)] = None
            if fabric.has_pods:
                children[f"core{index}"][spine] = None
    switches = [Switch(fabric.leaf_name(leaf), tuple(sorted(own))) for leaf, own in hosts.items()]
    switches += [Switch(name, switches=tuple(below)) for name, below in children.items()]
    return Topology(tuple(switches), scheme=Scheme.TREE)


def names_of(cluster: Cluster, fault: FabricFault) -> set[str]:
    """Every id that rightly names this fault, in the names of the topology that the check was given."""
    fabric = cluster.fabric
    leaf = fabric.leaf(fault.rack, fault.rail)
    if cluster.scenario.given is Given.ABSENT:
        parts = [CORE]
    elif cluster.scenario.given is Given.CABLED:
        parts = []
    else:
        rack = f"rack{fault.rack}"
        above = _above(fabric, fault.rack)
        names = {Kind.LEAF: rack, Kind.SPINE: above, Kind.POD_TRUNK: f"{above}-{CORE}"}
        parts = [names.get(fault.kind, f"{rack}-{above}")]
    if cluster.scenario.knows_cables:
        parts += _cabled_names(cluster, fault, leaf)
    leaves = [fabric.leaf(fault.rack, rail) for rail in range(fabric.rails)]
    if fault.kind in (Kind.SPINE, Kind.POD_TRUNK):
        rails = [rail for rail, each in enumerate(leaves) if fabric.group(each) == fabric.group(leaf)]
    else:
        rails = [rail for rail, each in enumerate(leaves) if each == leaf]
    return {*parts, *(f"{part}/rail{rail}" for part in parts for rail in rails)}


def _cabled_names(cluster: Cluster, fault: FabricFault, leaf: int) -> list[str]:
    """`core` may stand for all that is above the leaves, and a pod goes by one of its leaves."""
    fabric = cluster.fabric
    name = fabric.leaf_name(leaf)
    spines = fabric.spine_names(leaf)
    spine = spines[fault.uplink % fabric.spines]
    racks = [rack for rack in range(fabric.racks) if fabric.pod(rack) == fabric.pod(fault.rack)]
    pods = [f"pod-of-{fabric.leaf_name(fabric.leaf(rack, 0))}" for rack in racks] if fabric.has_pods else []
    uppers = [CORE, _above(fabric, fault.rack), *pods]
    if fault.kind is Kind.UPLINK:
        return [cluster.cable_of(fault), *(f"{name}-{above}" for above in (spine, *uppers))]
    return {
        Kind.LEAF: [name],
        Kind.TRUNK: [f"{name}-{above}" for above in (*spines, *uppers)],
        Kind.SPINE: [spine, *uppers],
        Kind.POD_TRUNK: [CORE, *(f"{pod}-{CORE}" for pod in pods)],
    }[fault.kind]
