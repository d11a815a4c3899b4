"""Joins what a job's files show with the faults that its nodes had, which answers "was it the hardware?".

A fault explains a failure only if it is of a kind that stops jobs, and began shortly before the first error.
Even then a log that states another cause comes first, since the fault may be of a device that the job did not
use, or may follow from the program's own error.
"""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.faults import fleet_rules, job_rules, link_rules
from railwatch.faults.model import Action, Severity
from railwatch.jobs.diagnosis import causes
from railwatch.jobs.diagnosis.causes import Cause
from railwatch.jobs.diagnosis.origins import WallTime
from railwatch.util import hostlist, units
from railwatch.util.names import FLEET, is_same_host, place_name
from railwatch.util.text import clean, counted
from railwatch.wire.history import FaultRecord, JobRecord
from railwatch.wire.job_records import FileVerdict, JobFacts
from railwatch.wire.verdicts import Confidence, JobVerdict
from railwatch.wire.verdicts import FailureClass as Class

# A fault that hangs a job shows only when the collective times out: after 10 minutes, or 30 in older torch.
BEFORE_S = 35 * units.MINUTE_S
# Our choices: how late an agent notices a fault, and how late the monitor notices a lost node.
_NOTICED_WITHIN_S = 10
AFTER_S = 2 * units.MINUTE_S
# Our choice: a fault that kills a process at once is followed by its error within this time.
_DIRECT_S = units.MINUTE_S
_MAX_LISTED = 3

_STOPS_A_DEVICE = (Action.RESTART_JOB, Action.RESET_DEVICE, Action.REBOOT)
# Where the severity and the action do not tell.
_CLASSES = {
    **dict.fromkeys(
        ("xid-64", "xid-94", "memory-uncorrected", "nvme-dead", "disk-dead", "amd-thermal-shutdown"),
        Class.HARDWARE,
    ),
    fleet_rules.NODE_LOST.code: Class.HARDWARE,
    **dict.fromkeys(
        ("port-down", "port-bounced", "port-flapping", "mlx5-firmware", "mlx5-overheated", "nic-firmware"),
        Class.NETWORK,
    ),
    **dict.fromkeys(("nic-reset", "ascend-81078603", "mount-hung"), Class.NETWORK),
    **dict.fromkeys(
        (link_rules.DOWN.code, link_rules.FLAPPING.code, link_rules.SWITCH_DOWN.code), Class.NETWORK
    ),
    fleet_rules.SWITCH_PORTS.code: Class.NETWORK,
    "amd-page-fault": Class.APPLICATION,
    # The driver logs it for every process that is killed while it uses a GPU.
    "xid-45": None,
}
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
_NO_OUTPUT = Cause(
    Class.UNKNOWN,
    "The job failed, and no output that shows why was read",
    "Run `railwatch job why JOBID PATH` with the job's logs.",
    causes.NO_ACTION,
    Confidence.LOW,
)
_STALLED = Cause(
    Class.UNKNOWN,
    "The job stopped making progress on all of its nodes",
    "Look at the end of the job's output. If a rank is stopped or stuck, cancel the job and start it again.",
    job_rules.STALLED.next_step,
    Confidence.MEDIUM,
)


class _Suspect(NamedTuple):
    fault: FaultRecord
    failure_class: Class
    # How long before the failure it began.
    lead_s: float


def unix_s_of(time: str) -> float:
    return datetime.datetime.fromisoformat(time).timestamp()


def end_of(job: JobRecord, now_unix_s: float) -> float:
    end = job.ended or job.last_seen
    return unix_s_of(end) if end else now_unix_s


def error_unix_s(time: WallTime, facts: JobFacts, zones: Sequence[datetime.tzinfo]) -> float | None:
    """In the first of the time zones that puts it within the job's run, and nearest to its end."""
    start_unix_s = unix_s_of(facts.job.started)
    end_unix_s = end_of(facts.job, facts.now_unix_s)
    year = datetime.datetime.fromtimestamp(end_unix_s, datetime.UTC).year
    found = []
    for zone in zones:
        for each in (year - 1, year, year + 1):
            try:
                found.append(datetime.datetime(each, *time, tzinfo=zone).timestamp())
            except ValueError:
                continue
    earliest_unix_s = max(start_unix_s, end_unix_s - BEFORE_S) - _NOTICED_WITHIN_S
    return max(
        (each for each in found if earliest_unix_s <= each <= end_unix_s + _NOTICED_WITHIN_S), default=None
    )


