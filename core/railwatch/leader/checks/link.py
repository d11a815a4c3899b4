"""Runs `check link`: loads one port, to verify a cable that has been replaced."""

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
from railwatch.util.text import digits

_PARTNERS = 2
# A port that passes under load has passed each of these.
_TESTS_OF_A_PORT = (kinds.RAIL, kinds.LOAD, kinds.LOOPBACK)


async def run(tester: Tester) -> None:
    """The port is blamed only if it falls short with two partners that do well, and a test isolates it."""
    node, label = tester.check.port
    outcome = tester.outcome
    if node not in tester.participants.leased:
        raise RailwatchError(f"{node}: {outcome.skipped[node]}")
    own = tester.targets[node]
    lane = next(lane for lane, port in own.ports.items() if port.label == label)
    partners = _partners(tester, own, lane)
    minimum = tester.check.link_share * own.ports[lane].capacity_gbit_per_s
    shortfalls: list[str] = []
    # A good result with the next partner does not explain that.
    link_dropped = False
    for partner in partners:
        tester.begin_round(1)
        try:
            result = await ports.load(tester, [own, partner], [lane], tester.check.duration_s)
            if minimum <= result.values.get(lane, 0) < (1 - DRAIN_LOSS) * own.ports[lane].capacity_gbit_per_s:
                minimum = max(minimum, await _minimum_by_siblings(tester, own, partner, lane))
        except NotTested:
            continue
        risen_counters = {found.node: found.text for found in result.defects}
        # Errors that the partner counted may come from either cable, so they are no verdict on the partner.
        result.defects.clear()
        if node in risen_counters:
            # Only a load can clear it: a quick check's rail tests are short, and read no counters.
            verdict = Verdict("nic", f"{node}/{label}", kinds.LOAD, risen_counters[node], (node,), label)
            outcome.verdicts.append(verdict._replace(defect=Defect.ERROR_COUNTERS))
            return
        gbit_per_s = _gbit_per_s(result, lane, minimum)
        risen_counters |= {each.node: each.text for each in result.path_errors}
        link_dropped |= any(each.link_dropped and each.node == node for each in result.path_errors)
        if node in risen_counters:
            shortfalls.append(f"With the partner {partner.name}: {risen_counters[node]}")
        elif gbit_per_s is None:
            continue
        elif risen_counters:
            shortfalls.append(f"On the partner {partner.name}: {risen_counters[partner.name]}")
        elif gbit_per_s >= minimum:
            if link_dropped:
                break
            outcome.passes[node] |= {PassedTest(test, label) for test in _TESTS_OF_A_PORT}
            outcome.verified_ports[node] = label
            speed = f"{digits(gbit_per_s)} Gb/s each way"
            outcome.notes.append(
                f"{node}/{label} reached {speed} with {partner.name}, with its errors within limits"
            )
            return
        elif result.errors:
            shortfalls.append(f"The test with {partner.name} failed ({result.errors[0].text})")
        else:
            speed = f"{digits(gbit_per_s)} Gb/s"
            shortfalls.append(
                f"The port reached {speed} with {partner.name}; the minimum is {digits(minimum)}"
            )
    if not shortfalls:
        why = "" if partners else ": no idle node has that rail at its rate. Name one with --partners"
        raise RailwatchError(f"{node}/{label} could not be tested{why}")
    other_cause = "Too few partners were tested to blame the port: name two with --partners"
    test = kinds.RAIL
    if len(shortfalls) >= _PARTNERS:
        try:
            if not await _pass_with_each_other(tester, partners, lane, minimum):
                other_cause = "The partners are slow or have errors with each other too"
            elif await _has_slow_loopback(tester, own, partners, lane, minimum):
                other_cause = ""
                test = kinds.LOOPBACK
                shortfalls.append("It is also slow in the loopback test, which uses no cable")
            else:
                other_cause = _switch_as_cause(tester, (own, *partners), lane)
        except NotTested as cause:
            other_cause = f"The tests that would isolate the port could not run on {cause.node}"
    verdict = Verdict("nic", f"{node}/{label}", test, ". ".join(shortfalls), (node,), label)
    if other_cause:
        verdict = verdict._replace(kind=INCONCLUSIVE, summary=f"{verdict.summary}. {other_cause}")
    outcome.verdicts.append(verdict)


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


def _partners(tester: Tester, own: Target, lane: str) -> list[Target]:
    """Only those whose port can keep up. Those on the port's own leaf come first."""
    able = [
        each
        for each in tester.leased()
        if each is not own
        and lane in each.ports
        and each.ports[lane].capacity_gbit_per_s >= own.ports[lane].capacity_gbit_per_s
    ]
    leaf = tester.cabled_to(own.name, lane)
    return sorted(able, key=lambda each: tester.cabled_to(each.name, lane) != leaf)[:_PARTNERS]


async def _pass_with_each_other(
    tester: Tester, partners: Sequence[Target], lane: str, minimum: float
) -> bool:
    tester.begin_round(1)
    result = await ports.load(tester, partners, [lane], tester.check.duration_s)
    has_errors = bool(result.defects or result.path_errors)
    result.defects.clear()
    return (_gbit_per_s(result, lane, minimum) or 0) >= minimum and not has_errors


def _switch_as_cause(tester: Tester, group: Sequence[Target], lane: str) -> str:
    """Why a switch may be the cause. Empty if these nodes' ports are on one leaf."""
    leaves = {tester.cabled_to(each.name, lane) for each in group}
    if len(leaves) == 1 and "" not in leaves:
        return ""
    return (
        "The cable is the likely cause, but it could also be a switch. To rule that out, use a topology from "
        "ibnetdiscover and two partners on the port's leaf"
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
