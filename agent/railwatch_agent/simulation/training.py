"""A simulated training run. It prints a log as NeMo does, which the agent reads like a real one."""

import itertools

from railwatch.checks.parsers.training import FLOPS_PER_SAMPLE
from railwatch.config import ModelConfig
from railwatch_agent.hardware import OnProgress, TaskFailed
from railwatch_agent.simulation.wiring import DEVICES_PER_NODE
from railwatch_agent.simulation.worker import Fields, SimulatedWorker

_PROGRAM = "simulated-training"
_SAMPLES_PER_ACCELERATOR = 4
# Our choices: a GPU's peak, what a healthy one achieves, and the share of a step that is communication.
_PEAK_TFLOPS = 1000.0
_TFLOPS = 450.0
_NETWORK_SHARE = 0.3
_STEPS = 32
_RUN_S = 0.1
# Above the simulated collectives' ports. Nothing listens there: a port only says which group is a node's.
_ports = itertools.cycle(range(30_000, 40_000))


def models() -> dict[str, ModelConfig]:
    """A simulated node's `agent.models`."""
    return {
        name: ModelConfig(
            command=[_PROGRAM, name],
            samples_per_accelerator=_SAMPLES_PER_ACCELERATOR,
            peak_tflops=_PEAK_TFLOPS,
        )
        for name in FLOPS_PER_SAMPLE
    }


class SimulatedTraining(SimulatedWorker):
    """Every step waits for the group's slowest GPU, and then for its slowest rail."""

    def prepare(self, arguments: Fields) -> Fields:
        if not arguments["hosts_rendezvous"]:
            return {}
        port = next(_ports)
        self.fabric.groups[port] = []
        return {"rendezvous": {"ip": "127.0.0.1", "port": port}}

    def connect(self, arguments: Fields) -> Fields:
        if rendezvous := arguments.get("rendezvous"):
            self._group_id = rendezvous["port"]
            self.fabric.groups[self._group_id] += [(self.node, index) for index in range(DEVICES_PER_NODE)]
        return {}

    async def start(self, arguments: Fields, report: OnProgress) -> Fields:
        program, *options = arguments["command"]
        if program != _PROGRAM:
            raise TaskFailed(f"a simulated node cannot run {program}")
        await self.sleep(_RUN_S)
        places = self.fabric.groups[self._group_id]
        for rail in range(DEVICES_PER_NODE):
            self.fabric.carry_ring(places, (self.node, rail), _NETWORK_SHARE * _RUN_S)
        compute_speed = min(self.fabric.group_speed([place]) for place in places)
        slowdown = (1 - _NETWORK_SHARE) / compute_speed + _NETWORK_SHARE / self.fabric.rail_speed(places)
        healthy_s = FLOPS_PER_SAMPLE[options[0]] * _SAMPLES_PER_ACCELERATOR / (_TFLOPS * 1e12)
        lines = (
            f"step {step} | train_step_timing in s: {healthy_s * slowdown * self.jitter():.4f}\n"
            for step in range(_STEPS)
        )
        return {"status": 0, "output": "".join(lines)}
