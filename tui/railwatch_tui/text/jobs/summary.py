"""A profile's findings and ranks, and one rank's statistics and operations."""

from collections.abc import Mapping

from railwatch.jobs.places import RankLocation
from railwatch.jobs.profiles.model import named_ranks, ranges
from railwatch.jobs.profiles.summary import (
    FindingDocument,
    OpRow,
    ProfileSummary,
    RankStatistics,
    StrategyDocument,
)
from railwatch.util.names import place_name
from railwatch.util.text import clean, counted
from railwatch_tui.text.jobs.lines import TonedLine, headed, ms, paragraph, title_of
from railwatch_tui.text.table import table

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
    "slow-rank": ("X ", "bad", "is a straggler"),
    "slow-group": ("X ", "bad", "are a slow group"),
    "occasional": ("! ", "warn", "is a straggler in some steps"),
    "stage-imbalance": ("! ", "warn", "have the most work: stage imbalance"),
    "unsure": ("? ", "unknown", "may be slow"),
    "unprofiled": ("? ", "unknown", "An unprofiled rank may be a straggler"),
}
_SOURCES = {"set": "set by hand", "recorded": "from the profile", "assumed": "assumed"}
_FINDINGS_SHOWN = 8
_DEVICES_SHOWN = 4
OPS_HEAD = TonedLine([(f"{'START ms':>11}{'DURATION µs':>13}{'GAP µs':>11}  {'CORE':<16}NAME", "dim")])


def strategy(document: StrategyDocument) -> str:
    if document.source == "unknown":
        return "strategy not recorded"
    return f"strategy {document} ({_SOURCES[document.source]})"


def steps(step: int | None, every: list[int]) -> str:
    if step is None and len(every) > 1:
        return f"steps {clean(ranges(every), 40)} summed"
    return f"step {every[0] if step is None else step}"


def grid_period(step: int | None, every: list[int], is_comparison: bool) -> str:
    return "mean of all steps" if is_comparison and step is None else steps(step, every)


def heading(summary: ProfileSummary, width: int) -> list[TonedLine]:
    missing = summary.missing_ranks
    ranks = counted(summary.rank_count, "rank")
    if missing:
        bound = "" if summary.world_size else "at least "
        ranks = f"{summary.rank_count:,} of {bound}{summary.rank_count + len(missing):,} ranks"
    parts = [ranks, steps(summary.step, summary.steps), strategy(summary.strategy)]
    if summary.on_host:
        parts.append("on CPUs")
    parts.append("times in ms")
    lines = paragraph(", ".join(parts), width, "bold")
    if missing:
        lines += paragraph(f"Ranks with no profile: {clean(ranges(missing), 200)}", width, "dim")
    return lines


def findings(summary: ProfileSummary, width: int) -> list[TonedLine]:
    lines = [line for each in summary.findings[:_FINDINGS_SHOWN] for line in _finding(each, width)]
    hidden = len(summary.findings) - _FINDINGS_SHOWN
    if hidden > 0:
        lines += paragraph(f"and {counted(hidden, 'smaller finding')} (--json lists all)", width, "dim")
    if summary.outcome == "none":
        return paragraph("No straggler found.", width, "good")
    if summary.unknown_because:
        title = "Whether there is a straggler is unknown"
        if summary.outcome == "found":
            title = "The findings may be incomplete"
        lines += paragraph(title, width, "unknown", ("? ", "unknown"))
        lines += paragraph(summary.unknown_because, width, "", ("  ", ""))
    return lines


def _finding(finding: FindingDocument, width: int) -> list[TonedLine]:
    glyph, tone, title = _TITLES[finding.kind]
    if finding.cause and finding.kind != "unsure":
        title += f" (cause: {finding.cause})"
    rank = None
    if finding.ranks:
        rank = finding.ranks[0]
        title = f"{named_ranks(finding.ranks)} {title}, costing {finding.share:.0%} of step time"
    indent = ("  ", "")
    lines = paragraph(title, width, tone, (glyph, tone), rank)
    lines += paragraph(f"{finding.summary}. {finding.next_step}", width, "", indent, rank)
    for place in finding.places:
        lines += paragraph(_place(place), width, "warn" if _problems(place) else "dim", indent, place.rank)
    return lines


