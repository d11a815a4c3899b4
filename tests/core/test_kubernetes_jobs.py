"""Pods become jobs, and nodes get their states, with no API server."""

import subprocess

import msgspec
import pytest

from railwatch.config import KubernetesConfig
from railwatch.schedulers import drain_acts, drains
from railwatch.schedulers.base import RESERVED_S
from railwatch.schedulers.kubernetes import placeholders
from railwatch.schedulers.kubernetes.nodes import NodeStore, Usage, state_of
from railwatch.schedulers.kubernetes.objects import REASON_ANNOTATION, TAINT, NodeObject, PodObject
from railwatch.schedulers.kubernetes.pod_store import PodStore
from railwatch.util.names import is_name, namespaced_id
from railwatch.wire import pod_logs
from railwatch.wire.faults import timestamp
from tests.support import kubernetes_objects as objects
from tests.support.kubernetes_objects import JOB_LABEL
from tests.support.scheduling import xid_fault

NODES = {"n1", "n2", "n3"}
LLAMA = {JOB_LABEL: "llama"}
START_S = 1e9


class Pods:
    def __init__(self):
        self.now_s = START_S
        self.store = PodStore(KubernetesConfig(), lambda: self.now_s)
        self.documents = {}

    def object(self, name):
        return msgspec.convert(self.documents[name], PodObject)

    def start(self, name, node, labels=LLAMA, annotations=None, **fields):
        self.documents[name] = pod = objects.pod(name, node, labels=labels, **fields)
        pod["metadata"] |= {
            "uid": name,
            "creationTimestamp": timestamp(self.now_s),
            "annotations": annotations or {},
        }
        self.store.put(self.object(name))

    def end(self, name, phase="Failed", why="Error", deleted=False, **status):
        self.now_s += 10
        ended = {"state": {"terminated": {"reason": why, "finishedAt": timestamp(self.now_s)}}}
        self.documents[name]["status"] = {"phase": phase, "containerStatuses": [ended]} | status
        self.delete(name) if deleted else self.store.put(self.object(name))
        self.now_s += 1

    def delete(self, name):
        self.documents[name]["metadata"]["deletionTimestamp"] = timestamp(self.now_s)
        self.store.remove(self.object(name))
        del self.documents[name]

    def jobs(self, *fields):
        self.store.jobs.settle(self.now_s)
        listed = self.store.jobs.listing(NODES)
        return [tuple(getattr(job, name) for name in fields) for job in listed] if fields else listed


@pytest.fixture
def pods():
    return Pods()


@pytest.mark.parametrize(
    ("labels", "annotations", "name"),
    [
        (LLAMA, {}, "llama"),
        ({"jobset.sigs.k8s.io/jobset-name": "set", JOB_LABEL: "set-workers-0"}, {}, "set"),
        ({"training.kubeflow.org/job-name": "mpi", JOB_LABEL: "mpi-launcher"}, {}, "mpi"),
        (
            {"leaderworkerset.sigs.k8s.io/name": "vllm", "leaderworkerset.sigs.k8s.io/group-index": "0"},
            {},
            "vllm-0",
        ),
        ({"ray.io/cluster": "rl"}, {}, "rl"),
        ({"volcano.sh/job-name": "vc"}, {"scheduling.k8s.io/group-name": "vc-5f0c"}, "vc"),
        ({}, {"scheduling.k8s.io/group-name": "gang"}, "gang"),
        (LLAMA, {"scheduling.k8s.io/group-name": "podgroup-5f0c"}, "llama"),
        ({"kueue.x-k8s.io/pod-group-name": "plain"}, {}, "plain"),
    ],
)
def test_the_pods_of_one_owner_are_one_job(pods, labels, annotations, name):
    pods.start("a", "n1", labels, annotations)
    pods.start("b", "n2", labels, annotations)
    (job,) = pods.jobs()
    assert (job.job[:3], job.nodes, job.pods) == (
        (f"team.{name}", name, "team"),
        "n[1-2]",
        ("team.a", "team.b"),
    )


def test_replicas_and_namesakes_in_other_namespaces_are_jobs_of_their_own(pods):
    for name in "ab":
        pods.start(name, "n1", {"app": "serve"}, gpus=1)
    pods.start("c", "n2")
    pods.start("d", "n3", namespace="other")
    assert [job.job.id for job in pods.jobs()] == ["team.a", "team.b", "team.llama", "other.llama"]
    assert pods.store.usage() == {"n1": Usage(2, 2), "n2": Usage(1, 8), "n3": Usage(1, 8)}


