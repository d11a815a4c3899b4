"""Turns log lines into incidents.

One failure logs many lines of several codes. Lines about one device, with no gap of over ten
seconds, are one burst, and make one fault under the worst code among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from railwatch.devices import host
from railwatch.devices.log_lines import LogReader
from railwatch.devices.nvidia import rules, xids
from railwatch.faults import holds
from railwatch.faults.ledger import Entry
from railwatch.faults.log_match import Effect, LogMatch
from railwatch.faults.model import Clearing, Fault, Severity
from railwatch.faults.rules import Finding, Rule, Subject, seriousness
from railwatch.faults.track import DeviceTracker
from railwatch.node.policy import FaultPolicy
from railwatch.readings import Device
from railwatch.util.text import clean
from railwatch.util.units import DAY_S

_BURST_GAP_S = 10.0
_OLD_LINE_S = 2 * 3600.0
# Root can write any line to the log, so even the number of devices that lines name is bounded.
_MOST_PLACES = 1024
_MOST_MEMBERS = 16
_COUNTED_WITHIN_S = 60.0
# Xid 154, the driver's own word, overrides what these lines say of themselves.
_OVERRIDDEN = {f"xid-{xid}" for xid in (74, 109, *range(144, 151))}
_AGAIN = "This needs no drain. Restart the job that was hit, and reset the GPU when it is next idle."


@dataclass
class _Burst:
    subject: Subject
    leader: Entry
    follows: bool
    # Whether this burst raised its leader, which may then give way to a worse code.
    raised: bool
    last_s: float
    codes: set[str] = field(default_factory=set)
    # The TPCs that its Xid 13 lines name.
    spots: set[str] = field(default_factory=set)


class LogBursts:
    def __init__(
        self, clerk: FaultPolicy, subject_at: Callable[[str], Subject], remap_is_read: Callable[[str], bool]
    ) -> None:
        self._clerk = clerk
        self._subject_at = subject_at
        self._remap_is_read = remap_is_read
        self._reader = LogReader()
        self._bursts: dict[str, _Burst] = {}
        self._tracks: dict[str, DeviceTracker] = {}
        self._page_faults_s: dict[str, float] = {}
        # By address, the latest line that would explain a port's being down.
        self.explanations: dict[str, str] = {}

    def read(self, message: str) -> LogMatch | None:
        return self._reader.read(message)

    def record(self, sighting: LogMatch, message: str, age_s: float, stamp_s: float) -> None:
        """`stamp_s` gives the time between lines. `age_s` is how long ago this one was logged."""
        clerk, rule, subject = self._clerk, sighting.rule, self._subject_at(sighting.where)
        at_s = clerk.now_s - age_s
        if subject.key not in self._tracks and len(self._tracks) >= _MOST_PLACES:
            subject = Subject("host", "host")
        track = self._tracks.setdefault(subject.key, DeviceTracker(clerk.rules))
        track.advance(stamp_s, {})
        if sighting.effect is Effect.EXPLAINS:
            self.explanations[subject.key] = clean(message)
            return
        if sighting.effect in (Effect.ENDS, Effect.RESETS):
            self._end(subject, sighting, message)
            return
        if rule.limit:
            self._count(subject, sighting, message, age_s)
            return
        if rule.code == "xid-63" and subject.key not in self._bursts and self._remap_is_read(subject.key):
            return
        if rule.code == "xid-74" and sighting.spot:
            limit, window_s = clerk.rules.threshold(xids.THIRD_PARITY_ERROR)
            rule = xids.THIRD_PARITY_ERROR if track.total(sighting.spot, 1, window_s) >= limit else rule
        rule = clerk.graded(subject.key, rule)
        if rule.clearing is Clearing.QUIET and age_s >= rule.quiet_s:
            return
        # A reset may have gone unseen. A reboot cannot have: it would have emptied the log.
        if rule.clearing is Clearing.RESET and age_s > _OLD_LINE_S:
            rule = xids.doubted(rule)

        self.close_bursts(stamp_s)
        finding, details = Finding(rule, clean(message)), sighting.effect is Effect.DETAILS
        if (
            details
            and (entry := clerk.entry(subject.key, rule.code))
            and seriousness(rule) <= seriousness(entry.fault)
        ):
            clerk.ledger.add_line(entry, message, at_s, count=0)
            return
        burst = self._bursts.get(subject.key) if subject.pci else None
        if burst is None or burst.leader.fault.id not in clerk.ledger.entries:
            burst = self._bursts[subject.key] = self._open(subject, finding, at_s, stamp_s)
        else:
            self._join(burst, finding, at_s)
        burst.last_s = stamp_s
        burst.codes.add(rule.code)
        if rule.code == "xid-13" and sighting.spot and len(burst.spots) < 2:
            burst.spots.add(sighting.spot)
        if rule.code == "xid-79":
            self._absorb_surprise_down(burst, at_s)

    def close_bursts(self, stamp_s: float) -> None:
        for key in [key for key, burst in self._bursts.items() if abs(stamp_s - burst.last_s) > _BURST_GAP_S]:
            self._judge_repeats(self._bursts.pop(key))

    def forget(self, key: str, code: str) -> None:
        if key in self._tracks:
            self._tracks[key].forget(code)

    def compare_with_driver(self, gpu: Device) -> None:
        """A reset leaves no line in the log. It shows as the end of all that asked for one."""
        ledger, asks = self._clerk.ledger, rules.asks_for_reset(gpu)
        for entry in self._entries_of(gpu.key):
            if entry.clearing is not Clearing.RESET or asks is None:
                continue
            if not asks and (entry.reset_asked or self._was_cured_unseen(entry, gpu)):
                self._cure(entry, "the GPU has been reset")
            elif entry.reset_asked != asks:
                entry.reset_asked = asks
                ledger.save(entry)
        # Where NVML shows how remapping stands, that decides, and the lines raise no second alarm.
        if "remap_failed" in gpu.values:
            codes = {"xid-63", "xid-64"} if gpu.values["remap_failed"] else {"xid-63"}
            for entry in self._entries_of(gpu.key):
                if entry.fault.code in codes:
                    self._withdraw(entry, codes, "NVML's remapping state speaks for it")

    def _was_cured_unseen(self, entry: Entry, gpu: Device) -> bool:
        """Xid 48 raises a count that only a reset zeroes, which may have happened before anyone looked."""
        grave = {code for code, member in entry.members.items() if member.rule.severity is Severity.CRITICAL}
        late = (
            entry.reset_asked is None and self._clerk.now_s - entry.fault.last_seen_unix_s > _COUNTED_WITHIN_S
        )
        return late and grave == {"xid-48"} and "ecc_uncorrected_total" in gpu.values

    def _entries_of(self, key: str) -> list[Entry]:
        return [
            entry
            for entry in self._clerk.ledger.entries.values()
            if entry.device_key == key and not entry.check
        ]

    def _cure(self, entry: Entry, reason: str) -> None:
        self._clerk.ledger.clear_where(lambda other: other is entry, reason, self._clerk.now_s, cured=True)

    def _count(self, subject: Subject, sighting: LogMatch, message: str, age_s: float) -> None:
        """A line whose rule is a rate belongs to no burst."""
        clerk = self._clerk
        for finding in self._tracks[subject.key].count(sighting.rule, sighting.amount, "logged"):
            rule = clerk.graded(subject.key, finding.rule)
            if rule.clearing is not Clearing.QUIET or age_s < rule.quiet_s:
                clerk.occurred(subject, Finding(rule, f"{finding.evidence}: {message}"), clerk.now_s - age_s)

    def _end(self, subject: Subject, sighting: LogMatch, message: str) -> None:
        code = sighting.rule.code
        for entry in self._entries_of(subject.key):
            if sighting.effect is Effect.RESETS and entry.clearing is Clearing.RESET:
                self._cure(entry, message)
            elif code in entry.members:
                self._withdraw(entry, {code, *(_OVERRIDDEN if code == xids.RECOVERY_CODE else ())}, message)

    def _withdraw(self, entry: Entry, codes: set[str], reason: str) -> None:
        entry.members = {code: member for code, member in entry.members.items() if code not in codes}
        self._follow_members(entry, reason)

    def _follow_members(self, entry: Entry, reason: str) -> None:
        """After its members have changed, an incident is under the gravest of them, or is over."""
        clerk, fault = self._clerk, entry.fault
        best = max(entry.members.values(), key=lambda m: _rank(m.rule, m.rule.follows), default=None)
        if best and best.rule.code == fault.code:
            clerk.ledger.regrade(entry, best.rule, best.evidence, clerk.now_s)
            clerk.ledger.save(entry)
            return
        clerk.ledger.clear_where(lambda other: other is entry, reason, clerk.now_s)
        if best:
            subject, at_s = Subject(entry.device_key, fault.device, fault.pci), fault.last_seen_unix_s
            heir = clerk.occurred(subject, best, at_s)
            for member in entry.members.values():
                self._fold(heir, member, at_s, count=0)

    def _fold(self, leader: Entry, finding: Finding, at_s: float, count: int = 1) -> None:
        rule, members = finding.rule, leader.members
        if (
            seriousness(rule) > seriousness(members[rule.code].rule)
            if rule.code in members
            else _has_room(members, rule)
        ):
            members[rule.code] = finding
        self._clerk.ledger.add_line(leader, finding.evidence, at_s, [rule.code], count)

    def _open(self, subject: Subject, finding: Finding, at_s: float, stamp_s: float) -> _Burst:
        raised = self._clerk.entry(subject.key, finding.rule.code) is None
        return _Burst(subject, self._lead(subject, finding, at_s), finding.rule.follows, raised, stamp_s)

    def _lead(self, subject: Subject, finding: Finding, at_s: float) -> Entry:
        clerk, rule = self._clerk, finding.rule
        standing = clerk.entry(subject.key, rule.code)
        # While a fault waits for its cure, its lines are more of the same incident.
        is_another = standing is not None and standing.clearing is Clearing.QUIET
        if rule.holdable and (standing or self._was_here_today(subject, rule, at_s)):
            severity = Severity.CRITICAL if rule.severity is Severity.CRITICAL else Severity.WARNING
            next_step = rule.next_step if rule.severity is Severity.CRITICAL else _AGAIN
            summary = f"{rule.summary}, again within a day"
            rule = replace(rule, severity=severity, summary=summary, next_step=next_step, holdable=False)
        entry = clerk.occurred(subject, finding._replace(rule=rule), at_s)
        clerk.ledger.add_line(entry, finding.evidence, at_s, count=0, incidents=is_another)
        self._fold(entry, finding._replace(rule=rule), at_s, count=0)
        return entry

    def _was_here_today(self, subject: Subject, rule: Rule, at_s: float) -> bool:
        earlier = self._clerk.ledger.history.of(subject.key, {rule.code})
        return any(at_s - past.fault.first_seen_unix_s <= DAY_S for past in earlier)

    def _join(self, burst: _Burst, finding: Finding, at_s: float) -> None:
        rule, leader = finding.rule, burst.leader
        if rule.code == leader.fault.code:
            self._clerk.occurred(burst.subject, finding, at_s)
            self._fold(leader, finding, at_s, count=0)
        elif _rank(rule, rule.follows) > _rank(leader.fault, burst.follows) or _would_hide(leader, rule):
            absorbs, burst.raised = burst.raised, self._clerk.entry(burst.subject.key, rule.code) is None
            burst.leader, burst.follows = self._lead(burst.subject, finding, at_s), rule.follows
            if absorbs:
                self._absorb(burst.leader, leader, at_s)
        else:
            self._fold(leader, finding, at_s)
            if rule.code == xids.RECOVERY_CODE and leader.fault.code in _OVERRIDDEN:
                own = leader.members[leader.fault.code]
                eased = replace(rule, code=own.rule.code, summary=own.rule.summary, follows=False)
                leader.members[eased.code] = own._replace(rule=eased)
                self._follow_members(leader, finding.evidence)

    def _absorb(self, leader: Entry, other: Entry, at_s: float) -> None:
        ledger, fault = self._clerk.ledger, other.fault
        ledger.add_line(leader, fault.evidence[0], at_s, count=fault.count)
        for member in other.members.values():
            self._fold(leader, member, at_s, count=0)
        ledger.clear_where(lambda entry: entry is other, f"it is part of {leader.fault.code}", at_s)

    def _absorb_surprise_down(self, burst: _Burst, at_s: float) -> None:
        """With no PCI tree to ask, as in a saved log, only the time shows whose bridge reported it."""
        for other in list(self._bursts.values()):
            unmapped = other.subject.label == other.subject.pci and other is not burst
            if unmapped and other.raised and other.leader.fault.code == host.AER_FATAL.code:
                self._absorb(burst.leader, self._bursts.pop(other.subject.key).leader, at_s)

    def _judge_repeats(self, burst: _Burst) -> None:
        """Errors that are scattered, or on several GPUs, point to the application."""
        clerk, key = self._clerk, burst.subject.key
        limit, window_s = clerk.rules.threshold(xids.REPEATS)
        if "xid-31" in burst.codes:
            self._page_faults_s[key] = burst.last_s
            if sum(abs(burst.last_s - at_s) <= window_s for at_s in self._page_faults_s.values()) > 1:
                reason = "other GPUs have it too"
                clerk.ledger.clear_where(_is_page_fault_repeat, reason, clerk.now_s)
                return
            what = "Xid 31"
        elif len(burst.spots) == 1:
            what = f"Xid 13 on {min(burst.spots)}"
        else:
            return
        if burst.leader.fault.severity is Severity.INFO:
            self._tracks[key].advance(burst.last_s, {})
            if (times := self._tracks[key].total(what, 1, window_s)) >= limit:
                finding = Finding(
                    clerk.graded(key, xids.REPEATS), f"{what}, in {times:.0f} separate incidents"
                )
                self._report_repeat(burst, finding)

    def _report_repeat(self, burst: _Burst, finding: Finding) -> None:
        clerk = self._clerk
        only_page_faults = "xid-31" in burst.codes and all(
            _is_page_fault_repeat(entry)
            for entry in clerk.ledger.entries.values()
            if entry.device_key == burst.subject.key and entry.fault.code == xids.REPEATS.code
        )
        entry = clerk.occurred(burst.subject, finding, clerk.now_s)
        entry.only_page_faults = only_page_faults
        clerk.ledger.save(entry)


def _is_page_fault_repeat(entry: Entry) -> bool:
    if entry.fault.code != xids.REPEATS.code:
        return False
    if entry.only_page_faults is None:
        # An older agent stored it, in words that stay as they are whatever today's evidence says.
        return all(line.startswith("Xid 31,") for line in entry.fault.evidence)
    return entry.only_page_faults


def _has_room(members: dict[str, Finding], rule: Rule) -> bool:
    """Only a few dozen codes can be critical, and none of those may be forgotten."""
    return len(members) < _MOST_MEMBERS or (
        rule.severity is Severity.CRITICAL and len(members) < 8 * _MOST_MEMBERS
    )


def _rank(graded: Fault | Rule, follows: bool) -> tuple[int, int, bool]:
    return *seriousness(graded), not follows


def _would_hide(leader: Entry, rule: Rule) -> bool:
    """A drain must not be folded into a fault that a job can have held."""
    return leader.holdable and rule.severity is Severity.CRITICAL and rule.code not in holds.RETRYABLE
