"""When a run of checks is incomplete, and what it says of the nodes that it did not test."""

import json

import pytest

from railwatch.checks import baseline, live, plan, recording, report, trials
from railwatch.checks.failure import Failure, FailureKind
from railwatch.checks.outcome import Outcome, rule_of
from railwatch.checks.targets import target_of
from railwatch.checks.verdict import Defect, Verdict
from railwatch.errors import Busy, RailwatchError
from railwatch.faults import check_rules
from railwatch.readings import SourceState
from railwatch.v1 import node_pb2
from railwatch_agent.probes.lease import Lease
from railwatch_tui.text import checks
from tests.support.check_reports import report_of
from tests.support.nodes import healthy
from tests.support.roots import xid

QUICK = plan.quick()


def outcome_of(*tested, check=QUICK.checks[0]):
    return Outcome(check, tested=set(tested))


def document(outcome, nodes=("a", "b"), required=()):
    return report_of(outcome, nodes, required=required)


def by_the_plan(outcome, node, reason):
    outcome.skipped[node] = reason


@pytest.mark.parametrize(
    ("skip", "required", "expected"),
    [
        (Outcome.skip_busy, (), "passed"),
        (Outcome.skip_busy, ("a", "b"), "incomplete"),
        (by_the_plan, (), "passed"),
        (by_the_plan, ("a", "b"), "incomplete"),
        (Outcome.skip_unavailable, (), "incomplete"),
    ],
)
def test_a_run_passes_only_with_a_test_of_each_node_that_it_needs(skip, required, expected):
    skip(outcome := outcome_of("a"), "b", "busy with its own reason")
    done = document(outcome, required=required)
    is_passed = expected == "passed"
    assert (done.outcome, done.passed, done.failed) == (expected, is_passed, False)
    assert done.untested == ([] if is_passed else ["b"])
    assert list(checks.results(done)) == [
        "Skipped: b: busy with its own reason",
        f"{expected.upper()}, in 0 rounds. Nodes: 1 passed, 1 skipped.",
    ]


def test_the_reason_that_no_node_was_tested_is_printed_once():
    outcome = outcome_of()
    outcome.skip_unavailable("a", "cannot tell")
    outcome.require_a_test()
    done = document(outcome, ["a"])
    assert done.error.endswith("no node was tested: cannot tell")
    assert list(checks.results(done))[:2] == [
        "Skipped: a: cannot tell",
        "The run is incomplete: quick: no node was tested",
    ]


def test_many_busy_nodes_share_a_line_after_the_one_that_matters():
    outcome, busy = outcome_of("a"), [f"n{number}" for number in range(1, 31)]
    for pid, node in enumerate(busy):
        outcome.skip_busy(node, f"busy: gpu0 is in use by pid {pid}")
    outcome.skip_unavailable("z", "cannot tell")
    first, second, _ = checks.results(document(outcome, ["a", *busy, "z"]))
    assert first == "Skipped: z: cannot tell"
    assert second.startswith("Skipped: n[1-30]: busy")


def test_a_node_with_a_fault_that_no_check_clears_does_not_pass():
    def status(line, check=QUICK.checks[0]):
        faults = healthy().log(line).view.faults
        outcome = outcome_of("a", check=check)
        outcome.add_active_faults({"a": target_of("a", node_pb2.Inventory(), node_pb2.Status(), faults)})
        return outcome.status("a")

    assert status(xid(79)) == "incomplete"
    assert status(xid(92)) == "passed"
    assert status(xid(79), plan.link("a", "mlx5_0", 1).checks[0]) == "passed"


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("busy: job 7 is registered", "passed"),
        ("busy: cannot tell whether gpu3 is idle: its processes cannot be read", "incomplete"),
        ("unreachable: the agent has never reported", "incomplete"),
    ],
)
def test_a_report_stored_by_the_first_release_is_read(reason, expected):
    targets = [
        {"node": "a", "status": "passed", "reason": None},
        {"node": "b", "status": "skipped", "reason": reason},
    ]
    stored = {"format": 1, "id": "r1", "title": "quick on a,b", "simulated": False, "seed": 1}
    stored |= {"passed": True, "failed": False, "error": None, "rounds": 2}
    stored |= {"culprits": [], "doubts": [], "targets": targets, "checks": []}
    done = report.read(json.dumps(stored))
    assert done.passed == (expected == "passed")
    assert list(checks.results(done)) == [
        f"Skipped: b: {reason}",
        f"{expected.upper()}, in 2 rounds. Nodes: 1 passed, 1 skipped.",
    ]


def test_an_agent_that_cannot_tell_does_not_say_busy():
    node = healthy().sample(state=SourceState.FAILED)
    with pytest.raises(RailwatchError, match=r"^cannot tell") as refusal:
        Lease(lambda: node.view).acquire("run", "me")
    assert not isinstance(refusal.value, Busy)


MATMUL = baseline.BaselineKey("matmul", "H100", 1)
RAIL = baseline.BaselineKey("rail", "H100", 2)


def test_recording_warns_of_results_well_below_the_old_ones_and_keeps_a_link(tmp_path):
    link = tmp_path / "baseline.json"
    link.symlink_to(tmp_path / "shared/real.json")
    baseline.record(link, {MATMUL: 100, RAIL: 100})
    recorded = recording.record(link, [Outcome(QUICK.checks[0], medians={MATMUL: 86, RAIL: 84})])
    assert recorded == (2, ["rail"])
    assert link.is_symlink() and baseline.load(link) == {MATMUL: 86, RAIL: 84}


