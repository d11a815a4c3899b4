"""The monitor's drains and returns, with its own fleet and incidents, and a fake scheduler and check."""

import asyncio

import pytest

from railwatch.config import Config, SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers.base import ListedJob, Reservation
from railwatch.v1 import fault_pb2
from railwatch.wire.faults import fault_message
from tests.support.check_reports import report_giving
from tests.support.nodes import Watched, gpu, say
from tests.support.roots import xid
from tests.support.scheduling import BUSY, IDLE, PLANNED, FakeScheduler, drained, monitor_of, xid_fault

NAMES = [f"n{number}" for number in range(8)]


class Rig:
    def __init__(self, folder, monkeypatch):
        self.scheduler = FakeScheduler(NAMES)
        self.now_s = 0.0
        self.verdict = "passed"
        self.checked = []
        self.during_check = lambda: None
        # By node, what changes each status before it is sent.
        self.edits = {}
        self.config = SlurmConfig(enabled=True, drain=True, undrain=True, most_drained_share=0.125)
        self.monitor = monitor_of(folder, Config(slurm=self.config), self.scheduler)
        self.drainer = self.monitor.drainer
        self.fleet = self.monitor._fleet
        monkeypatch.setattr(self.monitor.checks, "start", self._start_check)
        self.fleet.set_connected(True)
        self.state_id = "first"
        self.agents = {}
        self.connections = dict.fromkeys(NAMES, 0)
        for name in NAMES:
            self.boot(name)

    def _start_check(self, request, by):
        async def check():
            refused = await self.drainer.reserver.reserve("check", request.nodes)
            self.checked.append([name for name in request.nodes if name not in refused])
            self.during_check()
            await self.drainer.reserver.unreserve("check")
            return report_giving(self.verdict, request.nodes, "untested")

        self.monitor.checks.running["check"] = asyncio.create_task(check())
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
                if name in self.edits:
                    self.edits[name](status)
                say(self.fleet, name, "status", status, self.now_s)
            self.monitor.evaluator.evaluate(self.now_s)

    async def step(self, seconds=1):
        self.listen(seconds)
        await self.drainer.poll()
        await self.drainer.return_due()

    async def break_and_reboot(self, name):
        self.agents[name].log(xid(79))
        await self.step()
        assert self.drained == [name]
        self.kill(name)
        self.boot(name)

    def assert_stays_drained(self, why):
        assert (self.drained, self.checked) == (["n0"], [])
        assert self.drainer.notes["n0"] == f"drained by Railwatch; {why}"

    @property
    def drained(self):
        return [name for name, node in self.scheduler.state.items() if node.ours]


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
    await rig.scheduler.resume("n0")
    await rig.step(2)
    assert rig.drained == []


def start_maintenance(status):
    status.maintenance.until_unix_s = 4e9


def lose_sight(status):
    status.health = fault_pb2.HEALTH_UNKNOWN


def hold_a_fault(status):
    held = status.faults.add()
    held.CopyFrom(fault_message(xid_fault("n0", "gpu1")))
    held.state = fault_pb2.FAULT_STATE_HELD
    held.hold.until_unix_s = 4e9


def lose_the_gpu(status):
    del status.devices[:]


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (start_maintenance, "the node is in maintenance"),
        (lose_sight, "the node's health is unknown"),
        (hold_a_fault, "the node has a held fault"),
        (lose_the_gpu, "the node has 0 of 1 accelerators"),
    ],
)
async def test_a_repaired_node_stays_drained_only_while_its_status_has_an_obstacle(rig, edit, why):
    await rig.break_and_reboot("n0")
    rig.edits["n0"] = edit
    await rig.step(15)
    rig.assert_stays_drained(why)
    rig.edits.clear()
    await rig.step()
    assert rig.drained == []


async def test_a_node_that_has_lost_a_rail_stays_drained(rig):
    rig.edits["n0"] = lambda status: status.devices.add(id="mlx5_0", rail=0)
    await rig.break_and_reboot("n0")
    rig.edits.clear()
    await rig.step(15)
    rig.assert_stays_drained("the node has 0 of 1 rails")


