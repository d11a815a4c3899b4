"""What a collective test asks of its ranks, and what their measurements are evidence of."""

import pytest

from railwatch.checks import collective_trials, kinds, trials
from railwatch.checks.failure import Failure, FailureKind
from railwatch.checks.plan import Check, Method
from railwatch.checks.targets import target_of
from railwatch.v1 import node_pb2
from railwatch.v1 import probe_pb2 as pb

WORKER = pb.ERROR_SOURCE_WORKER
GROUP = "all-reduce"


def target(name, domain=""):
    gpus = [{"id": f"gpu{n}", "kind": "DEVICE_KIND_GPU", "nvlink_domain": domain} for n in range(2)]
    port = {"id": "mlx5_0", "kind": "DEVICE_KIND_RDMA", "rail": 0}
    return target_of(name, node_pb2.Inventory(devices=[*gpus, port]), node_pb2.Status())


def task_of(check):
    return collective_trials.collective_task(check, pb.COLLECTIVE_KIND_ALL_REDUCE, pb.BACKEND_NCCL)


def read(*measurements, errors=(), smallest_bytes=4, message_bytes=4):
    result = trials.TestResult(1, kinds.PAIR_COLLECTIVE, ("a", "b"), errors=list(errors))
    asked = pb.CollectiveTask(smallest_bytes=smallest_bytes, message_bytes=message_bytes)
    collective_trials.read_collective(result, asked, [pb.Measurement(**each) for each in measurements])
    return result


@pytest.mark.parametrize("by_nccl_tests", [False, True])
@pytest.mark.parametrize(
    ("test", "network_only", "needs_rdma"),
    [(kinds.PAIR_COLLECTIVE, True, True), (kinds.NVLINK_COLLECTIVE, False, False), (GROUP, False, True)],
)
def test_only_a_pairs_network_test_keeps_off_nvlink(by_nccl_tests, test, network_only, needs_rdma):
    check = Check("c", Method.PAIRS, by_nccl_tests=by_nccl_tests, traffic_class=106, pkey=0x8002)
    round_ = collective_trials.collective_round(check, test, [target("a"), target("b")], task_of(check), 9)
    asked = [t.program.collective if by_nccl_tests else t.collective for own in round_.values() for t in own]
    assert {(t.network_only, t.needs_rdma, t.ranks, t.traffic_class, t.pkey) for t in asked} == {
        (network_only, needs_rdma, 4, 106, 0x8002)
    }


def test_each_path_in_an_nvlink_domain_has_its_own_baseline_and_other_hardware_keeps_its_name():
    check = Check("c", Method.PAIRS)

    def name(test, domain):
        return collective_trials.collective_name(check, task_of(check), test, target("a", domain))

    assert len({name(test, "rack1") for test in (kinds.PAIR_COLLECTIVE, kinds.NVLINK_COLLECTIVE, GROUP)}) == 3
    assert name(kinds.PAIR_COLLECTIVE, "") == name(GROUP, "") == "all-reduce by nccl"


def test_a_dead_worker_leaves_no_value_and_no_evidence_against_either_node():
    result = read(
        {"node": "a", "error": "connection closed by peer"},
        {"node": "b", "error": "the worker died", "error_source": WORKER},
        {"node": "b", "collective": {"sizes": [{"message_bytes": 4, "busbw_gbyte_per_s": 9}]}},
        errors=[Failure("timeout")],
    )
    assert (result.values, result.sizes, result.errors) == ({}, {}, [])
    assert result.worker_errors == {"b": "the worker died"}
    assert read({"node": "a", "error": "connection closed by peer"}).values == {"": 0}


def test_a_dead_worker_does_not_hide_wrong_values():
    result = read(
        {"node": "a", "error": "3 wrong values", "collective": {"wrong_values": 3}},
        {"node": "b", "error": "the worker died", "error_source": WORKER},
    )
    assert [error.kind for error in result.errors] == [FailureKind.WRONG_DATA]


@pytest.mark.parametrize(
    ("measured", "filed"),
    [
        ([1024, 4096, 8192], [1024, 4096, 8192]),
        ([1024, 2048], [1024, 2048]),
        ([1920, 4032, 8064], [2048, 4096, 8192]),
        ([2048, 2048, 4096, 8192], [1024, 2048, 4096, 8192]),
    ],
    ids=["a row is lost", "too little memory", "rounded down", "rounded up"],
)
def test_results_are_filed_by_size(measured, filed):
    points = [{"message_bytes": size, "busbw_gbyte_per_s": size} for size in measured]
    result = read({"collective": {"sizes": points}}, smallest_bytes=1024, message_bytes=8192)
    assert result.sizes == dict(zip(filed, measured, strict=True))
