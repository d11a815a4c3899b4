"""What the commands that lead a run share: signals, saving, and the exit status."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from railwatch.errors import RailwatchError
from railwatch.leader import probes
from railwatch.leader.run import Run
from railwatch_tui.commands import output

Report = dict[str, Any]


async def conclude(
    run: Run,
    leading: Awaitable[None],
    report_of: Callable[[str | None], Report],
    as_json: bool,
    show: Callable[[Report], None] = lambda _: None,
) -> int:
    """What was measured is shown and saved even if the run breaks off."""
    # SIGTERM is as `timeout` and Slurm send it.
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, run.break_off, RailwatchError("interrupted"))
    error = None
    try:
        await leading
    except RailwatchError as cause:
        error = cause
    report = report_of(str(error) if error else None)
    if run.tallies:
        try:
            saved = f"Saved as {probes.save(report)}"
        except RailwatchError as cause:
            saved = f"railwatch: {cause}"
    show(report)
    if as_json:
        output.print_json(report)
    if run.tallies:
        print(saved, file=sys.stderr)
    if error and not report.get("failed"):
        raise error
    return 0 if report["passed"] else 1
