"""Acts, from an agent's or the monitor's service, or the scheduler, to the history."""

import asyncio
import contextlib
import dataclasses
import json
import sqlite3
import time

import pytest
from msgspec.structs import replace

from railwatch.bus.outbox import Outbox
from railwatch.config import Config, SlurmConfig, TlsConfig
from railwatch.faults import fleet_rules
from railwatch.faults.model import Notice
from railwatch.rpc import server
from railwatch.runtime.store import Store
from railwatch.schedulers import drain_acts, slurm_text
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import monitor_pb2
from railwatch.wire import acts
from railwatch.wire.acts import Act, Actor
from railwatch.wire.faults import notice_message, read_notice
from railwatch.wire.history import ActKind
from railwatch_agent.api.service import AgentService
from railwatch_agent.machine import real_hardware
from railwatch_agent.probes.lease import Lease
from railwatch_agent.probes.pinger import Pinger
from railwatch_agent.sampler import Sampler, now
from railwatch_monitor.history import HistoryDb
from tests.support import released
from tests.support.nodes import TOPICS
from tests.support.roots import xid
from tests.support.scheduling import IDLE, FakeScheduler, drained, monitor_of, xid_fault
from tests.support.waiting import eventually

PERSON = "role:operator:op1"


class Aborted(Exception):
    pass


class Call:
    """A call with this certificate subject, or else over the Unix socket."""

    def __init__(self, subject=None):
        self.subject = subject
        server._served_tls.set(TlsConfig())

    def peer(self):
        return "ipv4:127.0.0.1:1" if self.subject else "unix:"

    def auth_context(self):
        return {"x509_common_name": [self.subject.encode()]}

    async def abort(self, code, details):
        raise Aborted(details)


@contextlib.asynccontextmanager
async def running(*jobs):
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@contextlib.asynccontextmanager
async def agent_of(root, folder):
    store = Store(folder / "agent.db")
    outbox = Outbox(store, TOPICS)
    hardware = dataclasses.replace(real_hardware(root.path, Config().agent), vendors={})
    sampler = Sampler("a", hardware, Config(), store, outbox)
    service = AgentService(
        sampler, Lease(sampler.view), Pinger(hardware.launcher, sampler.view), None, None, None
    )
    async with running(outbox.persist()):
        yield sampler, service
    await outbox.close()


def fault_of(sampler):
    sampler.watch.log_line(xid(79), now(), 0)
    return sampler.watch.ledger.faults[0].id


class Wire:
    """A connection to a broker that passes each message to the monitor."""

    def __init__(self, monitor, saves):
        self.monitor, self.saves, self.count = monitor, saves, 0

    def has_saved(self, _):
        return self.saves

    async def publish(self, topic, payload, qos):
        self.count += 1
        self.monitor._inbox._receive(topic, payload, False)


async def recorded(monitor):
    query = "SELECT json FROM records WHERE kind = 'action' ORDER BY unix_s, rowid"
    return [
        json.loads(text) for (text,) in await monitor.history.read(lambda db: db.execute(query).fetchall())
    ]


@pytest.fixture
async def monitor(tmp_path):
    monitor = monitor_of(tmp_path, Config(slurm=SlurmConfig(enabled=True)), FakeScheduler(["a", "b"]))
    yield monitor
    await monitor.close()


async def test_acts_on_a_node_outlive_its_agent_and_are_recorded_once(root, tmp_path, monitor):
    async with agent_of(root, tmp_path) as (sampler, service):
        own = {"node": "a", "by": "me@a"}
        fault = fault_of(sampler)
        await service.AckFault(pb.AckFaultRequest(**own, fault_id=fault, note="t7", duration_s=60), Call())
        await service.SetMaintenance(pb.SetMaintenanceRequest(**own, reason="reseat", duration_s=60), Call())
        await service.ClearFault(pb.ClearFaultRequest(**own, fault_id=fault, note="reseated"), Call(PERSON))
        for _ in range(2):
            await service.SetMaintenance(
                pb.SetMaintenanceRequest(**own, reason="done"), Call("role:operator")
            )
        with pytest.raises(Aborted, match="no fault"):
            await service.ClearFault(pb.ClearFaultRequest(**own, fault_id=fault), Call())
        assert len(Store(tmp_path / "agent.db").facts("acts/", Act)) == 4
    for saves in (False, True):
        async with agent_of(root, tmp_path) as (sampler, _):
            wire = Wire(monitor, saves)
            async with running(sampler.acts.deliver(wire, TOPICS.node("a", "acts"), False)):
                await eventually(lambda wire=wire: wire.count == 4)
    assert Store(tmp_path / "agent.db").facts("acts/", Act) == []
    assert [(a["kind"], a["by"], a["by_source"], a["why"], a["code"]) for a in await recorded(monitor)] == [
        ("ack", "me@a", "declared", "t7", "xid-79"),
        ("maintenance-start", "me@a", "declared", "reseat", None),
        ("clear", "op1", "certificate", "reseated", "xid-79"),
        ("maintenance-end", "me@a", "declared", "done", None),
    ]


