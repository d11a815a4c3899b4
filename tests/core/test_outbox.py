import asyncio
import json
import random
import sqlite3

import pytest

from railwatch.bus import outbox as outbox_module
from railwatch.bus.outbox import Outbox
from railwatch.bus.reconnect import delay_s
from railwatch.config import MAX_RECONNECT_DELAY_S
from railwatch.devices import ports
from railwatch.faults.rules import Finding, Subject
from railwatch.runtime.store import Store
from tests.support.nodes import TOPICS
from tests.support.waiting import eventually


class Wire:
    def __init__(self, before_publish=lambda alert: None):
        self.alerts, self._before_publish, self.saves = [], before_publish, True

    def has_saved(self, acknowledged_s):
        return self.saves

    async def publish(self, topic, payload, qos):
        self._before_publish(json.loads(payload))
        self.alerts.append(json.loads(payload))


@pytest.fixture
async def start():
    tasks = []
    yield lambda job: tasks.append(asyncio.create_task(job)) or tasks[-1]
    for task in tasks:
        task.cancel()


def set_port(outbox, name, down):
    outbox.ledger.reconcile("n", Subject(name, name), "link", [Finding(ports.PORT_DOWN, "e")] * down, 1.0)
    outbox.notice_changes()


async def test_an_alert_is_on_disk_before_it_is_published_and_leaves_it_only_afterwards(tmp_path, start):
    outbox, disk = Outbox(Store(tmp_path / "db"), TOPICS), Store(tmp_path / "db")
    on_disk = []
    wire = Wire(lambda alert: on_disk.append(alert["event_id"] in [event.id for event in disk.outbox()]))
    set_port(outbox, "a", True)
    start(outbox.deliver(wire))
    start(outbox.persist())
    await eventually(lambda: wire.alerts and not disk.outbox())
    assert (on_disk, len(disk.entries())) == ([True], 1)


async def test_a_new_connection_repeats_what_a_dying_broker_may_have_lost(tmp_path, start):
    outbox, first, second = Outbox(Store(tmp_path / "db"), TOPICS), Wire(), Wire()
    start(outbox.persist())
    first.saves = False
    delivering = start(outbox.deliver(first))
    for name, down in (("a", True), ("b", True), ("b", False)):
        set_port(outbox, name, down)
    await eventually(lambda: len(first.alerts) == 3)
    delivering.cancel()
    start(outbox.deliver(second))
    await eventually(lambda: len(second.alerts) == 3)
    assert second.alerts == first.alerts


async def test_so_does_an_agent_that_died_with_that_broker(tmp_path, start):
    outbox, first, second = Outbox(Store(tmp_path / "db"), TOPICS), Wire(), Wire()
    first.saves = False
    start(outbox.persist())
    start(outbox.deliver(first))
    for down in (True, False):
        set_port(outbox, "a", down)
    await eventually(lambda: len(first.alerts) == 2)
    await outbox.saved()
    start(Outbox(Store(tmp_path / "db"), TOPICS).deliver(second))
    await eventually(lambda: second.alerts == first.alerts)


async def test_a_full_disk_stops_no_alert_is_reported_and_is_caught_up_on(tmp_path, start, monkeypatch):
    def full(batch):
        raise sqlite3.OperationalError("database or disk is full")

    store, wire = Store(tmp_path / "db"), Wire()
    outbox = Outbox(store, TOPICS)
    monkeypatch.setattr(store, "write", full)
    start(outbox.persist())
    start(outbox.deliver(wire))
    set_port(outbox, "a", True)
    await eventually(lambda: wire.alerts)
    assert outbox.notices == ["alerts are not being saved to disk: database or disk is full"]
    monkeypatch.undo()
    await eventually(lambda: not outbox.notices)
    assert (len(store.entries()), store.outbox()) == (1, [])


async def test_the_bound_drops_the_oldest_and_counts_them(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox_module, "MAX_EVENTS", 2)
    outbox = Outbox(Store(tmp_path / "db"), TOPICS)
    for name in "abcde":
        set_port(outbox, name, True)
    await outbox.close()
    assert outbox.notices == ["3 alerts were dropped: the queue for the broker holds only 2"]


def test_back_off_is_jittered_grows_and_is_capped():
    uniform = random.Random(1).uniform
    first, late = ([delay_s(failures, uniform) for _ in range(200)] for failures in (0, 10**6))
    assert max(first) - min(first) > 1.5
    assert max(first) < 0.9 * MAX_RECONNECT_DELAY_S < max(late) <= MAX_RECONNECT_DELAY_S
