"""The rows of the history that have a time: incidents, faults, acts, checks, jobs and what went unseen."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from railwatch.faults.parts import Ending
from railwatch.util import hostlist, units
from railwatch.util.text import clean, counted
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import (
    ActKind,
    ActRecord,
    FaultRecord,
    History,
    IncidentRecord,
    JobRecord,
    RunKind,
    RunRecord,
)
from railwatch.wire.incidents import JobDocument
from railwatch_tui.text.grouping import REPEAT_WITHIN_S, Timed, grouped, places_of

_Record = TypeVar("_Record")
_LISTED = 3
# An act and the fault that it is about may be timed by different clocks.
_SKEW_S = 60.0
_ENDINGS: dict[str | None, str] = {
    Ending.RESET: "cleared by a reset",
    Ending.REBOOT: "cleared by a reboot",
    Ending.REPLACED: "cleared by a new part",
    Ending.OPERATOR: "cleared by an operator",
    Ending.RETIRED: "ended with the node's retirement",
    Ending.UNHEARD: "found cleared",
}
_CLEARED = "cleared"
_RUN_LABELS: dict[str, str] = {RunKind.PROBE: "probe", RunKind.TRAFFIC: "traffic"}
_ACT_LABELS: dict[str, str] = {ActKind.DRAIN: "drain", ActKind.RETURN: "return"}


class TimedRow(NamedTuple):
    unix_s: float
    # A severity, or else a word for the kind of row.
    label: str
    text: str
    # The parts of `text` that the live view puts in columns, and the occurrences that the row stands for.
    what: str = ""
    outcome: str = ""
    group: Sequence[Timed[Any]] = ()


def when(unix_s: float, pattern: str = "%b %d %H:%M:%S %Z") -> str:
    """In local time. Each has its zone, since daylight saving may begin or end between two rows."""
    try:
        return time.strftime(pattern, time.localtime(unix_s))
    except (ValueError, OverflowError, OSError):
        return units.UNKNOWN


class HistoryRows:
    """Each list is oldest first."""

    def __init__(self, history: History, with_nodes: bool, with_ages: bool = True) -> None:
        """An age is as of the history's end, so a screen that stays open does without."""
        self._with_ages = with_ages
        self._history = history
        self._with_nodes = with_nodes
        self._until_unix_s = unix_s_of(history.until) if history.until else time.time()
        self._acts: dict[tuple[str, str | None, str | None], list[ActRecord]] = defaultdict(list)
        for act in history.actions:
            self._acts[act.kind, act.node, act.code].append(act)

    def incidents(self) -> tuple[list[TimedRow], list[TimedRow]]:
        """Those that were open at the end of the period, and those that had ended."""
        listed = {each.id for each in self._history.incidents}
        still_open = []
        ended = []
        for each in self._history.incidents:
            if each.folded_into in listed:
                continue
            end_unix_s = self._end(each.cleared)
            what = (each.code, each.severity)
            start_unix_s = unix_s_of(each.since)
            occurrence = Timed(each, what, each.subject, "", start_unix_s, end_unix_s, REPEAT_WITHIN_S)
            if end_unix_s is None:
                still_open.append(occurrence)
            else:
                ended.append(occurrence)
        return (
            [self._incident(group) for group in grouped(still_open)],
            [self._incident(group) for group in grouped(ended)],
        )

    def events(self) -> list[TimedRow]:
        entries = [*self._faults(), *self._act_entries(), *self._runs(), *self._jobs(), *self._unseen()]
        for page in self._history.test_pages or ():
            entries.append(
                TimedRow(unix_s_of(page.first_seen), "test", f"Test page: {'; '.join(page.evidence)}")
            )
        return sorted(entries, key=lambda entry: entry.unix_s)

    def _end(self, cleared: str | None) -> float | None:
        """None if it was still open at the end of the period."""
        if cleared is None:
            return None
        end_unix_s = unix_s_of(cleared)
        is_later = self._history.is_past and self._until_unix_s < end_unix_s < math.inf
        return None if is_later else end_unix_s

    def _incident(self, group: list[Timed[IncidentRecord]]) -> TimedRow:
        first = group[0]
        words = [first.record.summary]
        if len({each.node for each in group}) > 1:
            words.append(f"the same on {places_of(group[1:], with_nodes=True)}")
        elif first.record.nodes not in ("", first.node):
            words.append(f"on {clean(first.record.nodes, 200)}")
        words += _how_often(group)
        if first.end_unix_s is None:
            words.append(self._still_open(group))
            words += self._acks(group)
        else:
            words.append(_lasted(group, "ended"))
        words += _job_words(job for each in group for job in each.record.jobs)
        return TimedRow(first.start_unix_s, first.record.severity, "; ".join(words))

    def _still_open(self, group: list[Timed[IncidentRecord]] | list[Timed[FaultRecord]]) -> str:
        ends = [each.record.cleared for each in group]
        if all(ends):
            return f"open until {when(max(unix_s_of(end) for end in ends if end))}"
        open_s = self._until_unix_s - group[0].start_unix_s
        has_age = self._with_ages and math.isfinite(open_s)
        return f"open for {units.duration(open_s)}" if has_age else "still open"

    def _acks(self, group: list[Timed[IncidentRecord]]) -> list[str]:
        """Those that were in force at the end of the period."""
        words = set()
        for each in group:
            acts = [
                act
                for act in self._acts.get((ActKind.ACK, each.node, each.record.code), ())
                if unix_s_of(act.time) >= each.start_unix_s - _SKEW_S
            ]
            last = max(acts, key=lambda act: unix_s_of(act.time), default=None)
            if last and unix_s_of(last.until or "") > self._until_unix_s:
                words.add(f"acked by {last.who}: {last.why}" if last.why else f"acked by {last.who}")
        return sorted(words)[:_LISTED]

    def _faults(self) -> Iterator[TimedRow]:
        occurrences = []
        for fault in self._history.faults:
            was_dealt_with = fault.ending not in (None, Ending.HEALED, Ending.UNHEARD)
            occurrences.append(
                Timed(
                    fault,
                    (fault.code, fault.severity),
                    fault.node,
                    fault.device,
                    unix_s_of(fault.first_seen),
                    self._end(fault.cleared),
                    0.0 if was_dealt_with else REPEAT_WITHIN_S,
                )
            )
        for group in grouped(occurrences):
            fault = group[0].record
            serials = {each.record.part.serial if each.record.part else None for each in group}
            about = fault.code
            if len(serials) == 1 and None not in serials:
                about += f", serial {serials.pop()}"
            outcome = "; ".join((*_how_often(group), *self._endings(group)))
            text = _at(places_of(group, self._with_nodes), f"{fault.summary} ({about}); {outcome}")
            yield TimedRow(group[0].start_unix_s, fault.severity, text, fault.summary, outcome, group)

    def _endings(self, group: list[Timed[FaultRecord]]) -> list[str]:
        """How the last occurrence in each place ended."""
        lasts = {(each.node, each.device): each for each in group}.values()
        by_ending = defaultdict(list)
        for each in lasts:
            by_ending[self._ending(each)].append(each)
        words = []
        # What is still open comes first, so that it is never among those that are left out.
        for ending, own in sorted(by_ending.items())[:_LISTED]:
            if len(by_ending) > 1:
                words.append(f"{ending or 'still open'} on {places_of(own, self._with_nodes)}")
            elif ending:
                words.append(_lasted(group, ending))
            else:
                words.append(self._still_open(own))
        if len(by_ending) > _LISTED:
            words.append("the rest cleared")
        return words

    def _ending(self, occurrence: Timed[FaultRecord]) -> str:
        """Empty if it has not ended."""
        fault = occurrence.record
        if occurrence.end_unix_s is None:
            return ""
        if fault.ending in (None, Ending.OPERATOR):
            for act in self._acts.get((ActKind.CLEAR, fault.node, fault.code), ()):
                is_then = abs(unix_s_of(act.time) - occurrence.end_unix_s) <= _SKEW_S
                if is_then and act.device in (None, fault.device):
                    return f"cleared by {act.who}"
        return ending_of(fault)

    def _act_entries(self) -> Iterator[TimedRow]:
        # Oldest first, so that acts of the same instant keep their order.
        occurrences = (
            Timed(act, (act.what, act.who), act.node or "", "", unix_s_of(act.time), None)
            for act in reversed(self._history.actions)
        )
        for group in grouped(occurrences):
            act = group[0].record
            text = _at(places_of(group, self._with_nodes), f"{act.what}; by {act.who}")
            yield TimedRow(group[0].start_unix_s, _ACT_LABELS.get(act.kind, "act"), text, act.what, "", group)

    def _runs(self) -> Iterator[TimedRow]:
        parts = defaultdict(list)
        for run in self._history.runs:
            parts[run.id, _outcome(run)].append(run)
        for (_, outcome), own in parts.items():
            run = own[0]
            nodes = hostlist.brief(each.node for each in own if each.node and self._with_nodes)
            words = [run.title, _at(nodes, outcome), f"run {run.id}"]
            if run.leader:
                words.append(f"by {run.leader}")
            unix_s = unix_s_of(run.time)
            group = [Timed(each, None, each.node or "", "", unix_s, None) for each in own]
            label = "check" if run.is_check else _RUN_LABELS.get(run.kind or "", "run")
            yield TimedRow(unix_s, label, "; ".join(words), f"{run.title}: {outcome}", "", group)

    def _jobs(self) -> Iterator[TimedRow]:
        """A job's row is at its end, or while it runs at its start."""
        causes = defaultdict(list)
        # Newest first, since the last fault is the likeliest to have ended the job.
        for fault in self._history.faults:
            if fault.hits_jobs:
                for running in fault.jobs:
                    causes[running.id].append(fault)
        for job in self._history.jobs:
            start_unix_s = unix_s_of(job.started)
            end_unix_s = unix_s_of(job.ended or job.last_seen or "")
            words = [f"Job {job_name(job)} on {clean(job.nodes, 200)} {job_state(job)}"]
            by_code = defaultdict(list)
            for fault in causes[job.id]:
                began_unix_s = unix_s_of(fault.first_seen)
                if start_unix_s <= began_unix_s <= end_unix_s + _SKEW_S:
                    by_code[fault.code].append(
                        Timed(fault, None, fault.node, fault.device, began_unix_s, None)
                    )
            # With its time, so that a fault that the job outlived does not read as what ended it.
            faults = [
                f"{code} on {places_of(own, with_nodes=True)} at {when(own[0].start_unix_s)}"
                for code, own in by_code.items()
            ]
            if faults:
                words.append(f"affected by {', and by '.join(faults[:_LISTED])}")
            unix_s = end_unix_s if job.ended else start_unix_s
            what = f"{job_name(job)} {job_state(job, with_start=False)}"
            group = [Timed(job, None, "", "", unix_s, None)]
            yield TimedRow(unix_s, "job", "; ".join(words), what, "; ".join(words[1:]), group)

    def _unseen(self) -> Iterator[TimedRow]:
        for gap in self._history.unseen:
            start_unix_s = unix_s_of(gap.since)
            end_unix_s = unix_s_of(gap.until)
            length = units.duration(end_unix_s - start_unix_s)
            yield TimedRow(
                start_unix_s, "unknown", f"The monitor saw nothing for {length}, until {when(end_unix_s)}"
            )


