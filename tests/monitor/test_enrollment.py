"""`railwatch-enroll` and the authority, over real TLS. The API server is a stand-in here, and real in
tests/system/test_kubernetes_pods.py.
"""

import asyncio
import io
import ssl
import tarfile

import aiohttp
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from lightkube.models.authentication_v1 import TokenReviewStatus, UserInfo
from msgspec.structs import replace

from railwatch import config
from railwatch.errors import RailwatchError
from railwatch.identity import certificates, enroll
from railwatch.runtime import revoked
from railwatch.util import names
from railwatch.util.addresses import HostPort
from railwatch_monitor.enrollment import server, settings
from railwatch_monitor.enrollment.commands import Commands
from railwatch_monitor.enrollment.policy import NODE_NAME, Denied, grant_for
from railwatch_monitor.enrollment.volume import Volume
from tests.support.cluster import free_port
from tests.support.waiting import eventually

SETTINGS = settings.Settings(
    cluster="prod",
    namespace="rw",
    trust_config_map="rw-trust",
    audience="enrollment",
    agent_account="agent",
    broker_account="broker",
    broker_hosts=["broker.rw.svc", "192.0.2.1"],
    broker_url="mqtts://broker.rw.svc:8883",
    outside_broker_url="mqtts://192.0.2.1:30883",
    outside_monitor="192.0.2.1:30444",
)
OWN_BROKER = replace(SETTINGS, broker_account="")


def review(*nodes, account="rw:agent", audiences=("enrollment",), authenticated=True):
    user = UserInfo(username=f"system:serviceaccount:{account}", extra={NODE_NAME: list(nodes)})
    return TokenReviewStatus(authenticated=authenticated, audiences=audiences and list(audiences), user=user)


class StandInCluster:
    """A token is its node's name, or `broker`. What is published lands in a folder, as in a pod."""

    def __init__(self, folder):
        self.folder = folder
        self.tokens = []
        self.is_down = False
        folder.mkdir()

    def _call(self):
        if self.is_down:
            raise RailwatchError("the API server did not answer in time")

    async def review(self, token):
        self.tokens.append(token)
        self._call()
        return review(account="rw:broker") if token == "broker" else review(token)

    async def has_published(self):
        self._call()
        return (self.folder / "ca.crt").exists()

    async def publish(self, files):
        self._call()
        for name, text in files.items():
            (self.folder / name).write_text(text)


class Site:
    def __init__(self, folder):
        self.folder = folder
        (folder / "volume").mkdir(parents=True)
        self.volume = Volume(folder / "volume", "prod")
        self.cluster = StandInCluster(folder / "trust")
        self.commands = Commands(OWN_BROKER, self.volume, self.cluster)
        self.server = server.Server(SETTINGS, self.volume, self.cluster)
        self.ca = folder / "trust/ca.crt"
        self.address = None

    async def prepare(self):
        await self.commands.prepare()
        async with self.volume.opened() as authority:
            await self.cluster.publish(self.volume.trust_files(authority))

    def pod(self, token, *hosts):
        (self.folder / "token").write_text(token)
        return enroll.Enrollment(
            self.address, self.ca, self.folder / "token", self.folder / token, hosts or [token]
        )

    async def enroll(self, token, *hosts, **changes):
        await asyncio.to_thread(enroll.ensure, self.pod(token, *hosts)._replace(**changes))
        return certificates.certificate_at(self.folder / token / "tls.crt")

    async def post(self, body, token):
        async with aiohttp.ClientSession() as session:
            response = await session.post(
                f"https://{self.address}{enroll.PATH}",
                data=body,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                ssl=ssl.create_default_context(cafile=self.ca),
                server_hostname=names.MONITOR_HOST,
            )
            return response.status, await response.text()


@pytest.fixture
async def site(tmp_path, monkeypatch):
    def give_up(_):
        raise TimeoutError("it would ask again")

    monkeypatch.setattr(enroll, "_pause", give_up)
    site = Site(tmp_path)
    await site.prepare()
    async with site.server.listening("127.0.0.1", 0) as site.address:
        yield site


def request(curve=ec.SECP256R1):
    """It asks to be the monitor, and a CA."""
    builder = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={names.MONITOR}"))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(names.MONITOR_HOST)]), False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
    )
    return builder.sign(ec.generate_private_key(curve()), hashes.SHA256())


def pem(signed):
    return signed.public_bytes(serialization.Encoding.PEM)


