"""A profile's findings and ranks, and one rank's statistics and operations."""

from collections.abc import Mapping
from typing import Any

from railwatch.jobs.profiles.model import ranges
from railwatch.jobs.profiles.strategy import SIZES, Strategy
from railwatch.util.text import clean, counted
from railwatch_tui.text.jobs.lines import Line, headed, ms, table, title_of, wrapped

Json = dict[str, Any]
_HEADS = {
    "computing": "COMPUTE",
    "exposed_communication": "EXPOSED",
    "overlapped": "OVERLAP",
    "free": "FREE",
    "stage": "STAGE",
    "bubble": "BUBBLE",
    "pipeline_wait": "PP WAIT",
    "preparing": "PREPARE",
}
COLUMNS = tuple(_HEADS)
_TITLES = {
    "slow-rank": ("X ", "bad", "is slow"),
    "slow-group": ("X ", "bad", "are slow together"),
    "occasional": ("! ", "warn", "is slow now and then"),
    "stage-imbalance": ("! ", "warn", "have the most work: stage imbalance"),
    "unsure": ("? ", "doubt", "may be slow"),
    "unprofiled": ("? ", "doubt", "The culprit may not be profiled"),
}
_FINDINGS_SHOWN = 8


def strategy(own: Json) -> str:
    if own["source"] == "unknown":
        return "strategy not recorded"
    return f"{Strategy(**{key: own[key] for key in ('order', *SIZES)})} ({own['source']})"


def steps(step: int | None, every: list[int]) -> str:
    summed = step is None and len(every) > 1
    return (
        f"steps {clean(ranges(every), 40)} summed" if summed else f"step {every[0] if step is None else step}"
    )


def heading(summary: Json, width: int) -> list[Line]:
    count, missing = summary["rank_count"], summary["missing_ranks"]
    ranks = counted(count, "rank")
    if missing:
        ranks = f"{count:,} of {'' if summary['world_size'] else 'at least '}{count + len(missing):,} ranks"
    parts = ranks, steps(summary["step"], summary["steps"]), strategy(summary["strategy"])
    lines = wrapped(", ".join(parts) + ", on CPUs" * summary["on_host"], width, "bold")
    return lines + (wrapped(f"No profile of {clean(ranges(missing), 200)}", width, "dim") if missing else [])


def findings(summary: Json, width: int) -> list[Line]:
    lines, found, indent = list[Line](), summary["findings"], ("  ", "")
    for each in found[:_FINDINGS_SHOWN]:
        (glyph, tone, words), ranks = _TITLES[each["kind"]], each["ranks"]
        rank = ranks[0] if ranks else None
        who = f"Rank{'s' * (len(ranks) > 1)} {clean(ranges(ranks), 60)} " * bool(ranks)
        cost = f", {each['share']:.0%} of the time" * bool(ranks)
        cause = f": {each['cause']}" * bool(each["cause"] and each["kind"] != "unsure")
        lines += wrapped(f"{who}{words}{cause}{cost}", width, tone, (glyph, tone), rank)
        lines += wrapped(f"{each['summary']}. {each['next_step']}", width, "", indent, rank)
        for place in each.get("places", ()):
            lines += wrapped(
                _place(place), width, "warn" if _troubles(place) else "dim", indent, place["rank"]
            )
    if len(found) > _FINDINGS_SHOWN:
        lines += wrapped(
            f"and {counted(len(found) - _FINDINGS_SHOWN, 'smaller finding')}, which --json lists",
            width,
            "dim",
        )
    alone = summary["uncompared_ranks"]
    if not lines and len(alone) < summary["rank_count"]:
        lines = wrapped("No rank holds its peers up.", width, "good")
    said = f"Rank{'s' * (len(alone) > 1)} {clean(ranges(alone), 60)}: no peer to compare with in this step."
    return lines + wrapped(said * bool(alone), width, "doubt", ("? ", "doubt"))


