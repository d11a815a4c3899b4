"""A simulated rank."""

import asyncio

from railwatch_agent.hardware import OnProgress
from railwatch_agent.simulation.worker import Fields, Worker

_BUSBW_GBYTE_PER_S = 360.0
_RUN_S = 0.3
_FIRST_PORT, _PORTS = 20000, 1000


class Rank(Worker):
    _groups_made = 0

    def prepare(self, arguments: Fields) -> Fields:
        self._spec = arguments["task"]["collective"]
        if self._spec["rank"]:
            return {}
        # Nothing listens there: the number only tells the ranks which group is theirs.
        Rank._groups_made += 1
        port = _FIRST_PORT + Rank._groups_made % _PORTS
        self.fabric.groups[port] = []
        return {"rendezvous": {"ip": "127.0.0.1", "port": port}}

    def connect(self, arguments: Fields) -> Fields:
        self._group = self.fabric.groups[arguments["rendezvous"]["port"]]
        self._group.append((self.node, int(self._spec["device"].removeprefix("gpu") or 0)))
        return {}

    async def start(self, arguments: Fields, report: OnProgress) -> Fields:
        await asyncio.sleep(_RUN_S)
        spec = self._spec
        busbw = _BUSBW_GBYTE_PER_S * self.fabric.group_speed(self._group) * self.noise.uniform(0.99, 1.0)
        time_us = 20 + spec["message_bytes"] * 2 * (spec["ranks"] - 1) / spec["ranks"] / busbw / 1e3
        return {"iterations": spec["iterations"], "collective": {"time_us": time_us}}
