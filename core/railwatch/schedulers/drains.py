"""Which nodes to drain, and which may return to service. The monitor and the nodes' hooks share this."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.faults.model import Fault, Health
from railwatch.fleet.node import Node
from railwatch.schedulers.base import TAG, NodeState, setting
from railwatch.util.text import counted
from railwatch.util.units import DAY_S

# Our choice: a second drain this soon suggests that the repair failed, and that a check misses the cause.
_REPEAT_DAYS = 7
# Together they fit in the 200 bytes of a reason that are read back.
_MOST_WHY_BYTES = 130
_MOST_NAME_BYTES = 60


class DrainPlan(NamedTuple):
    # By node, the reason to give the scheduler.
    due: dict[str, str]
    over_limit: list[str]
    # By node, why it is left as it is.
    left: dict[str, str]
    # Those of them that someone else has taken out of service.
    already_out: set[str]


def limit(share: float, nodes: int) -> int:
    return max(1, int(share * nodes + 1e-9))


def limit_reached(share: float, nodes: int, scheduler_name: str) -> str:
    most = f"{limit(share, nodes):,} of {counted(nodes, 'node')}"
    return (
        f"the drain limit of {most} is reached ({setting(scheduler_name, 'most_drained_share')} = {share:g})"
    )


def plan(
    faults: Mapping[str, Fault],
    states: Mapping[str, NodeState],
    share: float,
    scheduler_name: str,
    is_simulated_scheduler: bool = False,
) -> DrainPlan:
    """`faults` has each node's fault that calls for a drain, the most urgent first."""
    drains = DrainPlan({}, [], {}, set())
    room = limit(share, len(states)) - sum(state.ours for state in states.values())
    for name, fault in faults.items():
        state = states.get(name)
        if fault.simulated and not is_simulated_scheduler:
            drains.left[name] = "the fault is simulated"
        elif state is None:
            drains.left[name] = f"{scheduler_name} has no node of this name"
        elif state.ours:
            continue
        elif state.needs_no_drain:
            drains.left[name] = f"the node is already out of service: {state.reason}"
            drains.already_out.add(name)
        elif state.changing:
            drains.left[name] = f"{scheduler_name} is rebooting, powering, upgrading or removing the node"
        elif len(drains.due) < room:
            drains.due[name] = _reason(fault)
        else:
            drains.over_limit.append(name)
    return drains


def surplus(before: Mapping[str, NodeState], after: Mapping[str, NodeState], share: float) -> list[str]:
    """The new drains that are beyond the limit. Whoever made one of them must undo it.

    The hooks of many nodes and the monitor may all see room at once. So each reads the states again after
    its drain, and all put the drains in the same order: by the scheduler's time, then by name. The
    first ones stay. `after` must be read over a second after the drain, so that it has every tie.
    """
    old = {name for name, state in before.items() if state.ours}

    def place(name: str) -> tuple[float, str]:
        # A reboot renews the time of an old drain.
        state = before[name] if name in old else after[name]
        return state.reason_unix_s, name

    ours = sorted((name for name, state in after.items() if state.ours), key=place)
    return [name for name in ours[limit(share, len(after)) :] if name not in old]


def _reason(fault: Fault) -> str:
    # The code goes first, since a listing such as `sinfo -R` shows only 20 characters.
    words = f"{fault.code} {fault.device}".strip() + f", {fault.summary}"
    return TAG + _plain(words[:150])


def manual_reason(why: str, by: str) -> str:
    """The scheduler's reason for an operator's drain. The scheduler itself names only the monitor's user."""
    return f"{stored_words(why)} ({_cut(_plain(by, '@'), _MOST_NAME_BYTES)})"


def stored_words(why: str) -> str:
    """As much of an operator's reason as the scheduler gets. A ticket's URL stays whole."""
    words = _cut(_plain(why, "@#=?&+~![]"), _MOST_WHY_BYTES)
    if not words:
        raise RailwatchError("a drain needs a reason, such as 'Xid 79 on gpu3, ticket 4711'")
    if f"{words} ".startswith(TAG):
        raise RailwatchError(f"a reason cannot begin with '{TAG.strip()}', which marks the automatic drains")
    return words


def _plain(words: str, also: str = "") -> str:
    """A scheduler may drop quotes at a reason's ends, and tools that read it back split at bars."""
    kept = "".join(each if each.isalnum() or each in f"-_.,:;/()%{also}" else " " for each in words)
    return " ".join(kept.split())


def _cut(words: str, most_bytes: int) -> str:
    return words.encode()[:most_bytes].decode(errors="ignore").strip()


class Obstacle(NamedTuple):
    """What keeps a drained node from returning to service."""

    text: str
    # It does not go away by itself.
    needs_person: bool = False


class DrainRecord(Struct):
    """What the monitor stores about one node, to decide whether it may return after a drain."""

    node: str
    # The most that it has had.
    accelerators: int = 0
    rails: int = 0
    # When its last two drains began.
    drains_unix_s: tuple[float, ...] = ()
    is_drained: bool = False
    failed_check: bool = False

    def follow(self, node: Node, state: NodeState | None, now_unix_s: float) -> None:
        if node.live:
            accelerators, rails = node.accelerators_and_rails
            self.accelerators = max(self.accelerators, accelerators)
            self.rails = max(self.rails, rails)
        is_ours = bool(state and state.ours)
        if is_ours and not self.is_drained:
            self.drains_unix_s = (*self.drains_unix_s[-1:], now_unix_s)
            self.failed_check = False
        self.is_drained = is_ours

    def take_back_drain(self) -> None:
        """A drain that was undone at once does not make the next one a repeat."""
        if self.is_drained:
            self.drains_unix_s = self.drains_unix_s[:-1]
            self.is_drained = False

    def why_not_return(self, node: Node, state: NodeState, scheduler_name: str) -> Obstacle | None:
        """None if the node only has to pass a check."""
        times = self.drains_unix_s
        if obstacle := _active_fault(node):
            return obstacle
        if len(times) > 1 and times[1] - times[0] < _REPEAT_DAYS * DAY_S:
            return Obstacle(f"this is the node's second drain in {_REPEAT_DAYS} days", needs_person=True)
        if self.failed_check:
            return Obstacle("the node failed its health check", needs_person=True)
        if obstacle := self.why_unfit(node):
            return obstacle
        if not state.can_resume:
            return Obstacle(f"the node cannot resume while its {scheduler_name} state is {state.shown}")
        return None

    def why_unfit(self, node: Node) -> Obstacle | None:
        """What keeps the node out even if a person asks for its return."""
        if obstacle := _active_fault(node):
            return obstacle
        accelerators, rails = node.accelerators_and_rails
        obstacles = (
            (node.maintenance, "the node is in maintenance"),
            (node.health is Health.UNKNOWN, "the node's health is unknown"),
            (any(fault.hold for fault in node.faults), "the node has a held fault"),
            (
                accelerators < self.accelerators,
                f"the node has {accelerators} of {self.accelerators} accelerators",
            ),
            (rails < self.rails, f"the node has {rails} of {self.rails} rails"),
        )
        return next((Obstacle(words) for applies, words in obstacles if applies), None)


def _active_fault(node: Node) -> Obstacle | None:
    active = [fault.code for fault in node.faults if fault.drains]
    return Obstacle(f"the fault {active[0]} is still active") if active else None
