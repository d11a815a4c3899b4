"""Traffic files: sweeps, followers' nodes, and the errors of a mistyped file."""

from collections import Counter

import pytest

from railwatch.errors import RailwatchError
from railwatch.traffic import script
from tests.core.test_translate import everyones, task
from tests.support.patterns import BANDWIDTH, config_text, pattern_text


def write(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.textpb").write_text(text)
    return folder / f"{name}.textpb"


def sweep(folder, parameters, more="", kind="explicit_traffic { flows { target: 1 } }"):
    text = f"traffic_pattern_template_file_path: 'base.textpb'\n{more}\n"
    text += f"verbsmarks_sweep_parameters {{ {parameters} }}"
    return script.load(write(folder, base=config_text(pattern_text(kind), size=2), sweep=text))


def test_a_sweep_is_the_product_of_its_values(tmp_path):
    ops = [
        " ".join(f"op_ratio {{ op_code: RDMA_OP_{op} ratio: 1 }}" for op in own.split())
        for own in ("WRITE", "READ", "READ WRITE")
    ]
    parameters = (
        "number_of_qps: 3 message_sizes: [8, 1024] experiment_time_seconds: [5, 100] traffic_class: 7 "
    )
    experiments = sweep(
        tmp_path, parameters + " ".join(f"op_ratio_configs {{ {each} }}" for each in ops)
    ).experiments
    assert (
        experiments[0].name == "numberofqps-3_messagesizes-8_write-1_experimenttimeseconds-5_trafficclass-7"
    )
    assert everyones(experiments[0].plan)[0] == "0>1I 1>1I 2>1I"
    seen = Counter(
        (t.buffer_bytes, t.duration_s, t.traffic_class, len(t.work))
        for t in (task(e.plan, 0) for e in experiments)
    )
    assert seen == {(size, s, 7, n): 3 - n for size in (8, 1024) for s in (5, 100) for n in (1, 2)}


def test_a_sweeps_threads_are_pinned_patterns(tmp_path):
    first, second = sweep(
        tmp_path, "number_of_threads: 2 number_of_repeats: 2", "experiment_iterations: 2"
    ).experiments
    assert (first.name[-2:], second.name[-2:]) == ("#1", "#2")
    assert [(p.task.pattern, p.task.cpus, len(p.pairs)) for p in first.plan.followers[1]] == [
        (1, [1], 2),
        (2, [2], 2),
    ]


@pytest.mark.parametrize(
    ("parameters", "more", "named"),
    [
        ("offered_loads: 1 max_outstanding_ops: 1", "", "cannot both be swept"),
        ("iterations: 5", "", "iterations needs a template"),
        ("batch_size: [1, 99]", "", "batchsize-99: pattern 1: batch_size is larger"),
        (f"message_sizes: {[1] * 40} batch_size: {[1] * 40}", "", "number of experiments"),
        ("", "remote_base_dir: '/x'", "remote_base_dir is not supported"),
        ("", "hosts { name: 'a' ip: '192.0.2.1' }", "hosts.ip"),
        ("", "hosts { name: 'a' follower_count: 3 }", "add up to the group_size"),
    ],
)
def test_a_sweep_is_refused_by_the_fields_name(tmp_path, parameters, more, named):
    with pytest.raises(RailwatchError, match=named):
        sweep(tmp_path, parameters, more)


def test_followers_find_their_nodes(tmp_path):
    aliases = "follower_alias_to_id { key: 'b' value: 0 } follower_alias_to_id { key: 'a' value: 1 }"
    aliased = script.load(write(tmp_path, one=config_text(pattern_text(BANDWIDTH), size=2, more=aliases)))
    assert aliased.assign_nodes([]) == aliased.assign_nodes(["a", "b"]) == {0: "b", 1: "a"}
    assert aliased.assign_nodes(["x", "x"]) == {0: "x", 1: "x"}
    hosted = sweep(tmp_path, "", "hosts { name: 'h' follower_count: 2 }")
    assert (hosted.assign_nodes([]), hosted.assign_nodes(["x"])) == ({0: "h", 1: "h"}, {0: "x", 1: "x"})
    for nodes, cause in (
        (["a", "x"], "only some of the names in follower_alias_to_id"),
        (["x"], "needs 2 nodes, but --nodes names 1"),
    ):
        with pytest.raises(RailwatchError, match=cause):
            aliased.assign_nodes(nodes)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# nothing\n", ": the file is empty"),
        ("\ngroupsize: 2", ":2: unknown field 'groupsize'; did you mean group_size?"),
        (
            "traffic_patterns {\n connection_type: rc }",
            ":2: unknown value 'rc'; did you mean CONNECTION_TYPE_RC?",
        ),
        ("group_size: 2\ngroup_size: 3", ":2: group_size is given twice"),
        ("group_size: two", ":1: not a valid text proto: Couldn't parse integer: two"),
    ],
)
def test_a_mistyped_file_gets_its_line_and_cause(tmp_path, text, said):
    path = write(tmp_path, typed=text)
    with pytest.raises(RailwatchError) as error:
        script.load(path)
    assert str(error.value) == f"{path}{said}"
