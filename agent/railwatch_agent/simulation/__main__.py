"""All of the demo's agents, in one process. Prints `ready` once the named faults have been injected."""

import argparse
import asyncio
import math
import random
import signal
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from railwatch import config
from railwatch.config import MAX_DEMO_AGENTS, DemoFabric, DemoVendor
from railwatch.runtime import daemon, tape
from railwatch.runtime.tasks import first_of
from railwatch.topology.formats import detect
from railwatch.wire.topics import Topics
from railwatch_agent.simulation import host_sources, training, workloads
from railwatch_agent.simulation.control import Control
from railwatch_agent.simulation.crowd import Crowd
from railwatch_agent.simulation.diags import Diags
from railwatch_agent.simulation.earlier import EarlierRounds
from railwatch_agent.simulation.fabric import SimulatedFabric
from railwatch_agent.simulation.injections import TARGETS, Injection, parse_injection, require_vendor
from railwatch_agent.simulation.node import Machine
from railwatch_agent.simulation.past import story
from railwatch_agent.simulation.scheduler import Scheduler
from railwatch_agent.simulation.weather import Weather
from railwatch_agent.simulation.wiring import Wiring, wire

_AGENTS_BESIDE_A_CROWD = 32
# So that a busy demo's faults are not all in one rack.
_SCATTERED_AGENTS = 12
# The agents wait while the switches answer a sweep, which takes about half a second for this many nodes.
_MOST_CABLED_WHEN_BUSY = 1024
# Agents start over this time, so that their heartbeats are spread as a real fleet's are.
_SPREAD_S_PER_NODE = 0.02
# For the last agent's first round of samples to end.
_SETTLE_S = 0.5
# The monitor can only lose a node that has reported first.
_BEFORE_LOSS_S = 3.0
# A counter's rise takes two sweeps to see, and the monitor has handled those once a third begins.
_SWEEPS_TO_NOTICE = 3
# A busy fleet of this size starts with one of its idle nodes drained by a person.
_NODES_FOR_A_DRAIN = 32
_DRAINED_POSITION = 11
# Errors that kill a process, and leave its node in service.
_ENDS_A_JOB = {DemoVendor.NVIDIA: "contained", DemoVendor.AMD: "amd-page-fault"}
_FAILS_AFTER_S = 3.0


