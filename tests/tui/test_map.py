"""The map's geometry, scales and cells, with no app."""

import itertools
from dataclasses import replace

import pytest
from textual.geometry import Region

from railwatch.faults import check_rules, fleet_rules, link_rules
from railwatch.fleet.fleet import Fleet
from railwatch.readings import Process
from railwatch.topology import outline
from railwatch.topology.graph import Group, Switch, Topology
from railwatch.topology.tpu import TpuFamily
from railwatch.v1 import fleet_pb2
from railwatch_tui.views.map import attention, layout, panel
from railwatch_tui.views.map.grid import BLOCK_GAP, Grid, Place, Shape
from railwatch_tui.views.map.nodes import NodeMap
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import width_of
from tests.support.fleet_news import say_fleet_fault, say_out
from tests.support.nodes import TOPICS, Watched, gpu, port, say
from tests.support.rail_fabric import cabled
from tests.support.roots import xid
from tests.support.tui import machine

HEALTHY = Watched().sample(*map(gpu, range(8))).status().SerializeToString()
BROKEN = Watched().sample(*map(gpu, range(8))).log(xid(79, bus=0x28)).status(sequence=2)


def racks(count, size=16, prefix="rack"):
    names = [f"node{number}" for number in range(1, count + 1)]
    return tuple(
        Group(f"{prefix}{at // size + 1}", tuple(names[at : at + size])) for at in range(0, count, size)
    )


def tree(groups):
    leaves = tuple(Switch(each.name, each.nodes) for each in groups)
    return Topology(switches=(*leaves, Switch("spine", switches=tuple(each.name for each in groups))))


def fleet_of(topology, status=HEALTHY):
    fleet = Fleet(TOPICS, topology)
    fleet.set_connected(True)
    for name in topology.nodes:
        say(fleet, name, "status", status)
    return fleet


def text(line):
    return "".join(piece for piece, _ in line)


def drawn(nodes, fleet, width, height):
    snapshot = fleet.snapshot(0, 0)
    nodes.take(snapshot, snapshot.names)
    nodes.fit(width, height)
    nodes.paint(frozenset())
    lines = [nodes.line(y, True) for y in range(nodes.height)]
    assert max(map(width_of, lines)) <= width
    return "\n".join(map(text, lines))


@pytest.mark.parametrize(
    ("count", "title", "cell"),
    [
        (2, "a meter for each GPU", "X gpu1"),
        (64, "a cell for each GPU", "X node2  ▄X▄▄▄▄▄▄"),
        (96, "a cell for each GPU", " ▄▄▄▄▄▄▄▄ X▄X▄▄▄▄▄▄  ▄▄▄▄▄▄▄▄"),
        (1000, "a cell for each node", "■X■■■■■■ ■■■■■■■■"),
        (10_000, "a cell for 16 nodes", "X ■ ■"),
    ],
)
def test_detail_follows_the_room(count, title, cell):
    fleet = fleet_of(tree(racks(count)))
    say(fleet, "node2", "status", BROKEN)
    nodes = NodeMap()
    assert cell in drawn(nodes, fleet, 103, 17)
    assert title in nodes.title and nodes.height <= 17 and len(nodes.places) == count


@pytest.mark.parametrize("count", [3, 17, 100, 700, 5000])
def test_no_node_is_out_of_view_in_any_usual_room(count):
    fleet = fleet_of(tree(racks(count, 18, "A09-P1-IBLEAF-01-")))
    nodes = NodeMap()
    for width, height in itertools.product((70, 76, 103, 190), (2, 4, 11, 30)):
        drawn(nodes, fleet, width, height)
        assert nodes.height <= height


def test_a_racks_cell_has_its_worst_node_and_a_count_and_opens_that_node():
    fleet = fleet_of(tree(racks(1000)))
    say(fleet, "node18", "status", machine("node18").log(xid(92)).status(sequence=2))
    say(fleet, "node30", "status", BROKEN)
    nodes = NodeMap()
    nodes.selected = "node1"
    assert drawn(nodes, fleet, 76, 4).split()[:4] == ["rack1", "■■■", "X2", "■■■"]
    assert nodes.move(0, 1)
    assert (nodes.selected, nodes.block) == ("node30", racks(1000)[1].nodes)
    card = panel.of_node(fleet.node("node30"), fleet.snapshot(0, 0), 70, 20, nodes.group)
    assert "rack2: 14 healthy, 1 degraded, 1 unhealthy" in "".join(map(text, card.lines))


def test_a_fault_in_the_fabric_marks_the_rack_and_not_its_nodes():
    fleet = fleet_of(tree(racks(64)))
    say_fleet_fault(fleet, check_rules.SLOW_LINK, "rack2-spine")
    rows = [row.split() for row in drawn(NodeMap(), fleet, 76, 4).splitlines()]
    assert rows[0][:18] == ["rack1", *"■" * 16, "16/16"]
    assert rows[1][:19] == ["rack2", "s", *"■" * 16, "16/16"]


