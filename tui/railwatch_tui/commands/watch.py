"""railwatch, with no command."""

import asyncio
import sys

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError


def require_terminal(instead: str) -> None:
    # Textual draws on stderr.
    if not all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        raise RailwatchError(f"the live view needs a terminal; without one, use {instead}")


async def show(config: Config) -> int:
    from railwatch_tui.app import RailwatchApp

    app = RailwatchApp(config, Viewer(config))
    await app.run_async()
    return 2 if app.return_code else 0


def run(config: Config) -> int:
    # A bad file is the first thing to say, terminal or not.
    Viewer(config)
    require_terminal("`railwatch status`")
    return asyncio.run(show(config))
