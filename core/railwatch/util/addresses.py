"""Broker URLs and host:port pairs, as users type them."""

import ipaddress
import re
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.util.text import quoted

_HOST_PORT = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[^/]*))?", re.ASCII)
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class BrokerAddress(NamedTuple):
    at: HostPort
    tls: bool

    def __str__(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.at}"


def parse_host_port(text: str, default_port: int) -> HostPort:
    match = _HOST_PORT.fullmatch(text)
    host = match and (match["v6"] or match["host"])
    if not match or not host or not all(0 < len(label) < 64 for label in host.removesuffix(".").split(".")):
        hint = (
            "leave out the :// and what comes before it"
            if "://" in text
            else "an IPv6 address goes in brackets"
        )
        raise RailwatchError(f"{quoted(text)} is not host:port ({hint})")
    port = match["port"]
    if port is None:
        return HostPort(host, default_port)
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise RailwatchError(f"the port {quoted(port)} must be a number, at most 65535")
    return HostPort(host, int(port))


def parse_broker(url: str) -> BrokerAddress:
    # The URL is not repeated here, since it holds a password.
    if "@" in url:
        raise RailwatchError("put the username and password in the config's [broker] table, not in the URL")
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in _DEFAULT_PORTS:
        raise RailwatchError(f"{quoted(url)} must start with mqtt:// or mqtts://, as in mqtt://host:1883")
    at = parse_host_port(rest.removesuffix("/"), _DEFAULT_PORTS[scheme])
    if at.port == 0:
        raise RailwatchError("a broker's port cannot be 0")
    return BrokerAddress(at, scheme == "mqtts")


def require_url(url: str) -> str:
    """Check an HTTP URL, and return its host. No error quotes the URL, since a webhook's is a secret."""
    found = re.fullmatch(r"https?://([^/?#]+)([/?][!-~]*)?", url)
    if not found:
        raise RailwatchError("the URL must start with http:// or https://, and contain no spaces")
    if "@" in found[1]:
        raise RailwatchError("the URL must not contain a username or password: use token_file")
    return parse_host_port(found[1], 0).host


def is_local_host(host: str) -> bool:
    return host in ("localhost", "::1") or re.fullmatch(r"127(\.[0-9]{1,3}){3}", host) is not None


def is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback
