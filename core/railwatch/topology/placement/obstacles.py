"""Which of the nodes that are out keep jobs from fitting.

Placement is greedy, so nodes that look enough may not be. Every answer has passed `Fit.gain`.
"""

import bisect
from collections import defaultdict

from railwatch.topology.placement.fits import Fit

# Each try places the jobs of a whole part again.
_MOST_TRIED_SINGLY = 64


def in_the_way(fit: Fit, jobs: int) -> list[str]:
    """Nodes whose return lets this many more jobs in. Empty if even all of them would not."""
    likeliest = (*sorted(fit.nearest(), key=len), fit.out())
    return needed(fit, list(dict.fromkeys(node for nodes in likeliest for node in nodes)), jobs)


def needed(fit: Fit, nodes: list[str], jobs: int) -> list[str]:
    """Those that it takes to let this many more jobs in, the earlier for choice. Empty if all would not."""
    if fit.gain(nodes) < jobs:
        return []
    parts = defaultdict(list)
    for node in _shortest_start(fit, nodes, jobs):
        parts[fit.part(node)].append(node)
    spare, kept = sum(map(fit.gain, parts.values())) - jobs, []
    for own in parts.values():
        least = fit.gain(own) - spare
        own = _shortest_start(fit, own, least)
        for node in own[::-1] if len(own) <= _MOST_TRIED_SINGLY else ():
            if fit.gain(others := [other for other in own if other != node]) >= least:
                own = others
        spare = fit.gain(own) - least
        kept += own
    return kept


def _shortest_start(fit: Fit, nodes: list[str], jobs: int) -> list[str]:
    """The whole list must be enough. Bisection then ends on one that is, even where gains do not rise."""
    return nodes[: bisect.bisect_left(range(len(nodes)), True, key=lambda n: fit.gain(nodes[:n]) >= jobs)]
