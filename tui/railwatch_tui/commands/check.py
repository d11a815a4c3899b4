"""railwatch check"""

import asyncio
import os
import sys
from pathlib import Path
from typing import NamedTuple

from railwatch.checks import baseline, plan
from railwatch.checks.report import CheckReport
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader.checks import request
from railwatch.leader.checks import run as check_run
from railwatch.leader.checks.estimate import forecast
from railwatch.leader.checks.request import require_nodes
from railwatch.leader.checks.run import CheckRun, Options
from railwatch.util.text import clean, counted
from railwatch_tui.commands import detached, leading, output
from railwatch_tui.text import checks


class Manner(NamedTuple):
    yes: bool
    dry_run: bool
    as_json: bool
    detach: bool = False


def run(config: Config, wanted: plan.Plan, options: Options, manner: Manner) -> int:
    if not (manner.yes or manner.dry_run or sys.stdin.isatty()):
        raise RailwatchError(
            "this loads nodes, so it asks first: give --yes, or --dry-run to see what it would do"
        )
    record_in = _record_in(wanted, options) if options.recording else None
    order = request.request_of(wanted, options) if manner.detach else None
    planned = asyncio.run(check_run.plan(config, wanted, options))
    ahead = forecast(planned)
    if manner.dry_run:
        if manner.as_json:
            output.print_json(ahead)
        else:
            if planned.simulated:
                output.say(output.SIMULATED)
            output.say(*checks.forecast_lines(planned, ahead))
        return 0
    if order:
        require_nodes(planned)
    intent = clean(f"{planned.title}: {checks.cost(planned, ahead)}")
    print(intent, end=". Go ahead? [y/N] " if not manner.yes else "\n", file=sys.stderr, flush=True)
    if not manner.yes and sys.stdin.readline().strip().casefold() not in ("y", "yes"):
        raise RailwatchError("not run")
    if order:
        return detached.start(config, order, planned.simulated, manner.as_json)
    status = asyncio.run(_lead(config, planned, manner.as_json))
    if record_in:
        figures = {key: value for outcome in planned.outcomes for key, value in outcome.usual.items()}
        if any(outcome.error for outcome in planned.outcomes):
            raise RailwatchError("the run was cut short, so no baseline was recorded")
        if not figures:
            raise RailwatchError(
                "nothing was measured that no fault could have slowed, so no baseline was recorded"
            )
        before = baseline.load(record_in) if os.path.exists(record_in) else {}
        baseline.record(record_in, figures)
        if fallen := {key.test for key, value in figures.items() if value < 0.85 * before.get(key, 0)}:
            print(f"Well below what was recorded before: {clean(', '.join(sorted(fallen)))}", file=sys.stderr)
        print(f"Recorded {counted(len(figures), 'figure')} in {record_in}", file=sys.stderr)
    return status


def _record_in(wanted: plan.Plan, options: Options) -> Path:
    named = {check.baseline for check in wanted.checks if check.baseline}
    if len(named) > 1 and not options.baseline:
        raise RailwatchError("the plan has several baseline files: choose one with --output")
    path = options.baseline or next(iter(named), baseline.default_path())
    # Now, and not once the run is over.
    if os.path.exists(path):
        baseline.load(path)
    return path


async def _lead(config: Config, run: CheckRun, as_json: bool) -> int:
    def show(report: CheckReport) -> None:
        if not as_json:
            output.say(*[output.SIMULATED] * run.simulated, *checks.results(report))

    work = leading.with_progress(run.lead(config), lambda: checks.progress(run.message().check))
    return await leading.conclude(run, work, run.report, as_json, show)
