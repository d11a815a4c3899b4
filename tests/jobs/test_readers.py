import contextlib
import gzip
import json
import os
import sqlite3

import pytest

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import experts
from railwatch.jobs.profiles.model import Times
from railwatch.jobs.traces import events, folder, kineto, profile
from tests.support import traces
from tests.support.traces import KERNELS, event


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: b'{"name": "x"}', "no traceEvents"),
        (lambda data: b"[1, 2]", "not a profiler's trace"),
        (lambda data: b"[" * 100_000, "not a profiler's trace"),
        (lambda data: data.decode().encode("utf-16"), "no traceEvents"),
        (lambda data: data.replace(b'"kernel"', b'"other"'), "no GPU activity"),
        (lambda data: data.replace(b'"rank": 1', b'"rank": -1'), "rank numbers must be from 0"),
        (
            lambda data: data.replace(b'"dur": 1,', b'"dur": "x",').replace(b'"ts": 0', b'"ts": "x"'),
            "unexpected value",
        ),
    ],
)
def test_a_bad_trace_is_named_and_the_others_load(tmp_path, spoil, cause):
    path = traces.job(tmp_path) / "w1.pt.trace.json"
    path.write_bytes(spoil(path.read_bytes()))
    job = folder.load(tmp_path)
    (problem,) = job.problems
    assert (
        (list(job.ranks), job.missing) == ([0, 2, 3], [1])
        and problem.startswith(str(path))
        and cause in problem
    )


def test_a_bomb_a_pipe_and_a_second_profile_are_named(tmp_path):
    traces.job(tmp_path)
    (tmp_path / "bomb.json.gz").write_bytes(
        gzip.compress(b'{"traceEvents": [') + gzip.compress(b" " * (1 << 24)) * 600
    )
    (tmp_path / "short.json.gz").write_bytes(gzip.compress(b'{"traceEvents": []}')[:-9])
    os.mkfifo(tmp_path / "pipe.json")
    traces.kineto(tmp_path, 0, [[("idle", 1), ("compute", 7)]], name="later.json.gz")
    job = folder.load(tmp_path)
    assert job.ranks[0].times(None).computing_ns == 7_000_000
    for problem, cause in zip(
        job.problems, ("64 MiB", "not a plain file", "truncated", "a later profile"), strict=True
    ):
        assert cause in problem


def test_a_trace_is_read_in_pieces_whatever_its_text_holds(tmp_path):
    awkward = event("cpu_op", 'x"},{"ph":', 1, 1, inputs=[{"a": 1}, {"b": "},{" * 20}])
    listed = [awkward] * 60_000 + [event("kernel", "gemm", 1736408883702199, 5, stream=7)]
    whole = {"traceEvents": listed, "deviceProperties": [{"id": 0}, {"id": 1}], "baseTimeNanoseconds": 3}
    (path := tmp_path / "rank5.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(whole).encode())
    batches = list(map(len, events.Trace(path)))
    assert sum(batches) == len(listed) and max(batches) < len(listed) / 5
    assert kineto.read(path)[0].ranks[5].start_ns == 1736408883702199003


@pytest.mark.parametrize("padding", [0, 20_000])
@pytest.mark.parametrize(
    "name",
    [
        b"app/options.py(0): \xff\xfe",
        b'ops = Registry("demo", "IMPL")\n(1): <module>',
        b'x = "", y',
        b'table = [{"a": 1}, {"name": "b"}]',
        b"C:\\users\\",
    ],
)
def test_a_frame_name_that_is_not_valid_json_loses_no_event(tmp_path, name, padding):
    others = [event("python_function", 'a "valid" name', 1, 1)] * padding
    bad = event("python_function", "BAD", 1, 1)
    about = {"name": "process_name", "ph": "M", "args": {"name": "python"}}
    listed = [about, bad, *others, bad, event("kernel", "gemm", 10, 5, stream=7), *others, bad]
    (path := tmp_path / "rank0.json").write_bytes(
        json.dumps({"traceEvents": listed}).encode().replace(b"BAD", name)
    )
    names = [each.name for batch in events.Trace(path) for each in batch]
    assert names == [each["name"].replace("BAD", name.decode(errors="replace")) for each in listed]
    assert folder.load(tmp_path).ranks[0].steps[0].computing_ns == 5000


def test_a_hole_in_a_trace_is_not_taken_for_a_bad_name(tmp_path):
    whole = json.dumps({"traceEvents": [event("kernel", name, 1, 1, stream=7) for name in ("one", "two")]})
    (tmp_path / "rank0.json").write_text(whole[: whole.index("one")] + whole[whole.rindex('{"ph"') :])
    with pytest.raises(RailwatchError, match="not valid JSON"):
        folder.load(tmp_path)


def test_many_ranks_load_in_parallel_with_progress(tmp_path):
    for rank in range(70):
        traces.kineto(tmp_path, rank, [[("compute", rank + 1)]], 70)
    steps = []
    job = folder.load(tmp_path, lambda *done: steps.append(done))
    assert [rank.steps[0].computing_ns // 10**6 for _, rank in sorted(job.ranks.items())] == list(
        range(1, 71)
    )
    assert steps == [(done, 70) for done in range(71)]


@pytest.mark.parametrize(
    "text",
    [
        KERNELS,
        KERNELS.replace(",hcom", ", hcom").replace("\n7,", "\n7.0,"),
        "\ufeff" + KERNELS.replace("\n", "\r\n") + ",,,,,,\r\n",
        KERNELS.replace("\t", "").replace("\n", "\r"),
    ],
)
def test_kernel_details_to_the_nanosecond(tmp_path, text):
    traces.ascend(tmp_path, 2, kernel_details_csv=text)
    assert folder.load(tmp_path).ranks[2].steps == {
        7: Times(1100500, 700000, 500000, 499500, 1400000, 700000, None, 500000, 0)
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (KERNELS.replace(",", ";"), "not separated by commas"),
        (KERNELS.encode("utf-16"), "not UTF-8"),
        (KERNELS[:-20], "truncated"),
        ("a,b\n1,2\n", "no column 'Name'"),
        ("Name,Start Time(us),Duration(us)\nx,1.76425E+15,5\n", "a spreadsheet has rounded"),
        ("Name,Start Time(us),Duration(us)\nx,1764246877000800,5\n", "a spreadsheet has rounded"),
        (KERNELS.replace("1000.500", '"1,000.5"'), "1,000.5"),
    ],
)
def test_what_a_spreadsheet_has_done_is_named(tmp_path, content, cause):
    traces.ascend(tmp_path, 0, kernel_details_csv=KERNELS)
    traces.ascend(tmp_path, 1, kernel_details_csv=content, analysis_db=b"not a database")
    job = folder.load(tmp_path)
    assert job.missing == [1] and "analysis.db" in job.problems[0]
    assert "kernel_details.csv" in job.problems[1] and cause in job.problems[1]


