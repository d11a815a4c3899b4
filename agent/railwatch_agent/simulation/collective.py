"""A simulated rank, and a simulated test of one GPU."""

import asyncio

from railwatch.checks.collective import gbyte_per_s
from railwatch.v1 import probe_pb2 as pb
from railwatch_agent.hardware import OnProgress
from railwatch_agent.simulation.worker import Fields, Worker

_BUSBW_GBYTE_PER_S, _LATENCY_US = 360.0, 20.0
_TFLOPS, _MEMORY_GBYTE_PER_S = 680.0, 2900.0
_RUN_S = 0.3
# A short test is shorter still. A burn-in takes its time.
_SHORT_S = 2.0
_FIRST_PORT, _PORTS = 20000, 10_000


class Rank(Worker):
    _groups_made = 0

    def prepare(self, arguments: Fields) -> Fields:
        self._spec, self._sizes = arguments["task"]["collective"], arguments["sizes"]
        if self._spec["rank"]:
            return {}
        # Nothing listens there: the number only tells the ranks which group is theirs.
        Rank._groups_made += 1
        port = _FIRST_PORT + Rank._groups_made % _PORTS
        self.fabric.groups[port] = []
        return {"rendezvous": {"ip": "127.0.0.1", "port": port}}

    def connect(self, arguments: Fields) -> Fields:
        self._group_id = arguments["rendezvous"]["port"]
        self._group = self.fabric.groups[self._group_id]
        self._group.append((self.node, int(self._spec["device"].removeprefix("gpu") or 0)))
        return {}

    async def start(self, arguments: Fields, report: OnProgress) -> Fields:
        await asyncio.sleep(_RUN_S)
        spec = self._spec
        _, per_byte = gbyte_per_s(pb.CollectiveKind.Value(spec["kind"]), 1000, 1.0, spec["ranks"])
        speed = self.fabric.group_speed(self._group) * self.fabric.jitter_of(self._group_id)
        times_us = (
            _LATENCY_US + size * per_byte / (_BUSBW_GBYTE_PER_S * speed) / 1e3 for size in self._sizes
        )
        return {
            "sizes": [
                {"message_bytes": size, "time_us": us} for size, us in zip(self._sizes, times_us, strict=True)
            ]
        }


class DeviceTest(Worker):
    def prepare(self, arguments: Fields) -> Fields:
        self._spec = arguments["task"]["device"]
        return {}

    async def start(self, arguments: Fields, report: OnProgress) -> Fields:
        duration_s, index = self._spec["duration_s"], int(self._spec["device"].removeprefix("gpu"))
        await asyncio.sleep(duration_s if duration_s > _SHORT_S else _RUN_S)
        own = self.fabric.own_speed(self.node, f"gpu{index}")
        return {
            "tflops": _TFLOPS * self.fabric.group_speed([(self.node, index)]) * own * self.jitter(),
            "memory_gbyte_per_s": _MEMORY_GBYTE_PER_S * own * self.jitter(),
            "wrong_values": 3 * self.fabric.has("wrong-gpu", self.node, index),
        }
