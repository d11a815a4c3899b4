"""A tree of switches from cables, which do not say which end is up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from railwatch.topology.fabric import Cable
from railwatch.topology.graph import Switch, Topology
from railwatch.util import hostlist

_Links = dict[str, set[str]]


def tree(names: list[str], cables: list[Cable]) -> tuple[Switch, ...]:
    """Levels are distances from the leaves, but all hosts that cables join are under one switch."""
    adapters: dict[str, list[str]] = defaultdict(list)
    neighbours: _Links = defaultdict(set)
    for near, far, _ in cables:
        if near.is_switch and near.name != far.name:
            neighbours[near.name].add(far.name)
            neighbours[far.name].add(near.name)
        elif far.is_switch and not near.is_switch:
            adapters[far.name].append(near.host)

    def is_leaf(name: str) -> bool:
        # A spine may carry a few management hosts, but fewer than it has fuller switches around it.
        own = len(adapters[name])
        return own > 0 and own >= sum(len(adapters[other]) > own for other in neighbours[name])

    def switches() -> tuple[Switch, ...]:
        return tuple(
            Switch(name, tuple(hostlist.in_order(hosts[name])), tuple(hostlist.in_order(children[name])))
            for name in hostlist.in_order(names)
        )

    hosts = {name: set(filter(None, adapters[name])) for name in names}
    waves = enumerate(_waves(filter(is_leaf, names), neighbours))
    levels = defaultdict(int, {name: level for level, wave in waves for name in wave})
    children = {name: {other for other in neighbours[name] if levels[other] < levels[name]} for name in names}
    layered, left = Topology(switches()), set(names)
    while left:
        joined = _reach(left.pop(), neighbours)
        left -= joined
        below = {name: len(layered.nodes_below[name]) for name in joined if name not in layered.parents}
        if max(below.values()) < len({host for name in joined for host in hosts[name]}):
            top = min(below, key=lambda root: (len(list(_waves([root], neighbours))), -below[root], root))
            _hang(_reach(top, children), {name for name in joined if hosts[name]}, neighbours, children)
    return switches()


def _hang(upper: set[str], wanted: set[str], neighbours: _Links, children: _Links) -> None:
    """Put `wanted` below `upper` by the shortest way. The new links all lead outwards, so none loops."""
    waves, needed = list(_waves(upper, neighbours)), set[str]()
    for depth in range(len(waves) - 1, -1, -1):
        outer, needed = needed, set()
        for name in waves[depth]:
            own = neighbours[name] & outer
            if not depth:
                children[name] |= own
            elif own or name in wanted:
                children[name] = own
                needed.add(name)


def _waves(first: Iterable[str], links: _Links) -> Iterator[set[str]]:
    """Switches by their distance from the first."""
    seen, wave = set[str](), set(first)
    while wave:
        yield wave
        seen |= wave
        wave = set[str]().union(*(links[name] for name in wave)) - seen


def _reach(name: str, links: _Links) -> set[str]:
    return set[str]().union(*_waves([name], links))
