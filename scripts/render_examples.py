"""Renews the output that the manual quotes from the demo: `make examples`, or give it some pages.

A page names its demo in one line that starts with `railwatch demo --headless --dir ~/railwatch-demo`. In each
block that is marked `console demo`, this runs every `$ ` line against that demo and rewrites the rest. It
keeps only stdout, since stderr has progress lines that differ with the machine's speed.
"""

import getpass
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
DEMO = re.compile(r"^railwatch demo --headless --dir ~/railwatch-demo (?:.*\\\n)*.*", re.MULTILINE)
BLOCK = re.compile(r"(?<=^```console demo\n).*?(?=^```$)", re.MULTILINE | re.DOTALL)


def rewrite(block: str, run: Callable[[str], str]) -> str:
    commands = re.findall(r"^\$ (.*)", block, re.MULTILINE)
    return "".join(f"$ {command}\n{run(command)}" for command in commands)


def render(text: str, home: str) -> str:
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
        "HOME": home,
        "LANG": "C.UTF-8",
        "TZ": "UTC",
    }

    def run(command: str) -> str:
        done = subprocess.run(
            command,
            shell=True,
            cwd=home,
            env=environment | {"RAILWATCH_CONFIG": f"{home}/railwatch-demo/railwatch.toml"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        # Status 1 reports a fault, which is what the examples show.
        if done.returncode not in (0, 1) or not done.stdout:
            sys.exit(f"`{command}` exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        operator = f"{getpass.getuser()}@{socket.gethostname().partition('.')[0]}"
        output = done.stdout.replace(home, "~").replace(operator, "admin@head1")
        return "".join(f"{line.rstrip()}\n" for line in output.rstrip().splitlines())

    (start,) = DEMO.findall(text)
    with subprocess.Popen(f"exec {start}", shell=True, env=environment, stdout=subprocess.PIPE) as demo:
        try:
            if not demo.stdout or demo.stdout.readline() != b"ready\n":
                sys.exit(f"`{start}` did not start")
            return BLOCK.sub(lambda block: rewrite(block[0], run), text)
        finally:
            demo.terminate()


def main() -> None:
    for page in [Path(name) for name in sys.argv[1:]] or sorted(DOCS.rglob("*.md")):
        text = page.read_text()
        if BLOCK.search(text):
            print(f"Rendering {page.name}", flush=True)
            with tempfile.TemporaryDirectory() as home:
                page.write_text(render(text, home))


if __name__ == "__main__":
    main()
