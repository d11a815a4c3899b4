"""Faults and nodes in memory, and the monitor's incidents over a stretch of time."""

import msgspec

from railwatch.devices import ports
from railwatch.devices.nvidia import xid_table
from railwatch.faults.fleet_rules import NODE_LOST
from railwatch.faults.ledger import Ledger
from railwatch.faults.rules import Finding, Subject
from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.fleet.node import Contact, Node
from railwatch.incidents import tracker
from railwatch.incidents.causes import Causes, FleetMoment, Wait
from railwatch.incidents.known_faults import KnownFaults
from railwatch.topology.graph import Group, Topology
from railwatch.v1 import node_pb2

NAMES = [f"n{number}" for number in range(16)]
BLOCKS = Topology(blocks=tuple(Group(f"b{k}", tuple(NAMES[4 * k : 4 * k + 4])) for k in range(4)))
XID = xid_table.class_rule("xid-79", xid_table.XIDS[79][0], "Xid 79")
JOB = ScheduledJob("7", "llama", "u1", "p")


def fault(node, rule=XID, device="gpu0", cabling=None, at_s=0):
    return Ledger().report(node, Subject(device, device, "", cabling), Finding(rule, "e"), at_s).fault


def down(*nodes, device="nic0", at_s=0, rule=ports.PORT_DOWN):
    return [fault(node, rule, device, at_s=at_s) for node in nodes]


def lost(*nodes):
    return [fault(node, NODE_LOST, "") for node in nodes]


class Timeline:
    def __init__(self, topology=BLOCKS, stored=()):
        self.ledger, self.topology, self.now_s, self.reporting = Ledger(), topology, 0, set(NAMES)
        self.causes = Causes(ports.FLAPPING.limit, ())
        self.incidents = tracker.IncidentTracker(self.ledger, stored, self.causes, False)
        self.known = KnownFaults([])
        self.silent, self.clocks_ahead_s = set(), {}
        self.nodes = {name: live(name) for name in NAMES} | {
            "n0": live("n0", annotations=Annotations((JOB,)))
        }

    def passes(self, seconds, faults):
        """The events of that time."""
        self.events = []
        for _ in range(seconds):
            self.now_s += 1
            for node in self.nodes.values():
                if node.live and node.name not in self.silent:
                    node.reported_s = self.now_s
                    node.status.sent_unix_s = self.now_s + self.clocks_ahead_s.get(node.name, 0)
            moment = FleetMoment(
                self.nodes, self.reporting, self.topology, self.now_s, self.now_s, self.known.port_losses
            )
            self.events += (
                tracker.latest_event(each, "c") for each in self.incidents.evaluate(faults, moment).events
            )
        return [(each.event, each.subject, each.code) for each in self.events]

    def restart(self):
        waits = msgspec.json.decode(msgspec.json.encode(self.causes.waits), type=list[Wait])
        self.causes = Causes(ports.FLAPPING.limit, waits)
        stored = msgspec.json.decode(
            msgspec.json.encode(self.incidents.open), type=dict[str, tracker.Incident]
        )
        self.incidents = tracker.IncidentTracker(self.ledger, stored.values(), self.causes, False)

    def to_drain(self):
        return {each.subject for each in self.incidents.open.values() if each.lead.drains}


def live(name, faults=(), connection="c1", devices=(), **more):
    status = node_pb2.Status(connection_id=connection, health="HEALTH_HEALTHY", devices=devices)
    return Node(name, Contact.LIVE, status, tuple(faults), **more)


def event_of(*faults):
    timeline = Timeline()
    timeline.passes(1, faults)
    return timeline.events[0]
