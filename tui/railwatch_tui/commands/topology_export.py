"""`railwatch topology export`."""

import asyncio
import sys
from collections.abc import Iterator, Set
from dataclasses import replace

from railwatch.config import BrokerConfig, Config
from railwatch.errors import RailwatchError
from railwatch.topology import cabling, export
from railwatch.topology.fabric import Fabric
from railwatch.topology.formats import detect, fabric_tree
from railwatch.topology.graph import Topology
from railwatch.util import hostlist
from railwatch.util.text import clean, counted
from railwatch_tui.commands import output, site, topology


def run(config: Config, listed: str | None, broker_given: bool, offline: bool, as_json: bool) -> int:
    at = _site(config, broker_given, offline)
    if not at.topology.fabric.links:
        raise RailwatchError(
            f"{config.fabric}: lists no cables"
            if config.fabric
            else "the monitor has discovered no fabric: run `railwatch doctor`, or give --fabric FILE"
        )
    given = hostlist.nodes(listed) if listed is not None else []
    if listed is not None and not given:
        raise RailwatchError("--nodes names no node")
    named = replace(at.topology, other_nodes=(*at.topology.other_nodes, *at.fleet, *given))
    fabric = cabling.named_fabric(named, topology.reported_ports(at) if at.snapshot else {})
    hosts = set[str]().union(*fabric.hosts_on.values())
    nodes = set(given or named.nodes)
    notes = []
    if not given and nodes.isdisjoint(hosts):
        nodes = {node for switch in fabric_tree.tree(fabric) for node in switch.nodes}
        notes.append("No host is known to be a node of the cluster, so all are listed. Choose with --nodes.")
    tree = export.slurm_tree(fabric, nodes)
    if not tree:
        what = "of these nodes" if given else "named host"
        raise RailwatchError(f"no adapter {what} is on the fabric: its description must start with its host")
    notes += _notes(fabric, tree, nodes, hosts)
    if at.simulated:
        notes.append(output.SIMULATED)
    if as_json:
        switches = [
            {"name": switch.name, "nodes": switch.nodes, "switches": switch.switches, "stands_for": members}
            for switch, members in tree
        ]
        output.print_json(
            {
                "switches": switches,
                "left_out": hostlist.in_order(hosts - nodes),
                "not_cabled": hostlist.in_order(nodes - hosts),
                "notes": notes,
                "simulated": at.simulated,
            }
        )
        return 0
    print(*map(export.comment, ["Written by `railwatch topology export`.", *notes]), sep="\n")
    print(*export.conf_lines(tree), sep="\n")
    # Someone who sends the file elsewhere would not see its comments.
    if not sys.stdout.isatty():
        for note in notes:
            print(f"railwatch: {clean(note, 1000)}", file=sys.stderr)
    return 0


def _site(config: Config, broker_given: bool, offline: bool) -> site.Site:
    """With a file of cables, the fleet is asked only if an option or the config names a broker."""
    if offline and not config.fabric:
        raise RailwatchError("--offline needs --fabric FILE")
    own = detect.load_site(config.topology, config.fabric, None)
    if offline or (config.fabric and not broker_given and config.broker == BrokerConfig()):
        return site.Site(own, {})
    from railwatch.bus.connection import BrokerError
    from railwatch.bus.viewer import Viewer

    viewer = Viewer(config, own)
    try:
        snapshot = asyncio.run(viewer.look())
    except BrokerError as error:
        raise RailwatchError(f"{error} (use --fabric FILE --offline to work without the broker)") from None
    return site.Site(snapshot.topology, {}, viewer, snapshot)


def _notes(fabric: Fabric, tree: list[export.Merged], nodes: Set[str], hosts: Set[str]) -> Iterator[str]:
    if others := hosts - nodes:
        yield f"Left out, as not among the cluster's nodes: {hostlist.brief(others)}"
    if nameless := sum(not link.near.host for links in fabric.host_links.values() for link in links):
        yield f"Left out: {counted(nameless, 'adapter')} with no host name in the node description."
    if missing := nodes - hosts:
        yield f"Nodes with no cable in the fabric, and so on no switch: {hostlist.brief(missing)}"
    if roots := Topology(tuple(each.switch for each in tree)).islands:
        yield f"No cable joins these switches, so a job cannot span them: {hostlist.brief(roots)}"
