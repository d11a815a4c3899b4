import pytest

from railwatch.checks import collective
from railwatch.checks.results import results
from railwatch.errors import RailwatchError
from railwatch.traffic import limits, plan, presets
from railwatch.v1 import node_pb2
from railwatch.v1 import probe_pb2 as pb


def test_bus_bandwidth_matches_a_published_nccl_tests_row():
    assert collective.gbyte_per_s(pb.COLLECTIVE_KIND_ALL_REDUCE, 8589934592, 63896, 8) == pytest.approx(
        (134.44, 235.26), abs=0.01
    )


def test_there_is_a_rank_for_each_accelerator_and_no_silent_fall_back_to_gloo():
    gpus = node_pb2.Inventory(
        devices=[node_pb2.DeviceIdentity(id=f"gpu{i}", kind="DEVICE_KIND_GPU") for i in (0, 1)]
    )
    round_ = collective.group(
        {"a": gpus, "b": gpus}, pb.CollectiveTask(backend=pb.BACKEND_NCCL, message_bytes=4096)
    )
    assert [(t.collective.rank, t.collective.device, t.collective.message_bytes) for t in round_["b"]] == [
        (2, "gpu0", 4096),
        (3, "gpu1", 4096),
    ]
    mixed = {"a": gpus, "b": node_pb2.Inventory()}
    with pytest.raises(RailwatchError, match="b has no accelerator for nccl"):
        collective.group(mixed, pb.CollectiveTask(backend=collective.choose_backend(mixed)))


def test_a_group_is_as_slow_as_its_slowest_rank_and_fails_with_any():
    def rank(node, time_us, error=""):
        result = pb.Collective(
            backend=pb.BACKEND_GLOO, ranks=2, time_us=time_us, busbw_gbyte_per_s=100 / time_us
        )
        return pb.Measurement(node=node, probe=pb.PROBE_COLLECTIVE, collective=result, error=error)

    (result,) = results([rank("n1", 10), rank("n2", 50)])
    assert (result.where, result.text, result.failed) == ("n[1-2]", "busbw 2 GB/s, gloo, 2 ranks", False)
    assert (
        results([rank("n1", 10, "3 wrong values"), rank("n2", 50)])[0].text == "FAILED on n1: 3 wrong values"
    )


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("buffer_bytes", 1),
        ("buffer_bytes", 1 << 30),
        ("duration_s", 86_401),
        ("duration_s", float("nan")),
        ("max_outstanding", 1),
        ("receive_depth", 1 << 21),
    ],
)
def test_parameters_are_bounded(field, value):
    tasks = plan.bind(
        presets.script(presets.PresetOptions("bandwidth"), 2).experiments[0].plan, {0: "a", 1: "b"}, [0]
    )["a"]
    limits.check_tasks(tasks)
    setattr(tasks[0].rdma, field, value)
    with pytest.raises(RailwatchError, match="must be from"):
        limits.check_tasks(tasks)


def bandwidth_task(**rdma):
    planned = presets.script(presets.PresetOptions("bandwidth"), 2).experiments[0].plan
    (task,) = plan.bind(planned, {0: "a", 1: "b"}, [0])["a"]
    task.rdma.MergeFrom(type(task.rdma)(**rdma))
    return task


def test_an_initiator_needs_an_op():
    task = bandwidth_task()
    del task.rdma.work[:]
    with pytest.raises(RailwatchError, match="number of ops"):
        limits.check_tasks([task])


@pytest.mark.parametrize(
    ("rdma", "cause"),
    [
        ({"pace": {"arrivals": 1, "burst": 1}}, "gap between bursts"),
        ({"pace": {"arrivals": 1, "gap_s": 1}}, "burst size"),
        ({"pkey": 0x10000}, "P_Key"),
    ],
)
def test_an_open_loop_needs_a_pace_and_a_pkey_16_bits(rdma, cause):
    with pytest.raises(RailwatchError, match=cause):
        limits.check_tasks([bandwidth_task(**rdma)])


def test_the_memory_limit_counts_validated_receives_and_ranks_in_host_memory():
    deep = {"buffer_bytes": 64 << 20, "receive_depth": 1000}
    rank = {"kind": "COLLECTIVE_KIND_ALL_REDUCE", "backend": "BACKEND_GLOO", "ranks": 2, "iterations": 1}
    on_host, on_gpu = (
        pb.Task(probe=pb.PROBE_COLLECTIVE, collective=rank | {"message_bytes": 9 << 30, "device": device})
        for device in ("", "gpu0")
    )
    limits.check_tasks([bandwidth_task(**deep)])
    limits.check_tasks([on_gpu])
    for task in (bandwidth_task(validate=True, **deep), on_host):
        with pytest.raises(RailwatchError, match="total size of a node's buffers"):
            limits.check_tasks([task])


def test_a_training_models_name_is_checked():
    task = pb.Task(probe=pb.PROBE_TRAINING, program={"nodes": ["a"], "timeout_s": 9, "model": "small"})
    limits.check_tasks([task])
    task.program.model = "two words"
    with pytest.raises(RailwatchError, match="invalid node name or model name"):
        limits.check_tasks([task])
