"""The limits on what a leader may ask of an agent. The leader and the agent both check them.

The values are our choice. They bound the memory and the time that one request can take on a node.
"""

import ipaddress
from collections.abc import Sequence

from railwatch.errors import RailwatchError
from railwatch.util.names import is_name
from railwatch.v1 import probe_pb2 as pb

MAX_TASKS = 128
MAX_FOLLOWERS = 4096
MAX_EXPERIMENTS = 1000
# The most queue pairs in a plan, in one task, and on one node.
MAX_LINKS = 250_000
MAX_QUEUE_PAIRS = 8192
MAX_NODE_QUEUE_PAIRS = 32_768
MAX_WORK = 32
MAX_BATCH = 1024
MAX_DEPTH = 1 << 20
MAX_MTU = 4096
MAX_TRAFFIC_CLASS = 255
MAX_PKEY = 0xFFFF
MAX_RDMA_BYTES = 64 << 20
MAX_NODE_BYTES = 16 << 30
# Work requests are built before the start, and each takes some 300 bytes.
MAX_NODE_REQUESTS = 2_000_000
MAX_COLLECTIVE_BYTES = 32 << 30
MAX_DURATION_S = 86_400
MAX_COLLECTIVE_ITERATIONS = 1000
MAX_RANKS = 1 << 17
_UPGRADE = "run the same version of Railwatch on the leader and the agent"
_PROGRAMS = (pb.PROBE_DCGM, pb.PROBE_NCCL_TESTS, pb.PROBE_TRAINING)
_RDMA_PROBES = (pb.PROBE_RDMA_WRITE_BANDWIDTH, pb.PROBE_RDMA_PING_PONG, pb.PROBE_RDMA_TRAFFIC)


def check_tasks(tasks: Sequence[pb.Task]) -> None:
    within("the number of a node's workers", len(tasks), 1, MAX_TASKS)
    if len({task.id for task in tasks}) < len(tasks):
        raise RailwatchError("two tasks have the same id")
    for task in tasks:
        if task.probe in _RDMA_PROBES and task.HasField("rdma"):
            _check_rdma(task)
        elif task.probe == pb.PROBE_COLLECTIVE and task.HasField("collective"):
            _check_collective(task.collective)
        elif task.probe == pb.PROBE_DEVICE and task.HasField("device"):
            within("the duration in seconds", task.device.duration_s, 0.01, MAX_DURATION_S)
        elif task.probe in _PROGRAMS and task.HasField("program"):
            _check_program(task)
        else:
            raise RailwatchError(f"the probe is unknown: {_UPGRADE}")
    within("the total size of a node's buffers in bytes", sum(map(_pinned_bytes, tasks)), 0, MAX_NODE_BYTES)
    rdma = [task.rdma for task in tasks]
    within(
        "the number of a node's queue pairs", sum(len(t.queue_pairs) for t in rdma), 0, MAX_NODE_QUEUE_PAIRS
    )
    requests = sum(len(task.queue_pairs) * len(task.work) * task.batch for task in rdma)
    within("a node's work requests (queue pairs × ops × batch_size)", requests, 0, MAX_NODE_REQUESTS)


def check_collective_options(message_bytes: int, iterations: int) -> None:
    within("the message size in bytes", message_bytes, 4, MAX_COLLECTIVE_BYTES)
    within("the number of iterations", iterations, 1, MAX_COLLECTIVE_ITERATIONS)


def check_rendezvous(rendezvous: pb.Rendezvous, loopback_only: bool) -> None:
    within("the rendezvous port", rendezvous.port, 1024, 65535)
    try:
        address = ipaddress.ip_address(rendezvous.ip)
    except ValueError:
        raise RailwatchError("the collective's rendezvous address is not an IP address") from None
    if loopback_only and not address.is_loopback:
        raise RailwatchError("an agent with no certificate runs collectives only on loopback")


