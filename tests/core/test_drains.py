"""Which nodes are drained, returned and reserved."""

from unittest.mock import AsyncMock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.config import Config
from railwatch.faults.model import Action, Hold, Severity
from railwatch.fleet.node import Contact, Node
from railwatch.schedulers import drains, reservations, self_drain
from railwatch.schedulers.base import Reservation
from railwatch.schedulers.slurm_text import node_state
from railwatch.util.units import DAY_S
from railwatch.v1 import fleet_pb2, node_pb2
from railwatch_tui.commands import drains as drain_commands
from railwatch_tui.text.schedulers import terms_of
from tests.support.scheduling import FakeScheduler, xid_fault

NAMES = [f"n{number}" for number in range(16)]
IDLE, OURS = node_state("idle", ""), node_state("drained", "railwatch: x")


def node(gpus=4, rails=2, faults=(), contact=Contact.LIVE, **status):
    devices = [{"id": f"gpu{n}", "kind": "DEVICE_KIND_GPU"} for n in range(gpus)]
    devices += [{"id": f"nic{n}", "rail": n} for n in range(rails)]
    return Node("a", contact, node_pb2.Status(health="HEALTH_HEALTHY", devices=devices, **status), faults)


@pytest.mark.parametrize(
    ("state", "reason", "is_drained"),
    [
        ("mixed@", "reboot requested", True),
        ("allocated!", "", True),
        ("allocated#", "", False),
        ("idle!", "", False),
        ("draining@", "Reboot ASAP", False),
        ("down*", "none : Not responding", True),
        ("down*", "fan replaced : Not responding", True),
        ("down*", "ticket 8: Not responding", False),
        ("drained*", "ticket 8 : Not responding", False),
    ],
)
def test_a_node_that_slurm_may_give_jobs_by_itself_is_drained(state, reason, is_drained):
    due = drains.plan({"a": xid_fault("a")}, {"a": node_state(state, reason)}, 1, "Slurm").due
    assert bool(due) == is_drained


def test_a_drain_leaves_others_reasons_alone_and_stops_at_the_limit():
    slurm = dict.fromkeys(NAMES, node_state("allocated", "")) | {
        "n0": OURS,
        "n1": node_state("draining", "ticket 7"),
        "n2": node_state("down*", "ticket 8"),
        "n3": node_state("idle@", ""),
    }
    faults = {name: xid_fault(name) for name in ("stranger", *NAMES[:8])}
    faults["n4"] = replace(faults["n4"], simulated=True)
    faults["n5"] = replace(faults["n5"], device="gpu0", summary='"a" |\nState=DOWN')
    due, over_limit, left, already_out = drains.plan(faults, slurm, 0.2, "Slurm")
    assert already_out == {"n1", "n2"}
    assert due == {
        "n5": "railwatch: xid-79 gpu0, a State DOWN",
        "n6": "railwatch: xid-79 0000:18:00.0, Xid 79",
    }
    assert (over_limit, list(left)) == (["n7"], ["stranger", "n1", "n2", "n3", "n4"])


@pytest.mark.parametrize(
    ("state", "reason", "is_due"),
    [
        ("idle", "railwatch: xid-79", True),
        ("mixed", "ticket 7", True),
        ("down*", "Not responding", True),
        ("drained*", "Not responding", False),
        ("down", "Node unexpectedly rebooted", False),
        ("failing", "ticket 7", False),
        ("inval", "Low RealMemory", False),
        ("reboot^", "new kernel", False),
    ],
)
def test_a_reason_is_someones_claim_only_while_the_node_is_out(state, reason, is_due):
    assert (
        bool(drains.plan({"a": xid_fault("a")}, {"a": node_state(state, reason)}, 1, "Slurm").due) == is_due
    )


HELD = replace(
    xid_fault("a"), severity=Severity.WARNING, action=Action.NONE, hold=Hold("job 7 tolerates it", 100.0)
)


