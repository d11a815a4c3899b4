"""Which key comes next in a node's repair: drain, evidence, maintenance, the work, check and return.

Most of that follows from the node's state. The rest is what this view has done, which `Progress` keeps.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from railwatch.checks.report import NodeStatus
from railwatch.errors import RailwatchError
from railwatch.faults.model import Clearing, Health
from railwatch.fleet.node import Node
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import hostlist
from railwatch_tui.text.schedulers import terms_of
from railwatch_tui.views import keys
from railwatch_tui.views.keys import Key

# With these, a check has results to compare the repaired node's with.
_PARTNERS = 2


class Checked(NamedTuple):
    """A node's result in a check."""

    title: str
    status: str
    # The node as it was when the check ended.
    node: Node

    @property
    def passed(self) -> bool:
        return self.status == NodeStatus.PASSED

    def holds_for(self, node: Node) -> bool:
        """A pass says nothing about a node that has since restarted, been worked on or had a new fault."""
        if not self.passed:
            return True
        if node.maintenance or node.status.connection_id != self.node.status.connection_id:
            return False
        return {each.id for each in node.faults if each.drains} <= {each.id for each in self.node.faults}


@dataclass
class Progress:
    has_evidence: bool = False
    # Its maintenance has ended, or in a demo it has been rebooted or repaired.
    is_worked_on: bool = False
    checked: Checked | None = None


def next_key(node: Node, snapshot: Snapshot, progress: Progress) -> Key | None:
    """Its hint names the node. None if the node needs no repair. A wait is a key with no label."""
    name = node.name
    is_out = node.annotations.stays_out
    # Not while the scheduler or the monitor is down, nor with a monitor too old to drain on request.
    can_drain = bool(node.annotations.scheduler_state)
    if node.drain and can_drain and not is_out:
        return keys.DRAIN.with_hint(f"drain {name}")
    if node.maintenance or node.drain or node.has_ended:
        return _during_work(node, snapshot, progress)
    is_left_alone = bool(node.annotations.step_outside_railwatch)
    can_return = is_out and not is_left_alone
    # With no drain to undo, nothing but this view's own steps shows that a repair is under way.
    needs_check = can_return or (progress.is_worked_on and (is_left_alone or not can_drain))
    if not needs_check or node.health is Health.UNKNOWN:
        return None
    if node.annotations.jobs:
        return _wait_for_jobs(name, snapshot)
    if is_being_checked(name, snapshot):
        return _wait_for(f"the check of {name}")
    if progress.checked and progress.checked.passed:
        return keys.RETURN.with_hint(f"return {name}") if can_return else None
    return keys.CHECK.with_hint(f"check {name}")


def _during_work(node: Node, snapshot: Snapshot, progress: Progress) -> Key | None:
    name = node.name
    if not progress.is_worked_on:
        if node.drain and not progress.has_evidence and not node.maintenance:
            return keys.EVIDENCE.with_hint(f"save {name}'s evidence")
        if node.live and not node.maintenance:
            if node.annotations.out and node.annotations.jobs:
                return _wait_for_jobs(name, snapshot)
            return keys.MAINTENANCE.with_hint(f"start {name}'s maintenance")
        if snapshot.simulated:
            return keys.REBOOT.with_hint(f"{'reboot' if needs_only_reboot(node) else 'repair'} {name}")
    if not node.live:
        return _wait_for(f"{name} to report") if progress.is_worked_on or node.maintenance else None
    if node.maintenance:
        return keys.MAINTENANCE.with_hint(f"after the repair, end {name}'s maintenance")
    # A fault that clears by itself, and has not, is not repaired.
    if node.faults[0].clearing is Clearing.OPERATOR:
        return keys.CLEAR.with_hint(f"clear {node.faults[0].code} on {name}")
    return keys.MAINTENANCE.with_hint(f"{name} still has {node.faults[0].code}: repair it again")


def _wait_for(what: str) -> Key:
    return Key("", f"wait for {what}", {})


def _wait_for_jobs(name: str, snapshot: Snapshot) -> Key:
    return _wait_for(terms_of(snapshot.scheduler).end_of_jobs.format(node=name))


def needs_only_reboot(node: Node) -> bool:
    clearings = {fault.clearing for fault in node.faults if fault.drains}
    return bool(clearings) and clearings <= {Clearing.RESET, Clearing.REBOOT}


def is_being_checked(name: str, snapshot: Snapshot) -> bool:
    running = (run.check for run in snapshot.runs if run.HasField("check") and not run.check.outcome)
    # A large run's groups are cut short, and are then no hostlists.
    return any(name in nodes_in(check.nodes) or name in nodes_in(",".join(check.groups)) for check in running)


@functools.lru_cache(maxsize=8)
def nodes_in(listed: str) -> frozenset[str]:
    """Cached, since the footer asks at every key."""
    try:
        return frozenset(hostlist.nodes(listed))
    except RailwatchError:
        return frozenset()


def with_partners(name: str, snapshot: Snapshot) -> list[str]:
    """The node, and the nearest ones that are healthy and idle."""
    topology = snapshot.topology
    home = set(topology.place_of(name))
    idle = [
        other
        for other in snapshot.names
        if other not in snapshot.notable and other != name and not snapshot.nodes[other].known_jobs
    ]
    idle.sort(key=lambda other: -len(home.intersection(topology.place_of(other))))
    return [name, *idle[:_PARTNERS]]
