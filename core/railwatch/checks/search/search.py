"""One search among nodes of the same hardware: its results so far, and what they show."""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence

from railwatch.checks.search import isolation
from railwatch.checks.search.inference import WHOLE, Candidate, Grade, Inference, Record
from railwatch.checks.search.layout import Layout, PathPart
from railwatch.checks.search.metric import Metric, Observation
from railwatch.checks.search.scale import SlowBefore

# What explains a collective whose pair had a slow rail in the same round.
_SLOW_RAILS = PathPart("link", "")
# What explains a slow rail whose route may take a cable that has counted errors.
_BAD_TRUNK = PathPart("cable", "")


class Search:
    """The caller `record`s a round's results, and then lets `review` run to its end."""

    def __init__(self, layout: Layout, metrics: Sequence[Metric], slow_before: SlowBefore) -> None:
        self.layout = layout
        self.slow_before = slow_before
        self.rounds = 0
        # The metrics that test the fewest parts come first, since their culprits explain the others' results.
        self.inferences = {
            metric.name: Inference(metric, slow_before)
            for metric in sorted(metrics, key=lambda each: (not each.device_kind, each.arity))
        }
        # By metric, the nodes that cannot run its test.
        self.unable: dict[str, set[str]] = {metric.name: set() for metric in metrics}
        # Of a node with no partner, the rails that reached their full rate with its other ports.
        self.proved_alone: set[str] = set()
        self.has_rails = any(each.is_of_rails and not each.on_demand for each in metrics)
        self._is_over_bad_trunk: Callable[[Sequence[str], str], bool] | None = None
        self._is_reviewed = True

    def record(
        self,
        round_: int,
        metric: str,
        nodes: tuple[str, ...],
        values: Mapping[str, float],
        *,
        at_least: Mapping[str, float] | None = None,
        sent: Mapping[str, tuple[float, float]] | None = None,
        erring: Collection[tuple[str, str]] = (),
        apart: Collection[str] = (),
    ) -> None:
        """A lane that failed has 0. One that could not be measured is left out. See `TestResult`."""
        if at_least:
            values = {**at_least, **values}
        if not values:
            return
        layout = self.layout
        inference = self.inferences[metric]
        parts = layout.parts(nodes)
        if self.has_rails and not inference.metric.device_kind:
            # A collective's few flows collide on a healthy fabric, and the rails' tests judge that better.
            parts = parts[: len(nodes)]
        observation = Observation(
            round=round_,
            nodes=nodes,
            values=values,
            parts=parts,
            is_local=len(nodes) == 1 or layout.share_a_rack(*nodes),
            between_racks=len(nodes) > 1 and bool(layout.uplinks(*nodes)),
            bounded=at_least or (),
            sent=sent or {},
            erring=erring,
            apart=apart,
        )
        inference.add(observation)
        self._is_reviewed = False

    def add_switch_errors(
        self,
        round_: int,
        erring: Collection[tuple[str, str]],
        is_over_bad_trunk: Callable[[Sequence[str], str], bool],
    ) -> None:
        """`erring` has each node and rail whose own cable had errors at its switch in this round."""
        self._is_over_bad_trunk = is_over_bad_trunk
        self._is_reviewed = False
        for inference in self.inferences.values():
            for node, lane in erring if inference.metric.is_of_rails else ():
                for each in inference.of_node(node):
                    if each.round == round_ and lane in each.values:
                        each.erring = {*each.erring, (node, lane)}

    def drop(self, node: str, metric: str | None = None) -> None:
        """The node cannot run this metric's test or, without a metric, any test."""
        for name in [metric] if metric else self.inferences:
            self.unable[name].add(node)

    def review(self) -> Generator[None]:
        """Explains all results so far, in short steps."""
        if self._is_reviewed:
            return
        for inference in self.inferences.values():
            yield from inference.grade()
        finer: list[Inference] = []
        for inference in self.inferences.values():
            yield from inference.explain(self._over_bad_trunks(inference) | _explained_by(finer, inference))
            inference.records = {
                candidate: record
                for candidate, record in inference.records.items()
                if not self._is_contradicted(inference.metric, record)
            }
            finer.append(inference)
        self._is_reviewed = True

    def _over_bad_trunks(self, inference: Inference) -> dict[tuple[Observation, str], PathPart]:
        """The low results that such a cable explains. It neither stops a route nor errs at a node's port."""
        is_over = self._is_over_bad_trunk
        explained: dict[tuple[Observation, str], PathPart] = {}
        if not is_over or not inference.metric.is_of_rails:
            return explained
        for each, grades in inference.grades.items():
            if not each.apart or Grade.LOW not in grades.values():
                continue
            erring = {lane for _, lane in each.erring}
            lanes = [
                n for n, value in each.values.items() if value and n not in erring and is_over(each.nodes, n)
            ]
            if 2 * len(lanes) > len(each.values):
                lanes.append(WHOLE)
            explained |= {(each, lane): _BAD_TRUNK for lane in lanes if grades.get(lane) is Grade.LOW}
        return explained

    def _is_contradicted(self, metric: Metric, record: Record) -> bool:
        """Whether the rails' tests show that the record says nothing about the node's hardware."""
        if not metric.device_kind:
            # A collective that is only sometimes slow, and never fails, has met other flows on its routes.
            is_routed = metric.arity == 2 and not metric.domains and self.has_rails
            return is_routed and not record.is_steady and all(each.values[""] for each in record.lows)
        if not record.is_steady:
            return False
        (_, node), lane = record.candidate
        drains_below = self.inferences[metric.name].expected(record).drains_below
        faster = [
            each
            for other in self.inferences.values()
            if other.metric.device_kind == metric.device_kind and other.metric.arity > metric.arity
            for each in other.of_node(node)
            if other.grades[each].get(lane) is Grade.GOOD
            # On a rail that is slow for all, a good result may be no faster than the slow loopback.
            if lane not in other.scales[False].shortfalls or each.values[lane] >= drains_below > 0
        ]
        # A port that reaches its full rate with its partners is of full use, whatever its loopback gives.
        is_proved_alone = metric.device_kind == "nic" and self.proved_alone.issuperset(
            metric.lanes if lane == WHOLE else [lane]
        )
        return len(faster) > 1 or is_proved_alone

    def low_tests(self) -> set[tuple[int, str, tuple[str, ...]]]:
        """The round, the metric and the nodes of each test that was low, or that used a slow part."""
        low = set()
        for name, inference in self.inferences.items():
            tests = {each for each, _ in inference.explained}
            tests.update(each for each, grades in inference.grades.items() if Grade.LOW in grades.values())
            low |= {(each.round, name, each.nodes) for each in tests}
        return low

    def records(self) -> Iterator[tuple[Inference, Record]]:
        for inference in self.inferences.values():
            for record in inference.records.values():
                yield inference, record

    def unproved(self, node: str, metric: str) -> set[str]:
        """The node's lanes that no test has shown to be healthy."""
        inference = self.inferences[metric]
        left = set(inference.metric.lanes)
        for each in inference.of_node(node):
            grades = inference.grades[each]
            left -= {
                lane
                for lane in left.intersection(each.values)
                if grades.get(lane, Grade.LOW) is not Grade.LOW
                or self._is_due_to_fabric(inference, each, node, lane)
            }
            if not left:
                break
        return left

    def _is_due_to_fabric(self, inference: Inference, observation: Observation, node: str, lane: str) -> bool:
        """The fault of a switch or a link is not held against the nodes beneath it."""
        # A lane that has no grade was no lower than the rest of a slow test.
        graded = lane if lane in inference.grades[observation] else WHOLE
        part = inference.explained.get((observation, graded))
        # A bad cable slows only some routes, so the node's port can still show what it can do.
        if not part or part.kind == "node" or part == _BAD_TRUNK:
            return False
        record = inference.records.get(Candidate(part, graded))
        if not record:
            # The rails' tests have found it.
            return True
        return (
            record.is_named
            # Else it may be this node's port that made the switch look slow or dead, or that is slower still.
            and observation.values[lane] > 0
            and any(node not in each.nodes for each in record.lows)
            and inference.share(observation, lane) >= record.share - inference.metric.least_loss
            and not record.rivals
            and not isolation.may_be_other_jobs(self.layout, inference, record)
        )


