"""Creates, renews and deletes the placeholder pods of probes."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from lightkube import AsyncClient
from lightkube.resources import core_v1
from lightkube.types import PatchType

from railwatch.config import KubernetesConfig
from railwatch.errors import RailwatchError
from railwatch.runtime.tasks import for_each
from railwatch.schedulers.base import RESERVED_S, Reservation
from railwatch.schedulers.kubernetes import api, placeholders, resources
from railwatch.schedulers.kubernetes.placeholders import RENEWAL_ANNOTATION, Placeholder
from railwatch.schedulers.kubernetes.pod_store import PodStore

# We stop waiting for the scheduler when it has bound none of the pods for this long. That is enough for the
# last run's placeholder to stop, and for the scheduler's backoff.
_BIND_PATIENCE_S = 12.0
# Below the timeout of the leader's call.
_BIND_TIMEOUT_S = 45.0
_LOOK_EVERY_S = 0.1


class ProbePods:
    def __init__(self, config: KubernetesConfig, client: AsyncClient, store: PodStore) -> None:
        self._config = config
        self._client = client
        self._store = store
        # By pod's name, when it was created, renewed or first seen.
        self._renewed_s: dict[str, float] = {}
        # The pods that we have deleted or given up, and that still exist.
        self._deleted: set[str] = set()

    def reservations(self) -> list[Reservation]:
        nodes: dict[str, list[str]] = {}
        for pod in self._active():
            nodes.setdefault(pod.run_id, []).append(pod.node)
        return [Reservation(f"for run {run_id}", 0.0, names, run_id) for run_id, names in nodes.items()]

    async def reserve(self, run_id: str, accelerators: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        """`accelerators` has each node's resources. Returns the nodes that it could not get, and why."""
        if not self._config.probe_image:
            raise RailwatchError("set kubernetes.probe_image in the monitor's config to an image that has sh")
        # By node.
        names: dict[str, str] = {}

        async def create(node: str) -> None:
            pod: Any = core_v1.Pod.from_dict(
                placeholders.manifest(self._config, run_id, node, accelerators[node])
            )
            async with api.calling(f"create a placeholder pod in {self._config.probe_namespace}"):
                names[node] = (await self._client.create(pod)).metadata.name

        try:
            await for_each(accelerators, create, api.CALLS_AT_ONCE)
        except RailwatchError:
            with contextlib.suppress(RailwatchError):
                await self.delete(names.values())
            raise
        refused = await self._wait_for_nodes(names)
        await self.delete(names[node] for node in refused)
        return refused

    async def prolong(self, run_id: str, only: Iterable[str]) -> None:
        own = [pod for pod in self._active() if pod.run_id == run_id]
        kept = set(only) or {pod.node for pod in own}

        async def renew(name: str) -> None:
            patch = {"metadata": {"annotations": {RENEWAL_ANNOTATION: f"{time.time():.3f}"}}}
            async with api.calling("renew a placeholder pod", ignoring=HTTPStatus.NOT_FOUND):
                await self._client.patch(
                    resources.Pod,
                    name,
                    patch,
                    namespace=self._config.probe_namespace,
                    patch_type=PatchType.MERGE,
                )
                self._renewed_s[name] = time.monotonic()

        await for_each([pod.name for pod in own if pod.node in kept], renew, api.CALLS_AT_ONCE)
        await self.delete(pod.name for pod in own if pod.node not in kept)

    async def unreserve(self, run_id: str) -> None:
        await self.delete(pod.name for pod in self._active() if pod.run_id == run_id)

    def preempted(self) -> list[Placeholder]:
        """Those that someone else is deleting. A job is probably waiting for their nodes."""
        return [pod for pod in self._own() if pod.is_bound and pod.is_being_deleted]

    def expired(self, now_s: float) -> list[Placeholder]:
        """Those that have ended, and those that should have: one that could not start cannot end itself."""
        existing = self._store.placeholders
        self._deleted = {name for name in self._deleted if name in existing}
        self._renewed_s = {name: self._renewed_s.get(name, now_s) for name in existing}
        return [pod for pod in self._own() if pod.has_ended or now_s - self._renewed_s[pod.name] > RESERVED_S]

    def ignore(self, names: Iterable[str]) -> None:
        self._deleted.update(names)

    async def delete(self, names: Iterable[str]) -> None:
        async def delete(name: str) -> None:
            self._deleted.add(name)
            try:
                # With no grace at all, the kubelet might still hold the devices when the next pod comes.
                async with api.calling("delete a placeholder pod", ignoring=HTTPStatus.NOT_FOUND):
                    await self._client.delete(
                        resources.Pod, name, namespace=self._config.probe_namespace, grace_period=1
                    )
            except BaseException:
                self._deleted.discard(name)
                raise

        await for_each(list(names), delete, api.CALLS_AT_ONCE)

    def _own(self) -> list[Placeholder]:
        return [pod for pod in self._store.placeholders.values() if pod.name not in self._deleted]

    def _active(self) -> list[Placeholder]:
        return [pod for pod in self._own() if pod.is_active]

    async def _wait_for_nodes(self, names: Mapping[str, str]) -> dict[str, str]:
        started_s = progress_s = time.monotonic()
        waiting = dict(names)
        while waiting:
            await asyncio.sleep(_LOOK_EVERY_S)
            now_s = time.monotonic()
            bound = {pod.name for pod in self._store.placeholders.values() if pod.is_bound}
            if bound.intersection(waiting.values()):
                waiting = {node: name for node, name in waiting.items() if name not in bound}
                progress_s = now_s
            if now_s - progress_s > _BIND_PATIENCE_S or now_s - started_s > _BIND_TIMEOUT_S:
                break
        refused = {}
        for node, name in names.items():
            pod = self._store.placeholders.get(name)
            if not (pod and pod.is_bound and pod.is_active):
                cause = f": {pod.trouble}" if pod and pod.trouble else ""
                refused[node] = f"Kubernetes did not give the node to the probe's placeholder pod{cause}"
        return refused
