"""The files are dumps of what the released monitor stored: a node with two faults, which then died."""

import contextlib
import sqlite3
from pathlib import Path

from railwatch.config import Config, WebhookConfig
from railwatch_monitor import webhook_bodies
from tests.support.scheduling import monitor_of


async def test_what_version_1_stored_opens_whole(tmp_path):
    for name in ("monitor", "history"):
        with contextlib.closing(sqlite3.connect(tmp_path / f"{name}.db")) as db:
            db.executescript((Path(__file__).parent / f"{name}-1.sql").read_text())
    config = Config()
    config.monitor.keep_days = 36_500
    config.monitor.webhooks = [WebhookConfig(url="http://127.0.0.1:9", kind="alertmanager")]
    monitor = monitor_of(tmp_path, config)

    assert monitor.evaluator.judge(None) == []
    (incident,) = monitor.evaluator.events()
    assert [fault["code"] for fault in incident["faults"]] == ["xid-79", "xid-92", "node-lost"]
    assert (incident["drain"], incident["severities"]) == (True, ["critical"])
    assert [fault.code for fault in monitor.evaluator.known.faults("a")] == ["xid-92", "xid-79"]
    *_, unsent = monitor._notifier.queues.values()
    alerts = webhook_bodies.body(
        "alertmanager", [notification.event for notification in unsent.values()], 2e9
    )
    assert [(each["labels"]["severity"], each["endsAt"] > "2033-05-19") for each in alerts] == [
        ("warning", False),
        ("critical", True),
    ]
    history = await monitor.history.tell(["a"], 1e9)
    assert {fault["code"] for fault in history["faults"]} == {"xid-79", "xid-92", "node-lost"}
    await monitor.history.close()
    await monitor.outbox.close()
