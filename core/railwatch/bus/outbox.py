"""Takes a ledger's events to the disk, and from there to the broker, so that no alert is lost.

An event is committed together with its fault. It is deleted only when the broker has acknowledged it and then
stayed up for a minute, because a broker that is killed loses what it has not saved. Each new connection sends
again the events not yet deleted, and the latest event of every open fault.
"""

import asyncio
import logging
import sqlite3
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from railwatch.bus.connection import SAVED_AFTER_S, Connection
from railwatch.faults.ledger import Ledger
from railwatch.faults.model import Event
from railwatch.faults.past import PastFaults
from railwatch.runtime.store import Batch, Store, encode
from railwatch.runtime.tasks import wait_up_to
from railwatch.runtime.write_behind import SLOW_DISK_S, WriteBehind
from railwatch.wire.faults import alert_payload
from railwatch.wire.topics import Topics

log = logging.getLogger(__name__)

MAX_EVENTS = 10_000


class Outbox:
    """Owns the ledger. `persist` saves its changes, and `deliver` publishes its events
    once they are saved.
    """

    def __init__(self, store: Store, topics: Topics) -> None:
        self.ledger = Ledger(store.entries(), store.fact("history", PastFaults()))
        self._store = store
        self._topics = topics
        self._waiting = deque(store.outbox())
        self._acknowledged: deque[tuple[float, Event]] = deque()
        self._committing: list[Event] = []
        self._unwritten = Batch()
        self._writing: asyncio.Future[None] | None = None
        self._thread = ThreadPoolExecutor(1, "store")
        self._writer = WriteBehind(self._commit)
        self._to_send = asyncio.Event()
        self._disk_trouble = ""
        self.dropped = 0

    @property
    def notices(self) -> list[str]:
        notices = []
        if self._disk_trouble:
            notices.append(f"alerts are not being saved to disk: {self._disk_trouble}")
        if self.dropped:
            notices.append(
                f"{self.dropped:,} alerts were dropped: the queue for the broker holds only {MAX_EVENTS:,}"
            )
        return notices

    def set_fact(self, name: str, value: object) -> None:
        """The fact is committed with the ledger's next changes. None deletes it."""
        self._unwritten.facts[name] = None if value is None else encode(value)

    def notice_changes(self) -> None:
        """Call after using the ledger. Events are written at once, and all else within a second."""
        if self.ledger.changes.events:
            self._writer.write_soon()

    async def persist(self) -> None:
        await self._writer.run()

    async def saved(self) -> bool:
        """Waits until all that has changed is on disk, or cannot be put there."""
        await self._writer.flushed()
        return not self._disk_trouble

    async def close(self) -> None:
        await self._commit()
        if self._writing is None:
            self._store.close()
        self._thread.shutdown(wait=False)

    async def deliver(self, connection: Connection) -> None:
        """Runs for as long as the connection does."""
        self._waiting.extendleft(event for _, event in reversed(self._acknowledged))
        self._acknowledged.clear()
        unsent = {event.id for event in (*self._waiting, *self._committing, *self.ledger.changes.events)}
        repeats = [
            entry.event
            for entry in self.ledger.entries.values()
            if entry.event_id and entry.event_id not in unsent and not (entry.owed or self.ledger.muted)
        ]
        for event in repeats:
            await self._publish(connection, event)
        while True:
            while self._waiting:
                event = self._waiting[0]
                await self._publish(connection, event)
                if self._waiting and self._waiting[0] is event:
                    self._acknowledged.append((time.monotonic(), self._waiting.popleft()))
            while self._acknowledged and connection.has_saved(self._acknowledged[0][0]):
                self._unwritten.delivered.add(self._acknowledged.popleft()[1].id)
            await wait_up_to(self._to_send, SAVED_AFTER_S / 4)

    async def _publish(self, connection: Connection, event: Event) -> None:
        payload = alert_payload(event)
        for severity in event.severities:
            await connection.publish(self._topics.alert(severity, event.fault.node), payload, qos=1)

    async def _commit(self) -> None:
        changes = self.ledger.take_changes()
        batch = self._unwritten
        batch.entries |= {
            identity: encode(entry) if entry else None for identity, entry in changes.entries.items()
        }
        batch.events |= {event.id: encode(event) for event in changes.events}
        if changes.history:
            self.set_fact("history", self.ledger.history)
        self._committing = changes.events
        await self._write()
        self._committing = []
        # If the disk has failed, an alert that is late or unsaved is still better than none.
        self._waiting += changes.events
        while len(self._acknowledged) + len(self._waiting) > MAX_EVENTS:
            if self._acknowledged:
                _, oldest = self._acknowledged.popleft()
            else:
                oldest = self._waiting.popleft()
                self.dropped += 1
            self._unwritten.delivered.add(oldest.id)
        if changes.events:
            self._to_send.set()

    async def _write(self) -> None:
        """At most one write is under way, and a batch that fails joins the next."""
        if self._writing is None:
            if self._unwritten == Batch():
                return
            batch = self._unwritten
            self._unwritten = Batch()
            self._writing = asyncio.get_running_loop().run_in_executor(self._thread, self._store.write, batch)
            self._writing.add_done_callback(lambda written: self._written(batch, written))
        await asyncio.wait([self._writing], timeout=SLOW_DISK_S)
        if self._writing is not None:
            self._set_disk_trouble(f"a write has taken more than {SLOW_DISK_S:g} s")

    def _written(self, batch: Batch, written: asyncio.Future[None]) -> None:
        self._writing = None
        try:
            written.result()
            self._set_disk_trouble("")
        except sqlite3.Error as error:
            self._set_disk_trouble(str(error))
            newer = self._unwritten
            delivered = batch.delivered | newer.delivered
            events = batch.events | newer.events
            self._unwritten = Batch(
                batch.entries | newer.entries,
                {identity: event for identity, event in events.items() if identity not in delivered},
                delivered - events.keys(),
                batch.facts | newer.facts,
            )

    def _set_disk_trouble(self, trouble: str) -> None:
        if trouble and trouble != self._disk_trouble:
            log.warning("alerts are not being saved to disk: %s", trouble)
        self._disk_trouble = trouble
