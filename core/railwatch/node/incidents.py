"""Turns log lines into incidents.

One failure logs many lines of several codes. Lines about one device, with no gap of over ten
seconds, are one burst, and make one fault under the worst code among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from railwatch.faults import holds, host, xids
from railwatch.faults.ledger import Entry
from railwatch.faults.log_lines import LogReader
from railwatch.faults.model import Fault, Severity
from railwatch.faults.rules import DAY_S, Clearing, Finding, Rule, Subject, gravity
from railwatch.faults.sightings import Effect, Sighting
from railwatch.faults.track import Track
from railwatch.node.clerk import Clerk

_BURST_GAP_S = 10.0
_OLD_LINE_S = 2 * 3600.0
# Root can write any line to the log, so even the number of devices that lines name is bounded.
_MOST_PLACES = 1024
_NVLINK_CODES = {f"xid-{xid}" for xid in (74, 109, *range(144, 151))}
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


class Incidents:
    def __init__(
        self, clerk: Clerk, subject_at: Callable[[str], Subject], remap_is_read: Callable[[str], bool]
    ) -> None:
        self._clerk = clerk
        self._subject_at = subject_at
        self._remap_is_read = remap_is_read
        self._reader = LogReader()
        self._bursts: dict[str, _Burst] = {}
        self._tracks: dict[str, Track] = {}
        self._page_faults_s: dict[str, float] = {}
        # By address, the latest line that would explain a port's being down.
        self.explanations: dict[str, str] = {}

    def read(self, message: str) -> Sighting | None:
        return self._reader.read(message)

    def record(self, sighting: Sighting, message: str, age_s: float, stamp_s: float) -> None:
        """`stamp_s` gives the time between lines. `age_s` is how long ago this one was logged."""
        clerk, rule, subject = self._clerk, sighting.rule, self._subject_at(sighting.where)
        at_s = clerk.now_s - age_s
        if subject.key not in self._tracks and len(self._tracks) >= _MOST_PLACES:
            subject = Subject("host", "host")
        track = self._tracks.setdefault(subject.key, Track(clerk.rules))
        track.advance(stamp_s, {})
        if sighting.effect is Effect.EXPLAINS:
            self.explanations[subject.pci] = message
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
        if rule.clearing in (Clearing.RESET, Clearing.REBOOT) and age_s > _OLD_LINE_S:
            rule = xids.doubted(rule)

        self.close_bursts(stamp_s)
        finding, details = Finding(rule, message), sighting.effect is Effect.DETAILS
        if (
            details
            and (entry := clerk.entry(subject.key, rule.code))
            and gravity(rule) <= gravity(entry.fault)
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

    def reset(self, key: str, reason: str) -> None:
        self._clerk.ledger.clear_where(
            lambda e: e.device_key == key and e.clearing is Clearing.RESET,
            reason,
            self._clerk.now_s,
            cured=True,
        )

    def defer_to_remap_state(self, key: str, failed: bool) -> None:
        """Where NVML shows how remapping stands, that decides, and the lines raise no second alarm."""
        clerk = self._clerk
        codes = ("xid-63", "xid-64") if failed else ("xid-63",)
        reason = "NVML's remapping state speaks for it"
        clerk.ledger.clear_where(lambda e: e.device_key == key and e.fault.code in codes, reason, clerk.now_s)

    def _count(self, subject: Subject, sighting: Sighting, message: str, age_s: float) -> None:
        """A line whose rule is a rate belongs to no burst."""
        clerk = self._clerk
        for finding in self._tracks[subject.key].count(sighting.rule, sighting.amount, "logged"):
            rule = clerk.graded(subject.key, finding.rule)
            if rule.clearing is not Clearing.QUIET or age_s < rule.quiet_s:
                clerk.occurred(subject, Finding(rule, f"{finding.evidence}: {message}"), clerk.now_s - age_s)

    def _end(self, subject: Subject, sighting: Sighting, message: str) -> None:
        code = sighting.rule.code
        if sighting.effect is Effect.RESETS:
            self.reset(subject.key, message)

        def ended(entry: Entry) -> bool:
            led_by_it = entry.fault.code in _NVLINK_CODES and code in entry.fault.related
            return entry.device_key == subject.key and (entry.fault.code == code or led_by_it)

        self._clerk.ledger.clear_where(ended, message, self._clerk.now_s)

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
        return entry

    def _was_here_today(self, subject: Subject, rule: Rule, at_s: float) -> bool:
        earlier = self._clerk.ledger.history.of(subject.key, {rule.code})
        return any(at_s - past.fault.first_seen_unix_s <= DAY_S for past in earlier)

    def _join(self, burst: _Burst, finding: Finding, at_s: float) -> None:
        ledger, rule, leader = self._clerk.ledger, finding.rule, burst.leader
        if rule.code == leader.fault.code:
            self._clerk.occurred(burst.subject, finding, at_s)
        elif rule.code == xids.RECOVERY_CODE and leader.fault.severity is not Severity.INFO:
            # The driver's own word on what the incident needs.
            ledger.add_line(leader, finding.evidence, at_s, [rule.code])
            if gravity(rule) > gravity(leader.fault) or leader.fault.code in _NVLINK_CODES:
                summary = f"{leader.fault.summary.partition(';')[0]}; {rule.summary.partition(', ')[2]}"
                ledger.regrade(leader, replace(rule, summary=summary), leader.fault.evidence[0], at_s)
        elif _rank(rule, rule.follows) > _rank(leader.fault, burst.follows) or _would_hide(leader, rule):
            absorbs, burst.raised = burst.raised, self._clerk.entry(burst.subject.key, rule.code) is None
            burst.leader, burst.follows = self._lead(burst.subject, finding, at_s), rule.follows
            if absorbs:
                self._absorb(burst.leader, leader, at_s)
        else:
            ledger.add_line(leader, finding.evidence, at_s, [rule.code])

    def _absorb(self, leader: Entry, other: Entry, at_s: float) -> None:
        ledger, fault = self._clerk.ledger, other.fault
        ledger.add_line(leader, fault.evidence[0], at_s, (fault.code, *fault.related), fault.count)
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
                clerk.occurred(burst.subject, finding, clerk.now_s)


def _is_page_fault_repeat(entry: Entry) -> bool:
    return entry.fault.code == xids.REPEATS.code and all("Xid 31" in line for line in entry.fault.evidence)


def _rank(graded: Fault | Rule, follows: bool) -> tuple[int, int, bool]:
    return *gravity(graded), not follows


def _would_hide(leader: Entry, rule: Rule) -> bool:
    """A drain must not be folded into a fault that a job can have held."""
    return leader.holdable and rule.severity is Severity.CRITICAL and rule.code not in holds.RETRYABLE
