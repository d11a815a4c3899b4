"""Runs one fleet, and chooses the fleets of a whole benchmark."""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bench.simulator import agents, two_pass
from bench.simulator.cluster import Cluster
from bench.simulator.scenarios import ALL_SCENARIOS, Scenario
from bench.simulator.score import Score, judge, judge_scanner

SMALLEST = 8
LARGEST = 4096
# Taken in turn. Small fleets are the harder ones, since they have less to compare with.
_SIZES = (8, 16, 32, 64, 11, 24, 128, 8, 16, 45, 256, 32, 100, 512, 8, 16, 64, 1024)
_ALONE_SIZE = 32
_MOST_ALONE = 100


class Fleet(NamedTuple):
    scenario: str
    size: int
    seed: int


def run_scenario(scenario: str | Scenario, size: int, seed: int, with_scanner: bool = False) -> Score:
    """Checks one fleet of a scenario, which may be given by name, and scores the result."""
    cluster = Cluster(ALL_SCENARIOS[scenario] if isinstance(scenario, str) else scenario, size, seed)
    score = judge(cluster, agents.check(cluster))
    if with_scanner:
        score.add(judge_scanner(cluster, two_pass.scan(cluster)))
    return score


def fleets(scenarios: Sequence[Scenario], nodes: int, largest: int, word: str) -> Iterator[Fleet]:
    """Fleets with at least this many idle nodes in all, split evenly between the scenarios."""
    each = -(-nodes // (sum(not scenario.alone for scenario in scenarios) or len(scenarios)))
    for scenario in scenarios:
        for index, size in enumerate(_sizes(scenario, each, largest)):
            yield Fleet(scenario.name, size, zlib.crc32(f"{word} {scenario.name} {index}".encode()))


def _sizes(scenario: Scenario, nodes: int, largest: int) -> Iterator[int]:
    if scenario.alone:
        yield from itertools.repeat(min(largest, _ALONE_SIZE), min(nodes, _MOST_ALONE))
        return
    ladder = itertools.cycle(scenario.sizes or _SIZES)
    for size in itertools.chain([largest], ladder) if scenario.large else ladder:
        if nodes <= 0:
            return
        is_smallest = size == min(scenario.sizes or _SIZES)
        if is_smallest or (size <= largest and scenario.idle_nodes(size) <= nodes):
            nodes -= scenario.idle_nodes(size)
            yield size
