"""The monitor's drains and returns, with its own fleet and incidents, and a Slurm and a check in memory."""

import asyncio

import pytest

from railwatch.config import SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers.slurm_text import SlurmNode
from tests.support.check_reports import report_giving
from tests.support.nodes import Watched, gpu, say
from tests.support.roots import xid
from tests.support.scheduling import MemorySlurm, monitor_of

NAMES = [f"n{number}" for number in range(8)]


class Rig:
    def __init__(self, folder, monkeypatch):
        self.slurm, self.now_s, self.verdict, self.checked = MemorySlurm(NAMES), 0.0, "passed", []
        monkeypatch.setattr("railwatch_monitor.drainer.Slurm", lambda _: self.slurm)
        self.config = SlurmConfig(enabled=True, drain=True, undrain=True, most_drained_share=0.125)
        self.monitor = monitor_of(folder, self.config)
        self.scheduler, self.fleet = self.monitor.scheduler, self.monitor._fleet
        monkeypatch.setattr(self.monitor.checker, "start", self._start_check)
        self.fleet.set_connected(True)
        self.state_id = "first"
        self.agents, self.connections = {}, dict.fromkeys(NAMES, 0)
        for name in NAMES:
            self.boot(name)

    def _start_check(self, order, by):
        async def check():
            refused = await self.scheduler.reserve("check", order.nodes)
            self.checked.append([name for name in order.nodes if name not in refused])
            return report_giving(self.verdict, order.nodes, "untested")

        self.monitor.checker.running["check"] = asyncio.create_task(check())
        return "check"

    def boot(self, name):
        self.connections[name] += 1
        self.agents[name] = Watched(name=name).sample(gpu(0))
        say(self.fleet, name, "presence", ("online", f"c{self.connections[name]}"), self.now_s)

    def kill(self, name):
        del self.agents[name]
        say(self.fleet, name, "presence", ("lost", f"c{self.connections[name]}"), self.now_s)

    def listen(self, seconds=1):
        for _ in range(seconds):
            self.now_s += 1
            for name, agent in self.agents.items():
                status = agent.status(f"c{self.connections[name]}", int(self.now_s))
                status.state_id = self.state_id
                say(self.fleet, name, "status", status, self.now_s)
            self.monitor.desk.judge(self.now_s)

    async def step(self, seconds=1):
        self.listen(seconds)
        await self.scheduler.poll()
        await self.scheduler.return_due()

    async def break_and_reboot(self, name):
        self.agents[name].log(xid(79))
        await self.step()
        assert self.drained == [name]
        self.kill(name)
        self.boot(name)

    @property
    def drained(self):
        return [name for name, node in self.slurm.state.items() if node.is_ours]


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    rig = Rig(tmp_path, monkeypatch)
    await rig.step(15)
    return rig


async def test_a_node_that_died_after_its_fault_is_drained(rig):
    rig.agents["n0"].log(xid(79))
    rig.listen()
    rig.kill("n0")
    await rig.step()
    assert rig.drained == ["n0"]


async def test_after_a_reconnection_a_fault_drains_once_its_node_is_known_to_be_lost(rig):
    rig.agents["n0"].log(xid(79))
    rig.listen()
    del rig.agents["n0"]
    rig.fleet.set_connected(False)
    rig.fleet.set_connected(True)
    await rig.step()
    assert rig.drained == []
    await rig.step(120)
    assert rig.drained == ["n0"]


async def test_a_fault_that_its_agent_has_lost_with_its_state_file_still_drains(rig):
    rig.agents["n0"].log(xid(79))
    rig.listen()
    rig.state_id = "second"
    rig.kill("n0")
    rig.boot("n0")
    await rig.step(15)
    await rig.step()
    assert (rig.drained, rig.checked) == (["n0"], [])


async def test_a_rebooted_node_returns_once_its_new_connection_is_trusted_and_stays(rig):
    await rig.break_and_reboot("n0")
    await rig.step(2)
    assert (rig.drained, rig.checked) == (["n0"], [])
    await rig.step(15)
    await rig.step()
    assert (rig.drained, len(rig.checked)) == ([], 1)


async def test_a_node_that_is_rebooted_and_resumed_at_once_is_not_drained_for_its_old_fault(rig):
    await rig.break_and_reboot("n0")
    await rig.slurm.resume("n0")
    await rig.step(2)
    assert rig.drained == []


