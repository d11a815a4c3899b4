"""Gives agents what only the monitor has: faults that an agent has lost, and acks made while it was down."""

import asyncio
import logging

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.fleet.fleet import Fleet
from railwatch.incidents.known_faults import KnownFaults
from railwatch.rpc import operations
from railwatch.wire.topics import HEARTBEAT_S

log = logging.getLogger(__name__)


async def run(config: Config, fleet: Fleet, known: KnownFaults) -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_S)
        await _restore_faults(config, known)
        await _hand_over_acks(config, fleet, known)


async def _restore_faults(config: Config, known: KnownFaults) -> None:
    for fault in [fault for faults in known.forgotten.values() for fault in faults]:
        try:
            if not await operations.restore(config, fault):
                known.end(fault)
        except RailwatchError as error:
            known.believe(fault)
            log.warning(
                "could not restore the fault %s to the agent on %s: %s", fault.code, fault.node, error
            )


async def _hand_over_acks(config: Config, fleet: Fleet, known: KnownFaults) -> None:
    for record in [record for record in known.nodes.values() if record.acks]:
        if not fleet.node(record.node).live:
            continue
        for fault_id, ack in list(record.acks.items()):
            try:
                await operations.hand_ack(config, record.node, fault_id, ack)
            except RailwatchError as error:
                log.warning(
                    "could not pass an ack to the agent on %s, and will retry: %s", record.node, error
                )
