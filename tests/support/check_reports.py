"""Reports of checks for tests: built from outcomes, or as the first release saved them."""

from pathlib import Path

from msgspec.structs import replace

from railwatch.checks import plan, report, reporting
from railwatch.wire.runs import RunReport

# Written by the first release, on its demo's simulated fleet.
RELEASED = Path(__file__).parents[1] / "core/released_runs"


def report_of(outcome, nodes, targets=None, required=()):
    head = RunReport(id="check", title="quick", simulated=True)
    return reporting.build(head, 1, plan.quick(), [outcome], nodes, targets or {}, None, required)


def report_giving(status, nodes, reason=None):
    """Every node has this status."""
    entries = [report.NodeEntry(node, report.NodeStatus(status), reason) for node in nodes]
    return replace(report.read((RELEASED / "passed.json").read_text()), id="check", targets=entries)
