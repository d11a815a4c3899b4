"""A search's causes, as the verdicts that people and agents are given."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from railwatch.checks.search.inference import Cause, Suspect
from railwatch.checks.search.metric import Metric, Source
from railwatch.checks.search.planner import Search
from railwatch.util import hostlist
from railwatch.util.text import counted, digits

CULPRITS = ("gpu", "nic", "node", "link", "switch")
FLAKY, INCONCLUSIVE = "flaky", "inconclusive"
# Two clear tests.
_WORTH_TELLING = 8.0
_TESTS_QUOTED = 3
# From a node and a lane, the device's label.
Labels = Callable[[str, str], str]


class Verdict(NamedTuple):
    # One of CULPRITS, FLAKY or INCONCLUSIVE.
    kind: str
    id: str
    gauge: str
    summary: str
    # Those that it is about. Of a switch or a link, those beneath it.
    nodes: tuple[str, ...]
    device: str = ""
    evidence: tuple[str, ...] = ()
    # What is wrong, where it is not just slow: "wrong-values", "errors", "sockets", "setup" or "failed".
    trouble: str = ""


def conclude(search: Search, label: Labels = lambda _, lane: lane, retried: bool = True) -> list[Verdict]:
    """Culprits first."""
    verdicts: dict[str, Verdict] = {}
    for name, judge in search.judges.items():
        own, shared = list[Verdict](), list[Verdict]()
        for cause in search.explained[name].causes:
            if cause.sure or cause.flaky or (cause.evidence >= _WORTH_TELLING and not cause.slight):
                verdict = _verdict(search, judge.gauge, cause, label)
                (own if cause.suspect.part.kind == "node" else shared).append(verdict)
        own += _unretried(search, judge.gauge, label) if not retried else ()
        for verdict in (*_unless_everyone(own, search, judge.gauge), *shared):
            known = verdicts.get(verdict.id)
            verdicts[verdict.id] = (
                known if known and (known.kind in CULPRITS or verdict.kind not in CULPRITS) else verdict
            )
    whole = {verdict.id for verdict in verdicts.values() if verdict.kind == "node"}
    kept = (v for v in verdicts.values() if v.kind in CULPRITS or not whole.issuperset(v.nodes))
    return sorted(kept, key=lambda verdict: (verdict.kind not in CULPRITS, -len(verdict.nodes), verdict.id))


def name_of(search: Search, gauge: Metric, suspect: Suspect, label: Labels) -> tuple[str, str, str]:
    """Its kind, its id and its device."""
    (kind, name), lane = suspect
    if kind == "node":
        device = label(name, lane) if lane else ""
        return (gauge.part, f"{name}/{device}", device) if device else (kind, name, "")
    name = f"{name}-{search.layout.parents[name]}" if kind == "link" else name
    several = any(len(figure.values) > 1 for figure in search.judges[gauge.name].figures[:8])
    return kind, f"{name}/{lane}" if lane and several else name, ""


def _verdict(search: Search, gauge: Metric, cause: Cause, label: Labels) -> Verdict:
    part, lane = cause.suspect
    kind, identity, device = name_of(search, gauge, cause.suspect, label)
    scale, tests = (
        search.explained[gauge.name].scales[cause.support[0].far],
        search.judges[gauge.name].by_part[part],
    )
    values = [
        sorted(f.values.values())[len(f.values) // 2] if lane is None else f.values[lane]
        for f in cause.support
    ]
    typical = sorted(values)[len(values) // 2]
    against = gauge.floor if scale.source is Source.FLOOR else scale.expected
    how = (
        f"gives {digits(typical)} {gauge.unit}, against {digits(against)} for {scale.source}"
        if typical
        else "fails"
    )
    summary = f"{gauge.name} {how}, in {len(cause.support)} of {counted(len(tests), 'test')}"
    evidence = tuple(
        f"round {figure.round}, {' with '.join(figure.nodes)}: "
        + (f"{digits(value)} {gauge.unit}" if value else "failed")
        for figure, value in list(zip(cause.support, values, strict=True))[-_TESTS_QUOTED:]
    )
    nodes, below = _nodes(search, cause.suspect), search.layout.children.get(part.name, ())
    if part.kind == "switch" and len(below) == 2 and part.name not in search.layout.parents:
        summary += f"; its links to {' and '.join(below)} cannot be told from it"
    if cause.flaky or cause.sure:
        return Verdict(FLAKY if cause.flaky else kind, identity, gauge.name, summary, nodes, device, evidence)
    rivals = [name_of(search, gauge, rival, label)[1] for rival in cause.rivals]
    summary += "; no test tells these apart" if rivals else "; that is too few to be sure"
    # A rack's nodes are not all in doubt because two of them are.
    nodes += tuple(
        node for rival in cause.rivals if rival.part.kind == part.kind for node in _nodes(search, rival)
    )
    return Verdict(
        INCONCLUSIVE, " or ".join(sorted([identity, *rivals])), gauge.name, summary, nodes, "", evidence
    )


def _nodes(search: Search, suspect: Suspect) -> tuple[str, ...]:
    kind, name = suspect.part
    return (name,) if kind == "node" else tuple(search.layout.below[name])


def _unretried(search: Search, gauge: Metric, label: Labels) -> Iterator[Verdict]:
    explanation = search.explained[gauge.name]
    told = {
        figure for cause in explanation.causes for figure in cause.support if cause.evidence >= _WORTH_TELLING
    }
    for figure in search.judges[gauge.name].figures:
        scale, lowest = explanation.scales.get(figure.far), min(figure.values.values())
        if (
            scale
            and figure not in told
            and lowest < scale.expected * math.exp(min(scale.limit, -4 * scale.noise))
        ):
            summary = f"{gauge.name} gives {digits(lowest)} {gauge.unit}, and was not tried again"
            yield Verdict(INCONCLUSIVE, " or ".join(figure.nodes), gauge.name, summary, figure.nodes)


def _unless_everyone(each: list[Verdict], search: Search, gauge: Metric) -> list[Verdict]:
    """When most nodes fall short, their software or what is expected is likelier to be wrong."""
    tested = {node for figure in search.judges[gauge.name].figures for node in figure.nodes}
    blamed = {node for verdict in each if not verdict.device for node in verdict.nodes}
    devices = sum(bool(verdict.device) for verdict in each)
    lanes = max((len(figure.values) for figure in search.judges[gauge.name].figures), default=1)
    # Of two nodes, one doubt about their pair covers both.
    if len(tested) < 2 or len(each) + len(tested) < 4 or len(blamed) + devices / lanes <= len(tested) / 2:
        return each
    nodes = tuple(hostlist.in_order({node for verdict in each for node in verdict.nodes}))
    summary = (
        f"most nodes fall short, so look first at their software and at what is expected: {each[0].summary}"
    )
    everyone = Verdict(
        INCONCLUSIVE, hostlist.brief(nodes, 60), gauge.name, summary, nodes, "", each[0].evidence
    )
    return [everyone]
