"""From the nodes' LLDP neighbors to a fabric."""

from dataclasses import replace

from railwatch.checks.search.layout import Layout
from railwatch.config import Config
from railwatch.devices.ports import PORT_DOWN
from railwatch.faults.model import Cabling
from railwatch.fleet.fleet import Fleet
from railwatch.links import neighbors
from railwatch.readings import Neighbor
from railwatch.topology.fabric import PortId, lldp_end
from railwatch.topology.formats.fabric_tree import topology_of
from railwatch.topology.graph import Group
from railwatch.v1 import node_pb2 as pb
from railwatch.wire.topology import read_topology, topology_message
from railwatch_monitor.neighbors import NeighborFeed
from tests.support.incidents import fault, live
from tests.support.nodes import TOPICS
from tests.support.scheduling import FakeScheduler, monitor_of

RAIL = PortId("mlx5_0", 0, 1)


def heard(name, port="swp1", chassis="", **more):
    return {"interface": "eth0", "name": name, "chassis": chassis or name, "port": port} | more


def rail(*far):
    return {"id": "mlx5_0", "kind": pb.DEVICE_KIND_RDMA, "rail": 0, "neighbors": far}


def plain(far, label="eno1"):
    return {"id": label, "kind": pb.DEVICE_KIND_ETHERNET, "neighbors": [far]}


def fabric(**nodes):
    links = {name: neighbors.links_of(name, pb.Inventory(devices=own)) for name, own in nodes.items()}
    return neighbors.fabric_of(links)


def names(**nodes):
    return [cable.name for cable in fabric(**nodes).cables]


def test_the_management_switch_is_no_leaf():
    assert names(
        a=[rail(heard("leaf1", "Ethernet1/7")), plain(heard("mgmt"))],
        b=[rail(), plain(heard("mgmt", "swp2"))],
        login=[plain(heard("mgmt", "swp3"))],
        tcp=[plain(heard("leaf1", "swp4"))],
    ) == ["a/mlx5_0:1 to leaf1:Ethernet1/7", "tcp/eno1:1 to leaf1:swp4"]
    assert names(a=[{"id": "npu0", "kind": pb.DEVICE_KIND_NPU}, plain(heard("mgmt"))]) == []
    both = [plain(heard("mgmt", gbit_per_s=1)), plain(heard("leaf1", gbit_per_s=100), "eth2")]
    assert names(a=both) == ["a/eth2:1 to leaf1:swp1"]


def test_a_bond_or_another_node_proves_no_leaf():
    members = heard("leaf1", is_bonded=True), heard("leaf2", interface="eth1", is_bonded=True)
    bonded = fabric(a=[rail(*members)])
    assert len(bonded.cables) == 2
    assert bonded.cable_at("a", RAIL) is None
    assert names(a=[rail(heard("b.example"))], b=[rail(heard("a"))]) == []


def test_two_switches_with_one_name_are_two_switches_also_in_a_fault():
    both = fabric(a=[rail(heard("sonic", chassis="02:0a"))], b=[rail(heard("sonic", chassis="02:0b"))])
    assert sorted(both.switch_guids) == ["sonic-020a", "sonic-020b"]
    as_reported = Cabling(RAIL).to(lldp_end(Neighbor("eth0", "02:0b", "sonic", "swp1")))
    assert as_reported.traced("b", both).switch == "sonic-020b"
    odd = fabric(a=[rail(heard("", chassis="02:0a"))], b=[rail(heard("x y\n", chassis="02:0b"))])
    assert sorted(odd.switch_guids) == ["S-020a", "S-020b"]


def test_each_port_of_a_switch_has_its_own_number():
    ports = ("swp7", "Ethernet1/1", "Ethernet2/1", "eth3", "xe3")
    cables = fabric(**{f"n{k}": [rail(heard("leaf1", name))] for k, name in enumerate(ports)}).cables
    assert cables[0].far.port == 7
    assert len({cable.far.port for cable in cables}) == len(ports)


def test_leaves_with_no_known_spine_reach_each_other_also_for_a_viewer():
    topology = topology_of(fabric(a=[rail(heard("leaf1", "Ethernet1/7"))], b=[rail(heard("leaf2"))]))
    topology = replace(topology, nvlink_domains=(Group("rack.1", ("a", "b")),))
    assert read_topology(topology_message(topology, False)) == topology
    assert topology.islands == []
    assert Layout(topology, ["a", "b"]).reaches("a", "b")


async def test_nodes_that_start_together_make_one_change_and_a_restart_makes_none():
    given = []
    retired = set()
    fleet = Fleet(TOPICS)
    feed = NeighborFeed(fleet, lambda: retired, lambda *change: given.append(change))

    async def start_nodes(at_s):
        for number in range(20):
            devices = [rail(heard("leaf1", f"swp{number}")), {"id": "gpu0", "nvlink_domain": "rack.1"}]
            feed.receive(f"n{number}", pb.Inventory(devices=devices).SerializeToString(), at_s + number)
            await feed.pass_on(at_s + number)
        await feed.pass_on(at_s + 30)

    await start_nodes(0)
    await start_nodes(100)
    ((found, domains),) = given
    assert (len(found.cables), domains) == (20, {"rack.1": "n[0-19]"})
    feed.receive("n0", b"\xff", 200)
    assert fleet.dropped["malformed"] == 1
    retired.add("n19")
    await feed.pass_on(200)
    await feed.pass_on(210)
    assert given[1][1] == {"rack.1": "n[0-18]"}


async def test_a_monitor_that_does_not_sweep_has_the_cables_and_the_domains(tmp_path):
    monitor = monitor_of(tmp_path, Config(), FakeScheduler([]))
    evaluator = monitor.evaluator
    evaluator.lost.seen.update(("a", "b"), (f"n{number}" for number in range(4000)))
    cabling = Cabling(RAIL).to(lldp_end(Neighbor("eth0", "leaf1", "leaf1", "Ethernet1/7")))
    node = live("a", [fault("a", PORT_DOWN, "mlx5_0", cabling)])
    evaluator.known.follow({"a": node}, lambda _: False, 0, 0)
    found = fabric(a=[rail(heard("leaf1", "Ethernet1/7"))], b=[rail(heard("leaf1", "Ethernet1/8"))])
    monitor.fabric.set_neighbors(found, {"rack.1": "a,b"})
    await monitor.fabric.publish()
    report = monitor.fabric.report()
    assert [(link.b_port_name, link.state) for link in report.links] == [
        ("Ethernet1/7", "down"),
        ("Ethernet1/8", "up"),
    ]
    assert report.nvlink_domains == {"rack.1": "a,b"}
    topology = monitor._fleet.topology
    assert topology.leaves == (Group("leaf1", ("a", "b")),)
    assert topology.nvlink_domains == (Group("rack.1", ("a", "b")),)
    evaluator.lost.seen.add("new")
    await monitor.fabric.publish()
    assert monitor._fleet.topology is topology
    await monitor.close()


async def test_neighbors_that_cannot_be_used_do_not_end_the_monitor(monkeypatch, caplog):
    given = []
    feed = NeighborFeed(None, set, lambda *found: given.append(found))
    feed.receive("n1", b"", 0)
    monkeypatch.setattr("railwatch.links.neighbors.fabric_of", lambda _: 1 / 0)
    await feed.pass_on(100)
    assert not given
    assert "could not be used" in caplog.text
