"""Who did what, with real Mosquitto, TLS, an agent and the monitor."""

import shutil
import signal

import pytest

from railwatch.identity import mosquitto
from tests.support.cluster import free_port
from tests.support.roots import xid
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.waits]


def test_each_act_is_recorded_once_with_who_did_it(cluster):
    site = cluster.folder / "site"

    def run(home, *words):
        done = cluster.railwatch(*words, "--config", site / home / "railwatch.toml")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ask(*words):
        return cluster.json(*words, "--config", site / "viewer/railwatch.toml")[1]

    def start_monitor():
        starts = cluster.log("monitor").count("connected to") if (cluster.folder / "monitor").exists() else 0
        process = cluster.monitor("--config", site / "monitor/railwatch.toml")
        until(lambda: cluster.log("monitor").count("connected to") > starts, 60)
        return process

    cluster.railwatch("init", "--nodes", "n1", "--broker-host", f"127.0.0.1:{cluster.port}", "--dir", site)
    for home, table in (("nodes/n1", "[agent]\n"), ("monitor", "[monitor]\n")):
        path = site / home / "railwatch.toml"
        text = path.read_text().replace(table, f'{table}listen = "127.0.0.1:{free_port()}"\n')
        text = text.replace("fabric_poll_s = 60", "fabric_poll_s = 0")
        path.write_text("".join(line for line in text.splitlines(True) if not line.startswith("metrics")))
    settings = (
        (site / "broker/mosquitto.conf").read_text().replace(mosquitto.INSTALLED_AT, str(site / "broker"))
    )
    broker = cluster.broker(
        settings.replace(f"listener {cluster.port}", f"listener {cluster.port} 127.0.0.1")
    )
    assert cluster.railwatch("init", "--operator", "op1", "--dir", site).returncode == 0
    broker.send_signal(signal.SIGHUP)
    cluster.root("n1").log(xid(79))
    agent = cluster.agent("n1", config=site / "nodes/n1/railwatch.toml")
    monitor = start_monitor()
    until(lambda: "xid-79" in cluster.log("n1"), 60)
    run("operators/op1", "maintenance", "start", "n1", "--reason", "reseat")
    until(lambda: ask("history")["actions"], 30)

    agent.kill()
    run("operators/op1", "faults", "ack", "n1", "xid-79", "--note", "ticket 7")
    cluster.agent("n1", config=site / "nodes/n1/railwatch.toml")
    until(lambda: "acked by op1" in cluster.log("n1"), 60)

    monitor.kill()
    acks = [(each["by"], each["verified"], each["note"]) for each in ask("faults", "acks")["acks"]]
    assert acks == [("op1", True, "ticket 7")]
    row = run("viewer", "maintenance", "list").splitlines()[1].split()
    assert (*row[:2], row[-1]) == ("n1", "op1", "reseat")
    assert "(unverified)" not in row
    local = ("--state-dir", cluster.folder / "n1")
    done = cluster.railwatch("maintenance", "end", "--note", "done", *local, environment={"SUDO_USER": "op2"})
    assert done.returncode == 0, done.stderr
    start_monitor()
    past = until(lambda: (found := ask("history")["actions"]) and len(found) >= 3 and found, 30)
    assert [
        (each["kind"], each["by"].partition("@")[0], each["by_source"], each["why"]) for each in past
    ] == [
        ("maintenance-end", "op2", "declared", "done"),
        ("ack", "op1", "certificate", "ticket 7"),
        ("maintenance-start", "op1", "certificate", "reseat"),
    ]

    for words in (("slurm", "drain", "n1", "--reason=test"), ("slurm", "return", "n1")):
        done = cluster.railwatch(*words, "--config", site / "viewer/railwatch.toml")
        assert done.returncode == 2 and "needs an operator's certificate" in done.stderr
        done = cluster.railwatch(*words, "--config", site / "operators/op1/railwatch.toml")
        assert done.returncode == 2 and "no scheduler is in use" in done.stderr
    for home, refusal in (("viewer", "operator's certificate"), ("operator", "never reboots real hardware")):
        done = cluster.railwatch("simulate", "reboot", "n1", "--config", site / home / "railwatch.toml")
        assert done.returncode == 2 and refusal in done.stderr

    shutil.copytree(site / "operators/op1", site / "stolen")
    assert cluster.railwatch("revoke", "op1", "--dir", site).returncode == 0
    done = cluster.railwatch("faults", "clear", "n1", "xid-79", "--config", site / "stolen/railwatch.toml")
    assert done.returncode == 2 and "has been revoked" in done.stderr
    run("operator", "faults", "clear", "n1", "xid-79")
