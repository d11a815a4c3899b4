"""Plans a check's rounds, for a run and for a dry run: one search for each kind of hardware."""

from collections import Counter
from collections.abc import Collection, Sequence

from railwatch.checks import metrics
from railwatch.checks.baseline import Baseline
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import PlannedGroup, Planner
from railwatch.checks.search.search import Search
from railwatch.checks.targets import Target
from railwatch.topology.graph import Topology


def planner_for(
    check: Check,
    targets: Sequence[Target],
    topology: Topology,
    baseline: Baseline,
    seed: int,
    others: Collection[str] = (),
) -> Planner:
    """For nodes of the same hardware. `others` are as in `Layout`."""
    search = Search(
        Layout(topology, [each.name for each in targets], others),
        metrics.metrics_for(check, targets, baseline),
        {each.name: each.slow_before for each in targets if each.slow_before},
    )
    return Planner(search, seed, check.reach, check.passes, check.retries)


def next_round(planners: Sequence[Planner]) -> list[tuple[Search, PlannedGroup]]:
    crossing = Counter[str]()
    # The fewest nodes first, since they have the fewest choices of partner.
    in_order = sorted(planners, key=lambda each: len(each.search.layout.above))
    return [(each.search, group) for each in in_order for group in each.next_round(crossing)]


def is_tested_alone(check: Check, search: Search) -> bool:
    """Whether this round also tests a node's ports with each other, because the node has no partner."""
    return check.method is Method.SURVEY and len(search.layout.above) == 1 and search.rounds == 1
