import logging

import pytest

from railwatch.config import Config, WebhookConfig
from railwatch_monitor import fleet_log
from tests.support.incidents import event_of, fault
from tests.support.scheduling import monitor_of


@pytest.fixture(autouse=True)
def at_info(caplog):
    caplog.set_level(logging.INFO, "railwatch_monitor")


def test_ten_thousand_nodes_take_one_short_line_for_each_change(caplog):
    names = {f"rack{number}-gpu" for number in range(10_000)}
    nodes = fleet_log.NodeLog(set(), set())
    for seen, lost in ((names, set()), (names, set()), (names, names), (names - {"rack1-gpu"}, set())):
        nodes.follow(seen, lost)
    assert [line.partition(":")[0] for line in caplog.messages] == [
        "10,000 nodes seen for the first time",
        "10,000 nodes lost",
        "9,999 nodes reporting again",
    ]
    assert max(map(len, caplog.messages)) < 300


def test_a_storm_of_incidents_is_counted(caplog):
    fleet_log.log_incidents([event_of(fault("n0"))] * 10_000)
    assert caplog.messages[0].endswith(" raised (critical, xid-79): n0/gpu0: Xid 79")
    assert caplog.messages[20:] == ["and 9,980 more incident events: see `railwatch history`"]


async def test_the_config_is_logged_without_its_secrets(tmp_path, caplog):
    config = Config()
    config.broker.username = "monitor"
    config.broker.password = "s3cret"
    config.monitor.heartbeat_url = "http://127.0.0.1:9/s3cret"
    config.monitor.webhooks = [WebhookConfig(url="http://127.0.0.1:9/s3cret?key=s3cret", kind="slack")]
    monitor = monitor_of(tmp_path, config)
    monitor.log_config()
    await monitor.close()
    assert "slack at 127.0.0.1" in caplog.text and "s3cret" not in caplog.text
