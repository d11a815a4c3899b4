"""Pins a worker to CPUs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel
else:
    import channel


def pin(spec: dict[str, Any], device: dict[str, str]) -> str:
    """Pins to the task's CPUs, or else near the adapter. Returns a note if optional pinning failed."""
    cpus = sorted({cpu % (os.cpu_count() or 1) for cpu in spec["cpus"]})
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
        elif near := _beside(device["verbs_device"]) & os.sched_getaffinity(0):
            os.sched_setaffinity(0, near)
    except OSError as error:
        note = f"cannot pin a worker to CPU {cpus[0]}: {error.strerror}"
        if spec["must_pin"]:
            raise channel.Unavailable(note) from None
        return note
    return ""


def _beside(adapter: str) -> set[int]:
    try:
        ranges = Path("/sys/class/infiniband", adapter, "device/local_cpulist").read_text().strip().split(",")
        return {
            cpu for each in ranges for cpu in range(int(each.split("-")[0]), int(each.split("-")[-1]) + 1)
        }
    except (OSError, ValueError):
        return set()
