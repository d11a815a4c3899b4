"""A node's wiring: each accelerator, the NIC that serves it, their NUMA node, and where the cable goes."""

from collections.abc import Mapping

from textual.app import ComposeResult

from railwatch.fleet.node import DeviceSummary
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.readings import ACCELERATORS, Kind
from railwatch.topology.affinity import NicPairing, PciDevice, PciDistance, pairs
from railwatch.topology.fabric import Fabric, port_id
from railwatch.util.text import clean
from railwatch_tui.views import describe
from railwatch_tui.views.page import Destination, ListPage
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import Lines, cell, widest, wrapped
from railwatch_tui.widgets.style import DIM, PLAIN, WARN, Line

_WIDE = 110

# What the path from an accelerator to its NIC crosses, for a wide screen and for a narrow one.
_CROSSES = {
    PciDistance.ONE_SWITCH: ("one PCIe switch", "one PCIe switch"),
    PciDistance.SEVERAL_SWITCHES: ("several PCIe switches", "several switches"),
    PciDistance.PROCESSOR: ("the CPU", "the CPU"),
    PciDistance.OTHER_NUMA_NODE: ("another NUMA node", "another NUMA node"),
    PciDistance.UNKNOWN: ("", ""),
}


class AffinityPage(ListPage):
    """A row for each accelerator with its NIC, and then one for each NIC that serves none."""

    FILTERS = False

    def __init__(self, name: str) -> None:
        super().__init__("wiring", watches=name)
        self._node = name
        self._pairs: list[NicPairing] = []

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")

    def paint(self, snapshot: Snapshot) -> None:
        node = snapshot.node(self._node)
        detail = snapshot.details.get(self._node, Detail())
        heading = self.lines("heading")
        listing = self.lines("list")
        summaries = {device.id: device for device in node.devices}
        known = {clean(d.id, 64): d for d in detail.inventory.devices} if detail.inventory else {}
        parts = [
            (
                PciDevice(name, each.numa if each.HasField("numa") else None, tuple(each.bridges)),
                summaries[name],
            )
            for name, each in known.items()
            if name in summaries
        ]
        accelerators = [part for part, summary in parts if summary.kind in ACCELERATORS]
        nics = [part for part, summary in parts if summary.kind is Kind.RDMA]
        # Storage and management ports serve no accelerator.
        rails = [part for part in nics if summaries[part.label].rail is not None] or nics
        self._pairs = pairs(accelerators, rails) + [NicPairing(None, nic) for nic in nics if nic not in rails]
        self.cursor.follow([pair[:2] for pair in self._pairs])

        own_width = widest((part.label for part in accelerators), 8, 16)
        nic_width = widest((part.label for part in nics), 8, 16)
        wide = listing.columns >= _WIDE
        links_width = 26 if wide else 7
        path_width = 23 if wide else 18
        titles = [
            cell("NUMA", 5),
            cell("DEVICE", own_width + 2),
            cell("LINKS", links_width),
            cell("PATH TO NIC", path_width),
            cell("NIC", nic_width + 2),
            cell("RAIL", 5),
            "CABLED TO",
        ]
        waiting = (
            "The node has no accelerator or RDMA port." if known else "Waiting for the node's inventory…"
        )
        heading.fit([describe.headline(node), [], [("".join(titles), DIM)] if parts else []])

        def side(part: PciDevice | None, width: int) -> Line:
            if part is None:
                return [(" " * (width + 2), PLAIN)]
            return [style.HEALTH[summaries[part.label].health], (f" {cell(part.label, width)}", PLAIN)]

        def line(y: int) -> Line:
            own, nic, path = self._pairs[y]
            numa = next((part.numa for part in (own, nic) if part), None)
            values = detail.readings[own.label].values if own and own.label in detail.readings else {}
            crosses = _CROSSES[path][0 if wide else 1]
            port = ""
            if nic:
                port = self._port(summaries[nic.label], known[nic.label].info, snapshot.topology.fabric)
            return [
                (cell("?" if numa is None else str(numa), 5), DIM),
                *side(own, own_width),
                (cell(_links(values, wide), links_width), PLAIN),
                (cell(crosses, path_width), WARN if path is PciDistance.OTHER_NUMA_NODE else DIM),
                *side(nic, nic_width),
                (port, PLAIN),
            ]

        if self._pairs:
            listing.show(len(self._pairs), line, self.cursor.index)
        else:
            listing.show_all(wrapped(waiting, listing.columns, DIM))

    def _port(self, port: DeviceSummary, info: Mapping[str, str], fabric: Fabric) -> str:
        cable = fabric.cable_at(self._node, port_id(port.id, info))
        rate = port.note if port.rate_gbit_per_s is None else f"{port.rate_gbit_per_s:g} Gb/s"
        return f"{cell('' if port.rail is None else str(port.rail), 5)}{cable.far if cable else '?'}, {rate}"

    def target(self) -> Destination | None:
        if self.cursor.index is None:
            return None
        return Destination(
            self._node, next(part.label for part in self._pairs[self.cursor.index][:2] if part)
        )


def _links(values: Mapping[str, float], wide: bool) -> str:
    nvlinks = ""
    if "nvlinks_up" in values and "nvlinks" in values:
        nvlinks = f"{values['nvlinks_up']:.0f}/{values['nvlinks']:.0f}"
    width = f"x{values['pcie_width']:.0f}" if "pcie_width" in values else ""
    if not wide:
        return nvlinks or width
    return ", ".join(filter(None, (nvlinks and f"NVLink {nvlinks}", width and f"PCIe {width}")))
