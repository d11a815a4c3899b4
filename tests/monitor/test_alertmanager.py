"""What the monitor posts, as real Alertmanager takes it when the two clocks differ."""

import time

import pytest
from msgspec.structs import replace

from railwatch.devices import ports
from railwatch.wire.faults import timestamp
from railwatch_monitor import http_post, webhook_bodies
from tests.support.alertmanager import Alertmanager
from tests.support.incidents import Timeline, fault
from tests.support.waiting import eventually


def events(*steps):
    timeline, found = Timeline(), []
    for faults in steps:
        timeline.passes(1, faults)
        found += timeline.events
    return found


@pytest.mark.parametrize("ahead_s", [-20, 20])
async def test_it_resolves_and_sees_only_real_severities(cluster, webhook, ahead_s):
    alertmanager = Alertmanager(cluster, webhook)
    since = timestamp(time.time() + ahead_s - 120)

    async def send(*batch):
        body = webhook_bodies.body(
            "alertmanager", [replace(each, since=since) for each in batch], time.time() + ahead_s
        )
        await http_post.post(f"{alertmanager.url}/api/v2/alerts", body, {})

    warning = events([fault("n0", ports.SLOW)], [])
    worsening = events([fault("n1", ports.SLOW)], [fault("n1")], [])
    await send(warning[0], worsening[0])
    await eventually(lambda: alertmanager.pages("n0") and alertmanager.pages("n1"))
    await send(warning[0], worsening[1])
    assert alertmanager.firing() == [("n0", "warning"), ("n1", "critical")]
    await eventually(lambda: ("firing", "critical") in alertmanager.pages("n1"))
    await send(warning[1], worsening[2])
    assert alertmanager.firing() == []
    await eventually(lambda: ("resolved", "critical") in alertmanager.pages("n1"))
    await eventually(lambda: len(alertmanager.pages("n0")) > 1)
    assert alertmanager.pages("n0") == [("firing", "warning"), ("resolved", "warning")]


def test_a_batch_still_ends_a_critical_incident_that_a_warning_has_followed():
    batch = events([fault("n0")], [], [fault("n0", ports.SLOW)])[1:]
    alerts = webhook_bodies.body("alertmanager", batch, 1000)
    assert {(a["labels"]["severity"], a["endsAt"] > timestamp(1000)) for a in alerts} == {
        ("critical", False),
        ("warning", True),
    }
