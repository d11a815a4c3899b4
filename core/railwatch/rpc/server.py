"""Where a service's gRPC server listens, and who may call it. No one can act without a credential."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from railwatch.config import Config, TlsConfig
from railwatch.errors import Busy, RailwatchError
from railwatch.faults.model import Notice
from railwatch.files.disk import UNWRITABLE
from railwatch.rpc.sockets import socket_target
from railwatch.runtime.revoked import require_unrevoked
from railwatch.runtime.tls import credentials
from railwatch.util import names
from railwatch.util.addresses import HostPort, parse_host_port
from railwatch.util.text import clean
from railwatch.util.units import MAX_NOTICE_S
from railwatch.wire.acts import Actor
from railwatch.wire.history import BySource

Context = grpc.aio.ServicerContext[Any, Any]
_WILDCARDS = ("::", "0.0.0.0")
# A server's calls run in tasks that descend from the one that started it, and so inherit this.
_served_tls: ContextVar[TlsConfig] = ContextVar("served_tls")


@dataclass
class Listener:
    """The addresses of a service's gRPC server. `serving` and `locate` fill them in."""

    config: Config
    # The config's table: "agent" or "monitor".
    role: str
    socket_path: Path
    # None without a certificate.
    port: int | None = None
    # The address that peers and leaders use to reach this host.
    ip: str = "127.0.0.1"
    address: str = ""
    # Why the Unix socket could not be created, if it could not.
    trouble: str = ""

    @property
    def listen(self) -> HostPort:
        settings = getattr(self.config, self.role)
        return parse_host_port(settings.listen, settings.DEFAULT_PORT)

    def describe(self) -> str:
        """For the log, once the server has started."""
        places = [] if self.trouble else [str(self.socket_path)]
        if self.port is not None:
            places.append(f"{HostPort(self.listen.host, self.port)} (mutual TLS)")
        text = f"gRPC listens on {' and '.join(places) or 'nothing'}"
        if self.port is None:
            text += "; other hosts cannot call it, because the config has no tls.cert"
        return f"{text}; {self.trouble}" if self.trouble else text

    async def locate(self) -> None:
        """Find the address to publish. Call this after reaching the broker, when the network is up."""
        if self.port is not None:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self._locate, self.port)

    def _locate(self, port: int) -> None:
        listen = self.listen
        advertise = getattr(self.config, self.role).advertise
        if advertise:
            advertised = parse_host_port(advertise, port)
            self.address = str(advertised)
            self.ip = _source_ip_towards(advertised)
        else:
            self.ip = (
                _source_ip_towards(self.config.broker.address.at)
                if listen.host in _WILDCARDS
                else _ip_of(listen)
            )
            self.address = str(HostPort(self.ip, port))


def _ip_of(at: HostPort) -> str:
    return str(socket.getaddrinfo(*at, type=socket.SOCK_DGRAM)[0][4][0])


def _source_ip_towards(at: HostPort) -> str:
    """Connecting a UDP socket chooses a route, and sends nothing."""
    family, kind, _, _, address = min(
        socket.getaddrinfo(*at, type=socket.SOCK_DGRAM), key=lambda found: found[0]
    )
    with socket.socket(family, kind) as sock:
        sock.connect(address)
        return str(sock.getsockname()[0])


@contextlib.asynccontextmanager
async def serving(add_service: Callable[[grpc.aio.Server], None], listener: Listener) -> AsyncIterator[None]:
    """Serve on an owner-only Unix socket, and over mutual TLS too if there is a certificate."""
    _served_tls.set(listener.config.tls)
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    add_service(server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    if own := credentials(listener.config.tls):
        tls = grpc.ssl_server_credentials([(own.key, own.cert)], own.ca, require_client_auth=True)
        try:
            listener.port = server.add_secure_port(str(listener.listen), tls)
        except RuntimeError:
            raise RailwatchError(
                f"{listener.role}.listen: cannot listen on {listener.listen}: is the port in use?"
            ) from None
    with contextlib.ExitStack() as stack:
        folder = listener.socket_path.parent
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            folder.chmod(0o700)
            server.add_insecure_port(stack.enter_context(socket_target(listener.socket_path)))
            os.chmod(listener.socket_path, 0o600)
        except OSError as error:
            if error.errno not in UNWRITABLE:
                raise RailwatchError(
                    f"{folder}: cannot create the control socket in this folder: {error.strerror}"
                ) from None
            listener.trouble = (
                f"the {listener.role} could not create its local control socket: {error.strerror}"
            )
        await server.start()
        try:
            yield
        finally:
            await server.stop(None)


class Caller(NamedTuple):
    """What the connection proves of who is calling."""

    # None on the Unix socket. gRPC does not show that peer's user, which is the service's own or root.
    subject: str | None = None

    @property
    def is_local(self) -> bool:
        return self.subject is None

    @property
    def may_be_monitor(self) -> bool:
        return self.subject is None or names.role_of(self.subject) == names.MONITOR

    @property
    def node(self) -> str | None:
        """The node whose certificate it has."""
        return _node_of(self.subject) if self.subject else None

    def actor(self, declared: str) -> Actor:
        """A person's certificate overrides the name that the request gives."""
        if person := names.person_of(self.subject or ""):
            return Actor(person, BySource.CERTIFICATE)
        return Actor(clean(declared, 100), BySource.DECLARED)


def _node_of(subject: str) -> str | None:
    """A role's name is not a valid name for a node."""
    role = names.role_of(subject)
    return role if names.is_name(role) else None


@contextlib.asynccontextmanager
async def guarded(context: Context, *others: str, nodes_too: bool = False) -> AsyncIterator[Caller]:
    """Only the Unix socket's owner, an operator, the monitor and these other roles may call.

    With `nodes_too`, the call must itself keep `Caller.node` to what is that node's own.
    """
    caller = Caller()
    if not context.peer().startswith("unix:"):
        subjects = {
            name.decode(errors="replace") for name in context.auth_context().get("x509_common_name", ())
        }
        try:
            require_unrevoked(_served_tls.get(), subjects)
        except RailwatchError as error:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
        is_node = nodes_too and len(subjects) == 1 and _node_of(min(subjects))
        if not is_node and not set(map(names.role_of, subjects)) & {names.OPERATOR, names.MONITOR, *others}:
            # Released versions of `railwatch doctor` look for the words "operator's certificate".
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "this needs an operator's certificate")
        caller = Caller(min(subjects))
    try:
        yield caller
    except Busy as error:
        await context.abort(grpc.StatusCode.ABORTED, str(error))
    except RailwatchError as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))


def notice_of(by: Actor, note: str, duration_s: float, now_unix_s: float) -> Notice:
    if not 0 < duration_s <= MAX_NOTICE_S:
        raise RailwatchError("the duration must be more than zero, and at most 30 days")
    return Notice(by.name, clean(note), now_unix_s + duration_s, verified=by.source == BySource.CERTIFICATE)
