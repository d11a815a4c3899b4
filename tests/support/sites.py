"""A cluster of eight nodes under each scheduler, and what its users and admins can do to it.

Each site has a `scheduler` for the monitor, its `config`, and the same verbs.
"""

import asyncio
import contextlib
import shlex

import pytest

from railwatch.config import Config, SlurmConfig
from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers import slurm as slurm_commands
from railwatch.schedulers.base import RESERVED_S, ListedJob, Reservation
from railwatch.schedulers.kubernetes import api, placeholders
from railwatch.schedulers.kubernetes.objects import REASON_ANNOTATION, TAINT
from railwatch.schedulers.kubernetes.scheduler import Kubernetes
from tests.support import kubernetes_objects as objects
from tests.support import needs
from tests.support.cluster import free_port
from tests.support.hosts import HUB
from tests.support.scheduling import BUSY, IDLE, PLANNED, FakeScheduler, drained
from tests.support.slurm import Slurm
from tests.support.waiting import PATIENCE_S, until

NAMES = [f"n{number}" for number in range(8)]


class Site:
    def running(self):
        return contextlib.nullcontext()

    async def settle(self):
        """Waits until the scheduler shows all that has been done."""

    async def wait_for(self, condition):
        async with asyncio.timeout(PATIENCE_S):
            while not condition(await self.scheduler.nodes()):
                await asyncio.sleep(0.02)

    async def take_over(self, name, reason):
        await self.scheduler.drain(name, reason)


class FakeSite(Site):
    def __init__(self):
        self.scheduler = FakeScheduler(NAMES)
        self.config = Config(slurm=SlurmConfig(enabled=True))

    async def start_job(self, names):
        self.scheduler.state |= dict.fromkeys(names, BUSY)
        self.scheduler.running = [ListedJob(ScheduledJob("11", "llama", "u1", "p"), ",".join(names), 5)]

    async def plan_job(self, names):
        self.scheduler.state |= dict.fromkeys(names, PLANNED)

    async def block_resume(self, name):
        self.scheduler.state[name] = drained(self.scheduler.state[name].reason)._replace(
            marks="?", can_resume=False
        )

    async def leave_reason(self, name, reason):
        self.scheduler.state[name] = IDLE._replace(reason=reason)

    async def book(self, name):
        self.scheduler.booked.append(Reservation("course", 0, [name]))


class SlurmSite(Site):
    """Slurm 24.11, with a slurmd for each node, all in one network namespace."""

    def __init__(self, cluster, hosts):
        def inside(words):
            return hosts.inside("hub", *words)

        nodes = {name: f"{HUB} Port={free_port()}" for name in NAMES}
        self._slurm = slurm = Slurm(
            cluster, nodes, HUB, inside, ["SchedulerParameters=batch_sched_delay=0"], needs.new_slurm()
        )
        for name in NAMES:
            words = inside([slurm.program("slurmd"), "-D", "-N", name, "-d", slurm.program("slurmstepd")])
            slurm.daemons[name] = cluster.spawn(f"slurmd-{name}", *words, environment=slurm.environment)
        for name in ("sinfo", "squeue", "scontrol"):
            wrapper = slurm.conf.with_name(name)
            wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(inside([str(slurm.program(name))]))} "$@"\n')
            wrapper.chmod(0o755)
        until(lambda: {state for state, _ in slurm.nodes().values()} == {"idle"}, 60, "slurmd's start")
        self.config = Config(slurm=SlurmConfig(enabled=True, bin_dir=slurm.conf.parent, conf=slurm.conf))
        self.scheduler = slurm_commands.Slurm(self.config.slurm)

    def close(self):
        self._slurm.run("scancel", "--user=root")
        until(lambda: not self._slurm.run("squeue", "-h"), 60, "the jobs' end")

    async def settle(self):
        """A node that is resumed counts as not responding until its slurmd has answered."""
        await self.wait_for(lambda states: all(state.responds for state in states.values()))

    async def start_job(self, names):
        self._slurm.run(
            "sbatch", "-J", "llama", "-N", str(len(names)), "-w", ",".join(names), "--wrap=sleep 200"
        )
        until(lambda: self._slurm.run("squeue", "-h", "-t", "R"), 60, "the job's start")

    async def plan_job(self, names):
        pytest.skip("backfill plans only for a job that waits for a busy node, as in test_slurm_versions.py")

    async def block_resume(self, name):
        self._slurm.daemons[name].kill()
        self._slurm.run("scontrol", "update", f"NodeName={name}", "State=NoResp")
        self.settle = super().settle

    async def leave_reason(self, name, reason):
        for state in ("DRAIN", "UNDRAIN"):
            self._slurm.run("scontrol", "update", f"NodeName={name}", f"State={state}", f"Reason={reason}")

    async def book(self, name):
        when = (f"StartTime=now+{RESERVED_S + 20}seconds", "Duration=10")
        self._slurm.run("scontrol", "create", "ReservationName=course", f"Nodes={name}", "Users=root", *when)


class KubernetesSite(Site):
    """A real API server and scheduler."""

    def __init__(self, server):
        self.server = server
        server.empty()
        server.create(*map(objects.node, NAMES))
        self.config = Config(kubernetes=server.config())
        self.client = api.connect(self.config.kubernetes)
        self.scheduler = Kubernetes(self.config.kubernetes, self.client)

    @contextlib.asynccontextmanager
    async def running(self):
        watching = asyncio.create_task(self.scheduler.run())
        try:
            yield self
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            await self.client.close()

    async def settle(self):
        self.server.finish_deletions()

    async def start_job(self, names):
        self.server.create(
            *(objects.pod(f"llama-{name}", name, labels={objects.JOB_LABEL: "llama"}) for name in names)
        )
        await self.wait_for(lambda states: all(states[name].allocated_accelerators for name in names))

    async def plan_job(self, names):
        for name in names:
            self.server.create(objects.pod(f"next-{name}", schedulerName="another"))
            self.server.patch(f"namespaces/team/pods/next-{name}/status", status={"nominatedNodeName": name})
        await self.wait_for(lambda states: all(states[name].planned for name in names))

    async def take_over(self, name, reason):
        self.server.kubectl("annotate", "node", name, "--overwrite", f"{REASON_ANNOTATION}={reason}")
        self.server.kubectl("taint", "node", name, "--overwrite", f"{TAINT}=operator:NoSchedule")
        await self.wait_for(lambda states: states[name].out and not states[name].ours)

    async def block_resume(self, name):
        self.server.kubectl("cordon", name)
        await self.wait_for(lambda states: states[name].cordoned)

    async def leave_reason(self, name, reason):
        self.server.patch(f"nodes/{name}", metadata={"annotations": {REASON_ANNOTATION: reason}})
        await self.wait_for(lambda states: states[name].reason == reason)

    async def book(self, name):
        self.server.create(placeholders.manifest(self.config.kubernetes, "course", name, {}))
        await self.wait_for(lambda _: len(self.scheduler.probe_pods.reservations()) == 2)
