"""A simulated fleet of 10,000 nodes on real Mosquitto: what a viewer waits for, and what it all costs."""

import asyncio
import contextlib
import itertools
import json
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench.terminal import Terminal
from railwatch import config
from railwatch.bus.viewer import Viewer
from railwatch.identity.mosquitto import TUNING
from tests.support.cluster import Cluster
from tests.support.waiting import until

NODES = 10_000
FEW = 100
KEYS = 96
SIZES = ((80, 24), (160, 45))
WINDOW_S = 15
OURS = """
import asyncio
from railwatch import config
from railwatch.bus.viewer import Viewer
asyncio.run(Viewer(config.load(None)).follow())
"""
BARE = """
import sys, paho.mqtt.client as paho
from railwatch.v1.node_pb2 import Status
latest, client = {}, paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_message = lambda _, __, message: latest.update({message.topic: Status.FromString(message.payload)})
client.connect("127.0.0.1", int(sys.argv[1]))
client.subscribe("railwatch/v1/default/nodes/+/status")
client.loop_forever()
"""


@contextlib.contextmanager
def fleet(nodes, tuning):
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Cluster(Path(scratch))) as cluster:
        broker = cluster.broker(f"listener {cluster.port} 127.0.0.1\nallow_anonymous true\n{tuning}")
        options = (f"--nodes={nodes}", "--headless", "--dir=demo", f"--broker={cluster.url}")
        demo = cluster.spawn("demo", cluster.bin / "railwatch", "demo", *options)
        until(lambda: "ready" in cluster.log("demo"), 90, "the demo's start")
        monitor, agents = sorted(psutil.Process(demo.pid).children(), key=lambda each: each.pid)
        yield cluster, psutil.Process(broker.pid), monitor, agents


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def mib(process):
    return process.memory_info().rss / 2**20


async def waits_s(cluster, nodes):
    """Until a new viewer lists the whole roster, and until it has a live status from every node."""
    viewer = Viewer(config.load(cluster.folder / "common.toml"))
    start_s = time.monotonic()
    times_s = []
    following = asyncio.create_task(viewer.follow())
    for holds in (lambda s: s.has_roster and len(s.names) == nodes, lambda s: not s.notable):
        while not holds(viewer.snapshot()) and time.monotonic() < start_s + 60:
            await asyncio.sleep(0.1)
        times_s.append(time.monotonic() - start_s)
    following.cancel()
    return times_s


def report_arrival(cluster, title):
    listed_s, live_s = asyncio.run(waits_s(cluster, NODES))
    start_s = time.monotonic()
    done = cluster.railwatch("status", "--json")
    status_s = time.monotonic() - start_s
    healths = [each["health"] for each in json.loads(done.stdout)["nodes"]]
    print(f"{title}: a viewer lists all in {listed_s:.1f} s, and has all live in {live_s:.1f} s")
    print(f"  `status` gives {healths.count('healthy'):,} healthy of {len(healths):,} in {status_s:.1f} s")
    return listed_s < 5 and max(live_s, status_s) < 10 and healths == ["healthy"] * NODES


def report_ingest(cluster, broker, monitor):
    ours, bare = (
        psutil.Process(cluster.spawn(name, sys.executable, "-c", code, str(cluster.port)).pid)
        for name, code in (("ours", OURS), ("bare", BARE))
    )
    time.sleep(8)
    named = {"a viewer": ours, "bare paho": bare, "the monitor": monitor, "Mosquitto": broker}
    before = {name: cpu_s(process) for name, process in named.items()}
    time.sleep(WINDOW_S)
    shares = {name: (cpu_s(process) - before[name]) / WINDOW_S for name, process in named.items()}
    for name, process in named.items():
        print(f"  {name}: {shares[name]:.1%} of a core, {mib(process):.0f} MiB")
    print(f"  ingest costs {shares['a viewer'] / shares['bare paho']:.2f} times bare paho's")
    ours.kill()
    bare.kill()
    return shares["a viewer"] <= 1.5 * shares["bare paho"]


