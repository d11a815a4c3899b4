"""A profile in the live view. Slow work runs in a thread, and its result is cached."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Hashable
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, TypeVar

from railwatch.errors import RailwatchError
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs import locate
from railwatch.jobs.locate import Hints
from railwatch.jobs.places import RankPlace
from railwatch.jobs.traces.profile import Profile
from railwatch_tui.text.jobs import lines

_T = TypeVar("_T")
_ANSWERS_KEPT = 12


class NotReady(Exception):
    """A result is still being computed, or has failed. The page shows the text in that tone."""

    def __init__(self, text: str, tone: str) -> None:
        super().__init__(text)
        self.tone = tone


class OpenedProfile:
    """Reads a profile in the background, and keeps the latest answers about it.

    `profile` and `answer` raise NotReady until their work is done. `on_ready` is then called.
    """

    def __init__(self, path: Path, hints: Hints, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self.path = path
        self._hints = hints
        self._progress = "Reading…"
        self._tasks: dict[Hashable, asyncio.Future[Any]] = {}
        self._reading: asyncio.Future[Profile] | None = None
        self._placed: dict[int, RankPlace] | None = None
        self.place_error = ""

    def read(self, path: Path) -> Profile:
        """Blocks, so call it in a thread."""
        # The tracker passes standard error to a child process, and Textual's stand-in for it is not a file.
        with contextlib.redirect_stderr(sys.__stderr__):
            resource_tracker.ensure_running()
        return Profile(path, self._advance)

    def _advance(self, done: int, total: int) -> None:
        self._progress = lines.progress(done, total) if done < total else "Reading…"
        if self._reading and self._reading.cancelled():
            raise RailwatchError("closed")

    @property
    def profile(self) -> Profile:
        self._reading = self._reading or self._started(lambda: self.read(self.path))
        return self._result(self._reading)

    @property
    def is_read(self) -> bool:
        return bool(self._reading and self._reading.done() and not self._reading.exception())

    def answer(self, question: Hashable, work: Callable[[], _T]) -> _T:
        """The result of `work`, which runs once for each `question`."""
        task: asyncio.Future[_T] = (
            self._tasks.pop(question) if question in self._tasks else self._started(work)
        )
        self._tasks[question] = task
        if len(self._tasks) > _ANSWERS_KEPT:
            del self._tasks[next(iter(self._tasks))]
        return self._result(task)

    def forget_answers(self) -> None:
        self._tasks = {}

    def _result(self, task: "asyncio.Future[_T]") -> _T:
        if not task.done():
            raise NotReady(self._progress, "dim")
        try:
            return task.result()
        except RailwatchError as error:
            raise NotReady(str(error), "warn") from None

    def places(self, snapshot: Snapshot) -> dict[int, RankPlace]:
        """A job's nodes are known only while it runs, so they are kept."""
        if self._placed is None:
            try:
                profile = self.profile
                self._placed = locate.place(
                    profile.recorded_places, profile.world_size, self._hints, snapshot
                )
                self.place_error = ""
            except RailwatchError as error:
                self.place_error = str(error)
        return self._placed or {}

    def node_of(self, rank: int | None, snapshot: Snapshot) -> str | None:
        place = None if rank is None else (self._placed or {}).get(rank)
        return place.node(snapshot.nodes) if place else None

    def _started(self, work: Callable[[], _T]) -> "asyncio.Future[_T]":
        def finish(task: "asyncio.Future[_T]") -> None:
            if not task.cancelled():
                # Retrieve the error, or asyncio logs it if no page ever asks for this result.
                task.exception()
                self._on_ready()

        task = asyncio.ensure_future(asyncio.to_thread(work))
        task.add_done_callback(finish)
        return task
