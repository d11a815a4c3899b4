"""From a node's counters to `job-stalled` and `job-idle`."""

import dataclasses
import os
import subprocess

import pytest

from railwatch.faults.ledger import Ledger
from railwatch.faults.model import Health
from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.fleet.node import Contact, Node
from railwatch.incidents.stalls import JobWatch, WatchedJob
from railwatch.node import job_progress
from railwatch.node.job_progress import JobProcess, ProcessScan, ProgressWatch
from railwatch.node.view import DeviceView
from railwatch.readings import Device, Kind, Process
from railwatch.v1 import node_pb2 as pb
from railwatch_agent.collectors.job_processes import JobProcesses
from tests.support.nodes import gpu, port

# What a node does in each second.
HUNG = {
    "rdma": 2e3,
    "ethernet": 5e4,
    "disk": 1e4,
    "busy": 100,
    "memory_busy": 0,
    "faults": 0,
    "loader_cpu": 0,
}
HUNG |= {"state": "R", "stale": (), "power_swing_w": 0}
TRAINING = HUNG | {"rdma": 1e10, "memory_busy": 40, "faults": 1000, "power_swing_w": 200}


class Machine:
    """Two ranks, whose threads always spin, and a loader."""

    def __init__(self, name):
        self.name = name
        self.watch = ProgressWatch()
        self.now_s = 0
        self.totals = dict.fromkeys(("rdma", "ethernet", "disk", "faults", "loader_cpu"), 0)

    def run(self, seconds, does):
        for _ in range(seconds // 10):
            self.now_s += 10
            self.totals = {name: total + 10 * does[name] for name, total in self.totals.items()}
            readings = {
                "utilisation_percent": does["busy"],
                "power_w": 150 + self.now_s % 20 * does["power_swing_w"] / 10,
            }
            if does["memory_busy"] is not None:
                readings["memory_busy_percent"] = does["memory_busy"]
            devices = [gpu(index, **readings) for index in range(3)]
            for index in range(2):
                devices[index].processes = [Process(10 + index, "python", 1)]
            devices[2].values |= {"utilisation_percent": 0, "memory_busy_percent": 0}
            devices += [port(0, tx_bytes_total=self.totals["rdma"])]
            devices += [
                Device("eth0", "eth0", Kind.ETHERNET, values={"tx_bytes_total": self.totals["ethernet"]})
            ]
            views = [
                DeviceView(each, Health.HEALTHY, "", None, each.kind in does["stale"]) for each in devices
            ]
            processes = [
                JobProcess(10, 1, "python", does.get("first_state", "R"), self.now_s, self.totals["faults"]),
                JobProcess(11, 1, "python", does["state"], self.now_s, 0),
                JobProcess(12, 10, "loader", does.get("loader_state", "S"), self.totals["loader_cpu"], 0),
            ]
            self.watch.sampled(views, self.now_s)
            self.watch.scanned(ProcessScan({"7": processes}, self.totals["disk"]), views, self.now_s)
        return self

    def node(self, jobs=("7",)):
        status = pb.Status(devices=[pb.DeviceBrief(id=f"gpu{n}", kind=pb.DEVICE_KIND_GPU) for n in range(3)])
        job_progress.add_to(status, self.watch, self.now_s)
        return Node(self.name, Contact.LIVE, status, annotations=Annotations(tuple(map(ScheduledJob, jobs))))


def faults_of(*nodes, ledger=None, allocated=0):
    ledger = ledger or Ledger()
    names = [node.name for node in nodes]
    jobs = {"7": WatchedJob(names, 86400)} if nodes else {}
    JobWatch(ledger, 300, False).evaluate(
        jobs, {n.name: n for n in nodes}, dict.fromkeys(names, allocated), 0
    )
    return ledger.faults


def after(does, seconds=360, name="n2", before=TRAINING):
    return Machine(name).run(60, before).run(seconds, does).node()


@pytest.mark.parametrize("reading", [{}, {"busy": 0}, {"memory_busy": None}])
def test_a_hang_is_a_stall_whatever_the_utilization_says(reading):
    training = TRAINING | {"memory_busy": reading.get("memory_busy", 40)}
    nodes = (
        after(HUNG | reading, name="n1", before=training),
        after(HUNG | reading | {"state": "D"}, before=training),
    )
    (fault,) = faults_of(*nodes)
    assert (fault.code, fault.device, fault.drains) == ("job-stalled", "job-7", False)
    assert fault.summary == "The job has been stalled for 6 min, and has lost 0.4 GPU-hours on 4 GPUs"
    assert fault.evidence[0].endswith("n2/gpu1: process 11 (python) is in uninterruptible sleep")
    assert faults_of(after(HUNG, 240, "n1"), after(HUNG, 240)) == []


@pytest.mark.parametrize(
    "sign",
    [
        {"rdma": 5e6},
        {"ethernet": 5e7},
        {"disk": 2e8},
        {"memory_busy": 30},
        {"faults": 5000},
        {"loader_cpu": 1},
        {"stale": (Kind.GPU,)},
        {"stale": (Kind.RDMA,)},
        {"memory_busy": None, "power_swing_w": 100},
    ],
)
def test_any_sign_of_life_on_any_node_is_no_stall(sign):
    assert faults_of(after(HUNG, name="n1"), after(HUNG | sign)) == []


def test_a_busy_accelerator_whose_work_cannot_be_seen_is_at_work_if_it_never_had_traffic():
    steady = HUNG | {"memory_busy": None}
    assert faults_of(after(steady, name="n1", before=steady), after(steady, before=steady)) == []


def test_on_one_node_workers_that_wait_for_input_are_not_stalled():
    alone = TRAINING | {"rdma": 0}
    assert faults_of(after(HUNG | {"busy": 0}, before=alone)) == []
    assert [fault.code for fault in faults_of(after(HUNG, before=alone))] == ["job-stalled"]


def test_a_suspended_job_is_not_stalled_but_one_with_a_stopped_rank_is():
    suspended = HUNG | {"state": "T", "first_state": "T", "loader_state": "T"}
    assert faults_of(after(suspended)) == []
    assert faults_of(after(suspended | {"state": "R"}))


def test_progress_is_not_reported_from_a_scan_that_has_hung():
    machine = Machine("n1").run(60, TRAINING).run(360, HUNG)
    assert faults_of(machine.node())
    machine.now_s += 200
    assert faults_of(machine.node()) == []


def test_a_stall_outlasts_silence_and_restarts_and_ends_with_progress_or_the_job():
    ledger = Ledger()
    first = after(HUNG, name="n1")
    assert faults_of(first, dataclasses.replace(after(HUNG), contact=Contact.SILENT)) == []
    assert faults_of(first, after(HUNG), ledger=ledger)
    assert faults_of(first, Node("n2"), ledger=ledger)
    assert faults_of(first, Machine("n2").run(30, HUNG).node(), ledger=ledger)
    assert faults_of(first, after(TRAINING), ledger=ledger) == []
    assert faults_of(first, after(HUNG), ledger=ledger)
    assert faults_of(ledger=ledger) == []


def test_idle_accelerators_count_only_if_the_job_holds_them():
    machine = Machine("n1").run(3600, TRAINING)
    assert faults_of(machine.node(), allocated=2) == []
    assert faults_of(machine.node(jobs="78"), allocated=3) == []
    (fault,) = faults_of(machine.node(), allocated=3)
    assert (fault.code, fault.severity) == ("job-idle", "info")
    assert fault.summary == "The job has left 1 GPU idle for 60 min, which is 1.0 GPU-hours"
    preprocessing = Machine("n1").run(1900, HUNG | {"busy": 0, "loader_cpu": 1})
    assert "2 GPUs idle" in faults_of(preprocessing.node())[0].summary


def test_a_jobs_processes_are_found_by_cgroup_or_below_roots_step_daemon(tmp_path):
    def add(pid, parent, name, uid=1000, title="", cgroup="0::/\n", state="S"):
        folder = tmp_path / f"proc/{pid}"
        folder.mkdir(parents=True)
        (folder / "stat").write_text(
            f"{pid} ({name}) {state} {parent} 1 1 0 -1 0 5 1 2 0 300 100 0 0 20 0 1\n"
        )
        (folder / "status").write_text(f"Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n")
        (folder / "cmdline").write_text(title)
        (folder / "cgroup").write_text(cgroup)

    add(1, 0, "systemd", 0)
    add(20, 1, "slurmstepd", 0, "slurmstepd: [7.0]")
    add(21, 20, "torchrun")
    add(22, 21, "a) R 1 (b", state="T")
    add(23, 21, "ended", state="Z")
    add(30, 1, "slurmstepd", title="slurmstepd: [7.0]")
    add(31, 30, "forged")
    add(40, 1, "daemon", cgroup="0::/system.slice/slurmstepd.scope/job_8/step_0/user/task_0\n")
    add(50, 1, "python")
    jobs = JobProcesses(tmp_path).scan({50: "mine"}).jobs
    assert {job: sorted(each.pid for each in own) for job, own in jobs.items()} == {
        "7": [21, 22],
        "8": [40],
        "mine": [50],
    }
    assert JobProcess(22, 21, "a) R 1 (b", "T", 400 / os.sysconf("SC_CLK_TCK"), 8) in jobs["7"]


def test_a_real_process_is_read(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        (process,) = JobProcesses(tmp_path.parents[-1]).scan({cat.pid: "mine"}).jobs["mine"]
    assert (process.pid, process.parent, process.name) == (cat.pid, os.getpid(), "cat")
