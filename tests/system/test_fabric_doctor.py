"""What a monitor from `init`'s settings, and `doctor`, say of a fabric that cannot be swept."""

from pathlib import Path

import pytest

from railwatch import config
from railwatch.wire.topics import Topics
from railwatch_monitor.ib_ports import local_ports
from tests.support import ibsim
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.waits]


def test_no_infiniband_is_quiet_and_a_tool_that_breaks_is_a_warning(cluster):
    if local_ports(Path("/")):
        pytest.skip("needs a host with no InfiniBand")
    cluster.railwatch("init", "--nodes", "n1", "--broker-host", "127.0.0.1", "--dir", "site")
    assert config.load(cluster.folder / "site/monitor/railwatch.toml").monitor.fabric_poll_s == 60
    tools = cluster.folder / "tools"
    tools.mkdir()
    settings = cluster.config("monitor", monitor={"fabric_poll_s": 1})
    cluster.broker()
    cluster.monitor("--config", settings, environment={"PATH": f"{tools}:/usr/bin:/bin"})

    def install(name, script):
        (tools / "new").write_text(f"#!/bin/sh\n{script}\n")
        (tools / "new").chmod(0o755)
        (tools / "new").rename(tools / name)

    def doctor_says(words):
        remarks = cluster.json("doctor", "--config", settings)[1]["remarks"]
        return [(each["grade"], each["about"]) for each in remarks if words in each["text"]]

    assert until(lambda: doctor_says("has no InfiniBand port")) == [("ok", "fabric")]
    (tools / "fabric.txt").write_text(ibsim.two_tiers().replace("port 0 lid 0", "port 0 lid 5"))
    install("ibqueryerrors", "echo '## Summary: 6 nodes checked'")
    install("ibnetdiscover", f"cat {tools}/fabric.txt")
    assert until(lambda: doctor_says("knows 24 links, and swept")) == [("ok", "fabric")]
    install("ibnetdiscover", "exit 9")
    until(lambda: doctor_says("failed with status 9") == [("warning", "fabric")])


def test_an_acl_that_lacks_the_fabric_topic_is_a_problem(cluster):
    topics = Topics("default")
    lacking = cluster.folder / "acl"
    lacking.write_text(f"topic readwrite #\ntopic deny {topics.fabric}\n")
    cluster.broker(f"listener {cluster.port} 127.0.0.1\nallow_anonymous true\nacl_file {lacking}\n")
    tools = cluster.folder / "tools"
    tools.mkdir()
    (tools / "fabric.txt").write_text(ibsim.two_tiers())
    for name, script in (("ibnetdiscover", f"cat {tools}/fabric.txt"), ("ibqueryerrors", "true")):
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    settings = cluster.config("monitor", monitor={"fabric_poll_s": 1})
    cluster.monitor("--config", settings, environment={"PATH": f"{tools}:/usr/bin:/bin"})

    def about_the_topic():
        remarks = cluster.json("doctor", "--config", settings)[1]["remarks"]
        return [(each["grade"], each["about"]) for each in remarks if topics.fabric in each["text"]]

    assert until(about_the_topic) == [("problem", "acl")]
