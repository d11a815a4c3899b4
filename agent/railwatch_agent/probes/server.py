"""Where the gRPC service listens (promise 7)."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from railwatch.addresses import HostPort, parse_host_port
from railwatch.config import GRPC_PORT, Config
from railwatch.control import socket_target
from railwatch.errors import RailwatchError
from railwatch.tls import credentials
from railwatch.v1 import control_pb2_grpc

_WILDCARDS = ("::", "0.0.0.0")


@dataclass
class Listener:
    config: Config
    socket_path: Path
    # None without a certificate.
    port: int | None = None
    # What the node's peers and leaders reach it by.
    ip: str = "127.0.0.1"
    address: str = ""

    async def locate(self) -> None:
        """Call once the broker has been reached, when the network is known to be up."""
        if self.port is not None:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self._locate, self.port)

    def _locate(self, port: int) -> None:
        agent = self.config.agent
        listen = parse_host_port(agent.listen, GRPC_PORT)
        if agent.advertise:
            advertised = parse_host_port(agent.advertise, port)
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
async def serving(service: control_pb2_grpc.AgentServiceServicer, listener: Listener) -> AsyncIterator[None]:
    """On an owner-only Unix socket, and over mutual TLS too if the node has a certificate."""
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    control_pb2_grpc.add_AgentServiceServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    if own := credentials(listener.config.tls):
        listen = parse_host_port(listener.config.agent.listen, GRPC_PORT)
        tls = grpc.ssl_server_credentials([(own.key, own.cert)], own.ca, require_client_auth=True)
        try:
            listener.port = server.add_secure_port(str(listen), tls)
        except RuntimeError:
            raise RailwatchError(f"agent.listen: cannot listen on {listen}: is the port in use?") from None
    folder = listener.socket_path.parent
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    with socket_target(listener.socket_path) as target:
        server.add_insecure_port(target)
        os.chmod(listener.socket_path, 0o600)
        await server.start()
        try:
            yield
        finally:
            await server.stop(None)
