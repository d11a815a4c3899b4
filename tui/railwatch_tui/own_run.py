"""A traffic run that the live view leads."""

import os
import shlex
from pathlib import Path

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import probes, traffic
from railwatch.text import quoted
from railwatch.topology import hostlist
from railwatch.traffic import presets, script
from railwatch_tui import traffic_text, units


async def plan(config: Config, request: str) -> traffic.TrafficRun:
    """From "PATTERN HOSTLIST [TIME] [rail=N]", or a file's name in place of the pattern."""
    try:
        what, *rest = shlex.split(request)
    except ValueError:
        raise RailwatchError(f"{quoted(request)}: a quote is not closed") from None
    rails = [word.removeprefix("rail=") for word in rest if word.startswith("rail=")]
    rest = [word for word in rest if not word.startswith("rail=")]
    is_file = what not in presets.PATTERNS
    path = Path(os.path.expanduser(what))
    if len(rest) > 2 - is_file or (is_file and not os.path.isfile(path)):
        raise RailwatchError(
            f"Write one of {', '.join(presets.PATTERNS)} or a file, then nodes, a time and rail=N."
        )
    nodes = hostlist.expand(rest[0]) if rest else []
    if is_file:
        loaded = script.load(path)
    else:
        options = (
            presets.Options(what, units.parse_duration_s(rest[1])) if rest[1:] else presets.Options(what)
        )
        loaded = presets.script(options, len(nodes))
    return await traffic.plan(
        config, loaded, nodes, traffic.Setting(units.parse_rails(rails[-1] if rails else None))
    )


class OwnRun:
    def __init__(self, run: traffic.TrafficRun) -> None:
        self.run = run
        # Empty until it has ended.
        self.outcome: list[str] = []

    async def lead(self, config: Config) -> None:
        """What was measured is saved even if the view is closed."""
        error: str | None = "interrupted"
        try:
            await probes.lead(config, self.run, lambda _: None)
            error = None
        except RailwatchError as cause:
            error = str(cause)
        finally:
            report = self.run.report(error)
            lines = list(traffic_text.results(report))
            # The verdict first, since the screen has little room.
            start = next((index for index, line in enumerate(lines) if line.startswith("Total")), len(lines))
            failure = lines[-1:] if report["error"] else []
            rest = [line for line in (*lines[start:], "", *lines[:start]) if line not in failure]
            self.outcome = [*failure, *rest]
            try:
                self.outcome += [f"Saved as {probes.save(report)}"] if self.run.tallies else []
            except RailwatchError as cause:
                self.outcome.append(str(cause))

    def stop(self) -> None:
        self.run.break_off(RailwatchError("stopped"))
