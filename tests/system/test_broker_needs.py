"""`railwatch doctor` against brokers that lack something."""

import pytest

from railwatch import config
from railwatch.bus.connection import Broker
from railwatch.config import BrokerConfig, Config
from railwatch.fleet.fleet import Fleet
from railwatch.identity import mosquitto
from railwatch.wire.topics import BROKER_TEST, Topics
from railwatch_tui.commands import init
from railwatch_tui.setup import broker_trials
from tests.support import brokers
from tests.support.cluster import ROOT_TOPIC
from tests.support.scheduling import monitor_of
from tests.support.waiting import until

TRIALS = {"subscribe", "retained", "wills", "sessions"}


async def graded(settings, role=""):
    grades = {"ok": set(), "warning": set(), "problem": set()}
    async for remark in broker_trials.examine(settings, role):
        grades[remark.grade].add(remark.about)
    return grades


def anonymous(cluster):
    return Config(broker=BrokerConfig(url=cluster.url))


async def test_the_broker_from_init_passes_within_its_acl_and_keeps_nothing(cluster):
    site = cluster.folder / "site"
    init.run(Config(), None, "n1", f"127.0.0.1:{cluster.port}", site, False)
    settings = (
        (site / "broker/mosquitto.conf").read_text().replace(mosquitto.INSTALLED_AT, str(site / "broker"))
    )
    cluster.broker(settings.replace(f"listener {cluster.port}", f"listener {cluster.port} 127.0.0.1"))
    grades = await graded(config.load(site / "operator/railwatch.toml"), "role:operator")
    assert grades == {"ok": {"broker", "acl", *TRIALS}, "warning": set(), "problem": set()}
    late = cluster.subscriber(tls=site / "operator")
    late.publish("runs/marker", b"")
    assert [message.topic for message in until(lambda: late.messages)] == [f"{ROOT_TOPIC}runs/marker"]


async def test_a_broker_without_retained_messages_is_a_problem(cluster):
    cluster.broker(f"listener {cluster.port} 127.0.0.1\nallow_anonymous true\nretain_available false\n")
    assert (await graded(anonymous(cluster)))["problem"] == {"retained", "wills"}


@pytest.mark.hosts
@pytest.mark.waits
async def test_a_broker_that_keeps_no_session_is_a_problem(cluster, monkeypatch):
    """Mosquitto cannot be set to forget one at once, so here every client asks it to."""
    cluster.broker()
    connect = Broker.connect
    monkeypatch.setattr(Broker, "connect", lambda *arguments: connect(*arguments[:-1], lasting=False))
    assert (await graded(anonymous(cluster)))["problem"] == {"sessions"}


def test_a_refused_subscription_is_a_problem_and_not_the_end_of_the_report(cluster):
    brokers.allowing_subscriptions_to(cluster, f"{ROOT_TOPIC}runs/#")
    status, report = cluster.json("doctor")
    assert (status, [each["about"] for each in report["remarks"] if each["grade"] == "problem"]) == (
        1,
        ["subscribe"],
    )


async def test_the_test_is_no_run_to_a_viewer_or_the_monitor(tmp_path):
    fleet, monitor = Fleet(Topics("default")), monitor_of(tmp_path)
    for identity in (f"{BROKER_TEST}1.rack1", "real"):
        fleet.receive(fleet.topics.run(identity), b"\x08\x01", False, 0.0)
        monitor._inbox._receive(fleet.topics.run(identity), b"\x08\x01", False)
    assert [run.id for run in fleet.snapshot(0, 0).runs] == ["real"]
    assert [run.id for run in (await monitor.history.query([], 60)).runs] == ["real"]
    await monitor.history.close()
