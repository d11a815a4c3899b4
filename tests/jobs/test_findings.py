import json

import pytest

from railwatch.jobs.places import RankPlace
from railwatch.jobs.profiles import grid, stragglers, summary, timeline
from railwatch.jobs.profiles.model import OpPair
from railwatch.jobs.traces.profile import Profile
from tests.support import traces

TP_DP = [("tp", [0, 1]), ("tp", [2, 3]), ("dp", [0, 2]), ("dp", [1, 3])]
HEALTHY, WAITING = [("compute", 50), ("dp", 10)], [("compute", 50), ("dp", 40)]


def found(tmp_path, ranks, groups=(), world=None):
    for rank, steps in enumerate(ranks):
        traces.kineto(tmp_path, rank, steps, world or len(ranks), groups)
    profile = Profile(tmp_path)
    return [
        (each.kind, each.cause, each.ranks) for each in stragglers.findings(profile.job, profile.layout, None)
    ]


@pytest.mark.parametrize(
    ("ranks", "wanted"),
    [
        ([[HEALTHY], [[("compute", 52), ("dp", 8)]]], []),
        ([[WAITING], [[("compute", 80), ("dp", 10)]]], [("slow-rank", "compute", (1,))]),
        (
            [[[("compute", 25), ("idle", 30), ("compute", 25), ("dp", 10)]], [WAITING]],
            [("slow-rank", "host", (0,))],
        ),
        ([[[("idle", 30), *HEALTHY]], [WAITING]], [("slow-rank", "host", (0,))]),
        (
            [[HEALTHY, HEALTHY, WAITING], [HEALTHY, HEALTHY, [("idle", 30), *HEALTHY]]],
            [("occasional", "host", (1,))],
        ),
        (
            [[[("compute", 70), ("dp", 20)]], [WAITING], [[("compute", 80), ("dp", 10)]], [WAITING]],
            [("slow-rank", "compute", (2,)), ("slow-rank", "compute", (0,))],
        ),
    ],
)
def test_who_waits_least_is_slow(tmp_path, ranks, wanted):
    assert found(tmp_path, ranks) == wanted


def test_one_that_is_late_for_having_waited_is_not_blamed(tmp_path):
    def step(compute_ms, tp_ms, dp_ms):
        return [[("compute", compute_ms), ("tp", tp_ms), ("dp", dp_ms)]]

    ranks = [step(50, 5, 35), step(50, 5, 35), step(50, 35, 5), step(80, 5, 5)]
    assert found(tmp_path, ranks, TP_DP) == [("slow-rank", "compute", (3,))]


@pytest.mark.parametrize(
    ("dp_ms", "wanted"), [(5, ("slow-group", "network", (2, 3))), (25, ("slow-rank", "network", (3,)))]
)
def test_a_group_that_is_slow_with_no_one_late_has_a_slow_network(tmp_path, dp_ms, wanted):
    times = [(5, 25, dp_ms), (5, 20 + dp_ms, 5), (25, 5, dp_ms), (25, dp_ms, 5)]
    ranks = [[[("compute", 50), *zip(("tp", "dp", "all"), own, strict=True)]] for own in times]
    assert found(tmp_path, ranks, TP_DP) == [wanted]


def test_a_slow_link_on_ascend(tmp_path):
    for rank, transit_ms in enumerate((20, 20, 60)):
        moved = {"Transit Size(MB)": 500, "Transit Time(ms)": transit_ms}
        op = {
            "Communication Time Info": {"Elapse Time(ms)": 60},
            "Communication Bandwidth Info": {"RDMA": moved, "SDMA": moved},
        }
        steps = "Step,Computing,Communication(Not Overlapped),Communication,Free\n,100000,60000,60000,0\n"
        ops = {"step": {"collective": {"hcom_allReduce__1_0_1@1": op, "Total Op Info": op}}}
        traces.ascend(tmp_path, rank, step_trace_time_csv=steps, communication_json=json.dumps(ops))
    (finding,) = stragglers.findings((profile := Profile(tmp_path)).job, profile.layout, None)
    assert (
        finding[:4] == ("slow-rank", "network", (2,), 40_000_000)
        and "Rank 2 reaches 8.33 GB/s over RDMA" in finding.summary
    )


def test_stages_are_not_compared_and_unknown_ones_blame_no_one(tmp_path):
    ranks = [[[("compute", ms), ("send", 100 - ms)]] for ms in (40, 40, 80, 80)]
    assert {each[:2] for each in found(tmp_path, ranks)} == {("unsure", "")}
    assert found(tmp_path, ranks, [("pp", [0, 2]), ("pp", [1, 3])]) == [("stage-imbalance", "", (2, 3))]


