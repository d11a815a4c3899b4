"""railwatch inventory"""

import asyncio

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.fleet.versions import Variant, variants
from railwatch.util import hostlist
from railwatch.util.text import counted
from railwatch_tui.commands import output, status
from railwatch_tui.text.table import table


def run(config: Config, wanted: str | None, diff: bool, as_json: bool) -> int:
    snapshot, nodes = status.look(config, wanted)
    # What a silent node last said may be from before an upgrade.
    live = [node.name for node in nodes if node.live]
    details = asyncio.run(Viewer(config).locate(live)).details
    inventories = {name: inventory for name in live if (inventory := details[name].inventory)}
    unknown = [node.name for node in nodes if node.name not in inventories]
    found = [each for each in variants(inventories) if each.stands_out or not diff]
    if as_json:
        listed = [each._asdict() | {"stands_out": each.stands_out} for each in found]
        output.print_json({"simulated": snapshot.simulated, "variants": listed, "unknown_nodes": unknown})
    else:
        alike = [f"{counted(len(inventories), 'node')}, all alike."] * bool(inventories)
        output.say(*table(list(map(_row, found))) or alike)
        output.say(*[f"Not known: {hostlist.brief(unknown)}"] * bool(unknown))
        output.say(*status.caveats(config, snapshot, nodes, snapshot.has_roster or wanted is not None))
    return 1 if diff and found else 2 if unknown or not nodes else 0


def _row(variant: Variant) -> tuple[str, ...]:
    nodes = [place for place in variant.places if "/" not in place]
    devices = [place for place in variant.places if "/" in place]
    places = " ".join(
        [*[hostlist.brief(nodes, 100)] * bool(nodes), *devices[:8], *["…"] * (len(devices) > 8)]
    )
    usual = f"most have {variant.usual}" if variant.usual else "no value is usual"
    return variant.what, variant.value, usual * variant.stands_out, places
