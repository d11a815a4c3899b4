"""What a check makes of the switches' error counters."""

import asyncio
import copy
import itertools
from collections import Counter
from dataclasses import replace

import pytest

from bench.simulator import agents, published
from bench.simulator.clock import VirtualLoop
from bench.simulator.cluster import Cluster
from bench.simulator.faults import FabricFault, Kind, NodeFault
from bench.simulator.scenarios import Routing, Scenario
from bench.simulator.score import judge
from railwatch.checks import plan
from railwatch.checks.cabling import Cabling
from railwatch.checks.link_errors import ErrorLog, Reading
from railwatch.checks.metrics import metrics_for
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.pairing import Pairing
from railwatch.checks.search.planner import Planner
from railwatch.checks.search.search import Search
from railwatch.errors import RailwatchError
from railwatch.leader.checks import ports
from railwatch.leader.checks.estimate import estimate_run
from railwatch.leader.checks.run import CheckOptions, CheckRun
from railwatch.links.summary import FabricSummary
from railwatch.links.sweep import Sweep
from railwatch.topology.fabric import Fabric
from railwatch.wire.links import LinkErrors
from tests.support.check_rig import QUICK, target, tree
from tests.support.rail_fabric import cabled, guid

NODES = [f"n{number}" for number in range(12)]
# The first uplink of leaf1-r2, at each of its ends.
LOWER = ("leaf1-r2", 5)
UPPER = ("s0", 7)
CABLE = "leaf1-r2:5 to s0:7"
LIVE = Scenario("live", discovered=True, counters=True, per_rack=4, node_faults=(), outliers=0)


def log_of(*readings, unread=(), route=("n0", "n4")):
    """Each reading has the symbol errors of some ports. They are a minute apart."""
    log = ErrorLog(Cabling(cabled(), {name: target(name, range(4)) for name in NODES}))
    for minute, totals in enumerate(readings):
        errors = {
            (guid(switch), port): own if isinstance(own, dict) else {"symbol_error": own}
            for (switch, port), own in totals.items()
        }
        missing = frozenset([guid(LOWER[0])] if minute in unread else [])
        log.add(Reading(LinkErrors(errors, missing), 60 * minute, 60 * minute))
    log.add_traffic(route, ["rail2"])
    return log


def named(log):
    return [verdict.id for verdict in log.verdicts(NODES)]


def test_a_cable_is_named_once_with_both_ends_and_its_counts():
    (verdict,) = log_of({LOWER: 7}, {LOWER: 507, UPPER: 13}).verdicts(NODES)
    assert (verdict.kind, verdict.id, verdict.nodes) == ("link", CABLE, ("n4", "n5", "n6", "n7"))
    assert "at leaf1-r2 port 5: symbol_error rose by 500 (the limit is 12)" in verdict.summary
    assert "at s0 port 7: symbol_error rose by 13" in verdict.summary


@pytest.mark.parametrize(
    ("readings", "found"),
    [
        (({LOWER: 9000}, {LOWER: 9012}), []),
        (({LOWER: 9000}, {LOWER: 40}), []),
        (({LOWER: 9000}, {}, {LOWER: 40}), [CABLE]),
        (({}, {LOWER: 9}, {LOWER: 18}), [CABLE]),
        (({}, {LOWER: {"port_rcv_remote_physical_errors": 9000, "port_xmit_wait": 9000}}), []),
        (({}, {("no-such-switch", 1): 9000, ("s0", 99): 9000}), []),
    ],
    ids=["old", "cleared", "rising after a clear", "slow rise", "another link's", "unknown"],
)
def test_only_a_rise_of_its_own_counters_names_a_cable(readings, found):
    assert named(log_of(*readings)) == found


def test_the_totals_of_a_switch_that_was_not_read_before_are_no_rise():
    log = log_of({}, {LOWER: 9000}, unread=[0])
    assert (named(log), log.notes()) == ([], ["the error counters of leaf1-r2 could not be read"])
    assert named(log_of({}, {}, {LOWER: 9000}, unread=[1])) == [CABLE]


