"""The real agent, with simulated workers: a check that returns a node needs torch and an RDMA adapter."""

from collections import defaultdict
from dataclasses import replace

from railwatch.topology.graph import Switch, Topology
from railwatch_agent import __main__ as program
from railwatch_agent import machine
from railwatch_agent.simulation.fabric import SimulatedFabric
from railwatch_agent.simulation.launcher import SimulatedLauncher

NODES = tuple(f"n{number}" for number in range(1, 7))
_real_hardware = machine.real_hardware


def with_simulated_workers(root, settings):
    fabric = SimulatedFabric(
        Topology(switches=(Switch("leaf", nodes=NODES),)), 0, frozenset(), groups=defaultdict(list)
    )
    return replace(
        _real_hardware(root, settings), launcher=SimulatedLauncher(fabric, root.name.partition("-")[0])
    )


if __name__ == "__main__":
    machine.real_hardware = with_simulated_workers
    program.main()
