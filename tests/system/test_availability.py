"""Which nodes count as out, on a real broker and a real slurmctld."""

import asyncio
import itertools
import time

import pytest

from railwatch import config
from railwatch.bus.viewer import Viewer
from tests.core.test_impact import ALONE, BLOCKS, NAMES
from tests.support.nodes import healthy
from tests.support.roots import xid
from tests.support.slurm import Slurm
from tests.support.waiting import until

# Well after a look could first end, and well before it must.
LATE_S = 1.0


async def test_one_nodes_cost_waits_for_the_other_nodes_heartbeats(cluster):
    cluster.broker()
    bus = cluster.subscriber(topic="nothing")
    nodes = dict.fromkeys(NAMES, healthy()) | {"node1": healthy().log(xid(79))}
    sequence = itertools.count(1)

    def beat(names):
        for name in names:
            status = nodes[name].status(sequence=next(sequence))
            bus.publish(f"nodes/{name}/status", status.SerializeToString(), retain=True)

    async def look(name, others_report):
        viewer = Viewer(config.load(cluster.folder / "common.toml"), BLOCKS)
        looking = asyncio.create_task(viewer.look([name], with_costs=True))
        late_s = time.monotonic() + LATE_S
        while not looking.done():
            beat(NAMES if others_report and time.monotonic() > late_s else [name])
            await asyncio.sleep(0.05)
        return looking.result()

    beat(NAMES)
    assert (await look("node1", others_report=True)).impact("node1") == ALONE
    # A healthy node has no cost, so the others are neither waited for nor called silent.
    assert (await look("node2", others_report=False)).node("node3").contact == "unconfirmed"


@pytest.mark.hosts
@pytest.mark.waits
def test_nodes_that_a_person_took_out_in_slurm_are_out_everywhere(cluster):
    cluster.broker()
    names = NAMES[:4]
    slurm = Slurm(cluster, dict.fromkeys(names, "127.0.0.1"))
    (topology := cluster.folder / "topology.conf").write_text("BlockName=rack Nodes=node[1-4]\n")
    settings = cluster.config("monitor", topology=str(topology), slurm={"enabled": True, "poll_s": 1.0})
    cluster.monitor("--config", settings, environment=slurm.environment)
    for name in names:
        cluster.agent(name)
    reason = "bad PSU | [red]ticket {55} 100%"
    slurm.run("scontrol", "update", "NodeName=node4", "State=DRAIN", f"Reason={reason}")
    slurm.run("scontrol", "update", "NodeName=node3", "State=DOWN", "Reason=moved")

    def out():
        nodes = cluster.json("status")[1]["nodes"]
        return {node["name"]: node["slurm_out"] for node in nodes if node["slurm_out"]}

    expected = {"node3": "down in Slurm: moved", "node4": f"drained in Slurm: {reason}"}
    until(lambda: out() == expected, 60)
    assert f"out of service  {expected['node4']}" in cluster.railwatch("status").stdout
    costs = cluster.json("topology", "capacity")[1]["costs"]
    assert {each["node"]: each["cause"] for each in costs} == expected
    status, answer = cluster.json("topology", "place", "--size", "4")
    assert (status, answer["in_the_way"]) == (1, ["node3", "node4"])
    assert reason in answer["reason"]
