"""This host's InfiniBand ports, from sysfs."""

from pathlib import Path
from typing import NamedTuple


class LocalPort(NamedTuple):
    adapter: str
    number: int
    adapter_guid: int
    is_active: bool

    def __str__(self) -> str:
        return f"{self.adapter} port {self.number}"


def local_ports(root: Path) -> list[LocalPort]:
    """Leaves out RoCE ports, and virtual functions, which cannot send the queries of a discovery."""
    found = []
    for folder in sorted(root.glob("sys/class/infiniband/*/ports/*")):
        adapter = folder.parents[1]
        try:
            link_layer = (folder / "link_layer").read_text().strip()
            if link_layer == "InfiniBand" and not (adapter / "device/physfn").exists():
                guid = int((adapter / "node_guid").read_text().replace(":", ""), 16)
                is_active = (folder / "state").read_text().startswith("4:")
                found.append(LocalPort(adapter.name, int(folder.name), guid, is_active))
        except (OSError, ValueError):
            # Its driver is being loaded or unloaded.
            continue
    return found
