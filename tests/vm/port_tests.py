"""Runs in a guest: leads the tests of ports through the real agents, and prints their results as JSON."""

import asyncio
import dataclasses
import json
import os
import signal
from pathlib import Path

from railwatch import config
from railwatch.checks import plan
from railwatch.leader.checks import ports, search
from railwatch.leader.checks import run as check_run
from railwatch.v1 import probe_pb2 as pb

RAIL = ["rail0"]


async def kill_the_local_worker_once_it_sends():
    sent = Path("/sys/class/net/roce/statistics/tx_bytes")
    before = int(sent.read_text())
    while int(sent.read_text()) < before + 100_000:
        await asyncio.sleep(0.1)
    for child in Path("/sys/fs/cgroup/system.slice/railwatch-agent.service/cgroup.procs").read_text().split():
        if Path("/proc", child, "cmdline").read_bytes().endswith(b"channel.py\0verbs\0"):
            os.kill(int(child), signal.SIGKILL)


async def run_tests(tester, targets):
    pair = [tester.targets["g1"], tester.targets["g2"]]
    engines = tester.engines
    results = {}
    sources = []

    async def perform(*arguments, real=tester.perform, **options):
        measurements, tally = await real(*arguments, **options)
        sources.extend(pb.ErrorSource.Name(each.error_source) for each in measurements if each.error)
        return measurements, tally

    tester.perform = perform
    # An emulated CPU is often the limit, so this keeps the first tests on pyverbs.
    engines.no_perftest.add("g1")
    results["loopback"] = await ports.loopback(tester, pair[0], RAIL)
    results["queue pairs"] = await ports.pair(tester, pair, RAIL, queue_pairs=8)
    killer = asyncio.create_task(kill_the_local_worker_once_it_sends())
    results["killed"] = await ports.load(tester, pair, RAIL, 60)
    killer.cancel()
    engines.no_perftest.clear()
    engines.cpu_limited.add("g1")
    results["perftest"] = await ports.loopback(tester, pair[0], RAIL)
    fields = ("values", "at_least", "worker_errors", "errors")
    shown = {name: {field: getattr(result, field) for field in fields} for name, result in results.items()}
    print(json.dumps(shown | {"sources": sources}, default=str))


async def main():
    settings = config.load(None)
    check = dataclasses.replace(plan.quick().checks[0], report_only=True, traffic_class=32, pkey=0x8012)
    run = await check_run.plan(settings, plan.Plan("ports", (check,)), check_run.CheckOptions(["g1", "g2"]))
    search.run = run_tests
    await run.lead(settings)


if __name__ == "__main__":
    asyncio.run(main())