def verdict_of(facts: JobFacts, files: FileVerdict | None = None) -> JobVerdict:
    """`files` is None if none of the job's files could be read."""
    files = files or facts.recorded
    job = facts.job
    nodes = hostlist.nodes(job.nodes)
    stall = _last_stall(facts)
    logged = files.verdict if files else None
    if logged and logged.node:
        # A container's or a forged host name is no node of this job.
        node = next((name for name in nodes if is_same_host(name, logged.node)), None)
        logged = replace(logged, node=node, device=logged.device if node else None)
    verdict = _without_faults(job, logged, stall, nodes)
    if job.state == "completed" or verdict.failure_class is Class.SCHEDULER:
        return _with_coverage(verdict, facts, nodes)

    moments = {"the job ended" if job.state != "running" else "now": end_of(job, facts.now_unix_s)}
    if files and files.error_unix_s:
        moments["the first error"] = files.error_unix_s
    if stall:
        moments["the stall was noticed"] = unix_s_of(stall.first_seen)
    moment = min(moments, key=moments.__getitem__)
    suspects = [each for each in _suspects(facts, moments[moment]) if _explains(each, verdict, bool(logged))]
    if not suspects:
        return _with_coverage(verdict, facts, nodes)
    return _blame(suspects, verdict, moment)


def _last_stall(facts: JobFacts) -> FaultRecord | None:
    """Only one from which the job did not recover."""
    end_unix_s = end_of(facts.job, facts.now_unix_s)
    stalls = (fault for fault in facts.faults if fault.code == job_rules.STALLED.code)
    # A stalled job moves once more as it is torn down, which clears the fault.
    slack_s = 0 if facts.job.state == "running" else AFTER_S
    return next(
        (each for each in stalls if not each.cleared or unix_s_of(each.cleared) >= end_unix_s - slack_s), None
    )


def _without_faults(
    job: JobRecord, logged: JobVerdict | None, stall: FaultRecord | None, nodes: Sequence[str]
) -> JobVerdict:
    """From the files, the stall and the scheduler's word."""
    if logged and logged.failure_class is Class.NONE:
        logged = None
    ending = _ENDINGS.get(job.state, _NO_OUTPUT)
    by_scheduler = ending.verdict([f"the scheduler gives the job's state as {clean(job.state, 20)}"])
    if job.state == "unknown":
        by_scheduler = _NO_OUTPUT.verdict([], "The monitor did not see how the job ended")
    # A script can hide the failure of its last step, and still complete.
    if job.state == "completed":
        return logged or by_scheduler
    if ending.failure_class in (Class.HARDWARE, Class.MEMORY):
        says_more = logged and (
            logged.failure_class is ending.failure_class or (ending is causes.HOST_MEMORY and logged.ranks)
        )
        if not says_more:
            return replace(by_scheduler, node=nodes[0] if len(nodes) == 1 else None)
    stall_lines = [f"{stall.code}: {stall.summary}", *stall.evidence[:1]] if stall else []
    if stall and (not logged or logged.failure_class is Class.SCHEDULER):
        return _STALLED.verdict(stall_lines)
    return replace(logged, evidence=[*logged.evidence, *stall_lines]) if logged else by_scheduler


def class_of(fault: FaultRecord) -> Class | None:
    """None for a fault that does not stop a job, such as throttling or corrected errors."""
    if fault.code in _CLASSES:
        return _CLASSES[fault.code]
    if fault.severity == Severity.CRITICAL and fault.action in _STOPS_A_DEVICE:
        return Class.HARDWARE
    return Class.APPLICATION if fault.action == Action.RESTART_JOB else None


def _suspects(facts: JobFacts, failed_unix_s: float) -> list[_Suspect]:
    """Hardware before the network and the program, and then the earliest first."""
    started_unix_s = unix_s_of(facts.job.started)
    suspects = []
    for fault in facts.faults:
        began_unix_s = unix_s_of(fault.first_seen)
        lead_s = failed_unix_s - began_unix_s
        late_s = AFTER_S if fault.code == fleet_rules.NODE_LOST.code else _NOTICED_WITHIN_S
        failure_class = class_of(fault)
        # A node that reported again before the failure had only lost its agent.
        has_returned = (
            fault.code == fleet_rules.NODE_LOST.code
            and fault.cleared
            and unix_s_of(fault.cleared) < failed_unix_s - _DIRECT_S
            and facts.job.state != "node_fail"
        )
        if (
            failure_class
            and -late_s <= lead_s <= BEFORE_S
            and began_unix_s >= started_unix_s
            and not has_returned
        ):
            suspects.append(_Suspect(fault, failure_class, lead_s))
    order = (Class.HARDWARE, Class.NETWORK, Class.APPLICATION)
    return sorted(suspects, key=lambda each: (order.index(each.failure_class), -each.lead_s))


