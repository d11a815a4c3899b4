"""Takes findings to the ledger: by the site's rules, as one fault for one cause, and held if a job may."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from railwatch.devices.nvidia import rules as nvidia_rules
from railwatch.faults import holds
from railwatch.faults.ledger import Entry, Ledger, fault_id
from railwatch.faults.model import Action, Clearing, Fault, Hold, Severity, State
from railwatch.faults.overrides import RuleOverrides
from railwatch.faults.rules import Finding, Rule, Subject, seriousness
from railwatch.node.job_registry import JobRegistry

# The driver withdraws a UCE's side effects one by one, and perhaps after the UCE itself.
_SIDE_EFFECTS_OUTLAST_S = 60.0
# Two of the longest intervals between samples.
_COUNTED_WITHIN_S = 120.0
_INSPECT = (
    "Drain the node and have the hardware inspected. `railwatch evidence` saves what the vendor asks for."
)


class FaultPolicy:
    def __init__(
        self, node: str, ledger: Ledger, rules: RuleOverrides, jobs: JobRegistry, simulated: bool
    ) -> None:
        self.ledger = ledger
        self.rules = rules
        self.now_s = 0.0
        self._node = node
        self._jobs = jobs
        self._simulated = simulated

    @contextlib.contextmanager
    def batch(self, now_unix_s: float) -> Iterator[None]:
        """All else is called within one. Its events are made at its end, once the holds are decided."""
        self.now_s = now_unix_s
        with self.ledger.batch(now_unix_s):
            yield
            self._review_holds()

    def entry(self, key: str, code: str) -> Entry | None:
        return self.ledger.entries.get(fault_id(self._node, key, code))

    def graded(self, key: str, rule: Rule) -> Rule:
        """A fault that a reset or a reboot has failed to cure asks for repair."""
        rule = self.rules.graded(rule)
        if rule.severity is not Severity.CRITICAL or rule.action not in (Action.RESET_DEVICE, Action.REBOOT):
            return rule
        entry, history = self.entry(key, rule.code), self.ledger.history
        began_s = entry.fault.first_seen_unix_s if entry else self.now_s
        # What was logged before the reboot can be a state after it: Xid 79, and then a missing GPU.
        causes = {past.fault.code for past in history.past if past.fault.code.startswith(rule.symptom_of)}
        if entry and entry.rebooted:
            why = "a reboot did not cure it"
        elif rule.code != holds.CONTAINED and history.came_back(key, {rule.code, *causes}, began_s):
            why = "this happened again after a reset or a reboot"
        else:
            return rule
        clearing = rule.clearing if rule.clearing is Clearing.RECOVERY else Clearing.OPERATOR
        summary = f"{rule.summary}; {why}"
        return replace(rule, action=Action.REPAIR, summary=summary, next_step=_INSPECT, clearing=clearing)

    def occurred(self, subject: Subject, finding: Finding, at_s: float) -> Entry:
        """The finding has been `graded`."""
        return self.ledger.report(self._node, subject, finding, at_s, simulated=self._simulated)

    def found(self, subject: Subject, check: str, findings: list[Finding] | None) -> None:
        """All that a check finds on a device now; None if it cannot tell."""
        if findings is None or not (findings or self.ledger.stands(check, subject.key)):
            return
        states: list[Finding] = []
        for finding in self._fold_side_effects(subject, findings):
            rule = self.graded(subject.key, finding.rule)
            if cause := self._cause_of(subject, finding.rule, states):
                self._clear_symptom(subject, rule, cause)
            elif rule.clearing is Clearing.RECOVERY:
                states.append(finding._replace(rule=rule))
            else:
                self.occurred(subject, finding._replace(rule=rule), self.now_s)
        self.ledger.reconcile(self._node, subject, check, states, self.now_s, self._simulated)

    def _cause_of(self, subject: Subject, rule: Rule, states: list[Finding]) -> str:
        """The code of a fault that says as much about the device already."""
        if not rule.symptom_of:
            return ""
        if rule is nvidia_rules.UNCORRECTED and self._was_just_contained(subject):
            return holds.CONTAINED
        others: list[Fault | Rule] = [
            entry.fault
            for entry in self.ledger.entries.values()
            if entry.device_key in (subject.key, subject.pci) and entry.fault.state is State.ACTIVE
        ]
        others += (state.rule for state in states)
        least = seriousness(self.rules.graded(rule))
        for other in others:
            # Being one of a whole family of codes shows a connection only in a grave fault.
            grave = other.severity is Severity.CRITICAL
            named = other.code in rule.symptom_of or (grave and other.code.startswith(rule.symptom_of))
            if named and other.code != rule.code and seriousness(other) >= least:
                return other.code
        return ""

    def _was_just_contained(self, subject: Subject) -> bool:
        """The driver logs a contained error and counts it too. The count must not make it a drain."""
        faults = [past.fault for past in self.ledger.history.of(subject.key, {holds.CONTAINED})]
        faults += (entry.fault for entry in self.ledger.entries.values() if entry.device_key == subject.key)
        return any(
            holds.CONTAINED in (fault.code, *fault.related)
            and self.now_s - fault.last_seen_unix_s <= _COUNTED_WITHIN_S
            for fault in faults
        )

    def _clear_symptom(self, subject: Subject, rule: Rule, cause: str) -> None:
        if (entry := self.entry(subject.key, rule.code)) and rule.clearing is Clearing.RECOVERY:
            self.ledger.clear_where(lambda other: other is entry, f"it is part of {cause}", self.now_s)

    def _raw(self, key: str, code: str, since_s: float) -> holds.Raw:
        return holds.Raw(holds.Place(self._node, key), code, round(since_s * 1000))

    def _judge(self, raws: list[holds.Raw]) -> dict[holds.Raw, holds.Verdict]:
        jobs = self._jobs
        return holds.judge(
            raws, jobs.for_holds(self._node), jobs.reports(self._node), round(self.now_s * 1000), jobs.windows
        )

    def _fold_side_effects(self, subject: Subject, findings: list[Finding]) -> list[Finding]:
        if not any(finding.rule.code == holds.UCE for finding in findings):
            return findings
        raws = [self._raw(subject.key, f.rule.code, f.since_unix_s or self.now_s) for f in findings]
        effects = {
            r.code for r, verdict in self._judge(raws).items() if verdict.phase is holds.Phase.SIDE_EFFECT
        }
        folded = [f.rule for f in findings if f.rule.code in effects and f.rule.holdable]
        for rule in folded:
            self._clear_symptom(subject, rule, holds.UCE)
        codes = tuple(rule.code for rule in folded)
        return [
            finding._replace(related=codes) if finding.rule.code == holds.UCE else finding
            for finding in findings
            if finding.rule.code not in codes
        ]

    def _review_holds(self) -> None:
        entries = [entry for entry in self.ledger.entries.values() if entry.holdable or entry.fault.hold]
        if not entries:
            return
        over = [
            past
            for past in self.ledger.history.past
            if past.fault.code == holds.UCE and self.now_s - past.cleared_unix_s <= _SIDE_EFFECTS_OUTLAST_S
        ]
        for entry in entries:
            # A clock that steps back must not lengthen a hold.
            if entry.fault.first_seen_unix_s > self.now_s:
                entry.fault = replace(entry.fault, first_seen_unix_s=self.now_s)
        raws = [self._raw(e.device_key, e.fault.code, e.fault.first_seen_unix_s) for e in entries]
        verdicts = self._judge(
            [*raws, *(self._raw(p.device_key, holds.UCE, p.fault.first_seen_unix_s) for p in over)]
        )
        for entry, raw in zip(entries, raws, strict=True):
            verdict, hold = verdicts[raw], None
            if entry.holdable and verdict.phase is holds.Phase.RECOVERED and not entry.check:
                # No driver withdraws a line of the log.
                self.ledger.clear_where(lambda other: other is entry, verdict.reason, self.now_s)  # noqa: B023
                continue
            if entry.holdable and verdict.phase:
                ends_s = [p.cleared_unix_s for p in over if p.device_key == entry.device_key]
                until_s = max([entry.fault.first_seen_unix_s, *ends_s]) + _SIDE_EFFECTS_OUTLAST_S
                hold = Hold(verdict.reason, until_s if verdict.until_ms is None else verdict.until_ms / 1000)
            self.ledger.hold(entry, hold, self.now_s)
