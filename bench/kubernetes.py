"""The monitor on a real API server with 2,000 nodes and 10,000 pods: its cost, and how soon it taints.

The nodes and pods are objects only, and the agents' messages are made up. kubectl is the peer.
"""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from railwatch.identity.mosquitto import TUNING
from railwatch.schedulers.kubernetes.objects import CONDITION, TAINT
from railwatch.wire.presence import Presence, PresenceState
from railwatch.wire.topics import HEARTBEAT_S
from tests.support import kubernetes_objects as objects
from tests.support.api_server import ApiServer
from tests.support.cluster import ROOT_TOPIC, Cluster
from tests.support.nodes import Watched, gpu
from tests.support.roots import xid
from tests.support.waiting import until

NAMES = [f"node{number}" for number in range(2000)]
FAILING = 100
TRIALS = 3
TARGET_S = 5.0
WINDOW_S = 30
CHANGES_PER_S = 20
# About as much as a real node's labels, and a training pod's environment.
LABELS = {f"feature.node.kubernetes.io/cpu-cpuid.F{number}": "true" for number in range(80)}
ENVIRONMENT = [{"name": f"SETTING_{number}", "value": "x" * 30} for number in range(30)]


def make_objects(server):
    """Each node has four pods with two GPUs, of jobs that span four nodes, and one pod of a daemon."""
    server.create({"kind": "Namespace", "metadata": {"name": "team"}})
    items = []
    for index, name in enumerate(NAMES):
        items.append(objects.node(name, LABELS | {"fabric.topograph.run/tier-0": f"leaf{index // 16}"}))
        items.append(objects.pod(f"daemon-{name}", name, gpus=0))
        for slot in range(4):
            items.append(
                objects.pod(f"job-{name}-{slot}", name, 2, {objects.JOB_LABEL: f"job{index // 4}-{slot}"})
            )
            items[-1]["spec"]["containers"][0]["env"] = ENVIRONMENT
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(server.create, items))


class Agents(threading.Thread):
    """Publishes each node's heartbeat over one connection."""

    def __init__(self, client):
        super().__init__(daemon=True)
        self._client = client
        self._statuses = dict.fromkeys(NAMES, self._watch("node").status())
        self._lock = threading.Lock()
        self._sequence = 0
        for name in NAMES:
            client.publish(
                f"{ROOT_TOPIC}nodes/{name}/presence",
                Presence(PresenceState.ONLINE, "c1").encode(),
                retain=True,
            )

    @staticmethod
    def _watch(name):
        return Watched(name=name).sample(*map(gpu, range(8)))

    def fail(self, names):
        """Returns when the first was sent."""
        watches = {name: self._watch(name) for name in names}
        for name, watch in watches.items():
            watch.log(xid(79))
            watches[name] = watch.status()
        sent_s = time.monotonic()
        self._statuses |= watches
        self._send(names)
        return sent_s

    def run(self):
        while True:
            for turn in range(20):
                self._send(NAMES[turn::20])
                time.sleep(HEARTBEAT_S / 20)

    def _send(self, names):
        with self._lock:
            self._sequence += 1
            for name in names:
                status = self._statuses[name]
                status.sequence, status.sent_unix_s = self._sequence, time.time()
                self._client.publish(f"{ROOT_TOPIC}nodes/{name}/status", status.SerializeToString())


def cost(process, meanwhile=lambda: time.sleep(1)):
    start_s, before_s = time.monotonic(), sum(process.cpu_times()[:2])
    while time.monotonic() < start_s + WINDOW_S:
        meanwhile()
    share = (sum(process.cpu_times()[:2]) - before_s) / (time.monotonic() - start_s)
    return f"{share:.1%} of a core, {process.memory_info().rss / 2**20:.0f} MiB"


def watch_with_kubectl(cluster, server):
    """Gives a function for the nodes that have shown our taint, and those that have our condition."""
    fields = "{.metadata.name} {.spec.taints[*].key} {.status.conditions[*].type}{'\\n'}"
    words = ("get", "nodes", "--watch-only", f"--output=jsonpath={fields}")
    cluster.spawn("watch", "kubectl", *words, environment=server.environment)
    return lambda mark: {line.split()[0] for line in cluster.log("watch").splitlines() if mark in line}


def kubectl_list(server):
    start_s = time.monotonic()
    words = ["kubectl", "get", "nodes,pods", "--all-namespaces", "--output=name"]
    process = psutil.Popen(words, env=server.environment, stdout=subprocess.DEVNULL)
    most_bytes = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            most_bytes = max(most_bytes, process.memory_info().rss)
        time.sleep(0.05)
    return f"{time.monotonic() - start_s:.1f} s, {most_bytes / 2**20:.0f} MiB"


def measure(cluster):
    server = ApiServer(cluster)
    make_objects(server)
    print(f"kubectl lists the nodes and pods: {kubectl_list(server)}")
    cluster.broker(f"listener {cluster.port} 127.0.0.1\nallow_anonymous true\n{TUNING}")
    agents = Agents(cluster.subscriber(topic="none").client)
    agents.start()

    plain = cluster.monitor(name="plain")
    until(lambda: "seen for the first time" in cluster.log("plain"))
    time.sleep(10)
    print(f"the monitor with no scheduler: {cost(psutil.Process(plain.pid))}")
    plain.terminate()
    plain.wait()

    marked = watch_with_kubectl(cluster, server)
    settings = {
        "enabled": True,
        "drain": True,
        "kubeconfig": str(server.kubeconfig),
        "most_drained_share": 0.25,
    }
    monitor = psutil.Process(cluster.monitor("--config", cluster.config("own", kubernetes=settings)).pid)
    until(lambda: "connected to the broker" in cluster.log("monitor"))
    start_s = time.monotonic()
    until(lambda: "Kubernetes answers" in cluster.log("monitor"))
    print(f"the monitor has listed them, and made its first poll, in {time.monotonic() - start_s:.1f} s")
    until(lambda: len(marked(CONDITION)) == len(NAMES), 300, "the conditions")
    print(f"every node has its condition after {time.monotonic() - start_s:.0f} s")
    print(f"the monitor with Kubernetes: {cost(monitor)}")
    changing = iter(NAMES)

    def change_a_pod():
        server.patch(f"namespaces/team/pods/job-{next(changing)}-0/status", status={"phase": "Succeeded"})
        time.sleep(1 / CHANGES_PER_S)

    print(f"  while up to {CHANGES_PER_S} pods a second end: {cost(monitor, change_a_pod)}")

    times_s = []
    step = len(NAMES) // FAILING
    for trial in range(TRIALS):
        names = NAMES[trial::step]
        sent_s = agents.fail(names)
        until(lambda names=names: marked(TAINT).issuperset(names), 120, "the taints")
        times_s.append(time.monotonic() - sent_s)
        time.sleep(10 + trial)
    shown = ", ".join(f"{each:.1f}" for each in times_s)
    print(f"{FAILING} nodes that fail at once are all tainted in {shown} s (target: {TARGET_S:g} s)")
    start_s = time.monotonic()
    server.kubectl("taint", "node", *NAMES[TRIALS::step], "peer:NoSchedule")
    print(f"kubectl taints {FAILING} nodes in {time.monotonic() - start_s:.1f} s")
    return max(times_s) <= TARGET_S


def main():
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Cluster(Path(scratch))) as cluster:
        return measure(cluster)


if __name__ == "__main__":
    sys.exit(not main())
