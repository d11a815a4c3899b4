"""Lists, drains and returns nodes through the monitor, under any scheduler."""

import asyncio
import sys

import typer

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.rpc import monitor_client, repairs
from railwatch.schedulers.drains import stored_words
from railwatch.util import hostlist
from railwatch.util.text import clean, counted
from railwatch.wire import meanings
from railwatch_tui.commands import output
from railwatch_tui.text.repairs import by_outage, outcomes
from railwatch_tui.text.schedulers import Terms
from railwatch_tui.text.table import table

_MOST_OUTAGES_LISTED = 20


def show(config: Config, expected: Terms, as_json: bool) -> int:
    """`expected` is the scheduler that the user named, for advice if the monitor uses none."""
    standing = asyncio.run(monitor_client.find(config))
    if not (standing and (scheduler := meanings.scheduler(standing))):
        raise RailwatchError(
            f"no monitor is using {expected.name}: "
            f"set {expected.keyword}.enabled = true in the monitor's config"
        )
    # What it has left on the broker may be old, unless it answers.
    asyncio.run(monitor_client.history(config, ["-"], 0))
    rows = [(clean(each.name, 64), clean(each.drain)) for each in standing.nodes if each.drain]
    notices = list(map(clean, standing.notices))
    if as_json:
        listed = [{"name": name, "drain": words} for name, words in rows]
        output.print_json({"simulated": standing.simulated, "nodes": listed, "notices": notices})
    else:
        others = {clean(each.name, 64): clean(each.out) for each in standing.nodes if not each.drain}
        outages = by_outage(others)
        if rows:
            output.say(*table(rows))
        elif meanings.cannot_use_scheduler(standing):
            output.say(f"The drains are unknown, because the monitor cannot use {scheduler}.")
        elif outages:
            output.say("Railwatch has drained no node automatically, and no node needs a drain.")
        else:
            output.say("Railwatch has drained no node, and no node needs a drain.")
        _say_outages(outages)
        output.say(*(f"The monitor has a problem: {notice}" for notice in notices))
        if standing.simulated:
            output.say(output.SIMULATED)
    if rows:
        return 1
    return 2 if meanings.cannot_use_scheduler(standing) else 0


def _say_outages(outages: list[str]) -> None:
    if not outages:
        return
    output.say("", "Other nodes that are out of service:")
    output.say(*(f"  {line}" for line in outages[:_MOST_OUTAGES_LISTED]))
    if (left := len(outages) - _MOST_OUTAGES_LISTED) > 0:
        output.say(f"  and nodes with {counted(left, 'other reason')}: see `railwatch status`")


def drain(config: Config, wanted: str, reason: str, yes: bool, as_json: bool) -> int:
    nodes = _nodes_in(wanted)
    stored_words(reason)
    _ask("Drain", nodes, yes)
    return _report(nodes, asyncio.run(repairs.drain(config, nodes, clean(reason))), "drained", as_json)


def return_to_service(config: Config, wanted: str, note: str, yes: bool, as_json: bool) -> int:
    nodes = _nodes_in(wanted)
    seen_out = {}
    if len(nodes) > 1 and not yes:
        # A range easily takes in a node that someone else has drained, and a return erases the reason.
        standing = asyncio.run(monitor_client.find(config))
        outages = {each.name: clean(each.out) for each in standing.nodes} if standing else {}
        seen_out = {name: outages.get(name, "") for name in nodes}
        for line in by_outage(seen_out):
            print(line, file=sys.stderr)
    _ask("Return", nodes, yes)
    refused = asyncio.run(repairs.return_to_service(config, nodes, clean(note), seen_out))
    return _report(nodes, refused, "returned to service", as_json)


def _nodes_in(wanted: str) -> list[str]:
    nodes = hostlist.nodes(wanted)
    if not nodes:
        raise RailwatchError("the hostlist is empty: name at least one node, such as node[1-4]")
    return nodes


def _ask(verb: str, nodes: list[str], yes: bool) -> None:
    """One wrong digit in a hostlist can name a whole cluster."""
    if len(nodes) > 1 and not yes:
        question = f"{verb} {counted(len(nodes), 'node')} ({hostlist.brief(nodes)})?"
        if not sys.stdin.isatty():
            raise RailwatchError(f"{question} Give --yes to agree without a terminal")
        if not typer.confirm(question, err=True):
            raise RailwatchError("nothing was changed")


def _report(nodes: list[str], refused: dict[str, str], done: str, as_json: bool) -> int:
    if as_json:
        listed = [{"name": name, "done": name not in refused, "refused": refused.get(name)} for name in nodes]
        output.print_json({"nodes": listed})
    else:
        accepted, refusals = outcomes(nodes, refused, done)
        output.say(*accepted, *refusals)
    return 1 if refused else 0