def _explains(suspect: _Suspect, verdict: JobVerdict, has_files: bool) -> bool:
    is_direct = suspect.lead_s <= _DIRECT_S
    is_there = verdict.node in (None, suspect.fault.node)
    if verdict.failure_class is Class.NONE:
        # It is still running, and may not have noticed yet.
        return suspect.failure_class is Class.HARDWARE and not suspect.fault.cleared
    if suspect.failure_class is Class.APPLICATION:
        return is_direct and not has_files
    if suspect.failure_class is Class.NETWORK:
        # Traffic is routed around most link faults, and the job may not have used the port.
        if verdict.failure_class is Class.NETWORK:
            return is_there or suspect.fault.node == FLEET
        is_stuck_there = (
            verdict.suspects_node and verdict.node == suspect.fault.node and not suspect.fault.cleared
        )
        return (verdict.failure_class is Class.UNKNOWN and not verdict.ranks) or is_stuck_there
    if verdict.failure_class is Class.NETWORK:
        return is_there
    if verdict.failure_class in (Class.UNKNOWN, Class.HARDWARE) or verdict.suspects_node:
        return is_there
    # A failed device raises exceptions of any kind in the program that uses it.
    return verdict.failure_class is Class.APPLICATION and is_direct and is_there


def _blame(suspects: Sequence[_Suspect], without: JobVerdict, moment: str) -> JobVerdict:
    fault, failure_class, lead_s = suspects[0]
    node = None if fault.node == FLEET else fault.node
    is_confirmed = without.failure_class is failure_class or (node is not None and without.node == node)
    is_shared = len(fault.jobs) > 1
    confidence = Confidence.MEDIUM
    is_direct = (
        failure_class is Class.HARDWARE and lead_s <= _DIRECT_S and without.failure_class is not Class.NONE
    )
    if is_confirmed or (is_direct and not is_shared):
        confidence = Confidence.HIGH
    elif is_shared or failure_class is Class.NETWORK:
        confidence = Confidence.LOW
    evidence = [_line(each.fault) for each in suspects[:_MAX_LISTED]]
    if is_shared:
        evidence.append(f"other jobs ran on {fault.node} too, so the device may have been theirs")
    what = fault.summary if node else f"{fault.device}: {fault.summary}"
    is_own = failure_class is Class.APPLICATION
    step = f"Follow the fault's next step: `railwatch faults list{f' {node}' if node else ''}`."
    if fault.cleared:
        step = (
            f"The fault has cleared. `railwatch history{f' {node}' if node else ''}` shows whether it recurs."
        )
    return JobVerdict(
        failure_class=failure_class,
        summary=clean(f"{what}, {_when(lead_s, moment)}"),
        ranks=without.ranks if node and without.node == node else [],
        node=node,
        device=(fault.device or None) if node else None,
        confidence=Confidence.MEDIUM if is_own else confidence,
        evidence=[*evidence, *without.evidence],
        next_step=causes.ILLEGAL_ACCESS.next_step if is_own else causes.ECC.next_step,
        operator_step=causes.NO_ACTION if is_own else step,
        suspects_node=node is not None,
    )


def _when(lead_s: float, moment: str) -> str:
    if moment == "now":
        return units.ago(lead_s)
    return f"{units.duration(abs(lead_s))} {'before' if lead_s >= 0 else 'after'} {moment}"


def _line(fault: FaultRecord) -> str:
    shown = f": {fault.evidence[0]}" if fault.evidence else ""
    return clean(f"{place_name(fault.node, fault.device)} {fault.code} at {fault.first_seen}{shown}")


def _with_coverage(verdict: JobVerdict, facts: JobFacts, nodes: Sequence[str]) -> JobVerdict:
    """Says what was seen of the hardware, and what was not."""
    others = [
        fault
        for fault in facts.faults
        if fault.severity == Severity.CRITICAL or class_of(fault) in (Class.HARDWARE, Class.NETWORK)
    ]
    unwatched = hostlist.nodes(facts.unwatched)
    watched = len(nodes) - len(unwatched)
    lines = []
    if others:
        places = (f"{place_name(each.node, each.device)} {each.code}" for each in others[:_MAX_LISTED])
        lines.append(
            f"{counted(len(others), 'fault')} that nothing links to this verdict: {', '.join(places)}"
        )
    elif not unwatched:
        lines.append(f"no hardware fault was seen on its {counted(watched, 'node')}")
    elif watched:
        lines.append(f"no hardware fault was seen on {watched:,} of its {len(nodes):,} nodes")
    if unwatched:
        lines.append(
            f"not watched for all of that time, so a fault may have been missed: {hostlist.brief(unwatched)}"
        )
    if (
        (others or unwatched)
        and verdict.operator_step == causes.NO_ACTION
        and verdict.failure_class is Class.UNKNOWN
    ):
        verdict = replace(
            verdict, operator_step="Run `railwatch history --job JOBID` to see its nodes' faults."
        )
    return replace(verdict, evidence=[*verdict.evidence, *map(clean, lines)])
