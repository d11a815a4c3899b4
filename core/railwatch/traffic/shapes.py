"""Which followers have a queue pair with each other, in each of the five patterns.

Each queue pair is made once, as a link with two ends, so its ends cannot disagree.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.formats import verbsmarks_pb2 as vm


class LinkEnd(NamedTuple):
    follower: int
    initiator: bool
    target: bool


class Link(NamedTuple):
    near: LinkEnd
    far: LinkEnd


class Incast(NamedTuple):
    sinks: list[int]
    sources: list[int]
    # True if the sinks read, and False if the sources write.
    pulls: bool


def resolve(field: str, who: vm.Participants, among: Sequence[int], of: str) -> list[int]:
    """The followers that `who` selects from `among`. `field` and `of` name the two in an error."""
    match who.WhichOneof("who"):
        case "any_subset":
            if not 0 < who.any_subset <= len(among):
                raise RailwatchError(f"{field}.any_subset must be from 1 to {len(among)}, the number of {of}")
            return list(among[: who.any_subset])
        case "specific_followers" if who.specific_followers.participant:
            return members(field, who.specific_followers.participant, among, of)
        case "all":
            return list(among)
    raise RailwatchError(f"{field} is missing or empty: give all, any_subset or specific_followers")


def members(field: str, named: Iterable[int], among: Collection[int], of: str = "participants") -> list[int]:
    listed = list(named)
    known = among if isinstance(among, set) else set(among)
    for follower in listed:
        if follower not in known:
            raise RailwatchError(f"{field} names follower {follower}, which is not one of the {of}")
    if len(set(listed)) < len(listed):
        raise RailwatchError(f"{field} names a follower twice")
    return listed


def links(pattern: vm.Pattern, participants: list[int]) -> Iterator[Link]:
    """A pattern's queue pairs, in the order of their ids."""
    match pattern.WhichOneof("kind"):
        case "explicit_traffic":
            return _explicit(pattern.explicit_traffic, set(participants))
        case "pingpong_traffic":
            return _pair("pingpong_traffic", pattern.pingpong_traffic, True, participants)
        case "bandwidth_traffic":
            traffic = pattern.bandwidth_traffic
            return _pair("bandwidth_traffic", traffic, traffic.bidirectional, participants)
        case "uniform_random_traffic":
            return _uniform(pattern.uniform_random_traffic, participants)
        case "incast_traffic":
            roles = incast(pattern, participants)
            return _read_incast(roles) if roles.pulls else _write_incast(roles)
    kinds = ", ".join(field.name for field in vm.Pattern.DESCRIPTOR.oneofs_by_name["kind"].fields)
    raise RailwatchError(f"the kind of traffic is missing: give one of {kinds}")


def incast(pattern: vm.Pattern, participants: list[int]) -> Incast:
    traffic = pattern.incast_traffic
    ops = pattern.traffic_characteristics.op_ratio
    if not traffic.sinks:
        raise RailwatchError("incast_traffic has no sinks")
    sinks = members("incast_traffic.sinks", traffic.sinks, participants)
    sources = resolve("incast_traffic.sources", traffic.sources, participants, "participants")
    if len(sinks) == 1:
        sources = [source for source in sources if source not in sinks]
    if not sources or (len(sources) == 1 and sources[0] in sinks):
        raise RailwatchError("incast_traffic.sources leaves a sink with no source but itself")
    return Incast(sinks, sources, ops[0].op_code == vm.RDMA_OP_READ)


def _flow(initiator: int, target: int, both_ways: bool) -> Link:
    return Link(LinkEnd(initiator, True, both_ways), LinkEnd(target, both_ways, True))


def _explicit(traffic: vm.Explicit, participants: set[int]) -> Iterator[Link]:
    if not traffic.flows:
        raise RailwatchError("explicit_traffic has no flows")
    for flow in traffic.flows:
        members("explicit_traffic.flows", {flow.initiator, flow.target}, participants)
        if flow.repeat < 0:
            raise RailwatchError("explicit_traffic.flows.repeat must not be negative")
        both_ways = traffic.bidirectional or flow.initiator == flow.target
        yield from itertools.repeat(_flow(flow.initiator, flow.target, both_ways), max(1, flow.repeat))


def _pair(
    field: str, traffic: vm.PingPong | vm.Bandwidth, both_ways: bool, participants: list[int]
) -> Iterator[Link]:
    if traffic.initiator == traffic.target:
        raise RailwatchError(f"{field} needs an initiator and a target that differ")
    members(field, (traffic.initiator, traffic.target), participants)
    yield _flow(traffic.initiator, traffic.target, both_ways)


def _uniform(traffic: vm.UniformRandom, participants: list[int]) -> Iterator[Link]:
    def side(name: str, who: vm.Participants) -> list[int]:
        field = f"uniform_random_traffic.{name}"
        given = who.WhichOneof("who")
        return sorted(resolve(field, who, participants, "participants") if given else participants)

    initiators = side("initiators", traffic.initiators)
    targets = side("targets", traffic.targets)
    if initiators == targets and len(targets) == 1:
        raise RailwatchError("uniform_random_traffic has no target but its one initiator")
    initiates = set(initiators)
    is_target = set(targets)
    for a, b in itertools.product(initiators, targets):
        both_ways = b in initiates and a in is_target
        if a != b and not (both_ways and b < a):
            yield from itertools.repeat(_flow(a, b, both_ways), max(1, traffic.qps_per_flow))


def _read_incast(roles: Incast) -> Iterator[Link]:
    """A full mesh, so that the ids match verbsmarks'. Links that would carry nothing are never created."""
    sinks = set(roles.sinks)
    for a, b in itertools.combinations(sorted(sinks.union(roles.sources)), 2):
        yield Link(LinkEnd(a, a in sinks, True), LinkEnd(b, b in sinks, True))


def _write_incast(roles: Incast) -> Iterator[Link]:
    for sink, source in itertools.product(roles.sinks, roles.sources):
        if source != sink:
            yield _flow(source, sink, False)
