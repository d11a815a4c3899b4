import json

import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

from railwatch.errors import RailwatchError
from railwatch.formats import verbsmarks_pb2 as vm
from railwatch.traffic import limits, presets, script
from railwatch.traffic.plan import bind, messages_per_s, peers_of
from railwatch.traffic.translate import translate
from railwatch.v1 import probe_pb2
from railwatch.v1 import traffic_pb2 as pb
from tests.support import needs
from tests.support.patterns import BANDWIDTH, config_text, open_loop, pattern_text

OPEN = open_loop(0.008)


def plan_of(*patterns, size=4, more=""):
    return translate(text_format.Parse(config_text(*patterns, size=size, more=more), vm.LeaderConfig()))


def example(name):
    return script.load(next(needs.capture("traffic-patterns/verbsmarks").glob(f"*/{name}.textpb")))


def planned(name):
    return example(name).experiments[0].plan


def pairs(plan, follower, index=0):
    own = plan.followers[follower][index].pairs
    return " ".join(f"{p.id}>{p.peer}{'I' * p.initiator}{'T' * p.target}" for p in own)


def everyones(plan):
    return [pairs(plan, follower) if parts else None for follower, parts in plan.followers.items()]


def task(plan, follower, index=0):
    return plan.followers[follower][index].task


def test_every_example_loads_and_suits_an_agent():
    paths = sorted(needs.capture("traffic-patterns/verbsmarks").glob("*/*.textpb"))
    scripts = {path.stem: script.load(path) for path in paths}
    assert len(scripts) == 18
    assert sorted(len(each.experiments) for each in scripts.values()) == [1] * 12 + [3, 11, 11, 18, 18, 22]
    assert [name for name, each in scripts.items() if each.warnings] == ["sweep_pingpong_over_msg_size"]
    for each in scripts.values():
        for experiment in each.experiments:
            node_of = {follower: f"n{follower}" for follower in experiment.plan.followers}
            for tasks in bind(experiment.plan, node_of, [0]).values():
                limits.check_tasks(tasks)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("latency_base_config", ["0>1I", "0>0T"]),
        ("outcast_5to1_config", ["0>1I 1>2I 2>3I 3>4I 4>5I", "0>0T", "1>0T", "2>0T", "3>0T", "4>0T"]),
        ("pingpong_base_config", ["0>1IT", "0>0IT"]),
        ("bandwidth_base_config", ["0>1I", "0>0T"]),
        ("bandwidth_bidi_base_config", ["0>1IT", "0>0IT"]),
        ("onetoall_uniform_random_config", ["0>1I 1>2I 2>3I 3>4I", "0>0T", "1>0T", "2>0T", "3>0T"]),
    ],
)
def test_the_examples_queue_pairs(name, expected):
    assert everyones(planned(name)) == expected


def test_the_examples_other_values():
    latency, pingpong, bandwidth = map(
        planned, ("latency_base_config", "pingpong_base_config", "bandwidth_base_config")
    )
    assert [(t.cpus, t.must_pin) for t in (task(latency, 0), task(latency, 1))] == [([1], True), ([2], True)]
    assert (
        task(latency, 0).max_outstanding,
        task(latency, 0).buffer_bytes,
        task(latency, 1).receive_depth,
    ) == (1, 1, 256)
    first = task(pingpong, 0)
    assert (first.iterations, first.delay_s, first.shared_completions) == (100_000, 2, True)
    assert first.ping_pong.serves and not task(pingpong, 1).ping_pong.serves
    first = task(bandwidth, 0)
    assert (first.max_outstanding, first.buffer_bytes, first.iterations) == (1400, 4096, 1_000_000)
    assert task(planned("outcast_5to1_config"), 0).max_outstanding == 10


def test_the_incast_example_is_explicit():
    plan = planned("incast_5to1_config")
    (sink,) = plan.followers[0]
    assert (sink.kind, len(sink.pairs), sink.task.cpus, sink.task.must_pin) == ("explicit", 500, [0], False)
    assert all(pair.target and not pair.initiator for pair in sink.pairs)
    for k in range(1, 6):
        assert pairs(plan, k) == " ".join(f"{n}>0I" for n in range(100 * (k - 1), 100 * k))
        assert (task(plan, k).cpus, task(plan, k).must_pin, task(plan, k).max_outstanding) == ([1], True, 2)


