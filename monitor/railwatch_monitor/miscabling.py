"""Warns of each node's cable that is plugged into the wrong leaf or rail."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence, Set

from railwatch.faults.fleet_rules import MISCABLED
from railwatch.faults.ledger import Entry, Ledger
from railwatch.faults.rules import Finding, Subject
from railwatch.fleet.fleet import Fleet
from railwatch.topology import cabling

_EVERY_S = 2.0
# While a fleet starts, its ports change all the time. Comparing then takes at most a tenth of the time.
_REST_PER_WORK = 9

Ports = Mapping[str, Sequence[cabling.ReportedPort]]


class Miscabling:
    """Compares again only if the topology or the agents' ports have changed."""

    def __init__(
        self,
        fleet: Fleet,
        ledger: Ledger,
        ports: Callable[[], Ports],
        retired: Callable[[], Set[str]],
        simulated: bool,
    ) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._ports = ports
        self._retired = retired
        self._simulated = simulated
        self._compared: object = None

    async def run(self) -> None:
        took_s = 0.0
        while True:
            await asyncio.sleep(max(_EVERY_S, _REST_PER_WORK * took_s))
            started_s = time.monotonic()
            await self.compare()
            took_s = time.monotonic() - started_s

    async def compare(self) -> None:
        topology = self._fleet.topology
        ports = self._ports()
        # A fabric that is not known yet clears nothing. Tuples compare their items by identity first.
        if topology.fabric.cables and (topology, ports) != self._compared:
            self._compared = topology, ports
            self._report(await asyncio.to_thread(cabling.miscabled, topology, ports), ports)

    def _report(self, found: list[cabling.Miscabled], ports: Ports) -> None:
        now_unix_s = time.time()
        retired = self._retired()
        current = set()
        for each in found:
            if each.node in self._fleet.nodes and each.node not in retired:
                subject = Subject(each.port, each.port)
                finding = Finding(MISCABLED, each.message)
                entry = self._ledger.report(
                    each.node, subject, finding, now_unix_s, MISCABLED.code, self._simulated
                )
                current.add(entry.fault.id)

        def has_ended(entry: Entry) -> bool:
            fault = entry.fault
            if fault.code != MISCABLED.code or fault.id in current:
                return False
            # After a restart, the ports that showed the fault may not have arrived yet.
            return fault.node in ports or not self._fleet.node(fault.node).live

        self._ledger.clear_where(has_ended, "the cabling agrees with the topology", now_unix_s)
