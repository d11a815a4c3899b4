"""What the commands that lead a run share: signals, saving, and the exit status."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

from railwatch.errors import RailwatchError
from railwatch.leader import saved_runs
from railwatch.leader.run import Run
from railwatch.runtime.daemon import on_stop_signals
from railwatch.runtime.tasks import first_of
from railwatch.util.text import clean
from railwatch.wire.runs import RunReport
from railwatch_tui.commands import output

_Report = TypeVar("_Report", bound=RunReport)
# In a log, a line for every second would drown the results.
_LOGGED_EVERY_S = 10
_CLEAR_LINE = "\r\x1b[K"


async def with_progress(leading: Awaitable[None], line: Callable[[], str]) -> None:
    """Awaits the run, and shows its progress on stderr. On a terminal, each line replaces the last."""
    on_terminal = sys.stderr.isatty()

    async def show() -> None:
        while True:
            await asyncio.sleep(1 if on_terminal else _LOGGED_EVERY_S)
            text = f"{_CLEAR_LINE}{clean(line(), 79)}" if on_terminal else f"{clean(line())}\n"
            print(text, end="", file=sys.stderr, flush=True)

    try:
        await first_of(leading, show())
    finally:
        if on_terminal:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def save(report: RunReport) -> str:
    """Says where it is, or why it is not saved. That does not change the run's exit status."""
    try:
        return f"Saved as {saved_runs.save(report)}"
    except RailwatchError as cause:
        return f"railwatch: {cause}"


async def conclude(
    run: Run,
    leading: Awaitable[None],
    report_of: Callable[[str | None], _Report],
    as_json: bool,
    show: Callable[[_Report], None] = lambda _: None,
) -> int:
    """What was measured is shown and saved even if the run breaks off."""
    on_stop_signals(lambda: run.break_off(RailwatchError("interrupted")))
    error = None
    try:
        await leading
    except RailwatchError as cause:
        error = cause
    report = report_of(str(error) if error else None)
    saved = save(report) if run.begun else ""
    show(report)
    if as_json:
        output.print_json(report)
    if saved:
        print(saved, file=sys.stderr)
    # A failure that was found matters more than why the run broke off.
    if error and report.exit_status != 1:
        raise error
    return report.exit_status
