"""What `agent.metrics` says of a node."""

import asyncio
import os
import pwd
import socket
import subprocess
import sys
import threading
import types

import pytest
from prometheus_client.parser import text_string_to_metric_families

from railwatch.config import TlsConfig
from railwatch.errors import RailwatchError
from railwatch.node.device_jobs import slurm_job
from railwatch.readings import Function, Kind, Mount, MountState, Process, Trouble, TroubleKind
from railwatch.runtime import metrics_server
from railwatch_agent import users
from railwatch_agent.metrics import endpoint, own_names, scrape
from tests.support.alertmanager import fetch
from tests.support.cluster import free_port
from tests.support.nodes import Watched, gpu, npu, port
from tests.support.roots import xid

POWER = "railwatch_accelerator_power_watts"
SHARE = "railwatch_job_accelerator_ratio"


def user_of(uid):
    return "" if uid is None else f"u{uid}"


def page(node, slurm=None, simulated=False):
    taken = scrape.take("node1", simulated, node.watch, node.now)
    return endpoint.page(taken, lambda pid: (slurm or {}).get(pid, ""), user_of, True).decode()


def series(text, name, *labels):
    """Each one's values of those labels, and its value."""
    lines = "\n".join(line for line in text.split("\n") if line.startswith(f"{name}{{"))
    samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
    return [(*(sample.labels.get(label, "") for label in labels), sample.value) for sample in samples]


def used_by(*owners):
    device = gpu(0, power_w=300, ecc_corrected_total=2)
    device.processes = [Process(pid, "python", 100, uid) for pid, uid in enumerate(owners, 1)]
    return device


def register(node, job_id, uid, owner_uid):
    node.watch.jobs.register(
        job_id, uid, owner_uid, {"gpu0": []}, False, node.watch.devices(), node.now.unix_s
    )


@pytest.mark.parametrize(
    ("reading", "value", "name", "kind", "served"),
    [
        ("utilisation_percent", 57, "utilisation_ratio", "gauge", 0.57),
        ("temperature_margin_c", -3, "temperature_margin_celsius", "gauge", -3),
        ("clock_mhz", 1980, "clock_hertz", "gauge", 1.98e9),
        ("rate_gbit_per_s", 400, "rate_bytes_per_second", "gauge", 50e9),
        ("pcie_tx_bytes_per_s", 7, "pcie_tx_bytes_per_second", "gauge", 7),
        ("hour_watched_s", 60, "hour_watched_seconds", "gauge", 60),
        ("hw_thermal_ns_total", 2.5e9, "hw_thermal_seconds_total", "counter", 2.5),
        ("energy_j_total", 12.5, "energy_joules_total", "counter", 12.5),
        ("ecc_corrected_lifetime", 9, "ecc_corrected_lifetime_total", "counter", 9),
        ("xgmi_links_up", 7, "xgmi_links_up", "gauge", 7),
    ],
)
def test_a_reading_has_its_type_and_base_unit(reading, value, name, kind, served):
    text = page(Watched().sample(gpu(0, **{reading: value})))
    assert series(text, f"railwatch_accelerator_{name}", "node", "device") == [("node1", "gpu0", served)]
    assert f"# TYPE railwatch_accelerator_{name} {kind}\n" in text


def test_every_kind_of_device_is_served_and_only_nvidias_under_dcgms_names():
    node = Watched(["nvidia", "ascend", "rdma", "pci"]).sample(gpu(0, power_w=1))
    node.sample(npu(power_w=2), source="ascend").sample(port(0, symbol_error_total=3), source="rdma")
    function = Function("0000:18:00.0", Kind.GPU, "10de:2330", "nvidia", values={"aer_corrected_total": 4})
    text = page(node.sample(source="pci", functions=[function]))
    assert series(text, POWER, "kind") == [("gpu", 1), ("npu", 2)]
    assert series(text, "railwatch_nic_symbol_error_total", "device") == [("mlx5_0", 3)]
    assert series(text, "railwatch_nic_up") == [(1,)]
    assert series(text, "railwatch_pcie_aer_corrected_total", "device") == [("gpu0", 4)]
    labels = ("gpu", "device", "pci_bus_id", "modelName", "Hostname", "hostname")
    assert series(text, "DCGM_FI_DEV_POWER_USAGE", *labels) == [
        ("0", "nvidia0", "00000000:18:00.0", "H100", "node1", "node1", 1)
    ]
    assert "aer_corrected" not in page(node.wait(6))


def test_what_is_unknown_or_stale_has_no_series():
    lost = gpu(2, power_w=5)
    lost.trouble = Trouble(TroubleKind.UNREADABLE, "NVML: unknown error")
    node = Watched().sample(gpu(0, power_w=300), gpu(1), lost)
    assert series(page(node), POWER, "device") == [("gpu0", 300)]
    text = page(Watched().sample(gpu(0, power_w=300)).wait(6))
    assert series(text, "railwatch_agent_health", "health") == [("unknown", 1)]
    assert not any(name in text for name in ("railwatch_accelerator_", "DCGM_", "railwatch_agent_drain"))


def test_a_fault_and_the_last_xid_are_served():
    node = Watched().sample(gpu(0), gpu(1))
    assert "XID" not in page(node)
    text = page(node.log(xid(13), xid(79)))
    assert ("gpu0", "xid-79", "false", 1) in series(text, "railwatch_agent_fault", "device", "code", "acked")
    assert series(text, "railwatch_agent_drain") == [(1,)]
    assert series(text, "DCGM_FI_DEV_XID_ERRORS", "gpu", "err_code") == [("0", "79", 79)]