def test_the_mixed_examples():
    mode = planned("mixed_mode_config")
    assert [pairs(mode, f, n) for n in (0, 1) for f in (0, 1)] == ["0>1I", "0>0T", "0>1IT", "0>0IT"]
    assert [(p.task.datagram, p.timing.interval_s) for p in mode.followers[0]] == [
        (True, pytest.approx(0.0256)),
        (False, pytest.approx(0.0256)),
    ]
    (sized,) = planned("mixed_op_sizes_config").followers[0]
    assert (*sized.sizes, sized.timing.interval_s) == pytest.approx((1, 821.4, 4096, 0.65712))
    load_ratios = [sized.sizes.mean / (work.share * work.message_bytes) for work in sized.task.work]
    assert load_ratios == pytest.approx([513.375, 1369, 1.00269], rel=1e-5)
    types = planned("mixed_op_types_config")
    assert (task(types, 0).pace.gap_s, task(types, 0).pace.arrivals) == (
        pytest.approx(0.0064),
        pb.ARRIVALS_POISSON,
    )
    shares = [{pb.Operation.Name(w.operation)[10:]: w.share for w in task(types, f).work} for f in (0, 1)]
    assert shares[0] == {"WRITE": 0.4, "READ": 0.2, "SEND_IMMEDIATE": 0.2, "WRITE_IMMEDIATE": 0.2}
    assert shares[1] == pytest.approx({"SEND": 1 / 3, "SEND_IMMEDIATE": 1 / 3, "WRITE_IMMEDIATE": 1 / 3})


@pytest.mark.parametrize("name", ["alltoall_uniform_random_config", "uniform_random_config"])
def test_all_to_all(name):
    plan = planned(name)
    assert (pairs(plan, 0), pairs(plan, 2)) == ("0>1IT 1>2IT 2>3IT 3>4IT", "1>0IT 4>1IT 7>3IT 8>4IT")
    assert {pair.id for part in plan.parts for pair in part.pairs} == set(range(10))
    assert plan.parts[0].timing.interval_s == pytest.approx(0.032)


def who(*followers):
    return f"{{ specific_followers {{ participant: {list(followers)} }} }}"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (
            "explicit_traffic { flows [{target: 1 repeat: 2}, {initiator: 1 target: 2}, {initiator: 2}] }",
            ["0>1I 1>1I 3>2T", "0>0T 1>0T 2>2I", "2>1T 3>0I", None],
        ),
        ("explicit_traffic { flows { initiator: 1 target: 1 } }", [None, "0>1IT", None, None]),
        (
            f"uniform_random_traffic {{ initiators {who(0)} targets {who(1, 2)} qps_per_flow: 2 }}",
            ["0>1I 1>1I 2>2I 3>2I", "0>0T 1>0T", "2>0T 3>0T", None],
        ),
        # verbsmarks gives follower 1 no end for follower 0's queue pair.
        (
            f"uniform_random_traffic {{ initiators {who(0, 1)} targets {who(1, 2)} }}",
            ["0>1I 1>2I", "0>0T 2>2I", "1>0T 2>1T", None],
        ),
        # And it gives the other participants a stray one.
        ("bandwidth_traffic { initiator: 1 target: 2 }", [None, "0>2I", "0>1T", None]),
        (
            "incast_traffic { sinks: 2 degree: 3 sources { all: true } }",
            ["0>2I", "1>2I", "0>0T 1>1T 2>3T", "2>2I"],
        ),
    ],
)
def test_queue_pairs(kind, expected):
    assert everyones(plan_of(pattern_text(kind))) == expected


def test_a_read_incast():
    kind = f"incast_traffic {{ sinks: [0, 1] degree: 2 sources {who(2, 3)} }}"
    plan = plan_of(pattern_text(kind, ops=["READ"], size=1000, load=OPEN))
    assert everyones(plan) == ["0>1IT 1>2IT 2>3IT", "0>0IT 3>2IT 4>3IT", "1>0T 3>1T 5>3T", "2>0T 4>1T 5>2T"]
    timings = [pytest.approx(each) for each in [(2e-3, 0, 2), (2e-3, 1e-3, 2), (1e-3, 0, 1), (1e-3, 0, 1)]]
    assert [tuple(part.timing) for part in plan.parts] == timings
    round_ = bind(plan, dict(enumerate("abcd")), [0])
    assert [[pair.id for pair in own.rdma.queue_pairs] for (own,) in round_.values()] == [
        [1, 2],
        [3, 4],
        [1, 3],
        [2, 4],
    ]
    assert sum(messages_per_s(task(plan, sink)) for sink in (0, 1)) * 1000 * 8e-9 == pytest.approx(0.008)