def unpacked(archive, folder):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (None, "does not accept"),
        (review("n1", authenticated=False), "does not accept"),
        (review("n1", audiences=["https://kubernetes.default.svc"]), "not for the audience"),
        (review("n1", audiences=None), "not for the audience"),
        (review("n1", account="rw:default"), "not of system:serviceaccount:rw:agent"),
        (review("n1", account="other:agent"), "not of system:serviceaccount:rw:agent"),
        (review("n1", account="other:broker"), "not of system:serviceaccount:rw:agent"),
        (review(), "names no node"),
        (review("n1", "n2"), "names no node"),
        (review(names.OPERATOR), "not a valid node name"),
        (review("n" * 65), "not a valid node name"),
        (review(names.MONITOR_HOST), "reserved"),
        (review("broker.rw.svc"), "reserved"),
        (review("localhost"), "reserved"),
    ],
)
def test_a_token_that_proves_no_usable_node_is_refused(status, cause):
    with pytest.raises(Denied, match=cause):
        grant_for(status, SETTINGS)


def test_a_node_that_has_the_brokers_external_name_is_refused():
    settings = replace(SETTINGS, broker_hosts=["K8s1.example.com."])
    with pytest.raises(Denied, match="also the broker's name"):
        grant_for(review("k8s1.example.com"), settings)


def test_no_pod_is_the_broker_where_the_site_has_its_own():
    assert grant_for(review(account="rw:broker"), SETTINGS).holder == names.BROKER
    for account in ("rw:broker", "rw:"):
        with pytest.raises(Denied):
            grant_for(review(account=account), OWN_BROKER)


async def test_the_certificate_has_the_tokens_node_whatever_the_request_says(site):
    _, text = await site.post(pem(request()), "n1")
    issued = x509.load_pem_x509_certificate(text.encode())
    assert certificates.subject_of(issued) == "n1"
    assert list(issued.extensions.get_extension_for_class(x509.SubjectAlternativeName).value) == [
        x509.DNSName("n1")
    ]
    assert not issued.extensions.get_extension_for_class(x509.BasicConstraints).value.ca


async def test_a_bad_request_never_reaches_the_api_server(site):
    der = request().public_bytes(serialization.Encoding.DER)
    forged = x509.load_der_x509_csr(der[:-1] + bytes([der[-1] ^ 1]))
    for body in (b"", b"\xff", pem(forged), pem(request(ec.SECP384R1))):
        status, text = await site.post(body, "n1")
        assert status == 403
        assert "must be a PEM certificate signing request" in text
    assert await site.post(pem(request()), None) == (403, "the request has no token")
    assert (await site.post(b"x" * (enroll.MAX_BODY_BYTES + 1), "n1"))[0] == 413
    assert not site.cluster.tokens


