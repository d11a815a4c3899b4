"""The running jobs, and which of their devices are likeliest to slow them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from railwatch.errors import RailwatchError
from railwatch.faults.model import Health, Severity
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.node import Node
from railwatch.readings import ACCELERATORS
from railwatch.util.names import natural
from railwatch.util.text import clean, quoted
from railwatch.wire.decoding import number

Json = dict[str, Any]
FIGURES = ("hour_throttled_percent", "hour_clock_mhz", "hour_errors", "hour_congestion")
# By kind of device and figure. Of two, the better one is the standard.
_Usual = dict[tuple[str, str], float]
_MIDDLES = {"hour_clock_mhz": statistics.median_high, "hour_congestion": statistics.median_low}
_LEAST_PERCENT = 3.0
# Every loaded fabric has some congestion, and its counters have no common unit.
_CONGESTED_TIMES, _LEAST_CONGESTION = 3, 1000


def running(nodes: Iterable[Node]) -> dict[ScheduledJob, list[Node]]:
    """A node that has gone silent is still in the job that it last reported."""
    jobs = defaultdict(list)
    for node in nodes:
        for job in node.known_jobs:
            jobs[job].append(node)
    return dict(sorted(jobs.items(), key=lambda item: natural(item[0].shown_id)))


def find(jobs: Mapping[ScheduledJob, list[Node]], wanted: str) -> tuple[ScheduledJob, list[Node]]:
    """By its id as squeue shows it, or as $SLURM_JOB_ID has it."""
    # A heterogeneous job's own id means all of its components, as it does to Slurm.
    if components := [job for job in jobs if job.squeue_id.startswith(f"{wanted}+")]:
        nodes = {node.name: node for job in components for node in jobs[job]}
        return components[0]._replace(id=wanted, squeue_id=""), list(nodes.values())
    matches = [job for job in jobs if wanted in (job.id, job.shown_id)]
    matches = matches or [job for job in jobs if job.squeue_id.startswith(f"{wanted}_")]
    if len(matches) == 1:
        return matches[0], jobs[matches[0]]
    listed = ", ".join(job.shown_id for job in (matches or list(jobs))[:10])
    if matches:
        raise RailwatchError(
            f"job {quoted(wanted)} is an array: name one of its running tasks, such as {listed}"
        )
    others = f"those that are: {listed}" if jobs else "none is"
    raise RailwatchError(f"no job {quoted(wanted)} is known to be running; {others}")


def suspects(nodes: Sequence[Node]) -> list[Json]:
    """Every accelerator and port, and whatever else has a fault, the likeliest first."""
    rows = [row for node in nodes for row in devices_of(node)]
    weigh(rows, usual(rows))
    return ranked(rows)


def usual(rows: Sequence[Json]) -> _Usual:
    known: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in _MIDDLES:
        for row in (row for row in rows if row[name] is not None):
            known[row["kind"], name].append(row[name])
    return {key: _MIDDLES[key[1]](own) for key, own in known.items()}


def weigh(rows: Iterable[Json], usual: _Usual) -> None:
    for row in rows:
        reasons = [*row["reasons"], *_reasons(row, *(usual.get((row["kind"], name), 0) for name in _MIDDLES))]
        reasons.sort(key=lambda reason: -reason[0])
        row |= {
            "score": round(sum(points for points, _ in reasons), 1),
            "reasons": [words for _, words in reasons],
        }


def ranked(rows: Iterable[Json]) -> list[Json]:
    return sorted(rows, key=lambda row: -row["score"])


def devices_of(node: Node) -> list[Json]:
    rows: dict[str, Json] = {}

    def row(device: str) -> Json:
        blank = {"node": node.name, "device": device or None, "kind": None, "health": node.health}
        return rows.setdefault(device, blank | dict.fromkeys(FIGURES) | {"reasons": []})

    for brief, message in zip(node.devices, node.status.devices, strict=True):
        if brief.rail is not None or brief.kind in ACCELERATORS:
            figures = {name: number(message, name) if node.live else None for name in FIGURES}
            row(brief.id).update(figures, kind=brief.kind, health=brief.health)
    for fault in (fault for fault in node.faults if fault.severity is not Severity.INFO):
        row(fault.device)["reasons"].append(
            (1000 if fault.severity is Severity.CRITICAL else 20, clean(fault.summary))
        )
    if node.health is Health.UNKNOWN:
        row("")["reasons"].append((100, f"its health is unknown: {node.reason}"))
    return list(rows.values())


def _reasons(row: Json, usual_mhz: float, usual_congestion: float) -> Iterable[tuple[float, str]]:
    """A point is about one percent of the device's speed."""
    throttled, clock_mhz, errors, congestion = (row[name] for name in FIGURES)
    if clock_mhz is not None and usual_mhz and (short := 100 * (1 - clock_mhz / usual_mhz)) >= _LEAST_PERCENT:
        yield short, f"its clock is {short:.0f}% below its peers' {usual_mhz:,.0f} MHz"
    if throttled and throttled >= 1:
        yield throttled / 2, f"throttled for {throttled:.0f}% of its busy time"
    if errors:
        yield 2 + 5 * math.log10(max(1, errors)), f"{errors:,.0f} error{'s' * (errors != 1)}"
    if congestion and congestion >= max(_LEAST_CONGESTION, _CONGESTED_TIMES * usual_congestion):
        times = congestion / max(usual_congestion, _LEAST_CONGESTION / _CONGESTED_TIMES)
        yield (
            min(20, 10 * math.log10(times)),
            f"{congestion:,.0f} signs of congestion, against {usual_congestion:,.0f}",
        )


def watched_s(nodes: Iterable[Node]) -> float:
    """How much of the hour most that are heard have seen."""
    return statistics.median(
        [number(node.status, "hour_watched_s") or 0 for node in nodes if node.live] or [0]
    )


def beside(node: Node, device: str, peers: Iterable[Node] = ()) -> Json:
    """What is known now of a rank's device, and of the rest of its node."""
    rows = [row for row in suspects([node, *peers]) if row["node"] == node.name]
    return {
        "node": node.name,
        "health": node.health,
        "watched_s": round(watched_s([node])),
        "device": next((row for row in rows if device and row["device"] == device), None),
        "others": [row for row in rows if row["reasons"] and (not device or row["device"] != device)],
        "simulated": node.status.simulated,
    }
