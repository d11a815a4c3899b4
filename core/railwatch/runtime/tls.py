"""A role's certificate files, for MQTT and for gRPC."""

import ssl
from typing import NamedTuple

from railwatch.config import TlsConfig
from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.util.units import MIB

# OpenSSL's codes for a certificate that was issued for another name or address.
HOSTNAME_MISMATCH = 62
ADDRESS_MISMATCH = 64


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


def require_subject(tls: TlsConfig, node: str) -> None:
    """The broker silently discards what a node publishes under a name that is not its certificate's."""
    if not (tls.cert and tls.key):
        return
    # The standard library reads a certificate only in a handshake, so this holds one in memory.
    client = client_context(tls)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(tls.cert, tls.key, password="")
    to_server = ssl.MemoryBIO()
    to_client = ssl.MemoryBIO()
    caller = client.wrap_bio(to_client, to_server, server_hostname=node)
    for end in (caller, server.wrap_bio(to_server, to_client, server_side=True), caller):
        try:
            end.do_handshake()
        except ssl.SSLError as error:
            if getattr(error, "verify_code", None) == HOSTNAME_MISMATCH:
                raise RailwatchError(
                    f"{tls.cert}: not the certificate of {node}: check --node and agent.node"
                ) from None


def credentials(tls: TlsConfig) -> Credentials | None:
    if not (tls.ca and tls.cert and tls.key):
        return None
    # gRPC's own complaints about a bad file name neither the file nor the cause.
    client_context(tls)
    return Credentials(*(read_text(path, MIB).encode() for path in (tls.ca, tls.cert, tls.key)))
