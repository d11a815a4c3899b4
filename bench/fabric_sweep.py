"""What a monitor spends on a sweep of 1,000 switches and 40,000 links, beside the tools that produce it."""

import asyncio
import contextlib
import functools
import os
import resource
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from railwatch import config
from railwatch.schedulers.slurm import Slurm
from railwatch_monitor.monitor import Monitor
from tests.support import ibsim
from tests.support.cluster import ROOT_TOPIC, Cluster
from tests.support.waiting import eventually

PODS = 25
# Of leaves, and of spines.
IN_A_POD = 16
CORES = 200
ADAPTERS_ON_A_LEAF = 36
UPLINKS = 32
RAILS = 8
NODES = "node[1-1800]"
# The last one finds an uplink of the last leaf down, so the discovery is read again.
SWEEPS = 4
TICK_S = 0.02
# The topology and the summary go to the broker after the sweep has returned.
PUBLISH_S = 4.0
# The monitor looks for incidents twice a second. A page that is delayed by less has missed no look.
MOST_DELAY_S = 0.5
IDLE_S = 10.0


def cables():
    """Two cables join each leaf to each spine of its pod."""
    count = PODS * IN_A_POD
    leaves = [("S", 0x10000 + index, f"leaf{index + 1}") for index in range(count)]
    spines = [("S", 0x20000 + index, f"spine{index + 1}") for index in range(count)]
    cores = [("S", 0x30000 + index, f"core{index + 1}") for index in range(CORES)]
    for index, leaf in enumerate(leaves):
        pod, place = divmod(index, IN_A_POD)
        for uplink in range(UPLINKS):
            spine = spines[pod * IN_A_POD + uplink // 2]
            yield leaf, ADAPTERS_ON_A_LEAF + uplink + 1, spine, 2 * place + uplink % 2 + 1
    for index, spine in enumerate(spines):
        for uplink in range(UPLINKS):
            port, core = divmod(index * UPLINKS + uplink, CORES)
            yield spine, UPLINKS + uplink + 1, cores[core], port + 1
    for index, leaf in enumerate(leaves):
        group, rail = divmod(index, RAILS)
        for port in range(1, ADAPTERS_ON_A_LEAF + 1):
            node = group * ADAPTERS_ON_A_LEAF + port
            yield ("H", 0x1000000 + 16 * (node * RAILS + rail), f"node{node} mlx5_{rail}"), 1, leaf, port


def count_traffic(simulator, round_number):
    """As on a busy fabric, every switch port has sent more data, and has waited more."""
    lines = []
    for near, near_port, far, far_port in cables():
        for (kind, guid, _), port in ((near, near_port), (far, far_port)):
            if kind == "S":
                prefix = f'PerformanceSet "S-{guid:016x}"[{port}] PortCounters'
                lines.append(f"{prefix}.PortXmitWait={round_number * (1000 + port)}")
                lines.append(f"{prefix}Extended.PortXmitData={10**14 + round_number * port * 10**9}")
    (simulator.folder / "counters").write_text("\n".join(lines) + "\n")
    simulator.tell("!counters")
    if round_number == SWEEPS:
        simulator.tell(f'Unlink "S-{0x10000 + PODS * IN_A_POD - 1:016x}"[{ADAPTERS_ON_A_LEAF + UPLINKS}]')


class Cost(NamedTuple):
    tools_cpu_s: float
    # Without the kernel's share, which over ibsim is that of sockets, and not of the umad driver.
    tools_user_s: float
    monitor_cpu_s: float
    stall_s: float
    slowest_page_s: float


async def page_s(monitor, pager):
    """From a fault until its incident reaches a subscriber."""
    name = uuid.uuid4().hex
    seen = len(pager.messages)
    raised_s = time.monotonic()
    monitor.evaluator.raise_test_page(name)
    while not (own := [each for each in pager.messages[seen:] if name.encode() in each.payload]):
        await asyncio.sleep(TICK_S)
    return own[0].monotonic_s - raised_s


async def cost_of(sweep, page):
    """ibsim and Mosquitto are still running, so only the tools count as children."""
    stall_s = 0.0
    pages_s = []

    async def keep_paging():
        """Each page is raised just after the monitor's look for incidents, so it waits as long as any can."""
        while True:
            pages_s.append(await page())

    async def keep_ticking():
        nonlocal stall_s
        while True:
            asleep_s = time.perf_counter()
            await asyncio.sleep(TICK_S)
            stall_s = max(stall_s, time.perf_counter() - asleep_s - TICK_S)

    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start_s = time.process_time()
    ticker = asyncio.create_task(keep_ticking())
    pager = asyncio.create_task(keep_paging())
    await sweep
    await asyncio.sleep(PUBLISH_S)
    ticker.cancel()
    pager.cancel()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    user_s = after.ru_utime - before.ru_utime
    tools_s = user_s + after.ru_stime - before.ru_stime
    return Cost(tools_s, user_s, time.process_time() - start_s, stall_s, max(pages_s))


async def measure(cluster, count):
    """A whole monitor, so that storing and publishing count too. `count` moves the counters on."""
    settings = config.load(cluster.config("monitor", nodes=NODES, monitor={"fabric_poll_s": 86400}))
    (cluster.folder / "monitor").mkdir()
    monitor = Monitor(settings, Slurm(settings.slurm), cluster.folder / "monitor", simulated=True)
    count(1)
    page = functools.partial(page_s, monitor, cluster.subscriber(topic=f"{ROOT_TOPIC}incidents"))
    running = asyncio.create_task(monitor.run())
    await page()
    first = eventually(lambda: monitor.fabric.report().age_s or monitor.fabric.notices, 900)
    costs = [await cost_of(first, page)]
    for round_number in range(2, SWEEPS + 1):
        await asyncio.to_thread(count, round_number)
        costs.append(await cost_of(monitor.fabric.sweep(), page))
    idle = await cost_of(asyncio.sleep(IDLE_S), page)
    report = monitor.fabric.report()
    assert (len(report.switches), len(report.links), report.notices) == (1000, 40_000, []), report.notices
    assert [link.state for link in report.links if link.load is None] == ["down"]
    viewer = cluster.subscriber()
    await eventually(lambda: viewer.on("topology") and viewer.on("fabric"))
    assert len(viewer.on("topology")[-1].payload) > len(report.links)
    assert not running.done()
    running.cancel()
    await asyncio.wait([running])
    await monitor.close()
    return costs, idle


def main():
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Cluster(Path(scratch))) as cluster:
        cluster.broker()
        with ibsim.running(cluster.folder / "ibsim", ibsim.text_of(cables())) as simulator:
            os.environ["PATH"] = simulator.path
            costs, idle = asyncio.run(measure(cluster, functools.partial(count_traffic, simulator)))
    print("Sweep   tools' CPU (user)   monitor's CPU   longest stall   slowest page")
    for number, cost in enumerate(costs, 1):
        tools = f"{cost.tools_cpu_s:.1f} s ({cost.tools_user_s:.1f} s)"
        delays = f"{1000 * cost.stall_s:>13.0f} ms{1000 * cost.slowest_page_s:>12.0f} ms"
        print(f"{number:>5}{tools:>20}{cost.monitor_cpu_s:>14.1f} s{delays}")
    print(f"With no sweep, the slowest page took {1000 * idle.slowest_page_s:.0f} ms.")
    missed = any(
        cost.monitor_cpu_s > cost.tools_cpu_s or cost.slowest_page_s > idle.slowest_page_s + MOST_DELAY_S
        for cost in costs
    )
    sys.exit("missed a target" if missed else 0)


if __name__ == "__main__":
    main()
