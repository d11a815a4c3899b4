"""The JSON of `dcgmi diag -j`, from releases 2 to 4."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from railwatch.errors import RailwatchError
from railwatch.util.text import clean
from railwatch.v1.probe_pb2 import Diagnosis

_ROOTS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
# DCGM's numbers for an error's severity, and for the categories of error that software causes.
_MONITOR = 1
_ISOLATE = 2
_CONFIG = 5
_RESET = 6
_SOFTWARE_CATEGORIES = range(3, 9)
# Of its deployment tests, the ones that are about the hardware.
_HARDWARE = re.compile(r"page retirement|row remap|inforom", re.IGNORECASE)
_MAX_DIAGNOSES = 200
# Least severe first.
_GRADES = ("warned", "setup", "failed", "isolate")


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
            return sorted(found.values(), key=lambda each: not _is_problem(each))[:_MAX_DIAGNOSES]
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
            name = clean(str(test.get("name")), 60)
            results = test.get("results", [])
            deployment = category.get("category") == "Deployment"
            own = [each for result in results for each in _result(name, result, deployment, serials)]
            yield from own
            # An error need not belong to any device.
            if summary := test.get("test_summary"):
                is_explained = not summary.get("warnings") and any(map(_is_problem, own))
                for each in _result(name, summary, deployment, serials):
                    if not own or (_is_problem(each) and not is_explained):
                        yield each


def _is_problem(diagnosis: Diagnosis) -> bool:
    return diagnosis.status in _GRADES


def _result(
    name: str, result: dict[str, Any], deployment: bool, serials: dict[str, str]
) -> Iterator[Diagnosis]:
    warnings = result.get("warnings") or []
    if isinstance(warnings, str):
        warnings = [{"warning": warnings}]
    text = "; ".join(str(each.get("warning") or each.get("warnings") or "") for each in warnings)
    dcgm_status = str(result.get("status")).lower()
    if dcgm_status == "pass" and not warnings:
        status = "passed"
    elif dcgm_status in ("skip", "not run"):
        status = "skipped"
    else:
        status = max(
            (_grade(each, dcgm_status, deployment, f"{name} {text}") for each in warnings or [{}]),
            key=_GRADES.index,
        )
    if result.get("entity_group") == "GPU":
        device = result.get("entity_id")
    else:
        device = result.get("gpu_id", result.get("gpu_ids"))
    for gpu in re.findall(r"\d+", str(device if device is not None else "")) or [""]:
        yield Diagnosis(
            test=name, status=status, text=clean(text, 300), gpu=gpu, serial=str(serials.get(gpu, ""))
        )


def _grade(warning: dict[str, Any], dcgm_status: str, deployment: bool, words: str) -> str:
    severity = warning.get("error_severity")
    if severity in (_ISOLATE, _RESET):
        return "isolate"
    if severity == _MONITOR or dcgm_status in ("warn", "pass"):
        return "warned"
    software = severity == _CONFIG or warning.get("error_category") in _SOFTWARE_CATEGORIES
    return "setup" if software or (deployment and not _HARDWARE.search(words)) else "failed"
