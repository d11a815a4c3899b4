"""railwatch slurm: the hooks that Slurm runs on each node."""

import asyncio
import contextlib
import os
import sys

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.rpc import operations
from railwatch.rpc.agent_client import errors_of, reach
from railwatch.schedulers.self_drain import SelfDrain, drain_within_limit, fault_to_drain_for
from railwatch.schedulers.slurm import Slurm
from railwatch.util.text import clean
from railwatch.v1 import control_pb2
from railwatch.wire.faults import read_fault
from railwatch_tui.commands import output

# The prolog fails a job on this word alone, since a crash has an exit status too.
DRAINED = "drained"


def hook(config: Config, evict: bool) -> int:
    outcome = asyncio.run(_hook(config, evict))
    if outcome.remark:
        print(f"railwatch: {clean(outcome.remark)}", file=sys.stderr)
    if outcome.is_drained:
        output.say(DRAINED)
    return int(outcome.is_drained)


async def _hook(config: Config, evict: bool) -> SelfDrain:
    if not (local := await operations.local_agent(config)):
        raise RailwatchError(
            "this node's agent does not answer, so the node was not checked. "
            "Run `systemctl status railwatch-agent`"
        )
    node, inventory = local
    async with reach(node, inventory, None) as agent:
        with errors_of(node):
            if evict:
                await agent.Evict(
                    control_pb2.EvictRequest(job=os.environ.get("SLURM_JOB_ID", "")), timeout=12
                )
            own = await agent.Describe(control_pb2.DescribeRequest(), timeout=5)
    faults = (read_fault(fault, node, own.simulated) for fault in own.faults)
    fault = fault_to_drain_for(faults, config.slurm.leave_shared_to_monitor)
    if not fault:
        return SelfDrain(False)
    not_drained = f"{node} has the fault {fault.code}, but was not drained"
    if not config.slurm.drain:
        return SelfDrain(False, f"{not_drained}: slurm.drain is off in the node's config")
    slurm_name = os.environ.get("SLURMD_NODENAME", node)
    if slurm_name != node:
        return SelfDrain(False, f"{not_drained}: Slurm calls the node {slurm_name}")
    slurm = Slurm(config.slurm, with_reason_users=False)
    outcome = await drain_within_limit(slurm, fault, config.slurm.most_drained_share)
    if outcome.reason:
        request = control_pb2.RecordDrainRequest(
            node=node,
            hook="the prolog" if evict else "the health check",
            fault_id=fault.id,
            reason=outcome.reason,
            drained_unix_s=outcome.drained_unix_s,
            undone_because=outcome.undone_because,
        )
        # The job must be kept off the node in any case, and the monitor will see the drain in Slurm.
        with contextlib.suppress(RailwatchError):
            async with reach(node, inventory, None) as agent:
                with errors_of(node):
                    await agent.RecordDrain(request, timeout=3)
    return outcome
