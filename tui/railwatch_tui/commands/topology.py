"""`railwatch topology show` and `railwatch topology lint`."""

import asyncio
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from railwatch.config import Config
from railwatch.topology import blocks, fabric_summary
from railwatch.topology import lint as rules
from railwatch.topology.cabling import ReportedPort
from railwatch.topology.fabric import End, guid_text, port_id
from railwatch.topology.formats import detect, scontrol
from railwatch.topology.graph import Scheme, Topology
from railwatch.util import hostlist
from railwatch.util.text import clean, counted
from railwatch_tui.commands import output, site
from railwatch_tui.text.table import table

# The entries of `checked_against` that need more words on the screen.
_SOURCES = {
    "the fabric": "the fabric's cables",
    "the fleet": "what the agents report",
}


def show(config: Config, file: Path | None, name: str | None, offline: bool, as_json: bool) -> int:
    file = file or config.topology
    if file:
        each = detect.load_each(file)
        topology = detect.choose(each, name, file)
        names = list(each)
        simulated = False
    else:
        # The monitor's map also has the units and nodes of its file's other topologies.
        at = site.load(config, None, name, True, offline)
        merged = at.topology
        names = []
        simulated = at.simulated
        topology = merged.only(merged.scheme)
        if merged.scheme is not Scheme.FLAT:
            topology = replace(topology, other_nodes=())
    site.warn(topology)
    if as_json:
        output.print_json(
            {"name": name or next(iter(names), None), "topologies": names, "simulated": simulated}
            | _document(topology)
        )
    else:
        # A line may name every node, and is not cut.
        for line in scontrol.lines(topology):
            print(clean(line, len(line)))
        # Not on stdout, which is only what scontrol would print.
        sys.stdout.flush()
        for line in fabric_summary.lines(topology.fabric):
            print(line, file=sys.stderr)
        if simulated:
            print(output.SIMULATED, file=sys.stderr)
    return 0


def _document(topology: Topology) -> dict[str, Any]:
    def end(of: End) -> dict[str, Any]:
        named = {"switch": of.name} if of.is_switch else {"node": of.host or None, "adapter": of.name or None}
        return named | {"guid": guid_text(of.guid), "port": of.port, "port_name": of.port_name or None}

    base = blocks.base_size(topology)
    return {
        "scheme": topology.scheme,
        "nodes": topology.nodes,
        "switches": [
            {
                "name": s.name,
                "level": topology.levels[s.name],
                "tier": topology.fabric.tiers_by_name.get(s.name),
                "nodes": s.nodes,
                "switches": s.switches,
            }
            for s in topology.switches
        ],
        "blocks": [
            {"name": b.name, "index": i, "nodes": b.nodes, "size": base}
            for i, b in enumerate(topology.blocks)
        ],
        "aggregates": [
            {
                "name": blocks.name_of(topology, members),
                "index": number,
                "nodes": hostlist.in_order(blocks.nodes_of(topology, members)),
                "size": size,
            }
            for number, members, size in blocks.aggregates(topology)
        ],
        "rings": [{"name": ring.name, "nodes": ring.nodes} for ring in topology.rings],
        "nvlink_domains": [{"name": each.name, "nodes": each.nodes} for each in topology.nvlink_domains],
        "toruses": [
            {
                "name": torus.name,
                "dims": torus.dims,
                "cells": [cell or None for cell in torus.cells],
                "sizes": [math.prod(placement.dims) for placement in torus.placements],
            }
            for torus in topology.toruses
        ],
        "adapters": [
            {"guid": guid_text(guid), "description": text} for guid, text in topology.fabric.adapters
        ],
        "cables": [
            {"ends": [end(cable.near), end(cable.far)], "rate": cable.rate, "gbit_per_s": cable.gbit_per_s}
            for cable in topology.fabric.cables
        ],
        "warnings": topology.warnings,
    }


def lint(at: site.Site, family_name: str | None, as_json: bool) -> int:
    family = at.family(family_name)
    topology = replace(at.topology, tpus=(family,) if family else ())
    problems = rules.lint(topology, reported_ports(at) if at.snapshot else None, at.each)
    against = {
        "itself": True,
        "tpu.yaml": topology.tpus,
        "the fabric": topology.fabric.cables,
        "the fleet": at.snapshot,
    }
    checked = [name for name, known in against.items() if known]
    if as_json:
        listed = [problem._asdict() for problem in problems]
        output.print_json({"problems": listed, "checked_against": checked, "simulated": at.simulated})
    else:
        output.say(*table([problem[:2] for problem in problems]))
        sources = ", ".join(_SOURCES.get(name, name) for name in checked)
        output.say(f"{counted(len(problems), 'problem')}. The topology was checked against: {sources}.")
        if at.simulated:
            output.say(output.SIMULATED)
    return 1 if problems else 0


def reported_ports(at: site.Site) -> dict[str, list[ReportedPort]]:
    """Each node's RDMA ports. GUIDs need the inventories, which are fetched only if there are cables."""
    from railwatch.fleet.node import Contact
    from railwatch.readings import Kind

    assert at.snapshot and at.viewer
    nodes = [node for node in at.snapshot.nodes.values() if node.contact is not Contact.NEVER]
    cabled = [node.name for node in nodes] if at.topology.fabric.cables else []
    details = asyncio.run(at.viewer.locate(cabled)).details if cabled else {}
    reported: dict[str, list[ReportedPort]] = {}
    for node in nodes:
        inventory = details[node.name].inventory if node.name in details else None
        infos = {device.id: dict(device.info) for device in inventory.devices} if inventory else {}
        ports = (port for port in node.devices if port.kind is Kind.RDMA)
        reported[node.name] = [
            ReportedPort(port.id, port_id(port.id, infos.get(port.id, {})), port.rail, port.rate_gbit_per_s)
            for port in ports
        ]
    return reported
