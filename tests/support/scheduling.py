"""A monitor that is driven by hand, and a scheduler in memory."""

import asyncio
import time

import msgspec

from railwatch.config import Config
from railwatch.devices.nvidia import xid_table
from railwatch.errors import RailwatchError
from railwatch.faults.ledger import Ledger
from railwatch.faults.rules import Finding, Subject
from railwatch.schedulers.base import TAG, NodeState, Reservation
from railwatch.wire.history import JobRecord
from railwatch_monitor.monitor import Monitor

_XID_79 = xid_table.class_rule("xid-79", xid_table.XIDS[79][0], "Xid 79")
IDLE = NodeState("free", idle=True)
BUSY = NodeState("busy")
PLANNED = NodeState("promised", planned=True)


def xid_fault(node, device="0000:18:00.0"):
    return Ledger().report(node, Subject(device, device), Finding(_XID_79, "evidence"), 0).fault


def drained(reason, at_unix_s=0):
    """A node that is drained and has no job."""
    flags = {"out": True, "empty": True, "can_resume": True, "ours": reason.startswith(TAG)}
    return NodeState("closed", reason=reason, reason_unix_s=at_unix_s, **flags)


def monitor_of(state_dir, config=None, scheduler=None, clock=time):
    return Monitor(
        config or Config(), scheduler or FakeScheduler([]), state_dir, simulated=False, clock=clock
    )


class FakeScheduler:
    """A `Scheduler` with none of Slurm's words. tests/system/test_slurm_versions.py has the real one."""

    name = "Fake"
    drains_at_once = 1

    def __init__(self, names):
        self.state = dict.fromkeys(names, IDLE)
        self.running = []
        self.booked = []
        # By job's id, its output files.
        self.paths = {}
        # The names of the methods that fail.
        self.broken = set()

    def call(self, name):
        if name in self.broken:
            raise RailwatchError(f"{name} failed")

    def resume_command(self, node):
        return f"fake open {node}"

    async def nodes(self):
        self.call("nodes")
        return dict(self.state)

    async def jobs(self, listed):
        self.call("jobs")
        return self.running

    async def outputs(self, jobs):
        self.call("outputs")
        return {job.id: self.paths[job.id] for job in jobs if job.id in self.paths}

    async def drain(self, node, reason):
        self.call("drain")
        self.state[node] = drained(reason, int(asyncio.get_running_loop().time()))

    async def undrain(self, node):
        self.call("undrain")
        self.state[node] = IDLE

    async def resume(self, node):
        self.state[node] = IDLE

    async def remove_tag(self, nodes):
        for node in nodes:
            self.state[node] = self.state[node]._replace(reason="")

    async def reservations(self):
        return list(self.booked)

    async def reserve(self, run_id, nodes):
        self.booked.append(Reservation(f"for {run_id}", 0, list(nodes), run_id))
        return {}

    async def prolong(self, run_id, only=()):
        self.booked = [
            each._replace(nodes=list(only)) if only and each.run_id == run_id else each
            for each in self.booked
        ]

    async def unreserve(self, run_id):
        self.booked = [each for each in self.booked if each.run_id != run_id]


async def recorded_jobs(history):
    query = "SELECT json FROM jobs ORDER BY began_unix_s, number"
    rows = await history.read(lambda db: db.execute(query).fetchall())
    return [msgspec.json.decode(text, type=JobRecord) for (text,) in rows]
