"""Takes the README's picture: the real TUI, on a demo fleet."""

import asyncio
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from railwatch import config
from railwatch.bus.viewer import Viewer
from railwatch_tui.app import RailwatchApp

FAULTS = (
    "xid79:node43/gpu5",
    "port-down:node70/nic2",
    "single-bit:node9/gpu1",
    "lost:node88",
    "stall:node21/gpu0",
)


async def photograph(config_path: Path) -> str:
    settings = config.load(config_path)
    app = RailwatchApp(settings, Viewer(settings))
    async with app.run_test(size=(100, 24)) as pilot:
        await pilot.pause(8)
        return app.export_screenshot(title="railwatch demo")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "railwatch_tui",
            "demo",
            "--nodes=128",
            "--headless",
            f"--dir={folder}",
        ]
        with subprocess.Popen(
            [*command, *(f"--fault={fault}" for fault in FAULTS)], stdout=subprocess.PIPE
        ) as demo:
            try:
                assert demo.stdout and demo.stdout.readline() == b"ready\n"
                picture = asyncio.run(photograph(Path(folder, "railwatch.toml")))
            finally:
                demo.terminate()
    # Without its web fonts, the picture fetches nothing.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    Path(sys.argv[1]).write_text(picture.replace("<svg ", '<svg xml:space="preserve" ', 1))


if __name__ == "__main__":
    main()