def test_only_a_pod_with_a_node_and_a_device_makes_a_node_busy(pods):
    pods.start("daemon", "n1", {}, gpus=0)
    pods.start("cron", "n1", {JOB_LABEL: "backup"}, gpus=0)
    pods.start("waiting", "")
    pods.start("claim", "n2", {}, gpus=0, resourceClaims=[{"name": "gpu"}])
    pods.start("nic", "", {}, gpus=0, resourceClaims=[{"name": "nic"}])
    pods.documents["nic"]["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    pods.documents["nic"]["spec"]["nodeName"] = "n1"
    pods.store.put(pods.object("nic"))
    pods.start("elsewhere", "cpu9", {})
    assert pods.jobs("nodes") == [("n2",)]
    assert pods.store.usage().keys() == {"n2", "cpu9"}


def test_a_limit_of_any_length_can_be_read(pods):
    pods.start("greedy", "n1", gpus="7" * 5000)
    assert pods.jobs("nodes") == [("n1",)]


def test_a_long_id_is_a_name_and_stays_apart():
    one, other = (namespaced_id("n" * 63, "j" * 200 + end) for end in "ab")
    assert is_name(one) and one != other


def disrupted(reason):
    return {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}], "deleted": True}


@pytest.mark.parametrize(
    ("how", "state"),
    [
        ({"phase": "Succeeded"}, "completed"),
        ({}, "failed"),
        ({"why": "OOMKilled"}, "out_of_memory"),
        ({"reason": "DeadlineExceeded"}, "timeout"),
        ({"deleted": True}, "cancelled"),
        ({"deleted": True, "phase": "Running"}, "cancelled"),
        ({"deleted": True, "phase": "Succeeded"}, "cancelled"),
        (disrupted("PreemptionByScheduler"), "preempted"),
        (disrupted("EvictionByEvictionAPI"), "cancelled"),
        (disrupted("DeletionByTaintManager"), "failed"),
    ],
)
def test_how_a_job_ends(pods, how, state):
    pods.start("a", "n1")
    pods.end("a", **how)
    assert pods.jobs("state", "started_unix_s", "ended_unix_s") == [(state, START_S, START_S + 10)]
    assert pods.store.usage() == {}


def test_a_job_keeps_the_node_of_a_failed_pod_and_ends_by_its_first_failure(pods):
    pods.start("a", "n1")
    pods.start("b", "n2")
    pods.end("b", why="OOMKilled")
    pods.delete("b")
    assert pods.jobs("state", "nodes", "pods") == [("running", "n[1-2]", ("team.a",))]
    pods.end("a")
    assert pods.jobs("state", "nodes") == [("out_of_memory", "n[1-2]")]
    entries = [pod_logs.entry("team", name, node, name) for name, node in (("b", "n2"), ("a", "n1"))]
    assert pods.store.jobs.outputs(["team.llama", "team.other"]) == {"team.llama": entries}


def test_a_failed_pod_that_its_owner_deletes_has_still_failed(pods):
    pods.start("a", "n1")
    pods.start("b", "n2")
    pods.end("a")
    pods.delete("a")
    pods.end("b", deleted=True)
    assert pods.jobs("state") == [("failed",)]


def test_a_pod_that_is_replaced_neither_fails_its_job_nor_moves_its_start(pods):
    pods.start("a", "n1")
    pods.now_s += 5
    pods.start("b", "n2")
    pods.end("a")
    pods.start("c", "n3")
    assert pods.jobs("nodes", "started_unix_s") == [("n[2-3]", START_S)]
    for name in "bc":
        pods.end(name, "Succeeded")
    assert pods.jobs("state", "nodes") == [("completed", "n[1-3]")]


def test_a_job_that_restarts_whole_has_two_runs_and_the_first_is_listed_for_five_minutes(pods):
    pods.start("a", "n1")
    pods.end("a")
    pods.start("b", "n2")
    pods.store.put(pods.object("a"))
    pods.delete("a")
    assert pods.jobs("state", "nodes") == [("failed", "n1"), ("running", "n2")]
    pods.now_s += 301
    assert pods.jobs("state") == [("running",)]


@pytest.mark.parametrize(("phase", "state"), [("Succeeded", "completed"), ("Failed", "failed")])
def test_a_launcher_with_no_gpu_gives_the_ending_but_no_node(pods, phase, state):
    pods.start("launcher", "n3", gpus=0)
    pods.start("worker", "n1")
    pods.end("launcher", phase)
    pods.end("worker", deleted=True)
    assert pods.jobs("state", "nodes") == [(state, "n1")]


def test_a_new_list_changes_nothing_but_ends_the_pods_that_have_gone(pods):
    pods.start("old", "n3", {})
    pods.end("old")
    pods.now_s += 400
    pods.start("a", "n1")
    pods.start("b", "n2", {})
    pods.store.replace_all([pods.object("old"), pods.object("a")])
    assert pods.jobs("state", "nodes") == [("unknown", "n2"), ("running", "n1")]
    restarted = PodStore(KubernetesConfig(), lambda: pods.now_s)
    restarted.replace_all([pods.object("old"), pods.object("a")])
    assert restarted.jobs.listing(NODES) == pods.jobs()[1:]


