"""What the topology commands work on: a graph, and the fleet's state if there is a fleet to ask."""

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from railwatch.config import BrokerConfig, Config
from railwatch.errors import RailwatchError
from railwatch.text import clean
from railwatch.topology import formats, hostlist
from railwatch.topology.graph import Topology

if TYPE_CHECKING:
    from railwatch.bus.viewer import Viewer
    from railwatch.fleet.snapshot import Snapshot


class Site(NamedTuple):
    topology: Topology
    # Both None if no fleet was asked.
    viewer: "Viewer | None" = None
    snapshot: "Snapshot | None" = None

    @property
    def fleet(self) -> tuple[str, ...]:
        return self.snapshot.names if self.snapshot else ()

    @property
    def simulated(self) -> bool:
        return bool(self.snapshot and self.snapshot.simulated)

    def out(self, without: list[str]) -> dict[str, str]:
        """By node, why no job can go there."""
        named = hostlist.nodes(",".join(without))
        if strangers := set(named).difference(self.topology.nodes, self.fleet):
            raise RailwatchError(f"--without: the topology has no {hostlist.brief(strangers)}")
        out = dict.fromkeys(named, "left out")
        if self.snapshot:
            from railwatch.fleet.costs import why_out

            out |= {name: why for name, node in self.snapshot.nodes.items() if (why := why_out(node))}
        return out

    def busy(self) -> dict[str, str]:
        nodes = self.snapshot.nodes.values() if self.snapshot else ()
        return {node.name: "busy" for node in nodes if node.jobs}

    def caveats(self) -> list[str]:
        from railwatch_tui.commands import output

        if self.snapshot is None:
            return ["No fleet was asked, so nodes count as healthy and free. --broker or --config names one."]
        return [output.SIMULATED] * self.simulated


def survey(config: Config, file: Path | None, name: str | None, broker_given: bool, offline: bool) -> Site:
    """With a file, the fleet is asked only if an option or the config names a broker."""
    file = file or config.topology
    if name and not file:
        raise RailwatchError("--name chooses among a file's topologies: name the file too")
    if offline and not file:
        raise RailwatchError("--offline needs a topology file")
    own = formats.load_site(file, config.fabric, config.tpu, name)
    if offline or (file and not broker_given and config.broker == BrokerConfig()):
        return Site(own)
    from railwatch.bus.connection import BrokerError
    from railwatch.bus.viewer import Viewer

    viewer = Viewer(config, own)
    try:
        snapshot = asyncio.run(viewer.look())
    except BrokerError as error:
        raise RailwatchError(
            f"{error} ({'--offline does without it' if file else 'or name a file'})"
        ) from None
    if not snapshot.names:
        raise RailwatchError(f"the cluster '{config.cluster}' has no topology and no node: name a file")
    return Site(snapshot.topology, viewer, snapshot)


def warn(topology: Topology) -> None:
    for warning in topology.warnings:
        print(f"railwatch: warning: {clean(warning, 1000)}", file=sys.stderr)
