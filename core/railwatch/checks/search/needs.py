"""Decides which tests each node, switch and link needs next, from nothing but the results so far.

In each of the first `passes` rounds every node has all of its tests. Whatever has a low result gets extra
tests from the next round on. One more round settles the outliers that any large run has. The search goes on
after that only for a part that has never had a good result, or has more low ones than chance gives.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from railwatch.checks.search import isolation
from railwatch.checks.search.inference import ROUNDS_TO_DRAIN, WHOLE, Candidate, Inference, Record
from railwatch.checks.search.layout import PathPart
from railwatch.checks.search.metric import Metric
from railwatch.checks.search.scale import DRAIN_LOSS
from railwatch.checks.search.search import Search

# How many times a retest is done within its round. A fault that shows half of the time shows in one of them
# 31 times in 32.
_REPEATS = 5
# A named part is retested until it has been low in enough rounds for a drain. A pair's test takes this many,
# since other partners and the port's counters must tell the port from its switch. Our choice.
_ROUNDS_OF_PAIRS = 5
# A named switch or link is retested until it has been low between this many different pairs. Our choice.
_PAIRS_OF_FABRIC = 3
# A test that gave no result, or whose partner spoiled it, is tried this many more times.
_MORE_TRIES = 2


@dataclass
class Need:
    """What a node or a pair is to have of one metric."""

    is_routine: bool = False
    # The suspect lanes, and how many times to test them.
    lanes: set[str] = field(default_factory=set)
    repeats: int = 0

    def add(self, other: "Need") -> None:
        self.is_routine |= other.is_routine
        self.lanes |= other.lanes
        self.repeats = max(self.repeats, other.repeats)


ByMetric = dict[str, Need]


class Needs:
    """`for_every_node` are the metrics that the plan does not leave to a sample of the nodes."""

    def __init__(self, search: Search, for_every_node: set[str], passes: int, retries: bool) -> None:
        self._search = search
        self._layout = search.layout
        self._metrics = {name: inference.metric for name, inference in search.inferences.items()}
        self._for_every_node = for_every_node
        self._passes = passes
        self._retries = retries
        # The on-demand metrics that a suspect has called for. Every node then has them, to be its peers.
        self._called_for: set[str] = set()
        if search.slow_before:
            # Nothing else would show that a GPU's NVLinks have been repaired.
            self._called_for = {name for name, each in self._metrics.items() if each.by_collectives}
        # By node and metric, the rounds in which it was planned.
        self.tries: Counter[tuple[str, str]] = Counter()
        # Each `update` sets these two afresh.
        self.of_nodes: dict[str, ByMetric] = {}
        self.of_fabric: dict[PathPart, ByMetric] = {}

    def update(self) -> None:
        self.of_nodes = defaultdict(lambda: defaultdict(Need))
        self.of_fabric = defaultdict(lambda: defaultdict(Need))
        self._add_retests()
        self._add_routine_tests()

    def _add_routine_tests(self) -> None:
        for name, metric in self._metrics.items():
            if name not in self._for_every_node or (metric.on_demand and name not in self._called_for):
                continue
            for node in self._layout.above:
                if node not in self._search.unable[name] and self._lacks(node, metric):
                    self.of_nodes[node][name].is_routine = True

    def _lacks(self, node: str, metric: Metric) -> bool:
        """Whether the node still needs a routine test of this metric."""
        search = self._search
        samples = 1 if metric.once or metric.on_demand else self._passes
        if node in search.slow_before:
            samples = max(2, self._passes)
        tries = self.tries[node, metric.name]
        if tries < samples and search.rounds < self._passes:
            return True
        # A node that found no partner in one pass of four does not cost the run another round.
        if tries < samples - samples // 4 and search.rounds == self._passes:
            return True
        if metric.optional:
            return not tries and metric.arity == 1
        results = len(search.inferences[metric.name].of_node(node))
        if tries >= samples + _MORE_TRIES or (results and not self._retries):
            return False
        lanes = search.unproved(node, metric.name)
        records = search.inferences[metric.name].records
        if any(Candidate(PathPart("node", node), lane) not in records for lane in lanes):
            return not self._is_named(node)
        return self._lacks_a_reference(node, metric)

    def _is_named(self, node: str) -> bool:
        part = PathPart("node", node)
        return any(
            record.is_named
            for inference in self._search.inferences.values()
            for lane in (WHOLE, *inference.metric.lanes)
            if (record := inference.records.get(Candidate(part, lane)))
        )

    def _lacks_a_reference(self, node: str, metric: Metric) -> bool:
        """The expected value must come from a pair in which neither node was slow before."""
        slow_before = self._search.slow_before
        if (
            metric.arity == 1
            or not slow_before
            or node in slow_before
            or len(self._layout.above) < len(slow_before) + 2
        ):
            return False
        tests = self._search.inferences[metric.name].of_node(node)
        return all(any(other in slow_before for other in each.nodes) for each in tests)

    def _add_retests(self) -> None:
        search = self._search
        unsettled = [each for each in search.records() if self._retries and self._is_unsettled(*each)]
        if search.rounds > self._passes:
            if not any(_is_strong(*each) for each in unsettled):
                return
            unsettled = [(inference, record) for inference, record in unsettled if record.evidence > 0]
        for inference, record in unsettled:
            metric = inference.metric
            need = Need(lanes={record.candidate.lane}, repeats=1)
            # Repeats tell an outlier from a fault that comes and goes. One that stays shows in each round.
            may_come_and_go = record.goods or (metric.arity == 1 and search.rounds >= self._passes)
            if may_come_and_go and (not record.is_named or record.follows_partners):
                need.repeats = _REPEATS
            for part, _ in (record.candidate, *record.rivals):
                if part.kind != "node":
                    # A leaf with one slow pair is told from those nodes by their other partners.
                    if record.groups > 1 or not record.lows[0].is_local:
                        self.of_fabric[part][metric.name].add(need)
                    continue
                self.of_nodes[part.name][metric.name].add(need)
                if len(record.lows) > 1:
                    self._add_finer_tests(part.name, metric, need)

    def _add_finer_tests(self, node: str, suspected_by: Metric, need: Need) -> None:
        """A slow rail calls for its port's loopback, and a slow collective for a test of each device."""
        for name, metric in self._metrics.items():
            if not metric.device_kind or metric.arity > suspected_by.arity or metric is suspected_by:
                continue
            if not suspected_by.device_kind:
                self.of_nodes[node][name].add(Need(lanes={WHOLE}, repeats=1))
            elif metric.device_kind == suspected_by.device_kind and metric.arity < suspected_by.arity:
                self.of_nodes[node][name].add(need)
            else:
                continue
            self._called_for.add(name)

    def _is_unsettled(self, inference: Inference, record: Record) -> bool:
        is_node = record.candidate.part.kind == "node"
        if (
            not is_node
            and record.rounds >= ROUNDS_TO_DRAIN
            and isolation.may_be_other_jobs(self._layout, inference, record)
        ):
            # No retest could tell.
            return False
        if not record.is_named or record.follows_partners:
            return True
        if not record.is_steady:
            return bool(record.rivals) and record.rounds < _ROUNDS_OF_PAIRS
        if not is_node and not record.rivals:
            return record.groups < _PAIRS_OF_FABRIC and record.rounds < _ROUNDS_OF_PAIRS
        return not record.is_certain or (inference.metric.arity == 2 and record.rounds < _ROUNDS_OF_PAIRS)


def _is_strong(inference: Inference, record: Record) -> bool:
    """Whether the record is reason enough for another round."""
    # A node cannot pass without a good result. A switch or a link can, after one that is a little low.
    matters = record.candidate.part.kind == "node" or record.rounds > 1 or record.share < 1 - DRAIN_LOSS
    return (record.is_steady and not record.goods and matters) or inference.is_beyond_chance(record)
