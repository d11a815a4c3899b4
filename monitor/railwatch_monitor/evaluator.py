"""Turns the state of the fleet into the monitor's faults and incidents, and stores them."""

import asyncio
import functools
import uuid
from collections.abc import Callable, Mapping, Sequence, Set

import msgspec
from msgspec.structs import replace

from railwatch.bus.outbox import Outbox
from railwatch.config import Config
from railwatch.devices import ports
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules, link_rules
from railwatch.faults.model import Fault, Notice, State, find
from railwatch.faults.overrides import RuleOverrides
from railwatch.faults.parts import Ending
from railwatch.faults.rules import Finding, Rule, Subject
from railwatch.fleet.fleet import Fleet
from railwatch.fleet.switch_faults import is_fault_of
from railwatch.incidents import outliers, ping_loss, tracker
from railwatch.incidents.causes import Causes, FleetMoment, Wait
from railwatch.incidents.known_faults import KnownFaults, NodeRecord
from railwatch.incidents.lost_nodes import LostNodes
from railwatch.incidents.tracker import Incident, IncidentTracker
from railwatch.runtime.clock import Clock
from railwatch.runtime.store import Store
from railwatch.schedulers.base import Scheduler
from railwatch.util import hostlist
from railwatch.util.names import FLEET
from railwatch.v1 import node_pb2
from railwatch.wire.incidents import IncidentEvent

_AGAINST_A_NODE = (link_rules.NODE_ERRORS.code, fleet_rules.LONE_MOUNT.code)


class _Seen(msgspec.Struct):
    """The stored list of nodes that have ever reported."""

    nodes: set[str] = set()
    in_maintenance_until: dict[str, float] = {}
    retired: set[str] = set()