def test_a_silent_node_never_looks_healthy_at_any_scale():
    fleet = fleet_of(tree(racks(32)))
    say(fleet, "node20", "presence", ("lost", "c1"))
    nodes = NodeMap()
    shown = drawn(nodes, fleet, 103, 400)
    assert "? node20 ········" in shown and "not reporting" in shown
    for _ in range(4):
        nodes.collapse(1)
        assert drawn(nodes, fleet, 103, 400).count("?") == 1
    assert "a cell for 16 nodes" in nodes.title


def test_long_names_keep_what_tells_them_apart_and_a_misplaced_cable_shows():
    fleet = fleet_of(tree(racks(32, prefix="A09-P1-ROW-7-POD-3-IBLEAF-01-0")))
    say_fleet_fault(fleet, fleet_rules.MISCABLED, "nic1", "node17")
    first, second = (" ".join(row.split()) for row in drawn(NodeMap(), fleet, 76, 2).splitlines())
    assert first.startswith("01 ■") and second.startswith("02 !")


async def test_each_shade_has_glyphs_and_a_legend():
    fleet = fleet_of(tree(racks(4, 2)), machine("node").status())
    busy = gpu(0, processes=1, temperature_c=89)
    busy.processes = [Process(7, "[b]train", None)]
    say(fleet, "node1", "status", machine("node1").sample(busy, gpu(1)).status(sequence=2))
    say(fleet, "node3", "status", machine("node3").log(xid(79)).status(sequence=2))
    nodes = NodeMap()
    drawn(nodes, fleet, 60, 1)
    nodes.collapse(1)
    for cells, of_racks, legend in (
        ("█▂", "█▂", "temperature  30"),
        ("▅▅", "▅▅", "utilization"),
        ("▅▅", "▅▅", "traffic"),
        ("A·", "A·", "A [b]train"),
    ):
        nodes.next_shade()
        shown = drawn(nodes, fleet, 60, 1).replace(" ", "")
        assert f"rack1{cells}" in shown and "rack2X" in shown
        assert legend in " ".join(map(text, nodes.legend))
        nodes.collapse(1)
        assert of_racks[0] * 3 + of_racks[1] * 3 in drawn(nodes, fleet, 60, 1).replace(" ", "")
        nodes.collapse(-1)


def test_the_legend_explains_only_the_symbols_in_use():
    fleet = fleet_of(tree(racks(4)))
    say_out(fleet, node2="drained in Slurm: PSU")
    nodes = NodeMap()
    drawn(nodes, fleet, 76, 4)
    assert list(map(text, nodes.legend)) == ["▂▃▄▅ idle to busy", "d drained"]


def test_a_gpus_cell_rises_with_its_utilization_and_an_unknown_one_is_not_idle():
    gpus = [gpu(index, utilisation_percent=busy) for index, busy in enumerate((0, 20, 50, 87, 0))]
    del gpus[-1].values["utilisation_percent"]
    fleet = fleet_of(tree(racks(2)), Watched().sample(*gpus).status())
    assert "node2 ▂▃▄▅■" in drawn(NodeMap(), fleet, 76, 3)


def test_a_fault_in_the_fabric_is_amber_in_a_racks_cell():
    fleet = fleet_of(tree(racks(1000)))
    say_fleet_fault(fleet, check_rules.SLOW_LINK, "rack2-spine")
    nodes = NodeMap()
    assert drawn(nodes, fleet, 76, 4).split()[:4] == ["rack1", "■■■", "■■s", "■■■"]
    assert [color for piece, color in nodes.line(0, False) if "s" in piece] == [style.WARN]


def test_cabling_alone_groups_the_nodes_by_their_leaves():
    (grouping,) = outline.groupings(cabled(racks=2, size=2, rails=2))
    assert grouping == ("switch", (Group("leaf0-r0 +1", ("n0", "n1")), Group("leaf1-r0 +1", ("n2", "n3"))))


@pytest.mark.parametrize(("width", "place"), [(103, "leaf13-r2:37  "), (140, "leaf13-r2:37 to spine3:37  ")])
def test_the_problems_titles_are_in_one_column_beside_a_links_long_name(width, place):
    fleet = fleet_of(tree(racks(2)))
    say(fleet, "node2", "status", BROKEN)
    say_fleet_fault(fleet, link_rules.ERRORS, "leaf13-r2:37 to spine3:37")
    snapshot = fleet.snapshot(0, 0)
    rows = attention.Rows(snapshot.problems, snapshot, width)
    assert text(rows.row(0)).startswith(f"X {'node2/gpu1':<{len(place)}}Xid 79")
    assert text(rows.row(1)).startswith(f"! {place}The link")


def test_ports_stand_in_pairs_where_their_table_does_not_fit():
    node = Watched(["nvidia", "rdma"]).sample(gpu(0))
    for step in range(2):
        ports = (port(index, tx_bytes_total=step * 25e9, rate_gbit_per_s=400) for index in range(4))
        node.sample(*ports, source="rdma")
    lines = panel.devices(fleet_of(tree(racks(1)), node.status()).node("node1"), 49, 7)
    assert len(lines) == 7
    assert " ".join(text(lines[-1]).split()) == "■ mlx5_1 ━━── 200 Gb/s ■ mlx5_3 ━━── 200 Gb/s"


