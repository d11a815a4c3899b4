"""The files are dumps of what the released monitor stored: a node with two faults, which then died."""

import contextlib
import json
import sqlite3
from pathlib import Path

import msgspec

from railwatch.config import Config, WebhookConfig
from railwatch_monitor import webhook_bodies
from tests.support.scheduling import monitor_of


def stored(path, query):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return [json.loads(text) for (text,) in db.execute(query)]


async def test_what_version_1_stored_opens_whole(tmp_path):
    for name in ("monitor", "history"):
        with contextlib.closing(sqlite3.connect(tmp_path / f"{name}.db")) as db:
            db.executescript((Path(__file__).parent / f"{name}-1.sql").read_text())
    events = stored(
        tmp_path / "monitor.db",
        "SELECT json_extract(value, '$.event') FROM facts WHERE name GLOB 'letter/*' ORDER BY name",
    )
    records = stored(
        tmp_path / "history.db", "SELECT json FROM records WHERE node = 'a' ORDER BY kind, unix_s DESC"
    )
    config = Config()
    config.monitor.keep_days = 36_500
    config.monitor.webhooks = [WebhookConfig(url="http://127.0.0.1:9", kind="alertmanager")]
    monitor = monitor_of(tmp_path, config)

    assert monitor.evaluator.evaluate(None) == []
    (incident,) = monitor.evaluator.events()
    assert [fault.code for fault in incident.faults] == ["xid-79", "xid-92", "node-lost"]
    assert (incident.drain, incident.severities) == (True, ["critical"])
    assert [fault.code for fault in monitor.evaluator.known.faults("a")] == ["xid-92", "xid-79"]
    *_, unsent = monitor._notifier.queues.values()
    sent = [json.loads(notification.event.payload()) for notification in unsent.values()]
    assert [each.pop("severities") for each in sent] == [["warning"], *[["warning", "critical"]] * 2]
    assert sent == events
    alerts = webhook_bodies.body(
        "alertmanager", [notification.event for notification in unsent.values()], 2e9
    )
    assert [(each["labels"]["severity"], each["endsAt"] > "2033-05-19") for each in alerts] == [
        ("warning", False),
        ("critical", True),
    ]
    history = await monitor.history.query(["a"], 1e9)
    assert {fault.code for fault in history.faults} == {"xid-79", "xid-92", "node-lost"}
    assert msgspec.to_builtins([*history.faults, *history.incidents]) == records
    await monitor.history.close()
    await monitor.outbox.close()
