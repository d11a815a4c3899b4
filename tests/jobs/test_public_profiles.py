"""Real profiles, against the results of their own profilers and of MindStudio Insight's and HTA's tests."""

import math
import shutil

import pytest
from msgspec.structs import replace

from railwatch.jobs.profiles import experts, grid, layout, timeline, times
from railwatch.jobs.profiles import summary as profile_summary
from railwatch.jobs.profiles.model import OpKind
from railwatch.jobs.profiles.strategy import Strategy
from railwatch.jobs.traces import ascend, ascend_cluster, expert_files, folder
from railwatch.jobs.traces.ascend_parts import group_hash
from railwatch.jobs.traces.profile import Profile
from tests.support import needs

SPLIT = ("computing", "exposed_communication", "overlapped", "free")
VENDORS = {
    "qwen3-pp2-dp2": [
        (231290.10, 420174.26, 0, 158558.00),
        (230903.72, 441708.38, 0, 136819.56),
        (400448.26, 277649.66, 0, 131705.28),
        (401131.70, 261498.44, 0, 147520.20),
    ],
    "ddp-text-level1": [
        (8873.756, 101963.203, 4028.675, 25744.050),
        (8878.295, 96359.047, 4016.239, 26675.274),
    ],
    "ddp-db-level1": [(8903.431, 98071.947, 4036.153), (8915.634, 94556.050, 4034.140)],
}


def opened(name):
    return Profile(needs.capture(f"job-profiles/{name}"))


def summary(profile, step=None):
    return profile_summary.summary(profile.job, profile.layout, step)


def split(row, names=SPLIT):
    return tuple(row.measure_us(name) for name in names)


@pytest.mark.parametrize(
    ("name", "without", "ranks"),
    [
        ("qwen3-pp2-dp2", (), [0, 1, 2, 3]),
        ("qwen3-pp2-dp2", ("step_trace_time.csv", "communication.json"), [0, 1, 2, 3]),
        ("qwen3-pp2-dp2", ("step_trace_time.csv", "analysis.db"), [0, 2]),
        ("ddp-text-level1", (), [0, 1]),
        ("ddp-text-level1", ("step_trace_time.csv",), [0, 1]),
        ("ddp-text-level1", ("step_trace_time.csv", "kernel_details.csv"), [0, 1]),
        ("ddp-db-level1", (), [0, 1]),
        ("ddp-db-level1", ("analysis.db",), [0, 1]),
    ],
)
def test_each_of_ascends_files_gives_the_vendors_results(tmp_path, name, without, ranks):
    source = needs.capture(f"job-profiles/ascend/{name}")
    shutil.copytree(source, tmp_path / "job", ignore=shutil.ignore_patterns(*without))
    before = sorted((tmp_path / "job").rglob("*"))
    rows = summary(Profile(tmp_path / "job")).ranks
    assert [row.rank for row in rows] == ranks and sorted((tmp_path / "job").rglob("*")) == before
    for row in rows:
        wanted = VENDORS[name][row.rank]
        assert split(row)[: len(wanted)] == pytest.approx(wanted, abs=0.1)


def test_the_two_stage_job_is_unbalanced_and_has_no_bad_device():
    profile = opened("ascend/qwen3-pp2-dp2")
    found = summary(profile)
    assert found.slow_ranks == [] and profile.layout[:2] == (Strategy(dp=2, pp=2), "recorded")
    ((kind, ranks, words),) = [(each.kind, each.ranks, each.summary) for each in found.findings]
    assert (kind, ranks) == ("stage-imbalance", (2, 3)) and "1.73 times" in words
    assert [(row.device, row.bubble_us) for row in found.ranks] == [(f"npu{n}", 0) for n in (0, 1, 4, 5)]
    waits = [row.pipeline_wait_us for row in found.ranks]
    assert waits == pytest.approx([313878, 322981, 72664, 74987], abs=1)
    own = profile_summary.statistics(
        profile.job, profile.layout, profile.job.rank(0), profile.ops(0)[0], None, []
    )
    assert {each.core: (each.count, each.duration_us) for each in own.cores} == {
        "AI_VECTOR_CORE": (1857, 68795.30),
        "AI_CORE": (336, 58022.86),
        "MIX_AIC": (56, 87847.32),
        "MIX_AIV": (199, 16624.62),
        "COMMUNICATION": (15, 420174.26),
    }
    assert own.communication_by_group_us["dp_cp"] == pytest.approx(65412, abs=1)


@pytest.mark.parametrize(
    "name", ["ascend/ddp-text-level1", "ascend/ddp-db-level1", "kineto/two-of-128-ranks"]
)
def test_two_ranks_of_many_blame_neither(name):
    assert [each.kind for each in summary(opened(name)).findings] == ["unprofiled"]


def test_the_passes_of_real_traces():
    (stage,) = opened("ascend/ddp-text-level1").timeline(0, None).stages
    assert [each.duration_us for each in stage.passes] == [20531.26, 6725.98]
    detail, _ = folder.detail(opened("kineto/a100-nccl-metadata").job.rank(0))
    assert (len(detail.pairs), len(timeline.passes(detail.pairs, None))) == (3 * 181, 6)
    assert len(folder.detail(opened("ascend/ddp-db-level1").job.rank(0))[0].pairs) == 27


