"""The table of `railwatch status`: problems by impact, then the other nodes. Alike rows are one row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from railwatch.faults.model import Health
from railwatch.fleet.node import Node, describe
from railwatch.fleet.problems import Problem, ProblemKind
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import hostlist
from railwatch.util.text import clean
from railwatch_tui.text import faults, problems
from railwatch_tui.text.table import table
from railwatch_tui.text.tones import TONE_OF, Toned
from railwatch_tui.text.wrap import hanging

_WIDEST_HOSTLIST = 24
_LONGEST_HOSTLIST = 600
# With less room than this, the last column goes on a line of its own.
_LEAST_WHY = 36
_INDENT = "    "


class _Row(NamedTuple):
    where: str
    state: str
    impact: str
    to_do: str
    why: str


_HEADING = _Row("WHERE", "STATE", "IMPACT", "TO DO", "WHY")


def lines(snapshot: Snapshot, nodes: Sequence[Node], is_whole: bool, width: int | None) -> list[str]:
    """With a `width`, long rows are wrapped. Unless `is_whole`, only what affects `nodes` is listed."""
    wanted = {node.name: node for node in nodes}
    listed = [each for each in snapshot.problems if is_whole or not each.nodes.isdisjoint(wanted)]
    rows: list[_Row] = []
    for alike in problems.alike_problems(listed):
        if alike[0].kind is ProblemKind.NODE:
            rows += _of_nodes([wanted[each.subject] for each in alike], snapshot, alike)
        else:
            rows += (_of_shared(each, snapshot) for each in alike)
    own = {each.subject for each in listed if each.kind is ProblemKind.NODE}
    others = sorted((node for node in nodes if node.name not in own), key=lambda n: snapshot.rank_of(n.name))
    rows += _of_nodes(others, snapshot, ())
    return _aligned(rows, width)


def _of_shared(problem: Problem, snapshot: Snapshot) -> _Row:
    lead = problem.faults[0]
    why = "; also ".join([faults.shared_fault(lead, snapshot), *(each.code for each in problem.faults[1:])])
    state = Toned((lead.severity, TONE_OF[lead.severity]))
    return _Row(problem.subject, state, problem.impact, problems.to_do(problem), _marked(problem, why))


def _marked(problem: Problem | None, why: str) -> str:
    return f"acked: {why}" if problem and problem.ack else why


def _of_nodes(nodes: Sequence[Node], snapshot: Snapshot, alike: Sequence[Problem]) -> Iterator[_Row]:
    """`alike` has each node's own problem, or is empty. Nodes share a row if only their reasons differ."""
    problem_of = {each.subject: each for each in alike}
    groups: dict[tuple[Health, str, tuple[str, ...], object], list[Node]] = defaultdict(list)
    for node in nodes:
        problem = problem_of.get(node.name)
        to_do = faults.advice(node) or (problems.to_do(problem) if problem else "")
        notes = (faults.maintenance(node, snapshot.unix_s), *node.notices)
        shared_cause = None if problem else snapshot.problem_of(node.name)
        groups[node.health, to_do, notes, shared_cause].append(node)
    for (health, to_do, (maintenance, *notices), _), group in groups.items():
        names = [node.name for node in group]
        own = [problem_of[name] for name in names if name in problem_of]
        reason = problems.summary_of(_reason(node, problem_of.get(node.name)) for node in group)
        why = "; ".join(filter(None, (maintenance, reason.strip(), *notices)))
        where = problems.nodes_within(names, _WIDEST_HOSTLIST)
        if where != hostlist.ordered(names):
            # A long hostlist goes last in its row, where it pushes nothing aside.
            why = ": ".join(filter(None, (why, hostlist.brief(names, _LONGEST_HOSTLIST))))
        impact = problems.combined(own, snapshot).impact if own else ""
        state = Toned((health, TONE_OF[health]))
        yield _Row(where, state, impact, to_do, _marked(own[0] if own else None, why))


def _reason(node: Node, problem: Problem | None) -> str:
    """Why it is not healthy, the fault for which it should be drained, and its state in the scheduler."""
    said = []
    if node.health is not Health.HEALTHY and not node.maintenance:
        said.append(node.reason)
    if cause := next((fault for fault in node.faults if fault.drains), None):
        said.append(describe(cause))
    if problem and problem.cause and node.health is Health.HEALTHY:
        said.append(describe(problem.cause))
    # With a note of its drain, the scheduler's state and reason would only repeat that and the fault.
    said.append(node.annotations.drain or node.annotations.out)
    return "; ".join(dict.fromkeys(filter(None, said)))


def _aligned(rows: list[_Row], width: int | None) -> list[str]:
    if not any(row.impact or row.to_do or row.why for row in rows):
        return table([(row.where, row.state) for row in rows])
    if width is None:
        return table(rows, heading=_HEADING)
    heading, *starts = table([(*row[:-1], "") for row in rows], heading=(*_HEADING[:-1], ""))
    margin = cell_len(heading)
    if width - margin < _LEAST_WHY:
        return _stacked(rows, width)
    aligned: list[str] = [Toned(heading, (_HEADING.why, "bold"))]
    for start, row in zip(starts, rows, strict=True):
        first, *rest = _wrapped(row.why, width, " " * margin) or [""]
        aligned += (Toned(start, first.lstrip()), *rest)
    return aligned


def _stacked(rows: list[_Row], width: int) -> list[str]:
    """For a narrow terminal: the reason and the impact go beneath their row."""
    heading, *starts = table([(row.where, row.state, row.to_do) for row in (_HEADING, *rows)])
    stacked: list[str] = [Toned((heading, "bold"))]
    for start, row in zip(starts, rows, strict=True):
        stacked += (start, *_wrapped("; ".join(filter(None, (row.why, row.impact))), width, _INDENT))
    return stacked


def _wrapped(text: str, width: int, margin: str) -> list[str]:
    return [blank + piece for blank, piece in hanging(clean(text, 1000), width, margin)]
