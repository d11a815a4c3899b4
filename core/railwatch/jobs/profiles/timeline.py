"""A pipeline's forward and backward passes, stage by stage, with what it sends and how long it waits."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from railwatch.jobs.profiles.model import Detail, Kind, Op, Pair, ProfiledJob
from railwatch.jobs.profiles.summary import Json
from railwatch.jobs.profiles.times import us


class Pass(NamedTuple):
    # "forward" or "backward".
    direction: str
    micro_batch: int
    start_ns: int
    end_ns: int


def passes(pairs: Sequence[Pair], within: tuple[int, int] | None) -> list[Pass]:
    """A micro-batch runs backward through its operators in just the reverse order."""
    ordered = sorted(_without_recomputed(pairs))
    turns = {pair: turn for turn, pair in enumerate(sorted(ordered, key=lambda pair: pair.backward_ns))}
    runs: list[list[Pair]] = []
    for pair in ordered:
        if runs and turns[pair] == turns[runs[-1][-1]] - 1:
            runs[-1].append(pair)
        else:
            runs.append([pair])
    chunks = [
        Pair(
            run[0].forward_ns,
            max(p.forward_end_ns for p in run),
            run[-1].backward_ns,
            max(p.backward_end_ns for p in run),
        )
        for run in runs
        if not within or within[0] <= run[0].forward_ns < within[1]
    ]
    found = []
    for chunk, micro_batch in zip(chunks, _numbers([chunk.backward_ns for chunk in chunks]), strict=True):
        found += [Pass("forward", micro_batch, *chunk[:2]), Pass("backward", micro_batch, *chunk[2:])]
    return sorted(found, key=lambda each: each.start_ns)


def _without_recomputed(pairs: Sequence[Pair]) -> list[Pair]:
    """A checkpoint's backward operator runs its forward ones again."""
    backward = sorted(pair[2:] for pair in pairs)
    starts, reached = (
        [start for start, _ in backward],
        list(itertools.accumulate((e for _, e in backward), max)),
    )
    return [
        p
        for p in pairs
        if not (at := bisect.bisect_left(starts, p.forward_ns)) or reached[at - 1] <= p.forward_ns
    ]


def _numbers(backward_ns: list[int]) -> list[int]:
    """An interleaved schedule sends a few micro-batches through each of a rank's parts in turn."""
    count = len(backward_ns)
    first = min(range(count), key=backward_ns.__getitem__, default=0)
    few = next((at for at in range(1, count) if backward_ns[at] < backward_ns[at - 1]), count)
    if not first or first % few:
        return list(range(count))
    return [at // (first + few) * few + at % few for at in range(count)]


def of(job: ProfiledJob, ranks: Sequence[int], details: Mapping[int, Detail], step: int) -> Json:
    """`ranks` are one pipeline's, by stage. Times count from the earliest of the step."""
    own_passes = {n: passes(detail.pairs, detail.steps.get(step)) for n, detail in details.items()}
    transfers = {
        n: [op for op in detail.ops if op.step == step and op.kind.is_point_to_point]
        for n, detail in details.items()
    }
    spans: list[Op | Pass] = [each for own in (*own_passes.values(), *transfers.values()) for each in own]  # type: ignore[attr-defined]
    zero_ns = min((each.start_ns for each in spans), default=0)

    def when(each: Op | Pass) -> Json:
        return {"start_us": us(each.start_ns - zero_ns), "duration_us": us(each.end_ns - each.start_ns)}

    stages = []
    for stage, number in enumerate(ranks):
        times = job.ranks[number].steps.get(step) if number in job.ranks else None
        wait_ns = times.pipeline_wait_ns if times else None
        stages.append(
            {
                "stage": stage,
                "rank": number,
                "profiled": times is not None,
                "passes": [
                    {"direction": each.direction, "micro_batch": each.micro_batch} | when(each)
                    for each in own_passes.get(number, ())
                ],
                "transfers": [
                    {"name": op.name, "kind": op.kind.name.lower()} | when(op)
                    for op in transfers.get(number, ())
                ],
                "pipeline_wait_us": us(wait_ns),
                "wait_share": round(wait_ns / times.span_ns, 4)
                if times and times.span_ns and wait_ns is not None
                else None,
            }
        )
    micro_batches = max((each.micro_batch + 1 for own in own_passes.values() for each in own), default=0)
    parts = max((len(own) // 2 for own in own_passes.values()), default=0) / max(1, micro_batches)
    idle = (len(ranks) - 1) / (micro_batches * parts + len(ranks) - 1) if micro_batches else None
    return {
        "step": step,
        "duration_us": us(max((each.end_ns for each in spans), default=0) - zero_ns),
        "micro_batches": micro_batches or None,
        "ideal_idle_share": idle and round(idle, 4),
        "stages": stages,
        "flows": [
            {
                "from": a,
                "to": b,
                "sent_us": us(send.start_ns - zero_ns),
                "received_us": us(got.end_ns - zero_ns),
            }
            for a, send, b, got in _flows(ranks, transfers)
        ],
    }


def _flows(ranks: Sequence[int], transfers: Mapping[int, list[Op]]) -> list[tuple[int, Op, int, Op]]:
    """The nth send from one rank to another is its nth receive. Where the counts differ, none is paired."""
    ends: dict[tuple[int, int], dict[Kind, list[Op]]] = defaultdict(lambda: defaultdict(list))
    for stage, number in enumerate(ranks):
        for op in transfers.get(number, ()):
            other = 1 - stage if len(ranks) == 2 else op.peer
            if other is not None and 0 <= other < len(ranks):
                way = (number, ranks[other]) if op.kind is Kind.SEND else (ranks[other], number)
                ends[way][op.kind].append(op)
    return [
        (sender, send, receiver, got)
        for (sender, receiver), own in ends.items()
        if len(own[Kind.SEND]) == len(own[Kind.RECEIVE])
        for send, got in zip(own[Kind.SEND], own[Kind.RECEIVE], strict=True)
    ]
