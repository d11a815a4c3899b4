"""Runs `check link`: loads one port, to verify a cable that has been replaced."""

from collections.abc import Sequence

from railwatch.checks import kinds
from railwatch.checks.outcome import PassedTest
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.verdicts import INCONCLUSIVE, Verdict
from railwatch.checks.targets import Target, most_common_rate
from railwatch.errors import RailwatchError
from railwatch.leader.checks import ports
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.util.text import digits

_PARTNERS = 2


async def run(tester: Tester) -> None:
    """The port is blamed only if it falls short with two partners that do well with each other."""
    node, label = tester.check.port
    outcome = tester.outcome
    if node not in tester.participants.leased:
        raise RailwatchError(f"{node}: {outcome.skipped[node]}")
    own = tester.targets[node]
    lane = next(lane for lane, port in own.ports.items() if port.label == label)
    partners = [each for each in tester.leased() if each is not own and lane in each.ports][:_PARTNERS]
    minimum = tester.check.link_share * max(own.ports[lane].gbit_per_s, most_common_rate(partners))
    shortfalls: list[str] = []
    # A good result with the next partner does not explain that.
    link_dropped = False
    for partner in partners:
        tester.begin_round(1)
        try:
            result = await ports.load(tester, [own, partner], [lane], tester.check.duration_s)
        except NotTested:
            continue
        risen_counters = {found.node: found.text for found in result.defects}
        if node in risen_counters:
            # That defect becomes the verdict.
            return
        # Errors that the partner counted may come from either cable, so they are no verdict on the partner.
        result.defects.clear()
        gbit_per_s = result.values.get(lane)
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
            outcome.passes[node].add(PassedTest(kinds.RAIL, label))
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
        why = "" if partners else ": no idle node has that rail. Name one with --partners"
        raise RailwatchError(f"{node}/{label} could not be tested{why}")
    kind = INCONCLUSIVE
    if len(shortfalls) >= _PARTNERS:
        if other_cause := await _other_possible_cause(tester, own, partners, lane, minimum):
            shortfalls.append(other_cause)
        else:
            kind = "nic"
    outcome.verdicts.append(
        Verdict(kind, f"{node}/{label}", kinds.RAIL, ". ".join(shortfalls), (node,), label)
    )


async def _other_possible_cause(
    tester: Tester, own: Target, partners: Sequence[Target], lane: str, minimum: float
) -> str:
    """Why the partners or the fabric may be the cause. Empty if they are not."""
    if len(Layout(tester.topology, [each.name for each in (own, *partners)]).racks) > 1:
        return "The partners are not all in the same rack as the node, so a switch may be the cause"
    tester.begin_round(1)
    try:
        result = await ports.load(tester, partners, [lane], tester.check.duration_s)
    except NotTested:
        return "The partners could not be tested with each other"
    is_healthy = result.values.get(lane, 0) >= minimum and not (result.defects or result.path_errors)
    result.defects.clear()
    return "" if is_healthy else "The partners are slow or have errors with each other too"
