"""One connection to the broker, over aiomqtt. Nothing else in the project touches that library."""

import asyncio
import contextlib
import errno
import logging
import socket
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import aiomqtt

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.runtime.tasks import first_of
from railwatch.runtime.tls import ADDRESS_MISMATCH, HOSTNAME_MISMATCH, client_context
from railwatch.util.text import clean
from railwatch.util.units import MIB
from railwatch.wire.topics import Topics

_T = TypeVar("_T")

# Called with the topic, the payload, and whether the message was retained.
Receiver = Callable[[str, bytes, bool], None]

_KEEPALIVE_S = 10
_TIMEOUT_S = 10
# Three times the interval between saves that `railwatch init` configures for a broker.
SAVED_AFTER_S = 60.0

# paho logs every packet, and each failure is reported here in any case.
_SILENT = logging.getLogger("railwatch.mqtt")
_SILENT.setLevel(logging.CRITICAL)

# The brokers that have accepted a login from this process. Their URL and TLS settings are known to be right.
_answered: set[str] = set()


class BrokerError(RailwatchError):
    pass


class SubscriptionRefused(BrokerError):
    pass


class Will(NamedTuple):
    """Retained and at QoS 1."""

    topic: str
    payload: bytes


class Broker:
    """The broker's address and the login. A bad credentials file is reported here, once."""

    def __init__(self, config: Config) -> None:
        self.address = config.broker.address
        self._username = config.broker.username
        self._password = config.broker.password
        if config.broker.password_file:
            self._password = read_text(config.broker.password_file, MIB).rstrip("\n")
        self._tls = client_context(config.tls) if self.address.tls else None
        self._is_default = config.is_default

    @contextlib.asynccontextmanager
    async def connect(
        self,
        client_id: str,
        receive: Receiver | None = None,
        will: Will | None = None,
        lasting: bool = False,
        manual_ack: bool = False,
    ) -> AsyncIterator["Connection"]:
        """Leaving by an exception cuts the connection, so that the broker publishes the will.

        For a `lasting` session, the broker queues messages while the client is away. With `manual_ack`,
        it also keeps each QoS 1 message until `Connection.acknowledge`, and sends it to the next connection.
        """

        client = _Client(
            *self.address.at,
            username=self._username,
            password=self._password,
            identifier=client_id,
            clean_session=not lasting,
            keepalive=_KEEPALIVE_S,
            will=will and aiomqtt.Will(*will, qos=1, retain=True),
            tls_context=self._tls,
            logger=_SILENT,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        client.hand_messages_to(receive, manual_ack)
        try:
            await client.__aenter__()
            _answered.add(str(self.address))
            yield Connection(client, str(self.address))
            await client.__aexit__(None, None, None)
        except aiomqtt.MqttError as error:
            raise BrokerError(f"broker {self.address}: {self._explain(error, client)}") from None
        finally:
            client.cut()

    def _explain(self, error: aiomqtt.MqttError, client: "_Client") -> str:
        cause = error.__context__
        if isinstance(error, aiomqtt.exceptions.MqttConnectError):
            return f"refused the login ({error.rc}): check the user name, the password and the certificate"
        if client.accepted:
            return "the connection was lost"
        if isinstance(cause, ssl.SSLCertVerificationError):
            if cause.verify_code in (HOSTNAME_MISMATCH, ADDRESS_MISMATCH):
                return (
                    f"the broker's certificate was not issued for {self.address.at.host}: "
                    "use the host name that was given to `railwatch init --broker-host`"
                )
            return f"the broker's certificate is not trusted ({clean(cause.verify_message)}): check tls.ca"
        if isinstance(cause, socket.gaierror):
            return "the host name does not resolve"
        if isinstance(cause, OSError) and cause.errno == errno.ECONNREFUSED:
            if self._is_default:
                return (
                    "connection refused. Give --config or --broker to name your cluster's broker. "
                    "Or run `railwatch up` to watch this machine, or `railwatch demo` for a simulated cluster"
                )
            return "connection refused: is a broker running there?"
        reason = clean(str(error))
        if str(self.address) in _answered:
            return reason
        if self._tls:
            return f"{reason}: check that this is a TLS port, and that tls.cert is valid and not revoked"
        return f"{reason}: does that port need mqtts://?"


class Connection:
    """An open connection, from `Broker.connect`."""

    def __init__(self, client: "_Client", address: str) -> None:
        self._client = client
        self._address = address
        self._alive_s = 0.0

    def has_saved(self, acknowledged_s: float) -> bool:
        """Whether the broker has stayed up long enough after that monotonic time to have saved to disk."""
        return self._alive_s - acknowledged_s > SAVED_AFTER_S

    async def publish(self, topic: str, payload: bytes, qos: int = 0, retain: bool = False) -> None:
        """At QoS 1, returns when the broker has acknowledged the message."""
        sent_s = time.monotonic()
        await self._client.publish(topic, payload, qos, retain)
        if qos:
            self._alive_s = sent_s

    async def subscribe(self, topics: Iterable[str], qos: int = 0) -> None:
        """Raises SubscriptionRefused if the broker refuses any of the filters."""
        filters = list(topics)
        if not filters:
            return
        codes: Iterable[Any] = await self._client.subscribe([(topic, qos) for topic in filters])
        refused = [topic for topic, code in zip(filters, codes, strict=False) if code.is_failure]
        if refused:
            named = refused[0]
            if len(refused) > 1:
                named += f" and {len(refused) - 1} more"
            raise SubscriptionRefused(
                f"broker {self._address}: refused the subscription to {named}: "
                "check the broker's ACL for this login"
            )

    async def catch_up(self, topics: Topics) -> None:
        """A round trip that changes nothing. What the broker has already sent arrives before its answer."""
        await self.unsubscribe([f"{topics.standing}/none"])

    def received(self) -> int:
        """How many messages the receiver has been given. Take this mark before saving them."""
        return self._client.received

    def acknowledge(self, mark: int) -> None:
        """With `manual_ack`, tell the broker that the messages up to a mark of this connection are saved.

        A broker sends only a few messages ahead of their acknowledgments: 20, for Mosquitto.
        """
        self._client.acknowledge(mark)

    async def unsubscribe(self, topics: Iterable[str]) -> None:
        if filters := list(topics):
            await self._client.unsubscribe(filters)

    async def run(self, *awaitables: Awaitable[object]) -> None:
        """Run the awaitables until one of them ends or the connection does."""
        await first_of(*awaitables, anext(self._client.messages))


class _Client(aiomqtt.Client):
    """Fixes how aiomqtt handles a failing connection.

    That takes private methods of aiomqtt and paho, so pyproject.toml pins both to the releases that were
    checked.
    """

    def hand_messages_to(self, receive: Receiver | None, manual_ack: bool) -> None:
        self.received = 0
        self._receive = receive
        self._manual_ack = manual_ack
        # Each message's place in the count of those received, its packet id and its QoS.
        self._unacknowledged: deque[tuple[int, int, int]] = deque()
        self._client.manual_ack_set(manual_ack)

    def acknowledge(self, mark: int) -> None:
        """In the order of arrival, as MQTT requires."""
        while self._unacknowledged and self._unacknowledged[0][0] <= mark:
            _, packet_id, qos = self._unacknowledged.popleft()
            self._client.ack(packet_id, qos)

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        """Hands each over as it is read: no task for each, and no queue to grow."""
        if self._receive:
            self._receive(message.topic, message.payload, message.retain)
        self.received += 1
        if self._manual_ack and message.qos:
            self._unacknowledged.append((self.received, message.mid, message.qos))

    @property
    def accepted(self) -> bool:
        return self._connected.done() and not self._connected.cancelled() and not self._connected.exception()

    def cut(self) -> None:
        """Close the socket without a DISCONNECT. aiomqtt leaves it open after a timeout."""
        if self._disconnected.done():
            self._disconnected.exception()
        else:
            self._disconnected.set_result(None)
        if sock := self._client.socket():
            self._loop.remove_writer(sock.fileno())
            self._client._sock_close()

    async def _wait_for(self, fut: Awaitable[_T], timeout: float | None) -> _T:
        """Fails as soon as the connection does, and unlike asyncio.wait_for never swallows a cancellation."""
        waiter = asyncio.ensure_future(fut)
        try:
            either: list[asyncio.Future[Any]] = [waiter, self._disconnected]
            await asyncio.wait(either, timeout=_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED)
            if waiter.done():
                return waiter.result()
            raise aiomqtt.MqttError(
                "the broker closed the connection"
                if self._disconnected.done()
                else f"no answer in {_TIMEOUT_S} s"
            )
        finally:
            if waiter is not fut:
                waiter.cancel()

    def _on_disconnect(self, *args: Any, **kwargs: Any) -> None:
        """aiomqtt ignores a close before the CONNACK, and waits out its time limit."""
        if not self._connected.done() and not self._disconnected.done():
            self._disconnected.set_result(None)
        super()._on_disconnect(*args, **kwargs)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        """aiomqtt registers the descriptor a turn later, when it may be closed, or another file's."""

        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def register() -> None:
            if sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(register)
