"""Simulated workers. Their figures come from the fabric, so a slow part shows in a probe."""

import random

from railwatch.errors import RailwatchError
from railwatch_agent.simulation.collective import DeviceTest, Rank
from railwatch_agent.simulation.fabric import Fabric
from railwatch_agent.simulation.traffic import Follower, Pings
from railwatch_agent.simulation.worker import Worker

_PROGRAMS: dict[str, type[Worker]] = {
    "collective": Rank,
    "device": DeviceTest,
    "verbs": Follower,
    "ping": Pings,
}


class Launcher:
    def __init__(self, fabric: Fabric, node: str) -> None:
        self._fabric, self._node = fabric, node
        self._random = random.Random(f"{fabric.seed}/{node}/workers")

    async def launch(self, program: str) -> Worker:
        if program not in _PROGRAMS:
            raise RailwatchError("a simulated node has no such program")
        return _PROGRAMS[program](self._fabric, self._node, self._random)

    async def why_not(self, library: str) -> str:
        """Simulated workers need none."""
        return ""
