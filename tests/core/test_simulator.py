"""The benchmark's simulator and scorer, apart from the search that they judge."""

import asyncio
import statistics
from dataclasses import replace

import pytest

from bench.simulator import hardware as hw
from bench.simulator import published, runs, tables, two_pass
from bench.simulator.agents import Agents, Checked
from bench.simulator.clock import VirtualLoop
from bench.simulator.cluster import Cluster
from bench.simulator.faults import FabricFault, Kind, NodeFault
from bench.simulator.scenarios import SCENARIOS, Given, Routing, Scenario, Wiring
from bench.simulator.score import Naming, has_isolating_test, judge, judge_scanner
from railwatch.checks import collective
from railwatch.checks.report import CheckReport, NodeEntry, NodeStatus, RunStatus, VerdictEntry
from railwatch.rpc.agent_client import NodeBusy
from railwatch.traffic.plan import renumber
from railwatch.traffic.tally import Tally
from railwatch.v1 import check_pb2, control_pb2, traffic_pb2
from railwatch.v1 import probe_pb2 as pb
from railwatch.wire.topology import read_topology, topology_message

EXACT = Scenario("exact", node_faults=(), spread=0, noise=0, outliers=0)
FULL = pytest.approx(376, rel=0.001)
HALF = pytest.approx(188, rel=0.04)
A, B, C = "node0000", "node0001", "node0002"
# In the second rack of a fleet from `fleet`.
FAR = "node0008"


def fleet(*faults, size=32, **changes):
    """With eight nodes in a rack."""
    clusters = (Cluster(replace(EXACT, **changes), size, seed) for seed in range(100))
    cluster = next(each for each in clusters if each.fabric.per_rack == 8)
    for fault in faults:
        if isinstance(fault, NodeFault):
            cluster.inject(fault)
        else:
            cluster.inject_in_fabric(fault)
    return cluster


def write(source, sink, rail=0, peer_rail=None, queue_pairs=1, **fields):
    sender = pb.Task(id=0, probe=pb.PROBE_RDMA_WRITE_BANDWIDTH)
    sender.rdma.MergeFrom(
        traffic_pb2.RdmaTask(rail=rail, duration_s=1, buffer_bytes=1 << 20, batch=1, **fields)
    )
    receiver = pb.Task(id=1, probe=sender.probe, rdma=sender.rdma)
    receiver.rdma.rail = rail if peer_rail is None else peer_rail
    sender.rdma.work.add(operation=traffic_pb2.OPERATION_WRITE, message_bytes=1 << 20, share=1)
    for identity in range(queue_pairs):
        sender.rdma.queue_pairs.add(id=identity, peer=sink, initiator=True, peer_task=1, peer_rail=peer_rail)
        receiver.rdma.queue_pairs.add(id=identity, peer=source, target=True, peer_task=0)
    return {source: [sender, receiver]} if source == sink else {source: [sender], sink: [receiver]}


def all_reduce(cluster, *nodes, **fields):
    details = published.snapshot(cluster).details
    wanted = pb.CollectiveTask(
        backend=pb.BACKEND_NCCL,
        kind=pb.COLLECTIVE_KIND_ALL_REDUCE,
        message_bytes=8 << 30,
        iterations=5,
        **fields,
    )
    return collective.group({node: details[node].inventory for node in nodes}, wanted)


def perform(cluster, *rounds):
    """Each round's measurements and tally. They start in different turns of the event loop."""

    async def one(agents, index, round_):
        for _ in range(index):
            await asyncio.sleep(0)
        renumber(round_, index * 100)
        measurements = []

        def keep(new):
            measurements.extend(new)
            return any(each.error for each in new)

        for node in round_:
            await agents.acquire(node)
        tally = Tally(round_)
        if active := await agents.set_up(round_, tally, keep):
            await active.run(True)
        return measurements, tally

    async def together():
        agents = Agents(cluster)
        return await asyncio.gather(*(one(agents, *each) for each in enumerate(rounds)))

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(together())


def rates(cluster, *rounds):
    return [measurements[0].bandwidth.gbit_per_s for measurements, _ in perform(cluster, *rounds)]


def across(cluster, **fields):
    """From each node of the first rack to one of the second."""
    return [write(cluster.names[place], cluster.names[8 + place], **fields) for place in range(8)]


