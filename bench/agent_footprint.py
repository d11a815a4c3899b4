"""The agent's memory and CPU with 8 GPUs and a real host's ports, beside a minimal poller of the same."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil

from railwatch.v1 import fault_pb2, node_pb2
from tests.support import libraries, needs
from tests.support.cluster import Cluster
from tests.support.waiting import until

WARM_UP_S, WINDOW_S = 10, 60
TARGET_MIB, TARGET_PERCENT = 90, 2.0
CAPTURE = needs.REPOSITORY.parent / "shared/data/nodes/sysfs/h100-cx7"

# What someone would write in ten minutes: no rules, no storage, no supervision, no probes.
POLLER = """
import json, pathlib, sys, time, pynvml as nvml, paho.mqtt.client as paho
client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", int(sys.argv[2]))
client.loop_start()
nvml.nvmlInit()
gpus = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
files = list(pathlib.Path(sys.argv[1]).glob("sys/class/infiniband/*/ports/*/counters/*"))
while True:
    readings = {str(file): file.read_text() for file in files}
    for index, gpu in enumerate(gpus):
        readings[index] = (
            nvml.nvmlDeviceGetUtilizationRates(gpu).gpu, nvml.nvmlDeviceGetMemoryInfo(gpu).used,
            nvml.nvmlDeviceGetTemperature(gpu, 0), nvml.nvmlDeviceGetPowerUsage(gpu),
        )
    client.publish("poller", json.dumps(readings))
    time.sleep(1)
"""


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_s(process):
    return sum(sum(member.cpu_times()[:4]) for member in family(process))


def pss_mib(process):
    return sum(member.memory_full_info().pss for member in family(process)) / 2**20


def measure(cluster, nvml):
    root = cluster.root("n")
    if CAPTURE.exists():
        shutil.copytree(CAPTURE, root.path, dirs_exist_ok=True)
        for folder in [root.path, *filter(Path.is_dir, root.path.rglob("*"))]:
            folder.chmod(0o700)
    else:
        print("The public capture is absent: using eight made-up ports, which have fewer counters.")
        for index in range(8):
            root.add_port(f"mlx5_{index}")
    root.remove("proc")
    (root.path / "proc").symlink_to("/proc")
    (root.path / "sys/class/net").symlink_to("/sys/class/net")
    cluster.broker()
    bus = cluster.subscriber()
    processes = {
        "railwatch-agent": cluster.agent("n", nvml.environment, sample_interval_s=1),
        "minimal poller": cluster.spawn(
            "poller", sys.executable, "-c", POLLER, root.path, str(cluster.port), environment=nvml.environment
        ),
    }
    until(lambda: bus.statuses("n"))
    time.sleep(WARM_UP_S)
    before, sent = (
        {name: cpu_s(process) for name, process in processes.items()},
        len(bus.on("nodes/n/telemetry")),
    )
    time.sleep(WINDOW_S)
    figures = {
        name: (pss_mib(process), 100 * (cpu_s(process) - before[name]) / WINDOW_S)
        for name, process in processes.items()
    }

    status = bus.statuses("n")[-1]
    kinds = [device.kind for device in status.devices]
    assert status.health == fault_pb2.HEALTH_HEALTHY
    print(
        f"{kinds.count(node_pb2.DEVICE_KIND_GPU)} GPUs, {kinds.count(node_pb2.DEVICE_KIND_RDMA)} RDMA ports, "
        f"{len(bus.on('nodes/n/telemetry')) - sent} samples in {WINDOW_S} s; "
        f"a status is {status.ByteSize()} bytes, "
        f"and a telemetry message {len(bus.on('nodes/n/telemetry')[-1].payload)}"
    )
    # PSS divides a shared page among all who map it, which here includes this benchmark and the poller.
    alone = {}
    for member in family(processes["railwatch-agent"]):
        for region in member.memory_maps():
            shared, private = (
                region.shared_clean + region.shared_dirty,
                region.private_clean + region.private_dirty,
            )
            alone[region.path] = max(alone.get(region.path, 0), shared)
            alone[member.pid, region.path] = private
    return figures, sum(alone.values()) / 2**20


def main():
    with tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(folder := Path(scratch))
        try:
            figures, alone_mib = measure(
                cluster, libraries.StandIn(libraries.build(folder), "nvml", folder / "control", 8)
            )
        finally:
            cluster.close()
    print(f"{'with children':<18}{'PSS MiB':>9}{'% of a core':>13}")
    for name, (mib, percent) in figures.items():
        print(f"{name:<18}{mib:9.1f}{percent:13.2f}")
    print(f"The agent's PSS if no other process shared its libraries: {alone_mib:.1f} MiB")
    if alone_mib >= TARGET_MIB or figures["railwatch-agent"][1] >= TARGET_PERCENT:
        sys.exit(f"over the target of {TARGET_MIB} MiB and {TARGET_PERCENT}% of a core")


if __name__ == "__main__":
    main()
