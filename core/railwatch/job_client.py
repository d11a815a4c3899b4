"""Lets a job tell its node's Railwatch agent that it can survive a fault.

    job = Job(os.environ["SLURM_JOB_ID"])
    job.register(devices=[local_rank])
    ...
    with job.recovering():
        redo_the_step()

This file needs only the standard library of Python 3.9, so it can be copied beside a job's code.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

SOCKET = "/run/railwatch/jobs.sock"


class JobError(Exception):
    """The agent refused the request, or could not be reached."""


class Job:
    """Each call returns the agent's answer: the job's `devices`, and the `faults` on them."""

    def __init__(self, job_id: str | int, socket_path: str | None = None, timeout_s: float = 5.0) -> None:
        self._id = str(job_id)
        self._path = os.path.abspath(socket_path or os.environ.get("RAILWATCH_JOB_SOCKET") or SOCKET)
        self._timeout_s = timeout_s

    def register(
        self,
        devices: Iterable[str | int] | Mapping[Any, list[int]] = (),
        tolerant: bool = True,
        uid: int | None = None,
    ) -> dict[str, Any]:
        """By default, registers the devices that the user is using. A mapping also gives their ranks."""
        ranks = devices if isinstance(devices, Mapping) else {device: [] for device in devices}
        named = {str(device): list(own) for device, own in ranks.items()}
        return self._call("register", claims=named, tolerant=tolerant, uid=uid)

    def report(self, devices: Iterable[str | int] = (), ranks: Iterable[int] = ()) -> dict[str, Any]:
        """Report that the job hit a fault, on these devices or on any of its own, and is recovering."""
        return self._call("report", devices=list(map(str, devices)), ranks=list(ranks))

    def done(self, devices: Iterable[str | int] = (), ranks: Iterable[int] = ()) -> dict[str, Any]:
        """Report that the job has recovered."""
        return self._call("done", devices=list(map(str, devices)), ranks=list(ranks))

    def end(self) -> dict[str, Any]:
        """End the registration."""
        return self._call("end")

    @contextlib.contextmanager
    def recovering(self, devices: Iterable[str | int] = ()) -> Iterator[None]:
        """Calls `report` now, and `done` if the block succeeds."""
        listed = list(devices)
        self.report(listed)
        yield
        self.done(listed)

    def _call(self, operation: str, **fields: object) -> dict[str, Any]:
        request = json.dumps({"operation": operation, "job": self._id, **fields})
        try:
            with contextlib.ExitStack() as stack:
                # By way of its folder's descriptor, since a socket's path has only 107 bytes.
                folder = os.open(os.path.dirname(self._path), os.O_PATH)
                stack.callback(os.close, folder)
                connection = stack.enter_context(socket.socket(socket.AF_UNIX))
                connection.settimeout(self._timeout_s)
                connection.connect(f"/proc/self/fd/{folder}/{os.path.basename(self._path)}")
                connection.sendall(request.encode() + b"\n")
                answer: dict[str, Any] = json.loads(stack.enter_context(connection.makefile("rb")).readline())
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "no answer"
            raise JobError(f"{self._path}: cannot reach the node's agent: {cause}") from None
        if "error" in answer:
            raise JobError(answer["error"])
        return answer
