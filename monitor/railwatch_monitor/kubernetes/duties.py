"""Publishes conditions and Events, and follows what Kubernetes does: labels, upgrades, removals, preemptions.

Each duty compares what is with what should be, so a failure only delays it. None runs while the drainer's
poll fails, which is then the one incident.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from typing import TypeVar

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.fleet.fleet import Fleet
from railwatch.rpc import operations
from railwatch.runtime.tasks import despite_errors, first_of, for_each
from railwatch.schedulers.kubernetes.api import Refused
from railwatch.schedulers.kubernetes.objects import CONDITION, NodeObject, condition
from railwatch.schedulers.kubernetes.scheduler import Kubernetes
from railwatch.topology.formats import kubernetes as labels
from railwatch.topology.graph import Topology
from railwatch.util import hostlist
from railwatch.util.units import HOUR_S
from railwatch.wire.history import ActKind
from railwatch_monitor.acts import ActRecorder
from railwatch_monitor.drainer import Drainer
from railwatch_monitor.evaluator import FleetEvaluator
from railwatch_monitor.kubernetes import publications
from railwatch_monitor.kubernetes.publications import NodeEvent
from railwatch_monitor.liveness import Liveness

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_EVERY_S = 1.0
_RETRY_S = 10.0
_PREEMPTIONS_EVERY_S = 0.1
# Few, so that they leave the API server's attention to the taints.
_WRITES_AT_ONCE = 4
# In one round. After an install every node needs a condition, and a new fault must not wait for them all.
_MAX_WRITES = 100
UPGRADE_REASON = "the GPU operator is upgrading the driver"
# Our choice: an upgrade takes minutes. One that hangs must not hide the node's faults for good.
_UPGRADE_S = HOUR_S


class KubernetesDuties:
    def __init__(
        self,
        config: Config,
        kubernetes: Kubernetes,
        fleet: Fleet,
        evaluator: FleetEvaluator,
        drainer: Drainer,
        liveness: Liveness,
        acts: ActRecorder,
    ) -> None:
        self._config = config
        self._kubernetes = kubernetes
        self._fleet = fleet
        self._evaluator = evaluator
        self._drainer = drainer
        self._liveness = liveness
        self._acts = acts
        # By duty, why it last failed.
        self._troubles: dict[str, str] = {}
        self._published: set[tuple[str, str]] = set()
        self._labels_version = 0
        self._listed: set[str] = set()
        # Those that Kubernetes has listed, and no longer does.
        self._removed: set[str] = set()
        # Those whose present upgrade has had its maintenance.
        self._upgrades: set[str] = set()

    @property
    def notices(self) -> list[str]:
        return [] if self._drainer.trouble else list(self._troubles.values())

    async def run(self) -> None:
        duties = {
            "publishing the nodes' conditions": self.publish_conditions,
            "publishing Events": self.publish_events,
            "following the nodes' labels": self.follow_nodes,
            "following driver upgrades": self.follow_upgrades,
            "removing old placeholder pods": self.remove_placeholders,
        }
        loops = [self._keep(what, duty, _EVERY_S) for what, duty in duties.items()]
        loops.append(self._keep("stopping preempted probes", self.stop_preempted, _PREEMPTIONS_EVERY_S))
        await first_of(*loops, despite_errors(self._kubernetes.run, "the watch of nodes and pods"))

    async def publish_conditions(self) -> None:
        is_broker_down = self._liveness.broker_is_down
        if not (is_broker_down or self._liveness.is_current(time.monotonic())):
            return
        faults = self._drainer.faults()
        patches = {}
        for name, node in self._kubernetes.node_store.objects.items():
            present = condition(node.status.conditions, CONDITION)
            wanted = publications.condition_of(self._fleet.node(name), faults.get(name), is_broker_down)
            # With no broker, a fault's end is as unknown as a new fault.
            if not wanted or (is_broker_down and present.status == "True"):
                continue
            if patch := publications.condition_patch(wanted, present, self._acts.now_unix_s()):
                patches[name] = patch
        due = sorted(patches, key=lambda name: name not in faults)[:_MAX_WRITES]
        await _write_each(due, lambda name: self._kubernetes.set_condition(name, patches[name]))

    async def publish_events(self) -> None:
        events = publications.events_of(self._evaluator.incidents.open.values(), self._drainer.states)
        self._published &= {(event.node, event.identity) for event in events}

        async def publish(event: NodeEvent) -> None:
            await self._kubernetes.add_event(publications.event_manifest(event, self._acts.now_unix_s()))
            self._published.add((event.node, event.identity))

        due = [event for event in events if (event.node, event.identity) not in self._published]
        await _write_each(due[:_MAX_WRITES], publish)

    async def follow_nodes(self) -> None:
        store = self._kubernetes.node_store
        if store.labels_version != self._labels_version:
            self._labels_version = store.labels_version
            by_node = {name: node.metadata.labels for name, node in store.objects.items()}
            self._removed = (self._removed | self._listed) - by_node.keys()
            self._listed = set(by_node)
            topology = None
            if not self._config.topology:
                topology = await asyncio.to_thread(labels.of_labels, by_node)
                # Without any label, the topology that the agents' neighbors give is the better one.
                topology = topology if topology.switches or topology.blocks else Topology()
            self._fleet.set_scheduled(self._listed, topology)
        if self._liveness.is_current(time.monotonic()):
            await self._retire_removed()

    async def follow_upgrades(self) -> None:
        """Maintenance closes the agent's NVML handle, which would keep the driver from being unloaded."""
        upgrading = self._kubernetes.node_store.upgrading()
        self._upgrades &= upgrading
        starting = []
        for name in upgrading - self._upgrades:
            node = self._fleet.node(name)
            if node.live and node.maintenance:
                self._upgrades.add(name)
            elif node.live:
                starting.append(name)
        ending = [
            name
            for name, node in self._fleet.notable.items()
            if node.live
            and node.maintenance
            and node.maintenance.note == UPGRADE_REASON
            and name not in upgrading
        ]
        answers: dict[str, object] = {}
        if starting:
            answers |= await operations.set_maintenance(self._config, starting, UPGRADE_REASON, _UPGRADE_S)
        if ending:
            answers |= await operations.set_maintenance(
                self._config, ending, "the driver upgrade has ended", 0
            )
        for answer in answers.values():
            if isinstance(answer, RailwatchError):
                raise answer

    async def stop_preempted(self) -> None:
        """The job's pod cannot start until the placeholder has gone, so the probe stops before it."""
        pods = self._kubernetes.probe_pods
        if preempted := pods.preempted():
            nodes = [pod.node for pod in preempted]
            log.info(
                "placeholder pods were preempted or deleted, so probes stop on %s", hostlist.brief(nodes)
            )
            answers = await operations.evict(
                self._config, nodes, "it has preempted the probe's placeholder pod"
            )
            pods.ignore(pod.name for pod in preempted)
            for answer in answers.values():
                if isinstance(answer, RailwatchError):
                    log.warning("could not stop a preempted probe: %s", answer)

    async def remove_placeholders(self) -> None:
        pods = self._kubernetes.probe_pods
        await pods.delete(pod.name for pod in pods.expired(time.monotonic()))

    async def _retire_removed(self) -> None:
        """An autoscaler removes nodes every day, and none of them is lost.

        One that has only left the selector stays, since a node that loses its GPUs can lose their label.
        """

        async def follow(name: str) -> None:
            node = await self._kubernetes.read_node(name)
            if node:
                await self._withdraw_health(node)
            self._removed.discard(name)
            if not node and name in self._evaluator.lost.seen:
                self._evaluator.retire([name], "the monitor, since Kubernetes has removed the node")
                self._drainer.forget([name])
                self._acts.record_now(ActKind.RETIRE, name, "retired, since Kubernetes has removed it")

        silent = [name for name in hostlist.in_order(self._removed) if not self._fleet.node(name).live]
        await _write_each(silent, follow)

    async def _withdraw_health(self, node: NodeObject) -> None:
        """Nothing updates the condition of a node outside the selector, so it must not stay healthy."""
        present = condition(node.status.conditions, CONDITION)
        patch = publications.condition_patch(publications.UNKNOWN, present, self._acts.now_unix_s())
        if patch and present.status == "False":
            await self._kubernetes.set_condition(node.metadata.name, patch)

    async def _keep(self, what: str, duty: Callable[[], Awaitable[None]], every_s: float) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(every_s)
                if self._drainer.jobs is None or (self._drainer.trouble and not self._drainer.states):
                    continue
                try:
                    await duty()
                    self._troubles.pop(what, None)
                except RailwatchError as error:
                    trouble = f"{what} has failed: {error}"
                    if trouble != self._troubles.get(what):
                        log.warning("%s", trouble)
                    self._troubles[what] = trouble
                    await asyncio.sleep(_RETRY_S)

        await despite_errors(repeat, what)


async def _write_each(items: Iterable[_T], write: Callable[[_T], Awaitable[None]]) -> None:
    """An admission policy may refuse some nodes every time, so a refusal is raised only after the rest."""
    refusals = []

    async def attempt(item: _T) -> None:
        try:
            await write(item)
        except Refused as error:
            if error.code == HTTPStatus.TOO_MANY_REQUESTS:
                raise
            refusals.append(error)

    await for_each(items, attempt, _WRITES_AT_ONCE)
    if refusals:
        raise refusals[0]