@pytest.mark.parametrize(
    ("now", "state", "why"),
    [
        (node(), "drained", ""),
        (node(faults=(xid_fault("a"),)), "drained", "the fault xid-79 is still active"),
        (node(maintenance={"by": "me", "until_unix_s": 4e9}), "drained", "the node is in maintenance"),
        (node(contact=Contact.SILENT), "drained", "the node's health is unknown"),
        (node(faults=(HELD,)), "drained", "the node has a held fault"),
        (node(gpus=3), "drained", "the node has 3 of 4 accelerators"),
        (node(rails=1), "drained", "the node has 1 of 2 rails"),
        (node(), "draining", "the node cannot resume while its Slurm state is draining"),
        (node(), "drained*", "the node cannot resume while its Slurm state is drained*"),
        (node(), "drained^", "the node cannot resume while its Slurm state is drained^"),
    ],
)
def test_each_obstacle_alone_keeps_a_node_out(now, state, why):
    record = drains.DrainRecord("a")
    record.follow(node(), OURS, 0)
    record.follow(now, OURS, 1)
    assert record.why_not_return(now, node_state(state, OURS.reason), "Slurm") == (
        drains.Obstacle(why) if why else None
    )


def test_a_failed_check_keeps_a_node_out_until_a_person_has_returned_it():
    record = drains.DrainRecord("a")
    record.follow(node(), OURS, 0)
    record.failed_check = True
    record.follow(node(), OURS, 1)
    assert record.why_not_return(node(), OURS, "Slurm") == drains.Obstacle(
        "the node failed its health check", True
    )
    record.follow(node(), IDLE, 2)
    record.follow(node(), OURS, 8 * DAY_S)
    assert record.why_not_return(node(), OURS, "Slurm") is None


def test_a_second_drain_within_a_week_is_a_repeat():
    record = drains.DrainRecord("a")
    for day, is_repeat in ((0, False), (8, False), (14, True)):
        record.follow(node(), IDLE, day * DAY_S)
        record.follow(node(), OURS, day * DAY_S)
        assert ("second drain in 7 days" in str(record.why_not_return(node(), OURS, "Slurm"))) == is_repeat


def test_a_reason_keeps_its_separators():
    fault = replace(xid_fault("a"), summary='GPU "0" is off the bus; this happened again | twice')
    reason = drains.plan({"a": fault}, {"a": IDLE}, 1, "Slurm").due["a"]
    assert reason.endswith(", GPU 0 is off the bus; this happened again twice")