def _troubles(place: Json) -> list[str]:
    fleet = place["fleet"] or {"device": None, "others": []}
    rows = [row for row in (fleet["device"], *fleet["others"]) if row and row["reasons"]]
    return [f"{row['device'] or 'the node'}: {', '.join(row['reasons'])}" for row in rows[:4]]


def _place(place: Json) -> str:
    if not place["node"]:
        return "The profile does not name its node, which --job, --nodes or --rank-table can."
    where = f"Rank {place['rank']} ran on {'/'.join(filter(None, (place['node'], place['device'])))}"
    if not place["fleet"]:
        return f"{where}. Its health is not known: {place['unknown_because']}."
    fleet, said = place["fleet"], _troubles(place)
    if place["device"] and not fleet["device"]:
        said.insert(0, "it reports no such device")
    elif not said:
        minutes, own = fleet["watched_s"] // 60, fleet["device"] or {}
        blind = "; its throttling is not known" * (own.get("hour_throttled_percent", 0) is None)
        said = [f"no fault, and nothing odd in the {minutes} min that its agent has watched{blind}"]
    return f"{where}. {'SIMULATED. ' * fleet['simulated']}Now: {'; '.join(said)}."


def ranks(summary: Json, width: int, sort: str, places: Mapping[int, str]) -> list[Line]:
    rows, slow = summary["ranks"], {each["rank"] for each in summary["slow_ranks"]}
    names = list(dict.fromkeys([*[sort] * (sort != "rank"), *_HEADS]))
    heads = ["RANK", *["PP"] * any(row["pipeline_stage"] for row in rows)]
    cells = [[f"{row['rank']:,}", *[str(row["pipeline_stage"])] * (len(heads) > 1)] for row in rows]
    heads += [_HEADS.get(name, title_of(name).upper()) for name in names] + ["WHERE"] * bool(places)
    for row, own in zip(rows, cells, strict=True):
        own += [ms(row[f"{name}_us"]) for name in names] + [clean(places.get(row["rank"], "?"), 40)] * bool(
            places
        )
    head, *body = table(heads, cells, width - 5)
    return [
        Line([(f"  {head}", "dim"), (" ms", "dim")]),
        *(
            Line([("X " if row["rank"] in slow else "  ", "bad"), (text, "")], row["rank"])
            for row, text in zip(rows, body, strict=True)
        ),
    ]


def statistics(own: Json, width: int) -> list[Line]:
    by_step = [[str(row["step"]), *(ms(row[f"{name}_us"]) for name in _HEADS)] for row in own["by_step"]]
    lines = [*headed(table(["STEP", *_HEADS.values()], by_step, width)), Line()]
    cores = [
        [
            f"{row['count']:,}",
            ms(row["duration_us"]),
            "" if row["share"] is None else f"{row['share']:.1%}",
            clean(row["core"], 40),
        ]
        for row in own["cores"]
    ]
    lines += [*headed(table(["COUNT", "ms", "SHARE", "CORE"], cores, width, 1)), Line()] if cores else []
    by_group = sorted(own["communication_by_group_us"].items(), key=lambda item: -item[1])
    said = ", ".join(f"{name} {ms(value_us)}" for name, value_us in by_group)
    return lines + wrapped(said, width, "", ("ms by group  ", "dim")) + groups(own["groups"], width)


def groups(own: Mapping[str, list[int]], width: int) -> list[Line]:
    said = "  ".join(f"{name}={clean(ranges(members), 40)}" for name, members in own.items())
    return wrapped(said, width, "", ("its groups   ", "dim"))


OPS_HEAD = Line([(f"{'START ms':>11}{'µs':>13}{'GAP µs':>11}  {'CORE':<16}NAME", "dim")])


def op(row: Json) -> Line:
    figures = f"{row['start_us'] / 1000:>11,.3f}{row['duration_us']:>13,.1f}{row['gap_us']:>11,.1f}"
    more = "  ".join(f"{key}: {value}" for key, value in row["more"].items())
    return Line(
        [
            (f"{figures}  {clean(row['core'], 15):<16}{clean(row['name'], 100)}", ""),
            (f"  {clean(more, 300)}", "dim"),
        ]
    )
