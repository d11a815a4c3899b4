"""railwatch inventory: the nodes' versions and devices, and which of them differ."""

import asyncio

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.fleet.versions import Variant, variants
from railwatch.util import hostlist
from railwatch.util.text import counted
from railwatch_tui.commands import output, status
from railwatch_tui.text.table import table

_DEVICES_SHOWN = 8


def run(config: Config, wanted: str | None, diff: bool, as_json: bool) -> int:
    snapshot, nodes = status.look(config, wanted)
    # What a silent node last said may be from before an upgrade.
    live = [node.name for node in nodes if node.live]
    details = asyncio.run(Viewer(config).locate(live)).details
    inventories = {name: inventory for name in live if (inventory := details[name].inventory)}
    unknown = [node.name for node in nodes if node.name not in inventories]
    found = [each for each in variants(inventories) if each.differs or not diff]
    if as_json:
        listed = list(map(_variant_json, found))
        output.print_json({"simulated": snapshot.simulated, "variants": listed, "unknown_nodes": unknown})
    else:
        if found:
            output.say(*table(list(map(_row, found))))
        elif inventories:
            output.say(f"No differences among {counted(len(inventories), 'node')}.")
        if unknown:
            output.say(f"No current inventory from: {hostlist.brief(unknown)}")
        output.say(*status.caveats(config, snapshot, nodes, snapshot.has_roster or wanted is not None))
    if diff and found:
        return 1
    return 2 if unknown or not nodes else 0


def _variant_json(variant: Variant) -> dict[str, object]:
    return {
        "what": variant.what,
        "value": variant.value,
        "places": variant.places,
        "usual": variant.most_common,
        "stands_out": variant.differs,
    }


def _row(variant: Variant) -> tuple[str, ...]:
    nodes = [place for place in variant.places if "/" not in place]
    devices = [place for place in variant.places if "/" in place]
    places = [hostlist.brief(nodes, 100)] if nodes else []
    places += devices[:_DEVICES_SHOWN]
    if len(devices) > _DEVICES_SHOWN:
        places.append("…")
    remark = ""
    if variant.differs:
        remark = f"most have {variant.most_common}" if variant.most_common else "no value is the most common"
    return variant.what, variant.value, remark, " ".join(places)
