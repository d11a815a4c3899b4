"""The verdict that a job's logs give.

In order: a cause that a line states; the rank for which others timed out; packets that got no answer; the
scheduler's ending of the job; and the signal that killed a process. An echo alone names no one.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from railwatch.jobs.diagnosis import causes, ranks, timeouts
from railwatch.jobs.diagnosis.causes import Cause, Strength
from railwatch.jobs.diagnosis.job_log import Episode, Event, JobLog
from railwatch.jobs.diagnosis.origins import Origin, WallTime, time_of
from railwatch.jobs.diagnosis.signatures import FIRST_COLLECTIVE, WARNING, Role
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch.wire.verdicts import Confidence, FailureClass, JobVerdict

_ECHOES = (Role.TIMEOUT, Role.LOST_PEER, Role.NO_ANSWER)
_OF_A_NODE = (
    causes.NODE_FAILED,
    causes.PORT_DOWN,
    causes.ADAPTER_FAILED,
    causes.NOT_LAUNCHED,
    causes.UNKILLABLE,
)
_HOST_MEMORY = (causes.HOST_MEMORY, causes.OOM_KILL)


def verdict_of(log: JobLog) -> JobVerdict:
    failure = log.failure
    stated = _stated_causes(log)
    hints = [event for event in stated if _strength(event) is Strength.HINT]
    if not any(map(_shows_failure, failure.events)):
        errors = hints or failure.having(Role.TRACEBACK)
        return (causes.MAYBE_HANDLED if errors else causes.NO_FAILURE).verdict(_lines(errors))
    if strong := [event for event in stated if _strength(event) > Strength.WEAK]:
        return _blame(log, strong)
    killed = _killed(log)
    if killed and not _has_before(failure, killed[0], Role.TIMEOUT, Role.SCHEDULER):
        return _blame(log, killed)
    if weak := [event for event in stated if _strength(event) is Strength.WEAK]:
        return _blame(log, weak)
    if failure.having(Role.NO_ANSWER):
        return _no_answer(log)
    scheduled = failure.having(Role.SCHEDULER)
    waits = (Role.TIMEOUT, Role.POSITION)
    if failure.having(*waits) and (not scheduled or _has_before(failure, scheduled[0], *waits)):
        return placed(timeouts.explain(failure, log.roster, log.is_partial), log)
    # Any cancellation of a job that has already failed is only its clean-up.
    if scheduled and not _has_before(failure, scheduled[0], Role.EXIT):
        reasoned = [event for event in scheduled if event.cause is not causes.CANCELLED] or scheduled
        return _blame(log, reasoned)
    if hints:
        return _blame(log, hints)
    telling = failure.having(Role.WRAPPER, Role.LOST_PEER, Role.EXIT, Role.STOPPING, Role.TRACEBACK)
    return _first_to_leave(log) or causes.UNEXPLAINED.verdict(_lines(telling))


def states_cause(log: JobLog) -> bool:
    """Whether the verdict is what a line says, and not what the echoes suggest."""
    return any(_strength(event) > Strength.HINT for event in (*_stated_causes(log), *_killed(log)))


def first_error_time(log: JobLog) -> WallTime | None:
    """A traceback has no time, so this is of the failure's first line that has one."""
    times = (time_of(event.text) for event in log.failure.events if _shows_failure(event))
    return next(filter(None, times), None)


def placed(verdict: JobVerdict, log: JobLog) -> JobVerdict:
    """With the node and the device of its ranks, if the log has them."""
    return _at(verdict, log, [Origin(rank=rank) for rank in verdict.ranks])


def _strength(event: Event) -> Strength:
    return event.cause.strength if event.cause else Strength.HINT


def _lines(events: Sequence[Event]) -> list[str]:
    return [event.evidence for event in events]


def _shows_failure(event: Event) -> bool:
    if event.role in (Role.TRACEBACK, Role.HARMLESS):
        return event.is_uncaught and event.role is Role.TRACEBACK
    if event.role is Role.LOST_PEER:
        return not WARNING.search(event.text)
    return not event.cause or (event.cause is not causes.PORT_DOWN and _strength(event) > Strength.HINT)