async def test_a_request_that_is_not_http_logs_no_traceback(site, caplog):
    context = ssl.create_default_context(cafile=site.ca)
    reader, writer = await asyncio.open_connection(
        *site.address, ssl=context, server_hostname=names.MONITOR_HOST
    )
    writer.write(b"POST / HTTP/1.1\r\nno header\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert "Traceback" not in caplog.text


async def test_one_node_cannot_fill_the_volume(site):
    statuses = [(await site.post(pem(request()), "n1"))[0] for _ in range(server.MOST_PER_HOUR + 1)]
    assert statuses == [200] * server.MOST_PER_HOUR + [503]
    assert await site.enroll("n2")


async def test_a_pod_with_a_certificate_needs_no_authority(site):
    first = await site.enroll("n1")
    assert (site.folder / "n1/tls.key").stat().st_mode & 0o077 == 0
    assert await site.enroll("n1") == first
    assert site.cluster.tokens == ["n1"]


async def test_a_certificate_in_its_last_year_is_renewed_if_the_authority_is_up(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "_MEMBER_DAYS", 100)
        first = await site.enroll("n1")
    assert await site.enroll("n1", authority=HostPort("127.0.0.1", free_port())) == first
    assert certificates.is_far_from_expiry(await site.enroll("n1"))


async def test_an_expired_certificate_is_not_used(site, monkeypatch):
    await site.enroll("n1")
    monkeypatch.setattr(certificates, "_MEMBER_DAYS", -0.5)
    async with site.volume.opened() as authority:
        key = certificates.public_key_at(site.folder / "n1/tls.key")
        (site.folder / "n1/tls.crt").write_text(authority.certify("n1", key, ["n1"]))
    site.cluster.is_down = True
    with pytest.raises(TimeoutError):
        await site.enroll("n1")


@pytest.mark.parametrize("name", ["tls.key", "tls.crt"])
async def test_a_damaged_file_is_replaced(site, name):
    first = await site.enroll("n1")
    (site.folder / "n1" / name).write_text("")
    assert await site.enroll("n1") != first


async def test_the_broker_enrolls_again_for_a_new_host(site):
    async with site.volume.opened() as authority:
        (site.folder / "broker").mkdir()
        authority.issue(site.folder / "broker", names.BROKER, "broker.rw.svc")
    await site.enroll("broker", "broker.rw.svc")
    assert not site.cluster.tokens
    assert certificates.subject_of(await site.enroll("broker", *SETTINGS.broker_hosts)) == names.BROKER
    assert site.cluster.tokens == ["broker"]


async def test_a_pod_keeps_no_certificate_of_another_node(site):
    with pytest.raises(enroll.Refused, match="not one for n2"):
        await site.enroll("n1", "n2")
    assert [path.name for path in (site.folder / "n1").iterdir()] == ["tls.key"]


async def test_the_token_goes_only_to_the_authority(site, tmp_path, caplog):
    other = Site(tmp_path / "other")
    await other.prepare()
    with pytest.raises(TimeoutError):
        await site.enroll("n1", ca=other.ca)
    assert not site.cluster.tokens

    # A node's certificate is from the right CA, and is a server's too.
    await site.enroll("n2")
    for name in ("tls.crt", "tls.key"):
        (other.volume.monitor / name).write_text((site.folder / "n2" / name).read_text())
    async with other.server.listening("127.0.0.1", 0) as address:
        with pytest.raises(TimeoutError):
            await site.enroll("n1", authority=address)
    assert not other.cluster.tokens
    assert "Hostname mismatch" in caplog.text


async def test_a_revoked_node_enrolls_only_once_readmitted_and_with_a_new_key(site):
    first = await site.enroll("n1")
    await site.commands.revoke("n1")
    assert revoked.subjects(config.TlsConfig(ca=site.volume.monitor / "ca.crt")) == {"n1"}
    crl = x509.load_pem_x509_crl((site.cluster.folder / "crl.pem").read_bytes())
    assert [entry.serial_number for entry in crl] == [first.serial_number]
    with pytest.raises(enroll.Refused, match="readmit n1"):
        await site.enroll("n1")

    await site.commands.readmit("n1")
    second = await site.enroll("n1")
    assert certificates.subject_of(second) == "n1:2"
    assert second.public_key() != first.public_key()

    await site.commands.revoke("n1")
    with pytest.raises(enroll.Refused, match="readmit n1"):
        await site.enroll("n1")


async def test_bad_names_are_refused(site):
    for command, name, cause in (
        (site.commands.revoke, "monitor", "cannot be revoked"),
        (site.commands.revoke, "../n1", "no certificate was issued"),
        (site.commands.readmit, "n1", "not a revoked node"),
        (site.commands.readmit, names.VIEWER, "not a valid node name"),
        (site.commands.client_folder, "viewer", "the name of a role"),
        (site.commands.client_folder, "", "not a valid name"),
    ):
        with pytest.raises(RailwatchError, match=cause):
            await command(name)


async def test_a_lost_volume_gets_no_new_ca_unasked(site):
    first = await site.enroll("n1")
    site.cluster.is_down = True
    await site.commands.prepare()
    site.cluster.is_down = False

    (site.folder / "volume/ca").rename(site.folder / "lost")
    with pytest.raises(RailwatchError, match="the monitor's volume has no CA"):
        await site.commands.prepare()
    assert not site.volume.has_authority

    site.ca.unlink()
    await site.prepare()
    async with site.server.listening("127.0.0.1", 0) as address:
        assert await site.enroll("n1", authority=address) != first


async def test_a_revocation_is_published_once_the_api_server_is_back(site, monkeypatch, caplog):
    monkeypatch.setattr(server, "_PUBLISH_RETRY_S", 0.01)
    await site.enroll("n1")
    site.cluster.is_down = True
    with pytest.raises(RailwatchError, match="did not answer"):
        await site.commands.revoke("n1")
    publishing = asyncio.create_task(site.server.keep_published())
    await eventually(lambda: "trying again" in caplog.text)
    site.cluster.is_down = False
    await eventually(lambda: revoked.subjects(config.TlsConfig(ca=site.ca)) == {"n1"})
    publishing.cancel()


async def test_the_folders_of_a_person_and_of_the_sites_broker(site, tmp_path):
    own = config.load(unpacked(await site.commands.client_folder("bob"), tmp_path / "bob") / "railwatch.toml")
    assert (own.cluster, own.broker.url) == ("prod", SETTINGS.outside_broker_url)
    assert certificates.subject_of(certificates.certificate_at(own.tls.cert)) == "role:operator:bob"
    kept = [path.relative_to(tmp_path / "volume") for path in (tmp_path / "volume").rglob("*.key")]
    assert sorted(map(str, kept)) == ["ca/ca.key", "monitor/tls.key"]

    broker = unpacked(await site.commands.broker_folder(), tmp_path / "broker")
    assert "user role:operator:bob\n" in (broker / "acl").read_text()
    issued, authority = (certificates.certificate_at(broker / name) for name in ("tls.crt", "ca.crt"))
    assert certificates.is_usable(issued, authority, broker / "tls.key", SETTINGS.broker_hosts)
