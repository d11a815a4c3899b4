"""`railwatch revoke`, on real Mosquitto and real gRPC over TLS."""

import asyncio
import contextlib
import datetime
import shutil
import signal
import urllib.request

import grpc
import pytest
from cryptography import x509

from railwatch import config
from railwatch.bus.connection import Broker, BrokerError
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.identity import mosquitto
from railwatch.rpc.agent_client import errors_of
from railwatch.rpc.server import Listener, guarded, serving
from railwatch.runtime import metrics_server, revoked
from railwatch.runtime.tls import client_context, credentials
from railwatch.wire.topics import Topics
from railwatch_monitor import metrics
from railwatch_tui.commands import init, revoke
from railwatch_tui.setup import broker_trials, doctor
from tests.support.cluster import free_port
from tests.support.waiting import eventually, until

TOPICS = Topics("default")
ALERT = f"{TOPICS.root}alerts/critical/n1"


class Site:
    def __init__(self, cluster):
        self.cluster = cluster
        self.folder = cluster.folder / "site"
        self.init()

    def init(self, nodes="n[1-2]"):
        init.run(Config(), None, nodes, f"127.0.0.1:{self.cluster.port}", self.folder, False)

    def revoke(self, name):
        assert revoke.run(name, self.folder) == 0

    def config(self, home):
        return config.load(self.folder / home / "railwatch.toml")

    def steal(self, home, name="stolen"):
        shutil.copytree(self.folder / home, self.cluster.folder / name)
        return config.load(self.cluster.folder / name / "railwatch.toml")

    def forget_all_records(self):
        """As `init` wrote the folder before it could revoke."""
        shutil.rmtree(self.folder / "ca/issued")
        for path in (*self.folder.rglob("revoked.txt"), self.folder / "broker/crl.pem"):
            path.unlink()
        (self.folder / "broker/mosquitto.conf").write_text(mosquitto.config(self.cluster.port))

    def replace_key(self, home):
        for name in ("tls.key", "tls.crt"):
            (self.folder / home / name).unlink()
        self.init()

    def broker(self):
        port = self.cluster.port
        settings = (self.folder / "broker/mosquitto.conf").read_text()
        settings = settings.replace(mosquitto.INSTALLED_AT, str(self.folder / "broker"))
        return self.cluster.broker(settings.replace(f"listener {port}", f"listener {port} 127.0.0.1"))


@pytest.fixture
def site(cluster):
    return Site(cluster)


async def connects(settings):
    try:
        async with Broker(settings).connect("try"):
            return True
    except BrokerError:
        return False


@contextlib.asynccontextmanager
async def watching(settings, client="watcher"):
    received = []
    async with Broker(settings).connect(
        client, lambda _, payload, __: received.append(payload)
    ) as connection:
        await connection.subscribe([f"{TOPICS.root}#"], qos=1)
        yield received


async def publish(settings, topic, payload):
    async with Broker(settings).connect("publisher") as connection:
        await connection.publish(topic, payload, qos=1)


async def test_the_broker_refuses_every_certificate_of_the_name_and_takes_its_next(site):
    replaced = site.steal("nodes/n1", "replaced")
    site.replace_key("nodes/n1")
    stolen = site.steal("nodes/n1")
    site.revoke("n1")
    site.init()
    site.broker()
    assert [await connects(each) for each in (replaced, stolen, site.config("nodes/n2"))] == [
        False,
        False,
        True,
    ]
    fresh = site.config("nodes/n1")
    assert fresh.tls.key.read_bytes() != stolen.tls.key.read_bytes()
    async with watching(site.config("viewer")) as received:
        for topic in (TOPICS.node("n2", "status"), TOPICS.node("n1:2", "status"), TOPICS.roster):
            await publish(fresh, topic, b"forged")
        await publish(fresh, ALERT, b"own")
        assert await eventually(lambda: received) == [b"own"]


async def test_a_certificate_that_is_not_on_record_can_read_and_write_nothing(site):
    operator = site.steal("operator")
    node = site.steal("nodes/n1", "node")
    for home in ("operator", "nodes/n1"):
        site.replace_key(home)
    current = site.steal("operator", "current")
    site.forget_all_records()
    for name in ("operator", "n1"):
        site.revoke(name)
    site.init()
    site.broker()
    assert not await connects(current)
    async with watching(site.config("operator")) as received, watching(operator, "thief") as overheard:
        await publish(operator, TOPICS.run("x"), b"forged")
        await publish(node, ALERT, b"forged")
        for payload in (b"first", b"second"):
            await publish(site.config("operator"), TOPICS.run("x"), payload)
        await eventually(lambda: b"second" in received)
    assert (received, overheard) == ([b"first", b"second"], [])


