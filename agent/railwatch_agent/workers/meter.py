"""A task's timeline, and what it reports each second."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel
    from railwatch_agent.workers.lanes import Lane, Move
else:
    import channel

clock = time.perf_counter_ns
NEVER = 1 << 80
_SECOND_NS = 10**9
_ATTEND_NS = 20_000_000
# How long to go on receiving after the end, for messages that are still in the queue.
_LINGER_NS = _SECOND_NS // 4
_STALL_NS = 30 * _SECOND_NS
# A report pauses the loop. A latency that spans a pause is kept only if it is this many times as long.
_MIN_LATENCY_PER_PAUSE = 20
# After waiting this long, a worker yields the CPU. After the longer time, with nothing in flight, it sleeps.
_YIELD_NS = 50_000
_SLEEP_NS = 3_000_000


def _histogram(counts: dict[int, int]) -> dict[str, list[int]]:
    return {"values_ns": list(counts), "counts": list(counts.values())}


class Meter:
    """Tells the loop when it may post and when it is measured, and reports the counts.

    With a margin, it measures what completes between the margins. With none, it measures from the first post
    to the last completion.
    """

    def __init__(
        self, spec: dict[str, Any], to_agent: channel.Channel, lanes: list[Lane], moves: list[Move]
    ) -> None:
        self._channel = to_agent
        self._lanes = lanes
        self._moves = moves
        self._margin_ns = int(spec["margin_s"] * 1e9)
        self._iterations = int(spec["iterations"])
        self.start_ns = clock() + int(spec["delay_s"] * 1e9)
        self._open_ns = self.start_ns + self._margin_ns
        self._close_ns = self._open_ns + int(spec["duration_s"] * 1e9)
        self.end_ns = self._close_ns + self._margin_ns
        self.next_ns = 0
        self._stopped_ns = 0
        self._ends_early = bool(moves) and "pace" not in spec
        self.overrun = False
        # A datagram that finds no receive is dropped, so their receiver never sleeps.
        self._sleeps = not (spec["datagram"] and any(lane.receives for lane in lanes))
        self._listens = any(lane.receives for lane in lanes)
        self._lingers = self._listens and "ping_pong" not in spec
        self.measuring = False
        self._opened = False
        self._done = False
        # How many more messages may be posted.
        self.allowance = 0
        # Written by the loop: this second's latencies, and the time in which it had nothing to do.
        self.latency: dict[int, int] = {}
        self.idle_ns = 0
        self._slept_ns = 0
        self.paused_until_ns = 0
        self.kept_above_ns = 0
        self._since_ns = self._moved_ns = clock()
        self._report_ns = self._since_ns + _SECOND_NS
        self._cpu_ns = time.thread_time_ns()
        self._completed = 0

    def attend(self, now: int, in_flight: int, exhausted: bool) -> bool:
        """Call at `next_ns`, and when the last message completes. Returns whether to go on."""
        if self._channel.stopped:
            self._stopped_ns = self._stopped_ns or now
            self.allowance = 0
            self.next_ns = now + _ATTEND_NS
            return self._channel.complete and self._lingers and now < self._stopped_ns + _LINGER_NS
        if not self._opened and now >= self._open_ns:
            self._report(now)
            self.measuring = True
            self._opened = True
            self.allowance = self._iterations or NEVER
            self._since_ns = self.paused_until_ns = now = clock()
        elif not self._opened:
            self.allowance = NEVER if now >= self.start_ns else 0
        if now >= self.end_ns:
            self.allowance = 0
        counted_out = self._opened and self._iterations and self.allowance <= 0
        drained = self._opened and not in_flight and (exhausted or self.allowance <= 0)
        # A paced task with nothing more due still runs to its end time, or its rate would read too high.
        finished = drained and (counted_out or now >= self.end_ns or self._ends_early)
        if in_flight and now > self.end_ns + _STALL_NS:
            raise channel.TransportError(
                f"messages to {self._waited_for()} were still in flight "
                f"{_STALL_NS / 1e9:.0f} s after the traffic ended"
            )
        closes = self.measuring and (finished or (self._margin_ns and now >= self._close_ns))
        if closes or now >= self._report_ns or (finished and not self._done):
            self._done = bool(finished)
            self._watch_for_a_stall(now, in_flight)
            self._report(now)
            self.measuring = self.measuring and not closes
        edges = (self.start_ns, self._open_ns, self._close_ns, self.end_ns, self._report_ns, now + _ATTEND_NS)
        self.next_ns = min(edge for edge in edges if edge > now)
        return True

    def wait(self, waited_ns: int, until_ns: int) -> None:
        """Call while there is nothing to do. It may sleep until a little before `until_ns`."""
        if waited_ns > _YIELD_NS:
            now = clock()
            left_ns = min(until_ns, self.next_ns) - now
            if self._sleeps and left_ns > _SLEEP_NS and waited_ns > _SLEEP_NS:
                self.sleep(time.sleep, 2e-4 if self._listens else left_ns / 2e9)
            else:
                os.sched_yield()

    def sleep(self, how: Any, *arguments: Any) -> Any:
        before = clock()
        try:
            return how(*arguments)
        finally:
            self._slept_ns += clock() - before

    def last_report(self) -> dict[str, Any]:
        progress = self._take(clock())
        counts = {(count["queue_pair"], count["work"]): count for count in progress["counts"]}
        sent = dict.fromkeys((lane.id for lane in self._lanes), 0)
        for move in self._moves:
            sent[move.lane.id] += move.completed
            if move.latency:
                count = counts.setdefault(
                    (move.lane.id, move.index), {"queue_pair": move.lane.id, "work": move.index}
                )
                count["latency"] = _histogram(move.latency)
        totals = [
            {"queue_pair": lane.id, "sent": sent[lane.id], "received": lane.received} for lane in self._lanes
        ]
        return {**progress, "counts": list(counts.values()), "totals": totals, "overrun": self.overrun}

    def _watch_for_a_stall(self, now: int, in_flight: int) -> None:
        completed = sum(move.completed for move in self._moves)
        if completed != self._completed or not in_flight:
            self._completed = completed
            self._moved_ns = now
        elif now - self._moved_ns > _STALL_NS:
            raise channel.TransportError(
                f"no message has completed for {_STALL_NS / 1e9:.0f} s: {self._waited_for()} does not answer"
            )

    def _waited_for(self) -> str:
        return str(next((lane for lane in self._lanes if lane.started_ns), self._lanes[0]).peer)

    def _report(self, now: int) -> None:
        self._channel.report(self._take(now))
        self._report_ns = now + _SECOND_NS
        self.paused_until_ns = clock()
        self.kept_above_ns = _MIN_LATENCY_PER_PAUSE * (self.paused_until_ns - now)

    def _take(self, now: int) -> dict[str, Any]:
        elapsed_ns = now - self._since_ns
        cpu_ns = time.thread_time_ns()
        # Time in which something else had the CPU was not the worker's to spare.
        taken_ns = max(0, elapsed_ns - (cpu_ns - self._cpu_ns) - self._slept_ns)
        progress: dict[str, Any] = {"done": self._done, "counts": []}
        if self.measuring:
            spare_ns = min(elapsed_ns, max(0, self.idle_ns - taken_ns))
            progress.update(
                measured_s=elapsed_ns / 1e9, spare_s=spare_ns / 1e9, latency=_histogram(self.latency)
            )
        for move in self._moves:
            if self.measuring and move.completed > move.reported:
                messages = move.completed - move.reported
                progress["counts"].append(
                    {"queue_pair": move.lane.id, "work": move.index, "messages": messages}
                )
            move.reported = move.completed
        self.latency.clear()
        self._since_ns = now
        self._cpu_ns = cpu_ns
        self.idle_ns = 0
        self._slept_ns = 0
        return progress
