"""The demo's jobs, its scheduler, and its reboots and repairs."""

import asyncio
import random
import time

import pytest

from railwatch.config import Config, DemoFabric, DemoVendor
from railwatch.errors import RailwatchError
from railwatch.schedulers.base import RESERVED_S
from railwatch.schedulers.simulated import Request, SimulatedCluster, Verb
from railwatch.wire.recent import POINTS
from railwatch_agent.simulation.__main__ import Simulation
from railwatch_agent.simulation.accelerators import Gpus
from railwatch_agent.simulation.control import Control
from railwatch_agent.simulation.earlier import EarlierRounds
from railwatch_agent.simulation.injections import Injection
from railwatch_agent.simulation.scheduler import BETWEEN_JOBS_S, CHECKPOINT_S, Scheduler
from railwatch_agent.simulation.switches import Switches
from railwatch_agent.simulation.wiring import wire
from railwatch_agent.simulation.workloads import allocate
from railwatch_tui.commands.demo import topology_yaml
from tests.agent.test_simulated_fabric import discovered, simulated


class Machine:
    reboots = 0

    def reboot(self):
        self.reboots += 1


def busy(*faults, nodes=64):
    fabric = simulated(*faults, nodes=nodes)
    return fabric, Scheduler(fabric, allocate(fabric.topology.nodes, random.Random(0)), 0)


def jobs_named(scheduler, name):
    return [(each.nodes, each.state) for each in scheduler.jobs() if each.job.name == name]


@pytest.mark.parametrize(("nodes", "least_jobs"), [(1, 1), (2, 1), (8, 3), (64, 6), (1000, 20), (10_000, 20)])
def test_a_fleet_of_any_size_has_jobs_that_share_no_node(nodes, least_jobs):
    names = [f"node{number}" for number in range(1, nodes + 1)]
    allocations = allocate(names, random.Random(0))
    used = [name for each in allocations for name in each.nodes]
    assert len(allocations) >= least_jobs
    assert nodes / 2 <= len(used) == len(set(used))
    assert ("node1" in used) == (nodes == 1)


def test_a_drained_nodes_job_ends_and_starts_again_without_it():
    fabric, scheduler = busy()
    scheduler.drain("node17", "test")
    assert scheduler.nodes()["node17"].draining
    scheduler.advance(CHECKPOINT_S)
    scheduler.advance(CHECKPOINT_S + BETWEEN_JOBS_S)
    assert jobs_named(scheduler, "pretrain-70b") == [("node[17-40]", "cancelled"), ("node[18-40]", "running")]
    assert scheduler.nodes()["node17"].can_resume
    assert fabric.load("node17") == 0 < fabric.load("node18")
    scheduler.resume("node17")
    assert scheduler.nodes()["node17"].idle


def test_no_job_starts_on_a_dead_node_or_a_reserved_one_until_its_reservation_runs_out():
    _, scheduler = busy("lost:node18")
    scheduler.end_job_on("node17", "failed")
    scheduler.advance(0)
    scheduler.reserve("run", ["node17"])
    scheduler.advance(BETWEEN_JOBS_S)
    assert jobs_named(scheduler, "pretrain-70b")[-1] == ("node[19-40]", "running")
    scheduler.reserve("run", [])
    scheduler.advance(RESERVED_S + 1)
    assert [each.nodes for each in scheduler.reservations()] == [["node17"]]
    scheduler.advance(RESERVED_S + BETWEEN_JOBS_S + 1)
    assert scheduler.reservations() == []


def test_a_reboot_fixes_only_what_it_would_and_a_repair_the_rest():
    fabric, scheduler = busy("xid79:node17/gpu3", "port-down:node17/nic1", "xid79:node18/gpu0")
    machine = Machine()
    control = Control(fabric, scheduler, {"node17": machine})
    assert control.reply(Request(Verb.REBOOT, ["node17"])).fixed == ["xid79"]
    assert control.reply(Request(Verb.REPAIR, ["node17"])).fixed == ["port-down"]
    scheduler.advance(0)
    assert (machine.reboots, fabric.injected) == (2, {Injection("xid79", "node18", 0)})
    assert jobs_named(scheduler, "pretrain-70b") == [("node[17-40]", "node_fail")]


