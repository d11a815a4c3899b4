"""What an agent's gRPC server and a leader agree on, besides the protos."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from railwatch import job_client

LEASE_S = 10.0
# How far ahead a leader sets the start, so that every agent has received it by then.
START_LEAD_S = 0.25
SOCKET_NAME = "control.sock"


def socket_path(state_dir: Path) -> Path:
    return state_dir / "control" / SOCKET_NAME


def job_socket_path(state_dir: Path) -> Path:
    """The system service has its job socket where every user can reach it. Other agents use their folder."""
    if state_dir == Path("/var/lib/railwatch-agent"):
        return Path(job_client.SOCKET)
    return state_dir / "jobs.sock"


@contextlib.contextmanager
def socket_target(path: Path) -> Iterator[str]:
    """A gRPC target for a Unix socket. It uses the folder's descriptor, as a path may have only 107 bytes."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"unix:/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)
