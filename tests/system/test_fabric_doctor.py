"""What a monitor from `init`'s settings, and `doctor`, say of a fabric that cannot be swept."""

from pathlib import Path

import pytest

from railwatch import config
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
