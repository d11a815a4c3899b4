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
_NEEDS_ALL = re.compile(r"all_?(?:reduce|gather|to_?all)|reduce_scatter|barrier", re.IGNORECASE)
_EQUAL_SIZES = ("all_reduce", "broadcast", "_all_gather_base", "_reduce_scatter_base")
_PEER = re.compile(r"(send|recv) \d{1,7}(?:->|<-)(\d{1,7})")
_DEFAULT_GROUP = "0"
_UNRECORDED = "The dumps show no wait, but some calls are not in them, such as Gloo's sends and receives"


class _Wait(NamedTuple):
    rank: int
    call: Call


def explain(dumps: Mapping[int, RankDump], least_size: int = 0) -> JobVerdict:
    """`least_size` is how many ranks the job is known to have from elsewhere."""
    job = _Job(dumps, least_size)
    if verdict := job.stopped_devices() or job.diverged():
        return verdict
    if not job.waiting:
        if any(dump.has_gaps for dump in dumps.values()):
            return causes.TOO_FEW_DUMPS.verdict([], _UNRECORDED)
        return causes.NO_FAILURE.verdict([], f"Every call of {ranks.named(dumps)} has finished")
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
        self._p2p_groups = {group for dump in dumps.values() for group in dump.p2p_groups}
        # The groups in which the same collective has different numbers on different ranks.
        self._unaligned = {
            group for dump in dumps.values() if dump.shares_numbers for group in dump.p2p_groups
        }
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
        least = {group: min(call.sequence for call in last.values()) for group, last in self._last.items()}
        # By group, the last collective that every rank has entered, if any rank has left it.
        passed = {
            group: least[group]
            for group, last in self._last.items()
            if any(call.is_finished and call.sequence == least[group] for call in last.values())
        }

        def waits_in(call: Call, dump: RankDump) -> bool:
            if dump.has_device or call.is_p2p:
                return not call.is_finished
            # Gloo marks a call finished when it has timed out, and a moment after it has returned.
            if call.is_finished:
                return bool(_NEEDS_ALL.search(call.operation)) and call.sequence > least[call.group]
            return call.sequence != passed.get(call.group)

        waiting = {
            rank: [call for call in dump.calls if waits_in(call, dump)] for rank, dump in self._dumps.items()
        }
        return {rank: calls for rank, calls in waiting.items() if calls}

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
            own = [call for call in self.waiting[wait.rank] if call.group == group and not call.is_p2p]
            for member in self._members.get(group, ()):
                if call_ahead := next((call for call in own if not self._has_entered(member, call)), None):
                    awaited[member] = _Wait(wait.rank, call_ahead)
        return awaited

    def _has_entered(self, member: int, call: Call) -> bool:
        last = self._last[call.group].get(member)
        if last and call.group in self._unaligned:
            return not last.is_finished
        return last is not None and last.sequence >= call.sequence

    def _peer(self, call: Call) -> int | None:
        """The numbers in "send 0->3" count within the group."""
        match = _PEER.fullmatch(call.operation)
        members = self._members.get(call.group, ())
        return members[int(match[2])] if match and int(match[2]) < len(members) else None

    def stopped_devices(self) -> JobVerdict | None:
        # By group and number, a rank whose last finished collective that is.
        finished: dict[str, dict[int, int]] = defaultdict(dict)
        for rank, dump in self._dumps.items():
            reported = {group: n for group, n in dump.last_completed.items() if group not in self._p2p_groups}
            for group, sequence in (reported | dump.finished).items():
                finished[group][sequence] = rank
        evidence = {}
        for rank, calls in self.waiting.items():
            # A later call may only be queued behind the first.
            call = next((call for call in calls if not call.is_p2p), None)
            if not call or call.group in self._unaligned or not _NEEDS_ALL.search(call.operation):
                continue
            # No peer can have finished one that this rank has not entered.
            entered = range(call.sequence, self._last[call.group][rank].sequence + 1)
            peer = next(
                (peer for sequence, peer in finished[call.group].items() if sequence in entered), None
            )
            if peer is not None and self._dumps[rank].has_device:
                evidence[rank] = f"rank {rank} has not finished {self._shown(call)}, and rank {peer} has"
        if not evidence or 2 * len(evidence) > len(self._dumps):
            return None
        summary = (
            f"The GPU work of {ranks.named(evidence)} stopped while the other ranks went on. "
            "A hardware fault and an error in a kernel can both cause that"
        )
        return replace(causes.DEVICE_STOPPED.verdict(list(evidence.values()), summary), ranks=list(evidence))

    def diverged(self) -> JobVerdict | None:
        collectives: dict[tuple[int, str], dict[int, Call]] = defaultdict(dict)
        for rank, dump in self._dumps.items():
            for call in dump.calls:
                if not call.is_p2p and call.operation != "coalesced" and call.group not in self._unaligned:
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
            expected = next(shape for rank, shape in shapes.items() if rank not in odd)
            summary = (
                f"{capitalized(ranks.named(odd))} called {shapes[odd[0]]} where the others called {expected}"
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
            return causes.TOO_FEW_DUMPS.verdict(
                evidence, f"The ranks wait, and {ranks.named(missing)} left no dump"
            )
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
            if len(waits) == len(self._members[group]) > 1:
                entered = ranks.named(wait.rank for wait in waits)
                summary = f"All members of a group ({entered}) entered a collective, and none left it"
                return causes.ALL_ENTERED.verdict([f"{entered}: {self._shown(waits[0].call)}"], summary)
        evidence = [self._wait_for(rank) for rank in list(self._awaited)[:10]]
        # A dump of only the unfinished entries does not show whether its rank has been through a call.
        if evidence and not any(self._dumps[rank].is_partial for rank in self._awaited):
            return causes.DEADLOCK.verdict(evidence)
        waits = [_Wait(rank, calls[0]) for rank, calls in self.waiting.items()]
        return causes.TOO_FEW_DUMPS.verdict(
            [f"rank {rank} waits in {self._shown(call)}" for rank, call in waits[:10]]
        )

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