def _has_before(failure: Episode, event: Event, *roles: Role) -> bool:
    """Files have no common order, so a line of another file counts as earlier."""
    return any(other.file != event.file or other.number < event.number for other in failure.having(*roles))


def _stated_causes(log: JobLog) -> list[Event]:
    """Leaves out the errors that processes run into while the job is already being torn down."""
    stated = []
    victims: set[int | None] = set()
    files_in_teardown: set[str] = set()
    # Once torch puts the rank before uncaught exceptions, any other was caught and logged.
    has_prefixes = any(event.is_uncaught and event.process.rank is not None for event in log.failure.events)
    for event in log.failure.events:
        rank = log.roster.rank_of(event.process)
        if event.role in (Role.TIMEOUT, Role.SCHEDULER):
            files_in_teardown.add(event.file)
        if event.role in _ECHOES and rank is not None:
            victims.add(rank)
        if event.role is Role.EXIT and event.cause is causes.HOST_MEMORY:
            stated.append(event)
        elif event.role in (Role.CAUSE, Role.EXCEPTION):
            is_late = rank in victims or event.file in files_in_teardown
            was_caught = has_prefixes and event.role is Role.EXCEPTION and event.process.rank is None
            if _strength(event) > Strength.GENERAL or not (is_late or was_caught):
                stated.append(event)
    # A job survives a port that it does not use, or that comes back within RDMA's retries.
    has_other_cause = any(
        event.cause is not causes.PORT_DOWN and _strength(event) > Strength.WEAK for event in stated
    )
    if has_other_cause or not log.failure.having(Role.NO_ANSWER, Role.TIMEOUT):
        return [event for event in stated if event.cause is not causes.PORT_DOWN]
    return stated


def _first_to_leave(log: JobLog) -> JobVerdict | None:
    """A rank that raised an exception of a type that is not known, or that called exit."""
    failure = log.failure
    first = next(event for event in failure.events if _shows_failure(event))
    if first.role is Role.TRACEBACK and first.process.rank is not None and failure.having(Role.EXIT):
        return _with_ranks(causes.LOGGED_EXCEPTION.verdict([first.evidence]), log, [first])
    victims = {log.roster.rank_of(event.process) for event in failure.having(*_ECHOES)}
    stopped = {event.fields.get("pid") for event in failure.having(Role.STOPPING)}
    leaving = [
        event
        for event in failure.having(Role.EXIT)
        if event.process.rank is not None
        and event.process.rank not in victims
        and event.fields.get("code", "-").isdecimal()
        and str(event.process.pid) not in stopped
    ]
    if not victims or None in victims or len(leaving) != 1:
        return None
    return _with_ranks(causes.EXITED.verdict(_lines(leaving)), log, leaving)


def _killed(log: JobLog) -> list[Event]:
    """The processes that a signal ended, but for those that the launcher was already stopping."""
    killed = []
    stopped_pids: set[str] = set()
    is_stopping_all = False
    for event in log.failure.events:
        if event.role is Role.STOPPING:
            pid = event.fields.get("pid") or event.fields.get("unresponsive")
            stopped_pids.add(pid or "")
            is_stopping_all |= pid is None
        elif event.role is Role.EXIT and event.cause:
            was_stopped = str(event.process.pid) in stopped_pids
            if not (was_stopped or (is_stopping_all and event.cause is causes.KILLED)):
                killed.append(event)
    return killed


def _blame(log: JobLog, events: Sequence[Event]) -> JobVerdict:
    """The verdict for the first of the strongest causes, with every process that has the same."""
    first = max(events, key=_strength)
    cause = first.cause or causes.UNEXPLAINED
    exception = first.fields.get("exception")
    alike = [event for event in events if _is_alike(event, cause, exception)]
    summary = f"The program raised {clean(exception.rpartition('.')[2], 60)}" if exception else ""
    verdict = cause.verdict([event.evidence for event in alike], summary)
    if cause.failure_class is FailureClass.SCHEDULER:
        return verdict
    if cause in _OF_A_NODE:
        # Slurm names the failed node in one line, and the step's first node in another.
        processes = [Origin(host=event.process.host) for event in alike if event.process.host]
        nics = {event.fields.get("nic") for event in alike}
        verdict = _at(verdict, log, processes)
        return replace(verdict, device=nics.pop()) if verdict.node and len(nics) == 1 else verdict
    return _with_ranks(verdict, log, [event for event in alike if event.cause and event.cause.has_ranks])


