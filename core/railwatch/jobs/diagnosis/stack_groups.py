"""Groups a job's processes by their stacks, so that the one that is somewhere else stands out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from railwatch.util.names import natural
from railwatch.wire.stacks import Frame, ProcessStack


class Member(Struct):
    node: str
    pid: int
    device: str | None
    # "stopped", "in uninterruptible sleep", or null.
    state: str | None


class StackGroup(Struct):
    processes: list[Member]
    # The innermost first.
    frames: list[Frame]
    # Why they have no frames, or null.
    error: str | None


def grouped(stacks: Mapping[str, Sequence[ProcessStack]]) -> list[StackGroup]:
    """From each node's stacks. The smallest group comes first, and those that could not be read come last."""
    members: dict[tuple[tuple[Frame, ...], str], list[Member]] = defaultdict(list)
    for node in sorted(stacks, key=natural):
        for stack in stacks[node]:
            member = Member(node, stack.pid, stack.device or None, stack.state or None)
            members[tuple(stack.frames), stack.error].append(member)
    groups = [StackGroup(own, list(frames), error or None) for (frames, error), own in members.items()]
    return sorted(groups, key=lambda group: (bool(group.error), len(group.processes)))
