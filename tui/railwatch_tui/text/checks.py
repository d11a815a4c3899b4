"""Health checks in words. The commands and the TUI show the same lines."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import UNSET

from railwatch.checks.plan import Method
from railwatch.checks.report import CheckEntry, CheckReport, headline, left_out
from railwatch.util import hostlist, units
from railwatch.util.text import counted, digits
from railwatch.v1 import check_pb2
from railwatch_tui.text.table import table

if TYPE_CHECKING:
    from railwatch.leader.checks.estimate import Estimate
    from railwatch.leader.checks.run import CheckRun

_SHOWN = 20


def cost(run: "CheckRun", ahead: "Estimate") -> str:
    nodes = {node for step in ahead.steps for group in step.groups for node in group}
    forced = ", busy or not," * run.options.force
    return f"{counted(len(nodes), 'node')}{forced} for about {units.duration(ahead.estimate_s)}"


def forecast_lines(run: "CheckRun", ahead: "Estimate") -> Iterator[str]:
    def groups(own: Sequence[tuple[str, ...]]) -> str:
        alone = [group[0] for group in own if len(group) == 1]
        some = [hostlist.brief(group, 30) for group in own if len(group) > 1]
        return "; ".join(
            [*[f"{hostlist.brief(alone, 40)} alone"] * bool(alone), *some[:3], *["…"] * (len(some) > 3)]
        )

    rows = [
        (
            str(number),
            step.check,
            step.what,
            f"{len(step.groups):,}",
            units.duration(step.seconds),
            groups(step.groups),
        )
        for number, step in enumerate(ahead.steps, 1)
    ]
    yield from table([("ROUND", "CHECK", "TESTS", "GROUPS", "TIME", ""), *rows])
    yield f"{run.title}: {cost(run, ahead)}, by rough guesses."
    for name in dict.fromkeys(check.name for check in run.plan.checks):
        if all(step.check != name for step in ahead.steps):
            yield f"{name} would test no node: too few are idle, or have the hardware or the racks for it."
    if ahead.more_rounds:
        yield f"Suspects can add {counted(ahead.more_rounds, 'round')} and {units.duration(ahead.more_s)}."
    causes = (("Busy", run.busy), ("In maintenance", run.in_maintenance), ("Unreachable", run.absent))
    for cause, nodes in causes:
        yield from [f"{cause}, and left out: {hostlist.brief(nodes)}"] * bool(nodes)
    faulty = [target for target in run.targets.values() if target.cannot_pass]
    if run.plan.checks[0].method is not Method.LINK:
        for target in faulty[:_SHOWN]:
            yield f"{target.name} cannot pass: {target.cannot_pass}."


def progress(live: check_pb2.LiveCheck) -> str:
    if not live.rounds:
        return "taking leases"
    last = live.rounds[-1]
    number = live.rounds_before + len(live.rounds)
    return f"round {number}, {last.check}: {last.done:,} of {counted(last.tests, 'test')}"


def results(report: CheckReport) -> Iterator[str]:
    found = [*report.culprits, *report.suspects]
    for each in found[:_SHOWN]:
        yield f"{each.kind.upper()}  {each.id}  {each.summary}"
        yield from (f"  evidence  {line}" for line in each.evidence)
        yield from [f"  next      {each.next_step}"] * bool(each.next_step)
    yield from [f"And {len(found) - _SHOWN:,} more, in the saved run."] * (len(found) > _SHOWN)
    yield from [""] * bool(found)
    for check in report.checks:
        yield from _usual(check)
        yield from (f"Note: {note}." for note in check.notes[:_SHOWN])
    groups = left_out(report)
    for group in groups[:_SHOWN]:
        yield left_out_line(group.status, hostlist.brief(group.nodes, 60), group.reason)
    if len(groups) > _SHOWN:
        yield more_reasons_line(len(groups) - _SHOWN)
    if report.acceptance is not UNSET:
        counts = Counter(row.status for row in report.acceptance)
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        yield f"Parts: {tally}. The report by serial number is a .csv beside the saved run."
    if report.monitor_silent:
        yield "No monitor is reporting, so this run is not in history, and no switch or link has an alert."
        yield "A monitor that has run before will get the results from the broker when it is back."
    yield from [f"Incomplete: {report.error}"] * bool(report.error)
    yield headline(report)


def left_out_line(status: str, nodes: str, reason: str) -> str:
    return f"{status.capitalize()}: {nodes}: {reason}"


def more_reasons_line(count: int) -> str:
    return f"And {counted(count, 'other reason')}, in the saved run."


def _usual(check: CheckEntry) -> Iterator[str]:
    """Of each test, what sound nodes gave at its largest size."""
    largest = {
        (each.test, each.hardware, each.nodes, each.between_racks): each
        for each in sorted(check.medians, key=lambda e: e.message_bytes)
    }
    rows = []
    for (test, _, nodes, far), each in sorted(largest.items()):
        unit = {"matmul": "TFLOPS", "rail": "Gb/s"}.get(
            test, "steps/s" if test.startswith("training") else "GB/s"
        )
        size = f", {units.size(each.message_bytes)}" * bool(each.message_bytes)
        rows.append(
            (
                f"  {test}, {counted(nodes, 'node')}{' across racks' * far}{size}",
                f"{digits(each.value)} {unit}",
            )
        )
    yield from [f"{check.name}: usual figures", *table(rows)] * bool(rows)
    for group in (group for group in check.groups[:_SHOWN] if group.step_s):
        mfu = f", MFU {group.mfu:.1%}" if group.mfu else ""
        figures = f"{digits(group.step_s)} s a step, {digits(group.tflops)} TFLOPS{mfu}"
        yield f"  {group.id}, {group.test}: {figures}"