def test_a_write_incast_offers_its_load_in_all():
    plan = plan_of(
        pattern_text("incast_traffic { sinks: 0 degree: 2 sources { all: true } }", size=1000, load=OPEN)
    )
    assert sum(messages_per_s(task(plan, source)) for source in (1, 2, 3)) * 1000 * 8e-9 == pytest.approx(
        0.008
    )


def test_a_subset_is_the_first_followers():
    plan = plan_of(pattern_text("uniform_random_traffic {}", participants="any_subset: 2"))
    assert everyones(plan) == ["0>1IT", "0>0IT", None, None]


RANGES = " ".join(
    f"follower_id_to_cpu_{end} {{ key: {n} value: {cpu} }}"
    for n in (0, 1)
    for end, cpu in (("min", 2), ("max", 4))
)


@pytest.mark.parametrize(
    ("affinity", "cpus", "strict"),
    [
        ("TYPE_NONE", [[], [], [], []], False),
        ("PER_TRAFFIC_PATTERN", [[0], [1], [2], [3]], False),
        ("PER_TRAFFIC_PATTERN_STRICT", [[0], [1], [2], [3]], True),
        ("TRAFFIC_PATTERN_SEPARATE", [[0, 1], [2, 3], [4, 5], [6, 7]], False),
        ("TRAFFIC_PATTERN_SEPARATE_STRICT", [[0, 1], [2, 3], [4, 5], [6, 7]], True),
        (
            f"PER_FOLLOWER_AND_TRAFFIC_PATTERN thread_affinity_param {{ {RANGES} }}",
            [[2], [3], [4], [2]],
            True,
        ),
    ],
)
def test_affinity(affinity, cpus, strict):
    patterns = (pattern_text(BANDWIDTH, identity=n) for n in range(4))
    plan = plan_of(*patterns, more=f"thread_affinity_type: THREAD_AFFINITY_{affinity}")
    assert [(part.task.cpus, part.task.must_pin) for part in plan.followers[1]] == [
        (own, strict) for own in cpus
    ]


