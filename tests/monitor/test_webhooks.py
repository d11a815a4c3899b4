"""Webhooks against HTTP servers on loopback that misbehave, with the time limits shortened."""

import asyncio
import contextlib
import json
import logging
import time

import pytest
from msgspec.structs import replace

from railwatch.bus.outbox import Outbox
from railwatch.config import WebhookConfig
from railwatch.runtime.store import Store
from railwatch.wire.topics import Topics
from railwatch_monitor import http_post, webhooks
from railwatch_monitor.notifier import Notifier
from tests.support.incidents import event_of, fault
from tests.support.waiting import eventually

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
EVENT = event_of(fault("n0"))


class Rig:
    """`answer` is given each event's name and the connection."""

    def __init__(self):
        self.got, self.times_s, self.heads = [], [], []

    async def serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            self.heads.append(head)
            length = int(head.partition("content-length:")[2].split()[0])
            self.got.append(json.loads(await reader.readexactly(length))["summary"])
            self.times_s.append(time.monotonic())
            await self.answer(self.got[-1], writer)

    async def send(self, *names):
        """A name's first notification is its incident."""
        await self.notifier.send(
            (replace(EVENT, id=name[0], summary=name), [self.hook.name]) for name in names
        )

    def is_delivered(self):
        return not self.notifier.queues[self.hook.name]


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(webhooks, "_SLOW_S", 0.05)
    rig, store = Rig(), Store(tmp_path / "monitor.db")
    server = await asyncio.start_server(rig.serve, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/s3cret"
    rig.hook, outbox = webhooks.Webhook(WebhookConfig(url=url)), Outbox(store, Topics("c"))
    rig.notifier = Notifier(store, outbox, [rig.hook.name])
    persisting = asyncio.create_task(outbox.persist())
    rig.delivering = asyncio.create_task(rig.hook.deliver(rig.notifier, lambda _: []))
    yield rig
    for task in (persisting, rig.delivering):
        task.cancel()
    await asyncio.gather(persisting, rig.delivering, return_exceptions=True)
    server.close()


async def never_finish(writer):
    while True:
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        await writer.drain()
        await asyncio.sleep(0.02)


async def test_a_slow_answer_holds_up_only_its_own_incident_and_is_not_repeated(rig):
    release = asyncio.Event()

    async def answer(name, writer):
        if name == "a1":
            await release.wait()
        writer.write(OK)

    rig.answer = answer
    await rig.send("a1", "a2", "b1")
    await eventually(lambda: "b1" in rig.got)
    release.set()
    await eventually(rig.is_delivered)
    assert (rig.got, rig.hook.trouble) == (["a1", "b1", "a2"], "")


async def test_an_endless_answer_is_a_failure_and_later_events_get_past_it(rig, monkeypatch):
    monkeypatch.setattr(http_post, "TIMEOUT_S", 1.0)
    troubles = []

    async def answer(name, writer):
        troubles.append(rig.hook.trouble)
        if len(rig.got) == 1:
            await never_finish(writer)
        writer.write(OK)

    rig.answer = answer
    await rig.send("a1", "a2")
    await eventually(rig.is_delivered)
    assert rig.got == ["a1", "a2", "a1", "a2"]
    assert troubles == ["", "no HTTP response within 1 s", "", ""]


async def test_a_request_under_way_does_not_delay_a_stop(rig):
    rig.answer = lambda _, writer: never_finish(writer)
    await rig.send("a1")
    await eventually(lambda: rig.got)
    rig.delivering.cancel()
    await eventually(rig.delivering.done, 5)
    assert not rig.is_delivered()


async def test_an_endless_body_is_not_read(rig):
    async def answer(_, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nPolicy: %s\r\n\r\n" % (b"x" * 9000))
        await never_finish(writer)

    rig.answer = answer
    await rig.send("a1")
    await eventually(rig.is_delivered, 5)
    assert rig.got == ["a1"]


async def test_retry_after_is_honored_and_is_no_failure(rig):
    troubles = []

    async def answer(_, writer):
        troubles.append(rig.hook.trouble)
        writer.write(OK if len(rig.got) > 1 else b"HTTP/1.1 429 Slow\r\nRetry-After: 2\r\n\r\n")

    rig.answer = answer
    await rig.send("a1")
    await eventually(rig.is_delivered)
    assert (rig.got, troubles) == (["a1", "a1"], ["", ""])
    assert rig.times_s[1] - rig.times_s[0] >= 2


async def test_what_is_not_http_is_a_failure_that_keeps_the_url_secret(rig):
    async def answer(_, writer):
        writer.write(b"SSH-2.0-OpenSSH\r\n\r\n")

    rig.answer = answer
    await rig.send("a1")
    await eventually(lambda: rig.hook.trouble)
    assert "no valid HTTP" in rig.hook.trouble and "s3cret" not in rig.hook.trouble


async def test_a_failure_and_the_recovery_are_logged_without_the_url(rig, caplog):
    async def answer(_, writer):
        writer.write(OK if len(rig.got) > 1 else b"HTTP/1.1 400 No\r\n\r\n")

    caplog.set_level(logging.DEBUG, "railwatch_monitor")
    rig.answer = answer
    await rig.send("a1", "a2")
    await eventually(rig.is_delivered)
    assert [record.levelname for record in caplog.records] == ["WARNING", "DEBUG", "INFO"]
    assert "status 400" in caplog.text and "works again" in caplog.text and "s3cret" not in caplog.text


async def test_it_follows_the_proxy_variables_and_not_netrc(rig, tmp_path, monkeypatch):
    async def answer(_, writer):
        writer.write(OK)

    rig.answer = answer
    (tmp_path / "netrc").write_text("default login me password s3cret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", rig.hook.config.url)
    monkeypatch.setenv("no_proxy", "")
    await http_post.post("http://127.0.0.1:9/hook?sig=a%2Fb", {"summary": "a1"}, {})
    assert (
        rig.heads[0].startswith("post http://127.0.0.1:9/hook?sig=a%2fb ")
        and "authorization" not in rig.heads[0]
    )


@pytest.mark.parametrize(
    ("header", "wait_s"),
    [
        ("30", 30),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 0),
        ("9" * 400, 900),
        ("soon", 0),
        ("-5", 0),
        ("", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date(header, wait_s):
    assert http_post.retry_after_s(header, 100) == wait_s
