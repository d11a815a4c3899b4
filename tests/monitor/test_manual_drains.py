"""An operator's drains and returns, on the monitor's own fleet and a fake scheduler."""

import pytest

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults.model import Notice
from railwatch.schedulers.base import NodeState
from railwatch.wire.acts import Actor
from railwatch.wire.faults import notice_message
from railwatch.wire.history import BySource
from tests.support.drain_rig import DrainRig
from tests.support.roots import xid
from tests.support.scheduling import IDLE, FakeScheduler, drained, monitor_of
from tests.support.sites import NAMES, FakeSite

ANA = Actor("ana", BySource.CERTIFICATE)


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    rig = DrainRig(tmp_path, monkeypatch, FakeSite())
    rig.manual = rig.monitor.manual_drains
    await rig.step(15)
    return rig


def recorded(rig):
    records = (act.record for act in rig.monitor.acts.queue.pending)
    return [(each.kind, each.node, each.by, each.why) for each in records]


async def test_a_drain_and_its_return_are_each_recorded_once_with_who_and_why(rig):
    assert await rig.manual.drain(["n1", "n1"], "bad fan", ANA) == {}
    assert rig.scheduler.state["n1"].reason == "bad fan (ana)"
    await rig.step()
    assert await rig.manual.resume(["n1"], "new fan", ANA) == {}
    await rig.step()
    assert rig.scheduler.state["n1"] == IDLE
    assert recorded(rig) == [("drain", "n1", "ana", "bad fan"), ("return", "n1", "ana", "new fan")]


async def test_the_monitor_does_not_undo_it_or_count_it_toward_the_limit(rig):
    await rig.manual.drain(["n1", "n2"], "firmware", ANA)
    rig.agents["n0"].log(xid(79))
    await rig.step(15)
    assert [name for name, state in rig.scheduler.state.items() if state.out] == ["n0", "n1", "n2"]
    assert rig.checked == []


@pytest.mark.parametrize("why", ["", " '|\"", "railwatch: mine", "'railwatch: mine"])
async def test_a_reason_is_needed_and_cannot_pass_for_an_automatic_one(rig, why):
    with pytest.raises(RailwatchError, match="reason"):
        await rig.manual.drain(["n1"], why, ANA)
    assert rig.scheduler.state["n1"] == IDLE


async def test_another_reason_is_kept_and_one_refusal_does_not_stop_the_rest(rig):
    rig.scheduler.state["n1"] = drained("bad PSU")
    assert await rig.manual.drain(["n1", "ALL", "n2"], "test", ANA) == {
        "n1": "it is already closed in Fake: bad PSU",
        "ALL": "Fake has no node of this name",
    }
    assert [rig.scheduler.state[name].reason for name in ("n1", "n2")] == ["bad PSU", "test (ana)"]


async def test_a_drain_that_the_scheduler_refuses_is_not_recorded(rig):
    rig.scheduler.broken.add("drain")
    assert (await rig.manual.drain(["n1"], "test", ANA), recorded(rig)) == ({"n1": "drain failed"}, [])


async def test_a_node_returns_only_once_the_monitor_knows_that_its_fault_has_cleared(rig):
    rig.config.undrain = False
    rig.agents["n0"].log(xid(79))
    await rig.step()
    assert await rig.manual.resume(["n0"], "", ANA) == {"n0": "the fault xid-79 is still active"}
    rig.kill("n0")
    rig.boot("n0")
    await rig.step()
    assert "has not confirmed" in (await rig.manual.resume(["n0"], "", ANA))["n0"]
    assert rig.drained == ["n0"]
    await rig.step(15)
    assert (await rig.manual.resume(["n0"], "", ANA), rig.scheduler.state["n0"]) == ({}, IDLE)


async def test_a_node_that_is_unfit_for_jobs_stays_out(rig):
    await rig.manual.drain(NAMES[:5], "test", ANA)
    rig.kill("n0")
    rig.edits["n1"] = lambda status: status.maintenance.CopyFrom(notice_message(Notice("ana", "", 4e9)))
    rig.edits["n2"] = lambda status: status.ClearField("devices")
    rig.scheduler.state["n3"] = NodeState("gone", out=True, responds=False)
    rig.scheduler.state["n4"] = NodeState("booting", out=True, changing=True)
    rig.listen()
    assert await rig.manual.resume(NAMES[:6], "", ANA) == {
        "n0": "the node's health is unknown",
        "n1": "the node is in maintenance",
        "n2": "the node has 0 of 1 accelerators",
        "n3": "it is gone in Fake, and cannot run a job",
        "n4": "it is booting in Fake, and cannot run a job",
        "n5": "it is already in service",
    }
    assert all(rig.scheduler.state[name].out for name in NAMES[:5])


async def test_a_return_does_not_erase_a_reason_that_the_operator_has_not_seen(rig):
    await rig.manual.drain(["n1", "n2"], "test", ANA)
    seen = rig.monitor.drainer.outages
    assert seen.keys() == {"n1", "n2"}
    rig.scheduler.state["n1"] = drained("bad PSU")
    assert await rig.manual.resume(["n1", "n2"], "", ANA, seen) == {
        "n1": "its state or reason has just changed: it is now closed in Fake: bad PSU"
    }


async def test_the_status_says_which_nodes_are_out_and_whether_they_stay_out(rig):
    await rig.manual.drain(["n0"], "test", ANA)
    rig.agents["n0"].log(xid(79))
    rig.scheduler.state["n1"] = NodeState("gone", out=True, unreachable=True)
    await rig.step()
    assert [(each.name, each.drain, each.unreachable) for each in rig.monitor._standing().nodes] == [
        ("n0", "the node is already out of service: test (ana)", False),
        ("n1", "", True),
    ]


async def test_the_scheduler_is_left_alone_unless_it_is_enabled(tmp_path):
    scheduler = FakeScheduler(NAMES)
    with pytest.raises(RailwatchError, match=r"slurm\.enabled"):
        await monitor_of(tmp_path, Config(), scheduler).manual_drains.drain(["n1"], "test", ANA)
    assert scheduler.state["n1"] == IDLE
