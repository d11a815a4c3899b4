"""How a measurement is named and placed."""

import pytest

from railwatch.checks.results import results
from railwatch.v1 import probe_pb2 as pb


@pytest.mark.parametrize(
    ("probe", "name", "where"),
    [
        (pb.PROBE_RDMA_WRITE_BANDWIDTH, "rdma-write", "a/d0 → several"),
        (pb.PROBE_RDMA_PING_PONG, "rdma-ping-pong", "a/d0 → several"),
        (pb.PROBE_RDMA_TRAFFIC, "rdma-traffic", "a/d0 → several"),
        (pb.PROBE_COLLECTIVE, "all-gather", "a"),
        (pb.PROBE_NCCL_TESTS, "all-gather", "a/d0"),
        (pb.PROBE_DEVICE, "device", "a/d0"),
        (pb.PROBE_DCGM, "dcgm", "a/d0"),
        (pb.PROBE_TRAINING, "training", "a/d0"),
        # From an agent of a later version.
        (1000, "unknown", "a/d0"),
    ],
)
def test_each_probe_has_its_name_and_only_rdma_has_a_peer(probe, name, where):
    collective = pb.Collective(kind=pb.COLLECTIVE_KIND_ALL_GATHER)
    (result,) = results([pb.Measurement(probe=probe, node="a", device="d0", collective=collective)])
    assert (result.probe, result.where) == (name, where)
