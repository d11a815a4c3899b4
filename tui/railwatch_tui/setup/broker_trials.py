"""Tries what Railwatch needs of a broker, for `railwatch doctor`.

It writes under runs/, which the ACL from `railwatch init` allows an operator, with ids that viewers ignore,
and removes what it leaves there. It also sends one empty message under doctor/, which that ACL denies.
A broker drops silently what it will not deliver, so each trial sees which messages come back.
"""

import asyncio
import contextlib
import ssl
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable

from railwatch.bus.connection import Broker, BrokerError, Connection, SubscriptionRefused, Will
from railwatch.config import BrokerConfig, Config
from railwatch.runtime.tls import client_context
from railwatch.util import names
from railwatch.v1 import fleet_pb2
from railwatch.wire.topics import BROKER_TEST, Topics
from railwatch_tui.setup import doctor
from railwatch_tui.setup.doctor import Grade, Remark

_ACL = "Copy broker/acl and broker/mosquitto.conf from `railwatch init` again, and restart Mosquitto."
_NEEDS = "Use Mosquitto with the config from `railwatch init`. docs/mqtt.md lists what a broker must do."
# How long to wait for a message that should arrive, and for one that should not.
_ARRIVAL_S = 3.0
_SILENCE_S = 0.5
_PAYLOAD = fleet_pb2.Run(title="doctor's test of the broker").SerializeToString()


class _Inbox:
    """The topics on which messages have arrived."""

    def __init__(self) -> None:
        self.live: set[str] = set()
        self.retained: set[str] = set()

    def receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if retained:
            self.retained.add(topic)
        else:
            self.live.add(topic)


async def _soon(condition: Callable[[], bool], timeout_s: float = _ARRIVAL_S) -> bool:
    deadline_s = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline_s:
        await asyncio.sleep(0.02)
    return condition()


class _Crash(Exception):
    """Ends a connection as a crash would."""


class _Trials:
    """The tests of a broker. Those that return text return what is wrong, or "" if they pass."""

    def __init__(self, config: Config) -> None:
        self.broker = Broker(config)
        self._topics = Topics(config.cluster)
        self._id = uuid.uuid4().hex[:12]

    def _topic(self, suffix: str) -> str:
        return self._topics.run(f"{BROKER_TEST}{self._id}{suffix}")

    def connect(
        self, client: str, inbox: _Inbox | None = None, will: Will | None = None, lasting: bool = False
    ) -> contextlib.AbstractAsyncContextManager[Connection]:
        receive = inbox.receive if inbox else None
        return self.broker.connect(f"railwatch-doctor-{self._id}-{client}", receive, will, lasting)

    async def may_write_anywhere(self) -> bool:
        return await self._echoes(f"{self._topics.root}doctor/{self._id}", _SILENCE_S)

    async def may_write_runs(self) -> bool:
        return await self._echoes(self._topic(""), _ARRIVAL_S)

    async def _echoes(self, topic: str, timeout_s: float) -> bool:
        inbox = _Inbox()
        # Some brokers refuse the subscription, or close the connection, over a topic that their ACL denies.
        with contextlib.suppress(BrokerError):
            async with self.connect("echo", inbox) as connection:
                await connection.subscribe([topic], qos=1)
                await connection.publish(topic, b"", qos=1)
                await _soon(lambda: topic in inbox.live, timeout_s)
        return topic in inbox.live

    async def subscriptions(self) -> str:
        topics = self._topics
        filters = [topics.roster, topics.topology, topics.standing, topics.monitor, topics.incidents]
        filters += [topics.run("+"), topics.finding("+"), topics.job("+"), f"{topics.root}alerts/+/+"]
        filters += [topics.node("+", leaf) for leaf in ("presence", "status", "probes")]
        filters += [topics.node(self._id, leaf) for leaf in ("inventory", "telemetry")]
        try:
            async with self.connect("filters") as connection:
                await connection.subscribe(filters)
        except SubscriptionRefused as error:
            return str(error)
        return ""

    async def fabric_topic(self) -> str:
        topic = self._topics.fabric
        inbox = _Inbox()
        with contextlib.suppress(SubscriptionRefused):
            async with self.connect("fabric", inbox) as connection:
                await connection.subscribe([topic], qos=1)
                if await _soon(lambda: topic in inbox.live | inbox.retained):
                    return ""
        return (
            f"the monitor knows the fabric, but nothing arrives on {topic}, "
            "so `railwatch status` and the live view do not show it"
        )

    async def retained_messages(self) -> str:
        plain = self._topic("")
        dotted = self._topic(".rack1")
        inbox = _Inbox()
        async with self._removing(plain, dotted):
            async with self.connect("writer") as writer:
                await writer.publish(plain, _PAYLOAD, qos=1, retain=True)
                await writer.publish(dotted, _PAYLOAD, qos=1, retain=True)
            async with self.connect("reader", inbox) as reader:
                await reader.subscribe([self._topics.run("+")], qos=1)
                await _soon(lambda: {plain, dotted} <= inbox.retained)
        if plain not in inbox.retained:
            return "a wildcard subscription got no retained message, so viewers miss faults and lost nodes"
        if dotted not in inbox.retained:
            return "a topic with a dot did not match a wildcard, so a node such as n3.rack1 is invisible"
        return ""

    async def wills(self) -> str:
        topic = self._topic("-will")
        present = _Inbox()
        late = _Inbox()
        async with self._removing(topic):
            async with self.connect("present", present) as watcher:
                await watcher.subscribe([topic], qos=1)
                with contextlib.suppress(_Crash):
                    async with self.connect("dying", will=Will(topic, _PAYLOAD)):
                        raise _Crash
                if not await _soon(lambda: topic in present.live):
                    return "a client's last will was not published, so a lost node is detected late"
            async with self.connect("late", late) as watcher:
                await watcher.subscribe([topic], qos=1)
                if not await _soon(lambda: topic in late.retained):
                    return "a client's last will was not retained, so a new viewer misses that a node is lost"
        return ""

    async def sessions(self) -> str:
        topic = self._topic("-queued")
        inbox = _Inbox()
        try:
            async with self.connect("away", lasting=True) as subscriber:
                await subscriber.subscribe([topic], qos=1)
            async with self.connect("writer") as writer:
                await writer.publish(topic, _PAYLOAD, qos=1)
            async with self.connect("away", inbox, lasting=True):
                # amqtt marks a queued message as retained.
                has_come = await _soon(lambda: topic in inbox.live | inbox.retained)
        finally:
            # A clean session removes the one before it.
            async with self.connect("away"):
                pass
        if not has_come:
            return "nothing was queued for a persistent session, so a subscriber that restarts loses alerts"
        return ""

    @contextlib.asynccontextmanager
    async def _removing(self, *topics: str) -> AsyncIterator[None]:
        try:
            yield
        finally:
            with contextlib.suppress(BrokerError):
                async with self.connect("cleaner") as connection:
                    for topic in topics:
                        await connection.publish(topic, b"", qos=1, retain=True)


