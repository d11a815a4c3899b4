"""The runs that the live view leads, from a line that the user types."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from railwatch.checks.report import CheckReport
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.files import runs
from railwatch.leader import traffic
from railwatch.leader.checks import run as check_run
from railwatch.leader.checks.estimate import forecast
from railwatch.leader.checks.request import options_of, plan_named, require_nodes
from railwatch.traffic import presets, script
from railwatch.util import hostlist, units
from railwatch.util.text import quoted
from railwatch_tui.text import checks
from railwatch_tui.text import traffic as traffic_text

# The lines, and whether the first of them tells of a failure.
_Ending = tuple[list[str], bool]


class LaunchedRun:
    def __init__(
        self,
        run: traffic.TrafficRun | check_run.CheckRun,
        cost: str,
        ending_of: Callable[[Any], _Ending],
    ) -> None:
        self.run, self.cost, self._ending_of = run, cost, ending_of
        # Empty until it has ended. The verdict comes first.
        self.outcome: list[str] = []
        # Whether that verdict is a failure.
        self.failed = False

    async def lead(self, config: Config) -> None:
        """What was measured is saved even if the view is closed."""
        error: str | None = "interrupted"
        try:
            await self.run.lead(config)
            error = None
        except RailwatchError as cause:
            error = str(cause)
        finally:
            report = self.run.report(error)
            self.outcome, self.failed = self._ending_of(report)
            try:
                self.outcome += [f"Saved as {runs.save(report)}"] if self.run.begun else []
            except RailwatchError as cause:
                self.outcome.append(str(cause))

    def stop(self) -> None:
        self.run.break_off(RailwatchError("stopped"))


async def of_traffic(config: Config, request: str) -> LaunchedRun:
    """From "PATTERN HOSTLIST [TIME] [rail=N]", or a file's name in place of the pattern."""
    what, *rest = _words(request)
    rails = [word.removeprefix("rail=") for word in rest if word.startswith("rail=")]
    rest = [word for word in rest if not word.startswith("rail=")]
    is_file, path = what not in presets.PATTERNS, Path(os.path.expanduser(what))
    if len(rest) > 2 - is_file or (is_file and not os.path.isfile(path)):
        raise RailwatchError(
            f"Write one of {', '.join(presets.PATTERNS)} or a file, then nodes, a time and rail=N."
        )
    nodes = hostlist.expand(rest[0]) if rest else []
    if is_file:
        loaded = script.load(path)
    else:
        options = (
            presets.PresetOptions(what, units.parse_duration_s(rest[1]))
            if rest[1:]
            else presets.PresetOptions(what)
        )
        loaded = presets.script(options, len(nodes))
    run = await traffic.plan(
        config, loaded, nodes, traffic.TrafficSettings(units.parse_rails(rails[-1] if rails else None))
    )
    return LaunchedRun(run, traffic_text.cost(run), _traffic_ending)


def _traffic_ending(report: traffic.TrafficReport) -> _Ending:
    details, summary, error = traffic_text.sections(report)
    return [*error, *summary, "", *details], bool(error and report.failed)


def _check_ending(report: CheckReport) -> _Ending:
    return list(checks.results(report))[::-1], report.failed


async def of_checks(config: Config, request: str) -> LaunchedRun:
    """From "PLAN [HOSTLIST] [TIME]"."""
    name, nodes, duration, *rest = *_words(request), None, None
    if any(rest):
        raise RailwatchError("Write quick, burn-in or a file, then nodes, and for burn-in a time.")
    run = await check_run.plan(config, plan_named(name, duration), options_of(nodes, False, None, None))
    require_nodes(run)
    return LaunchedRun(run, checks.cost(run, forecast(run)), _check_ending)


def _words(request: str) -> list[str]:
    try:
        return shlex.split(request)
    except ValueError:
        raise RailwatchError(f"{quoted(request)}: a quote is not closed") from None
