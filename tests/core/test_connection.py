"""The connection, against Mosquitto."""

import asyncio
import socket

import pytest

from railwatch.bus.connection import Broker, BrokerError, SubscriptionRefused
from railwatch.config import BrokerConfig, Config
from tests.support import brokers
from tests.support.waiting import eventually


def broker_of(cluster):
    return Broker(Config(broker=BrokerConfig(url=cluster.url)))


async def test_a_refused_subscription_is_an_error_that_names_the_filter(cluster):
    brokers.allowing_subscriptions_to(cluster, "open/#")
    async with broker_of(cluster).connect("reader") as connection:
        await connection.subscribe(["open/a"], qos=1)
        with pytest.raises(SubscriptionRefused, match=r"refused the subscription to closed/\+: "):
            await connection.subscribe(["open/b", "closed/+"], qos=1)


def test_alerts_ends_with_an_error_if_its_subscription_is_refused(cluster):
    brokers.allowing_subscriptions_to(cluster, "open/#")
    done = cluster.railwatch("alerts", "--incidents")
    assert done.returncode == 2
    assert "refused the subscription to railwatch/v1/default/incidents" in done.stderr
    assert "following" not in done.stderr


async def test_the_broker_sends_again_exactly_what_was_not_acknowledged(cluster):
    cluster.broker()
    broker = broker_of(cluster)
    payloads = []

    def session():
        return broker.connect(
            "recorder", lambda _, payload, __: payloads.append(payload), lasting=True, manual_ack=True
        )

    async with session() as connection:
        await connection.subscribe(["alerts"], qos=1)
        await connection.publish("alerts", b"saved", qos=1)
        await connection.publish("alerts", b"needs no ack", qos=0)
        await eventually(lambda: len(payloads) == 2)
        mark = connection.received()
        await connection.publish("alerts", b"not saved", qos=1)
        await eventually(lambda: len(payloads) == 3)
        connection.acknowledge(mark)
        connection.acknowledge(mark)
    # The connection is closed, so this must do nothing.
    connection.acknowledge(connection.received())

    payloads.clear()
    async with session() as connection:
        await connection.publish("alerts", b"last", qos=1)
        await eventually(lambda: b"last" in payloads)
    assert payloads == [b"not saved", b"last"]


async def test_tls_is_suggested_only_for_a_broker_that_has_never_answered(cluster):
    async def failure():
        listener = socket.create_server(("127.0.0.1", cluster.port))
        async with await asyncio.start_server(lambda _, writer: writer.close(), sock=listener):
            with pytest.raises(BrokerError) as raised:
                async with broker_of(cluster).connect("client"):
                    pass
        return str(raised.value)

    assert "mqtts://?" in await failure()
    mosquitto = cluster.broker()
    async with broker_of(cluster).connect("client"):
        pass
    mosquitto.kill()
    mosquitto.wait()
    assert "mqtts://?" not in await failure()
