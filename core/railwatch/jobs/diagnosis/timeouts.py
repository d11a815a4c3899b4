"""For which rank the others were waiting, from the timeouts in a log.

The rank that hangs a job usually prints nothing, and torchrun's "Root Cause" is only the first victim to
exit. So each rule here names a rank by how it differs from those that timed out.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from railwatch.jobs.diagnosis import causes, ranks
from railwatch.jobs.diagnosis.job_log import Episode, Event
from railwatch.jobs.diagnosis.roster import Roster
from railwatch.jobs.diagnosis.signatures import Role
from railwatch.util.text import capitalized
from railwatch.wire.verdicts import JobVerdict

# Every rank must give these the same size. An all-to-all, a gather or a batch may differ by rank.
_EQUAL_SIZES = ("ALLREDUCE", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_POINT_TO_POINT = ("SEND", "RECV", "COALESCED")
_DEFAULT_GROUP = "0"
# Our choice. Of two ranks, either may have been stopped before it could print.
_MIN_WAITING = 2


def explain(failure: Episode, roster: Roster, is_partial: bool) -> JobVerdict:
    """`is_partial` says that some ranks' logs are missing."""
    timeouts = _Timeouts(failure, roster)
    return (
        timeouts.named_by_the_waiting(is_partial)
        or timeouts.diverged()
        or timeouts.behind()
        or (None if is_partial else timeouts.silent())
        or timeouts.unresolved()
    )


def _one_of_each(events: Iterable[Event]) -> list[str]:
    return list(dict.fromkeys(event.evidence for event in events))


