"""Joins what a job's files show with the faults that its nodes had, which answers "was it the hardware?".

A fault explains a failure only if it is of a kind that stops jobs, and began shortly before the first error.
Even then a log that states another cause comes first, since the fault may be of a device that the job did not
use. But a failed device can raise any exception, so one that directly follows its fault does not count.
"""

import datetime
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.faults import fleet_rules, leads, link_rules
from railwatch.faults.model import Action, Severity
from railwatch.fleet.problems import title_of
from railwatch.jobs.diagnosis import causes, endings
from railwatch.jobs.diagnosis.endings import end_of
from railwatch.jobs.diagnosis.origins import WallTime
from railwatch.util import hostlist, units
from railwatch.util.names import FLEET, place_name
from railwatch.util.text import clean, counted
from railwatch.wire.faults import unix_s_of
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
# Our choice: a sweep a minute, and RDMA's 30 s of retries. A large fabric always has some older link fault.
_SWEPT_WITHIN_S = 90.0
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


class _Moment(NamedTuple):
    unix_s: float
    # What happened then. None for the present.
    event: str | None


class _Suspect(NamedTuple):
    fault: FaultRecord
    failure_class: Class
    # How long before the failure it began.
    lead_s: float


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
    nodes = hostlist.nodes(facts.job.nodes)
    verdict = endings.verdict_of(facts, files.verdict if files else None, nodes)
    has_completed = facts.job.state == "completed" and verdict.failure_class is Class.NONE
    if verdict.failure_class is Class.SCHEDULER or has_completed:
        return _with_coverage(verdict, facts, nodes)
    noticed = _Moment(
        end_of(facts.job, facts.now_unix_s), None if facts.job.state == "running" else "the job ended"
    )
    if files and files.error_unix_s and files.error_unix_s < noticed.unix_s:
        noticed = _Moment(files.error_unix_s, "the first error")
    failed = noticed
    if facts.stall and facts.stall.since_unix_s < noticed.unix_s:
        failed = _Moment(facts.stall.since_unix_s, "the job stalled")
    shows_failure = files is not None and files.verdict.failure_class is not Class.NONE
    suspects = _suspects(facts, failed.unix_s, noticed.unix_s)
    if suspects := [each for each in suspects if _explains(each, verdict, shows_failure)]:
        return _blame(suspects, verdict, failed)
    return _with_coverage(verdict, facts, nodes)


def class_of(fault: FaultRecord) -> Class | None:
    """None for a fault that does not stop a job, such as throttling or corrected errors."""
    if fault.code in _CLASSES:
        return _CLASSES[fault.code]
    if fault.severity == Severity.CRITICAL and fault.action in _STOPS_A_DEVICE:
        return Class.HARDWARE
    return Class.APPLICATION if fault.action == Action.RESTART_JOB else None


def _suspects(facts: JobFacts, failed_unix_s: float, noticed_unix_s: float) -> list[_Suspect]:
    """Hardware before the network and the program, and then the earliest first.

    A stalled job failed when it stood still, and was noticed by its first error or its end.
    """
    suspects = []
    for fault in facts.faults:
        if facts.job.id in fault.bystanders:
            continue
        failure_class = class_of(fault)
        began_unix_s = unix_s_of(fault.first_seen)
        earliest_unix_s = failed_unix_s - BEFORE_S
        latest_unix_s = failed_unix_s + _NOTICED_WITHIN_S
        if fault.node == FLEET:
            earliest_unix_s = failed_unix_s - _SWEPT_WITHIN_S
            latest_unix_s = failed_unix_s + _SWEPT_WITHIN_S
        elif fault.code == fleet_rules.NODE_LOST.code:
            if _only_its_agent_was_lost(fault, facts.job, failed_unix_s):
                continue
            latest_unix_s = failed_unix_s + AFTER_S
        elif failure_class is Class.HARDWARE:
            # A driver reports a GPU that has hung only after a timeout of its own.
            latest_unix_s = min(noticed_unix_s + _NOTICED_WITHIN_S, failed_unix_s + AFTER_S)
        if (
            failure_class
            and max(earliest_unix_s, unix_s_of(facts.job.started)) <= began_unix_s <= latest_unix_s
        ):
            suspects.append(_Suspect(fault, failure_class, failed_unix_s - began_unix_s))
    order = (Class.HARDWARE, Class.NETWORK, Class.APPLICATION)
    return sorted(suspects, key=lambda each: (order.index(each.failure_class), -each.lead_s))


