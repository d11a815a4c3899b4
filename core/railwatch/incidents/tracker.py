"""One incident for each cause: a node with all its faults, or a fault of the fleet with its symptoms.

Each evaluation starts again from all open faults. `causes` groups those that share a switch, a block or
the fleet, and `sharing` those that share a file server or another cause. The rest are grouped by node.
Each group is then compared with its open incident, and only a difference that a person should know of makes
an event: a new lead fault, severity or ack, or a further fault that drains.

All faults of one link make one incident, and so do all faults of one switch, whether agents or sweeps
found them.
"""

import hashlib
import shlex
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from railwatch.devices import ports
from railwatch.faults import fleet_rules, job_rules, leads, link_rules
from railwatch.faults.fleet_rules import NODE_LOST
from railwatch.faults.ledger import Ledger, fault_id
from railwatch.faults.model import Change, Fault, Notice, Severity
from railwatch.faults.rules import Finding, Subject
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.job_faults import concerned, nodes_of_job, without_bystanders
from railwatch.fleet.switch_faults import affected_by
from railwatch.incidents import causes
from railwatch.incidents.causes import FleetMoment
from railwatch.incidents.sharing import SharedFaults
from railwatch.incidents.switches import MIN_NODES, port_of
from railwatch.util import hostlist
from railwatch.util.names import FLEET, place_name
from railwatch.util.text import counted
from railwatch.wire.faults import fault_document, notice_document, timestamp
from railwatch.wire.incidents import IncidentEvent, JobDocument

# Our choice of how long a fault is delayed, so that it can be grouped with the same fault on other nodes.
# A port's delay is longer than a heartbeat. A lost node's also outlasts a restart of its agent.
_SETTLES_S = {NODE_LOST.code: 10.0} | dict.fromkeys(causes.PORT_CODES, 6.0)
_CAN_FLAP = (ports.PORT_DOWN.code, fleet_rules.SWITCH_PORTS.code)
# Our choice: a port that has stayed up this long is taken to be back.
_STEADY_AFTER_S = 120.0
# The least time between the events that say that more ports have failed.
_SPREAD_EVERY_S = 60.0
# The same for a shared cause. It is long, since the nodes of one outage notice it at different times.
_GROWTH_EVERY_S = 900.0
# Our choice, to keep an event small enough for any webhook.
_MAX_FAULTS = 20
_MAX_JOBS = 50
# The ledger's key for the faults of shared causes. It is stored.
_CHECK = "fold"
_ABOUT_RAILWATCH = (
    fleet_rules.BROKER_DOWN.code,
    fleet_rules.FLEET_SILENT.code,
    fleet_rules.SLURM_DOWN.code,
    fleet_rules.KUBERNETES_DOWN.code,
)


class Incident(Struct, frozen=True):
    """Stored in monitor.db. `latest_event` gives what is published."""

    id: str
    # The worst of a node's faults, or the fleet's fault.
    lead: Fault
    # The first few of the others.
    others: tuple[Fault, ...]
    fault_ids: frozenset[str]
    # Those that page when they join it, and that an ack of the lead does not cover.
    urgent_ids: frozenset[str]
    ack: Notice | None
    nodes: tuple[str, ...]
    # Every job that it has affected, though a job may since have died of it.
    jobs: tuple[ScheduledJob, ...]
    since_unix_s: float
    was_critical: bool
    # Of its latest event.
    event_id: str = ""
    change: Change = Change.RAISED
    event_unix_s: float = 0.0
    # The incident that it has turned out to be a part of.
    folded_into: str = ""
    # Whether it was a warning before its present severity.
    was_warning: bool = False
    # The most that have had a symptom at once.
    most_nodes: int = 0
    # Of a switch's incident, the nodes and ports that its events have covered.
    ports: frozenset[tuple[str, str]] = frozenset()
    # By severity, the lead's code when the incident first had it. Version 1 stored none.
    first_codes: dict[Severity, str] = {}

    @property
    def severities(self) -> list[Severity]:
        """Every severity that it has had."""
        had = {
            Severity.WARNING: self.was_warning or self.lead.severity is Severity.WARNING,
            Severity.CRITICAL: self.was_critical,
        }
        return [severity for severity in had if had[severity]]

    @property
    def subject(self) -> str:
        return self.lead.device if self.lead.node == FLEET else self.lead.node


class IncidentChanges(NamedTuple):
    events: list[Incident]
    # The ids of those to be stored again, or removed.
    touched: set[str]


