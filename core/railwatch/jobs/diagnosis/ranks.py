"""Ranks in a sentence, and the odd ones among many."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from railwatch.util import hostlist

_MOST_LISTED = 40


def named(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-2,7"."""
    listed = sorted(set(ranks))
    ranges = hostlist.compress(f"r{rank}" for rank in listed).translate(str.maketrans("", "", "r[]"))
    if len(ranges) > _MOST_LISTED:
        return f"{len(listed):,} ranks"
    return f"rank {ranges}" if len(listed) == 1 else f"ranks {ranges}"


def minority(values: Mapping[int, Hashable]) -> list[int] | None:
    """The ranks that differ from the majority. None if they differ and there is no majority."""
    ranks_by_value = defaultdict(list)
    for rank, value in values.items():
        ranks_by_value[value].append(rank)
    most = max(ranks_by_value.values(), key=len, default=[])
    if values and 2 * len(most) <= len(values):
        return None
    return sorted(set(values).difference(most))
