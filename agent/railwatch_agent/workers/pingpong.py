"""One message at a time, there and back. Its last byte is its number, which the answer repeats."""

from __future__ import annotations

import select
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import meter as metering
    from railwatch_agent.workers import port
    from railwatch_agent.workers.lanes import Move
else:
    import meter as metering
    import port

_SIGNAL_EVERY = 16
# A datagram that is not back by then is lost.
_LOST_NS = 10**9
_SPINS = 64


class PingPong:
    """One end of a ping-pong. `serve` sends first and measures, and `answer` echoes."""

    def __init__(
        self, move: Move, table: list[Any], meter: metering.Meter, events: port.CompletionEvents | None
    ) -> None:
        self._move = move
        self._lane = move.lane
        self._table = table
        self._meter = meter
        self._events = events
        self._shape = shape = move.lane.shape
        self._unsignaled = move.lane.request(move.operation, move.size, move.head.wr_id, False)
        self._signal_every = max(1, min(_SIGNAL_EVERY, shape.send_depth // 2))
        self._in_flight = 0
        self._seen = 0
        self._sent = 0
        # The receive to post again, once that is not in a message's way.
        self._spent: Any = None
        self._left = shape.spec["max_batches"] or metering.NEVER
        self.lost = 0
        if events:
            move.lane.queue.req_notify()

    def serve(self) -> None:
        meter = self._meter
        move = self._move
        clock = metering.clock
        timed = not self._shape.spec["ping_pong"]["no_latency"]
        timeout_ns = _LOST_NS if self._shape.header else None
        while self._attend():
            if meter.allowance <= 0 or not self._left:
                meter.wait(metering.NEVER, metering.NEVER)
                continue
            meter.allowance -= 1
            self._left -= 1
            number = self._sent % 255 + 1
            self._in_flight = 1
            started = clock()
            self._send(number)
            deadline_ns = started + (timeout_ns or metering.NEVER)
            answer = self._receive(deadline_ns)
            # Any other number is the late answer to an earlier message.
            while answer not in (number, 0):
                answer = self._receive(deadline_ns)
            took = (clock() - started) // 2
            self._in_flight = 0
            if not answer:
                if timeout_ns is not None and 2 * took >= timeout_ns:
                    self.lost += 1
                continue
            move.completed += 1
            if (
                timed
                and meter.measuring
                and (started >= meter.paused_until_ns or 2 * took > meter.kept_above_ns)
            ):
                shift = max(0, took.bit_length() - 7)
                for counts in (meter.latency, move.latency):
                    counts[took >> shift << shift] = counts.get(took >> shift << shift, 0) + 1
            if meter.allowance <= 0:
                meter.next_ns = 0

    def answer(self) -> None:
        while number := self._receive(metering.NEVER):
            self._send(number)

    def _attend(self) -> bool:
        now = metering.clock()
        meter = self._meter
        return now < meter.next_ns or meter.attend(now, self._in_flight, not self._left)

    def _send(self, number: int) -> None:
        lane = self._lane
        move = self._move
        if move.populates:
            lane.populate(move.size)
        lane.source[-1] = number
        self._sent += 1
        move.post(self._unsignaled if self._sent % self._signal_every else move.head)
        self._repost()

    def _repost(self) -> None:
        if self._spent:
            self._lane.post_receive(self._spent)
            self._spent = None

    def _receive(self, deadline_ns: int) -> int:
        """The next message's number; 0 at the deadline, or once it is stopped."""
        lane = self._lane
        meter = self._meter
        clock = metering.clock
        poll = lane.poll
        landing = lane.landing
        seen = self._seen
        self._repost()
        began = since = clock()
        while True:
            for _ in range(1 if self._events else _SPINS):
                now = clock()
                count, completions = poll(1)
                if count or (landing and landing[-1] != seen):
                    data = self._read(completions[0]) if count else landing
                    if data:
                        meter.idle_ns += now - since
                        self._seen = data[-1]
                        lane.received += 1
                        if self._shape.validate:
                            lane.check(data[:-1], "from", wipe=True)
                        return self._seen
            meter.idle_ns = meter.idle_ns + now - since
            since = now
            if not self._attend() or now > deadline_ns:
                return 0
            if not self._events:
                meter.wait(now - began, 0)
            elif not count and meter.sleep(select.select, [self._events], [], [], 0.02)[0]:
                self._events.take(lane.queue)

    def _read(self, completion: Any) -> memoryview | None:
        """The data of a completed receive; None for a completed send."""
        if completion.status:
            raise port.failure(completion.status, self._lane.peer)
        _, move, request, slot = self._table[completion.wr_id]
        if move:
            return None
        self._spent = request
        return slot  # type: ignore[no-any-return]