class Simulation:
    """Runs a real agent on each simulated machine, and injects faults. In a large fleet, a crowd stands in
    for most of the agents.
    """

    def __init__(
        self,
        settings: config.Config,
        state_dir: Path,
        seed: int,
        weather: bool,
        faults: list[str],
        kind: DemoFabric | None = None,
        vendors: Sequence[DemoVendor] = (DemoVendor.NVIDIA,),
    ) -> None:
        """With no `kind` of fabric, there are no switches for a monitor to sweep.

        The `vendors` get equal shares of the nodes, in order.
        """
        assert settings.topology
        topology = detect.load(settings.topology)
        most_cabled = _MOST_CABLED_WHEN_BUSY if weather else MAX_DEMO_AGENTS
        wiring = wire(topology, kind, most_cabled) if kind else Wiring()
        self.fabric = SimulatedFabric(topology, seed, frozenset(), wiring)
        allocations = workloads.allocate(topology.nodes, random.Random(seed)) if weather else []
        self._scheduler = Scheduler(self.fabric, allocations, time.time())
        if weather and len(topology.nodes) >= _NODES_FOR_A_DRAIN:
            self._scheduler.drain(topology.nodes[_DRAINED_POSITION], "fan replaced, ticket 4711", "day-shift")
        for position, node in enumerate(topology.nodes):
            self.fabric.vendors[node] = vendors[position * len(vendors) // len(topology.nodes)]
        self._named = list(dict.fromkeys(parse_injection(text, topology, wiring) for text in faults))
        for injection in self._named:
            require_vendor(injection, self.fabric.vendor_of(injection.host))
            if injection.kind == "miscabled":
                wiring.miscable((injection.host, injection.device))
        self._diags = Diags(self.fabric, state_dir) if kind else None
        settings.agent.models = training.models()
        real = set(
            topology.nodes
            if len(topology.nodes) <= MAX_DEMO_AGENTS
            else topology.nodes[:_AGENTS_BESIDE_A_CROWD]
        )
        real |= {injection.host for injection in self._named}
        if weather:
            real.update(random.Random(seed).choices(topology.nodes, k=_SCATTERED_AGENTS))
        hung = {name for each in allocations if each.workload.is_hung for name in each.nodes}
        # The first of the short jobs fails soon after the start.
        doomed = [each.nodes[0] for each in allocations if math.isfinite(each.workload.lasts_s)][:1]
        real.update(hung, doomed)
        # More sources make every agent slower, and a demo can have many.
        needs_host = any(injection.kind in host_sources.KINDS for injection in self._named)
        self._machines = {
            name: Machine(
                name,
                self.fabric,
                settings,
                state_dir / name,
                host_sources.sources(self.fabric, name) if needs_host else {},
            )
            for name in topology.nodes
            if name in real
        }
        others = [name for name in topology.nodes if name not in real]
        self._crowd = Crowd(others, self.fabric, settings) if others else None
        spared = {injection.host for injection in self._named}
        self._doomed = [name for name in doomed if name not in spared]
        self._weather = Weather(self.fabric, self._machines, {*spared, *hung, *doomed}) if weather else None
        self._control = Control(self.fabric, self._scheduler, self._machines)
        self._state_dir = state_dir

    async def run(self) -> None:
        earlier = EarlierRounds(self.fabric)
        jobs = [
            machine.run(order * _SPREAD_S_PER_NODE, earlier.of(name) if self._weather else ())
            for order, (name, machine) in enumerate(self._machines.items())
        ]
        if self._crowd:
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, self._crowd.toggle_failure)
            jobs.append(self._crowd.run())
        if self._diags:
            jobs.append(self._diags.serve())
        await first_of(*jobs, self._control.serve(self._state_dir), self._inject_faults(self._named))

    async def _inject_faults(self, named: list[Injection]) -> None:
        # A port that its agent has never seen up is not a fault.
        for machine in self._machines.values():
            await machine.ports_were_read.wait()
        await asyncio.sleep(_SETTLE_S)
        # Nor is a link that the monitor has never seen.
        if self._diags and (named or self._weather):
            await self._diags.until_swept(1)
        if self._weather:
            named = [*named, *self._weather.lasting()]
        for injection in sorted(named, key=lambda injection: injection.kind == "lost"):
            await self._inject(injection)
        for name in self._doomed:
            if kind := _ENDS_A_JOB.get(self.fabric.vendor_of(name)):
                self._machines[name].inject(Injection(kind, name, 5))
            self._scheduler.end_job_on(name, "failed", _FAILS_AFTER_S)
        on_switches = any(TARGETS[each.kind] == "uplink" or each.kind == "switch-down" for each in named)
        if self._diags and on_switches and not self._weather:
            await self._diags.until_swept(self._diags.sweeps + _SWEEPS_TO_NOTICE)
        print("ready", flush=True)
        if self._weather:
            await self._weather.come_and_go(self._inject, self._scheduler.drains)
        else:
            await asyncio.Event().wait()

    async def _inject(self, injection: Injection) -> None:
        if injection.kind == "lost":
            await asyncio.sleep(_BEFORE_LOSS_S)
        self.fabric.injected.add(injection)
        if machine := self._machines.get(injection.host):
            machine.inject(injection)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--state-dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fault", action="append", default=[])
    parser.add_argument("--fabric", type=DemoFabric)
    parser.add_argument("--accelerators", type=DemoVendor, nargs="+", default=[DemoVendor.NVIDIA])
    parser.add_argument("--weather", action="store_true", help="run jobs, and have faults come and go")
    parser.add_argument("--tape", type=Path, help="first write the cluster's past here, for the monitor")
    arguments = parser.parse_args()

    async def serve(stop: asyncio.Event) -> None:
        settings = config.load(arguments.config)
        simulation = Simulation(
            settings,
            arguments.state_dir,
            arguments.seed,
            arguments.weather,
            arguments.fault,
            arguments.fabric,
            arguments.accelerators,
        )
        if arguments.tape:
            # Only the first pod has a past.
            past = replace(simulation.fabric, wiring=wire(simulation.fabric.topology, arguments.fabric))
            tape.write(arguments.tape, story.tape_of(past, Topics(settings.cluster), time.time()))
        await first_of(simulation.run(), stop.wait())

    daemon.run("railwatch", serve)


if __name__ == "__main__":
    main()