@pytest.mark.parametrize("fields", [{"medians": {MATMUL: 1}, "error": "interrupted"}, {}])
def test_a_run_that_was_cut_short_or_had_no_healthy_result_records_nothing(tmp_path, fields):
    with pytest.raises(RailwatchError, match="no baseline was recorded"):
        recording.record(tmp_path / "baseline.json", [Outcome(QUICK.checks[0], **fields)])
    assert not list(tmp_path.iterdir())


def test_a_baseline_that_cannot_be_read_is_refused_before_the_run(tmp_path):
    path = tmp_path / "baseline.json"
    assert recording.destination(QUICK, path) == path
    path.write_text("{")
    with pytest.raises(RailwatchError, match="not valid JSON"):
        recording.destination(QUICK, path)


@pytest.mark.parametrize(
    ("found", "named"),
    [
        ([("switch", "leaf3")], "Culprit: switch leaf3. Nodes: 2 passed."),
        ([("flaky", "a/gpu0")], "Suspect: a/gpu0. Nodes: 1 suspect, 1 passed."),
        (
            [("link", "leaf1-spine1"), ("gpu", "a/gpu0"), ("nic", "a/nic0"), ("flaky", "a/gpu1")],
            "Culprits: link leaf1-spine1, a/gpu0 and 1 more. Suspect: a/gpu1. Nodes: 1 failed, 1 passed.",
        ),
    ],
)
def test_the_headline_says_what_failed(found, named):
    outcome = outcome_of("a", "b")
    outcome.verdicts = [Verdict(kind, identity, "rail", "slow", ("a",)) for kind, identity in found]
    assert report.headline(document(outcome)) == f"FAILED, in 0 rounds. {named}"


@pytest.mark.parametrize(
    ("kind", "right", "wrong"), [("nic", "cable", "accelerator"), ("gpu", "accelerator", "cable")]
)
def test_a_fault_has_its_verdicts_summary_and_the_next_step_for_its_kind_of_part(kind, right, wrong):
    outcome = outcome_of("a", "b")
    verdict = Verdict(kind, "a/d0", "load", "d0 had errors", ("a",), "d0", defect=Defect.ERROR_COUNTERS)
    outcome.verdicts = [verdict]
    message = live.verdict_message(verdict, rule_of(verdict).code)
    finding = check_rules.finding_of(check_rules.ERRORS, message, "r1")
    assert (finding.rule.summary, finding.evidence) == ("d0 had errors", "check run r1: d0 had errors")
    assert right in finding.rule.next_step and wrong not in finding.rule.next_step
    assert document(outcome).culprits[0].next_step == finding.rule.next_step


@pytest.mark.parametrize(
    ("label", "listed_as", "kind"),
    [
        ("gpu0", "GPU", "gpu"),
        ("tpu0", "TPU", "gpu"),
        ("gpu_rail0", "RDMA", "nic"),
        ("eth0", "ETHERNET", "nic"),
        ("host", "HOST", "node"),
        ("gpu7", None, "gpu"),
        ("", None, "node"),
    ],
)
def test_a_defects_kind_of_part_comes_from_the_inventory_and_not_from_its_label(label, listed_as, kind):
    devices = [{"id": label, "kind": f"DEVICE_KIND_{listed_as}"}] if listed_as else []
    target = target_of("a", node_pb2.Inventory(devices=devices), node_pb2.Status())
    outcome = outcome_of("a")
    found = trials.FoundDefect("a", label, Defect.OWN_FAULT, "it failed under load")
    outcome.tests.append(trials.TestResult(1, "load", ("a",), defects=[found]))
    outcome.add_defect_verdicts({"a": target})
    assert [(verdict.kind, verdict.device) for verdict in outcome.verdicts] == [(kind, label)]


def test_a_tests_trouble_hides_neither_wrong_values_nor_a_slow_device():
    target = target_of("a", node_pb2.Inventory(), node_pb2.Status())
    outcome = outcome_of("a")
    outcome.verdicts = [Verdict("gpu", "a/gpu1", "matmul", "slow", ("a",), "gpu1")]
    defects = [
        trials.FoundDefect("a", gpu, Defect.SETUP, "persistence mode is off") for gpu in ("gpu0", "gpu1")
    ]
    defects.append(trials.FoundDefect("a", "gpu0", Defect.WRONG_VALUES, "wrong"))
    outcome.tests.append(trials.TestResult(1, "dcgm-1", ("a",), defects=defects))
    outcome.add_defect_verdicts({"a": target})
    assert [rule_of(each).code for each in outcome.verdicts] == ["check-wrong-values", "check-slow-gpu"]


def test_a_marginal_device_does_not_explain_wrong_data():
    outcome = outcome_of("a", "b")
    outcome.verdicts = [Verdict("gpu", "a/gpu1", "matmul", "slow", ("a",), "gpu1", defect=Defect.MARGINAL)]
    wrong = Failure("a: 3 wrong values", FailureKind.WRONG_DATA)
    outcome.tests.append(trials.TestResult(1, "pair-collective", ("a", "b"), errors=[wrong]))
    outcome.add_test_errors()
    assert [each.id for each in outcome.verdicts] == ["a/gpu1", "a or b"]