def test_the_clusters_database(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "cluster_analysis.db")) as db:
        db.executescript("""
            CREATE TABLE ClusterStepTraceTime
                (step, type, "index", computing, communication_not_overlapped, communication, free);
            INSERT INTO ClusterStepTraceTime VALUES ('2', 'rank', '1', 5.5, 2, 3, 1);
            CREATE TABLE HostInfo (hostUid, hostName); INSERT INTO HostInfo VALUES ('9', 'node4');
            CREATE TABLE RankDeviceMap (rankId, deviceId, hostUid);
            INSERT INTO RankDeviceMap VALUES (1, 6, '9');
        """)
    rank = folder.load(tmp_path).ranks[1]
    assert (rank.host, rank.device, rank.steps[2].span_ns) == ("node4", "npu6", 8500)


@pytest.mark.parametrize(("placed", "imbalance"), [([[0, 1], [2, 3]], 1.6), ([[0, 1, 2], [0, 1, 3]], 1.0)])
def test_sglangs_counts_on_a_deployment(tmp_path, placed, imbalance):
    counts = [[[0, 0, 0, 0], [30, 10, 5, 5]]] * 2
    (tmp_path / "expert_counts.json").write_text(json.dumps({"logical_count": counts}))
    devices = [{"device_id": at, "device_expert": own} for at, own in enumerate(placed)]
    (tmp_path / "expert_map.json").write_text(
        json.dumps({"layer_list": [{"layer_id": 0, "device_list": devices}]})
    )
    heat = profile.expert_heat(tmp_path, None, None, experts.ModelShape())
    assert (heat.dense_layers, heat.imbalance.worst) == ([0], imbalance)
    assert heat.hot_experts[0] == experts.HotExpert(layer=1, expert=0, tokens=60, times_mean=2.4)


def test_versions_and_the_model_are_kept_and_a_bad_import_loses_nothing(tmp_path):
    def heat(version=None, stage=None, **model):
        return profile.expert_heat(tmp_path, version, stage, experts.ModelShape(**model))

    uneven = traces.dumps(tmp_path / "a", decode=[[[9, 9], [3, 0], [1, 1]], [[9, 9], [1, 0], [1, 1]]])
    profile.import_experts(tmp_path, [uneven], "before", None)
    profile.import_experts(tmp_path, [traces.dumps(tmp_path / "b", prefill=[[[1], [1]]] * 2)], "after", None)
    (pickle := tmp_path / "expert_distribution_recorder_1.pt").write_bytes(b"cos\nabort\n(tR.")
    with pytest.raises(RailwatchError, match="a pickle"):
        profile.import_experts(tmp_path, [pickle], "before", None)
    assert (heat().stage, heat(layers=4, dense=[0]).imbalance.mean) == ("prefill", 1)
    before = heat("before")
    assert (before.imbalance.worst, before.imbalance.worst_layer, before.layers) == (1.5, 1, 4)
    for arguments, cause in (
        ({"layers": 2}, "at least 3 layers .* --layers is 2"),
        ({"dense": [9]}, "0 to 3"),
        ({"experts": 7}, "--experts is 7"),
    ):
        with pytest.raises(RailwatchError, match=cause):
            heat(**arguments)


def test_imports_add_up_and_a_short_dump_is_left_out(tmp_path):
    whole, short = [[1], [5], [1], [5]], [[1], [5], [1]]
    profile.import_experts(tmp_path, [traces.dumps(tmp_path / "a", decode=[whole, short, whole])], "v", None)
    profile.import_experts(tmp_path, [traces.dumps(tmp_path / "b", prefill=[whole])], "v", None)
    heat = profile.expert_heat(tmp_path, None, "decode", experts.ModelShape())
    assert (heat.versions, heat.missing_ranks) == ({"v": ["decode", "prefill"]}, [1])
    assert heat.imbalance.worst == 1 and "decode_1.csv" in heat.problems[0]


def test_a_folder_with_no_rank_takes_no_ones_place(tmp_path):
    for rank in (0, 1):
        output = traces.ascend(tmp_path, rank, kernel_details_csv=KERNELS)
    (output.parent / "profiler_info_1.json").unlink()
    job = folder.load(tmp_path)
    assert job.ranks[0].path.endswith("w0_ascend_pt") and "does not record its rank" in job.problems[0]
