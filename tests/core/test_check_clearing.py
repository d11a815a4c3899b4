"""Which runs of a check may clear a node's fault. The agents are simulated."""

import asyncio
from dataclasses import replace

from bench.simulator import agents
from bench.simulator.cluster import Cluster
from bench.simulator.scenarios import Scenario
from railwatch.checks import plan
from railwatch.rpc.agent_client import NodeRefused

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
