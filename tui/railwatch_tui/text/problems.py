"""Problems and faults that are alike, as one entry with a count. The live view and the commands share it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from railwatch.faults.model import Fault
from railwatch.fleet.problems import Effect, Problem, ProblemKind
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import hostlist
from railwatch.util.names import FLEET, place_name
from railwatch.util.text import counted
from railwatch_tui.text import faults as fault_text

_Item = TypeVar("_Item")
# Two rows are read as quickly as one with a count, and say more.
_MIN_ALIKE = 3
_TO_DO = {ProblemKind.SWITCH: "check the switch", ProblemKind.LINK: "check the link"}
_PLURALS = {ProblemKind.SWITCH: "switches", ProblemKind.LINK: "links", ProblemKind.SHARED: "causes"}


def _alike(items: Sequence[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """The order is kept: a group takes the place of its first item."""
    by_key: dict[Hashable, list[_Item]] = defaultdict(list)
    homes = []
    for item in items:
        home = by_key[key(item)]
        home.append(item)
        homes.append(home)
    groups = []
    for item, home in zip(items, homes, strict=True):
        if len(home) < _MIN_ALIKE:
            groups.append([item])
        elif item is home[0]:
            groups.append(home)
    return groups


def fault_likeness(fault: Fault) -> Hashable:
    """Summaries are not compared, since most have a measured value."""
    return fault.code, fault.severity, fault.action, fault.state, fault.never_drains, fault.ack is None


def problem_likeness(problem: Problem) -> Hashable:
    """Nodes that have been drained are kept apart from those that have yet to be."""
    what = fault_likeness(problem.cause) if problem.cause else problem.title
    node = problem.node
    return (
        problem.kind,
        problem.effect,
        what,
        problem.priority,
        node and (node.live, bool(node.annotations.out), node.has_pods_to_end),
    )


def alike_faults(faults: Sequence[Fault]) -> list[list[Fault]]:
    return _alike(faults, fault_likeness)


def alike_problems(problems: Sequence[Problem]) -> list[list[Problem]]:
    return _alike(problems, problem_likeness)


def combined(problems: Sequence[Problem], snapshot: Snapshot) -> Problem:
    """One problem with the nodes of all, for their impact."""
    if len(problems) == 1:
        return problems[0]
    nodes = frozenset[str]().union(*{problem.nodes for problem in problems})
    return replace(problems[0], nodes=nodes, fleet=snapshot.nodes)


def summary_of(summaries: Iterable[str]) -> str:
    first, *others = dict.fromkeys(summaries)
    return f"{first} (and similar)" if others else first


def nodes_within(names: Iterable[str], most_characters: int) -> str:
    """Their hostlist if it fits, and otherwise their count."""
    unique = frozenset(names)
    listed = fault_text.brief(unique, most_characters)
    if len(listed) <= most_characters:
        return listed
    return counted(len(unique), "node") if len(unique) > 1 else min(unique)


def place_of_problems(problems: Sequence[Problem], most_characters: int) -> str:
    first = problems[0]
    if len(problems) == 1:
        return first.place
    if first.kind is ProblemKind.NODE:
        return nodes_within((problem.subject for problem in problems), most_characters)
    return f"{len(problems):,} {_PLURALS[first.kind]}"


def place_of_faults(faults: Sequence[Fault], most_characters: int) -> str:
    """Such as node3/gpu1, node[1-8]/nic2, node3/nic[0-7] or "312 nodes"."""
    first = faults[0]
    if len(faults) == 1:
        return place_name(first.node, first.device)
    if first.node == FLEET:
        return counted(len(faults), "part")
    nodes = {fault.node for fault in faults}
    devices = {fault.device for fault in faults}
    if len(faults) == len(nodes) * len(devices):
        whole = place_name(fault_text.brief(frozenset(nodes)), hostlist.ordered(devices))
        if len(whole) <= most_characters:
            return whole
    return nodes_within(nodes, most_characters)


def to_do(problem: Problem) -> str:
    """The next step in a few words. Empty for a shared cause, whose next step has no short form."""
    node = problem.node
    if problem.effect is Effect.STALLED:
        return "run `job why`"
    if node is None:
        return _TO_DO.get(problem.kind, "")
    if problem.effect is Effect.OUT:
        return "finish the repair" if node.maintenance else "return it when ready"
    if problem.effect is Effect.UNKNOWN:
        return "investigate now" if node.live else "check power and network"
    if problem.effect is Effect.AT_RISK:
        return "investigate soon" if problem.is_incident else "wait for the job's retry"
    return fault_text.advice(node) if problem.effect is Effect.UNUSABLE else "investigate now"
