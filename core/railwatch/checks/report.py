"""A run of checks, as it is printed and saved."""

import csv
import io
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from railwatch.checks import trials
from railwatch.checks.outcome import Outcome, rule_of
from railwatch.checks.plan import Method, Plan
from railwatch.checks.search.verdicts import CULPRITS, Verdict
from railwatch.checks.targets import Target
from railwatch.util import hostlist
from railwatch.util.text import clean, counted

_Json = dict[str, Any]
# Worst first. A node that one check skips and another passes has passed.
_STATUSES = ("failed", "doubtful", "incomplete", "passed", "skipped")
_OF_A_PART = (
    "node",
    "device",
    "model",
    "serial",
    "firmware",
    "status",
    "tflops",
    "memory_gbyte_per_s",
    "gbit_per_s",
    "finding",
)
_FIGURES = {trials.MATMUL: "tflops", trials.MEMORY: "memory_gbyte_per_s", trials.RAIL: "gbit_per_s"}
_MOST_BUSY_REASONS = 5
# How a report that has no `untested` says that a node could not be tested. Such reports are on disk
# already, so these words stay when today's reasons are reworded.
_OLD_UNAVAILABLE = ("unreachable", "busy: cannot tell")


class LeftOut(NamedTuple):
    nodes: list[str]
    status: str
    reason: str
    # Whether it keeps the run from passing.
    required: bool


def document(
    plan: Plan,
    outcomes: Sequence[Outcome],
    nodes: Sequence[str],
    targets: Mapping[str, Target],
    error: str | None,
    required: Collection[str] = (),
) -> _Json:
    """The `required` nodes were asked for by name, so the run cannot pass without a test of each."""
    verdicts: dict[tuple[bool, str], _Json] = {}
    for outcome in outcomes:
        for verdict in outcome.verdicts:
            verdicts.setdefault((verdict.kind in CULPRITS, verdict.id), _verdict(verdict, outcome))
    culprits = [each for (sure, _), each in verdicts.items() if sure]
    doubts = [
        each for (sure, identity), each in verdicts.items() if not sure and (True, identity) not in verdicts
    ]
    cut_short = len(outcomes) < len(plan.checks)
    listed = [_target(node, outcomes, cut_short) for node in nodes]
    if plan.checks[0].method is Method.LINK:
        listed = [each for each in listed if each["status"] != "skipped"]
    error = error or next((f"{each.check.name}: {each.error}" for each in outcomes if each.error), None)
    needed = set(required).union(*(outcome.unavailable for outcome in outcomes))
    untested = [
        each["node"]
        for each in listed
        if each["status"] == "incomplete" or (each["status"] == "skipped" and each["node"] in needed)
    ]
    whole = any(each["status"] == "passed" for each in listed) and not untested and not error
    result = {
        "outcome": _outcome(bool(verdicts), whole),
        "passed": whole and not verdicts,
        "failed": bool(verdicts),
        "error": error,
        "rounds": sum(len(outcome.rounds) for outcome in outcomes),
        "culprits": culprits,
        "doubts": doubts,
        "targets": listed,
        "untested": untested,
        "checks": [_check(outcome, nodes) for outcome in outcomes],
    }
    if any(check.method is Method.BURN for check in plan.checks):
        result["acceptance"] = _acceptance(outcomes, listed, targets)
    return result


def _outcome(failed: bool, whole: bool) -> str:
    if failed:
        return "failed"
    return "passed" if whole else "incomplete"


def upgraded(report: _Json) -> _Json:
    """A stored report with today's keys. One from before `untested` has only its reasons to go by."""
    if "untested" in report:
        return report
    untested = [
        each["node"]
        for each in report["targets"]
        if each["status"] == "incomplete"
        or (each["status"] == "skipped" and (each["reason"] or "").startswith(_OLD_UNAVAILABLE))
    ]
    passed = report["passed"] and not untested
    return report | {
        "outcome": _outcome(report["failed"], passed),
        "passed": passed,
        "untested": untested,
        "monitor_silent": False,
        "targets": [each | {"busy": False} for each in report["targets"]],
    }


def left_out(report: _Json) -> list[LeftOut]:
    """The nodes that were skipped or only partly tested, by reason. Those that the run needed come first."""
    untested = set(report["untested"])
    targets = [each for each in report["targets"] if each["status"] in ("skipped", "incomplete")]
    # Each busy node names its own process, and a busy cluster would take a line for every node.
    many_busy = len({each["reason"] for each in targets if each["busy"]}) > _MOST_BUSY_REASONS
    groups = defaultdict(list)
    for each in targets:
        reason = each["reason"] or report["error"] or "no test reached it"
        if each["busy"] and many_busy:
            reason = "busy or in maintenance; the saved run has each node's reason"
        groups[each["status"], reason, each["node"] in untested].append(each["node"])
    found = [LeftOut(nodes, *key) for key, nodes in groups.items()]
    return sorted(found, key=lambda each: not each.required)


def headline(report: _Json) -> str:
    counts = Counter(each["status"] for each in report["targets"])
    tally = ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES if counts[status])
    found = [counted(len(report[key]), key[:-1]) for key in ("culprits", "doubts") if report[key]]
    word = report["outcome"].upper()
    if found:
        word += f" with {' and '.join(found)}"
    return f"{word}, in {counted(report['rounds'], 'round')}. Nodes: {tally or 'none tested'}."


