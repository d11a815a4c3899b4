"""An agent's LLDP neighbors: what lldpcli prints, which neighbor is the switch, and what a port keeps."""

import json
import os

import pytest
from msgspec.structs import replace

from railwatch.node import lldp, messages
from railwatch.readings import Device, Interface, Kind, Neighbor, Sample, SourceState
from railwatch.wire.faults import fault_message, read_fault
from railwatch_agent.collectors.lldp import Collector
from railwatch_tui.text import faults
from tests.support.nodes import Watched, port

OWN_MAC = "02:00:00:00:00:99"
LEAF = Neighbor("eth0", "02:00:00:00:00:01", "leaf1", "Ethernet1/7")


def entry(name="leaf1", chassis=LEAF.chassis, port=("ifname", LEAF.port), via="LLDP", can="Bridge", descr=""):
    own = {"id": [{"type": "mac", "value": chassis}], "capability": [{"type": can, "enabled": True}]}
    own |= {"name": [{"value": name} if name else {}], "descr": [{"value": descr}]}
    far = {"id": [{"type": port[0], "value": port[1]}], "descr": [{"value": "swp3"}]}
    return {"name": "eth0", "via": via, "chassis": [own], "port": [far]}


def output(*entries):
    return json.dumps({"lldp": [{"interface": entries} if entries else {}]}).encode()


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([], []),
        ([entry(name="")], [replace(LEAF, name="")]),
        ([entry(port=("mac", "02:00:00:00:01:03"))], [replace(LEAF, port="swp3")]),
        ([entry(port=("local", "517"))], [replace(LEAF, port="517")]),
        ([entry(chassis="leaf1(SERIAL)", via="CDPv2"), entry()], [LEAF]),
        ([entry(via="CDPv2")], [LEAF]),
        ([entry("guest", "02:00:00:00:00:07", can="Station"), entry()], [LEAF]),
        ([entry("me", OWN_MAC), entry("vf", "x", ("mac", OWN_MAC))], []),
        ([entry("dpu", "x", descr="Linux 5.15.0-1035-bluefield"), entry()], [LEAF]),
        ([entry("\x1b[2J" + "x" * 900)], [replace(LEAF, name="[2J" + "x" * 59 + "…")]),
        ([{"name": "eth0"}], []),
    ],
)
def test_the_switch_is_picked_among_the_neighbors(entries, expected):
    assert lldp.switches(output(*entries), {OWN_MAC}).get("eth0", []) == expected


def test_a_name_that_is_not_utf8_costs_no_neighbor():
    (heard,) = lldp.switches(output(entry()).replace(b"leaf1", b"leaf\xff"), set())["eth0"]
    assert heard.name == "leaf\ufffd"


def roce(netdev="eth0", **more):
    return replace(port(0, **more), info={"link_layer": "Ethernet", "netdev": netdev})


def hear(node, *interfaces, times=1):
    for _ in range(times):
        node.watch.neighbors.observe(Sample(interfaces=list(interfaces)), node.watch.devices())
    return [(each.name, each.is_bonded) for each in messages.inventory(node.view, False).devices[0].neighbors]


def test_a_port_that_is_down_keeps_its_neighbor_and_its_fault_names_the_switch():
    node = Watched(("rdma",)).sample(roce("eth0.7"), times=3)
    vlan = Interface("eth0.7", True, ["eth0"])
    before = messages.inventory_key(node.view)
    assert hear(node, vlan, Interface("eth0", True, neighbors=[LEAF])) == [("leaf1", False)]
    assert messages.inventory_key(node.view) != before
    assert hear(node, vlan, Interface("eth0"), times=100) == [("leaf1", False)]
    node.sample(roce("eth0.7", state="down", physical="disabled"))
    fault = read_fault(fault_message(node.fault), "node1", False)
    assert (fault.code, faults.cable(fault)) == ("port-down", "mlx5_0 to leaf1 port Ethernet1/7")


def test_a_neighbor_is_dropped_once_the_link_is_long_silent_or_hears_two_switches():
    node = Watched(("rdma",)).sample(roce())
    hear(node, Interface("eth0", True, neighbors=[LEAF]))
    assert hear(node, Interface("eth0", True), times=9) == [("leaf1", False)]
    assert hear(node, Interface("eth0", True)) == []
    assert hear(node, Interface("eth0", True, neighbors=[LEAF, replace(LEAF, chassis="other")])) == []
    assert node.view.health == "healthy"


def test_a_bond_has_the_neighbors_of_its_members():
    node = Watched(("rdma",)).sample(roce("bond0"))
    other = Neighbor("eth1", "b", "leaf2", "swp1")
    members = Interface("eth0", True, neighbors=[LEAF]), Interface("eth1", True, neighbors=[other])
    heard = hear(node, Interface("bond0", True, ["eth0", "eth1"]), *members)
    assert heard == [("leaf1", True), ("leaf2", True)]


def test_a_roce_port_with_no_gid_has_the_neighbor_of_its_pci_function():
    nameless = replace(port(0), info={"link_layer": "Ethernet"})
    node = Watched(("rdma", "ethernet")).sample(nameless)
    node.sample(Device("net/eth0", "eth0", Kind.ETHERNET, nameless.pci, state="up"), source="ethernet")
    assert hear(node, Interface("eth0", True, neighbors=[LEAF])) == [("leaf1", False)]


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("exec sleep 30", "lldpcli did not answer within 0.5 s"),
        ("echo '[WARN/control] unable to connect' >&2; exit 1", "lldpcli failed: unable to connect"),
        ("echo '{'", "cannot read lldpcli's output"),
    ],
)
def test_a_broken_lldpcli_gives_a_reason(root, tmp_path, monkeypatch, script, detail):
    (tmp_path / "lldpcli").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "lldpcli").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    collector = Collector(root.path, 0.5 if "sleep" in script else 30)
    assert collector.sample().state is SourceState.ABSENT
    root.write("run/lldpd.socket", "")
    assert collector.sample().detail.startswith(detail)
