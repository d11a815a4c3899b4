"""railwatch retire: removes nodes from the monitor's roster."""

import asyncio

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.rpc import monitor_client
from railwatch.rpc.agent_client import who_am_i
from railwatch.util import hostlist
from railwatch.v1 import monitor_pb2
from railwatch_tui.commands import output


def run(config: Config, wanted: str) -> int:
    if not (names := hostlist.nodes(wanted)):
        raise RailwatchError("the hostlist is empty: name nodes, such as node[1-4]")
    request = monitor_pb2.RetireRequest(nodes=names, by=who_am_i())
    asyncio.run(
        monitor_client.call(config, lambda stub: stub.Retire(request, timeout=monitor_client.TIMEOUT_S))
    )
    output.say(f"Retired {hostlist.brief(names)}. A node that reports again rejoins the fleet.")
    return 0
