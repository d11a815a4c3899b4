"""Which runs of a check may clear a node's fault. The agents are simulated."""

import asyncio
from dataclasses import replace

import pytest

from bench.simulator import agents, gpu_work
from bench.simulator.cluster import Cluster
from bench.simulator.scenarios import Scenario
from railwatch.checks import plan
from railwatch.checks.plan import Check, GroupLevel, Method, Plan
from railwatch.rpc.agent_client import NodeRefused
from railwatch.v1 import probe_pb2 as pb

# The simulator gives this node a fault on its first port, which is healthy again.
REPAIRED = Scenario("repaired", alone=True, node_faults=(), outliers=0)
# In simulated seconds: after the first round, and before the last.
MIDWAY_S = 100


def cleared():
    sent = agents.check(Cluster(REPAIRED, 8, 0)).sent
    return {each.part for request in sent.values() for each in request.passes}


def test_a_whole_check_clears_a_repaired_part():
    assert "mlx5_0" in cleared()


def test_a_check_that_times_out_clears_nothing(monkeypatch):
    quick = plan.quick()
    short = replace(quick, checks=(replace(quick.checks[0], timeout_s=MIDWAY_S),))
    monkeypatch.setattr(plan, "quick", lambda: short)
    assert not cleared()


def test_a_node_that_leaves_the_run_has_nothing_cleared(monkeypatch):
    renew = agents.Agents.renew

    async def renew_until_a_job_starts(self, node):
        if asyncio.get_running_loop().time() > MIDWAY_S:
            raise NodeRefused(node, "a job has started")
        await renew(self, node)

    monkeypatch.setattr(agents.Agents, "renew", renew_until_a_job_starts)
    assert not cleared()


def test_wrong_data_in_a_collective_clears_nothing(monkeypatch):
    results = gpu_work.CollectiveWork.results
    errors = ["7 wrong values"]

    def wrong_once(self, stopped_s):
        measurements = results(self, stopped_s)
        if errors:
            measurements[0].error = errors.pop()
            measurements[0].collective.wrong_values = 7
        return measurements

    monkeypatch.setattr(gpu_work.CollectiveWork, "results", wrong_once)
    assert not cleared()


@pytest.mark.parametrize(
    ("statuses", "is_cleared"), [(["passed"], True), (["passed", "failed"], False), ([], False)]
)
def test_dcgm_clears_only_a_gpu_that_it_passed(monkeypatch, statuses, is_cleared):
    diagnoses = [pb.Diagnosis(gpu=f"gpu{slot}", status="passed") for slot in range(7)]
    diagnoses += [pb.Diagnosis(gpu="gpu7", status=status) for status in statuses]
    set_up = agents.Agents.set_up

    async def with_dcgm(self, round_, tally, keep):
        ((node, tasks),) = round_.items()
        if tasks[0].probe != pb.PROBE_DCGM:
            return await set_up(self, round_, tally, keep)
        keep([pb.Measurement(node=node, diagnoses=diagnoses)])
        return None

    monkeypatch.setattr(agents.Agents, "set_up", with_dcgm)
    monkeypatch.setattr(plan, "quick", lambda: Plan("p", (Check("c", Method.DIAGNOSTIC, strict=False),)))
    (request,) = agents.check(Cluster(REPAIRED, 8, 0)).sent.values()
    assert (("dcgm-1", "gpu7") in {(each.gauge, each.part) for each in request.passes}) == is_cleared


def test_a_marginal_gpu_does_not_clear_its_failing_group(monkeypatch):
    start = gpu_work.Ring.__init__

    def fail_beyond_two_nodes(self, cluster, slots, *rest):
        start(self, cluster, slots, *rest)
        self.is_broken = len(slots) > 2

    monkeypatch.setattr(gpu_work.Ring, "__init__", fail_beyond_two_nodes)
    whole = Check("c", Method.GROUPS, level=GroupLevel.CLUSTER)
    monkeypatch.setattr(plan, "quick", lambda: Plan("p", (whole,)))
    cluster = Cluster(Scenario("even", node_faults=(), outliers=0, spread=0.005), 4, 0)
    cluster.nodes["node0001"].compute[2] = 0.86
    report = agents.check(cluster).report
    assert [each.code for each in report.culprits] == ["check-marginal"]
    assert [each.id for each in report.suspects] == ["the cluster"]
