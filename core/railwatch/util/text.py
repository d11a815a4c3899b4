"""Text from nodes, files and users, made safe to show."""

import math
import re

# C0 and C1 controls, bidirectional overrides, line separators and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str, limit: int = 400) -> str:
    """One line of at most `limit` characters that cannot steer a terminal."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return _UNSAFE.sub(" ", text)


def quoted(text: str) -> str:
    """A user's input, shortened and in quotes, for an error message."""
    return f"'{clean(text, 60)}'"


def capitalized(text: str) -> str:
    """Unlike str.capitalize, it leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def digits(value: float | None) -> str:
    """A number to three significant digits. From 100 up, it is rounded to a whole number."""
    if value is None or not math.isfinite(value):
        return "?"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
