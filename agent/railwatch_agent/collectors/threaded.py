"""Runs a collector outside the event loop. A sysfs read can be a firmware command, and can hang."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future

from railwatch.readings import Sample, SourceState


class Threaded:
    """A source whose samples are taken by a thread of its own."""

    def __init__(self, collect: Callable[[], Sample]) -> None:
        self._collect = collect
        self._requests: queue.SimpleQueue[Future[Sample] | None] = queue.SimpleQueue()
        # An executor's thread would be joined at exit, which a hung read would then prevent.
        threading.Thread(target=self._serve, daemon=True).start()

    async def sample(self) -> Sample:
        request: Future[Sample] = Future()
        self._requests.put(request)
        return await asyncio.wrap_future(request)

    async def close(self) -> None:
        self._requests.put(None)

    def _serve(self) -> None:
        while request := self._requests.get():
            if request.set_running_or_notify_cancel():
                try:
                    request.set_result(self._collect())
                except OSError as error:
                    request.set_result(
                        Sample(SourceState.FAILED, f"cannot read {error.filename}: {error.strerror}")
                    )
                except Exception as error:
                    request.set_result(Sample(SourceState.FAILED, f"the collector failed: {error!r}"))
