"""railwatch faults"""

import asyncio

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults.model import Fault, Health, worst_first
from railwatch.names import require_name
from railwatch.text import counted, quoted
from railwatch.tls import credentials
from railwatch.topology import hostlist
from railwatch.v1 import control_pb2
from railwatch.wire.faults import fault_json
from railwatch_tui import wording
from railwatch_tui.commands import output, status


def list_faults(config: Config, wanted: str | None, as_json: bool) -> int:
    snapshot, nodes = status.look(config, wanted)
    faults = worst_first(fault for node in nodes for fault in node.faults)
    unknown = [node.name for node in nodes if node.health is Health.UNKNOWN]
    if as_json:
        listed = [fault_json(fault) for fault in faults]
        output.print_json({"simulated": snapshot.simulated, "faults": listed, "unknown_nodes": unknown})
    else:
        for fault in faults:
            output.say(*output.fault_lines(fault), "")
        output.say(f"{counted(len(faults), 'open fault')} on {counted(len(nodes), 'node')}.")
        if unknown:
            output.say(f"These may have faults that cannot be seen: {hostlist.compress(unknown)}")
        output.say(*status.caveats(config, snapshot, nodes, snapshot.has_roster or wanted is not None))
    return output.exit_status(nodes)


def clear(config: Config, node: str, wanted: str) -> int:
    fault = asyncio.run(_clear(config, require_name(node, "node"), wanted))
    output.say(
        f"Cleared {fault.code} on {wording.place(fault)}. If its cause is still there, it will come back."
    )
    return 0


async def _clear(config: Config, node: str, wanted: str) -> Fault:
    from railwatch.leader.agents import errors_of, inventory_of, reach
    from railwatch.leader.run import CALL_TIMEOUT_S, who_am_i

    snapshot = await Viewer(config).locate([node])
    inventory, faults = inventory_of(snapshot, node), snapshot.node(node).own_faults
    matches = [fault for fault in faults if wanted in (fault.id, fault.code)]
    if len(matches) != 1:
        choices = ", ".join(f"{fault.id} ({fault.code} on {fault.device})" for fault in matches or faults)
        problem = f"has more than one {wanted}" if matches else f"has no fault {quoted(wanted)}"
        raise RailwatchError(
            f"{node} {problem}; name one of {choices}" if choices else f"{node} has no faults"
        )
    async with reach(node, inventory, credentials(config.tls)) as agent:
        with errors_of(node):
            request = control_pb2.ClearFaultRequest(node=node, fault_id=matches[0].id, by=who_am_i())
            await agent.ClearFault(request, timeout=CALL_TIMEOUT_S)
    return matches[0]
