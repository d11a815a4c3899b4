"""railwatch-stacks: reads the Python stacks of some processes with py-spy, and ends.

Reading another process's memory takes CAP_SYS_PTRACE, which the agent must not have. So systemd starts this
program for each connection to railwatch-stacks.socket. It reads a line of process ids, and writes JSON.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from railwatch.util.text import clean
from railwatch.wire.stacks import MAX_PROCESSES, Frame, ProcessStack

_MAX_FRAMES = 100
_MAX_REQUEST_BYTES = 4096
_TIMEOUT_S = 10
_AT_ONCE = 8


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int
    short_filename: str | None = None


class _Thread(msgspec.Struct):
    frames: list[_Frame]
    thread_name: str | None = None


def stack_of(pid: int) -> ProcessStack:
    try:
        threads = msgspec.json.decode(_py_spy(pid), type=list[_Thread])
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip().partition("\n")[0]
        return ProcessStack(pid, error=clean(f"py-spy: {cause}", 200))
    except subprocess.TimeoutExpired:
        return ProcessStack(pid, error=f"py-spy did not answer in {_TIMEOUT_S} s")
    except msgspec.DecodeError:
        return ProcessStack(pid, error="py-spy printed JSON of an unknown shape")
    except OSError as error:
        return ProcessStack(pid, error=clean(f"{error.filename}: {error.strerror}"))
    # Python lists its threads from the newest, and names them only once `threading` is imported.
    main = next(
        (each for each in threads if each.thread_name == "MainThread"), threads[-1] if threads else None
    )
    frames = [
        Frame(clean(each.name, 100), clean(each.short_filename or each.filename, 200), each.line)
        for each in (main.frames[:_MAX_FRAMES] if main else ())
    ]
    return ProcessStack(pid, frames, "" if frames else "the process is running no Python code")


def _py_spy(pid: int) -> bytes:
    """It runs as the process's owner, since it opens that user's files, which root may not even read."""
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    ids = {
        name: [*map(int, words.split())] for name, words in re.findall(r"(?m)^(Uid|Gid|Groups):(.*)", status)
    }
    program = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.defpath}")
    if not program:
        raise OSError(0, "not installed beside Railwatch, or in /usr/bin", "py-spy")
    is_root = os.geteuid() == 0
    # With --nonblocking it never pauses the process. Without --locals it prints no values.
    return subprocess.run(
        [program, "dump", "--json", "--nonblocking", "--pid", str(pid)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
        timeout=_TIMEOUT_S,
        env={},
        user=ids["Uid"][0] if is_root else None,
        group=ids["Gid"][0] if is_root else None,
        extra_groups=ids["Groups"] if is_root else None,
    ).stdout


def main() -> None:
    if sys.argv[1:] or sys.stdin.isatty():
        raise SystemExit("railwatch-stacks is started by railwatch-stacks.socket: use `railwatch job stacks`")
    words = sys.stdin.buffer.readline(_MAX_REQUEST_BYTES).split()
    pids = [int(word) for word in words if word.isdigit()][:MAX_PROCESSES]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        sys.stdout.buffer.write(msgspec.json.encode(list(pool.map(stack_of, pids))))
