"""What `railwatch init` writes, on real Mosquitto with TLS."""

import stat
import subprocess
import sys

import grpc
import pytest

from railwatch.identity import certificates
from railwatch.identity.mosquitto import INSTALLED_AT
from railwatch.v1 import control_pb2, control_pb2_grpc, node_pb2
from railwatch_tui.setup import doctor
from tests.support import needs
from tests.support.cluster import ROOT_TOPIC
from tests.support.roots import xid
from tests.support.waiting import until


def init(cluster, nodes, folder="site"):
    done = cluster.railwatch(
        "init", "--nodes", nodes, "--broker-host", f"127.0.0.1:{cluster.port}", "--dir", folder
    )
    assert done.returncode == 0, done.stderr
    return cluster.folder / folder


@pytest.fixture
def site(cluster):
    site = init(cluster, "n[1-2]")
    settings = (site / "broker/mosquitto.conf").read_text().replace(INSTALLED_AT, str(site / "broker"))
    cluster.broker(settings.replace(f"listener {cluster.port}", f"listener {cluster.port} 127.0.0.1"))
    return site


def start_agent(cluster, site, node, extra=""):
    config = site / "nodes" / node / "railwatch.toml"
    config.write_text(f'{config.read_text()}listen = "127.0.0.1:0"\n{extra}')
    return cluster.agent(node, config=config)


def test_running_init_again_adds_nodes_and_changes_nothing_else(cluster):
    site = init(cluster, "n1")
    before = {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}
    monitor = site / "monitor/railwatch.toml"
    monitor.write_text(f"# ours\n{before.pop(monitor).decode()}")
    init(cluster, "n2")
    assert monitor.read_text().startswith('nodes = "n[1-2]"\n# ours\n')
    assert {path: path.read_bytes() for path in before} == before
    assert {stat.S_IMODE(key.stat().st_mode) for key in site.rglob("*.key")} == {0o600}
    assert (site / "nodes/n2/tls.crt").exists()
    other = cluster.railwatch("init", "--nodes", "n3", "--broker-host", "127.0.0.2", "--dir", "site")
    assert (other.returncode, "is for the cluster 'default'" in other.stderr) == (2, True)


def test_an_agent_refuses_another_nodes_certificate(cluster):
    config = init(cluster, "n1") / "nodes/n1/railwatch.toml"
    assert cluster.agent("n7", config=config).wait(20) == 2
    assert "not the certificate of n7" in cluster.log("n7")


def test_only_an_operator_commands_an_agent(cluster, site):
    bus = cluster.subscriber(tls=site / "viewer")
    cluster.root("n1").log(xid(48))
    start_agent(cluster, site, "n1")
    fault = bus.alert(code="xid-48")
    address = node_pb2.Inventory.FromString(
        until(lambda: bus.on("nodes/n1/inventory"))[0].payload
    ).grpc_address
    stranger = init(cluster, "n1", "elsewhere") / "operator"

    def clear_as(folder, expecting="n1"):
        key, cert = ((folder / name).read_bytes() if folder else None for name in ("tls.key", "tls.crt"))
        tls = grpc.ssl_channel_credentials((site / "ca/ca.crt").read_bytes(), key, cert)
        with grpc.secure_channel(address, tls, [("grpc.ssl_target_name_override", expecting)]) as channel:
            request = control_pb2.ClearFaultRequest(node="n1", fault_id=fault["id"])
            return (
                control_pb2_grpc.AgentServiceStub(channel).ClearFault.future(request, timeout=10).code().name
            )

    assert [clear_as(site / "viewer"), clear_as(site / "nodes/n2")] == ["PERMISSION_DENIED"] * 2
    assert [clear_as(None), clear_as(stranger), clear_as(site / "operator", expecting="n2")] == [
        "UNAVAILABLE"
    ] * 3
    assert not bus.alerts(event="cleared")
    assert (
        cluster.railwatch(
            "faults", "clear", "n1", fault["id"], "--config", site / "operator/railwatch.toml"
        ).returncode
        == 0
    )
    bus.alert(event="cleared")


def test_no_one_speaks_for_another(cluster, site):
    bus = cluster.subscriber(tls=site / "operator")
    node, viewer = (cluster.subscriber(tls=site / folder) for folder in ("nodes/n1", "viewer"))
    for topic in (
        "nodes/n2/status",
        "alerts/critical/n2",
        "roster",
        "runs/x",
        "alerts/critical/role:viewer",
        "nodes/role:viewer/status",
    ):
        node.publish(topic, b"forged")
        viewer.publish(topic, b"forged")
    node.publish("alerts/critical/n1", b"own")
    until(lambda: bus.messages)
    assert [(message.topic, message.payload) for message in bus.messages] == [
        (f"{ROOT_TOPIC}alerts/critical/n1", b"own")
    ]
    assert node.messages == []


