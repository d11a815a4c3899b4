"""A check on Kubernetes: its nodes, its launches, and what its pods' states mean."""

import json

import msgspec
import pytest

from railwatch.checks import launches, manifest
from railwatch.checks.launch_results import LaunchResults
from railwatch.checks.launches import Node, Share
from railwatch.checks.outcome import Outcome, rule_of
from railwatch.checks.plan import Check, Launch, Method
from railwatch.checks.workload import Listing, Object
from railwatch.errors import RailwatchError
from railwatch.topology.graph import Topology
from tests.core.test_check_files import load

HOSTNAME = "kubernetes.io/hostname"
SUBBLOCK = "cloud.google.com/gce-topology-subblock"
CHART = "result_label: 'r' helm_config { chart: 'c' }"
# Two racks, of three nodes and of two.
NODES = {
    name: Node(f"{name}.example", {HOSTNAME: f"host-{name}", SUBBLOCK: name[0]}, 4)
    for name in ("a1", "a2", "a3", "b1", "b2")
}


def test_a_short_name_matches_only_a_node_that_it_cannot_be_mistaken_for():
    names = ("n1.x", "n10.x", "n2.x", "n2.y", "n3", "n3.x", "10.0.0.1", "n5.x", "n6.x", "n8")
    known = [
        *(Node(name, {}) for name in names),
        Node("i-1", {HOSTNAME: "n4"}),
        Node("i-2", {HOSTNAME: "n5"}),
    ]
    asked = ["N1", "n2", "n3", "n4", "n5", "10", "n6", "n6.x", "n7", "n8.y", "n"]
    matched, unmatched = launches.match_nodes(asked, known)
    assert {name: node.name for name, node in matched.items()} == {
        "N1": "n1.x",
        "n3": "n3",
        "n4": "i-1",
        "n6.x": "n6.x",
    }
    assert unmatched.keys() == set(asked) - matched.keys() and "n2.x or n2.y" in unmatched["n2"]


def planned(folder, text, passed=NODES):
    (check,) = load(folder, f"health_checks {{ {text} }}").checks
    rounds, skipped = launches.rounds_of(check, NODES, Topology(), 1, passed.__contains__)
    return check, list(rounds), skipped


def told(check, share):
    return manifest.values(check.launch, "r1", [NODES[name] for name in share.nodes], share.variables)


def per_launch(count):
    return f"health_check_params {{ name: 'NODES_PER_LAUNCH' value: '{count}' }}"


def test_a_chart_is_told_its_nodes(tmp_path):
    check, [[share]], _ = planned(tmp_path, f"name: HEALTH_CHECK_DCGM {CHART}")
    assert told(check, share) == {
        "RUN_ID": "r1",
        "NODES": ",".join(node.name for node in NODES.values()),
        "NODE_COUNT": 5,
        "NODE_HOSTNAMES": [f"host-{name}" for name in NODES],
    }
    pinned = "health_check_params { name: 'a.b' value: '$NODE0' }"
    check, [shares, []], _ = planned(tmp_path, f"name: HEALTH_CHECK_DCGM {CHART} {per_launch(1)} {pinned}")
    assert [told(check, share)["a"]["b"] for share in shares] == [f"host-{name}" for name in NODES]


def test_a_node_that_is_left_over_gets_a_partner_that_passed(tmp_path):
    text = f"name: HEALTH_CHECK_NCCL_INTRA_RACK {CHART} {per_launch(2)}"
    _, (first, [second]), _ = planned(tmp_path, text, passed={"a2", "b1"})
    assert [share.nodes for share in first] == [("a1", "a2"), ("b1", "b2")]
    assert (second.nodes, second.partners) == (("a3", "a2"), ("a2",))
    assert planned(tmp_path, text, passed={"b1"})[1][1] == []


def performance(name, work, more=""):
    config = "performance_health_check_config"
    inner = f"topology_level: TOPOLOGY_LEVEL_SUBBLOCK {more} {name.lower()}_{config} {{ {work} }}"
    return f"name: HEALTH_CHECK_{name}_PERFORMANCE helm_config {{ chart: 'c' }} {config} {{ {inner} }}"


