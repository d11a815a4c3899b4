"""`railwatch alerts` may feed a pager, so it prints whatever has the keys that its line needs."""

import contextlib
import json

import pytest

from railwatch.config import Config
from railwatch.faults.model import Change, Event
from railwatch.wire.faults import alert_payload
from railwatch_tui.commands import alerts
from tests.support.incidents import event_of, fault

ALERT = json.loads(alert_payload(Event("e", Change.RAISED, fault("a"), (), 7)))
INCIDENT = json.loads(event_of(fault("n0")).payload())


@pytest.fixture
def printed(monkeypatch, capsys):
    """Gives what the command prints for one message, on stdout and on stderr."""

    def follow(document, *, incidents=False, as_json=False):
        class OneMessage:
            address = "the broker"

            def __init__(self, config):
                pass

            @contextlib.asynccontextmanager
            async def connect(self, client_id, receive, **options):
                receive("alerts/critical/a", json.dumps(document).encode(), False)
                yield self

            async def subscribe(self, topics, qos):
                pass

            async def run(self):
                pass

        monkeypatch.setattr(alerts, "Broker", OneMessage)
        alerts.run(Config(), incidents, as_json)
        return capsys.readouterr()

    return follow


@pytest.mark.parametrize(
    "change",
    [
        {"action": "power-cycle"},
        {"clearing": "firmware-update"},
        {"state": "escalated"},
        {"severity": "emergency"},
        {"count": 1.0},
        {"next_step": None},
    ],
)
def test_an_alert_with_a_value_from_a_newer_agent_is_printed(printed, change):
    assert "a/gpu0  Xid 79  DRAIN" in printed(ALERT | change).out
    assert json.loads(printed(ALERT | change, as_json=True).out) == ALERT | change


@pytest.mark.parametrize(
    "change",
    [
        {"faults": [INCIDENT["faults"][0] | {"action": "power-cycle"}]},
        {"kind": "rack"},
        {"event": "escalated"},
        {"severities": ["critical", "emergency"]},
    ],
)
def test_an_incident_with_a_value_from_a_newer_monitor_is_printed(printed, change):
    assert "CRITICAL n0/gpu0: Xid 79." in printed(INCIDENT | change, incidents=True).out
    assert json.loads(printed(INCIDENT | change, incidents=True, as_json=True).out) == INCIDENT | change


def test_an_incident_that_has_ended_is_printed_as_resolved(printed):
    assert (
        "Resolved. The problem was: n0/gpu0" in printed(INCIDENT | {"event": "cleared"}, incidents=True).out
    )


@pytest.mark.parametrize("incidents", [False, True])
def test_a_message_that_has_no_line_is_reported(printed, incidents):
    out, err = printed({"event_id": "e"}, incidents=incidents)
    assert not out and "ignored a malformed message" in err
