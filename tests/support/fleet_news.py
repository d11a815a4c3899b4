"""What a monitor publishes, handed to a fleet with no broker."""

import time

from railwatch.faults.ledger import Ledger
from railwatch.faults.rules import Finding, Subject
from railwatch.util.names import FLEET
from railwatch.v1 import fleet_pb2
from railwatch.wire.faults import fault_message


def say_out(fleet, **reasons):
    nodes = [fleet_pb2.Standing.Node(name=name, out=reason) for name, reason in reasons.items()]
    standing = fleet_pb2.Standing(has_slurm=True, nodes=nodes)
    fleet.receive(fleet.topics.standing, standing.SerializeToString(), True, 0)


def say_fleet_fault(fleet, rule, part, node=FLEET):
    ledger = Ledger()
    ledger.report(node, Subject(part, part), Finding(rule, "as a test says"), time.time(), "test", False)
    (entry,) = ledger.entries.values()
    finding = fleet_pb2.Finding(node=node, fault=fault_message(entry.fault))
    fleet.receive(fleet.topics.finding(entry.fault.id), finding.SerializeToString(), True, 0)
