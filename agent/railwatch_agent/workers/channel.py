"""A worker's end of the connection to its agent. `channel.py MODULE` serves that module's Task.

Requests and replies are JSON lines on stdin and stdout. A request is {"operation", "arguments"};
a reply is {"result"}, {"failed", "error_source"} or {"unavailable"}, after any number of {"progress"}.
An empty line renews the lease. {"stop"} has no reply of its own: it asks the current operation to return.

A worker never outlives its run. The kernel kills it if its agent dies, and SIGALRM
does if renewals stop, even inside a library call that never returns.
"""

from __future__ import annotations

import ctypes
import errno
import importlib
import json
import os
import queue
import re
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, BinaryIO

_PR_SET_PDEATHSIG = 1
# A little longer than the lease, so that the agent normally acts first.
_ALARM_S = 12
# The worker lacks a permission, or has reached a limit such as that on locked memory.
_SET_UP_ERRORS = (errno.EPERM, errno.EACCES, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# The same as torch and CUDA say it, and NCCL's message for NVLink between nodes that is not set up.
_SET_UP_MESSAGES = re.compile(r"out of memory|can't allocate memory|Check the IMEX", re.IGNORECASE)


class Unavailable(Exception):
    """The task cannot be tried here, which says nothing about the hardware."""


class TransportError(RuntimeError):
    """The worker ran, and its data did not get through."""


class ProgramLost(RuntimeError):
    """A program that the worker runs has been killed, or hangs."""


class Channel:
    """Lets a running operation report progress, and see whether the agent has asked it to stop."""

    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        self._send = send
        self.stopped = False
        # It was stopped because every task had done its work.
        self.complete = False
        self.at_end: Callable[[], None] = lambda: None

    def report(self, progress: dict[str, Any]) -> None:
        self._send({"progress": progress})


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)


def detach() -> BinaryIO:
    """Die with the parent, and keep stdout for replies: vendor libraries print to it."""
    die_with_parent()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return replies


def serve(make_task: Callable[[Channel], Any]) -> None:
    """`make_task` imports its library, and returns an object with prepare, connect and start."""
    replies = detach()

    def send(reply: dict[str, Any]) -> None:
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()

    to_agent = Channel(send)
    task = None
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, to_agent), daemon=True).start()
    while True:
        request = requests.get()
        try:
            if task is None:
                task = make_task(to_agent)
                # Armed only now, because importing a large library can keep the listener from running. The
                # import puts no load on the hardware.
                _armed.set()
                signal.alarm(_ALARM_S)
            reply = {"result": getattr(task, request["operation"])(request["arguments"])}
        except (Unavailable, ImportError) as error:
            reply = {"unavailable": str(error)}
        except Exception as error:
            reply = {"failed": cause(error), "error_source": source_of(error)}
        send(reply)


def cause(error: Exception) -> str:
    return set_up_problem(str(error)) or str(error).strip().partition("\n")[0] or repr(error)


def set_up_problem(text: str) -> str:
    """The line of a library's error which shows that the node's software is the cause. Empty if none does."""
    return next(filter(_SET_UP_MESSAGES.search, text.splitlines()), "").strip()


def source_of(error: Exception) -> str:
    """What the error is evidence of, as the name of an ErrorSource."""
    if isinstance(error, TransportError):
        return "ERROR_SOURCE_TRANSPORT"
    # pyverbs has its errno under another name.
    code = getattr(error, "errno", None) or getattr(error, "error_code", None)
    if isinstance(error, (MemoryError, ProgramLost)) or code in _SET_UP_ERRORS or set_up_problem(str(error)):
        return "ERROR_SOURCE_WORKER"
    return "ERROR_SOURCE_UNSPECIFIED"


_armed = threading.Event()


def _listen(requests: queue.SimpleQueue[dict[str, Any]], to_agent: Channel) -> None:
    for text in sys.stdin:
        if text.strip():
            request = json.loads(text)
            to_agent.complete = request.get("stop", False)
            to_agent.stopped = "stop" in request
            if "operation" in request:
                requests.put(request)
        elif _armed.is_set():
            signal.alarm(_ALARM_S)
    to_agent.at_end()
    os._exit(0)


if __name__ == "__main__":
    # The task imports this file too, and must get the same classes.
    sys.modules["channel"] = sys.modules[__name__]
    serve(lambda to_agent: importlib.import_module(sys.argv[1]).Task(to_agent))
