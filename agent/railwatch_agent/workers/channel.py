"""A worker's end of the line to its agent.

Requests and replies are JSON lines on stdin and stdout. A request is {"operation", "arguments"};
a reply is {"result"}, {"failed"} or {"unavailable"}. An empty line renews the lease.

A worker cannot outlive its run (promise 6). The kernel kills it if its agent dies, and SIGALRM
does if renewals stop, even inside a library call that never returns.
"""

from __future__ import annotations

import ctypes
import json
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, BinaryIO

_PR_SET_PDEATHSIG = 1
# The lease, and a little, so that the agent normally acts first.
_ALARM_S = 12


class Unavailable(Exception):
    """The task cannot be tried here, which says nothing about the hardware."""


def detach() -> BinaryIO:
    """Die with the parent, and keep stdout for replies: vendor libraries print to it."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return replies


def serve(make_task: Callable[[], Any]) -> None:
    """`make_task` imports its library, and returns an object with prepare, connect and start."""
    replies = detach()
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    task = None
    while True:
        request = requests.get()
        try:
            if task is None:
                task = make_task()
                # Not before: loading a large library can keep the listener from running, and loads nothing.
                _armed.set()
                signal.alarm(_ALARM_S)
            reply = {"result": getattr(task, request["operation"])(request["arguments"])}
        except (Unavailable, ImportError) as error:
            reply = {"unavailable": str(error)}
        except Exception as error:
            reply = {"failed": str(error).strip().partition("\n")[0] or repr(error)}
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


_armed = threading.Event()


def _listen(requests: queue.SimpleQueue[dict[str, Any]]) -> None:
    for line in sys.stdin:
        if line.strip():
            requests.put(json.loads(line))
        elif _armed.is_set():
            signal.alarm(_ALARM_S)
    os._exit(0)
