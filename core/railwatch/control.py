"""What an agent's gRPC server and a leader agree on, besides the protos."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

LEASE_S = 10.0
SOCKET_NAME = "control.sock"


@contextlib.contextmanager
def socket_target(path: Path) -> Iterator[str]:
    """A gRPC target for a Unix socket, by way of its folder's descriptor: a socket's path has 107 bytes."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"unix:/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)
