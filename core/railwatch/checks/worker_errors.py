"""Keeps the failures of a search's own workers, which are no evidence about hardware."""

from collections import defaultdict
from collections.abc import Iterable

from railwatch.checks.outcome import Outcome
from railwatch.checks.search.search import Search
from railwatch.checks.verdict import INCONCLUSIVE, Defect, Verdict
from railwatch.util import hostlist

# A node is left out of a kind of test once its worker has failed this many times, and has never worked.
_FAILURES_TO_GIVE_UP = 2


class WorkerErrors:
    def __init__(self) -> None:
        # By node and metric.
        self._errors: dict[tuple[str, str], list[str]] = defaultdict(list)

    def add(self, node: str, metric: str, error: str) -> None:
        self._errors[node, metric].append(error)

    def keeps_failing(self, node: str, metric: str) -> bool:
        return len(self._errors.get((node, metric), ())) >= _FAILURES_TO_GIVE_UP

    def report(self, outcome: Outcome, searches: Iterable[Search]) -> None:
        """A failed worker is a warning only if no retry did better. Otherwise it is a note."""
        named = {verdict.id for verdict in outcome.verdicts}
        search_of = {node: search for search in searches for node in search.layout.above}
        recovered = defaultdict(list)
        for (node, metric), errors in self._errors.items():
            inference = search_of[node].inferences[metric]
            measured = {lane for each in inference.of_node(node) for lane in each.values}
            if inference.metric.optional or measured.issuperset(inference.metric.lanes):
                recovered[metric].append((node, errors[-1]))
            elif node not in named:
                named.add(node)
                summary = (
                    f"The {metric} test could not run, which says nothing about the hardware: {errors[-1]}"
                )
                outcome.verdicts.append(
                    Verdict(INCONCLUSIVE, node, metric, summary, (node,), defect=Defect.SETUP)
                )
        for metric, own in recovered.items():
            nodes = hostlist.brief([node for node, _ in own], 60)
            _, example = own[0]
            outcome.notes.append(f"a worker of the {metric} test failed on {nodes}, for example: {example}")
