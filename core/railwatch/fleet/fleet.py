"""Builds the fleet's state from MQTT messages.

Invariants:
- A node is live only if a status that was not retained has come on the present connection to the
  broker, within the last three heartbeats.
- An MQTT will ends only the connection that it names, and a status cannot revive that connection.
- An older status never replaces a newer one.
- Of two agents that report under one name, the one with a drain is shown.
- A message is applied whole, or counted and dropped.

The work for a node's message does not grow with the fleet. A snapshot makes one shallow copy of the dict of
nodes, and sorts their names when those have changed. It looks at no healthy node.
"""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from railwatch.faults.model import Fault
from railwatch.fleet.annotations import FleetAnnotations
from railwatch.fleet.availability import CapacityCache
from railwatch.fleet.duplicates import DuplicateNames
from railwatch.fleet.node import Contact, Node, read_faults
from railwatch.fleet.open_node import OpenNode
from railwatch.fleet.ranking import Ranking
from railwatch.fleet.series import RecentStatuses
from railwatch.fleet.snapshot import Snapshot
from railwatch.links.summary import FabricSummary
from railwatch.topology.graph import Topology
from railwatch.util.hostlist import MAX_NODES
from railwatch.util.names import FLEET, is_name, natural
from railwatch.util.text import clean
from railwatch.v1 import fleet_pb2, node_pb2, probe_pb2
from railwatch.wire.decoding import Malformed, decode
from railwatch.wire.faults import read_fault
from railwatch.wire.links import read_summary
from railwatch.wire.monitor_clock import read_monitor_unix_s
from railwatch.wire.presence import PresenceState, read_presence
from railwatch.wire.topics import BROKER_TEST, RUN_REFRESH_S, SILENT_AFTER_S, Topics, monitor_silent_after_s
from railwatch.wire.topology import read_names, read_topology

MAX_MESSAGE_BYTES = 512 << 10
# As many ids of 64 characters as fit in one message, with room for the job's nodes.
MAX_PODS_OF_A_JOB = 6000
MAX_LISTING_BYTES = 16 << 20
_MAX_MEASUREMENTS = 5000
_MAX_RUNS = 1000
_RUN_EXPIRES_S = 10 * RUN_REFRESH_S
_ENDINGS = {PresenceState.LOST: Contact.LOST, PresenceState.STOPPED: Contact.STOPPED}


def _overlay(own: Topology, published: Topology) -> Topology:
    fabric = published.fabric if published.is_discovered or not own.fabric.cables else own.fabric
    base = own if own.nodes else published
    tpus = own.tpus or published.tpus
    return replace(
        base,
        fabric=fabric,
        tpus=tpus,
        nvlink_domains=published.nvlink_domains,
        is_discovered=published.is_discovered,
    )


