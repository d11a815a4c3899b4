"""Simulated RDMA traffic, in which flows share each port evenly, and simulated background pings."""

import math
import time
from collections import Counter, defaultdict

from railwatch_agent.hardware import OnProgress
from railwatch_agent.simulation.fabric import PORT_BYTES_PER_S
from railwatch_agent.simulation.worker import Fields, SimulatedWorker

_LINE_BYTES_PER_S = 0.95 * PORT_BYTES_PER_S
_LATENCY_S = 1.9e-6
# How latency spreads: a factor, and the share of the samples that have it.
_SPREAD = ((0.95, 0.3), (1.0, 0.5), (1.1, 0.18), (1.3, 0.019), (2.5, 0.001))
# A task of up to this duration takes only _GATHER_S, and does not wait for its delay or its margins.
_SHORT_S = 0.25
# How long a task waits for the others of its round to start.
_GATHER_S = 0.05
_PING_US = 28.0
_PING_LOSS = 0.15


def _histogram(counts: Counter[int]) -> Fields:
    return {"values_ns": list(counts), "counts": list(counts.values())}


class SimulatedFollower(SimulatedWorker):
    def prepare(self, arguments: Fields) -> Fields:
        self._spec = spec = arguments["task"]["rdma"]
        leads = spec.get("ping_pong", {}).get("serves", True)
        # By queue pair and index of work, the ports that its data leaves and enters.
        self._flows: dict[tuple[int, int], list[tuple[str, int]]] = {}
        for pair in spec["queue_pairs"]:
            ends = [(self.node, spec["rail"]), (pair["peer"], pair.get("peer_rail", spec["rail"]))]
            for index, work in enumerate(spec["work"] if pair["initiator"] and leads else ()):
                self._flows[pair["id"], index] = ends[::-1] if work["operation"] == "OPERATION_READ" else ends
        self._latencies: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        # How many times each message crosses the link.
        self._trips = 2 if "ping_pong" in spec else 1
        self._held_back: set[tuple[int, int]] = set()
        self._is_short = spec["duration_s"] <= _SHORT_S
        self._running = self.fabric.flows[spec["delay_s"] if self._is_short else 0.0]
        self._left = int(spec["iterations"]) or math.inf
        self._owed: dict[tuple[int, int], float] = defaultdict(float)
        return {"queue_pairs": [{"id": pair["id"]} for pair in spec["queue_pairs"]]}

    async def start(self, arguments: Fields, report: OnProgress) -> Fields:
        spec = self._spec
        fabric = self.fabric
        flows = self._flows.values()
        leaving = Counter(ends[0] for ends in flows)
        entering = Counter(ends[1] for ends in flows)
        rising = Counter((fabric.uplink(a, b), rail) for (a, rail), (b, _) in flows)
        running = self._running
        await self._pass(spec["delay_s"], report)
        running.rising.update(rising)
        running.leaving.update(leaving)
        running.entering.update(entering)
        try:
            await self._pass(spec["margin_s"], report)
            left_s = spec["duration_s"]
            while left_s > 1e-9 and self._left > 0 and await self.sleep(min(_GATHER_S, left_s)):
                rates = self._rates()
                began_s = time.monotonic()
                step_s = min(1.0, left_s, self._left / (sum(rates.values()) or 1e-9))
                if self._is_short or await self.sleep(began_s + step_s - _GATHER_S - time.monotonic()):
                    report(self._step(rates, step_s))
                left_s -= step_s
            if self._left > 0:
                await self._pass(spec["margin_s"], report)
            if self._is_short:
                # The others of its turn may not have counted its flows yet.
                await self._serve(report)
        finally:
            running.rising.subtract(rising)
            running.leaving.subtract(leaving)
            running.entering.subtract(entering)
        await self._serve(report)
        counts = [
            {"queue_pair": p, "work": w, "latency": _histogram(own)}
            for (p, w), own in self._latencies.items()
        ]
        return {"counts": counts, "totals": [{"queue_pair": pair["id"]} for pair in spec["queue_pairs"]]}

    async def _serve(self, report: OnProgress) -> None:
        while not self.stopped:
            report({"done": True})
            await self.sleep(1)

    async def _pass(self, duration_s: float, report: OnProgress) -> None:
        if self._is_short:
            return
        end_s = time.monotonic() + duration_s
        while (left_s := end_s - time.monotonic()) > 0 and await self.sleep(min(1, left_s)):
            report({})

    def _rates(self) -> dict[tuple[int, int], float]:
        """In messages a second."""
        spec = self._spec
        fabric = self.fabric
        rates = {}
        pace = spec.get("pace")
        window = spec["max_outstanding"] or math.inf
        offered = math.inf
        if pace:
            turns = pace.get("turns")
            offered = (
                spec["batch"]
                * (turns["degree"] / turns["sources"] if turns else pace["burst"])
                / pace["gap_s"]
            )
        for key, ends in self._flows.items():
            work = spec["work"][key[1]]
            speed = fabric.rail_speed(ends) * self.jitter()
            own = min(fabric.own_speed(node, f"nic{rail}") for node, rail in ends)
            sharing = max(self._running.leaving[ends[0]], self._running.entering[ends[1]])
            share = work["share"] * len(spec["work"]) / len(self._flows)
            size = work["message_bytes"]
            round_trip_s = (2 * _LATENCY_S + size * self._trips / _LINE_BYTES_PER_S) / speed
            uplink = fabric.uplink_share(ends[0][0], ends[1][0], spec["rail"], self._running)
            link = _LINE_BYTES_PER_S * speed * own * min(1 / sharing, uplink) / size
            rates[key] = (
                0 if fabric.is_cut(ends) else min(link, share * offered, share * window / round_trip_s)
            )
        if pace or spec["own_windows"] or not rates:
            return rates
        # With one window for all peers, each op goes at the pace of the slowest.
        shares = [work["share"] for work in spec["work"]]
        slowest = min(rate / shares[work] for (_, work), rate in rates.items())
        self._held_back = {key for key, rate in rates.items() if rate / shares[key[1]] > 1.5 * slowest}
        return {key: slowest * shares[key[1]] for key in rates}

    def _step(self, rates: dict[tuple[int, int], float], step_s: float) -> Fields:
        spec = self._spec
        fabric = self.fabric
        counts = []
        recent = Counter[int]()
        for key, rate in rates.items():
            self._owed[key] += rate * step_s
            messages = round(self._owed[key])
            ends = self._flows[key]
            self._owed[key] -= messages
            self._left -= messages
            size = spec["work"][key[1]]["message_bytes"]
            fabric.counters[ends[0]]["tx_bytes_total"] += messages * size
            fabric.counters[ends[1]]["rx_bytes_total"] += messages * size
            fabric.carried[ends[0], ends[1]] += messages * size
            if "pace" not in spec and self._running.entering[ends[1]] > self._running.leaving[ends[0]]:
                fabric.counters[ends[0]]["port_xmit_wait_total"] += int(
                    1e6 * step_s * self.noise.uniform(0.8, 1)
                )
            counts.append({"queue_pair": key[0], "work": key[1], "messages": messages})
            typical_s = (2 * _LATENCY_S + size / _LINE_BYTES_PER_S) / fabric.rail_speed(ends)
            if "pace" not in spec and rate and key not in self._held_back:
                # Little's law.
                typical_s = (
                    (spec["max_outstanding"] or 4096)
                    / (len(rates) - len(self._held_back))
                    / rate
                    / self._trips
                )
            for factor, share in _SPREAD if messages else ():
                value_ns = int(typical_s * 1e9 * factor * self.noise.uniform(0.98, 1.02))
                shift = max(0, value_ns.bit_length() - 7)
                for histogram in (recent, self._latencies[key]):
                    histogram[value_ns >> shift << shift] += round(messages * share)
        return {
            "measured_s": step_s,
            "spare_s": 0.9 * step_s,
            "counts": counts,
            "latency": _histogram(recent),
        }


class SimulatedPings(SimulatedWorker):
    def prepare(self, arguments: Fields) -> Fields:
        return {
            "addresses": [{"port": name, "gid": "fe80::1"} for name in arguments["ports"]],
            "troubles": [],
        }

    async def start(self, arguments: Fields, report: OnProgress) -> Fields:
        while await self.sleep(1):
            report({"results": [self._ping(peer) for peer in arguments["peers"] if peer["pinged"]]})
        return {}

    def _ping(self, peer: Fields) -> Fields:
        name = peer["address"]["port"]
        fabric = self.fabric
        ends = [(node, int(name.removeprefix("rail "))) for node in (self.node, peer["node"])]
        noisy = any(fabric.has("noisy-nic", *end) for end in ends) and self.noise.random() < _PING_LOSS
        lost = noisy or fabric.is_cut(ends)
        round_trip_us = None if lost else _PING_US * self.noise.uniform(0.9, 1.2)
        return {"port": name, "generation": peer["generation"], "round_trip_us": round_trip_us}
