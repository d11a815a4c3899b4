"""Decides whether a slow part's tests isolate it, so that nothing but its own node can be the cause.

A test within one node does, if there are peers to compare it with. A test of a pair also used a partner, a
switch, and perhaps more of the fabric than the topology says.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from railwatch.checks.search.inference import WHOLE, Grade, Inference, Record
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.metric import Observation

# From a node and a rail, the switch that the fabric itself has reported at the cable's other end, or empty.
CabledTo = Callable[[str, str], str]
# The low tests, each with a healthy partner on the same leaf, that blame a port. Our choice.
_ISOLATING_TESTS = 3
# Results this close to each other, as shares of the expected value, may well have one cause. Our choice.
_ALIKE_WITHIN = 0.08
# Fewer ports than this are never taken for one slow switch. Our choice.
_PORTS_OF_A_SWITCH = 3
# Paths are taken to be clear of other traffic if this share of their results is good. Our choice.
_CLEAR_PATH_SHARE = 0.9
# Results agree if this share of them is within this part of the least loss of their median. Our choice.
_LEVEL_SHARE = 0.8
_LEVEL_WITHIN = 0.3


class SlowOnRails(NamedTuple):
    """All that was slow in the rail tests of a whole run, whatever the nodes' hardware."""

    records: Sequence[Record]
    # The rails on which the peers themselves fell short.
    lanes: Set[str]


def slow_on_rails(inferences: Iterable[Inference]) -> SlowOnRails:
    of_rails = [each for each in inferences if each.metric.is_of_rails and each.scales]
    return SlowOnRails(
        [record for each in of_rails for record in each.records.values() if record.is_recurring],
        {lane for each in of_rails for lane in each.scales[False].shortfalls},
    )


def are_alike(one: Record, other: Record) -> bool:
    return abs(one.share - other.share) <= _ALIKE_WITHIN


def likely_on_one_switch(ports: Sequence[Record], layout: Layout) -> Iterator[Record]:
    """The slow ports that one switch explains better than as many bad cables do.

    Bad cables should fall on all rails evenly. A switch slows one rail, and a rack's worth of ports alike.
    """
    ascending = sorted(ports, key=lambda port: port.share)
    shares = [port.share for port in ascending]
    by_lane = defaultdict(list)
    for port in ascending:
        by_lane[port.candidate.lane].append(port.share)
    for port in ports:
        lane = port.candidate.lane
        on_its_rail = _count_alike(port.share, by_lane[lane])
        is_many = 2 * on_its_rail >= min(_count_alike(port.share, shares), layout.rack_size)
        if on_its_rail >= _PORTS_OF_A_SWITCH and (is_many or lane == WHOLE):
            yield port


def _count_alike(share: float, ascending: Sequence[float]) -> int:
    first = bisect.bisect_left(ascending, share - _ALIKE_WITHIN)
    return bisect.bisect_right(ascending, share + _ALIKE_WITHIN) - first


def has_healthy_peers(inference: Inference, lane: str) -> bool:
    """A whole node is compared with two others at least. Beside only one, it may be the other that is odd."""
    good = (each.nodes for each, grades in inference.grades.items() if grades.get(lane) is Grade.GOOD)
    return len(set(good)) > 1


def port_is_isolated(
    inference: Inference, record: Record, layout: Layout, cabled_to: CabledTo, on_rails: SlowOnRails
) -> bool:
    (_, node), lane = record.candidate
    if lane == WHOLE or record.rivals:
        # Every cable of a node does not fail at once, but a node may be in another rack than it should be.
        return False
    if record.has_own_errors:
        return True
    tests = [each for each in record.lows if _clears_partner_and_leaf(inference, each, node, lane)]
    leaf = cabled_to(node, lane)
    if leaf:
        return sum(cabled_to(_partner(each, node), lane) == leaf for each in tests) >= _ISOLATING_TESTS
    # Only a scheduler's file says that they share a leaf. If it is wrong, the tests crossed the fabric. So
    # the run must have seen nearly all of the fabric, and found nothing else like this on the rail. And
    # under static routing one bad link between switches slows all traffic to a port, but not that from it.
    if not layout.names_leaves or lane in on_rails.lanes:
        return False
    low_below = inference.expected(record).low_below
    outward = [each for each in tests if each.is_local and _sent(each, node, lane) < low_below]
    if len(outward) < _ISOLATING_TESTS or not layout.is_quiet(node):
        return False
    if len({_partner(each, node) for each in outward}) < 2 or _may_be_behind_a_link(inference, record):
        return False
    return not any(_points_elsewhere(other, record) for other in on_rails.records if other is not record)