class Fleet:
    """Every node's state, with what the monitor says about it and the runs in progress.

    `topology` comes from the viewer's own files, and each part of it replaces that part of the monitor's.
    Only a discovered fabric replaces a file's.
    `expected` names nodes to list even if they never report.
    """

    def __init__(
        self, topics: Topics, topology: Topology | None = None, expected: Iterable[str] = ()
    ) -> None:
        self.topics = topics
        self.connected = False
        self._settled = False
        self.simulated = False
        self.silent_after_s = SILENT_AFTER_S
        # By cause, the messages that could not be used.
        self.dropped: Counter[str] = Counter()

        self._own_topology = topology or Topology()
        self.topology = self._own_topology
        self._published_topology = Topology()
        self._configured = (*expected, *self.topology.nodes)
        self.expected = self._configured
        self._roster: tuple[str, ...] | None = None
        self._retired: frozenset[str] = frozenset()

        self.nodes: dict[str, Node] = {}
        self._notable: dict[str, Node] = {}
        # None when they must be sorted again.
        self._names: tuple[str, ...] | None = None
        # Nodes in the order of their last status, so that `tick` looks only at those that may be silent.
        self._report_order: OrderedDict[str, None] = OrderedDict()
        # When any node last reported.
        self._reported_s: float | None = None
        # By node, the newest connection that was seen alive, and the one that was last seen to end.
        self._connections: dict[str, str] = {}
        self._ended: dict[str, str] = {}
        self._duplicates = DuplicateNames()

        # By the id in their topic.
        self.monitor_faults: dict[str, Fault] = {}
        self.annotations = FleetAnnotations()
        self.fabric: FabricSummary | None = None
        self.monitor_reported = False
        # When the monitor last reported. Until it has, when its retained roster came.
        self._monitor_s: float | None = None
        # The monitor's wall clock, less our monotonic one.
        self._monitor_offset_s: float | None = None

        # By node, run and task, oldest first.
        self._measurements: dict[tuple[str, str, int], probe_pb2.Measurement] = {}
        # By id, each run and when its message came.
        self._runs: dict[str, tuple[fleet_pb2.Run, float]] = {}
        # It stays when its run has ended.
        self.last_check: fleet_pb2.Run | None = None
        self._recent = RecentStatuses()
        self._watched: dict[str, OpenNode] = {}
        self._capacity_cache = CapacityCache()
        self._ranking = Ranking()
        self._relist()

    @property
    def has_roster(self) -> bool:
        return self._roster is not None or bool(self.expected)

    @property
    def notable(self) -> Mapping[str, Node]:
        """The nodes that are not simply healthy."""
        return self._notable

    def monitor_silent(self, now_s: float) -> bool:
        """A monitor has published a roster, and is not reporting."""
        if self._monitor_s is None or self._roster is None:
            return False
        return now_s - self._monitor_s > monitor_silent_after_s(self.monitor_reported)

    def awaits_monitor(self, now_s: float) -> bool:
        return self._roster is not None and not self.monitor_reported and not self.monitor_silent(now_s)

    def node(self, name: str) -> Node:
        return self.nodes.get(name) or Node(name)

    def set_connected(self, connected: bool) -> None:
        self.connected = connected
        self._settled = False
        self._connections.clear()
        self.monitor_reported = False
        self._monitor_s = None
        if connected:
            # What is still retained comes again. What was removed meanwhile would otherwise stay.
            self.fabric = None
            for identity in list(self.monitor_faults):
                self._set_monitor_fault(identity, b"")
            for identity in list(self.annotations.jobs):
                self._annotate(self.annotations.set_job(identity, b""))
        for node in list(self.nodes.values()):
            if node.live:
                self._put(replace(node, contact=Contact.UNCONFIRMED, no_broker=not connected))
            elif node.no_broker == connected:
                self._put(replace(node, no_broker=not connected))

    def set_topology(self, published: Topology) -> None:
        self._published_topology = published
        self.topology = _overlay(self._own_topology, published)
        self._relist()

    def set_scheduled(self, names: Iterable[str], topology: Topology | None) -> None:
        """The scheduler's nodes are expected too. Its topology, if any, takes the place of a file's."""
        self.expected = (*self._configured, *names)
        if topology is not None:
            self._own_topology = replace(
                topology, fabric=self._own_topology.fabric, tpus=self._own_topology.tpus
            )
        self.set_topology(self._published_topology)

    def watch(self, names: Iterable[str]) -> None:
        """Keep inventory, telemetry and history for these nodes, and for no others."""
        self._watched = {
            name: self._watched.get(name) or OpenNode(self._recent.history(name)) for name in names
        }

    def receive(self, topic: str, payload: bytes, retained: bool, now_s: float) -> None:
        levels = self.topics.levels(topic)
        if len(payload) > (MAX_LISTING_BYTES if len(levels) == 1 else MAX_MESSAGE_BYTES):
            self.dropped["oversized"] += 1
            return
        try:
            match levels:
                case ["nodes", name, leaf] if name in self.nodes or (
                    is_name(name) and len(self.nodes) < MAX_NODES
                ):
                    self._node_message(name, leaf, payload, retained, now_s)
                case ["monitor"]:
                    self.monitor_reported = True
                    self._monitor_s = now_s
                    unix_s = read_monitor_unix_s(payload)
                    self._monitor_offset_s = None if unix_s is None else unix_s - now_s
                case ["roster"]:
                    self._set_roster(payload)
                    self._monitor_s = self._monitor_s or now_s
                case ["topology"]:
                    self.set_topology(read_topology(decode(fleet_pb2.Topology, payload)))
                case ["fabric"]:
                    self.fabric = read_summary(payload)
                case ["standing"]:
                    self._annotate(self.annotations.set_standing(payload))
                case ["jobs", identity]:
                    self._annotate(self.annotations.set_job(identity, payload))
                case ["findings", identity]:
                    self._set_monitor_fault(identity, payload)
                case ["runs", identity]:
                    self._set_run(identity, payload, now_s)
                case _:
                    self.dropped["unknown"] += 1
        except Malformed:
            self.dropped["malformed"] += 1

    def tick(self, now_s: float) -> None:
        """Apply the timeouts of nodes, runs and the monitor."""
        while self._report_order:
            node = self.node(next(iter(self._report_order)))
            if node.live:
                if node.reported_s is not None and now_s - node.reported_s <= self.silent_after_s:
                    break
                self._put(replace(node, contact=Contact.SILENT))
            del self._report_order[node.name]
        self._runs = {key: run for key, run in self._runs.items() if now_s - run[1] <= _RUN_EXPIRES_S}
        self._annotate(self.annotations.set_monitor_silent(self.monitor_silent(now_s)))

    def give_up_waiting(self, names: Iterable[str] | None = None) -> None:
        """Call the unconfirmed among these nodes, or among all, silent: their heartbeats are overdue."""
        if names is None:
            self._settled = True
            names = list(self._notable)
        for node in map(self.node, names):
            if node.contact is Contact.UNCONFIRMED:
                self._put(replace(node, contact=Contact.SILENT))

    def snapshot(self, now_s: float, now_unix_s: float) -> Snapshot:
        self.tick(now_s)
        for node in [each for each in self._notable.values() if not each.live and each.is_in_maintenance]:
            if node.maintenance and node.maintenance.until_unix_s < now_unix_s:
                self._put(replace(node, is_overdue=True))
        if self._names is None:
            self._names = tuple(sorted(self.nodes, key=natural))
        return Snapshot(
            monotonic_s=now_s,
            unix_s=now_unix_s,
            connected=self.connected,
            settled=self._settled,
            names=self._names,
            nodes=self.nodes.copy(),
            notable=self._notable.copy(),
            topology=self.topology,
            fabric=self.fabric,
            monitor_unix_s=None if self._monitor_offset_s is None else now_s + self._monitor_offset_s,
            capacity_cache=self._capacity_cache,
            ranking=self._ranking,
            job_nodes=self.annotations.jobs.copy(),
            has_roster=self.has_roster,
            monitor_silent=self.monitor_silent(now_s),
            simulated=self.simulated,
            reported_s=self._reported_s,
            dropped=self.dropped.total(),
            measurements=tuple(self._measurements.values()),
            runs=tuple(run for run, _ in self._runs.values()),
            last_check=self.last_check,
            monitor_notices=tuple(map(clean, self.annotations.standing.notices[:8])),
            scheduler=self.annotations.scheduler,
            job_starts_unix_s=self.annotations.job_starts_unix_s.copy(),
            shared=tuple(fault for fault in self.monitor_faults.values() if fault.node == FLEET),
            nodes_sharing=self.annotations.nodes_sharing,
            details={
                name: each.detail(self.node(name), now_s, now_unix_s) for name, each in self._watched.items()
            },
        )

    def _put(self, node: Node) -> None:
        if node.name not in self.nodes:
            self._names = None
            node = replace(node, annotations=self.annotations.of(node.name))
        self.nodes[node.name] = node
        if node.is_notable:
            self._notable[node.name] = node
        else:
            self._notable.pop(node.name, None)

    def _annotate(self, names: set[str]) -> None:
        for name in names & self.nodes.keys():
            self._put(replace(self.nodes[name], annotations=self.annotations.of(name)))

    def _relist(self) -> None:
        """Make the set of nodes those that should report, and those of which something is known."""

        def is_known(node: Node) -> bool:
            if node.name in self._retired:
                return node.live
            return node.contact is not Contact.NEVER or bool(node.monitor_faults)

        listed = {*self.expected, *(self._roster or ()), *self.topology.nodes} - self._retired
        known = {name: node for name, node in self.nodes.items() if is_known(node)}
        others = {
            name: Node(name, annotations=self.annotations.of(name), no_broker=not self.connected)
            for name in listed - known.keys()
        }
        self.nodes = others | known
        self._names = None
        self._notable = {name: node for name, node in self.nodes.items() if node.is_notable}

    def _set_roster(self, payload: bytes) -> None:
        roster = decode(fleet_pb2.Roster, payload)
        self._roster = read_names(roster.nodes) if payload else None
        self._retired = frozenset(roster.retired)
        self.simulated |= roster.simulated
        self._relist()

    def _node_message(self, name: str, leaf: str, payload: bytes, retained: bool, now_s: float) -> None:
        match leaf:
            case "status" | "presence" | "inventory" | "recent" if not payload:
                # Someone has removed a retained message, which says nothing of the node.
                pass
            case "status":
                self._set_status(name, payload, retained, now_s)
            case "presence":
                self._set_presence(name, payload, retained)
            case "probes":
                self._add_measurements(name, decode(probe_pb2.ProbeReport, payload).measurements)
            case "inventory" | "telemetry" | "recent":
                if watched := self._watched.get(name):
                    watched.receive(leaf, payload, retained, now_s)
            case _:
                self.dropped["unknown"] += 1

    def _set_status(self, name: str, payload: bytes, retained: bool, now_s: float) -> None:
        status = decode(node_pb2.Status, payload)
        connection_id = status.connection_id
        if not connection_id:
            raise Malformed("a status names no connection")
        faults = read_faults(status, name, self.topology.fabric)
        node = self.node(name)
        same_connection = connection_id == node.status.connection_id
        if same_connection and status.sequence < node.status.sequence:
            return
        is_fresh = not retained and connection_id != self._ended.get(name)
        if is_fresh:
            contact = Contact.LIVE
            self._record_report(name, connection_id, payload, now_s)
            if watched := self._watched.get(name):
                watched.history.add_status(status, now_s)
        elif node.live:
            return
        else:
            contact = Contact.UNCONFIRMED if node.contact is Contact.NEVER else node.contact
        has_duplicate = self._duplicates.is_duplicated(name, now_s)
        is_from_duplicate = is_fresh and has_duplicate and not same_connection
        if is_from_duplicate and node.drain and not any(fault.drains for fault in faults):
            # The healthy one of the two must not hide the other's drain.
            status = node.status
            faults = node.own_faults
        reported_s = now_s if is_fresh else node.reported_s
        self._put(
            Node(
                name,
                contact,
                status,
                faults,
                node.monitor_faults,
                reported_s,
                has_duplicate,
                node.annotations,
            )
        )
        self.simulated |= status.simulated
        if status.last_probes:
            self._add_measurements(name, status.last_probes)

    def _record_report(self, name: str, connection_id: str, payload: bytes, now_s: float) -> None:
        self._reported_s = now_s
        self._report_order[name] = None
        self._report_order.move_to_end(name)
        self._connections[name] = connection_id
        self._recent.add(name, payload, now_s)
        self._duplicates.record(name, connection_id, now_s)

    def _set_presence(self, name: str, payload: bytes, retained: bool) -> None:
        presence = read_presence(payload)
        node = self.node(name)
        if presence.state is PresenceState.ONLINE:
            if not retained:
                self._connections[name] = presence.connection_id
            is_new = presence.connection_id not in (self._ended.get(name), node.status.connection_id)
            if is_new and not node.live:
                self._put(replace(node, contact=Contact.UNCONFIRMED))
        elif self._connections.get(name, presence.connection_id) == presence.connection_id:
            self._ended[name] = presence.connection_id
            self._put(replace(node, contact=_ENDINGS[presence.state]))

    def _add_measurements(self, name: str, measurements: Iterable[probe_pb2.Measurement]) -> None:
        for measurement in measurements:
            key = (name, measurement.run_id, measurement.task_id)
            if key not in self._measurements and math.isfinite(measurement.finished_unix_s):
                # A copy, or it would keep the whole message that it came in alive.
                kept = probe_pb2.Measurement()
                kept.CopyFrom(measurement)
                kept.node = name
                self._measurements[key] = kept
                if len(self._measurements) > _MAX_MEASUREMENTS:
                    del self._measurements[next(iter(self._measurements))]

    def _set_monitor_fault(self, identity: str, payload: bytes) -> None:
        """An empty payload removes it."""
        new = None
        if payload:
            finding = decode(fleet_pb2.Finding, payload)
            if not (is_name(finding.node) or finding.node == FLEET) or len(self.monitor_faults) >= MAX_NODES:
                raise Malformed("a finding names no node")
            new = read_fault(finding.fault, finding.node, finding.simulated)
        old = self.monitor_faults.pop(identity, None)
        if old and old.node in self.nodes:
            node = self.node(old.node)
            others = tuple(fault for fault in node.monitor_faults if fault is not old)
            self._put(replace(node, monitor_faults=others))
        if new:
            self.monitor_faults[identity] = new
        if new and new.node != FLEET:
            node = self.node(new.node)
            self._put(replace(node, monitor_faults=(*node.monitor_faults, new)))

    def _set_run(self, identity: str, payload: bytes, now_s: float) -> None:
        if not payload or identity.startswith(BROKER_TEST):
            self._runs.pop(identity, None)
        elif identity in self._runs or len(self._runs) < _MAX_RUNS:
            run = decode(fleet_pb2.Run, payload)
            run.id = identity
            self._runs[identity] = run, now_s
            if run.HasField("check"):
                self.last_check = run
