"""An InfiniBand fabric's adapters and cables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_LANE_GBIT_PER_S = {
    "SDR": 2.5,
    "DDR": 5,
    "QDR": 10,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}


class End(NamedTuple):
    """One end of a cable."""

    guid: int
    port: int
    # A switch's name or an adapter's, such as mlx5_0. Empty for an adapter that has only factory text.
    name: str
    is_switch: bool
    # An adapter's host, if its description names one.
    host: str = ""

    @property
    def owner(self) -> str:
        return "/".join(filter(None, (self.host, self.name))) or f"adapter {guid_text(self.guid)}"

    def __str__(self) -> str:
        return f"{self.owner} port {self.port}"


class PortId(NamedTuple):
    """A port as its own host knows it."""

    adapter: str
    # The adapter's GUID, or zero if it is not known.
    guid: int
    number: int


class Cable(NamedTuple):
    # The adapter's end, if it has one.
    near: End
    far: End
    # Such as 4xNDR.
    rate: str

    @property
    def name(self) -> str:
        """Such as "leaf3:41 to spine4:7"."""
        return f"{self.near.owner}:{self.near.port} to {self.far.owner}:{self.far.port}"

    @property
    def gbit_per_s(self) -> float | None:
        rate = re.fullmatch(r"([0-9]{1,2})x(\w+)", self.rate)
        return int(rate[1]) * _LANE_GBIT_PER_S[rate[2]] if rate and rate[2] in _LANE_GBIT_PER_S else None


@dataclass(frozen=True)
class Fabric:
    cables: tuple[Cable, ...] = ()
    # Each adapter's GUID and description, cabled or not.
    adapters: tuple[tuple[int, str], ...] = ()

    def cable_at(self, node: str, at: PortId) -> Cable | None:
        """The cable at a node's port, found by GUID or else by name.

        `ibnetdiscover -p` gives the port's GUID. On older adapters that is the card's GUID plus the port
        number.
        """
        adapter, guid, port = at
        keys = ((guid, port), (guid + port, port), (node, adapter, port))
        return next(filter(None, map(self._by_near_end.get, keys)), None)

    @cached_property
    def _by_near_end(self) -> dict[tuple[object, ...], Cable]:
        return {
            key: cable
            for cable in self.cables
            if not cable.near.is_switch
            for key in (
                (cable.near.guid, cable.near.port),
                (cable.near.host, cable.near.name, cable.near.port),
            )
        }


def guid_text(guid: int) -> str:
    return f"0x{guid:016x}"


def port_id(label: str, info: Mapping[str, str]) -> PortId:
    """Reads a port's identity from the `info` that the RDMA collector reports."""
    guid = info.get("guid", "").replace(":", "")
    number = info.get("port", "")
    return PortId(
        info.get("verbs_device", label),
        int(guid, 16) if re.fullmatch(r"[0-9a-fA-F]{1,16}", guid) else 0,
        int(number) if re.fullmatch(r"[0-9]{1,3}", number) else 1,
    )
