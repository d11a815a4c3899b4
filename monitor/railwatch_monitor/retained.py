"""Keeps the messages that the broker retains equal to what the monitor knows."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Iterable, Mapping

from railwatch.bus.connection import Connection
from railwatch.faults.model import Fault
from railwatch.fleet.fleet import Fleet
from railwatch.links.report import FabricReport
from railwatch.links.summary import summarize
from railwatch.util.names import natural
from railwatch.v1 import fleet_pb2
from railwatch.wire.faults import fault_message
from railwatch.wire.links import summary_message
from railwatch.wire.topology import topology_message
from railwatch_monitor.evaluator import FleetEvaluator

log = logging.getLogger(__name__)

_EVERY_S = 0.25
_TOPICS_OF_A_NODE = ("presence", "status", "inventory", "recent")


class RetainedTopics:
    """For one connection. It publishes everything at first, and then only what changes."""

    def __init__(
        self,
        connection: Connection,
        fleet: Fleet,
        evaluator: FleetEvaluator,
        standing: Callable[[], fleet_pb2.Standing],
        jobs: Callable[[], Mapping[str, bytes] | None],
        fabric: Callable[[], FabricReport],
    ) -> None:
        """`jobs` gives each one's message by its id, or None while they are not known."""
        self._connection = connection
        self._fleet = fleet
        self._topics = fleet.topics
        self._evaluator = evaluator
        self._standing = standing
        self._jobs = jobs
        self._fabric = fabric
        # What was last sent. Each is replaced when it changes, and never edited.
        self._topology: object = None
        self._links: object = None
        # By topic, a value that changes whenever its message should be sent again.
        self._versions: dict[str, object] = {}
        self._erased: set[str] = set()

    async def keep(self) -> None:
        while True:
            await self._update_topology()
            await self._update_roster()
            standing = self._standing()
            await self._put(self._topics.standing, standing, standing.SerializeToString)
            await self._update_faults()
            await self._update_jobs()
            await self._update_fabric()
            await asyncio.sleep(_EVERY_S)

    async def _update_topology(self) -> None:
        """A large fabric takes long to compare or encode. So it goes by identity, and uses a thread."""
        topology = self._fleet.topology
        if topology is not self._topology:
            message = await asyncio.to_thread(topology_message, topology, self._evaluator.simulated)
            payload = message.SerializeToString()
            await self._put(self._topics.topology, payload, lambda: payload)
            self._topology = topology

    async def _update_fabric(self) -> None:
        """With no fabric, it removes what an earlier monitor may have left."""
        report = self._fabric()
        version = report.is_stale, list(report.notices)
        if report.links is self._links and self._versions.get(self._topics.fabric) == version:
            return
        payload = b""
        if report.switches or report.is_stale:
            try:
                summary = await asyncio.to_thread(summarize, report, time.time())
                payload = summary_message(summary).SerializeToString()
            except Exception:
                # Paging must go on, and viewers must not keep an old summary.
                log.exception("the fabric's summary ended with an internal error")
        await self._connection.publish(self._topics.fabric, payload, qos=1, retain=True)
        self._versions[self._topics.fabric] = version
        self._links = report.links

    async def _update_roster(self) -> None:
        retired = set(self._evaluator.retired)
        for name in retired - self._erased:
            for leaf in _TOPICS_OF_A_NODE:
                await self._remove(self._topics.node(name, leaf))
        self._erased = retired
        version = len(self._evaluator.lost.seen), retired, self._fleet.expected
        await self._put(self._topics.roster, version, self._roster)

    async def _update_faults(self) -> None:
        own = (entry.fault for entry in self._evaluator.ledger.entries.values())
        faults = {fault.id: fault for fault in (*self._evaluator.known.unreported(), *own)}
        await self._remove_others(self._topics.finding(""), self._fleet.monitor_faults, faults)
        for identity, fault in faults.items():
            version = fault.first_seen_unix_s, fault.severity, fault.summary, fault.evidence, fault.ack
            await self._put(self._topics.finding(identity), version, functools.partial(_finding, fault))

    async def _update_jobs(self) -> None:
        jobs = self._jobs()
        if jobs is None:
            return
        await self._remove_others(self._topics.job(""), self._fleet.annotations.jobs, jobs)
        for identity, payload in jobs.items():
            await self._put(self._topics.job(identity), payload, functools.partial(bytes, payload))

    async def _put(self, topic: str, version: object, payload: Callable[[], bytes]) -> None:
        if self._versions.get(topic) != version:
            await self._connection.publish(topic, payload(), qos=1, retain=True)
            self._versions[topic] = version

    async def _remove(self, topic: str) -> None:
        await self._connection.publish(topic, b"", qos=1, retain=True)
        self._versions.pop(topic, None)

    async def _remove_others(
        self, prefix: str, retained: Iterable[str], wanted: Mapping[str, object]
    ) -> None:
        """`retained` has the ids that the broker has sent, and so those that an earlier monitor left."""
        ours = (topic.removeprefix(prefix) for topic in self._versions if topic.startswith(prefix))
        for identity in {*retained, *ours} - wanted.keys():
            await self._remove(prefix + identity)

    def _roster(self) -> bytes:
        evaluator = self._evaluator
        names = sorted(evaluator.roster(), key=natural)
        roster = fleet_pb2.Roster(simulated=evaluator.simulated, nodes=names, retired=evaluator.retired)
        return roster.SerializeToString()


def _finding(fault: Fault) -> bytes:
    message = fleet_pb2.Finding(simulated=fault.simulated, node=fault.node, fault=fault_message(fault))
    return message.SerializeToString()
