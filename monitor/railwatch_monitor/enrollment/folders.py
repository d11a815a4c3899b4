"""The folders that an administrator takes out of the cluster: a person's, and the site's own broker's."""

import io
import tarfile
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from railwatch.identity import certificates, mosquitto
from railwatch.identity.certificates import Authority
from railwatch.runtime import revoked
from railwatch.util import names
from railwatch.util.addresses import parse_broker
from railwatch_monitor.enrollment.settings import Settings
from railwatch_monitor.enrollment.volume import Volume


def for_client(authority: Authority, holder: str, settings: Settings) -> dict[str, str]:
    config = {
        "cluster": settings.cluster,
        "broker": {"url": settings.outside_broker_url},
        "tls": {"ca": "ca.crt", "cert": "tls.crt", "key": "tls.key"},
        "monitor": {"advertise": settings.outside_monitor},
    }
    return _identity(authority, holder, []) | {
        "railwatch.toml": tomli_w.dumps(config),
        "ca.crt": authority.pem,
        revoked.FILE_NAME: revoked.text_of(authority.revoked),
    }


def for_broker(authority: Authority, volume: Volume, settings: Settings) -> dict[str, str]:
    config = mosquitto.config_with_crl(mosquitto.config(parse_broker(settings.broker_url).at.port))
    own = _identity(authority, names.BROKER, settings.broker_hosts)
    return own | volume.broker_files(authority) | {"mosquitto.conf": config}


def as_tar(files: dict[str, str]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            entry.mode = 0o600
            # A day ago, or tar would warn on a machine whose clock is behind.
            entry.mtime = int(time.time()) - 86400
            tar.addfile(entry, io.BytesIO(text.encode()))
    return archive.getvalue()


def _identity(authority: Authority, holder: str, hosts: Sequence[str]) -> dict[str, str]:
    """A new key each time, of which the cluster keeps no copy."""
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder, "tls.key")
        certificate = authority.certify(holder, certificates.public_key_at(key), hosts)
        return {"tls.crt": certificate, "tls.key": key.read_text()}
