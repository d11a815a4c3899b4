"""A job's verdict before its nodes' faults are considered: from its files, its stall and its scheduler."""

from collections.abc import Sequence

from msgspec.structs import replace

from railwatch.jobs.diagnosis import causes
from railwatch.jobs.diagnosis.causes import Cause
from railwatch.util import units
from railwatch.util.names import is_same_host
from railwatch.wire.faults import timestamp, unix_s_of
from railwatch.wire.history import JobRecord
from railwatch.wire.job_records import JobFacts, Stall
from railwatch.wire.pod_logs import read_entry
from railwatch.wire.verdicts import Confidence, JobVerdict
from railwatch.wire.verdicts import FailureClass as Class

# By the scheduler's word for how a job ended.
_ENDINGS = {
    "timeout": causes.TIME_LIMIT,
    "deadline": causes.TIME_LIMIT,
    "preempted": causes.PREEMPTED,
    "cancelled": causes.CANCELLED,
    "requeued": causes.REQUEUED._replace(confidence=Confidence.MEDIUM),
    "out_of_memory": causes.HOST_MEMORY,
    "node_fail": causes.NODE_FAILED,
    "boot_fail": causes.NODE_FAILED,
    "completed": Cause(Class.NONE, "The job completed", "No action is needed.", "No action is needed."),
    "running": Cause(
        Class.NONE,
        "The job is running, and is not known to be stalled",
        "No action is needed.",
        "No action is needed.",
        Confidence.MEDIUM,
    ),
}
# Where Slurm's advice does not fit.
_POD_ENDINGS = _ENDINGS | {
    "timeout": causes.TIME_LIMIT._replace(
        next_step="Raise activeDeadlineSeconds, or resume from the last checkpoint."
    ),
    "cancelled": causes.CANCELLED._replace(
        summary="The job's pods were deleted or evicted",
        next_step="The API server's audit log shows who removed them.",
    ),
    "node_fail": causes.NODE_FAILED._replace(operator_step="Check the node's power, network and kernel log."),
}
_NO_OUTPUT = Cause(
    Class.UNKNOWN,
    "The job failed, and its output was not read",
    "Run `railwatch job why JOBID PATH` with the job's logs.",
    "Do not drain a node for this job, unless the evidence lists a fault of it.",
    Confidence.LOW,
)
_STALLED = Cause(
    Class.UNKNOWN,
    "The job is stalled",
    "Look at the end of the job's output. If a rank is stopped or stuck, cancel the job and start it again.",
    "Run `railwatch job stacks JOBID` before the job times out. Do not drain a node without a fault.",
    Confidence.MEDIUM,
)


def end_of(job: JobRecord, now_unix_s: float) -> float:
    end = job.ended or job.last_seen
    return unix_s_of(end) if end else now_unix_s


def verdict_of(facts: JobFacts, from_files: JobVerdict | None, nodes: Sequence[str]) -> JobVerdict:
    state = facts.job.state
    logged = (
        _on_own_nodes(from_files, nodes)
        if from_files and from_files.failure_class is not Class.NONE
        else None
    )
    is_of_pods = any(map(read_entry, facts.job.outputs[:1]))
    ending = (_POD_ENDINGS if is_of_pods else _ENDINGS).get(state, _NO_OUTPUT)
    by_scheduler = ending.verdict([])
    if state == "unknown":
        by_scheduler = _NO_OUTPUT.verdict([], "The monitor did not see how the job ended")
    elif from_files and ending is _NO_OUTPUT:
        by_scheduler = _NO_OUTPUT.verdict([], "The job failed, but its output shows no error")
    # A script can hide the failure of its last step, and still complete.
    if state == "completed":
        return logged if logged and logged.confidence is not Confidence.LOW else by_scheduler
    if ending.failure_class in (Class.HARDWARE, Class.MEMORY):
        agrees = logged and logged.failure_class is ending.failure_class
        # One process can be killed for its memory in a job that fails of something else.
        if not (agrees or (logged and logged.ranks and ending is causes.HOST_MEMORY)):
            return replace(by_scheduler, node=nodes[0] if len(nodes) == 1 else None)
    if not facts.stall:
        return logged or by_scheduler
    stalled = _stalled(facts.stall, end_of(facts.job, facts.now_unix_s), state)
    if not logged or logged.failure_class is Class.SCHEDULER:
        return stalled
    if logged.failure_class is Class.UNKNOWN and not logged.ranks and stalled.node:
        return replace(stalled, evidence=[*stalled.evidence, *logged.evidence])
    return replace(logged, evidence=[*logged.evidence, *stalled.evidence])


def _on_own_nodes(verdict: JobVerdict, nodes: Sequence[str]) -> JobVerdict:
    """A container's or a forged host name is no node of this job."""
    node = next((name for name in nodes if is_same_host(name, verdict.node or "")), None)
    return replace(verdict, node=node, device=verdict.device if node else None)


def _stalled(stall: Stall, end_unix_s: float, state: str) -> JobVerdict:
    period = units.duration(end_unix_s - stall.since_unix_s)
    summary = f"The job has been stalled for {period}"
    if state != "running":
        summary = f"The job had been stalled for {period} when it ended"
    evidence = [f"no traffic and no progress on any node since {timestamp(stall.since_unix_s)}"]
    verdict = _STALLED.verdict([*evidence, *map(str, stall.stuck)], summary)
    if state != "running":
        verdict = replace(
            verdict, next_step=causes.HANG.next_step, operator_step=causes.SILENT_RANK.operator_step
        )
    if stall.stuck_nodes != 1:
        return verdict
    first = stall.stuck[0]
    devices = {each.device for each in stall.stuck}
    return replace(
        verdict,
        summary=f"{summary}, and process {first.pid} is {first.state}",
        node=first.node,
        device=(first.device or None) if len(devices) == 1 else None,
        suspects_node=True,
    )
