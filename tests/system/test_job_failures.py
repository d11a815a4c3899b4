"""`job why` on real torchrun jobs on Gloo, alone and under real Slurm with TLS."""

import contextlib
import json
import os
import socket
import subprocess
import threading

import psutil
import pytest

from tests.support import needs
from tests.support.cluster import free_port
from tests.support.hosts import HUB, NODES, as_in_the_unit
from tests.support.roots import xid
from tests.support.slurm import Slurm
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(600)]
JOB = needs.REPOSITORY / "tests/support/planted_job.py"
STALL_S = 8


@pytest.mark.waits
@pytest.mark.parametrize(
    ("failure", "culprit", "wanted"),
    [
        ("loader", 2, "application"),
        ("stopped", 1, "unknown"),
        ("killed", 3, "memory"),
        ("raises", 2, "application"),
        ("skipped", 2, "application"),
        ("wrong-op", 1, "application"),
        ("sub-group", 3, "application"),
        ("healthy", None, "none"),
    ],
)
def test_a_planted_failure_names_its_rank(cluster, failure, culprit, wanted):
    folder = cluster.folder / "job"
    folder.mkdir()
    torchrun = needs.torch_python().with_name("torchrun")
    options = ("--nproc-per-node=4", "--master-addr=127.0.0.1", f"--master-port={free_port()}")
    with (folder / "job.out").open("w") as log:
        subprocess.run(
            [torchrun, *options, JOB, failure, str(culprit or 0), folder],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PLANTED_TIMEOUT_S": "12"},
            stdout=log,
            stderr=log,
        )
    ranks = [] if culprit is None else [culprit]
    status, answer = cluster.json("job", "why", folder)
    assert (answer["verdict"]["class"], answer["verdict"]["ranks"]) == (wanted, ranks), answer
    assert status == {"none": 0, "unknown": 2}.get(wanted, 1)
    # With no dumps it may not know, but it never names a victim.
    assert cluster.json("job", "why", folder / "job.out")[1]["verdict"]["ranks"] in (ranks, [])


@contextlib.contextmanager
def repeating(step):
    stop = threading.Event()

    def run():
        while not stop.wait(0.2):
            step()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def show_processes(cluster, hosts):
    """These nodes share one /proc. Each agent's root gets the real entries of its own namespace."""
    nodes = {os.stat(f"/run/netns/{hosts.netns(node)}").st_ino: node for node in NODES}
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if node := nodes.get(os.stat(f"/proc/{pid}/ns/net").st_ino):
                (cluster.root(node).path / f"proc/{pid}").symlink_to(f"/proc/{pid}")


