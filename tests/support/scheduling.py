"""A monitor that is driven by hand, and a Slurm in memory."""

import asyncio

from railwatch.config import Config
from railwatch.devices.nvidia import xid_table
from railwatch.errors import RailwatchError
from railwatch.faults.ledger import Ledger
from railwatch.faults.rules import Finding, Subject
from railwatch.schedulers.slurm_text import SlurmNode
from railwatch_monitor.monitor import Monitor

_XID_79 = xid_table.class_rule("xid-79", xid_table.XIDS[79][0], "Xid 79")


def xid_fault(node, device="0000:18:00.0"):
    return Ledger().report(node, Subject(device, device), Finding(_XID_79, "evidence"), 0).fault


def monitor_of(state_dir, slurm_config):
    return Monitor(Config(slurm=slurm_config), state_dir, simulated=False)


class MemorySlurm:
    """In place of `railwatch.slurm.Slurm`. tests/system/test_slurm_versions.py has the real one."""

    def __init__(self, names):
        self.state = dict.fromkeys(names, SlurmNode("idle", ""))
        self.running = {}
        # The names of the methods that fail.
        self.broken = set()

    async def call(self, name):
        if name in self.broken:
            raise RailwatchError(f"{name} failed")

    async def nodes(self):
        await self.call("nodes")
        return dict(self.state)

    async def jobs(self, listed):
        await self.call("jobs")
        return self.running

    async def drain(self, node, reason):
        await self.call("drain")
        self.state[node] = SlurmNode("drained", reason, int(asyncio.get_running_loop().time()))

    async def undrain(self, node):
        await self.call("undrain")
        self.state[node] = SlurmNode("idle", "")

    async def resume(self, node):
        self.state[node] = SlurmNode("idle", "")

    async def remove_tag(self, nodes):
        for node in nodes:
            self.state[node] = self.state[node]._replace(reason="")

    async def reservations(self):
        return []

    async def reserve(self, run_id, nodes):
        await self.call("reserve")
