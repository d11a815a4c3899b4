"""Rows as lines, with their columns aligned."""

from collections.abc import Sequence

_GAP = "  "


def table(rows: Sequence[Sequence[str]], right_aligned: int = 0, max_width: int | None = None) -> list[str]:
    """The first `right_aligned` columns are numbers. Columns past `max_width` are left out, down to two."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    while (
        max_width is not None and len(widths) > 2 and sum(widths) + len(_GAP) * (len(widths) - 1) > max_width
    ):
        widths.pop()
    return [
        _GAP.join(
            row[at].rjust(width) if at < right_aligned else row[at].ljust(width)
            for at, width in enumerate(widths)
        )
        for row in rows
    ]
