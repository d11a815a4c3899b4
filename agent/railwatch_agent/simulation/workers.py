"""Simulated workers. Their figures come from the fabric, so a slow part shows in a probe."""

import asyncio
import random
from typing import Any

from railwatch.v1 import probe_pb2 as pb
from railwatch_agent.simulation.devices import RATE_GBIT_PER_S
from railwatch_agent.simulation.fabric import Fabric

_PAYLOAD_SHARE = 0.97
_LATENCY_US = 1.9
_BUSBW_GBYTE_PER_S = 360.0
_RUN_S = 0.3
_FIRST_PORT, _PORTS = 20000, 1000


class Launcher:
    def __init__(self, fabric: Fabric, node: str) -> None:
        self._fabric, self._node = fabric, node
        self._random = random.Random(f"{fabric.seed}/{node}/workers")

    async def launch(self, probe: pb.Probe.ValueType) -> "Worker":
        return Worker(self._fabric, self._node, self._random)


class Worker:
    pid = 0
    _groups_made = 0

    def __init__(self, fabric: Fabric, node: str, noise: random.Random) -> None:
        self._fabric, self._node, self._noise = fabric, node, noise
        self._group: list[tuple[str, int]] = []

    async def call(self, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if operation == "prepare":
            self._task: dict[str, Any] = arguments["task"]
            return self._prepare()
        if operation == "connect":
            if collective := self._task.get("collective"):
                self._group = self._fabric.groups[arguments["rendezvous"]["port"]]
                self._group.append((self._node, int(collective["device"].removeprefix("gpu") or 0)))
            return {}
        await asyncio.sleep(_RUN_S)
        return {"flows": self._all_reduce() if self._group else self._rdma()}

    def renew(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def _prepare(self) -> dict[str, Any]:
        if "rdma" in self._task:
            return {"queue_pairs": [{"id": pair["id"]} for pair in self._task["rdma"]["queue_pairs"]]}
        if self._task["collective"]["rank"]:
            return {}
        # Nothing listens there: the number only tells the ranks which group is theirs.
        Worker._groups_made += 1
        port = _FIRST_PORT + Worker._groups_made % _PORTS
        self._fabric.groups[port] = []
        return {"rendezvous": {"ip": "127.0.0.1", "port": port}}

    def _rdma(self) -> list[dict[str, Any]]:
        spec, flows = self._task["rdma"], []
        is_ping_pong = self._task["probe"] == "PROBE_RDMA_PING_PONG"
        for pair in spec["queue_pairs"]:
            speed = self._fabric.rail_speed((node, spec["rail"]) for node in (self._node, pair["peer"]))
            speed *= self._noise.uniform(0.99, 1.0)
            if is_ping_pong and spec["serves"]:
                spread = {"min_us": 0.95, "p50_us": 1.0, "p99_us": 1.3, "max_us": 2.5}
                latency = {name: factor * _LATENCY_US / speed for name, factor in spread.items()}
                flows.append({"flow": pair["id"], "iterations": spec["iterations"], "latency": latency})
            elif pair["initiator"] and not is_ping_pong:
                gbit_per_s = RATE_GBIT_PER_S * _PAYLOAD_SHARE * speed
                messages = int(gbit_per_s / 8e-9 * spec["duration_s"] / spec["message_bytes"])
                flows.append(
                    {"flow": pair["id"], "iterations": messages, "bandwidth": {"gbit_per_s": gbit_per_s}}
                )
        return flows

    def _all_reduce(self) -> list[dict[str, Any]]:
        spec = self._task["collective"]
        busbw = _BUSBW_GBYTE_PER_S * self._fabric.group_speed(self._group) * self._noise.uniform(0.99, 1.0)
        time_us = 20 + spec["message_bytes"] * 2 * (spec["ranks"] - 1) / spec["ranks"] / busbw / 1e3
        return [{"flow": spec["group"], "iterations": spec["iterations"], "collective": {"time_us": time_us}}]
