"""Sends incidents over HTTP, and the heartbeat whose absence tells of the monitor's death.

Events go out one request at a time, in order. Other incidents overtake a request that is slow. A request
that gets no answer is put off until all the rest have been tried. Its incident's later events are sent
meanwhile, and again after it, so the last one that the service gets is the newest.
"""

import asyncio
import hashlib
import itertools
import logging
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from railwatch.config import WebhookConfig
from railwatch.errors import RailwatchError
from railwatch.files.disk import read_text
from railwatch.runtime.tasks import wait_up_to
from railwatch.util.addresses import require_url
from railwatch.util.text import counted
from railwatch.util.units import MIB
from railwatch.wire.incidents import IncidentEvent
from railwatch_monitor import http_post, webhook_bodies
from railwatch_monitor.http_post import PostFailed, Rejected, Throttled, Unanswered
from railwatch_monitor.notifier import Notification, Notifier

log = logging.getLogger(__name__)

HEARTBEAT_S = 60.0
_SLOW_S = 2.0
_MAX_AT_ONCE = 16
_LONGEST_RETRY_S = 30.0
# Slack takes one message a second.
_GAPS_S = {"slack": 1.0}


class Webhook:
    """One entry of `monitor.webhooks`. It sends the events that the notifier queues under its name."""

    def __init__(self, config: WebhookConfig) -> None:
        self.config = config
        self._url = config.url
        # Its URL is a secret, so it is known by a hash, and shown by its host.
        url_hash = hashlib.sha256(f"{config.kind} {config.url}".encode()).hexdigest()[:6]
        self.name = f"{config.kind} at {require_url(config.url)} ({url_hash})"
        if config.kind == "alertmanager" and not urlsplit(config.url).path.endswith("/alerts"):
            self._url = f"{config.url.rstrip('/')}/api/v2/alerts"
        token = read_text(config.token_file, MIB).strip() if config.token_file else ""
        if not (token.isascii() and token.isprintable()):
            raise RailwatchError(
                f"{config.token_file}: a webhook's token must be one line of printable ASCII"
            )
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.tries = 0
        # Why the last try failed.
        self.refusal = ""
        # The same, but only if the failure means that this webhook cannot page.
        self.trouble = ""
        self._failures = 0
        self._paused_until_s = 0.0
        # Each request under way, with the ids of its incidents.
        self._requests: dict[asyncio.Task[None], set[str]] = {}
        # By incident's id, the sequence number up to which its events are put off.
        self._put_off: dict[str, int] = {}

    def wants(self, was_critical: bool) -> bool:
        return was_critical or self.config.severity == "warning"

    async def deliver(
        self, notifier: Notifier, still_open: Callable[["Webhook"], list[IncidentEvent]]
    ) -> None:
        refresh_s = 0.0
        async with asyncio.TaskGroup() as requests:
            while True:
                while (pause_s := self._paused_until_s - time.monotonic()) > 0:
                    await asyncio.sleep(pause_s)
                notifications = self._next_notifications(notifier)
                events = [notification.event for notification in notifications]
                is_idle = not notifications and not self._requests
                if is_idle and self.config.kind == "alertmanager" and time.monotonic() >= refresh_s:
                    events = still_open(self)
                    refresh_s = time.monotonic() + webhook_bodies.REFRESH_S
                if not events:
                    await wait_up_to(notifier.news[self.name], webhook_bodies.REFRESH_S)
                    continue
                request = requests.create_task(self._send(notifier, notifications, events))
                self._requests[request] = {event.id for event in events}
                request.add_done_callback(self._requests.pop)
                request.add_done_callback(lambda _: notifier.news[self.name].set())
                await asyncio.wait([request], timeout=_SLOW_S)
                await asyncio.sleep(_GAPS_S.get(self.config.kind, 0))

    def _next_notifications(self, notifier: Notifier) -> list[Notification]:
        if len(self._requests) >= _MAX_AT_ONCE:
            return []
        busy = set[str]().union(*self._requests.values())
        due = (
            notification
            for notification in notifier.queues[self.name].values()
            if notification.event.id not in busy
            and notification.sequence > self._put_off.get(notification.event.id, 0)
        )
        notifications = list(itertools.islice(due, webhook_bodies.BATCH[self.config.kind]))
        if not notifications and not busy and self._put_off:
            self._put_off.clear()
            return self._next_notifications(notifier)
        return notifications

    async def _send(
        self, notifier: Notifier, notifications: list[Notification], events: list[IncidentEvent]
    ) -> None:
        started_s = time.monotonic()
        try:
            await http_post.post(
                self._url, webhook_bodies.body(self.config.kind, events, time.time()), self._headers
            )
        except Unanswered as failure:
            self._note_failure(failure)
            self._put_off |= {notification.event.id: notification.sequence for notification in notifications}
            return
        except Rejected as failure:
            self._note_failure(failure)
            notifier.dropped[self.name] += len(notifications)
        except PostFailed as failure:
            self._note_failure(failure)
            wait_s = min(_LONGEST_RETRY_S, 2.0 ** min(self._failures - 1, 10))
            if isinstance(failure, Throttled):
                wait_s = failure.wait_s
            self._paused_until_s = max(self._paused_until_s, time.monotonic() + wait_s)
            return
        else:
            log.debug(
                "webhook %s took %s in %.2f s",
                self.name,
                counted(len(events), "event"),
                time.monotonic() - started_s,
            )
            if self.refusal:
                log.info("webhook %s works again", self.name)
            self.tries += 1
            self._failures = 0
            self.refusal = ""
            self.trouble = ""
        for notification in notifications:
            if notification.event.id in self._put_off:
                self._put_off[notification.event.id] = notification.sequence
            else:
                notifier.done(self.name, notification)

    def _note_failure(self, failure: PostFailed) -> None:
        if str(failure) != self.refusal:
            log.warning("webhook %s failed: %s", self.name, failure)
        self.tries += 1
        self._failures += 1
        self.refusal = str(failure)
        # One rejected body says little about the next, and a service that asks for a short wait is working.
        is_brief = isinstance(failure, Throttled) and failure.wait_s <= HEARTBEAT_S
        is_working = (is_brief or isinstance(failure, Rejected)) and self._failures <= 2
        self.trouble = "" if is_working else self.refusal


class Heartbeat:
    """Posts to `monitor.heartbeat_url` once a minute, for a service that pages when the posts stop."""

    def __init__(self, url: str, cluster: str) -> None:
        self._url = url
        self._cluster = cluster
        self.trouble = ""

    async def beat(self, can_page: Callable[[], bool]) -> None:
        """It also stops while the monitor lives and cannot page."""
        while True:
            if can_page():
                await self._post()
            await asyncio.sleep(HEARTBEAT_S)

    async def _post(self) -> None:
        try:
            await http_post.post(self._url, {"cluster": self._cluster}, {})
        except PostFailed as failure:
            if str(failure) != self.trouble:
                log.warning("the post to monitor.heartbeat_url failed: %s", failure)
            self.trouble = str(failure)
        else:
            log.debug("posted to monitor.heartbeat_url")
            if self.trouble:
                log.info("monitor.heartbeat_url works again")
            self.trouble = ""
