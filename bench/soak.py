"""An agent, the monitor and the live view, on clocks that run fast, while faults come and go."""

import contextlib
import glob
import sys
import tempfile
import time
from pathlib import Path

from bench.agent_footprint import family
from bench.terminal import Terminal
from tests.support import libraries
from tests.support.cluster import Cluster
from tests.support.roots import xid

SPEED = 40
HOURS = 3
SAMPLES = 6
# By then the longest window in memory, which is an hour, has filled.
SETTLED_SAMPLE = 2
MAX_GROWTH = 1.03


def own_mib(process):
    """Its anonymous memory, with its children's. PSS would move with whoever else maps its libraries."""
    return sum(each.memory_info().rss - each.memory_info().shared for each in family(process)) / 2**20


def main():
    (faketime,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    fast = {"LD_PRELOAD": faketime, "FAKETIME": f"+0 x{SPEED}", "NO_FAKE_STAT": "1"}
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Cluster(Path(scratch))) as cluster:
        nvml = libraries.StandIn(libraries.build(cluster.folder), "nvml", cluster.folder / "control", 8)
        root = cluster.root("n")
        for index in range(8):
            root.add_port(f"mlx5_{index}")
        cluster.broker()
        bus = cluster.subscriber(topic="railwatch/v1/default/incidents")
        rules = {"xid-92": {"quiet_s": 20}}
        config = cluster.config("n", agent={"vendor_deadline_s": 600}, faults={"rules": rules})
        terminal = Terminal([cluster.bin / "railwatch", "--config", config], fast)
        processes = {
            "agent": cluster.agent("n", nvml.environment | fast, config),
            "monitor": cluster.monitor(environment=fast),
            "live view": terminal.process,
        }
        terminal.read(8)
        terminal.press("\r")
        sizes = {name: [] for name in processes}
        for _ in range(SAMPLES):
            end_s = time.monotonic() + HOURS * 3600 / SPEED / SAMPLES
            while time.monotonic() < end_s:
                root.log(xid(92))
                terminal.read(40 / SPEED)
            for name, process in processes.items():
                sizes[name].append(own_mib(process))
        terminal.close()
        print(f"Anonymous MiB, over {HOURS} hours at {SPEED} times speed, with {len(bus.messages):,} events")
    for name, own in sizes.items():
        print(f"{name:<10}", *(f"{size:7.1f}" for size in own))
    if any(own[-1] > MAX_GROWTH * own[SETTLED_SAMPLE] for own in sizes.values()):
        sys.exit("memory grows")


if __name__ == "__main__":
    main()
