"""Turns the nodes' LLDP neighbors into the cables of a fabric.

Only the network that carries the jobs' traffic counts. That is the rails, if any node has them. A plain
Ethernet interface counts if it is on one of the rails' leaves. In a fleet with no rails, each node's fastest
interfaces count.

LLDP gives no GUIDs and no port numbers, so both are derived from its text, and are the same on every host.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from railwatch.readings import Neighbor
from railwatch.topology.cabling import ReportedPort
from railwatch.topology.fabric import Cable, End, Fabric, hashed_guid, lldp_end, port_id
from railwatch.topology.graph import CORE
from railwatch.util import hostlist
from railwatch.util.names import is_name
from railwatch.util.text import clean
from railwatch.v1 import node_pb2 as pb

_MAX_PORTS = 64
# These have their own network, which the host's lldpd cannot see.
_WITH_OWN_PORTS = (pb.DEVICE_KIND_NPU, pb.DEVICE_KIND_TPU)


class NodeLinks(NamedTuple):
    """The little that the monitor keeps of an inventory."""

    cables: tuple[Cable, ...] = ()
    # Each far end's chassis id.
    chassis: tuple[str, ...] = ()
    has_rails: bool = False
    nvlink_domains: frozenset[str] = frozenset()
    rdma_ports: tuple[ReportedPort, ...] = ()


def links_of(node: str, inventory: pb.Inventory) -> NodeLinks:
    devices = inventory.devices
    ports = [each for each in devices if each.HasField("rail")]
    has_rails = bool(ports) or any(each.kind in _WITH_OWN_PORTS for each in devices)
    if not has_rails:
        plain = [each for each in devices if each.kind == pb.DEVICE_KIND_ETHERNET and each.neighbors]
        fastest = max((each.neighbors[0].gbit_per_s for each in plain), default=0)
        ports = [each for each in plain if each.neighbors[0].gbit_per_s == fastest]
    cables = []
    chassis = []
    pairs = [(port, heard) for port in ports for heard in port.neighbors]
    for port, heard in pairs[:_MAX_PORTS]:
        neighbor = Neighbor(
            heard.interface, clean(heard.chassis, 64), clean(heard.name, 64), clean(heard.port, 64)
        )
        if not (neighbor.chassis and neighbor.port):
            continue
        adapter, _, number = port_id(port.id, port.info)
        # A port on a bond has no one leaf, so its cables are its members' and prove nothing about it.
        if heard.is_bonded:
            adapter = neighbor.interface
        adapter = clean(adapter, 64)
        near = End(hashed_guid(node, adapter), number, adapter, False, node)
        cables.append(Cable(near, lldp_end(neighbor), ""))
        chassis.append(neighbor.chassis)
    domains = frozenset(clean(each.nvlink_domain, 64) for each in devices if each.nvlink_domain)
    rdma = [each for each in devices if each.kind == pb.DEVICE_KIND_RDMA][:_MAX_PORTS]
    return NodeLinks(tuple(cables), tuple(chassis), has_rails, domains, tuple(map(_reported, rdma)))


def _reported(port: pb.DeviceIdentity) -> ReportedPort:
    rail = port.rail if port.HasField("rail") else None
    return ReportedPort(clean(port.id, 64), port_id(port.id, port.info), rail, None)


def fabric_of(nodes: Mapping[str, NodeLinks]) -> Fabric:
    hosts = {name.partition(".")[0] for name in nodes}
    rail_leaves = {cable.far.guid for links in nodes.values() if links.has_rails for cable in links.cables}
    any_rails = any(links.has_rails for links in nodes.values())
    cables = []
    switches = {}
    for _, links in sorted(nodes.items()):
        for cable, chassis in zip(links.cables, links.chassis, strict=True):
            if not any_rails or cable.far.guid in rail_leaves:
                cables.append(cable)
                switches[cable.far.guid] = cable.far.name, chassis
    # A node that is cabled straight to another is not a switch.
    switches = {guid: own for guid, own in switches.items() if own[0].partition(".")[0] not in hosts}
    cables = [cable for cable in cables if cable.far.guid in switches]
    names = _switch_names(switches)
    numbers = _port_numbers(cable.far for cable in cables)
    return Fabric(
        tuple(
            Cable(near, End(far.guid, numbers[far], names[far.guid], True, port_name=far.port_name), "")
            for near, far, _ in cables
        )
    )


def nvlink_domains(nodes: Mapping[str, NodeLinks]) -> dict[str, str]:
    """By domain, a hostlist of its nodes."""
    members = defaultdict(list)
    for node, links in nodes.items():
        for domain in links.nvlink_domains:
            members[domain].append(node)
    return {domain: hostlist.ordered(own) for domain, own in sorted(members.items())}


def _switch_names(switches: Mapping[int, tuple[str, str]]) -> dict[int, str]:
    """A name that several switches have, such as a factory default, gets the chassis id added."""
    uses = Counter(name for name, _ in switches.values())
    uses[CORE] += 1
    names = {}
    for guid, (name, chassis) in switches.items():
        if is_name(name) and uses[name] == 1:
            names[guid] = name
        else:
            stem = name[:40] if is_name(name) else "S"
            names[guid] = f"{stem}-{re.sub('[^A-Za-z0-9]', '', chassis)[:20]}"
    uses = Counter(names.values())
    return {guid: name if uses[name] == 1 else f"S-{guid:016x}" for guid, name in names.items()}


def _port_numbers(ends: Iterable[End]) -> dict[End, int]:
    """A port whose name gives it no number of its own gets one above 1,000, which only tells it apart."""
    distinct = set(ends)
    uses = Counter((end.guid, end.port) for end in distinct)
    numbers = {}
    for end in distinct:
        if end.port and uses[end.guid, end.port] == 1:
            numbers[end] = end.port
        else:
            numbers[end] = 1000 + hashed_guid(end.port_name) % 10**9
    return numbers
