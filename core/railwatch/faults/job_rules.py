"""The faults that the monitor finds by watching jobs. None of them drains a node or ends a job."""

from railwatch.faults.ledger import fault_id
from railwatch.faults.model import Action, Clearing, Fault, Severity
from railwatch.faults.rules import TEST_WHEN_IDLE, Rule, Subject
from railwatch.util.names import FLEET
from railwatch.util.units import DAY_S, MINUTE_S

# Before a job's id, where it is a fault's device.
PREFIX = "job-"

STALLED = Rule(
    "job-stalled",
    Severity.WARNING,
    Action.NONE,
    "The job is stalled: it makes no progress on any of its nodes",
    "Run `railwatch job why JOBID` and `railwatch job stacks JOBID` before the job times out, "
    "and tell its owner. Do not drain any node for this fault.",
    Clearing.RECOVERY,
    recovery="the job makes progress or ends",
    when="[Its progress counters](jobs.md#stalled-jobs) have not moved for `monitor.job_stall_s`.",
)
IDLE = Rule(
    "job-idle",
    Severity.INFO,
    Action.NONE,
    "Accelerators that the job holds are idle",
    "Ask the job's owner whether the job needs them.",
    Clearing.RECOVERY,
    window_s=30 * MINUTE_S,
    recovery="the job uses them or ends",
)
FIRST_TO_FAIL = Rule(
    "first-to-fail",
    Severity.WARNING,
    Action.NONE,
    "The node was the first to fail in the jobs of several users",
    f"See each job with `railwatch job why`. Then {TEST_WHEN_IDLE}.",
    Clearing.QUIET,
    quiet_s=7 * DAY_S,
    when="[Verdicts](job-failures.md#a-node-that-fails-first) named it for three users within 7 days.",
)
ALL = (STALLED, IDLE, FIRST_TO_FAIL)
OF_A_JOB = (STALLED.code, IDLE.code)


def subject_of(job_id: str) -> Subject:
    return Subject(PREFIX + job_id, PREFIX + job_id)


def stall_id(job_id: str) -> str:
    return fault_id(FLEET, subject_of(job_id).key, STALLED.code)


def job_of(fault: Fault) -> str | None:
    """The id of the job that the fault is about, if it is about one."""
    return fault.device.removeprefix(PREFIX) if fault.code in OF_A_JOB else None
