"""railwatch maintenance"""

import asyncio
import sys
import time
from collections import defaultdict

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.rpc import operations
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch.wire.faults import timestamp
from railwatch_tui.commands import output


def run(config: Config, wanted: str | None, reason: str, duration_s: float) -> int:
    """A duration of zero ends the maintenance."""
    return asyncio.run(_run(config, wanted, clean(reason), duration_s))


async def _run(config: Config, wanted: str | None, reason: str, duration_s: float) -> int:
    if wanted is not None:
        nodes = hostlist.nodes(wanted)
        if not nodes:
            raise RailwatchError("the hostlist is empty: name at least one node, such as node[1-4]")
    elif local := await operations.local_agent(config):
        nodes = [local[0]]
    else:
        raise RailwatchError(
            "no agent answers on this machine: run this as the agent's user, or name the nodes"
        )
    until = timestamp(time.time() + duration_s)[:16].replace("T", " ")
    outcomes: dict[str, list[str]] = defaultdict(list)
    for node, answer in (await operations.set_maintenance(config, nodes, reason, duration_s)).items():
        if isinstance(answer, RailwatchError):
            print(f"railwatch: {clean(str(answer), 1000)}", file=sys.stderr)
        elif duration_s:
            outcomes[
                f"in maintenance until {until} UTC. The agent has released the devices, "
                "and sends no new alerts"
            ].append(node)
        else:
            outcomes["maintenance ended" if answer.was_in_maintenance else "not in maintenance"].append(node)
    output.say(*(f"{hostlist.compress(names)}: {outcome}." for outcome, names in outcomes.items()))
    return 0 if sum(map(len, outcomes.values())) == len(nodes) else 2