def _is_alike(event: Event, cause: Cause, exception: str | None) -> bool:
    # Several lines can tell of one kill: the kernel's victim, its parent, and the scheduler.
    if cause in _HOST_MEMORY:
        return event.cause in (*_HOST_MEMORY, causes.KILLED)
    return event.cause is cause and event.fields.get("exception") == exception


def _with_ranks(verdict: JobVerdict, log: JobLog, events: Sequence[Event]) -> JobVerdict:
    roster = log.roster
    processes = [event.process for event in events]
    known = {rank for process in processes if (rank := roster.rank_of(process)) is not None}
    own_lines = [event for event in events if not event.is_repeat and event.role is not Role.EXIT]
    if not known and len(own_lines) == 1 and (alone := _only_exit(log, own_lines[0].process)):
        processes = [alone._replace(device=own_lines[0].process.device)]
        known = {alone.rank} if alone.rank is not None else set()
    if len(known) > 1 and 2 * len(known) > roster.least_size:
        summary = f"{verdict.summary}, on {ranks.named(known)}"
        confidence = Confidence.MEDIUM if verdict.suspects_node else verdict.confidence
        verdict = replace(verdict, summary=summary, confidence=confidence, suspects_node=False)
        # All ranks of a job on one node can fail of that node's hardware.
        is_hardware = verdict.failure_class is FailureClass.HARDWARE
        return _at(verdict, log, processes) if is_hardware else verdict
    if known:
        processes = [process for process in processes if roster.rank_of(process) is not None]
    return _at(replace(verdict, ranks=sorted(known)), log, processes)


def _only_exit(log: JobLog, process: Origin) -> Origin | None:
    """For a line with no rank: the one rank that the launcher saw fail by itself, if no victim did."""
    failure = log.failure
    exits = {
        event.process
        for event in failure.having(Role.EXIT)
        if event.process.rank is not None
        and event.fields.get("code") != "-15"
        and process.local in (None, event.process.local)
        and process.pid in (None, event.process.pid)
    }
    has_unknown_victim = any(log.roster.rank_of(each.process) is None for each in failure.having(*_ECHOES))
    if len(exits) != 1 or (has_unknown_victim and process.local is None):
        return None
    return exits.pop()


def _at(verdict: JobVerdict, log: JobLog, processes: Sequence[Origin]) -> JobVerdict:
    hosts = {log.roster.host_of(process) for process in processes}
    if len(hosts) > 1 and None not in hosts:
        return replace(verdict, summary=f"{verdict.summary} (on {hostlist.brief(filter(None, hosts), 60)})")
    if len(hosts) != 1 or not (host := hosts.pop()):
        return verdict
    devices = {log.roster.device_of(process) for process in processes} - {None}
    device = None
    if len(devices) == 1 and (len(verdict.ranks) == 1 or verdict.failure_class is FailureClass.HARDWARE):
        device = f"{'npu' if log.is_ascend else 'gpu'}{devices.pop()}"
    return replace(verdict, node=host, device=device)


def _no_answer(log: JobLog) -> JobVerdict:
    failure = log.failure
    events = failure.having(Role.NO_ANSWER)
    evidence = [event.evidence for event in events]
    if not failure.follows_progress and any(FIRST_COLLECTIVE.search(each.text) for each in failure.events):
        return causes.NEVER_CONNECTED.verdict(evidence)
    peers = {log.roster.host_at(event.fields["peer"]) for event in events if "peer" in event.fields}
    verdict = causes.NO_ANSWER.verdict(evidence)
    if len(peers) == 1:
        return replace(verdict, summary=f"{verdict.summary} (the peer is {clean(peers.pop(), 64)})")
    return verdict