def ending_of(fault: FaultRecord) -> str:
    return _ENDINGS.get(fault.ending, _CLEARED)


def _at(place: str, text: str) -> str:
    return f"{place}: {text}" if place else text


def _how_often(group: list[Timed[_Record]]) -> list[str]:
    if len(group) == len({(each.node, each.device) for each in group}):
        return []
    return [f"{len(group):,} times, last at {when(max(each.start_unix_s for each in group))}"]


def _lasted(group: list[Timed[_Record]], ending: str) -> str:
    lengths_s = [each.end_unix_s - each.start_unix_s for each in group if each.end_unix_s is not None]
    if not all(map(math.isfinite, lengths_s)):
        return ending
    longest = units.duration(max(lengths_s))
    if _how_often(group) and ending not in (_CLEARED, "ended"):
        return f"the longest lasted {longest}; the last was {ending}"
    if longest != units.duration(min(lengths_s)):
        return f"{ending} after at most {longest}"
    return f"{ending} after {longest}"


def job_name(job: JobDocument | JobRecord) -> str:
    about = ", ".join(filter(None, (job.name, job.user)))
    shown_id = job.squeue_id or job.id or units.UNKNOWN
    return f"{shown_id} ({about})" if about else shown_id


def _job_words(jobs: Iterable[JobDocument]) -> list[str]:
    names = list(dict.fromkeys(map(job_name, jobs)))
    if not names:
        return []
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return [f"{'job' if len(names) == 1 else 'jobs'} {', '.join(names[:_LISTED])}{more}"]


def job_state(job: JobRecord, with_start: bool = True) -> str:
    start_unix_s = unix_s_of(job.started)
    if job.ended:
        state = "" if job.state == "ended" else f" as {job.state.upper()}"
        length = units.duration(unix_s_of(job.ended) - start_unix_s)
        start = f", started {when(start_unix_s)}" if with_start else ""
        return f"ended{state} after {length}{start}"
    if job.last_seen:
        return f"started, and was last seen at {when(unix_s_of(job.last_seen))}: its end is unknown"
    return "started, and is still running"


def _outcome(run: RunRecord) -> str:
    untested = run.untested or []
    if run.status:
        details = [f"{each.id}: {each.summary}" for each in run.verdicts] or [
            each.reason for each in untested
        ]
        return ": ".join((run.status, *details[:1]))
    words = [(run.outcome or f"no {'verdict' if run.is_check else 'result'} recorded").removesuffix(".")]
    words += [f"{clean(each.nodes, 60)}: {each.reason}" for each in untested[:1]]
    if len(untested) > 1:
        words.append(f"and {counted(len(untested) - 1, 'other reason')}")
    return "; ".join(words)
