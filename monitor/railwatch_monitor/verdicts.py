"""Makes faults of a check's verdicts on switches and links, which no agent owns."""

from railwatch.faults import check_rules
from railwatch.faults.ledger import Ledger
from railwatch.faults.rules import Subject
from railwatch.util.names import FLEET
from railwatch.util.text import clean
from railwatch.v1 import fleet_pb2

_RULES = {rule.code: rule for rule in (check_rules.SLOW_SWITCH, check_rules.SLOW_LINK)}


def take(run: fleet_pb2.Run, ledger: Ledger, now_unix_s: float) -> None:
    verdicts = [verdict for verdict in run.check.verdicts if verdict.code in _RULES]
    passed = {
        (f"check/{each.gauge}", each.part)
        for each in run.check.passes
        if all(each.part != v.id for v in verdicts)
    }
    ledger.clear_where(
        lambda entry: (entry.check, entry.device_key) in passed, "the same check has now passed", now_unix_s
    )
    for verdict in verdicts:
        part = clean(verdict.id, 150)
        finding = check_rules.finding_of(_RULES[verdict.code], verdict, run.id)
        ledger.report(
            FLEET,
            Subject(part, part),
            finding,
            now_unix_s,
            f"check/{clean(verdict.gauge, 64)}",
            run.simulated,
        )
