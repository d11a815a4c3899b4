"""A node drains itself, from one of the scheduler's hooks. This needs neither the broker nor the monitor."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.faults.model import Fault
from railwatch.incidents.causes import PORT_CODES
from railwatch.schedulers import drains
from railwatch.schedulers.base import Scheduler

# A drain is dated in whole seconds, so every drain that ties with ours is visible after this long.
_TIES_S = 1.1
# A rack can share these, but each is measured on the node, and fails or slows every job that starts there.
# A node may not read from the broker, so only its config can say that a monitor will drain for them.
_RUINS_JOBS = ("fabric-not-ready", "gpu-slowdown", "chassis-power")


class SelfDrain(NamedTuple):
    # Whether Railwatch has the node drained afterwards.
    is_drained: bool
    # For the hook's log, if something kept the node from being drained or undrained.
    remark: str = ""
    # The reason that this hook gave the scheduler, if it made a drain, and the scheduler's time of it.
    reason: str = ""
    drained_unix_s: float = 0.0
    # Why it then took that drain back, if it did.
    undone_because: str = ""


def fault_to_drain_for(faults: Iterable[Fault], leave_shared_to_monitor: bool = False) -> Fault | None:
    """Only the monitor can tell whether a switch or another shared cause has raised a fault."""
    exempt = () if leave_shared_to_monitor else _RUINS_JOBS
    own = (f for f in faults if f.code not in PORT_CODES and (not f.sharing or f.code in exempt))
    return next((fault for fault in own if fault.drains), None)


async def drain_within_limit(scheduler: Scheduler, fault: Fault, share: float) -> SelfDrain:
    """Every node may be doing this at once. So it counts the drains again after its own, and may undo it."""
    node = fault.node
    before = await scheduler.nodes()
    due, over_limit, left, _ = drains.plan({node: fault}, before, share, scheduler.name)
    reached = drains.limit_reached(share, len(before), scheduler.name)
    if over_limit or left:
        return SelfDrain(False, f"{node} was not drained: {left.get(node, reached)}")
    if not due:
        return SelfDrain(True)
    await scheduler.drain(node, due[node])
    await asyncio.sleep(_TIES_S)
    made = SelfDrain(True, reason=due[node])
    try:
        after = await scheduler.nodes()
        if node in after and after[node].ours:
            made = made._replace(drained_unix_s=after[node].reason_unix_s)
        if node not in drains.surplus(before, after, share):
            return made
        why = reached
    except RailwatchError as error:
        why = f"the drained nodes could not be counted: {error}"
    try:
        await scheduler.undrain(node)
    except RailwatchError as error:
        return made._replace(remark=f"{node} stays drained although {why}. The undrain failed: {error}")
    return made._replace(is_drained=False, remark=f"{node} was not drained: {why}", undone_because=why)