def _check_rdma(task: pb.Task) -> None:
    rdma = task.rdma
    pace = task.rdma.pace
    is_ping_pong = task.probe == pb.PROBE_RDMA_PING_PONG
    max_queue_pairs = 1 if is_ping_pong else MAX_QUEUE_PAIRS
    min_ops = 1 if any(pair.initiator for pair in rdma.queue_pairs) else 0
    is_paced = bool(pace.arrivals)
    for what, value, low, high in (
        ("the number of queue pairs", len(rdma.queue_pairs), 1, max_queue_pairs),
        ("the number of ops", len(rdma.work), min_ops, MAX_WORK),
        ("the buffer size in bytes", rdma.buffer_bytes, 1, MAX_RDMA_BYTES),
        ("the duration in seconds", rdma.duration_s, 1e-9, MAX_DURATION_S),
        ("the margin in seconds", rdma.margin_s, 0, MAX_DURATION_S),
        ("the delay in seconds", rdma.delay_s, 0, 2 * MAX_DURATION_S),
        ("the gap between bursts in seconds", pace.gap_s, 1e-18 if is_paced else 0.0, 1e18),
        ("the burst size", max(pace.burst, pace.turns.degree), 1 if is_paced else 0, MAX_FOLLOWERS),
        ("the traffic class", rdma.traffic_class, 0, MAX_TRAFFIC_CLASS),
        ("the P_Key", rdma.pkey, 0, MAX_PKEY),
        ("the batch size", rdma.batch, 1, min(MAX_BATCH, rdma.max_outstanding or MAX_BATCH)),
        ("the queue depth", max(rdma.max_outstanding, rdma.send_depth, rdma.receive_depth), 0, MAX_DEPTH),
        *(("the message size in bytes", work.message_bytes, 1, rdma.buffer_bytes) for work in rdma.work),
    ):
        within(what, value, low, high)
    if is_ping_pong != rdma.HasField("ping_pong") or (rdma.gpu and not rdma.perftest):
        raise RailwatchError("a task's parameters do not match its probe")
    if not all(is_name(pair.peer) for pair in rdma.queue_pairs):
        raise RailwatchError("a queue pair's peer is not a valid node name")


def _pinned_bytes(task: pb.Task) -> int:
    """An upper bound. A queue pair has up to three buffers, and with validation one for each receive."""
    rdma = task.rdma
    operations = {work.operation for work in rdma.work}
    buffers = min(3, len(operations) + len(rdma.incoming))
    if rdma.validate:
        buffers += max(rdma.receive_depth, 2)
    # A rank on Gloo has two buffers, in host memory.
    rank_bytes = 0 if task.collective.device else 2 * task.collective.message_bytes
    return rank_bytes + len(rdma.queue_pairs) * rdma.buffer_bytes * buffers


def _check_collective(task: pb.CollectiveTask) -> None:
    within("the number of ranks", task.ranks, 1, MAX_RANKS)
    within("the rank", task.rank, 0, task.ranks - 1)
    check_collective_options(task.message_bytes, task.iterations)
    within("the smallest size in bytes", task.smallest_bytes or 4, 4, task.message_bytes)
    if task.kind not in pb.CollectiveKind.values()[1:]:
        raise RailwatchError(f"the collective is unknown: {_UPGRADE}")
    if task.backend not in (pb.BACKEND_GLOO, pb.BACKEND_NCCL, pb.BACKEND_HCCL):
        raise RailwatchError(f"the collective backend is unknown: {_UPGRADE}")


def _check_program(task: pb.Task) -> None:
    program = task.program
    within("the node's index", program.index, 0, min(len(program.nodes), MAX_FOLLOWERS) - 1)
    within("the timeout in seconds", program.timeout_s, 1, MAX_DURATION_S)
    names = list(program.nodes)
    if task.probe == pb.PROBE_TRAINING:
        names.append(program.model)
    if not all(map(is_name, names)):
        raise RailwatchError("a task has an invalid node name or model name")
    if task.probe == pb.PROBE_DCGM:
        within("the DCGM level", program.dcgm_level, 1, 4)
    elif task.probe == pb.PROBE_NCCL_TESTS:
        _check_collective(program.collective)


def within(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise RailwatchError(f"{what} must be from {low:,} to {high:,}, not {value:,.15g}")