def _explained_by(
    finer: Sequence[Inference], inference: Inference
) -> dict[tuple[Observation, str], PathPart]:
    """The results that say nothing new, because a test of fewer parts has found one of their parts slow."""
    kind = inference.metric.device_kind
    explained = {}
    for other in finer:
        if kind and (other.metric.device_kind != kind or other.metric.arity == inference.metric.arity):
            continue
        for record in other.records.values():
            if not record.is_named:
                continue
            part, lane = record.candidate
            for each in inference.by_part.get(part, ()):
                if not kind and not record.accounts_for(inference.share(each, "")):
                    continue
                # A collective uses every device, so any slow one explains all of it.
                lanes = (*each.values, WHOLE) if lane == WHOLE or not kind else (lane,)
                for own in lanes:
                    explained[each, own] = part
        if not kind and other.metric.arity == inference.metric.arity == 2:
            explained |= _on_slow_paths(other, inference)
    return explained


def _on_slow_paths(rails: Inference, collective: Inference) -> dict[tuple[Observation, str], PathPart]:
    """A collective is as slow as its pair's slowest rail, whether or not any part is to blame for that."""
    slow_rounds = defaultdict(set)
    for each, grades in rails.grades.items():
        if Grade.LOW in grades.values():
            slow_rounds[each.nodes].add(each.round)
    return {
        (each, ""): _SLOW_RAILS
        for each in collective.observations
        if each.round in slow_rounds.get(each.nodes, ())
    }
