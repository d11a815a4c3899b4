"""Plants hardware faults in a rig while it is being harmed, and keeps its own record of them.

n1 gets Xid 79s that are never cured, and n2 a dead cable. n3 and n4 each get an Xid 79 while the monitor is
down, die, and are rebooted once they have been paged and drained. n5 and n6 must never be drained. All get
brief Xids, and lose one rail together whenever its switch goes down.
"""

import asyncio
import itertools
import random
import signal
import time
from collections import Counter
from typing import NamedTuple

from tests.chaos.rig import BRIEF_XID, BROKER, CABLE_PORT, CRITICAL_XID, MONITOR, NODES, SWITCH_PORT
from tests.support.roots import xid

BROKEN, UNCABLED, *MORTAL = NODES[:4]
_MAX_CRITICAL = 30
# A port that has lost its link five times is flapping.
_MAX_OUTAGES = 3


class Planted(NamedTuple):
    node: str
    pci: str
    code: str


class Planter:
    def __init__(self, rig, seed):
        self._rig, self._chance = rig, random.Random(f"faults {seed}")
        self._buses = {node: itertools.count(1) for node in NODES}
        self.brief, self.lasting, self.cured = [], [], []
        self.done = Counter()
        # By node, the step of its story that has not happened yet.
        self.awaited = {}
        self.is_storm_over = False

    def log_xid(self):
        chance = self._chance
        if len(self.lasting) < _MAX_CRITICAL and chance.random() < (0.05 if self.lasting else 0.5):
            self.lasting.append(self._log(BROKEN, CRITICAL_XID))
        else:
            self.brief.append(self._log(self._rig.living(chance.choice(NODES)), BRIEF_XID))

    async def run(self, storm_s):
        await asyncio.gather(self._fail_ports(storm_s), *(self._die_unseen(node, storm_s) for node in MORTAL))

    def _log(self, node, code):
        bus = next(self._buses[node])
        self._rig.cluster.root(node).log(xid(code, bus))
        return Planted(node, f"0000:{bus:02x}:00.0", f"xid-{code}")

    async def _fail_ports(self, storm_s):
        roots, chance = list(map(self._rig.cluster.root, NODES)), self._chance
        await asyncio.sleep(chance.uniform(0, storm_s / 8))
        self._rig.cluster.root(UNCABLED).set_link(CABLE_PORT, False)
        while self.done["switch outages"] < _MAX_OUTAGES and not self.is_storm_over:
            await asyncio.sleep(chance.uniform(0, storm_s / 4))
            for up, lasts_s in ((False, chance.uniform(10, 30)), (True, 0)):
                for root in roots:
                    root.set_link(SWITCH_PORT, up)
                await asyncio.sleep(lasts_s)
            self.done["switch outages"] += 1

    async def _die_unseen(self, node, storm_s):
        rig = self._rig
        for life in itertools.count(2):
            await asyncio.sleep(self._chance.uniform(0, storm_s / 4))
            if self.is_storm_over and life > 2:
                return
            planted = await self._kill_unseen(node)
            await self._await(node, "page", lambda planted=planted: planted in rig.paged_to_drain())
            await self._await(node, "drain", lambda: node in rig.slurm.drained())
            self.done["unseen deaths"] += 1
            rig.reboot(node, f"boot-{life}")
            if life == 2:
                await self._await(node, "return", lambda: node not in rig.slurm.drained())
                self.done["returns by the monitor"] += 1
            else:
                # A second drain within a week waits for a person.
                await self._await(
                    node, "call for a person", lambda: rig.open_incidents().get(node) == "still-drained"
                )
                rig.slurm.run("scontrol", "update", f"NodeName={node}", "State=RESUME")
                self.done["returns by a person"] += 1
            await self._await(node, "resolved page", lambda: node not in rig.open_incidents())

    async def _kill_unseen(self, node):
        """The broker saves the alert first. If it lost that too, nothing would be left that knows of it."""
        rig = self._rig
        async with rig.spared(node), rig.locks[BROKER, "process"], rig.locks[MONITOR, "process"]:
            rig.kill(MONITOR)
            rig.dead.add(node)
            self.cured.append(planted := self._log(node, CRITICAL_XID))
            await self._await(node, "alert", lambda: rig.pager.alerts(node=node, pci=planted.pci))
            rig.kill(node)
            saved = rig.cluster.folder / "mosquitto.db"
            asked_ns = time.time_ns()
            rig.processes[BROKER].send_signal(signal.SIGUSR1)
            await self._await(node, "save by the broker", lambda: saved.stat().st_mtime_ns >= asked_ns)
            rig.launch(MONITOR)
        return planted

    async def _await(self, node, what, condition):
        self.awaited[node] = what
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(1)
        del self.awaited[node]