def test_flows_that_run_together_share_an_oversubscribed_trunk():
    cluster = fleet(oversubscription=2)
    assert rates(cluster, write(A, FAR)) == [FULL]
    assert rates(cluster, *across(cluster)) == [HALF] * 8
    in_turn = [write(cluster.names[n], cluster.names[8 + n], delay_s=n) for n in range(8)]
    assert rates(cluster, *in_turn) == [FULL] * 8


def test_ecmp_collides_and_more_queue_pairs_collide_less():
    cluster = fleet(routing=Routing.ECMP)

    def mean(**fields):
        return statistics.fmean(
            rate for _ in range(10) for rate in rates(cluster, *across(cluster, **fields))
        )

    assert mean() < 0.7 * 376 < mean(queue_pairs=8, own_windows=True) < 376
    assert mean(queue_pairs=8) < mean(queue_pairs=8, own_windows=True)


def test_static_routes_collide_by_destination_every_time():
    cluster = fleet(routing=Routing.STATIC)
    assert rates(cluster, *across(cluster)) == [FULL] * 8
    assert rates(cluster, write(A, FAR, queue_pairs=8), write(B, "node0016", queue_pairs=8)) == [HALF] * 2


def test_other_jobs_slow_only_flows_that_leave_the_leaf_and_their_nodes_refuse_leases():
    cluster = fleet(idle=0.5, traffic=50, size=128)
    racks = {}
    for node in cluster.nodes.values():
        racks.setdefault(node.rack, []).append(node.name)
    shared, other = [names for names in racks.values() if 2 <= len(names) < 8][:2]
    assert rates(cluster, write(*shared[:2])) == [FULL]
    assert rates(cluster, write(shared[0], other[0]))[0] < 200
    with pytest.raises(NodeBusy):
        perform(cluster, write(shared[0], min(set(cluster.names) - cluster.nodes.keys())))


@pytest.mark.parametrize(
    ("kind", "slow"),
    [
        (Kind.ADAPTER, [True, True, True]),
        (Kind.CABLE, [False, True, True]),
        (Kind.CABLE_OUT, [False, True, False]),
        (Kind.CABLE_IN, [False, False, True]),
    ],
)
def test_a_loopback_shows_an_adapter_and_not_a_cable(kind, slow):
    cluster = fleet(NodeFault(kind, A, 0, 0.5))
    measured = [rates(cluster, write(*ends))[0] for ends in ((A, A), (A, B), (B, A))]
    assert [rate < 200 for rate in measured] == slow
    assert rates(cluster, write(A, B, rail=1)) == [FULL]


def test_only_the_receiving_end_of_a_bad_cable_counts_symbol_errors():
    cluster = fleet(NodeFault(Kind.CABLE, A, 0, 0.5, corrupts=True))
    [(_, inward)] = perform(cluster, write(B, A))
    [(_, outward)] = perform(cluster, write(A, B))
    assert inward.ports()[A, "mlx5_0"]["symbol_error"] > 0
    assert outward.ports()[B, "mlx5_0"].keys() == {"port_rcv_remote_physical_errors", "out_of_sequence"}


def test_a_leaf_slows_its_own_pairs_and_a_trunk_only_a_full_load():
    assert rates(fleet(FabricFault(Kind.LEAF, 0, 0, 0, 0.5)), write(A, B)) == [HALF]
    cluster = fleet(FabricFault(Kind.TRUNK, 0, 0, 0, 0.5))
    assert rates(cluster, write(A, B), write(C, FAR)) == [FULL] * 2
    assert rates(cluster, *across(cluster)) == [HALF] * 8


@pytest.mark.parametrize("kind", [Kind.UPLINK, Kind.SPINE])
def test_one_uplink_or_spine_slows_only_the_routes_through_it(kind):
    cluster = fleet(FabricFault(kind, 0, 0, 3, 0.5), routing=Routing.STATIC)
    assert rates(cluster, *across(cluster)) == [FULL] * 3 + [HALF] + [FULL] * 4


def test_a_pods_trunk_slows_only_what_leaves_the_pod():
    cluster = fleet(FabricFault(Kind.POD_TRUNK, 0, 0, 0, 0.5), routing=Routing.STATIC, tiers=3, size=64)
    assert rates(cluster, write(A, FAR), write(B, "node0041")) == [FULL, HALF]


def test_rails_reach_each_other_unless_they_are_separate_fabrics():
    assert rates(fleet(), write(A, A, peer_rail=1)) == [FULL]
    [([failure], _)] = perform(fleet(wiring=Wiring.PLANES), write(A, A, peer_rail=1))
    assert failure.error_source == pb.ERROR_SOURCE_TRANSPORT


