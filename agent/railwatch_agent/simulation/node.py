"""A simulated machine: it runs a real agent, and can crash and reboot."""

import asyncio
import math
import uuid
from pathlib import Path

from railwatch.config import Config
from railwatch.node.sources import PCI
from railwatch.runtime.tasks import first_of
from railwatch_agent.agent import run_agent
from railwatch_agent.hardware import Hardware
from railwatch_agent.simulation.devices import Bus, Gpus, Log, Ports
from railwatch_agent.simulation.fabric import Fabric, Injection
from railwatch_agent.simulation.launcher import Launcher

_REBOOT_S = 6.0
_CURED_BY_REBOOT = ("xid79", "uce")


class Machine:
    def __init__(self, name: str, fabric: Fabric, config: Config, state_dir: Path) -> None:
        self._name, self._fabric, self._config, self._state_dir = name, fabric, config, state_dir
        self._log = Log()
        self._shut_down = asyncio.Event()
        self._crashed = asyncio.Event()

    def strike(self, injection: Injection) -> None:
        self._log.strike(injection.kind, injection.device)
        if injection.kind == "lost":
            self._crashed.set()

    def mend(self, injection: Injection) -> None:
        if injection.kind == "lost":
            self._crashed.clear()
        elif injection.kind in _CURED_BY_REBOOT:
            self._shut_down.set()

    async def run(self, start_after_s: float) -> None:
        await asyncio.sleep(start_after_s)
        while True:
            fabric, name = self._fabric, self._name
            hardware = Hardware(
                vendors={"nvidia": Gpus(fabric, name)},
                passive={"rdma": Ports(fabric, name), PCI: Bus()},
                kernel_log=self._log,
                launcher=Launcher(fabric, name),
                boot_id=uuid.uuid4().hex,
                booted_monotonic_s=-math.inf,
                on_bus=lambda _: True,
                simulated=True,
            )
            self._shut_down.clear()
            agent = run_agent(self._config, name, hardware, self._state_dir, self._shut_down)
            await first_of(agent, self._crashed.wait())
            await asyncio.sleep(_REBOOT_S)
            while self._crashed.is_set():
                await asyncio.sleep(1)
