"""What simulated workers share."""

import asyncio
import random
from typing import Any

from railwatch.runtime.tasks import wait_up_to
from railwatch_agent.hardware import OnProgress
from railwatch_agent.simulation.fabric import NOISE, SimulatedFabric

Fields = dict[str, Any]


class SimulatedWorker:
    """Has a real worker's interface. A subclass overrides prepare, connect and start."""

    pid = 0

    def __init__(self, fabric: SimulatedFabric, node: str, noise: random.Random) -> None:
        self.fabric = fabric
        self.node = node
        self.noise = noise
        self.stopped = False
        self.complete = False
        self._woken = asyncio.Event()

    async def call(self, operation: str, arguments: Fields, on_progress: OnProgress | None = None) -> Fields:
        self.stopped = False
        self._woken.clear()
        if operation == "start":
            return await self.start(arguments, on_progress or (lambda _: None))
        if operation == "prepare":
            return self.prepare(arguments)
        return self.connect(arguments)

    def prepare(self, arguments: Fields) -> Fields:
        return {}

    def connect(self, arguments: Fields) -> Fields:
        return {}

    async def start(self, arguments: Fields, report: OnProgress) -> Fields:
        raise NotImplementedError

    def jitter(self) -> float:
        return self.noise.gauss(1, NOISE)

    async def sleep(self, duration_s: float) -> bool:
        """Returns whether to go on."""
        if not self.stopped:
            await wait_up_to(self._woken, duration_s)
        return not self.stopped

    def stop(self, complete: bool = False) -> None:
        self.stopped = True
        self.complete = complete
        self._woken.set()

    def renew(self) -> None:
        pass

    async def close(self) -> None:
        self.stop()
