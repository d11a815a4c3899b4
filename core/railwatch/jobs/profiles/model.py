"""A job's profile, whichever profiler wrote it. Times are whole nanoseconds."""

from array import array
from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.util.text import clean

MAX_RANKS = 1_000_000


class OpKind(IntEnum):
    """What an operation does. The kinds from COLLECTIVE on are communication."""

    COMPUTE = 0
    COPY = 1
    # On the device, but no work: a wait for another stream.
    OTHER = 2
    COLLECTIVE = 3
    SEND = 4
    RECEIVE = 5
    # Sends and receives as one, or the wait for a send.
    EXCHANGE = 6

    @property
    def is_point_to_point(self) -> bool:
        return self > OpKind.COLLECTIVE


class Op(Struct, gc=False):
    """One interval of a device's time."""

    name: str
    kind: OpKind
    step: int
    start_ns: int
    end_ns: int
    core: str = ""
    type: str = ""
    # Ranks that share this are in the same collectives.
    group: str = ""
    # Of a send or a receive: the other's place in their group.
    peer: int | None = None
    # Shapes and the like, as the profiler has them.
    more: dict[str, str] | None = None


class OpPair(NamedTuple):
    """A forward operator and its backward one, on the host."""

    forward_ns: int
    forward_end_ns: int
    backward_ns: int
    backward_end_ns: int


class PassMarker(NamedTuple):
    """A pass that the job itself marked. Two passes that run together have a marker each."""

    # "forward", "backward", or "weight" for the weights' gradients where they are computed apart.
    direction: str
    micro_batch: int | None
    start_ns: int
    end_ns: int
    # None if the profile does not mark its steps.
    step: int | None
    on_device: bool


class RankDetail(Struct):
    """One rank's operations. They are read on demand, since every rank's would not fit in memory."""

    ops: list[Op] = []
    pairs: list[OpPair] = []
    # By step, its start and end on the host.
    steps: dict[int, tuple[int, int]] = {}
    markers: list[PassMarker] = []


class Times(Struct, frozen=True):
    """The times of one step of one rank, or the sum of several. None is what the profile does not record."""

    computing_ns: int
    communication_ns: int
    exposed_ns: int
    free_ns: int
    stage_ns: int
    bubble_ns: int
    preparing_ns: int | None = None
    pipeline_wait_ns: int | None = None
    # The part of the free time in which the device copies.
    copying_ns: int | None = None

    @property
    def span_ns(self) -> int:
        return self.computing_ns + self.exposed_ns + self.free_ns


def total(steps: Iterable[Times]) -> Times | None:
    rows = [[getattr(each, name) for name in Times.__struct_fields__] for each in steps]
    sums = [None if None in column else sum(column) for column in zip(*rows, strict=True)]
    return Times(*sums) if rows else None  # type: ignore[arg-type]


class RankGroup(NamedTuple):
    """A communication group, as the profile records it."""

    # Such as tp or dp_cp. Empty if it is not recorded.
    name: str
    ranks: tuple[int, ...]


class ProfiledRank(Struct):
    """The totals that are kept for every rank."""

    number: int
    # Its file or folder. Empty if only the cluster's summary has it.
    path: str = ""
    host: str = ""
    device: str = ""
    steps: dict[int, Times] = {}
    # By step and group, each collective's duration in order.
    collectives: dict[tuple[int, str], "array[int]"] = {}
    # By step and group, the sum of all its operations.
    group_ns: dict[tuple[int, str], int] = {}
    # By step and kind of link, the bytes that it moved and how long they were in transit.
    links: dict[tuple[int, str], tuple[int, int]] = {}
    # By step and function, the time in kernels that may communicate but were counted as computing.
    unrecognized_ns: dict[tuple[int, str], int] = {}
    start_ns: int | None = None
    end_ns: int | None = None
    # The rank has no accelerator, so its CPU operators are measured instead.
    on_host: bool = False
    # If nothing gives its number, it is taken for the job's only rank.
    is_numbered: bool = True

    def times(self, step: int | None) -> Times | None:
        return total(self.steps.values()) if step is None else self.steps.get(step)

    def communicates(self, step: int | None) -> bool:
        """Whether any communication was recognized in that step, or with None in any step."""
        if any(times.communication_ns for own, times in self.steps.items() if step in (None, own)):
            return True
        return any(step in (None, own) for own, _ in self.group_ns)

    def add_communication(self, ops: Iterable[Op]) -> None:
        """Add up the communication among `ops`, which must be in the order of time."""
        for op in ops:
            if op.kind < OpKind.COLLECTIVE:
                continue
            key = op.step, op.group
            duration_ns = op.end_ns - op.start_ns
            self.group_ns[key] = self.group_ns.get(key, 0) + duration_ns
            if op.kind is OpKind.COLLECTIVE:
                self.collectives.setdefault(key, array("q")).append(duration_ns)


class ProfiledJob(Struct):
    """What one file or folder says, or all of them together."""

    ranks: dict[int, ProfiledRank] = {}
    groups: dict[str, RankGroup] = {}
    # The number of its ranks if that is recorded, and a number that it must at least have.
    world: int | None = None
    least_world: int = 0
    # Such as {"tp": 2}, as the framework recorded them.
    sizes: dict[str, int] = {}
    # By rank, where the cluster's summary has it.
    stages: dict[int, int] = {}
    # Each names a file, and what is wrong with it or was left out.
    problems: list[str] = []

    @property
    def size(self) -> int:
        members = (max(group.ranks, default=0) + 1 for group in self.groups.values())
        return max(self.world or 0, self.least_world, max(self.ranks, default=-1) + 1, *members)

    @property
    def missing(self) -> list[int]:
        return [number for number in range(self.size) if number not in self.ranks]

    @property
    def steps(self) -> list[int]:
        return sorted({step for rank in self.ranks.values() for step in rank.steps})

    def require_step(self, step: int | None) -> None:
        if step is not None and step not in self.steps:
            known = "its only step is" if len(self.steps) == 1 else "its steps are"
            raise RailwatchError(f"the profile has no step {step}: {known} {ranges(self.steps)}")

    def rank(self, number: int) -> ProfiledRank:
        if number not in self.ranks:
            raise RailwatchError(f"the profile has no rank {number}: its ranks are {ranges(self.ranks)}")
        return self.ranks[number]


def named_ranks(numbers: Collection[int]) -> str:
    """Such as "Ranks 0-3", cut short if the list is long."""
    noun = "Ranks" if len(numbers) > 1 else "Rank"
    return f"{noun} {clean(ranges(numbers), 60)}"


def ranges(numbers: Iterable[int]) -> str:
    """Such as 0,1,4-7."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    parts = []
    for first, last in runs:
        if first == last:
            parts.append(str(first))
        elif last == first + 1:
            parts.append(f"{first},{last}")
        else:
            parts.append(f"{first}-{last}")
    return ",".join(parts)
