"""iblinkinfo, misplaced cables and the export, with real OpenSM and infiniband-diags over ibsim."""

import subprocess
from pathlib import Path

import pytest

from railwatch.topology.formats import detect
from tests.support import ibsim

pytestmark = [pytest.mark.hosts, pytest.mark.waits]


def test_iblinkinfo_gives_the_same_links_as_ibnetdiscover(tmp_path):
    def links(program, *options):
        text = subprocess.check_output([*simulator.words(program), *options], cwd=simulator.folder, text=True)
        fabric = detect.load(Path(program), lambda _: text).fabric
        # iblinkinfo gives an adapter port's GUID, and ibnetdiscover the adapter's.
        return sorted(
            (link.near.host, link.near.name, link.near.port, link.far, link.rate) for link in fabric.links
        )

    with ibsim.running(tmp_path / "ibsim") as simulator:
        wanted = links("ibnetdiscover")
        assert len(wanted) == 1074
        for options in ((), ("--line",), ("--line", "--switches-only", "--additional")):
            assert links("iblinkinfo", *options) == wanted, options


def test_a_monitor_flags_a_misplaced_cable_and_its_fabric_is_exported(cluster):
    racks = "SwitchName=a Nodes=node[1-4,9]\nSwitchName=b Nodes=node[5-8,10]\nSwitchName=top Switches=a,b\n"
    # leaf1 has node1 to node5, so node5 and node9 have changed places.
    (cluster.folder / "topology.conf").write_text(racks)
    config = cluster.config("site", topology="topology.conf", monitor={"fabric_poll_s": 5})
    cluster.broker()
    listener = cluster.subscriber()
    with ibsim.running(cluster.folder / "ibsim", ibsim.two_tiers(leaves=2, hosts=5)) as simulator:
        cluster.monitor("--config", config, environment={"PATH": simulator.path})
        faults = {node: listener.alert(code="miscabled", node=node) for node in ("node5", "node9")}
        exported = cluster.json("topology", "export")[1]
    assert {node: fault["evidence"][0].split()[-1] for node, fault in faults.items()} == {
        "node5": "leaf2",
        "node9": "leaf1",
    }
    assert [(each["severity"], each["drain"]) for each in listener.alerts()] == [("warning", False)] * 2
    assert [(each["name"], len(each["nodes"]), each["switches"]) for each in exported["switches"]] == [
        ("leaf1", 5, []),
        ("leaf2", 5, []),
        ("spine1", 0, ["leaf1", "leaf2"]),
    ]
