"""What an operator asks of agents. The commands and the TUI both call these."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import grpc

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules, link_rules
from railwatch.faults.model import Fault, Notice, find
from railwatch.files.disk import service_state_dir
from railwatch.rpc import monitor_client
from railwatch.rpc.agent_client import CALL_TIMEOUT_S, errors_of, inventory_of, reach, who_am_i
from railwatch.rpc.sockets import socket_path
from railwatch.runtime.tls import credentials
from railwatch.util.names import FLEET
from railwatch.util.text import clean
from railwatch.v1 import control_pb2 as pb
from railwatch.v1 import monitor_pb2, node_pb2
from railwatch.wire.faults import fault_message, read_fault

if TYPE_CHECKING:
    from railwatch.rpc.agent_client import Stub

_T = TypeVar("_T")
# Enough for an agent to find that its collector cannot be killed, or to read a long kernel log.
_SLOW_CALL_S = 60.0
_MAX_CALLS_AT_ONCE = 64


async def local_agent(config: Config) -> tuple[str, node_pb2.Inventory] | None:
    """The name and address of this machine's agent, found without the broker.

    None if no agent answers, or if the config is for a different cluster than the agent's.
    """
    path = socket_path((config.agent.state_dir or service_state_dir("agent")).absolute())
    inventory = node_pb2.Inventory(grpc_socket=str(path))
    try:
        async with reach("", inventory, None) as agent:
            own = await agent.Describe(pb.DescribeRequest(), timeout=CALL_TIMEOUT_S)
    except (RailwatchError, grpc.aio.AioRpcError):
        return None
    wanted = (config.cluster, str(config.broker.address))
    is_default = wanted == (Config().cluster, str(Config().broker.address))
    if config.agent.state_dir or is_default or wanted == (own.cluster, own.broker):
        return own.node, inventory
    return None


async def on_each(
    config: Config, names: list[str], call: Callable[[str, "Stub"], Awaitable[_T]]
) -> dict[str, _T | RailwatchError]:
    """Each node's answer, or why it gave none. One that fails does not stop the others."""
    found = await local_agent(config)
    local = dict([found]) if found else {}
    remote = [name for name in names if name not in local]
    snapshot = await Viewer(config).locate(remote) if remote else None
    own = credentials(config.tls)
    slots = asyncio.Semaphore(_MAX_CALLS_AT_ONCE)

    async def one(name: str) -> _T | RailwatchError:
        try:
            inventory = inventory_of(snapshot, name) if snapshot and name in remote else local[name]
            async with slots, reach(name, inventory, own) as agent:
                with errors_of(name):
                    return await call(name, agent)
        except RailwatchError as error:
            return error

    return dict(zip(names, await asyncio.gather(*map(one, names)), strict=True))


async def on_one(config: Config, name: str, call: Callable[[str, "Stub"], Awaitable[_T]]) -> _T:
    answer = (await on_each(config, [name], call))[name]
    if isinstance(answer, RailwatchError):
        raise answer
    return answer


async def clear(config: Config, node: str, wanted: str, forget: bool = False, note: str = "") -> Fault:
    async def call(_: str, agent: "Stub") -> Fault:
        fault = await _find(node, wanted, agent)
        await agent.ClearFault(
            pb.ClearFaultRequest(node=node, fault_id=fault.id, by=who_am_i(), forget=forget, note=note),
            timeout=CALL_TIMEOUT_S,
        )
        return fault

    async def at_monitor() -> Fault:
        request = monitor_pb2.ClearFindingRequest(node=node, fault=wanted, by=who_am_i(), note=note)
        response = await monitor_client.call(
            config, lambda stub: stub.ClearFinding(request, timeout=CALL_TIMEOUT_S)
        )
        return read_fault(response.fault, node, False)

    if _is_monitor_fault(node, wanted):
        raise RailwatchError(
            f"{clean(wanted).lstrip('/')} is raised by the monitor, and clears only when its cause is gone. "
            "To silence it, use `railwatch faults ack`"
        )
    return await _at_agent_or_monitor(on_one(config, node, call), at_monitor)


