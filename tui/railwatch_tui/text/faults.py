"""Faults and health in words. The live view and the commands share them, so that they cannot disagree."""

import functools
from collections.abc import Sequence

from railwatch.faults.model import Action, Fault, Health, Notice, Severity
from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.node import DeviceSummary, Node
from railwatch.fleet.problems import Problem
from railwatch.fleet.problems import next_step as next_step
from railwatch.fleet.snapshot import Snapshot
from railwatch.readings import Kind
from railwatch.topology.fabric import guid_text
from railwatch.util import hostlist, units
from railwatch.util.names import FLEET, place_name
from railwatch.util.text import counted
from railwatch_tui.text.schedulers import terms_of

_JOBS_NAMED = 4
_JOBS_LISTED = 8
_AFTER_DRAINING = {
    Action.RESTART_JOB: "restart the job",
    Action.RESET_DEVICE: "reset the device",
    Action.REBOOT: "reboot",
    Action.REPAIR: "repair",
}


def advice(node: Node) -> str:
    """What to do with the node, in a few words; empty if nothing."""
    if draining := [fault for fault in node.faults if fault.drains]:
        then = _AFTER_DRAINING.get(draining[0].action)
        if node.has_pods_to_end:
            return f"end its pods, then {then}" if then else "end its pods"
        if node.annotations.stays_out:
            return f"out of service: {then}" if then else "out of service"
        return f"drain, then {then}" if then else "drain"
    if node.annotations.out:
        return "out of service"
    if node.annotations.switch_of:
        return "do not drain: check the switch"
    if causes := node.annotations.shared_causes:
        return f"do not drain: shared cause ({causes[0]})"
    if any(fault.hold for fault in node.faults):
        return "keep running while a fault is held"
    if node.health is not Health.DEGRADED:
        return ""
    # Such as a hung mount: jobs suffer already, but the cause may not be this node.
    if any(fault.severity is Severity.CRITICAL for fault in node.own_faults):
        return "do not drain yet: investigate now"
    return "keep running; investigate soon"


def tally(counts: dict[Health, int]) -> list[tuple[Health, str]]:
    order = (Health.HEALTHY, Health.DEGRADED, Health.UNHEALTHY, Health.UNKNOWN)
    return [(health, f"{counts.get(health, 0):,} {health}") for health in order]


def occurrences(fault: Fault, now_unix_s: float) -> str:
    first = units.ago(now_unix_s - fault.first_seen_unix_s)
    if fault.count <= 1:
        return f"first seen {first}"
    return f"{how_often(fault)}, first {first}, last {units.ago(now_unix_s - fault.last_seen_unix_s)}"


def how_often(fault: Fault) -> str:
    times = "seen once" if fault.count == 1 else f"seen {fault.count:,} times"
    return f"{times} in {fault.incidents:,} bursts" if fault.incidents > 1 else times


def codes(fault: Fault) -> str:
    text = fault.code
    if fault.vendor_level:
        text += f" ({fault.vendor_level})"
    if fault.related:
        text += f" with {', '.join(fault.related)}"
    return f"{text}, id {fault.id}"


def hold_and_ack(fault: Fault, now_unix_s: float) -> list[tuple[str, str]]:
    """Its hold and its ack, each as a title and a line."""
    lines = []
    if fault.hold:
        lines.append(("held", f"{units.left(fault.hold.until_unix_s - now_unix_s)}: {fault.hold.reason}"))
    if fault.ack:
        lines.append(("acked", _notice(fault.ack, now_unix_s)))
    return lines


def effects(fault: Fault, snapshot: Snapshot, problem: Problem | None = None) -> list[tuple[str, str]]:
    """The capacity, nodes and jobs that it affects, and its drain, each as a title and a line.

    `problem` is the one that it is the cause of, if any.
    """
    node = snapshot.node(fault.node)
    impact = (problem.extent if problem else "", snapshot.impact_of(fault))
    nodes = affects(fault, snapshot)
    if problem and problem.symptoms and not nodes:
        nodes = f"{counted(len(problem.nodes), 'node')}: {brief(problem.nodes)}"
    drain = (node.annotations.drain or node.annotations.out) if fault.drains else ""
    lines = (
        ("impact", "; ".join(filter(None, impact))),
        ("affects", nodes),
        ("jobs", job_list(problem.jobs if problem else snapshot.jobs_affected_by(fault))),
        (terms_of(snapshot.scheduler).label.lower(), drain),
    )
    return [(title, text) for title, text in lines if text]