class IncidentTracker:
    """Holds the open incidents. It raises the faults of shared causes in the monitor's ledger."""

    def __init__(
        self, ledger: Ledger, stored: Iterable[Incident], grouping: causes.Causes, simulated: bool
    ) -> None:
        self._ledger = ledger
        self._simulated = simulated
        self.open = {incident.id: incident for incident in stored}
        self._causes = grouping
        # By node and fault's id, the switch whose incident the fault is part of.
        self.switch_of: dict[str, dict[str, str]] = {}
        self.sharing = SharedFaults(ledger, simulated)
        # By shared cause, its nodes and its evidence. A long hostlist is slow to make.
        self._evidence: dict[causes.CauseKey, tuple[frozenset[str], str]] = {}
        self._first_s: dict[str, float] = {}
        # By incident's id, since when its ports have been up again.
        self._eased_s: dict[str, float] = {}

    def evaluate(
        self, own_faults: Iterable[Fault], moment: FleetMoment, grouped_links: Mapping[str, str] | None = None
    ) -> IncidentChanges:
        """`grouped_links` has, by link's name, the switch whose fault includes it."""
        now_s = moment.now_s
        open_by_fault = {identity: each for each in self.open.values() for identity in each.fault_ids}

        def counts(fault: Fault) -> bool:
            is_watched = fault.node in moment.reporting and not fault.hold
            return fault.severity is not Severity.INFO and (fault.id in open_by_fault or is_watched)

        shared = {_cause_key(each.lead): each for each in self.open.values() if each.lead.node == FLEET}
        dead = {
            entry.fault.device: entry.fault.first_seen_unix_s
            for entry in self._ledger.entries.values()
            if entry.fault.code == link_rules.SWITCH_DOWN.code and entry.fault.severity is not Severity.INFO
        }
        announced = causes.Announced(
            open_by_fault.keys(),
            {identity: key for key, each in shared.items() for identity in each.fault_ids},
            {key: most for key, each in shared.items() if (most := _most_nodes(each))},
            {identity for each in self.open.values() for identity in each.urgent_ids},
        )
        faults, sharing, waiting = self.sharing.decide(list(filter(counts, own_faults)), moment, announced)
        findings = (entry.fault for entry in self._ledger.entries.values() if entry.fault.node != FLEET)
        faults += filter(counts, findings)
        self._first_s = {fault.id: self._first_s.get(fault.id, now_s) for fault in faults}
        grouped = self._causes.shared(faults, moment, announced, dead) + sharing
        settled = (self._settled(faults, now_s) - waiting) | open_by_fault.keys()
        found = [
            cause
            for cause in grouped
            if (cause.rule.code, cause.subject) in shared
            or cause.subject in dead
            or any(f.id in settled for f in cause.symptoms)
        ]
        symptoms = self._report(found, dead.keys(), moment.now_unix_s)
        symptom_ids = {fault.id for cause in found for fault in cause.symptoms}
        self.switch_of = {}
        for cause in found:
            for fault in cause.symptoms:
                if fault.drains and cause.rule.code == fleet_rules.SWITCH_PORTS.code:
                    self.switch_of.setdefault(fault.node, {})[fault.id] = cause.subject
        by_node = defaultdict(list)
        for fault in faults:
            if fault.id in settled and fault.id not in symptom_ids:
                by_node[fault.node].append(fault)
        groups = {_node_incident_id(node): leads.lead_first(own) for node, own in by_node.items()}
        of_fleet = defaultdict(list)
        for fault in (entry.fault for entry in self._ledger.entries.values()):
            if fault.node == FLEET and fault.severity is not Severity.INFO:
                of_fleet[leads.shared_incident_id(fault)].append(fault)
        for identity, own in of_fleet.items():
            groups[identity] = [*sorted(own, key=leads.shared_rank), *symptoms.get(identity, ())]
        self._keep_flapping_critical(groups, {fault.id for fault in faults}, now_s)
        return self._reconcile(groups, moment, grouped_links or {})

    def _settled(self, faults: list[Fault], now_s: float) -> set[str]:
        """The ids of the faults that have waited long enough for others with the same cause."""
        own = (each for each in self.open.values() if each.lead.node != FLEET)
        paged_ports = {
            port_of(f) for each in own for f in (each.lead, *each.others) if f.code in causes.PORT_CODES
        }
        settled = set()
        for fault in faults:
            has_waited = now_s - self._first_s[fault.id] >= _SETTLES_S.get(fault.code, 0)
            # It takes over from its port's `port-down`, and a gap between them would end the incident.
            takes_over = fault.code == ports.BOUNCED.code and port_of(fault) in paged_ports
            if takes_over or (has_waited and fault.id not in self._causes.awaiting_peers):
                settled.add(fault.id)
        return settled

    def _keep_flapping_critical(self, groups: dict[str, list[Fault]], active: set[str], now_s: float) -> None:
        """A port that has just come back may go down again, and that must not be another page."""
        eased_s = {}
        for identity, old in self.open.items():
            lead, *others = groups.get(identity) or [old.lead]
            # A fault that is still active has not recovered: it has moved to a wider incident.
            has_recovered = old.lead.code in _CAN_FLAP and old.lead.id not in active
            if has_recovered and old.lead.severity is Severity.CRITICAL and lead.severity is Severity.WARNING:
                eased_s[identity] = self._eased_s.get(identity, now_s)
                if now_s - eased_s[identity] < _STEADY_AFTER_S:
                    groups[identity] = [old.lead, *(f for f in (lead, *others) if f.id != old.lead.id)]
        self._eased_s = eased_s

    def _report(
        self, found: list[causes.SharedCause], dead: Set[str], now_unix_s: float
    ) -> dict[str, list[Fault]]:
        """Returns the symptoms by incident's id. A dead switch has a fault already."""
        reported = set()
        before = self._evidence
        self._evidence = {}
        symptoms = {fault_id(FLEET, each.subject, each.rule.code): each.symptoms for each in found}
        for rule, subject, own in found:
            if rule.code == fleet_rules.SWITCH_PORTS.code and subject in dead:
                continue
            reported.add(fault_id(FLEET, subject, rule.code))
            nodes = frozenset(fault.node for fault in own)
            listed, evidence = before.get((rule.code, subject), (frozenset(), ""))
            if listed != nodes:
                evidence = f"{counted(len(nodes), 'node')}: {hostlist.brief(nodes, 200)}"
            self._evidence[rule.code, subject] = nodes, evidence
            finding = Finding(rule, evidence)
            self._ledger.report(
                FLEET, Subject(subject, subject), finding, now_unix_s, _CHECK, self._simulated
            )
        self._ledger.clear_where(
            lambda entry: entry.check == _CHECK and entry.fault.id not in reported,
            "the symptoms have ended, or belong to a wider incident",
            now_unix_s,
        )
        return symptoms

    def _reconcile(
        self, groups: dict[str, list[Fault]], moment: FleetMoment, grouped_links: Mapping[str, str]
    ) -> IncidentChanges:
        """Makes the open incidents match `groups`, which has each incident's faults with the lead first."""
        changes = IncidentChanges([], set())
        nodes = moment.nodes
        now_unix_s = moment.now_unix_s

        def announce(incident: Incident, change: Change) -> Incident:
            incident = replace(incident, event_id=uuid.uuid4().hex, change=change, event_unix_s=now_unix_s)
            changes.events.append(incident)
            changes.touched.add(incident.id)
            return incident

        for identity, (lead, *others) in groups.items():
            old = self.open.get(identity)
            fault_ids = frozenset(fault.id for fault in (lead, *others))
            urgent_ids = frozenset(fault.id for fault in leads.urgent(groups[identity]))
            ack = leads.ack_of(groups[identity])
            symptoms = [fault for fault in (lead, *others) if fault.node != FLEET]
            failed = frozenset(map(port_of, symptoms) if lead.code in leads.OF_A_SWITCH else ())
            if old and failed and not old.ports and old.lead.code not in leads.SWEPT:
                # Version 1 stored only the faults' ids. Their ports have been announced.
                old = replace(old, ports=frozenset(port_of(f) for f in symptoms if f.id in old.fault_ids))
                self.open[identity] = old
            is_news = (
                not old
                or (_essentials(old.lead), old.ack) != (_essentials(lead), ack)
                or not urgent_ids <= old.urgent_ids
                or (lead.code not in leads.SWEPT and _has_spread(old, failed, now_unix_s))
                or (lead.code in fleet_rules.CAUSE_CODES and _has_grown(old, fault_ids, now_unix_s))
            )
            if old and not is_news and (old.fault_ids, old.urgent_ids) == (fault_ids, urgent_ids):
                continue
            with_symptoms = {fault.node for fault in symptoms}
            beneath = affected_by(lead, moment.topology).nodes if lead.code in leads.SWEPT else frozenset()
            if job_id := job_rules.job_of(lead):
                beneath = nodes_of_job(job_id, moment.job_nodes, nodes)
            names = tuple(hostlist.in_order(with_symptoms | beneath))
            known = (nodes[name] for name in names if name in nodes)
            hit = (
                job for node in known for job in without_bystanders(groups[identity], node, node.known_jobs)
            )
            jobs = concerned(lead, hit)
            new = Incident(
                id=identity,
                lead=lead,
                others=tuple(others[:_MAX_FAULTS]),
                fault_ids=fault_ids,
                urgent_ids=urgent_ids,
                ack=ack,
                nodes=names,
                jobs=tuple(jobs[:_MAX_JOBS]),
                since_unix_s=now_unix_s,
                was_critical=lead.severity is Severity.CRITICAL,
                most_nodes=len(with_symptoms),
                first_codes={lead.severity: lead.code},
            )
            if old:
                new = _continued(old, new)
            if is_news:
                new = announce(
                    replace(new, ports=new.ports | failed), Change.CHANGED if old else Change.RAISED
                )
            self.open[identity] = new
            changes.touched.add(identity)
        ended = [identity for identity in self.open if identity not in groups]
        shared = (self.open[identity] for identity in groups if ended and groups[identity][0].node == FLEET)
        owners = {identity: each.id for each in shared for identity in each.fault_ids}
        for identity in ended:
            over = self.open.pop(identity)
            into = next((owners[each] for each in sorted(over.fault_ids) if each in owners), "")
            if over.lead.code in link_rules.LINK_CODES and over.subject in grouped_links:
                into = leads.switch_incident_id(grouped_links[over.subject])
            announce(replace(over, folded_into=into), Change.CLEARED)
        return changes


