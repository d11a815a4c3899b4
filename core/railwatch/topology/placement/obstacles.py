"""Finds which of the nodes that are out keep jobs from fitting.

The candidates are listed with the likeliest first, and bisection finds a short start of that list whose
return is enough. That start is split into the fleet's independent parts. Each part is cut short again, and
then its nodes are dropped one at a time if the jobs fit without them. Placement is greedy, so a set of nodes
that looks enough may not be: every answer has been checked with `Fit.gain`.
"""

import bisect
from collections import defaultdict

from railwatch.topology.placement.fits import Fit

# Our choice, to bound the time: each try places the jobs of a whole part again.
_MAX_TRIED_SINGLY = 64


def in_the_way(fit: Fit, jobs: int) -> list[str]:
    """Nodes whose return lets this many more jobs in. Empty if the return of all nodes would not."""
    likeliest = (*sorted(fit.nearest(), key=len), fit.out())
    return needed(fit, list(dict.fromkeys(node for nodes in likeliest for node in nodes)), jobs)


def needed(fit: Fit, nodes: list[str], jobs: int) -> list[str]:
    """The part of `nodes` that lets this many more jobs in, preferring early ones. Empty if all would not."""
    if fit.gain(nodes) < jobs:
        return []
    parts = defaultdict(list)
    for node in _shortest_start(fit, nodes, jobs):
        parts[fit.part(node)].append(node)
    spare = sum(map(fit.gain, parts.values())) - jobs
    kept = []
    for own in parts.values():
        least = fit.gain(own) - spare
        own = _shortest_start(fit, own, least)
        if len(own) <= _MAX_TRIED_SINGLY:
            for node in own[::-1]:
                others = [other for other in own if other != node]
                if fit.gain(others) >= least:
                    own = others
        spare = fit.gain(own) - least
        kept += own
    return kept


def _shortest_start(fit: Fit, nodes: list[str], jobs: int) -> list[str]:
    """The whole list must be enough. Bisection then finds a start that is, even if gains do not rise."""
    return nodes[: bisect.bisect_left(range(len(nodes)), True, key=lambda n: fit.gain(nodes[:n]) >= jobs)]
