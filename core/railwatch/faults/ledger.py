"""The lifecycle that every rule shares.

Log lines are *occurrences*: each adds to a count, and the fault ends by its rule's clearing.
Readings are *states*: a check reports all that it finds on a device, and whatever it found before
and finds no longer is cleared. A check that cannot tell reports nothing, and its faults stand.

A fault makes an event when it is raised, when its severity or action changes, and when it is
cleared. A rising count makes none, so a flood of lines is not a flood of alerts.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from railwatch.faults.model import (
    ACTION_RANK,
    SEVERITY_RANK,
    Change,
    Event,
    Fault,
    Severity,
    State,
    worst_first,
)
from railwatch.faults.rules import Clearing, Finding, Rule, Subject
from railwatch.text import clean

_EVIDENCE_LINES = 4


class Entry(Struct):
    """An open fault, as it is stored."""

    fault: Fault
    device_key: str
    # The check that owns a state; empty for an occurrence.
    check: str
    clearing: Clearing
    quiet_s: float
    severities: tuple[Severity, ...]
    event_id: str
    change: Change
    event_unix_s: float

    @property
    def event(self) -> Event:
        return Event(self.event_id, self.change, self.fault, self.severities, self.event_unix_s)


class Changes(Struct):
    """What has happened since the last `take_changes`. An entry of None has been cleared."""

    events: list[Event] = []
    entries: dict[str, Entry | None] = {}


def fault_id(node: str, device_key: str, code: str) -> str:
    return hashlib.sha256(f"{node}\0{device_key}\0{code}".encode()).hexdigest()[:12]


class Ledger:
    def __init__(
        self, entries: Iterable[Entry] = (), new_event_id: Callable[[], str] = lambda: uuid.uuid4().hex
    ) -> None:
        self.entries = {entry.fault.id: entry for entry in entries}
        self.changes = Changes()
        # Rises with every event, so that a reader can tell when to look again.
        self.version = 0
        self._new_event_id = new_event_id

    @property
    def faults(self) -> list[Fault]:
        return worst_first(entry.fault for entry in self.entries.values())

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def report(
        self,
        node: str,
        subject: Subject,
        finding: Finding,
        at_s: float,
        check: str = "",
        simulated: bool = False,
    ) -> str:
        """Record an occurrence or, given its check, a state. Returns the fault's id."""
        rule, line = finding.rule, clean(finding.evidence)
        identity = fault_id(node, subject.key, rule.code)
        entry = self.entries.get(identity)
        if entry is None:
            fault = Fault(
                id=identity,
                node=node,
                device=subject.label,
                pci=subject.pci,
                code=rule.code,
                severity=rule.severity,
                action=rule.action,
                state=State.ACTIVE,
                summary=clean(rule.summary),
                evidence=(line,),
                count=1,
                first_seen_unix_s=at_s,
                last_seen_unix_s=at_s,
                next_step=rule.next_step,
                clears=rule.clears,
                simulated=simulated,
            )
            entry = Entry(fault, subject.key, check, rule.clearing, rule.quiet_s, (), "", Change.RAISED, at_s)
            self.entries[identity] = entry
            self._announce(entry, Change.RAISED, at_s)
            return identity

        fault = entry.fault
        if check:
            entry.fault = replace(fault, last_seen_unix_s=at_s, evidence=(line,))
        else:
            evidence = _with_line(fault.evidence, line)
            entry.fault = replace(fault, last_seen_unix_s=at_s, evidence=evidence, count=fault.count + 1)
            self.changes.entries[identity] = entry
        was, now = _gravity(fault), _gravity(rule)
        if now > was or (now < was and rule.may_ease):
            self._regrade(entry, rule, line)
            self._announce(entry, Change.CHANGED, at_s)
        return identity

    def reconcile(
        self,
        node: str,
        subject: Subject,
        check: str,
        findings: list[Finding],
        now_s: float,
        simulated: bool = False,
    ) -> None:
        """`findings` is all that `check` finds wrong with the subject now."""
        found = {self.report(node, subject, finding, now_s, check, simulated) for finding in findings}
        self.clear_where(
            lambda e: e.check == check and e.device_key == subject.key and e.fault.id not in found,
            "seen good again",
            now_s,
        )

    def clear_where(self, matches: Callable[[Entry], bool], reason: str, now_s: float) -> None:
        for entry in [entry for entry in self.entries.values() if matches(entry)]:
            evidence = (*entry.fault.evidence, clean(f"cleared: {reason}"))
            entry.fault = replace(entry.fault, state=State.CLEARED, evidence=evidence)
            self._announce(entry, Change.CLEARED, now_s)
            del self.entries[entry.fault.id]
            self.changes.entries[entry.fault.id] = None

    def expire(self, now_s: float) -> None:
        self.clear_where(
            lambda e: e.clearing is Clearing.QUIET and now_s - e.fault.last_seen_unix_s >= e.quiet_s,
            "it did not repeat",
            now_s,
        )

    def rebooted(self, now_s: float) -> None:
        self.clear_where(lambda e: e.clearing is Clearing.REBOOT, "the node rebooted", now_s)

    def relabel(self, subject: Subject) -> None:
        """A log line can name a device by its address before any collector has given it a label."""
        for entry in self.entries.values():
            if entry.device_key == subject.key and entry.fault.device != subject.label:
                entry.fault = replace(entry.fault, device=subject.label)
                self.changes.entries[entry.fault.id] = entry

    def _regrade(self, entry: Entry, rule: Rule, line: str) -> None:
        entry.clearing, entry.quiet_s = rule.clearing, rule.quiet_s
        entry.fault = replace(
            entry.fault,
            severity=rule.severity,
            action=rule.action,
            summary=clean(rule.summary),
            next_step=rule.next_step,
            clears=rule.clears,
            # The first line is never pushed out, so it is the one that explains the grade.
            evidence=(line, *(other for other in entry.fault.evidence if other != line)),
        )

    def _announce(self, entry: Entry, change: Change, at_s: float) -> None:
        if entry.fault.severity not in entry.severities:
            entry.severities += (entry.fault.severity,)
        entry.event_id, entry.change, entry.event_unix_s = self._new_event_id(), change, at_s
        self.changes.events.append(entry.event)
        self.changes.entries[entry.fault.id] = entry
        self.version += 1


def _gravity(graded: Fault | Rule) -> tuple[int, int]:
    return SEVERITY_RANK[graded.severity], ACTION_RANK[graded.action]


def _with_line(evidence: tuple[str, ...], line: str) -> tuple[str, ...]:
    """The first line and the latest few."""
    if line in evidence:
        return evidence
    return (evidence[0], *(*evidence[1:], line)[1 - _EVIDENCE_LINES :])