PING = "pingpong_traffic { target: 1 iterations: 5 }"
INCAST = "incast_traffic { sinks: 0 degree: 3 sources { all: true } }"
POLICY = "memory_resource_policy {{ pd_allocation_policy: {} qp_mr_mapping: {} }}"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"participants": "any_subset: 5"}, "any_subset must be from 1 to 4"),
        ({"participants": "any_subset: 0"}, "any_subset"),
        ({"participants": ""}, "participants is missing"),
        ({"participants": "specific_followers { participant: [0, 1, 7] }"}, "follower 7"),
        (
            {"participants": "specific_followers { participant: [0, 2] }"},
            "bandwidth_traffic names follower 1",
        ),
        ({"kind": ""}, "give one of incast_traffic"),
        ({"kind": "explicit_traffic {}"}, "no flows"),
        ({"kind": "explicit_traffic { flows { target: 9 } }"}, "follower 9"),
        ({"kind": "explicit_traffic { flows { target: 1 repeat: 2000000000 } }"}, "limit of 250,000"),
        ({"kind": "uniform_random_traffic {}", "participants": "any_subset: 1"}, "no target"),
        ({"ops": []}, "no op_ratio"),
        ({"ops": ["UNKNOWN"]}, "no op_code"),
        ({"ops": ["WRITE", "READ"]}, "exactly one operation"),
        ({"ops": ["WRITE_IMMEDIATE"]}, "exactly one operation"),
        ({"ops": ["WRITE initiators: 9"]}, "op_ratio.initiators names follower 9"),
        ({"ops": ["WRITE initiators: 1"]}, "leaves follower 0 with no op"),
        ({"ops": ["WRITE op_size: 9"]}, "op_size has no effect"),
        ({"ops": ["WRITE expected_offered_load_ratio: 1"]}, "expected_offered_load_ratio"),
        ({"ops": ["WRITE op_size: 9 initiators: 0"], "size": None}, "leaves follower 1 with no op"),
        ({"size": None}, "op_ratio.op_size must be from 1"),
        ({"size": 0}, "mean must be from 1"),
        ({"size": "nan"}, "mean must be from 1"),
        ({"size": 1.5}, "whole number"),
        ({"size": "8 max: 4"}, "between its min and its max"),
        ({"connection": "UNKNOWN"}, "connection_type"),
        ({"connection": "UD"}, "UD supports only sends"),
        ({"connection": "UD", "ops": ["SEND_RECEIVE"], "size": 4097}, "MTU"),
        ({"times": "experiment_time { seconds: 1 } buffer_time {}"}, "no delay_time"),
        ({"times": "delay_time {} buffer_time {}"}, "no experiment_time"),
        ({"times": "delay_time {} experiment_time { seconds: 1 }"}, "no buffer_time"),
        ({"times": "delay_time {} experiment_time {} buffer_time {}"}, "experiment_time must be above 0"),
        ({"batch": 0}, "batch_size"),
        ({"batch": 9}, "batch_size is larger than closed_loop_max_outstanding"),
        ({"load": ""}, "load is missing: give open_loop_parameters"),
        ({"load": "closed_loop_max_outstanding: -1"}, "closed_loop_max_outstanding"),
        ({"load": "open_loop_parameters { offered_load_gbps: 1 }"}, "arrival_time_distribution_type"),
        ({"load": OPEN.replace("0.008", "0")}, "offered_load_gbps"),
        ({"kind": "pingpong_traffic { target: 1 }"}, "iterations"),
        ({"kind": PING, "ops": ["READ"]}, "exactly one operation"),
        ({"kind": PING, "load": OPEN}, "open_loop_parameters"),
        ({"kind": PING.replace("}", "use_event: true }")}, "use_event"),
        ({"more": "completion_queue_policy: COMPLETION_QUEUE_POLICY_PRIVATE_CQ"}, "private CQ"),
        ({"more": "metrics_collection { enable_tracing: true }"}, "enable_tracing"),
        ({"traffic": "traffic_class: 256"}, "traffic_class"),
        ({"kind": INCAST.replace("sinks: 0", "")}, "no sinks"),
        ({"kind": INCAST.replace("sources { all: true }", "")}, "sources is missing"),
        ({"kind": INCAST.replace("3", "0")}, "degree"),
        ({"kind": INCAST.replace("3", "2")}, "degree is below the number of sources"),
        ({"kind": INCAST, "ops": ["SEND_RECEIVE"]}, "exactly one operation"),
    ],
)
def test_a_pattern_is_refused_by_the_fields_name(fields, named):
    with pytest.raises(RailwatchError, match=f"^pattern 1: .*{named}"):
        plan_of(pattern_text(**{"kind": BANDWIDTH} | fields))


@pytest.mark.parametrize(
    ("more", "named"),
    [
        (pattern_text(BANDWIDTH, identity=2), "another pattern has the same global_traffic_id"),
        ("follower_alias_to_id { key: 'a' value: 0 }", "follower_alias_to_id must give 4"),
        ("thread_affinity_type: THREAD_AFFINITY_EXPLICIT", "explicit_thread_affinity_param"),
        ("thread_affinity_type: 9", "thread_affinity_type has no value 9"),
        ("thread_affinity_param {}", "thread_affinity_param"),
        ("thread_affinity_type: 5 thread_affinity_param {}", "follower 0 needs a follower_id_to_cpu_min"),
        (POLICY.format("PD_PER_QP", "QP_HAS_DEDICATED_MRS"), "needs num_mrs_per_qp"),
        (
            POLICY.format("PD_PER_QP", "QP_HAS_DEDICATED_MRS num_mrs_per_qp: 2"),
            "num_mrs_per_qp: more than one",
        ),
        (POLICY.format("PD_PER_FOLLOWER", "QP_USES_MRS_IN_PD num_mrs_per_pd: 2"), "PD_PER_FOLLOWER"),
    ],
)
def test_a_config_is_refused_by_the_fields_name(more, named):
    with pytest.raises(RailwatchError, match=named):
        plan_of(pattern_text(BANDWIDTH), pattern_text(BANDWIDTH, identity=2), more=more)