async def ack(config: Config, node: str, wanted: str, note: str, duration_s: float) -> Fault:
    async def call(_: str, agent: "Stub") -> Fault:
        fault = await _find(node, wanted, agent)
        request = pb.AckFaultRequest(
            node=node, fault_id=fault.id, by=who_am_i(), note=note, duration_s=duration_s
        )
        await agent.AckFault(request, timeout=CALL_TIMEOUT_S)
        return fault

    async def at_monitor() -> Fault:
        request = monitor_pb2.AckFindingRequest(
            node=node, fault=wanted, by=who_am_i(), note=note, duration_s=duration_s
        )
        response = await monitor_client.call(
            config, lambda stub: stub.AckFinding(request, timeout=CALL_TIMEOUT_S)
        )
        is_shared = response.fault.code in link_rules.LINK_CODES or response.fault.device == node
        return read_fault(response.fault, FLEET if is_shared else node, False)

    if _is_monitor_fault(node, wanted):
        return await at_monitor()
    return await _at_agent_or_monitor(on_one(config, node, call), at_monitor)


async def _at_agent_or_monitor(
    at_agent: Awaitable[Fault], at_monitor: Callable[[], Awaitable[Fault]]
) -> Fault:
    try:
        return await at_agent
    except RailwatchError as error:
        # The agent may be gone, or the fault be one that only the monitor has.
        try:
            return await at_monitor()
        except RailwatchError:
            raise error from None


async def hand_ack(config: Config, node: str, fault_id: str, ack: Notice) -> None:
    """Pass on to an agent an ack that the monitor accepted while the agent was unreachable."""
    left_s = ack.until_unix_s - time.time()
    request = pb.AckFaultRequest(
        node=node,
        fault_id=fault_id,
        by=ack.by,
        note=ack.note,
        duration_s=left_s,
        is_handover=True,
        verified=ack.verified,
    )
    await on_one(config, node, lambda _, agent: agent.AckFault(request, timeout=CALL_TIMEOUT_S))


async def restore(config: Config, fault: Fault) -> bool:
    """Give a fault back to an agent that has lost it. False if the agent knows that it has been cleared."""
    request = pb.RestoreFaultRequest(node=fault.node, fault=fault_message(fault))
    response = await on_one(
        config, fault.node, lambda _, agent: agent.RestoreFault(request, timeout=CALL_TIMEOUT_S)
    )
    return not response.was_cleared


async def set_maintenance(
    config: Config, nodes: list[str], reason: str, duration_s: float
) -> dict[str, pb.SetMaintenanceResponse | RailwatchError]:
    """Start maintenance on the nodes, or end it if the duration is zero."""

    async def call(node: str, agent: "Stub") -> pb.SetMaintenanceResponse:
        request = pb.SetMaintenanceRequest(node=node, by=who_am_i(), reason=reason, duration_s=duration_s)
        return await agent.SetMaintenance(request, timeout=_SLOW_CALL_S)

    return await on_each(config, nodes, call)


async def evict(config: Config, nodes: list[str], job: str) -> dict[str, pb.EvictResponse | RailwatchError]:
    """Stop any probe on the nodes, for a job that is about to start."""

    async def call(_: str, agent: "Stub") -> pb.EvictResponse:
        return await agent.Evict(pb.EvictRequest(job=job), timeout=CALL_TIMEOUT_S)

    return await on_each(config, nodes, call)


async def evidence(config: Config, node: str) -> pb.GetEvidenceResponse:
    async def call(_: str, agent: "Stub") -> pb.GetEvidenceResponse:
        return await agent.GetEvidence(pb.GetEvidenceRequest(node=node), timeout=_SLOW_CALL_S)

    return await on_one(config, node, call)


def _is_monitor_fault(node: str, wanted: str) -> bool:
    return node == FLEET or ":" in node or wanted.rpartition("/")[2] in fleet_rules.CODES


async def _find(node: str, wanted: str, agent: "Stub") -> Fault:
    own = await agent.Describe(pb.DescribeRequest(), timeout=CALL_TIMEOUT_S)
    return find(node, [read_fault(fault, node, own.simulated) for fault in own.faults], wanted)
