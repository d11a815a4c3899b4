"""railwatch topology capacity"""

from railwatch.fleet.node import describe
from railwatch.topology.placement.capacity import Capacity, Repair
from railwatch.topology.placement.placer import Placer
from railwatch.util import hostlist
from railwatch.util.text import counted
from railwatch_tui.commands import output, site
from railwatch_tui.text.table import table

# The JSON has them all.
_COSTS_SHOWN, _REPAIRS_SHOWN, _GAINS_SHOWN = 20, 5, 3


def run(at: site.Site, family_name: str | None, without: list[str], as_json: bool) -> int:
    family = at.family(family_name)
    site.warn(at.topology)
    placer, out = at.placer(family), at.out(without)
    outside = at.outside(placer)
    capacity, busy = Capacity(placer, out), at.busy()
    idle = {size: placer.fit(size, out | busy).count() for size in placer.sizes} if at.snapshot else {}
    best: dict[str, int] = {}
    for rank, repair in enumerate(capacity.repairs):
        best |= {node: rank for node in repair.nodes if node not in best}
    nodes = sorted(capacity.out, key=lambda node: best.get(node, len(capacity.repairs)))
    for node in nodes if at.snapshot else ():
        if at.snapshot and (draining := [fault for fault in at.snapshot.node(node).faults if fault.drains]):
            out[node] = describe(draining[0])

    def layout(size: int) -> str | None:
        return placer.describe(size) if family and size else None

    if as_json:
        output.print_json(
            {
                "type": family and family.name,
                "nodes": len(placer.units.index),
                "outside": outside,
                "sizes": [
                    {
                        "nodes": size,
                        "layout": layout(size),
                        "now": jobs,
                        "healthy": sound,
                        "idle": idle.get(size),
                    }
                    for size, jobs, sound in capacity.rows
                ],
                "largest": {
                    "now": capacity.largest,
                    "healthy": capacity.healthy_largest,
                    "layout": layout(capacity.largest),
                },
                "costs": [{"node": node, "cause": out[node], "cost": capacity.cost(node)} for node in nodes],
                "repairs": [
                    {
                        "nodes": repair.nodes,
                        "gains": [{"nodes": s, "jobs": jobs} for s, jobs in repair.gains.items()],
                    }
                    for repair in capacity.repairs
                ],
                **at.source_json(),
            }
        )
        return 0
    output.say(f"{counted(len(placer.units.index), 'node')}, {len(nodes):,} out.", *at.about(outside), "")
    heading = ("NODES", *["LAYOUT"] * bool(family), "FIT NOW", "IF HEALTHY", *["COULD START"] * bool(idle))
    rows = [
        (
            f"{size:,}",
            *filter(None, [layout(size)]),
            f"{jobs:,}",
            f"{sound:,}",
            *([f"{idle[size]:,}"] if idle else []),
        )
        for size, jobs, sound in capacity.rows
    ]
    output.say(*table([heading, *rows]), "", _largest(capacity))
    if nodes:
        costs = [(node, out[node], capacity.cost(node)) for node in nodes[:_COSTS_SHOWN]]
        output.say("", *table([("OUT", "WHY", "COSTS"), *costs]))
        output.say(
            *[f"and {len(nodes) - _COSTS_SHOWN:,} more, which --json lists"] * (len(nodes) > _COSTS_SHOWN)
        )
    if repairs := [_repair(placer, repair) for repair in capacity.repairs[:_REPAIRS_SHOWN]]:
        output.say("", *table([("REPAIR", "WINS BACK"), *repairs]))
    output.say(*at.caveats())
    return 0


def _largest(capacity: Capacity) -> str:
    now, sound = (
        capacity.placer.describe(n) if n else "none" for n in (capacity.largest, capacity.healthy_largest)
    )
    return f"Largest: {now}" + ("." if now == sound else f", against {sound} if healthy.")


def _repair(placer: Placer, repair: Repair) -> tuple[str, str]:
    gains = sorted(repair.gains.items(), reverse=True)[:_GAINS_SHOWN]
    return hostlist.brief(repair.nodes), ", or ".join(
        f"{jobs:,} × {placer.describe(size)}" for size, jobs in gains
    )
