"""Which step a moment is in, and how many operations a rank may have."""

import bisect

from railwatch.errors import RailwatchError

MARK = "ProfilerStep#"
MAX_OPS = 10_000_000


def require_within_limit(ops: int) -> None:
    if ops > MAX_OPS:
        raise RailwatchError(f"more than the limit of {MAX_OPS:,} operations: profile fewer steps")


class Steps:
    """Each step's start and end on the host. A profile without step marks is one step, numbered 0."""

    def __init__(self, spans: dict[int, tuple[int, int]]) -> None:
        ordered = sorted((*span, step) for step, span in spans.items()) or [(-(1 << 63), 1 << 63, 0)]
        self._starts = [start_ns for start_ns, _, _ in ordered]
        self._ends = [end_ns for _, end_ns, _ in ordered]
        self._numbers = [step for _, _, step in ordered]

    def containing(self, at_ns: int) -> int | None:
        index = bisect.bisect_right(self._starts, at_ns) - 1
        return self._numbers[index] if index >= 0 and at_ns <= self._ends[index] else None

    def latest(self, at_ns: int) -> int:
        """For work whose launch is not known. A device lags its host, so it may be of the step before."""
        return self._numbers[max(0, bisect.bisect_right(self._starts, at_ns) - 1)]
