"""Runs `check link`: loads one port, to verify a cable that has been replaced.

The port passes with the first partner with which it does well. Its own errors blame it at once. Otherwise it
is blamed only if it falls short with two partners that do well with each other, and a test isolates it.
"""

import statistics
from collections.abc import Sequence

from railwatch.checks import kinds
from railwatch.checks.outcome import PassedTest
from railwatch.checks.rail_trials import MANY_QUEUE_PAIRS
from railwatch.checks.search.scale import DRAIN_LOSS
from railwatch.checks.targets import Target
from railwatch.checks.trials import TestResult
from railwatch.checks.verdict import INCONCLUSIVE, Defect, Verdict
from railwatch.errors import RailwatchError
from railwatch.leader.checks import ports
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.util import hostlist
from railwatch.util.text import digits

# With only one partner, either port could be the slow one.
_PARTNERS = 2
# A port that passes under load has passed each of these.
_TESTS_OF_A_PORT = (kinds.RAIL, kinds.LOAD, kinds.LOOPBACK)


async def run(tester: Tester) -> None:
    node, label = tester.check.port
    if node not in tester.participants.leased:
        raise RailwatchError(f"{node}: {tester.outcome.skipped[node]}")
    await _LinkCheck(tester, tester.targets[node], label).run()


class _LinkCheck:
    def __init__(self, tester: Tester, own: Target, label: str) -> None:
        self._tester = tester
        self._outcome = tester.outcome
        self._own = own
        self._label = label
        self._id = f"{own.name}/{label}"
        self._lane = _lane_of(own, label)
        self._partners = require_partners(tester, tester.leased())
        self._minimum = tester.check.link_share * own.ports[self._lane].capacity_gbit_per_s

    async def run(self) -> None:
        node = self._own.name
        shortfalls: list[str] = []
        # A good result with the next partner does not explain a link that went down.
        link_dropped = False
        for partner in self._partners:
            try:
                result = await self._load(partner)
            except NotTested:
                continue
            errors = {found.node: found.text for found in result.defects}
            # Errors that the partner counted may come from either cable, so they do not blame the partner.
            result.defects.clear()
            if node in errors:
                # Only a load can clear it: a quick check's rail tests are short, and seldom read counters.
                verdict = self._verdict(kinds.LOAD, errors[node])
                self._outcome.verdicts.append(verdict._replace(defect=Defect.ERROR_COUNTERS))
                return
            errors |= {each.node: each.text for each in result.path_errors}
            link_dropped |= any(each.link_dropped and each.node == node for each in result.path_errors)
            gbit_per_s = _gbit_per_s(result, self._lane, self._minimum)
            if node in errors:
                shortfalls.append(f"With the partner {partner.name}: {errors[node]}")
            elif gbit_per_s is None:
                continue
            elif errors:
                shortfalls.append(f"On the partner {partner.name}: {errors[partner.name]}")
            elif gbit_per_s < self._minimum:
                shortfalls.append(self._describe_low(result, partner, gbit_per_s))
            elif not link_dropped:
                self._pass(partner, gbit_per_s)
                return
        if not shortfalls:
            raise RailwatchError(f"{self._id} could not be tested")
        log = self._tester.switch_counters.log
        if all(log.is_over_bad_trunk((node, each.name), self._lane) for each in self._partners):
            cause = "a cable between the switches has errors: name --partners on the port's own leaf"
            self._outcome.add_low_results(node, f"{self._label} could not be verified, since {cause}")
            return
        self._outcome.verdicts.append(await self._judge(shortfalls))

    async def _load(self, partner: Target) -> TestResult:
        """Raises the minimum if the result is one for which a check might drain the node."""
        tester = self._tester
        tester.begin_round(1)
        result = await tester.counted(
            ports.load(tester, [self._own, partner], [self._lane], tester.check.duration_s)
        )
        drains_below = (1 - DRAIN_LOSS) * self._own.ports[self._lane].capacity_gbit_per_s
        if self._minimum <= result.values.get(self._lane, 0) < drains_below:
            by_siblings = await _minimum_by_siblings(tester, self._own, partner, self._lane)
            self._minimum = max(self._minimum, by_siblings)
        return result

    def _describe_low(self, result: TestResult, partner: Target, gbit_per_s: float) -> str:
        if result.errors:
            return f"The test with {partner.name} failed ({result.errors[0].text})"
        speed = f"{digits(gbit_per_s)} Gb/s"
        return f"The port reached {speed} with {partner.name}; the minimum is {digits(self._minimum)}"

    def _pass(self, partner: Target, gbit_per_s: float) -> None:
        outcome = self._outcome
        if gap := self._tester.switch_counters.why_unverified(self._own, self._lane):
            outcome.add_gap(self._own.name, gap)
            return
        outcome.passes[self._own.name] |= {PassedTest(test, self._label) for test in _TESTS_OF_A_PORT}
        outcome.verified_ports[self._own.name] = self._label
        speed = f"{digits(gbit_per_s)} Gb/s each way"
        outcome.notes.append(f"{self._id} reached {speed} with {partner.name}, with its errors within limits")

    async def _judge(self, shortfalls: Sequence[str]) -> Verdict:
        """Runs the tests that could isolate a port which fell short."""
        tester = self._tester
        summary = ". ".join(shortfalls)
        try:
            if len(shortfalls) < _PARTNERS:
                other_cause = "Too few partners were tested to blame the port: name two with --partners"
            elif not await _pass_with_each_other(tester, self._partners, self._lane, self._minimum):
                other_cause = "The partners are slow or have errors with each other too"
            elif await _has_slow_loopback(tester, self._own, self._partners, self._lane, self._minimum):
                summary += ". It is also slow in the loopback test, which uses no cable"
                return self._verdict(kinds.LOOPBACK, summary)
            elif cause := _switch_as_cause(tester, (self._own, *self._partners), self._lane):
                suspect = self._verdict(kinds.RAIL, f"{summary}. {cause}")
                return suspect._replace(kind=INCONCLUSIVE, defect=Defect.UNCONFIRMED)
            else:
                return self._verdict(kinds.RAIL, summary)
        except NotTested as missed:
            other_cause = f"The tests that would isolate the port could not run on {missed.node}"
        return self._verdict(kinds.RAIL, f"{summary}. {other_cause}")._replace(kind=INCONCLUSIVE)

    def _verdict(self, test: str, summary: str) -> Verdict:
        return Verdict("nic", self._id, test, summary, (self._own.name,), self._label)


