"""A check's racks and names, where the fabric's cables are known."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from railwatch.checks import uplink_load
from railwatch.checks.cabling import Cabling
from railwatch.checks.outcome import FABRIC
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import Reach
from railwatch.faults.check_rules import SLOW_LINK, SLOW_SWITCH
from railwatch.fleet.switch_faults import affected_by
from railwatch.topology.cabling import miscabled
from railwatch.topology.fabric import Cable, End, Fabric
from railwatch.topology.formats.fabric_tree import topology_of
from railwatch.topology.graph import Group, Switch, Topology
from tests.support.check_rig import QUICK, Rig, ports_of_the_rig, target, tree  # noqa: F401
from tests.support.rail_fabric import cabled, guid

NODES = [f"n{number}" for number in range(12)]
RACKS = [NODES[:4], NODES[4:8], NODES[8:]]
TRUTH = tree(3, 4)
ONE_SWITCH = Topology((Switch("all", tuple(NODES)),))
CROSSWISE = Topology(
    (
        *(Switch(f"row{k}", tuple(NODES[k::4])) for k in range(4)),
        Switch("top", (), ("row0", "row1", "row2", "row3")),
    )
)


def cabling_of(topology, nodes=NODES, rails=4):
    return Cabling(topology, {name: target(name, range(rails)) for name in nodes})


def layout_of(topology, nodes=NODES, rails=4):
    return Layout(cabling_of(topology, nodes, rails).topology, nodes)


async def checked(topology, slow=None, **options):
    targets = [target(name, range(4)) for name in NODES]
    return await Rig(targets, slow, topology=topology, truth=TRUTH, **options).run()


def test_a_topology_with_no_cables_is_used_as_it_is():
    assert cabling_of(TRUTH).topology is TRUTH


@pytest.mark.parametrize(
    "site",
    [
        None,
        TRUTH,
        ONE_SWITCH,
        CROSSWISE,
        tree(6, 2),
        tree(2, 4),
        Topology(blocks=(Group("b", tuple(NODES)),)),
    ],
)
def test_the_racks_come_from_the_cables_whatever_the_file_says(site):
    layout = layout_of(cabled(site))
    assert list(layout.racks.values()) == RACKS
    assert layout.reaches("n0", "n11")


def test_a_node_in_the_wrong_rack_of_the_file_moves_and_the_names_stay():
    leaves = (Switch("leaf0", tuple(NODES[:5])), Switch("leaf1", tuple(NODES[5:8])))
    layout = layout_of(cabled(Topology((*leaves, *TRUTH.switches[2:]))))
    assert layout.above["n4"] == ("leaf1", "spine0")


def test_part_of_the_fleet_has_the_same_switches_and_knows_that_others_share_them():
    others = set(NODES) - {"n4", "n5"}
    layout = Layout(cabling_of(cabled(ONE_SWITCH), ["n4", "n5"]).topology, ["n4", "n5"], others)
    assert layout.above["n4"] == ("leaf1-r0", "all")
    assert layout.is_shared("leaf1-r0")


def test_a_node_with_no_known_cable_stays_in_its_rack_of_the_file():
    topology = cabled(TRUTH)
    cables = tuple(each for each in topology.fabric.cables if each.near.host != "n5")
    assert list(layout_of(replace(topology, fabric=Fabric(cables))).racks.values()) == RACKS


def test_leaves_with_no_known_spine_reach_each_other():
    layout = layout_of(topology_of(cabled(spines=0).fabric))
    assert list(layout.racks.values()) == RACKS
    assert layout.reaches("n0", "n11")


def test_fabrics_that_no_cable_joins_are_not_paired():
    fabric = cabled(spines_of=lambda leaf: ["b0", "b1"] if "leaf2" in leaf else ["a0", "a1"]).fabric
    layout = layout_of(topology_of(fabric))
    assert (layout.reaches("n0", "n4"), layout.reaches("n0", "n8")) == (True, False)


@pytest.mark.parametrize("rails", [4, 5], ids=["no rail", "a rail"])
def test_a_storage_plane_does_not_split_the_run(rails):
    storage = (
        Cable(End(guid(node), 1, "mlx5_4", False, node), End(guid(leaf), number + 1, leaf, True), "4xEDR")
        for number, node in enumerate(NODES)
        for leaf in [f"a-storage{number % 2}"]
    )
    layout = layout_of(topology_of(Fabric((*storage, *cabled().fabric.cables))), rails=rails)
    assert [sorted(rack, key=NODES.index) for rack in layout.racks.values()] == RACKS
    assert layout.reaches("n0", "n5")
    assert list(layout.racks) == ["leaf0-r0", "leaf1-r0", "leaf2-r0"]


async def test_a_miscabled_rail_is_not_local_to_its_rack_and_does_not_drain():
    topology = cabled(TRUTH, moved={"n4/mlx5_2": "leaf0-r2"})
    cabling = cabling_of(topology)
    assert Layout(cabling.topology, NODES).share_a_rack("n4", "n5")
    assert cabling.lanes_apart(["n4", "n5"], ["rail1", "rail2"]) == {"rail2"}
    rig = await checked(topology, {"n4/in2": 0.5})
    assert rig.found == {"n4/mlx5_2 or leaf0-r2/rail2": "unconfirmed"}


async def test_a_slow_cable_drains_though_the_file_is_wrong():
    assert (await checked(cabled(CROSSWISE), {"n4/in2": 0.5})).found == {"n4/mlx5_2": "slow-nic"}


@pytest.mark.parametrize(
    ("site", "slow", "name"),
    [
        (TRUTH, "leaf1/2", "leaf1/rail2"),
        (TRUTH, "leaf1^/2", "leaf1-spine0/rail2"),
        (ONE_SWITCH, "leaf1/2", "leaf1-r2/rail2"),
        (topology_of(cabled().fabric), "leaf1/2", "leaf1-r2/rail2"),
        (topology_of(cabled().fabric), "leaf1^/2", "leaf1-r2-core/rail2"),
    ],
)
async def test_a_part_goes_by_the_sites_name_or_its_own_and_never_by_one_spine_of_many(site, slow, name):
    topology = cabled(site)
    rig = await checked(topology, {slow: 0.5})
    assert list(rig.found) == [name]
    fault = SimpleNamespace(code=f"check-{rig.found[name]}", device=name)
    assert affected_by(fault, topology) == (set(RACKS[1]), "2")
    assert name not in {each.part for each in rig.outcome.passes[FABRIC]}
    assert name in {each.part for each in (await checked(topology)).outcome.passes[FABRIC]}


@pytest.mark.parametrize(
    ("site", "slow", "name"),
    [(topology_of(cabled().fabric), "leaf1^/2", "leaf1-r2-s0/rail2"), (CROSSWISE, "leaf1/2", "row1/rail2")],
)
async def test_a_fault_that_was_named_by_the_file_alone_clears_once_all_of_it_passes(site, slow, name):
    async def passed(slow):
        return {each.part for each in (await checked(cabled(site), slow)).outcome.passes[FABRIC]}

    assert name in await passed(None)
    assert name not in await passed({slow: 0.5})


@pytest.mark.parametrize(("racks", "nodes"), [(2, 8), (3, 12), (5, 20), (3, 9)])
def test_the_load_on_the_uplinks_takes_every_node_out_of_its_leaves(racks, nodes):
    names = [f"n{number}" for number in range(nodes)]
    cables = tuple(each for each in cabled(racks=racks).fabric.cables if each.near.host in ("", *names))
    cabling = cabling_of(Topology(other_nodes=tuple(names), fabric=Fabric(cables)), names)
    turns = uplink_load.turns(QUICK, cabling, names)
    for turn in turns:
        assert len({node for each in turn for node in each.nodes}) == 2 * len(turn)
        assert all(len(cabling.lanes_apart(*each)) == 4 for each in turn)
    assert {node for turn in turns for each in turn for node in each.nodes} == set(names)


def test_the_load_on_the_uplinks_leaves_out_the_leaves_of_other_jobs():
    def loaded(topology, check=QUICK):
        turns = uplink_load.turns(check, cabling_of(topology), NODES[1:])
        return {node for turn in turns for each in turn for node in each.nodes}

    assert loaded(cabled()) == set(NODES[4:])
    assert not loaded(cabled(spines=0))
    assert not loaded(cabled(), replace(QUICK, reach=Reach.WITHIN_RACKS))
    assert not loaded(cabled(spines_of=lambda leaf: ["b0"] if "leaf2" in leaf else ["a0"]))


def with_hosts(topology, leaves):
    more = (
        Cable(End(k + 1, 1, "mlx5_0", False, f"store{k}"), End(guid(leaf), 90 + k, leaf, True), "4xNDR")
        for k, leaf in enumerate(leaves)
    )
    return replace(topology, fabric=Fabric((*topology.fabric.cables, *more)))


def test_the_load_on_the_uplinks_spares_the_hosts_that_are_no_nodes():
    def loaded(topology):
        turns = uplink_load.turns(QUICK, cabling_of(topology), NODES)
        return {(node, lane) for turn in turns for each in turn for node in each.nodes for lane in each.lanes}

    spared = loaded(cabled()) - loaded(with_hosts(cabled(), ["leaf0-r1"]))
    assert spared >= {(node, "rail1") for node in RACKS[0]}
    assert {lane for _, lane in spared} == {"rail1"}
    assert loaded(with_hosts(pods(), ["leaf0-r1"])) & {("n8", "rail0")}
    assert not loaded(with_hosts(pods(), ["leaf0-r1"] * 5)) & {("n8", "rail0")}


def pods(site=None):
    """The first two racks are in one pod, and the third in another."""
    topology = cabled(site, spines_of=lambda leaf: ["b0", "b1"] if "leaf2" in leaf else ["a0", "a1"])
    trunks = (
        Cable(End(guid(spine), 99, spine, True), End(guid("top"), port, "top", True), "4xNDR")
        for port, spine in enumerate(("a0", "a1", "b0", "b1"), 1)
    )
    return replace(topology, fabric=Fabric((*topology.fabric.cables, *trunks)))


@pytest.mark.parametrize("site", [None, Topology(TRUTH.switches[:3])])
def test_a_fault_of_a_pod_affects_its_nodes(site):
    def affected(rule, part):
        return affected_by(SimpleNamespace(code=rule.code, device=part), pods(site))

    pod = "pod-of-leaf0" if site else layout_of(pods()).above["n0"][1]
    assert pod.startswith("pod-of-")
    assert affected(SLOW_SWITCH, f"{pod}/rail2") == (set(NODES[:8]), "2")
    assert affected(SLOW_LINK, f"{pod}-core/rail2") == (set(NODES[:8]), "2")
    assert affected(SLOW_SWITCH, "core").nodes == set(NODES)
    assert affected(SLOW_SWITCH, pod.replace("pod", "core")).nodes == set(NODES)
    assert not affected(SLOW_LINK, "pod-of-gone-core").nodes


@pytest.mark.parametrize(
    ("port_of", "drained"),
    [
        (lambda k: f"Ethernet{k}/1", {"n0/mlx5_2"}),
        (lambda k: f"Ethernet1/0/{k}", {"n0/mlx5_2"}),
        (lambda k: f"Ethernet{1 if k else 2}/0/{k}", set()),
        (lambda k: f"Ethernet{k or 1}", set()),
    ],
    ids=["one switch", "one member of a stack", "two members", "two switches with one identity"],
)
async def test_lldp_proves_a_shared_leaf_only_if_it_is_one_switch(port_of, drained):
    cables = (
        each._replace(far=each.far._replace(port_name=port_of(int(each.near.host[1:]))))
        for each in cabled(spines=0).fabric.cables
    )
    rig = await checked(replace(cabled(), fabric=Fabric(tuple(cables))), {"n0/in2": 0.5})
    assert (list(rig.found), rig.drained) == (["n0/mlx5_2"], drained)


def test_a_rail_that_overflows_onto_another_rails_leaf_is_not_miscabled():
    def found(moved):
        return len(miscabled(cabled(tree(3, 12), size=12, moved=moved), {}))

    overflow = {f"n{k}/mlx5_1": "leaf0-r0" for k in range(3)}
    assert found(overflow) == 0
    assert found(dict(list(overflow.items())[:2])) == 2
    assert found(overflow | {f"n{k}/mlx5_0": "leaf0-r1" for k in range(3)}) == 3 + 3
