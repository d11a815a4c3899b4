"""The broker of `railwatch up` and `railwatch demo`: amqtt, on a listening socket that its parent passes."""

import asyncio
import contextlib
import functools
import hmac
import logging
import socket
import sys
from pathlib import Path
from typing import Any

from amqtt.adapters import BufferReader, ReaderAdapter, WriterAdapter
from amqtt.broker import Broker
from amqtt.errors import AMQTTError, CodecError, MQTTError, NoDataError
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.packet import MQTTFixedHeader
from amqtt.session import Session

from railwatch import config
from railwatch.config import BrokerConfig
from railwatch.runtime import daemon

_LOGIN_S = 10.0
# Room for a will of MQTT's largest size.
_MAX_CONNECT_BYTES = 1 << 17
_UNREADABLE = (AMQTTError, CodecError, MQTTError, NoDataError, EOFError, OSError, ValueError)


class _Replay(ReaderAdapter):
    """A stream, with what has been read from it put back."""

    def __init__(self, head: bytes, rest: ReaderAdapter) -> None:
        self._head = head
        self._rest = rest

    async def read(self, n: int = -1) -> bytes:
        if not self._head:
            return await self._rest.read(n)
        data = self._head if n < 0 else self._head[:n]
        self._head = self._head[len(data) :]
        return data

    def feed_eof(self) -> None:
        self._rest.feed_eof()


class EmbeddedBroker(Broker):
    """amqtt, with our own listening socket and our own check of the login."""

    def __init__(self, listener: socket.socket, login: BrokerConfig) -> None:
        """It is open to everyone if the login has no password."""
        self._login = login
        super().__init__({"listeners": {"default": {"type": "tcp", "bind": "127.0.0.1:0"}}, "plugins": {}})
        self._listener = listener

    async def _create_server_instance(self, listener_name: str, *_: Any, **__: Any) -> asyncio.Server:
        connected = functools.partial(self.stream_connected, listener_name=listener_name)
        return await asyncio.start_server(connected, sock=self._listener, backlog=1024)

    async def stream_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
    ) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await super().stream_connected(reader, writer, listener_name)

    async def _client_connected(
        self, listener_name: str, reader: ReaderAdapter, writer: WriterAdapter
    ) -> None:
        """Checks the login. amqtt asks its plugins only after it has ended that client id's session."""
        packet = None
        with contextlib.suppress(*_UNREADABLE):
            async with asyncio.timeout(_LOGIN_S):
                packet = await self._accepted_connect(reader, writer)
        if packet is None:
            with contextlib.suppress(OSError):
                await writer.close()
            return
        await super()._client_connected(listener_name, _Replay(packet, reader), writer)

    async def _accepted_connect(self, reader: ReaderAdapter, writer: WriterAdapter) -> bytes | None:
        header = await MQTTFixedHeader.from_stream(reader)
        if header is None or header.remaining_length > _MAX_CONNECT_BYTES:
            return None
        packet = bytes(header.to_bytes()) + await reader.read(header.remaining_length)
        connect = await ConnectPacket.from_stream(BufferReader(packet))
        if self._login.password is None:
            return packet
        password = (connect.password or "").encode()
        if connect.username == self._login.username and hmac.compare_digest(
            password, self._login.password.encode()
        ):
            return packet
        await ConnackPacket.build(0, NOT_AUTHORIZED).to_stream(writer)
        return None

    async def _authenticate(self, *_: Any) -> bool:
        """Done already. amqtt's own plugin would call the session anonymous, and queue nothing for it."""
        return True

    async def _publish_retained_messages_for_subscription(
        self, subscription: tuple[str, int], session: Session
    ) -> None:
        """amqtt calls this for a new client with every other client's filters too."""
        subscribers = self.subscriptions.get(subscription[0], ())
        if any(subscriber.client_id == session.client_id for subscriber, _ in subscribers):
            await super()._publish_retained_messages_for_subscription(subscription, session)


async def serve(stop: asyncio.Event) -> None:
    for noisy in ("amqtt", "transitions"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    descriptor, config_path = sys.argv[1:]
    await EmbeddedBroker(socket.socket(fileno=int(descriptor)), config.load(Path(config_path)).broker).start()
    await stop.wait()


if __name__ == "__main__":
    daemon.run("railwatch broker", serve)
