"""Incidents' events on their way out. Each stays on disk until every destination has had it."""

import asyncio
import json
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from railwatch.bus.connection import SAVED_AFTER_S, Connection
from railwatch.bus.outbox import MAX_EVENTS, Outbox
from railwatch.runtime.store import Store
from railwatch.runtime.tasks import wait_up_to

BROKER, HISTORY = "broker", "history"
Event = dict[str, Any]


class Notification(Struct):
    sequence: int
    event: Event
    waiting: set[str]


def _upgrade(event: Event) -> None:
    """Version 1 did not store the severities. After its first event, an incident may have had either."""
    event.setdefault(
        "severities", [event["severity"]] if event["event"] == "raised" else ["warning", "critical"]
    )


class Notifier:
    def __init__(self, store: Store, outbox: Outbox, destinations: Iterable[str]) -> None:
        self._outbox = outbox
        self.queues: dict[str, dict[int, Notification]] = {
            name: {} for name in (BROKER, HISTORY, *destinations)
        }
        self.news = {name: asyncio.Event() for name in self.queues}
        self.dropped: Counter[str] = Counter()
        self._sequence = 0
        self._saving: list[Notification] = []
        self._new, self._orphans = (
            self.queues.keys() - {BROKER, HISTORY, *store.fact("webhooks", list[str]())},
            list[Notification](),
        )
        for notification in store.facts("letter/", Notification):
            self._sequence = notification.sequence
            _upgrade(notification.event)
            if notification.waiting - self.queues.keys():
                self._orphans.append(notification)
            self._queue(notification)

    async def follow_config(self, still_open: Callable[[str], list[Event]]) -> None:
        """A webhook that is new, or has a mended URL, gets every open incident."""
        events = [(event, [name]) for name in self._new for event in still_open(name)]
        await self.send(events)
        resent = {event["id"] for event, _ in events}
        for notification in self._orphans:
            self.dropped["a webhook that was removed"] += notification.event["id"] not in resent
            notification.waiting &= self.queues.keys()
            self._store(notification)
        self._outbox.set_fact("webhooks", sorted(self.queues))

    async def send(self, events: Iterable[tuple[Event, Iterable[str]]]) -> None:
        """Each with its destinations."""
        notifications = []
        for event, destinations in events:
            self._sequence += 1
            notifications.append(Notification(self._sequence, event, set(destinations)))
            self._store(notifications[-1])
        if notifications:
            self._saving = notifications
            await self._outbox.saved()
            self._saving = []
        for notification in notifications:
            self._queue(notification)

    def done(self, destination: str, notification: Notification) -> None:
        if self.queues[destination].pop(notification.sequence, None):
            notification.waiting.remove(destination)
            self._store(notification)

    async def deliver(
        self, connection: Connection, topic: str, still_open: Callable[[], list[Event]]
    ) -> None:
        """To the broker, as the outbox delivers alerts: what it may not have saved is sent again."""
        queue, sent, last = self.queues[BROKER], deque[tuple[float, Notification]](), 0
        queued = {notification.event["id"] for notification in (*queue.values(), *self._saving)}
        for event in (event for event in still_open() if event["id"] not in queued):
            await connection.publish(topic, json.dumps(event).encode(), qos=1)
        while True:
            for notification in [
                notification for notification in queue.values() if notification.sequence > last
            ]:
                await connection.publish(topic, json.dumps(notification.event).encode(), qos=1)
                sent.append((time.monotonic(), notification))
                last = notification.sequence
            while sent and connection.has_saved(sent[0][0]):
                self.done(BROKER, sent.popleft()[1])
            await wait_up_to(self.news[BROKER], SAVED_AFTER_S / 4)

    def _queue(self, notification: Notification) -> None:
        for name in notification.waiting & self.queues.keys():
            queue = self.queues[name]
            queue[notification.sequence] = notification
            if len(queue) > MAX_EVENTS:
                self.done(name, next(iter(queue.values())))
                self.dropped[name] += 1
            self.news[name].set()

    def _store(self, notification: Notification) -> None:
        self._outbox.set_fact(
            f"letter/{notification.sequence:015}", notification if notification.waiting else None
        )
