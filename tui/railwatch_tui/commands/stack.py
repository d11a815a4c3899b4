"""The processes behind `up` and `demo`. None outlives the command."""

import asyncio
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from msgspec.structs import replace

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.files.disk import write_private
from railwatch.fleet.snapshot import Snapshot
from railwatch.runtime.daemon import on_stop_signals
from railwatch.runtime.tasks import first_of
from railwatch_tui.commands import watch
from railwatch_tui.setup.toml import config_toml

_PR_SET_PDEATHSIG = 1
_START_S = 90.0
# It marks the file as ours, in folders that released versions made too. So it is never reworded.
_HEADING = "# Written anew by each `railwatch up` or `railwatch demo` in this folder.\n"


class Stack:
    """The child processes, with their config, state and logs in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config_path = folder / "railwatch.toml"
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        if self.config_path.exists() and not self.config_path.read_bytes().startswith(_HEADING.encode()):
            raise RailwatchError(
                f"{self.config_path} would be overwritten, and `up` or `demo` did not write it: "
                "choose another --dir"
            )

    def start_broker(self, config: Config, preferred_port: int = 0) -> None:
        """Start the embedded broker. Its URL is put in the config, from which the broker reads its login.

        Its socket listens before this returns, so that nothing has to wait for it.
        """
        try:
            listener = socket.create_server(("127.0.0.1", preferred_port), backlog=1024)
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        with listener:
            config.broker.url = f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
            self.write_config(config)
            arguments = str(listener.fileno()), str(self.config_path)
            self.start("broker", "railwatch_monitor.embedded_broker", *arguments, keep=listener.fileno())

    def write_config(self, config: Config) -> None:
        write_private(self.config_path, _HEADING + config_toml(config))

    def start_service(
        self, name: str, module: str, *arguments: str, environment: dict[str, str] | None = None
    ) -> None:
        own = f"--config={self.config_path}", f"--state-dir={self.folder / name}"
        self.start(name, module, *own, *arguments, environment=environment)

    def start(
        self,
        name: str,
        module: str,
        *arguments: str,
        keep: int | None = None,
        environment: dict[str, str] | None = None,
    ) -> None:
        """`environment` is added to this process's."""
        prctl = ctypes.CDLL(None).prctl
        with self.log_path(name).open("wb") as log:
            self._children[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                env=os.environ | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=() if keep is None else (keep,),
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )

    def log_path(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    async def serve(self, config: Config, headless: bool, ready: Callable[[Snapshot], bool]) -> int:
        """Show the fleet, or say when it is ready, until the user stops or a child does."""
        status = 0

        async def foreground() -> None:
            nonlocal status
            if not headless:
                status = await watch.show(config)
                return
            await until(config, ready)
            print("ready", flush=True)
            await asyncio.Event().wait()

        await self.unless_stopped(foreground())
        return status

    async def unless_stopped(self, work: Awaitable[None]) -> None:
        await first_of(work, self._first_exit())

    async def _first_exit(self) -> None:
        while True:
            for name, child in self._children.items():
                if child.poll() is not None:
                    last_line = self.log_path(name).read_text(errors="replace").strip().rpartition("\n")[2]
                    # Status 2 comes with a line that was written for the user.
                    if child.returncode == 2:
                        raise RailwatchError(last_line.partition(": ")[2])
                    raise RailwatchError(f"the {name} stopped with status {child.returncode}: {last_line}")
            await asyncio.sleep(0.1)

    def stop(self) -> None:
        """Stop the children in reverse order, so that the broker still carries the others' final messages."""
        for child in reversed(self._children.values()):
            child.terminate()
            try:
                child.wait(10)
            except subprocess.TimeoutExpired:
                child.kill()


async def until(config: Config, ready: Callable[[Snapshot], bool]) -> None:
    # With no list of its own, a viewer has a roster only once the monitor has published one.
    viewer = Viewer(replace(config, topology=None, nodes=""))

    async def poll() -> None:
        while not (viewer.fleet.has_roster and ready(viewer.snapshot())):
            await asyncio.sleep(0.1)

    try:
        async with asyncio.timeout(_START_S):
            await first_of(viewer.follow(), poll())
    except TimeoutError:
        raise RailwatchError(
            f"not ready after {_START_S:.0f} s: {viewer.trouble or 'see the .log files in the --dir folder'}"
        ) from None


@contextlib.asynccontextmanager
async def running(folder: Path) -> AsyncIterator[Stack]:
    """SIGTERM, SIGINT and SIGHUP end the block cleanly, with status 0."""
    stack = Stack(folder)
    task = asyncio.current_task()
    assert task
    on_stop_signals(task.cancel)
    try:
        with contextlib.suppress(asyncio.CancelledError):
            yield stack
    finally:
        stack.stop()
