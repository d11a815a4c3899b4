"""A simulated machine: it runs a real agent, and can crash and reboot."""

import asyncio
import math
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from railwatch.config import Config
from railwatch.node.sources import PCI
from railwatch.runtime.tasks import first_of
from railwatch_agent.agent import run_agent
from railwatch_agent.hardware import EarlierRound, Hardware, SampleSource
from railwatch_agent.simulation.accelerators import BY_VENDOR
from railwatch_agent.simulation.devices import Bus, Ports, SimulatedLog
from railwatch_agent.simulation.fabric import SimulatedFabric
from railwatch_agent.simulation.injections import Injection
from railwatch_agent.simulation.launcher import SimulatedLauncher

_REBOOT_S = 6.0
_LATCHED_UNTIL_REBOOT = ("xid79", "uce", "amd-fatal", "amd-uce")


class Machine:
    """Runs an agent on simulated hardware, and starts it again after each crash or reboot."""

    def __init__(
        self,
        name: str,
        fabric: SimulatedFabric,
        config: Config,
        state_dir: Path,
        more: Mapping[str, SampleSource],
    ) -> None:
        """`more` has further sources, by name."""
        self._more = more
        self._name = name
        self._fabric = fabric
        self._config = config
        self._state_dir = state_dir
        self._log = SimulatedLog()
        self._shut_down = asyncio.Event()
        self._crashed = asyncio.Event()
        self.ports_were_read = asyncio.Event()

    def inject(self, injection: Injection) -> None:
        self._log.inject(injection.kind, injection.device)
        if injection.kind == "lost":
            self._crashed.set()

    def repair(self, injection: Injection) -> None:
        if injection.kind == "lost":
            self._crashed.clear()
        elif injection.kind in _LATCHED_UNTIL_REBOOT:
            self.reboot()

    def reboot(self) -> None:
        """It also starts a node that has crashed. The new boot has an empty kernel log."""
        self._log = SimulatedLog()
        self._crashed.clear()
        self._shut_down.set()

    async def run(self, start_after_s: float, earlier_rounds: Sequence[EarlierRound] = ()) -> None:
        await asyncio.sleep(start_after_s)
        while True:
            fabric = self._fabric
            name = self._name
            ports = Ports(fabric, name)
            ports.on_read = self.ports_were_read.set
            vendor = fabric.vendor_of(name)
            accelerators = BY_VENDOR[vendor](fabric, name)
            hardware = Hardware(
                vendors={vendor.value: accelerators},
                passive={"rdma": ports, PCI: Bus(accelerators.kind, vendor.value), **self._more},
                kernel_log=self._log,
                launcher=SimulatedLauncher(fabric, name),
                boot_id=uuid.uuid4().hex,
                booted_monotonic_s=-math.inf,
                on_bus=lambda _: True,
                simulated=True,
                scan_jobs=accelerators.scan_jobs,
                earlier_rounds=earlier_rounds,
            )
            earlier_rounds = ()
            self._shut_down.clear()
            agent = run_agent(self._config, name, hardware, self._state_dir, self._shut_down)
            await first_of(agent, self._crashed.wait())
            await asyncio.sleep(_REBOOT_S)
            while self._crashed.is_set():
                await asyncio.sleep(1)
