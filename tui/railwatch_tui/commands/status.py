"""railwatch status: each node's health, and what to do about it."""

import asyncio
import shutil
import sys
from collections import Counter
from typing import Any

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults.model import Fault
from railwatch.fleet.node import Node
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import hostlist
from railwatch.util.text import counted
from railwatch.wire.faults import fault_json
from railwatch_tui.commands import output
from railwatch_tui.text import fabric, faults, status, watched
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.text.tones import TONE_OF, Toned, TonedSpan


def look(config: Config, nodes: str | None, with_costs: bool = False) -> tuple[Snapshot, list[Node]]:
    """Read the fleet once. Returns it with the nodes of the hostlist, or with all if there is none."""
    names = None if nodes is None else hostlist.nodes(nodes)
    if names == []:
        raise RailwatchError("the hostlist is empty: name at least one node, such as node[1-4]")
    snapshot = asyncio.run(Viewer(config).look(names, with_costs))
    return snapshot, [snapshot.node(name) for name in names or snapshot.names]


def caveats(config: Config, snapshot: Snapshot, nodes: list[Node], complete: bool) -> list[str]:
    """Why a report may not be the whole truth. It is `complete` if every node that exists is known."""
    lines = [output.SIMULATED] if snapshot.simulated else []
    if not nodes:
        lines.append(
            f"No node has reported in the cluster '{config.cluster}'. "
            "Check that the agents are running, and that this login may read the cluster's topics."
        )
    elif not complete:
        lines.append("There may be more nodes: no monitor, topology file or `nodes` setting lists them all.")
    lines += faults.monitor_caveats(snapshot)
    if snapshot.dropped:
        lines.append(f"Dropped {counted(snapshot.dropped, 'MQTT message')} that could not be read.")
    return lines


def shared_faults(snapshot: Snapshot, nodes: list[Node], wanted: str | None) -> list[Fault]:
    return snapshot.shared_faults(None if wanted is None else {node.name for node in nodes})


def fault_with_effects(fault: Fault, snapshot: Snapshot) -> dict[str, Any]:
    return fault_json(fault) | {
        "cost": snapshot.impact_of(fault) or None,
        "jobs": [job.json() for job in snapshot.jobs_affected_by(fault)],
        "affected_nodes": hostlist.in_order(snapshot.affected_by(fault).nodes),
    }


def run(config: Config, wanted: str | None, as_json: bool) -> int:
    snapshot, nodes = look(config, wanted)
    complete = snapshot.has_roster or wanted is not None
    shared = shared_faults(snapshot, nodes, wanted)
    if as_json:
        output.print_json(
            {
                "cluster": config.cluster,
                "simulated": snapshot.simulated,
                "complete": True if complete else None,
                "monitor_silent": snapshot.monitor_silent,
                "monitor_notices": snapshot.monitor_notices,
                "dropped_messages": snapshot.dropped,
                "nodes": [output.node_json(node) for node in nodes],
                "fleet_faults": [fault_with_effects(fault, snapshot) for fault in shared],
            }
        )
    else:
        output.say(_headline(config, snapshot, nodes))
        if wanted is None and (line := fabric.status_line(snapshot)):
            output.say(line)
        output.say(*watched.tally(nodes))
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        output.say(*status.lines(snapshot, nodes, wanted is None, width))
        output.say(*caveats(config, snapshot, nodes, complete))
    return output.exit_status(nodes)


def _headline(config: Config, snapshot: Snapshot, nodes: list[Node]) -> str:
    counts = Counter(node.health for node in nodes)
    parts: list[str | TonedSpan] = [f"Cluster {config.cluster}: {counted(len(nodes), 'node')}"]
    for index, (health, words) in enumerate(faults.tally(counts)):
        parts += (", " if index else ": ", (words, TONE_OF[health] if counts[health] else ""))
    if in_maintenance := sum(bool(node.maintenance) for node in nodes):
        parts.append(f"; {in_maintenance:,} in maintenance")
    if out := sum(bool(node.annotations.out) for node in nodes):
        parts.append(f"; {out:,} out of service in {terms_of(snapshot.scheduler).name}")
    return Toned(*parts)