def test_a_dead_worker_is_the_workers_error_and_its_peer_sees_the_transports():
    cluster = fleet()
    cluster.nodes[B].dying_worker = "verbs"
    seen = {(each.node, each.error_source) for _ in range(8) for each in perform(cluster, write(A, B))[0][0]}
    assert seen == {(A, pb.ERROR_SOURCE_TRANSPORT), (B, pb.ERROR_SOURCE_WORKER)}
    assert cluster.crashed == {B}


def test_a_starved_worker_says_so_and_perftest_is_not_limited():
    [([limited], tally)] = perform(fleet(cpu_limited=1), write(A, B))
    assert limited.cpu_limited and tally.tasks[0].cpu_limited
    assert limited.bandwidth.gbit_per_s < 330
    assert rates(fleet(cpu_limited=1), write(A, B, perftest=True)) == [FULL]
    [(failures, _)] = perform(fleet(perftest=False), write(A, B, perftest=True))
    assert {each.error_source for each in failures} == {pb.ERROR_SOURCE_WORKER}


def test_a_collective_goes_at_its_slowest_rail_unless_nvlink_joins_its_nodes():
    cluster = Cluster(replace(EXACT, hardware=(hw.GB200,)), 18, 0)
    cluster.inject(NodeFault(Kind.CABLE, A, 2, 0.5))

    def busbw(**fields):
        [(ranks, _)] = perform(cluster, all_reduce(cluster, A, B, **fields))
        return ranks[0].collective.busbw_gbyte_per_s

    assert busbw(network_only=True) == pytest.approx(4 * 188 / 8, rel=0.01)
    assert busbw() == pytest.approx(680, rel=0.01)


def test_an_intermittent_fault_shows_half_of_the_time():
    cluster = fleet(NodeFault(Kind.GPU_COMPUTE, A, 1, 0.5, spell_s=5))
    speeds = [cluster.tflops(cluster.nodes[A], 1, at_s) for at_s in range(2000)]
    assert set(speeds) == {340, 680}
    assert 0.4 < speeds.count(340) / len(speeds) < 0.6


def test_no_healthy_part_is_a_fifth_below_its_peers():
    cluster = Cluster(SCENARIOS["healthy-wide-spread"], 512, 0)
    speeds = [speed for node in cluster.nodes.values() for speed in node.compute]
    assert statistics.stdev(speeds) == pytest.approx(0.04, rel=0.05)
    assert min(speeds) > 0.85


@pytest.mark.parametrize("given", [Given.SLURM, Given.CABLED, Given.MISPLACED, Given.SHUFFLED])
def test_a_topology_has_every_node_once_and_is_right_only_where_it_should_be(given):
    cluster = fleet(given=given, tiers=3, size=64)
    topology = read_topology(topology_message(published.topology(cluster), simulated=True))
    assert sorted(topology.nodes) == cluster.names
    racks = [{cluster.nodes[node].rack for node in leaf.nodes} for leaf in topology.leaves]
    assert all(len(own) == 1 for own in racks) == (given in (Given.SLURM, Given.CABLED))


def scored(cluster, *verdicts, sent=()):
    """Each verdict is a kind, an id and a code. `sent` has a node and a code for each that an agent gets."""
    entries = [
        VerdictEntry(
            kind, part, "quick", "", [], [], code, None, tuple(part.split(" or ")) if " or " in part else ()
        )
        for kind, part, code in verdicts
    ]
    report = CheckReport(
        id="",
        title="",
        simulated=True,
        seed=0,
        outcome=RunStatus.FAILED,
        passed=False,
        failed=True,
        error=None,
        rounds=3,
        culprits=entries[:1],
        suspects=entries[1:],
        targets=[NodeEntry(node, NodeStatus.PASSED) for node in cluster.nodes],
        untested=[],
        checks=[],
    )
    requests = {
        node: control_pb2.SetVerdictsRequest(verdicts=[check_pb2.Verdict(code=code)]) for node, code in sent
    }
    return judge(cluster, Checked(report, requests, 60.0))


def test_the_scorer_counts_a_false_drain_by_what_agents_were_sent():
    cluster = fleet(NodeFault(Kind.ADAPTER, A, 0, 0.5), FabricFault(Kind.LEAF, 0, 0, 0, 0.5))
    score = scored(cluster, sent=[(A, "check-slow-nic"), (B, "check-slow-nic"), (C, "check-flaky")])
    assert score.healthy_drained == 1
    assert score.isolable_drained.total() == 1
    assert tables.missed_targets(score)[0] == "healthy nodes drained: 1"


