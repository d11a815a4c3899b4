"""Verdicts from pods' logs. The stand-in for kubectl prints the files that a test has written."""

import json
import time

import pytest
from typer.testing import CliRunner

from railwatch.config import Config
from railwatch.jobs.diagnosis import file_verdict, hardware, job_files
from railwatch.schedulers import kubectl_logs
from railwatch.wire.pod_logs import entry, read_entry
from railwatch_tui.cli.main import app
from railwatch_tui.commands import job_verdict, job_why
from tests.jobs.test_hardware_join import facts
from tests.jobs.test_job_logs import CLOSED, ECC, MANY_STEPS, STEPS, exited, raised, timeout

KUBECTL = """#!/bin/sh
case "$*" in
    get*) file=$3.json ;;
    *--previous) file=$2.previous ;;
    *) file=$2.${4#*=} ;;
esac
if [ -e "$PODS/$file.hangs" ]; then exec /bin/sleep 60; fi
if [ -e "$PODS/$file.refused" ]; then echo "Error from server (Forbidden)" >&2; exit 1; fi
if [ -e "$PODS/$file" ]; then exec /bin/cat "$PODS/$file"; fi
"""
FAILED = {"terminated": {"exitCode": 1}}
OOM_KILLED = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}


class Job:
    """Its pod llama-N is on the node nN."""

    def __init__(self, folder):
        self.folder = folder
        self.outputs = []

    def pod(self, number, log="", state=FAILED, last=None, gpus="1", uid="u1", hostname="", **status):
        name = f"llama-{number}"
        self.outputs.append(entry("a", name, f"n{number}", "u1"))
        containers = [{"resources": {"limits": {"nvidia.com/gpu": gpus}}}]
        statuses = [{"name": "main", "state": state, "lastState": last or {}}]
        document = {
            "metadata": {"name": name, "namespace": "a", "uid": uid, "labels": {"ray.io/cluster": "llama"}},
            "spec": {"nodeName": f"n{number}", "hostname": hostname, "containers": containers},
            "status": {"phase": "Failed", "containerStatuses": statuses} | status,
        }
        (self.folder / f"{name}.json").write_text(json.dumps(document))
        return self.log(f"{name}.main", log)

    def log(self, file, text):
        lines = text.splitlines(keepends=True)
        (self.folder / file).write_text("".join(f"2027-01-15T07:59:30.123456789Z {line}" for line in lines))
        return self

    def why(self, *named, state="failed"):
        known = facts(state=state)
        known.job.outputs = self.outputs
        self.files, self.read = job_why._read(Config(), known, named)
        self.verdict = hardware.verdict_of(known, self.files)
        return self.verdict.failure_class, self.verdict.ranks, self.verdict.place


@pytest.fixture
def job(tmp_path, monkeypatch):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PODS", str(tmp_path))
    return Job(tmp_path)


def test_an_entry_is_never_a_path_or_an_option():
    assert read_entry(entry("a", "llama-0", "n1.lab", "0f-4c")) == ("a", "llama-0", "n1.lab", "0f-4c")
    assert read_entry("/home/u1/1.out") is None and read_entry(entry("a", "--server=x", "n1", "u")) is None


def test_a_verdict_names_the_pods_node_and_not_the_containers_gpu(job):
    nccl = "[rank1]: worker-1:7:7 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.1<0>\n"
    job.pod(1, STEPS + raised(0, CLOSED)).pod(2, nccl + STEPS + raised(1, ECC), hostname="worker-1")
    assert job.why() == ("hardware", [1], "n2")
    assert job.verdict.evidence[0].startswith("a/llama-2/main:9: ")
    assert (job.read.logs, job.read.problems, job.files.error_unix_s) == (2, [], 1_799_999_970)


def test_a_line_with_no_host_is_its_pods_unless_one_pod_has_gathered_all_output(job):
    job.pod(1, raised(5, ECC)).pod(2, "sshd is listening\n")
    assert job.why() == ("hardware", [5], "")
    job.log("llama-2.main", STEPS)
    assert job.why() == ("hardware", [5], "n1")
    job.pod(3, STEPS).pod(1, raised(5, ECC), gpus="0")
    assert job.why() == ("hardware", [5], "")


def test_a_restarted_container_is_judged_by_its_previous_run_until_it_makes_progress(job):
    job.pod(1, "starting\n", {"running": {}}, FAILED, phase="Running").log("llama-1.previous", raised(0, ECC))
    assert job.why(state="running") == ("hardware", [0], "n1")
    job.log("llama-1.main", MANY_STEPS)
    assert job.why(state="running") == ("none", [], "")
    # Once it has ended again, the kubelet removes the run before.
    (job.folder / "llama-1.previous.refused").touch()
    job.outputs.clear()
    job.pod(1, raised(0, ECC), FAILED, FAILED).why()
    assert job.read.problems == []


def test_an_init_container_counts_only_if_it_failed(job):
    for code, wanted in ((0, "unknown"), (1, "hardware")):
        init = {"name": "init", "state": {"terminated": {"exitCode": code}}}
        job.outputs.clear()
        job.pod(1, STEPS, initContainerStatuses=[init]).log("llama-1.init", raised(0, ECC))
        assert job.why()[0] == wanted


