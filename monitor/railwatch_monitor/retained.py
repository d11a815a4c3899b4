"""Keeps what the broker retains equal to what the monitor knows."""

import asyncio
import functools
from collections.abc import Callable, Mapping

from railwatch.bus.connection import Connection
from railwatch.faults.model import Fault
from railwatch.fleet.fleet import Fleet
from railwatch.util.names import natural
from railwatch.v1 import fleet_pb2
from railwatch.wire.faults import fault_message
from railwatch.wire.topology import topology_message
from railwatch_monitor.evaluator import FleetEvaluator

_EVERY_S = 0.25
_OF_A_NODE = ("presence", "status", "inventory")


class Retained:
    def __init__(
        self,
        fleet: Fleet,
        evaluator: FleetEvaluator,
        standing: Callable[[], fleet_pb2.Standing],
        jobs: Callable[[], Mapping[str, bytes] | None],
    ) -> None:
        """`jobs` gives each one's message by its id, or None while they are not known."""
        self._fleet, self._evaluator, self._standing, self._jobs = fleet, evaluator, standing, jobs

    async def keep(self, connection: Connection) -> None:
        fleet, evaluator, topics, published = (
            self._fleet,
            self._evaluator,
            self._fleet.topics,
            dict[str, object](),
        )

        async def put(topic: str, version: object, payload: Callable[[], bytes]) -> None:
            if published.get(topic) != version:
                await connection.publish(topic, payload(), qos=1, retain=True)
                published[topic] = version

        async def remove_others(prefix: str, retained: list[str], wanted: Mapping[str, object]) -> None:
            # What the broker retains includes what an earlier monitor left behind.
            ours = (topic.removeprefix(prefix) for topic in published if topic.startswith(prefix))
            for identity in {*retained, *ours} - wanted.keys():
                await connection.publish(prefix + identity, b"", qos=1, retain=True)
                published.pop(prefix + identity, None)

        await put(
            topics.topology, True, topology_message(fleet.topology, evaluator.simulated).SerializeToString
        )
        erased: set[str] = set()
        while True:
            for name in (retired := set(evaluator.retired)) - erased:
                for leaf in _OF_A_NODE:
                    await connection.publish(topics.node(name, leaf), b"", qos=1, retain=True)
            erased = retired
            await put(topics.roster, (len(evaluator.lost.seen), retired), self._roster)
            standing = self._standing()
            await put(topics.standing, standing, standing.SerializeToString)
            own = (entry.fault for entry in evaluator.ledger.entries.values())
            findings = {fault.id: fault for fault in (*evaluator.known.unreported(), *own)}
            await remove_others(topics.finding(""), list(fleet.monitor_faults), findings)
            for identity, fault in findings.items():
                version = fault.first_seen_unix_s, fault.severity, fault.summary, fault.evidence, fault.ack
                await put(topics.finding(identity), version, functools.partial(_finding, fault))
            if (jobs := self._jobs()) is not None:
                await remove_others(topics.job(""), list(fleet.annotations.jobs), jobs)
                for identity, payload in jobs.items():
                    await put(topics.job(identity), payload, functools.partial(bytes, payload))
            await asyncio.sleep(_EVERY_S)

    def _roster(self) -> bytes:
        evaluator = self._evaluator
        names = sorted(evaluator.lost.seen.union(self._fleet.expected) - evaluator.retired, key=natural)
        return fleet_pb2.Roster(
            simulated=evaluator.simulated, nodes=names, retired=evaluator.retired
        ).SerializeToString()


def _finding(fault: Fault) -> bytes:
    message = fleet_pb2.Finding(simulated=fault.simulated, node=fault.node, fault=fault_message(fault))
    return message.SerializeToString()
