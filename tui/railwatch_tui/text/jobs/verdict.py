"""A job's verdict, and its ranks' stacks."""

from collections.abc import Sequence

from railwatch.jobs.diagnosis import ranks
from railwatch.jobs.diagnosis.stack_groups import Member, StackGroup
from railwatch.util import hostlist
from railwatch.util.names import place_name
from railwatch.util.text import clean
from railwatch.wire.verdicts import FailureClass, JobVerdict
from railwatch_tui.text.jobs.lines import TonedLine, paragraph

TONES = {
    FailureClass.HARDWARE: "bad",
    FailureClass.NETWORK: "bad",
    FailureClass.UNKNOWN: "unknown",
    FailureClass.NONE: "good",
}
_LABEL_WIDTH = 15
_FRAMES_SHOWN = 12
_MEMBERS_NAMED = 4


def heading(verdict: JobVerdict, width: int) -> list[TonedLine]:
    label = (f"{verdict.failure_class.upper()}  ", TONES.get(verdict.failure_class, "warn"))
    where = f"{verdict.place}: " if verdict.place else ""
    return paragraph(where + verdict.summary, width, "bold", label)


def details(verdict: JobVerdict, width: int, job_id: str = "") -> list[TonedLine]:
    facts = [("first to fail", ranks.named(verdict.ranks))] if verdict.ranks else []
    facts += (("evidence", line) for line in verdict.evidence)
    if verdict.failure_class is not FailureClass.NONE:
        facts.append(("confidence", verdict.confidence))
        facts.append(("user", verdict.next_step))
        facts.append(("operator", verdict.operator_step))
    elif not job_id:
        facts.append(("next", verdict.next_step))
    return [
        line
        for label, text in facts
        for line in paragraph(text, width, label=(f"  {label}".ljust(_LABEL_WIDTH + 2), "dim"))
    ]


def stack_lines(groups: Sequence[StackGroup]) -> list[TonedLine]:
    total = sum(len(group.processes) for group in groups)
    lines = []
    for group in groups:
        count = len(group.processes)
        is_odd = not group.error and 2 * count < total and group is groups[0]
        title = f"{count:,} of {total:,} processes"
        lines.append(
            TonedLine([(title, "warn" if is_odd else "bold"), (f"  {_members(group.processes)}", "")])
        )
        if group.error:
            lines.append(TonedLine([(f"    no stack: {clean(group.error)}", "dim")]))
        for frame in group.frames[:_FRAMES_SHOWN]:
            where = f" ({clean(frame.file, 200)}:{frame.line})"
            lines.append(TonedLine([(f"    {clean(frame.function, 100)}", ""), (where, "dim")]))
        if len(group.frames) > _FRAMES_SHOWN:
            lines.append(
                TonedLine(
                    [(f"    and {len(group.frames) - _FRAMES_SHOWN} outer frames (--json lists all)", "dim")]
                )
            )
        lines.append(TonedLine())
    return lines[:-1]


def _members(members: Sequence[Member]) -> str:
    stuck = [each for each in members if each.state]
    named = members if len(members) <= _MEMBERS_NAMED else stuck[:_MEMBERS_NAMED]
    words = [] if named is members else [f"on {hostlist.brief({each.node for each in members}, 80)}"]
    for each in named:
        state = f" ({each.state})" if each.state else ""
        words.append(clean(f"{place_name(each.node, each.device)} pid {each.pid}{state}", 160))
    return ", ".join(words)