@pytest.mark.parametrize("route", [("n4", "n5"), ("n0", "n8")])
def test_a_cable_that_the_check_did_not_cross_is_not_its_finding(route):
    log = log_of({}, {LOWER: 9000}, route=route)
    assert not named(log)
    assert not log.is_over_bad_trunk(route, "rail2")
    assert log.is_over_bad_trunk(("n0", "n4"), "rail2")


def test_a_switch_with_errors_on_most_ports_blames_no_cable():
    log = log_of({}, {("leaf1-r2", port): 900 for port in (1, 3, 4, 5)})
    assert not named(log)
    assert not log.at_ports([("n4", "rail2")])["n4", "rail2"].is_own
    assert log.notes() == ["most ports of leaf1-r2 counted errors: check the switch itself"]


@pytest.mark.parametrize(
    ("totals", "is_own"),
    [
        ({("leaf1-r2", 1): 900}, True),
        ({("leaf1-r2", 1): 900, ("leaf1-r2", 2): 900}, False),
        ({("leaf1-r2", 1): {"symbol_error": 900, "link_downed": 1}}, False),
    ],
)
def test_errors_at_the_switchs_end_are_a_nodes_own_unless_the_switch_may_be_the_cause(totals, is_own):
    found = log_of({}, totals).at_ports([("n4", "rail2"), ("n5", "rail2")])
    assert found["n4", "rail2"].is_own == is_own


def fleet(*faults, size=12, **changes):
    cluster = Cluster(replace(LIVE, **changes), size, 1)
    for fault in faults:
        if isinstance(fault, NodeFault):
            cluster.inject(fault)
        else:
            cluster.inject_in_fabric(fault)
    return cluster


def run(cluster, wanted, nodes, snapshot=None, force=False):
    options = CheckOptions(force=force, baselines=[{}] * len(wanted.checks))
    check = agents.SimulatedRun(wanted, snapshot or published.snapshot(cluster), nodes, options)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(check.against(agents.Agents(cluster))).report


def found(report):
    return {each.id: each.code for each in (*report.culprits, *report.suspects)}


@pytest.mark.parametrize("routing", Routing)
def test_a_check_loads_every_uplink_and_names_only_the_bad_one(routing):
    fault = FabricFault(Kind.UPLINK, 2, 3, 1, 0.8)
    cluster = fleet(fault, routing=routing)
    checked = agents.check(cluster)
    assert found(checked.report) == {"leaf2r3:6 to spine0x1:20": "link-errors"}
    score = judge(cluster, checked)
    assert (score.uplinks_named_exactly, score.healthy_not_passed) == (1, 0)


def test_the_bad_cable_takes_the_place_of_a_verdict_on_its_whole_trunk():
    def ids(counters):
        cluster = fleet(FabricFault(Kind.UPLINK, 2, 3, 0, 0.8), oversubscription=4, counters=counters)
        report = agents.check(cluster).report
        return list(found(report)), any("counters" in note for note in report.checks[0].notes)

    assert ids(counters=False) == (["rack2-core/rail3"], True)
    assert ids(counters=True) == (["leaf2r3:5 to spine0x0:20"], False)


def test_the_crowded_uplinks_of_a_healthy_fleet_are_no_finding_and_no_round():
    report = agents.check(fleet(routing=Routing.ECMP, oversubscription=2)).report
    assert (report.passed, report.checks[0].notes) == (True, [])
    assert report.rounds <= 5


def test_a_forced_check_spares_the_uplinks_of_a_leaf_with_a_job(monkeypatch):
    loaded = set()

    async def crowd(tester, pair, lanes, duration_s):
        loaded.update(each.name for each in pair)

    monkeypatch.setattr(ports, "crowd", crowd)
    cluster = fleet()
    snapshot = published.snapshot(cluster)
    busy = published.snapshot(fleet(idle=0.2))
    node = next(name for name in cluster.names if busy.node(name).known_jobs)
    snapshot.nodes[node] = busy.nodes[node]
    run(cluster, plan.quick(), cluster.names, snapshot, force=True)
    assert loaded == {name for name, each in cluster.nodes.items() if each.rack != cluster.nodes[node].rack}


