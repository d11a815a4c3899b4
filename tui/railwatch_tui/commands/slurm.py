"""railwatch slurm"""

import asyncio
import os
import sys

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults.model import Fault
from railwatch.incidents.causes import PORT_CODES
from railwatch.rpc import monitor_client, operations
from railwatch.rpc.agent_client import errors_of, reach
from railwatch.schedulers import drains as limits
from railwatch.schedulers.slurm import Slurm
from railwatch.util.text import clean
from railwatch.v1 import control_pb2
from railwatch.wire import meanings
from railwatch.wire.faults import read_fault
from railwatch_tui.commands import output
from railwatch_tui.text.table import table

# The prolog fails a job on this word alone, since a crash has an exit status too.
DRAINED = "drained"
# Slurm dates a drain in whole seconds.
_TIES_S = 1.1


def drains(config: Config, as_json: bool) -> int:
    standing = asyncio.run(monitor_client.find(config))
    if not (standing and standing.has_slurm):
        raise RailwatchError("no monitor follows Slurm: set slurm.enabled = true in its config")
    # What it has left on the broker may be old, unless it answers.
    asyncio.run(monitor_client.history(config, ["-"], 0))
    rows = [(clean(each.name, 64), clean(each.drain)) for each in standing.nodes if each.drain]
    notices = list(map(clean, standing.notices))
    if as_json:
        listed = [{"name": name, "drain": words} for name, words in rows]
        output.print_json({"simulated": standing.simulated, "nodes": listed, "notices": notices})
    else:
        output.say(*table(rows) or ["No node is drained by Railwatch, and none should be."])
        output.say(*(f"The monitor says: {notice}" for notice in notices))
        if standing.simulated:
            output.say(output.SIMULATED)
    return 1 if rows else 2 if meanings.cannot_use_slurm(standing) else 0


def hook(config: Config, evict: bool) -> int:
    is_drained = asyncio.run(_hook(config, evict))
    output.say(*[DRAINED] * is_drained)
    return int(is_drained)


async def _hook(config: Config, evict: bool) -> bool:
    """It needs neither the broker nor the monitor."""
    if not (local := await operations.local_agent(config)):
        raise RailwatchError("this node's agent does not answer, so nothing is known and nothing was done")
    node, inventory = local
    async with reach(node, inventory, None) as agent:
        with errors_of(node):
            if evict:
                await agent.Evict(
                    control_pb2.EvictRequest(job=os.environ.get("SLURM_JOB_ID", "")), timeout=12
                )
            own = await agent.Describe(control_pb2.DescribeRequest(), timeout=5)
    faults = (read_fault(fault, node, own.simulated) for fault in own.faults)
    # Only the monitor can tell a port's fault from its switch's.
    fault = next((each for each in faults if each.drains and each.code not in PORT_CODES), None)
    if not fault or not config.slurm.drain or os.environ.get("SLURMD_NODENAME", node) != node:
        return _left(
            f"{node} has {fault.code}, but slurm.drain is off, or Slurm has another name for it"
            if fault
            else ""
        )
    return await drain_within_limit(Slurm(config.slurm), fault, config.slurm.most_drained_share)


async def drain_within_limit(slurm: Slurm, fault: Fault, share: float) -> bool:
    """Whether Railwatch has the node drained afterwards. Every node may be doing this at once."""
    node = fault.node
    before = await slurm.nodes()
    due, over_limit, left = limits.plan({node: fault}, before, share)
    reached = limits.limit_reached(share, len(before))
    if over_limit or left:
        return _left(f"{node} was not drained: {left.get(node, reached)}")
    if not due:
        return True
    await slurm.drain(node, due[node])
    await asyncio.sleep(_TIES_S)
    try:
        if not limits.surplus([node], before, await slurm.nodes(), share):
            return True
        why = reached
    except RailwatchError as error:
        why = f"the drained nodes could not be counted: {error}"
    try:
        await slurm.undrain(node)
    except RailwatchError as error:
        _left(f"{node} stays drained, though {why}; {error}")
        return True
    return _left(f"{node} was not drained: {why}")


def _left(why: str) -> bool:
    if why:
        print(f"railwatch: {clean(why)}", file=sys.stderr)
    return False