def test_only_its_namespace_makes_a_pod_a_placeholder(pods):
    annotations = placeholders.manifest(KubernetesConfig(), "run", "n1", {})["metadata"]["annotations"]
    pods.start("ours", "n1", {}, annotations, namespace="railwatch-probes")
    pods.start("theirs", "n2", {}, annotations)
    assert (list(pods.store.placeholders), list(pods.store.usage())) == (["ours"], ["n2"])


def node(labels=None, ready="True", reason="", version="1", **spec):
    document = objects.node("n1", labels, **spec)
    document["metadata"] |= {"annotations": {REASON_ANNOTATION: reason}, "resourceVersion": version}
    document["status"]["conditions"][0]["status"] = ready
    return msgspec.convert(document, NodeObject)


def taint(value, key=TAINT):
    return [{"key": key, "value": value, "effect": "NoSchedule"}]


def upgrade(state):
    return {"nvidia.com/gpu-driver-upgrade-state": state}


@pytest.mark.parametrize(
    ("given", "word", "is_drained_for_a_fault", "can_resume"),
    [
        (node(), "idle", True, False),
        (node(taints=taint("present", "nvidia.com/gpu")), "idle", True, False),
        (node(ready="Unknown"), "not-ready", True, False),
        (node(unschedulable=True), "cordoned", True, False),
        (node(unschedulable=True, reason="railwatch: old"), "cordoned", True, False),
        (node(taints=taint("fault")), "drained", False, True),
        (node(taints=taint("")), "drained", False, True),
        (node(taints=taint(""), unschedulable=True), "cordoned", False, False),
        (node(taints=taint("fault"), ready="False"), "not-ready", False, False),
        (node(upgrade("upgrade-required")), "idle", True, False),
        (node(upgrade("pod-restart-required"), unschedulable=True), "upgrading", False, False),
        (node(upgrade("upgrade-failed"), unschedulable=True), "cordoned", True, False),
        (node(taints=taint("1", "ToBeDeletedByClusterAutoscaler")), "leaving", False, False),
    ],
)
def test_a_nodes_state(given, word, is_drained_for_a_fault, can_resume):
    state = state_of(given, Usage())
    due = drains.plan({"n1": xid_fault("n1")}, {"n1": state}, 1, "Kubernetes").due
    assert (state.word, bool(due), state.can_resume) == (word, is_drained_for_a_fault, can_resume)


def test_a_node_in_an_upgrade_says_why_it_is_not_tainted():
    state = state_of(node(upgrade("pod-restart-required")), Usage())
    assert "upgrading" in drains.plan({"n1": xid_fault("n1")}, {"n1": state}, 1, "Kubernetes").left["n1"]


def test_an_outage_names_each_of_its_causes_and_the_history_tells_a_cordon_from_a_drain():
    absence = None
    phrases = []
    for given in (
        node(unschedulable=True),
        node(unschedulable=True, taints=taint("")),
        node(unschedulable=True),
    ):
        absence, act = drain_acts.follow("n1", absence, state_of(given, Usage()), "Kubernetes", START_S, True)
        phrases.append(act.record.what)
    assert phrases[0] == "cordoned in Kubernetes"
    assert phrases[2] == "removed the drain in Kubernetes, but the node is still cordoned"
    state = state_of(node(ready="False", taints=taint("operator"), reason="fan"), Usage())
    assert state.outage("Kubernetes") == "not-ready and drained in Kubernetes: fan"


def test_a_taint_by_hand_is_not_ours_whatever_reason_was_left():
    state = state_of(node(taints=taint(""), reason="railwatch: xid-79"), Usage(1, 8))
    assert (state.word, state.ours, state.reason) == ("draining", False, "xid-79")


def test_a_late_event_does_not_undo_our_own_write():
    store = NodeStore()
    store.put(node(version="10", taints=taint("fault")))
    store.put(node(version="9"))
    assert state_of(store.objects["n1"], Usage()).ours


@pytest.mark.parametrize("renewed_after_s", [0, 100])
def test_a_placeholder_ends_by_itself_three_minutes_after_its_last_renewal(tmp_path, renewed_after_s):
    """Its own script, in a real shell whose `sleep` only counts."""
    *shell, script = placeholders.manifest(KubernetesConfig(), "run", "n1", {})["spec"]["containers"][0][
        "command"
    ]
    (tmp_path / "renewed").write_text("0")
    sleep = f"t=0; sleep() {{ t=$((t + $1)); [ $t != {renewed_after_s} ] || echo 1 > renewed; }}"
    words = [*shell, f"{sleep}\n{script.replace('/reservation/', '')}echo $t"]
    assert int(subprocess.check_output(words, cwd=tmp_path, timeout=30)) == renewed_after_s + RESERVED_S
