"""railwatch check"""

import asyncio
import os
import random
import sys
from pathlib import Path
from typing import Any, NamedTuple

from railwatch.checks import baseline, plan, plan_file
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import checks, orders
from railwatch.leader.checks import CheckRun, Options
from railwatch.leader.forecast import forecast
from railwatch.names import require_name
from railwatch.text import clean, counted, quoted
from railwatch.topology import hostlist
from railwatch.traffic import limits
from railwatch_tui import check_text, units
from railwatch_tui.commands import detached, leading, output


class Manner(NamedTuple):
    yes: bool
    dry_run: bool
    as_json: bool
    detach: bool = False


def plan_named(name: str, duration: str | None) -> plan.Plan:
    if name == "burn-in":
        return plan.burn_in(units.parse_duration_s(duration) if duration else plan.BURN_IN_S)
    if duration:
        raise RailwatchError("a duration is only for burn-in")
    if name != "quick" and not os.path.exists(path := os.path.expanduser(name)):
        raise RailwatchError(f"{quoted(name)} is neither a file nor one of {', '.join(plan.BUILT_IN)}")
    return plan.quick() if name == "quick" else plan_file.load(Path(path))


def link_plan(port: str, duration: str) -> plan.Plan:
    node, _, label = port.partition("/")
    if not label:
        raise RailwatchError(f"{quoted(port)}: write the node and its port, such as node7/mlx5_3")
    if (duration_s := units.parse_duration_s(duration)) > limits.MAX_DURATION_S:
        raise RailwatchError("--duration must be a day at most")
    return plan.link(require_name(node, "node"), clean(label, 64), duration_s)


def options_of(nodes: str | None, force: bool, seed: int | None, baseline_path: Path | None) -> Options:
    named = hostlist.nodes(nodes or "")
    if nodes is not None and not named:
        raise RailwatchError("the hostlist is empty")
    return Options(named, force, random.randrange(10_000) if seed is None else seed, baseline_path)


def run(config: Config, wanted: plan.Plan, options: Options, manner: Manner) -> int:
    if not (manner.yes or manner.dry_run or sys.stdin.isatty()):
        raise RailwatchError(
            "this loads nodes, so it asks first: give --yes, or --dry-run to see what it would do"
        )
    record_in = _record_in(wanted, options) if options.recording else None
    order = orders.order_of(wanted, options) if manner.detach else None
    planned = asyncio.run(checks.plan(config, wanted, options))
    ahead = forecast(planned)
    if manner.dry_run:
        if manner.as_json:
            output.print_json(check_text.forecast_json(planned, ahead))
        else:
            if planned.simulated:
                output.say(output.SIMULATED)
            output.say(*check_text.forecast_lines(planned, ahead))
        return 0
    if order:
        require_nodes(planned)
    intent = clean(f"{planned.title}: {check_text.cost(planned, ahead)}")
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


def require_nodes(planned: CheckRun) -> None:
    if not planned.targets:
        why = next((f": {node}: {cause}" for node, cause in planned.absent.items()), "")
        raise RailwatchError(f"there is no node to check{why}")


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
    def show(report: dict[str, Any]) -> None:
        if not as_json:
            output.say(*[output.SIMULATED] * run.simulated, *check_text.results(report))

    work = leading.with_progress(run.lead(config), lambda: check_text.progress(run.message().check))
    return await leading.conclude(run, work, run.report, as_json, show)
