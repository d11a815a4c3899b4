"""Lint, cables, and each accelerator's nearest NIC."""

from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from railwatch.topology import affinity
from railwatch.topology.affinity import PciDevice, pairs
from railwatch.topology.cabling import ReportedPort
from railwatch.topology.fabric import PortId, port_id
from railwatch.topology.formats import detect
from railwatch.topology.lint import lint
from railwatch.wire.faults import fault_json
from tests.core.test_placement import CUBE, TPU7X, V6E, blocks, evenly, read
from tests.support import needs
from tests.support.nodes import Watched, port


def codes(topology, reported=None):
    return [(problem.code, problem.nodes) for problem in lint(topology, reported)]


def test_the_file_against_itself():
    assert codes(blocks(evenly(2, 4), "4,8")) == []
    assert codes(blocks([(1, 2), (2, 3), (4,), ()], "2")) == [("two-blocks", ("node2",)), ("small-block", ())]
    assert codes(read("BlockName=b Nodes=n[1-2]\nSwitchName=s Nodes=n[2-3]")) == [
        ("no-switch", ("n1",)),
        ("no-block", ("n3",)),
    ]


@pytest.mark.parametrize(
    ("sizes", "found"),
    [("2,4,8,16", []), ("2,4,8", ["tpu-segment"]), ("2,4,8,16,32", ["tpu-segment"]), ("2,16", ["tpu-sizes"])],
)
def test_block_sizes_against_tpu_yaml(sizes, found):
    assert [code for code, _ in codes(replace(blocks(CUBE, sizes), tpus=(TPU7X,)))] == found


def test_only_the_type_that_the_blocks_match_is_checked():
    assert codes(replace(blocks(CUBE, "2,4,8,16"), tpus=(V6E, TPU7X))) == []


PARTITIONS = """\
- {topology: cpu, tree: {switches: [{switch: s, nodes: 'cpu[1-8]'}]}}
- {topology: g, block: {blocks: [{block: a, nodes: 'g[1-4]'}]}}
- {topology: h, block: {blocks: [{block: c, nodes: 'h[1-4]'}, {block: d, nodes: 'h[4-5]'}]}}
- {topology: r, ring: {rings: [{ring: a, nodes: 'r[1-2]'}, {ring: b, nodes: 'r[2-3]'}]}}
"""


@pytest.mark.parametrize("name", ["cpu", "g"])
def test_every_topology_is_checked_and_separate_partitions_lack_nothing(name):
    each = detect.load_each(Path("t"), lambda _: PARTITIONS)
    problems = lint(detect.merge(each[name], each), None, each)
    assert [(code, message.partition(":")[0], nodes) for code, message, nodes in problems] == [
        ("two-blocks", "topology 'h'", ("h4",)),
        ("small-block", "topology 'h'", ()),
        ("two-rings", "topology 'r'", ("r2",)),
    ]


def test_one_tree_may_serve_nodes_of_another_kind_that_have_no_block():
    leaves = "SwitchName=a Nodes=g[1-2]\nSwitchName=b Nodes=g[3-4]\nSwitchName=c Nodes=cpu[1-2]\n"
    topology = read(f"{leaves}SwitchName=top Switches=a,b,c\nBlockName=x Nodes=g[1-2]")
    assert codes(topology) == [("no-block", ("g3", "g4"))]


def guid(node, rail):
    return node << 16 | rail << 8


def railed(swapped=(), slow=(), named="mlx5_{}"):
    """Eight hosts, each with two adapters, and a leaf for each rail."""
    lines = []
    for node in range(1, 9):
        for rail in range(2):
            leaf, rate = rail ^ (node in swapped), "HDR" if (node, rail) in slow else "NDR"
            description = (
                f"n{node} {named.format(rail)}" if named else "MT4129 ConnectX7 Mellanox Technologies"
            )
            lines.append(
                f"CA 1 1 0x{guid(node, rail):x} 4x {rate} - SW 2 {node} 0xf{leaf} "
                f"( '{description}' - 'leaf{leaf}' )"
            )
    return read("\n".join(lines))


