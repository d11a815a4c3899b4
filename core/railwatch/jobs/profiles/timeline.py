"""A pipeline's forward and backward passes, stage by stage, with what it sends and how long it waits."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from railwatch.jobs.profiles.model import Op, OpKind, OpPair, PassMarker, ProfiledJob, RankDetail
from railwatch.jobs.profiles.times import us


class Pass(NamedTuple):
    # "forward", "backward" or "weight".
    direction: str
    micro_batch: int
    start_ns: int
    end_ns: int


class TimelinePass(Struct):
    direction: str
    micro_batch: int
    start_us: float
    duration_us: float


class TimelineTransfer(Struct):
    name: str
    # "send", "receive" or "exchange".
    kind: str
    start_us: float
    duration_us: float


class TimelineStage(Struct):
    stage: int
    rank: int
    profiled: bool
    passes: list[TimelinePass]
    transfers: list[TimelineTransfer]
    pipeline_wait_us: float | None
    wait_share: float | None
    # Where its passes were timed: "host" or "device". None if it has no passes.
    timed_on: str | None


class TimelineFlow(Struct, rename={"sender": "from", "receiver": "to"}):
    """A send and its receive."""

    sender: int
    receiver: int
    sent_us: float
    received_us: float


class Timeline(Struct):
    """The answer of `job timeline`. Times count from the earliest pass or transfer of the step."""

    step: int
    duration_us: float
    micro_batches: int | None
    # The share of the step that each stage would wait if the stages were balanced.
    ideal_idle_share: float | None
    stages: list[TimelineStage]
    flows: list[TimelineFlow]
    problems: list[str]


def passes(pairs: Sequence[OpPair], within: tuple[int, int] | None) -> list[Pass]:
    """Split a rank's operators into the passes of each micro-batch.

    A micro-batch runs backward through its operators in exactly the reverse order. So, going through the
    forward operators in order, a micro-batch ends where the next one's backward operator is not the one
    that ran just before.
    """
    ordered = sorted(_without_recomputed(pairs))
    turns = {pair: turn for turn, pair in enumerate(sorted(ordered, key=lambda pair: pair.backward_ns))}
    runs: list[list[OpPair]] = []
    for pair in ordered:
        if runs and turns[pair] == turns[runs[-1][-1]] - 1:
            runs[-1].append(pair)
        else:
            runs.append([pair])
    chunks = [
        OpPair(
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


def _marked_passes(markers: Sequence[PassMarker], of_operators: list[Pass]) -> list[Pass]:
    """Markers without numbers are counted: the nth backward pass belongs to the nth forward pass."""
    ordered = sorted(markers, key=lambda each: each.start_ns)
    # Counting is wrong for an interleaved schedule, so the operators' numbers are used if they fit.
    operators_fit = [each.direction for each in ordered] == [each.direction for each in of_operators]
    counts: Counter[str] = Counter()
    found = []
    for at, each in enumerate(ordered):
        micro_batch = each.micro_batch
        if micro_batch is None:
            micro_batch = of_operators[at].micro_batch if operators_fit else counts[each.direction]
        counts[each.direction] += 1
        found.append(Pass(each.direction, micro_batch, each.start_ns, each.end_ns))
    return found


def _passes_of(detail: RankDetail, step: int) -> tuple[list[Pass], str | None]:
    """A rank's passes, and where they were timed. Markers are preferred, unless they lack a direction."""
    of_operators = passes(detail.pairs, detail.steps.get(step))
    markers = [each for each in detail.markers if each.step in (None, step)]
    if markers and {each.direction for each in markers} >= {each.direction for each in of_operators}:
        return _marked_passes(markers, of_operators), "device" if markers[0].on_device else "host"
    return of_operators, "host" if of_operators else None


def _is_plain(own: list[Pass]) -> bool:
    """Whether it runs whole passes one at a time. DualPipeV does not, and so waits less."""
    return len({each.start_ns for each in own if each.direction != "weight"}) == len(own)


def _without_recomputed(pairs: Sequence[OpPair]) -> list[OpPair]:
    """A checkpoint's backward operator runs its forward ones again."""
    backward = sorted(pair[2:] for pair in pairs)
    starts = [start for start, _ in backward]
    latest_ends = list(itertools.accumulate((end for _, end in backward), max))
    kept = []
    for pair in pairs:
        started = bisect.bisect_left(starts, pair.forward_ns)
        if not started or latest_ends[started - 1] <= pair.forward_ns:
            kept.append(pair)
    return kept


