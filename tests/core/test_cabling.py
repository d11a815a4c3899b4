"""A fabric against Slurm's topology: exporting one, and finding misplaced cables."""

from dataclasses import replace

import pytest

from railwatch.topology import export
from railwatch.topology.cabling import ReportedPort, miscabled
from railwatch.topology.fabric import Cable, End, Fabric, PortId
from railwatch.topology.formats import detect
from tests.core.test_fabric_graph import SPINES, read, three_tiers, two_tiers
from tests.support import needs
from tests.support.cabled import Cabled

NODES = {f"n{rack}{slot:02}" for rack in range(1, 5) for slot in range(1, 9)}
RACKS = "".join(f"SwitchName=rack{n} Nodes=n{n}[01-08]\n" for n in (1, 2, 3))
TREE = RACKS + "SwitchName=top Switches=rack[1-3]"
COARSE = "SwitchName=a Nodes=n[1-2][01-08]\nSwitchName=b Nodes=n3[01-08]"
BLOCKS = RACKS.replace("Switch", "Block")


def conf(fabric, nodes=NODES):
    return "\n".join(export.conf_lines(export.slurm_tree(fabric, nodes)))


def shape(cabled):
    """By level, the first digit of the nodes below each switch, as read back."""
    topology = read(conf(cabled.topology().fabric))
    assert topology.warnings == ()
    below = topology.nodes_below
    return sorted(
        (topology.levels[s], "".join(sorted({n[1] for n in below[s]})), len(below[s])) for s in below
    )


