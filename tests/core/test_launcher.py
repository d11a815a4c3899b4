"""Leads a check on Kubernetes, with a stand-in for kubectl and helm."""

import asyncio
import json

import pytest

from railwatch.checks.outcome import Outcome
from railwatch.checks.plan import Check, Launch, Method, Plan
from railwatch.errors import RailwatchError
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.leader.checks import kubectl, kubernetes
from railwatch.leader.checks.estimate import estimate_run
from railwatch.leader.checks.run import CheckOptions, CheckRun
from railwatch.runtime.commands import CommandResult
from railwatch.topology.graph import Topology

NAMES = ["a", "b"]
JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j", "namespace": "n", "uid": "j"}}
POD = {"kind": "Pod", "metadata": {"name": "p", "uid": "p", "ownerReferences": [{"uid": "j"}]}}
CHART = Launch(chart="c")
TWO_ROUNDS = Launch(chart="c", workloads=("first", "second"))


class Tools:
    """Each launch sets the next of `results` as the label of every node."""

    def __init__(self):
        self.commands = []
        self.results = ["pass", "pass"]
        self.label = {}
        self.objects = []
        # By a command's verb, what happens before it answers.
        self.before = {}

    async def run_command(self, words, timeout_s, **_):
        verb = next(word for word in words[1:] if not word.startswith("-"))
        if verb in self.before and (failure := await self.before[verb]()):
            return CommandResult(1, b"", failure)
        self.commands.append((verb, words))
        output = {"items": self.objects}
        if verb == "install":
            self.label = {"r": self.results.pop(0)} if self.results else {}
            self.objects = [JOB, POD]
            output = {"namespace": "n", "manifest": json.dumps(JOB)}
        elif verb == "uninstall":
            self.objects = [POD]
        elif verb == "label":
            self.label = {}
        elif "nodes" in words:
            output = {"items": [{"metadata": {"name": name, "labels": self.label}} for name in NAMES]}
        return CommandResult(0, json.dumps(output).encode(), b"")

    def words_of(self, verb):
        return next(words for each, words in self.commands if each == verb)

    def lead(self, launch=CHART):
        self.outcome = Outcome(Check("c", Method.KUBERNETES, result_label="r", launch=launch))
        return asyncio.create_task(kubernetes.run(self.outcome, "id", NAMES, Topology(), 1))


@pytest.fixture
def tools(monkeypatch):
    own = Tools()
    monkeypatch.setattr(kubectl, "run_command", own.run_command)
    monkeypatch.setattr(kubernetes, "_POLL_S", 0)
    return own


async def refuse():
    return b"forbidden"


async def test_cancellations_during_the_removal_do_not_stop_it(tools):
    async def cancel_twice():
        for _ in range(2):
            leader.cancel()
            await asyncio.sleep(0)

    tools.before["uninstall"] = cancel_twice
    leader = tools.lead()
    with pytest.raises(asyncio.CancelledError):
        await leader
    assert tools.commands[-1][0] == "uninstall" and not tools.outcome.notes


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_release_that_is_left_behind_is_named(tools, is_cancelled):
    async def cancel():
        leader.cancel()

    tools.before["uninstall"] = refuse
    if is_cancelled:
        tools.before["install"] = cancel
    leader = tools.lead()
    with pytest.raises(asyncio.CancelledError if is_cancelled else RailwatchError):
        await leader
    assert tools.outcome.notes == ["remove the release railwatch-id by hand: helm: forbidden"]


async def test_a_failed_removal_does_not_hide_why_the_launch_failed(tools):
    async def unreachable():
        return b"unreachable"

    tools.before = {"install": unreachable, "uninstall": refuse}
    with pytest.raises(RailwatchError, match="helm: unreachable"):
        await tools.lead()


async def test_objects_that_kubectl_may_have_created_are_named(tools, tmp_path):
    async def hang():
        raise TimeoutError

    (path := tmp_path / "job.json").write_text(json.dumps(JOB))
    tools.before["create"] = hang
    with pytest.raises(RailwatchError, match="no answer"):
        await tools.lead(Launch(manifest=path))
    assert tools.outcome.notes[0].startswith("remove the objects labeled railwatch/run=id by hand")


@pytest.mark.parametrize(
    ("flags", "for_helm", "for_kubectl"),
    [
        ("-nours", ["-n=ours"], []),
        ("-n=ours --wait", ["-n=ours"], []),
        (
            "--kube-apiserver s --kube-as-user=u",
            ["--kube-apiserver=s", "--kube-as-user=u"],
            ["--server=s", "--as=u"],
        ),
        (
            "--kube-insecure-skip-tls-verify -n ours",
            ["--kube-insecure-skip-tls-verify=true", "-n=ours"],
            ["--insecure-skip-tls-verify=true"],
        ),
    ],
)
async def test_a_release_is_watched_and_removed_where_it_was_installed(tools, flags, for_helm, for_kubectl):
    await tools.lead(Launch(chart="c", flags=tuple(flags.split())))
    assert list(tools.words_of("uninstall")[5:]) == for_helm
    assert list(tools.words_of("get")[1:-4]) == for_kubectl


async def test_a_large_number_reaches_a_chart_whole_and_no_text_reaches_the_command(tools):
    await tools.lead(Launch(chart="c", parameters={"a.b": "1048576", "c": "999999", "d": "1000000,e=f"}))
    assert tools.words_of("install")[4:] == ["-f", "-", "--set=a.b=1048576", "-o", "json"]


async def test_a_label_from_a_pod_of_the_last_round_is_not_believed(tools):
    looks = 0

    async def stop_slowly():
        nonlocal looks
        looks += any(verb == "uninstall" for verb, _ in tools.commands)
        if looks == 4:
            tools.label = {"r": "crash"}
            tools.objects = []

    tools.before["get"] = stop_slowly
    await tools.lead(TWO_ROUNDS)
    assert looks > 4 and [each.status for each in tools.outcome.groups] == ["passed", "passed"]


async def test_a_pod_that_never_stops_does_not_hold_up_the_check(tools, monkeypatch):
    monkeypatch.setattr(kubernetes, "_SHUTDOWN_S", 0.01)
    await tools.lead(TWO_ROUNDS)
    assert len(tools.outcome.groups) == 2


async def test_a_node_in_maintenance_gets_no_workload(tools):
    check = Check("c", Method.KUBERNETES, result_label="r", launch=CHART)
    snapshot = Snapshot(details=dict.fromkeys(NAMES, Detail()))
    run = CheckRun(Plan("p", (check,)), snapshot, NAMES, CheckOptions(baselines=[{}]))
    run.in_maintenance = {"b"}
    assert [step.groups for step in estimate_run(run).steps] == [[("a",)]]
    await run._checks()
    assert [run.outcomes[0].status(name) for name in NAMES] == ["passed", "skipped"]
    assert "maintenance" in run.outcomes[0].skipped["b"]
