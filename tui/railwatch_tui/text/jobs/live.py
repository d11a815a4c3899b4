"""Running jobs, and their devices by how likely each is to slow them."""

from collections.abc import Sequence

from railwatch.faults.model import Health
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.job_pods import accelerators_of
from railwatch.fleet.node import Node
from railwatch.jobs.running import RunningJob, noun_of
from railwatch.jobs.suspects import RankedDevice, watched_s
from railwatch.util import hostlist, units
from railwatch.util.names import place_name
from railwatch.util.text import clean, counted
from railwatch_tui.text.jobs.lines import TonedLine, paragraph
from railwatch_tui.text.table import table
from railwatch_tui.text.tones import TonedSpan

# An agent that has run for hours still reports a little less than an hour.
_ABOUT_AN_HOUR_S = 3300
_NUMBER_COLUMNS = range(3, 7)
# The worst first.
_GLYPHS: dict[Health, TonedSpan] = {
    Health.UNHEALTHY: ("X ", "bad"),
    Health.UNKNOWN: ("? ", "unknown"),
    Health.DEGRADED: ("! ", "warn"),
    Health.HEALTHY: ("■ ", "good"),
}


def listing(running: Sequence[RunningJob], now_unix_s: float) -> list[TonedLine]:
    """A heading, and then a line for each job."""
    rows = []
    glyphs = []
    for each in running:
        job = each.job
        present = [health for health in _GLYPHS if each.health[health]]
        is_hidden = each.is_stalled and present[0] is Health.HEALTHY
        glyphs.append(_GLYPHS[Health.DEGRADED if is_hidden else present[0]])
        unwell = (f"{each.health[health]:,} {health}" for health in present if health is not Health.HEALTHY)
        age_s = each.age_s(now_unix_s)
        tx_bytes_per_s = each.tx_bytes_per_s
        rows.append(
            [
                job.shown_id,
                clean(job.name, 20),
                clean(job.user, 12),
                units.UNKNOWN if age_s is None else units.duration(age_s),
                accelerator_count(each.accelerators, each.may_have_more),
                units.whole(each.utilization_percent, "%"),
                units.UNKNOWN if tx_bytes_per_s is None else units.bit_rate_in_column(tx_bytes_per_s),
                ", ".join(unwell) or ("its part is healthy" if each.spared_nodes else "all healthy"),
                hostlist.brief(each.names, 40),
                each.trouble,
            ]
        )
    titles = ["JOB", "NAME", "USER", "AGE", f"{noun_of(running)}S", "BUSY", "SENT", "NODE HEALTH", "NODES"]
    rows.insert(0, [*titles, "PROBLEM" if any(each.trouble for each in running) else ""])
    for at in _NUMBER_COLUMNS:
        width = max(len(row[at]) for row in rows)
        for row in rows:
            row[at] = row[at].rjust(width)
    head, *body = table(rows)
    lines = [TonedLine([(f"  {head}".rstrip(), "dim")])]
    for glyph, text in zip(glyphs, body, strict=True):
        lines.append(TonedLine([glyph, (clean(text, 1000).rstrip(), "")]))
    return lines


def accelerator_count(count: int, may_have_more: bool) -> str:
    if may_have_more:
        return f"{count:,}+" if count else units.UNKNOWN
    return f"{count:,}"


def heading(
    job: ScheduledJob, nodes: Sequence[Node], devices: Sequence[RankedDevice], width: int, longest_s: float
) -> list[TonedLine]:
    period_s = min(watched_s(nodes), longest_s)
    period = "the last hour"
    if period_s <= _ABOUT_AN_HOUR_S:
        period = f"the last {units.duration(period_s)}"
    flagged = sum(bool(device.reasons) for device in devices)
    causes = counted(flagged, "possible cause") if flagged else "no cause"
    count = counted(sum(bool(device.kind) for device in devices), "device")
    where = f"{count} on {counted(len(nodes), 'node')}"
    lines = paragraph(f"Job {job}: found {causes} of a slowdown in {period}, among {where}.", width, "bold")
    shared = [node.name for node in nodes if len(node.known_jobs) > 1 and not accelerators_of(job.id, node)]
    if shared:
        lines += paragraph(
            f"Other jobs also run on {hostlist.brief(shared)}, so some devices may be theirs.", width, "dim"
        )
    return lines


def suspects(devices: Sequence[RankedDevice]) -> list[TonedLine]:
    """A heading, and then a line for each device."""
    rows = [["DEVICE", "WHY"]]
    for each in devices:
        rows.append([place_name(each.node, each.device), "; ".join(each.reasons) or _readings(each)])
    head, *body = table(rows)
    lines = [TonedLine([(f"  {head}", "dim")])]
    for each, text in zip(devices, body, strict=True):
        spans = [_GLYPHS[each.health], (text.rstrip(), "" if each.reasons else "dim")]
        lines.append(TonedLine(spans, node=each.node, device=each.device or ""))
    return lines


def _readings(device: RankedDevice) -> str:
    readings = {
        "throttling {:.0f}%": device.hour_throttled_percent,
        "{:,.0f} MHz": device.hour_clock_mhz,
        "{:,.0f} errors": device.hour_errors,
        "congestion counters +{:,.0f}": device.hour_congestion,
    }
    known = (form.format(value) for form, value in readings.items() if value is not None)
    return ", ".join(known) or "no readings yet"
