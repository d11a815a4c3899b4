"""Finds each switch's tier from cables, which do not say which end is up.

The leaves are found first. Each other switch's tier is its distance from the nearest leaf. Carrying hosts
does not make a leaf, since sites put subnet managers and storage on spines, and a leaf may be empty. So the
switches are judged from the fullest down, each against the leaves found so far. The ratios are our choice.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

_T = TypeVar("_T")
# A leaf with this many times a switch's adapters is far fuller than it.
_FAR_FULLER = 2


def tiers(neighbors: Mapping[int, set[int]], adapters: Mapping[int, int]) -> dict[int, int]:
    """Both arguments have every switch. Switches that reach no adapter are all of tier 0."""
    found = dict.fromkeys(neighbors, 0)
    for tier, wave in enumerate(waves(_leaves(neighbors, adapters), neighbors)):
        found.update(dict.fromkeys(wave, tier))
    return found


def _leaves(neighbors: Mapping[int, set[int]], adapters: Mapping[int, int]) -> set[int]:
    leaves = set[int]()
    # By switch, the fullest leaf that is cabled to it.
    fullest: dict[int, int] = {}

    def is_spine(switch: int) -> bool:
        own = adapters[switch]
        fuller = [adapters[leaf] for leaf in neighbors[switch] & leaves if adapters[leaf] > own]
        return len(fuller) > own or sum(count >= _FAR_FULLER * own for count in fuller) > 1

    def is_leaf(switch: int) -> bool:
        own = adapters[switch]
        around = neighbors[switch]
        cousins = {fullest[other] for other in around if other in fullest}
        # Leaves of one pod have the same spines. A core switch has a few of each pod's.
        for leaf in cousins:
            if 2 * len(around & neighbors[leaf]) > max(len(around), len(neighbors[leaf])):
                return True
        return own > 0 and sum(adapters[leaf] >= _FAR_FULLER * own for leaf in cousins) < 2

    for switch in sorted(neighbors, key=lambda switch: (-adapters[switch], switch)):
        if not is_spine(switch) and is_leaf(switch):
            leaves.add(switch)
            if adapters[switch]:
                for other in neighbors[switch]:
                    fullest.setdefault(other, switch)
    return leaves


def waves(first: Iterable[_T], links: Mapping[_T, set[_T]]) -> Iterator[set[_T]]:
    """Breadth-first search: the switches at distance 0, 1, 2 and so on from `first`."""
    seen = set[_T]()
    wave = set(first)
    while wave:
        yield wave
        seen |= wave
        wave = set[_T]().union(*(links[each] for each in wave)) - seen


def reach(first: _T, links: Mapping[_T, set[_T]]) -> set[_T]:
    return set[_T]().union(*waves([first], links))


def parts(links: Mapping[_T, set[_T]]) -> Iterator[set[_T]]:
    """The connected parts, in the order of their first switches."""
    seen = set[_T]()
    for switch in links:
        if switch not in seen:
            part = reach(switch, links)
            seen |= part
            yield part