def test_each_benchmark_is_launched_on_each_group(tmp_path):
    text = performance("NCCL", "benchmarks: ['all_reduce_perf', 'hypercube_perf']", "min_node_count: 3")
    check, ([_], [share]), skipped = planned(tmp_path, text)
    expected = {"BENCHMARK": "hypercube_perf", "NHOSTS": 3, "TOPOLOGY_KEY": SUBBLOCK, "TOPOLOGY_VALUE": "a"}
    assert expected.items() <= told(check, share).items() and skipped.keys() == {"b1", "b2"}


def test_training_is_launched_on_a_power_of_two(tmp_path):
    check, [shares], skipped = planned(tmp_path, performance("NEMO", "models: 'm'"))
    values = [told(check, share) for share in shares]
    assert [(each["MODEL"], each["workload"]) for each in values] == [("m", {"gpus": 8})] * 2
    assert len(skipped) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"name: 1 {CHART} {per_launch(0)}", "must be a whole number"),
        (performance("NEMO", "models: 'm'") + per_launch(1), "leave out NODES_PER_LAUNCH"),
        (performance("NEMO", "models: 'm'", "baseline_file: 'b'"), "takes no baseline_file"),
    ],
)
def test_a_contradiction_is_refused(tmp_path, text, cause):
    with pytest.raises(RailwatchError, match=cause):
        planned(tmp_path, text)


def job(condition=None, **details):
    conditions = [{"type": condition, "status": "True", **details}] if condition else []
    return {"kind": "Job", "metadata": {"name": "j", "uid": "j"}, "status": {"conditions": conditions}}


def pod(node="a1", owner="j", **status):
    metadata = {"name": f"p-{node}", "uid": f"p-{node}", "ownerReferences": [{"uid": owner}]}
    spec = {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "8"}}}]}
    if node:
        spec["nodeName"] = f"{node}.example"
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Pending", **status}}


def waiting(reason, restarts=0, exit_code=1, kind="containerStatuses", **more):
    container = {
        "name": "c",
        "restartCount": restarts,
        "state": {"waiting": {"reason": reason, "message": "why"}},
        "lastState": {"terminated": {"reason": "Error", "exitCode": exit_code}},
    }
    return pod(**{kind: [container]}, **more)


def unscheduled(reason="Unschedulable", **more):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": "why"}
    return pod("", conditions=[condition], **more)


def event(reason, about="p-a1"):
    return {"kind": "Event", "involvedObject": {"uid": about}, "reason": reason, "message": "why"}


class Round:
    """One launch, which created the Job."""

    def __init__(self, nodes=("a1",), label="r", group="", launch=None):
        self.outcome = Outcome(Check("c", Method.KUBERNETES, result_label=label, launch=launch or Launch()))
        self.results = LaunchResults(self.outcome, [Share(nodes, {}, group, "bench")], NODES)
        self.names = [NODES[name].name for name in nodes]

    def see(self, now_s, *items, **labels):
        objects = msgspec.json.decode(json.dumps([job(), *items]), type=list[Object])
        workload = Listing(objects).workload(objects[:1], self.names)
        return self.results.update([workload], {f"{name}.example": labels[name] for name in labels}, now_s)