def by_status(report: _Json) -> dict[str, str]:
    """As hostlists. A skipped node that was needed is incomplete here, so that its history has the run."""
    untested = set(report["untested"])
    nodes = defaultdict(list)
    for each in report["targets"]:
        nodes["incomplete" if each["node"] in untested else each["status"]].append(each["node"])
    return {status: hostlist.compress(names) for status, names in nodes.items()}


def _verdict(verdict: Verdict, outcome: Outcome) -> _Json:
    rule = rule_of(verdict)
    return {
        "kind": verdict.kind,
        "id": verdict.id,
        "check": outcome.check.name,
        "summary": clean(verdict.summary, 1000),
        "evidence": verdict.evidence,
        "nodes": verdict.nodes,
        "code": rule and rule.code,
        "next_step": rule and rule.next_step,
    }


def _target(node: str, outcomes: Sequence[Outcome], cut_short: bool) -> _Json:
    statuses = [outcome.status(node) for outcome in outcomes]
    causes = [cause for each in outcomes for cause in each.reasons(node)]
    missed = cut_short or any(
        each.error or each.gaps.get(node) or node in each.busy or node in each.unavailable
        for each in outcomes
    )
    status = min(statuses, key=_STATUSES.index, default="skipped")
    status = "incomplete" if status == "passed" and missed else status
    return {
        "node": node,
        "status": status,
        "reason": "; ".join(dict.fromkeys(causes)) or None if status != "passed" else None,
        "busy": status == "skipped" and all(node in each.busy for each in outcomes) and bool(outcomes),
    }


def _check(outcome: Outcome, nodes: Sequence[str]) -> _Json:
    check, words = outcome.check, {"passed": "pass", "failed": "fail", "doubtful": "fail"}
    labels = {
        node: words[status]
        for node in nodes
        if check.result_label and (status := outcome.status(node)) in words
    }
    return {
        "name": check.name,
        "rounds": len(outcome.rounds),
        "error": outcome.error or None,
        "result_label": check.result_label or None,
        "labels": labels,
        "notes": list(dict.fromkeys(outcome.notes)),
        "groups": outcome.groups,
        "usual": [key._asdict() | {"value": value} for key, value in outcome.usual.items()],
        "tests": [
            {
                "round": taken.round,
                "test": taken.test,
                "nodes": taken.nodes,
                "values": taken.values,
                "sizes": [
                    {"message_bytes": size, "busbw_gbyte_per_s": value}
                    for size, value in taken.sizes.items()
                    if size
                ],
                "errors": [*(error.text for error in taken.errors), *(text for *_, text in taken.troubles)],
            }
            for taken in outcome.tests
        ],
    }


def _acceptance(
    outcomes: Sequence[Outcome], listed: Sequence[_Json], targets: Mapping[str, Target]
) -> list[_Json]:
    """A row for each accelerator and each rail. A port has no serial number, and goes by its GUID."""
    figures: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    blamed = {verdict.id for outcome in outcomes for verdict in outcome.verdicts}
    for taken in (taken for outcome in outcomes for taken in outcome.tests if taken.test in _FIGURES):
        for node, (lane, value) in itertools.product(taken.nodes, taken.values.items()):
            others = (each for each in taken.nodes if each != node)
            if all(blamed.isdisjoint((each, f"{each}/{targets[each].label(lane)}")) for each in others):
                figures[node, targets[node].label(lane), _FIGURES[taken.test]].append(value)
    verdicts = [
        verdict
        for outcome in outcomes
        for verdict in outcome.verdicts
        if verdict.kind not in ("switch", "link")
    ]
    rows = []
    for entry in listed:
        node, target = entry["node"], targets.get(entry["node"])
        own = [verdict for verdict in verdicts if node in verdict.nodes]
        parts = (
            [d for d in target.inventory.devices if d.id in target.accelerators or d.HasField("rail")]
            if target
            else []
        )
        for device in parts:
            found = next((verdict for verdict in own if verdict.device in (device.id, "")), None)
            measured = {
                name: statistics.median(v) if (v := figures.get((node, device.id, name))) else None
                for name in _FIGURES.values()
            }
            whole = (
                not entry["reason"]
                and entry["status"] not in ("incomplete", "skipped")
                and any(measured.values())
            )
            status = (
                ("failed" if found.kind in CULPRITS else "doubtful")
                if found
                else "accepted"
                if whole
                else "incomplete"
            )
            info = {name: device.info.get(name) for name in ("model", "firmware")}
            serial = device.info.get("serial") or device.info.get("guid") or device.info.get("uuid")
            finding = found.summary if found else entry["reason"]
            rows.append(
                {"node": node, "device": device.id, "serial": serial, "status": status, "finding": finding}
                | info
                | measured
            )
        rows += [
            dict.fromkeys(_OF_A_PART) | {"node": node, "status": "incomplete", "finding": entry["reason"]}
        ] * (not target)
    return rows


def acceptance_csv(rows: Sequence[_Json]) -> str:
    def cell(value: object) -> object:
        # A spreadsheet would run a node's text that starts so.
        text = (
            clean(value) if isinstance(value, str) else round(value, 1) if isinstance(value, float) else value
        )
        return (
            f"'{text}" if isinstance(text, str) and text.lstrip().startswith(("=", "+", "-", "@")) else text
        )

    writer = csv.writer(text := io.StringIO())
    writer.writerows([_OF_A_PART, *([cell(row[name]) for name in _OF_A_PART] for row in rows)])
    return text.getvalue()