def job_list(jobs: Sequence[ScheduledJob]) -> str:
    """With their names and users, if they are few."""
    if len(jobs) <= _JOBS_NAMED:
        return ", ".join(map(str, jobs))
    listed = ", ".join(job.shown_id for job in jobs[:_JOBS_LISTED])
    return f"{listed} and {len(jobs) - _JOBS_LISTED:,} more" if len(jobs) > _JOBS_LISTED else listed


def affects(fault: Fault, snapshot: Snapshot) -> str:
    """The nodes behind a switch or a link; empty for any other fault."""
    nodes, rail = snapshot.affected_by(fault)
    if not nodes:
        return ""
    listed = f"{counted(len(nodes), 'node')}: {brief(nodes)}"
    return f"rail {rail} of {listed}" if rail else listed


@functools.lru_cache(maxsize=64)
def brief(nodes: frozenset[str], most_characters: int = 60) -> str:
    """Cached, since a spine has thousands of nodes and the live view asks for each frame."""
    return hostlist.brief(nodes, most_characters)


def shared_fault(fault: Fault, snapshot: Snapshot) -> str:
    """In a line, a fault of a switch, a link or the fleet."""
    if nodes := affects(fault, snapshot):
        return f"{fault.summary}; affects {nodes}"
    return fault.summary


def monitor_caveats(snapshot: Snapshot) -> list[str]:
    lines = [f"The monitor has a problem: {notice}" for notice in snapshot.monitor_notices]
    if snapshot.monitor_silent:
        lines.insert(0, "The monitor is not reporting, so no one is paged for a fault or a lost node.")
    if snapshot.monitor_silent and snapshot.scheduler:
        lines.append(
            f"Without the monitor, nodes that are drained or down in {snapshot.scheduler} count as available."
        )
    return lines


def cable(fault: Fault) -> str:
    """Both ends, if the far one is known."""
    ends = fault.cabling
    if not ends or not ends.switch:
        return ""
    if ends.switch_port_name:
        return f"{ends.port.adapter} to {ends.switch} port {ends.switch_port_name}"
    near = f"{ends.port.adapter} port {ends.port.number} (GUID {guid_text(ends.port.guid)})"
    return f"{near} to {ends.switch} port {ends.switch_port} (GUID {guid_text(ends.switch_guid)})"


def maintenance(node: Node, now_unix_s: float) -> str:
    notice = node.maintenance
    if notice and notice.until_unix_s > now_unix_s:
        return f"in maintenance, set {_notice(notice, now_unix_s)}"
    return ""


def _notice(notice: Notice, now_unix_s: float) -> str:
    text = f"by {notice.by}, {units.left(notice.until_unix_s - now_unix_s)}"
    return f"{text}: {notice.note}" if notice.note else text


def cleared(fault: Fault, forgotten: bool = False) -> str:
    then = (
        "The agent has forgotten the device's earlier state. "
        "It can still raise the fault from the config, or by comparison with the node's other hardware."
        if forgotten
        else "If the cause remains, the fault will be raised again."
    )
    return f"Cleared {fault.code} on {place(fault)}. {then}"


def acked(fault: Fault, duration_s: float) -> str:
    still = " The fault is still active, so keep jobs off the node." if fault.drains else ""
    return f"Silenced {fault.code} on {place(fault)} for {units.duration(duration_s)}.{still}"


def place(fault: Fault) -> str:
    where = place_name("" if fault.node == FLEET else fault.node, fault.device)
    return f"{where} ({fault.pci})" if fault.pci and fault.pci != fault.device else where


def device_state(device: DeviceSummary) -> str:
    """A device's main readings, or why it has none."""
    parts = [device.note]
    if device.kind in (Kind.RDMA, Kind.ETHERNET):
        if device.rate_gbit_per_s is not None:
            parts.append(f"{device.rate_gbit_per_s:g} Gb/s")
        if device.tx_bytes_per_s is not None or device.rx_bytes_per_s is not None:
            sent = units.bit_rate(device.tx_bytes_per_s)
            received = units.bit_rate(device.rx_bytes_per_s)
            parts.append(f"tx {sent:<9}  rx {received:<9}")
        if device.recent_errors:
            parts.append(f"{device.recent_errors:,.0f} errors in 5 min")
    else:
        if device.utilisation_percent is not None:
            parts.append(f"{device.utilisation_percent:3.0f}% busy")
        if device.temperature_c is not None:
            parts.append(f"{device.temperature_c:.0f} °C")
    return "  ".join(filter(None, parts)).rstrip()
