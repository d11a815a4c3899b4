"""Incidents' events on their way out. Each stays on disk until every destination has had it."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable

from msgspec import Struct

from railwatch.bus.connection import SAVED_AFTER_S, Connection
from railwatch.bus.outbox import MAX_EVENTS, Outbox
from railwatch.runtime.store import Store
from railwatch.runtime.tasks import wait_up_to
from railwatch.wire.incidents import IncidentEvent

log = logging.getLogger(__name__)

# The destinations beside the webhooks. These names are stored.
BROKER = "broker"
HISTORY = "history"
# Begins the name of each notification's fact in monitor.db.
_FACT_PREFIX = "letter/"


class Notification(Struct):
    sequence: int
    event: IncidentEvent
    # The destinations that have not had it.
    waiting: set[str]


class Notifier:
    """Keeps a queue for each destination. A destination reads its queue, and calls `done` for each event."""

    def __init__(self, store: Store, outbox: Outbox, webhooks: Iterable[str]) -> None:
        self._outbox = outbox
        self.queues: dict[str, dict[int, Notification]] = {name: {} for name in (BROKER, HISTORY, *webhooks)}
        self.news = {name: asyncio.Event() for name in self.queues}
        self.dropped: Counter[str] = Counter()
        self._sequence = 0
        self._saving: list[Notification] = []
        self._new_webhooks = self.queues.keys() - {BROKER, HISTORY, *store.fact("webhooks", list[str]())}
        # Those that wait for a webhook which is no longer in the config.
        self._orphans: list[Notification] = []
        for notification in store.facts(_FACT_PREFIX, Notification):
            self._sequence = notification.sequence
            if notification.waiting - self.queues.keys():
                self._orphans.append(notification)
            self._queue(notification)

    async def follow_config(self, still_open: Callable[[str], list[IncidentEvent]]) -> None:
        """A webhook that is new, or has a corrected URL, gets every open incident."""
        events = [(event, [name]) for name in self._new_webhooks for event in still_open(name)]
        await self.send(events)
        resent = {event.id for event, _ in events}
        for notification in self._orphans:
            if notification.event.id not in resent:
                self.dropped["a webhook that was removed"] += 1
            notification.waiting &= self.queues.keys()
            self._store(notification)
        self._outbox.set_fact("webhooks", sorted(self.queues))

    async def send(self, events: Iterable[tuple[IncidentEvent, Iterable[str]]]) -> None:
        """Saves each event with its destinations, and then queues it."""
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
        self, connection: Connection, topic: str, still_open: Callable[[], list[IncidentEvent]]
    ) -> None:
        """To the broker. An event is done only once the broker has had time to save it."""
        queue = self.queues[BROKER]
        queued = {notification.event.id for notification in (*queue.values(), *self._saving)}
        for event in still_open():
            if event.id not in queued:
                await connection.publish(topic, event.payload(), qos=1)
        sent: deque[tuple[float, Notification]] = deque()
        last_sequence = 0
        while True:
            for notification in [each for each in queue.values() if each.sequence > last_sequence]:
                await connection.publish(topic, notification.event.payload(), qos=1)
                log.debug(
                    "published event %s of incident %s", notification.event.event_id, notification.event.id
                )
                sent.append((time.monotonic(), notification))
                last_sequence = notification.sequence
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
        name = f"{_FACT_PREFIX}{notification.sequence:015}"
        self._outbox.set_fact(name, notification if notification.waiting else None)