def _numbers(backward_ns: list[int]) -> list[int]:
    """Each chunk's micro-batch. An interleaved schedule sends a few through each virtual stage in turn."""
    count = len(backward_ns)
    first = min(range(count), key=backward_ns.__getitem__, default=0)
    few = next((at for at in range(1, count) if backward_ns[at] < backward_ns[at - 1]), count)
    if not first or first % few:
        return list(range(count))
    return [at // (first + few) * few + at % few for at in range(count)]


def of(
    job: ProfiledJob, ranks: Sequence[int], details: Mapping[int, RankDetail], step: int, problems: list[str]
) -> Timeline:
    """`ranks` are one pipeline's, by stage."""
    own_passes = {}
    timed_on = {}
    for number, detail in details.items():
        own_passes[number], timed_on[number] = _passes_of(detail, step)
    transfers = {
        n: [op for op in detail.ops if op.step == step and op.kind.is_point_to_point]
        for n, detail in details.items()
    }
    spans: list[Op | Pass] = [*itertools.chain(*own_passes.values()), *itertools.chain(*transfers.values())]
    zero_ns = min((each.start_ns for each in spans), default=0)

    def start_and_duration_us(each: Op | Pass) -> tuple[float, float]:
        return us(each.start_ns - zero_ns), us(each.end_ns - each.start_ns)

    stages = []
    for stage, number in enumerate(ranks):
        times = job.ranks[number].steps.get(step) if number in job.ranks else None
        wait_ns = times.pipeline_wait_ns if times else None
        wait_share = None
        if times and times.span_ns and wait_ns is not None:
            wait_share = round(wait_ns / times.span_ns, 4)
        stages.append(
            TimelineStage(
                stage=stage,
                rank=number,
                profiled=times is not None,
                passes=[
                    TimelinePass(each.direction, each.micro_batch, *start_and_duration_us(each))
                    for each in own_passes.get(number, ())
                ],
                transfers=[
                    TimelineTransfer(op.name, op.kind.name.lower(), *start_and_duration_us(op))
                    for op in transfers.get(number, ())
                ],
                pipeline_wait_us=us(wait_ns),
                wait_share=wait_share,
                timed_on=timed_on.get(number),
            )
        )
    micro_batches = max((each.micro_batch + 1 for own in own_passes.values() for each in own), default=0)
    ideal_idle_share = None
    most_forward = max((sum(p.direction == "forward" for p in own) for own in own_passes.values()), default=0)
    if most_forward and all(map(_is_plain, own_passes.values())):
        virtual_stages = most_forward / micro_batches
        ideal_idle_share = round((len(ranks) - 1) / (micro_batches * virtual_stages + len(ranks) - 1), 4)
    return Timeline(
        step=step,
        duration_us=us(max((each.end_ns for each in spans), default=0) - zero_ns),
        micro_batches=micro_batches or None,
        ideal_idle_share=ideal_idle_share,
        stages=stages,
        flows=[
            TimelineFlow(sender, receiver, us(send.start_ns - zero_ns), us(receive.end_ns - zero_ns))
            for sender, send, receiver, receive in _flows(ranks, transfers)
        ],
        problems=problems,
    )


def _flows(ranks: Sequence[int], transfers: Mapping[int, list[Op]]) -> list[tuple[int, Op, int, Op]]:
    """The nth send from one rank to another is its nth receive. Where the counts differ, none is paired."""
    ends: dict[tuple[int, int], dict[OpKind, list[Op]]] = defaultdict(lambda: defaultdict(list))
    for stage, number in enumerate(ranks):
        for op in transfers.get(number, ()):
            other = 1 - stage if len(ranks) == 2 else op.peer
            if other is not None and 0 <= other < len(ranks):
                way = (number, ranks[other]) if op.kind is OpKind.SEND else (ranks[other], number)
                ends[way][op.kind].append(op)
    return [
        (sender, send, receiver, got)
        for (sender, receiver), own in ends.items()
        if len(own[OpKind.SEND]) == len(own[OpKind.RECEIVE])
        for send, got in zip(own[OpKind.SEND], own[OpKind.RECEIVE], strict=True)
    ]
