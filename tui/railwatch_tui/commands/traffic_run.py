"""railwatch traffic run"""

import asyncio
import sys
from typing import Any

from railwatch.config import Config
from railwatch.leader import probes, traffic
from railwatch.leader.traffic import Setting, TrafficRun
from railwatch.tasks import first_of
from railwatch.text import clean
from railwatch.traffic.script import Script
from railwatch_tui import traffic_text
from railwatch_tui.commands import leading, output

# In a log, a line for every second would drown the results.
_LOGGED_EVERY_S = 10


def run(config: Config, script: Script, nodes: list[str], setting: Setting, as_json: bool) -> int:
    return asyncio.run(_run(config, script, nodes, setting, as_json))


async def _run(config: Config, script: Script, nodes: list[str], setting: Setting, as_json: bool) -> int:
    planned = await traffic.plan(config, script, nodes, setting)
    print(clean(f"{planned.title}: {traffic_text.cost(planned)}"), file=sys.stderr)

    def show(report: dict[str, Any]) -> None:
        _progress("")
        if not as_json:
            output.say(*[output.SIMULATED] * planned.simulated, *traffic_text.results(report))

    async def lead() -> None:
        await first_of(probes.lead(config, planned, lambda _: None), _show_progress(planned))

    return await leading.conclude(planned, lead(), planned.report, as_json, show)


async def _show_progress(run: TrafficRun) -> None:
    while True:
        await asyncio.sleep(1 if sys.stderr.isatty() else _LOGGED_EVERY_S)
        _progress(traffic_text.progress(run.message()))


def _progress(line: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{clean(line, 79)}", end="", file=sys.stderr, flush=True)
    elif line:
        print(clean(line), file=sys.stderr, flush=True)