def test_the_clusters_summary_in_four_dimensions():
    profile = opened("ascend/cluster-16rank")
    assert (summary(profile).rank_count, summary(profile).slow_ranks) == (16, [])
    assert profile.layout.stages == {rank: rank // 8 for rank in range(16)}
    profile.choose("tp=2 cp=2 dp=2 pp=2 ep=2")
    grids = [grid.arrange(profile.job, profile.layout, each, None).elements for each in grid.DIMENSIONS]
    assert list(map(len, grids)) == [2, 4, 8, 16]
    assert [each.values["computing_us"] for each in grids[0]] == pytest.approx(
        [156383.390, 155493.998], abs=0.002
    )
    assert [getattr(grids[1][1], key) for key in ("name", "formatted_ranks", "x", "y")] == [
        "dp1-pp0",
        "4-7",
        1,
        0,
    ]


def test_recorded_groups_give_the_strategy(tmp_path):
    source = needs.capture("job-profiles/ascend/groups-tp2-pp2-dp2")
    assert group_hash("10.174.216.241%enp189s0f1_55000_0_1738895506630464") == "6960437680420871035"
    for job in (ascend_cluster.read(source), ascend.read(source)):
        assert job.groups["6960437680420871035"] == ("tp", (0, 1))
        assert layout.of(job, None)[:2] == (Strategy(tp=2, dp=2, pp=2), "recorded")


def test_sampled_nccl_traces():
    profile, names = (
        opened("kineto/two-of-128-ranks"),
        ("span", "computing", "communication", "overlapped", "free"),
    )
    assert [split(row, names) for step in (551, 552) for row in summary(profile, step).ranks] == [
        (600058, 106252, 195327, 23068, 321547),
        (600674, 135548, 168027, 33691, 330790),
        (615601, 104068, 200872, 36148, 346809),
        (623286, 136425, 211026, 41839, 317674),
    ]
    assert [row.free_us - row.copying_us for row in summary(profile, 551).ranks] == [321378, 328671]


def test_nccl_kernels_with_their_groups():
    profile = opened("kineto/a100-nccl-metadata")
    rows = profile_summary.op_rows(profile.ops(0)[0], True, None, None, "duration")
    assert (len(rows), rows[0].type, rows[0].more["In msg nelems"]) == (21, "allreduce", "2049000")
    assert list(profile.job.groups.values()) == [("default_pg", (0, 1))]
    results = split(summary(profile, 4).ranks[0], ("span", "computing", "communication", "overlapped"))
    assert results == pytest.approx((215769.4, 38506.4, 11989.0, 1825.3), abs=0.1)


def test_an_h100_against_tracelens():
    profile = opened("kineto/h100-qwen")
    span, free, copying = split(summary(profile).ranks[0], ("span", "free", "copying"))
    assert (span, free - copying) == pytest.approx((34892.4, 2986.9), abs=0.1)
    # It takes a memset for computing.
    computing = (op for op in profile.ops(0)[0] if op.kind is OpKind.COMPUTE or op.type == "gpu_memset")
    assert times.covered_ns(computing) / 1000 == pytest.approx(31903.1, abs=0.1)


def test_mtia_against_hta():
    profile = opened("kineto/mtia")
    # It rounds every interval inwards to whole microseconds.
    ops = [
        replace(op, start_ns=-(-op.start_ns // 1000), end_ns=op.end_ns // 1000) for op in profile.ops(0)[0]
    ]
    own = times.by_step([op for op in ops if op.end_ns >= op.start_ns], {})[1]
    shares = [
        100 * part / own.span_ns for part in (own.free_ns - own.copying_ns, own.computing_ns, own.copying_ns)
    ]
    assert shares == pytest.approx([42.382, 54.812, 2.805], abs=0.01)
    assert math.isclose(own.computing_ns, 7305597, abs_tol=1)


@pytest.mark.parametrize(
    "name",
    [
        "control",
        "symmetric-memory",
        "deepseek-ep",
        "flashinfer",
        "msccl",
        "stack-bad-byte",
        "stack-raw-quotes",
    ],
)
def test_the_same_straggler_with_any_library_and_any_frame_name(name):
    found = summary(Profile(needs.capture(f"field/traces/{name}")))
    assert [(each.rank, each.cause, each.lost_us) for each in found.slow_ranks] == [(1, "compute", 8000)]
    assert not found.problems


def test_mindies_dump_and_deployment():
    def read(name):
        return expert_files.read(
            expert_files.find(needs.capture(f"job-profiles/experts/mindie/{name}")), None
        )

    def heat(loads, stage, *shape):
        return experts.heat({"v": loads}, "v", stage, experts.ModelShape(*shape))

    dump = read("expert_hotspot")
    plain = {stage: heat(dump, stage) for stage in dump}
    assert (len(plain["decode"].cells), plain["decode"].tokens, plain["prefill"].tokens) == (
        232,
        14697255,
        243269632,
    )
    cells = heat(dump, "decode", 61, 4, [0, 2]).cells
    assert (len(cells), [cells[at].tokens for at in (5, 1, 8, 243)]) == (244, [35661, 0, 0, 0])
    placed = heat(read("expert_deployment"), "prefill")
    assert (len(placed.cells), placed.experts, placed.tokens) == (18560, 256, None)
