"""How the monitor grades a lost node, in memory."""

import pytest

from railwatch.config import Config
from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.fleet.node import Contact, Node
from tests.support.scheduling import monitor_of


@pytest.mark.parametrize(
    ("contact", "jobs", "rules", "severity"),
    [
        (Contact.LOST, (), {}, "warning"),
        (Contact.LOST, (ScheduledJob("7"),), {}, "critical"),
        (Contact.STOPPED, (ScheduledJob("7"),), {}, "warning"),
        (Contact.LOST, (), {"node-lost": {"severity": "critical"}}, "critical"),
        (Contact.LOST, (ScheduledJob("7"),), {"node-lost": {"severity": "warning"}}, "warning"),
    ],
)
def test_it_is_critical_with_a_job_or_by_the_sites_rule_and_never_drains(
    tmp_path, contact, jobs, rules, severity
):
    config = Config()
    config.faults.rules = rules
    evaluator = monitor_of(tmp_path, config).evaluator
    for horizon_s in (100, 2000):
        evaluator.lost.evaluate({"a": Node("a", contact, annotations=Annotations(jobs))}, horizon_s, 0, False)
    (fault,) = evaluator.ledger.faults
    assert (fault.code, fault.severity, fault.drains) == ("node-lost", severity, False)
    assert "drain" not in fault.next_step.lower()
