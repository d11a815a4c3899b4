"""Who waits for whom, from the flight-recorder dumps of a job's ranks.

A rank with an unfinished collective waits for each member of the group that has not entered it. A rank with
an unfinished send or receive waits for its peer. Most awaited ranks are themselves waiting, in another group,
so they are victims too. The rules look for the ranks at the end of those chains, in this order:

1. A rank whose GPU has not finished a collective that its peers have finished.
2. The minority that called something else at the same place.
3. A rank that is awaited, and waits for nothing.
4. A rank that is awaited, and has no dump.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.jobs.diagnosis import causes, ranks
from railwatch.jobs.diagnosis.dumps import Call, RankDump
from railwatch.util.text import capitalized, clean
from railwatch.wire.verdicts import JobVerdict

# No rank can finish one of these before every rank has entered it. A broadcast's root can.
_NEEDS_ALL = re.compile(r"all_?(?:reduce|gather|to_?all)|reduce_scatter|barrier")
_EQUAL_SIZES = ("all_reduce", "broadcast", "_all_gather_base", "_reduce_scatter_base")
_PEER = re.compile(r"(send|recv) \d{1,7}(?:->|<-)(\d{1,7})")
_DEFAULT_GROUP = "0"


class _Wait(NamedTuple):
    rank: int
    call: Call


def explain(dumps: Mapping[int, RankDump], least_size: int = 0) -> JobVerdict:
    """`least_size` is how many ranks the job is known to have from elsewhere."""
    job = _Job(dumps, least_size)
    if verdict := job.stopped_devices() or job.diverged():
        return verdict
    if not job.waiting:
        return causes.NO_FAILURE.verdict([], "In the dumps, every collective has finished")
    return job.idle() or job.missing() or job.blocked()


@functools.lru_cache(maxsize=4096)
def _numbers(text: str) -> Sequence[int]:
    return [int(number) for number in re.findall(r"\d{1,7}", text)]


class _Job:
    def __init__(self, dumps: Mapping[int, RankDump], least_size: int) -> None:
        self._dumps = dict(sorted(dumps.items()))
        self._descriptions: dict[str, str] = {}
        # By group, each rank's last collective.
        self._last: dict[str, dict[int, Call]] = defaultdict(dict)
        for rank, dump in self._dumps.items():
            self._descriptions |= dump.descriptions
            for call in dump.calls:
                if not call.is_p2p:
                    self._last[call.group][rank] = call
        self._members = self._find_members(least_size)
        self.waiting = self._find_waiting()
        self._awaited = self._find_awaited()

    def _find_members(self, least_size: int) -> dict[str, Sequence[int]]:
        """Gloo lists no members, so they are those that used the group. The default group has every rank."""
        members: dict[str, Sequence[int]] = {group: sorted(last) for group, last in self._last.items()}
        listed = {name: text for dump in self._dumps.values() for name, text in dump.members.items()}
        size = max(least_size, max(self._dumps) + 1, len(_numbers(listed.get("", ""))))
        members[_DEFAULT_GROUP] = range(size)
        return members | {name: _numbers(text) for name, text in listed.items() if name and _numbers(text)}

    def _find_waiting(self) -> dict[int, list[Call]]:
        """A dump that is written after Gloo has raised its timeout shows that collective as finished."""
        least = {group: min(call.sequence for call in last.values()) for group, last in self._last.items()}
        waiting = {}
        for rank, dump in self._dumps.items():
            calls = [
                call
                for call in dump.calls
                if not call.is_finished
                or (
                    not dump.has_device
                    and _NEEDS_ALL.search(call.operation)
                    and call.sequence > least[call.group]
                )
            ]
            if calls:
                waiting[rank] = calls
        return waiting

    def _find_awaited(self) -> dict[int, _Wait]:
        """By rank, one of the waits for it."""
        awaited: dict[int, _Wait] = {}
        furthest: dict[str, _Wait] = {}
        for rank, calls in self.waiting.items():
            for call in calls:
                if (peer := self._peer(call)) is not None:
                    awaited.setdefault(peer, _Wait(rank, call))
                elif (
                    not call.is_p2p
                    and call.sequence > furthest.setdefault(call.group, _Wait(rank, call)).call.sequence
                ):
                    furthest[call.group] = _Wait(rank, call)
        for group, wait in furthest.items():
            for member in self._members.get(group, ()):
                last = self._last[group].get(member)
                if last is None or last.sequence < wait.call.sequence:
                    awaited[member] = self._first_wait_for(member, wait)
        return awaited

    def _first_wait_for(self, member: int, wait: _Wait) -> _Wait:
        last = self._last[wait.call.group].get(member)
        calls = (
            call for call in self.waiting[wait.rank] if call.group == wait.call.group and not call.is_p2p
        )
        return _Wait(wait.rank, next(call for call in calls if last is None or call.sequence > last.sequence))

    def _peer(self, call: Call) -> int | None:
        """The numbers in "send 0->3" count within the group."""
        match = _PEER.fullmatch(call.operation)
        members = self._members.get(call.group, ())
        return members[int(match[2])] if match and int(match[2]) < len(members) else None

    def stopped_devices(self) -> JobVerdict | None:
        furthest: dict[str, tuple[int, int]] = {}
        for rank, dump in self._dumps.items():
            for group, sequence in dump.finished.items():
                furthest[group] = max(furthest.get(group, (-1, 0)), (sequence, rank))
        evidence = {}
        for rank, calls in self.waiting.items():
            # A later call may only be queued behind the first.
            call = next((call for call in calls if not call.is_p2p), None)
            if call and self._dumps[rank].has_device and _NEEDS_ALL.search(call.operation):
                sequence, peer = furthest.get(call.group, (-1, 0))
                if sequence >= call.sequence:
                    evidence[rank] = f"rank {rank} has not finished {self._shown(call)}, and rank {peer} has"
        if not evidence or 2 * len(evidence) > len(self._dumps):
            return None
        summary = (
            f"The GPU work of {ranks.named(evidence)} stopped while their peers went on. "
            "A hardware fault and an error in a kernel can both cause that"
        )
        return replace(causes.DEVICE_STOPPED.verdict(list(evidence.values()), summary), ranks=list(evidence))

    def diverged(self) -> JobVerdict | None:
        collectives: dict[tuple[int, str], dict[int, Call]] = defaultdict(dict)
        for rank, dump in self._dumps.items():
            for call in dump.calls:
                if not call.is_p2p and call.operation != "coalesced":
                    collectives[call.sequence, call.group][rank] = call
        for _, calls in sorted(collectives.items()):
            shapes = {rank: _shape(call) for rank, call in calls.items()}
            odd = ranks.minority(shapes)
            if odd == []:
                continue
            examples = {shape: rank for rank, shape in reversed(shapes.items())}
            evidence = [
                f"rank {rank} called {shape} as {self._place(calls[rank])}"
                for shape, rank in examples.items()
            ]
            if odd is None:
                return causes.DIVERGED.verdict(evidence)
            usual = next(shape for rank, shape in shapes.items() if rank not in odd)
            summary = (
                f"{capitalized(ranks.named(odd))} called {shapes[odd[0]]} where the others called {usual}"
            )
            return replace(causes.DIVERGED.verdict(evidence, summary), ranks=odd)
        return None

    def idle(self) -> JobVerdict | None:
        idle = sorted(rank for rank in self._awaited if rank in self._dumps and rank not in self.waiting)
        if not idle:
            return None
        evidence = [f"{self._wait_for(rank)}, which has no unfinished call" for rank in idle]
        if len(idle) > len(self.waiting):
            summary = f"Only {ranks.named(self.waiting)} entered a collective, and most ranks did not"
            return causes.DIVERGED._replace(confidence=causes.HANG.confidence).verdict(evidence, summary)
        summary = f"{capitalized(ranks.named(idle))} stopped calling collectives, and the others waited"
        return replace(causes.STUCK_RANK.verdict(evidence, summary), ranks=idle)

    def missing(self) -> JobVerdict | None:
        missing = sorted(rank for rank in self._awaited if rank not in self._dumps)
        if not missing:
            return None
        evidence = [f"{self._wait_for(rank)}, which has no dump" for rank in missing[:10]]
        if len(missing) >= len(self._dumps):
            return causes.HANG.verdict(evidence, f"The ranks wait, and {ranks.named(missing)} left no dump")
        summary = f"{capitalized(ranks.named(missing))} left no dump, and the others waited"
        return replace(causes.SILENT_RANK.verdict(evidence, summary), ranks=missing)

    def blocked(self) -> JobVerdict:
        """Every awaited rank is waiting too: in a circle, or behind a call that nothing holds up."""
        oldest: dict[tuple[str, int], list[_Wait]] = defaultdict(list)
        for rank, calls in self.waiting.items():
            call = calls[0]
            if not call.is_p2p:
                oldest[call.group, call.sequence].append(_Wait(rank, call))
            elif (peer := self._peer(call)) is not None and self._is_matched(rank, call, peer):
                summary = f"A send between {ranks.named((rank, peer))} has its receive, and neither finished"
                return causes.ALL_ENTERED.verdict([f"rank {rank} waits in {self._shown(call)}"], summary)
        for (group, _), waits in oldest.items():
            if len(waits) == len(self._members[group]):
                entered = ranks.named(wait.rank for wait in waits)
                summary = f"All members of a group ({entered}) entered a collective, and none left it"
                return causes.ALL_ENTERED.verdict([f"{entered}: {self._shown(waits[0].call)}"], summary)
        evidence = [self._wait_for(rank) for rank in list(self._awaited)[:10]]
        return (causes.DEADLOCK if evidence else causes.HANG).verdict(evidence)

    def _is_matched(self, rank: int, call: Call, peer: int) -> bool:
        return any(
            other.group == call.group
            and self._peer(other) == rank
            and other.operation[:4] != call.operation[:4]
            for other in _leading_p2p(self.waiting.get(peer, ()))
        )

    def _wait_for(self, rank: int) -> str:
        wait = self._awaited[rank]
        return f"rank {wait.rank} waits in {self._shown(wait.call)} for rank {rank}"

    def _shown(self, call: Call) -> str:
        return f"{clean(call.operation, 40)} ({self._place(call)})"

    def _place(self, call: Call) -> str:
        description = self._descriptions.get(call.group, "undefined")
        name = f"group {call.group}" if description == "undefined" else f"{description} {call.group}"
        return f"call {call.sequence} of {clean(name, 80)}"


def _leading_p2p(calls: Iterable[Call]) -> Iterable[Call]:
    for call in calls:
        if not call.is_p2p:
            return
        yield call


def _shape(call: Call) -> str:
    if call.operation in _EQUAL_SIZES:
        return clean(f"{call.operation} of {call.elements:,} {call.dtype}", 80)
    return clean(call.operation, 40)
