"""What takes a pass over every node, worked out a little at a time so that no key waits for it."""

import asyncio
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Generic, TypeVar

from railwatch.fleet.snapshot import Snapshot

_T = TypeVar("_T")
Work = Generator[None, None, _T]
_PIECE = 25
# A small fleet's is done within the first slice, and so is never late.
_FIRST_SLICE_S, _SLICE_S = 0.015, 0.001
# It rests for this many times what a pass has taken.
_REST = 8


def pieces(items: Sequence[_T]) -> Iterator[Sequence[_T]]:
    return (items[at : at + _PIECE] for at in range(0, len(items), _PIECE))


class Aggregate(Generic[_T]):
    def __init__(self, work: Callable[[Snapshot], Work[_T]], at_first: _T) -> None:
        self._work, self._result = work, at_first
        self._taken_s: float | None = None
        self._question: object = None
        self._running: asyncio.Task[None] | None = None
        self._spent_s, self._due_s = 0.0, 0.0
        self.has_answer = False

    def of(self, snapshot: Snapshot, question: object = "") -> _T:
        """The latest result. A new `question`, such as a filter, starts a pass at once."""
        is_due = (
            snapshot.monotonic_s != self._taken_s and not self._running and time.monotonic() >= self._due_s
        )
        if question != self._question or is_due:
            if self._running:
                self._running.cancel()
            self._taken_s, self._question, self._spent_s = snapshot.monotonic_s, question, 0.0
            is_done = self._advance(work := self._work(snapshot), _SLICE_S if self._due_s else _FIRST_SLICE_S)
            self._running = None if is_done else asyncio.create_task(self._finish(work))
        return self._result

    async def _finish(self, work: Work[_T]) -> None:
        while not self._advance(work, _SLICE_S):
            await asyncio.sleep(_SLICE_S)
        self._running = None

    def _advance(self, work: Work[_T], most_s: float) -> bool:
        start_s = time.monotonic()
        try:
            while time.monotonic() - start_s < most_s:
                next(work)
        except StopIteration as end:
            self._result, self.has_answer, spent_s = (
                end.value,
                True,
                self._spent_s + time.monotonic() - start_s,
            )
            self._due_s = time.monotonic() + _REST * spent_s if spent_s > _FIRST_SLICE_S else 0.0
            return True
        self._spent_s += time.monotonic() - start_s
        return False