async def test_a_reload_silences_an_open_connection_and_refuses_the_next(site):
    stolen = site.steal("nodes/n1")
    broker = site.broker()
    async with watching(site.config("viewer")) as received, Broker(stolen).connect("thief") as thief:
        await thief.publish(ALERT, b"before", qos=1)
        site.revoke("n1")
        broker.send_signal(signal.SIGHUP)
        await eventually(lambda: "Reloading config" in site.cluster.log("mosquitto"))
        assert not await connects(stolen)
        await thief.publish(ALERT, b"after", qos=1)
        await publish(site.config("operator"), TOPICS.run("x"), b"marker")
        await eventually(lambda: b"marker" in received)
    assert received == [b"before", b"marker"]


async def test_grpc_refuses_an_open_channel_at_once_and_takes_the_next_certificate(site, tmp_path):
    async def act(request, context):
        async with guarded(context):
            return b"done"

    def add_service(server):
        methods = {"Act": grpc.unary_unary_rpc_method_handler(act)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", methods)])

    def channel_of(settings):
        own = credentials(settings.tls)
        tls = grpc.ssl_channel_credentials(own.ca, own.key, own.cert)
        options = [("grpc.ssl_target_name_override", "n1"), ("grpc.enable_http_proxy", 0)]
        return grpc.aio.secure_channel(f"127.0.0.1:{listener.port}", tls, options)

    async def outcome(channel):
        return (await channel.unary_unary("/test/Act")(b"", timeout=20).code()).name

    async def outcome_as(home):
        async with channel_of(site.config(home)) as channel:
            return await outcome(channel)

    stolen = site.steal("operator")
    site.replace_key("operator")
    site.forget_all_records()
    node = site.config("nodes/n1")
    node.agent.listen = "127.0.0.1:0"
    listener = Listener(node, "agent", tmp_path / "control/control.sock")
    async with serving(add_service, listener), channel_of(stolen) as channel:
        assert await outcome(channel) == "OK"
        for name in ("operator", "viewer", "n2"):
            site.revoke(name)
        site.init()
        assert await outcome(channel) == "UNAUTHENTICATED"
        assert [await outcome_as(home) for home in ("operator", "monitor")] == ["OK"] * 2
        assert [await outcome_as(home) for home in ("viewer", "nodes/n2")] == ["PERMISSION_DENIED"] * 2
        with pytest.raises(RailwatchError, match="has been revoked") as refusal, errors_of("n1"):
            await channel.unary_unary("/test/Act")(b"", timeout=20)
        assert "railwatch init" in doctor.for_failed_call(refusal.value, "agent")
        assert "gRPC port" in doctor.for_failed_call(RailwatchError("has been revoked"), "agent")
        for damaged in ("role:oper", ""):
            (site.folder / "nodes/n1/revoked.txt").write_text(damaged)
            assert await outcome(channel) == "UNAUTHENTICATED"


async def test_doctor_names_revocation_when_the_broker_refuses_a_certificate(site):
    stolen = site.steal("operator")
    site.revoke("operator")
    site.broker()
    (remark,) = [each async for each in broker_trials.examine(stolen, "role:operator")]
    assert "revoked" in remark.fix and "railwatch init" in remark.fix


def test_a_node_whose_certificate_is_replaced_is_not_new(site, capsys):
    site.revoke("n2")
    site.init("n[1-3]")
    assert "with 1 new node." in capsys.readouterr().out


async def test_metrics_refuse_a_revoked_certificate(site, monkeypatch):
    def scrape():
        context = client_context(stolen.tls)
        context.check_hostname = False
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        return opener.open(f"https://{monitor.monitor.metrics}/favicon.ico", timeout=20).status

    monkeypatch.setattr(metrics_server, "is_local_host", lambda _: False)
    stolen = site.steal("viewer")
    monitor = site.config("monitor")
    monitor.monitor.metrics = f"127.0.0.1:{free_port()}"
    with metrics.serving(monitor, lambda: None):
        assert await asyncio.to_thread(scrape) == 200
        site.revoke("viewer")
        with pytest.raises(OSError):
            await asyncio.to_thread(scrape)


def test_the_crl_is_valid_for_as_long_as_any_certificate(site):
    site.revoke("n1")
    crl = x509.load_pem_x509_crl((site.folder / "broker/crl.pem").read_bytes())
    authority = x509.load_pem_x509_certificate((site.folder / "ca/ca.crt").read_bytes())
    assert crl.last_update_utc < datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=23)
    assert (len(crl), crl.next_update_utc > authority.not_valid_after_utc) == (1, True)


