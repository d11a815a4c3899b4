"""railwatch retire"""

import asyncio

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import monitor
from railwatch.leader.crew import who_am_i
from railwatch.topology import hostlist
from railwatch.v1 import monitor_pb2
from railwatch_tui.commands import output


def run(config: Config, wanted: str) -> int:
    if not (names := hostlist.nodes(wanted)):
        raise RailwatchError("the hostlist is empty")
    request = monitor_pb2.RetireRequest(nodes=names, by=who_am_i())
    asyncio.run(monitor.call(config, lambda stub: stub.Retire(request, timeout=monitor.TIMEOUT_S)))
    output.say(f"Retired {hostlist.brief(names)}. A node that reports again is back.")
    return 0
