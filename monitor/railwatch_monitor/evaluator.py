"""The monitor's verdicts, from the fleet to the ledger, the incidents and the disk."""

import asyncio
import functools
import time
from collections.abc import Callable, Mapping, Sequence, Set

import msgspec
from msgspec.structs import replace

from railwatch.bus.outbox import Outbox
from railwatch.config import Config
from railwatch.devices import ports
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules
from railwatch.faults.model import Fault, Notice, State, find
from railwatch.faults.overrides import RuleOverrides
from railwatch.faults.rules import Finding, Rule, Subject
from railwatch.fleet.fleet import Fleet
from railwatch.incidents import outliers, tracker
from railwatch.incidents.causes import Causes, Scene, Wait
from railwatch.incidents.known_faults import Kept, KnownFaults
from railwatch.incidents.lost_nodes import LostNodes
from railwatch.incidents.tracker import Incident, IncidentTracker
from railwatch.runtime.store import Store
from railwatch.util import hostlist
from railwatch.util.names import FLEET
from railwatch.wire.incidents import IncidentEvent


class _Seen(msgspec.Struct):
    nodes: set[str] = set()
    in_maintenance_until: dict[str, float] = {}
    retired: set[str] = set()


class FleetEvaluator:
    def __init__(self, config: Config, fleet: Fleet, store: Store, outbox: Outbox, simulated: bool) -> None:
        self._cluster, self._fleet, self._outbox, self.simulated = config.cluster, fleet, outbox, simulated
        self.ledger, seen = outbox.ledger, store.fact("seen", _Seen())
        rulebook = RuleOverrides(config.faults.overrides)
        # However a site grades them, the monitor's own faults are no evidence against a node (promise 2).
        self.ledger.grade = lambda rule: rulebook.graded(replace(rule, never_drains=True))
        self.lost, self.retired = LostNodes(self.ledger, seen.nodes, seen.in_maintenance_until), seen.retired
        self.known = KnownFaults(store.facts("known/", Kept))
        self._waits = [wait for waits in store.facts("waits", list[Wait]) for wait in waits]
        self._causes = Causes(rulebook.threshold(ports.FLAPPING)[0], self._waits)
        self.incidents = IncidentTracker(
            self.ledger, store.facts("incident/", Incident), self._causes, simulated
        )
        self._outliers, self._outliers_s = outliers.Outliers(self.ledger), 0.0
        self._seen_has_changed = False
        # Set whenever an incident is raised, changes or ends.
        self.news = asyncio.Event()

    def judge(self, horizon_s: float | None) -> list[Incident]:
        """Returns the incidents' events. Without a horizon, what is known of nodes stands still."""
        fleet, lost, now_unix_s = self._fleet, self.lost, time.time()
        if horizon_s is not None:
            before = len(lost.seen), dict(lost.excused), len(self.retired)
            fleet.tick(horizon_s)
            self.retired -= {name for name in self.retired if fleet.node(name).live}
            nodes = (
                {n: node for n, node in fleet.nodes.items() if n not in self.retired}
                if self.retired
                else fleet.nodes
            )
            lost.judge(nodes, horizon_s, now_unix_s, self.simulated)
            if (len(lost.seen), lost.excused, len(self.retired)) != before:
                self._seen_has_changed = True
            is_absent = functools.partial(lost.is_absent, horizon_s=horizon_s)
            for fault in self.known.follow(nodes, is_absent, horizon_s, now_unix_s):
                self._announce_end(fault, "its agent restarted without its state file, and does not find it")
            if horizon_s - self._outliers_s >= outliers.EVERY_S:
                self._outliers_s = horizon_s
                self._outliers.judge(nodes, now_unix_s)
        self.ledger.expire(now_unix_s)
        reporting = lost.seen - {name for name, until_s in lost.excused.items() if now_unix_s < until_s}
        faults = (fault for name in self.known.nodes for fault in self.known.faults(name))
        scene = Scene(
            fleet.nodes, reporting, fleet.topology, time.monotonic(), now_unix_s, self.known.port_losses
        )
        events, touched = self.incidents.judge(faults, scene)
        waits = self._causes.waits
        if waits != self._waits:
            self._waits = waits
            self._outbox.set_fact("waits", waits)
        for identity in touched:
            self._outbox.set_fact(f"incident/{identity}", self.incidents.open.get(identity))
        self.store_changes()
        self._outbox.notice_changes()
        if events:
            self.news.set()
        return events

    def take_alert(self, fault: Fault) -> None:
        """Call `store_changes` after a batch of these. The monitor's own alerts tell it nothing."""
        if fault.code in fleet_rules.CODES or fault.node == FLEET or fault.node in self.retired:
            return
        if fault.cabling:
            fault = replace(fault, cabling=fault.cabling.traced(fault.node, self._fleet.topology.fabric))
        self.known.alert(fault, time.monotonic())
        if fault.node not in self.lost.seen:
            self.lost.seen.add(fault.node)
            self._seen_has_changed = True

    def events(self, wanted: Callable[[bool], bool] = lambda _: True) -> list[IncidentEvent]:
        """The latest of each open incident that is wanted, by whether it has been critical."""
        return [self.event(each) for each in self.incidents.open.values() if wanted(each.was_critical)]

    def event(self, incident: Incident) -> IncidentEvent:
        return tracker.latest_event(incident, self._cluster)

    def set_state(self, rule: Rule, subject: str, evidence: str) -> None:
        """A fault of the whole fleet, which ends with empty evidence."""
        findings = [Finding(rule, evidence)] * bool(evidence)
        self.ledger.reconcile(
            FLEET, Subject(subject, subject), rule.code, findings, time.time(), self.simulated
        )

    def set_stuck(self, stuck: Mapping[str, str], drained: Set[str]) -> None:
        """By node, why it does not return. The fault is active for as long as the drain does."""
        rule, now_unix_s = fleet_rules.STILL_DRAINED, time.time()
        for name, why in stuck.items():
            self.ledger.report(name, Subject("slurm", "slurm"), Finding(rule, why), now_unix_s, rule.code)
        self.ledger.clear_where(
            lambda entry: entry.fault.code == rule.code and entry.fault.node not in drained,
            "Railwatch's drain is gone",
            now_unix_s,
        )

    def ack(self, node: str, wanted: str, ack: Notice) -> Fault:
        findings = [entry.fault for entry in self.ledger.entries.values() if entry.fault.node == node]
        fault = find(node, [*findings, *self.known.faults(node)], wanted)
        if entry := self.ledger.entries.get(fault.id):
            self.ledger.ack(entry, ack, time.time())
            return entry.fault
        self.ledger.relay(acked := self.known.ack(fault, ack), time.time())
        self.store_changes()
        return acked

    def clear(self, node: str, wanted: str, by: str) -> Fault:
        """Only a fault that its agent has forgotten. Any other would be back when the agent next reports."""
        fault = find(node, self.known.forgotten.get(node, ()), wanted)
        self.known.end(fault)
        self._announce_end(fault, f"by {by}")
        self.store_changes()
        return fault

    def strangers(self, names: Sequence[str]) -> list[str]:
        return hostlist.in_order(set(names) - self._fleet.nodes.keys() - self.lost.seen - self.retired)

    def retire(self, names: Sequence[str], by: str) -> None:
        if live := [name for name in names if self._fleet.node(name).live]:
            raise RailwatchError(f"{hostlist.brief(live)} still reports: stop and disable its agent first")
        if strangers := self.strangers(names):
            raise RailwatchError(f"it knows no node {hostlist.brief(strangers)}")
        reason, now_unix_s, leaving = f"retired by {by}", time.time(), set(names)
        self.ledger.clear_where(lambda entry: entry.fault.node in leaving, reason, now_unix_s)
        for fault in (fault for name in leaving for fault in self.known.forget(name)):
            self._announce_end(fault, reason)
        self.lost.forget(leaving)
        self.retired |= leaving
        self._seen_has_changed = True
        self.store_changes()

    def _announce_end(self, fault: Fault, reason: str) -> None:
        evidence = (*fault.evidence, f"cleared: {reason}")
        self.ledger.relay(replace(fault, state=State.CLEARED, evidence=evidence, hold=None), time.time())

    def store_changes(self) -> None:
        """Hands the changes to the outbox. A node is encoded once, however many alerts it had."""
        if self._seen_has_changed:
            self._seen_has_changed = False
            self._outbox.set_fact("seen", _Seen(self.lost.seen, self.lost.excused, self.retired))
        while self.known.changed:
            name = self.known.changed.pop()
            self._outbox.set_fact(f"known/{name}", self.known.nodes.get(name))