def test_a_collective_runs_over_mutual_tls(cluster, site):
    bus = cluster.subscriber(tls=site / "viewer")
    for node in ("n1", "n2"):
        start_agent(cluster, site, node, f'torch_python = "{needs.torch_python()}"')
    config = site / "monitor/railwatch.toml"
    config.write_text(config.read_text().replace(':7445"', ':0"\nlisten = "127.0.0.1:0"'))
    cluster.monitor("--config", config)
    until(lambda: bus.are_ready("n1", "n2") and bus.on("roster"))
    status, report = cluster.json(
        "probe", "collective", "n[1-2]", "--size", "1M", "--config", site / "operator/railwatch.toml"
    )
    assert (status, len(report["measurements"])) == (0, 2)
    assert bus.on(f"runs/{report['id']}")


def test_each_way_of_failing_to_log_in_is_told_apart(cluster, site):
    other, at = init(cluster, "n1", "elsewhere"), f"127.0.0.1:{cluster.port}"

    def failure(scheme, **tls):
        config = cluster.config(
            "try", broker={"url": f"{scheme}://{at}"}, tls={k: str(v) for k, v in tls.items()}
        )
        done = cluster.railwatch("status", "--config", config)
        assert done.returncode == 2 and done.stderr.count("\n") == 1
        return done.stderr

    assert "need mqtts://" in failure("mqtt")
    assert "not trusted" in failure("mqtts", ca=other / "ca/ca.crt")
    assert "tls.cert is valid and not revoked" in failure("mqtts", ca=site / "ca/ca.crt")


def test_a_password(cluster):
    passwords = cluster.folder / "passwords"
    subprocess.run(
        [needs.program("mosquitto_passwd"), "-c", "-b", passwords, "me", "s3cret pass"], check=True
    )
    cluster.broker(f"listener {cluster.port} 127.0.0.1\npassword_file {passwords}\n")
    (cluster.folder / "secret").write_bytes(b"s3cret pass\r\n")
    right = cluster.config("right", broker={"url": cluster.url, "username": "me", "password_file": "secret"})
    wrong = cluster.config("wrong", broker={"url": cluster.url, "username": "me", "password": "guess"})
    cluster.agent("n", config=right)
    until(lambda: "connected to" in cluster.log("n"))
    assert cluster.json("status", "n", "--config", right)[1]["nodes"][0]["contact"] == "live"
    refused = cluster.railwatch("status", "--config", wrong)
    assert "refused the login" in refused.stderr and "guess" not in refused.stderr


@pytest.mark.hosts
@pytest.mark.waits
def test_doctor_names_each_mistake_and_init_renews(cluster, site, monkeypatch):
    def remarks(role, *more):
        status, report = cluster.json("doctor", *more, "--config", site / role / "railwatch.toml")
        found = {
            (r["grade"], r["about"], *r["nodes"]): r["text"] for r in report["remarks"] if r["grade"] != "ok"
        }
        return status, found

    (site / "nodes/n1/tls.crt").unlink()
    monkeypatch.setattr(certificates, "_MEMBER_DAYS", 30)
    certificates.Authority(site / "ca", "default").issue(site / "nodes/n1", "n1", "n1")
    start_agent(cluster, site, "n1", f'torch_python = "{sys.executable}"')
    until(lambda: "connected to" in cluster.log("n1") and "node health: healthy" in cluster.log("n1"))
    status, found = remarks("operator", "--nodes", "n[1-2]")
    assert (status, found.keys()) == (
        1,
        {
            ("problem", "monitor"),
            ("problem", "reporting", "n2"),
            ("warning", "certificate", "n1"),
            ("warning", "workers", "n1"),
        },
    )
    assert "No module named 'torch'" in found["warning", "workers", "n1"]
    assert remarks("nodes/n2")[1].keys() == {("problem", "agent")}

    key = (site / "nodes/n1/tls.key").read_bytes()
    init(cluster, "n1")
    assert (site / "nodes/n1/tls.key").read_bytes() == key
    assert remarks("nodes/n1", "--state-dir", "n1") == (
        0,
        {("warning", "workers", "n1"): found["warning", "workers", "n1"]},
    )
    config = site / "operator/railwatch.toml"
    config.write_text(f'cluster = "other"\n{config.read_text()}')
    assert "may not read or write" in remarks("operator", "--nodes", "n1")[1]["problem", "acl"]


def test_doctor_sees_a_broker_with_no_acl_and_a_wrong_clock(cluster):
    site = init(cluster, "n1")
    settings = (site / "broker/mosquitto.conf").read_text().replace(INSTALLED_AT, str(site / "broker"))
    settings = settings.replace(f"listener {cluster.port}", f"listener {cluster.port} 127.0.0.1")
    cluster.broker(settings.replace("acl_file", "# acl_file"))
    done = cluster.railwatch("doctor", "--config", site / "nodes/n1/railwatch.toml")
    assert done.returncode == 1 and "one node could impersonate another" in done.stdout
    assert doctor.of_clock(-3601)[:3] == (
        "problem",
        "clock",
        "the node's clock is 3,600 s behind this host's; the limit is 2 s",
    )


def test_init_makes_no_second_authority(cluster):
    options = ("--broker-host", "127.0.0.1", "--dir", "site")
    cluster.railwatch("init", "--nodes", "a", *options)
    (cluster.folder / "site/ca").rename(cluster.folder / "safe")
    assert "restore the original ca/" in cluster.railwatch("init", "--nodes", "b", *options).stderr
    assert not (cluster.folder / "site/ca").exists() and not (cluster.folder / "site/nodes/b").exists()