@given(st.lists(st.tuples(*[st.integers(0, 30)] * 4), min_size=1, max_size=6), st.integers(1, 3))
def test_however_hooks_interleave_the_limit_is_met_exactly(delays_ds, most):
    """Each reads, drains, reads again 1.1 s or more later, and may undrain. Times are tenths of a second."""
    slurm, share, steps = dict.fromkeys(NAMES, IDLE), most / len(NAMES), []
    for name, delays in zip(NAMES, delays_ds, strict=False):
        steps += [(sum(delays[: step + 1]) + 11 * (step > 1), step, name) for step in range(4)]
    before, due, yielding = {}, {}, []
    for now_ds, step, name in sorted(steps):
        if step == 0:
            before[name] = dict(slurm)
            due |= drains.plan({name: xid_fault(name)}, slurm, share, "Slurm").due
        elif step == 1 and name in due:
            slurm[name] = node_state("drained", due[name], now_ds // 10)
        elif step == 2 and name in due:
            yielding += {name}.intersection(drains.surplus(before[name], slurm, share))
        elif step == 3 and name in yielding:
            slurm[name] = IDLE
    assert sum(each.ours for each in slurm.values()) == min(most, len(delays_ds))


def test_a_reboot_does_not_put_an_old_drain_behind_a_new_one():
    before = dict.fromkeys(NAMES, IDLE) | {"n9": OURS._replace(reason_unix_s=5)}
    after = before | {
        name: OURS._replace(reason_unix_s=at) for name, at in (("n0", 50), ("n1", 50), ("n9", 51))
    }
    assert drains.surplus(before, after, 2 / 16) == ["n1"]


@pytest.mark.parametrize(("broken", "stays"), [((), True), (("nodes",), False), (("nodes", "undrain"), True)])
async def test_a_hook_that_cannot_count_the_drains_undrains_and_tells_the_truth(monkeypatch, broken, stays):
    class Failing(FakeScheduler):
        async def drain(self, node, reason):
            await super().drain(node, reason)
            self.broken.update(broken)

    monkeypatch.setattr(self_drain, "_TIES_S", 0)
    slurm = Failing(NAMES)
    outcome = await self_drain.drain_within_limit(slurm, xid_fault("n0"), 0.5)
    assert outcome.is_drained == slurm.state["n0"].ours == stays


async def test_a_hook_undoes_its_drain_if_another_took_the_last_room_first(monkeypatch):
    class Racing(FakeScheduler):
        async def drain(self, node, reason):
            await super().drain(node, reason)
            self.state["n9"] = OURS._replace(reason_unix_s=-1)

    monkeypatch.setattr(self_drain, "_TIES_S", 0)
    scheduler = Racing(NAMES)
    outcome = await self_drain.drain_within_limit(scheduler, xid_fault("n0"), 1 / 16)
    assert not outcome.is_drained and not scheduler.state["n0"].out


def test_a_hook_leaves_a_ports_fault_to_the_monitor():
    port_down, xid = replace(xid_fault("a"), code="port-down"), xid_fault("a")
    assert self_drain.fault_to_drain_for([port_down, HELD]) is None
    assert self_drain.fault_to_drain_for([port_down, xid]) is xid


@pytest.mark.parametrize("simulated", [False, True])
def test_the_list_of_drains_says_when_it_is_simulated(monkeypatch, capsys, simulated):
    standing = fleet_pb2.Standing(has_slurm=True, simulated=simulated)
    monkeypatch.setattr(drain_commands.monitor_client, "find", AsyncMock(return_value=standing))
    monkeypatch.setattr(drain_commands.monitor_client, "history", AsyncMock())
    assert drain_commands.show(Config(), terms_of("Slurm"), as_json=False) == 0
    assert (drain_commands.output.SIMULATED in capsys.readouterr().out) == simulated


def test_probes_get_idle_nodes_up_to_a_limit_and_drained_ones_besides():
    slurm = dict.fromkeys(NAMES, IDLE)
    slurm |= {
        "n0": node_state("mixed", ""),
        "n1": node_state("draining", "x"),
        "n9": node_state("drained", "x"),
    }
    others = [Reservation("railwatch-1", 0, NAMES[10:13], "1"), Reservation("course", 0, NAMES[13:])]
    free, refused = reservations.admit([*NAMES[:10], "outside"], slurm, others, 0.5, 0, "Slurm")
    assert (free, list(refused)) == (NAMES[2:7], ["n0", "n1", "n7", "n8"])


def test_only_a_node_whose_reservation_is_near_is_refused():
    others = [Reservation("soon", 1170, ["n0"]), Reservation("later", 1600, ["n1"])]
    free, refused = reservations.admit(NAMES[:3], dict.fromkeys(NAMES, IDLE), others, 1, 1000, "Slurm")
    assert (free, list(refused)) == (["n1", "n2"], ["n0"])


@pytest.mark.parametrize(("may_use_planned", "free"), [(False, []), (True, ["a"])])
def test_planned_nodes_are_only_for_a_return_and_blocked_ones_for_nothing(may_use_planned, free):
    slurm = {"a": node_state("planned", ""), "b": node_state("blocked", "")}
    assert (
        reservations.admit("ab", slurm, [], 1, 0, "Slurm", may_use_planned=may_use_planned).to_reserve == free
    )