@pytest.mark.parametrize(
    ("count", "last", "wanted"),
    [
        (2, (101, 10, 39, 0), ("slow-rank", "host", (1,))),
        (4, (100, 10, 40, 0), ("slow-rank", "host", (3,))),
        (8, (130, 10, 10, 0), ("slow-rank", "compute", (7,))),
        # Four ranks may be four stages, and a rank that receives is in a pipeline.
        (4, (130, 10, 10, 0), ("unsure", "", (3,))),
        (4, (100, 10, 40, 5), ("unsure", "", (3,))),
        (8, (130, 10, 10, 5), ("unsure", "", (7,))),
    ],
)
def test_ranks_that_compute_equally_long_and_receive_nothing_are_one_stage(tmp_path, count, last, wanted):
    """Step times alone, in ms, which do not say whether the job has a pipeline."""
    head = "Step,Computing,Communication(Not Overlapped),Free,Bubble,Communication\n1,"
    for rank, row in enumerate([(100, 40, 10, 0)] * (count - 1) + [last]):
        cells = ",".join(str(1000 * ms) for ms in (*row, row[1]))
        traces.ascend(tmp_path, rank, step_trace_time_csv=head + cells)
    profile = Profile(tmp_path)
    assert not profile.layout.stages
    assert [each[:3] for each in stragglers.findings(profile.job, profile.layout, None)] == [wanted]


def test_batched_sends_do_not_make_a_stage_of_a_rank_that_computes_as_long_as_the_rest(tmp_path):
    waiting = [[("compute", 50), ("send", 40)]]
    late = [[("compute", 50), ("idle", 30), ("send", 10)]]
    assert found(tmp_path, [waiting, late, waiting, waiting]) == [("slow-rank", "host", (1,))]
    shorter = [[("compute", 50), ("send", 10)]]
    assert found(tmp_path, [shorter, waiting, waiting, waiting]) == [("unsure", "", (0,))]


def test_replicas_that_never_meet_are_judged_apart(tmp_path):
    ranks = [[[("compute", own), ("tp", wait)]] for own, wait in ((50, 10), (50, 10), (50, 50), (90, 10))]
    assert found(tmp_path, ranks, TP_DP) == [("slow-rank", "compute", (3,))]


def test_what_cannot_be_told_is_unsure(tmp_path):
    pipeline = [("pp", [0, 2]), ("pp", [1, 3]), ("tp", [0, 1]), ("tp", [2, 3])]
    one_replica = [[[("compute", ms), ("send", 100 - ms)]] for ms in (40, 40, 80, 80)]
    assert found(tmp_path, one_replica, pipeline) == [("unsure", "compute", (2, 3))]
    assert found(tmp_path, [[WAITING], *[[[("compute", 80), ("dp", 10)]]] * 3]) == [
        ("unsure", "compute", (1, 2, 3))
    ]
    starved = [[[("compute", 40), ("idle" if rank == 2 else "send", 50), ("send", 10)]] for rank in range(4)]
    assert found(tmp_path, starved, [("pp", [0, 1, 2, 3])]) == [("unsure", "host", (2,))]


def test_ranks_that_never_wait_give_no_finding_even_if_the_first_lacks_a_step(tmp_path):
    step = [("compute", 50)]
    assert found(tmp_path, [[step], [step, step], [step, step], [step, step]]) == []


def test_the_profiles_host_is_believed_where_the_fleet_has_it():
    place = RankPlace(("given",), "gpu0", "own.example")
    assert [place.node(known) for known in ({"own", "given"}, {"given"}, ())] == ["own", "given", "given"]


def test_missing_ranks_are_named_and_may_be_the_culprit(tmp_path):
    assert found(tmp_path, [[WAITING]] * 2, world=4) == [("unprofiled", "", ())]
    profile = Profile(tmp_path)
    assert summary.summary(profile.job, profile.layout, None).missing_ranks == [2, 3]


def test_a_baseline_is_compared_by_its_mean_step_and_a_missing_side_is_missing(tmp_path):
    now, before = traces.job(tmp_path / "now"), traces.job(tmp_path / "before", slow_ms=50, steps=3)
    (before / "w1.pt.trace.json").unlink()
    elements = Profile(now).compare(Profile(before), grid.dimension_named("tp"), None, None).elements
    assert [each.difference["computing_us"] for each in elements] == [0, None, 0, 30_000]
    assert [each.baseline["computing_us"] for each in elements] == [50_000, None, 50_000, 50_000]


@pytest.mark.parametrize(
    ("schedule", "numbers"),
    [("Fa Fb Ba Fc Bb Bc", "0 1 0 2 1 2"), ("Fa Fb Fc Fd Bc Bd Ba Bb", "0 1 0 1 0 1 0 1")],
)
def test_passes_are_numbered_also_when_interleaved_or_recomputed(schedule, numbers):
    starts = {word: 100 * at for at, word in enumerate(schedule.split())}
    pairs = []
    for forward, backward in ((at, starts[f"B{word[1]}"]) for word, at in starts.items() if word[0] == "F"):
        pairs += [
            OpPair(forward, forward + 10, backward + 50, backward + 60),
            OpPair(forward + 20, forward + 30, backward, backward + 40),
        ]
        pairs.append(OpPair(backward + 5, backward + 10, backward + 20, backward + 30))
    passes = timeline.passes(pairs, None)
    assert " ".join(str(each.micro_batch) for each in passes) == numbers
    assert [(each.direction[0].upper(), each.start_ns) for each in passes] == [
        (w[0], at) for w, at in starts.items()
    ]
