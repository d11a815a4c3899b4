"""A monitor with its own fleet and incidents, stepped by hand over a site's scheduler. Checks are faked."""

import asyncio

from railwatch.errors import RailwatchError
from tests.support.check_reports import report_giving
from tests.support.nodes import Watched, gpu, say
from tests.support.roots import xid
from tests.support.scheduling import monitor_of
from tests.support.sites import NAMES


class DrainRig:
    def __init__(self, folder, monkeypatch, site):
        self.site, self.scheduler, self._monkeypatch = site, site.scheduler, monkeypatch
        # The scheduler's, after the last step.
        self.states = {}
        self.now_s = 0.0
        self.verdict = "passed"
        self.checked = []
        self.during_check = lambda: asyncio.sleep(0)
        # By node, what changes each status before it is sent.
        self.edits = {}
        self.config = site.config.scheduler
        self.config.drain, self.config.undrain, self.config.most_drained_share = True, True, 0.125
        self.monitor = monitor_of(folder, site.config, self.scheduler)
        self.drainer = self.monitor.drainer
        self.fleet = self.monitor._fleet
        monkeypatch.setattr(self.monitor.checks, "start", self._start_check)
        self.fleet.set_connected(True)
        self.state_id = "first"
        self.agents = {}
        self.connections = dict.fromkeys(NAMES, 0)
        for name in NAMES:
            self.boot(name)

    def _start_check(self, request, by):
        async def check():
            refused = await self.drainer.reserver.reserve("check", request.nodes)
            self.checked.append([name for name in request.nodes if name not in refused])
            await self.during_check()
            await self.drainer.reserver.unreserve("check")
            return report_giving(self.verdict, request.nodes, "untested")

        self.monitor.checks.running["check"] = asyncio.create_task(check())
        return "check"

    def boot(self, name):
        self.connections[name] += 1
        self.agents[name] = Watched(name=name).sample(gpu(0))
        say(self.fleet, name, "presence", ("online", f"c{self.connections[name]}"), self.now_s)

    def kill(self, name):
        del self.agents[name]
        say(self.fleet, name, "presence", ("lost", f"c{self.connections[name]}"), self.now_s)

    def listen(self, seconds=1):
        for _ in range(seconds):
            self.now_s += 1
            for name, agent in self.agents.items():
                status = agent.status(f"c{self.connections[name]}", int(self.now_s))
                status.state_id = self.state_id
                if name in self.edits:
                    self.edits[name](status)
                say(self.fleet, name, "status", status, self.now_s)
            self.monitor.evaluator.evaluate(self.now_s)

    async def step(self, seconds=1):
        self.listen(seconds)
        await self.site.settle()
        await self.drainer.poll()
        await self.drainer.return_due()
        await self.site.settle()
        self.states = await self.scheduler.nodes()

    def make_fail(self, method):
        async def fail(*_):
            raise RailwatchError(f"{method} failed")

        self._monkeypatch.setattr(self.scheduler, method, fail)

    async def break_and_reboot(self, name):
        self.agents[name].log(xid(79))
        await self.step()
        assert self.drained == [name]
        self.kill(name)
        self.boot(name)

    def assert_stays_drained(self, why):
        assert (self.drained, self.checked) == (["n0"], [])
        assert self.drainer.notes["n0"] == f"drained by Railwatch; {why}"

    @property
    def drained(self):
        return [name for name, node in self.states.items() if node.ours]
