"""Which nodes to drain in Slurm, and which may come back. The monitor and the hooks share this."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from railwatch.faults.model import Fault, Health
from railwatch.fleet.node import Node
from railwatch.schedulers.slurm_text import TAG, SlurmNode
from railwatch.util.text import counted
from railwatch.util.units import DAY_S
from railwatch.wire.enums import ACCELERATOR_KINDS

_REPEAT_DAYS = 7


class Drains(NamedTuple):
    # By node, Slurm's reason.
    due: dict[str, str]
    over_limit: list[str]
    # By node, why it is left as it is.
    left: dict[str, str]


def limit(share: float, nodes: int) -> int:
    return max(1, int(share * nodes + 1e-9))


def limit_reached(share: float, nodes: int) -> str:
    most = f"{limit(share, nodes):,} of {counted(nodes, 'node')}"
    return f"the drain limit of {most} is reached (slurm.most_drained_share = {share:g})"


def plan(faults: Mapping[str, Fault], slurm: Mapping[str, SlurmNode], share: float) -> Drains:
    """`faults` has each node's fault that calls for a drain, the most urgent first."""
    drains = Drains({}, [], {})
    room = limit(share, len(slurm)) - sum(node.is_ours for node in slurm.values())
    for name, fault in faults.items():
        node = slurm.get(name)
        if fault.simulated:
            drains.left[name] = "it is simulated"
        elif node is None:
            drains.left[name] = "Slurm has no node of this name"
        elif node.is_ours:
            continue
        elif node.is_out and not node.is_only_unreachable:
            drains.left[name] = f"it is already out of service for another reason: {node.reason}"
        elif node.is_changing:
            drains.left[name] = "Slurm is rebooting it or changing its power"
        elif len(drains.due) < room:
            drains.due[name] = _reason(fault)
        else:
            drains.over_limit.append(name)
    return drains


def surplus(
    drained: Iterable[str], before: Mapping[str, SlurmNode], after: Mapping[str, SlurmNode], share: float
) -> list[str]:
    """Which of the nodes that the caller has just drained it must undrain, to keep to the limit.

    The hooks of many nodes and the monitor may all see room at once. So each reads Slurm again after
    its drain, and all put the drains in the same order: by the controller's time, then by name. The
    first ones stay. `after` must be read over a second after the drain, so that it has every tie.
    """

    def order(name: str) -> tuple[float, str]:
        # A reboot renews the time of an old drain.
        was_ours = name in before and before[name].is_ours
        return (before if was_ours else after)[name].reason_unix_s, name

    ours = sorted((name for name, node in after.items() if node.is_ours), key=order)
    beyond = set(ours[limit(share, len(after)) :])
    return [name for name in drained if name in beyond]


def _reason(fault: Fault) -> str:
    # The code goes first, since `sinfo -R` shows only 20 characters.
    words = f"{fault.code} {fault.device}".strip() + f", {fault.summary}"
    # scontrol drops quotes at a reason's ends, and tools that read it back split at bars.
    kept = "".join(each if each.isalnum() or each in "-_.,:;/()%" else " " for each in words[:150])
    return TAG + " ".join(kept.split())


class Obstacle(NamedTuple):
    """What keeps a drained node from its return."""

    text: str
    # It does not go away by itself.
    needs_person: bool = False


def for_a_person(node: str, cause: str) -> Obstacle:
    return Obstacle(f"{cause}. If it is healthy, run: scontrol update NodeName={node} State=RESUME", True)


class Record(Struct):
    """What the monitor remembers of one node."""

    node: str
    # The most that it has had.
    accelerators: int = 0
    rails: int = 0
    # When its last two drains began.
    drains_unix_s: tuple[float, ...] = ()
    is_drained: bool = False
    failed_check: bool = False

    def follow(self, node: Node, slurm: SlurmNode | None, now_unix_s: float) -> None:
        if node.live:
            self.accelerators, self.rails = map(max, (self.accelerators, self.rails), _parts(node))
        is_ours = bool(slurm and slurm.is_ours)
        if is_ours and not self.is_drained:
            self.drains_unix_s, self.failed_check = (*self.drains_unix_s[-1:], now_unix_s), False
        self.is_drained = is_ours

    def take_back_drain(self) -> None:
        """A drain that was undone at once does not make the next one a repeat."""
        if self.is_drained:
            self.drains_unix_s = self.drains_unix_s[:-1]
            self.is_drained = False

    def why_not_return(self, node: Node, slurm: SlurmNode) -> Obstacle | None:
        """None if only a check stands between it and its jobs."""
        accelerators, rails = _parts(node)
        times = self.drains_unix_s
        if active := [fault.code for fault in node.faults if fault.drains]:
            return Obstacle(f"{active[0]} is still active")
        if len(times) > 1 and times[1] - times[0] < _REPEAT_DAYS * DAY_S:
            return for_a_person(self.node, f"this is its second drain in {_REPEAT_DAYS} days")
        if self.failed_check:
            return for_a_person(self.node, "it failed its check")
        obstacles = (
            (node.maintenance, "it is in maintenance"),
            (node.health is Health.UNKNOWN, "its health is unknown"),
            (any(fault.hold for fault in node.faults), "a fault is held"),
            (accelerators < self.accelerators, f"it has {accelerators} of {self.accelerators} accelerators"),
            (rails < self.rails, f"it has {rails} of {self.rails} rails"),
            (not slurm.can_resume, f"Slurm has it as {slurm.state}"),
        )
        return next((Obstacle(words) for applies, words in obstacles if applies), None)


def _parts(node: Node) -> tuple[int, int]:
    devices = node.status.devices
    return sum(each.kind in ACCELERATOR_KINDS for each in devices), sum(
        each.HasField("rail") for each in devices
    )