@pytest.mark.parametrize("own_crl", ["", "crlfile /etc/mosquitto/certs/crl.pem\n"])
def test_only_the_listener_of_the_clusters_authority_gets_its_crl(own_crl):
    other = f"listener 8884\ncafile /etc/mosquitto/certs/ca.crt\n{own_crl}"
    before = mosquitto.config(8883) + other
    after = mosquitto.config_with_crl(before)
    assert after == mosquitto.config_with_crl(mosquitto.config(8883)) + other != before
    assert (mosquitto.uses_crl(before), mosquitto.uses_crl(after)) == (False, True)


def test_a_listener_with_the_sites_own_crl_is_left_and_reported():
    other = f"listener 8884\ncafile {mosquitto.INSTALLED_AT}/ca.crt\ncrlfile /etc/ssl/crl.pem\n"
    after = mosquitto.config_with_crl(mosquitto.config(8883) + other)
    assert after.endswith(other) and not mosquitto.uses_crl(after)


def test_revoking_twice_changes_nothing_and_keeps_the_sites_own_lines(site):
    acl = site.folder / "broker/acl"
    acl.write_text(ours := acl.read_text() + "user grafana\ntopic read #")
    site.revoke("n1")
    before = {path: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()}
    site.revoke("n1")
    assert {path: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()} == before
    assert acl.read_text().startswith(ours + "\n")
    site.init("n[1,3]")
    site.revoke("n1")
    assert revoked.subjects(site.config("nodes/n3").tls) == {"n1", "n1:2"}


@pytest.mark.parametrize("restored", [["tls.key"], ["tls.key", "tls.crt"]])
def test_a_revoked_key_from_a_backup_is_not_certified_again(site, restored):
    stolen = site.steal("nodes/n1")
    site.revoke("n1")
    for name in restored:
        shutil.copy(stolen.tls.key.with_name(name), site.folder / "nodes/n1")
    site.init()
    assert site.config("nodes/n1").tls.key.read_bytes() != stolen.tls.key.read_bytes()


def test_the_longest_names_get_new_subjects_of_their_own(site):
    nodes = ["x" * 63 + last for last in "ab"]
    site.init(",".join(nodes))
    for node in nodes:
        site.revoke(node)
    site.init(",".join(nodes))
    assert len({doctor.subject_of(site.config(f"nodes/{node}").tls.cert.read_text()) for node in nodes}) == 2


def test_a_node_whose_folder_is_gone_can_be_revoked(site):
    site.forget_all_records()
    shutil.rmtree(site.folder / "nodes/n1")
    site.revoke("n1")
    assert revoked.subjects(site.config("monitor").tls) == {"n1"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("n22", "did you mean 'n2'"),
        ("../ca", "no certificate"),
        ("broker", "new --dir"),
        ("viewer", "both a role"),
    ],
)
def test_a_name_that_is_wrong_or_ambiguous_revokes_nothing(site, name, message):
    site.init("viewer")
    with pytest.raises(RailwatchError, match=message):
        site.revoke(name)
    assert not (site.folder / "ca/revoked.txt").exists()


def test_a_wrong_folder_gets_no_authority(tmp_path):
    with pytest.raises(RailwatchError, match="railwatch init"):
        revoke.run("n1", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.hosts
@pytest.mark.waits
def test_an_agent_and_the_monitor_refuse_a_revoked_operator(cluster, site):
    def railwatch(home, *words):
        return cluster.railwatch(*words, "--config", home / "railwatch.toml")

    site.steal("operator")
    site.revoke("n2")
    site.revoke("monitor")
    site.init()
    site.broker()
    for node in ("n1", "n2"):
        path = site.folder / "nodes" / node / "railwatch.toml"
        path.write_text(f'{path.read_text()}listen = "127.0.0.1:0"\n')
        cluster.agent(node, config=path)
    path = site.folder / "monitor/railwatch.toml"
    path.write_text(path.read_text().replace(':7445"', ':0"\nlisten = "127.0.0.1:0"'))
    cluster.monitor("--config", path)
    stolen = cluster.folder / "stolen"
    until(lambda: railwatch(stolen, "history").returncode == 0, 60)
    until(lambda: railwatch(stolen, "maintenance", "end", "n[1-2]").returncode == 0, 60)

    # The broker is not told, so that the calls get as far as gRPC.
    outdated = (site.folder / "nodes/n2/revoked.txt").read_text()
    assert "restart mosquitto" in cluster.railwatch("revoke", "operator", "--dir", "site").stdout
    for words in (("maintenance", "start", "n[1-2]"), ("retire", "n1"), ("history",)):
        done = railwatch(stolen, *words)
        assert (done.returncode, "has been revoked" in done.stdout + done.stderr) == (2, True)
    (site.folder / "nodes/n2/revoked.txt").write_text(outdated)
    _, report = cluster.json("doctor", "--nodes", "all", "--config", site.folder / "monitor/railwatch.toml")
    assert [each["nodes"] for each in report["remarks"] if each["about"] == "revocation"] == [["n2"]]
