"""What the node condition says."""

from dataclasses import replace

import msgspec
import pytest

from railwatch.fleet.node import Contact, Node
from railwatch.schedulers.kubernetes.objects import Condition
from railwatch.v1 import fault_pb2, node_pb2
from railwatch_monitor.kubernetes.publications import condition_of, condition_patch
from tests.support.scheduling import xid_fault

HEALTHY = Node("n", Contact.LIVE, node_pb2.Status(health=fault_pb2.HEALTH_HEALTHY))
FAULT = xid_fault("n", "gpu3")


@pytest.mark.parametrize(
    ("node", "fault", "said"),
    [
        (HEALTHY, None, ("False", "Healthy")),
        (replace(HEALTHY, own_faults=(FAULT,)), FAULT, ("True", "Xid79")),
        (replace(HEALTHY, contact=Contact.LOST), FAULT, ("True", "Xid79")),
        # The monitor has found that other nodes share its cause.
        (replace(HEALTHY, own_faults=(FAULT,)), None, ("False", "NoDrainNeeded")),
        (HEALTHY, msgspec.structs.replace(FAULT, simulated=True), ("False", "Healthy")),
        (replace(HEALTHY, contact=Contact.SILENT), None, ("Unknown", "HealthUnknown")),
        (Node("n"), None, ("Unknown", "HealthUnknown")),
    ],
)
def test_it_is_true_only_on_evidence_and_false_only_for_a_node_that_reports(node, fault, said):
    condition = condition_of(node, fault, is_broker_down=False)
    assert (condition.status, condition.reason) == said


def test_a_heartbeat_that_is_awaited_changes_nothing_until_the_broker_is_known_to_be_down():
    node = replace(HEALTHY, contact=Contact.UNCONFIRMED)
    assert condition_of(node, None, is_broker_down=False) is None
    assert condition_of(node, None, is_broker_down=True).status == "Unknown"


def test_only_a_change_is_written_and_only_a_new_status_is_a_transition():
    wanted = condition_of(HEALTHY, FAULT, False)
    present = msgspec.convert(condition_patch(wanted, Condition(), 60), Condition)
    assert condition_patch(wanted, present, 120) is None
    other = condition_of(HEALTHY, xid_fault("n", "gpu4"), False)
    assert condition_patch(other, present, 120)["lastTransitionTime"] == "1970-01-01T00:01:00.000Z"