@contextlib.contextmanager
def stacks_socket(cluster, path):
    """As systemd does for railwatch-stacks.socket. tests/vm has the real units."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(0.1)

        def answer():
            with contextlib.suppress(TimeoutError), listener.accept()[0] as connection:
                subprocess.run([cluster.bin / "railwatch-stacks"], stdin=connection, stdout=connection)

        with repeating(answer):
            yield


@pytest.fixture
def slurm(cluster, hosts):
    hosts.start_broker("--slurm")
    for node in NODES:
        script = hosts.site / "nodes" / node / "epilog.sh"
        text = script.read_text().replace("/opt/railwatch/bin", str(cluster.bin))
        script.write_text(text.replace("/etc/railwatch/agent", str(script.parent)))
    epilog = cluster.folder / "epilog.sh"
    epilog.write_text(f"#!/bin/sh\nexec {hosts.site}/nodes/$SLURMD_NODENAME/epilog.sh\n")
    epilog.chmod(0o755)
    settings = [f"Epilog={epilog}", "KillWait=2", "SchedulerParameters=batch_sched_delay=0"]
    slurm = Slurm(cluster, NODES, HUB, lambda words: hosts.inside("hub", *words), settings)
    for node in NODES:
        words = hosts.inside(node, needs.program("slurmd"), "-D", "-N", node)
        cluster.spawn(f"slurmd-{node}", *words, environment=slurm.environment)
    hosts.start_agents(
        f'sample_interval_s = 0.2\nstacks_socket = "{cluster.folder}/stacks"', as_in_the_unit()
    )
    hosts.configure("monitor", "slurm", f'conf = "{slurm.conf}"\npoll_s = 1')
    config = hosts.configure("monitor", "monitor", f"job_stall_s = {STALL_S}")
    monitor = (cluster.bin / "railwatch-monitor", "--config", config, "--state-dir", "monitor")
    cluster.spawn("monitor", *hosts.inside("hub", *monitor))
    until(lambda: {state for state, _ in slurm.nodes().values()} == {"idle"}, 60, "slurmd's start")
    until(lambda: "Slurm answers" in cluster.log("monitor"), 60, "the monitor's start")
    with repeating(lambda: show_processes(cluster, hosts)):
        yield slurm
    slurm.run("scancel", "--user=root")
    until(lambda: not slurm.run("squeue", "-h"), 90, "the jobs' end")


def submit(cluster, slurm, nodes, failure, culprit, pause_s=0):
    """Two ranks on each of two nodes."""
    folder = cluster.folder / failure
    folder.mkdir()
    torchrun = needs.torch_python().with_name("torchrun")
    options = f"--nnodes=2 --nproc-per-node=2 --node-rank=$SLURM_NODEID --master-addr={NODES[nodes[0]]}"
    environment = f"GLOO_SOCKET_IFNAME=eth0 PLANTED_TIMEOUT_S=400 PLANTED_PAUSE_S={pause_s}"
    command = f"{torchrun} {options} {JOB} {failure} {culprit} {folder}"
    script = f"{environment} /usr/bin/srun /bin/sh -c 'exec {command}'"
    words = ("--parsable", "-N2", "-w", ",".join(nodes), "-o", f"{folder}/%x-%j.out", "-J", failure)
    return slurm.run("sbatch", *words, f"--wrap={script}").strip(), folder


def test_a_hang_is_noticed_while_it_lasts_and_a_checkpoint_is_not_one(cluster, hosts, slurm):
    def stalls():
        return [each for each in hosts.railwatch("history")[1]["faults"] if each["code"] == "job-stalled"]

    hung, _ = submit(cluster, slurm, ["h1", "h2"], "stopped", 3)
    paused, folder = submit(cluster, slurm, ["h3", "h4"], "checkpoint", 0, pause_s=4 * STALL_S)
    (stall,) = until(stalls, 200, "the stall")
    assert stall["device"] == f"job-{hung}"
    (stopped,) = [
        each.pid
        # Asked for in this way, a process that ends meanwhile is left out.
        for each in psutil.process_iter(["cmdline", "status"])
        if each.info["status"] == "stopped" and str(cluster.folder) in " ".join(each.info["cmdline"] or ())
    ]
    assert f"h2: process {stopped} " in stall["evidence"][0] and "is stopped" in stall["evidence"][0]
    verdict = hosts.railwatch("job", "why", hung)[1]["verdict"]
    assert (verdict["class"], verdict["node"]) == ("unknown", "h2") and f"{stopped} is stopped" in verdict[
        "summary"
    ]

    assert "stacks are off" in hosts.command("job", "stacks", hung).stdout
    with stacks_socket(cluster, cluster.folder / "stacks"):
        status, stacks = hosts.railwatch("job", "stacks", hung)
        refused = hosts.railwatch("job", "stacks", hung, role="viewer")[1]
    assert status == 0
    odd = stacks["groups"][0]
    assert odd["processes"] == [{"node": "h2", "pid": stopped, "device": None, "state": "stopped"}]
    assert odd["frames"][0]["function"] == "misbehave" and set(odd["frames"][0]) == {
        "function",
        "file",
        "line",
    }
    assert [
        len(each["processes"]) for each in stacks["groups"] if each["frames"][0]["function"] == "all_reduce"
    ] == [3]
    assert refused["groups"] == [] and "operator's certificate" in refused["problems"]["h1"]

    until(
        lambda: hosts.railwatch("job", "why", paused)[1]["state"] == "completed", 200, "the other job's end"
    )
    assert (folder / "checkpoint.pt").exists()
    assert hosts.railwatch("job", "why", paused)[1]["verdict"]["class"] == "none"
    assert [each["device"] for each in stalls()] == [f"job-{hung}"]
    assert slurm.drained() == {} and hung in slurm.run("squeue", "-h", "-t", "R", "-o", "%A").split()

    os.kill(stopped, 18)
    until(lambda: hosts.railwatch("job", "why", hung)[1]["state"] == "completed", 100, "the job's recovery")
    until(lambda: stalls()[0]["cleared"], 60, "the stall's end")


def test_an_ended_job_is_blamed_on_its_gpu_and_the_epilog_says_so(cluster, hosts, slurm):
    trigger = cluster.folder / "fail"
    script = f"echo step 1; until [ -e {trigger} ]; do /bin/sleep 0.2; done; "
    failing = script + "echo 'RuntimeError: CUDA error: unspecified launch failure' >&2; exit 1"
    job = slurm.run(
        "sbatch", "--parsable", "-N2", "-w", "h1,h2", "-o", "%x-%j.log", f"--wrap={failing}"
    ).strip()
    raising = script + "echo 'KeyError: secret' >&2; exit 1"
    other = slurm.run("sbatch", "--parsable", "-N2", "-w", "h3,h4", f"--wrap={raising}").strip()
    until(lambda: len(hosts.railwatch("job", "list")[1]["jobs"]) == 2, 60, "the jobs")
    until(lambda: not hosts.railwatch("job", "why", other)[1]["unwatched"], 60, "the record of their nodes")
    cluster.root("h2").log(xid(79))
    until(lambda: hosts.railwatch("history", "h2")[1]["faults"], 60, "the Xid")
    trigger.touch()
    until(lambda: hosts.railwatch("job", "why", job)[1]["state"] == "failed", 90, "the job's end")

    status, answer = hosts.railwatch("job", "why", job, role="viewer")
    verdict = answer["verdict"]
    assert (status, verdict["class"], verdict["node"], verdict["device"]) == (
        1,
        "hardware",
        "h2",
        "0000:18:00.0",
    )
    assert answer["files"]["logs"] == 1 and "unspecified launch failure" in " ".join(verdict["evidence"])
    assert "HARDWARE  h2/0000:18:00.0: " in (slurm.conf.parent / f"wrap-{job}.log").read_text()

    until(lambda: hosts.railwatch("job", "why", other)[1]["state"] == "failed", 90, "the other job's end")
    output = slurm.conf.parent / f"slurm-{other}.out"
    assert output.read_text().count("APPLICATION  The program raised KeyError") == 1
    # The epilog's record stands in for a file that the caller cannot read, and has none of its text.
    output.unlink()
    answer = hosts.railwatch("job", "why", other)[1]
    assert answer["verdict"]["class"] == "application" and "secret" not in json.dumps(answer)
    assert "no hardware fault was seen on its 2 nodes while it ran" in answer["verdict"]["evidence"]
    assert "only about its own jobs" in hosts.command("job", "why", other, role="nodes/h1", host="h1").stderr
    assert slurm.drained() == {}