def _continued(old: Incident, now: Incident) -> Incident:
    """The present faults, with the incident's past and its latest event."""
    reached = {severity: code for severity, code in now.first_codes.items() if severity not in old.severities}
    return replace(
        now,
        jobs=tuple(dict.fromkeys((*old.jobs, *now.jobs)))[:_MAX_JOBS],
        since_unix_s=old.since_unix_s,
        was_critical=old.was_critical or now.was_critical,
        was_warning=Severity.WARNING in old.severities,
        most_nodes=max(old.most_nodes, now.most_nodes),
        ports=old.ports,
        first_codes=reached | old.first_codes,
        event_id=old.event_id,
        change=old.change,
        event_unix_s=old.event_unix_s,
    )


def _node_incident_id(node: str) -> str:
    return hashlib.sha256(f"incident\0{node}".encode()).hexdigest()[:12]


def _cause_key(lead: Fault) -> causes.CauseKey:
    return fleet_rules.SWITCH_PORTS.code if lead.code in leads.OF_A_SWITCH else lead.code, lead.device


def _most_nodes(incident: Incident) -> int:
    """That have had a symptom at once. Version 1 stored only the nodes, and all of those had one."""
    if incident.most_nodes or incident.lead.code in leads.SWEPT:
        return incident.most_nodes
    return len(incident.nodes)


