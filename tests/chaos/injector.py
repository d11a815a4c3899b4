"""Harms a rig by a seeded schedule, and counts what it has done."""

import asyncio
import random
import signal
from collections import Counter

from tests.chaos.rig import BROKER, MONITOR, NODES

# By kind: its share, whom it may hit, and what it excludes while it lasts.
KINDS = {
    "kill agent": (3, NODES, "process"),
    "freeze agent": (3, NODES, "process"),
    "kill monitor": (1, [MONITOR], "process"),
    "freeze monitor": (1, [MONITOR], "process"),
    "kill broker": (1, [BROKER], "process"),
    "freeze broker": (1, [BROKER], "process"),
    "cut link": (3, [*NODES, MONITOR], "link"),
    "half-open link": (3, [*NODES, MONITOR], "link"),
    "step clock": (3, [*NODES, MONITOR], "clock"),
    "fill disk": (3, [*NODES, MONITOR], "disk"),
    "duplicate name": (1, NODES, "name"),
}
_GAP_S = 1.0
ROUND_S = _GAP_S * sum(share for share, *_ in KINDS.values())


class Injector:
    def __init__(self, rig, seed, plant):
        """`plant` is called after each harm has begun."""
        self._rig, self._chance, self._plant = rig, random.Random(seed), plant
        self.done = Counter()

    async def run(self, rounds):
        """A round has each kind by its share, in any order."""
        chance, kinds = self._chance, [kind for kind, (share, *_) in KINDS.items() for _ in range(share)]
        async with asyncio.TaskGroup() as harms:
            for kind in (kind for _ in range(rounds) for kind in chance.sample(kinds, len(kinds))):
                # A tenth outlast every keep-alive and timeout.
                lasts_s = chance.uniform(16, 25) if chance.random() < 0.1 else chance.uniform(0.2, 6)
                harms.create_task(self._harm(kind, chance.choice(KINDS[kind][1]), lasts_s, chance.random()))
                await asyncio.sleep(chance.uniform(0, _GAP_S))
                self._plant()
                await asyncio.sleep(chance.uniform(0, _GAP_S))

    async def _harm(self, kind, name, lasts_s, draw):
        rig = self._rig
        async with rig.holding(name, KINDS[kind][2]) as name:
            match kind.split()[0]:
                case "kill":
                    rig.kill(name)
                    await asyncio.sleep(lasts_s)
                    rig.launch(name)
                case "freeze":
                    rig.processes[name].send_signal(signal.SIGSTOP)
                    await asyncio.sleep(lasts_s)
                    rig.processes[name].send_signal(signal.SIGCONT)
                case "cut" | "half-open":
                    rig.links[name].cut() if kind == "cut link" else rig.links[name].half_open(draw < 0.5)
                    await asyncio.sleep(lasts_s)
                    rig.links[name].state = "up"
                case "step":
                    rig.set_clock(name, (-86_400, -3600, -30, 30, 3600, 86_400)[int(6 * draw)])
                    await asyncio.sleep(1 + lasts_s)
                    rig.set_clock(name, 0)
                case "fill":
                    ballast = rig.fill_disk(name)
                    await asyncio.sleep(lasts_s)
                    ballast.unlink()
                case "duplicate":
                    twin = rig.launch_twin(name)
                    await asyncio.sleep(6 + lasts_s)
                    twin.kill() if draw < 0.5 else twin.terminate()
        self.done[kind] += 1