def test_two_jobs_on_one_gpu_count_it_once():
    text = page(Watched().sample(used_by(1001, 1001, 1002, 0)), {1: "7", 2: "7", 3: "8"})
    assert series(text, POWER, "job_id", "user") == [("7,8", "u1001,u1002", 300)]
    assert series(text, "DCGM_FI_DEV_POWER_USAGE", "hpc_job") == [("7,8", 300)]
    assert series(text, SHARE, "job_id", "user") == [("7", "u1001", 0.5), ("8", "u1002", 0.5)]
    assert series(text, "railwatch_job_memory_used_bytes", "job_id") == [("7", 200), ("8", 100)]
    assert series(text, "railwatch_accelerator_ecc_corrected_total", "job_id") == [("", 2)]


def test_a_registered_job_is_listed_once_and_only_if_it_counts():
    node = Watched().sample(used_by())
    register(node, "idle-claim", 1002, 1002)
    assert series(page(node), SHARE) == []
    register(node, "run-1", 0, 1001)
    assert series(page(node), SHARE, "job_id", "user") == [("run-1", "u1001", 1)]
    node.sample(used_by(1001))
    assert series(page(node), SHARE, "job_id", "user") == [("run-1", "u1001", 1)]
    assert series(page(node, {1: "7"}), SHARE, "job_id", "user") == [("7", "u1001", 1)]


def test_a_job_that_root_registered_is_not_roots():
    node = Watched().sample(used_by())
    register(node, "run-1", 0, 0)
    assert series(page(node), SHARE, "job_id", "user") == [("run-1", "", 1)]
    # Root's service, and a process that has just ended, beside the job's own.
    node.sample(used_by(1001, 0, None))
    assert series(page(node), SHARE, "job_id", "user") == [("run-1", "u1001", 1)]


@pytest.mark.parametrize(
    ("cgroups", "job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_42/step_0/user/task_0\n", "42"),
        ("0::/system.slice/node1_slurmstepd.scope/job_42/step_batch/user/task_0\n", "42"),
        ("5:pids:/system.slice/slurmd.service\n4:freezer:/slurm/uid_1001/job_42/step_0\n", "42"),
        ("0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0\n", "s5K1KKYAYG5D00"),
        ("4:cpu,cpuacct:/slurm_node1/uid_1001/job_42\n", "42"),
        ("0::/user.slice/user-1001.slice/user@1001.service/system.slice/slurmstepd.scope/job_42\n", ""),
        ("0::/system.slice/slurmstepd.scope/system\n", ""),
        ("0::/hpc.slice/slurmstepd.scope/job_42/step_0/user/task_0\n", "42"),
        ("0::/user.slice/user-1001.slice/slurmstepd.scope/job_42\n", ""),
    ],
)
def test_a_process_is_in_the_slurm_job_of_its_cgroup(cgroups, job):
    assert slurm_job(cgroups) == job


def test_every_simulated_series_is_marked():
    lines = page(Watched().sample(used_by(1001)), simulated=True).splitlines()
    assert {'simulated="true"' in line for line in lines if not line.startswith("#")} == {True}


def test_text_stays_text_and_makes_no_series_twice():
    points = ('/a"} 1\nb\\', "/\udcff", "/\udcfe")
    mounts = [Mount(point, "ext4", state=MountState.ANSWERS, bytes_percent=25) for point in points]
    table = scrape.SeriesTable(simulated=False)
    node = Watched(["mounts"]).sample()
    taken = scrape.take("node1", False, node.watch, node.now)
    own_names.add(table, taken._replace(view=taken.view._replace(mounts=mounts)), {})
    found = series(table.text().decode(), "railwatch_mount_space_used_ratio", "mountpoint")
    assert found == [('/a"} 1 b\\', 0.25), ("/?", 0.25)]


def test_a_hung_directory_service_leaves_the_users_number(monkeypatch):
    assert users.UserNames().of(os.getuid()) == pwd.getpwuid(os.getuid()).pw_name
    answers = threading.Event()
    asked = []

    def look_up(uid):
        asked.append(uid)
        answers.wait(30)
        return types.SimpleNamespace(pw_name="late")

    monkeypatch.setattr(pwd, "getpwuid", look_up)
    names = users.UserNames()
    assert (names.of(1001), names.of(1002), asked) == ("1001", "1002", [1001])
    answers.set()


def hello(_, start_response):
    start_response("200 OK", [])
    return [b"hello"]


async def test_the_server_outlasts_silent_clients_and_names_a_port_in_use():
    address = f"127.0.0.1:{free_port()}"
    with metrics_server.serving("agent.metrics", address, 0, TlsConfig(), hello):
        with socket.create_connection(("127.0.0.1", int(address.partition(":")[2]))):
            for _ in range(metrics_server.MAX_CLIENTS + 1):
                assert await asyncio.to_thread(fetch, f"http://{address}/metrics") == "hello"
        with pytest.raises(RailwatchError, match=r"agent\.metrics: cannot listen"):
            metrics_server.serving("agent.metrics", address, 0, TlsConfig(), hello).__enter__()


def test_nothing_is_served_beyond_loopback_without_tls(monkeypatch):
    monkeypatch.setattr(metrics_server, "is_local_host", lambda _: False)
    with pytest.raises(RailwatchError, match=r"agent\.metrics: set tls\.cert"):
        metrics_server.serving("agent.metrics", "127.0.0.1:0", 0, TlsConfig(), hello).__enter__()


def test_an_agent_imports_nothing_of_metrics_until_they_are_on():
    script = "import sys, railwatch_agent.agent, railwatch_agent.machine; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "railwatch_agent.sampler" in modules
    assert not modules & {"prometheus_client", "http.server", "railwatch_agent.metrics"}
    assert not modules & {"lightkube", "railwatch_agent.collectors.pods"}
