"""A value as the height of one character."""

BARS = "▁▂▃▄▅▆▇█"


def level(value: float, low: float, high: float, levels: int = len(BARS)) -> int:
    """The index of the value's bar, on a scale from `low` to `high`."""
    if high <= low:
        return 0
    return max(0, min(levels - 1, int((value - low) / (high - low) * levels)))