@pytest.mark.parametrize("verdict", ["failed", "doubtful"])
async def test_a_node_that_fails_its_check_is_not_checked_again_until_it_passes(rig, verdict):
    await rig.break_and_reboot("n0")
    rig.verdict = verdict
    await rig.step(15)
    rig.verdict = "passed"
    await rig.step(15)
    assert (rig.drained, len(rig.checked)) == (["n0"], 1)
    assert "it failed its check" in rig.scheduler.notes["n0"]


async def test_a_hooks_drain_just_after_a_return_is_a_repeat(rig):
    await rig.break_and_reboot("n0")
    await rig.step(15)
    await rig.slurm.drain("n0", "railwatch: xid-79")
    await rig.step()
    assert rig.scheduler.notes["n0"] == (
        "drained by Railwatch; this is its second drain in 7 days. "
        "If it is healthy, run: scontrol update NodeName=n0 State=RESUME"
    )
    assert "still-drained" in {entry.fault.code for entry in rig.monitor.desk.ledger.entries.values()}


async def test_a_return_with_no_idle_partner_says_so(rig):
    rig.slurm.state |= dict.fromkeys(NAMES[1:], SlurmNode("allocated", ""))
    rig.verdict = "incomplete"
    await rig.break_and_reboot("n0")
    await rig.step(15)
    await rig.step()
    assert rig.drained == ["n0"]
    assert rig.scheduler.notes["n0"].endswith("untested; no other node is both idle and healthy")


async def test_a_return_makes_up_its_partners_with_planned_nodes_and_no_other_run_gets_them(rig):
    rig.slurm.state |= dict.fromkeys(NAMES[1:7], SlurmNode("planned", ""))
    await rig.break_and_reboot("n0")
    await rig.step(15)
    assert rig.checked == [["n0", "n7", "n1", "n2"]]
    assert list(await rig.scheduler.reserve("probe", ["n1", "n7"])) == ["n1"]


async def test_the_monitor_takes_back_a_drain_if_a_hook_took_the_last_room_first(rig):
    rig.agents["n0"].log(xid(79))
    await rig.step()
    rig.slurm.state["n5"] = SlurmNode(
        "draining", "railwatch: xid-79", rig.slurm.state["n0"].reason_unix_s - 1
    )
    await rig.step()
    note = "not drained: the drain limit of 1 of 8 nodes is reached (slurm.most_drained_share = 0.125)"
    assert (rig.drained, rig.scheduler.notes["n0"]) == (["n5"], note)
    await rig.slurm.resume("n5")
    await rig.step()
    rig.agents["n0"].clear()
    await rig.step()
    assert rig.drained == [] and rig.checked


async def test_a_drain_that_a_hook_took_back_does_not_make_the_next_a_repeat(rig):
    for name in ("n0", "n1"):
        rig.agents[name].log(xid(79))
        await rig.slurm.drain(name, "railwatch: xid-79")
    await rig.step()
    await rig.slurm.undrain("n1")
    await rig.step()
    for name in ("n0", "n1"):
        rig.agents[name].clear()
        await rig.step(2)
        await rig.step()
    assert (rig.drained, [nodes[0] for nodes in rig.checked]) == ([], ["n0", "n1"])


async def test_a_tag_that_slurm_has_kept_is_removed_but_not_in_a_dry_run(rig):
    rig.slurm.state |= {"n0": SlurmNode("idle", "railwatch: xid-79"), "n1": SlurmNode("idle", "ticket 7")}
    for rig.config.drain, reason in ((False, "railwatch: xid-79"), (True, "")):
        await rig.step()
        assert [rig.slurm.state[name].reason for name in ("n0", "n1")] == [reason, "ticket 7"]


async def test_anyones_outage_is_published_while_sinfo_answers(rig):
    rig.slurm.state |= {"n0": SlurmNode("drained*", "bad PSU"), "n1": SlurmNode("idle", "ticket 7")}
    await rig.step()
    assert {each.name: each.out for each in rig.monitor._standing().nodes} == {
        "n0": "drained in Slurm: bad PSU"
    }
    rig.slurm.broken.add("nodes")
    with pytest.raises(RailwatchError):
        await rig.step()
    assert rig.scheduler.out == {}


@pytest.mark.parametrize("broken", ["jobs", "drain"])
async def test_squeue_and_a_drain_do_not_depend_on_each_other(rig, broken):
    rig.slurm.running = {ScheduledJob("11", "llama", "u1", "p", "10_1"): "n0"}
    rig.slurm.broken.add(broken)
    rig.agents["n0"].log(xid(79))
    with pytest.raises(RailwatchError, match=broken):
        await rig.step()
    if broken == "jobs":
        assert rig.drained == ["n0"]
    else:
        assert b"10_1" in rig.scheduler.jobs["11"]
