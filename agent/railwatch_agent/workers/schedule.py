"""What a task posts next, and when."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")
_DRAWS = 256


def batches(spec: dict[str, Any], moves: Sequence[Sequence[_T]], start_ns: int) -> Iterator[tuple[int, _T]]:
    """`moves` is by queue pair, then by work. A closed loop's are all due at 0, which is at once."""
    pace = spec.get("pace", {})
    rng = random.Random(f"{spec['seed']}/{spec['follower']}")
    if "turns" in pace:
        # The sources share their seed, and so their bursts.
        planned = _turns(pace["turns"], moves, _times(pace, start_ns, random.Random(spec["seed"])))
    else:
        times: Iterator[int] = itertools.repeat(0)
        if pace:
            times = (at for at in _times(pace, start_ns, rng) for _ in range(pace["burst"]))
        planned = zip(times, _picks(spec, moves, rng))
    return itertools.islice(planned, spec["max_batches"]) if spec["max_batches"] else planned


def _picks(spec: dict[str, Any], moves: Sequence[Sequence[_T]], rng: random.Random) -> Iterator[_T]:
    """Made of iterators that run in C, with random draws taken many at a time."""

    def draws(population: Sequence[Any], weights: list[float] | None) -> Iterator[Any]:
        if len(population) == 1:
            return itertools.repeat(population[0])
        return itertools.chain.from_iterable(
            rng.choices(population, weights, k=_DRAWS) for _ in itertools.count()
        )

    pairs = draws(moves, None) if spec["random_peers"] and not spec["own_windows"] else itertools.cycle(moves)
    shares = [work["share"] for work in spec["work"]]
    return map(list.__getitem__, pairs, draws(range(len(shares)), shares))  # type: ignore[arg-type]


def _times(pace: dict[str, Any], start_ns: int, rng: random.Random) -> Iterator[int]:
    """The schedule is absolute: what is posted late does not put off what follows."""
    gap_ns = pace["gap_s"] * 1e9
    at_ns = 0.0
    while True:
        yield start_ns + int(at_ns)
        if pace["arrivals"] == "ARRIVALS_POISSON":
            at_ns += gap_ns * rng.expovariate(1)
        else:
            at_ns += gap_ns * (2 * rng.random() if pace["arrivals"] == "ARRIVALS_UNIFORM" else 1)


def _turns(
    turns: dict[str, int], moves: Sequence[Sequence[_T]], times: Iterator[int]
) -> Iterator[tuple[int, _T]]:
    sources = turns["sources"]
    degree = turns["degree"]
    sinks = turns["sinks"]
    own = turns.get("own_sink", sinks)
    silent = 0
    for burst, at_ns in enumerate(times):
        sink = burst % sinks
        first = (turns["position"] - burst * degree) % sources
        count = 0 if sink == own else len(range(first, degree, sources))
        # A source has no queue pair to itself.
        pair = sink - 1 if sink > own else sink
        yield from itertools.repeat((at_ns, moves[pair % len(moves)][0]), count)
        # This source's turn may always come when it is the sink. Then it never sends.
        silent = 0 if count else silent + 1
        if silent > sources * sinks:
            return