def _has_spread(old: Incident, failed: frozenset[tuple[str, str]], now_unix_s: float) -> bool:
    """Where switches are not known by name, a second one that fails joins the first one's incident."""
    return len(failed - old.ports) >= MIN_NODES and abs(now_unix_s - old.event_unix_s) >= _SPREAD_EVERY_S


def _has_grown(old: Incident, fault_ids: frozenset[str], now_unix_s: float) -> bool:
    """A few nodes can keep an incident open after an outage, and it must not hide the next one."""
    return abs(now_unix_s - old.event_unix_s) >= _GROWTH_EVERY_S and not fault_ids <= old.fault_ids


def _essentials(lead: Fault) -> object:
    """A change in any of these is a new event."""
    return lead.id, lead.severity, lead.state


def _command(incident: Incident) -> str:
    if incident.lead.code in _ABOUT_RAILWATCH:
        return "railwatch doctor"
    if incident.lead.code in leads.SWEPT:
        return "railwatch fabric links"
    if job_id := job_rules.job_of(incident.lead):
        return shlex.join(["railwatch", "job", "why", job_id])
    words = ["railwatch", "faults", "list"]
    if incident.lead.node != FLEET:
        words.append(hostlist.compress(incident.nodes))
    return shlex.join(words)


def latest_event(incident: Incident, cluster: str) -> IncidentEvent:
    lead = incident.lead
    is_shared = lead.node == FLEET
    place = incident.subject if is_shared else place_name(lead.node, lead.device)
    summary = f"{place}: {lead.summary}"
    if more := [f"{f.device} {f.code}".strip() for f in incident.others if f.id in incident.urgent_ids]:
        summary += f"; also {', '.join(more[:3])}"
    others = map(fleet_rules.as_symptom, incident.others) if is_shared else incident.others
    return IncidentEvent(
        event=incident.change,
        event_id=incident.event_id,
        time=timestamp(incident.event_unix_s),
        id=incident.id,
        cluster=cluster,
        kind="shared" if is_shared else "node",
        subject=incident.subject,
        code=lead.code,
        severity=lead.severity,
        severities=incident.severities,
        first_codes=incident.first_codes,
        drain=lead.drains and incident.change is not Change.CLEARED,
        summary=summary,
        nodes=hostlist.compress(incident.nodes),
        node_count=len(incident.nodes),
        jobs=[JobDocument(**job.json()) for job in incident.jobs],
        next_step=lead.next_step,
        command=_command(incident),
        ack=notice_document(incident.ack),
        folded_into=incident.folded_into or None,
        since=timestamp(incident.since_unix_s),
        faults=[fault_document(fault) for fault in (lead, *others)],
        simulated=lead.simulated,
    )
