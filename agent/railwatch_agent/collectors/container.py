"""Whether the agent watches its host from inside a container."""

import os
from pathlib import Path


def is_host_of_container(root: Path) -> bool:
    """Whether `root` is the root of the host's first process, and not this process's own."""
    try:
        return os.path.samefile(root, root / "proc/1/root") and not os.path.samefile(root, "/")
    except OSError:
        return False
