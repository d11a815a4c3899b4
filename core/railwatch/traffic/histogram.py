"""Latency histograms. A value keeps its top seven bits, so merging is exact and the error is under 0.8%."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable

from railwatch.v1 import traffic_pb2 as pb

_BITS = 7


class Histogram:
    """Counts of latencies by bucket. It starts as the sum of `parts`."""

    def __init__(self, parts: Iterable["Histogram"] = ()) -> None:
        self._counts: Counter[int] = Counter()
        for part in parts:
            self._counts.update(part._counts)

    def add(self, message: pb.Histogram) -> "Histogram":
        for value_ns, count in zip(message.values_ns, message.counts, strict=False):
            if count:
                self._counts[value_ns] += count
        return self

    @property
    def samples(self) -> int:
        return self._counts.total()

    def percentiles_us(self, *percents: float) -> list[float]:
        """Nearest-rank percentiles, each as the middle of its bucket. The histogram must not be empty."""
        values = sorted(self._counts)
        ranks = list(itertools.accumulate(self._counts[value] for value in values))
        wanted = (math.ceil(round(percent / 100 * ranks[-1], 6)) for percent in percents)
        return [_middle_us(values[bisect.bisect_left(ranks, rank)]) for rank in wanted]

    def mean_us(self) -> float:
        return sum(_middle_us(value) * count for value, count in self._counts.items()) / self.samples


def _middle_us(value_ns: int) -> float:
    return (value_ns + (1 << max(0, value_ns.bit_length() - _BITS) >> 1)) / 1e3
