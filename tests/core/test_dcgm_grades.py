"""Which of DCGM's results drain a node. The numbers are from its dcgm_errors.h and dcgm_errors.c."""

import json

import pytest

from railwatch.checks import trials
from railwatch.checks.parsers import dcgm
from railwatch.checks.verdict import Defect
from railwatch.leader.checks import dcgm as leader
from railwatch.v1.probe_pb2 import Diagnosis
from tests.support import needs

DRAIN = Defect.DIAGNOSTIC
WARN = Defect.SETUP


def error(number, severity, category):
    return {
        "warning": f"e{number}",
        "error_id": number,
        "error_severity": severity,
        "error_category": category,
    }


DBE = error(103, 2, 10)
INTERNAL = error(44, 4, 16)
GRAPHICS = error(25, 6, 8)


def gpu(number, status, *errors):
    return {"entity_group": "GPU", "entity_id": number, "status": status, "warnings": list(errors)}


def parsed(*results, category="Hardware", **test):
    categories = [{"category": category, "tests": [{"name": "t", "results": results, **test}]}]
    return dcgm.parse(json.dumps({"DCGM Diagnostic": {"test_categories": categories}}))


def defects(diagnoses, strict=True):
    result = trials.TestResult(1, "dcgm-1", ("a",))
    leader._read(result, diagnoses, strict)
    return {found.device: found.defect for found in reversed(result.defects)}


@pytest.mark.parametrize(
    ("found", "status", "strict", "lenient"),
    [
        pytest.param(DBE, "isolate", DRAIN, DRAIN, id="double-bit error"),
        pytest.param(error(95, 2, 7), "isolate", DRAIN, DRAIN, id="EUD failed"),
        pytest.param(error(30, 4, 13), "failed", DRAIN, None, id="low PCIe bandwidth"),
        pytest.param(error(62, 4, 1), "failed", DRAIN, None, id="low memory bandwidth"),
        # An older leader did not drain for these three, and goes by the status.
        pytest.param(error(101, 4, 5), "warned", DRAIN, None, id="Xid"),
        pytest.param(error(42, 1, 9), "warned", DRAIN, None, id="temperature"),
        pytest.param(error(46, 5, 13), "warned", DRAIN, None, id="PCIe width"),
        pytest.param(error(131, 1, 5), "warned", WARN, None, id="contained error"),
        pytest.param(INTERNAL, "setup", WARN, None, id="internal"),
        pytest.param(GRAPHICS, "setup", WARN, None, id="graphics process"),
        pytest.param(error(122, 2, 8), "setup", WARN, None, id="IMEX"),
        pytest.param(error(72, 5, 14), "setup", WARN, None, id="power limit"),
        pytest.param(error(129, 6, 15), "setup", WARN, None, id="nccl-tests did not run"),
        pytest.param(error(999, 2, 17), "setup", WARN, None, id="an unknown category"),
        pytest.param({"warning": "Error using DCGM API x"}, "setup", WARN, None, id="release 3.1"),
        pytest.param({"warning": "no context", "error_id": 66}, "setup", WARN, None, id="release 3.2"),
    ],
)
def test_a_failure_is_graded_by_its_category(found, status, strict, lenient):
    diagnoses = parsed(gpu(0, "Fail", found))
    assert [each.status for each in diagnoses] == [status]
    assert (defects(diagnoses).get("0"), defects(diagnoses, strict=False).get("0")) == (strict, lenient)


@pytest.mark.parametrize("status", ["Warn", "Pass"])
def test_only_a_fail_drains(status):
    assert defects(parsed(gpu(0, status, DBE))) == {"0": WARN}


def test_a_graphics_process_is_a_warning():
    (found,) = dcgm.parse(needs.capture("field/tools/dcgm-graphics-process.json").read_text())
    assert (found.gpu, found.status) == ("3", "warned")


def test_a_summary_adds_only_the_errors_that_no_gpu_has():
    summary = {"status": "Fail", "warnings": [DBE]}
    assert defects(parsed(gpu(0, "Fail", DBE), gpu(1, "Pass"), test_summary=summary)) == {"0": DRAIN}
    assert defects(parsed(gpu(0, "Pass"), test_summary=summary)) == {"": DRAIN}


def test_the_gpus_of_a_test_that_broke_off_are_not_blamed():
    summary = {"status": "Fail", "warnings": [INTERNAL]}
    assert set(defects(parsed(gpu(0, "Fail"), gpu(1, "Fail"), test_summary=summary)).values()) == {WARN}
    assert defects(parsed(gpu(0, "Fail", DBE, INTERNAL), gpu(1, "Fail"))) == {"0": DRAIN, "1": WARN}


def test_the_deployment_results_of_release_3():
    remap = error(80, 2, 10)
    assert defects(parsed({"gpu_id": -1, "status": "Fail", "warnings": [remap]})) == {"": DRAIN}
    flat = [{"warnings": each.pop("warning"), **each} for each in (error(29, 5, 8), remap)]
    assert defects(parsed(flat[0] | {"status": "Fail"}, flat[1], category="Deployment")) == {"": DRAIN}


@pytest.mark.parametrize(
    ("status", "text", "defect"),
    [
        ("isolate", "NVVS has detected processes with graphics contexts open running on", WARN),
        ("failed", "There was an internal error during the test: 'x'", WARN),
        ("isolate", "Error using DCGM API x; Detected 2 double-bit errors", DRAIN),
        ("failed", "", DRAIN),
    ],
)
def test_an_older_agents_grade_is_corrected_by_dcgms_message(status, text, defect):
    assert defects([Diagnosis(test="t", gpu="gpu0", status=status, text=text)]) == {"gpu0": defect}