def reports(slow=()):
    return {
        f"n{node}": [
            ReportedPort(
                f"ib{rail}",
                PortId(f"ib{rail}", guid(node, rail), 1),
                rail,
                200 if (node, rail) in slow else 400,
            )
            for rail in range(2)
        ]
        for node in range(1, 9)
    }


def test_a_slow_cable_and_a_nic_on_the_wrong_rails_switch():
    assert codes(railed()) == codes(railed(), reports()) == []
    assert [problem.message for problem in lint(railed(swapped=[3], slow=[(5, 1)]))] == [
        "the cable from n5/mlx5_1 port 1 to leaf1 port 5 runs at 4xHDR (200 Gb/s); its peers run at 400 Gb/s",
        "n3/mlx5_1 port 1 is cabled to leaf0 port 3, but that switch serves mlx5_0: it belongs on leaf1",
        "n3/mlx5_0 port 1 is cabled to leaf1 port 3, but that switch serves mlx5_1: it belongs on leaf0",
    ]


def test_agents_guids_find_the_wrong_rail_where_the_fabric_has_only_factory_text():
    assert codes(railed(swapped=[3], named=""), reports())[1:] == [("wrong-rail", ("n3",))] * 2


def test_against_the_fleet():
    reported = reports(slow=[(2, 0)]) | {"stranger": []}
    del reported["n8"]
    assert codes(railed(), reported) == [
        ("unknown-node", ("stranger",)),
        ("missing-node", ("n8",)),
        ("slow-port", ("n2",)),
    ]


def test_real_fabrics_have_a_swapped_pair_and_a_slow_cable():
    def public(name):
        return [
            each
            for each in codes(detect.load(needs.capture(f"topology/{name}")))
            if each[0] in ("wrong-rail", "slow-cable")
        ]

    assert public("topograph-ndr.ibnetdiscover") == [("wrong-rail", ("b08-p1-dgx-08-c01",))] * 2
    assert public("plafrim2-subnet1.ibnetdiscover-p") == [("slow-cable", ("bright",))]
    assert public("ibtopotool-3.ibnetdiscover") == []


def test_a_ports_fault_names_both_ends_of_its_cable():
    info = {"guid": "0000:0000:0003:0100", "port": "1"}
    up, down = (msgspec.structs.replace(port(7, state), info=info) for state in ("active", "down"))
    node = Watched(["rdma"], name="n3", fabric=railed().fabric).sample(up).sample(down)
    assert fault_json(node.fault)["cable"] == {
        "adapter": "mlx5_7",
        "guid": "0x0000000000030100",
        "port": 1,
        "switch": "leaf1",
        "switch_guid": "0x00000000000000f1",
        "switch_port": 3,
        "switch_port_name": None,
    }
    assert Watched(before=node).fault.cabling == node.fault.cabling


def test_an_older_adapters_port_is_found_by_its_cards_guid_in_either_form():
    for name, card in (
        ("ibtopotool-3.ibnetdiscover", "0002:c903:0006:ba5a"),
        ("plafrim2-subnet1.ibnetdiscover-p", "f452:1403:001b:7970"),
    ):
        fabric = detect.load(needs.capture(f"topology/{name}")).fabric
        assert fabric.cable_at("", port_id("mlx4_0", {"guid": card, "port": "1"})).near.host in (
            "r-ufm101",
            "bright",
        )


def test_each_accelerator_is_paired_with_its_nearest_nic():
    gpus = [
        PciDevice("gpu0", 0, ("r0", "u0", "d0")),
        PciDevice("gpu1", 0, ("r1",)),
        PciDevice("gpu2", 1, ("r2",)),
        PciDevice("gpu3", None, ()),
    ]
    nics = [
        PciDevice("far", 0, ("r3",)),
        PciDevice("near", 0, ("r0", "u0", "d1")),
        PciDevice("spare", None, ()),
    ]
    assert [(a and a.label, nic and nic.label, path) for a, nic, path in pairs(gpus, nics)] == [
        ("gpu0", "near", affinity.PciDistance.ONE_SWITCH),
        ("gpu1", "far", affinity.PciDistance.PROCESSOR),
        ("gpu2", "far", affinity.PciDistance.OTHER_NUMA_NODE),
        ("gpu3", None, affinity.PciDistance.UNKNOWN),
        (None, "spare", affinity.PciDistance.UNKNOWN),
    ]
