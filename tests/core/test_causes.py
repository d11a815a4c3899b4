"""Which faults are a switch's or a block's, and which a node's own, as time passes."""

import pytest
from msgspec.structs import replace

from railwatch.devices import ports
from railwatch.fleet.node import Contact, Node
from railwatch.topology.graph import Group, Topology
from railwatch.util.units import DAY_S, HOUR_S
from tests.support.incidents import BLOCKS, NAMES, Timeline, down, live, lost

RACKS_OF_8 = Topology(blocks=(Group("r0", tuple(NAMES[:8])), Group("r1", tuple(NAMES[8:]))))


def back(*nodes, at_s=0):
    return down(*nodes, at_s=at_s, rule=ports.BOUNCED)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("topology", "under", "left"), [(BLOCKS, 4, 2), (RACKS_OF_8, 8, 3), (Topology(), 7, 2)]
)
def test_cables_that_stay_dead_after_their_switch_recovers_drain(topology, under, left, restarts):
    timeline = Timeline(topology)
    assert len(timeline.passes(60, down(*NAMES[:under]))) == 1
    faults = [*down(*NAMES[:left]), *back(*NAMES[left:under], at_s=60)]
    assert timeline.passes(1, faults) == []
    if restarts:
        timeline.restart()
    assert timeline.passes(295, faults) == []
    assert set(timeline.passes(10, faults)) == {("raised", name, "port-down") for name in NAMES[:left]}
    timeline.restart()
    timeline.passes(200, faults)
    assert [(each.code, each.severity) for each in timeline.events] == [("switch-ports", "warning")]
    assert [event for event, *_ in timeline.passes(400, down(*NAMES[:left]))] == ["cleared"]
    assert timeline.to_drain() == set(NAMES[:left])


def test_restarts_of_the_monitor_do_not_put_off_a_dead_cables_drain():
    timeline = Timeline()
    timeline.passes(10, down(*NAMES[:4]))
    for _ in range(4):
        timeline.passes(90, down("n0", "n1"))
        timeline.restart()
    assert timeline.to_drain() == {"n0", "n1"}


def test_leftovers_are_not_grouped_again_when_another_port_fails():
    timeline = Timeline(RACKS_OF_8)
    timeline.passes(10, down(*NAMES[:8]))
    timeline.reporting -= set(NAMES[4:8])
    timeline.passes(400, down(*NAMES[:3]))
    timeline.passes(10, [*down(*NAMES[:3]), *down("n9", device="nic5", at_s=410)])
    assert timeline.to_drain() == {*NAMES[:3], "n9"}


def test_a_port_that_comes_back_late_stays_with_its_switch():
    timeline = Timeline()
    timeline.passes(1000, down(*NAMES[:4]))
    assert (
        timeline.passes(100, down("n0", "n1")) + timeline.passes(20, [*down("n0"), *back("n1", at_s=1100)])
        == []
    )


def test_a_switch_that_stays_down_drains_nothing_and_takes_a_node_that_boots_later():
    timeline = Timeline(RACKS_OF_8)
    timeline.passes(1000, down(*NAMES[:7]))
    assert timeline.passes(1000, [*down(*NAMES[:7]), *down("n7", at_s=1000)]) == []
    assert not timeline.to_drain()


def test_a_recovery_that_goes_on_has_no_leftovers():
    timeline = Timeline(RACKS_OF_8)
    timeline.passes(10, down(*NAMES[:8]))
    for left in (3, 2, 1):
        assert timeline.passes(200, down(*NAMES[:left])) == []


def test_the_last_word_of_a_silent_node_is_not_evidence_of_a_dead_cable():
    timeline = Timeline()
    timeline.passes(10, down(*NAMES[:4]))
    timeline.nodes["n1"] = Node("n1", Contact.LOST)
    timeline.passes(600, down("n0", "n1"))
    assert timeline.to_drain() == {"n0"}
    assert (timeline.events[-1].code, timeline.events[-1].severity) == ("switch-ports", "warning")


