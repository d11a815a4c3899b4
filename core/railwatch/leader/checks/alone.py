"""Tests the cables of a node that has no partner, by traffic between its own ports.

That traffic crosses the fabric, and two rails need not be connected at all. So a good result proves both
cables, and a low one by itself blames nothing.
"""

import contextlib
import statistics
from collections import Counter

from railwatch.checks import kinds
from railwatch.checks.outcome import PassedTest
from railwatch.checks.search.metric import Metric
from railwatch.checks.targets import Target
from railwatch.checks.verdict import INCONCLUSIVE, Defect, Verdict
from railwatch.leader.checks import ports
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.util import hostlist
from railwatch.util.text import digits

_NEEDS_PARTNER = "check it with two idle nodes of its rack"
_MAY_BE_A_SWITCH = f"A switch may be the cause: {_NEEDS_PARTNER}"
# How many times a port is tried with other ports, if it has not done well.
_TRIES = 3


async def run(tester: Tester, target: Target) -> tuple[set[str], list[Verdict]]:
    """Adds passes, gaps and notes to the outcome. Returns the lanes that it proved, and its verdicts."""
    node = _LoneNode(tester, target)
    with contextlib.suppress(NotTested):
        await node.measure()
        await node.measure_loopbacks()
    has_company = bool((tester.targets.keys() | tester.outcome.skipped.keys()) - {target.name})
    cause = "no other idle node of this run has the same hardware" if has_company else "it was the only node"
    tester.outcome.noted[f"{cause}, so no collective between nodes ran"].add(target.name)
    return node.proved(), node.judge()


class _LoneNode:
    def __init__(self, tester: Tester, target: Target) -> None:
        self._tester = tester
        self._target = target
        # All by lane: its best result, its tries, and those in which its own error counters rose.
        self._gbit_per_s: dict[str, float] = {}
        self._tries = Counter[str]()
        self._erring = Counter[str]()
        # The lanes of which a result is only a lower bound, because a worker's CPU was the limit.
        self._bounded: set[str] = set()
        # The lanes whose loopback reached the minimum.
        self._good_loopbacks: set[str] = set()

    async def measure(self) -> None:
        for distance in range(1, _TRIES + 1):
            unproved = self._unproved()
            pairs = [pair for pair in self._pairs(distance) if not unproved.isdisjoint(pair)]
            if not pairs:
                continue
            result = await ports.own_ports(self._tester, self._target, pairs)
            for lane, value in (result.at_least | result.values).items():
                self._gbit_per_s[lane] = max(value, self._gbit_per_s.get(lane, 0))
                self._tries[lane] += 1
            self._bounded.update(result.at_least)
            self._erring.update(lane for _, lane in result.erring)

    async def measure_loopbacks(self) -> None:
        """With no peer to compare with, a port that has reached no other must reach the minimum by itself."""
        for _ in range(_TRIES):
            if not (lanes := self._unproved() - self._good_loopbacks):
                return
            result = await ports.loopback(self._tester, self._target, sorted(lanes))
            for lane, value in (result.at_least | result.values).items():
                minimum = self._tester.check.link_share * self._target.ports[lane].capacity_gbit_per_s
                if value and value >= minimum:
                    self._good_loopbacks.add(lane)

    def proved(self) -> set[str]:
        return self._target.ports.keys() - self._unproved()

    def judge(self) -> list[Verdict]:
        target = self._target
        outcome = self._tester.outcome
        unproved = self._unproved()
        proved = self.proved()
        outcome.passes[target.name] |= {PassedTest(kinds.RAIL, target.label(lane)) for lane in proved}
        paired = {lane for lane, _ in self._pairs(1)}
        # With no route between its rails, a node is proved by its loopbacks, unless a port was slow before.
        has_no_route = self._gbit_per_s.keys() == paired and not any(self._gbit_per_s.values())
        in_question = unproved & (target.slow_before if has_no_route else paired | target.slow_before)
        in_question |= unproved - self._good_loopbacks
        slow = {lane for lane in (in_question & self._short()) - self._bounded if self._gbit_per_s.get(lane)}
        if slow:
            outcome.add_low_results(target.name, f"{self._describe(slow)}. {_MAY_BE_A_SWITCH}")
        if unverified := in_question - slow:
            reason = f"{self._labels(unverified)} could not be verified without a partner"
            outcome.add_gap(target.name, f"{reason}: {_NEEDS_PARTNER}")
        if untested := unproved - in_question:
            note = f"no other port of the node reaches {self._labels(untested)}, so no cable was tested there"
            outcome.noted[note].add(target.name)
        if not proved:
            return []
        return list(filter(None, map(self._verdict, sorted(in_question & self._gbit_per_s.keys()))))

    def _describe(self, slow: set[str]) -> str:
        best = max(slow, key=self._gbit_per_s.__getitem__)
        capacity = self._target.ports[best].capacity_gbit_per_s
        reached = "was slow, at" if len(slow) == 1 else "were slow, at up to"
        speed = f"{digits(self._gbit_per_s[best])} of {digits(capacity)} Gb/s"
        return f"{self._labels(slow)} {reached} {speed} between the node's own ports"

    def _verdict(self, lane: str) -> Verdict | None:
        """Other jobs' traffic can slow one rail. It does not stop one, or raise its port's error counters."""
        target = self._target
        label = target.label(lane)
        value = self._gbit_per_s[lane]
        best = max(self._gbit_per_s.values())
        summary = (
            f"The port reached {digits(value)} Gb/s with the node's other ports, which reach {digits(best)}"
        )
        verdict = Verdict("nic", f"{target.name}/{label}", kinds.RAIL, summary, (target.name,), label)
        if self._erring[lane] == _TRIES:
            summary = f"The port's own error counters rose in each of {_TRIES} tests"
            # Only a load clears it, since the rail tests of a quick check read no counters.
            return verdict._replace(test=kinds.LOAD, summary=summary, defect=Defect.ERROR_COUNTERS)
        if lane in target.slow_before or not value:
            summary = f"{summary}. {_MAY_BE_A_SWITCH}"
            return verdict._replace(kind=INCONCLUSIVE, summary=summary, defect=Defect.UNCONFIRMED)
        return None

    def _unproved(self) -> set[str]:
        """The lanes that fell short, or that always had errors."""
        return self._short() | {lane for lane, count in self._erring.items() if count == self._tries[lane]}

    def _short(self) -> set[str]:
        """The lanes that are below the minimum or the node's others."""
        shares = {
            lane: self._gbit_per_s.get(lane, 0) / (port.capacity_gbit_per_s or 1)
            for lane, port in self._target.ports.items()
        }
        typical = statistics.median_high(shares.values() or [0])
        least = max(self._tester.check.link_share, (1 - Metric.least_loss) * typical)
        return {lane for lane, share in shares.items() if not share or share < least}

    def _pairs(self, distance: int) -> list[tuple[str, str]]:
        """Each port with the one that is so many after it, among those of its capacity."""
        ports_ = self._target.ports
        pairs = []
        for lane, port in ports_.items():
            alike = [each for each in ports_ if ports_[each].capacity_gbit_per_s == port.capacity_gbit_per_s]
            other = alike[(alike.index(lane) + distance) % len(alike)]
            if other != lane:
                pairs.append((lane, other))
        return pairs

    def _labels(self, lanes: set[str]) -> str:
        return ", ".join(hostlist.in_order(map(self._target.label, lanes)))
