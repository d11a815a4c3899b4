"""A role's certificate files, for MQTT and for gRPC."""

import ssl
from typing import NamedTuple

from railwatch.config import TlsConfig
from railwatch.errors import RailwatchError
from railwatch.files import MIB, read_text


class Credentials(NamedTuple):
    ca: bytes
    cert: bytes
    key: bytes


def client_context(tls: TlsConfig) -> ssl.SSLContext:
    """Without a CA of its own, the context trusts the system's."""
    try:
        context = ssl.create_default_context(cadata=read_text(tls.ca, MIB) or " " if tls.ca else None)
    except (ssl.SSLError, TypeError, ValueError):
        raise RailwatchError(f"{tls.ca}: not a PEM certificate") from None
    if tls.cert and tls.key:
        for path in (tls.cert, tls.key):
            read_text(path, MIB)
        try:
            # The empty password keeps OpenSSL from asking the terminal for one.
            context.load_cert_chain(tls.cert, tls.key, password="")
        except ssl.SSLError:
            raise RailwatchError(
                f"{tls.cert}, {tls.key}: not a PEM certificate and its unencrypted key"
            ) from None
    return context


def credentials(tls: TlsConfig) -> Credentials | None:
    if not (tls.ca and tls.cert and tls.key):
        return None
    # gRPC's own complaints about a bad file name neither the file nor the cause.
    client_context(tls)
    return Credentials(*(read_text(path, MIB).encode() for path in (tls.ca, tls.cert, tls.key)))