def test_a_monitor_that_stops_answering_costs_a_note():
    cluster = fleet(size=8)
    first = [cluster.switch_ports.read(0)]

    def read(_):
        if not first:
            raise RailwatchError("the monitor is gone")
        return first.pop()

    cluster.switch_ports.read = read
    report = agents.check(cluster).report
    assert report.passed
    assert [note for note in report.checks[0].notes if note.endswith("the monitor is gone")]


@pytest.mark.parametrize(("counters", "code"), [(True, "check-slow-nic"), (False, "check-unconfirmed")])
def test_the_switchs_errors_isolate_a_cable_that_is_slow_to_send(counters, code):
    cluster = fleet(
        NodeFault(Kind.CABLE_OUT, "node0001", 2, 0.5, True), per_rack=1, size=8, counters=counters
    )
    assert list(found(agents.check(cluster).report).values()) == [code]


@pytest.mark.parametrize(
    "wanted", [plan.link("node0001", "mlx5_2", 60), plan.burn_in(60)], ids=["link", "burn-in"]
)
def test_a_load_fails_a_cable_that_damages_what_it_sends(wanted):
    nodes = ["node0001", "node0000", "node0002", "node0003"]
    fault = NodeFault(Kind.CABLE_OUT, "node0001", 2, 0.02, True)
    assert found(run(fleet(fault), wanted, nodes)) == {"node0001/mlx5_2": "check-errors"}
    assert not found(run(fleet(fault, counters=False), wanted, nodes))


def test_a_link_check_over_a_bad_trunk_names_that_and_not_the_port():
    cluster = fleet(FabricFault(Kind.UPLINK, 0, 2, 0, 0.8), oversubscription=4)
    report = run(cluster, plan.link("node0001", "mlx5_2", 60), ["node0001", "node0004", "node0005"])
    assert list(found(report).values()) == ["link-errors"]
    assert "node0001" in report.untested


def test_the_simulator_counts_damage_only_where_it_is_received():
    cluster = fleet(FabricFault(Kind.UPLINK, 0, 0, 1, 0.5), routing=Routing.STATIC)
    switches = cluster.switch_ports
    before = switches.read(0).errors
    assert before, "healthy ports have old totals"
    first, second = (cluster.fabric.leaf(rack, 0) for rack in (0, 1))
    for leaf, peer_leaf in ((first, second), (second, first)):
        for peer in range(4):
            switches.carry(cluster.fabric.paths(leaf, peer_leaf, peer, 0, 1)[0], 4000)
    risen = {
        port
        for port, totals in switches.read(0).errors.items()
        if totals.get("symbol_error", 0) > before.get(port, {}).get("symbol_error", 0)
    }
    assert risen
    assert risen <= {(end.guid, end.port) for end in cluster.cables.uplinks[first, 1][:2]}


@pytest.mark.parametrize(
    ("kind", "cost"), [(Kind.CABLE_DEAD, 1.0), (Kind.CABLE_IN, 0.6), (Kind.CABLE_OUT, 0.6)]
)
@pytest.mark.parametrize("corrupts", [False, True])
def test_a_bad_trunk_does_not_hide_a_bad_port_beneath_it(kind, cost, corrupts):
    faults = (FabricFault(Kind.UPLINK, 1, 2, 0, 0.1), NodeFault(kind, "node0001", 2, cost, corrupts))
    report = agents.check(fleet(*faults, per_rack=1, size=8)).report
    (status,) = (each.status for each in report.targets if each.node == "node0001")
    assert status != "passed"
    # A dead port sends nothing over the trunk.
    assert ("link-errors" in found(report).values()) == (kind is not Kind.CABLE_DEAD)
    if corrupts or kind is Kind.CABLE_DEAD:
        assert any("node0001/mlx5_2" in part for part in found(report))


def test_a_switch_that_a_sweep_missed_or_whose_cables_moved_is_unread():
    expected = cabled().fabric
    leaf = guid("leaf1-r2")
    partial = Fabric(tuple(each for each in expected.cables if leaf not in (each.near.guid, each.far.guid)))
    assert Sweep(expected, {}, {}, frozenset([7])).unread_of(expected) == {7}
    assert Sweep(partial, {}, {}).unread_of(expected) == {leaf}
    moved = cabled(moved={"n7/mlx5_2": "leaf1-r9"}).fabric
    assert Sweep(moved, {}, {}).unread_of(expected) == {leaf, guid("leaf1-r9")}


