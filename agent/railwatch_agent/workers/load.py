"""The hot loop of every traffic pattern except ping-pong.

Each turn lets the meter report if it is time, posts every batch that is due and has room in the window, and
then polls for completions. It is one function, and keeps its state in local variables, because every call or
attribute lookup here is paid for each batch. bench/hot_loop.py measures it.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import meter as metering
    from railwatch_agent.workers import port
    from railwatch_agent.workers.lanes import Lane, Move
else:
    import meter as metering
    import port

_REAP = 32


def run(
    lanes: list[Lane], table: list[Any], batches: Iterator[tuple[int, Move]], meter: metering.Meter
) -> int:
    """Runs until it is stopped. Returns when the first batch that it did not post was due, or 0."""
    shape = lanes[0].shape
    clock = metering.clock
    recent = meter.latency
    batch = shape.batch
    room = shape.window
    validate = shape.validate
    receive_depth = shape.receive_depth
    upcoming: Callable[[], Any] = itertools.chain(batches, itertools.repeat((metering.NEVER, None))).__next__
    ready: deque[Move] = deque()
    refills = shape.spec["own_windows"]
    if refills:
        ready.extend(move for _, move in itertools.islice(batches, room // batch))
        upcoming = lambda: (0, ready.popleft()) if ready else (metering.NEVER, None)  # noqa: E731
    # Poll only the queues that can have a completion.
    polls = dict.fromkeys(lane.poll for lane in lanes if not lane.rests)
    move: Any
    due, move = upcoming()
    allowance = 0
    next_ns = 0
    idle_since = 0
    # The receives since the queues were last found empty.
    streak = 0
    now = clock()
    posts = move is not None
    while True:
        if now >= next_ns:
            meter.allowance = allowance
            if idle_since:
                meter.idle_ns = meter.idle_ns + now - idle_since
                idle_since = now
            if not meter.attend(now, shape.window - room, due >= meter.end_ns):
                return int(due) if move else 0
            allowance = meter.allowance
            next_ns = meter.next_ns
            measuring = meter.measuring
            paused_until = meter.paused_until_ns
            kept_above_ns = meter.kept_above_ns
            now = clock()
        began = now
        worked = False
        while room >= batch and allowance > 0 and due <= now < next_ns and move.lane.room >= batch:
            lane = move.lane
            if move.populates:
                lane.populate(move.size)
            # In an open loop, latency counts from when the message was due.
            lane.started_ns.append(due or now)
            move.post(move.head)
            lane.room -= batch
            room -= batch
            allowance -= batch
            if lane.rests:
                polls[lane.poll] = None
            due, move = upcoming()
            now = clock()
            worked = True
        for poll in [*polls]:
            count, completions = poll(_REAP)
            if not count:
                continue
            now = clock()
            worked = True
            for completion in completions:
                lane, done, messages, last = table[completion.wr_id]
                if completion.status:
                    raise port.failure(completion.status, lane.peer)
                if done is None:
                    # A receive's entry has its request and its slot.
                    lane.received += 1
                    streak += 1
                    if streak >= receive_depth:
                        meter.overrun = True
                    if validate:
                        lane.check_received(completion, last)
                    lane.post_receive(messages)
                    continue
                started = lane.started_ns.popleft() if last else lane.started_ns[0]
                lane.room += messages
                room += messages
                done.completed += messages
                took = now - started
                if measuring and (started >= paused_until or took > kept_above_ns):
                    shift = took.bit_length() - 7
                    took = took >> shift << shift if shift > 0 else took
                    recent[took] = recent.get(took, 0) + 1
                    done.latency[took] = done.latency.get(took, 0) + 1
                if refills and last:
                    ready.append(done)
                if done.checks:
                    lane.check_read(done.size)
                if lane.rests and not lane.started_ns:
                    del polls[poll]
            if (allowance <= 0 or not (move or ready)) and room == shape.window and measuring and posts:
                next_ns = 0
        if ready and move is None:
            due, move = upcoming()
        if not worked:
            streak = 0
            idle_since = idle_since or began
            waits_for = metering.NEVER if allowance <= 0 else due
            meter.wait(now - idle_since, waits_for if room == shape.window else 0)
        elif idle_since:
            meter.idle_ns = meter.idle_ns + began - idle_since
            idle_since = 0
        now = clock()
