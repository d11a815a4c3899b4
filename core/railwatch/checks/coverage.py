"""Which measurements a search owed a node and did not take, and why. Such a node cannot pass."""

from collections.abc import Mapping

from railwatch.checks import trials
from railwatch.checks.outcome import Outcome
from railwatch.checks.search.layout import Layout, Part
from railwatch.checks.search.planner import Reach, Search
from railwatch.checks.targets import Target
from railwatch.topology.graph import Topology
from railwatch.util import hostlist

_NOT_DRAWN = {
    Reach.BETWEEN_RACKS: "not drawn to stand for its rack, or there is no other rack",
    Reach.BETWEEN_BLOCKS: "not drawn to stand for its block, or there is no other block",
}
_SUBJECTS = {trials.RAIL: "its rails were", trials.PAIR_COLLECTIVE: "its network was"}
_NO_RESULT = "no test gave a result"


def lanes_of(target: Target, gauge: str) -> set[str] | None:
    """The devices that must each be measured. None if the node lacks the hardware for this gauge."""
    if gauge in (trials.MATMUL, trials.MEMORY):
        return set(target.accelerators) or None
    if gauge == trials.RAIL:
        return set(target.ports) or None
    if gauge == trials.NODE_COLLECTIVE and len(target.accelerators) < 2:
        return None
    return set()


class Coverage:
    def __init__(
        self, outcome: Outcome, search: Search, targets: Mapping[str, Target], topology: Topology
    ) -> None:
        """`targets` are all of the run's, including those that could not be leased."""
        self._outcome = outcome
        self._search = search
        self._targets = targets
        self._reach = outcome.check.reach
        # By node, the nodes that the plan lets it pair with. An unreachable one's hardware is not known.
        self._pools: dict[str, tuple[str, ...]] = {}
        names = list(dict.fromkeys([*targets, *outcome.unavailable]))
        pools = Layout(topology, names).racks.values() if self._reach is Reach.WITHIN_RACKS else [names]
        for pool in pools:
            self._pools |= dict.fromkeys(pool, tuple(pool))

    def add_gaps(self, target: Target, finished: bool) -> None:
        node, outcome = target.name, self._outcome
        is_explained = bool(outcome.gaps.get(node)) or node in outcome.skipped
        owed = [
            name
            for name in self._search.judges
            if self._search.owes(node, name) and lanes_of(target, name) is not None
        ]
        if self._reach is Reach.WITHIN_RACKS and len(self._pools[node]) == 1:
            owed = [name for name in owed if self._search.judges[name].gauge.arity == 1]
        missing: dict[str, list[str]] = {}
        for name in owed:
            judge = self._search.judges[name]
            if not judge.by_part.get(Part("node", node)):
                subject = _SUBJECTS.get(name, f"its {name} was")
            elif lanes := self._search.unmeasured(node, name):
                labels = hostlist.in_order(map(target.label, lanes))
                subject = f"{', '.join(labels)} {'was' if len(labels) == 1 else 'were'}"
            else:
                continue
            if not finished:
                outcome.gaps[node]["the run was cut short"] = None
            elif not (is_explained and self._search.is_unable(node, name)):
                cause = self._why_unpaired(target, name) if judge.gauge.arity == 2 else _NO_RESULT
                missing.setdefault(cause, []).append(subject)
        for cause, subjects in missing.items():
            if len(subjects) > 1 and set(subjects) == set(_SUBJECTS.values()):
                subjects = [_SUBJECTS[trials.PAIR_COLLECTIVE]]
            for subject in subjects:
                outcome.gaps[node][f"{subject} not tested: {cause}"] = None
        if not owed and not is_explained and node not in outcome.tested:
            outcome.skipped[node] = self._why_owed_nothing()

    def _why_owed_nothing(self) -> str:
        if not any(judge.gauge.arity == 2 for judge in self._search.judges.values()):
            return "it has too few accelerators"
        return _NOT_DRAWN.get(self._reach, "no other node of its rack is in the check")

    def _why_unpaired(self, target: Target, gauge: str) -> str:
        others = [name for name in self._pools[target.name] if name != target.name]
        if not others:
            return "no other node is in the check to be its partner"
        alike = [
            name
            for name in others
            if name not in self._targets or self._targets[name].hardware == target.hardware
        ]
        if not alike:
            return "it has no partner of the same hardware"
        leased = [name for name in alike if name in self._search.layout.above]
        if not leased:
            return (
                f"no partner was available ({hostlist.brief(alike, 40)} busy, in maintenance or unreachable)"
            )
        if all(self._search.is_unable(name, gauge) for name in leased):
            return f"no partner could run the test ({hostlist.brief(leased, 40)})"
        return _NO_RESULT
