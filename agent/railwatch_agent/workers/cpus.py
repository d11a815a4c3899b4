"""Pins a worker."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel
else:
    import channel


def pin(spec: dict[str, Any]) -> str:
    """Returns a note if it could not be done, and need not be."""
    cpus = sorted({cpu % (os.cpu_count() or 1) for cpu in spec["cpus"]})
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
    except OSError as error:
        note = f"cannot pin a worker to CPU {cpus[0]}: {error.strerror}"
        if spec["must_pin"]:
            raise channel.Unavailable(note) from None
        return note
    return ""
