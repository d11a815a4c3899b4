"""Lines of toned text, tables of them, and the shades of a heat map."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from railwatch.util.text import clean

# Text, and one of "", "dim", "bold", "good", "warn", "bad", "doubt", "here", or a shade's number.
Span = tuple[str, str]
SHADES = "▁▂▃▄▅▆▇█"
NO_FIGURE: Span = ("?", "doubt")


class Line(NamedTuple):
    spans: Sequence[Span] = ()
    # What it is about.
    rank: int | None = None
    node: str = ""
    device: str = ""

    def __str__(self) -> str:
        return "".join(text for text, _ in self.spans)


def wrapped(
    text: str, width: int, tone: str = "", label: Span = ("", ""), rank: int | None = None
) -> list[Line]:
    pieces = textwrap.wrap(clean(text, 1000), max(20, width - len(label[0])), break_on_hyphens=False)
    indent = " " * len(label[0]), ""
    return [Line([indent if at else label, (piece, tone)], rank) for at, piece in enumerate(pieces)]


def problems(texts: Sequence[str], width: int, most: int = 8) -> list[Line]:
    shown = [*texts[:most], *[f"and {len(texts) - most:,} more, which --json lists"] * (len(texts) > most)]
    # A path is not broken, so that it can be copied.
    return [
        Line([("  " if at else "! ", "warn"), (piece, "warn")])
        for text in shown
        for at, piece in enumerate(
            textwrap.wrap(clean(text, 900), width - 2, break_long_words=False, break_on_hyphens=False)
        )
    ]


def table(heads: Sequence[str], rows: Sequence[Sequence[str]], width: int, words: int = 0) -> list[str]:
    """The last `words` columns are text, and the rest figures. Columns that do not fit are left out."""
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    while not words and len(widths) > 2 and sum(widths) + 2 * len(widths) - 2 > width:
        widths.pop()
    figures = len(heads) - words
    return [
        "  ".join(
            cell.rjust(size) if at < figures else cell.ljust(size)
            for at, (cell, size) in enumerate(zip(row, widths, strict=False))
        )
        for row in (heads, *rows)
    ]


def headed(texts: Iterable[str]) -> list[Line]:
    return [Line([(text, "" if at else "dim")]) for at, text in enumerate(texts)]


def ms(value_us: float | None, sign: str = "") -> str:
    return "?" if value_us is None else f"{value_us / 1000:{sign},.1f}"


def shade(value: float | None, low: float, high: float) -> Span:
    if value is None:
        return NO_FIGURE
    level = int((value - low) / (high - low) * len(SHADES)) if high > low else 0
    level = max(0, min(len(SHADES) - 1, level))
    return SHADES[level], str(level)


def legend(low: str, high: str) -> list[Span]:
    return [
        (f"{low} ", "dim"),
        *((glyph, str(level)) for level, glyph in enumerate(SHADES)),
        (f" {high}", "dim"),
    ]


def title_of(measure: str) -> str:
    return measure.replace("_", " ")


def progress(done: int, total: int) -> str:
    filled = 30 * done // max(1, total)
    return f"Reading {'━' * filled}{'·' * (30 - filled)} {done:,} of {total:,}"


def tabs(titles: Sequence[str], chosen: int) -> list[Span]:
    return [(f" {title} ", "here" if at == chosen else "") for at, title in enumerate(titles)]
