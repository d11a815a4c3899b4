"""Which faults a job may survive, and for how long: MindCluster's retry and accompany rules.

Times are whole milliseconds on one clock, and every bound is inclusive. No hold can outlast the
fault's time by more than the report window and a report's life, whatever a job reports.
"""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

UCE = "ascend-80E01801"
HCCL_RETRY = "ascend-8C1F860B"
CONTAINED = "xid-94"
RETRYABLE = frozenset({UCE, HCCL_RETRY, CONTAINED})
# Errors of the cube and vector cores, which a UCE often sets off.
COMPANIONS = frozenset({"ascend-80C98009", "ascend-80CB8009"})
COMPANION_MS = 5000


class Windows(NamedTuple):
    report_ms: int = 10_000
    complete_ms: int = 30_000

    @property
    def report_life_ms(self) -> int:
        """After its completion window, the device has this much longer to withdraw the code."""
        return self.complete_ms + 30_000


class DeviceRef(NamedTuple):
    node: str
    device: str


class RawFault(NamedTuple):
    """A fault as the driver reported it, before any hold."""

    place: DeviceRef
    code: str
    time_ms: int


class RegisteredJob(NamedTuple):
    id: str
    tolerant: bool
    places: frozenset[DeviceRef]


class JobReport(NamedTuple):
    """A job noticed a fault on a device, and perhaps has recovered from it."""

    job: str
    place: DeviceRef
    reported_ms: int
    completed_ms: int | None = None


class Phase(StrEnum):
    WAITING = "waiting"
    RECOVERING = "recovering"
    RECOVERED = "recovered"
    UNDECIDED = "undecided"
    SIDE_EFFECT = "side-effect"


class HoldVerdict(NamedTuple):
    # None if the fault is not held.
    phase: Phase | None
    reason: str
    # None for a side effect, which lasts as long as its cause is remembered.
    until_ms: int | None = None
    job: str = ""


def judge(
    faults: Iterable[RawFault],
    jobs: Iterable[RegisteredJob],
    reports: Iterable[JobReport],
    now_ms: int,
    windows: Windows,
) -> dict[RawFault, HoldVerdict]:
    """A verdict for each fault whose code can be held. Any other is always visible."""
    jobs_at: dict[DeviceRef, list[RegisteredJob]] = defaultdict(list)
    for job in jobs:
        for place in job.places:
            jobs_at[place].append(job)
    reports_at: dict[DeviceRef, list[JobReport]] = defaultdict(list)
    causes_ms: dict[DeviceRef, list[int]] = defaultdict(list)
    for report in reports:
        owned = any(job.id == report.job for job in jobs_at[report.place])
        if owned and 0 <= now_ms - report.reported_ms <= windows.report_life_ms:
            reports_at[report.place].append(report)
            causes_ms[report.place].append(report.reported_ms)
    listed = list(faults)
    for fault in listed:
        if fault.code == UCE:
            causes_ms[fault.place].append(fault.time_ms)

    verdicts = {}
    for fault in listed:
        if fault.code in COMPANIONS:
            verdicts[fault] = _companion(fault, causes_ms[fault.place], now_ms)
        elif fault.code in RETRYABLE:
            each = [
                _retry(fault, job, reports_at[fault.place], now_ms, windows) for job in jobs_at[fault.place]
            ]
            # Every job on the device must survive it.
            verdicts[fault] = min(
                each, key=_length, default=HoldVerdict(None, "no registered job uses the device")
            )
    return verdicts


def _length(verdict: HoldVerdict) -> int:
    return -1 if verdict.until_ms is None else verdict.until_ms


def _companion(fault: RawFault, causes_ms: list[int], now_ms: int) -> HoldVerdict:
    if any(abs(cause_ms - fault.time_ms) <= COMPANION_MS for cause_ms in causes_ms):
        return HoldVerdict(Phase.SIDE_EFFECT, "a side effect of an uncorrectable HBM error")
    if now_ms <= (until_ms := fault.time_ms + COMPANION_MS):
        return HoldVerdict(
            Phase.UNDECIDED, "waiting for an uncorrectable HBM error that would explain the fault", until_ms
        )
    return HoldVerdict(None, "no uncorrectable HBM error explains the fault")


def _retry(
    fault: RawFault, job: RegisteredJob, reports: list[JobReport], now_ms: int, windows: Windows
) -> HoldVerdict:
    if not job.tolerant:
        return HoldVerdict(None, f"job {job.id} is not registered as tolerant", job=job.id)
    deadline_ms = fault.time_ms + windows.report_ms
    own = [report for report in reports if report.job == job.id]
    timely = [report for report in own if report.reported_ms <= deadline_ms]
    holds = [(Phase.WAITING, f"waiting for job {job.id} to report the fault", deadline_ms)]
    for _, _, reported_ms, completed_ms in timely:
        overrun_ms = reported_ms + windows.complete_ms
        holds.append((Phase.RECOVERING, f"job {job.id} is recovering from the fault", overrun_ms))
        earliest_ms = max(fault.time_ms, reported_ms)
        if completed_ms is not None and earliest_ms <= completed_ms <= min(overrun_ms, now_ms):
            holds.append(
                (Phase.RECOVERED, f"job {job.id} has recovered", reported_ms + windows.report_life_ms)
            )
    # The longest, so that one report cannot shorten what the wait or another report gives.
    phase, reason, until_ms = max(holds, key=lambda hold: hold[2])
    if now_ms <= until_ms:
        return HoldVerdict(phase, reason, until_ms, job.id)
    if timely:
        failure = "did not recover in time"
    elif own:
        failure = "reported the fault too late"
    else:
        failure = "did not report the fault in time"
    return HoldVerdict(None, f"job {job.id} {failure}", job=job.id)
