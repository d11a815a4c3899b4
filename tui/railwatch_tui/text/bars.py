"""A value as the height of one character."""

BARS = "▁▂▃▄▅▆▇█"


def level(value: float, low: float, high: float) -> int:
    """The index of the value's bar, on a scale from `low` to `high`."""
    if high <= low:
        return 0
    return max(0, min(len(BARS) - 1, int((value - low) / (high - low) * len(BARS))))