@pytest.mark.parametrize("part", ["leaf1-r2:33", "spine1:5", "leaf1-r2:33 to spine1:5"])
def test_a_link_is_repaired_by_its_name_or_either_end(part):
    fabric, scheduler = busy("link-errors:leaf1-r2/33", "link-down:leaf1-r2/34")
    assert Control(fabric, scheduler, {}).reply(Request(Verb.REPAIR, [part])).fixed == ["link-errors"]
    assert fabric.injected == {Injection("link-down", "leaf1-r2", 34)}


async def test_the_monitors_calls_wait_for_the_simulation_and_carry_its_errors(tmp_path):
    fabric, scheduler = busy()
    cluster = SimulatedCluster(tmp_path / "state")
    draining = asyncio.create_task(cluster.drain("node1", "test"))
    serving = asyncio.create_task(Control(fabric, scheduler, {}).serve(tmp_path / "state"))
    try:
        await draining
        assert (await cluster.nodes())["node1"].outage("Slurm") == "drained in Slurm: test"
        assert (await cluster.jobs(()))[0].job.user == "llm-team"
        for part, error in (("node99", "has no node, switch or link"), ("node1", "no agent of its own")):
            with pytest.raises(RailwatchError, match=error):
                await cluster.ask(Request(Verb.REPAIR, [part]))
    finally:
        serving.cancel()
        await asyncio.wait([serving])


@pytest.mark.parametrize(("nodes", "vendor"), [(1, "nvidia"), (64, "amd"), (1000, "nvidia"), (8, "ascend")])
def test_a_busy_demo_opens_with_a_failed_accelerator_in_a_job_and_a_bad_uplink(tmp_path, nodes, vendor):
    (topology := tmp_path / "topology.yaml").write_text(topology_yaml(nodes))
    config = Config(topology=topology)
    simulation = Simulation(config, tmp_path, 0, True, [], DemoFabric.RAILS, [DemoVendor(vendor)])
    failed, uplink = simulation._weather.lasting()
    assert failed.kind == {"nvidia": "xid79", "amd": "amd-fatal", "ascend": "npu-lost"}[vendor]
    assert failed.host in simulation.fabric.busy & simulation._machines.keys()
    assert uplink.kind == "link-errors"
    assert len(simulation.fabric.wiring.nics) == 8 * nodes


def test_several_pods_are_one_fabric_of_three_tiers_that_carries_traffic():
    fabric = simulated(nodes=300, busy=True)
    fabric.wiring = wire(fabric.topology, DemoFabric.RAILS, 300)
    assert set(discovered(fabric).switch_guids) == set(fabric.wiring.sizes)
    tops = [port for own in fabric.wiring.uplinks.values() for port in own.values()]
    assert len(tops) == len(set(tops))
    assert all(port.number <= fabric.wiring.sizes[port.switch] for port in tops)
    switches = Switches(fabric, 0)
    switches.advance(10)
    assert all(switches.sent_bytes[port] for port in tops if port.switch == "core1")


def test_a_failed_gpu_has_readings_from_before_the_start():
    fabric, _ = busy("xid79:node17/gpu3")
    rounds = EarlierRounds(fabric).of("node17")
    assert len(rounds) == POINTS and rounds[-1].monotonic_s <= time.monotonic()
    assert all(each.readings["gpu3"]["utilisation_percent"] > 70 for each in rounds)


def test_one_job_hangs_with_busy_gpus_no_traffic_and_a_stuck_rank():
    fabric, scheduler = busy()
    assert jobs_named(scheduler, "distill-8b") == [("node[47-48]", "running")]
    gpus = Gpus(fabric, "node48")
    assert (gpus._device(0).values["utilisation_percent"], fabric.port_load("node48", 0)) == (100, 0)
    (processes,) = gpus.scan_jobs({}).jobs.values()
    assert [each.state for each in processes].count("D") == 1
