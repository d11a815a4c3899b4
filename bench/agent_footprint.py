"""The agent's memory and CPU with 8 GPUs and a real host's ports, beside two exporters of the same."""

import shutil
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from railwatch.v1 import fault_pb2, node_pb2
from tests.support import libraries, needs
from tests.support.cluster import Cluster, accepts, free_port
from tests.support.waiting import until

WARM_UP_S = 10
WINDOW_S = 60
TARGET_MIB = 80
TARGET_SHARE = 0.5
CAPTURE = needs.REPOSITORY.parent / "shared/data/nodes/sysfs/h100-cx7"

NVITOP = needs.REPOSITORY / ".venv-peers/bin/nvitop-exporter"


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_s(process):
    return sum(sum(member.cpu_times()[:4]) for member in family(process))


def pss_mib(process):
    return sum(member.memory_full_info().pss for member in family(process)) / 2**20


def scrape(ports, seconds):
    """Each second, as often as the agent sends its readings."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start_s = time.monotonic()
    for second in range(1, seconds + 1):
        for port, wanted in zip(ports, (b"gpu_utilization", b"node_infiniband_port_data"), strict=True):
            with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
                assert wanted in response.read() or second < 3
        time.sleep(max(0, start_s + second - time.monotonic()))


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
    ports = [free_port(), free_port()]
    processes = {
        "railwatch-agent": cluster.agent("n", nvml.environment, sample_interval_s=1),
        "nvitop-exporter": cluster.spawn(
            "nvitop",
            NVITOP,
            "--bind-address=127.0.0.1",
            f"--port={ports[0]}",
            "--hostname=n",
            "--interval=1",
            environment=nvml.environment,
        ),
        "node-exporter": cluster.spawn(
            "node-exporter",
            "prometheus-node-exporter",
            "--collector.disable-defaults",
            "--collector.infiniband",
            f"--path.sysfs={root.path}/sys",
            f"--web.listen-address=127.0.0.1:{ports[1]}",
        ),
    }
    until(lambda: bus.statuses("n") and all(map(accepts, ports)))
    scrape(ports, WARM_UP_S)
    before = {name: cpu_s(each) for name, each in processes.items()}
    sent = len(bus.on("nodes/n/telemetry"))
    scrape(ports, WINDOW_S)
    usage = {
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
    # PSS divides a shared page among all who map it, which here includes this benchmark and nvitop.
    alone = {}
    for member in family(processes["railwatch-agent"]):
        for region in member.memory_maps():
            shared = region.shared_clean + region.shared_dirty
            private = region.private_clean + region.private_dirty
            alone[region.path] = max(alone.get(region.path, 0), shared)
            alone[member.pid, region.path] = private
    return usage, sum(alone.values()) / 2**20


def main():
    with tempfile.TemporaryDirectory() as scratch:
        cluster = Cluster(folder := Path(scratch))
        try:
            usage, alone_mib = measure(
                cluster, libraries.StandIn(libraries.build(folder), "nvml", folder / "control", 8)
            )
        finally:
            cluster.close()
    print(f"{'with children':<18}{'PSS MiB':>9}{'% of a core':>13}")
    for name, (mib, percent) in usage.items():
        print(f"{name:<18}{mib:9.1f}{percent:13.2f}")
    print(f"The agent's PSS if no other process shared its libraries: {alone_mib:.1f} MiB")
    own, *others = (percent for _, percent in usage.values())
    print(f"The agent takes {own / sum(others):.2f} of the exporters' CPU")
    sys.exit("missed a target" if alone_mib >= TARGET_MIB or own > TARGET_SHARE * sum(others) else 0)


if __name__ == "__main__":
    main()
