"""Drains and returns as acts: Railwatch's own, and those that show only as a change in the scheduler.

A hook reports its drain through its node's agent, and the monitor also sees it in the scheduler. Both take
the act's id from the time that the scheduler gave the drain, so the history has it once.
"""

from msgspec import Struct
from msgspec.structs import replace

from railwatch.faults.model import Fault
from railwatch.schedulers.base import TAG, NodeState
from railwatch.wire import acts
from railwatch.wire.acts import Act, Actor
from railwatch.wire.history import ActKind, BySource


class Absence(Struct, frozen=True):
    """A node that is out of service, and whose drain has been recorded."""

    node: str
    reason: str
    # The scheduler's time of a drain that a hook made. Otherwise zero.
    hook_unix_s: float = 0.0


def drained(
    node: str, reason: str, fault: Fault | None, by: Actor, unix_s: float, hook_unix_s: float = 0.0
) -> Act:
    identity = _hook_id(ActKind.DRAIN, hook_unix_s)
    why = reason.removeprefix(TAG)
    return acts.new(ActKind.DRAIN, node, "drained", by, unix_s, why, fault, identity=identity)


def undrained(node: str, why: str, by: Actor, unix_s: float, hook_unix_s: float = 0.0) -> Act:
    identity = _hook_id(ActKind.RETURN, hook_unix_s)
    return acts.new(ActKind.RETURN, node, "undrained", by, unix_s, why, identity=identity)


def follow(
    node: str, before: Absence | None, state: NodeState, scheduler: str, now_unix_s: float, was_watched: bool
) -> tuple[Absence | None, Act | None]:
    """What to remember of the node, and the act that explains its state, if that has changed.

    It `was_watched` unless this is the first poll after a start or a failure.
    """
    if state.unreachable:
        # No one did that.
        return before, None
    if not state.out:
        return None, _returned(before, scheduler, now_unix_s, was_watched) if before else None
    if before and _is_same(before, state):
        return before, None
    if not state.reason:
        # Any user and time are left over from an earlier reason.
        state = state._replace(reason_user="", reason_unix_s=0.0)
    unix_s = min(state.reason_unix_s or now_unix_s, now_unix_s)
    if state.ours:
        act = drained(node, state.reason, None, Actor("Railwatch"), unix_s, state.reason_unix_s)
        return Absence(node, state.reason, state.reason_unix_s), _inferred(act)
    by = Actor(state.reason_user or _someone(scheduler), BySource.SCHEDULER)
    if before and not state.needs_no_drain:
        phrase = f"removed the drain in {scheduler}, but the node is still {state.word}"
        act = acts.new(ActKind.OTHER, node, phrase, by, unix_s)
    elif before:
        act = acts.new(ActKind.OTHER, node, f"changed the reason in {scheduler}", by, unix_s, state.reason)
    else:
        phrase = "drained" if state.empty or state.draining else f"set to {state.word}"
        if state.cordoned and not state.reason:
            phrase = "cordoned"
        act = acts.new(ActKind.DRAIN, node, f"{phrase} in {scheduler}", by, unix_s, state.reason)
    return Absence(node, state.reason), act


def _is_same(before: Absence, state: NodeState) -> bool:
    if before.reason.startswith(TAG) and state.ours:
        return True
    # A scheduler may append a remark of its own.
    return state.reason == before.reason or state.reason.startswith(f"{before.reason} : ")


def _returned(before: Absence, scheduler: str, now_unix_s: float, was_watched: bool) -> Act:
    """A scheduler keeps neither the user nor the time of a return."""
    phrase = f"returned to service in {scheduler}"
    if not was_watched:
        phrase += " before this time, while the monitor was not watching"
    by = Actor(_someone(scheduler), BySource.SCHEDULER)
    identity = _hook_id(ActKind.RETURN, before.hook_unix_s)
    return _inferred(acts.new(ActKind.RETURN, before.node, phrase, by, now_unix_s, identity=identity))


def _someone(scheduler: str) -> str:
    return f"an unknown user of {scheduler}"


def _hook_id(kind: ActKind, hook_unix_s: float) -> str:
    return f"{kind}-{hook_unix_s:.0f}" if hook_unix_s else ""


def _inferred(act: Act) -> Act:
    return replace(act, id=acts.reported_id(act.id), is_inferred=True)
