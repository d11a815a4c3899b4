"""Keeps a store equal to one kind of the API server's objects: a list in pages, and then a watch."""

import asyncio
import contextlib
import random
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from lightkube import AsyncClient

from railwatch.errors import RailwatchError
from railwatch.schedulers.kubernetes import api
from railwatch.schedulers.kubernetes.objects import NodeObject, PodObject

_T = TypeVar("_T", NodeObject, PodObject)
# As kubectl's.
_PAGE = 500
# A connection can die with no sign, as when a load balancer forgets it. So no watch lasts longer than this.
_WATCH_S = 60.0
# lightkube does not tell when a watch has connected. One that has not failed by now has, and has caught up.
_CAUGHT_UP_S = 0.5
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 8.0


class Store(Protocol[_T]):
    def put(self, item: _T, /) -> None: ...

    def remove(self, item: _T, /) -> None: ...

    def replace_all(self, items: list[_T], /) -> None: ...


class Mirror(Generic[_T]):
    def __init__(
        self,
        client: AsyncClient,
        kind: type[_T],
        plural: str,
        store: Store[_T],
        **selection: str | Mapping[str, str],
    ) -> None:
        self._client: Any = client
        self._kind: type[_T] = kind
        self._plural = plural
        self._store: Store[_T] = store
        self._selection = selection
        # Where the watch resumes. Empty if a list must come first.
        self._version = ""
        self._pause_s = _FIRST_PAUSE_S
        self._trouble = f"the first list of {plural} has not ended yet"
        self._is_current = asyncio.Event()

    async def run(self) -> None:
        try:
            await self._keep_current()
        finally:
            self._is_current.clear()
            self._version = ""
            self._trouble = f"the watch of {self._plural} has stopped: see the monitor's log"

    async def _keep_current(self) -> None:
        while True:
            try:
                if not self._version or await self._has_gone_back():
                    await self._list()
                await self._watch()
            except RailwatchError as error:
                self._is_current.clear()
                self._trouble = str(error)
                if isinstance(error, api.Refused) and error.code == HTTPStatus.GONE:
                    # The server no longer has that version.
                    self._version = ""
                await asyncio.sleep(random.uniform(self._pause_s / 2, self._pause_s))
                self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    async def require_current(self) -> None:
        try:
            async with asyncio.timeout(api.TIMEOUT_S):
                await self._is_current.wait()
        except TimeoutError:
            raise RailwatchError(self._trouble) from None

    async def _has_gone_back(self) -> bool:
        """As after a restore of etcd. A watch from a version that is yet to come is silent, with no error."""
        async with api.calling(f"list {self._plural}"):
            listing = self._client.list(self._kind, chunk_size=1, namespace=self._selection.get("namespace"))
            await anext(aiter(listing), None)
        return int(listing.resourceVersion) < int(self._version)

    async def _list(self) -> None:
        """The store changes only once the list is whole. Each page has its own timeout."""
        async with api.calling(f"list {self._plural}", None):
            listing = self._client.list(self._kind, chunk_size=_PAGE, **self._selection)
            items = [item async for item in listing]
        self._store.replace_all(items)
        self._version = listing.resourceVersion

    async def _watch(self) -> None:
        caught_up = asyncio.get_running_loop().call_later(_CAUGHT_UP_S, self._has_caught_up)
        events = self._client.watch(self._kind, resource_version=self._version, **self._selection)
        try:
            async with api.calling(f"watch {self._plural}", None), contextlib.aclosing(events):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_WATCH_S):
                        await self._follow(events)
        finally:
            caught_up.cancel()

    async def _follow(self, events: Any) -> None:
        try:
            async for change, item in events:
                if change == "DELETED":
                    self._store.remove(item)
                else:
                    self._store.put(item)
                self._version = item.metadata.resourceVersion
        except msgspec.DecodeError:
            # The same event would come again.
            self._version = ""
            raise

    def _has_caught_up(self) -> None:
        self._is_current.set()
        self._pause_s = _FIRST_PAUSE_S
