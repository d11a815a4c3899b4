"""Turns the causes that a search has found into verdicts for people and agents."""

import math
import statistics
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from railwatch.checks.search.inference import Candidate, Cause
from railwatch.checks.search.metric import Metric, Observation, Reference, Scale
from railwatch.checks.search.planner import Search
from railwatch.util import hostlist
from railwatch.util.text import counted, digits

CULPRITS = ("gpu", "nic", "node", "link", "switch")
FLAKY = "flaky"
INCONCLUSIVE = "inconclusive"
# The evidence from about two clearly slow tests. With less, a suspect is not reported.
_EVIDENCE_TO_REPORT = 8.0
_TESTS_QUOTED = 3
# How a summary begins, by kind of part. A fault of a node is always shown after its node and its device, so
# its summary does not repeat them. That of a switch or a link is also shown alone.
_SUBJECTS = {
    "gpu": "The accelerator",
    "nic": "The port",
    "node": "The node",
    "switch": "Traffic through {id}",
    "link": "Traffic over {id}",
}
# From a node and a lane, the device's label.
Labels = Callable[[str, str], str]


class Defect(Enum):
    """What is wrong with a part, if it is not simply slow."""

    WRONG_VALUES = auto()
    ERROR_COUNTERS = auto()
    DIAGNOSTIC = auto()
    SOCKETS = auto()
    # The test itself ended with an error.
    SETUP = auto()
    # The agent has raised a fault for it already.
    OWN_FAULT = auto()
    # A whole group fell short.
    GROUP = auto()


class Verdict(NamedTuple):
    # One of CULPRITS, FLAKY or INCONCLUSIVE.
    kind: str
    id: str
    # The test that found it. The fault clears when this test passes.
    test: str
    summary: str
    # The nodes that it is about. For a switch or a link, the nodes beneath it.
    nodes: tuple[str, ...]
    device: str = ""
    evidence: tuple[str, ...] = ()
    defect: Defect | None = None

    @property
    def is_culprit(self) -> bool:
        return self.kind in CULPRITS

    @property
    def is_of_fabric(self) -> bool:
        """Whether it blames a switch or a link, and so none of its nodes."""
        return self.kind in ("switch", "link")


class PartName(NamedTuple):
    """As in a verdict."""

    kind: str
    id: str
    device: str = ""


def conclude(search: Search, label: Labels = lambda _, lane: lane, retried: bool = True) -> list[Verdict]:
    """One verdict for each part, culprits first."""
    verdicts: dict[str, Verdict] = {}
    for inference in search.inferences.values():
        for verdict in _verdicts_by(search, inference.metric, label, retried):
            known = verdicts.get(verdict.id)
            if not known or (verdict.is_culprit and not known.is_culprit):
                verdicts[verdict.id] = verdict
    slow_nodes = {verdict.id for verdict in verdicts.values() if verdict.kind == "node"}
    kept = [each for each in verdicts.values() if each.is_culprit or not slow_nodes.issuperset(each.nodes)]
    return sorted(kept, key=lambda verdict: (not verdict.is_culprit, -len(verdict.nodes), verdict.id))


def name_of(search: Search, metric: Metric, candidate: Candidate, label: Labels) -> PartName:
    (kind, name), lane = candidate
    if kind == "node":
        device = label(name, lane) if lane else ""
        return PartName(metric.device_kind, f"{name}/{device}", device) if device else PartName(kind, name)
    if kind == "link":
        name = f"{name}-{search.layout.parents[name]}"
    has_several_lanes = any(len(each.values) > 1 for each in search.inferences[metric.name].observations[:8])
    return PartName(kind, f"{name}/{lane}" if lane and has_several_lanes else name)


def _verdicts_by(search: Search, metric: Metric, label: Labels, retried: bool) -> list[Verdict]:
    of_nodes: list[Verdict] = []
    of_fabric: list[Verdict] = []
    for cause in search.explained[metric.name].causes:
        if (
            cause.is_certain
            or cause.is_flaky
            or (cause.evidence >= _EVIDENCE_TO_REPORT and not cause.is_slight)
        ):
            listing = of_nodes if cause.candidate.part.kind == "node" else of_fabric
            listing.append(_verdict(search, metric, cause, label))
    if not retried:
        of_nodes += _not_retested(search, metric)
    return _merge_if_most_nodes(of_nodes, search, metric) + of_fabric


