"""A problem as a glyph, a destination and lines, for every page that lists problems."""

from railwatch.faults.model import Health
from railwatch.fleet.problems import Effect, Problem, ProblemKind
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import units
from railwatch_tui.views.page import Destination
from railwatch_tui.widgets import style
from railwatch_tui.widgets.style import Span


def glyph(problem: Problem) -> Span:
    if problem.node and problem.effect is Effect.OUT:
        return style.IN_MAINTENANCE if problem.node.maintenance else style.OUT_OF_SERVICE
    if problem.cause is None or (problem.node and problem.effect is Effect.UNKNOWN):
        return style.HEALTH[Health.UNKNOWN]
    return style.fault_glyph(problem.cause)


def age(problem: Problem, snapshot: Snapshot) -> str:
    """Empty if it is not known."""
    since_s = problem.since_unix_s
    return "" if since_s is None else units.duration(snapshot.unix_s - since_s)


def destination(problem: Problem) -> Destination:
    """Its node, its switch or its link. For a shared cause, its fault."""
    lead = problem.lead
    if problem.kind is ProblemKind.NODE or lead is None:
        return Destination(problem.subject)
    if problem.kind is ProblemKind.SWITCH:
        return Destination("", switch=problem.subject)
    if problem.kind is ProblemKind.LINK:
        return Destination("", link=problem.subject)
    return Destination(lead.node, fault=lead.id)
