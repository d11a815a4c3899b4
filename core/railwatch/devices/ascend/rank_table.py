"""HCCL's rank table, hccl.json: which devices of one server a job has."""

from collections.abc import Container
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


class _Table(Struct):
    status: str = "completed"
    # Versions 1.0 and 1.2.
    server_list: list[Server] = []
    # Version 2.0, which does not say what server a rank is on.
    rank_list: list[RankEntry] = []


def _servers(path: Path) -> list[Server]:
    table = documents.load(path, _Table, "a rank table")
    if table.status != "completed":
        raise RailwatchError(f"{path}: the status is {quoted(table.status)}: wait until it is 'completed'")
    servers = table.server_list or [Server([each]) for each in table.rank_list]
    if not any(each.device for each in servers):
        raise RailwatchError(f"{path}: not a rank table: it has no server_list or rank_list with devices")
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
