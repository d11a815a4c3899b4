"""Link faults from sweeps of a fabric in memory: 4 leaves, each with 4 links to each of 8 spines."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from railwatch.errors import RailwatchError
from railwatch.links.findings import Nodes
from railwatch.links.sweep import DataTotals
from tests.support.nodes import site_rules
from tests.support.swept import Swept

LINK = "leaf2:33 to spine1:5"
DOWN = [("link-down", LINK)]
ERRORS = [("link-errors", LINK)]
NODES = frozenset({"n21", "n22", "n23", "n24"})


def learned(**settings):
    fabric = Swept(**settings)
    assert fabric.step() == []
    return fabric


@pytest.fixture
def fabric():
    return learned()


def test_one_uplink_down_is_a_warning_with_its_share(fabric):
    fabric.out.add(("leaf2", 33))
    assert fabric.step() == DOWN
    assert fabric.rule.severity == "warning"
    assert fabric.rule.summary == "The link is down. That costs leaf leaf2 3% of its uplink capacity"
    assert (fabric.link("leaf2", 33).state, fabric.switch("leaf2").uplinks_lost) == ("down", 1 / 32)
    fabric.out.clear()
    assert fabric.step() == []


def test_small_losses_of_one_leaf_add_up_to_critical():
    fabric = learned(spines=6, parallel=1)
    fabric.out.add(("leaf2", 33))
    fabric.step()
    assert fabric.rule.severity == "warning"
    fabric.out.add(("leaf2", 34))
    fabric.step()
    assert [each.finding.rule.severity for each in fabric.found] == ["critical", "critical"]


def test_a_link_above_the_spines_costs_each_leaf_its_part():
    fabric = Swept(spines=0)
    for leaf in range(4):
        for spine in (1, 2):
            fabric.join(f"leaf{leaf + 1}", 32 + spine, f"spine{leaf // 2 * 2 + spine}", leaf + 1)
    for spine in range(4):
        for core in (1, 2):
            fabric.join(f"spine{spine + 1}", 40 + core, f"core{spine % 2 * 2 + core}", spine + 1)
    fabric.step()
    fabric.out.add(("spine1", 41))
    assert fabric.step() == [("link-down", "spine1:41 to core1:1")]
    assert (fabric.switch("spine1").uplinks_lost, fabric.switch("leaf2").uplinks_lost) == (0.5, 0.25)
    assert fabric.switch("leaf3").uplinks_lost == 0


@pytest.mark.parametrize("switch, severity", [("leaf2", "critical"), ("spine3", "warning")])
def test_a_dead_switch_is_one_fault_graded_by_impact(fabric, switch, severity):
    fabric.off.add(switch)
    assert fabric.step(3) == [("switch-down", switch)]
    assert (fabric.rule.severity, fabric.switch(switch).state) == (severity, "down")
    fabric.off.clear()
    assert fabric.step() == []


def test_a_dead_switch_takes_in_the_faults_of_its_links(fabric):
    fabric.out.add(("leaf2", 33))
    fabric.count("leaf2", 34, symbol_error=500)
    assert len(fabric.step()) == 2
    fabric.off.add("leaf2")
    assert fabric.step() == [("switch-down", "leaf2")]


def test_switches_behind_a_dead_one_are_unknown():
    fabric = learned(spines=1)
    fabric.off.add("spine1")
    assert fabric.step(2) == [("switch-down", "spine1")]
    assert (fabric.rule.severity, fabric.switch("leaf3").state) == ("critical", "unknown")


def test_the_ports_of_a_switch_that_is_back_get_one_sweep_to_come_up(fabric):
    fabric.off.add("leaf2")
    fabric.step()
    fabric.off.clear()
    fabric.out.add(("leaf2", 33))
    assert fabric.step() == []
    assert fabric.step() == DOWN


def test_a_switch_that_is_back_without_most_of_its_uplinks_always_has_a_fault(fabric):
    fabric.off.add("leaf2")
    fabric.step()
    fabric.off.clear()
    fabric.out = {("leaf2", port) for port in range(34, 65)}
    assert fabric.step() == [("switch-links", "leaf2")]
    fabric.out.clear()
    assert fabric.step() == []


def test_a_fault_tells_its_own_cost_from_the_leafs_whole_loss(fabric):
    fabric.out.add(("leaf2", 33))
    fabric.off.add("spine2")
    fabric.step()
    link, spine = (each.finding.rule.summary for each in fabric.found)
    assert link.endswith("costs leaf leaf2 3% of its uplink capacity. With other faults, leaf2 has lost 16%")
    assert spine.endswith("the most of 4 leaves. With other faults, leaf2 has lost 16%")


def test_many_links_of_one_switch_are_its_fault_until_one_is_left(fabric):
    fabric.out = {("leaf2", port) for port in range(33, 65, 3)}
    assert fabric.step() == [("switch-links", "leaf2")]
    assert fabric.rule.severity == "critical"
    fabric.out = {("leaf2", 33), ("leaf2", 36)}
    fabric.restart()
    assert fabric.step() == [("switch-links", "leaf2")]
    fabric.out = {("leaf2", 33)}
    assert fabric.step() == DOWN


def test_links_that_fail_hours_apart_stay_their_own(fabric):
    for port in (33, 37, 41, 45):
        fabric.out.add(("leaf2", port))
        fabric.step(every_s=3600)
    assert [code for code, _ in fabric.faults] == ["link-down"] * 4


@pytest.mark.parametrize("one_by_one", [False, True])
def test_the_monitors_leaf_being_cut_off_declares_no_switch_dead(fabric, one_by_one):
    if one_by_one:
        fabric.out = {("leaf1", port) for port in range(33, 64)}
        fabric.step()
    fabric.out = {("leaf1", port) for port in range(33, 65)}
    assert fabric.step(2) == [("switch-links", "leaf1")]
    assert fabric.switch("spine8").state == "unknown"


def test_a_sweep_that_reaches_no_switch_changes_nothing(fabric):
    fabric.off.add("leaf1")
    with pytest.raises(RailwatchError, match="reached no switch"):
        fabric.step()
    assert (fabric.faults, fabric.switch("leaf1").state) == ([], "up")


def test_a_partial_sweep_takes_nothing_down_and_clears_only_what_it_saw(fabric):
    fabric.out.add(("leaf2", 33))
    fabric.count("leaf2", 34, symbol_error=500)
    fabric.change("leaf2", 35, rate="1xNDR")
    before = fabric.step()
    assert len(before) == 3
    fabric.off.add("leaf2")
    fabric.out.add(("leaf3", 33))
    assert fabric.step(5, is_partial=True) == before
    assert fabric.link("leaf3", 33).state == "unknown"
    fabric.off.clear()
    fabric.out.clear()
    assert DOWN[0] not in fabric.step(is_partial=True)


def test_what_every_partial_sweep_lacks_for_minutes_is_reported(fabric):
    fabric.off.add("leaf3")
    fabric.out.add(("leaf2", 33))
    assert fabric.step(10, is_partial=True) == []
    assert fabric.step(is_partial=True) == [*DOWN, ("switch-unreachable", "leaf3")]
    fabric.out.add(("leaf4", 33))
    found = fabric.step(is_partial=True, unanswered={(fabric.guid("spine1"), 9)})
    assert found[1:] == [("link-down", "leaf4:33 to spine1:13"), ("switch-unreachable", "leaf3")]
    assert fabric.step()[2:] == [("switch-down", "leaf3")]


def test_a_host_that_does_not_answer_hides_no_uplink_but_a_switch_does(fabric):
    fabric.out = {("leaf2", 33), ("leaf3", 1)}
    assert fabric.step(is_partial=True, unanswered={(fabric.guid("leaf3"), 40)}) == []
    assert fabric.step(is_partial=True, unanswered={(fabric.guid("leaf3"), 1)}) == DOWN
    assert fabric.link("leaf3", 1).state == "unknown"


def test_a_hosts_link_that_is_down_slow_or_flapping_raises_nothing(fabric):
    fabric.nodes = Nodes(NODES)
    fabric.out = {(leaf, port) for leaf in ("leaf2", "leaf3") for port in (1, 2)}
    fabric.change("leaf2", 3, rate="1xSDR")
    fabric.count("leaf2", 4, link_downed=20)
    assert fabric.step() == []
    assert [fabric.link("leaf2", port).state for port in (1, 3, 4)] == ["down", "degraded", "up"]


def test_a_narrower_link_is_degraded_until_it_recovers(fabric):
    fabric.change("leaf2", 33, rate="2xNDR")
    assert fabric.step() == [("link-degraded", LINK)]
    assert fabric.rule.summary.startswith("The link runs at 2xNDR (expected 4xNDR). That costs leaf leaf2 2%")
    fabric.change("leaf2", 33, rate="4xNDR")
    assert fabric.step() == []


def test_a_link_that_was_always_slower_than_its_peers_is_degraded_until_accepted():
    fabric = Swept()
    fabric.change("leaf2", 33, rate="4xHDR")
    assert fabric.step() == [("link-degraded", LINK)]
    assert fabric.watch.accept(["leaf2:33"]) == [f"{LINK} is now expected at 4xHDR"]
    fabric.restart()
    assert fabric.step() == []
    fabric.change("leaf2", 33, rate="4xEDR")
    assert fabric.step() == [("link-degraded", LINK)]


def test_an_older_spine_is_not_slower_than_its_peers():
    fabric = Swept()
    for port in range(1, 17):
        fabric.change("spine1", port, rate="4xHDR")
    assert fabric.step() == []


def test_errors_raise_in_one_sweep_and_clear_after_two_quiet_ones(fabric):
    fabric.count("spine1", 5, symbol_error=500)
    assert fabric.step() == ERRORS
    assert fabric.rule.summary.startswith("spine1 port 5 counted 500 symbol errors in 30 s")
    assert fabric.link("leaf2", 33).errors_per_min == 1000
    assert fabric.step() == ERRORS
    assert fabric.step() == []


def test_errors_last_ten_seconds_however_fast_the_sweeps_are(fabric):
    fabric.count("leaf2", 33, symbol_error=500)
    assert fabric.step(10, every_s=1) == ERRORS
    assert fabric.step(every_s=1) == []


def test_a_burst_beyond_chance_is_enough_on_a_trunk_whatever_its_other_end_once_counted():
    fabric = Swept()
    fabric.count("spine1", 5, symbol_error=65535)
    fabric.step()
    fabric.count("leaf2", 33, symbol_error=12)
    assert fabric.step() == ERRORS
    assert fabric.step(2) == []


def test_errors_that_come_back_take_longer_to_clear(fabric):
    for quiet_sweeps in (2, 4, 8):
        fabric.count("leaf2", 33, symbol_error=500)
        assert fabric.step(quiet_sweeps) == ERRORS
        assert fabric.step() == []


def test_a_trickle_raises_at_the_agents_threshold_and_does_not_clear_in_a_pause(fabric):
    for _ in range(60):
        fabric.count("leaf2", 33, symbol_error=2)
        assert fabric.step() == []
    fabric.count("leaf2", 33, symbol_error=2)
    assert fabric.step(100) == ERRORS
    assert fabric.step(21) == []


def test_a_slow_poll_does_not_crowd_errors_into_one_window(fabric):
    fabric.count("leaf2", 1, port_rcv_errors=700)
    assert fabric.step(every_s=600) == []


@pytest.mark.parametrize(
    "rises",
    [
        {"port_xmit_discards": 60000},
        {"port_rcv_remote_physical_errors": 60000},
        {"port_xmit_wait": 4e9},
        {"symbol_error": 10},
        {"symbol_error": 5000, "link_downed": 1},
    ],
)
def test_these_are_not_the_cables_errors(fabric, rises):
    fabric.count("leaf2", 33, **rises)
    assert fabric.step() == []


def test_old_cleared_wrapped_and_unread_counters_are_no_rise():
    fabric = Swept()
    fabric.count("leaf2", 33, symbol_error=60000, link_downed=200)
    fabric.count("leaf2", 34, symbol_error=65535)
    assert fabric.step(2) == []
    fabric.count("leaf2", 33, symbol_error=-30000)
    assert fabric.step() == []
    totals = fabric.errors.pop((fabric.guid("leaf2"), 33))
    assert fabric.step(unread={fabric.guid("leaf2")}) == []
    fabric.errors[fabric.guid("leaf2"), 33] = totals
    assert fabric.step() == []
    fabric.off.add("leaf2")
    fabric.step()
    fabric.off.clear()
    assert (fabric.step(), fabric.watch.bounces) == ([], {})
    fabric.restart()
    fabric.count("leaf2", 33, symbol_error=500)
    assert fabric.step(2) == []


@pytest.mark.parametrize(
    ("old", "steps"),
    [
        pytest.param({"link_downed": 255}, [{"symbol_error": 900}], id="its count of drops is full"),
        pytest.param({"link_downed": 3}, [{"link_downed": -2, "symbol_error": 900}], id="counters cleared"),
        pytest.param(
            {"port_xmit_wait": 9}, [{"port_xmit_wait": -9, "symbol_error": 900}], id="switch restart"
        ),
        pytest.param({}, [{"link_downed": 1}, {"symbol_error": 900}], id="dropped amid a sweep"),
    ],
)
def test_the_errors_of_training_raise_nothing_but_those_that_go_on_do(old, steps):
    fabric = Swept()
    fabric.nodes = Nodes(NODES)
    fabric.count("leaf2", 1, **old)
    fabric.step(2)
    for rises in steps:
        fabric.count("leaf2", 1, **rises)
        assert fabric.step() == []
    fabric.count("leaf2", 1, symbol_error=900)
    assert fabric.step() == [("link-node-errors", "mlx5_0")]


def test_the_errors_of_a_host_that_has_left_end_after_an_hour(fabric):
    fabric.count("leaf2", 1, symbol_error=500)
    before = fabric.step()
    fabric.out.add(("leaf2", 1))
    assert fabric.step(119) == before != []
    assert fabric.step() == []


def test_a_saturated_counter_is_not_shown_as_no_errors():
    fabric = Swept()
    fabric.count("spine1", 5, symbol_error=65535)
    assert fabric.step(2) == []
    assert [fabric.link("leaf2", port).errors_per_min for port in (33, 34)] == [None, 0]
    assert "saturated" in fabric.link("leaf2", 33).summary


def test_a_device_that_has_never_answered_hides_no_dead_leaf(fabric):
    fabric.off.add("leaf3")
    assert fabric.step(is_partial=True, unanswered={(fabric.guid("leaf2"), 20)}) == [("switch-down", "leaf3")]


def test_a_known_switch_that_takes_a_dead_ones_name_is_not_its_successor(fabric):
    fabric.off.add("leaf3")
    fabric.step()
    fabric.change_switch("leaf4", name="leaf3")
    fabric.off.clear()
    fabric.cables = [cable for cable in fabric.cables if fabric.guid("leaf3") not in cable.key]
    assert fabric.step() == [("switch-down", "leaf3")]
    assert fabric.switch("leaf4").state == "up"


def test_a_switch_whose_description_was_not_read_keeps_its_name(fabric):
    fabric.out.add(("leaf2", 33))
    fabric.step()
    fabric.cables.remove(fabric.at("leaf2", 33))
    fabric.change_switch("leaf2", name=f"S-{fabric.guid('leaf2'):016x}")
    assert fabric.step(is_partial=True) == DOWN


def test_counters_that_cannot_be_read_or_are_saturated_clear_nothing(fabric):
    fabric.count("leaf2", 33, symbol_error=500)
    fabric.step()
    assert fabric.step(5, unread={fabric.guid("spine1")}) == ERRORS
    fabric.step()
    fabric.count("leaf2", 33, symbol_error=65035)
    assert fabric.step(200) == ERRORS
    assert "saturated" in fabric.rule.next_step
    assert len(fabric.watch.accept([LINK])) == 1
    assert fabric.step() == []


def test_flaps_count_by_the_counter_and_by_the_sweeps(fabric):
    fabric.count("leaf2", 33, link_downed=4)
    fabric.count("spine1", 5, link_downed=4)
    assert fabric.step() == []
    fabric.out.add(("leaf2", 33))
    fabric.step()
    fabric.out.clear()
    assert fabric.step() == [("link-flapping", LINK)]
    assert fabric.step(6) == []


def test_a_switch_that_keeps_restarting_makes_no_link_flap(fabric):
    for _ in range(6):
        for leaf in range(1, 5):
            fabric.count(f"leaf{leaf}", 33, link_downed=1)
        assert fabric.step() == []
        assert list(fabric.watch.bounces) == [fabric.guid("spine1")]


def test_only_congestion_that_lasts_is_a_fault(fabric):
    def waits(sweeps, ticks):
        for _ in range(sweeps):
            fabric.count("leaf2", 33, port_xmit_wait=ticks)
            fabric.step()
        return fabric.faults

    assert waits(9, 150_000_000) == waits(1, 0) == waits(9, 150_000_000) == []
    assert waits(1, 150_000_000) == waits(1, 100_000_000) == [("link-congested", LINK)]
    assert waits(1, 1000) == []


def test_load_is_that_of_the_busier_direction(fabric):
    port = fabric.guid("spine1"), 5
    fabric.data[port] = DataTotals(10**12, 10**12)
    fabric.step()
    assert fabric.link("leaf2", 33).load is None
    fabric.data[port] = DataTotals(10**12 + 30 * 5 * 10**9, 10**12 + 30 * 25 * 10**9)
    fabric.step()
    assert fabric.link("leaf2", 33).load == fabric.switch("leaf2").uplinks_load == 0.5
    fabric.data[port] = DataTotals(5, 5)
    fabric.step()
    assert fabric.link("leaf2", 33).load is None


def test_errors_on_a_hosts_cable_are_its_nodes_unless_it_is_in_maintenance(fabric):
    fabric.count("leaf2", 1, symbol_error=120)
    assert fabric.step() == []
    fabric.count("leaf2", 1, symbol_error=1)
    assert fabric.step() == [("link-errors", "n21/mlx5_0:1 to leaf2:1")]
    fabric.nodes = Nodes(NODES)
    assert (fabric.faults, fabric.found[0].node) == ([("link-node-errors", "mlx5_0")], "n21")
    assert fabric.rule.severity == "warning"
    fabric.nodes = Nodes(NODES, {"n21"})
    assert fabric.faults == []


def test_errors_on_most_host_ports_are_the_switchs_to_the_end():
    fabric = learned(overrides=site_rules({"port-symbol-errors": {"severity": "critical"}}))
    fabric.nodes = Nodes(NODES)
    fabric.count("leaf2", 2, symbol_error=200)
    fabric.count("leaf2", 3, symbol_error=70)
    fabric.count("leaf2", 4, symbol_error=70)
    assert fabric.step() == [("switch-links", "leaf2")]
    fabric.restart()
    assert fabric.step(119) == [("switch-links", "leaf2")]
    assert fabric.step(3) == []


def test_a_restart_keeps_every_fault(fabric):
    fabric.off.add("leaf4")
    fabric.out.add(("leaf2", 33))
    fabric.change("leaf3", 40, rate="1xNDR")
    fabric.count("leaf3", 50, symbol_error=500)
    before = fabric.step()
    assert len(before) == 4
    fabric.restart()
    assert fabric.faults == fabric.step(is_partial=True) == before


def test_only_a_change_is_stored_or_makes_a_new_fabric(fabric):
    expected = fabric.watch.expected
    expected.take_unstored()
    before = expected.fabric
    fabric.off.add("leaf4")
    fabric.change("leaf2", 33, rate="1xNDR")
    fabric.change("leaf2", 1, near=fabric.at("leaf2", 1).near._replace(host="", name=""))
    fabric.step()
    assert expected.fabric is before
    assert expected.take_unstored() == []
    fabric.add_host("new", "leaf3", 9)
    fabric.step()
    assert [switch.guid for switch in expected.take_unstored()] == [fabric.guid("leaf3")]


def _rename_host(fabric):
    fabric.change("leaf2", 1, near=fabric.at("leaf2", 1).near._replace(host="other"))


def _new_adapter_elsewhere(fabric):
    fabric.change("leaf2", 1, near=fabric.at("leaf2", 1).near._replace(guid=7), far=fabric.end("leaf3", 9))


def _new_switch_with_other_ports(fabric):
    fabric.change_switch("spine1", guid=7)
    fabric.cables = [
        each._replace(
            near=each.near._replace(port=each.near.port + 60), far=each.far._replace(port=each.far.port + 60)
        )
        if each.far.guid == 7
        else each
        for each in fabric.cables
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.change("leaf2", 33, near=f.end("leaf2", 70)),
        lambda f: f.change("leaf2", 33, far=f.end("spine2", 70)),
        lambda f: f.change("leaf2", 33, near=f.end("leaf2", 70), far=f.end("spine1", 70)),
        lambda f: f.change("leaf2", 1, far=f.end("leaf3", 9)),
        lambda f: f.change("leaf2", 1, near=f.at("leaf2", 1).near._replace(guid=7)),
        lambda f: f.change_switch("leaf2", guid=7),
        lambda f: f.change_switch("leaf2", guid=7, name="S-7"),
        lambda f: f.change_switch("leaf2", name="rack2"),
        lambda f: f.join("leaf2", 70, "spine9", 1),
        _rename_host,
        _new_adapter_elsewhere,
        _new_switch_with_other_ports,
    ],
)
def test_recabling_and_replacing_leave_nothing_behind(fabric, change):
    fabric.off = {"leaf2", "spine1"}
    fabric.step()
    fabric.off.clear()
    change(fabric)
    assert fabric.step(2) == []
    fabric.restart()
    assert set(fabric.watch.expected.fabric.cables) == set(fabric.cables)


def test_a_link_that_a_new_switch_lacks_is_down(fabric):
    fabric.change_switch("leaf2", guid=7, name="S-7")
    fabric.out.add(("S-7", 33))
    assert fabric.step() == [("link-down", "S-7:33 to spine1:5")]


def test_accept_takes_only_the_parts_that_are_named(fabric):
    fabric.off.add("leaf4")
    fabric.out.add(("leaf2", 33))
    fabric.step()
    with pytest.raises(RailwatchError, match="no switch, host or port 'leaf9'"):
        fabric.watch.accept(["leaf4", "leaf9"])
    assert fabric.watch.accept(["n21", "leaf2:34"]) == []
    assert fabric.watch.accept(["leaf4"]) == ["switch leaf4 and its links are no longer expected"]
    assert fabric.faults == DOWN
    assert fabric.watch.accept([]) == [f"{LINK} is no longer expected"]
    fabric.restart()
    assert fabric.step() == []


def test_accept_does_not_forget_what_a_partial_sweep_missed(fabric):
    fabric.off.add("leaf4")
    fabric.step(is_partial=True)
    assert fabric.watch.accept([]) == []


def test_a_link_that_is_back_after_an_accept_is_watched_again(fabric):
    fabric.out.add(("leaf2", 33))
    fabric.step()
    fabric.watch.accept([])
    fabric.out.clear()
    fabric.step()
    fabric.out.add(("leaf2", 33))
    assert fabric.step() == DOWN


_PORTS = st.tuples(st.sampled_from(["leaf1", "leaf2", "leaf3"]), st.sampled_from([1, 2, 33, 34, 35, 36]))
_EVENTS = st.one_of(
    st.tuples(st.sampled_from(["out", "slow", "errors", "drops", "move"]), _PORTS),
    st.tuples(st.sampled_from(["off", "replace"]), st.sampled_from(["leaf2", "leaf3", "spine1", "spine2"])),
    st.tuples(st.sampled_from(["sweep", "sweep", "partial", "restart", "accept", "repair"]), st.none()),
)


@settings(max_examples=100)
@given(st.lists(_EVENTS, min_size=8, max_size=30))
def test_whatever_happens_only_what_is_missing_is_down_and_a_repair_clears_all(events):
    fabric = learned(leaves=3, spines=2, parallel=2, hosts=2)
    for number, (event, what) in enumerate(events):
        outages = {each for each in fabric.faults if each[0] in ("link-down", "switch-down")}
        before = fabric.watch.open_troubles
        if event == "out" and what != ("leaf1", 1):
            fabric.out.add(what)
        elif event == "slow":
            fabric.change(*what, rate="1xNDR")
        elif event == "errors":
            fabric.count(*what, symbol_error=500)
        elif event == "drops":
            fabric.count(*what, link_downed=3)
        elif event == "move" and what[1] > 32:
            fabric.change(*what, far=fabric.at(*what).far._replace(port=100 + number))
        elif event == "off":
            fabric.off.add(what)
        elif event == "replace":
            fabric.change_switch(what, guid=1 + number)
        elif event == "repair":
            fabric.out.clear()
            fabric.off.clear()
        elif event == "restart":
            fabric.restart()
            assert outages <= set(fabric.faults)
        elif event == "accept":
            fabric.watch.accept([])
            assert fabric.faults == []
        elif event == "partial":
            fabric.step(every_s=1, is_partial=True)
            assert set(fabric.watch.open_troubles.down) <= set(before.down)
            assert set(fabric.watch.open_troubles.dead) <= set(before.dead)
        elif event == "sweep":
            fabric.step(every_s=1)
            seen = fabric.read().fabric
            assert {cable.key for cable in seen.cables}.isdisjoint(fabric.watch.open_troubles.down)
            assert seen.switch_names.keys().isdisjoint(fabric.watch.open_troubles.dead)
        names = list(fabric.watch.expected.fabric.switch_names.values())
        assert len(names) == len(set(names))
    fabric.out.clear()
    fabric.off.clear()
    fabric.cables = [cable._replace(rate="4xNDR") for cable in fabric.cables]
    assert fabric.step(4, every_s=3600) == []
    assert set(fabric.watch.expected.fabric.cables) == set(fabric.cables)
