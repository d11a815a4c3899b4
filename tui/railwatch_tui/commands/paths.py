"""railwatch traffic paths"""

import asyncio

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.fleet.pings import PathState
from railwatch_tui.commands import output
from railwatch_tui.text import traffic
from railwatch_tui.text.table import table

_SHOWN, _OK_SHOWN = 40, 8


def run(config: Config, as_json: bool) -> int:
    snapshot = asyncio.run(Viewer(config).look())
    paths = snapshot.paths
    if as_json:
        output.print_json(
            {
                "on": paths.on,
                "simulated": snapshot.simulated,
                "paths": [path._asdict() for path in paths.paths],
                "suspects": [{"node": node, "port": port} for node, port in paths.suspects],
                "troubles": paths.troubles,
                "not_probed": ["tpu-interconnect"] * paths.has_tpus,
            }
        )
    else:
        shown = [path for path in paths.paths if path.state is not PathState.OK][:_SHOWN] or paths.paths[
            :_OK_SHOWN
        ]
        rows = [(path.state, *traffic.path_words(path)) for path in shown]
        output.say(*[output.SIMULATED] * snapshot.simulated, *table(rows))
        output.say(
            *[f"and {len(paths.paths) - len(shown):,} more, none worse"] * (len(paths.paths) > len(shown))
        )
        output.say(f"Background pings: {traffic.paths_summary(paths)}", *traffic.paths_remarks(paths))
    states = {path.state for path in paths.paths}
    return 1 if states & {PathState.LOSSY, PathState.SLOW} else 0 if states == {PathState.OK} else 2
