"""Kubernetes as a `Scheduler`. It reads from a copy of the nodes and pods, which two watches keep current."""

import time
from collections.abc import Callable, Container, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, cast

from lightkube import ALL_NS, AsyncClient
from lightkube.resources import core_v1
from lightkube.types import PatchType

from railwatch.config import KubernetesConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.runtime.tasks import all_of, first_of, for_each
from railwatch.schedulers.base import TAG, ListedJob, NodeState, Reservation
from railwatch.schedulers.kubernetes import api, resources
from railwatch.schedulers.kubernetes.mirror import Mirror
from railwatch.schedulers.kubernetes.nodes import (
    BY_AN_OPERATOR,
    FOR_A_FAULT,
    NodeStore,
    Usage,
    own_taint,
    state_of,
)
from railwatch.schedulers.kubernetes.objects import (
    REASON_ANNOTATION,
    TAINT,
    NodeObject,
    PodObject,
    Taint,
    accelerators_in,
)
from railwatch.schedulers.kubernetes.pod_store import PodStore
from railwatch.schedulers.kubernetes.probe_pods import ProbePods
from railwatch.wire.meanings import KUBERNETES

# A kubelet's update of its node makes ours conflict. As client-go's default.
_TRIES = 5


class Kubernetes:
    """`Scheduler` says what each method does. They answer only while `run` runs."""

    name = KUBERNETES
    drains_at_once = api.CALLS_AT_ONCE

    def __init__(self, config: KubernetesConfig, client: AsyncClient) -> None:
        self._config = config
        self._client = client
        self.node_store = NodeStore()
        # The nodes as our caller last saw or changed them. The watch may have brought more since.
        self._shown: dict[str, NodeObject] = {}
        self._pod_store = PodStore(config, time.time)
        self.probe_pods = ProbePods(config, client, self._pod_store)
        self._node_mirror = Mirror[NodeObject](
            client, resources.Node, "nodes", self.node_store, labels=config.node_selector
        )
        self._pod_mirror = Mirror[PodObject](client, resources.Pod, "pods", self._pod_store, namespace=ALL_NS)

    async def run(self) -> None:
        await first_of(self._node_mirror.run(), self._pod_mirror.run())

    def resume_command(self, node: str) -> str:
        return f"railwatch kubernetes return {node}"

    async def nodes(self) -> dict[str, NodeState]:
        # A watch is just as silent when the server hangs as when nothing changes.
        async with api.calling("list nodes"):
            await anext(aiter(self._client.list(resources.Node, chunk_size=1)), None)
        await all_of([self._node_mirror.require_current(), self._pod_mirror.require_current()])
        usage = self._pod_store.usage()
        self._shown = dict(self.node_store.objects)
        return {
            name: state_of(node, usage.get(name, Usage())) for name, node in self.node_store.objects.items()
        }

    async def jobs(self, listed: Container[str]) -> list[ListedJob]:
        self._pod_store.jobs.settle(time.time())
        return self._pod_store.jobs.listing(listed)

    async def outputs(self, jobs: Sequence[ScheduledJob]) -> dict[str, list[str]]:
        return self._pod_store.jobs.outputs(job.id for job in jobs)

    async def drain(self, node: str, reason: str) -> None:
        value = FOR_A_FAULT if reason.startswith(TAG) else BY_AN_OPERATOR
        taint = Taint(TAINT, value, "NoSchedule", datetime.now(UTC).replace(microsecond=0))
        try:
            await self._set_taint(node, lambda present: present is None, taint, reason)
        except api.Refused as error:
            if error.code != HTTPStatus.FORBIDDEN or self._config.drain:
                raise
            raise RailwatchError(
                "the monitor has no right to taint nodes. Set `drain: true` in the Helm chart's values, "
                f"or run `kubectl cordon {node}`"
            ) from None

    async def undrain(self, node: str) -> None:
        await self._set_taint(node, lambda present: not present or present.value == FOR_A_FAULT, None, None)

    async def resume(self, node: str) -> None:
        known = own_taint(self._shown.get(node) or self._known(node))
        await self._set_taint(node, lambda present: present in (None, known), None, None)

    async def remove_tag(self, nodes: Sequence[str]) -> None:
        async def remove(node: str) -> None:
            await self._set_taint(node, lambda present: present is None, None, None)

        await for_each(nodes, remove, api.CALLS_AT_ONCE)

    async def reservations(self) -> list[Reservation]:
        return self.probe_pods.reservations()

    async def reserve(self, run_id: str, nodes: Sequence[str]) -> dict[str, str]:
        patterns = self._config.accelerator_resources
        wanted = {name: accelerators_in(self._known(name).status.allocatable, patterns) for name in nodes}
        return await self.probe_pods.reserve(run_id, wanted)

    async def prolong(self, run_id: str, only: Sequence[str] = ()) -> None:
        await self.probe_pods.prolong(run_id, only)

    async def unreserve(self, run_id: str) -> None:
        await self.probe_pods.unreserve(run_id)

    async def read_node(self, name: str) -> NodeObject | None:
        """Whether or not it fits the selector. None if it has been deleted."""
        async with api.calling(f"read the node {name}", ignoring=HTTPStatus.NOT_FOUND):
            return await self._client.get(resources.Node, name)
        return None

    async def set_condition(self, node: str, condition: dict[str, str]) -> None:
        """Conditions are merged by their type, so the kubelet's are left as they are."""
        patch = {"status": {"conditions": [condition]}}
        async with api.calling("set a node's condition", ignoring=HTTPStatus.NOT_FOUND):
            self._note(await self._client.patch(resources.NodeStatus, node, patch))

    async def add_event(self, event: dict[str, Any]) -> None:
        """An Event that has the name of an earlier one is dropped."""
        async with api.calling("create an Event", ignoring=HTTPStatus.CONFLICT):
            await self._client.create(cast(core_v1.Event, core_v1.Event.from_dict(event)))

    def _known(self, name: str) -> NodeObject:
        if name not in self.node_store.objects:
            raise RailwatchError(f"Kubernetes no longer has the node {name}")
        return self.node_store.objects[name]

    def _note(self, node: NodeObject) -> None:
        """The next poll must see our own write, even if the watch is late. But a deleted node stays gone."""
        if node.metadata.name in self.node_store.objects:
            self.node_store.put(node)

    async def _set_taint(
        self, name: str, expects: Callable[[Taint | None], bool], taint: Taint | None, reason: str | None
    ) -> None:
        """Taints are one list, so the write names the version that it read, and nobody else's is lost."""
        node = self._known(name)
        purpose = f"{'taint' if taint else 'untaint'} {name}"
        for _ in range(_TRIES):
            present = own_taint(node)
            if not expects(present):
                raise RailwatchError(f"cannot {purpose}: someone has just changed its {TAINT} taint")
            taints = [each for each in (*node.spec.taints, taint) if each and each is not present]
            metadata = {
                "resourceVersion": node.metadata.resourceVersion,
                "annotations": {REASON_ANNOTATION: reason},
            }
            patch = {"metadata": metadata, "spec": {"taints": taints}}
            async with api.calling(purpose, ignoring=HTTPStatus.CONFLICT):
                self._shown[name] = await self._client.patch(
                    resources.Node, name, patch, patch_type=PatchType.MERGE
                )
                self._note(self._shown[name])
                return
            async with api.calling(purpose):
                node = await self._client.get(resources.Node, name)
            self._note(node)
        raise RailwatchError(f"cannot {purpose}: others changed the node {_TRIES} times in a row")