@pytest.mark.parametrize(
    ("verdict", "naming"),
    [
        (("nic", f"{A}/mlx5_0", "check-slow-nic"), Naming.FAULTY),
        (("node", A, "check-collective"), Naming.RIGHT_NODE),
        (("nic", f"{A}/mlx5_1", "check-slow-nic"), Naming.WRONG),
        (("flaky", f"{B}/mlx5_0", "check-flaky"), Naming.WRONG),
        (("inconclusive", f"{B}/mlx5_0 or {A}/mlx5_0", None), Naming.FAULTY),
        (("inconclusive", f"{B} or rack0", None), Naming.WRONG),
        (("inconclusive", "rail3", None), Naming.FINDING),
        (("link", "rack1-core/rail2", "check-slow-link"), Naming.FAULTY),
        (("link", "rack1-core/rail3", "check-slow-link"), Naming.WRONG),
        (("switch", "rack1/rail2", "check-slow-switch"), Naming.WRONG),
        (("node", C, "check-setup"), Naming.FAULTY),
        (("node", B, "check-setup"), Naming.WRONG),
    ],
)
def test_the_scorer_judges_each_part_that_is_named(verdict, naming):
    cluster = fleet(NodeFault(Kind.ADAPTER, A, 0, 0.5), FabricFault(Kind.TRUNK, 1, 2, 0, 0.5))
    cluster.crashed.add(C)
    assert scored(cluster, verdict).verdicts == {naming: 1}


def test_the_scorer_counts_a_missed_fault_and_needs_no_small_one_named():
    score = scored(fleet(NodeFault(Kind.GPU_MEMORY, A, 0, 0.2), NodeFault(Kind.GPU_MEMORY, B, 0, 0.19)))
    assert (score.steady.total(), score.steady_named.total(), score.broken_passed) == (1, 0, 1)
    assert len(tables.missed_targets(score)) == 2


@pytest.mark.parametrize(
    ("kind", "corrupts", "given", "isolable"),
    [
        (Kind.ADAPTER, False, Given.ABSENT, True),
        (Kind.CABLE, False, Given.SLURM, True),
        (Kind.CABLE, False, Given.ABSENT, False),
        (Kind.CABLE_IN, True, Given.ABSENT, True),
        (Kind.CABLE_OUT, True, Given.SHUFFLED, False),
    ],
)
def test_a_cable_is_isolable_only_by_its_counters_or_a_known_neighbor(kind, corrupts, given, isolable):
    fault = NodeFault(kind, A, 0, 0.5, corrupts)
    assert has_isolating_test(fleet(fault, given=given), fault) == isolable


def test_the_two_pass_method_clears_the_partner_and_fails_the_nodes_of_a_slow_leaf():
    cluster = fleet(NodeFault(Kind.CABLE, FAR, 0, 0.15), NodeFault(Kind.CABLE, "node0009", 0, 0.5))
    assert two_pass.scan(cluster).failed == {0.1: {FAR, "node0009"}, 0.2: {"node0009"}}
    cluster = fleet(FabricFault(Kind.LEAF, 0, 0, 0, 0.5))
    assert judge_scanner(cluster, two_pass.scan(cluster)).scanner_healthy_named == {"10%": 8, "20%": 8}


def test_the_benchmark_covers_every_scenario_and_size_with_enough_nodes():
    fleets = list(runs.fleets(list(SCENARIOS.values()), 200_000, 4096, "test"))
    assert sum(SCENARIOS[each.scenario].idle_nodes(each.size) for each in fleets) >= 200_000
    assert {each.scenario for each in fleets} == SCENARIOS.keys()
    assert {8, 4096} <= {each.size for each in fleets}


def test_the_real_check_runs_against_the_simulator_and_finds_a_gross_fault():
    score = runs.run_scenario(replace(EXACT, node_faults=(Kind.GPU_COMPUTE,), costs=(0.5, 0.5)), 8, 0)
    assert (score.tested, score.healthy_drained, score.isolable_drained.total()) == (8, 0, 1)
    assert score.most_duration_s > 10


@pytest.mark.parametrize("scenario", ["ecmp", "fabric-no-topology", "fabric-busy-misplaced", "everything"])
def test_the_real_check_drains_no_healthy_node(scenario):
    score = runs.run_scenario(scenario, 32, seed=1)
    assert (score.healthy_drained, score.broken_passed) == (0, 0) and score.tested