class _Timeouts:
    def __init__(self, failure: Episode, roster: Roster) -> None:
        self._failure = failure
        self._roster = roster
        self._timeouts = failure.having(Role.TIMEOUT)
        self._has_own_numbers = self._members_are_ranks()
        # By rank, its first timeout.
        self._waiting: dict[int, Event] = {}
        for event in self._timeouts:
            if (rank := self._rank(event)) is not None:
                self._waiting.setdefault(rank, event)
        # By group, and then by rank.
        self._positions: dict[str, dict[int, Event]] = defaultdict(dict)
        # By rank, the group of its first timeout, which the watchdog names in its next line.
        self._groups: dict[int, str] = {}
        for event in failure.having(Role.POSITION):
            # Older versions print only a number that is local to the rank, except for the default group.
            group = event.fields["group"]
            if (rank := self._rank(event)) is not None:
                self._positions[group].setdefault(rank, event)
                if rank in self._waiting and "signaled" not in event.fields:
                    self._groups.setdefault(rank, group)

    def _members_are_ranks(self) -> bool:
        """The watchdog's "Rank N" counts within a group. It is global only if one group is the whole job."""
        calls: dict[int, set[tuple[str | None, ...]]] = defaultdict(set)
        for event in self._timeouts:
            if "member" in event.fields:
                member = int(event.fields["member"][:8])
                if self._roster.rank_of(event.process) not in (None, member):
                    return False
                calls[member].add((event.fields.get("sequence"), event.fields.get("operation")))
        is_one_group = all(len(own) == 1 for own in calls.values())
        return is_one_group and len(calls) >= self._roster.least_size - 1

    def _rank(self, event: Event) -> int | None:
        rank = self._roster.rank_of(event.process)
        if rank is None and "member" in event.fields and self._has_own_numbers:
            return int(event.fields["member"][:8])
        return rank

    def named_by_the_waiting(self, is_partial: bool) -> JobVerdict | None:
        """monitored_barrier lists the absent. And NCCL starts with every rank waiting for rank 0's id."""
        for event in self._timeouts:
            absent = [int(rank[:8]) for rank in re.findall(r"\d+", event.fields.get("absent", ""))]
            # It counts within its group, and the group's first rank prints it.
            if absent and self._roster.rank_of(event.process) in (None, 0):
                summary = f"{capitalized(ranks.named(absent))} did not reach a barrier in time"
                return replace(causes.STUCK_RANK.verdict([event.evidence], summary), ranks=absent)
        asking = [event for event in self._timeouts if "awaited" in event.fields]
        if asking and self._has_own_numbers and 0 not in self._waiting and not is_partial:
            summary = "Rank 0 did not reach the collective before the others timed out"
            return replace(causes.STUCK_RANK.verdict(_one_of_each(asking), summary), ranks=[0])
        return None

    def diverged(self) -> JobVerdict | None:
        collectives: dict[tuple[str | None, str], dict[int, Event]] = defaultdict(dict)
        for rank, event in self._waiting.items():
            group = self._groups.get(rank, _DEFAULT_GROUP if self._has_own_numbers else None)
            if "sequence" in event.fields and event.fields["operation"] not in _POINT_TO_POINT:
                collectives[group, event.fields["sequence"]][rank] = event
        for (group, sequence), events in collectives.items():
            calls = {rank: _call(event) for rank, event in events.items()}
            odd = ranks.minority(calls)
            if group is None or odd == []:
                continue
            if odd is None:
                return causes.DIVERGED.verdict(_one_of_each(events.values()))
            expected = next(rank for rank in calls if rank not in odd)
            summary = (
                f"{capitalized(ranks.named(odd))} called {calls[odd[0]]} as collective {sequence}, "
                f"and the others called {calls[expected]}"
            )
            evidence = _one_of_each([events[odd[0]], events[expected]])
            return replace(causes.DIVERGED.verdict(evidence, summary), ranks=odd)
        return None

    def behind(self) -> JobVerdict | None:
        """From torch 2.6, every rank prints its position in the default group when any rank times out."""
        positions = self._positions.get(_DEFAULT_GROUP, {})
        waiting = [rank for rank, group in self._groups.items() if group == _DEFAULT_GROUP]
        collectives = [
            self._waiting[rank]
            for rank in waiting
            if self._waiting[rank].fields.get("operation") not in _POINT_TO_POINT
        ]
        sequences = [
            int(event.fields["sequence"][:18]) for event in collectives if "sequence" in event.fields
        ]
        if not sequences:
            return None
        sequence = min(sequences)
        late = sorted(
            rank
            for rank, event in positions.items()
            if rank not in self._waiting
            and not _has_pending(event)
            and int(event.fields["enqueued"][:18]) < sequence
        )
        if not late or len(late) > len(positions) - len(late):
            return None
        summary = (
            f"{capitalized(ranks.named(late))} never entered collective {sequence}, in which others waited"
        )
        evidence = _one_of_each([positions[late[0]], collectives[0]])
        return replace(causes.STUCK_RANK.verdict(evidence, summary), ranks=late)

    def silent(self) -> JobVerdict | None:
        """Only in a log that has the launcher's lines, since a part of a log leaves out healthy ranks too."""
        echoes = self._failure.having(Role.TIMEOUT, Role.LOST_PEER, Role.NO_ANSWER, Role.WRAPPER)
        pending = filter(_has_pending, self._failure.having(Role.POSITION))
        reporting = {self._rank(event) for event in (*echoes, *pending)}
        # A timeout that names no rank may be the silent one's.
        if not self._waiting or any(self._rank(event) is None for event in self._timeouts):
            return None
        size = max(self._roster.least_size, max(self._waiting) + 1)
        if size - len(reporting - {None}) != 1 or size <= _MIN_WAITING or not self._failure.having(Role.EXIT):
            return None
        rank = next(rank for rank in range(size) if rank not in reporting)
        summary = (
            f"Rank {rank} is the only one of {size:,} that did not time out, so the others waited for it"
        )
        evidence = _one_of_each(self._timeouts[:2])
        return replace(causes.SILENT_RANK.verdict(evidence, summary), ranks=[rank])

    def unresolved(self) -> JobVerdict:
        evidence = _one_of_each(self._timeouts or self._failure.having(Role.POSITION))
        calls = {(event.fields.get("sequence"), _call(event)) for event in self._waiting.values()}
        is_everyone = len(self._waiting) >= max(self._roster.least_size, _MIN_WAITING)
        if is_everyone and len(calls) == 1 and (sequence := calls.pop()[0]):
            summary = (
                f"All {len(self._waiting):,} ranks in the log entered collective {sequence}, and none left it"
            )
            return causes.ALL_ENTERED.verdict(evidence, summary)
        return causes.HANG.verdict(evidence)


def _has_pending(position: Event) -> bool:
    return position.fields["enqueued"] != position.fields["completed"]


def _call(event: Event) -> str:
    operation = event.fields.get("operation", "")
    if operation in _EQUAL_SIZES and "elements" in event.fields:
        return f"{operation} of {event.fields['elements']} elements"
    return operation
