"""The running jobs, and which of their devices are most likely to slow them.

Each accelerator and rail gets points for every reason to suspect it, and devices are ranked by their sum.
One point stands for about 1% of the device's speed: a clock 10% below the median of the job's devices of
that kind scores 10. Throttling, errors and congestion over the last hour score on the same scale. A
warning scores 20, a node whose health is unknown 100, and a critical fault 1,000, so that those two come
before what readings alone suggest. The weights are our choice, and serve only to order the list.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from railwatch.errors import RailwatchError
from railwatch.faults.model import Health, Severity
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.job_pods import accelerators_of
from railwatch.fleet.node import Node
from railwatch.readings import ACCELERATORS
from railwatch.util.names import natural
from railwatch.util.text import clean, quoted
from railwatch.wire.decoding import number

_FAULT_POINTS = {Severity.CRITICAL: 1000, Severity.WARNING: 20}
_UNKNOWN_POINTS = 100
# Our choice, so that small differences between healthy devices are not listed.
_MIN_CLOCK_SHORTFALL_PERCENT = 3.0
# Our choice. Every loaded fabric has some congestion, and its counters have no common unit.
_CONGESTED_TIMES_MEDIAN = 3
_MIN_CONGESTION = 1000
_MAX_CONGESTION_POINTS = 20
# Of the ids of jobs that have a name which was typed without its namespace.
MOST_SUGGESTED = 3


class RankedDevice(Struct):
    """A device of a job, with its readings over the last hour. A `device` of None is the node itself."""

    node: str
    device: str | None
    kind: str | None
    health: Health
    hour_throttled_percent: float | None = None
    hour_clock_mhz: float | None = None
    hour_errors: float | None = None
    hour_congestion: float | None = None
    # The one with the most points first.
    reasons: list[str] = []
    score: float = 0


class RankHardware(Struct):
    """The present state of a rank's device, and of the rest of its node."""

    node: str
    health: Health
    watched_s: int
    device: RankedDevice | None
    # The node's other devices that there is a reason to suspect.
    others: list[RankedDevice]
    simulated: bool


class Reason(NamedTuple):
    points: float
    text: str


class DeviceCandidate(NamedTuple):
    """A device that has not been scored yet, with the reasons that need no comparison with its peers."""

    device: RankedDevice
    reasons: list[Reason]


class Medians(NamedTuple):
    """By kind of device."""

    clock_mhz: dict[str | None, float]
    congestion: dict[str | None, float]


def running(nodes: Iterable[Node]) -> dict[ScheduledJob, list[Node]]:
    """Each job with its nodes. A node that has stopped reporting stays in the job that it last reported."""
    jobs = defaultdict(list)
    for node in nodes:
        for job in node.known_jobs:
            jobs[job].append(node)
    return dict(sorted(jobs.items(), key=lambda item: natural(item[0].shown_id)))


def find(jobs: Mapping[ScheduledJob, list[Node]], wanted: str) -> tuple[ScheduledJob, list[Node]]:
    """The job and its nodes, by its id as squeue shows it, or as $SLURM_JOB_ID has it."""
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
    others = f"Running jobs include {listed}" if jobs else "No node reports a running job"
    if namesakes := [job.id for job in jobs if job.id.partition(".")[2] == wanted != ""]:
        others = f"Give its namespace too, as in {' or '.join(namesakes[:MOST_SUGGESTED])}"
    raise RailwatchError(f"Job {clean(wanted, 60) or quoted(wanted)} is not running. {others}.")


def suspects(nodes: Sequence[Node], job_id: str = "") -> list[RankedDevice]:
    """Every accelerator and rail, and whatever else has a fault, the most likely cause first."""
    candidates = [each for node in nodes for each in candidates_of(node, job_id)]
    medians = medians_of(candidates)
    return ranked(scored(each, medians) for each in candidates)