class FleetEvaluator:
    """Holds the monitor's own faults, what it knows of each node's, and the open incidents."""

    def __init__(
        self, config: Config, fleet: Fleet, store: Store, outbox: Outbox, simulated: bool, clock: Clock
    ) -> None:
        self.clock = clock
        self.cluster = config.cluster
        self._fleet = fleet
        self._outbox = outbox
        self.simulated = simulated
        self.ledger = outbox.ledger
        seen = store.fact("seen", _Seen())
        overrides = RuleOverrides(config.faults.overrides)
        # No drain without evidence against that node: no site's rule makes the monitor's faults drain,
        # but for those that isolate the node.
        self.ledger.grade = lambda rule: overrides.graded(
            replace(rule, never_drains=rule.never_drains or rule.code not in _AGAINST_A_NODE)
        )
        # By link's name, the switch whose fault includes it.
        self.grouped_links: Mapping[str, str] = {}
        self.lost = LostNodes(self.ledger, seen.nodes, seen.in_maintenance_until)
        self.retired = seen.retired
        self.known = KnownFaults(store.facts("known/", NodeRecord))
        self._waits = [wait for waits in store.facts("waits", list[Wait]) for wait in waits]
        self._causes = Causes(overrides.threshold(ports.FLAPPING)[0], self._waits)
        self.incidents = IncidentTracker(
            self.ledger, store.facts("incident/", Incident), self._causes, simulated
        )
        self._outliers = outliers.Outliers(self.ledger)
        self._outliers_s = 0.0
        self._ping_loss = ping_loss.PingLoss(self.ledger)
        self._ping_loss_s = 0.0
        self._seen_has_changed = False
        # Set whenever an incident is raised, changes or ends.
        self.news = asyncio.Event()

    def evaluate(self, horizon_s: float | None) -> list[Incident]:
        """Returns the incidents that have a new event. With no horizon, no node's state is reconsidered.

        `incidents.lost_nodes` explains the horizon.
        """
        fleet = self._fleet
        now_unix_s = self.clock.time()
        if horizon_s is not None:
            self._evaluate_nodes(horizon_s, now_unix_s)
        self.ledger.expire(now_unix_s)
        reporting = self.lost.expected_to_report(now_unix_s)
        faults = (fault for name in self.known.nodes for fault in self.known.faults(name))
        moment = FleetMoment(
            fleet.nodes,
            reporting,
            fleet.topology,
            self.clock.monotonic(),
            now_unix_s,
            self.known.port_losses,
            connected=horizon_s is not None,
            job_nodes=fleet.annotations.jobs,
        )
        events, touched = self.incidents.evaluate(faults, moment, self.grouped_links)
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

    def _evaluate_nodes(self, horizon_s: float, now_unix_s: float) -> None:
        lost = self.lost
        before = len(lost.seen), dict(lost.maintenance_until), len(self.retired)
        self._fleet.tick(horizon_s)
        self.retired -= {name for name in self.retired if self._fleet.node(name).live}
        nodes = self._fleet.nodes
        if self.retired:
            nodes = {name: node for name, node in nodes.items() if name not in self.retired}
        lost.evaluate(nodes, horizon_s, now_unix_s, self.simulated)
        if (len(lost.seen), lost.maintenance_until, len(self.retired)) != before:
            self._seen_has_changed = True
        is_absent = functools.partial(lost.is_absent, horizon_s=horizon_s)
        for fault in self.known.follow(nodes, is_absent, horizon_s, now_unix_s):
            self._announce_end(
                fault,
                "the agent restarted without its state file, and no longer sees the fault",
                Ending.UNHEARD,
            )
        if horizon_s - self._outliers_s >= outliers.EVERY_S:
            self._outliers_s = horizon_s
            self._outliers.evaluate(nodes, now_unix_s)
        if horizon_s - self._ping_loss_s >= ping_loss.EVERY_S:
            self._ping_loss_s = horizon_s
            self._ping_loss.evaluate(
                nodes, self._fleet.topology.fabric, horizon_s, now_unix_s, self.simulated
            )

    def take_alert(self, fault: Fault) -> None:
        """Call `store_changes` after a batch of these. The monitor's own alerts tell it nothing."""
        if fault.code in fleet_rules.CODES or fault.node == FLEET or fault.node in self.retired:
            return
        if fault.cabling:
            fault = replace(fault, cabling=fault.cabling.traced(fault.node, self._fleet.topology.fabric))
        self.known.alert(fault, self.clock.monotonic())
        if fault.node not in self.lost.seen:
            self.lost.seen.add(fault.node)
            self._seen_has_changed = True

    def events(self, wanted: Callable[[bool], bool] = lambda _: True) -> list[IncidentEvent]:
        """The latest of each open incident that is wanted, by whether it has been critical."""
        return [self.event(each) for each in self.incidents.open.values() if wanted(each.was_critical)]

    def event(self, incident: Incident) -> IncidentEvent:
        return tracker.latest_event(incident, self.cluster)

    def set_state(self, rule: Rule, subject: str, evidence: str) -> None:
        """Raises or updates a fault of the whole fleet. Empty evidence clears it."""
        findings = [Finding(rule, evidence)] if evidence else []
        self.ledger.reconcile(
            FLEET, Subject(subject, subject), rule.code, findings, self.clock.time(), self.simulated
        )

    def raise_test_page(self, by: str) -> None:
        subject = f"test-{uuid.uuid4().hex[:6]}"
        finding = Finding(fleet_rules.TEST_PAGE, f"sent by {by}")
        self.ledger.report(FLEET, Subject(subject, subject), finding, self.clock.time(), "", self.simulated)

    def set_stuck(self, stuck: Mapping[str, str], drained: Set[str], scheduler: Scheduler) -> None:
        """`stuck` says why each node does not return. Its fault lasts until it is no longer `drained`."""
        table = scheduler.name.lower()
        now_unix_s = self.clock.time()
        for name, why in stuck.items():
            rule = replace(
                fleet_rules.STILL_DRAINED,
                summary=f"{fleet_rules.STILL_DRAINED.summary} in {scheduler.name}",
                next_step=f"See why with `railwatch {table} drains`. "
                f"If the node is healthy, run `{scheduler.resume_command(name)}`.",
            )
            self.ledger.report(
                name, Subject(table, table), Finding(rule, why), now_unix_s, rule.code, self.simulated
            )
        self.ledger.clear_where(
            lambda entry: (
                entry.fault.code == fleet_rules.STILL_DRAINED.code and entry.fault.node not in drained
            ),
            "the node is no longer drained by Railwatch",
            now_unix_s,
        )

    def ack(self, node: str, wanted: str, ack: Notice) -> Fault:
        """`node` may also name a switch or a link."""
        own = (entry.fault for entry in self.ledger.entries.values())
        findings = [fault for fault in own if fault.node == node or is_fault_of(node, fault)]
        fault = find(node, [*findings, *self.known.faults(node)], wanted)
        if entry := self.ledger.entries.get(fault.id):
            self.ledger.ack(entry, ack, self.clock.time())
            return entry.fault
        acked = self.known.ack(fault, ack)
        self.ledger.relay(acked, self.clock.time())
        self.store_changes()
        return acked

    def clear(self, node: str, wanted: str, by: str) -> Fault:
        """Only a fault that its agent has forgotten. Any other would be back when the agent next reports."""
        fault = find(node, self.known.forgotten.get(node, ()), wanted)
        self.known.end(fault)
        self._announce_end(fault, f"by {by}", Ending.OPERATOR)
        self.store_changes()
        return fault

    def roster(self) -> frozenset[str]:
        """Every node that should be reporting."""
        return frozenset(self.lost.seen.union(self._fleet.expected) - self.retired)

    def last_status(self, name: str) -> node_pb2.Status:
        return self._fleet.node(name).status

    def unknown_nodes(self, names: Sequence[str]) -> list[str]:
        return hostlist.in_order(set(names) - self._fleet.nodes.keys() - self.lost.seen - self.retired)

    def retire(self, names: Sequence[str], by: str) -> None:
        if live := [name for name in names if self._fleet.node(name).live]:
            raise RailwatchError(
                f"cannot retire {hostlist.brief(live)}: the agent is still reporting. "
                "Stop and disable it first"
            )
        if unknown_nodes := self.unknown_nodes(names):
            raise RailwatchError(
                f"unknown node {hostlist.brief(unknown_nodes)}: `railwatch status` lists the nodes"
            )
        reason = f"retired by {by}"
        now_unix_s = self.clock.time()
        leaving = set(names)
        self.ledger.clear_where(lambda entry: entry.fault.node in leaving, reason, now_unix_s, Ending.RETIRED)
        for name in leaving:
            for fault in self.known.forget(name):
                self._announce_end(fault, reason, Ending.RETIRED)
        self.lost.forget(leaving)
        self.retired |= leaving
        self._seen_has_changed = True
        self.store_changes()

    def _announce_end(self, fault: Fault, reason: str, ending: Ending) -> None:
        evidence = (*fault.evidence, f"cleared: {reason}")
        self.ledger.relay(
            replace(fault, state=State.CLEARED, evidence=evidence, hold=None, ending=ending),
            self.clock.time(),
        )

    def store_changes(self) -> None:
        """Hands the changes to the outbox. A node is encoded once, however many alerts it had."""
        if self._seen_has_changed:
            self._seen_has_changed = False
            self._outbox.set_fact("seen", _Seen(self.lost.seen, self.lost.maintenance_until, self.retired))
        while self.known.changed:
            name = self.known.changed.pop()
            self._outbox.set_fact(f"known/{name}", self.known.nodes.get(name))
