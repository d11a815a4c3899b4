"""Whether a node may be loaded (promise 6). Unknown means busy."""

from collections.abc import Container

from railwatch.node.view import NodeView
from railwatch.readings import ACCELERATORS, Kind, SourceState

_ACCELERATOR_SOURCES = ("nvidia", "ascend", "tpu")


def job_on(view: NodeView, own_pids: Container[int]) -> str:
    """Names a job, or a process on an accelerator that is not a probe's; empty if none is seen."""
    if view.jobs:
        return f"job {view.jobs[0]} is registered"
    for each in view.devices:
        if each.device.kind is Kind.TPU and each.device.values.get("processes"):
            return f"{each.device.label} is in use"
        for process in each.device.processes:
            if process.pid not in own_pids:
                return f"{each.device.label} is in use by pid {process.pid} ({process.name or 'unnamed'})"
    return ""


def why_busy(view: NodeView, own_pids: Container[int]) -> str:
    """Empty if the node is known to be idle."""
    if view.maintenance:
        return "it is in maintenance"
    for source in view.sources:
        if source.name in _ACCELERATOR_SOURCES and source.state in (SourceState.FAILED, SourceState.STALE):
            return f"cannot tell whether it is idle: {source.name}: {source.detail}"
    for each in view.devices:
        if each.device.kind in ACCELERATORS and "processes" not in each.device.values:
            return f"cannot tell whether {each.device.label} is idle: its processes cannot be read"
    return job_on(view, own_pids)