async def test_an_expiry_is_dated_when_the_time_ran_out(root, tmp_path):
    async with agent_of(root, tmp_path) as (sampler, _):
        await sampler.start_maintenance(Notice("me", "reseat", 1000.0))
    async with agent_of(root, tmp_path) as (sampler, _), running(sampler.run()):
        await eventually(lambda: sampler.acts.pending)
        assert [(act.record.kind, act.unix_s) for act in sampler.acts.pending] == [
            ("maintenance-expiry", 1000)
        ]


@pytest.mark.parametrize(
    ("subject", "count"),
    [("role:monitor", 0), ("role:monitor:2", 0), (None, 0), (PERSON, 1), ("role:operator", 1)],
)
async def test_only_the_monitor_can_pass_on_an_ack_without_a_second_act(root, tmp_path, subject, count):
    async with agent_of(root, tmp_path) as (sampler, service):
        request = pb.AckFaultRequest(
            node="a", fault_id=fault_of(sampler), by="x", duration_s=9, is_handover=True
        )
        await service.AckFault(request, Call(subject))
        assert len(sampler.acts.pending) == count and sampler.watch.ledger.faults[0].ack


@pytest.mark.parametrize(
    ("subject", "claimed", "verified"),
    [
        (PERSON, False, True),
        ("role:operator", True, False),
        ("role:monitor", True, True),
        ("role:monitor", False, False),
    ],
)
async def test_an_ack_is_verified_by_a_persons_certificate_or_the_monitors_word(
    root, tmp_path, subject, claimed, verified
):
    async with agent_of(root, tmp_path) as (sampler, service):
        request = pb.AckFaultRequest(
            node="a", fault_id=fault_of(sampler), by="x", duration_s=9, is_handover=True, verified=claimed
        )
        await service.AckFault(request, Call(subject))
        assert read_notice(notice_message(sampler.watch.ledger.faults[0].ack)).verified is verified


async def test_an_act_that_the_monitor_acknowledged_outlives_a_history_that_cannot_be_written(tmp_path):
    tries = []

    async def saved():
        tries.append(await HistoryDb.saved(first.history))
        first.acts.queue.news.set()
        return tries[-1]

    def refuse():
        raise sqlite3.OperationalError("disk is full")

    first = monitor_of(tmp_path)
    first.history._database.writable = refuse
    first.history.saved = saved
    first.evaluator.set_state(fleet_rules.SLURM_DOWN, "slurm", "no answer")
    code = fleet_rules.SLURM_DOWN.code
    request = monitor_pb2.AckFindingRequest(node="_fleet", fault=code, by="forged", note="t7", duration_s=60)
    async with running(first.outbox.persist(), first.history.persist(), first.acts.run()):
        await first.service.AckFinding(request, Call(f"{PERSON}:2"))
        assert len(Store(tmp_path / "monitor.db").facts("acts/", Act)) == 1
        await eventually(lambda: len(tries) >= 2)
    await first.close()
    second = monitor_of(tmp_path)
    async with running(second.outbox.persist(), second.history.persist(), second.acts.run()):
        await eventually(lambda: not second.acts.queue.pending)
    assert [(a["what"], a["by"]) for a in await recorded(second)] == [(f"acked {code} on slurm: t7", "op1")]
    await second.close()