def another_node(terminal):
    """The title of the map's card, once it names another node."""
    before = (terminal.drawn and terminal.drawn.groupdict().get("node")) or b"none"
    return rb"(?!%s )(?P<node>node\d+)  (\x1b\[[0-9;]*m)+[A-Z]{7}" % before


def p95_ms(terminal, strokes, meanwhile=lambda _: None):
    """A stroke is its key, what it draws, and the key that undoes it."""
    rng = random.Random(1)
    times_s = []
    for count, (key, drawn, undo) in zip(range(KEYS), itertools.cycle(strokes)):
        meanwhile(count)
        elapsed_s = terminal.press(key, 5, drawn(terminal) if callable(drawn) else drawn)
        if elapsed_s is None:
            sys.exit(f"{key} did not draw {drawn}")
        times_s.append(elapsed_s)
        if undo:
            terminal.press(undo, 5, b" help")
        terminal.read(rng.uniform(0.03, 0.15))
    return 1000 * statistics.quantiles(times_s, n=20)[-1]


def key_times_ms(cluster, size, agents=None):
    def fail_nodes(count):
        if count % 32 == 5:
            agents.send_signal(signal.SIGUSR1)

    terminal = Terminal([cluster.bin / "railwatch", "--config", cluster.folder / "common.toml"], size=size)
    terminal.read(12)
    terminal.press("g", 1)
    moves = [(key, another_node, "") for key in "llhh"]
    start_s = time.monotonic()
    before_s = cpu_s(terminal.process)
    times_ms = {"moving on the map": p95_ms(terminal, moves)}
    if agents:
        times_ms["while 1,000 nodes fail"] = p95_ms(terminal, moves, fail_nodes)
    for key, view in (("2", "Faults"), ("3", "Traffic"), ("7", "Events")):
        terminal.press(key, 1)
        times_ms[f"a prompt in {view}"] = p95_ms(terminal, [(":", b"node: ", "\r")])
    terminal.press("6", 3)
    terminal.press("g", 1)
    rows = [(key, b" %d of " % row, "") for key, row in zip("jjjkkk", (2, 3, 4, 3, 2, 1), strict=True)]
    times_ms["moving in Nodes"] = p95_ms(terminal, rows)
    share = (cpu_s(terminal.process) - before_s) / (time.monotonic() - start_s)
    cost = share, mib(terminal.process)
    terminal.close()
    if agents:
        # The next view starts with a healthy fleet, as this one did.
        agents.send_signal(signal.SIGUSR1)
    return times_ms, cost


def report_keys(size, few, many):
    few_ms, _ = few
    many_ms, (share, size_mib) = many
    print("In a terminal of {}x{}, from key to paint, p95".format(*size))
    met = share < 0.75 and size_mib < 300
    for what, own_ms in many_ms.items():
        small_fleet_ms = few_ms.get(what, few_ms["moving on the map"])
        print(f"  {what}: {own_ms:.0f} ms, against {small_fleet_ms:.0f} at {FEW} nodes")
        met &= own_ms < min(50, 2 * small_fleet_ms)
    print(f"  the live view meanwhile: {share:.0%} of a core, {size_mib:.0f} MiB")
    return met


def main():
    with fleet(FEW, TUNING) as (cluster, *_):
        few = {size: key_times_ms(cluster, size) for size in SIZES}
    with fleet(NODES, TUNING) as (cluster, broker, monitor, agents):
        met = report_arrival(cluster, "Our broker config") & report_ingest(cluster, broker, monitor)
        for size in SIZES:
            met &= report_keys(size, few[size], key_times_ms(cluster, size, agents))
    with fleet(NODES, "") as (cluster, *_):
        met &= report_arrival(cluster, "A default Mosquitto")
    sys.exit(0 if met else "missed a target")


if __name__ == "__main__":
    main()
