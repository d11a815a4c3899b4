import asyncio

from railwatch.config import Config
from railwatch_agent.simulation import node
from railwatch_agent.simulation.__main__ import Simulation
from railwatch_tui.commands.demo import topology_yaml
from tests.support.waiting import eventually


async def test_a_fault_is_injected_only_once_a_slow_agent_has_seen_its_port_up(tmp_path, monkeypatch, capsys):
    """A port that was never up is not a fault."""
    has_read = asyncio.Event()

    async def slow_agent(config, name, hardware, *_):
        await asyncio.sleep(1)
        await hardware.passive["rdma"].sample()
        has_read.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(node, "run_agent", slow_agent)
    (topology := tmp_path / "topology.yaml").write_text(topology_yaml(1))
    simulation = Simulation(Config(topology=topology), tmp_path, 0, False, ["port-down:node1/nic1"])
    running = asyncio.create_task(simulation.run())
    try:
        await has_read.wait()
        assert not simulation.fabric.injected
        await eventually(lambda: simulation.fabric.injected)
        assert capsys.readouterr().out == "ready\n"
    finally:
        running.cancel()
        await asyncio.wait([running])
