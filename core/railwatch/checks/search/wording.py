"""Names the parts that a search has found, and says what was measured."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from railwatch.checks.search.inference import WHOLE, Candidate, Inference, Record
from railwatch.checks.search.isolation import CabledTo, are_alike
from railwatch.checks.search.layout import Layout, PathPart
from railwatch.checks.search.metric import Observation
from railwatch.checks.search.scale import Reference, Shortfall
from railwatch.checks.verdict import FLAKY, INCONCLUSIVE, Defect, Verdict, one_of
from railwatch.util import hostlist
from railwatch.util.text import capitalized, counted, digits

_TESTS_QUOTED = 3
# How a summary begins, by kind of part. A fault of a node is always shown after its node and its device, so
# its summary does not repeat them. That of a switch or a link is also shown alone.
_SUBJECTS = {
    "gpu": "the accelerator",
    "nic": "the port",
    "node": "the node",
    "switch": "traffic through {id}",
    "link": "traffic over {id}",
}
_OF_PEERS = {Reference.SIBLINGS: "the others reach"}
# From a node and a lane, the device's label.
Labels = Callable[[str, str], str]


class PartName(NamedTuple):
    """As in a verdict."""

    kind: str
    id: str
    device: str = ""


class Wording:
    """For one metric of one search."""

    def __init__(self, layout: Layout, inference: Inference, label: Labels, cabled_to: CabledTo) -> None:
        self._layout = layout
        self._inference = inference
        self._metric = inference.metric
        self._label = label
        self._cabled_to = cabled_to

    def name_of(self, candidate: Candidate) -> PartName:
        (kind, name), lane = candidate
        if kind == "node":
            if lane in (WHOLE, ""):
                return PartName(kind, name)
            device = self._label(name, lane)
            return PartName(self._metric.device_kind, f"{name}/{device}", device)
        parent = self._layout.parents.get(name)
        is_real = name in self._layout.topology.fabric.switch_guids
        if self._metric.is_of_rails and lane != WHOLE and name in self._layout.racks and is_real:
            # Where each rail has its own leaves, the rack goes by only one of them.
            name = self._leaf_of(name, lane) or name
            parent = self._layout.topology.parents.get(name, parent)
        if kind == "link":
            name = f"{name}-{parent}"
        return PartName(kind, self._on_lane(name, lane))

    def _on_lane(self, name: str, lane: str) -> str:
        return f"{name}/{lane}" if lane != WHOLE and len(self._metric.lanes) > 1 else name

    def _leaf_of(self, rack: str, lane: str) -> str:
        """The one that most of the rack's nodes are cabled to. Empty if no cable is known."""
        leaves = (self._cabled_to(node, lane) for node in self._layout.racks[rack])
        return statistics.mode([leaf for leaf in leaves if leaf] or [""])

    def verdict(self, record: Record, kind: str | None = None) -> Verdict:
        """Of a culprit, or with a `kind` of a suspect."""
        return self._verdict(record, kind)._replace(is_failure=not record.share)

    def _verdict(self, record: Record, kind: str | None) -> Verdict:
        name = self.name_of(record.candidate)
        nodes = self._nodes_of(record.candidate)
        how_often = (
            f"{'slow' if record.share else 'failed'} in {len(record.lows)} of {counted(record.tests, 'test')}"
        )
        evidence = tuple(self._quoted(record))
        if kind != FLAKY:
            evidence = (how_often, *evidence)
        test = self._metric.name
        if not record.rivals:
            summary = capitalized(self._of_part(record))
            if kind == FLAKY:
                summary += f" ({how_often})"
            verdict = Verdict(kind or name.kind, name.id, test, summary, nodes, name.device, evidence)
            return self._with_links(verdict, record.candidate)
        summary = (
            f"{self._measured(record, name.id)}. No test could tell which part is the cause: "
            "run the check again with more idle nodes of the same racks"
        )
        for rival in record.rivals:
            # A rack's nodes do not all become suspects because their leaf is a rival of one of them.
            if rival.part.kind == "node":
                nodes += self._nodes_of(rival)
        if record.candidate.part.kind != "node":
            nodes = tuple(hostlist.in_order({node for each in record.lows for node in each.nodes}))
        names = sorted([name.id, *(self.name_of(rival).id for rival in record.rivals)])
        return one_of(names, test, summary, nodes)._replace(evidence=evidence)

    def unconfirmed(self, record: Record) -> Verdict:
        """Of a part that was slow in tests which do not isolate it. It says which test would."""
        verdict = self.verdict(record, INCONCLUSIVE)
        (_, node), lane = record.candidate
        identity = verdict.id
        switches = []
        if not record.is_certain:
            advice = "Too few tests confirm it: run the check again"
        elif self._metric.arity == 1:
            advice = "It had too few peers: check it with two healthy nodes of the same hardware"
        elif lane == WHOLE:
            advice = "Check its network settings, and that the topology has it in the right rack"
        elif not any(each.is_local_on(lane) for each in record.lows):
            advice = (
                f"A switch may be the cause: run `railwatch check link {identity}` with partners on its leaf"
            )
            rack = self._layout.above[node][0]
            if self._cabled_to(node, lane) not in ("", self._leaf_of(rack, lane)):
                switches = [self._on_lane(self._cabled_to(node, lane), lane)]
            elif rack:
                switches = [self.name_of(Candidate(PathPart("switch", rack), lane)).id]
        elif not self._cabled_to(node, lane) and (switches := self._slow_alike(record)):
            advice = (
                f"Traffic through {switches[0]} is as slow: "
                "check the port's cable, and that the topology has the node in the right rack"
            )
        else:
            advice = f"Its cable is the likely cause: `railwatch check link {identity}` tests that under load"
        if switches:
            alternatives = (identity, switches[0])
            verdict = verdict._replace(id=" or ".join(alternatives), alternatives=alternatives)
        return verdict._replace(summary=f"{verdict.summary}. {advice}", defect=Defect.UNCONFIRMED)

    def _slow_alike(self, port: Record) -> list[str]:
        """The switches and links of its rail that are as slow. The node may really be behind one of them."""
        return [
            self.name_of(candidate).id
            for candidate, record in self._inference.records.items()
            if candidate.part.kind != "node" and candidate.lane == port.candidate.lane
            if record.is_named and are_alike(record, port)
        ]

    def not_retested(self, record: Record, observation: Observation) -> Verdict:
        measured = self._measured(Record(record.candidate, [observation]), hostlist.brief(observation.nodes))
        summary = f"{measured}. The plan allows no retest"
        nodes = observation.nodes
        is_failure = not _value_in(observation, record.candidate.lane)
        return one_of(nodes, self._metric.name, summary, nodes)._replace(is_failure=is_failure)

    def of_shared_fabric(self, record: Record) -> str:
        switch = record.candidate.part.name
        return (
            f"{self._of_part(record)}. Other jobs' traffic may be the cause: "
            f"to find out, check at least three quarters of the nodes beneath {switch} in one run"
        )

    def of_unsettled(self, record: Record) -> str:
        subject = self.name_of(record.candidate).device or "the node"
        tests = f"{len(record.lows)} of {record.tests} {self._metric.name} tests"
        return f"{subject} was slow in {tests}: run the check again"

    def of_routes(self, record: Record) -> str:
        node = record.candidate.part.name
        subject = self.name_of(record.candidate).device or "the node"
        partners = hostlist.brief({other for each in record.lows for other in each.nodes} - {node}, 60)
        return (
            f"{subject} was slow in the {self._metric.name} test only with {partners}: "
            "check the links between their switches, and that the topology has the node in the right rack"
        )

    def of_too_few_tests(self, record: Record) -> str:
        return f"{self._of_part(record)}. Too few tests confirm it: run the check again"

    def of_shortfall(self, nodes: Sequence[str], lanes: Sequence[str], worst: Shortfall) -> str:
        """Such as "on node[1-8], gpu7 reached 598 TFLOPS in the matmul test; the others reach 680"."""
        metric = self._metric
        subject = "the nodes" if len(lanes) == len(metric.lanes) else ", ".join(hostlist.in_order(lanes))
        where = f"on {hostlist.brief(nodes, 60)}, {subject}"
        if not worst.value:
            return f"{where} failed the {metric.name} test"
        reference = _OF_PEERS.get(worst.reference, worst.reference)
        return (
            f"{where} reached {digits(worst.value)} {metric.unit} in the {metric.name} test; "
            f"{reference} {digits(worst.wanted)}"
        )

    def _of_part(self, record: Record) -> str:
        name = self.name_of(record.candidate)
        return self._measured(record, _SUBJECTS[name.kind].format(id=name.id))

    def _measured(self, record: Record, subject: str) -> str:
        """Such as "the port reached 150 Gb/s; its peers reach 376"."""
        metric = self._metric
        lane = record.candidate.lane
        median = statistics.median_high(_value_in(each, lane) for each in record.lows)
        if not median:
            return f"{subject} failed the {metric.name} test"
        expected = self._inference.expected(record)
        wanted = f"{expected.reference} {digits(expected.value)}"
        if expected.low_below == metric.minimums.get(lane):
            wanted = f"{Reference.MINIMUM} {digits(expected.low_below)}"
        is_port_to_port = metric.is_of_rails and record.candidate.part.kind == "node"
        in_test = "" if is_port_to_port and lane != WHOLE else f" in the {metric.name} test"
        return f"{subject} reached {digits(median)} {metric.unit}{in_test}; {wanted}"

    def _with_links(self, verdict: Verdict, candidate: Candidate) -> Verdict:
        """All traffic through a top switch with only two switches below it crosses both of their links."""
        (kind, name), lane = candidate
        children = self._layout.children.get(name, ())
        if kind != "switch" or len(children) != 2 or name in self._layout.parents:
            return verdict
        links = [self.name_of(Candidate(PathPart("link", child), lane)).id for child in children]
        return verdict._replace(
            summary=f"{verdict.summary}. The cause may instead be the link {' or '.join(links)}",
            alternatives=(verdict.id, *links),
        )

    def _quoted(self, record: Record) -> list[str]:
        """The last low result of each of its last few rounds."""
        lines = []
        for each in list({each.round: each for each in record.lows}.values())[-_TESTS_QUOTED:]:
            value = _value_in(each, record.candidate.lane)
            result = f"{digits(value)} {self._metric.unit}" if value else "failed"
            lines.append(f"round {each.round}, {' with '.join(each.nodes)}: {result}")
        return lines

    def _nodes_of(self, candidate: Candidate) -> tuple[str, ...]:
        kind, name = candidate.part
        return (name,) if kind == "node" else tuple(self._layout.below[name])


def _value_in(observation: Observation, lane: str) -> float:
    return statistics.median_high(observation.values.values()) if lane == WHOLE else observation.values[lane]