async def test_a_node_whose_fault_is_active_stays_drained(rig):
    rig.agents["n0"].log(xid(79))
    await rig.step()
    await rig.step(15)
    rig.assert_stays_drained("the fault xid-79 is still active")


async def test_a_node_that_the_scheduler_cannot_resume_stays_drained(rig):
    await rig.break_and_reboot("n0")
    rig.scheduler.state["n0"] = rig.scheduler.state["n0"]._replace(marks="?", can_resume=False)
    await rig.step(15)
    rig.assert_stays_drained("the node cannot resume while its Fake state is closed?")


async def test_with_undrain_off_a_person_is_told_how_to_return_the_node(rig):
    rig.config.undrain = False
    await rig.break_and_reboot("n0")
    await rig.step(15)
    rig.assert_stays_drained(
        "automatic return is off (fake.undrain). If the node is healthy, run: fake open n0"
    )


async def test_a_drain_that_an_operator_takes_over_during_the_check_is_left_alone(rig):
    await rig.break_and_reboot("n0")
    rig.during_check = lambda: rig.scheduler.state.update(n0=drained("ticket 7"))
    await rig.step(15)
    assert (len(rig.checked), rig.scheduler.state["n0"]) == (1, drained("ticket 7"))


async def test_a_fault_that_comes_during_the_check_keeps_the_node_drained(rig):
    def fail_again():
        rig.agents["n0"].log(xid(48))
        rig.listen()

    await rig.break_and_reboot("n0")
    rig.during_check = fail_again
    await rig.step(15)
    assert (len(rig.checked), rig.drained) == (1, ["n0"])


async def test_with_drain_off_nothing_is_drained_and_the_log_says_so_once(rig, caplog):
    caplog.set_level("INFO", "railwatch_monitor")
    rig.config.drain = False
    rig.agents["n0"].log(xid(79))
    await rig.step()
    await rig.step()
    assert rig.drained == []
    assert rig.drainer.notes["n0"].startswith("would be drained")
    assert caplog.messages == [f"n0: {rig.drainer.notes['n0']}"]


async def test_a_reservation_gives_up_the_nodes_that_another_is_about_to_take(rig):
    assert await rig.drainer.reserver.reserve("run", ["n0", "n1"]) == {}
    course = Reservation("course", 0, ["n1"])
    rig.scheduler.booked.append(course)
    await rig.drainer.reserver.prolong("run")
    assert [each.nodes for each in rig.scheduler.booked] == [["n0"], ["n1"]]
    await rig.drainer.reserver.unreserve("run")
    assert rig.scheduler.booked == [course]


@pytest.mark.parametrize("verdict", ["failed", "doubtful"])
async def test_a_node_that_fails_its_check_is_not_checked_again_until_it_passes(rig, verdict):
    await rig.break_and_reboot("n0")
    rig.verdict = verdict
    await rig.step(15)
    rig.verdict = "passed"
    await rig.step(15)
    assert (rig.drained, len(rig.checked)) == (["n0"], 1)
    assert "the node failed its health check" in rig.drainer.notes["n0"]


async def test_a_hooks_drain_just_after_a_return_is_a_repeat(rig):
    await rig.break_and_reboot("n0")
    await rig.step(15)
    await rig.scheduler.drain("n0", "railwatch: xid-79")
    await rig.step()
    assert rig.drainer.notes["n0"] == (
        "drained by Railwatch; this is the node's second drain in 7 days. "
        "If the node is healthy, run: fake open n0"
    )
    assert "still-drained" in {entry.fault.code for entry in rig.monitor.evaluator.ledger.entries.values()}


async def test_a_node_with_no_idle_neighbor_is_checked_alone_and_returns(rig):
    rig.scheduler.state |= dict.fromkeys(NAMES[1:], BUSY)
    await rig.break_and_reboot("n0")
    await rig.step(15)
    assert (rig.drained, rig.checked) == ([], [["n0"]])