def with_storage(cabled, rate="4xHDR", ports=1, racks="123"):
    """A plane whose leaves do not follow the racks."""
    nodes = sorted(node for node in NODES if node[1] in racks)
    for port in range(ports):
        for index, node in enumerate(nodes):
            cabled.join(f"{node} mlx5_{8 + port}", f"a-store{port}-{index // 10}", rate)
        for leaf in range((len(nodes) + 9) // 10):
            cabled.join(f"a-store{port}-{leaf}", "a-top", rate)
    return cabled.join("oss1 mlx5_0", "a-store0-0", rate)


def planes():
    cabled = Cabled()
    for rail in range(4):
        for rack in (1, 2, 3):
            cabled.join(f"leaf{rack}-{rail}", f"spine{rail}")
            for slot in range(1, 9):
                cabled.join(f"n{rack}{slot:02} mlx5_{rail}", f"leaf{rack}-{rail}")
    return cabled


def one_rail():
    return Cabled().pod([1, 2, 3], SPINES, rails=1)


def without(cabled, *switches):
    cabled.cables = [cable for cable in cabled.cables if not set(switches) <= set(cable)]
    return cabled


RIGHT = {
    "rails": two_tiers(),
    "one rail": one_rail(),
    "a plane for each rail": planes(),
    "a dead leaf in the first plane": without(planes(), "leaf2-0"),
    "a missing uplink and host cable": without(two_tiers(), "leaf1-0", "spine1").move("n101 mlx5_0", None),
    "slower storage": with_storage(one_rail()),
    "storage as fast as a rail": with_storage(planes(), "4xNDR", ports=2),
    "a second adapter on the same leaf": one_rail().join("n101 mlx5_1", "leaf1-0"),
    "management hosts": two_tiers().join("ufm1 mlx5_0", "spine1").join("ufm2 mlx5_1", "leaf1-0"),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_export_has_one_leaf_for_each_rack(name):
    assert shape(RIGHT[name]) == [(0, "1", 8), (0, "2", 8), (0, "3", 8), (1, "123", 24)]


def test_one_misplaced_cable_does_not_move_its_node():
    assert shape(planes().move("n101 mlx5_0", "leaf2-0")) == shape(planes())


@pytest.mark.parametrize("cabled", [three_tiers(), with_storage(three_tiers(), racks="1234")])
def test_the_export_keeps_pods_apart_below_the_core(cabled):
    assert shape(cabled)[4:] == [(1, "12", 16), (1, "34", 16), (2, "1234", 32)]


def test_a_node_on_a_spine_gets_a_leaf_and_separate_planes_get_separate_roots():
    text = conf(two_tiers().join("n401 mlx5_0", "spine1").join("n402 mlx5_0", "alone").topology().fabric)
    assert "SwitchName=spine1-nodes Nodes=n401" in text
    assert read(text).islands == ["alone", "spine1"]


def test_leaves_from_lldp_get_one_root_and_names_that_slurm_reads():
    cables = (
        Cable(End(n, 1, "eth0", False, f"n{n}01"), End(10 + n, 1, name, True, port_name="swp1"), "")
        for n, name in enumerate(["tor #1\\", "tor =1\\"], 1)
    )
    topology = read(conf(Fabric(tuple(cables))))
    assert topology.nodes_below == {"tor--1-": {"n101"}, "tor--1--2": {"n201"}, "core": {"n101", "n201"}}


def test_the_public_rail_fabric_gives_eight_racks():
    found = detect.load(needs.capture("topology/topograph-ndr.ibnetdiscover"))
    topology = read(conf(found.fabric, {node for node in found.nodes if "dgx" in node}))
    assert [len({node[:3] for node in leaf.nodes}) for leaf in topology.leaves] == [1] * 8
    assert (len(topology.nodes), len(topology.switches), topology.warnings) == (119, 9, ())


def mistakes(cabled, slurm, reported=None):
    found = cabled.topology()
    topology = replace(read(slurm), fabric=found.fabric) if slurm else found
    each = miscabled(topology, reported or {})
    return sorted((m.mistake.value, m.node, m.port, m.found.name, m.expected_switch) for m in each)


@pytest.mark.parametrize("name", RIGHT)
def test_right_cabling_is_not_flagged(name):
    finer = "SwitchName=a Nodes=n1[01-07]\nSwitchName=b Nodes=n108\n" + RACKS.partition("\n")[2]
    spilling = "BlockName=a Nodes=n1[01-08],n201\nBlockName=b Nodes=n2[02-08]"
    for slurm in (TREE, COARSE, BLOCKS, finer, spilling, ""):
        assert mistakes(RIGHT[name], slurm) == [], slurm


@pytest.mark.parametrize("slurm", [TREE, COARSE, BLOCKS, ""])
def test_two_cables_swapped_between_racks(slurm):
    cabled = planes().move("n201 mlx5_1", "leaf3-1").move("n301 mlx5_1", "leaf2-1")
    assert mistakes(cabled, slurm) == [
        ("wrong-leaf", "n201", "mlx5_1", "leaf3-1", "leaf2-1"),
        ("wrong-leaf", "n301", "mlx5_1", "leaf2-1", "leaf3-1"),
    ]


def test_a_nodes_only_cable_in_another_rack_shows_against_a_tree():
    cabled = one_rail().move("n101 mlx5_0", "leaf3-0")
    assert mistakes(cabled, TREE) == [("wrong-leaf", "n101", "mlx5_0", "leaf3-0", "leaf1-0")]


def test_a_cable_in_the_wrong_rack_and_rail_is_listed_once():
    cabled = planes().move("n101 mlx5_0", "leaf2-3").move("n302 mlx5_2", "leaf3-1")
    assert mistakes(cabled, TREE) == [
        ("wrong-leaf", "n101", "mlx5_0", "leaf2-3", "leaf1-0"),
        ("wrong-rail", "n302", "mlx5_2", "leaf3-1", "leaf3-2"),
    ]


def test_the_agents_say_which_ports_are_rails():
    cabled = two_tiers().move("n101 mlx5_0", "leaf2-0").move("n102 mlx5_1", "leaf2-1")
    ports = [
        ReportedPort(f"ib{n}", PortId(f"mlx5_{n}", 0, 1), rail, None) for n, rail in enumerate([0, None])
    ]
    found = mistakes(cabled, TREE, dict.fromkeys(NODES, ports))
    assert found == [("wrong-leaf", "n101", "ib0", "leaf2-0", "leaf1-0")]
