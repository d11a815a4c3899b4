"""Which faults become one incident, and which page no one."""

import pytest
from msgspec.structs import replace

from railwatch.devices import ports
from railwatch.faults.model import Cabling, Hold, Notice, State
from railwatch.topology.fabric import Cable, End, Fabric, PortId
from railwatch.topology.graph import Topology
from tests.support.incidents import BLOCKS, NAMES, Timeline, down, fault, lost


def test_a_nodes_faults_are_one_incident_that_keeps_its_affected_jobs():
    timeline, first = Timeline(), fault("n0")
    assert timeline.passes(1, [first]) == [("raised", "n0", "xid-79")]
    assert (timeline.events[0].command, timeline.events[0].drain) == ("railwatch faults list n0", True)
    timeline.nodes = {}
    assert timeline.passes(20, [first, *lost("n0")]) == [("changed", "n0", "xid-79")]
    assert timeline.events[0].summary == "n0/gpu0: Xid 79; also node-lost"
    assert [job.name for job in timeline.events[0].jobs] == ["llama"]
    assert len(timeline.events[0].faults) == 2
    assert timeline.passes(1, []) == [("cleared", "n0", "xid-79")]


def acked(own):
    return replace(own, ack=Notice("me", "", 99))


def test_an_ack_does_not_silence_what_comes_after_it():
    timeline, first, second = Timeline(), acked(fault("n0")), fault("n0", device="gpu1")
    for faults, device, is_acked in (
        ([first], "gpu0", True),
        ([first, second], "gpu1", False),
        ([first, acked(second)], "gpu0", True),
        ([first, acked(second), *lost("n0")], "gpu0", False),
    ):
        assert len(timeline.passes(15, faults)) == 1
        assert (timeline.events[0].faults[0].device, bool(timeline.events[0].ack)) == (device, is_acked)


@pytest.mark.parametrize(("apart_s", "subjects"), [(10, {"the cluster"}), (600, {"n0", "n1", "n2"})])
def test_without_a_topology_ports_that_fail_together_have_one_cause(apart_s, subjects):
    faults = [replace(each, first_seen_unix_s=-n * apart_s) for n, each in enumerate(down(*NAMES[:3]))]
    assert {subject for _, subject, _ in Timeline(Topology()).passes(10, faults)} == subjects


def test_what_is_held_brief_or_in_maintenance_pages_no_one():
    timeline = Timeline()
    timeline.reporting.remove("n2")
    held = replace(fault("n0"), state=State.HELD, hold=Hold("", 9))
    assert timeline.passes(8, [held, *lost("n1"), fault("n2")]) + timeline.passes(20, []) == []


def test_a_rail_of_a_rack_is_one_incident_until_the_last_is_left():
    timeline = Timeline()
    assert timeline.passes(3, down("n0")) + timeline.passes(10, down(*NAMES[:4])) == [
        ("raised", "b0", "switch-ports")
    ]
    assert (timeline.events[0].nodes, timeline.events[0].severity, timeline.events[0].drain) == (
        "n[0-3]",
        "critical",
        False,
    )
    assert timeline.passes(10, down("n0", "n1")) + timeline.passes(299, down("n0")) == []
    assert set(timeline.passes(20, down("n0"))) == {
        ("raised", "n0", "port-down"),
        ("cleared", "b0", "switch-ports"),
    }


def test_scattered_ports_and_one_nodes_ports_are_no_switch():
    faults = [*down("n0", "n4", "n8"), *(down("n12", device=f"nic{n}")[0] for n in range(8))]
    assert {subject for _, subject, _ in Timeline().passes(10, faults)} == {"n0", "n4", "n8", "n12"}


def test_the_fabric_names_the_switch_across_racks():
    ends = NAMES[::4]
    cables = tuple(
        Cable(End(n, 1, "nic0", False, node), End(99, n, "sw7", True), "") for n, node in enumerate(ends)
    )
    faults = [fault(node, ports.PORT_DOWN, "nic0", Cabling(PortId("nic0", 0, 1), "sw7")) for node in ends]
    timeline = Timeline(Topology(blocks=BLOCKS.blocks, fabric=Fabric(cables)))
    assert timeline.passes(10, faults) == [("raised", "sw7", "switch-ports")]


def test_silence_is_a_nodes_a_blocks_or_the_fleets():
    timeline = Timeline()
    assert timeline.passes(12, lost("n0")) == [("raised", "n0", "node-lost")]
    assert timeline.passes(12, lost(*NAMES[:4])) == [
        ("raised", "b0", "block-silent"),
        ("cleared", "n0", "node-lost"),
    ]
    assert timeline.events[1].folded_into == timeline.events[0].id
    assert timeline.passes(12, lost(*NAMES[:12])) == [
        ("raised", "the cluster", "fleet-silent"),
        ("cleared", "b0", "block-silent"),
    ]
    assert timeline.passes(5, lost(*NAMES[:4])) + timeline.passes(1, []) == [
        ("cleared", "the cluster", "fleet-silent")
    ]


def test_a_restart_of_the_monitor_pages_no_one_again():
    faults, timeline = [fault("n9"), *down(*NAMES[:4])], Timeline()
    assert len(timeline.passes(10, faults)) == 2
    assert Timeline(stored=timeline.incidents.open.values()).passes(10, faults) == []
