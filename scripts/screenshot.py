"""Takes the README's pictures: the real TUI, on a demo fleet and on a real pipeline's profile."""

import asyncio
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from railwatch import config
from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.jobs.locate import Hints
from railwatch_tui.app import RailwatchApp
from tests.support import traces

FAULTS = (
    "xid79:node43/gpu5",
    "port-down:node70/nic2",
    "single-bit:node9/gpu1",
    "lost:node88",
    "stall:node21/gpu0",
)


# By picture, the keys that lead to it from the one before.
TOUR = {"topology": "", "faults": "2", "traffic": "3"}


async def photograph(config_path: Path) -> dict[str, str]:
    settings = config.load(config_path)
    pictures = {}
    app = RailwatchApp(settings, Viewer(settings))
    async with app.run_test(size=(100, 24)) as pilot:
        await pilot.pause(8)
        for name, keys in TOUR.items():
            await pilot.press(*keys)
            await pilot.pause(1)
            pictures[name] = app.export_screenshot(title="railwatch demo")
    return pictures


async def photograph_profile(folder: Path) -> str:
    app = RailwatchApp(Config(), Viewer(Config()), (folder, Hints()))
    async with app.run_test(size=(100, 14)) as pilot:
        await pilot.pause(2)
        await pilot.press("tab", "tab")
        await pilot.pause(2)
        return app.export_screenshot(title="railwatch job view")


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
                pictures = asyncio.run(photograph(Path(folder, "railwatch.toml")))
            finally:
                demo.terminate()
        traces.run_pipeline(profile := Path(folder, "pipeline"), 3, "compute")
        pictures["timeline"] = asyncio.run(photograph_profile(profile))
    for name, picture in pictures.items():
        # Without its web fonts, a picture fetches nothing.
        picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)
        Path(sys.argv[1], f"{name}.svg").write_text(picture.replace("<svg ", '<svg xml:space="preserve" ', 1))


if __name__ == "__main__":
    main()