def _gbit_per_s(result: TestResult, lane: str, minimum: float) -> float | None:
    """Where a worker's CPU was the limit, the result counts only if it is good anyway."""
    bound = result.at_least.get(lane)
    return bound if bound and bound >= minimum else result.values.get(lane)


async def _minimum_by_siblings(tester: Tester, own: Target, partner: Target, lane: str) -> float:
    """A port must not pass here at a speed for which a check would drain it. 0 if it has no siblings."""
    capacity = own.ports[lane].capacity_gbit_per_s
    lanes = [
        each
        for each, port in own.ports.items()
        if each != lane and each in partner.ports and port.capacity_gbit_per_s == capacity
    ]
    if not lanes:
        return 0.0
    result = await ports.pair(tester, [own, partner], lanes, queue_pairs=MANY_QUEUE_PAIRS)
    return (1 - DRAIN_LOSS) * statistics.median_low(result.values.values() or [0.0])


def _lane_of(own: Target, label: str) -> str:
    return next(lane for lane, port in own.ports.items() if port.label == label)


def require_partners(tester: Tester, idle: Sequence[Target]) -> list[Target]:
    """Only those whose port can keep up. Those on the port's own leaf come first."""
    node, label = tester.check.port
    own = tester.targets[node]
    lane = _lane_of(own, label)
    able = [
        each
        for each in idle
        if each.name != node
        and lane in each.ports
        and each.ports[lane].capacity_gbit_per_s >= own.ports[lane].capacity_gbit_per_s
    ]
    if not able:
        others = tester.targets.keys() - {node}
        cause = f"{hostlist.brief(others, 60)} cannot be its partner" if others else "it needs a second node"
        raise RailwatchError(
            f"{node}/{label} could not be tested: {cause}. "
            "Give --partners another node that is idle and has that rail at its rate"
        )
    leaf = tester.cabling.unit_of(own.name, lane)
    return sorted(able, key=lambda each: tester.cabling.unit_of(each.name, lane) != leaf)[:_PARTNERS]


async def _pass_with_each_other(
    tester: Tester, partners: Sequence[Target], lane: str, minimum: float
) -> bool:
    tester.begin_round(1)
    result = await tester.counted(ports.load(tester, partners, [lane], tester.check.duration_s))
    has_errors = bool(result.defects or result.path_errors)
    result.defects.clear()
    return (_gbit_per_s(result, lane, minimum) or 0) >= minimum and not has_errors


def _switch_as_cause(tester: Tester, group: Sequence[Target], lane: str) -> str:
    """Why a switch may be the cause. Empty if these nodes' ports are on one leaf."""
    leaves = {tester.cabling.unit_of(each.name, lane) for each in group}
    if len(leaves) == 1 and "" not in leaves:
        return ""
    return (
        "The cable is the likely cause, but it could also be a switch. To rule that out, use two partners on "
        "the port's leaf, and a fabric that the monitor has discovered or a topology from ibnetdiscover"
    )


async def _has_slow_loopback(
    tester: Tester, own: Target, partners: Sequence[Target], lane: str, minimum: float
) -> bool:
    """Whether the adapter falls short by itself, each time, where those of both partners do not."""
    for target in (own, *partners, own, own):
        gbit_per_s = (await ports.loopback(tester, target, [lane])).values.get(lane)
        if gbit_per_s is None or (gbit_per_s < minimum) != (target is own):
            return False
    return True
