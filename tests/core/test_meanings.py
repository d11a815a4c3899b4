"""Verdicts and exit statuses follow typed values, and older peers' words where they send no more."""

import pickle
from pathlib import Path

import pytest

from railwatch.checks import collective_trials, trials
from railwatch.checks.outcome import Outcome
from railwatch.checks.plan import Check, Method
from railwatch.checks.verdict import INCONCLUSIVE, Defect, Verdict
from railwatch.errors import ErrorAbout, cause_of
from railwatch.v1 import check_pb2, fleet_pb2
from railwatch.v1 import probe_pb2 as pb
from railwatch.wire import meanings


def outcome_of(measurement, *verdicts):
    result = trials.TestResult(1, "pair", ("a", "b"))
    asked = pb.CollectiveTask(smallest_bytes=4, message_bytes=4)
    collective_trials.read_collective(result, asked, [measurement])
    outcome = Outcome(Check("pair", Method.GROUPS), tests=[result], verdicts=list(verdicts))
    outcome.add_test_errors()
    return outcome


@pytest.mark.parametrize(
    ("fields", "is_suspect"),
    [
        ({"error": "any words", "collective": {"wrong_values": 3}}, True),
        ({"error": "any words", "wrong_data": True}, True),
        ({"error": "data written by b arrived wrong"}, True),
        ({"error": "wrong interface"}, False),
    ],
)
def test_wrong_data_never_passes_as_chance(fields, is_suspect):
    verdicts = outcome_of(pb.Measurement(node="a", **fields)).verdicts
    assert [each.kind for each in verdicts] == [INCONCLUSIVE] * is_suspect


@pytest.mark.parametrize(("on_sockets", "error"), [(True, "any words"), (False, "too many sockets")])
def test_only_a_fall_back_to_sockets_excuses_a_nodes_hardware(on_sockets, error):
    measurement = pb.Measurement(node="a", error=error, collective={"on_sockets": on_sockets})
    (verdict,) = outcome_of(
        measurement, Verdict("node", "a", "pair", "fails", ("a",), is_failure=True)
    ).verdicts
    assert (verdict.defect, verdict.summary) == (
        Defect.SOCKETS if on_sockets else None,
        f"fails (a: {error})",
    )


def test_a_monitor_that_cannot_use_slurm_old_or_new():
    old = ["it cannot use Slurm: sinfo failed"]
    assert meanings.cannot_use_scheduler(fleet_pb2.Standing(cannot_use_slurm=True))
    assert meanings.cannot_use_scheduler(fleet_pb2.Standing(notices=old))
    assert not meanings.cannot_use_scheduler(fleet_pb2.Standing(notices=old, cannot_use_slurm=False))
    assert not meanings.cannot_use_scheduler(fleet_pb2.Standing(notices=["its heartbeat fails: 500"]))


def test_a_checks_result_from_a_leader_old_or_new():
    assert meanings.check_result(check_pb2.LiveCheck(result="failed", outcome="any words")) == "failed"
    assert meanings.check_result(check_pb2.LiveCheck(outcome="FAILED with 1 culprit, in 2")) == "failed"
    assert meanings.check_result(check_pb2.LiveCheck(outcome="PASSED, in 2 rounds.")) == "passed"


def test_a_ports_state_is_its_notes_first_word():
    assert [*map(meanings.port_state, ("down, unused", "active_defer", ""))] == ["down", "active_defer", ""]


def test_an_error_drops_only_its_own_subject_and_crosses_processes():
    error = pickle.loads(pickle.dumps(ErrorAbout(Path("a"), "it is empty")))
    assert (cause_of(error, Path("a")), cause_of(error, Path("b"))) == ("it is empty", "a: it is empty")
