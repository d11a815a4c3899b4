"""`check run --dry-run`, against what the same check then does on a simulated fleet."""

import dataclasses

import pytest

from bench.simulator import agents, published
from bench.simulator.cluster import Cluster
from bench.simulator.scenarios import SCENARIOS
from railwatch.checks import plan
from railwatch.checks.launches import Node
from railwatch.errors import RailwatchError
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.leader.checks.estimate import estimate_run
from railwatch.leader.checks.run import CheckOptions, CheckRun
from railwatch_tui.text import checks
from tests.core.test_check_files import load

SUBBLOCK = "cloud.google.com/gce-topology-subblock"


def quick_on(cluster):
    snapshot = published.snapshot(cluster)
    options = CheckOptions(seed=cluster.seed, baselines=[{}])
    return CheckRun(plan.quick(), snapshot, list(cluster.nodes), options)


@pytest.mark.parametrize(("scenario", "size"), [("healthy", 9), ("healthy", 24), ("alone-repaired", 8)])
def test_the_rounds_are_those_of_the_real_run(scenario, size):
    quiet = dataclasses.replace(SCENARIOS[scenario], spread=0.0, noise=0.0, outliers=0.0)
    estimate = estimate_run(quick_on(Cluster(quiet, size, 1)))
    checked = agents.check(Cluster(quiet, size, 1))
    assert (checked.report.rounds, estimate.rounds + estimate.more_rounds) == (estimate.rounds, 12)
    for number, step in enumerate(estimate.steps, 1):
        tests = [each for each in checked.report.checks[0].tests if each.round == number]
        assert set(step.what.split(", ")) == {each.test for each in tests}
        pairs = {frozenset(each.nodes) for each in tests if len(each.nodes) == 2}
        assert {frozenset(group) for group in step.groups if len(group) == 2} == pairs
    assert 0.5 < estimate.estimate_s / checked.duration_s < 2


def test_the_table_fits_100_columns():
    run = quick_on(Cluster(SCENARIOS["nvlink-domains"], 37, 1))
    lines = list(checks.estimate_lines(run, estimate_run(run)))
    assert max(map(len, lines)) <= 100
    assert lines[0].startswith("quick: matmul, memory, loopback, node-collective, rail, pair-collective")
    assert lines[1].startswith("  round 1  ") and lines[1].endswith("; …")


def test_a_check_on_kubernetes_shows_its_launches(tmp_path):
    names = ["a1", "a2", "a3", "b1", "b2", "unknown"]
    known = {0: [Node(name, {SUBBLOCK: name[0]}) for name in names[:-1]]}
    snapshot = Snapshot(details=dict.fromkeys(names, Detail()))

    def launches(text, kubernetes_nodes=known):
        wanted = load(tmp_path, f"health_checks {{ result_label: 'r' helm_config {{ chart: 'c' }} {text} }}")
        run = CheckRun(wanted, snapshot, names, CheckOptions(baselines=[{}]))
        estimate = estimate_run(run, kubernetes_nodes)
        assert (estimate.estimate_s, estimate.more_rounds) == (600, 0)
        return [(step.what, sorted(map(sorted, step.groups))) for step in estimate.steps]

    assert launches("name: HEALTH_CHECK_DCGM", None) == [("on Kubernetes", [names])]
    in_pairs = "health_check_params { name: 'NODES_PER_LAUNCH' value: '2' }"
    assert launches(f"name: HEALTH_CHECK_NCCL_INTRA_RACK {in_pairs}") == [
        ("on Kubernetes", [["a1", "a2"], ["b1", "b2"]]),
        ("on Kubernetes", [["a1", "a3"]]),
    ]
    racks = """name: HEALTH_CHECK_NCCL_PERFORMANCE performance_health_check_config {
        topology_level: TOPOLOGY_LEVEL_SUBBLOCK
        nccl_performance_health_check_config { benchmarks: ['all_gather_perf', 'sendrecv_perf'] } }"""
    assert launches(racks) == [
        (f"{benchmark} on Kubernetes", [names[:3], names[3:5]])
        for benchmark in ("all_gather_perf", "sendrecv_perf")
    ]


def planned(wanted, count):
    cluster = Cluster(SCENARIOS["healthy"], 8, 1)
    options = CheckOptions(seed=1, baselines=[{}] * len(wanted.checks))
    return CheckRun(wanted, published.snapshot(cluster), list(cluster.nodes)[:count], options)


@pytest.mark.parametrize(
    ("count", "rounds", "cost"),
    [
        (2, 0, "2 nodes for about 3 s"),
        (7, 2, "2 nodes for about 3 s, or 3 nodes for about 19 s with retests"),
    ],
)
def test_check_link_says_what_its_retests_would_load(count, rounds, cost):
    run = planned(plan.link("node0001", "mlx5_1", 3), count)
    estimate = estimate_run(run)
    assert (checks.cost(run, estimate), estimate.more_rounds) == (cost, rounds)


def test_check_link_with_no_partner_has_no_estimate():
    run = planned(plan.link("node0001", "mlx5_1", 3), 2)
    (other,) = run.busy = run.targets.keys() - {"node0001"}
    with pytest.raises(RailwatchError, match=f"{other} cannot be its partner"):
        estimate_run(run)
    del run.targets[other]
    with pytest.raises(RailwatchError, match=r"it needs a second node\. Give --partners another node"):
        estimate_run(run)


def test_a_burn_in_shows_pairs_and_each_heading_once():
    run = planned(plan.burn_in(12 * 3600), 8)
    steps = estimate_run(run).steps
    assert "72 pairings" in steps[0].what and [len(group) for group in steps[0].groups] == [2] * 4
    assert len({step.what for step in steps}) == len({frozenset(step.what.split(", ")) for step in steps})
