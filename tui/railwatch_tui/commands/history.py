"""railwatch history: past faults, runs and actions, from the monitor."""

import asyncio

from msgspec import UNSET

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.rpc import monitor_client
from railwatch.util import hostlist, units
from railwatch.util.text import counted
from railwatch_tui.commands import output
from railwatch_tui.text import history

_LONGEST_DAYS = 3650


def run(config: Config, wanted: str | None, since: str, as_json: bool, switch: str | None = None) -> int:
    names = hostlist.nodes(wanted or "")
    if wanted is not None and not names:
        raise RailwatchError("the hostlist is empty: name nodes, such as node[1-4]")
    if switch is not None and (names or not switch):
        raise RailwatchError("--switch takes one switch's name, and no hostlist")
    since_s = units.parse_duration_s(since, _LONGEST_DAYS)
    answer = asyncio.run(monitor_client.history(config, names, since_s, switch or ""))
    if switch and answer.switch_readings is UNSET:
        raise RailwatchError("the monitor runs an older Railwatch, which keeps no history of switches")
    if answer.unknown_nodes:
        raise RailwatchError(
            f"unknown node {hostlist.brief(answer.unknown_nodes)}: `railwatch status` lists the nodes"
        )
    past = history.arranged(answer)
    if as_json:
        output.print_json(past)
        return 0
    if past.simulated:
        output.say(output.SIMULATED)
    sections = history.sections(past, with_nodes=len(names) != 1)
    for title, lines in sections.items():
        output.say(title, *(f"  {line}" for line in lines), "")
    if not sections:
        output.say(f"Nothing is recorded for the last {units.duration(since_s)}.")
    if past.unreadable:
        output.say(f"Left out {counted(past.unreadable, 'record')} that the monitor could not read.")
    if past.cut:
        output.say("Only the latest records are shown. Name fewer nodes, or give a shorter --since.")
    return 0
