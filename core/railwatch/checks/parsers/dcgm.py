"""The JSON of `dcgmi diag -j`, from releases 2 to 4."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from railwatch.checks.parsers import dcgm_errors
from railwatch.checks.parsers.dcgm_errors import Grade
from railwatch.errors import RailwatchError
from railwatch.util.text import clean
from railwatch.v1.probe_pb2 import Diagnosis

_ROOTS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
_MAX_DIAGNOSES = 200
_PASSED = Grade("passed")
_SKIPPED = Grade("skipped")


def parse(text: str) -> list[Diagnosis]:
    """One for each test and device. A GPU has DCGM's number, and its serial if that is given."""
    with contextlib.suppress(ValueError, RecursionError, AttributeError, TypeError):
        document, _ = json.JSONDecoder().raw_decode(text[text.index("{") :])
        runs = document.get("iterations") or [document]
        found = {
            each.SerializeToString(): each
            for run in runs
            for each in _run(run, _serials(document) | _serials(run))
        }
        if found:
            return sorted(found.values(), key=_worst_first)[:_MAX_DIAGNOSES]
    raise RailwatchError(
        f"dcgmi gave no result: {clean(text.strip().partition(chr(10))[0], 200) or 'nothing'}"
    )


def _serials(document: dict[str, Any]) -> dict[str, str]:
    entities = (
        entity
        for group in document.get("entity_groups", ())
        if group.get("entity_group") == "GPU"
        for entity in group.get("entities", ())
    )
    known = {str(each.get("entity_id")): each.get("serial_num", "") for each in entities}
    return known | dict(document.get("GPU Device Serials", {}))


def _run(run: dict[str, Any], serials: dict[str, str]) -> Iterator[Diagnosis]:
    root = next((run[key] for key in _ROOTS if key in run), run)
    if error := root.get("runtime_error"):
        raise RailwatchError(f"dcgmi could not run: {clean(str(error), 200)}")
    for category in root.get("test_categories", ()):
        for test in category.get("tests", ()):
            yield from _test(test, category.get("category") == "Deployment", serials)


def _worst_first(diagnosis: Diagnosis) -> tuple[bool, bool]:
    return not diagnosis.hardware_failed, diagnosis.status in (_PASSED.status, _SKIPPED.status)


def _test(test: dict[str, Any], is_deployment: bool, serials: dict[str, str]) -> Iterator[Diagnosis]:
    name = clean(str(test.get("name")), 60)
    results = list(test.get("results", []))
    if summary := test.get("test_summary"):
        results += _beyond_the_devices(summary, results)
    has_errors = any(map(_errors, results))
    for result in results:
        errors = _errors(result)
        # Release 3.3.1 gives each error of a deployment test a result, and only the first a status.
        status = str(result.get("status") or results[0].get("status")).lower()
        text = "; ".join(map(dcgm_errors.message_of, errors))
        if status == "pass" and not errors:
            grade = _PASSED
        elif status in ("skip", "not run"):
            grade = _SKIPPED
        elif status == "fail" and has_errors and not errors:
            # A test that cannot go on fails all of its GPUs.
            grade = dcgm_errors.SETUP
            text = "The test failed, with no error that names this GPU"
        else:
            deployment_test = name if is_deployment else ""
            grades = (dcgm_errors.grade(each, status == "fail", deployment_test) for each in errors or [{}])
            grade = max(grades, key=dcgm_errors.LEAST_SEVERE_FIRST.index)
        for gpu in _gpus(result):
            serial = str(serials.get(gpu, ""))
            yield Diagnosis(test=name, text=clean(text, 300), gpu=gpu, serial=serial, **grade._asdict())


def _beyond_the_devices(summary: dict[str, Any], results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A summary repeats every device's errors, and adds those that belong to no device."""
    known = [error for result in results for error in _errors(result)]
    errors = [error for error in _errors(summary) if error not in known]
    status = str(summary.get("status")).lower()
    is_unexplained = status in ("fail", "warn") and all(
        str(result.get("status")).lower() != status for result in results
    )
    if errors or is_unexplained or not results:
        return [summary | {"warnings": errors}]
    return []


def _errors(result: dict[str, Any]) -> list[dict[str, Any]]:
    errors = result.get("warnings") or []
    # Before release 3.3.3, a result can be its own error.
    return [result] if isinstance(errors, str) else errors


def _gpus(result: dict[str, Any]) -> list[str]:
    """An empty name stands for the node. Release 3 numbers it -1."""
    if result.get("entity_group") == "GPU":
        numbers = result.get("entity_id")
    else:
        numbers = result.get("gpu_id", result.get("gpu_ids"))
    return re.findall(r"(?<![-\d])\d{1,3}(?!\d)", str(numbers)) or [""]
