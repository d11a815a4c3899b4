"""Runs a collector outside the event loop. A sysfs read can be a firmware command, and can hang."""

import asyncio
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar, TypeVarTuple

from railwatch.readings import Sample, SourceState

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")


class CallThread:
    """An executor's thread would be joined at exit, which a hung read would then prevent."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    async def call(self, function: Callable[[*_Arguments], _T], *arguments: *_Arguments) -> _T:
        answer: Future[_T] = Future()
        self._requests.put((answer, functools.partial(function, *arguments)))
        return await asyncio.wrap_future(answer)

    def close(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        while request := self._requests.get():
            answer, function = request
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(function())
                except Exception as error:
                    answer.set_exception(error)


class Threaded:
    """A source whose samples are taken by a thread of its own."""

    def __init__(self, collect: Callable[[], Sample]) -> None:
        self._collect = collect
        self._thread = CallThread()

    async def sample(self) -> Sample:
        try:
            return await self._thread.call(self._collect)
        except OSError as error:
            return Sample(SourceState.FAILED, f"cannot read {error.filename}: {error.strerror}")
        except Exception as error:
            return Sample(SourceState.FAILED, f"the collector failed: {error!r}")

    async def close(self) -> None:
        self._thread.close()