def test_a_switch_that_the_first_reading_lacked_blames_no_node():
    log = log_of({}, {}, {("leaf1-r2", 1): 900}, unread=[0])
    assert not log.at_ports([("n4", "rail2")])["n4", "rail2"].is_own


@pytest.mark.parametrize("wanted", [plan.link("node0001", "mlx5_2", 60), plan.burn_in(60)])
@pytest.mark.parametrize("erred_before", [True, False])
@pytest.mark.parametrize("cause", ["", "saturated", "could not be read", "is gone", "never answers"])
def test_a_load_clears_errors_only_if_the_switch_could_have_shown_them(wanted, erred_before, cause):
    cluster = fleet()
    snapshot = published.snapshot(cluster)
    snapshot = replace(snapshot, topology=replace(snapshot.topology, is_discovered=True))
    node = snapshot.node("node0001")
    if erred_before:
        node.status = copy.deepcopy(node.status)
        node.status.faults.add(code="check-errors", device="mlx5_2")
    fabric = snapshot.topology.fabric
    end = next(far for near, far, _ in fabric.cables if near.owner == "node0001/mlx5_2")
    readings = itertools.count()

    def read(_):
        if cause == "never answers" or (cause == "is gone" and next(readings)):
            raise RailwatchError(f"the monitor {cause}")
        total = 65535 if cause == "saturated" else 9000
        unread = [end.guid] if cause == "could not be read" else []
        return LinkErrors({(end.guid, end.port): {"symbol_error": total}}, frozenset(unread))

    cluster.switch_ports.read = read
    report = run(cluster, wanted, ["node0001", "node0000", "node0002", "node0003"], snapshot)
    (entry,) = (each for each in report.targets if each.node == "node0001")
    if erred_before and cause:
        assert entry.status == "incomplete"
        assert cause in entry.reason
    else:
        assert entry.status == "passed"


def test_a_dry_run_shows_the_load_on_the_uplinks_only_if_the_fabric_is_swept():
    cluster = fleet()
    snapshot = published.snapshot(cluster)
    summary = FabricSummary(True, 5.0, False, (), {}, 0, (), (), ())

    def shows_load(is_discovered=True, **changes):
        own = replace(snapshot, topology=replace(snapshot.topology, is_discovered=is_discovered), **changes)
        check = CheckRun(plan.quick(), own, cluster.names, CheckOptions(baselines=[{}]))
        return "uplinks" in estimate_run(check).steps[0].what

    assert shows_load(fabric=summary)
    assert shows_load()
    assert not shows_load(is_discovered=False)
    assert not shows_load(monitor_silent=True)
    assert not shows_load(fabric=summary._replace(is_stale=True))
    assert not shows_load(fabric=summary._replace(swept_unix_s=None))


@pytest.mark.parametrize("seed", range(4))
def test_a_pods_link_is_crossed_from_a_rack_whose_own_link_is_free(seed):
    nodes = [f"n{number}" for number in range(32)]
    site = replace(tree(8, 4, spines=2), fabric=cabled().fabric)
    layout = Layout(site, nodes)
    planner = Planner(Search(layout, metrics_for(QUICK, [target(name) for name in nodes], {}), {}), seed)
    taken = Counter(leaf0=2, leaf2=2, leaf4=2)
    ours, _ = planner._cross_link("spine0", Pairing(layout, layout.below, taken, ()))
    assert layout.above[ours][0] == "leaf6"


@pytest.mark.parametrize(("own_guid", "is_own"), [(guid("n4/mlx5_2"), True), (0xBAD, False)])
def test_a_cable_that_has_only_the_nodes_name_does_not_blame_it(own_guid, is_own):
    node = target("n4", range(4))
    node.inventory.devices.add(id="mlx5_2", info={"guid": f"{own_guid:x}"})
    log = ErrorLog(Cabling(cabled(), {"n4": node}))
    for total in (0, 900):
        log.add(Reading(LinkErrors({(guid("leaf1-r2"), 1): {"symbol_error": total}}), 0, 0))
    assert log.at_ports([("n4", "rail2")])["n4", "rail2"].is_own == is_own
