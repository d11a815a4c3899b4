"""Ranks as a grid, a row for each stage, shaded by a measure or by its change from a baseline."""

from collections import defaultdict
from typing import Any

from railwatch.jobs.profiles.model import ranges
from railwatch.util.text import clean
from railwatch_tui.text.jobs.lines import Line, Span, headed, legend, ms, shade, table, title_of, wrapped

Json = dict[str, Any]
_LABEL = 7
# Without this, a job that is even would look as uneven as any.
_LEAST_RANGE_SHARE = 0.2


def _value(element: Json, measure: str) -> float | None:
    value: float | None = element["difference" if "difference" in element else "values"][f"{measure}_us"]
    return value


def places(grid: Json, width: int) -> list[list[Json]]:
    """Its elements in the rows that they are drawn in. A stage that is too wide takes several."""
    stages = defaultdict(list)
    for element in sorted(grid["elements"], key=lambda each: (each["y"], each["x"])):
        stages[element["y"]].append(element)
    fit = max(1, (width - _LABEL) // _cell_width(grid, width))
    fit = fit // 8 * 8 or fit
    return [own[at : at + fit] for own in stages.values() for at in range(0, len(own), fit)]


def _cell_width(grid: Json, width: int) -> int:
    across, labelled = (
        max(each["x"] for each in grid["elements"]) + 1,
        len(str(len(grid["elements"]) - 1)) + 4,
    )
    return labelled if across * labelled <= 2 * (width - _LABEL) else 2 if 2 * across <= width - _LABEL else 1


def picture(grid: Json, measure: str, width: int, here: int | None = None) -> list[Line]:
    known = [value for each in grid["elements"] if (value := _value(each, measure)) is not None]
    largest = max((each["values"][f"{measure}_us"] or 0 for each in grid["elements"]), default=0)
    low, sign = min(known, default=0), "+" * ("baseline_step" in grid)
    high, size = max(*known, low + _LEAST_RANGE_SHARE * largest) if known else 0, _cell_width(grid, width)
    title = f"{title_of(measure)}{', against the baseline' * bool(sign)}  "
    lines = [Line([(title, "bold"), *legend(ms(low, sign), f"{ms(high, sign)} ms"), ("  ? none", "dim")])]
    stage = None
    for row in places(grid, width):
        shows_stages = "pp" in row[0]["coordinates"] and row[0]["y"] != stage
        spans: list[Span] = [(f"pp{row[0]['y']}".ljust(_LABEL) if shows_stages else " " * _LABEL, "dim")]
        for each in row:
            (glyph, tone), is_here = shade(_value(each, measure), low, high), each["index"] == here
            label = f"{each['index']:>{size - 3}}" if size > 2 else ""
            spans += [
                (label, "here" if is_here else "dim"),
                (glyph * min(2, size), "here" if is_here and not label else tone),
            ]
            spans += [(" ", "")] * bool(label)
        lines.append(Line(spans))
        stage = row[0]["y"]
    return lines


def element(grid: Json, index: int, measure: str, width: int) -> list[Line]:
    own = grid["elements"][index]
    ranks = f"rank{'s' * (len(own['ranks']) > 1)} {clean(own['formatted_ranks'], 60)}"
    lacking = len(own["ranks"]) - own["profiled"]
    figure = f"{title_of(measure)} {ms(own['values'][f'{measure}_us'])} ms"
    if "baseline" in own:
        figure += f", and {ms(own['baseline'][f'{measure}_us'])} in the baseline"
    elif f"{measure}_min_us" in own["values"]:
        figure += f" at most, and {ms(own['values'][f'{measure}_min_us'])} at least"
    lines = wrapped(
        f"{own['name']}  {ranks}{f' ({lacking} with no profile)' * bool(lacking)}  {figure}", width, "bold"
    )
    mine = ((name, next(each for each in groups if index in each)) for name, groups in grid["groups"].items())
    lines += wrapped(
        "  ".join(f"{name}={clean(ranges(each), 40)}" for name, each in mine),
        width,
        "",
        ("its groups   ", "dim"),
    )
    by_group = sorted(own["communication_by_group_us"].items(), key=lambda item: -item[1])
    return lines + wrapped(
        ", ".join(f"{name} {ms(us)}" for name, us in by_group), width, "", ("ms by group  ", "dim")
    )


def listing(grid: Json, measure: str, width: int, most: int) -> list[Line]:
    """The highest first."""
    key, compared = f"{measure}_us", "baseline_step" in grid
    ordered = sorted(
        grid["elements"],
        key=lambda e: (_value(e, measure) is None, not e["profiled"], -(_value(e, measure) or 0)),
    )
    rows = [
        [str(each["index"]), ms(each["values"][key])]
        + ([ms(each["baseline"][key]), ms(each["difference"][key], "+")] if compared else [])
        + [each["name"], clean(each["formatted_ranks"], 40)]
        for each in ordered[:most]
    ]
    heads = ["", "ms", *["BASELINE", "CHANGE"] * compared, "PLACE", "RANKS"]
    more = f"and {len(ordered) - most:,} more, which --json lists" * (len(ordered) > most)
    return headed(table(heads, rows, width, 2)) + wrapped(more, width, "dim")


def groups(by_kind: Json, width: int) -> list[Line]:
    said = {
        name: " ".join(f"{{{clean(ranges(each), 40)}}}" for each in own[:8]) + " …" * (len(own) > 8)
        for name, own in by_kind.items()
    }
    indent = max(map(len, said), default=0) + 2
    return [
        line for name, text in said.items() for line in wrapped(text, width, "", (name.ljust(indent), "dim"))
    ]
