"""Real workers. The program, its interpreter and its environment all come from this node (promise 7)."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from railwatch.config import AgentConfig
from railwatch.errors import RailwatchError
from railwatch.text import clean
from railwatch.v1 import probe_pb2 as pb
from railwatch_agent.hardware import TaskFailed

_WORKERS = Path(__file__).parent.parent / "workers"
_HAS_MODULE = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"


class ProcessLauncher:
    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
        self._environment |= config.worker_env
        self._found: dict[str, str] = {}

    async def launch(self, probe: pb.Probe.ValueType) -> "ProcessWorker":
        if probe == pb.PROBE_ALL_REDUCE:
            program, library, key, configured = (
                "collective.py",
                "torch",
                "torch_python",
                self._config.torch_python,
            )
        else:
            program, library, key, configured = (
                "verbs.py",
                "pyverbs",
                "verbs_python",
                self._config.verbs_python,
            )
        python = configured or await self._find(library)
        if python is None:
            raise RailwatchError(f"no Python here has {library}: install it, or set agent.{key}")
        try:
            return ProcessWorker(await self._spawn(python, _WORKERS / program))
        except OSError as error:
            raise RailwatchError(f"agent.{key}: cannot run {python}: {error.strerror}") from None

    async def _find(self, library: str) -> str | None:
        if library not in self._found:
            for python in dict.fromkeys((sys.executable, shutil.which("python3"), "/usr/bin/python3")):
                if python and os.access(python, os.X_OK):
                    process = await self._spawn(python, "-c", _HAS_MODULE, library)
                    await process.communicate()
                    if process.returncode == 0:
                        self._found[library] = python
                        break
        return self._found.get(library)

    async def _spawn(self, *command: str | Path) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=self._environment,
            cwd="/",
            limit=4 << 20,
            start_new_session=True,
        )


class ProcessWorker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.pid = process.pid
        self._process, self._requests, self._replies = process, process.stdin, process.stdout
        self._answered = False

    async def call(self, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
        self._requests.write(json.dumps({"operation": operation, "arguments": arguments}).encode() + b"\n")
        line = await self._replies.readline()
        # An interpreter's start-up scripts may print before the worker has taken stdout over.
        while line and not line.startswith(b'{"'):
            line = await self._replies.readline()
        if not line.endswith(b"\n"):
            status = await self._process.wait()
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            error = TaskFailed if self._answered else RailwatchError
            raise error(f"the worker died ({how}): see the agent's log")
        self._answered = True
        reply = json.loads(line)
        if "unavailable" in reply:
            raise RailwatchError(clean(reply["unavailable"]))
        if "failed" in reply:
            raise TaskFailed(clean(reply["failed"]))
        return dict(reply["result"])

    def renew(self) -> None:
        if not self._requests.is_closing():
            self._requests.write(b"\n")

    async def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._requests.close()
        # A worker that is stuck in a driver cannot be waited for.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                await self._process.wait()