def _only_its_agent_was_lost(lost: FaultRecord, job: JobRecord, failed_unix_s: float) -> bool:
    """The scheduler ends a job whose node has died or rebooted, within a few minutes."""
    if job.state == "node_fail":
        return False
    has_returned = lost.cleared is not None and unix_s_of(lost.cleared) < failed_unix_s - _DIRECT_S
    return has_returned or job.state == "running"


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
        return (verdict.failure_class is Class.UNKNOWN and not verdict.ranks and is_there) or is_stuck_there
    if verdict.failure_class is Class.NETWORK:
        return is_there
    if verdict.failure_class in (Class.UNKNOWN, Class.HARDWARE) or verdict.suspects_node:
        return is_there
    # A failed device raises exceptions of any kind in the program that uses it.
    return verdict.failure_class is Class.APPLICATION and is_direct and is_there


def _blame(suspects: Sequence[_Suspect], without: JobVerdict, failed: _Moment) -> JobVerdict:
    """`without` is the verdict that there would be without the faults."""
    same_class = [each for each in suspects if each.failure_class is suspects[0].failure_class]
    # A dead switch takes its nodes' ports down with it.
    suspect = next((each for each in same_class if each.fault.code in leads.OF_A_SWITCH), suspects[0])
    fault = suspect.fault
    sharing = {
        each.fault.node
        for each in same_class
        if each.fault.code == fault.code and abs(each.lead_s - suspect.lead_s) <= _DIRECT_S
    }
    node = fault.node if len(sharing) == 1 and fault.node != FLEET else None
    what = title_of(fault.code, fault.summary)
    if fault.node == FLEET:
        what = f"{fault.device}: {what}"
    elif node is None:
        what = f"{hostlist.brief(sharing, 60)}: {what}"
    listed = [suspect, *(each for each in suspects if each is not suspect)]
    evidence = [_line(each.fault) for each in listed[:_MAX_LISTED]]
    if len(fault.jobs) > 1:
        evidence.append(f"other jobs ran on {fault.node} too, so the device may have been theirs")
    is_own = suspect.failure_class is Class.APPLICATION
    return JobVerdict(
        failure_class=suspect.failure_class,
        summary=clean(f"{what}, {_when(suspect.lead_s, failed)}"),
        ranks=without.ranks if node and without.node == node else [],
        node=node,
        device=(fault.device or None) if node else None,
        confidence=_confidence(suspect, without),
        evidence=[*evidence, *without.evidence],
        next_step=causes.ILLEGAL_ACCESS.next_step if is_own else causes.RESUBMIT,
        operator_step=causes.NO_ACTION if is_own else _operator_step(fault, node),
        suspects_node=node is not None,
    )


def _confidence(suspect: _Suspect, without: JobVerdict) -> Confidence:
    fault = suspect.fault
    if without.failure_class is suspect.failure_class or without.node == fault.node:
        return Confidence.HIGH
    if len(fault.jobs) > 1 or suspect.failure_class is Class.NETWORK:
        return Confidence.LOW
    is_certain = suspect.failure_class is Class.HARDWARE and fault.code != fleet_rules.NODE_LOST.code
    has_failed = without.failure_class is not Class.NONE
    return Confidence.HIGH if is_certain and has_failed and suspect.lead_s <= _DIRECT_S else Confidence.MEDIUM


def _operator_step(fault: FaultRecord, node: str | None) -> str:
    if fault.node == FLEET:
        return "Check the link or the switch with `railwatch fabric links`. Do not drain a node for it."
    if node is None:
        return "Look for what these nodes share, with `railwatch history --job JOBID`."
    if fault.cleared:
        return "The fault has cleared. `railwatch history NODE` shows whether it recurs."
    if fault.drain:
        return "Drain the node. `railwatch faults list NODE` has the steps of its repair."
    return "The fault does not call for a drain. `railwatch faults list NODE` has its next step."


def _when(lead_s: float, failed: _Moment) -> str:
    if failed.event is None:
        return units.ago(lead_s)
    return f"{units.duration(abs(lead_s))} {'before' if lead_s >= 0 else 'after'} {failed.event}"


def _line(fault: FaultRecord) -> str:
    """On a shared node, the kernel's line may name another user's process."""
    shown = f": {fault.evidence[0]}" if fault.evidence and len(fault.jobs) <= 1 else ""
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
    period = f"in its last {units.duration(facts.covered_s)}" if facts.covered_s else "while it ran"
    lines = []
    if others:
        places = [f"{place_name(each.node, each.device)} {each.code}" for each in others[:_MAX_LISTED]]
        lines.append(
            f"{counted(len(others), 'other fault')}, not linked to this verdict: {', '.join(places)}"
        )
    elif not unwatched:
        lines.append(f"no hardware fault was seen on its {counted(watched, 'node')} {period}")
    elif watched:
        lines.append(f"no hardware fault was seen on {watched:,} of its {len(nodes):,} nodes {period}")
    if unwatched:
        lines.append(
            f"not always watched {period}, so a fault may have been missed: {hostlist.brief(unwatched)}"
        )
    return replace(verdict, evidence=[*verdict.evidence, *map(clean, lines)])