def candidates_of(node: Node, job_id: str = "") -> list[DeviceCandidate]:
    """Leaves out the accelerators that the job is known not to hold."""
    devices = {}
    for brief, message in zip(node.devices, node.status.devices, strict=True):
        if brief.rail is None and brief.kind not in ACCELERATORS:
            continue
        device = RankedDevice(node.name, brief.id or None, brief.kind, brief.health)
        if node.live:
            device.hour_throttled_percent = number(message, "hour_throttled_percent")
            device.hour_clock_mhz = number(message, "hour_clock_mhz")
            device.hour_errors = number(message, "hour_errors")
            device.hour_congestion = number(message, "hour_congestion")
        devices[brief.id] = device
    reasons = defaultdict(list)
    for fault in node.faults:
        if fault.severity in _FAULT_POINTS:
            reasons[fault.device].append(Reason(_FAULT_POINTS[fault.severity], clean(fault.summary)))
    if node.health is Health.UNKNOWN:
        reasons[""].append(Reason(_UNKNOWN_POINTS, f"health unknown: {node.reason}"))
    for name in reasons:
        devices.setdefault(name, RankedDevice(node.name, name or None, None, node.health))
    held = accelerators_of(job_id, node)
    return [
        DeviceCandidate(device, reasons[name])
        for name, device in devices.items()
        if held is None or name in held or device.kind not in ACCELERATORS
    ]


def medians_of(candidates: Iterable[DeviceCandidate]) -> Medians:
    """Of two middle values the better one is taken, so that a job of two devices shows its slow one."""
    clocks = defaultdict(list)
    congestion = defaultdict(list)
    for device, _ in candidates:
        if device.hour_clock_mhz is not None:
            clocks[device.kind].append(device.hour_clock_mhz)
        if device.hour_congestion is not None:
            congestion[device.kind].append(device.hour_congestion)
    return Medians(
        {kind: statistics.median_high(values) for kind, values in clocks.items()},
        {kind: statistics.median_low(values) for kind, values in congestion.items()},
    )


def scored(candidate: DeviceCandidate, medians: Medians) -> RankedDevice:
    reasons = [*candidate.reasons, *_reasons_from_readings(candidate.device, medians)]
    reasons.sort(key=lambda reason: -reason.points)
    return replace(
        candidate.device,
        reasons=[reason.text for reason in reasons],
        score=round(sum(reason.points for reason in reasons), 1),
    )


def ranked(devices: Iterable[RankedDevice]) -> list[RankedDevice]:
    return sorted(devices, key=lambda device: -device.score)


def _reasons_from_readings(device: RankedDevice, medians: Medians) -> Iterator[Reason]:
    clock_mhz = device.hour_clock_mhz
    median_mhz = medians.clock_mhz.get(device.kind)
    if clock_mhz is not None and median_mhz:
        shortfall = 100 * (1 - clock_mhz / median_mhz)
        if shortfall >= _MIN_CLOCK_SHORTFALL_PERCENT:
            yield Reason(
                shortfall,
                f"clock {clock_mhz:,.0f} MHz, {shortfall:.0f}% below the median of {median_mhz:,.0f}",
            )
    throttled = device.hour_throttled_percent
    if throttled and throttled >= 1:
        yield Reason(throttled / 2, f"throttling for {throttled:.0f}% of busy time")
    if errors := device.hour_errors:
        noun = "error" if errors == 1 else "errors"
        yield Reason(2 + 5 * math.log10(max(1, errors)), f"{errors:,.0f} {noun}")
    congestion = device.hour_congestion
    median = medians.congestion.get(device.kind, 0)
    if congestion and congestion >= max(_MIN_CONGESTION, _CONGESTED_TIMES_MEDIAN * median):
        times = congestion / max(median, _MIN_CONGESTION / _CONGESTED_TIMES_MEDIAN)
        points = min(_MAX_CONGESTION_POINTS, 10 * math.log10(times))
        yield Reason(points, f"congestion counters rose by {congestion:,.0f} (median {median:,.0f})")


def watched_s(nodes: Iterable[Node]) -> float:
    """How much of the last hour the readings cover: the median of the nodes that are reporting."""
    periods_s = [number(node.status, "hour_watched_s") or 0 for node in nodes if node.live]
    return statistics.median(periods_s) if periods_s else 0


def hardware_of(node: Node, device: str, peers: Iterable[Node] = ()) -> RankHardware:
    """The state of a rank's device and node. `device` is empty if it is not known."""
    rows = [row for row in suspects([node, *peers]) if row.node == node.name]
    return RankHardware(
        node=node.name,
        health=node.health,
        watched_s=round(watched_s([node])),
        device=next((row for row in rows if row.device == device), None),
        others=[row for row in rows if row.reasons and row.device != device],
        simulated=node.status.simulated,
    )
