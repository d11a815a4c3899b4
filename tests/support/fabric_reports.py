"""Reports of a rail-optimized fabric, as the monitor would give them."""

from msgspec.structs import replace

from railwatch.links.listing import name_of
from railwatch.links.report import FabricReport, LinkEntry, LinkState, SwitchEntry

UP = LinkState.UP


def report_of(leaves=2, spines=2, hosts=2, changes=None):
    """Leaf L has mlx5_L of each host, and one link to each spine. `changes` has fields by a link's name."""
    switches, links = [], []
    for leaf in range(1, leaves + 1):
        name = f"leaf{leaf}"
        switches.append(SwitchEntry(name, 0, f"0x{leaf:016x}", "up", f"node[1-{hosts}]", spines, 0, 0.25))
        for host in range(1, hosts + 1):
            links.append(
                LinkEntry(f"node{host}/mlx5_{leaf}", 1, name, host, UP, "4xNDR", "4xNDR", False, 0.1, 0)
            )
        for spine in range(1, spines + 1):
            links.append(
                LinkEntry(name, 40 + spine, f"spine{spine}", leaf, UP, "4xNDR", "4xNDR", True, 0.25, 0)
            )
    for spine in range(1, spines + 1):
        switches.append(SwitchEntry(f"spine{spine}", 1, f"0x{0x10000 + spine:016x}", "up", "", 0, 0))
    changes = dict(changes or {})
    links = [replace(link, **changes.pop(name_of(link), {})) for link in links]
    assert not changes
    return FabricReport(age_s=12, switches=switches, links=links)


def troubled():
    changes = {
        "leaf2:41 to spine1:2": {"state": LinkState.DOWN, "rate": "", "load": None, "errors_per_min": None},
        "node2/mlx5_1:1 to leaf1:2": {"state": LinkState.ERRORS, "errors_per_min": 120, "summary": "noisy"},
        "leaf1:42 to spine2:1": {"load": 0.9},
    }
    report = report_of(changes=changes)
    report.switches[1].uplinks_lost = 0.5
    return report
