"""`railwatch-enroll`: gives an agent's or the broker's pod a key and a certificate, before it starts.

The key never leaves its folder. The request carries the pod's token, and the authority takes the name from
that. It runs as an init container, so the agent itself holds neither the token nor `cryptography`.
"""

import argparse
import http.client
import logging
import random
import signal
import socket
import sys
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from railwatch.config import TlsConfig
from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text, write_whole
from railwatch.identity import certificates
from railwatch.runtime import daemon, logs, revoked
from railwatch.runtime.tls import client_context
from railwatch.util.addresses import HostPort, parse_host_port
from railwatch.util.names import MONITOR_HOST
from railwatch.util.text import clean

log = logging.getLogger(__name__)

NAME = "railwatch-enroll"
PORT = 7447
PATH = "/v1/certificate"
MAX_BODY_BYTES = 16384
# Our choices. The authority waits up to 10 s for the API server. A renewal must not hold up the agent.
_TIMEOUT_S = 30.0
_RENEWAL_TIMEOUT_S = 5.0
_MAX_PAUSE_S = 15.0


class Refused(RailwatchError):
    """Asking again will not help until someone changes something."""


class Enrollment(NamedTuple):
    authority: HostPort
    # The CA's certificate, with revoked.txt beside it.
    ca: Path
    token: Path
    # For tls.key and tls.crt.
    folder: Path
    # The names that the certificate must have. They are not sent.
    hosts: Sequence[str]


def ensure(enrollment: Enrollment) -> None:
    """Returns once the folder has a usable certificate. If it has one already, the authority may be down."""
    path = enrollment.folder / "tls.crt"
    enrollment.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    held = certificates.certificate_at(path)
    if held and certificates.subject_of(held) in revoked.subjects(TlsConfig(ca=enrollment.ca)):
        log.warning("%s has been revoked, so its key is replaced", path)
        (enrollment.folder / "tls.key").unlink(missing_ok=True)
        path.unlink()
    _drop_damaged_key(enrollment.folder / "tls.key")
    if not (held and _is_usable(enrollment, path)):
        _keep_asking(enrollment)
    elif certificates.is_far_from_expiry(held):
        log.info("%s is valid until %s", path, held.not_valid_after_utc.date())
    else:
        try:
            _ask(enrollment, _RENEWAL_TIMEOUT_S)
        except RailwatchError as error:
            log.warning(
                "%s expires on %s, and was not renewed: %s", path, held.not_valid_after_utc.date(), error
            )


def _drop_damaged_key(path: Path) -> None:
    """A power cut can leave an empty file, and a new key costs nothing."""
    try:
        certificates.public_key_at(path)
    except RailwatchError:
        log.warning("%s is damaged, so it is replaced", path)
        path.unlink()


def _is_usable(enrollment: Enrollment, path: Path) -> bool:
    authority = certificates.certificate_at(enrollment.ca)
    if authority is None:
        raise Refused(f"{enrollment.ca}: missing, or not a PEM certificate")
    held = certificates.certificate_at(path)
    return bool(
        held and certificates.is_usable(held, authority, enrollment.folder / "tls.key", enrollment.hosts)
    )


def _keep_asking(enrollment: Enrollment) -> None:
    pause_s = 1.0
    while True:
        try:
            return _ask(enrollment, _TIMEOUT_S)
        except Refused:
            raise
        except RailwatchError as error:
            log.warning("%s (trying again)", error)
        _pause(pause_s)
        pause_s = min(2 * pause_s, _MAX_PAUSE_S)


def _pause(most_s: float) -> None:
    """For a random time, so that a fleet does not ask all at once."""
    time.sleep(random.uniform(most_s / 2, most_s))


def _ask(enrollment: Enrollment, timeout_s: float) -> None:
    folder = enrollment.folder
    draft = folder / "tls.crt.new"
    write_whole(draft, _post(enrollment, certificates.request_for(folder / "tls.key"), timeout_s))
    if not _is_usable(enrollment, draft):
        draft.unlink()
        raise Refused(f"the authority's certificate is not one for {', '.join(enrollment.hosts)}")
    draft.replace(folder / "tls.crt")
    log.info("%s is a new certificate for %s", folder / "tls.crt", ", ".join(enrollment.hosts))


def _post(enrollment: Enrollment, request: str, timeout_s: float) -> str:
    token = read_text(enrollment.token).strip()
    if not (token.isascii() and token.isprintable()):
        raise Refused(f"{enrollment.token}: not a service account's token")
    try:
        context = client_context(TlsConfig(ca=enrollment.ca))
    except RailwatchError as error:
        raise Refused(str(error)) from None
    connection = http.client.HTTPConnection(*enrollment.authority)
    try:
        with socket.create_connection(enrollment.authority, timeout_s) as plain:
            # No node can get a certificate for this name, so the token goes only to the authority.
            connection.sock = context.wrap_socket(plain, server_hostname=MONITOR_HOST)
            connection.request("POST", PATH, request, {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            text = response.read(MAX_BODY_BYTES).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise RailwatchError(f"cannot reach the authority at {enrollment.authority}: {error}") from None
    finally:
        connection.close()
    if response.status == HTTPStatus.FORBIDDEN:
        raise Refused(f"the authority refuses a certificate: {clean(text, 500)}")
    if response.status != HTTPStatus.OK:
        raise RailwatchError(f"the authority gave no certificate: {clean(text, 500)}")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(NAME, description="Get this pod's certificate. The Helm chart runs it.")
    parser.add_argument("--authority", required=True, metavar="HOST[:PORT]", help="where to ask")
    for option, metavar, meaning in (
        ("--ca", "FILE", "the CA's certificate"),
        ("--token", "FILE", "the pod's projected token"),
        ("--dir", "DIR", "the folder for tls.key and tls.crt"),
    ):
        parser.add_argument(option, required=True, type=Path, metavar=metavar, help=meaning)
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="a name that the certificate must have")
    daemon.add_examples(
        parser, "--authority railwatch-monitor --ca ca.crt --token token --dir identity node7"
    )
    given = parser.parse_args()
    logs.start()
    logs.set_level("info")
    # A container's first process gets no signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        ensure(
            Enrollment(parse_host_port(given.authority, PORT), given.ca, given.token, given.dir, given.hosts)
        )
    except (RailwatchError, OSError) as error:
        print(f"{NAME}: {clean(str(error), 1000)}", file=sys.stderr)
        sys.exit(2)
