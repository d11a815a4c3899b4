"""The policy for drains and returns. Each test runs in memory, on real Slurm and on real Kubernetes."""

import contextlib

import pytest

from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers.base import ListedJob, setting
from railwatch.v1 import fault_pb2
from railwatch.wire.faults import fault_message
from tests.support.drain_rig import DrainRig
from tests.support.roots import xid
from tests.support.scheduling import xid_fault
from tests.support.sites import NAMES, FakeSite, KubernetesSite, SlurmSite

_REAL = [pytest.mark.hosts, pytest.mark.waits]


@pytest.fixture(params=["fake", pytest.param("slurm", marks=_REAL), pytest.param("kubernetes", marks=_REAL)])
def site(request):
    if request.param == "slurm":
        with contextlib.closing(SlurmSite(*map(request.getfixturevalue, ("cluster", "hosts")))) as site:
            yield site
    else:
        yield FakeSite() if request.param == "fake" else KubernetesSite(request.getfixturevalue("api_server"))


@pytest.fixture
async def rig(tmp_path, monkeypatch, site):
    async with site.running():
        (tmp_path / "state").mkdir()
        rig = DrainRig(tmp_path / "state", monkeypatch, site)
        await rig.step(15)
        yield rig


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
    await rig.site.block_resume("n0")
    await rig.step(15)
    state = rig.states["n0"].shown
    assert state in ("closed?", "drained*", "cordoned")
    rig.assert_stays_drained(f"the node cannot resume while its {rig.scheduler.name} state is {state}")


async def test_with_undrain_off_a_person_is_told_how_to_return_the_node(rig):
    rig.config.undrain = False
    await rig.break_and_reboot("n0")
    await rig.step(15)
    key, command = setting(rig.scheduler.name, "undrain"), rig.scheduler.resume_command("n0")
    rig.assert_stays_drained(f"automatic return is off ({key}). If the node is healthy, run: {command}")


async def test_a_drain_that_an_operator_takes_over_during_the_check_is_left_alone(rig):
    await rig.break_and_reboot("n0")
    rig.during_check = lambda: rig.site.take_over("n0", "ticket 7")
    await rig.step(15)
    assert (len(rig.checked), rig.states["n0"].out, rig.states["n0"].reason) == (1, True, "ticket 7")


async def test_a_fault_that_comes_during_the_check_keeps_the_node_drained(rig):
    async def fail_again():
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
    async def reserved():
        return {each.run_id == "run": sorted(each.nodes) for each in await rig.scheduler.reservations()}

    assert await rig.drainer.reserver.reserve("run", ["n0", "n1"]) == {}
    await rig.site.book("n1")
    await rig.drainer.reserver.prolong("run")
    assert await reserved() == {True: ["n0"], False: ["n1"]}
    await rig.drainer.reserver.unreserve("run")
    assert await reserved() == {False: ["n1"]}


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
        f"If the node is healthy, run: {rig.scheduler.resume_command('n0')}"
    )
    assert "still-drained" in {entry.fault.code for entry in rig.monitor.evaluator.ledger.entries.values()}


async def test_a_node_with_no_idle_neighbor_is_checked_alone_and_returns(rig):
    await rig.site.start_job(NAMES[1:])
    await rig.break_and_reboot("n0")
    await rig.step(15)
    assert (rig.drained, rig.checked) == ([], [["n0"]])


async def test_a_node_that_cannot_be_proved_alone_says_that_it_had_no_partner(rig):
    await rig.site.start_job(NAMES[1:])
    rig.verdict = "incomplete"
    await rig.break_and_reboot("n0")
    await rig.step(15)
    await rig.step()
    assert (rig.drained, len(rig.checked)) == (["n0"], 1)
    assert rig.drainer.notes["n0"].endswith("untested; no other node is both idle and healthy")


async def test_a_return_makes_up_its_partners_with_planned_nodes_and_no_other_run_gets_them(rig):
    await rig.site.plan_job(NAMES[1:7])
    await rig.break_and_reboot("n0")
    await rig.step(15)
    assert rig.checked == [["n0", "n7", "n1", "n2"]]
    assert list(await rig.drainer.reserver.reserve("probe", ["n1", "n7"])) == ["n1"]


async def test_the_monitor_takes_back_a_drain_if_a_hook_took_the_last_room_first(rig):
    drain = rig.scheduler.drain

    async def drain_after_a_hook(name, reason):
        del rig.scheduler.drain
        await drain("n0", "railwatch: xid-79")
        await drain(name, reason)

    rig.scheduler.drain = drain_after_a_hook
    for name in ("n5", "n0"):
        rig.agents[name].log(xid(79))
        await rig.step()
    key = setting(rig.scheduler.name, "most_drained_share")
    note = f"not drained: the drain limit of 1 of 8 nodes is reached ({key} = 0.125)"
    assert (rig.drained, rig.drainer.notes["n5"]) == (["n0"], note)
    rig.agents["n0"].clear()
    await rig.scheduler.resume("n0")
    await rig.step()
    assert rig.drained == ["n5"]
    rig.agents["n5"].clear()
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
    await rig.site.leave_reason("n0", "railwatch: xid-79")
    await rig.site.leave_reason("n1", "ticket 7")
    for rig.config.drain, reason in ((False, "railwatch: xid-79"), (True, "")):
        await rig.step()
        assert [rig.states[name].reason for name in ("n0", "n1")] == [reason, "ticket 7"]


async def test_anyones_outage_is_published_while_the_scheduler_answers(rig):
    await rig.site.take_over("n0", "bad PSU")
    await rig.site.leave_reason("n1", "ticket 7")
    await rig.step()
    outage = f"{rig.states['n0'].word} in {rig.scheduler.name}: bad PSU"
    assert {each.name: each.out for each in rig.monitor._standing().nodes} == {"n0": outage}
    rig.make_fail("nodes")
    with pytest.raises(RailwatchError):
        await rig.drainer.poll()
    assert rig.drainer.outages == {}


@pytest.mark.parametrize("broken", ["jobs", "drain"])
async def test_the_list_of_jobs_and_a_drain_do_not_depend_on_each_other(rig, broken):
    await rig.site.start_job(["n0"])
    rig.make_fail(broken)
    rig.agents["n0"].log(xid(79))
    with pytest.raises(RailwatchError, match=broken):
        await rig.step()
    assert (await rig.scheduler.nodes())["n0"].ours == (broken == "jobs")
    assert [b"llama" in job for job in rig.drainer.jobs.values()] == [True] * (broken == "drain")


@pytest.mark.parametrize("site", ["fake"], indirect=True)
async def test_a_jobs_message_has_the_id_that_squeue_shows(rig):
    rig.scheduler.running = [ListedJob(ScheduledJob("11", "llama", "u1", "p", "10_1"), "n0", 5)]
    await rig.step()
    assert b"10_1" in rig.drainer.jobs["11"]