def test_without_a_topology_the_last_of_several_dead_switches_drains_nothing():
    timeline = Timeline(Topology())
    timeline.passes(10, down(*NAMES[:12]))
    assert timeline.passes(1000, down(*NAMES[:4])) == []


def test_a_second_switch_that_joins_an_incident_is_announced():
    timeline, first = Timeline(), down(*NAMES[:4])
    timeline.passes(1000, first)
    second = down(*NAMES[:4], device="nic1", at_s=1000)
    assert timeline.passes(200, [*first, *second]) == [("changed", "b0", "switch-ports")]


@pytest.mark.parametrize(("ports_down", "silent"), [(NAMES[:2], NAMES[:8]), (NAMES[:3], NAMES[3:8])])
def test_nodes_that_are_off_do_not_count_as_ports_that_are_up(ports_down, silent):
    timeline = Timeline(RACKS_OF_8)
    timeline.nodes |= {name: Node(name, Contact.LOST) for name in silent}
    timeline.passes(1000, [*down(*ports_down), *lost(*silent)])
    assert timeline.events and not timeline.to_drain()


@pytest.mark.parametrize(("others_at_s", "to_drain"), [(-5000, set()), (-9000, {"n0"})])
def test_a_node_that_died_in_a_switchs_outage_is_not_drained_long_after_it(others_at_s, to_drain):
    timeline = Timeline()
    timeline.nodes["n0"] = Node("n0", Contact.LOST)
    for each in down(*NAMES[1:4], at_s=others_at_s):
        timeline.known.alert(each, 0)
    timeline.passes(400, [*down("n0", at_s=-5000), *lost("n0")])
    assert timeline.to_drain() == to_drain
    # After a reboot, its agent still has the fault for a few samples.
    timeline.nodes["n0"] = live("n0")
    timeline.passes(10, down("n0", at_s=-5000))
    assert timeline.to_drain() == to_drain
    timeline.passes(300, down("n0", at_s=-5000))
    assert timeline.to_drain() == {"n0"}


def test_two_bad_cables_do_not_hide_a_third():
    timeline, bad = Timeline(), down("n0", "n1", rule=ports.FLAPPING)
    timeline.passes(1000, bad)
    for name in NAMES[:3]:
        timeline.nodes[name] = live(name, devices=[{"id": "nic0", "link_losses_ago_s": [9, 7, 5, 3, 1]}])
    third = down("n2", rule=ports.FLAPPING, at_s=1000)
    events = timeline.passes(10, [*bad, *third, *down(*NAMES[:3], at_s=1000)])
    assert {subject for _, subject, _ in events} <= set(NAMES[:3]) == timeline.to_drain()


@pytest.mark.parametrize("monitor_is_down", [False, True])
def test_cables_that_fail_days_apart_are_not_one_switch(monitor_is_down):
    timeline, faults = Timeline(RACKS_OF_8), []
    for day, name in enumerate(NAMES[:6]):
        timeline.now_s = day * DAY_S
        faults += down(name, at_s=timeline.now_s)
        if not monitor_is_down:
            assert timeline.passes(10, faults) == [("raised", name, "port-down")]
    timeline.passes(10, faults)
    assert timeline.to_drain() == set(NAMES[:6])


def test_a_switch_that_dies_leaves_old_dead_cables_their_own_incidents():
    timeline = Timeline(RACKS_OF_8)
    old = [down(name, at_s=-day * DAY_S)[0] for day, name in enumerate(NAMES[:5], 1)]
    timeline.passes(10, old)
    assert timeline.passes(600, [*old, *down(*NAMES[5:8], at_s=10)]) == [("raised", "r0", "switch-ports")]
    assert timeline.to_drain() == set(NAMES[:5])


def test_ports_fail_together_whatever_their_nodes_clocks_say():
    timeline, faults = Timeline(), []
    for number, name in enumerate(NAMES[:4]):
        timeline.clocks_ahead_s[name] = -number * HOUR_S
        faults += down(name, at_s=-number * HOUR_S)
    assert timeline.passes(10, faults) == [("raised", "b0", "switch-ports")]


