"""The broker of `railwatch up` and `railwatch demo`: amqtt, on a listening socket that its parent passes."""

import asyncio
import functools
import logging
import socket
import sys
from typing import Any

from amqtt.broker import Broker
from amqtt.session import Session

from railwatch import service


class EmbeddedBroker(Broker):
    def __init__(self, listener: socket.socket) -> None:
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        super().__init__(
            {"listeners": {"default": {"type": "tcp", "bind": "127.0.0.1:0"}}, "plugins": plugins}
        )
        self._listener = listener

    async def _create_server_instance(self, listener_name: str, *_: Any, **__: Any) -> asyncio.Server:
        connected = functools.partial(self.stream_connected, listener_name=listener_name)
        return await asyncio.start_server(connected, sock=self._listener, backlog=1024)

    async def stream_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
    ) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await super().stream_connected(reader, writer, listener_name)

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
    await EmbeddedBroker(socket.socket(fileno=int(sys.argv[1]))).start()
    await stop.wait()


if __name__ == "__main__":
    service.run("railwatch broker", serve)