async def test_a_node_that_cannot_be_proved_alone_says_that_it_had_no_partner(rig):
    rig.scheduler.state |= dict.fromkeys(NAMES[1:], BUSY)
    rig.verdict = "incomplete"
    await rig.break_and_reboot("n0")
    await rig.step(15)
    await rig.step()
    assert (rig.drained, len(rig.checked)) == (["n0"], 1)
    assert rig.drainer.notes["n0"].endswith("untested; no other node is both idle and healthy")


async def test_a_return_makes_up_its_partners_with_planned_nodes_and_no_other_run_gets_them(rig):
    rig.scheduler.state |= dict.fromkeys(NAMES[1:7], PLANNED)
    await rig.break_and_reboot("n0")
    await rig.step(15)
    assert rig.checked == [["n0", "n7", "n1", "n2"]]
    assert list(await rig.drainer.reserver.reserve("probe", ["n1", "n7"])) == ["n1"]


async def test_the_monitor_takes_back_a_drain_if_a_hook_took_the_last_room_first(rig):
    rig.agents["n0"].log(xid(79))
    await rig.step()
    earlier = drained("railwatch: xid-79", rig.scheduler.state["n0"].reason_unix_s - 1)
    rig.scheduler.state["n5"] = earlier._replace(draining=True, empty=False, can_resume=False)
    await rig.step()
    note = "not drained: the drain limit of 1 of 8 nodes is reached (fake.most_drained_share = 0.125)"
    assert (rig.drained, rig.drainer.notes["n0"]) == (["n5"], note)
    await rig.scheduler.resume("n5")
    await rig.step()
    rig.agents["n0"].clear()
    await rig.step()
    assert rig.drained == [] and rig.checked


async def test_a_drain_that_a_hook_took_back_does_not_make_the_next_a_repeat(rig):
    for name in ("n0", "n1"):
        rig.agents[name].log(xid(79))
        await rig.scheduler.drain(name, "railwatch: xid-79")
    await rig.step()
    await rig.scheduler.undrain("n1")
    await rig.step()
    for name in ("n0", "n1"):
        rig.agents[name].clear()
        await rig.step(2)
        await rig.step()
    assert (rig.drained, [nodes[0] for nodes in rig.checked]) == ([], ["n0", "n1"])


async def test_a_tag_that_the_scheduler_has_kept_is_removed_but_not_in_a_dry_run(rig):
    rig.scheduler.state |= {
        "n0": IDLE._replace(reason="railwatch: xid-79"),
        "n1": IDLE._replace(reason="ticket 7"),
    }
    for rig.config.drain, reason in ((False, "railwatch: xid-79"), (True, "")):
        await rig.step()
        assert [rig.scheduler.state[name].reason for name in ("n0", "n1")] == [reason, "ticket 7"]


async def test_anyones_outage_is_published_while_the_scheduler_answers(rig):
    rig.scheduler.state |= {"n0": drained("bad PSU"), "n1": IDLE._replace(reason="ticket 7")}
    await rig.step()
    assert {each.name: each.out for each in rig.monitor._standing().nodes} == {
        "n0": "closed in Fake: bad PSU"
    }
    rig.scheduler.broken.add("nodes")
    with pytest.raises(RailwatchError):
        await rig.step()
    assert rig.drainer.outages == {}


@pytest.mark.parametrize("broken", ["jobs", "drain"])
async def test_the_list_of_jobs_and_a_drain_do_not_depend_on_each_other(rig, broken):
    rig.scheduler.running = [ListedJob(ScheduledJob("11", "llama", "u1", "p", "10_1"), "n0", 5)]
    rig.scheduler.broken.add(broken)
    rig.agents["n0"].log(xid(79))
    with pytest.raises(RailwatchError, match=broken):
        await rig.step()
    if broken == "jobs":
        assert rig.drained == ["n0"]
    else:
        assert b"10_1" in rig.drainer.jobs["11"]