async def test_a_node_reports_only_its_own_acts_and_only_as_text(monitor):
    own = acts.new(ActKind.RETIRE, "a", "retired", acts.MONITOR, time.time() - 9)
    monitor.acts.record(own)
    forged = acts.new(
        ActKind.CLEAR, "b", "x\x1b[2J", Actor("op1", "root"), time.time() + 9999, identity=own.id
    )
    for payload in (
        acts.payload(forged, False),
        b"{}",
        b"\xff",
        b'{"id":"1","time":"0001-01-01T00:00:00+09:00"}',
    ):
        monitor._inbox._receive(TOPICS.node("a", "acts"), payload, False)
    first, second = await recorded(monitor)
    assert (first["what"], second["node"], second["by_source"]) == ("retired", "a", "declared")
    assert "\x1b" not in second["what"] and second["time"] < forged.record.time
    assert monitor._fleet.dropped["malformed"] == 3


async def test_what_a_person_does_in_the_scheduler_is_recorded_once_across_restarts(tmp_path):
    scheduler = FakeScheduler(["a"])
    hour_ago_s = int(time.time()) - 3600
    by_hand = drained("ticket 7", hour_ago_s)._replace(reason_user="op1")
    lives = [
        [IDLE, slurm_text.node_state("down*", "Not responding"), IDLE, by_hand, by_hand],
        [
            by_hand,
            by_hand._replace(reason="ticket 7 : Not responding"),
            drained("ticket 77"),
            IDLE,
            drained("x"),
        ],
        [IDLE],
    ]
    for states in lives:
        monitor = monitor_of(tmp_path, Config(slurm=SlurmConfig(enabled=True)), scheduler)
        for scheduler.state["a"] in states:
            await monitor.drainer.poll()
        found = await recorded(monitor)
        await monitor.close()
    assert [each["what"] for each in found] == [
        "drained in Fake: ticket 7",
        "changed the reason in Fake: ticket 77",
        "returned to service in Fake",
        "drained in Fake: x",
        "returned to service in Fake before this time, while the monitor was not watching",
    ]
    assert (found[0]["by"], found[0]["by_source"]) == ("op1", "scheduler")
    assert found[0]["time"] == acts.timestamp(hour_ago_s)


@pytest.mark.parametrize("is_seen_first", [True, False])
async def test_a_hooks_drain_is_one_act_whoever_tells_of_it_first(root, tmp_path, monitor, is_seen_first):
    drained_s = int(time.time())
    request = pb.RecordDrainRequest(
        node="a",
        hook="the prolog",
        reason="railwatch: xid-79",
        drained_unix_s=drained_s,
        undone_because="limit",
    )
    async with agent_of(root, tmp_path) as (sampler, service):
        with pytest.raises(Aborted, match="own hooks"):
            await service.RecordDrain(request, Call(PERSON))
        request.fault_id = fault_of(sampler)
        await service.RecordDrain(request, Call())

    def see():
        for state in (drained(request.reason, drained_s), IDLE):
            monitor.acts.follow_scheduler({"a": state}, "Fake", True)

    def hear():
        for act in sampler.acts.pending:
            monitor.acts.receive("a", acts.payload(act, False))

    for step in (see, hear) if is_seen_first else (hear, see):
        step()
    assert [(a["what"], a["by"], a["code"]) for a in await recorded(monitor)] == [
        ("drained: xid-79", "the prolog", "xid-79"),
        ("undrained: limit", "the prolog", None),
    ]


async def test_the_monitors_own_drain_and_return_are_not_seen_again_as_someone_elses(monitor):
    drain = drain_acts.drained("a", "railwatch: xid-79", xid_fault("a"), acts.MONITOR, time.time())
    monitor.acts.record_own("a", drain, "railwatch: xid-79")
    monitor.acts.follow_scheduler({"a": drained("railwatch: xid-79", 5)}, "Fake", True)
    monitor.acts.record_own("a", replace(drain, id="return"))
    monitor.acts.follow_scheduler({"a": IDLE}, "Fake", True)
    assert [each["by"] for each in await recorded(monitor)] == ["the monitor"] * 2


async def test_an_earlier_versions_names_are_declared_unless_they_are_the_monitors(tmp_path):
    path = released.restore("monitor/history-1.sql", tmp_path / "history.db")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM records WHERE kind = 'action'")
        for by in ("the monitor", "me@a"):
            old = json.dumps({"time": "t", "node": "a", "what": "did", "by": by})
            db.execute("INSERT INTO records VALUES ('action', ?, 'a', ?, 1, ?)", (by, time.time(), old))
    monitor = monitor_of(tmp_path)
    found = [acts.ActRecord(**each).who for each in await recorded(monitor)]
    assert found == ["the monitor", "me@a (unverified)"]
    await monitor.close()