def _points_elsewhere(other: Record, port: Record) -> bool:
    """Whether another slow part suggests that the cause is not the port's own cable."""
    part, lane = other.candidate
    if part == port.candidate.part:
        # Two cables of one node seldom fail together, but its real rack may have two slow leaves.
        return other.is_steady
    may_be_fabric = any(each.part.kind != "node" for each in (other.candidate, *other.rivals))
    if lane == port.candidate.lane:
        return may_be_fabric or are_alike(other, port)
    return may_be_fabric and lane == WHOLE


def _may_be_behind_a_link(inference: Inference, port: Record) -> bool:
    """Whether some link was never faster than the port, though another part may have explained that."""
    (_, node), lane = port.candidate
    for part, tests in inference.by_part.items():
        if part.kind == "link":
            others = (each for each in tests if lane in each.values and node not in each.nodes)
            best = max((inference.share(each, lane) for each in others), default=1.0)
            if abs(best - port.share) <= _ALIKE_WITHIN:
                return True
    return False


def may_be_other_jobs(layout: Layout, inference: Inference, record: Record) -> bool:
    """Whether other jobs' traffic could have given this record. It can crowd one route for a whole run."""
    (kind, name), lane = record.candidate
    if inference.metric.arity == 1 or inference.metric.domains:
        return False
    if not record.share or record.has_own_errors:
        # Congestion slows traffic. It neither stops it nor damages it.
        return False
    is_level = _is_level(inference, record)
    if kind == "node":
        is_busy = not layout.is_quiet(name)
    else:
        # Its own nodes may be idle, and those at the other end of a route, or in another rack, busy.
        is_busy = layout.is_shared(name) or not (is_level or layout.is_quiet(layout.below[name][0]))
    if not is_busy:
        return False
    if not is_level and (lane in (WHOLE, "") or kind != "node"):
        # The pairs may not be in the racks that the topology says, and each route has its own load.
        return True
    local_pairs = len({frozenset(each.nodes) for each in record.lows if each.is_local_on(lane)})
    if lane == WHOLE:
        return kind == "node" or local_pairs < 2 * _ISOLATING_TESTS
    is_one_rail_on_many_routes = lane and record.is_steady and record.groups >= _ISOLATING_TESTS
    if kind == "node" and is_one_rail_on_many_routes and local_pairs and is_level:
        # It is as slow within its rack as on every other route.
        return False
    if not local_pairs and not is_one_rail_on_many_routes:
        return True
    # Jobs load all rails, so they would have slowed the other rails of the same tests too.
    return inference.others_were_good(record) < _CLEAR_PATH_SHARE


def _is_level(inference: Inference, record: Record) -> bool:
    """Whether nearly all of its low results agree, as those of one faulty part do."""
    within = _LEVEL_WITHIN * inference.metric.least_loss
    shares = (inference.share(each, record.candidate.lane) for each in record.lows)
    return sum(abs(share - record.share) <= within for share in shares) >= _LEVEL_SHARE * len(record.lows)


def _sent(observation: Observation, node: str, lane: str) -> float:
    both = observation.sent.get(lane)
    return both[observation.nodes.index(node)] if both else observation.values[lane]


def _partner(observation: Observation, node: str) -> str:
    return next(each for each in observation.nodes if each != node)


def _clears_partner_and_leaf(inference: Inference, observation: Observation, node: str, lane: str) -> bool:
    """The pair's other rails were not low, and the partner has had a good result on this one."""
    if inference.grades[observation].get(WHOLE) is Grade.LOW:
        return False
    others = inference.of_node(_partner(observation, node))
    return any(inference.grades[each].get(lane) is Grade.GOOD for each in others)
