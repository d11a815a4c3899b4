"""HCCL's rank table, hccl.json: which devices of one server a job has."""

from collections.abc import Container
from operator import attrgetter
from pathlib import Path

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.util.text import counted, quoted


class RankEntry(Struct):
    device_id: int
    rank_id: int | None = None


class Server(Struct):
    device: list[RankEntry]
    server_id: str = ""
    server_name: str = ""
    host_ip: str = ""
    container_ip: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        return self.server_id, self.server_name, self.host_ip, self.container_ip


class _Instance(Struct):
    devices: list[RankEntry] = []
    server_id: str = ""
    # Only where each instance is one device. A pod's devices have no rank numbers.
    rank_id: int | None = None


class _Group(Struct):
    instance_list: list[_Instance] = []


class _Table(Struct):
    status: str = "completed"
    # Versions 1.0 and 1.2.
    server_list: list[Server] = []
    # Version 2.0, which does not say what server a rank is on.
    rank_list: list[RankEntry] = []
    # The older template, which has no version.
    group_list: list[_Group] = []


def _servers_of_groups(groups: list[_Group]) -> list[Server]:
    """Where the table gives no ranks, HCCL numbers the devices by server_id, as text, and device_id."""
    by_id: dict[str, list[RankEntry]] = {}
    for group in groups:
        for instance in group.instance_list:
            own = by_id.setdefault(instance.server_id, [])
            own += (RankEntry(each.device_id, instance.rank_id) for each in instance.devices)
    entries = [each for _, own in sorted(by_id.items()) for each in sorted(own, key=attrgetter("device_id"))]
    if all(each.rank_id is None for each in entries):
        for rank, each in enumerate(entries):
            each.rank_id = rank
    return [Server(own, server_id) for server_id, own in by_id.items()]


def _servers(path: Path) -> list[Server]:
    table = documents.load(path, _Table, "a rank table")
    if table.status != "completed":
        raise RailwatchError(f"{path}: the status is {quoted(table.status)}: wait until it is 'completed'")
    servers = table.server_list or [Server([each]) for each in table.rank_list]
    if not servers:
        servers = _servers_of_groups(table.group_list)
    if not any(each.device for each in servers):
        raise RailwatchError(
            f"{path}: not a rank table: it has no server_list, rank_list or group_list with devices"
        )
    return servers


def ranks(path: Path) -> list[tuple[int, tuple[str, ...], int]]:
    """Each, with its server's names and its device."""
    return [
        (each.rank_id, tuple(filter(None, (server.server_name, *server.names))), each.device_id)
        for server in _servers(path)
        for each in server.device
        if each.rank_id is not None
    ]


def devices(
    path: Path, own_names: Container[str], server: str | None, rank: int | None
) -> dict[str, list[int]]:
    """Each physical id's ranks, on the server that is named, that has `rank`, or that is this host."""
    servers = _servers(path)
    if rank is not None:
        found = [s for s in servers if any(d.rank_id == rank for d in s.device)]
        how = f"rank {rank}"
    elif server is not None:
        found = [s for s in servers if server in s.names]
        how = f"the name {quoted(server)}"
    else:
        found = [
            s for s in servers if len(servers) == 1 or any(name and name in own_names for name in s.names)
        ]
        how = "this host's name or address"
    if len(found) != 1:
        raise RailwatchError(
            f"{path}: found {counted(len(found), 'server')} with {how}: give --rank with a rank of this node"
        )
    ranks: dict[str, list[int]] = {}
    for each in found[0].device:
        ranks.setdefault(str(each.device_id), []).extend([] if each.rank_id is None else [each.rank_id])
    return ranks