@pytest.mark.parametrize(("reported", "subject"), [(NAMES[:4], "b0"), (["n0"], "n0")])
def test_a_port_waits_until_its_rack_has_reported(reported, subject):
    timeline = Timeline()
    timeline.silent = {"n1", "n2"}
    assert timeline.passes(100, down("n0")) == []
    timeline.silent = set()
    assert [event[:2] for event in timeline.passes(10, down(*reported))] == [("raised", subject)]


def test_two_ports_wait_for_a_third_node_that_has_not_reported():
    timeline = Timeline()
    timeline.silent = {"n2"}
    assert timeline.passes(100, down("n0", "n1")) == []


def test_a_port_does_not_wait_for_a_dead_rack_for_ever():
    timeline = Timeline()
    timeline.silent = {"n1", "n2", "n3"}
    assert timeline.passes(302, down("n0")) == [("raised", "n0", "port-down")]


@pytest.mark.parametrize(("nodes", "subject"), [(["n0"], "n0"), (NAMES[:4], "b0")])
def test_a_flapping_port_or_switch_is_one_page(nodes, subject):
    timeline, events = Timeline(), []
    for _ in range(4):
        events += timeline.passes(20, [*down(*nodes, at_s=timeline.now_s), *(back(*nodes) if events else ())])
        events += timeline.passes(40, back(*nodes))
    assert [event[:2] for event in events] == [("raised", subject)]
    timeline.passes(90, back(*nodes))
    assert [(each.event, each.severity) for each in timeline.events] == [("changed", "warning")]


def test_a_port_that_has_moved_to_its_switchs_incident_no_longer_asks_for_a_drain():
    timeline, slow = Timeline(), down("n0", device="nic1", rule=ports.SLOW)
    timeline.passes(10, [*slow, *down("n0")])
    timeline.passes(10, [*slow, *down(*NAMES[:4])])
    assert not timeline.to_drain()


@pytest.mark.parametrize(("alone", "to_drain"), [(1, set()), (4, set()), (5, {"n0"})])
def test_a_switchs_bounces_do_not_count_against_a_port(alone, to_drain):
    timeline, of_the_switch = Timeline(), [9000, 8000, 7000, 6000]
    for name in NAMES[:4]:
        ago_s = of_the_switch + [100 * n for n in range(alone) if name == "n0"]
        timeline.nodes[name] = live(name, devices=[{"id": "nic0", "link_losses_ago_s": ago_s}], reported_s=0)
    flapping = down("n0", rule=ports.FLAPPING)
    timeline.passes(1000, flapping)
    assert (len(timeline.events), timeline.to_drain()) == (1, to_drain)
    timeline.nodes["n0"].status.devices[0].link_losses_ago_s.extend([1, 2, 3, 4])
    timeline.passes(1, [replace(flapping[0], count=5)])
    assert timeline.to_drain() == {"n0"}


@pytest.mark.parametrize("ago_s", [[], [9000, 8000, 7000, 6000, 5000]])
def test_a_flapping_port_drains_if_no_switch_explains_it(ago_s):
    timeline = Timeline()
    for name in NAMES[:2]:
        timeline.nodes[name] = live(name, devices=[{"id": "nic0", "link_losses_ago_s": ago_s}])
    timeline.passes(10, down("n0", rule=ports.FLAPPING))
    assert timeline.to_drain() == {"n0"}


@pytest.mark.parametrize(("count", "subjects"), [(2, NAMES[:2]), (5, NAMES[:5]), (6, ["r0"])])
def test_a_block_is_silent_from_three_quarters(count, subjects):
    assert [subject for _, subject, _ in Timeline(RACKS_OF_8).passes(12, lost(*NAMES[:count]))] == subjects


def test_nodes_that_stay_lost_after_their_block_is_back_get_their_own_incidents():
    timeline = Timeline(RACKS_OF_8)
    timeline.passes(12, lost(*NAMES[:8]))
    assert set(timeline.passes(310, lost("n0", "n1"))) == {
        ("raised", "n0", "node-lost"),
        ("raised", "n1", "node-lost"),
        ("cleared", "r0", "block-silent"),
    }
