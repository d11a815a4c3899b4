"""Kernel line to subscriber, beside a bare publish through the same broker in the same run."""

import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support import libraries
from tests.support.cluster import ROOT_TOPIC, Cluster
from tests.support.waiting import until

SAMPLES = 1000
TARGET_P99_MS = 50

# Each raises or clears a fault, so that every line makes an alert and the ledger stays small.
LINE = "NVRM: Xid (PCI:0000:18:00): 154, GPU recovery action changed from 0x{} (a) to 0x{} (b)"


def measure(cluster, nvml):
    cluster.broker(f"listener {cluster.port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
    subscriber = cluster.subscriber(topic=f"{ROOT_TOPIC}alerts/#")
    bare = cluster.subscriber(topic=f"{ROOT_TOPIC}nodes/n/status")
    root = cluster.root("n")
    for index in range(8):
        root.add_port(f"mlx5_{index}")
    cluster.agent("n", nvml.environment, sample_interval_s=1)
    until(lambda: bare.messages)

    def timed(send, *arguments):
        before = len(subscriber.messages)
        sent_s = time.monotonic()
        send(*arguments)
        until(lambda: len(subscriber.messages) > before)
        # Out of step with the agent's sampling.
        time.sleep(random.uniform(0, 0.02))
        return (subscriber.messages[before].monotonic_s - sent_s) * 1e3, subscriber.messages[before].payload

    alerts_ms = []
    bare_ms = []
    for index in range(SAMPLES):
        elapsed_ms, payload = timed(root.log, LINE.format(index % 2, 1 - index % 2))
        assert json.loads(payload)["event"] == ("cleared" if index % 2 else "raised")
        alerts_ms.append(elapsed_ms)
        bare_ms.append(timed(bare.publish, "alerts/critical/bare", payload)[0])
    return alerts_ms, bare_ms


def main():
    # Not /tmp, which may be in memory: each alert waits for an fsync.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        cluster = Cluster(folder := Path(scratch))
        try:
            series = measure(
                cluster, libraries.StandIn(libraries.build(folder), "nvml", folder / "control", 8)
            )
        finally:
            cluster.close()
    print(f"{SAMPLES} of each, in ms{'p50':>18}{'p99':>8}{'max':>8}")
    p99s = [statistics.quantiles(values, n=100)[98] for values in series]
    for name, values, p99 in zip(
        ("kernel line to subscriber", "bare paho publish"), series, p99s, strict=True
    ):
        print(f"{name:<29}{statistics.median(values):8.2f}{p99:8.2f}{max(values):8.2f}")
    if p99s[0] >= TARGET_P99_MS:
        sys.exit(f"over the target of {TARGET_P99_MS} ms at p99")


if __name__ == "__main__":
    main()