def _problems(place: RankLocation) -> list[str]:
    if not place.fleet:
        return []
    rows = [row for row in (place.fleet.device, *place.fleet.others) if row and row.reasons]
    return [f"{row.device or 'the node'}: {', '.join(row.reasons)}" for row in rows[:_DEVICES_SHOWN]]


def _place(place: RankLocation) -> str:
    if not place.node:
        return f"The node of rank {place.rank} is not known: give --job, --nodes or --rank-table."
    where = f"Rank {place.rank} ran on {place_name(place.node, place.device)}"
    fleet = place.fleet
    if not fleet:
        return f"{where}. The node's health is unknown: {place.unknown_because}."
    state = _problems(place)
    if place.device and not fleet.device:
        state.insert(0, f"{place.node} does not report {place.device}")
    elif not state:
        state.append(f"no fault, and normal readings in the last {fleet.watched_s // 60} min")
        if fleet.device and fleet.device.hour_throttled_percent is None:
            state.append("throttling is not reported")
    mark = "SIMULATED. " if fleet.simulated else ""
    return f"{where}. {mark}Now: {'; '.join(state)}."


def ranks(summary: ProfileSummary, width: int, sort: str, places: Mapping[int, str]) -> list[TonedLine]:
    """A heading, and then a line for each rank. The measure that they are sorted by comes first."""
    rows = summary.ranks
    measures = COLUMNS if sort == "rank" else (sort, *(name for name in COLUMNS if name != sort))
    columns = [["RANK", *(f"{row.rank:,}" for row in rows)]]
    if any(row.pipeline_stage for row in rows):
        columns.append(["PP", *(str(row.pipeline_stage) for row in rows)])
    for name in measures:
        columns.append(
            [_HEADS.get(name, title_of(name).upper()), *(ms(row.measure_us(name)) for row in rows)]
        )
    if places:
        columns.append(["DEVICE", *(clean(places.get(row.rank, "?"), 40) for row in rows)])
    head, *body = table(list(zip(*columns, strict=True)), right_aligned=len(columns), max_width=width - 2)
    stragglers = {each.rank for each in summary.slow_ranks}
    lines = [TonedLine([(f"  {head}", "dim")])]
    for row, text in zip(rows, body, strict=True):
        lines.append(TonedLine([("X " if row.rank in stragglers else "  ", "bad"), (text, "")], row.rank))
    return lines


def statistics(rank: RankStatistics, width: int) -> list[TonedLine]:
    by_step = [["STEP", *_HEADS.values()]]
    by_step += ([str(row.step), *(ms(row.measure_us(name)) for name in COLUMNS)] for row in rank.by_step)
    lines = paragraph("Time in each step, in ms", width, "dim")
    lines += [*headed(table(by_step, right_aligned=len(by_step[0]), max_width=width)), TonedLine()]
    if rank.cores:
        cores = [["OPERATIONS", "ms", "OF COMPUTE", "CORE"]]
        for row in rank.cores:
            share = "" if row.share is None else f"{row.share:.1%}"
            cores.append([f"{row.count:,}", ms(row.duration_us), share, clean(row.core, 40)])
        lines += [*headed(table(cores, right_aligned=3)), TonedLine()]
    return lines + time_by_group(rank.communication_by_group_us, width) + groups(rank.groups, width)


def time_by_group(times_us: Mapping[str, float], width: int) -> list[TonedLine]:
    longest_first = sorted(times_us.items(), key=lambda item: -item[1])
    text = ", ".join(f"{name} {ms(value_us)} ms" for name, value_us in longest_first)
    return paragraph(text, width, "", ("communication  ", "dim"))


def groups(by_kind: Mapping[str, list[int]], width: int) -> list[TonedLine]:
    text = "  ".join(f"{name}={clean(ranges(members), 40)}" for name, members in by_kind.items())
    return paragraph(text, width, "", ("groups         ", "dim"))


def op(row: OpRow) -> TonedLine:
    times = f"{row.start_us / 1000:>11,.3f}{row.duration_us:>13,.1f}{row.gap_us:>11,.1f}"
    return TonedLine([(f"{times}  {clean(row.core, 15):<16}", ""), *op_description(row).spans])


def op_description(row: OpRow) -> TonedLine:
    """The operation's name and arguments."""
    more = "  ".join(f"{key}: {value}" for key, value in row.more.items())
    return TonedLine([(clean(row.name, 100), ""), (f"  {clean(more, 300)}", "dim")])