async def examine(config: Config, role: str) -> AsyncIterator[Remark]:
    """Test the broker. `role` is the certificate's subject (a role or a node), or "" with no certificate."""
    trials = _Trials(config)
    try:
        async with trials.connect("login"):
            pass
    except BrokerError as error:
        fix = (
            "On the broker's host, check `systemctl status mosquitto`, Mosquitto's log, and the firewall. "
            "On Kubernetes, check the broker's pod, and your `kubectl port-forward` if you use one."
        )
        if config.tls.cert:
            # A broker ends the connection of a revoked certificate, and may give no reason.
            fix += f" If the log says that this certificate is revoked, {doctor.REISSUE}."
        if config.broker == BrokerConfig():
            fix = "No broker is configured. Give --config, such as /etc/railwatch/agent/railwatch.toml."
        yield Remark(Grade.PROBLEM, "broker", str(error), fix)
        return
    yield Remark(Grade.OK, "broker", f"connected to {trials.broker.address}")
    if remark := await _of_certificate(config):
        yield remark
    is_open = await trials.may_write_anywhere()
    must_write = role in (names.OPERATOR, names.MONITOR)
    may_write = (is_open or must_write or not role) and await trials.may_write_runs()
    yield _of_acl(config, role, is_open, must_write and not may_write)
    if not role or role.startswith("role:"):
        yield await _tried(
            "subscribe", trials.subscriptions, "the broker accepts a viewer's subscriptions", _ACL
        )
    if may_write:
        yield await _tried(
            "retained",
            trials.retained_messages,
            "the broker delivers retained messages to wildcard subscriptions",
        )
        yield await _tried("wills", trials.wills, "the broker publishes and retains a client's last will")
        yield await _tried("sessions", trials.sessions, "the broker queues messages for a persistent session")
    elif not role:
        text = "retained messages, wills and sessions were not tested: this login may not write to runs/"
        yield Remark(Grade.WARNING, "retained", text, "Run doctor with an operator's config.")


async def of_fabric_topic(config: Config) -> Remark:
    """Only for a monitor that knows a fabric, and so has published it."""
    fix = (
        "Let the monitor write that topic, and viewers read it: run `railwatch init` again, "
        "copy broker/acl to the broker, and restart Mosquitto."
    )
    return await _tried("acl", _Trials(config).fabric_topic, "the broker passes on the fabric topic", fix)


async def _tried(about: str, trial: Callable[[], Awaitable[str]], passed: str, fix: str = _NEEDS) -> Remark:
    try:
        trouble = await trial()
    except BrokerError as error:
        trouble = f"could not verify that {passed}: {error}"
    if trouble:
        return Remark(Grade.PROBLEM, about, trouble, fix)
    return Remark(Grade.OK, about, passed)


def _of_acl(config: Config, role: str, is_open: bool, is_shut_out: bool) -> Remark:
    if is_open and role:
        return Remark(
            Grade.PROBLEM,
            "acl",
            "this role may write to any topic, so one node could impersonate another",
            _ACL,
        )
    if is_open:
        return Remark(
            Grade.WARNING,
            "acl",
            "the broker has no ACL, so this login may write to any topic",
            "For a cluster, use the broker config that `railwatch init` writes.",
        )
    if is_shut_out:
        text = f"this role may not read or write the topics of the cluster '{config.cluster}'"
        return Remark(Grade.PROBLEM, "acl", text, f"Check `cluster` in the config. {_ACL}")
    return Remark(Grade.OK, "acl", "this role cannot write outside its own topics")


async def _of_certificate(config: Config) -> Remark | None:
    address = config.broker.address
    if not address.tls:
        return None
    try:
        _, writer = await asyncio.wait_for(
            asyncio.open_connection(*address.at, ssl=client_context(config.tls)), 10
        )
    except OSError:
        return None
    own = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    writer.transport.abort()
    return doctor.of_certificate(
        "broker", ssl.DER_cert_to_PEM_cert(own), time.time(), name="the broker's certificate"
    )
