"""Derives a tree of switches from cables, which do not say which end is up.

The switches that carry hosts are the leaves. Each other switch's level is its distance from the nearest leaf,
and its children are its neighbors on lower levels. In an irregular fabric that may leave no root above all
the hosts that cables join. The most central root is then chosen, and the other switches with hosts are put
below it by the shortest paths.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from railwatch.topology.fabric import Cable
from railwatch.topology.graph import Switch, Topology
from railwatch.util import hostlist

_Links = dict[str, set[str]]


def tree(names: list[str], cables: list[Cable]) -> tuple[Switch, ...]:
    """The switches, such that all hosts that cables join are below one of them."""
    adapters: dict[str, list[str]] = defaultdict(list)
    neighbors: _Links = defaultdict(set)
    for near, far, _ in cables:
        if near.is_switch and near.name != far.name:
            neighbors[near.name].add(far.name)
            neighbors[far.name].add(near.name)
        elif far.is_switch and not near.is_switch:
            adapters[far.name].append(near.host)

    def is_leaf(name: str) -> bool:
        # A spine may carry a few management hosts, but fewer than it has fuller switches around it.
        own = len(adapters[name])
        return own > 0 and own >= sum(len(adapters[other]) > own for other in neighbors[name])

    def switches() -> tuple[Switch, ...]:
        return tuple(
            Switch(name, tuple(hostlist.in_order(hosts[name])), tuple(hostlist.in_order(children[name])))
            for name in hostlist.in_order(names)
        )

    hosts = {name: set(filter(None, adapters[name])) for name in names}
    waves = enumerate(_waves(filter(is_leaf, names), neighbors))
    levels = defaultdict(int, {name: level for level, wave in waves for name in wave})
    children = {name: {other for other in neighbors[name] if levels[other] < levels[name]} for name in names}
    layered = Topology(switches())
    left = set(names)
    while left:
        joined = _reach(left.pop(), neighbors)
        left -= joined
        below = {name: len(layered.nodes_below[name]) for name in joined if name not in layered.parents}
        if max(below.values()) < len({host for name in joined for host in hosts[name]}):
            top = min(below, key=lambda root: (len(list(_waves([root], neighbors))), -below[root], root))
            _hang(_reach(top, children), {name for name in joined if hosts[name]}, neighbors, children)
    return switches()


def _hang(upper: set[str], wanted: set[str], neighbors: _Links, children: _Links) -> None:
    """Puts `wanted` below `upper` by the shortest paths. New links lead outwards, so none makes a loop."""
    waves = list(_waves(upper, neighbors))
    needed = set[str]()
    for depth in range(len(waves) - 1, -1, -1):
        outer = needed
        needed = set()
        for name in waves[depth]:
            own = neighbors[name] & outer
            if not depth:
                children[name] |= own
            elif own or name in wanted:
                children[name] = own
                needed.add(name)


def _waves(first: Iterable[str], links: _Links) -> Iterator[set[str]]:
    """Breadth-first search: the switches at distance 0, 1, 2 and so on from `first`."""
    seen = set[str]()
    wave = set(first)
    while wave:
        yield wave
        seen |= wave
        wave = set[str]().union(*(links[name] for name in wave)) - seen


def _reach(name: str, links: _Links) -> set[str]:
    return set[str]().union(*_waves([name], links))
