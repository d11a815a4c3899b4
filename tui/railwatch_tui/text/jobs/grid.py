"""Ranks as a grid, a row for each stage, shaded by a measure or by its change from a baseline."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from railwatch.jobs.profiles.grid import GridElement, RankGrid
from railwatch.jobs.profiles.model import ranges
from railwatch.util.text import clean
from railwatch_tui.text.jobs import summary
from railwatch_tui.text.jobs.lines import (
    TonedLine,
    headed,
    legend,
    more_in_json,
    ms,
    paragraph,
    shade,
    title_of,
)
from railwatch_tui.text.table import table
from railwatch_tui.text.tones import TonedSpan

_LABEL_WIDTH = 7
_GROUPS_SHOWN = 8
# The scale spans at least this share of the largest value, or a balanced job would look as uneven as any.
_MIN_RANGE_SHARE = 0.2


def _value(element: GridElement, measure: str) -> float | None:
    """What the element is shaded by."""
    return (element.difference or element.values)[f"{measure}_us"]


def rows_of(grid: RankGrid, width: int) -> list[list[GridElement]]:
    """The elements in the rows that they are drawn in. A stage that is too wide takes several."""
    stages = defaultdict(list)
    for element in sorted(grid.elements, key=lambda each: (each.y, each.x)):
        stages[element.y].append(element)
    per_row = max(1, (width - _LABEL_WIDTH) // _cell_width(grid, width))
    if per_row >= 8:
        per_row -= per_row % 8
    return [own[at : at + per_row] for own in stages.values() for at in range(0, len(own), per_row)]


def _cell_width(grid: RankGrid, width: int) -> int:
    """A cell has its index if a stage then fits in two rows."""
    room = width - _LABEL_WIDTH
    across = max(Counter(each.y for each in grid.elements).values())
    with_index = len(str(grid.elements[-1].index)) + 4
    if across * with_index <= 2 * room:
        return with_index
    return 2 if 2 * across <= room else 1


def _scale(grid: RankGrid, measure: str) -> tuple[float, float]:
    values = [_value(each, measure) for each in grid.elements]
    known = [value for value in values if value is not None]
    if not known:
        return 0, 0
    largest = max(each.values[f"{measure}_us"] or 0 for each in grid.elements)
    return min(known), max(*known, min(known) + _MIN_RANGE_SHARE * largest)


def picture(grid: RankGrid, measure: str, width: int, cursor: int | None = None) -> list[TonedLine]:
    """A legend, and then a line for each of `rows_of`. `cursor` is an element's index."""
    low, high = _scale(grid, measure)
    cell_width = _cell_width(grid, width)
    title = title_of(measure)
    sign = ""
    if grid.is_comparison:
        title += ", change from baseline"
        sign = "+"
    scale = legend(ms(low, sign), f"{ms(high, sign)} ms")
    lines = [TonedLine([(f"{title}  ", "bold"), *scale, ("  ? no data", "dim")])]
    stage = None
    for row in rows_of(grid, width):
        starts_stage = "pp" in row[0].coordinates and row[0].y != stage
        stage = row[0].y
        label = f"pp{stage}" if starts_stage else ""
        spans: list[TonedSpan] = [(label.ljust(_LABEL_WIDTH), "dim")]
        for each in row:
            glyph, tone = shade(_value(each, measure), low, high)
            if cell_width > 2:
                spans.append((f"{each.index:>{cell_width - 3}}", "cursor" if each.index == cursor else "dim"))
                spans += [(glyph * 2, tone), (" ", "")]
            else:
                spans.append((glyph * cell_width, "cursor" if each.index == cursor else tone))
        lines.append(TonedLine(spans))
    return lines


def element(grid: RankGrid, index: int, measure: str, width: int) -> list[TonedLine]:
    """The details of one element."""
    own = grid.elements[index]
    noun = "ranks" if len(own.ranks) > 1 else "rank"
    ranks = f"{noun} {clean(own.formatted_ranks, 60)}"
    if unprofiled := len(own.ranks) - own.profiled:
        ranks += f" ({unprofiled} with no profile)"
    value = f"{title_of(measure)} {ms(own.values[f'{measure}_us'])} ms"
    if own.baseline:
        value += f", baseline {ms(own.baseline[f'{measure}_us'])} ms"
    elif f"{measure}_min_us" in own.values:
        value += f" maximum, {ms(own.values[f'{measure}_min_us'])} ms minimum"
    own_groups = {
        name: next(each for each in groups if index in each) for name, groups in grid.groups.items()
    }
    return [
        *paragraph(f"{own.name}  {ranks}  {value}", width, "bold"),
        *summary.groups(own_groups, width),
        *summary.time_by_group(own.communication_by_group_us, width),
    ]


def listing(grid: RankGrid, measure: str, width: int, most: int) -> list[TonedLine]:
    """The elements as a table, the highest first."""
    key = f"{measure}_us"
    ordered = sorted(
        grid.elements, key=lambda e: (_value(e, measure) is None, not e.profiled, -(_value(e, measure) or 0))
    )
    numbers = ["", "ms", "BASELINE", "CHANGE"] if grid.is_comparison else ["", "ms"]
    rows = [[*numbers, "POSITION", "RANKS"]]
    for each in ordered[:most]:
        row = [str(each.index), ms(each.values[key])]
        if each.baseline and each.difference:
            row += [ms(each.baseline[key]), ms(each.difference[key], "+")]
        rows.append([*row, each.name, clean(each.formatted_ranks, 40)])
    lines = headed(table(rows, right_aligned=len(numbers)))
    if len(ordered) > most:
        lines += paragraph(more_in_json(len(ordered) - most), width, "dim")
    return lines


def groups(by_kind: Mapping[str, list[list[int]]], width: int) -> list[TonedLine]:
    indent = max(map(len, by_kind), default=0) + 2
    lines = []
    for name, own in by_kind.items():
        text = " ".join(f"{{{clean(ranges(each), 40)}}}" for each in own[:_GROUPS_SHOWN])
        if len(own) > _GROUPS_SHOWN:
            text += " …"
        lines += paragraph(text, width, "", (name.ljust(indent), "dim"))
    return lines