def _verdict(search: Search, metric: Metric, cause: Cause, label: Labels) -> Verdict:
    name = name_of(search, metric, cause.candidate, label)
    nodes = _nodes_of(search, cause.candidate)
    summary = _summary(search, metric, cause, name)
    tests = len(search.inferences[metric.name].by_part[cause.candidate.part])
    how_often = f"slow in {len(cause.support)} of {counted(tests, 'test')}"
    evidence = (how_often, *(_evidence_line(each, metric, cause) for each in cause.support[-_TESTS_QUOTED:]))
    if cause.is_flaky:
        return Verdict(FLAKY, name.id, metric.name, f"{summary} ({how_often})", nodes, name.device, evidence)
    if cause.is_certain:
        return Verdict(name.kind, name.id, metric.name, summary, nodes, name.device, evidence)
    rivals = [name_of(search, metric, rival, label).id for rival in cause.rivals]
    summary += ". No test could tell which part is the cause" if rivals else ". Too few tests confirmed this"
    for rival in cause.rivals:
        # A rack's nodes do not all become suspects because their leaf is a rival of one of them.
        if rival.part.kind == cause.candidate.part.kind:
            nodes += _nodes_of(search, rival)
    return Verdict(
        INCONCLUSIVE, " or ".join(sorted([name.id, *rivals])), metric.name, summary, nodes, "", evidence
    )


def _summary(search: Search, metric: Metric, cause: Cause, name: PartName) -> str:
    """Such as "The port reached 150 Gb/s; its peers reach 376"."""
    subject = _SUBJECTS[name.kind].format(id=name.id)
    if name.kind not in ("switch", "link") and not (cause.is_certain or cause.is_flaky):
        # An inconclusive verdict's id may list several parts.
        subject = name.id
    median = statistics.median_high(_value_in(each, cause) for each in cause.support)
    if median:
        # A NIC has only one kind of test.
        in_test = "" if name.kind == "nic" else f" in the {metric.name} test"
        scale = search.explained[metric.name].scales[cause.support[0].between_racks]
        summary = f"{subject} reached {digits(median)} {metric.unit}{in_test}; {_expected(metric, scale)}"
    else:
        summary = f"{subject} failed the {metric.name} test"
    part = cause.candidate.part
    children = search.layout.children.get(part.name, ())
    if part.kind == "switch" and len(children) == 2 and part.name not in search.layout.parents:
        summary += f". The cause may instead be its link to {' or '.join(children)}"
    return summary


def _expected(metric: Metric, scale: Scale) -> str:
    value = metric.minimum if scale.reference is Reference.MINIMUM else scale.expected
    return f"{scale.reference} {digits(value)}"


def _value_in(observation: Observation, cause: Cause) -> float:
    lane = cause.candidate.lane
    return statistics.median_high(observation.values.values()) if lane is None else observation.values[lane]


def _evidence_line(observation: Observation, metric: Metric, cause: Cause) -> str:
    value = _value_in(observation, cause)
    result = f"{digits(value)} {metric.unit}" if value else "failed"
    return f"round {observation.round}, {' with '.join(observation.nodes)}: {result}"


def _nodes_of(search: Search, candidate: Candidate) -> tuple[str, ...]:
    kind, name = candidate.part
    return (name,) if kind == "node" else tuple(search.layout.below[name])


def _not_retested(search: Search, metric: Metric) -> Iterator[Verdict]:
    """Without retests, each clearly low result that no cause explains makes its nodes suspects."""
    explanation = search.explained[metric.name]
    reported = {
        each
        for cause in explanation.causes
        if cause.evidence >= _EVIDENCE_TO_REPORT
        for each in cause.support
    }
    for observation in search.inferences[metric.name].observations:
        scale = explanation.scales.get(observation.between_racks)
        if not scale or observation in reported:
            continue
        lowest = min(observation.values.values())
        if lowest < scale.expected * math.exp(min(scale.limit, -4 * scale.noise)):
            summary = (
                f"The {metric.name} test reached {digits(lowest)} {metric.unit}; {_expected(metric, scale)}. "
                "The plan allows no retest"
            )
            yield Verdict(
                INCONCLUSIVE, " or ".join(observation.nodes), metric.name, summary, observation.nodes
            )


def _merge_if_most_nodes(verdicts: list[Verdict], search: Search, metric: Metric) -> list[Verdict]:
    """If most nodes fall short, their software or the expected value is more likely wrong than they are."""
    observations = search.inferences[metric.name].observations
    tested = {node for each in observations for node in each.nodes}
    # With only two nodes, one verdict about their pair covers both, and needs no merging.
    if len(tested) < 2 or len(verdicts) + len(tested) < 4:
        return verdicts
    whole_nodes = {node for verdict in verdicts if not verdict.device for node in verdict.nodes}
    devices = sum(bool(verdict.device) for verdict in verdicts)
    devices_per_node = max(len(each.values) for each in observations)
    if len(whole_nodes) + devices / devices_per_node <= len(tested) / 2:
        return verdicts
    nodes = tuple(hostlist.in_order({node for verdict in verdicts for node in verdict.nodes}))
    first = verdicts[0]
    example = first.summary if first.kind == INCONCLUSIVE else f"{first.id}: {first.summary}"
    summary = f"Most nodes are slow: check their software and the expected value. For example, {example}"
    return [Verdict(INCONCLUSIVE, hostlist.brief(nodes, 60), metric.name, summary, nodes, "", first.evidence)]