def test_pods_that_cannot_be_read_are_named_and_the_rest_are_read(job):
    job.pod(1).pod(2, raised(1, ECC), uid="u2").pod(3).pod(4).pod(5).pod(6, raised(0, "KeyError: 1"))
    (job.folder / "llama-1.json").unlink()
    (job.folder / "llama-3.main.refused").touch()
    (job.folder / "llama-4.json").write_text("<html>")
    (job.folder / "llama-5.main").write_text("unable to retrieve container logs for containerd://0f")
    assert job.why()[:2] == ("application", [0])
    wanted = ("is gone", "has replaced it", "(Forbidden)", "cannot be read", "no longer has")
    for number, (problem, words) in enumerate(zip(job.read.problems, wanted, strict=True), 1):
        assert problem.startswith(f"pod a/llama-{number}: ") and words in problem
    (job.folder / "kubectl").unlink()
    assert job.why() == ("unknown", [], "")
    assert job.read.problems == ["pod a/llama-1, a/llama-2, a/llama-3 and 3 more: kubectl is not in PATH"]


def test_a_kubectl_that_hangs_is_killed(job):
    job.pod(1)
    (job.folder / "llama-1.json.hangs").touch()
    started_s = time.monotonic()
    (pod,) = kubectl_logs.read([read_entry(job.outputs[0])], [], limit_s=0.2)
    assert "time" in pod.problems[0] and time.monotonic() - started_s < 20


def test_a_rank_is_not_blamed_for_a_log_that_was_not_read(job, monkeypatch):
    for rank in (0, 1, 3):
        job.pod(rank + 1, timeout(rank) + exited(rank, 0, -6, f"llama-{rank + 1}"))
    job.pod(3, "[rank2]: Traceback (most recent call last):\n", {"running": {}})
    assert job.why() == ("unknown", [2], "n3")
    (job.folder / "llama-3.main.refused").touch()
    assert job.why() == ("unknown", [], "")
    monkeypatch.setattr(kubectl_logs, "MAX_PODS", 3)
    assert job.why() == ("unknown", [], "") and "only 3 of 4" in job.read.problems[0]


def test_nor_is_rank_0_when_the_others_wait_for_its_id(job):
    job.pod(1, STEPS)
    for rank in (1, 2):
        asking = f"[{rank}] is setting up NCCL communicator and retrieving ncclUniqueId from [0]"
        job.pod(rank + 1, raised(rank, f"RuntimeError: {asking} via c10d by key '0': Socket Timeout"))
    assert job.why()[1] == [0]
    (job.folder / "llama-1.main.refused").touch()
    assert job.why()[1] == []


@pytest.mark.parametrize(
    ("status", "state", "wanted", "step"),
    [
        ({"state": OOM_KILLED}, "out_of_memory", ("memory", [], "n2"), "memory limit"),
        ({"state": {}, "last": OOM_KILLED, "phase": "Running"}, "running", ("memory", [], "n2"), "limit"),
        ({"reason": "Evicted"}, "failed", ("scheduler", [], ""), "kubectl describe"),
        ({"reason": "DeadlineExceeded"}, "timeout", ("scheduler", [], ""), "activeDeadlineSeconds"),
    ],
)
def test_a_pods_status_says_what_its_log_cannot(job, status, state, wanted, step):
    job.pod(2, **status)
    if state != "timeout":
        job.pod(1, raised(0, CLOSED))
    assert job.why(state=state) == wanted and step in job.verdict.next_step


@pytest.mark.parametrize(
    ("state", "log", "wanted"),
    [
        ("preempted", raised(0, CLOSED), "scheduler"),
        ("preempted", raised(0, ECC), "hardware"),
        ("cancelled", STEPS, "scheduler"),
        ("cancelled", raised(0, "KeyError: 1"), "application"),
        ("cancelled", timeout(0), "unknown"),
    ],
)
def test_what_the_other_pods_print_does_not_hide_that_one_was_deleted(job, state, log, wanted):
    job.pod(1).pod(2, log)
    (job.folder / "llama-1.json").unlink()
    assert job.why(state=state)[0] == wanted


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_a_file_from_kubectl_logs_prefix_is_a_log_for_each_container(job, is_interleaved):
    logs = {2: raised(1, ECC) + exited(1, 0, host="llama-2"), 1: STEPS * 150 + raised(0, CLOSED)}
    lines = [
        (n, f"[pod/llama-{k}/main] {line}\n") for k in logs for n, line in enumerate(logs[k].splitlines())
    ]
    path = job.folder / "saved.log"
    path.write_text("".join(line for _, line in (sorted(lines) if is_interleaved else lines)))
    verdict = file_verdict.verdict_of(job_files.read([path]))
    assert (verdict.failure_class, verdict.ranks, verdict.node) == ("hardware", [1], "llama-2")
    assert verdict.evidence[0].startswith(f"{path}:{6 if is_interleaved else 3}: ")
    assert job.pod(1).pod(2).why(path) == ("hardware", [1], "n2")
    # A pod of that name has also run on another node.
    job.outputs.append(entry("a", "llama-2", "n9", "u0"))
    assert job.why(path) == ("hardware", [1], "")


def test_a_namespace_and_a_name_are_an_id_unless_they_are_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs/llama").mkdir(parents=True)
    monkeypatch.setattr(job_why, "why", lambda *_: 10)
    monkeypatch.setattr(job_verdict, "from_files", lambda *_: 20)
    wanted = {"a/llama": 10, "a.log-parser": 10, "logs/llama": 20, "logs/x.out": 20, "./a/b": 20, "-": 20}
    assert {each: CliRunner().invoke(app, ["job", "why", each]).exit_code for each in wanted} == wanted