def test_a_card_labels_the_drain_and_says_once_that_a_node_never_reported():
    fleet = Fleet(TOPICS, tree(racks(1)))
    fleet.set_connected(True)
    fleet.give_up_waiting()
    standing = fleet_pb2.Standing(has_slurm=True, nodes=[{"name": "node1", "drain": "drained by Railwatch"}])
    fleet.receive(TOPICS.standing, standing.SerializeToString(), True, 0)
    snapshot = fleet.snapshot(0, 0)
    lines = list(map(text, panel.of_node(snapshot.node("node1"), snapshot, 49, 20).lines))
    assert "slurm  drained by Railwatch" in lines
    assert sum("never reported" in line for line in lines) == 1


def test_a_long_summary_leaves_room_for_the_next_step():
    fleet = fleet_of(tree(racks(2)))
    status = machine("node1").log(xid(79)).status(sequence=2)
    status.faults[0].summary = "a very long summary " * 12
    say(fleet, "node1", "status", status)
    card = panel.of_node(fleet.node("node1"), fleet.snapshot(0, 0), 40, 6).within(40, 6)
    assert len(card.lines) == 6 and text(card.lines[2]).startswith("next   Drain the node")
    assert "…" in text(card.lines[1])


def test_blocks_show_as_what_they_are():
    def kinds(topology):
        return [each.kind for each in outline.groupings(topology)]

    blocks = Topology(blocks=racks(32), block_sizes=(16,))
    assert kinds(Topology()) == ["name"] and kinds(blocks) == ["block"]
    family = TpuFamily("v5p", (2, 2, 1), (4, 4, 4), 2240)
    assert kinds(replace(blocks, tpus=(family,))) == ["TPU block (v5p, 4x4x4 chips)"]
    assert kinds(replace(blocks, nvlink_domains=racks(30))) == ["block (NVLink domain)"]
    assert kinds(replace(blocks, nvlink_domains=racks(32, 8))) == ["block", "NVLink domain"]
    assert kinds(Topology(nvlink_domains=racks(36, 18))) == ["NVLink domain"]


def test_many_leaves_under_one_spine_collapse_in_steps():
    topology = tree(racks(1250, 2))
    levels = outline.levels(topology, topology.nodes, outline.groupings(topology)[0])
    assert list(map(len, levels)) == [625, 157, 40, 1]
    assert all([node for group in level for node in group.nodes] == list(topology.nodes) for level in levels)


SHAPES = [Shape(2, 3, 10), Shape(3, 1, 12, cell_height=4), Shape(2, 16, 2, label_width=6, tail_width=5)]


@pytest.mark.parametrize("shape", SHAPES)
def test_every_cell_is_reached_by_the_arrows_and_by_a_click(shape):
    sizes = [5, 20, 1, 7, 2]
    grid = Grid(sizes, shape)
    places = {Place(block, cell) for block, size in enumerate(sizes) for cell in range(size)}
    walked = [Place(0, 0)]
    for _ in places:
        walked.append(grid.moved(walked[-1], 0, 1))
    assert set(walked) == places and walked[-1] == walked[-2]
    for before, place in itertools.pairwise(walked[:-1]):
        assert grid.moved(place, 0, -1) == before
    for place in places:
        left = place.block % shape.across * (shape.block_width + BLOCK_GAP) + shape.label_width
        assert grid.at(grid.y_of(place), left + shape.offset(place.cell % shape.per_row)) == place
        assert grid.y_of(grid.moved(place, -(10**6), 0)) == shape.heading_height
        assert grid.moved(place, 10**6, 0).block // shape.across == (len(sizes) - 1) // shape.across


def assert_tiles(regions, width, height):
    whole = Region(0, 0, width, height)
    assert all(whole.contains_region(region) for region in regions.values())
    assert not any(one.overlaps(other) for one, other in itertools.combinations(regions.values(), 2))
    assert sum(region.area for region in regions.values()) == whole.area


@pytest.mark.parametrize("size", [(80, 21), (80, 50), (119, 30), (120, 21), (160, 42), (250, 70)])
def test_the_panels_fill_the_room_and_problems_never_resize_the_map(size):
    for fabric, nodes in itertools.product((0, 4, 40), (1, 17, 900)):
        maps = set()
        for problems in (0, 3, 1000):
            wants = layout.Wants(
                lambda _, most, lines=fabric: min(lines, most), lambda *_, lines=nodes: lines, problems, 2
            )
            regions = layout.arrange(*size, wants)
            assert_tiles(regions, *size)
            assert {"map", "attention", "panel"} <= regions.keys() and ("fabric" in regions) == bool(fabric)
            maps.add(regions["map"])
        assert len(maps) == 1
    for card, plots in itertools.product((1, 11, 19, 90), (0, 2, 4, 5, 6)):
        assert_tiles(layout.arrange_lone(*size, card, plots), *size)
