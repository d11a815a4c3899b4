"""Tells each agent its neighbors for background pings, whenever those or their addresses change."""

import asyncio
import logging
import time
from collections.abc import Sequence

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.fleet.fleet import Fleet
from railwatch.fleet.node import Node
from railwatch.rpc.agent_client import errors_of, reach
from railwatch.runtime.tls import credentials
from railwatch.traffic.pings import Member, neighbors
from railwatch.util.names import natural
from railwatch.v1 import control_pb2, node_pb2, traffic_pb2
from railwatch.wire.topics import HEARTBEAT_S

log = logging.getLogger(__name__)

_EVERY_S = 1.0
_AT_ONCE = 32
_CALL_S = 90.0
_RETRY_S = 30.0


class PingDirector:
    """A first call learns a node's addresses. Later calls give it its peers, or turn its pings off."""

    def __init__(self, config: Config, fleet: Fleet) -> None:
        self._config = config
        self._enabled = config.monitor.ping
        self._fleet = fleet
        self._credentials = credentials(config.tls)
        self._members: dict[str, Member] = {}
        self._wanted: dict[str, list[traffic_pb2.PingPeer]] = {}
        self._told: dict[str, list[traffic_pb2.PingPeer]] = {}
        # Until then its status may be from before the call, or it has just failed.
        self._quiet_until_s: dict[str, float] = {}
        self._calling: set[str] = set()
        self._turn = asyncio.Semaphore(_AT_ONCE)
        self._changed = False

    async def run(self) -> None:
        # One node that does not answer must not hold up the others.
        async with asyncio.TaskGroup() as calls:
            while True:
                await asyncio.sleep(_EVERY_S)
                if due := [name for name in self._due() if name not in self._calling]:
                    inventories = await self._locate(due)
                    for name in due:
                        self._calling.add(name)
                        calls.create_task(self._tell(name, inventories.get(name)))

    async def _locate(self, names: list[str]) -> dict[str, node_pb2.Inventory | None]:
        try:
            details = (await Viewer(self._config, self._fleet.topology).locate(names)).details
        except RailwatchError:
            return {}
        return {name: detail.inventory for name, detail in details.items()}

    def _due(self) -> list[str]:
        now_s = time.monotonic()
        able = {name: node for name, node in self._fleet.nodes.items() if node.live and not node.maintenance}
        settled = [node for name, node in able.items() if now_s >= self._quiet_until_s.get(name, 0)]
        if not self._enabled:
            return [node.name for node in settled if node.status.HasField("pings")]
        fresh = [node.name for node in settled if self._has_moved(node)]
        gone = self._members.keys() - able.keys()
        for name in self._members.keys() & gone.union(fresh):
            del self._members[name]
            self._changed = True
        if self._changed:
            places = {name: place for place, name in enumerate(self._fleet.topology.nodes)}
            order = sorted(self._members, key=lambda name: (places.get(name, len(places)), natural(name)))
            self._wanted = neighbors({name: self._members[name] for name in order})
            self._changed = False
            # Lists that hold the same objects compare at once.
            self._told |= {
                name: peers for name, peers in self._wanted.items() if peers == self._told.get(name)
            }
        return fresh + [name for name in self._members if self._wanted[name] != self._told.get(name)]

    def _has_moved(self, node: Node) -> bool:
        return (
            node.name not in self._members
            or self._members[node.name].generation != node.status.pings.generation
        )

    async def _tell(self, name: str, inventory: node_pb2.Inventory | None) -> None:
        peers = self._wanted.get(name, []) if name in self._members else []
        try:
            response = await self._call(name, inventory, peers)
        except RailwatchError as error:
            log.warning("could not set up background pings: %s", error)
            if self._members.pop(name, None) is not None:
                self._changed = True
            self._quiet_until_s[name] = time.monotonic() + _RETRY_S
        else:
            known = self._members.get(name)
            if self._enabled and (known is None or known.generation != response.generation):
                self._members[name] = Member(response.generation, response.addresses)
                self._changed = True
            self._told[name] = peers
            self._quiet_until_s[name] = time.monotonic() + HEARTBEAT_S + 2
        finally:
            self._calling.discard(name)

    async def _call(
        self, name: str, inventory: node_pb2.Inventory | None, peers: Sequence[traffic_pb2.PingPeer]
    ) -> control_pb2.SetPingsResponse:
        if inventory is None:
            raise RailwatchError(f"{name} has not published its inventory, so its address is unknown")
        request = control_pb2.SetPingsRequest(node=name, enabled=self._enabled, peers=peers)
        async with self._turn, reach(name, inventory, self._credentials) as agent:
            with errors_of(name):
                return await agent.SetPings(request, timeout=_CALL_S)