@st.composite
def configs(draw):
    size, patterns = draw(st.integers(2, 6)), []
    for identity in range(draw(st.integers(1, 3))):
        among = draw(st.lists(st.integers(0, size - 1), min_size=2, unique=True))
        some, one = st.lists(st.sampled_from(among), min_size=2, unique=True), st.sampled_from(among)
        a, b = draw(some)[:2]
        both = f"bidirectional: {json.dumps(draw(st.booleans()))}"
        flows = draw(st.lists(st.tuples(one, one, st.integers(0, 3)), min_size=1, max_size=5))
        listed = " ".join(f"flows {{ initiator: {i} target: {t} repeat: {n} }}" for i, t, n in flows)
        sinks, sources = draw(some)[: draw(st.integers(1, 3))], who(*draw(some))
        each = f"qps_per_flow: {flows[0][2]}"
        kinds = (
            f"explicit_traffic {{ {listed} {both} }}",
            f"bandwidth_traffic {{ initiator: {a} target: {b} {both} }}",
            f"pingpong_traffic {{ initiator: {a} target: {b} iterations: 1 }}",
            f"uniform_random_traffic {{ initiators {who(*sinks)} targets {sources} {each} }}",
            f"incast_traffic {{ sinks: {sinks} degree: 6 sources {sources} }}",
        )
        kind = draw(st.sampled_from(kinds))
        op = draw(st.sampled_from(["WRITE", "SEND_RECEIVE" if "ping" in kind else "READ"]))
        patterns.append(pattern_text(kind, identity=identity, ops=[op], participants=who(*among)[1:-1]))
    return plan_of(*patterns, size=size)


@given(configs(), st.lists(st.sampled_from("abc"), min_size=6, max_size=6), st.sampled_from([[0], [1, 3]]))
def test_queue_pairs_match_end_to_end(plan, nodes, rails):
    ends = {
        (part.task.pattern, part.task.follower, pair.id): pair for part in plan.parts for pair in part.pairs
    }
    assert len(ends) == sum(len(part.pairs) for part in plan.parts)
    for (pattern, follower, identity), pair in ends.items():
        other = ends[pattern, pair.peer, identity]
        assert other.peer == follower and other.target >= pair.initiator >= pair.sends == other.serves
        assert not identity or any((pattern, each, identity - 1) in ends for each in plan.followers)

    round_ = bind(plan, dict(enumerate(nodes)), rails)
    tasks = {each.id: (node, each.rdma) for node, listed in round_.items() for each in listed}
    assert len(tasks) == sum(map(len, round_.values()))
    own = {
        node: [
            probe_pb2.Endpoint(
                task_id=t.id, queue_pairs=[{"id": p.id, "lid": t.id} for p in t.rdma.queue_pairs]
            )
            for t in listed
        ]
        for node, listed in round_.items()
    }
    for node, told in peers_of(round_, own).items():
        limits.check_tasks(round_[node])
        for endpoint in told:
            near = tasks[endpoint.task_id][1]
            for pair, address in zip(near.queue_pairs, endpoint.queue_pairs, strict=True):
                peer, far = tasks[address.lid]
                back = pb.QueuePair(
                    id=pair.id,
                    peer=node,
                    initiator=pair.target,
                    target=pair.initiator,
                    peer_task=endpoint.task_id,
                )
                assert (peer, far.rail, far.buffer_bytes) == (pair.peer, near.rail, near.buffer_bytes)
                assert back in far.queue_pairs
                assert not pair.initiator or {work.operation for work in near.work} <= set(far.incoming)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bandwidth", ["0>1I", "0>0T", "0>3I", "0>2T"]),
        ("ping-pong", ["0>1IT", "0>0IT", "0>3IT", "0>2IT"]),
        ("incast", ["0>1T 1>2T 2>3T", "0>0I", "1>0I", "2>0I"]),
        ("explicit", ["0>1I 3>3T", "0>0T 1>2I", "1>1T 2>3I", "2>2T 3>0I"]),
    ],
)
def test_patterns_without_a_file(name, expected):
    assert everyones(presets.script(presets.PresetOptions(name), 4).experiments[0].plan) == expected
