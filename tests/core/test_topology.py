import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.errors import RailwatchError
from railwatch.topology import formats
from railwatch.topology.graph import Group, Switch, Topology
from railwatch.wire.topology import read_topology, topology_message
from tests.support import needs

CONF = """\
# A comment
SwitchName=spine Switches=leaf[1-2] LinkSpeed=400
switchname = leaf1   nodes="n[1-2]"  # and another
SWITCHNAME=leaf2 Nodes=n3,\\
n4
BlockName=b1 Nodes=n[2,1]
BlockName=padding
BlockSizes=2,4
"""
YAML = """\
---
- topology: fabric
  block: {}
  flat: false
  tree:
    switches:
      - switch: spine
        children: leaf[1-2]
      - switch: leaf1
        nodes: n[1-2]
      - switch: leaf2
        nodes: n3,n4
- topology: racks
  cluster_default: true
  block:
    block_sizes: [2, 4]
    blocks:
      - block: b1
        nodes: n[2,1]
      - block: padding
"""
EXPECTED = Topology(
    (Switch("spine", (), ("leaf1", "leaf2")), Switch("leaf1", ("n1", "n2")), Switch("leaf2", ("n3", "n4"))),
    (Group("b1", ("n2", "n1")), Group("padding")),
    (2, 4),
)


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "topology").write_bytes(content if isinstance(content, bytes) else content.encode())
        return formats.load(tmp_path / "topology")

    return load


@pytest.mark.parametrize("text", [CONF, YAML])
@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        str.rstrip,
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text.replace("\n", " \n"),
    ],
)
def test_both_formats_give_one_graph_however_they_were_saved(load, text, save):
    assert load(save(text)) == EXPECTED


def test_the_graph_survives_the_wire():
    assert read_topology(topology_message(EXPECTED, False)) == EXPECTED


def test_yaml_names_stay_text(load):
    assert load("- topology: t\n  block:\n    blocks:\n      block: no\n      nodes: 010\n").blocks == (
        Group("no", ("010",)),
    )


def test_the_nodes_of_rings_and_toruses_are_on_the_roster(load):
    ring = "- {topology: r, ring: {rings: [{ring: r0, nodes: 'a[1-2]'}]}}\n"
    torus = "- {topology: t, torus3d: {toruses: [{name: p, regions: [{nodes: b1}]}]}}\n"
    assert load(ring + torus).nodes == ("a1", "a2", "b1")


def test_includes_are_read_in_place_and_cannot_loop(load, tmp_path):
    (tmp_path / "more").write_text("BlockName=b2 Nodes=n2\n")
    assert load("BlockName=b1 Nodes=n1\ninclude more\nBlockName=b3 Nodes=n3").nodes == ("n1", "n2", "n3")
    with pytest.raises(RailwatchError, match="topology:1: 'topology' is included again"):
        load("Include topology")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", ":2: the switch 'a' is defined twice"),
        ("\nSwitchName=a Switches=b", ":2: the switch 'b' is not defined"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "is below itself"),
        ("SwitchName=a Nodes=n1 Switches=b", ":1: a switch has Nodes or Switches, not both"),
        ("SwitchName=a Node=n1", ":1: unknown key 'Node'"),
        ("SwitchName=a Nodes=n1, n2", ":1: expected Key=Value, found 'n2'"),
        ("BlockName=b Nodes=\\\nn[1-", ":1: unmatched"),
        ("BlockName=b\nBlockSizes=4,12", ":2: the block size 12 is not 4 times a power of two"),
        ("BlockSizes=0", ":1: the block size '0' is not a positive number"),
        ("# nothing\n", ": defines no switch"),
        ("- topology: t\n  tree:\n\tswitches: []", ":3: not valid YAML"),
        ("- topology: t\n  tre: {}", ":2: unknown key 'tre'"),
        ("- topology: t", ":1: a topology needs exactly one of"),
        ("topology: t", ":1: expected a list"),
        (
            "- topology: t\n  block:\n    blocks:\n    - block: b\n      nodes: [a, b]",
            ":5: nodes must be one value",
        ),
        ("- topology: t\n  block:\n    blocks:\n    - block: b\n      block: c", ":5: block is given twice"),
        ("[" * 5000, "not valid YAML"),
        (CONF.encode("utf-16"), ": not UTF-8 text"),
        (b"# ok\n# caf\xe9\n", ":2: not UTF-8 text"),
    ],
)
def test_a_bad_file_gets_its_name_place_and_cause(load, tmp_path, content, message):
    with pytest.raises(RailwatchError) as caught:
        load(content)
    assert str(caught.value).startswith(str(tmp_path / "topology"))
    assert message in str(caught.value)


@given(
    st.sampled_from([CONF, YAML]),
    st.integers(0, 300),
    st.integers(0, 5),
    st.text("[]{}-:=,&*!\\\n a0", max_size=4),
)
def test_no_edit_causes_a_crash(text, at, cut, typed):
    edited = text[:at] + typed + text[at + cut :]
    try:
        assert isinstance(formats.load(needs.REPOSITORY / "t", lambda _: edited), Topology)
    except RailwatchError as error:
        assert "\n" not in str(error)


def test_every_node_is_in_exactly_one_group():
    nodes = ["n1", "n2", "n3", "login", *(f"x{number}" for number in range(18, 0, -1))]
    assert [group.name for group in EXPECTED.groups(nodes)] == ["b1", "login", "n3", "x[1-16]", "x[17-18]"]
    assert EXPECTED.groups(nodes[:3], by_switch=True) == [
        Group("leaf1", ("n1", "n2")),
        Group("leaf2", ("n3",)),
    ]
    assert EXPECTED.place_of("n1") == ["spine", "leaf1", "b1"]


@pytest.mark.parametrize(
    ("name", "nodes", "switches", "blocks"),
    [
        ("nstda-tara", 10, 5, 0),
        ("azure-tree", 16, 6, 0),
        ("azure-block-uuid", 72, 0, 4),
        ("azure-block-commented", 54, 0, 3),
        ("topograph-tree", 96, 19, 0),
        ("topograph-block", 96, 0, 12),
        ("slurm-block", 32, 0, 8),
        ("slurm-tree-forest", 40, 7, 0),
        ("slurm-tree-10k", 10_000, 529, 0),
    ],
)
def test_public_files(name, nodes, switches, blocks):
    topology = formats.load(needs.capture(f"topology/{name}.conf"))
    assert (len(topology.nodes), len(topology.switches), len(topology.blocks)) == (nodes, switches, blocks)
