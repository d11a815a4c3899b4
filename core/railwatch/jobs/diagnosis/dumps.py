"""One rank's dump of PyTorch's flight recorder, reduced to the calls that can explain a hang."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.util.text import clean

# Our choice: a host runs ahead of its GPU by at most the launch queue, which holds about 1,000 kernels. Only
# the oldest unfinished calls of a group can block it.
_CALLS_OF_A_GROUP = 8
# "coalesced" for sends and receives, and such as "ALLGATHER_coalesced" for an uneven collective.
_BATCH = re.compile(r"(?:[A-Z_]+_)?coalesced")
# Up to this format, which torch 2.7 writes, sends and receives can use up the collectives' numbers.
_SHARED_NUMBERS_UP_TO = (2, 4)


class _Entry(Struct):
    process_group: tuple[str, str]
    profiling_name: str
    # Format 1 has one count for collectives, sends and receives.
    seq_id: int = 0
    collective_seq_id: int = 0
    p2p_seq_id: int = 0
    is_p2p: bool = False
    pg_id: int = -1
    op_id: int = 0
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    state: str = ""
    retired: bool = False
    time_created_ns: int = 0
    timeout_ms: int = 600_000


class _GroupConfig(Struct):
    # A list, as text.
    ranks: str = "[]"


class _GroupStatus(Struct):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class _Dump(Struct):
    version: str
    entries: list[Any] = []
    pg_config: dict[str, _GroupConfig] = {}
    pg_status: dict[str, _GroupStatus] = {}


class Call(Struct, frozen=True, array_like=True):
    group: str
    # Counts the group's collectives, or for a send or a receive, this rank's.
    sequence: int
    # Such as "all_reduce" or "send 0->3".
    operation: str
    elements: int
    dtype: str
    is_p2p: bool
    is_finished: bool


class RankDump(Struct, array_like=True):
    # Oldest first: the first unfinished calls of each group, and its last collective.
    calls: list[Call]
    # By group's name, its members as the dump spells them, and its description.
    members: dict[str, str]
    descriptions: dict[str, str]
    # By group's name, the last collective that is known to have finished.
    finished: dict[str, int]
    # By group's name, the number of its last finished work, which may be a send or a receive.
    last_completed: dict[str, int]
    # The groups in which it sends or receives.
    p2p_groups: list[str]
    # Whether its collectives' numbers in those groups are its own, and not the group's.
    shares_numbers: bool
    # Whether it has only the unfinished entries.
    is_partial: bool
    # Whether it made calls that it has no entries for, as Gloo's sends and receives are.
    has_gaps: bool
    # Gloo runs on the host, and records a call that has failed as finished.
    has_device: bool
    last_call_unix_s: float
    timeout_s: float


def reduced(document: object) -> RankDump:
    """From the plain data of a pickle or of JSON, in which numbers can be text."""
    try:
        dump = msgspec.convert(document, _Dump, strict=False)
        return _reduced(dump, msgspec.convert(_relevant(dump.entries), list[_Entry], strict=False))
    except KeyError as error:
        raise RailwatchError(f"not a flight-recorder dump: an entry has no {error}") from None
    except (msgspec.ValidationError, TypeError, IndexError) as error:
        raise RailwatchError(f"not a flight-recorder dump: {clean(str(error), 100)}") from None


def _relevant(entries: Sequence[Any]) -> list[Any]:
    """Nearly all entries have finished, and checking their types would double the time that a dump takes."""
    seen = set()
    relevant = []
    for entry in reversed(entries):
        name = entry["profiling_name"]
        has_finished = entry["retired"] and (entry["state"] == "completed" or name[:4] == "gloo")
        # The last finished collective of each group, and its last finished send or receive.
        kind = (entry["process_group"][0], name[5:9] in ("send", "recv"))
        if not has_finished or kind not in seen or name[-9:] == "coalesced":
            relevant.append(entry)
        if has_finished:
            seen.add(kind)
    return relevant[::-1]


def _reduced(dump: _Dump, entries: Sequence[_Entry]) -> RankDump:
    calls = list(_calls(entries, dump.pg_status))[::-1]
    last = {call.group: call for call in calls if not call.is_p2p}
    finished = {call.group: call.sequence for call in calls if call.is_finished and not call.is_p2p}
    kept = []
    counts: dict[tuple[str, bool], int] = {}
    for call in calls:
        key = (call.group, call.is_p2p)
        counts[key] = counts.get(key, 0) + (not call.is_finished)
        if call is last.get(call.group) or (not call.is_finished and counts[key] <= _CALLS_OF_A_GROUP):
            kept.append(call)
    # A dump of only the unfinished entries: a group's collectives finish in order.
    for call in kept:
        if not (call.is_finished or call.is_p2p):
            finished.setdefault(call.group, call.sequence - 1)
    has_device = not any(entry.profiling_name.startswith("gloo") for entry in entries)
    statuses = dump.pg_status.values()
    has_gaps = any(entry.op_id > entry.collective_seq_id for entry in entries) and not has_device
    if not entries:
        has_gaps = not statuses or any(
            each.last_enqueued_collective != each.last_completed_collective for each in statuses
        )
    version = tuple(int(part[:4]) for part in re.findall(r"[0-9]+", dump.version))
    return RankDump(
        calls=kept,
        members={name: config.ranks for name, config in dump.pg_config.items()},
        descriptions=dict(entry.process_group for entry in entries),
        finished=finished,
        last_completed=_last_completed(dump, entries),
        p2p_groups=sorted({call.group for call in calls if call.is_p2p}),
        shares_numbers=version <= _SHARED_NUMBERS_UP_TO or any(entry.seq_id for entry in entries),
        is_partial=_is_partial(entries),
        has_gaps=has_gaps,
        has_device=has_device,
        last_call_unix_s=max((entry.time_created_ns for entry in entries), default=0) / 1e9,
        timeout_s=max((entry.timeout_ms for entry in entries), default=0) / 1000,
    )


def _is_partial(entries: Sequence[_Entry]) -> bool:
    return not any(entry.state == "completed" or entry.retired for entry in entries)


def _last_completed(dump: _Dump, entries: Sequence[_Entry]) -> dict[str, int]:
    """`pg_status` goes by a number of the rank's own. That and a group's name both rise with each group."""
    if not all(key.isdecimal() and len(key) < 10 for key in (*dump.pg_config, *dump.pg_status)):
        return {}
    names = dict(zip(sorted(dump.pg_status, key=int), sorted(dump.pg_config, key=int), strict=False))
    agrees = all(names.get(str(entry.pg_id)) == entry.process_group[0] for entry in entries)
    if not agrees or len(dump.pg_status) != len(dump.pg_config):
        return {}
    return {name: dump.pg_status[key].last_completed_collective for key, name in names.items()}


def _calls(entries: Sequence[_Entry], statuses: dict[str, _GroupStatus]) -> Iterator[Call]:
    """Newest first. A batch's parts stay "scheduled" for ever, and the entry after them has the state."""
    batches: dict[tuple[str, int, int], bool] = {}
    # A dump of only the unfinished entries has the parts of finished batches, but not the batches.
    is_partial = _is_partial(entries)
    sizes = Counter((entry.process_group[0], entry.p2p_seq_id) for entry in entries if entry.is_p2p)
    batching = {group for (group, _), size in sizes.items() if size > 1}
    batching |= {entry.process_group[0] for entry in entries if entry.profiling_name.endswith(":coalesced")}
    for entry in reversed(entries):
        group = entry.process_group[0]
        backend, _, operation = entry.profiling_name.partition(":")
        is_finished = entry.retired if backend == "gloo" else entry.state == "completed"
        sequence = entry.seq_id or entry.collective_seq_id
        key = (group, sequence, entry.p2p_seq_id)
        is_p2p = entry.is_p2p or operation.startswith(("send", "recv"))
        if _BATCH.fullmatch(operation):
            batches[key] = is_finished
            if is_p2p or not sequence:
                continue
        elif operation.endswith("_oop"):
            continue
        elif is_partial and is_p2p:
            status = statuses.get(str(entry.pg_id), _GroupStatus(0))
            is_finished = (
                group in batching or status.last_completed_collective == status.last_enqueued_collective
            )
        yield Call(
            group=group,
            sequence=entry.p2p_seq_id if is_p2p else sequence,
            operation=operation,
            elements=sum(math.prod(sizes[:16]) for sizes in entry.input_sizes) % 2**63,
            dtype=entry.input_dtypes[0] if entry.input_dtypes else "",
            is_p2p=is_p2p,
            is_finished=batches.get(key, is_finished) if is_p2p else is_finished,
        )