ENDED = {"state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
FAILED_POD = pod(phase="Failed", containerStatuses=[ENDED])
RETRIED_POD = pod() | {"metadata": {"name": "again", "uid": "again", "ownerReferences": [{"uid": "j"}]}}
SHUTTING_DOWN = pod(owner="other") | {"metadata": {"uid": "old", "deletionTimestamp": "now"}}


@pytest.mark.parametrize(
    ("items", "after_s", "reason"),
    [
        ([waiting("InvalidImageName")], 0, "Pod p-a1 cannot start: InvalidImageName: why"),
        ([waiting("ErrImageNeverPull", kind="initContainerStatuses")], 0, "ErrImageNeverPull: why"),
        ([waiting("ImagePullBackOff")], 20, "ImagePullBackOff: why"),
        ([waiting("CreateContainerConfigError")], 20, "CreateContainerConfigError: why"),
        ([waiting("CrashLoopBackOff", restarts=3)], 0, "CrashLoopBackOff: container c: Error: exit status 1"),
        ([unscheduled()], 20, "Unschedulable: why"),
        ([pod(), event("FailedMount")], 20, "FailedMount: why"),
        ([event("FailedCreate", "j")], 20, "Job j cannot create pods: FailedCreate: why"),
        ([job("Failed", reason="BackoffLimitExceeded"), FAILED_POD], 0, "Exceeded (Pod p-a1: OOMKilled"),
        ([job("Complete")], 10, "ended, and did not set the label r"),
    ],
)
def test_what_cannot_run_is_reported_with_its_reason_and_blames_no_node(items, after_s, reason):
    round_ = Round()
    if after_s:
        round_.see(0, *items)
        round_.see(after_s - 1, *items)
        assert not round_.results.is_done
    assert round_.see(after_s, *items) == [0] and round_.results.is_done
    assert reason in round_.outcome.skipped["a1"] and not round_.outcome.verdicts


@pytest.mark.parametrize(
    "items",
    [
        [waiting("ContainerCreating")],
        [waiting("CrashLoopBackOff", restarts=2)],
        [waiting("CrashLoopBackOff", restarts=9, exit_code=0)],
        [waiting("InvalidImageName", owner="other")],
        [unscheduled("SchedulingGated")],
        [unscheduled(nominatedNodeName="a1.example")],
        [unscheduled(), SHUTTING_DOWN],
        [pod(), event("FailedMount"), event("Pulling")],
        [pod(), event("FailedCreate", "j")],
        [FAILED_POD],
    ],
)
def test_what_may_still_run_is_waited_for(items):
    round_ = Round()
    assert round_.see(0, *items) == round_.see(500, *items) == [] and not round_.outcome.skipped


def test_a_symptom_counts_from_its_latest_start():
    round_ = Round()
    for now_s, reason in ((0, "ErrImagePull"), (10, "ContainerCreating"), (30, "ErrImagePull")):
        assert not round_.see(now_s, waiting(reason))
    assert round_.see(50, waiting("ImagePullBackOff"))


def test_one_nodes_pod_does_not_end_the_launch_of_all_nodes():
    round_ = Round(("a1", "a2", "a3"))
    items = waiting("InvalidImageName"), pod("a2"), unscheduled()
    assert round_.see(0, *items) == round_.see(20, *items) == []
    round_.see(22, *items, a2="pass")
    assert [round_.outcome.status(name) for name in ("a1", "a2", "a3")] == ["skipped", "passed", "skipped"]


def test_a_job_that_fails_after_its_label_has_given_a_result():
    round_ = Round()
    round_.see(0, job("Failed"), a1="fail")
    assert [rule_of(each).code for each in round_.outcome.verdicts] == ["check-setup"]
    assert not round_.outcome.skipped


def test_a_launch_that_takes_another_nodes_gpus_is_stopped():
    round_ = Round(launch=Launch(nodes_per_launch=1))
    assert round_.see(0, pod("b1")) == [0] and "ran on b1.example" in round_.outcome.skipped["a1"]


@pytest.mark.parametrize(
    ("label", "items", "labels", "statuses"),
    [
        ("", [job("Complete"), pod("a1"), pod("a2")], {}, ["passed", "passed"]),
        ("", [job("Complete"), pod("a1")], {}, ["passed", "incomplete"]),
        ("", [job("Complete"), FAILED_POD, pod("a2")], {}, ["incomplete", "passed"]),
        ("", [job("Complete"), FAILED_POD, RETRIED_POD, pod("a2")], {}, ["passed", "passed"]),
        ("r", [job("Complete"), pod("a1"), pod("a2")], {"a1": "pass"}, ["passed", "passed"]),
        ("r", [job("Complete"), pod("a1"), pod("a2")], {}, ["skipped", "skipped"]),
        ("r", [pod("a1"), pod("a2")], {"a1": "pass"}, ["skipped", "skipped"]),
        ("r", [], {"a1": "pass", "a2": "pass"}, ["passed", "passed"]),
        ("r", [], {"a1": "pass", "a2": "crash"}, ["suspect", "suspect"]),
    ],
)
def test_a_group_has_one_result_which_raises_no_fault(label, items, labels, statuses):
    round_ = Round(("a1", "a2"), label, "a", Launch(workloads=("bench",)))
    round_.see(0, *items, **labels)
    assert [round_.outcome.status(name).name.lower() for name in ("a1", "a2")] == statuses
    assert not any(map(rule_of, round_.outcome.verdicts))
